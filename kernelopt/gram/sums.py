"""Compiled passes over some rows of a matrix of features."""

import numpy as np

from kernelopt.arrays import Array, Index
from kernelopt.compiled import compiled, compiled_in_order
from kernelopt.compiled.rows import Flat, row_add, row_dot

#: Multiplying by this splits a float64 into two halves whose products are exact (Dekker).
_SPLITTER = 2.0**27 + 1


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


@compiled_in_order
def _add_product(total: float, error: float, x: float, y: float) -> tuple[float, float]:
    """total + x y, and `error` plus what rounding lost in the product and the sum."""
    x_high, y_high = _SPLITTER * x - (_SPLITTER * x - x), _SPLITTER * y - (_SPLITTER * y - y)
    x_low, y_low, product = x - x_high, y - y_high, x * y
    lost = ((x_high * y_high - product) + x_high * y_low + x_low * y_high) + x_low * y_low
    result = total + product
    added = result - total
    return result, error + (lost + ((total - (result - added)) + (product - added)))


@compiled_in_order
def add_rows_exactly(matrix: Flat, rows: Index, weights: Array, total: Array, error: Array) -> None:
    """`add_rows`, such that total + error is as if computed in twice the precision."""
    values, columns, starts = matrix
    for j in range(len(rows)):
        first, last, weight = starts[rows[j]], starts[rows[j] + 1], weights[j]
        if len(columns):
            for k in range(first, last):
                c = columns[k]
                total[c], error[c] = _add_product(total[c], error[c], values[k], weight)
        else:
            for k in range(last - first):
                total[k], error[k] = _add_product(total[k], error[k], values[first + k], weight)
