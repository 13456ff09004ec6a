"""A loss with its targets: everything that solvers and the certificate ask of it.

All of it is in terms of v = -l'(p) and phi(v) = l*(-v), the convention of the dual.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from kernelopt.arrays import Array, Index
from kernelopt.losses.base import ClosedForm, Pieces


class BoundLoss(ABC):
    """The losses of a problem's terms, without `constant`.

    Attributes:
        low, high: The v for which phi is finite.
        floor: Each term's infimum, or None if some term has none.
        constant: What was taken out of each term's loss.
        pieces: phi as data, if it is piecewise linear-quadratic.
        smooth: Whether `derivatives` is exact and the loss has no kink.
        unit: The size of a typical difference between predictions.
        assumptions: What a certificate must say about it.
    """

    low: Array
    high: Array
    floor: Array | None
    constant: Array | float = 0.0
    pieces: Pieces | None = None
    smooth: bool = False
    unit: float = 1.0
    assumptions: tuple[str, ...] = ()

    @abstractmethod
    def value(self, p: Array) -> Array: ...

    @abstractmethod
    def phi(self, v: Array, near: Array) -> Array:
        """At least phi(v), for low <= v <= high; tight, and quick if -v is a slope at `near`."""

    @abstractmethod
    def derivatives(self, p: Array) -> tuple[Array, Array]:
        """-l'(p) and l''(p)."""

    def pull(self, p: Array) -> Array:
        """-l'(p)."""
        return self.derivatives(p)[0]

    @abstractmethod
    def pull_at(self, p: Array, terms: Index) -> Array:
        """-l'(p) for these terms only."""

    @cached_property
    def hard(self) -> bool:
        """Whether it is a constraint: zero or infinite."""
        pieces = self.pieces
        return (
            pieces is not None and pieces.is_linear and bool(np.isinf(self.high - self.low).all())
        )


def spread(values: Array) -> float:
    """A positive scale for these numbers."""
    return float(np.std(values)) or float(np.abs(values).max(initial=0)) or 1.0


class FormulaLoss(BoundLoss):
    """A multiple of a built-in loss, from its closed forms."""

    def __init__(self, loss: ClosedForm, y: Array, weight: float = 1.0) -> None:
        loss._check_targets(y)
        self.loss, self.y, self.weight = loss, y, weight
        self.floor = weight * loss._floor(y)
        pieces = loss._pieces(y)
        if pieces is None:
            least, greatest = (np.broadcast_to(s, len(y)) for s in loss.conjugate_domain(y))
            self.low, self.high, self.smooth = -weight * greatest, -weight * least, True
            return
        self.low, self.high, self.smooth = (
            weight * pieces.low,
            weight * pieces.high,
            pieces.is_smooth,
        )
        curvatures = pieces.curvature_up / weight, pieces.curvature_down / weight
        self.pieces = Pieces(self.low, self.high, pieces.target_up, pieces.target_down, *curvatures)
        self.unit = 1.0 if loss.task == "classification" else spread(pieces.target_up)

    def value(self, p: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.weight * self.loss.value(p, self.y)

    def phi(self, v: Array, near: Array) -> Array:
        if self.pieces is not None:
            return self.pieces.phi(v)
        s = np.clip(-v / self.weight, *self.loss.conjugate_domain(self.y))
        return self.weight * self.loss.conjugate(s, self.y)

    def pull_at(self, p: Array, terms: Index) -> Array:
        if self.pieces is not None:
            return Pieces(*(piece[terms] for piece in self.pieces)).respond(p)[0]
        with np.errstate(over="ignore"):
            return -self.weight * self.loss._derivatives(p, self.y[terms])[0]

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        if self.pieces is not None:
            return self.pieces.respond(p)
        with np.errstate(over="ignore"):
            slope, curvature = self.loss._derivatives(p, self.y)
            return -self.weight * slope, self.weight * curvature
