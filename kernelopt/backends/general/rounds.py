"""Drives a ridge solver on a general form. Between rounds the margins and the weights move."""

import math

import numpy as np

from kernelopt.backends.general.view import RidgeView
from kernelopt.backends.general.weights import WeightSearch
from kernelopt.backends.ridge import ROUGH, RidgeSolver
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array
from kernelopt.form import Candidate

_ROUNDS = 100
#: The solver aims for this share of `tol`, or less where the margins take their part.
_AIM, _AIM_WITH_LIMITS = 0.8, 0.5
#: Rounds in a row that may fail to improve the gap by a tenth; and while weights are sought.
_PATIENCE, _SEARCH_PATIENCE = 4, 15


def solve_in_rounds(run: Run, make: type[RidgeSolver]) -> str:
    assert run.aim is not None
    start, has_limits = run.current_start(), run.form.limits is not None
    search = WeightSearch(run, start)
    fixed, final = len(search.free) == 0, (_AIM_WITH_LIMITS if has_limits else _AIM) * run.tol
    target = final if fixed else max(ROUGH, final)
    view, solver = _begin(run, make, search.rhos, start)
    stall = StallCounter(_PATIENCE if fixed else _SEARCH_PATIENCE, factor=0.9)
    for _ in range(_ROUNDS):
        moving = solver.advance(target)
        own, solver.lowest = solver.candidate(), None
        candidate = view.outward(own)
        run.aim.projects = target <= 10 * run.tol or not moving
        try:
            fitted = view.times(own.coef)
            verdict = run.offer(candidate)
        finally:
            run.aim.projects = True
        if run.certified:
            return ""
        run.check_time()
        if run.at_rounding_floor:
            return "it reached the level of rounding"
        if solver.spent:
            return "it was slow to converge"
        if not np.isfinite(fitted).all():
            return "its steps overflowed"
        gap = _relative_gap(run, candidate, view.of_rows * fitted, verdict.dual.objective)
        stall.see(gap)
        idle = stall.waited
        careful = (not moving or (idle and fixed)) and solver.tighten()
        if not (moving or careful) and (fixed or idle > 1):
            return "it stopped making progress"
        if stall.stalled:
            break
        if fixed:
            solver.correct(own, fitted)
            view.retarget()
            solver.retarget(view.form)
            target = min(final, target / (4 if idle else 2))
            continue
        squares = [own.coef[span] @ fitted[span] for _, span in run.form.costs]
        norms = np.sqrt(np.maximum(squares, 0) * search.rhos.min() / search.rhos)
        step, was_careful = search.step(norms), careful or not solver.float32
        view, solver = _begin(run, make, search.rhos, candidate)
        if was_careful:
            solver.tighten()
        wanted = min(ROUGH, 0.01 * step * min(1, 10 * step), 0.1 * gap)
        target = max(wanted, 0.05 * run.tol) / 3 ** min(idle, 6)
    return "the gap stopped falling"


def _begin(
    run: Run, make: type[RidgeSolver], rhos: Array, start: Candidate | None
) -> tuple[RidgeView, RidgeSolver]:
    view = RidgeView(run, rhos)
    solver = make(view, view.rho, start and view.inward(start))
    run.latest = lambda: view.outward(solver.interim())
    return view, solver


def _relative_gap(run: Run, candidate: Candidate, fitted: Array, lower: float) -> float:
    """An estimate that is finite for a model that violates its constraints too."""
    assert run.aim is not None
    form, height = run.judge.form, run.aim.height
    gap = abs(height - lower) if lower > -math.inf else abs(height)
    if form.limits:
        span, (least, most) = form.limit_span, form.blocks[-1].targets.T
        p = form.predictions(fitted, candidate.offsets)[span]
        gap += float(np.abs(candidate.dual[span]) @ np.abs(p - np.clip(p, least, most)))
    return gap / abs(height) if 0 < abs(height) < math.inf else 1.0


def prefer_zero_functions(run: Run) -> None:
    """A function that has all but vanished becomes exactly 0, if the model stays certified."""
    for m, (cost, span) in enumerate(run.judge.form.costs):
        assert run.best is not None
        best = run.best_candidate()
        pull = math.sqrt(
            max(np.broadcast_to(run.best.dual.square.value, len(run.form.costs))[m], 0)
        )
        if cost.may_vanish and best.coef[span].any() and pull < 0.999 * cost.slope(0.0):
            best.coef[span] = 0
            if (verdict := run.assess(best)).certificate.certified:
                run.best = verdict
