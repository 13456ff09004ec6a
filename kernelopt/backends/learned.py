"""Learns a kernel's weights. At any weights the problem is an ordinary one, for any backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernelopt.backends.general.aim import Aim
from kernelopt.backends.ridge import ROUGH, first_weight
from kernelopt.backends.run import Goal, Run, Stop
from kernelopt.backends.weights.response import Optimum
from kernelopt.backends.weights.search import NEAR, Forecast, WeightSearch, next_accuracy
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array
from kernelopt.certificate.learned import LearnedJudge
from kernelopt.form import Candidate
from kernelopt.numerics.norms import norm
from kernelopt.penalties import SquaredNorm
from kernelopt.penalties.bound import RadialCost
from kernelopt.penalties.separate import Group
from kernelopt.result import Status
from kernelopt.runtime.resources import single_threaded_blas

_ROUNDS = 100
#: Rounds in a row that may fail to improve the gap by a tenth.
_PATIENCE = 12
#: Weights below this share of the largest are tried as 0, once the model is certified.
_SMALL = 1e-2
#: A step is taken back if it raises the objective by this multiple of the allowed gap. To take back
#: smaller ones would jam the search at a kink.
_RISE = 10.0
#: A penalty of this many times the losses leaves them no say.
_HEAVY = 1e4


@dataclass(frozen=True, kw_only=True)
class WeightedStart(Candidate):
    """A start whose coefficients go with these weights of a `Learned` kernel."""

    kernel_weights: Array


def learn_weights(run: Run, solve: Callable[[Run], str]) -> str:
    """Returns why the best point is not certified, if it is not.

    Args:
        solve: Takes the run of an ordinary problem to its goal, or says why not.
    """
    assert isinstance(run.judge, LearnedJudge)
    start, run.start, kernel = run.start, None, run.judge.whole.kernel
    weights, count = run.judge.weights, len(run.judge.weights)
    target, stall = (
        max(ROUGH, run.tol) if count > 1 else run.tol,
        StallCounter(_PATIENCE, factor=0.9),
    )
    if isinstance(start, WeightedStart) and len(start.kernel_weights) == count:
        weights = start.kernel_weights / norm(start.kernel_weights, kernel.p)
        _move_to(run, run.judge.at(weights))
        if run.offer(start).certificate.certified:
            return ""
    search = WeightSearch(weights, np.zeros(0), np.arange(count), cautious=run.form.has_constraints)
    failures, is_last, retreat = 0, False, _Retreat(run, solve)
    lowest: tuple[Run, LearnedJudge] | None = None
    for _ in range(_ROUNDS):
        try:
            inner, cause = _solve_at(run, weights, start, target, solve)
        except Stop as stop:
            if stop.status != Status.INFEASIBLE or (other := retreat.away_from(weights)) is None:
                raise
            weights, start = other, None
            continue
        if inner.is_feasible:
            retreat.feasible = weights
        elif (other := retreat.away_from(weights)) is not None and (failures := failures + 1) < 3:
            weights, start = other, None
            continue
        failures = 0 if inner.certified else failures + 1
        if is_last or (run.certified and (kernel.p > 1 or not _has_small(weights))):
            break
        assert run.best is not None
        if not run.certified:
            run.check_time()
            stall.see(run.best.certificate.gap)
        if failures > 2 or count == 1 or not inner.is_feasible:
            return cause
        if lowest and _rise(lowest[0], inner) > _RISE * run.best.allowed:
            inner, weights = lowest[0], _move_to(run, lowest[1]).weights
            search.retract()
        lowest = inner, run.judge
        with single_threaded_blas():
            forecast, start = _step(run, inner, search, target)
            scale = run.best.allowed / run.tol
            if forecast.is_short and forecast.size <= NEAR * run.tol * scale and not run.certified:
                run.offer_dual(run.best.primal, start.dual, start.multipliers)
        before, weights = weights, search.thetas / norm(search.thetas, kernel.p)
        # One more round is worth it, if that leaves a kernel out.
        if (is_last := run.certified) and not ((weights == 0) & (before > 0)).any():
            break
        if stall.stalled or run.at_rounding_floor:
            break
        target = next_accuracy(forecast, scale, run.best.certificate.relative_gap, run.tol)
        target /= 3 ** min(stall.waited, 3)
    run.wind_up()
    stalled = (
        "The kernels' weights stopped improving. Centre and scale the features, or use a larger "
        "tol, a larger p or fewer kernels."
    )
    return "" if run.certified else cause or stalled


class _Retreat:
    """Constraints that no model meets at some weights may well be met at others.

    Attributes:
        feasible: The last weights at which they were. Such weights are a convex set.
    """

    def __init__(self, run: Run, solve: Callable[[Run], str]) -> None:
        assert isinstance(run.judge, LearnedJudge)
        self.run, self.solve, self.whole = run, solve, run.judge.whole
        self.feasible: Array | None = None
        self._radius, self._has_searched = run.form.costs[0][0].radius, False

    def away_from(self, weights: Array) -> Array | None:
        """Weights to try instead, or None if no others can do better."""
        if self.feasible is not None:
            weights = weights + self.feasible
        elif self._radius < math.inf and not self._has_searched:
            weights, self._has_searched = self._of_least_norm(), True
        elif self._radius == math.inf and weights.min() < _SMALL * weights.max():
            weights = np.ones(len(weights))  # all positive weights span the same functions
        else:
            return None
        return weights / norm(weights, self.whole.kernel.p)

    def _of_least_norm(self) -> Array:
        """Those under a penalty that outweighs the losses. If any fit into the ball, these do."""
        run, form = self.run, self.run.form
        with np.errstate(all="ignore"):
            losses = np.abs(form.loss.value(np.zeros(len(form.weights))))
        height = float(form.weights @ np.nan_to_num(losses, posinf=0)) or 1.0
        cost = RadialCost(SquaredNorm(), _HEAVY * height / self._radius**2)
        judge = LearnedJudge(replace(form, cost=cost), self.whole, run.tol)
        goal = Goal(run.tol, disposable=run.goal.disposable)
        own = Run(judge, goal, run.clock, solver=run.solver, batched=run.batched)
        learn_weights(own, self.solve)
        weights = None if own.best is None else own.best.primal.product.kernel_weights
        return judge.weights if weights is None else weights


def _rise(old: Run, new: Run) -> float:
    """At least how much higher the optimum is at the new weights."""
    assert new.best is not None
    assert old.best is not None
    return new.best.dual.objective - old.best.primal.objective


def _has_small(weights: Array) -> bool:
    return bool((weights[weights > 0] < _SMALL * weights.max()).any())


def _move_to(run: Run, judge: LearnedJudge) -> LearnedJudge:
    """From now on the run takes candidates to have this judge's weights."""
    run.judge, judge.form = judge, run.form
    run.gram, run.aim = judge.gram, run.aim and Aim(judge, judge.gram)
    return judge


def _solve_at(
    run: Run, weights: Array, start: Candidate | None, tol: float, solve: Callable[[Run], str]
) -> tuple[Run, str]:
    """Solves the ordinary problem, and judges its answer for the real one."""
    assert isinstance(run.judge, LearnedJudge)
    judge = _move_to(run, run.judge.at(weights))
    inner = Run(
        judge.fixed(tol),
        Goal(tol, disposable=run.goal.disposable),
        run.clock,
        start,
        solver=run.solver,
        batched=run.batched,
    )
    run.latest = lambda: _latest(inner)
    cause, was_certified = solve(inner), run.certified
    assert inner.best is not None
    run.latest, run.backend, found = None, inner.best_backend, inner.best_candidate()
    run.form = judge.form = inner.judge.form  # which may have found limits that leave no room
    with single_threaded_blas():
        if not was_certified:
            run.offer_dual(inner.best.primal, found.dual, found.multipliers)
        elif (
            run.best
            and (last := judge.compare(inner.best.primal, run.best.dual)).certificate.certified
        ):
            run.best = last
    return inner, cause


def _latest(inner: Run) -> Candidate:
    if inner.latest is not None:
        return inner.latest()
    return inner.best_candidate() if inner.best else inner.start or inner.form.zero()


@np.errstate(all="ignore")
def _step(
    run: Run, inner: Run, search: WeightSearch, accuracy: float
) -> tuple[Forecast, Candidate]:
    """Moves the search's weights. It has theta = s w, where the coefficients are s A'u."""
    assert isinstance(run.judge, LearnedJudge)
    assert inner.best is not None
    judge, found, ((cost, _),) = run.judge, inner.best_candidate(), run.form.costs
    form, kernel = run.form.priced(found.multipliers), judge.whole.kernel
    # As the judge has scaled it, so that its products serve again.
    counted, total = form.per_row(run.form.counts * inner.best.dual.v), float(form.total)
    pulls = np.array([form.map.apply(each) for each in judge.values(counted)]) / total
    z = np.sqrt(np.maximum(pulls @ found.dual, 0))
    s = math.sqrt(max(inner.best.primal.square, 0) / (float(judge.weights @ z**2) or math.inf))
    if cost.ridge or not s:
        s = 0.5 / (cost.ridge or first_weight(form, judge.gram.diagonal, cost, None))
    search.thetas, none = s * judge.weights, np.zeros(0)
    gram = inner.gram if inner.aim is None else inner.aim.terms
    at = Optimum(form, gram, s, found.dual, none, inner.best.primal.predictions, pulls, accuracy)
    group = Group(cost, search.free, np.ones(len(z)), kernel._q)
    forecast = search.step(at, [group], search.thetas * z, none, none, run.check_time)
    s = s if cost.ridge else norm(search.thetas, kernel.p)
    coef, offsets = s * form.per_row(forecast.dual), found.offsets + forecast.offsets
    return forecast, replace(found, coef=coef, offsets=offsets, dual=forecast.dual)
