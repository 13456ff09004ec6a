"""Compiled inner loops. Importing this module imports numba, so do it only when needed."""

from kernelopt.base.arrays import Array
from kernelopt.compiled import compiled
from kernelopt.compiled.simd import VECTOR_BYTES, absolute, filled, fma, load, maximum, store

#: Strings that are compared with another at once.
LANES = VECTOR_BYTES // 8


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
