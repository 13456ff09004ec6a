"""A search for evidence that a function of one variable is not convex."""

import numpy as np

from kernelopt.arrays import Array, Index
from kernelopt.numerics.conjugate import RowFunction

#: Distances from the centre, in units of the scale: even steps nearby, and every magnitude.
_REACH = np.union1d(np.linspace(0.02, 4, 200), np.geomspace(1e-6, 1e4, 100))
_GRID = np.r_[-_REACH[::-1], 0, _REACH]
#: A value may lie this far above a chord, relative to the values, through careless rounding.
_ROUNDING = 1e-11


def concave_triple(
    function: RowFunction, rows: Index, centres: Array, scales: Array
) -> tuple[int, float, float, float] | None:
    """A row and points a < b < c where the value at b lies above the chord, if one is found."""
    points = centres[:, None] + scales[:, None] * _GRID
    values = function(points.ravel(), np.repeat(rows, len(_GRID))).reshape(points.shape)
    nearby = np.where(np.isfinite(values), np.abs(values), 0)[:, np.abs(_GRID) <= 1]
    typical = np.median(nearby, axis=1, keepdims=True)
    for stride in (64, 8, 1):
        left, middle, right = (
            slice(None, -2 * stride),
            slice(stride, -stride),
            slice(2 * stride, None),
        )
        share = (points[:, middle] - points[:, left]) / (points[:, right] - points[:, left])
        with np.errstate(invalid="ignore", over="ignore"):
            chord = (1 - share) * values[:, left] + share * values[:, right]
            size = np.abs(values[:, left]) + np.abs(values[:, right]) + typical
            above = values[:, middle] > chord + _ROUNDING * size
        if above.any():
            i, j = np.argwhere(above)[0]
            return int(rows[i]), points[i, j], points[i, j + stride], points[i, j + 2 * stride]
    return None
