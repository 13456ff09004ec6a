"""Interval arithmetic, for functions whose values may be infinite or known from one side only."""

from typing import Any, NamedTuple

import numpy as np

from kernelopt.numerics.ball import SAFE, TINY, Ball, U

_LARGEST = float(np.finfo(float).max)


class Interval(NamedTuple):
    """Numbers between `lower` and `upper`. Both are +inf outside a convex function's domain."""

    lower: Any
    upper: Any

    def widened(self, share: float, slack: Any = 0.0) -> "Interval":
        """What was computed with this relative error and, from underflow, this absolute one.

        Two more U cover the rounding here. An overflow stands for some number beyond the largest
        float, and NaN for any number.
        """
        share = SAFE * (share + 2 * U)
        lower, upper = np.minimum(self.lower, _LARGEST), np.maximum(self.upper, -_LARGEST)
        return Interval(
            np.fmax(lower - (share * abs(lower) + slack), -np.inf),
            np.fmin(upper + (share * abs(upper) + slack), np.inf),
        )

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.lower + other.lower, self.upper + other.upper).widened(0.0)

    def negated(self) -> "Interval":
        return Interval(-self.upper, -self.lower)

    def times(self, other: "Interval") -> "Interval":
        """The extremes are at corners. Zero times an end at infinity is zero."""
        ends = other[:1] if other.lower is other.upper else other
        corners = np.array(np.broadcast_arrays(*(a * b for a in self for b in ends)))
        corners[np.isnan(corners)] = 0
        may_underflow = self.is_not_zero() & other.is_not_zero()
        return Interval(corners.min(axis=0), corners.max(axis=0)).widened(0.0, TINY * may_underflow)

    def take(self, rows: Any) -> "Interval":
        return Interval(self.lower[rows], self.upper[rows])

    def is_not_zero(self) -> Any:
        return (self.lower != 0) | (self.upper != 0)

    def around(self, value: Any) -> Ball:
        """The least ball with this centre that holds the interval."""
        return known(value, np.maximum(self.upper - value, value - self.lower))


def exactly(value: Any) -> Interval:
    return Interval(value, value)


def ends(ball: Ball) -> Interval:
    return Interval(ball.lower, ball.upper)


def known(value: Any, error: Any) -> Ball:
    """A ball from a first-order bound on the error, with infinity where an overflow left NaN."""
    return Ball(np.fmin(value, np.inf), np.fmin(SAFE * error, np.inf))
