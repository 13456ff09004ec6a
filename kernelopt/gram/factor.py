"""Factors L with L L' equal to, or close to, a Gram matrix."""

from collections.abc import Callable

import numpy as np

from kernelopt.arrays import EPS, Array, Index
from kernelopt.gram.base import Gram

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


def low_rank_factor(
    gram: Gram,
    rows: Index,
    rank: int,
    *,
    weights: Array | None = None,
    enough: float = 0.0,
    seed: int = 0,
    pause: Callable[[], None] = lambda: None,
) -> tuple[Array, Index]:
    """L' (at most `rank` x rows) and its pivots, as places in `rows`, with K - L L' still PSD.

    This is randomly pivoted Cholesky: pivots are drawn in batches, in proportion to the weighted
    diagonal that is still unexplained, until the sum of that is at most `enough`. `pause` is called
    between batches, and may raise.
    """
    from scipy.linalg import solve_triangular

    random, strip = np.random.default_rng(seed), gram.strip(rows)
    diagonal = gram.diagonal[rows]
    left, noise = diagonal.copy(), 64 * rank * EPS * diagonal
    factor = np.empty((min(rank, len(rows)), len(rows)))
    pivots: list[int] = []
    while len(pivots) < len(factor):
        chance = np.where(left > noise, left, 0) * (1 if weights is None else weights)
        if not chance.sum() > enough:
            break
        pause()
        done = len(pivots)
        count = min(_BATCH, 16 + done, len(factor) - done)
        batch = np.unique(random.choice(len(rows), count, p=chance / chance.sum()))
        known = factor[:done, batch]
        core = gram.square(rows[batch]) - known.T @ known
        triangle, kept = pivoted_cholesky(core, max(noise[batch].min(), 1e-6 * left[batch].max()))
        left[batch] = np.diagonal(core)
        if len(kept) == 0:
            left[batch] = 0
            continue
        new = factor[done : done + len(kept)]
        strip.fill(rows[batch[kept]], new, np.arange(len(kept)))
        inverse = solve_triangular(triangle[kept], np.eye(len(kept)), lower=True)
        earlier = np.ascontiguousarray(known[:, kept].T)

        def eliminate(
            part: slice, new: Array = new, inverse: Array = inverse, earlier: Array = earlier
        ) -> None:
            new[:, part] = inverse @ (new[:, part] - earlier @ factor[: earlier.shape[1], part])

        work = new.size * (done + len(kept))
        gram.resources.map(eliminate, gram.resources.split(len(rows), work, most=8192))
        left -= np.einsum("ij,ij->j", new, new)
        pivots.extend(batch[kept])
    return factor[: len(pivots)], np.array(pivots, np.intp)
