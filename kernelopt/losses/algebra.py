"""Sums and positive multiples of losses."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.parts import WeightedSum, is_plain
from kernelopt.losses import hints
from kernelopt.losses.base import Loss, Pieces
from kernelopt.losses.classification import HardMargin
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.offset_models import OffsetModel


@dataclass(frozen=True, repr=False)
class Sum(WeightedSum[Loss], Loss):
    """A weighted sum of losses, plus a constant."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for _, loss in self.terms:
            if isinstance(loss, JointLoss):
                loss._refuse(self)
            if isinstance(loss, OffsetModel) or is_plain(loss, HardMargin):
                raise InputError(
                    f"{loss!r} is a whole model, and cannot be scaled or added to. Use it alone."
                )

    @property
    def task(self) -> str:  # type: ignore[override]
        """Classification if any term is: the others then see labels of -1 and +1."""
        tasks = [loss.task for _, loss in self.terms]
        return "classification" if "classification" in tasks else tasks[0]

    def value(self, p: Array, y: Array) -> Array:
        return self.add_up(lambda loss: loss.value(p, y))

    def expression(self, p: Any, y: Array) -> Any:
        return self.add_up(lambda loss: loss.expression(p, y))

    def __pieces__(self, y: Array) -> Pieces | None:
        terms = (hints.pieces(loss, y, weight) for weight, loss in self.terms)
        return reduce(hints.add_pieces, terms)

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array] | None:
        slope, curvature = np.zeros((2, len(p)))
        for weight, loss in self.terms:
            if (found := hints.derivatives(loss, p, y)) is None:
                return None
            slope, curvature = slope + weight * found[0], curvature + weight * found[1]
        return slope, curvature

    def predict(self, p: Array) -> Array:
        """The terms' common link, if they have one."""
        same = len({type(loss).predict for _, loss in self.terms}) == 1
        return self.terms[0][1].predict(p) if same else p
