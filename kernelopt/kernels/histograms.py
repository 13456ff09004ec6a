"""Kernels on histograms, images and other rows of non-negative numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import (
    Array,
    Rows,
    as_floats,
    as_matrix,
    dense,
    is_sparse,
    read_only_view,
)
from kernelopt.base.errors import InputError
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.kernels.base import Kernel, Traits
from kernelopt.kernels.distances import on_used_columns
from kernelopt.kernels.hints import threadsafe_only
from kernelopt.kernels.rows import unpacked

#: Rows on each side of a tile, which then stays in the cache. Sparse rows take smaller tiles,
#: which have fewer columns in use.
_DENSE_SIDE, _SPARSE_SIDE = 128, 32


class _OnHistograms(Kernel):
    def prepare(self, X: Any) -> Rows:
        if not is_sparse(X):
            X = as_floats(unpacked(X), "X")
            X = X.reshape(len(X), np.prod(X.shape[1:])) if X.ndim > 2 else X
        rows = as_matrix(X)
        if rows.shape[0] and rows.min() < 0:
            raise InputError(
                f"{self!r} takes values of at least 0, but X contains {rows.min():g}. "
                "Pass counts or intensities, not standardised features."
            )
        return rows

    def _traits(self) -> Traits:
        return Traits(psd=True)


def _by_tiles(loop: Callable[[Array, Array, Array], None], X: Rows, Z: Rows) -> Array:
    sparse = is_sparse(X) and is_sparse(Z)
    side, out = _SPARSE_SIDE if sparse else _DENSE_SIDE, np.empty((X.shape[0], Z.shape[0]))
    for i in range(0, X.shape[0], side):
        for j in range(0, Z.shape[0], side):
            left, right = X[i : i + side], Z[j : j + side]
            left, right = on_used_columns(left, right) if sparse else (left, right)
            tile = np.empty((left.shape[0], right.shape[0]))
            loop(read_only_view(dense(left)), read_only_view(dense(right)), tile)
            out[i : i + side, j : j + side] = tile
    return out


@dataclass(frozen=True)
class ChiSquared(_OnHistograms):
    """k(x, z) = exp(-gamma sum_j (x_j - z_j)^2 / (x_j + z_j)). Images are flattened."""

    gamma: float = 1.0

    def __post_init__(self) -> None:
        set_fields(self, gamma=number("gamma", self.gamma, above=0))

    def block(self, X: Rows, Z: Rows) -> Array:
        from kernelopt.kernels.loops import chi_squared_distances

        return np.exp(-self.gamma * _by_tiles(chi_squared_distances, X, Z))

    __hints__ = threadsafe_only

    def diagonal(self, X: Rows) -> Array:
        return np.ones(X.shape[0])


@dataclass(frozen=True)
class Intersection(_OnHistograms):
    """k(x, z) = sum_j min(x_j, z_j). Images are flattened."""

    def block(self, X: Rows, Z: Rows) -> Array:
        from kernelopt.kernels.loops import sum_of_minima

        return _by_tiles(sum_of_minima, X, Z)

    __hints__ = threadsafe_only

    def diagonal(self, X: Rows) -> Array:
        return np.asarray(X.sum(axis=1)).ravel()
