"""Factors L with L L' equal to, or close to, a positive semi-definite matrix."""

from collections.abc import Callable

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.runtime.resources import Resources

_BATCH = 128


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
        scaled = matrix[:, columns] * np.sqrt(weights[columns])
        return scaled @ scaled.T

    parts = resources.split(len(used), total.size * len(used) / 2, most=4096)
    for first in range(0, len(parts), resources.threads):
        total += sum(resources.map(square, parts[first : first + resources.threads]))
        pause()
    return total


def low_rank_factor(
    diagonal: Array,
    square: Callable[[Index], Array],
    fill: Callable[[Index, Array], None],
    rank: int,
    resources: Resources,
    *,
    weights: Array | None = None,
    enough: float = 0.0,
    seed: int = 0,
    pause: Callable[[], None] = lambda: None,
) -> tuple[Array, Index]:
    """L' (at most `rank` rows) and its pivots, with K - L L' still PSD.

    `square(places)` is K[places, places], and `fill(places, out)` writes K[places] to `out`.
    This is randomly pivoted Cholesky: pivots are drawn in batches, in proportion to the weighted
    diagonal that is still unexplained, until the sum of that is at most `enough`. `pause` is called
    between batches, and may raise.
    """
    from scipy.linalg import solve_triangular

    random, size = np.random.default_rng(seed), len(diagonal)
    left, noise = diagonal.copy(), 64 * rank * EPS * diagonal
    factor = np.empty((min(rank, size), size))
    pivots: list[int] = []
    while len(pivots) < len(factor):
        chance = np.where(left > noise, left, 0) * (1 if weights is None else weights)
        if not chance.sum() > enough:
            break
        pause()
        done = len(pivots)
        count = min(_BATCH, 16 + done, len(factor) - done)
        batch = np.unique(random.choice(size, count, p=chance / chance.sum()))
        known = factor[:done, batch]
        core = square(batch) - known.T @ known
        triangle, kept = pivoted_cholesky(core, max(noise[batch].min(), 1e-6 * left[batch].max()))
        left[batch] = np.diagonal(core)
        if len(kept) == 0:
            left[batch] = 0
            continue
        new = factor[done : done + len(kept)]
        fill(batch[kept], new)
        inverse = solve_triangular(triangle[kept], np.eye(len(kept)), lower=True)
        earlier = np.ascontiguousarray(known[:, kept].T)

        def eliminate(
            part: slice, new: Array = new, inverse: Array = inverse, earlier: Array = earlier
        ) -> None:
            new[:, part] = inverse @ (new[:, part] - earlier @ factor[: earlier.shape[1], part])

        work = new.size * (done + len(kept))
        resources.map(eliminate, resources.split(size, work, most=8192))
        left -= np.einsum("ij,ij->j", new, new)
        pivots.extend(batch[kept])
    return factor[: len(pivots)], np.array(pivots, np.intp)
