"""Two-level SMO.

Python picks a working set of about a thousand terms, compiled second-order SMO improves it, and
one blocked product passes the change on to the others. It iterates in float32 where the kernel
can, and goes on from the certificate's float64 product, so errors scale with the last change only.

Sums over groups of terms are kept by moving pairs. Any other constraint, such as a covariate's,
is met by an augmented Lagrangian, which adds a low-rank term to the kernel.

A loss with no pieces is replaced by its `Sketch`, which is refined about the predictions as the gap
falls.
"""

import itertools
import math

import numpy as np

from kernelopt.backends import work
from kernelopt.backends.finish import finish
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.ridge import RidgeSolver
from kernelopt.backends.run import Run
from kernelopt.backends.smo import inner, polylines
from kernelopt.backends.smo.active import ActiveSet
from kernelopt.backends.smo.cache import ActiveKernel
from kernelopt.backends.smo.refining import Refiner
from kernelopt.backends.smo.start import feasible_start
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.lazy import linalg
from kernelopt.form import Candidate, Form
from kernelopt.losses.base import Pieces

BLOCK = 1536
#: Where many terms are free, a block's step is lengthened by this: successive over-relaxation.
_OVERSHOOT = 1.3
#: A block is solved until its violation has fallen to this share; less if it holds every term.
_REDUCTION, _WHOLE_REDUCTION = 0.1, 0.02
#: Steps in a block, per variable. This bounds the time for which Ctrl-C goes unnoticed.
_STEPS = 16
#: The work, as in `backends.work`, for a step, for each variable in it, for a sweep's Python, and
#: for each active term in a sweep.
_STEP_WORK, _LANE_WORK, _SWEEP_WORK, _TERM_WORK = 3e3, 25.0, work.STEP, 600.0
#: Work that may pass without halving the gap, beside two passes over the whole Gram matrix;
#: and how many times that if no other backend follows.
_PATIENCE, _LAST_RESORT = 3e9, 15
#: Growth of a hard margin's dual objective after which the run is asked to look at it.
_RUNAWAY = 1e4
#: The most free terms that the finishing step takes.
_FINISH_LIMIT = 3000


class _Diverged(Exception):
    """Rounding has made the kernel indefinite, by more than the loss's curvature makes up for."""


class SMO(RidgeSolver):
    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        form, gram = run.form, run.term_gram(run.gram)
        self.run, self.form, self.gram, self.rho = run, form, gram, rho
        self.groups = form.offsets.group_count
        self.refiner = Refiner(form) if form.loss.pieces is None else None
        #: A sketch is of the loss before its shift, so `fitted` has that added.
        self.shift = 0.0 if self.refiner is None else self.refiner.shift
        self.lines = self._lines()
        self.alpha = polylines.snapped(self.lines, feasible_start(form, rho, start))
        self.fitted = np.zeros(len(form.rows)) + self.shift
        self.theta = np.zeros(form.offsets.count)
        if start is not None and form.is_general:
            self.theta = form.offsets.in_basis(start.offsets)
        self.typical = float(np.mean(gram.diagonal[form.rows])) or 1.0
        self.float32 = gram.has_float32
        self.block_size = max(8, min(BLOCK, int(math.sqrt(max(gram.spare_memory, 0) / 32))))
        self.order = np.argsort(form.offsets.groups, kind="stable")
        self.work = self.work_since_finish = 0.0
        self.buffer = np.empty(0, np.uint8)
        self.steps, self.step_limit = 0, 1 << 62
        self.random = np.random.default_rng(0)
        if self.alpha.any():
            self.fitted = form.map.apply(run.times(form.per_row(self.alpha))) + self.shift

    def _lines(self) -> inner.Lines:
        if self.refiner is None:
            return polylines.from_pieces(self.form.loss.pieces, self.C)  # type: ignore[arg-type]
        sketches, C = self.refiner.sketches, self.C
        return polylines.joined(
            [
                polylines.from_sketch(sketches[k], C[span])
                if k in sketches
                else polylines.from_pieces(block.bound.pieces, C[span])  # type: ignore[arg-type]
                for k, (block, span) in enumerate(self.form.spans)
            ]
        )

    def retarget(self, form: Form) -> None:
        self.form = form
        self.lines = self._lines()

    @property
    def C(self) -> Array:
        return self.form.weights / (2 * self.rho)

    def candidate(self) -> Candidate:
        form, alpha = self.form, self.alpha.copy()
        v = feasible_dual(form, 2 * self.rho * alpha)
        if v is not None:  # a = u / (2 rho) exactly, and no other coefficient moves by rounding
            repaired = form.weights * v / (2 * self.rho)
            alpha = np.where(np.abs(repaired - alpha) > 4 * EPS * np.abs(alpha), repaired, alpha)
        return self._at(alpha)

    def iterate(self) -> Candidate:
        return self._at(self.alpha)

    def _at(self, alpha: Array) -> Candidate:
        offsets = self.theta @ self.form.offsets.change
        return Candidate(self.form.per_row(alpha), offsets, 2 * self.rho * alpha)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        alpha = candidate.dual / (2 * self.rho)
        moved = np.abs(alpha - self.alpha) > 4 * EPS * np.abs(alpha)
        self.alpha = polylines.snapped(self.lines, np.where(moved, alpha, self.alpha))
        self.fitted = self.form.map.apply(fitted) + self.shift

    def reweigh(self, rho: float) -> None:
        ratio, self.rho = self.rho / rho, rho
        self.lines = polylines.rescaled(self.lines, self.C)
        self.alpha = polylines.snapped(self.lines, ratio * self.alpha)
        self.fitted = ratio * self.fitted

    def tighten(self) -> bool:
        was_float32, self.float32 = self.float32, False
        return was_float32

    def advance(self, tol: float, *, violation: float = 0.0) -> bool:
        """With `violation`, it also ends once no term's is greater, which is LIBSVM's rule."""
        while True:
            before = self.alpha.copy(), self.theta.copy()
            try:
                with np.errstate(all="ignore"):
                    moving = self._descend(tol, violation)
            except _Diverged:
                (self.alpha, self.theta), self.lowest, moving = before, None, False
            if not violation or (moving and self.sweeps == 0):
                return moving
            candidate = self.candidate()  # brings back the terms that were set aside
            self.correct(candidate, self.run.times(candidate.coef))
            if not moving and not self.tighten():
                return False

    def _descend(self, tol: float, allowed: float) -> bool:
        active, passes = self._activate(), 2 * len(self.alpha) ** 2 * min(self.gram.cost, 100)
        patience = (_PATIENCE + passes) * (
            1 if self.run.has_successor or self.float32 else _LAST_RESORT
        )
        self.dual = -float(self.alpha @ (self.fitted + self.shift)) / 2
        self.dual -= polylines.psi(self.lines, self.alpha)
        stall, seen, finest, first_dual = StallCounter(patience), self.work, None, self.dual
        ceiling = self._ceiling()
        for sweep in itertools.count():
            self.sweeps = sweep
            if not -math.inf < self.dual < ceiling:
                raise _Diverged
            violation, gap = self._measure(active)
            if self._refine(active, violation, gap, tol):
                (violation, gap), stall = self._measure(active), StallCounter(patience)
            relative = gap / (max(abs(self.dual), abs(self.dual + gap)) or 1.0)
            scale = 2 * self.rho
            self.report(relative, scale * (self.dual + gap), scale * self.dual)
            finest = finest or 8 * EPS * (np.abs(active.fitted).max() + self.run.unit)
            if relative <= tol and (sweep or violation <= finest):
                return True
            stall.see(gap, self.work - seen)
            seen = self.work
            if violation <= max(finest, allowed) and len(active.extra) == 0:
                return True
            hopeless = self.refiner is not None and self.refiner.meets_edge
            slow = self.work > work.newton(len(self.alpha))
            self.spent = self.run.has_successor and (slow or hopeless)
            stuck = stall.stalled or self.steps >= self.step_limit
            if self.spent or stuck or not math.isfinite(gap):
                return False
            if sweep % 2 == 1 or (sweep == 0 and self.work):
                active.shrink(violation, self.block_size // 4)
            if not self._finish(active):
                wanted = max(tol / max(relative, tol, EPS), allowed / max(violation, finest))
                self._sweep(active, max(violation, finest), wanted)
            if self.form.is_hard_margin and self.dual > _RUNAWAY * max(
                first_dual, 1 / self.typical
            ):
                return True  # the classes may not be separable, which is for the judge to see
        return False

    def _ceiling(self) -> float:
        """If alpha can run away: twice the objective at p = 0, which bounds every dual value."""
        form = self.form
        if np.isfinite(self.lines[0][: -polylines.SPARE_ROWS, inner.EDGE]).all():
            return math.inf
        at_zero = float(form.weights @ form.loss.value(np.zeros(len(form.rows))))
        return at_zero / self.rho or math.inf

    def _activate(self) -> ActiveSet:
        offsets, size = self.form.offsets, min(self.block_size, len(self.alpha)) + 1
        budget = int(0.75 * self.gram.spare_memory) - 24 * size**2
        self.finish_limit = min(_FINISH_LIMIT, int(math.sqrt(max(self.gram.spare_memory, 0) / 200)))
        small = len(self.alpha) <= self.block_size
        kernel = ActiveKernel(
            self.gram, self.form.rows[self.order], self.float32, 0 if small else budget
        )
        extra = offsets.basis[self.groups :]
        rates = inner.rates(self.lines, np.arange(len(self.alpha)), self.alpha)
        arrays = rates, self.alpha, self.fitted + self.theta[self.groups :] @ extra, extra
        self.residual = extra @ self.alpha - offsets.totals[self.groups :] / (2 * self.rho)
        self.block_terms: Index | None = None
        if len(self.buffer) < 8 * size * (size + 16):
            self.buffer = np.empty(8 * size * (size + 16) + 64, np.uint8)
        groups = offsets.groups if self.groups else None
        return ActiveSet(self.order, groups, arrays, kernel, self.typical)

    def _measure(self, active: ActiveSet) -> tuple[float, float]:
        cap = (
            2 * float(np.abs(active.alpha).max()) or 1 / self.typical
            if self.form.has_constraints
            else math.inf
        )
        violation, gap = active.measure(self.lines, cap)
        self.theta[: self.groups] = [group.offset for group in active.groups[: self.groups]]
        self.work += _SWEEP_WORK + _TERM_WORK * len(active.terms)
        return violation, max(gap, 0.0) + self._drift(active)

    def _drift(self, active: ActiveSet) -> float:
        """What removing the offsets' residual will cost. It moves f, which the free terms feel."""
        if not (move := self.typical * float(np.abs(self.residual).sum())):
            return 0.0
        free = np.flatnonzero(active.rise == active.fall)
        if len(free) == 0:
            return move * float(np.abs(active.alpha).sum())
        costs = np.fmin(np.abs(active.alpha[free]), move / (2 * active.rates[2, free]))
        return move * float(costs.sum())

    def _refine(self, active: ActiveSet, violation: float, gap: float, tol: float) -> bool:
        """Whether the loss has a sketch, which has had to change."""
        if self.refiner is None or not self.refiner.is_due(active, violation, gap, self.dual, tol):
            return False
        if not self.refiner.refine(active, self.C):
            return False
        lines = self._lines()
        self.dual += polylines.psi(self.lines, self.alpha) - polylines.psi(lines, self.alpha)
        self.lines, self.lowest = lines, None
        active.rates = inner.rates(lines, active.terms, active.alpha)
        return True

    def _block(self, active: ActiveSet, places: Index) -> Array:
        """The working set's kernel, with a spare row and column of zeros and padded rows."""
        size, dtype = len(places), active.kernel.dtype
        width = -(-(size + 1) // 16) * 16
        start = -self.buffer.__array_interface__["data"][0] % 64
        block = self.buffer[start : start + (size + 1) * width * dtype.itemsize].view(dtype)
        block, terms = block.reshape(size + 1, width), active.terms[places]
        if self.block_terms is None or not np.array_equal(terms, self.block_terms):
            active.kernel.block(places, block)
            block[size], block[:, size:] = 0, 0
            if len(active.extra):
                extra = np.zeros((len(active.extra), width), dtype)
                extra[:, :size] = math.sqrt(self.typical) * active.extra[:, places]
                gemm = linalg.get_blas_funcs("gemm", [block])
                gemm(1.0, extra.T, extra[:, : size + 1], 1.0, block.T, overwrite_c=True)
            self.block_terms = terms
            self.work += size**2 * self.gram.cost
        return block

    def _sweep(self, active: ActiveSet, violation: float, wanted: float) -> None:
        """Improves one working set. The gap is to fall to the share `wanted` of what it is."""
        places = active.working_set(self.block_size, self.random)
        size, block = len(places), self._block(active, places)
        terms, alpha = active.terms[places], active.alpha[places]
        fitted, ends = active.predictions(places), np.searchsorted(places, active.ends)
        if len(active.extra):
            fitted += self.typical * self.residual @ active.extra[:, places]
        if not self.groups:  # the spare variable takes up the sum
            terms, ends[-1] = np.append(terms, len(self.alpha)), size + 1
            alpha, fitted = np.append(alpha, 0.0), np.append(fitted, 0.0)
        whole = size == len(active.terms) and not len(active.extra)
        enough = max(_WHOLE_REDUCTION if whole else _REDUCTION, 0.3 * wanted)
        free = places[active.rise[places] == active.fall[places]]
        crowded = len(free) > size / 3
        scratch = np.zeros((4, block.shape[1]), block.dtype)
        scales = violation, self.typical, _OVERSHOOT if crowded and not whole else 1.0
        steps = inner.solve_block(
            block,
            self.lines,
            terms,
            alpha,
            fitted,
            np.unique(ends),
            scales,
            enough,
            min(_STEPS * (size + 64), self.step_limit - self.steps),
            scratch,
        )
        self.steps += steps
        stepping = steps * (_STEP_WORK + _LANE_WORK * size)
        self.work += stepping
        # While terms still pour in from the bounds, solving exactly for the free ones is wasted.
        if whole or len(self._finishable(active, free)) > size / 3:
            self.work_since_finish += stepping + _SWEEP_WORK + size**2 * self.gram.cost
        self._move(active, places, alpha[:size])
        if len(active.extra):
            self._shift_offsets(active, self.typical * self.residual)

    def _move(self, active: ActiveSet, places: Index, alpha: Array) -> None:
        moved = np.flatnonzero(alpha != active.alpha[places])
        places, alpha = places[moved], alpha[moved]
        before, change = active.alpha[places], alpha - active.alpha[places]
        shift = active.kernel.product(places, change)
        terms, extra = active.terms[places], active.extra[:, places]
        fitted = active.fitted[places] - self.theta[self.groups :] @ extra
        self.dual += inner.psi_fall(self.lines, terms, before, alpha)
        self.dual -= float(change @ (fitted + shift[places] / 2))
        self.residual += extra @ change
        active.fitted += shift
        active.alpha[places] = self.alpha[terms] = alpha
        active.rates[:, places] = inner.rates(self.lines, terms, alpha)
        self.work += len(places) * len(active.terms) * min(self.gram.cost, 100)

    def _shift_offsets(self, active: ActiveSet, step: Array) -> None:
        self.theta[self.groups :] += step
        active.fitted += step @ active.extra

    def _fit_offsets(self, active: ActiveSet, places: Index) -> None:
        """To the terms that are still free, as the finishing step has left no residual to go by."""
        places = places[active.rates[0, places] == active.rates[1, places]]
        basis = self.form.offsets.basis[:, active.terms[places]]
        wanting = active.rates[0, places] - active.fitted[places]
        self._shift_offsets(active, np.linalg.lstsq(basis.T, wanting)[0][self.groups :])

    def _finishable(self, active: ActiveSet, free: Index) -> Index:
        """Of these free terms. A sketch's curves are short segments, which would pin a term."""
        if self.refiner is None:
            return free
        return free[active.loose(free) | ~self.refiner.is_sketched[active.terms[free]]]

    def _finish(self, active: ActiveSet) -> bool:
        """Takes the finishing step, if SMO has worked as hard since the last as it would take."""
        places = self._finishable(active, np.flatnonzero(active.rise == active.fall))
        count = len(places)
        cost = 5 * _SWEEP_WORK + count**2 * (count + 300 + 2 * self.gram.cost)
        if not 1 < count <= self.finish_limit or self.work_since_finish < cost:
            return False
        terms = active.terms[places]
        alpha = finish(
            self.gram.square(self.form.rows[terms]),
            Pieces(*inner.segments(self.lines, terms, active.alpha[places])),
            active.alpha[places],
            active.fitted[places],
            self.form.offsets.basis[:, terms],
            np.concatenate([np.zeros(self.groups), self.residual]),
            damped=self.form.is_general,
        )
        self._move(active, places, alpha)
        if len(active.extra):
            self._fit_offsets(active, places)
        self.work += cost
        self.work_since_finish = 0.0
        return True
