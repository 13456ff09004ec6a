"""Ranking by integer keys, since an integer maximum vectorises and an argmax does not."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kernelopt.base.arrays import Array
from kernelopt.compiled.jit import inlined

#: A place is below this, and so fits in the low bits of a key.
PLACES = 2048


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """A float32's bits, which for positive numbers grow like its logarithm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # LLVM otherwise keeps to half-width vectors on processors that have AVX-512.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return builder.bitcast(values[0], context.get_value_type(types.int32))

    return types.int32(types.float32), generate


@inlined
def key(bits: Any, place: Any) -> Any:
    """A score with its place in the low bits."""
    return np.int32((bits & np.int32(-PLACES)) | np.int32(place))


@inlined
def scramble(number: Any) -> Any:
    """A 32-bit hash, to serve as a random number."""
    mixed = np.uint32(np.uint32(number) * np.uint32(0x9E3779B1))
    return np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x85EBCA6B))


@inlined
def cut_off(scores: Array, histogram: Array, count: int) -> tuple[int, int]:
    """The score that the best `count` reach, and how many exceed it. Fills a zeroed `histogram`."""
    for score in scores:
        histogram[score] += 1
    threshold, above = len(histogram) - 1, 0
    while threshold > 1 and above + histogram[threshold] < count:
        above += histogram[threshold]
        threshold -= 1
    return threshold, above
