"""Factors L with L L' equal to, or close to, a positive semi-definite matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.runtime.resources import Resources

_BATCH = 128
#: A pivot must exceed this many roundings of the diagonal, in the factor's own precision.
_LEAST_PIVOT = 64


def pivoted_cholesky(matrix: Array, floor: float = -1.0) -> tuple[Array, Index]:
    """L and its pivots, with `L[pivots]` lower triangular; stops at pivots below `floor`.

    The default floor is rounding level. Unlike plain Cholesky this takes singular matrices.
    """
    from scipy.linalg.lapack import dpstrf

    packed, order, rank, _ = dpstrf(matrix, tol=floor, lower=True)
    factor = np.empty((len(matrix), rank))
    factor[order - 1] = np.tril(packed[:, :rank])
    return factor, (order[:rank] - 1).astype(np.intp)


def weighted_square(
    matrix: Array, weights: Array, resources: Resources, pause: Callable[[], None]
) -> Array:
    """M diag(weights) M' on every thread, for weights of at least 0. `pause` may raise."""
    used, total = np.flatnonzero(weights), np.zeros((len(matrix), len(matrix)))

    def square(part: slice) -> Array:
        columns = part if len(used) == len(weights) else used[part]
        scaled = matrix[:, columns] * np.sqrt(weights[columns]).astype(matrix.dtype)
        return scaled @ scaled.T

    parts = resources.split(len(used), total.size * len(used) / 2, most=4096)
    for first in range(0, len(parts), resources.threads):
        total += sum(resources.map(square, parts[first : first + resources.threads]))
        pause()
    return total


class LowRankFactor:
    """Randomly pivoted Cholesky, which can be continued. K - L L' stays PSD, up to rounding.

    `square(indices)` is K[indices, indices], and `fill(indices, out)` writes K[indices] to `out`.
    Memory for the `most` pivots is taken only as they are found.

    Attributes:
        left: The diagonal of K - L L'.
    """

    def __init__(
        self,
        diagonal: Array,
        square: Callable[[Index], Array],
        fill: Callable[[Index, Array], None],
        most: int,
        resources: Resources,
        *,
        dtype: Any = np.float64,
        seed: int = 0,
    ) -> None:
        self.square, self.fill, self.resources = square, fill, resources
        self.left, self.pivots = diagonal.copy(), np.zeros(0, np.intp)
        self.most = min(most, len(diagonal))
        self._rows = np.empty((self.most, len(diagonal)), dtype)
        self._noise = max(64 * most * EPS, _LEAST_PIVOT * float(np.finfo(dtype).eps)) * diagonal
        self._random = np.random.default_rng(seed)

    @property
    def matrix(self) -> Array:
        """L', with a row for each pivot."""
        return self._rows[: len(self.pivots)]

    def grow(self, rank: int, weights: Array | float = 1.0, enough: float = 0.0) -> None:
        """Draws pivots in proportion to `weights * left`, until the sum of that is `enough`."""
        while (room := min(rank, self.most) - len(self.pivots)) > 0:
            chance = np.where(self.left > self._noise, self.left, 0) * weights
            if not chance.sum() > enough:
                return
            count = min(_BATCH, 16 + len(self.pivots), room)
            self._add(np.unique(self._random.choice(len(chance), count, p=chance / chance.sum())))

    def _add(self, batch: Index) -> None:
        from scipy.linalg import solve_triangular

        earlier, left = self.matrix, self.left
        known = earlier[:, batch].astype(float)
        core = self.square(batch) - known.T @ known
        floor = max(self._noise[batch].min(), 1e-6 * left[batch].max())
        triangle, kept = pivoted_cholesky(core, floor)
        left[batch] = np.diagonal(core) if len(kept) else 0
        if len(kept) == 0:
            return
        new = self._rows[len(earlier) : len(earlier) + len(kept)]
        self.fill(batch[kept], new)
        inverse = solve_triangular(triangle[kept], np.eye(len(kept)), lower=True).astype(new.dtype)
        overlap = np.ascontiguousarray(known[:, kept].T, new.dtype)

        def eliminate(part: slice) -> None:
            new[:, part] = inverse @ (new[:, part] - overlap @ earlier[:, part])
            left[part] -= np.einsum("ij,ij->j", new[:, part], new[:, part])

        work = new.size * (len(earlier) + len(kept))
        self.resources.map(eliminate, self.resources.split(len(left), work, most=8192))
        self.pivots = np.concatenate([self.pivots, batch[kept]])
