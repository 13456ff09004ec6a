"""What a loss is."""

import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import builtin_class, collect
from kernelopt.numerics.ball import TINY, Ball, U
from kernelopt.numerics.intervals import known


class Loss(ABC):
    """A convex function l(p, y) of a prediction p, applied to each row alone.

    A subclass needs only `value`, which is enough for `smo`, `newton` and the certificate.
    `expression` adds the cvxpy backends, and the three conjugate methods give the dual program a
    closed form. Certificates never rely on a subclass's conjugate: they bound it from `value`.

    Either of two more methods saves the solvers from learning its shape. They are only hints,
    and no certificate relies on them. `__derivatives__(p, y)` returns l'(p) and l''(p), for a loss
    with no kink. `__pieces__(y)` returns `losses.piecewise(...)`, for a linear-quadratic one.

    Attributes:
        task: "regression" passes y through as given. "classification" takes any two labels and
            passes the larger as +1 and the other as -1.
    """

    task: str = "regression"

    @abstractmethod
    def value(self, p: Array, y: Array) -> Array:
        """l(p, y) for each row; +inf where p is outside the loss's domain."""

    def expression(self, p: Any, y: Array) -> Any:
        """The same as a convex cvxpy expression of the vector p, or None."""
        return None

    def conjugate(self, s: Array, y: Array) -> Array | None:
        """l*(s, y) = sup over p of s p - l(p, y), for s in `conjugate_domain`; or None."""
        return None

    def conjugate_domain(self, y: Array) -> tuple[Array | float, Array | float]:
        """The least and the greatest s at which the conjugate is finite."""
        return -np.inf, np.inf

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        """The conjugate as a convex cvxpy expression of the vector s, or None."""
        return None

    def predict(self, p: Array) -> Array:
        """A regression's decision values on the scale of y: the inverse of the link."""
        return p

    def __call__(self, predictions: Any, y: Any = None) -> Any:
        """The loss of each entry of an affine expression, such as f(X), for `Minimize`.

        Its `mean` or `sum` is a risk. y may be one target for all. For a classification loss it
        is -1 and +1, or any two labels.
        """
        if not hasattr(predictions, "_terms") and not hasattr(predictions, "_risks"):
            raise InputError(
                f"A loss is called on an expression, such as f(X), not on {predictions!r:.60}. "
                "For numbers, use loss.value(p, y)."
            )
        return predictions._under(self, y)

    def __pieces__(self, y: Array) -> "Pieces | None":
        return None

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array] | None:
        return None

    def __add__(self, other: "Loss | float") -> "Loss":
        from kernelopt.losses.algebra import Sum

        if not isinstance(other, Loss | numbers.Real):
            return NotImplemented
        return collect(Sum, "loss", [(1.0, self), (1.0, other)])

    __radd__ = __add__

    def __mul__(self, weight: float) -> "Loss":
        from kernelopt.losses.algebra import Sum

        if not isinstance(weight, numbers.Real):
            return NotImplemented
        return collect(Sum, "loss", [(weight, self)])

    __rmul__ = __mul__

    def __sub__(self, constant: float) -> "Loss":
        if not isinstance(constant, numbers.Real):
            raise InputError(
                f"A difference of losses, here minus {constant!r}, need not be convex. "
                "If this one is, write it out with losses.from_cvxpy or losses.from_function."
            )
        return self + -float(constant)


class Pieces(NamedTuple):
    """A piecewise linear-quadratic phi(v) = l*(-v), row by row, on low <= v <= high.

    phi(v) = -target v + curvature v^2 / 2, with the `up` pair for v > 0 and the `down` pair for
    v < 0. The loss is zero from `target_up` to `target_down`; a prediction below that has v > 0.
    """

    low: Array
    high: Array
    target_up: Array
    target_down: Array
    curvature_up: Array
    curvature_down: Array

    def phi(self, v: Array) -> Array:
        up = v > 0
        curvature = np.where(up, self.curvature_up, self.curvature_down)
        return v * (curvature * v / 2 - np.where(up, self.target_up, self.target_down))

    def enclose_phi(self, v: Ball) -> Ball:
        """phi over a ball, where a target has been rounded once and a curvature three times.

        With its own three operations, `phi` then errs by 3 U |target v| + 6 U curvature v^2 / 2,
        which is 3 U |v| times a bound on its slope. The ball adds its radius times that bound.
        """
        size = np.abs(v.value)
        slope = np.maximum(np.abs(self.target_up), np.abs(self.target_down))
        if not self.is_linear:
            up = self.curvature_up * (v.value + v.error)
            slope = slope + np.maximum(up, self.curvature_down * (v.error - v.value))
        error = slope * size * (3 * U) + slope * v.error + TINY * (size + v.error != 0)
        return known(self.phi(v.value), error)

    def respond(self, p: Array, softness: float = 0.0) -> tuple[Array, Array]:
        """The v that minimises phi(v) + v p + softness v^2 / 2, and -dv/dp.

        With no softness these are -l'(p) and l''(p).
        """
        miss = np.maximum(self.target_up - p, 0) + np.minimum(self.target_down - p, 0)
        curvature = np.where(miss > 0, self.curvature_up, self.curvature_down) + softness
        with np.errstate(divide="ignore", invalid="ignore"):
            free = np.where(miss != 0, miss / curvature, 0)
            v = np.clip(free, self.low, self.high)
            through_zero = (self.target_up == self.target_down) & (self.low < 0) & (self.high > 0)
            moving = (v == free) & ((miss != 0) | through_zero) & (curvature > 0)
            return v, np.where(moving, 1 / curvature, 0)

    def take(self, terms: Index | slice) -> "Pieces":
        return Pieces(*(array[terms] for array in self))

    def times(self, weight: float) -> "Pieces":
        """The pieces of a multiple of the loss, with a range that rounding has not widened."""
        if weight == 1:
            return self
        low, high = inward(weight, self.low), inward(weight, self.high)
        curvatures = self.curvature_up / weight, self.curvature_down / weight
        return Pieces(low, high, self.target_up, self.target_down, *curvatures)

    @property
    def is_linear(self) -> bool:
        return not (self.curvature_up.any() or self.curvature_down.any())

    @property
    def is_smooth(self) -> bool:
        """Whether the loss has no kink."""
        flat_up, flat_down = self.curvature_up == 0, self.curvature_down == 0
        return not ((flat_up & (self.high > 0)) | (flat_down & (self.low < 0))).any()


def piecewise(
    *,
    flat: tuple[ArrayLike, ArrayLike],
    slopes: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf),
    curvatures: tuple[ArrayLike, ArrayLike] = (np.inf, np.inf),
) -> Pieces:
    """The shape of a loss that is flat, then quadratic, then linear, on either side of its minimum.

    Return it from a loss's `__pieces__(y)`. Each argument is a pair, for the left side and the
    right, of numbers or of arrays with an entry for each row.

    Args:
        flat: The least and the greatest p at which the loss is least. One may be infinite.
        slopes: The slopes at which it turns linear: at most 0, and at least 0. A side with an
            infinite slope stays quadratic, and one with a slope of 0 stays flat.
        curvatures: l''(p) on the quadratic stretches. Infinity makes a kink.
    """
    columns = *slopes[::-1], *flat, *curvatures
    table = np.empty((6, np.broadcast(*columns).size))
    for row, column in zip(table, columns, strict=True):
        row[:] = column
    # v is minus the slope, and the curvature of a conjugate is the inverse of the function's.
    table[:2], table[4:] = 0 - table[:2], 1 / table[4:]
    return Pieces(*table)


def one_sided(sign: Array, target: Array, limit: float, curvature: float = np.inf) -> Pieces:
    """The pieces of a loss that charges for sign * (target - p) > 0, at a slope up to `limit`."""
    slopes = np.where(sign > 0, -limit, 0.0), np.where(sign > 0, 0.0, limit)
    return piecewise(flat=(target, target), slopes=slopes, curvatures=(curvature, curvature))


def inward(weight: float, limits: Array) -> Array:
    """weight * limits, rounded towards 0 unless a factor is a power of two, and so exact."""
    products = weight * limits
    if np.frexp(weight)[0] == 0.5:
        return products
    exact = (np.abs(np.frexp(limits)[0]) == 0.5) | np.isinf(limits)
    return np.where(exact, products, np.nextafter(products, 0))


#: NumPy's functions under cvxpy's names, so that one formula serves both.
_NUMPY = SimpleNamespace(
    abs=np.abs, exp=np.exp, maximum=np.maximum, multiply=np.multiply, square=np.square,
    pos=lambda x: np.maximum(x, 0), logistic=lambda x: np.logaddexp(0, x),
)  # fmt: skip


@dataclass(frozen=True)
class Formulas:
    """LaTeX for l(p, y), for phi(v) = l*(-v, y), and for where phi is finite."""

    loss: str
    phi: str
    domain: str = ""


class ClosedForm(Loss):
    """A built-in loss, whose formulas the certificate relies on. It has one of the two hints."""

    #: Whether it depends on y - p alone, so that large targets can be centred.
    _residual = False
    _formulas: Formulas
    #: The relative error of `value`. A rounding of its argument x counts as |x l'(x) / l(x)| U.
    _accuracy = 5 * U

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        """The loss in the functions of `ops`, unless `value` and `expression` must differ."""
        raise NotImplementedError

    def value(self, p: Array, y: Array) -> Array:
        return self._formula(p, y, _NUMPY)

    def expression(self, p: Any, y: Array) -> Any:
        return self._formula(p, y, cp)

    @abstractmethod
    def conjugate(self, s: Array, y: Array) -> Array: ...

    def _floor(self, y: Array) -> Ball:
        """The infimum of each row's loss."""
        return Ball(np.zeros(len(y)))

    def _enclose(self, p: Ball, y: Array) -> Ball:
        """The loss less its floor, over a ball.

        It is monotone on either side of y, or throughout. So its extremes are at the ball's ends,
        except that the least is 0 if y lies between them.
        """
        lower, upper = p.lower, p.upper
        value, left, right = self.value(p.value, y), self.value(lower, y), self.value(upper, y)
        least, greatest = np.minimum(left, right), np.maximum(left, right)
        if self._residual:
            least = np.where((lower <= y) & (y <= upper), 0.0, least)
        reach = np.maximum(greatest - value, value - least)
        return known(value, reach + self._accuracy * greatest + TINY)

    def _enclose_conjugate(self, s: Array, y: Array) -> Ball:
        """The conjugate plus the floor, short of underflow. A loss with pieces needs none."""
        raise NotImplementedError

    def _never_least(self, y: Array) -> bool:
        """Whether some row's loss only approaches its floor."""
        return False

    def _check_targets(self, y: Array) -> None:
        """Raises if the loss is not defined for these targets."""


class Piecewise(ClosedForm):
    """A loss whose conjugate follows from its `Pieces`.

    Its `value` is at most quadratic in a difference, whose rounding so costs 2 U, and rounds three
    times more at most. The only subtraction among those, x - x' / 2 with x' <= x, cancels nothing.
    """

    @abstractmethod
    def __pieces__(self, y: Array) -> Pieces: ...

    def _own_pieces(self, y: Array) -> Pieces:
        """Those of the built-in class, since a subclass's are only a hint."""
        return builtin_class(self).__pieces__(self, y)

    def conjugate(self, s: Array, y: Array) -> Array:
        return self._own_pieces(y).phi(-s)

    def conjugate_domain(self, y: Array) -> tuple[Array, Array]:
        pieces = self._own_pieces(y)
        return -pieces.high, -pieces.low

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        _, _, up, down, curvature_up, curvature_down = self._own_pieces(y)
        total = cp.multiply((up + down) / 2, s)
        if (up != down).any():
            total += cp.multiply((down - up) / 2, cp.abs(s))
        if (curvature_up != curvature_down).any():
            total += cp.multiply(curvature_up / 2, cp.square(cp.neg(s)))
            total += cp.multiply(curvature_down / 2, cp.square(cp.pos(s)))
        elif curvature_up.any():
            total += cp.multiply(curvature_up / 2, cp.square(s))
        return total
