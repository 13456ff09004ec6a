"""Compiled passes over some rows of a matrix: of features, or of kernel values."""

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.compiled import compiled
from kernelopt.compiled.rows import Flat, row_add, row_dot


@compiled
def dots(matrix: Flat, rows: Index, vector: Array, out: Array) -> None:
    for j in range(len(rows)):
        out[j] = row_dot(matrix, rows[j], vector)


@compiled
def absolute_dots(matrix: Flat, vector: Array, out: Array) -> None:
    values, columns, starts = matrix
    for row in range(len(out)):
        first, total = starts[row], 0.0
        for k in range(first, starts[row + 1]):
            total += abs(values[k] * vector[np.uint64(columns[k]) if len(columns) else k - first])
        out[row] = total


@compiled
def add_rows(matrix: Flat, rows: Index, weights: Array, total: Array) -> None:
    for j in range(len(rows)):
        row_add(matrix, rows[j], weights[j], total)


@compiled
def add_lines(lines: Array, slots: Index, weights: Array, first: int, out: Array) -> None:
    """out += weights @ lines[slots, first : first + len(out)]."""
    for j in range(len(slots)):
        line, weight = lines[slots[j], first : first + len(out)], weights[j]
        for t in range(len(out)):
            out[t] += weight * line[t]


@compiled
def gather_lines(lines: Array, slots: Index, places: Index, out: Array, out_rows: Index) -> None:
    """out[out_rows, : len(places)] = lines[slots][:, places]."""
    for j in range(len(slots)):
        line, target = lines[slots[j]], out[out_rows[j]]
        for t in range(len(places)):
            target[t] = line[np.uintp(places[t])]


@compiled
def add_combinations(
    block: Array,
    lines: tuple[Index, Index, Array],
    entries: tuple[Index, Index, Array],
    out: Array,
    out_rows: Index,
) -> None:
    """out[out_rows] += L @ block @ R'. `lines` is L by rows, and `entries` R by coordinates."""
    (starts, places, weights), (rows, columns, values) = lines, entries
    line = np.empty(block.shape[1])
    for j in range(len(out_rows)):
        if starts[j] == starts[j + 1]:
            continue
        line[:] = 0
        for k in range(starts[j], starts[j + 1]):
            source, weight = block[places[k]], weights[k]
            for t in range(len(line)):
                line[t] += weight * source[t]
        target = out[out_rows[j]]
        for k in range(len(values)):
            target[np.uintp(rows[k])] += values[k] * line[np.uintp(columns[k])]
