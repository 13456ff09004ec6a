"""Semismooth Newton steps on the primal, for a norm penalty.

In the scaling of `backends.finish` it minimises sum C l(p) + a'Ka / 2, with C = w / (2 rho), whose
optimum has a = C v(p). A term with no curvature takes that value at once, so the linear system
covers the curved terms only.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelopt.backends.newton.envelopes import envelope
from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.newton.system import NewtonSystem
from kernelopt.backends.ridge import RidgeSolver
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import EPS, Array
from kernelopt.form import Candidate, Form
from kernelopt.gram.storing import stored_if_cheaper

#: The envelope moves when its own problem's gap is this share of the pulls' travel.
_SOLVED = 0.3
#: A linear solve ends when its squared residual is this share of the squared step.
_FORCING = 1e-3
#: The softness stays as it is after an envelope that took more steps than this.
_HARD_WORK = 12
#: After this many steps it also moves if that gap is this share of what the smoothing causes.
_FEW_STEPS, _NEGLIGIBLE = 6, 1e-3


class Direction(NamedTuple):
    """A full step in alpha, in f and in the offsets.

    Attributes:
        slope: The objective's slope at a share t of it, given the pulls there, but for the offsets.
        accept: Is told the share that was taken.
    """

    change: Array
    shift: Array
    step: Array
    slope: Callable[[float, Array], float]
    accept: Callable[[float], None] = lambda t: None


class Newton(RidgeSolver):
    #: Steps that may pass without halving the gap.
    patience = 80

    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        form = run.form
        self.run, self.form, self.rho = run, form, rho
        self.kernel = run.gram if form.is_general else stored_if_cheaper(run.gram, math.inf)
        self.gram = run.term_gram(self.kernel)
        self.system = NewtonSystem(self.gram, run.check_time)
        self.diagonal = self.gram.diagonal[form.rows]
        self.basis = form.offsets.basis
        reach = float(np.mean(self.C * self.diagonal)) or 1.0
        self.envelope = envelope(form, None if start is None else start.dual, reach)
        start = start or form.zero()
        self.alpha = self._first_alpha(start)
        coef = start.coef if form.is_selection else form.per_row(self.alpha)
        self.fitted = form.map.apply(run.times(coef))
        self.theta = form.offsets.in_basis(start.offsets)
        self.steps_here, self.gap = 0, math.inf
        if not np.isfinite(self._respond()).all():  # a start so far out that the loss overflows
            self.alpha, self.fitted, self.theta = 0 * self.alpha, 0 * self.fitted, 0 * self.theta

    def _first_alpha(self, start: Candidate) -> Array:
        form = self.form
        if not form.is_selection:
            return start.dual / (2 * self.rho)
        repeats = form.per_row(np.ones(len(form.rows)))  # a row's terms share its coefficient
        return form.map.apply(start.coef / np.maximum(repeats, 1))

    @property
    def C(self) -> Array:
        return self.form.weights / (2 * self.rho)

    def candidate(self) -> Candidate:
        alpha, offsets = self.alpha, self.theta @ self.form.offsets.change
        return Candidate(self.form.per_row(alpha), offsets, 2 * self.rho * alpha)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        self.fitted = self.form.map.apply(fitted)

    def reweigh(self, rho: float) -> None:
        self.envelope.soften(1 + 30 * abs(math.log(rho / self.rho)))
        self.rho = rho

    def retarget(self, form: Form) -> None:
        self.form = form
        if form.limits:
            self.envelope.last.loss = form.blocks[-1].bound

    def tighten(self) -> bool:
        was_float32, self.system.float32 = self.system.float32, False
        return was_float32

    def _respond(self) -> Array:
        return self.envelope.respond(self.fitted + self.theta @ self.basis)

    def _times(self, alpha: Array, *, float32: bool = False) -> Array:
        """A K A' alpha."""
        if not self.form.is_selection:
            return self.gram.times(alpha, float32=float32)
        return self.form.map.apply(self.kernel.times(self.form.per_row(alpha), float32=float32))

    def _square(self) -> float:
        """|f|^2."""
        return float(self.alpha @ self.fitted)

    def _inexactness(self) -> tuple[float, float]:
        """What inexact linear solves add to the objective, and to the gap beyond that."""
        return 0.0, 0.0

    def _inner_gap(self, wanted: Array, W: Array, totals: Array) -> float:
        """About that of the smoothed problem."""
        unit = self.form.loss.unit
        with np.errstate(all="ignore"):
            inner = float(np.fmin(wanted**2 / (2 * W), np.abs(wanted) * unit).sum())
        return inner + float(np.abs(self.basis @ self.alpha - totals).sum()) * unit

    def advance(self, tol: float) -> bool:
        loss, C, smoothed = self.form.loss, self.C, self.envelope
        totals = self.form.offsets.totals / (2 * self.rho)
        stall, first_size = StallCounter(self.patience), float(np.abs(self.alpha).sum())
        self._respond()
        for count in itertools.count():
            wanted, W = C * smoothed.v - self.alpha, C * smoothed.curvature()
            inner, (error, beyond) = self._inner_gap(wanted, W, totals), self._inexactness()
            inner, mismatch = inner + error, float(C @ smoothed.mismatch())
            gap, values = inner + mismatch + beyond, smoothed.values()
            rest = self._square() / 2 + float(totals @ self.theta)
            scale = abs(rest + float(C @ (values - (0 if loss.floor is None else loss.floor))))
            primal = 2 * self.rho * (rest + float(C @ values) + mismatch)
            relative = gap / scale if scale else math.inf
            self.report(relative, primal, primal - 2 * self.rho * gap)
            if gap <= tol * scale and (count or tol >= 1):
                return True
            self.gap = gap
            stall.see(gap)
            if stall.stalled or self.spent or not math.isfinite(gap):
                return False
            solved = inner <= max(_SOLVED * (C @ smoothed.travel()), 0.1 * mismatch * tol)
            # The noise in a custom loss's measured slopes may keep `inner` from getting there.
            noisy = self.steps_here >= _FEW_STEPS and inner <= _NEGLIGIBLE * mismatch
            if self.steps_here and (solved or noisy):
                smoothed.recentre(stiffen=self.steps_here <= _HARD_WORK)
                self.steps_here = 0
                if self.form.is_hard_margin and np.abs(self.alpha).sum() > 30 * first_size:
                    return True  # the classes may not be separable, which is for the judge to see
                wanted, W = C * self._respond() - self.alpha, C * smoothed.curvature()
            if not self._step(wanted, W, totals, scale, tol):
                stall.waited += self.patience // 8
            self.steps_here += 1
        return False

    def _step(self, wanted: Array, W: Array, totals: Array, scale: float, tol: float) -> bool:
        """One damped step; False if it changed nothing beyond rounding."""
        C, basis, smoothed = self.C, self.basis, self.envelope
        # Curvatures that are negligible, even all together, are left out of the system.
        curved = (W * self.diagonal > 0.01 / len(W)) | (1e-6 * W.max() < W)
        pull = C * smoothed.v
        imbalance = totals - basis @ pull
        damping = self._damping(imbalance)
        direction = self._direction(wanted, W, curved, damping, totals, 0.1 * tol * scale)
        p, move = self.fitted + self.theta @ basis, direction.shift + direction.step @ basis
        last = math.nan

        def slope(t: float) -> float:
            nonlocal last
            pull, last = C * smoothed.respond(p + t * move), t
            return direction.slope(t, pull) + float((totals - basis @ pull) @ direction.step)

        t = step_length(
            slope, direction.slope(0, pull) + float(imbalance @ direction.step), size=scale
        )
        self._move(t * direction.change, t * direction.shift, t * direction.step)
        direction.accept(t)
        if last != t:
            self._respond()
        return bool(t * np.abs(move).max() > 4 * EPS * np.abs(p).max())

    def _move(self, change: Array, shift: Array, step: Array) -> None:
        self.alpha, self.fitted = self.alpha + change, self.fitted + shift
        self.theta = self.theta + step

    def _damping(self, imbalance: Array) -> Array:
        """It bounds the offsets' step where nothing is curved, and fades with the imbalance."""
        return (np.abs(imbalance) / 10 + 1e-3 * EPS * self.C.sum()) / self.form.loss.unit

    def _direction(
        self, wanted: Array, W: Array, curved: Array, damping: Array, totals: Array, floor: float
    ) -> Direction:
        form, basis, alpha = self.form, self.basis, self.alpha
        change = np.where(curved, 0, wanted)
        shift = self._times(change)
        W, own = W[curved], wanted[curved]

        def enough(x: Array, residual: Array) -> float:
            return max(floor, _FORCING * float(((own - x - W * residual) ** 2 / W).sum()))

        right = own / W - shift[curved], totals - basis @ (alpha + change)
        x, step = self.system.solve(form.rows[curved], W, basis[:, curved], damping, *right, enough)
        change[curved] = x
        shift += self._times(np.where(curved, change, 0))

        def slope(t: float, pull: Array) -> float:
            return float((alpha + t * change - pull) @ shift)

        return Direction(change, shift, step, slope)
