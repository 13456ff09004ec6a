"""Roots of non-decreasing functions, such as convex ones' slopes. They may jump or be infinite."""

import math
from collections.abc import Callable

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index

_STEPS = 200
#: The search for a sign change multiplies its step by this, at most `_EXPANSIONS` times.
_GROWTH, _EXPANSIONS = 4.0, 32


def find_root(
    function: Callable[[float], float],
    start: float,
    step: float,
    *,
    accept: float = 0.0,
    value: float | None = None,
) -> float | None:
    """A point where |function| <= `accept`, or where it jumps across zero; None if there is none.

    `step` is a guess at the distance to the root, and `value` is `function(start)` if known.
    """
    near, f_near = start, function(start) if value is None else value
    if abs(f_near) <= accept:
        return near
    resolution = EPS * step
    for _ in range(_EXPANSIONS):
        if math.isnan(f_near):
            return None
        far = near - math.copysign(step, f_near)
        f_far = function(far)
        if abs(f_far) <= accept:
            return far
        if not f_far * math.copysign(1, f_near) > 0:
            break
        near, f_near, step = far, f_far, step * _GROWTH
    else:
        return None
    for count in range(_STEPS):
        # False position, with the stale end's value halved (Illinois) and a regular bisection.
        share = f_far / (f_far - f_near)
        middle = far + (share if count % 4 != 3 and 0 < share < 1 else 0.5) * (near - far)
        if abs(far - near) <= 2 * EPS * abs(middle) + resolution:
            break
        f_middle = function(middle)
        if abs(f_middle) <= accept:
            return middle
        if (f_middle > 0) == (f_far > 0):
            f_near /= 2
        else:
            near, f_near = far, f_far
        far, f_far = middle, f_middle
    return far if math.isfinite(f_far) else near


def find_minima(
    tangent: Callable[[Array, Index], tuple[Array, Array]],
    start: Array,
    at_start: tuple[Array, Array],
    least_curvature: float,
    accept: Array,
    resolution: Array,
) -> Array:
    """The minimisers of many convex functions that bend by at least `least_curvature`.

    `tangent(x, rows)` gives the values and slopes of those of `rows`; `at_start` is finite. One is
    done when its slope is within `accept` of zero, or it is bracketed as closely as that implies
    and to within `resolution`. The work shrinks to the rows that are not done.
    """
    minima, rows = start.copy(), np.arange(len(start))
    # The two ends of each bracket, as a point, a value and a slope. `new` was evaluated last.
    new, old = np.array([start, *at_start]), np.full((3, len(start)), np.nan)
    old[0] = trial = start - new[2] / least_curvature
    live, resolution = np.abs(new[2]) > accept, np.minimum(resolution, accept / least_curvature)
    for count in range(_STEPS):
        if not live.all():
            kept = np.flatnonzero(live)
            rows, trial, old, new = (a.take(kept, axis=-1) for a in (rows, trial, old, new))
        if len(rows) == 0:
            break
        found = np.array([trial, *tangent(trial, rows)])
        old, new = np.where((found[2] > 0) == (new[2] > 0), old, new), found
        minima[rows] = np.where(np.isfinite(new[2]), new[0], old[0])
        width = old[0] - new[0]
        # In turn: where the slopes' secant is zero, which is exact for a parabola; where the
        # tangents cross, which is exact for a kink; and now and then the middle.
        with np.errstate(all="ignore"):
            crossing = (old[1] - new[1]) / width - old[2] if count % 2 else new[2]
            share = crossing / (new[2] - old[2])
        share = np.where((share > 0) & (share < 1) & (count % 6 != 5), share, 0.5)
        enough = np.maximum(resolution[rows], 4 * EPS * np.abs(new[0]))
        # A trial too near an end to matter is moved just far enough to close the bracket.
        length = np.abs(width)
        margin = np.minimum(0.75 * enough, length / 2)
        trial = new[0] + np.copysign(np.clip(share * length, margin, length - margin), width)
        live = (np.abs(new[2]) > accept[rows]) & (length > enough)
    return minima
