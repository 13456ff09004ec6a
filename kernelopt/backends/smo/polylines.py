"""Losses as SMO's compiled loops read them: the graph of each slope, as a polyline.

A line is a run of rows in one table, which terms may share. From one row's edge to the next row's,
-phi'(v) = target - curvature v: that is the prediction at which the loss has the slope -v. So a
segment with no curvature is a kink of the loss, and a jump between segments is a straight stretch.
A term's variable is alpha = C v.

There is one more line than there are terms, for a spare variable that is free and has no effect.
"""

import numpy as np

from kernelopt.backends.smo import inner
from kernelopt.backends.smo.inner import CURVATURE, EDGE, TARGET, Lines
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.losses.base import Pieces
from kernelopt.losses.sketch import Sketch

#: The spare variable's, at the end of the table.
SPARE_ROWS = 2


def from_pieces(pieces: Pieces, C: Array) -> Lines:
    """Two segments for a term whose phi changes at zero, and one for any other."""
    low, high, up, down, curvature_up, curvature_down = pieces
    two = ((up != down) | (curvature_up != curvature_down)) & (low < 0) & (high > 0)
    table = np.zeros((3 * len(C) + SPARE_ROWS, 3))
    first, second, third = (table[k:-SPARE_ROWS:3] for k in range(3))
    first[:, EDGE], second[:, EDGE], third[:, EDGE] = low, np.where(two, 0, high), high
    first[:, TARGET], second[:, TARGET] = np.where(low < 0, down, up), up
    first[:, CURVATURE] = np.where(low < 0, curvature_down, curvature_up)
    second[:, CURVATURE] = curvature_up
    starts = np.arange(0, 3 * len(C), 3)
    return _with_spare(table, starts, starts + 1 + two, C)


def from_sketch(sketch: Sketch, C: Array) -> Lines:
    tables, size, (first, last) = [], 0, np.empty((2, len(C)), np.intp)
    for batch in sketch.batches():
        table, rows, ends = _joined(*(each[::-1] for each in batch.corners()))
        first[rows], last[rows] = size + np.append(0, ends[:-1] + 1), size + ends
        tables.append(table)
        size += len(table)
    table, like = np.vstack([*tables, np.zeros((SPARE_ROWS, 3))]), sketch.loss.like
    return _with_spare(table, first[like], last[like], C)


def _joined(row: Index, p: Array, v: Array) -> tuple[Array, Index, Index]:
    """A segment wherever v rises between corners. Also each line's row, and its last place."""
    last = np.append(row[1:] != row[:-1], True)
    starts = np.append(v[1:] > v[:-1], False) & ~last
    starts |= np.roll(last, 1) & (v == v[last][np.cumsum(last) - last])  # an affine loss has one
    kept, at = np.flatnonzero(starts | last), np.flatnonzero(starts)
    table, proper = np.zeros((len(kept), 3)), starts[kept]
    rise, nearer = v[at + 1] - v[at], at + (np.abs(v[at + 1]) < np.abs(v[at]))
    curvature = (p[at] - p[at + 1]) / np.where(rise > 0, rise, np.inf)
    table[:, EDGE] = v[kept]
    table[proper, TARGET], table[proper, CURVATURE] = p[nearer] + curvature * v[nearer], curvature
    return table, row[last], np.flatnonzero(last[kept])


def _with_spare(table: Array, first: Index, last: Index, C: Array) -> Lines:
    table[-SPARE_ROWS:, EDGE] = -np.inf, np.inf
    spans = np.empty((len(C) + 1, 2), np.intp)
    spans[:-1, 0], spans[:-1, 1], spans[-1] = first, last, (len(table) - 2, len(table) - 1)
    return table, spans, np.append(C, 1.0)


def joined(each: list[Lines]) -> Lines:
    """The lines of several blocks of terms, one after another."""
    if len(each) == 1:
        return each[0]
    tables = [table[:-SPARE_ROWS] for table, _, _ in each]
    starts = np.cumsum([0, *map(len, tables[:-1])])
    spans = np.vstack([own[:-1] + start for (_, own, _), start in zip(each, starts, strict=True)])
    table, C = (
        np.vstack([*tables, np.zeros((SPARE_ROWS, 3))]),
        np.hstack([c[:-1] for *_, c in each]),
    )
    return _with_spare(table, spans[:, 0], spans[:, 1], C)


def rescaled(lines: Lines, C: Array) -> Lines:
    return lines[0], lines[1], np.append(C, 1.0)


def snapped(lines: Lines, alpha: Array) -> Array:
    """alpha within its bounds, and on any edge that only rounding keeps it from."""
    low, high = inner.segments(lines, np.arange(len(alpha)), alpha)[:2]
    slack = 4 * EPS * np.abs(alpha)
    return np.where(alpha <= low + slack, low, np.where(alpha >= high - slack, high, alpha))


def psi(lines: Lines, alpha: Array) -> float:
    """The sum over all terms, each measured from the alpha that is nearest to zero."""
    return inner.psi_fall(lines, np.arange(len(alpha)), alpha, np.zeros(len(alpha)))
