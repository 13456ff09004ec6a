"""Convex functions of one variable, one for each row, with bounds on their rounding.

Where the formula is known the bounds are proved. A user's NumPy function is assumed to be exact up
to 4 ulps of its value, 2 ulps of its argument, and the noise that is measured nearby.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.numerics.ball import FUNCTION_ERROR, Ball, U
from kernelopt.numerics.intervals import Interval, exactly

#: `function(x, rows)` evaluates the functions of `rows`, and is +inf outside their domains.
RowFunction = Callable[[Array, Index], Array]

OVERFLOW = (
    "overflows close to this model, and counts as infinite there, so a better model may be out of "
    "reach; write it in a form that cannot overflow (np.logaddexp, say), or rescale the data"
)
#: Noise is measured on these uneven points, at these shares of the argument's scale.
_STENCIL = np.array([-2.93, -2.11, -0.97, 0.0, 1.07, 1.91, 3.03])
_SPACINGS = (2.0**-42, 2.0**-33, 2.0**-27, 2.0**-19, 2.0**-9)
#: And at this share of the argument itself, which may be far smaller than its scale.
_OWN_SPACING = 2.0**-30
#: The bound on the noise, as a multiple of the most that was seen.
_NOISE_FACTOR = 16
#: It is measured for this many points at once, whose stencils fit in a processor's cache.
_BATCH = 4096


def _unrestricted(x: Array, rows: Index) -> tuple[str, ...]:
    return ()


@dataclass(frozen=True)
class Convex:
    """The functions, as computed and as bounded.

    Attributes:
        bounds: Holds the exact values at the given points, give or take `noise`.
        least: A proved lower bound on each function.
        measured: Whether the accuracy of `value` is measured and assumed, rather than proved.
        restrictions: Why it is infinite at these points, if the user did not write that.
    """

    value: RowFunction
    bounds: Callable[[Array, Index], Interval]
    least: Array | float = -np.inf
    measured: bool = False
    restrictions: Callable[[Array, Index], tuple[str, ...]] = _unrestricted

    def take(self, rows: Index) -> "Convex":
        """The functions of these rows, numbered from 0."""
        return Convex(
            lambda x, at: self.value(x, rows[at]),
            lambda x, at: self.bounds(x, rows[at]),
            self.least if np.ndim(self.least) == 0 else np.take(self.least, rows),
            self.measured,
            lambda x, at: self.restrictions(x, rows[at]),
        )

    def noise(self, x: Array, rows: Index, scale: Array) -> Array:
        """The rounding near x beyond `bounds`: only that can lift a value above a chord.

        Curvature hides it at wide spacings, and a staircase at narrow ones, so several are tried.
        """
        seen = np.zeros(len(x))
        if self.measured:
            for start in range(0, len(x), _BATCH):
                part = slice(start, start + _BATCH)
                seen[part] = self._most_above_chords(x[part], rows[part], scale[part])
        return _NOISE_FACTOR * seen

    def _most_above_chords(self, x: Array, rows: Index, scale: Array) -> Array:
        seen = np.zeros(len(x))
        for spacing in (_OWN_SPACING * x, *np.outer(_SPACINGS, np.abs(x) + scale)):
            points = x + _STENCIL[:, None] * spacing
            values = self.value(points.ravel(), np.tile(rows, len(points))).reshape(points.shape)
            share = (points[1:-1] - points[:-2]) / (points[2:] - points[:-2])
            left, right = values[:-2], values[2:]
            above = values[1:-1] - left - share * (right - left)
            above -= 4 * U * (np.abs(left) + np.abs(right))
            seen = np.maximum(seen, np.where(np.isfinite(above), above, 0).max(axis=0))
        return seen

    def within(self, x: Array, rows: Index, noise: Array) -> Interval:
        """`bounds`, with the noise."""
        lower, upper = self.bounds(x, rows)
        return Interval(lower - noise, upper + noise)


class Evaluation(NamedTuple):
    """A loss or a penalty as a function, less a constant; and what is only `tested` of it.

    `data` are the columns, beside the targets, by which one row's function differs from another's.
    """

    function: Convex
    constant: Ball = Ball(0.0)
    tested: str = ""
    data: tuple[Array, ...] = ()

    def assumptions(self, name: str) -> tuple[str, ...]:
        claims = [f"{self.tested}, as tested on samples"] if self.tested else []
        if self.function.measured:
            claims.append("computed to a few ulps beyond the noise measured in its values")
        return (f"{name} is {', and is '.join(claims)}",) if claims else ()


def measured(name: str, function: RowFunction) -> Convex:
    """A function that is known by its computed values alone. NaN means outside its domain."""

    def value(x: Array, rows: Index) -> Array:
        with np.errstate(all="ignore"):
            values = function(x, rows)
        return np.where(values > -np.inf, values, np.inf)

    def bounds(x: Array, rows: Index) -> Interval:
        points = np.concatenate([x, x * (1 - 4 * U), x * (1 + 4 * U)])
        values = value(points, np.tile(rows, 3)).reshape(3, -1)
        changes = np.abs(values[1:] - values[0])
        error = np.where(changes < np.inf, changes, 0).max(axis=0)
        error += FUNCTION_ERROR * np.where(values[0] < np.inf, np.abs(values[0]), 0)
        return Interval(values[0] - error, values[0] + error)

    def restrictions(x: Array, rows: Index) -> tuple[str, ...]:
        try:
            with np.errstate(all="ignore", over="raise"):
                function(x, rows)
        except (FloatingPointError, OverflowError):
            return (f"{name} {OVERFLOW}",)
        return ()

    return Convex(value, bounds, measured=True, restrictions=restrictions)


def weighted_sum(terms: Sequence[tuple[float, Convex]], doubt: float = 0.0) -> Convex:
    """The sum of positive multiples, whose weights may be off by the relative `doubt`."""
    if len(terms) == 1 and terms[0][0] == 1 and not doubt:
        return terms[0][1]

    def add_up(intervals: list[Interval]) -> Interval:
        total, outside = exactly(0.0), False
        for (weight, _), each in zip(terms, intervals, strict=True):
            total = total.plus(each.times(exactly(weight)).widened(doubt))
            outside = outside | (each.lower == np.inf)
        return Interval(np.where(outside, np.inf, total.lower), total.upper)

    def value(x: Array, rows: Index) -> Array:
        with np.errstate(over="ignore"):
            return sum((weight * each.value(x, rows) for weight, each in terms), np.zeros(len(x)))

    with np.errstate(all="ignore"):
        least = add_up([Interval(each.least, np.inf) for _, each in terms]).lower
    return Convex(
        value,
        lambda x, rows: add_up([each.bounds(x, rows) for _, each in terms]),
        least,
        any(each.measured for _, each in terms),
        lambda x, rows: sum((each.restrictions(x, rows) for _, each in terms), ()),
    )
