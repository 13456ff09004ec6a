"""Roots of non-decreasing functions, which may jump and may be infinite."""

import math
from collections.abc import Callable

import numpy as np

from kernelopt.arrays import EPS, Array, Index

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


def find_roots(
    function: Callable[[Array, Index], Array],
    start: Array,
    at_start: Array,
    least_slope: float,
    accept: Array,
) -> Array:
    """The roots of many functions that rise at least as fast as `least_slope`.

    `function(x, rows)` evaluates those of `rows`; `at_start` is finite. A root is done when
    its function is within `accept` of zero, and the work shrinks to the rows that are not.
    """
    roots = start.copy()
    rows = np.arange(len(start))
    f_near: Array
    far, f_far = start, at_start
    near, f_near = start - f_far / least_slope, np.full(len(start), np.nan)
    middle, live = near, np.abs(f_far) > accept
    for count in range(_STEPS):
        rows = rows[live]
        near, f_near, far, f_far, middle = (a[live] for a in (near, f_near, far, f_far, middle))
        if len(rows) == 0:
            break
        f_middle = function(middle, rows)
        same = (f_middle > 0) == (f_far > 0)
        near, f_near = np.where(same, near, far), np.where(same, f_near / 2, f_far)
        far, f_far = middle, f_middle
        roots[rows] = np.where(np.isfinite(f_far), far, near)
        with np.errstate(all="ignore"):
            share = f_far / (f_far - f_near)
        middle = far + np.where((share > 0) & (share < 1) & (count % 3 != 2), share, 0.5) * (
            near - far
        )
        width = np.abs(far - near)
        live = (np.abs(f_far) > accept[rows]) & (width * least_slope > accept[rows])
        live &= width > 4 * EPS * np.abs(far)
    return roots
