"""Solves Newton's system (K + 1/W) x + B'y = r, B x - damping y = s, on the curved terms.

Few terms are factored directly. Many are solved by conjugate gradients that never store K,
preconditioned by a low-rank factor.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelopt.backends.newton.linear import conjugate_gradients
from kernelopt.backends.newton.low_rank import GOOD_TRACE
from kernelopt.backends.saddle import Bordered, Inverse, cholesky_inverse
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array, Index, dense
from kernelopt.gram import Gram
from kernelopt.numerics.cholesky import weighted_square

#: Sizes that are always factored directly, and that never are, since Ctrl-C would have to wait.
_SMALL, _LARGE = 1200, 4500
_MOST_STEPS = 150
#: After more steps than this the next preconditioner gets a higher rank.
_MANY_STEPS = 20
#: After at most this many, its factor serves for the next system on the same rows.
_FEW_STEPS = 6
#: A preconditioner is used again as it is if no curvature has changed by more than this factor.
_DRIFT = 1.5
#: Products may be in float32 while their error, magnified by W, stays below this.
_SINGLE_ERROR = 1e-3


class _Kept(NamedTuple):
    """The last system. `matrix` is K if it was factored `direct`ly, and otherwise L'."""

    rows: Index
    W: Array
    direct: bool
    matrix: Array
    inverse: Inverse


class NewtonSystem:
    def __init__(self, gram: Gram, check_time: Callable[[], None]) -> None:
        self.gram, self.check_time = gram, check_time
        self.rank_factor = 1.0
        self.float32 = gram.has_float32
        self._steps = 0
        self._kept: _Kept | None = None

    def solve(
        self,
        rows: Index,
        W: Array,
        border: Array,
        damping: Array,
        r: Array,
        s: Array,
        enough: Callable[[Array, Array], float],
    ) -> tuple[Array, Array]:
        """x and y, once sum W residual^2 is at most `enough(x, residual)`."""
        if len(rows) == 0:
            return r, -s / damping
        inverse, multiply = self._operators(rows, W)
        bordered, size = Bordered(inverse, border, damping), len(rows)

        def times(z: Array) -> tuple[Array, float]:
            x, y = z[:size], z[size:]
            image = multiply(x) + x / W
            return image + y @ border, float(x @ image + y @ (bordered.damping * y))

        def precondition(residual: Array) -> tuple[Array, float]:
            x, y = bordered(residual, np.zeros(len(s)))
            # Taking B'y out of the residual first keeps this product from cancelling.
            return np.r_[x, y], float((residual - y @ border) @ x + y @ (bordered.damping * y))

        # Every iterate meets the second equation, which makes this plain CG in the first.
        best = start = np.r_[*bordered(r, s)]
        stall = StallCounter(_MANY_STEPS, factor=1.0)
        iterates = conjugate_gradients(times, precondition, r - times(start)[0])
        for count, (step, residual, _) in enumerate(iterates):
            z, error = start + step, float(W @ residual**2)
            best = z if error < stall.record else best
            stall.see(error)
            if not error > enough(z[:size], residual) or stall.stalled or count == _MOST_STEPS:
                break
            self.check_time()
        self._steps = count
        if count > _MANY_STEPS:
            self.rank_factor, self._kept = 1.5 * self.rank_factor, None
        return best[:size], best[size:]

    def approximation(self, rows: Index, W: Array, border: Array, damping: float) -> Bordered:
        """The preconditioner alone, for any number of right sides. It is exact on few terms."""
        return Bordered(self._operators(rows, W)[0], border, damping)

    def _operators(self, rows: Index, W: Array) -> tuple[Inverse, Callable[[Array], Array]]:
        """An approximate inverse of K + 1/W, and the product with K."""
        gram, size = self.gram, len(rows)
        entries = max(gram.spare_memory, 0) // 8
        # The rank at which making the factor costs as much as a few products.
        rank = int(self.rank_factor * math.sqrt(1.5 * size * min(gram.cost, 100)))
        rank = max(1, min(rank, entries // (3 * size), _LARGE))
        features = gram.features
        narrow = features is not None and features.shape[1] <= min(
            3 * rank, size - 1, entries // (3 * size)
        )
        direct = (
            not narrow
            and size <= _LARGE
            and 3 * size**2 <= entries
            and (size <= max(_SMALL, 3 * rank))
        )
        leverage = W * gram.diagonal[rows]
        error = float(np.finfo(np.float32).eps) * math.sqrt(leverage.sum() * leverage.max())
        strip = gram.strip(rows, float32=self.float32 and not direct and error < _SINGLE_ERROR)
        kept, self._kept = self._kept, None
        if kept is not None and not (kept.direct == direct and np.array_equal(kept.rows, rows)):
            kept = None
        if kept is None or np.abs(np.log(W / kept.W)).max() > math.log(_DRIFT):
            matrix = kept.matrix if kept and (direct or self._steps <= _FEW_STEPS) else None
            kept = None  # frees its memory
            if matrix is None:
                matrix = strip.block(rows) if direct else self._factor(rows, W, rank, narrow)
            inverse = _inverse(matrix, W) if direct else self._woodbury(matrix, rows, W, narrow)
            kept = _Kept(rows, W, direct, matrix, inverse)
        self._kept = kept
        if direct and features is None:
            return kept.inverse, kept.matrix.__matmul__
        return kept.inverse, lambda x: strip.product(rows, x)

    def _factor(self, rows: Index, W: Array, rank: int, narrow: bool) -> Array:
        if narrow and self.gram.features is not None:
            return np.ascontiguousarray(dense(self.gram.features[rows]).T)
        factor = self.gram.low_rank_factor(rows, rank)
        factor.grow(rank, W, GOOD_TRACE)
        return factor.matrix

    def _woodbury(self, factor: Array, rows: Index, W: Array, exact: bool) -> Inverse:
        """The inverse of L L' + 1/W, for `factor` = L', with K's diagonal unless L is `exact`."""
        if not exact:
            left = self.gram.diagonal[rows] - np.einsum("ij,ij->j", factor, factor)
            W = W / (1 + W * np.maximum(left, 0))
        core = np.eye(len(factor)) + weighted_square(
            factor, W, self.gram.resources, self.check_time
        )
        core_inverse = cholesky_inverse(core) if len(core) else np.copy

        def inverse(right: Array) -> Array:
            explained = factor.T @ core_inverse(factor @ (right.T * W).T)
            return ((right - explained).T * W).T

        return inverse


def _inverse(kernel: Array, W: Array) -> Inverse:
    matrix = kernel.copy()
    matrix[np.diag_indices_from(matrix)] += 1 / W
    return cholesky_inverse(matrix)
