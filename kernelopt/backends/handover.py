"""Takes a run to its goal: each backend in turn, until one is done."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from kernelopt.backends import BACKENDS, preference
from kernelopt.backends.centring import Centred
from kernelopt.backends.diagnosis import diagnosis
from kernelopt.backends.general.turns import take_turns
from kernelopt.backends.learned import learn_weights
from kernelopt.backends.newton.interior import fits_interior, solve_by_interior
from kernelopt.backends.polish import offer_closest, polish
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.run import Goal, Run, Stop
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.certificate import Judge
from kernelopt.certificate.learned import LearnedJudge
from kernelopt.form import Candidate
from kernelopt.gram.joint import grams_of, sources_of
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import Problem
from kernelopt.modelling.ranges import (
    require_kernel_range,
    require_squarable,
    require_weight_range,
)
from kernelopt.result import Status
from kernelopt.runtime.clock import Clock, checking, go_on
from kernelopt.runtime.resources import single_threaded_blas

#: On this many terms the interior-point method takes about a second.
_FEW_TERMS = 500


def reach_goal(problem: Problem | Minimize, run: Run, backend: str) -> str:
    """Returns why the best point is not certified, if it is not."""
    if isinstance(run.judge, LearnedJudge) or run.form.is_general:
        return _as_it_stands(run, backend)
    _check_ranges(run)
    centred = None if run.certified else Centred.of(problem, run)
    if centred is None:
        cause = _take_turns(run, backend)
        _polish_if_wanted(run, backend)
    else:
        run.latest = centred.candidate
        cause = _take_turns(centred.run, backend) or (
            "The problem was solved on centred features, but they lie so far from zero that "
            "rounding the model to float64 costs more than tol. Subtract the mean of each column."
        )
        _polish_if_wanted(centred.run, backend)  # far from zero, SMO would only chase rounding
        centred.carry_over()
        run.wind_up()
    return cause


def _as_it_stands(run: Run, backend: str) -> str:
    """With no centring and no polish."""
    if isinstance(run.judge, LearnedJudge) and not run.judge.is_fixed:
        return learn_weights(run, lambda inner: _as_it_stands(inner, backend))
    _check_ranges(run)
    return (_take_general_turns if run.form.is_general else _take_turns)(run, backend)


def preparation_check(clock: Clock, start: Candidate | None) -> Callable[[], None]:
    """What may stop a kernel's fit and check. Judging a warm start needs both, so nothing does."""
    return go_on if start is not None and start.coef.any() else clock.check_preparation


def _polish_if_wanted(run: Run, backend: str) -> None:
    run.wind_up()
    if run.wants_polish and run.certified and not run.settled and backend == "auto":
        polish(run)


def _take_turns(run: Run, backend: str) -> str:
    names, goal, ridge = _usable(run, backend), run.goal, run.form.cost.ridge
    name, reasons, tol = next(names), [], run.tol
    run.backend = name
    with checking(preparation_check(run.clock, run.start)):
        run.judge.check_kernel()
    _check_bounded(run)
    if run.start is not None and run.clock.time_limit is not None:
        run.offer(run.start)  # there may be no time for it at the end
    if run.form.cost.may_vanish:
        run.offer_zero()
    if goal.violation is not None:
        from kernelopt.backends.smo.violation import SMALL_GAP, meet_violation

        meet_violation(run, goal.violation * goal.unit)
        if not run.settled:
            run.aim_for(min(tol, SMALL_GAP))
    elif goal.aim is not None and ridge is not None and not run.certified:
        offer_closest(run, ridge, goal.aim)
    if run.settled or run.certified:
        return ""
    while name and not _is_over(run, name):
        run.check_time()
        successor = next(names, "")
        run.backend, run.has_successor = name, bool(successor)
        with contextlib.nullcontext() if name in ("primal", "dual") else single_threaded_blas():
            reasons.append(f"{name}: {_turn(run, name)}")
        if not run.certified:
            run.offer_zero()
        name = successor
    run.wind_up()
    if tol != run.tol:
        run.aim_for(tol)
    return "" if run.certified else diagnosis(run, backend, reasons)


def _take_general_turns(run: Run, backend: str) -> str:
    names = _usable(run, backend)
    run.backend = first = next(names)
    with checking(preparation_check(run.clock, run.start)):
        run.judge.check_kernel()
    reasons = take_turns(
        run, itertools.chain([first], names), lambda name: BACKENDS[name].solve(run)
    )
    return "" if run.certified else diagnosis(run, backend, reasons)


def _is_over(run: Run, successor: str) -> bool:
    """Rounding that swamps SMO's bound says nothing of its model, which `newton` may far outdo."""
    hopeful = run.backend == "smo" and successor == "newton" and run.is_poor
    return run.certified or (run.at_rounding_floor and not hopeful)


def _turn(run: Run, name: str) -> str:
    """A margin that the others cannot tell from none may be clear to the interior-point method.

    Its steps do not depend on the columns' units, and it can work from K in double-double.
    """
    try:
        return BACKENDS[name].solve(run)
    except Stop as stop:
        quick = run.gram.features is not None or len(run.form.rows) <= _FEW_TERMS
        if stop.status != Status.INFEASIBLE or not (quick and fits_interior(run)):
            raise
        run.backend = "newton"
        with single_threaded_blas():
            reason = solve_by_interior(run)
        if not run.is_feasible:
            raise
        return reason


def _usable(run: Run, backend: str) -> Iterator[str]:
    """The backends to try. Each is asked only when it is needed, as cvxpy takes time to answer."""
    names, objections = preference(run) if backend == "auto" else [backend], {}
    for name in names:
        if (objection := BACKENDS[name].objection(run)) is None:
            yield name
        else:
            objections[name] = objection
    if len(objections) < len(names):
        return
    reasons = " ".join(
        f"Backend {name!r} cannot take this problem: {why}." for name, why in objections.items()
    )
    if backend != "auto":
        reasons += " backend='auto' picks one that can."
    too_large = isinstance(objections[names[0]], TooLargeError)
    raise (TooLargeError if too_large else InputError)(reasons)


def _check_ranges(run: Run) -> None:
    """A tiny kernel gives f = 0, which is right unless the model takes its scale from it."""
    form, gram = run.form, run.gram
    for source, own in zip(sources_of(run.judge.source), grams_of(gram), strict=True):
        require_kernel_range(source.kernel, own.diagonal, tiny=run.is_scale_free)
    if run.is_scale_free and gram.features is not None:  # k(x, x) may have underflowed to 0
        require_squarable(gram.features, "X")
    for cost, span in form.costs:
        if cost.ridge and form.has_losses:
            require_weight_range(cost.ridge / float(form.weights.sum()), gram.diagonal[span])


def _check_bounded(run: Run) -> None:
    """With no feasible dual point, the offsets alone take the objective down without end."""
    form = run.form
    if form.loss.floor is None and feasible_dual(form, np.zeros(len(form.rows))) is None:
        raise Stop(
            Status.UNBOUNDED,
            "The problem is unbounded: the loss falls without limit as the unpenalised terms "
            "grow. Use fit_intercept=False, or a loss that is bounded below.",
        )


def solved_dual(judge: Judge) -> Array:
    """The best dual point that the two likeliest backends find without much patience."""
    run = Run(judge, Goal(judge.tol), Clock())
    run.has_successor = True
    run.offer_zero()
    with contextlib.suppress(Stop):
        for name in preference(run)[:2]:
            if not run.certified and BACKENDS[name].objection(run) is None:
                BACKENDS[name].solve(run)
    assert run.best is not None
    return judge.form.weights * run.best.dual.v
