"""One layout for the rows of dense and sparse matrices, so that a loop is written once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelopt.base.arrays import Array, Rows, is_sparse, read_only_view
from kernelopt.compiled.jit import inlined

#: Values, their columns, and where each row starts. A dense matrix lists no columns.
Flat = tuple[Array, Array, Array]


def flatten(X: Rows) -> Flat:
    """A dense matrix, or a CSR one of under 2^32 columns, without copying its values."""
    if is_sparse(X):
        narrow = X.indices.dtype == np.int32
        columns = X.indices.view(np.uint32) if narrow else X.indices.astype(np.uint32)
        values, starts = X.data, X.indptr
    else:
        columns = np.zeros(0, np.uint32)
        values, starts = np.ravel(X), X.shape[1] * np.arange(len(X) + 1)
    return (
        read_only_view(values.astype(np.float64, copy=False)),
        read_only_view(columns),
        read_only_view(starts.astype(np.uint64)),
    )


@intrinsic
def _prefetch(_: Any, array: Any, place: Any) -> Any:
    """Asks for an entry to be brought into the cache. Any place is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@inlined
def prefetch_row(matrix: Flat, row: Any, records: Array, place: Any) -> None:
    """Asks for the start of a row, and for a row of `records` that goes with it."""
    values, columns, starts = matrix
    first = np.intp(starts[row])
    for ahead in (0, 8, 16):
        _prefetch(values, first + ahead)
    if len(columns):
        _prefetch(columns, first)
        _prefetch(columns, first + 16)
    _prefetch(records, place * records.shape[1])
    _prefetch(records, (place + 1) * records.shape[1] - 1)


@inlined
def row_dot(matrix: Flat, row: Any, vector: Array) -> float:
    values, columns, starts = matrix
    first, last, total = starts[row], starts[row + 1], 0.0
    if len(columns):
        # Two scalar sums beat the vector gathers that a plain loop is compiled to.
        k, other, one = first, 0.0, np.uint64(1)
        while k + one < last:
            total += values[k] * vector[columns[k]]
            other += values[k + one] * vector[columns[k + one]]
            k += one + one
        if k < last:
            total += values[k] * vector[columns[k]]
        total += other
    else:
        for k in range(last - first):
            total += values[first + k] * vector[k]
    return total


@inlined
def row_add(matrix: Flat, row: Any, weight: float, vector: Array) -> None:
    """vector += weight * matrix[row]."""
    values, columns, starts = matrix
    first, last = starts[row], starts[row + 1]
    if len(columns):
        for k in range(first, last):
            vector[columns[k]] += weight * values[k]
    else:
        for k in range(last - first):
            vector[k] += weight * values[first + k]
