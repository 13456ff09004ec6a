"""Algebra of cubic cost in a kernel's fit or check, which a time limit or Ctrl-C can end."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.runtime.clock import spans

T = TypeVar("T")

#: Multiply-adds that one call of BLAS or LAPACK may take: about half a second on one core.
_WORK = 1e10
#: An eigendecomposition takes as long as this many products of matrices of its size.
EIGEN_PRODUCTS = 4
#: The rows of a Cholesky factor that are found at once, and the side of a tile.
_PANEL = 384


def stoppable(work: float, function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`; in another process if that is much work, as LAPACK cannot pause."""
    if work <= _WORK:
        return function(*arguments)
    from kernelopt.runtime.child import call_in_child

    return call_in_child(function, *arguments)


def product(left: Array, right: Array) -> Array:
    """left @ right, with pauses."""
    out = np.empty((len(left), right.shape[1]))
    for span in spans(len(left), int(_WORK / max(right.size, 1))):
        np.matmul(left[span], right, out=out[span])
    return out


def factor_in_place(matrix: Array) -> int:
    """LAPACK's `dpotrf` on the upper triangle of a Fortran array, with pauses.

    It returns 0, or the size of the first leading block that has no Cholesky factor. The strict
    lower triangle is left alone.
    """
    from scipy.linalg import solve_triangular
    from scipy.linalg.lapack import dpotrf

    size = len(matrix)
    if size**3 / 6 <= _WORK:
        return int(dpotrf(matrix, overwrite_a=True, clean=False)[1])
    for span in spans(size, _PANEL):
        top, count = span.start, span.stop - span.start
        rows = matrix[span, top:] - matrix[:top, span].T @ matrix[:top, top:]
        triangle, failed = dpotrf(rows[:, :count], clean=False)
        np.copyto(matrix[span, span], triangle, where=np.tri(count, dtype=bool).T)
        if failed:
            return top + int(failed)
        matrix[span, span.stop :] = solve_triangular(
            triangle, rows[:, count:], trans="T", check_finite=False
        )
    return 0


def mirrored_tiles(matrix: Array) -> Iterator[tuple[Array, Array]]:
    """Views of each tile on or above the diagonal, and of the same tile of the transpose.

    A large matrix is read against its transpose several times faster this way, and with pauses.
    """
    for rows in spans(len(matrix), _PANEL):
        for start in range(rows.start, len(matrix), _PANEL):
            columns = slice(start, start + _PANEL)
            yield matrix[rows, columns], matrix[columns, rows].T
