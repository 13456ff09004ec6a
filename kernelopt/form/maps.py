"""The linear map A from a function's values at the rows to the terms."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, most_entries
from kernelopt.numerics.ball import TINY, Ball, U
from kernelopt.numerics.doubled import Doubled


class TermMap(ABC):
    """A matrix with a row for each term and a column for each of `size` rows of data.

    Attributes:
        indices: Each term's index in the Gram matrix that solvers get; see `backends.terms`.
        used_rows: The rows that some term depends on. The others are as good as deleted.
    """

    size: int
    indices: Index
    used_rows: Index

    @abstractmethod
    def apply(self, values: Any) -> Any:
        """A @ values, for a vector or a matrix."""

    @abstractmethod
    def adjoint(self, terms: Array) -> Array:
        """A' @ terms."""

    @abstractmethod
    def among_used(self) -> "TermMap":
        """The same map from the used rows alone."""

    @abstractmethod
    def enclose(self, values: Doubled, error: Array) -> tuple[Doubled, Array]:
        """A @ x and its error, for any x within `error` of these values."""

    @abstractmethod
    def enclose_adjoint(self, terms: Ball) -> Ball:
        """A' @ u, for any u in the ball."""

    def magnitude(self, values: Array) -> Array:
        """|A| @ values."""
        return self.apply(values)

    def share_out(self, terms: Array) -> Array:
        """Each term's amount, divided among the rows that it depends on."""
        return self.adjoint(terms)


class Selection(TermMap):
    """Each term is the value at one row, which takes no arithmetic at all."""

    def __init__(self, rows: Index, size: int) -> None:
        self.indices, self.size = rows, size

    @cached_property
    def used_rows(self) -> Index:  # type: ignore[override]
        return np.flatnonzero(self._repeats)

    @cached_property
    def _repeats(self) -> Index:
        return np.bincount(self.indices, minlength=self.size)

    def apply(self, values: Any) -> Any:
        return values[self.indices]

    def adjoint(self, terms: Array) -> Array:
        return np.bincount(self.indices, terms, self.size)

    def among_used(self) -> TermMap:
        return Selection(np.searchsorted(self.used_rows, self.indices), len(self.used_rows))

    def enclose(self, values: Doubled, error: Array) -> tuple[Doubled, Array]:
        low = self.apply(values.low) if np.ndim(values.low) else values.low
        return Doubled(self.apply(values.high), low), self.apply(error)

    def enclose_adjoint(self, terms: Ball) -> Ball:
        """A row that has n terms takes n - 1 additions."""
        error = self.adjoint(terms.error)
        if len(self.used_rows) < len(self.indices):
            error += (self._repeats - 1) * U * self.adjoint(np.abs(terms.value))
        return Ball(self.adjoint(terms.value), error)


class SparseMap(TermMap):
    """Each term is a combination of a few values, such as the difference within a pair."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.size = matrix.tocsr(), matrix.shape[1]
        self.indices = np.arange(matrix.shape[0])

    @cached_property
    def used_rows(self) -> Index:  # type: ignore[override]
        return np.flatnonzero(np.bincount(self.matrix.indices, minlength=self.size))

    def apply(self, values: Any) -> Any:
        return self.matrix @ values

    def adjoint(self, terms: Array) -> Array:
        return terms @ self.matrix

    def among_used(self) -> TermMap:
        return SparseMap(self.matrix[:, self.used_rows])

    def enclose(self, values: Doubled, error: Array) -> tuple[Doubled, Array]:
        product = enclose_product(self.matrix, values.ball(error))
        return Doubled(product.value), product.error

    def enclose_adjoint(self, terms: Ball) -> Ball:
        return enclose_product(self.matrix.T.tocsr(), terms)

    def magnitude(self, values: Array) -> Array:
        return abs(self.matrix) @ values

    def share_out(self, terms: Array) -> Array:
        return terms / np.maximum(np.diff(self.matrix.indptr), 1) @ (self.matrix != 0)


class Columns(SparseMap):
    """The part of a map that is for some of the rows. Its matrix is made only if it is needed."""

    def __init__(self, whole: SparseMap, span: slice) -> None:
        self.whole, self.span, self.indices = whole, span, whole.indices
        first, last = np.searchsorted(whole.used_rows, [span.start, span.stop])
        self.size, self.used_rows = span.stop - span.start, whole.used_rows[first:last] - span.start

    @cached_property
    def matrix(self) -> Any:  # type: ignore[override]
        return self.whole.matrix[:, self.span]


def enclose_product(matrix: Any, vector: Ball) -> Ball:
    """A sum of n products errs by at most n U times the sum of their sizes, and may underflow."""
    count, sizes = most_entries(matrix), abs(matrix)
    error = sizes @ (vector.error + count * U * np.abs(vector.value))
    return Ball(matrix @ vector.value, error + count * TINY * (sizes.sign() @ (vector.value != 0)))
