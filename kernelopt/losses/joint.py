"""What a joint loss is: one smooth convex function of many predictions."""

import inspect
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base.arrays import Array, as_floats
from kernelopt.base.errors import InputError
from kernelopt.losses.base import Loss

if TYPE_CHECKING:
    from kernelopt.losses.coupled import BoundJoint


class JointLoss(Loss):
    """A smooth convex function L(p, y) of the predictions of all rows at once.

    A subclass needs `value` and `gradient`, which must be finite for every p. `hessian_product`
    makes it quicker, and `expression` adds the primal cvxpy program. L is a total: `.mean()` and
    `Problem` divide it by the number of rows.

    p has an entry for each row. If the loss is called on a list of expressions, p has a column for
    each. Rows of no weight are left out of p and y. To take other sample weights, give each method
    a last parameter `sample_weight`; the total is then divided by their sum.

    Attributes:
        task: "regression" passes y through as given, with any number of columns. "classification"
            passes two labels as -1 and +1; or, with a list of expressions, each label's place
            among the sorted labels.
    """

    @abstractmethod
    def value(self, p: Array, y: Array) -> Any:
        """L(p, y), one number."""

    @abstractmethod
    def gradient(self, p: Array, y: Array) -> Array:
        """The derivative of L in each entry of p, in the shape of p."""

    def hessian_product(self, p: Array, y: Array, direction: Array) -> Array | None:
        """The derivative of `gradient` along a direction, or None. No certificate relies on it."""
        return None

    def expression(self, p: Any, y: Array) -> Any:
        """L as a convex scalar cvxpy expression of p, or None."""
        return None

    def __call__(self, predictions: Any, y: Any = None) -> Any:
        """The loss of an affine expression, such as f(X), or of a list of them, for `Minimize`.

        Its `mean` or `sum` is a risk.
        """
        parts = predictions if isinstance(predictions, list | tuple) else [predictions]
        first = next((each for each in parts if hasattr(each, "_under_joint")), None)
        if first is None:
            raise InputError(
                f"{self!r} is called on an expression, such as f(X), or on a list of them, not on "
                f"{predictions!r:.60}. For numbers, use loss.value(p, y)."
            )
        return first._under_joint(self, predictions, y)

    def _refuse(self, _: Any) -> Any:
        raise InputError(
            f"{self!r} is a joint loss, and cannot be scaled or added to. In a Minimize, weigh and "
            "add its risk: 2 * loss(f(X), y).mean() + ... In a Problem, change lam."
        )

    __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = _refuse

    def _targets(self, y: Any) -> Array:
        """Real targets, checked."""
        return as_floats(y, "y", finite=False)

    def _check_width(self, width: int | None) -> None:
        """Raises unless it takes a list of so many expressions; or for None, a lone one."""

    def _bound(self, y: Array, weights: Array, width: int | None) -> "BoundJoint":
        """With its targets and its weights, which are above 0."""
        from kernelopt.losses.measured import MeasuredJoint

        return MeasuredJoint(self, y, weights, width)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def takes_weights(method: Any) -> bool:
    return "sample_weight" in inspect.signature(method).parameters


def call(method: Any, weights: Array, *arguments: Any) -> Any:
    """One of a joint loss's methods. Without its own use for the weights, they must be equal."""
    if takes_weights(method):
        return method(*arguments, sample_weight=weights.copy())
    found = method(*arguments)
    if found is None or weights[0] == 1:
        return found
    return weights[0] * (np.array(found) if isinstance(found, list | tuple) else found)


def weighted_rows(p: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array, Any]:
    """The arguments of a built-in loss on the rows that have weight, and those rows."""
    p, y = np.asarray(p, float), np.asarray(y)
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    if not len(p) == len(y) == len(weights):
        raise InputError(
            f"p has {len(p)} rows, y has {len(y)} and sample_weight {len(weights)}. "
            "Their lengths must match."
        )
    if (weights < 0).any():
        raise InputError(f"sample_weight must be at least 0, but has {weights.min():g}.")
    used = np.flatnonzero(weights)
    return p[used], y[used], weights[used], used


def total(loss: JointLoss, p: Array, y: Array, weights: Array) -> float:
    """L under weights of at least 0."""
    p, y, weights, _ = weighted_rows(p, y, weights)
    return float(call(loss.value, weights, p, y))
