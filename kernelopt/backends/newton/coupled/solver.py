"""`SubspaceNewton` for a form with a joint loss.

Two things differ. Each direction takes conjugate gradients on the low-rank kernel, as the Hessian
is not diagonal. And the dual point is the loss's own slope, u = w v, since no other is known to be
in its conjugate's domain. With r = C v - alpha, the gap is then r'Kr / 2.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.backends.newton.coupled import system
from kernelopt.backends.newton.coupled.low_rank import LowRankSheets
from kernelopt.backends.newton.envelopes import Joint
from kernelopt.backends.newton.subspace import SubspaceNewton
from kernelopt.backends.run import Run
from kernelopt.backends.sheets import SheetGram
from kernelopt.base.arrays import Array
from kernelopt.form import Candidate

#: On few terms the rank may be as high as this, or as their number.
_CHEAP_RANK, _HIGHEST_RANK = 600, 4500
#: Up to this many terms a sheet, the factor is exact; and up to this many, a fit may be polished.
_FEW, _TINY = 200, 100
#: The share of its energy that a linear solve leaves: in the low-rank problem, and after it.
_ROUGH, _FINE, _COARSE, _FORCING = 3e-2, 3e-3, 0.1, 0.1
#: The factor is as good as the kernel if it leaves less than this of the trace of W K.
_COMPLETE = 0.1
#: Within this relative gap a lone joint loss is so nearly quadratic that one search will do.
_NEAR = 1.0
#: The preconditioner is made afresh when the curvature has changed by this share.
_DRIFT = 0.5
#: The rank is doubled after so many passes, if the gap is still so many times too large.
_MANY_PASSES, _FAR = 12, 100
#: It starts half as high again if it would leave this much of the trace of W K for each pivot.
_STIFF = 4.0


class CoupledNewton(SubspaceNewton):
    low_rank: LowRankSheets
    of_offsets: Array | None
    rate, last_gap = 0.0, 0.0
    rough_gap = 1.0

    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        super().__init__(run, rho, start)
        size = len(self.low_rank.factor.left)
        self.rank = min(int(math.sqrt(size * min(self.gram.cost, 400))), size // 3)
        self.rank = max(self.rank, _CHEAP_RANK)

    @cached_property
    def C(self) -> Array:  # type: ignore[override]
        return self.form.weights / (2 * self.rho)

    def reweigh(self, rho: float) -> None:
        self.C = self.form.weights / (2 * rho)
        super().reweigh(rho)

    def _first_alpha(self, start: Candidate) -> Array:
        """Where the coefficients determine alpha they are the nearer start, unless they are 0."""
        if not isinstance(gram := self.gram, SheetGram):
            return super()._first_alpha(start)
        lines = start.coef.reshape(len(gram.factors), -1)[:, gram.rows]
        lines /= np.bincount(gram.rows)[gram.rows]
        return (lines / np.where(gram.factors, gram.factors, np.inf)[:, None]).ravel()

    def _new_kernel(self, float32: bool) -> None:
        sheets = len(self.gram.factors) if isinstance(self.gram, SheetGram) else 1
        spare, size = max(self.gram.spare_memory, 0), len(self.form.rows) // sheets
        affordable = spare // 2 // ((4 if float32 else 8) * size * (3 if sheets > 1 else 1))
        most = min(affordable, int(math.sqrt(spare / (160 + 40 * sheets))), _HIGHEST_RANK)
        self.float32 &= size > _FEW
        float32 &= self.float32
        self.approximate: system.Preconditioner | None = None
        self.low_rank = LowRankSheets(self.gram, self.form.rows, most, float32)

    def _grow(self, rank: int) -> bool:
        W, is_small = self._curvature(), len(self.low_rank.factor.left) <= _FEW
        if grown := self.low_rank.grow(rank, W + 1e30 * is_small):
            self.approximate, self.passes = None, 0
            is_stiff = W @ self.low_rank.left > _STIFF * rank * len(self.low_rank.factors)
            if rank == self.rank and is_stiff and not self.exact:
                self.rank = int(1.5 * rank)
                self.low_rank.grow(self.rank, W)
        return grown

    def advance(self, tol: float) -> bool:
        """A tiny problem that is to be polished goes on, as each step squares the error."""
        moving = super().advance(tol)
        if self.run.goal.polish and len(self.low_rank.factor.left) <= _TINY:
            for _ in range(3):
                super().advance(tol)
        return moving

    def candidate(self) -> Candidate:
        form, offsets = self.form, self.theta @ self.form.offsets.change
        return Candidate(form.per_row(self.alpha), offsets, form.weights * self.envelope.v)

    iterate = candidate

    def interim(self) -> Candidate:
        """A low-rank model's slopes bound nothing of use, and would take a pass to judge."""
        own, rough = self.candidate(), math.inf if self.rough is None else self.rough[0]
        if self.exact and self._objective() <= min(rough, self.first[0]):
            return own
        if self.rough is None or self.first[0] <= rough:
            return self.first[1]
        coef = self.form.per_row(self.low_rank.on_pivots(self.rough[1]))
        return Candidate(coef, self.rough[2] @ self.form.offsets.change, 0 * own.dual)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        self.fitted, self.count = self.form.map.apply(fitted), 0

    def _inner_gap(self, wanted: Array, W: Array, totals: Array) -> float:
        imbalance = self.basis @ (self.alpha + wanted) - totals
        gap = self.low_rank.square(wanted) / 2
        return gap + float(np.abs(imbalance) @ (self.form.loss.unit + np.abs(self.theta)))

    def _damping(self, imbalance: Array) -> Array:
        """An offset with curvature needs none. It may have far to go, to cancel a large f."""
        least, curved = super()._damping(0 * imbalance), self._squares @ self._curvature()
        return np.maximum(super()._damping(imbalance) - curved, least)

    @cached_property
    def _squares(self) -> Any:
        return self.basis.power(2)

    def _hessian(self) -> system.Hessian:
        parts = self.envelope.each()
        joint = [(part.local, span) for part, span in parts if isinstance(part, Joint)]
        return system.Hessian(self.C, joint, None if len(parts) == 1 else self._curvature())

    def _hessian_among(self, shifts: Array) -> Array:
        hessian = self._hessian()
        bent = np.array(list(map(hessian.times, shifts)))
        mixed = self.basis @ bent.T
        if self.of_offsets is None:
            self.of_offsets = hessian.among(self.basis)
        return np.block([[shifts @ bent.T, mixed.T], [mixed, self.of_offsets]])

    def _restart(self) -> None:
        moved = self.low_rank.times(self.alpha) - self.fitted
        right = self.C * self.envelope.v - self.alpha - self._hessian().times(moved)
        sums = self.form.offsets.totals / (2 * self.rho) - self.basis @ self.alpha
        change, step = self._solve(right, self._curvature(), sums)
        alpha, self.theta = self.alpha + change, self.theta + step
        self._start_at(alpha, self.low_rank.times(alpha))

    def _solve(self, right: Array, W: Array, sums: Array) -> tuple[Array, Array]:
        damping, kept = self._damping(self.basis @ right - sums), self.approximate
        is_stale = kept is None or (kept.is_rough and self.exact)
        if kept is None or is_stale or np.abs(W - kept.curvature).sum() > _DRIFT * W.sum():
            kept = self.approximate = None  # frees its memory
            kept = self.approximate = system.Preconditioner(
                self.low_rank, self.form, W, self.diagonal, damping, rough=not self.exact
            )
        # A step is not worth solving for much more accurately than the last one turned out.
        accuracy = np.clip(_FORCING * self.rate, _FINE, _COARSE) if self.exact else _ROUGH
        return system.solve(kept, self._hessian().times, damping, right, sums, accuracy)

    def _step(self, wanted: Array, W: Array, totals: Array, scale: float, tol: float) -> bool:
        self.rate, self.last_gap = self.gap / (self.last_gap or math.inf), self.gap
        if self.exact:
            self.passes += 1
            if self.passes > _MANY_PASSES and self.gap > _FAR * tol * scale:
                self.rank, self.passes = 2 * self.rank, 0
            self._grow(self.rank)
        if not self.exact or W @ self.low_rank.left < _COMPLETE:
            self.count = 0  # the system is the true one, so earlier directions add only rounding
        self.searches = 1 if self.gap < _NEAR * scale and len(self.form.blocks) == 1 else 4
        self.of_offsets = None  # its Hessian serves for all the searches of a step
        return self._follow(wanted, W, totals, scale)

    def _reduce_gap(self) -> None:
        """Its gap, unlike a separable loss's, falls with the objective."""
