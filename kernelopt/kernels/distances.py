"""Inner products and distances between the rows of dense or sparse matrices."""

import numpy as np

from kernelopt.arrays import Array, Rows, dense, is_sparse, squared_norms

#: |x|^2 + |z|^2 - 2 x'z has lost digits to cancellation when it is this small beside its terms.
_CANCELLED = 1e-3
_DENSE_ENTRIES = 1 << 21


def inner_products(X: Rows, Z: Rows) -> Array:
    if is_sparse(X) and is_sparse(Z) and X.shape[1] > X.nnz + Z.nnz:
        X, Z = _on_used_columns(X, Z)  # a transpose takes memory for every column
    return dense(X @ Z.T)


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
        return manhattan_distances(*_on_used_columns(X, Z))
    sizes = squared_norms(X)[:, None] + squared_norms(Z)
    squares = inner_products(X, Z)
    squares *= -2
    squares += sizes
    rows, columns = np.nonzero(squares < _CANCELLED * sizes)
    step = max(1, _DENSE_ENTRIES // (1 + X.nnz // max(1, X.shape[0])))
    for start in range(0, len(rows), step):
        i, j = rows[start : start + step], columns[start : start + step]
        squares[i, j] = squared_norms(X[i] - Z[j])
    return squares


def _on_used_columns(X: Rows, Z: Rows) -> tuple[Rows, Rows]:
    from scipy.sparse import csr_array

    used = np.union1d(X.indices, Z.indices)

    def narrow(A: Rows) -> Rows:
        indices = np.searchsorted(used, A.indices).astype(np.int32)
        shape = (A.shape[0], max(1, len(used)))
        return csr_array((A.data, indices, A.indptr.astype(np.int32)), shape=shape)

    return narrow(X), narrow(Z)
