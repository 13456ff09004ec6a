"""Two ways to factor M = [[K + D, B'], [B, 0]]: among the rows, or in the kernel's features.

D is diagonal, and zero on kinks. B has orthonormal rows. G is the leading block of M's inverse.
The *variance* of a row x with the offsets' entries b is k(x, x) - m'M^(-1)m, for m = (K[:, x], b).
"""

from collections.abc import Iterator

import numpy as np

from kernelopt.backends.saddle import Bordered, cholesky_inverse
from kernelopt.base.arrays import Array, Index, dense
from kernelopt.base.errors import TooLargeError
from kernelopt.base.lazy import linalg
from kernelopt.base.validation import size_text
from kernelopt.gram import Gram
from kernelopt.runtime.clock import pause, spans
from kernelopt.runtime.memory import require_memory

#: Kinks may depend on each other, as equal rows do. They get this share of the diagonal as D.
_GIVE = 1e-11
#: The most entries in a block of working space, of which a few are held at once.
_ENTRIES = 1 << 21
#: The most columns of a triangular inverse that are found at once.
_PANEL = 256
#: Where D is this many times the diagonal of K, 1 / G - D would cancel.
_FAINT = 1e4
_REMEDY = "Use fewer rows, or approximate the kernel with kernels.Nystroem."


def blocks(count: int, width: int, gram: Gram) -> Iterator[slice]:
    """Spans of `count` items, each of which takes `width` numbers of working space."""
    entries = min(_ENTRIES, gram.resources.memory // 256)
    return iter(spans(count, max(1, entries // max(width, 1))))


def require_entries(what: str, entries: float, gram: Gram, remedy: str = _REMEDY) -> None:
    """Raises unless so many numbers fit beside the Gram matrix."""
    if 8 * entries > gram.spare_memory:
        raise TooLargeError(
            f"{what} needs {size_text(8 * entries + gram.held)}, but memory is "
            f"{size_text(gram.resources.memory)}. {remedy} Or raise `memory`."
        )
    require_memory(what, 8 * entries, remedy)


def factor(gram: Gram, rows: Index, D: Array, border: Array) -> "ByRows | ByFeatures":
    """Whichever is smaller. It raises before any work if that does not fit."""
    what = f"Differentiating a solution with {len(rows):,} rows that have curvature or a kink"
    # Cholesky takes a second matrix if it has to raise the diagonal.
    by_rows, by_features = 2 * len(rows) ** 2, np.inf
    if gram.space is not None:
        by_features = 6 * (gram.space.table.width + len(border) + np.sum(D == 0)) ** 2
    require_entries(what, min(by_rows, by_features), gram)
    return (ByRows if by_rows <= by_features else ByFeatures)(gram, rows, D, border)


class ByRows:
    """Cholesky of K + D + sigma B'B, which is definite whenever M is regular."""

    def __init__(self, gram: Gram, rows: Index, D: Array, border: Array) -> None:
        self.gram, self.rows, self.D, self.border = gram, rows, D, border
        size, kinks = len(rows), D == 0
        self.strip = gram.strip(rows) if size else None
        matrix = np.empty((size, size))
        self.sigma = (float(gram.diagonal[rows].mean()) or 1.0) if kinks.any() else 0.0
        for span in blocks(size, size, gram):
            matrix[span] = self._kernel(rows[span])
            if self.sigma:
                matrix[span] += self.sigma * border[:, span].T @ border
        self.scale = np.diagonal(matrix).mean(where=kinks) if self.sigma else 0.0
        matrix[np.diag_indices(size)] += np.where(kinks, _GIVE * self.scale, D)
        self.bordered = Bordered(cholesky_inverse(matrix) if size else np.copy, border)
        self.lower = matrix.T  # its lower triangle is now the Cholesky factor L

    def _kernel(self, rows: Index) -> Array:
        return np.zeros((len(rows), 0)) if self.strip is None else self.strip.block(rows)

    def solve(self, right: Array, sums: Array) -> tuple[Array, Array]:
        s, t = self.bordered(right, sums)
        return s, t + self.sigma * sums

    def variances(self, rows: Index, border: Array) -> Array:
        found = self.gram.diagonal[rows].copy()
        for span in blocks(len(rows), len(self.rows), self.gram):
            kernel = self._kernel(rows[span]).T
            s, t = self.solve(kernel, border[:, span])
            found[span] -= (kernel * s).sum(axis=0) + (border[:, span] * t).sum(axis=0)
        return found

    def inverse_diagonal(self) -> Array:
        """That of G: the squared lengths of the columns of L^(-1), less the border's share."""
        size, solved = len(self.rows), self.bordered.solved
        found = -((solved @ self.bordered.schur_inverse) * solved).sum(axis=1)
        for span in blocks(size, max(size, _ENTRIES // _PANEL), self.gram):
            rest = slice(span.start, size)  # these columns are zero further up
            units = np.eye(size - span.start, span.stop - span.start, order="F")
            columns = linalg.lapack.dtrtrs(self.lower[rest, rest], units, lower=True)[0]
            found[span] += np.einsum("ij,ij->j", columns, columns)
        return found

    def left_out_variances(self) -> Array:
        """Each of its own rows' variance in the system without that row: 1 / G - D."""
        found = _reciprocal(self.inverse_diagonal()) - self.D
        faint = np.flatnonzero(_FAINT * np.maximum(found, self.gram.diagonal[self.rows]) < self.D)
        kept = self.variances(self.rows[faint], self.border[:, faint])
        found[faint] = kept * _reciprocal(1 - kept / self.D[faint])
        return found


class ByFeatures:
    """For K = F F'. With P = [F, B'] and z = (F's, t), the first equation is P z + D s = right.

    Eliminating s where D > 0 leaves A = diag(1, 0) + P'P / D in z, bordered by the kinks' rows of
    P. Those are also added to A with D = sigma, which changes no solution and makes A definite.
    """

    def __init__(self, gram: Gram, rows: Index, D: Array, border: Array) -> None:
        assert gram.space is not None
        self.gram, self.space, self.rows, self.D, self.border = gram, gram.space, rows, D, border
        self.kinks, self.width = np.flatnonzero(D == 0), gram.space.width
        self.sigma = float(gram.diagonal[rows].mean()) or 1.0
        self.pull = 1 / np.where(D == 0, self.sigma, D)
        matrix = self.space.moment(self.pull, rows, border, pause)
        matrix[np.diag_indices(self.width)] += 1
        edge = self._design(rows[self.kinks], border[:, self.kinks])
        self.bordered = Bordered(cholesky_inverse(matrix), edge, _GIVE * self.sigma)

    def _design(self, rows: Index, border: Array) -> Array:
        """P at these rows."""
        if len(rows) == 0:
            return np.zeros((0, self.width + len(border)))
        return np.hstack([np.dot(dense(self.space.table.take(rows)), self.space.basis), border.T])

    def _designs(self, rows: Index, border: Array) -> Iterator[tuple[slice, Array]]:
        for span in blocks(len(rows), self.space.table.width + len(border), self.gram):
            yield span, self._design(rows[span], border[:, span])

    def solve(self, right: Array, sums: Array) -> tuple[Array, Array]:
        pulled = self.pull[:, None] * right
        force = np.vstack([np.zeros((self.width, right.shape[1])), -sums])
        for span, design in self._designs(self.rows, self.border):
            force += design.T @ pulled[span]
        z, y = self.bordered(force, right[self.kinks])
        for span, design in self._designs(self.rows, self.border):
            pulled[span] -= self.pull[span, None] * (design @ z)
        pulled[self.kinks] -= y
        return pulled, z[self.width :]

    def variances(self, rows: Index, border: Array) -> Array:
        found = np.empty(len(rows))
        for span, design in self._designs(rows, border):
            found[span] = np.einsum("ij,ji->i", design, self.bordered(design.T, np.zeros(1))[0])
        return found

    def left_out_variances(self) -> Array:
        """As `ByRows`'s. By Sherman and Morrison it is V / (1 - V / D), for the variance V."""
        kept = self.variances(self.rows, self.border)
        found = kept * _reciprocal(1 - kept * self.pull)
        found[self.kinks] = _reciprocal(np.diagonal(self.bordered.schur_inverse) - 1 / self.sigma)
        return found


@np.errstate(divide="ignore", over="ignore")
def _reciprocal(values: Array) -> Array:
    """Of numbers that only rounding takes below zero."""
    return 1 / np.where(values > 0, values, 0.0)
