"""A joint loss of expressions, on its way to being a risk."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import sparse
from kernelopt.base.validation import listed
from kernelopt.form.blocks import Block
from kernelopt.form.reduction import total_weight
from kernelopt.losses.joint import JointLoss, total
from kernelopt.modelling.affine import Affine, as_affine, common_shape
from kernelopt.modelling.joining import joined
from kernelopt.modelling.objectives import Losses, Objective, Risk, signs_of
from kernelopt.modelling.symbolic import Symbolic, refuse_cvxpy
from kernelopt.modelling.targets import checked_targets, checked_weights, sorted_labels


class JointRisk(Risk):
    """Its predictions are those of one expression after another, and its counts are the rows'."""

    loss: JointLoss

    def block(self) -> Block:
        used = np.flatnonzero(self.counts)
        return Block.of_joint(self.loss, self.targets[used], self.counts[used], self.width)

    def terms(self) -> tuple[Block, Affine, Array]:
        counts = np.tile(self.counts, self.width or 1)
        used = np.flatnonzero(counts)
        return (
            self.block(),
            self.predictions if counts.all() else self.predictions._take(used),
            counts[used],
        )

    def entries(self, leaves: Callable[[Any], Array]) -> Array:
        p = np.asarray(self.predictions._value(leaves))
        p = p if self.width is None else p.reshape(self.width, -1).T
        return np.array([float(self.factor) * total(self.loss, p, self.targets, self.counts)])


@dataclass(frozen=True, eq=False, repr=False)
class JointLosses(Losses):
    """A joint loss of some rows. `mean` or `sum` makes it a risk."""

    _risks: tuple[JointRisk, ...]

    @classmethod
    def of(cls, loss: JointLoss, predictions: Any, y: Any) -> "JointLosses":  # type: ignore[override]
        width = len(predictions) if isinstance(predictions, list | tuple) else None
        loss._check_width(width)
        parts = [predictions] if width is None else predictions
        if others := [
            x for x in (*parts, y) if isinstance(x, Symbolic) and not isinstance(x, Affine)
        ]:
            raise InputError(f"{loss!r} takes affine expressions, not {others[0]!r:.80}.")
        if isinstance(y, Symbolic):
            raise InputError("The targets must be data. For a residual, write loss(e1 - e2, 0).")
        refuse_cvxpy(y)
        parts = [as_affine(each) for each in parts]
        shape = common_shape(*(each.shape for each in parts))
        if y is not None and not isinstance(y, list | tuple) and np.ndim(y) == 0:
            y = np.full(shape or (1,), y)
        size = shape[0] if shape else 1 if y is None else len(y)
        if size == 0:
            raise InputError("The expression under this loss has no entries. Check the index.")
        if y is not None and len(y) != size:
            raise InputError(
                f"y has {len(y)} rows, but the expression has {size} entries. Give one for each."
            )
        targets = checked_targets(y, loss, size)
        if loss.task == "classification":
            targets = signs_of(targets, loss) if width is None else _codes(targets, loss, width)
        whole = joined((each._broadcast((size,)) for each in parts), sparse.csc_array)
        return cls(
            (JointRisk(loss, whole, frozen(targets, y), np.ones(size), width=width),), (size,)
        )

    def mean(self, sample_weight: Any = None) -> Objective:
        """The loss under weights of at least 0, over their sum."""
        (risk,), size = self._risks, self.shape[0]
        weights = np.ones(size) if sample_weight is None else checked_weights(sample_weight, size)
        risk = risk._replace(counts=frozen(weights, sample_weight))
        risk.block()  # which raises if the loss cannot take these rows and weights
        return Objective((risk,))._scaled(1 / total_weight(weights))

    def sum(self) -> Objective:
        """The loss itself."""
        self._risks[0].block()
        return Objective(self._risks)

    def _scaled(self, factor: Fraction) -> Losses:
        return JointLosses(
            (self._risks[0]._replace(factor=factor * self._risks[0].factor),), self.shape
        )

    def __mul__(self, other: Any) -> Losses:
        return super().__mul__(other) if np.size(other) == 1 else self._refuse()

    __rmul__ = __mul__

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            f"{self._risks[0].loss!r} is a joint loss, and has no value for each entry. Call "
            ".mean(), .mean(sample_weight) or .sum() to make it a term of an objective."
        )

    __add__ = __radd__ = __sub__ = __le__ = __pow__ = __getitem__ = _under = _value = _refuse  # type: ignore[assignment]


def _codes(labels: Array, loss: JointLoss, width: int) -> Array:
    classes = sorted_labels(labels)
    if len(classes) != width:
        raise InputError(
            f"{loss!r} needs an expression for each label, in their sorted order. It got {width}, "
            f"but y has {len(classes)} ({listed(classes.tolist(), 8)})."
        )
    return np.searchsorted(classes, labels)
