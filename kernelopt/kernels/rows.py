"""Containers and conversions for the rows that kernels pass to one another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, is_sparse


class Bundle:
    """Several encodings of the same rows, indexed together."""

    def __init__(self, *parts: Rows) -> None:
        self.parts, self.shape = parts, (parts[0].shape[0],)

    def __getitem__(self, rows: Any) -> "Bundle":
        return Bundle(*(part[rows] for part in self.parts))


class Ragged:
    """Rows of varying length: row i is `items[starts[i]:starts[i] + lengths[i]]`."""

    def __init__(self, items: Rows, lengths: Array, starts: Array | None = None) -> None:
        self.items, self.lengths, self.shape = items, lengths, lengths.shape
        self.starts = np.cumsum(lengths) - lengths if starts is None else starts

    def __getitem__(self, rows: Any) -> "Ragged":
        return Ragged(self.items, self.lengths[rows], self.starts[rows])

    def positions(self) -> tuple[Array, Array]:
        """For each item of these rows in turn: its row, and its position in that row."""
        owners = np.repeat(np.arange(len(self.lengths)), self.lengths)
        return owners, np.arange(len(owners)) - (np.cumsum(self.lengths) - self.lengths)[owners]


def same_rows(X: Rows, Z: Rows) -> bool:
    """Whether two encodings by one kernel are certainly of the same inputs."""
    if isinstance(X, Bundle):
        return all(map(same_rows, X.parts, Z.parts))
    if isinstance(X, Ragged):
        if not np.array_equal(X.lengths, Z.lengths):
            return False
        owners, positions = X.positions()
        return same_rows(*(rows.items[rows.starts[owners] + positions] for rows in (X, Z)))
    if is_sparse(X):
        return is_sparse(Z) and all(
            np.array_equal(getattr(X, name), getattr(Z, name))
            for name in ("indptr", "indices", "data")
        )
    if is_objects(X):
        return all(x is z for x, z in zip(X, Z, strict=True))
    return isinstance(X, np.ndarray) and np.array_equal(X, Z)


def is_objects(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1


def unpacked(X: Any) -> Any:
    """An array of objects as a list, from which NumPy can make a table."""
    return list(X) if is_objects(X) else X


def joined(parts: Sequence[Rows], *, axis: int) -> Rows:
    """`np.concatenate` for arrays that may be sparse."""
    if not any(is_sparse(part) for part in parts):
        return np.concatenate(parts, axis=axis)
    from scipy.sparse import csr_array, hstack, vstack

    return (hstack if axis else vstack)([csr_array(part) for part in parts], format="csr")


def scaled_rows(X: Rows, factors: Array) -> Rows:
    """Each row of a dense or CSR matrix times its factor."""
    if not is_sparse(X):
        return X * factors[:, None]
    data = X.data * np.repeat(factors, np.diff(X.indptr))
    return type(X)((data, X.indices, X.indptr), shape=X.shape)
