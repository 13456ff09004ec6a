"""Products of one Gram matrix with many vectors, which share each evaluation of the kernel."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.runtime.resources import Resources

if TYPE_CHECKING:
    from kernelopt.gram.base import Gram

#: The sides of a block. No power of two, as lines that far apart in memory evict each other.
_LONGEST_SIDE, _SHORTEST_SIDE = 432, 48


def _side(gram: "Gram") -> int:
    affordable = math.isqrt(max(gram.spare_memory, 0) // (64 * gram.resources.threads))
    return max(_SHORTEST_SIDE, min(_LONGEST_SIDE, affordable - affordable % _SHORTEST_SIDE))


def depth(gram: "Gram") -> int:
    """As `Gram.depth`: BLAS sums a block in any order, and each block is added once."""
    return _side(gram) + gram.size // _side(gram) + 4


def by_blocks(gram: "Gram", weights: Array, float32: bool) -> Array:
    """K @ each line of the weights. Among the support, a mirrored block serves both sides."""
    used, side = weights.any(axis=0), _side(gram)
    order, count = np.argsort(~used, kind="stable"), int(used.sum())
    waves = [slice(start, min(start + side, count)) for start in range(0, count, side)]
    parts = waves + [slice(start, start + side) for start in range(count, gram.size, side)]
    alone, out = gram.using(Resources(gram.resources.memory, 1)), np.zeros(weights.shape)
    strips = [alone.strip(order[part], float32=float32) for part in parts]
    # Weights near 1 stay within float32's range, and a power of two scales them exactly.
    unit = 1.0 if strips[0].dtype == float else 2.0 ** math.frexp(np.abs(weights).max())[1]
    scaled = (weights[:, order[:count]] / unit).astype(strips[0].dtype)

    def add(wave: int, index: int) -> Array | int:
        block = strips[index].block(order[waves[wave]])
        out[:, parts[index]] += scaled[:, waves[wave]] @ block
        both = gram.mirrored and index < wave
        return (block @ scaled[:, parts[index]].T).T.astype(float) if both else 0

    for wave in range(len(waves)):
        skipped = range(wave + 1, len(waves)) if gram.mirrored else ()
        tasks = [index for index in range(len(parts)) if index not in skipped]
        threaded = getattr(gram, "threadsafe", True)
        out[:, waves[wave]] += sum(gram.resources.map(partial(add, wave), tasks, threaded=threaded))
    found = np.empty(weights.shape)
    found[:, order] = unit * out
    return found
