"""A loss with its targets: everything that solvers and the certificate ask of it.

All of it is in terms of v = -l'(p) and phi(v) = l*(-v), the convention of the dual.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.losses.base import ClosedForm, Pieces, Piecewise, inward
from kernelopt.numerics.ball import TINY, Ball, U
from kernelopt.numerics.intervals import known

ALL = slice(None)
#: Terms that a formula is applied to at once, so that its temporaries stay small.
_RUN = 1 << 15


def in_runs(formula: Callable[[slice], tuple[Any, Any]], size: int) -> tuple[Any, Any]:
    """`formula(ALL)`, for one that gives two numbers for each term from that term alone."""
    if size <= _RUN:
        return formula(ALL)
    first, second = np.empty(size), np.empty(size)
    for start in range(0, size, _RUN):
        run = slice(start, start + _RUN)
        first[run], second[run] = formula(run)
    return first, second


def _ball_in_runs(formula: Callable[[slice], Ball], size: int) -> Ball:
    return Ball(*in_runs(lambda run: attrgetter("value", "error")(formula(run)), size))


class BoundLoss(ABC):
    """The losses of a problem's terms, without `constant`.

    Attributes:
        low, high: Between these, phi is certainly finite.
        floor: Each term's infimum, or None if some term has none.
        constant: What was taken out of each term's loss.
        base: `constant` plus `floor`, if there is one: the level from which heights are measured.
        pieces: phi as data, if it is piecewise linear-quadratic.
        smooth: Whether the loss has no kink, so that `dual_and_curvature` describes it.
        straightens: Whether a loss with no pieces was found to be flat or straight in places.
        unit: The size of a typical difference between predictions.
        assumptions: What a certificate must say about it.
    """

    low: Array
    high: Array
    floor: Array | None
    constant: Array | float = 0.0
    base: Ball
    pieces: Pieces | None = None
    smooth: bool = False
    straightens: bool = False
    unit: float = 1.0
    assumptions: tuple[str, ...] = ()

    @abstractmethod
    def value(self, p: Array) -> Array: ...

    @abstractmethod
    def phi(self, v: Array, near: Array) -> Array:
        """At least phi(v), for low <= v <= high; tight, and quick if -v is a slope at `near`."""

    @abstractmethod
    def enclose(self, p: Ball) -> Ball:
        """The exact height of the loss above `base`, at every point of the ball."""

    @abstractmethod
    def enclose_phi(self, v: Ball, near: Array) -> Ball:
        """Its upper end is at least the whole loss's phi plus `base`, for v in [low, high]."""

    def caveats(self, p: Array) -> tuple[str, ...]:
        """Limits on the domain that the user did not write, if these predictions are near one."""
        return ()

    @abstractmethod
    def never_least(self) -> bool:
        """Whether some term only approaches its floor. Ask only if all fall in one direction."""

    @abstractmethod
    def dual(self, p: Array, terms: Index | slice = ALL) -> Array:
        """v = -l'(p), where p is given for these terms."""

    @abstractmethod
    def dual_and_curvature(self, p: Array) -> tuple[Array, Array]:
        """v and l''(p)."""


class Declared(BoundLoss):
    """Gives solvers what a loss declares, built in or not: its pieces, or else its derivatives."""

    @abstractmethod
    def _derivatives(self, p: Array, terms: Index | slice) -> tuple[Array, Array]: ...

    def dual(self, p: Array, terms: Index | slice = ALL) -> Array:
        return self.dual_and_curvature(p, terms)[0]

    def dual_and_curvature(self, p: Array, terms: Index | slice = ALL) -> tuple[Array, Array]:
        if terms is ALL and len(p) > _RUN:
            return in_runs(lambda run: self.dual_and_curvature(p[run], run), len(p))
        if self.pieces is not None:
            return (self.pieces if terms is ALL else self.pieces.take(terms)).respond(p)
        with np.errstate(all="ignore"):
            slope, curvature = self._derivatives(p, terms)
        return -slope, curvature


def spread(values: Array) -> float:
    """A positive scale for these numbers."""
    largest = float(np.abs(values).max(initial=0)) or 1.0
    exponent = math.frexp(largest)[1]  # their squares may overflow
    return math.ldexp(np.std(np.ldexp(values, -exponent)), exponent) or largest


class FormulaLoss(Declared):
    """A multiple of a built-in loss, from its closed forms."""

    def __init__(
        self, loss: ClosedForm, y: Array, weight: float = 1.0, constant: float = 0.0
    ) -> None:
        loss._check_targets(y)
        self.loss, self.y, self.weight, self.constant = loss, y, weight, constant
        floor = self._weighted(loss._floor(y))
        self.floor, self.base = floor.value, floor + constant if constant else floor
        if isinstance(loss, Piecewise):
            self.pieces = pieces = loss._own_pieces(y).times(weight)
            self.low, self.high, self.smooth = pieces.low, pieces.high, pieces.is_smooth
            self.unit = 1.0 if loss.task == "classification" else spread(pieces.target_up)
        else:
            least, greatest = (np.broadcast_to(s, len(y)) for s in loss.conjugate_domain(y))
            self.low, self.high = inward(weight, -greatest), inward(weight, -least)
            self.smooth = True

    def value(self, p: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.weight * self.loss.value(p, self.y)

    def phi(self, v: Array, near: Array) -> Array:
        if self.pieces is not None:
            return self.pieces.phi(v)
        s = np.clip(-v / self.weight, *self.loss.conjugate_domain(self.y))
        return self.weight * self.loss.conjugate(s, self.y)

    def enclose(self, p: Ball) -> Ball:
        return _ball_in_runs(lambda run: self._enclose(p, run), len(self.y))

    def enclose_phi(self, v: Ball, near: Array) -> Ball:
        return _ball_in_runs(lambda run: self._enclose_phi(v, run), len(self.y))

    def _enclose(self, p: Ball, run: slice) -> Ball:
        return self._weighted(self.loss._enclose(p if run is ALL else p[run], self.y[run]))

    def _enclose_phi(self, v: Ball, run: slice) -> Ball:
        v, y = v if run is ALL else v[run], self.y[run]
        if self.pieces is not None:
            return (self.pieces if run is ALL else self.pieces.take(run)).enclose_phi(v)
        # The conjugate is convex, so it is greatest at an end of the ball or of its domain.
        moved = (v.value != 0) | (v.error != 0)
        s = -v
        if self.weight != 1:
            error = (v.error + U * np.abs(v.value)) / self.weight + TINY * moved
            s = Ball(-v.value / self.weight, error)
        domain = self.loss.conjugate_domain(y)
        left, right = (
            self.loss._enclose_conjugate(np.clip(end, *domain), y) for end in (s.lower, s.upper)
        )
        error = np.maximum(left.error, right.error) + TINY * moved
        return self._weighted(known(np.maximum(left.value, right.value), error))

    def _weighted(self, ball: Ball) -> Ball:
        """The weight times a ball. An exact zero stays exact."""
        if self.weight == 1:
            return ball
        value = self.weight * ball.value
        underflow = TINY * ((ball.value != 0) | (ball.error != 0))
        return known(value, self.weight * ball.error + U * np.abs(value) + underflow)

    def never_least(self) -> bool:
        return self.loss._never_least(self.y)

    def _derivatives(self, p: Array, terms: Index | slice) -> tuple[Array, Array]:
        slope, curvature = self.loss.__derivatives__(p, self.y[terms])  # type: ignore[misc]
        return self.weight * slope, self.weight * curvature
