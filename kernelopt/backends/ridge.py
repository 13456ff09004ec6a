"""Solves any norm penalty with a solver for the squared norm.

Every convex h(r) has the same optimum as rho r^2 for some weight rho: the one where
2 rho r = h'(r), or where r meets the ball. This searches for it on a logarithmic scale, with warm
starts, and stops on the certificate of the real problem. For the squared norm there is nothing
to search for, and the same loop only tightens the solver until it is certified.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array
from kernelopt.certificate import Verdict
from kernelopt.form import Candidate, Form
from kernelopt.penalties.bound import RadialCost

_ROUNDS = 100
#: The solver aims for this share of the tolerance, as its own estimates are not exact.
_AIM = 0.8
#: Rounds in a row that may fail to improve the gap by a tenth.
_PATIENCE = 6
LARGEST_STEP = math.log(20)
#: The relative gap to which the ridge problem is solved while rho is still far off.
ROUGH = 3e-3


class RidgeSolver(ABC):
    """Minimises the losses plus rho a'Ka, for a rho that may change.

    Attributes:
        lowest: The least objective that it has reported since this was cleared, and the point.
        strayed: Whether the last objective that it reported was clearly above that.
        spent: Whether it has used up its share of the work, and should give way to the next.
    """

    run: Run
    lowest: tuple[float, Candidate] | None = None
    strayed = spent = float32 = False

    @abstractmethod
    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None: ...

    @abstractmethod
    def advance(self, tol: float) -> bool:
        """Works until its estimate of the relative gap is at most `tol`; False if it is stuck."""

    @abstractmethod
    def candidate(self) -> Candidate:
        """The current point. It may be asked for at any moment, after Ctrl-C."""

    @abstractmethod
    def correct(self, candidate: Candidate, fitted: Array) -> None:
        """Goes on from its last candidate, given the exact K @ coef."""

    @abstractmethod
    def reweigh(self, rho: float) -> None: ...

    @abstractmethod
    def tighten(self) -> bool:
        """Turns to more careful arithmetic, if it has any left."""

    def retarget(self, form: Form) -> None:
        """Goes on with this form, which differs from its own in the bounds of its limits alone."""
        assert form.limits is None

    def iterate(self) -> Candidate:
        """The current point, without any costly touches that `candidate` gives it."""
        return self.candidate()

    def interim(self) -> Candidate:
        """The most useful answer, if the solve is cut short now."""
        return self.candidate()

    def report(self, relative_gap: float, primal: float, dual: float) -> None:
        """Passes on estimates for the present rho, whose objectives may not be the problem's."""
        if math.isfinite(primal) and (self.lowest is None or primal < self.lowest[0]):
            self.lowest = primal, self.iterate()
        least = math.inf if self.lowest is None else self.lowest[0]
        self.strayed = not primal <= least + 0.01 * abs(least)
        own = self.run.form.cost.ridge is not None
        self.run.report(relative_gap, (primal, dual) if own else None)


def solve_by_ridge(run: Run, make: type[RidgeSolver]) -> str:
    cost = run.form.cost
    assert isinstance(cost, RadialCost)
    start = run.current_start()
    search = _WeightSearch(
        cost, cost.ridge or first_weight(run.form, run.gram.diagonal, cost, start)
    )
    fixed = cost.ridge is not None or not run.form.has_losses  # then f ignores the penalty
    solver = make(run, search.rho, start)
    run.latest = solver.interim
    target = _AIM * run.tol if fixed else max(ROUGH, run.tol)
    stall = StallCounter(_PATIENCE if fixed else 3 * _PATIENCE, factor=0.9)
    for _ in range(_ROUNDS):
        moving = solver.advance(target)
        candidate, lowest, solver.lowest = solver.candidate(), solver.lowest, None
        verdict = run.offer(candidate)
        if (solver.strayed or not moving) and lowest is not None and not run.certified:
            run.offer(lowest[1])
        if run.certified:
            return ""
        fitted = run.judge.times(candidate.coef)
        norm = math.sqrt(max(float(candidate.coef @ fitted), 0))
        if cost.ridge is None:
            search.offer_shortcuts(run, candidate, verdict, norm)
        if run.certified:
            return ""
        run.check_separable(verdict)
        run.check_time()
        if run.at_rounding_floor:
            return "it reached the level of rounding"
        if solver.spent:
            return "it was slow to converge"
        if not math.isfinite(norm):
            return "its steps overflowed"
        solver.correct(candidate, fitted)
        assert run.best is not None
        stall.see(run.best.certificate.gap + run.best.certificate.rounding)
        idle = stall.waited
        careful = (not moving or (idle and fixed)) and solver.tighten()
        if not (moving or careful) and (fixed or idle):
            return "it stopped making progress"
        if stall.stalled:
            break
        if fixed:
            target /= 4 if idle else 1.25
        else:
            step = search.step(norm)
            solver.reweigh(search.rho)
            wanted = min(
                ROUGH, 0.01 * step * min(1, 10 * step), 0.1 * run.best.certificate.relative_gap
            )
            target = max(wanted, 0.1 * run.tol) / 3 ** min(idle, 6)
    return "the gap stopped falling"


def first_weight(form: Form, diagonal: Array, cost: RadialCost, start: Candidate | None) -> float:
    """From the start if there is one, and otherwise from a norm that moves f by a few units."""
    if not form.has_losses:
        return 0.5
    if start is not None and start.coef.any():
        ratio = float(form.per_row(start.dual) @ start.coef) / float(start.coef @ start.coef)
        if ratio > 0:
            return ratio / 2
    typical = float(form.weights @ form.map.magnitude(diagonal)) or 1.0
    norm = min(3 * form.loss.unit * math.sqrt(form.weights.sum() / typical), cost.radius / 2)
    moderate = typical / (2 * len(form.rows) * form.loss.unit)  # C = 1, on standardised data
    return min(max(cost.slope(norm) / (2 * norm), moderate), 1e6 * moderate)


def _mismatch(cost: RadialCost, rho: float, norm: float) -> float:
    """It rises with log rho, and is 0 where the ridge problem's optimum is that of the real one."""
    if norm == 0:
        return LARGEST_STEP
    with np.errstate(divide="ignore"):
        ratio = np.divide(2 * rho * norm, max(cost.slope(norm), 0.0))
        return float(np.clip(np.log(min(ratio, cost.radius / norm)), -50, 50))


class _WeightSearch:
    """A secant search for the root of a mismatch that rises with log rho.

    Values come from inexact solves, so an old bracket may be wrong; it is only a safeguard, and
    widens again when the search presses against it.
    """

    def __init__(self, cost: RadialCost, rho: float) -> None:
        self.cost, self.rho = cost, rho
        self.previous: tuple[float, float] | None = None
        self.earlier: tuple[float, Array] | None = None
        self.low, self.high, self.slope = -math.inf, math.inf, 0.5

    def offer_shortcuts(
        self, run: Run, candidate: Candidate, verdict: Verdict, norm: float
    ) -> None:
        """Offers what the optimum would be in the cases where the search has no root to find."""
        cost, earlier, self.earlier = self.cost, self.earlier, (self.rho, candidate.dual)
        if norm == 0 or verdict.primal.objective == math.inf:
            return
        if not run.form.has_losses:  # the same f, with multipliers in proportion to the slope
            norm = math.sqrt(verdict.primal.square)
            run.offer_dual(
                verdict.primal, candidate.dual * cost.slope(norm) / (2 * self.rho * norm)
            )
        elif norm < cost.radius and cost.slope(norm) == 0 and earlier and earlier[0] > 5 * self.rho:
            # The ball seems inactive. Carry u on to rho = 0, and stretch a separating f to no loss.
            change = (candidate.dual - earlier[1]) * self.rho / (earlier[0] - self.rho)
            run.offer_dual(verdict.primal, candidate.dual + change)
            run.offer(Candidate(2 * candidate.coef, 2 * verdict.primal.offsets, 0 * change))

    def step(self, norm: float) -> float:
        """Moves rho, given the norm at its present value, and returns the size of the step."""
        x, found = math.log(self.rho), _mismatch(self.cost, self.rho, norm)
        if self.previous is not None and x != self.previous[0]:
            secant = (found - self.previous[1]) / (x - self.previous[0])
            self.slope = secant if secant > 1e-6 else self.slope / 4
        self.low, self.high = (x, self.high) if found < 0 else (self.low, x)
        goal = x + min(max(-found / self.slope, -LARGEST_STEP), LARGEST_STEP)
        if not self.low <= goal <= self.high:
            goal = (self.low + self.high) / 2
            if self.high - self.low < 0.3 * abs(found):  # too narrow for any true slope
                self.low, self.high = -math.inf, math.inf
        self.previous, self.rho = (x, found), math.exp(goal)
        return abs(goal - x)
