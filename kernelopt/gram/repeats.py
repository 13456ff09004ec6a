"""Equal rows have equal products with the kernel, so each is computed once."""

from collections.abc import Callable

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.gram import tiles
from kernelopt.gram.base import Strip

#: Among fewer rows, or with a greater share of distinct ones, looking costs more than it saves.
MANY_ROWS, _DISTINCT = 8000, 0.85
#: Entries that are compared at once.
_ENTRIES = 1 << 18


def representatives(X: Array) -> Index | None:
    """For each row, one that equals it; or None, if there are few repeats.

    Equal rows are equally far from any point, so they are neighbours in that order.
    """
    sample = X[:: 1 + len(X) // 64]
    mixture = np.random.default_rng(0).dirichlet(np.ones(len(sample)))
    keys = tiles.squared_distances(X, mixture @ sample)
    if np.count_nonzero(np.diff(np.sort(keys))) > _DISTINCT * len(X):
        return None
    order = np.argsort(keys)
    starts = np.r_[True, np.diff(keys[order]) != 0]
    first = np.empty(len(X), np.intp)
    first[order] = order[starts][np.cumsum(starts) - 1]
    for part in np.array_split(np.arange(len(X)), 1 + X.size // _ENTRIES):
        moved = part[first[part] != part]
        differing = moved[(X[moved] != X[first[moved]]).any(axis=1)]
        first[differing] = differing
    return first


class RepeatsStrip(Strip):
    """`whole`, with products from the strip that `make` gives for one of each kind of row."""

    def __init__(self, whole: Strip, equals: Index, make: Callable[[Index], Strip]) -> None:
        self.whole, self.size, self.dtype = whole, whole.size, whole.dtype
        present = np.bincount(equals) > 0
        self.distinct, self.places = make(np.flatnonzero(present)), (np.cumsum(present) - 1)[equals]

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        self.whole.fill(columns, out, indices)

    def product(self, columns: Index, weights: Array) -> Array:
        return self.distinct.product(columns, weights)[self.places]

    def own_product(self, rows: Index, weights: Array) -> Array:
        if 2 * self.distinct.size < self.size:
            return self.product(rows, weights)
        return self.whole.own_product(rows, weights)
