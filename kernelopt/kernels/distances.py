"""Inner products and distances between the rows of dense or sparse matrices."""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_matrix, dense, is_sparse, squared_norms
from kernelopt.base.errors import InputError
from kernelopt.base.validation import choice

#: |x|^2 + |z|^2 - 2 x'z has lost digits to cancellation when it is this small beside its terms.
CANCELLED = 1e-3
_DENSE_ENTRIES = 1 << 21
#: How many multiply-adds BLAS does in the time that a sparse product takes for one.
_BLAS_ADVANTAGE = 20
#: Sparse products with fewer rows on a side than this gain nothing from BLAS.
_FEW_ROWS = 48
#: The median distance is taken among at most this many rows.
_MEDIAN_ROWS = 2000


def inner_products(X: Rows, Z: Rows) -> Array:
    if not (is_sparse(X) and is_sparse(Z)):
        return dense(X @ Z.T)
    if X.shape[1] > 4 * (X.nnz + Z.nnz):
        X, Z = on_used_columns(X, Z)  # a transpose takes memory for every column
    if min(X.shape[0], Z.shape[0]) < _FEW_ROWS:
        return dense(X @ Z.T)
    # Counts of words or substrings have a few common columns, which take most of the work.
    from kernelopt.compiled.rows import flatten
    from kernelopt.kernels.loops import add_sparse_products

    X, Z = X.tocsr(), Z.tocsr()
    left, right = (np.bincount(A.indices, minlength=A.shape[1]) for A in (X, Z))
    is_common = left * right * _BLAS_ADVANTAGE > X.shape[0] * Z.shape[0]
    common, out = np.flatnonzero(is_common), np.zeros((X.shape[0], Z.shape[0]))
    add_sparse_products(flatten(X), flatten(Z.T.tocsr()), is_common, out)
    step = max(_FEW_ROWS, _DENSE_ENTRIES // max(out.shape))
    for start in range(0, len(common), step):
        columns = common[start : start + step]
        out += dense(X[:, columns]) @ dense(Z[:, columns]).T
    return out


def median_distance(X: Any, *, metric: str = "euclidean") -> float:
    """The median distance between distinct rows: a first guess at a kernel's width.

    Use it as `Gaussian.from_sigma(median_distance(X))`, or as a `length_scale`. Beyond 2,000
    rows it is taken on a fixed random sample.

    Args:
        X: A dense or sparse matrix.
        metric: "euclidean" or "l1".
    """
    euclidean = choice("metric", metric, ("euclidean", "l1")) == "euclidean"
    rows = as_matrix(X)
    if rows.shape[0] > _MEDIAN_ROWS:
        rows = rows[np.random.default_rng(0).choice(rows.shape[0], _MEDIAN_ROWS, replace=False)]
    values = np.triu(distances(rows, rows, "sqeuclidean" if euclidean else "cityblock"), 1)
    values = values[values > 0]
    if len(values) == 0:
        raise InputError("X has no two different rows, so no median distance. Choose a width.")
    return float(np.median(np.sqrt(values) if euclidean else values))


def distances(X: Rows, Z: Rows, pairing: str) -> Array:
    """The "sqeuclidean" or "cityblock" distances, accurate for near pairs too."""
    from scipy.sparse import csr_array
    from scipy.spatial.distance import cdist

    if not (is_sparse(X) or is_sparse(Z)):
        return cdist(X, Z, pairing)
    X, Z = csr_array(X), csr_array(Z)
    if pairing == "cityblock":
        from sklearn.metrics.pairwise import manhattan_distances

        if 0 in (X.shape[0], Z.shape[0]):
            return np.zeros((X.shape[0], Z.shape[0]))
        return manhattan_distances(*on_used_columns(X, Z))
    sizes = squared_norms(X)[:, None] + squared_norms(Z)
    squares = inner_products(X, Z)
    squares *= -2
    squares += sizes
    sizes *= CANCELLED
    rows, columns = np.divmod(np.flatnonzero(squares < sizes), Z.shape[0])
    step = max(1, _DENSE_ENTRIES // (1 + X.nnz // max(1, X.shape[0])))
    for start in range(0, len(rows), step):
        i, j = rows[start : start + step], columns[start : start + step]
        squares[i, j] = squared_norms(X[i] - Z[j])
    return squares


def on_used_columns(X: Rows, Z: Rows) -> tuple[Rows, Rows]:
    """Two CSR matrices without the columns that are empty in both."""
    from scipy.sparse import csr_array

    used = np.union1d(X.indices, Z.indices)

    def narrow(A: Rows) -> Rows:
        indices = np.searchsorted(used, A.indices).astype(np.int32)
        shape = (A.shape[0], max(1, len(used)))
        return csr_array((A.data, indices, A.indptr.astype(np.int32)), shape=shape)

    return narrow(X), narrow(Z)
