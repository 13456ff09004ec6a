"""Compiled inner loops. Importing this module imports numba, so do it only when needed."""

import numpy as np

from kernelopt.base.arrays import Array, read_only_view
from kernelopt.compiled import compiled, compiled_in_order
from kernelopt.compiled.rows import Flat, row_add
from kernelopt.compiled.simd import VECTOR_BYTES, absolute, filled, fma, load, maximum, sqrt, store

#: Strings or rows that are compared with another at once.
LANES = VECTOR_BYTES // 8


def euclidean_distances(X: Array, Z: Array, factor: float) -> Array:
    """Times `factor`. They are by differences, so a pair's is the same in any block and order."""
    count = -(-len(Z) // LANES)
    out = np.empty((len(X), count, LANES))
    _fill_distances(
        read_only_view(X), read_only_view(Z), factor, np.empty((X.shape[1], LANES)), out
    )
    return out.reshape(len(X), count * LANES)[:, : len(Z)]


@compiled_in_order
def _fill_distances(X: Array, Z: Array, factor: float, panel: Array, out: Array) -> None:
    for p in range(out.shape[1]):
        for lane in range(LANES):
            for k in range(len(panel)):
                panel[k, lane] = Z[min(p * LANES + lane, len(Z) - 1), k]
        for a in range(0, len(X), 3):
            b, c = min(a + 1, len(X) - 1), min(a + 2, len(X) - 1)
            sa = sb = sc = filled(load(panel, 0), 0)
            for k in range(len(panel)):
                z = load(panel, k)
                da, db, dc = z - X[a, k], z - X[b, k], z - X[c, k]
                sa, sb, sc = fma(da, da, sa), fma(db, db, sb), fma(dc, dc, sc)
            store(out[a], p, sqrt(sa) * factor)
            store(out[b], p, sqrt(sb) * factor)
            store(out[c], p, sqrt(sc) * factor)


@compiled
def sum_of_minima(X: Array, Z: Array, out: Array) -> None:
    for i in range(len(X)):
        for j in range(len(Z)):
            total = 0.0
            for k in range(X.shape[1]):
                x, z = X[i, k], Z[j, k]
                total += x if x < z else z
            out[i, j] = total


@compiled
def add_sparse_products(X: Flat, Y: Flat, skipped: Array, out: Array) -> None:
    """Adds X @ Y, but for the `skipped` columns of X."""
    values, columns, starts = X
    for i in range(len(out)):
        line = out[i]
        for entry in range(starts[i], starts[i + 1]):
            if not skipped[columns[entry]]:
                row_add(Y, columns[entry], values[entry], line)


@compiled
def chi_squared_distances(X: Array, Z: Array, out: Array) -> None:
    for i in range(len(X)):
        for j in range(len(Z)):
            total = 0.0
            for k in range(X.shape[1]):
                difference, both = X[i, k] - Z[j, k], X[i, k] + Z[j, k]
                total += difference * (difference / (both if both > 0 else 1.0))
            out[i, j] = total


@compiled
def common_subsequences(
    codes: Array,
    starts: Array,
    lengths: Array,
    panel: Array,
    decay: float,
    shortest: int,
    table: Array,
    out: Array,
    resume: bool,
) -> None:
    """out[i, lane] = the subsequence kernel between string i and the string `panel[:, lane]`.

    As x is read, `table[n, j]` sums the common subsequences of n letters in x so far and z[:j],
    each weighted by its reach to the end of both. Long ones are updated first, so that they
    extend only what was there before this letter. To `resume` is to read on in one string, from the
    `table` and `out` that its earlier letters left.
    """
    longest = len(table)
    for i in range(len(starts)):
        if not resume:
            table[0], table[1:], out[i] = 1.0, 0.0, 0.0
        total = load(out, i)
        zero = filled(total, 0)
        for index in range(starts[i], starts[i] + lengths[i]):
            letter = float(codes[index])
            for n in range(longest, 0, -1):
                shorter, own = table[n - 1], table[min(n, longest - 1)]
                ending, reach = zero, zero
                for j in range(len(panel)):
                    match = maximum(1.0 - absolute(load(panel, j) - letter), 0)
                    term = match * load(shorter, j) * (decay * decay)
                    ending = ending + term
                    if n < longest:
                        reach = fma(reach, decay, term)
                        store(own, j + 1, fma(load(own, j + 1), decay, reach))
                if n >= shortest:
                    total = total + ending
        store(out, i, total)
