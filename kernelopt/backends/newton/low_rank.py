"""A stand-in for the Gram matrix, L L' + D, in which Newton's system has a closed form.

L is a pivoted Cholesky factor, and D is what it leaves of the diagonal. With S = 1 / (1 + W D),
Woodbury's identity gives

    (I + W (L L' + D))^-1 r = S r - S W L (I + L' S W L)^-1 L' S r,

which holds for curvatures W of zero too.
"""

import numpy as np

from kernelopt.backends.saddle import Inverse, cholesky_inverse
from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import linalg
from kernelopt.gram import Gram
from kernelopt.numerics.cholesky import weighted_square
from kernelopt.runtime.clock import pause

#: The trace of W (K - L L') at which a higher rank would gain nothing.
GOOD_TRACE = 4.0
#: Reading an entry of L takes as long as this many multiply-adds.
_READ_COST = 8.0


class LowRankKernel:
    """Of the `rows` of a Gram matrix, with at most `most` pivots."""

    def __init__(self, gram: Gram, rows: Index, most: int, float32: bool) -> None:
        self.factor = gram.low_rank_factor(rows, most, float32=float32)
        self.resources = gram.resources

    @property
    def rank(self) -> int:
        return len(self.factor.pivots)

    def grow(self, rank: int, W: Array) -> bool:
        """Whether it has found pivots worth adding. They go where the curvature is."""
        before = self.rank
        self.factor.grow(rank, W, GOOD_TRACE)
        return self.rank > before

    def _parts(self, L: Array) -> list[slice]:
        return self.resources.split(L.shape[1], _READ_COST * L.size)

    def project(self, vector: Array) -> Array:
        """L' vector."""
        L, unit = self.factor.matrix, np.abs(vector).max() or 1.0
        scaled = (vector / unit).astype(L.dtype)
        sums = self.resources.map(lambda part: L[:, part] @ scaled[part], self._parts(L))
        return unit * np.sum(sums, axis=0, dtype=float)

    def expand(self, w: Array) -> Array:
        """L w."""
        L, unit = self.factor.matrix, np.abs(w).max(initial=0) or 1.0
        scaled = (w / unit).astype(L.dtype)
        parts = self.resources.map(lambda part: scaled @ L[:, part], self._parts(L))
        return unit * np.concatenate(parts, dtype=float)

    def times(self, vector: Array) -> Array:
        return self.expand(self.project(vector)) + np.maximum(self.factor.left, 0) * vector

    def inverse(self, W: Array) -> Inverse:
        """That of I + W (L L' + D), until the rank grows."""
        S = 1 / (1 + W * np.maximum(self.factor.left, 0))
        if self.rank == 0:
            return lambda right: S * right
        core = weighted_square(self.factor.matrix, S * W, self.resources, pause)
        solve = cholesky_inverse(core + np.eye(self.rank))
        return lambda right: S * (right - W * self.expand(solve(self.project(S * right))))

    def on_pivots(self, w: Array) -> Array:
        """Coefficients, zero but on the pivots, for which the true kernel gives L w."""
        coef, pivots = np.zeros(len(self.factor.left)), self.factor.pivots[: len(w)]
        if len(w):
            triangle = self.factor.matrix[: len(w), pivots].astype(float)
            coef[pivots] = linalg.solve_triangular(triangle, w, check_finite=False)
        return coef
