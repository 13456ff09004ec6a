"""A matrix times a few vectors. BLAS spends most of such a product on packing the matrix."""

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.simd import filled, fma, load, store

#: Vectors whose sums are made at once, each in a register.
LINES = 9
#: Entries of each lane that stay in the first-level cache while all the vectors pass by.
_RUN = 384


@inlined
def add_lines(tile: Array, count: int, weights: Array, sums: Array) -> None:
    """sums[c] += the sum over i of tile[i] * weights[i, c]. They come in groups of `LINES`."""
    for first in range(0, len(sums), LINES):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = filled(load(tile, 0), 0)
        for i in range(count):
            x, w = load(tile, i), weights[np.uintp(i), first:]
            s0, s1, s2 = fma(x, w[0], s0), fma(x, w[1], s1), fma(x, w[2], s2)
            s3, s4, s5 = fma(x, w[3], s3), fma(x, w[4], s4), fma(x, w[5], s5)
            s6, s7, s8 = fma(x, w[6], s6), fma(x, w[7], s7), fma(x, w[8], s8)
        for c, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7, s8)):
            store(sums, first + c, load(sums, first + c) + total)


@compiled
def multiply_panels(panels: Array, weights: Array, sums: Array) -> None:
    """sums[p, c, lane] += the sum over i of panels[p, i, lane] * weights[i, c]."""
    for start in range(0, len(weights), _RUN):
        count = min(_RUN, len(weights) - start)
        for p in range(len(panels)):
            add_lines(panels[p, start:], count, weights[start:], sums[p])
