"""The linear system of a Newton step: a kernel block bordered by the offsets' constraints."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from kernelopt.base.arrays import EPS, Array
from kernelopt.base.lazy import linalg
from kernelopt.kernels.cubic import factor_in_place

#: Applies the inverse of a positive definite matrix to the columns of its argument.
Inverse = Callable[[Array], Array]
#: A factor of more rows than this takes too long to be one call, which cannot be stopped.
_AT_ONCE = 4000
#: One of this many takes long enough to be worth running alongside other threads.
_ALONGSIDE = 500


@cache
def _dpotrf() -> Callable[..., None]:
    """SciPy's own wrapper holds the GIL, so that fits on other threads would wait for it."""
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * 4)(address)


def _factor(matrix: Array) -> tuple[Array, int]:
    """LAPACK's `dpotrf`, which leaves the matrix's strict lower triangle alone."""
    is_plain = matrix.flags.c_contiguous and matrix.dtype == np.float64
    if _ALONGSIDE <= len(matrix) <= _AT_ONCE and is_plain:
        size, failed = ctypes.c_int(len(matrix)), ctypes.c_int(0)
        counted, out = ctypes.byref(size), ctypes.byref(failed)
        _dpotrf()(b"L", counted, matrix.ctypes.data, counted, out)
        return matrix.T, failed.value
    if len(matrix) <= _AT_ONCE:
        return linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    return matrix.T, factor_in_place(matrix)


def cholesky_inverse(matrix: Array) -> Inverse:
    """The inverse of a PSD matrix, whose diagonal is raised by as little as Cholesky needs.

    The matrix is overwritten.
    """
    diagonal = np.diagonal(matrix).copy()
    diagonal += EPS * (diagonal.mean() or 1.0) * (diagonal <= 0)
    raised = 8 * EPS
    while True:
        matrix[np.diag_indices_from(matrix)] = diagonal * (1 + raised)
        factor, failed = _factor(matrix)
        if not failed:
            return lambda right: linalg.lapack.dpotrs(factor, right, lower=True)[0]
        if raised > len(matrix):
            return lambda right: (right.T / np.abs(diagonal)).T
        lower = np.tril(matrix, -1)  # LAPACK left this triangle alone
        np.add(lower, lower.T, out=matrix)
        raised *= 100


class Bordered:
    """Solves A x + B'y = r and B x - damping y = s, given the inverse of A.

    The damping keeps y determined when B has too few columns to do so.
    """

    def __init__(self, inverse: Inverse, border: Array, damping: Array | float = 0.0) -> None:
        self.inverse, self.border = inverse, border
        self.solved = inverse(border.T) if border.size else border.T
        schur = border @ self.solved
        self.damping = damping + 1e-13 * np.diagonal(schur)
        self.schur_inverse = np.linalg.pinv(schur + np.diag(self.damping), rcond=0, hermitian=True)

    def __call__(self, r: Array, s: Array) -> tuple[Array, Array]:
        x = self.inverse(r) if r.size else r
        y = self.schur_inverse @ (self.border @ x - s)
        return x - self.solved @ y, y


class LeastSquares:
    """Solves A x + y = r and A'y = s, for a tall A of full rank, without forming A'A.

    With its rows sorted by size and its columns pivoted, Householder QR is accurate row by row,
    however differently the rows are weighted (Cox and Higham, 1998).
    """

    def __init__(self, matrix: Array) -> None:
        self.rows = np.argsort(-np.abs(matrix).max(axis=1))
        (self.packed, self.tau), _, self.columns = linalg.qr(
            matrix[self.rows], mode="raw", pivoting=True, overwrite_a=True, check_finite=False
        )

    def _rotate(self, vector: Array, how: str) -> Array:
        return linalg.lapack.dormqr("L", how, self.packed, self.tau, vector[:, None], 1)[0][:, 0]

    def __call__(self, r: Array, s: Array) -> tuple[Array, Array]:
        count, triangular = len(s), linalg.lapack.dtrtrs
        rotated = self._rotate(r[self.rows], "T")
        head = triangular(self.packed, s[self.columns], trans=1)[0]
        x, y = np.empty(count), np.empty(len(r))
        x[self.columns] = triangular(self.packed, rotated[:count] - head)[0]
        y[self.rows] = self._rotate(np.append(head, rotated[count:]), "N")
        return x, y
