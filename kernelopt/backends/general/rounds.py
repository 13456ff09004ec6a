"""Drives a ridge solver on a general form. Between rounds the margins and the weights move."""

import math

import numpy as np

from kernelopt.backends.general.caps import Mixture, check_prices, levels_of
from kernelopt.backends.general.kernel_conflicts import out_of_reach
from kernelopt.backends.general.view import RidgeView
from kernelopt.backends.ridge import ROUGH, RidgeSolver, first_weight
from kernelopt.backends.run import Run
from kernelopt.backends.weights.response import Optimum
from kernelopt.backends.weights.search import (
    NEAR,
    Forecast,
    WeightSearch,
    free_members,
    next_accuracy,
)
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array
from kernelopt.certificate import Verdict
from kernelopt.form import Candidate
from kernelopt.numerics.ball import Ball
from kernelopt.penalties.separate import terms_of

_ROUNDS = 100
#: The solver aims for this share of `tol`, or less where the margins take their part.
_AIM, _AIM_WITH_LIMITS = 0.8, 0.5
#: Rounds in a row that may fail to improve the gap by a tenth; and while weights are sought.
_PATIENCE, _SEARCH_PATIENCE = 4, 15


def solve_in_rounds(run: Run, make: type[RidgeSolver]) -> str:
    assert run.aim is not None
    start, form = run.current_start(), run.judge.form
    search, mixture = _first_weights(run, start), Mixture(run)
    search.multipliers.guard = mixture.guard
    fixed = len(search.free) == 0 and not form.caps
    final = (_AIM_WITH_LIMITS if form.limits else _AIM) * run.tol
    target = final if fixed else max(ROUGH, final)
    view, solver = _begin(run, make, search, start)
    stall = StallCounter(_PATIENCE if fixed else _SEARCH_PATIENCE, factor=0.9)
    for _ in range(_ROUNDS):
        moving = solver.advance(target)
        own, solver.lowest = solver.candidate(), None
        candidate = view.outward(own)
        run.aim.projects = target <= 10 * run.tol or not moving
        try:
            fitted = run.judge.times(candidate.coef)
            verdict = run.offer(candidate)
        finally:
            run.aim.projects = True
        if run.certified:
            return ""
        check_prices(run, verdict, out_of_reach(run))
        run.check_time()
        if run.at_rounding_floor:
            return "it reached the level of rounding"
        if solver.spent:
            return "it was slow to converge"
        if not np.isfinite(fitted).all():
            return "its steps overflowed"
        p = form.predictions(fitted, candidate.offsets)
        gap = _relative_gap(run, candidate, p, verdict)
        stall.see(gap)
        idle = stall.waited
        careful = (not moving or (idle and fixed)) and solver.tighten()
        if not (moving or careful) and (fixed or idle > 1):
            return "it stopped making progress"
        if stall.stalled:
            break
        if fixed:
            solver.correct(own, view.of_values(fitted))
            view.retarget()
            solver.retarget(view.form)
            target = min(final, target / (4 if idle else 2))
            continue
        if form.caps:
            mixture.add(verdict.primal)
        forecast = _step(run, search, candidate, fitted, p, target)
        coef = search.thetas[form.owners] * form.per_row(forecast.dual)
        start = Candidate(
            coef, candidate.offsets + forecast.offsets, forecast.dual, search.multipliers.values
        )
        is_near = forecast.size <= NEAR * run.tol * abs(run.aim.height)
        if is_near and forecast.is_short:
            run.offer_dual(verdict.primal, start.dual, start.multipliers)
        if not run.certified and (mixed := mixture.candidate(candidate)):
            promised = mixture.shares @ mixture.heights - run.best.dual.objective  # type: ignore[union-attr]
            if promised <= run.tol * abs(run.aim.height) or not run.is_feasible:
                run.offer(mixed)
        if run.certified:
            return ""
        was_careful = careful or not solver.float32
        view, solver = _begin(run, make, search, start)
        if was_careful:
            solver.tighten()
        target = next_accuracy(forecast, abs(run.aim.height), gap, run.tol) / 3 ** min(idle, 6)
    return "the gap stopped falling"


def _first_weights(run: Run, start: Candidate | None) -> WeightSearch:
    form, terms = run.judge.form, terms_of(run.judge.form.cost)
    free, thetas = free_members(terms), []
    for m, (part, (_, span)) in enumerate(zip(form.by_function(), form.costs, strict=True)):
        cost = next(term.cost for term in terms if m in term.members)
        own = start and Candidate(start.coef[span], start.offsets, start.dual)
        rho = first_weight(part, run.gram.diagonal[span], cost, own) if m in free else cost.ridge
        has_vanished = m in free and start and own and start.coef.any() and not own.coef.any()
        thetas.append(0.0 if has_vanished and not form.has_constraints else 0.5 / (rho or 1.0))
    multipliers = form.multipliers(() if start is None else start.multipliers)
    multipliers = np.where(multipliers > 1e-30, multipliers, 1.0)
    return WeightSearch(np.array(thetas), multipliers, free, cautious=form.has_constraints)


def _begin(
    run: Run, make: type[RidgeSolver], search: WeightSearch, start: Candidate | None
) -> tuple[RidgeView, RidgeSolver]:
    view = RidgeView(run, search.thetas, search.multipliers.values)
    solver = make(view, view.rho, start and view.inward(start))
    run.latest = lambda: view.outward(solver.interim())
    return view, solver


@np.errstate(all="ignore")
def _step(
    run: Run, search: WeightSearch, found: Candidate, fitted: Array, p: Array, accuracy: float
) -> Forecast:
    assert run.aim is not None
    form, thetas = run.aim.form, search.thetas
    pulls = np.zeros((len(search.free), len(p)))
    if len(search.free):
        values = run.judge.times(form.per_row(found.dual))
        pulls[:] = [form.map.apply(values * (form.owners == m)) for m in search.free]
    gram = run.aim.terms.scaled(np.ones(len(p)), np.sqrt(thetas))
    norms = np.sqrt(np.maximum(np.bincount(form.owners, found.coef * fitted), 0))
    at = Optimum(form, gram, 1.0, found.dual, found.multipliers, p, pulls, accuracy)
    heights = form.loss.enclose(Ball(p)) if form.caps else Ball(0.0)
    risks = np.array([form.mean(heights, cap.span).value for cap in form.caps])
    return search.step(at, terms_of(form.cost), norms, risks, levels_of(form), run.check_time)


def _relative_gap(run: Run, candidate: Candidate, p: Array, verdict: Verdict) -> float:
    """An estimate that is finite for a model that violates its constraints too."""
    assert run.aim is not None
    form, height, lower = run.judge.form, run.aim.height, verdict.dual.objective
    gap = abs(height - lower) if lower > -math.inf else abs(height)
    if form.limits:
        span, (least, most) = form.limit_span, form.blocks[-1].targets.T
        gap += float(np.abs(candidate.dual[span]) @ np.abs(p[span] - np.clip(p[span], least, most)))
    gap += float(candidate.multipliers @ np.maximum(verdict.primal.risks - levels_of(form), 0))
    return gap / abs(height) if 0 < abs(height) < math.inf else 1.0


def prefer_zero_functions(run: Run) -> None:
    """Functions that have all but vanished become exactly 0, if the model stays certified.

    A function that the optimum needs has a z that is at least h's slope in its norm at 0.
    """
    assert run.best is not None
    form, r = run.judge.form, np.atleast_1d(run.best.primal.norms)
    z, slopes = np.sqrt(np.maximum(np.atleast_1d(run.best.dual.square.value), 0)), 0 * r
    z, suspects = np.broadcast_to(z, len(r)), []
    for term in terms_of(form.cost):
        if len(term.members) == 1:
            slopes[term.members] += term.cost.slope(0.0) if term.cost.may_vanish else 0.0
        elif term.q == 1:
            slope = term.cost.slope(term.norm(r))
            is_held = term.norm(r) > 0.999 * term.cost.radius
            slopes[term.members] += term.scales * (
                max(slope, term.dual_norm(z)) if is_held else slope
            )
        if len(term.members) > 1 and term.dual_norm(z) < 0.999 * term.cost.slope(0.0):
            suspects.append(term.members)
    weak = np.flatnonzero(z < 0.999 * slopes)
    for members in (*suspects, weak, *weak[:, None]):
        best, rows = run.best_candidate(), np.isin(form.owners, members)
        if best.coef[rows].any():
            best.coef[rows] = 0
            if (verdict := run.assess(best)).certificate.certified:
                run.best = verdict
