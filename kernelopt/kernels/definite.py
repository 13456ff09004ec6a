"""Whether a matrix is symmetric and positive semi-definite, up to the rounding of its entries."""

import numpy as np

from kernelopt.arrays import EPS, Array, Index
from kernelopt.errors import InputError

#: A witness is sought among at least this many leading rows.
_WITNESS_ROWS = 1000
#: The error allowed in an entry, relative to its two diagonal entries, by how it was computed.
_DOUBLE_ERROR, SINGLE_ERROR = 1024 * EPS, 16 * float(np.finfo(np.float32).eps)
#: Diagonal entries count as at least this share of the largest, since a tiny one may be what
#: cancellation left of large terms.
_DOUBLE_FLOOR, _SINGLE_FLOOR = 1e-4, 1e-2


def looks_single(matrix: Array) -> bool:
    """Whether the entries were rounded to float32. Small whole numbers are exact in any type."""
    with np.errstate(over="ignore"):
        if not np.array_equal(matrix, matrix.astype(np.float32)):
            return False
    return not (np.abs(matrix).max() < 2**24 and np.array_equal(matrix, np.rint(matrix)))


def row_lengths(matrix: Array, single: bool) -> Array:
    """The scale of each row: entry (i, j) is judged beside the product of two of them."""
    largest = max(matrix.max(), -matrix.min()) or 1.0
    floor = (_SINGLE_FLOOR if single else _DOUBLE_FLOOR) * largest
    return np.sqrt(np.maximum(np.diagonal(matrix), floor))


def asymmetric_pair(matrix: Array, *, single: bool) -> tuple[int, int] | None:
    """The entry that differs most from its mirror image, if by more than rounding."""
    lengths = row_lengths(matrix, single)
    difference = matrix - matrix.T
    difference /= lengths
    difference /= lengths[:, None]
    i, j = np.unravel_index(np.argmax(difference), matrix.shape)
    allowed = 16 * (SINGLE_ERROR if single else _DOUBLE_ERROR)
    return (int(i), int(j)) if difference[i, j] > allowed else None


def require_symmetric(kernel: object, matrix: Array, subset: Index, single: bool) -> None:
    if (pair := asymmetric_pair(matrix, single=single)) is not None:
        i, j = pair
        raise InputError(
            f"{kernel!r} is not symmetric: it gives {matrix[j, i]:.12g} for rows {subset[i]} and "
            f"{subset[j]}, but {matrix[i, j]:.12g} the other way round. Use (K + K.T) / 2."
        )


def negative_direction(matrix: Array, *, single: bool) -> tuple[float, Array] | None:
    """A negative v'Kv and its unit vector v, if rounding of the entries cannot explain it.

    The test scales the diagonal to one, so that large rows cannot hide a fault among small ones.
    Entries off by e then move an eigenvalue by at most e n, and n bounds the largest eigenvalue.
    """
    from scipy.linalg import eigh
    from scipy.linalg.lapack import dpotrf

    lengths = row_lengths(matrix, single)
    allowed = (SINGLE_ERROR if single else _DOUBLE_ERROR) * len(matrix)
    shifted = matrix / lengths
    shifted /= lengths[:, None]
    shifted[np.diag_indices_from(shifted)] += allowed
    failed_at = dpotrf(shifted.T, overwrite_a=True, clean=False)[1]
    if failed_at == 0:
        return None
    # Cholesky stops at the first leading block that is indefinite, so the witness lies in it.
    size = min(len(matrix), max(2 * failed_at, _WITNESS_ROWS))
    leading, lengths = matrix[:size, :size], lengths[:size]
    values, vectors = eigh(leading, subset_by_index=(0, 0))
    vector = vectors[:, 0]
    if values[0] > -allowed * lengths.max() ** 2:
        scaled = leading / lengths / lengths[:, None]
        vector = eigh(scaled, subset_by_index=(0, 0))[1][:, 0] / lengths
        vector /= np.linalg.norm(vector)
    return float(vector @ leading @ vector), vector
