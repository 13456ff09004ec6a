"""Solves Newton's system (K + 1/W) x + B'y = r, B x - damping y = s, on the curved terms.

Few terms are factored directly. Many are solved by conjugate gradients that never store K,
preconditioned by a low-rank factor.
"""

import math
from collections.abc import Callable

import numpy as np

from kernelopt.arrays import Array, Index, dense
from kernelopt.backends.saddle import Bordered, Inverse, cholesky_inverse
from kernelopt.gram import Gram

#: Sizes that are always factored directly, and that never are, since Ctrl-C would have to wait.
_SMALL, _LARGE = 1200, 4500
_MOST_STEPS = 150
#: After more steps than this the next preconditioner gets a higher rank.
_MANY_STEPS = 20
#: The trace of W (K - L L') at which a preconditioner is good enough.
_GOOD_TRACE = 4.0
#: Products may be in float32 while their error, magnified by W, stays below this.
_SINGLE_ERROR = 1e-3


class NewtonSystem:
    def __init__(self, gram: Gram, check_time: Callable[[], None]) -> None:
        self.gram, self.check_time = gram, check_time
        self.rank_factor = 1.0
        self.single = gram.has_single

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
        precondition = Bordered(inverse, border, damping)
        # Every iterate meets the second equation, which makes this plain CG in the first.
        x, y = precondition(r, s)
        residual = r - (multiply(x) + x / W + y @ border)
        best, zero = (math.inf, x, y), np.zeros(len(s))
        direction, shift, last = np.zeros(len(x)), zero, math.inf
        for count in range(_MOST_STEPS):
            size = float(W @ residual**2)
            if size < best[0]:
                best, improved = (size, x, y), count
            if not size > enough(x, residual) or count > improved + _MANY_STEPS:
                break
            self.check_time()
            z, t = precondition(residual, zero)
            # Taking B't out of the residual first keeps this product from cancelling.
            energy = float((residual - t @ border) @ z + t @ (precondition.damping * t))
            direction, shift, last = (
                z + energy / last * direction,
                t + energy / last * shift,
                energy,
            )
            image = multiply(direction) + direction / W
            curvature = float(direction @ image + shift @ (precondition.damping * shift))
            if not (curvature > 0 and energy > 0):
                break
            step = energy / curvature
            x, y = x + step * direction, y + step * shift
            residual = residual - step * (image + shift @ border)
        self.rank_factor *= 1.5 if count > _MANY_STEPS else 1
        return best[1:]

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
        strip = gram.strip(rows, single=self.single and not direct and error < _SINGLE_ERROR)
        if direct:
            matrix = strip.block(rows)
            inverse = cholesky_inverse(matrix + np.diag(1 / W))
            if features is None:
                return inverse, lambda x: matrix @ x
        else:
            if features is not None and narrow:
                factor, left = np.ascontiguousarray(dense(features[rows]).T), np.zeros(size)
            else:
                factor = gram.low_rank_factor(
                    rows, rank, weights=W, enough=_GOOD_TRACE, pause=self.check_time
                )[0]
                left = np.maximum(gram.diagonal[rows] - np.einsum("ij,ij->j", factor, factor), 0)
            inverse = self._woodbury(factor, np.sqrt(W / (1 + W * left)))
        return inverse, lambda x: strip.product(rows, x)

    def _woodbury(self, factor: Array, root: Array) -> Inverse:
        """The inverse of L L' + diag(root^-2), for `factor` = L', which is overwritten."""
        resources = self.gram.resources
        factor *= root
        core = np.eye(len(factor))
        parts = resources.split(factor.shape[1], factor.size * len(factor) / 2)
        for first in range(0, len(parts), resources.threads):
            batch = parts[first : first + resources.threads]
            core += sum(resources.map(lambda part: factor[:, part] @ factor[:, part].T, batch))
            self.check_time()
        core_inverse = cholesky_inverse(core) if len(core) else np.copy

        def inverse(right: Array) -> Array:
            scaled = (right.T * root).T
            return ((scaled - factor.T @ core_inverse(factor @ scaled)).T * root).T

        return inverse
