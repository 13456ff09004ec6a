"""L1 and elastic-net penalties on the coefficients, by a working set of kernel columns.

Proximal Newton steps solve the problem on the columns in hand. One kernel product then prices all
the others, those that would lower the objective come in, and unused ones go.
"""

import math

import numpy as np

from kernelopt.backends import work
from kernelopt.backends.newton.envelopes import envelope
from kernelopt.backends.newton.lasso import lasso_step
from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.validation import size_text
from kernelopt.form import Candidate
from kernelopt.numerics.cholesky import weighted_square
from kernelopt.penalties.bound import CoefficientCost

#: Rounds that may pass without halving the gap or doubling the support.
_PATIENCE = 60
_NEWTON_STEPS = 40
#: The fewest columns that a round may add.
_LEAST_GROWTH = 64
#: More columns than this would make each factorisation take many seconds.
_MOST_COLUMNS = 8000


class _Spent(Exception):
    """The working set has used up its share of the work."""


class _WorkingSet:
    """The columns in hand, with the offsets' basis as the first rows of `design`.

    Attributes:
        budget: The work that it may still do, in the units of `backends.work`.
        best: The point with the least objective so far, which is `least`.
    """

    def __init__(self, run: Run, cost: CoefficientCost, budget: float) -> None:
        form, start = run.form, run.current_start()
        self.run, self.form, self.cost, self.free = run, form, cost, form.offsets.count
        self.strip = run.gram.strip(form.rows)
        entries, terms = max(run.gram.spare_memory, 0) / 8, len(form.rows)
        # Room for the design twice over, and for four matrices of the Hessian's size.
        self.capacity = max(
            2, min(int((math.sqrt(terms**2 + 4 * entries) - terms) / 4), _MOST_COLUMNS)
        )
        self.unit = form.loss.unit / (float(np.abs(run.gram.diagonal).max()) or 1.0)
        self.envelope = envelope(
            form, None if start is None else start.dual, 1 / (terms * (cost.l1 + cost.l2))
        )
        start = start or form.zero()
        columns = np.argsort(-np.abs(start.coef))[
            : min(np.count_nonzero(start.coef), self.capacity // 2)
        ]
        self.state = columns, np.append(form.offsets.in_basis(start.offsets), start.coef[columns])
        self.design = np.vstack([form.offsets.basis, self.strip.block(columns)])
        self.dual, self.budget = start.dual, budget
        self.best, self.least = start, math.inf

    def candidate(self) -> Candidate:
        (columns, x), form = self.state, self.form
        coef = np.bincount(columns, x[self.free :], form.size).astype(float)
        return Candidate(coef, x[: self.free] @ form.offsets.change, self.dual)

    def penalty(self) -> float:
        return self.cost.value(self.state[1][self.free :])

    def _spend(self, amount: float) -> None:
        self.run.check_time()
        self.budget -= amount
        if self.budget < 0:
            raise _Spent

    def _factored(self, size: int) -> None:
        self._spend(work.STEP / 2 + 10 * len(self.design) ** 2 + (200 + size) * size**2)

    def height(self) -> float:
        """The objective above its floor, at the envelope's present point."""
        floor = self.form.loss.floor
        above = self.envelope.values() - (0 if floor is None else floor)
        return abs(float(self.form.weights @ above)) + self.penalty()

    def remember(self, p: Array) -> None:
        """Keeps the present point, whose predictions are p, if it is the best so far."""
        form = self.form
        priced = form.offsets.totals @ self.state[1][: self.free]
        objective = float(form.weights @ form.loss.value(p) + priced) + self.penalty()
        if objective < self.least:
            self.best, self.least = self.candidate(), objective

    def exchange(self, excess: Array, random: np.random.Generator) -> bool:
        """Swaps unused columns for ones whose pull exceeds l1; False if there is no room."""
        columns, x = self.state
        kept = np.append(np.ones(self.free, bool), x[self.free :] != 0)
        columns = columns[kept[self.free :]]
        excess[columns] = 0
        wanting = np.flatnonzero(excess > 0)
        room = min(self.capacity - len(columns), max(_LEAST_GROWTH, len(columns)))
        if len(wanting) > room:  # the very strongest are alike, so most are drawn by their strength
            keys = excess[wanting] ** 2 / random.exponential(size=len(wanting))
            keys[np.argsort(-excess[wanting])[: 1 + room // 8]] = np.inf
            wanting = wanting[np.argsort(-keys)[:room]]
        design = np.empty((kept.sum() + len(wanting), self.design.shape[1]))
        np.compress(kept, self.design, axis=0, out=design[: kept.sum()])
        self.strip.fill(wanting, design, np.arange(kept.sum(), len(design)))
        self.design = design
        self.state = np.append(columns, wanting), np.append(x[kept], np.zeros(len(wanting)))
        return room > 0

    def step(self) -> tuple[float, float]:
        """One proximal Newton step; returns what it was expected to gain, and its length."""
        form, smoothed, (columns, x) = self.form, self.envelope, self.state
        penalised = np.arange(len(x)) >= self.free
        l1, l2 = self.cost.l1 * penalised, 2 * self.cost.l2 * penalised
        prices = np.append(form.offsets.totals, np.zeros(len(columns)))
        p = x @ self.design
        u, W = form.weights * smoothed.respond(p), form.weights * smoothed.curvature()
        pull = self.design @ u - l2 * x - prices
        residual = np.where(
            x == 0, np.maximum(np.abs(pull) - l1, 0), np.abs(pull - l1 * np.sign(x))
        )
        # Damping that fades with the residual bounds the step where nothing is curved.
        damping = residual.max(initial=0) / (30 * max(np.abs(x).max(initial=0), self.unit))
        self._spend(2 * work.STEP + len(x) ** 2 * len(p))
        hessian, height = (
            weighted_square(self.design, W, self.run.gram.resources, self.run.check_time),
            self.height(),
        )
        hessian[np.diag_indices_from(hessian)] += l2 + damping + EPS * self.cost.l1 / self.unit
        goal = lasso_step(hessian, pull, x, l1, self._factored)
        change = goal - x
        move = change @ self.design

        def slope(t: float) -> float:
            point = x + t * change
            smooth = (l2 * point + prices) @ change - (
                form.weights * smoothed.respond(p + t * move)
            ) @ move
            signs = np.sign(np.where(goal == 0, x, point) if t else np.where(x == 0, change, x))
            return float(smooth + l1 @ (signs * change))

        expected = float(pull @ change - l1 @ (np.abs(goal) - np.abs(x)))
        at_zero = float(l1 @ (np.sign(np.where(x == 0, change, x)) * change) - pull @ change)
        t = step_length(slope, at_zero, size=height)
        self.state = columns, goal if t == 1 else x + t * change
        # The linearised pull meets the optimality conditions on these columns exactly.
        self.dual = u - W * move if t == 1 else form.weights * smoothed.respond(p + t * move)
        return expected, t


def solve_sparse(run: Run, cost: CoefficientCost, budget: float) -> str:
    """Gives up once its work exceeds `budget`, or when it stalls."""
    working = _WorkingSet(run, cost, budget)
    run.latest = working.candidate
    try:
        reason = _descend(run, working)
    except _Spent:
        reason = "it was slow to converge"
    for candidate in (working.candidate(), working.best):
        if not run.certified:
            run.offer(candidate)
    return reason


def _descend(run: Run, working: _WorkingSet) -> str:
    form, cost, smoothed, random = (
        run.form,
        working.cost,
        working.envelope,
        np.random.default_rng(0),
    )
    stall, gap, widest, target = StallCounter(_PATIENCE), math.inf, 1, run.tol
    while not stall.stalled:
        steps = 0
        while steps < _NEWTON_STEPS:
            (expected, length), steps = working.step(), steps + 1
            smoothed.respond(working.state[1] @ working.design)
            working.remember(smoothed.p)
            travel = float(form.weights @ smoothed.travel())
            if length == 0 or (length == 1 and expected <= max(0.3 * travel, 1e-3 * gap)):
                break
        excess = np.zeros(form.size)
        excess[form.used_rows] = (
            np.abs(run.gram.times(form.per_row(working.dual)))[form.used_rows] - cost.l1
        )
        scale = working.height()
        pricing, smoothing = (
            _pricing_gap(working, excess, scale),
            float(form.weights @ smoothed.mismatch()),
        )
        gap = pricing + smoothing + max(expected, 0)
        run.report(gap / scale if scale else math.inf)
        if gap <= target * scale or stall.waited % 10 == 9:
            verdict = run.offer(working.candidate())
            if run.certified:
                return ""
            run.check_separable(verdict)
        columns: Index = working.state[0]
        stall.see(gap)
        if len(columns) > 2 * widest:
            widest, stall.waited = len(columns), 0
        if not working.exchange(excess, random) and pricing > smoothing:
            return (
                f"the model needs more than {working.capacity:,} columns, the most for "
                f"{size_text(run.gram.resources.memory)} of memory; raise lam, l1_ratio or memory"
            )
        if pricing <= 3 * smoothing:  # otherwise the missing columns matter more
            smoothed.recentre(stiffen=steps < _NEWTON_STEPS // 2)
    return "the gap stopped falling"


def _pricing_gap(working: _WorkingSet, excess: Array, scale: float) -> float:
    """The part of the gap that is due to columns whose pull is not what it should be."""
    cost, (columns, x) = working.cost, working.state
    if cost.l2 == 0:
        overshoot = min(max(float(excess.max()), 0) / cost.l1, 1.0)
        return min(scale, overshoot * working.penalty() + overshoot**2 * scale)
    wanted = np.maximum(excess, 0) / (2 * cost.l2)
    wanted[columns] -= np.abs(x[working.free :])
    return cost.l2 * float(wanted @ wanted)
