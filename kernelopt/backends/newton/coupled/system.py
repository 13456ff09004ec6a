"""Newton's system on a low-rank kernel G = L L' + D, for a Hessian H that is known by products.

    x + H (G x + B'y) = right,        B x = sums

These say that a convex quadratic in the function G x and the offsets y is least. Conjugate
gradients minimise it, in the function's own inner product. The preconditioner is the same system
with a diagonal h for H, which has a closed form: with S = 1 / (1 + h D) and w = L'x,

    x = S (right - h (L w + B'y)),        (I + L' S h L) w + L' S h B'y = L' S right.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelopt.backends.newton.coupled.low_rank import LowRankSheets
from kernelopt.backends.saddle import Inverse, cholesky_inverse
from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import linalg, sparse
from kernelopt.form import Form
from kernelopt.losses.coupled import Local
from kernelopt.numerics.ball import TINY
from kernelopt.numerics.cholesky import weighted_square
from kernelopt.runtime.clock import pause
from kernelopt.runtime.resources import Resources

#: In large systems, a term whose h G_tt is below these is kept only with a chance in proportion.
_SAMPLED_BELOW, _ROUGHLY_BELOW, _MANY_TERMS = 0.4, 1.0, 5000
#: Blocks that take under this many seconds are mostly Python, and so share no threads.
_BRIEF = 0.003
#: The most steps, and the most entries of the earlier ones that each is made conjugate to.
_MOST_STEPS, _REMEMBERED = 400, 2_000_000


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
        self,
        kernel: LowRankSheets,
        form: Form,
        h: Array,
        diagonal: Array,
        damping: Array,
        *,
        rough: bool = False,
    ) -> None:
        self.kernel, self.curvature = kernel, h
        self.basis, ignored = form.offsets.basis, _ignored_constants(form)
        self.border = basis = (
            sparse.vstack([self.basis, *ignored], "csr") if ignored else self.basis
        )
        damping = np.append(damping, [1e-9 * (each @ h)[0] + TINY for each in ignored])
        if len(h) > _MANY_TERMS:
            h = _sampled(h, diagonal, _ROUGHLY_BELOW if rough else _SAMPLED_BELOW)
        self.is_rough = rough and np.count_nonzero(h) < 0.9 * np.count_nonzero(self.curvature)
        self.S = 1 / (1 + h * kernel.left)
        self.softened, L = self.S * h, kernel.factor.matrix
        self.weighted = basis.multiply(self.softened).tocsr()
        self.weighted.eliminate_zeros()
        own = (self.weighted @ basis.T).toarray()
        self.blocks, resources = [], kernel.resources
        if kernel.rank:  # each sheet has a thread, or the one has all
            sheets = range(len(kernel.factors))
            inner = resources if len(sheets) == 1 else Resources(resources.memory, 1)
            self.blocks = resources.map(partial(self._block, inner), sheets, brief=_BRIEF)
        schur = own + np.diag(damping)
        for _, used, border, solved in self.blocks:
            schur[np.ix_(used, used)] -= border.T @ solved
        lost = 8 * np.finfo(L.dtype).eps * own.diagonal()  # what cancels in the complement
        np.fill_diagonal(schur, np.maximum(np.diagonal(schur), 0) + lost)
        self.schur = cholesky_inverse(schur) if len(schur) else lambda right: right

    def _block(self, resources: Resources, m: int) -> tuple[Inverse, Index, Array, Array]:
        """The inverse of I + L' S h L; the offsets in it, L' S h B' for those, and the product."""
        kernel = self.kernel
        L, factor, line = kernel.factor.matrix, kernel.factors[m, 0], kernel.lines(self.softened)[m]
        own, curved = self.weighted[:, m * len(line) : (m + 1) * len(line)], np.flatnonzero(line)
        used = np.flatnonzero(np.diff(own.indptr))
        if len(kernel.factors) > 1:
            L, own, line = kernel.columns(curved), own[:, curved], line[curved]
        inverse = _inverse(weighted_square(L, factor**2 * line, resources, pause), L.dtype)
        border = factor * (L @ own[used].toarray().astype(L.dtype).T).astype(float)
        return inverse, used, border, np.reshape([*map(inverse, border.T)], border.T.shape).T

    def __call__(self, right: Array, imbalance: Array) -> tuple[Array, Array, Array]:
        """x, y and G x, where `imbalance` is B right less the sums."""
        kernel, x = self.kernel, self.S * right
        w, excess = kernel.lines(kernel.project(x)), -(self.weighted @ (kernel.left * right))
        excess[: len(imbalance)] += imbalance
        for line, (inverse, used, _, solved) in zip(w, self.blocks, strict=False):
            excess[used] -= line @ solved
            line[:] = inverse(line)
        y = self.schur(excess)
        for line, (_, used, _, solved) in zip(w, self.blocks, strict=False):
            line -= solved @ y[used]
        shift, free = kernel.expand(w.ravel()), y @ self.border
        x -= self.softened * (shift + free)
        shift += kernel.left * x
        return x, y[: len(imbalance)], shift


def _ignored_constants(form: Form) -> list[Any]:
    """A column for each joint loss that ignores a constant, as h must be made to."""
    size = len(form.weights)
    return [
        sparse.csr_array((np.ones(len(b)), np.arange(s.start, s.stop), [0, len(b)]), (1, size))
        for b, s in form.spans
        if b.is_joint and len(b.joint.differences()[0]) < len(b)
    ]


def _inverse(square: Array, dtype: Any) -> Inverse:
    """That of I + `square` on one vector, in the factor's precision if that can hold it."""
    square[np.diag_indices_from(square)] += 1
    try:
        triangle = np.linalg.cholesky(square).astype(dtype, copy=False).T
    except np.linalg.LinAlgError:
        return cholesky_inverse(square)
    solve = linalg.get_blas_funcs("trsv", [triangle])

    def inverse(right: Array) -> Array:
        unit = np.abs(right).max() or 1.0
        return unit * solve(triangle, solve(triangle, right / unit, trans=1)).astype(float)

    return inverse


def _sampled(h: Array, diagonal: Array, below: float) -> Array:
    """The same on average, but 0 on most of the terms that have little curvature."""
    chances = np.minimum(h * diagonal / min(below, h @ diagonal / _MANY_TERMS), 1)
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
    basis, kernel = approximate.basis, approximate.kernel
    kernel.centre(residual := right.copy())
    x, y, first = right - residual, np.zeros(len(sums)), 0.0
    room = min(_REMEMBERED, kernel.resources.memory // 200) // len(right)
    room = min(room, _MOST_STEPS) if room > 10 else 1
    # For each direction: its x, its G x, and its effect on the residual; its y, and that on B's.
    large, small = np.empty((3, room, len(x))), np.empty((2, room, len(y)))
    curvatures, imbalance = np.ones(room), basis @ right - sums
    for step in range(_MOST_STEPS):
        pause()
        dx, dy, shift = approximate(residual, imbalance)
        kernel.centre(dx, shift)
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
            dx -= shares @ xs if kept > 1 else shares[0] * xs[0]
            shift -= shares @ shifts if kept > 1 else shares[0] * shifts[0]
            dy = dy - shares @ ys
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
