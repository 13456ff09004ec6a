"""Takes a run to its goal: each backend in turn, until one is done."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from kernelopt.backends import BACKENDS, preference
from kernelopt.backends.centring import Centred
from kernelopt.backends.diagnosis import diagnosis
from kernelopt.backends.polish import offer_closest, polish
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.run import Goal, Run, Stop
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.certificate import Judge
from kernelopt.form import Candidate
from kernelopt.modelling.problem import Problem
from kernelopt.result import Status
from kernelopt.runtime.clock import Clock, checking, go_on
from kernelopt.runtime.resources import single_threaded_blas


def reach_goal(problem: Problem, run: Run, backend: str) -> str:
    """Returns why the best point is not certified, if it is not."""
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


def preparation_check(clock: Clock, start: Candidate | None) -> Callable[[], None]:
    """What may stop a kernel's fit and check. Judging a warm start needs both, so nothing does."""
    return go_on if start is not None and start.coef.any() else clock.check_preparation


def _polish_if_wanted(run: Run, backend: str) -> None:
    run.wind_up()
    if run.wants_polish and run.certified and not run.settled and backend == "auto":
        polish(run)


def _take_turns(run: Run, backend: str) -> str:
    names, goal, ridge = _usable(run, backend), run.goal, run.form.cost.ridge
    name, reasons = next(names), []
    run.backend = name
    with checking(preparation_check(run.clock, run.start)):
        run.judge.check_kernel()
    _check_bounded(run)
    if run.form.cost.may_vanish:
        run.offer_zero()
    if goal.violation is not None:
        from kernelopt.backends.smo.violation import meet_violation

        meet_violation(run, goal.violation * goal.unit)
    elif goal.aim is not None and ridge is not None and not run.certified:
        offer_closest(run, ridge, goal.aim)
    if run.settled or run.certified:
        return ""
    while name and not (run.certified or run.at_rounding_floor):
        run.check_time()
        successor = next(names, "")
        run.backend, run.has_successor = name, bool(successor)
        with contextlib.nullcontext() if name in ("primal", "dual") else single_threaded_blas():
            reasons.append(f"{name}: {BACKENDS[name].solve(run)}")
        if not run.certified:
            run.offer_zero()
        name = successor
    run.wind_up()
    return "" if run.certified else diagnosis(run, backend, reasons)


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
