"""The Gram matrix as solvers index it, by `Form.rows`.

With f = K A'alpha, the terms see A K A' alpha. So a solver needs nothing new for a general map A:
it gets that matrix in place of K. The certificate never does, as its diagonal may have cancelled.
"""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.form import Form
from kernelopt.form.maps import SparseMap
from kernelopt.gram import Gram, Strip

#: Terms whose part of the diagonal is computed at once.
_SIDE = 64


def term_gram(form: Form, gram: Gram) -> Gram:
    """`gram` itself, if each term is the value at one row."""
    return _MappedGram(form.map.matrix, gram) if isinstance(form.map, SparseMap) else gram


def _narrowed(matrix: Any) -> tuple[Any, Index]:
    """The columns that are in use, and their indices. The kernel is evaluated on those alone."""
    used = np.unique(matrix.indices).astype(np.intp)
    return matrix[:, used], used


class _MappedGram(Gram):
    def __init__(self, matrix: Any, inner: Gram) -> None:
        self.matrix, self.inner = matrix, inner
        self.cost, self.held = inner.cost * (matrix.nnz / matrix.shape[0]) ** 2, inner.held
        terms = np.arange(matrix.shape[0])
        parts = np.split(terms, terms[_SIDE::_SIDE])
        super().__init__(np.hstack([np.diagonal(self.square(t)) for t in parts]), inner.resources)

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return _MappedStrip(self, rows)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        return self.inner.strip_of(encoded)


class _MappedStrip(Strip):
    def __init__(self, gram: _MappedGram, terms: Index) -> None:
        self.matrix, self.size = gram.matrix, len(terms)
        self.left, used = _narrowed(gram.matrix[terms])
        self.inner = gram.inner.strip(used)

    def fill(self, columns: Index, out: Array, places: Index) -> None:
        right, used = _narrowed(self.matrix[columns])
        out[places, : self.size] = (self.left @ (right @ self.inner.block(used)).T).T

    def product(self, columns: Index, weights: Array) -> Array:
        right, used = _narrowed(self.matrix[columns])
        return self.left @ self.inner.product(used, weights @ right)
