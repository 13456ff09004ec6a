"""Newton's system on a low-rank kernel G = L L' + D, for a Hessian H that is known by products.

    x + H (G x + B'y) = right,        B x = sums

These say that a convex quadratic in the function G x and the offsets y is least. Conjugate
gradients minimise it, in the function's own inner product. The preconditioner is the same system
with a diagonal h for H, which has a closed form: with S = 1 / (1 + h D) and w = L'x,

    x = S (right - h (L w + B'y)),        (I + L' S h L) w + L' S h B'y = L' S right.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelopt.backends.newton.coupled.low_rank import LowRankSheets
from kernelopt.backends.saddle import Inverse, cholesky_inverse
from kernelopt.base.arrays import Array
from kernelopt.losses.coupled import Local
from kernelopt.numerics.cholesky import weighted_square
from kernelopt.runtime.clock import pause

#: In large systems, a term whose h G_tt is below this is kept only with a chance in proportion.
_SAMPLED_BELOW, _MANY_TERMS = 1.0, 5000
#: The most steps, and the most entries of the earlier ones that each is made conjugate to.
_MOST_STEPS, _REMEMBERED = 400, 2e6


class Hessian:
    """That of all the losses: the joint ones with the weights C, and `others` for the rest."""

    def __init__(self, C: Array, joint: list[tuple[Local, slice]], others: Array | None) -> None:
        self.C, self.joint, self.others = C, joint, None if others is None else others.copy()
        for _, span in joint if self.others is not None else ():
            self.others[span] = 0  # type: ignore[index]

    def times(self, direction: Array) -> Array:
        if self.others is None:
            return self.C * self.joint[0][0].bend(direction)
        found = self.others * direction
        for local, span in self.joint:
            found[span] = self.C[span] * local.bend(direction[span])
        return found

    def among(self, basis: Any) -> Array:
        """B H B'."""
        if self.others is None:
            return self.joint[0][0].among(basis, self.C)
        found = (basis.multiply(self.others).tocsr() @ basis.T).toarray()
        return found + sum(local.among(basis[:, span], self.C[span]) for local, span in self.joint)


class Preconditioner:
    """It serves until the rank grows. Each sheet has its own block, and the offsets join them."""

    def __init__(
        self, kernel: LowRankSheets, h: Array, diagonal: Array, basis: Any, damping: Array
    ) -> None:
        self.kernel, self.basis, self.curvature = kernel, basis, h
        self.h = h = _sampled(h, diagonal) if len(h) > _MANY_TERMS else h
        self.S = 1 / (1 + h * kernel.left)
        weighted, L = basis.multiply(self.S * h).tocsr(), kernel.factor.matrix
        schur = (weighted @ basis.T).toarray() + np.diag(damping)
        self.blocks: list[tuple[Inverse, Array, Array]] = []
        size = L.shape[1]
        for m, line in enumerate(kernel.lines(self.S * h) if kernel.rank else ()):
            factor, own = kernel.factors[m, 0], weighted[:, m * size : (m + 1) * size]
            core = weighted_square(L, factor**2 * line, kernel.resources, pause)
            inverse, used = (
                cholesky_inverse(core + np.eye(len(L))),
                np.flatnonzero(np.diff(own.indptr)),
            )
            border = factor * (L @ own[used].toarray().astype(L.dtype).T).astype(float)
            solved = inverse(border) if len(used) else border
            schur[np.ix_(used, used)] -= border.T @ solved
            self.blocks.append((inverse, used, solved))
        # What cancels in the complement is lost to the factor's precision.
        lost = 8 * np.finfo(L.dtype).eps * (weighted @ basis.T).diagonal()
        np.fill_diagonal(schur, np.maximum(np.diagonal(schur), 0) + lost)
        self.schur = cholesky_inverse(schur) if len(schur) else lambda right: right

    def __call__(self, right: Array, sums: Array) -> tuple[Array, Array, Array, Array]:
        """x, y, G x and B'y."""
        kernel, scaled = self.kernel, self.S * right
        w, excess = kernel.lines(kernel.project(scaled)), self.basis @ scaled - sums
        for line, (inverse, used, solved) in zip(w, self.blocks, strict=False):
            excess[used] -= line @ solved
            line[:] = inverse(line)
        y = self.schur(excess)
        for line, (_, used, solved) in zip(w, self.blocks, strict=False):
            line -= solved @ y[used]
        shift, free = kernel.expand(w.ravel()), y @ self.basis
        x = scaled - self.S * self.h * (shift + free)
        shift += kernel.left * x
        return x, y, shift, free


def _sampled(h: Array, diagonal: Array) -> Array:
    """The same on average, but 0 on most of the terms that have little curvature."""
    chances = np.minimum(h * diagonal / min(_SAMPLED_BELOW, h @ diagonal / _MANY_TERMS * 4), 1)
    chances[diagonal == 0] = 1
    return np.where(np.random.default_rng(0).random(len(h)) < chances, h / chances, 0)


def solve(
    approximate: Preconditioner,
    bend: Callable[[Array], Array],
    damping: Array,
    right: Array,
    sums: Array,
    accuracy: float,
) -> tuple[Array, Array]:
    """x and y, once the error's energy has fallen to the share `accuracy`.

    Each direction is made conjugate to as many earlier ones as there is room for, since rounding,
    and products by differences, would soon spoil the short recurrence.
    """
    basis, residual = approximate.basis, right.copy()
    x, y, first = np.zeros(len(right)), np.zeros(len(sums)), 0.0
    room = int(np.clip(_REMEMBERED // len(right), 1, _MOST_STEPS))
    # For each direction: its x, its G x, and its effect on the residual; its y, and that on B's.
    large, small = np.empty((3, room, len(x))), np.empty((2, room, len(y)))
    curvatures, imbalance = np.ones(room), basis @ right - sums
    for step in range(_MOST_STEPS):
        pause()
        dx, dy, shift, _ = approximate(residual, basis @ residual - imbalance)
        energy = float(residual @ shift + imbalance @ dy)
        first = first or energy
        if not energy > accuracy * first or step == _MOST_STEPS - 1:
            # The energy is blind to what G annihilates, which only a whole step sets right.
            moved = shift + dy @ basis
            if dx @ shift + moved @ bend(moved) <= 2 * energy:
                x, y = x + dx, y + dy
            break
        if kept := min(step, room):
            (xs, shifts, effects), (ys, pulls) = large[:, :kept], small[:, :kept]
            shares = (effects @ shift + pulls @ dy) / curvatures[:kept]
            dx, dy, shift = dx - shares @ xs, dy - shares @ ys, shift - shares @ shifts
        effect = bend(shift + dy @ basis)
        pull = basis @ effect + damping * dy
        effect += dx
        if not (curvature := float(effect @ shift + pull @ dy)) > 0:
            break
        t = float(residual @ shift + imbalance @ dy) / curvature
        x += t * dx
        residual -= t * effect
        y, imbalance, place = y + t * dy, imbalance - t * pull, step % room
        large[0, place], large[1, place], large[2, place] = dx, shift, effect
        small[:, place], curvatures[place] = (dy, pull), curvature
    return x, y
