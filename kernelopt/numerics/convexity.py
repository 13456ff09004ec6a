"""A search for evidence that a function of one variable is not convex."""

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.numerics.functions import RowFunction

#: Distances from the centre, in units of the scale: even steps nearby, and every magnitude.
_REACH = np.union1d(np.linspace(0.02, 4, 200), np.geomspace(1e-6, 1e4, 100))
_GRID = np.r_[-_REACH[::-1], 0, _REACH]
#: A value may lie this far above a chord, relative to the values, through careless rounding.
_ROUNDING = 1e-11
#: Values that are all multiples of a step this small, for their size, have lost digits.
_FINE_STEP = 2.0**-12
#: A triple is tried again at these shifts, in units of its shorter arm.
_SHIFTS = np.sin(np.arange(1.0, 41.0)) / 4
_BATCH = 256


def concave_triple(
    function: RowFunction, rows: Index, centres: Array, scales: Array
) -> tuple[int, float, float, float] | None:
    """A row and points a < b < c where the value at b lies above the chord, if one is found."""
    points = centres[:, None] + scales[:, None] * _GRID
    values = function(points.ravel(), np.repeat(rows, len(_GRID))).reshape(points.shape)
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    # Values may have cancelled against their typical size, or against 1, as in log(1 + x).
    slack = _ROUNDING * np.median(sizes[:, np.abs(_GRID) <= 1], axis=1)
    slack += 4 * EPS * np.minimum(sizes.max(axis=1), 1)
    fine = _FINE_STEP * sizes[:, np.abs(_GRID) <= 4].max(axis=1)
    for stride in (64, 8, 1):
        thirds = slice(None, -2 * stride), slice(stride, -stride), slice(2 * stride, None)
        triples, found = (np.array([a[:, third] for third in thirds]) for a in (points, values))
        suspects = np.argwhere(_above_chord(triples, found, slack[:, None], fine[:, None]))
        # Rounding is erratic, and a bend is still there when the triple is moved a little.
        for start in range(0, len(suspects), _BATCH):
            i, j = suspects[start : start + _BATCH].T
            shifts = np.diff(triples[:, i, j], axis=0).min(axis=0)[:, None] * _SHIFTS
            moved = triples[:, i, j, None] + shifts
            at = np.broadcast_to(rows[i, None], moved.shape)
            found = function(moved.ravel(), at.ravel()).reshape(moved.shape)
            real = _above_chord(moved, found, slack[i, None], fine[i, None]).all(axis=1)
            if real.any():
                first = np.argmax(real)
                a, b, c = triples[:, i[first], j[first]]
                return int(rows[i[first]]), a, b, c
    return None


def _above_chord(points: Array, values: Array, slack: Array, fine: Array) -> Array:
    """Whether each middle value is above the chord by more than rounding explains."""
    left, middle, right = values
    with np.errstate(all="ignore"):
        share = (points[1] - points[0]) / (points[2] - points[0])
        excess = middle - ((1 - share) * left + share * right)
        step = _last_place(values).min(axis=0)
        lost = np.where(step <= fine, 4 * step, 0)
        return excess > _ROUNDING * (np.abs(left) + np.abs(right)) + slack + lost


def _last_place(values: Array) -> Array:
    """The greatest power of two that divides each value: large after cancellation or float32."""
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, 0))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp((digits & -digits).astype(float), exponent - 53))
