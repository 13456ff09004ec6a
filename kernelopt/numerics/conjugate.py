"""A true upper bound on a convex conjugate, from the function's values alone.

G(p) = s p - f(p) is concave and f*(s) is its supremum, so any single trial p errs on the unsafe
side. Once G(m) >= G(m - d) and G(m) >= G(m + d), concavity caps G everywhere: each chord,
continued past m, lies above it. So sup G <= 2 G(m) - min(G(m - d), G(m + d)).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelopt.arrays import EPS, Array, Index

#: `function(p, rows)` evaluates the functions of `rows`, and is +inf outside their domains.
RowFunction = Callable[[Array, Index], Array]

_DOUBLINGS, _HALVINGS = 80, 160
#: Rounding in one evaluation of G, relative to the size of its two terms.
_NOISE = 2 * EPS
#: How far out, in units of the argument's scale, asymptotic slopes are measured.
DISTANT = 2.0**40


class Supremum(NamedTuple):
    """`bound` is at least sup G, and `attained` = G(point) at most that."""

    bound: Array
    attained: Array
    point: Array


def conjugate_bound(function: RowFunction, s: Array, start: Array, scale: Array) -> Supremum:
    """Bounds f*(s) for all rows at once. Each f must be finite at `start`."""

    def gains(p: Array, rows: Index) -> tuple[Array, Array]:
        value, linear = function(p, rows), s[rows] * p
        return linear - value, _NOISE * (np.abs(linear) + np.abs(value))

    def neighbours(rows: Index, step: Array) -> tuple[Array, Array, Array]:
        """G on either side, and the rounding in the higher of the two."""
        both, noise = gains(np.r_[point[rows] - step, point[rows] + step], np.r_[rows, rows])
        lower, upper = np.split(both, 2)
        return lower, upper, np.where(lower > upper, *np.split(noise, 2))

    everything = np.arange(len(s))
    point, step = start.copy(), np.abs(start) + scale
    best = gains(point, everything)[0]
    left, right = np.empty((2, len(s)))
    rows = everything
    for _ in range(_DOUBLINGS):
        left[rows], right[rows], noise = neighbours(rows, step[rows])
        rows = rows[np.maximum(left[rows], right[rows]) > best[rows] + 2 * noise]
        if len(rows) == 0:
            break
        point[rows] += np.where(right[rows] > left[rows], step[rows], -step[rows])
        best[rows] = np.maximum(left[rows], right[rows])
        step[rows] *= 2
    unbracketed = rows

    rows = np.setdiff1d(everything, unbracketed, assume_unique=True)
    for _ in range(_HALVINGS):
        size = np.abs(s[rows] * point[rows]) + np.abs(best[rows])
        wide = best[rows] - np.minimum(left[rows], right[rows]) > 4 * _NOISE * size
        rows = rows[wide & (step[rows] > EPS * (np.abs(point[rows]) + EPS * scale[rows]))]
        if len(rows) == 0:
            break
        step[rows] /= 2
        lower, upper, _ = neighbours(rows, step[rows])
        centre = best[rows]
        to_left, to_right = (lower > centre) & (lower >= upper), (upper > centre) & (upper > lower)
        left[rows] = np.where(to_left, left[rows], np.where(to_right, centre, lower))
        right[rows] = np.where(to_right, right[rows], np.where(to_left, centre, upper))
        best[rows] = np.where(to_left, lower, np.where(to_right, upper, centre))
        point[rows] += step[rows] * (to_right.astype(float) - to_left)

    bound = best + np.abs(best - np.minimum(left, right))
    # At the edge of a domain one neighbour is -inf, and the next chord out takes its place.
    edge = np.flatnonzero(np.isinf(left) != np.isinf(right))
    if len(edge):
        inner = np.maximum(left[edge], right[edge])
        outer = np.maximum(*neighbours(edge, 2 * step[edge])[:2])
        bound[edge] = np.maximum(2 * best[edge] - inner, 2 * inner - outer)
    bound[unbracketed] = np.inf
    return Supremum(np.where(np.isnan(bound), np.inf, bound), best, point)


def slope_range(function: RowFunction, inside: Array, scale: Array) -> tuple[Array, Array]:
    """Slopes that each function certainly attains, so that its conjugate is finite between them.

    They are distant secants, drawn in at rounding level; infinite where the domain ends.
    """
    rows = np.arange(len(inside))
    reach = np.exp2(np.ceil(np.log2(DISTANT * (scale + np.abs(inside)))))

    def outward(sign: float) -> Array:
        near, far = function(sign * reach, rows), function(2 * sign * reach, rows)
        with np.errstate(invalid="ignore"):
            slope = (far - near - _NOISE * (np.abs(far) + np.abs(near))) / reach
        return np.where(np.isfinite(far) & np.isfinite(near), slope, np.inf)

    low, high = -outward(-1.0), outward(1.0)
    crossed = low > high  # an affine function has one slope
    low[crossed] = high[crossed] = (low[crossed] + high[crossed]) / 2
    return low, high
