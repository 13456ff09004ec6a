"""Weighted sums of rows, as accurate as if computed in twice the precision."""

import numpy as np

from kernelopt.arrays import Array, Index, Rows, is_sparse, read_only_view
from kernelopt.compiled import compiled_in_order

#: Multiplying by this splits a float64 into two halves whose products are exact (Dekker).
_SPLITTER = 2.0**27 + 1
#: Beyond this width a sum of sparse rows stays sparse.
_DENSE_WIDTH = 1 << 22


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
def _dense_sum(X: Array, rows: Array, weights: Array, total: Array, error: Array) -> None:
    for j in range(len(rows)):
        row, weight = rows[j], weights[j]
        for k in range(len(total)):
            total[k], error[k] = _add_product(total[k], error[k], X[row, k], weight)


@compiled_in_order
def _scattered_sum(
    values: Array, places: Array, weights: Array, total: Array, error: Array
) -> None:
    for j in range(len(values)):
        k = places[j]
        total[k], error[k] = _add_product(total[k], error[k], values[j], weights[j])


def weighted_row_sum(X: Rows, rows: Index, weights: Array) -> Rows:
    """weights @ X[rows] as a matrix of one row, which is sparse only if X is very wide."""
    if not is_sparse(X):
        total, error = np.zeros((2, X.shape[1]))
        _dense_sum(read_only_view(X), np.array(rows, np.intp), np.array(weights), total, error)
        return (total + error)[None]
    chosen = X[rows]
    wide = X.shape[1] > _DENSE_WIDTH
    used, places = (
        np.unique(chosen.indices, return_inverse=True) if wide else (None, chosen.indices)
    )
    total, error = np.zeros((2, X.shape[1] if used is None else len(used)))
    repeated = np.repeat(weights, np.diff(chosen.indptr))
    _scattered_sum(
        chosen.data.astype(float, copy=False), places.astype(np.intp), repeated, total, error
    )
    if used is None:
        return (total + error)[None]
    return type(X)((total + error, used, [0, len(used)]), shape=(1, X.shape[1]))
