"""Each backend in turn on a general form, and between them the search for why one has failed."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from kernelopt.backends.general.caps import check_floors, check_prices
from kernelopt.backends.general.conflicts import check_values
from kernelopt.backends.general.kernel_conflicts import (
    AT_LAST,
    MANY_TERMS,
    KernelConflict,
    out_of_reach,
)
from kernelopt.backends.general.rays import find_ray
from kernelopt.backends.general.rounds import prefer_zero_functions
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.run import Run
from kernelopt.runtime.resources import single_threaded_blas


def take_turns(run: Run, names: Iterator[str], turn: Callable[[str], str]) -> list[str]:
    """Returns why each backend gave up. Raises `Stop` if the problem has no optimum."""
    form, name, reasons = run.form, next(names), []
    check_floors(run)
    if form.limits:
        check_values(run)
    if run.start is not None:
        run.offer(run.start)
    if not run.certified:
        run.offer_zero()
    conflict, has_looked = None, False
    no_dual = form.runaway or feasible_dual(form, np.zeros(len(form.weights))) is None
    if no_dual or (len(form.weights) > MANY_TERMS and not _seems_feasible(run)):
        conflict, has_looked = _look_for_cause(run), True
    while name and not (run.certified or run.at_rounding_floor):
        run.check_time()
        successor = next(names, "")
        run.backend, run.has_successor = name, bool(successor)
        for is_first in (True, False):
            with contextlib.nullcontext() if name in ("primal", "dual") else single_threaded_blas():
                reason = turn(name)
            if run.certified or has_looked or not is_first:
                break
            conflict, has_looked = _look_for_cause(run), True
            if not (conflict and conflict.changed):
                break
        if form.caps and reason.endswith(("infeasible", "unbounded")) and not run.is_feasible:
            with single_threaded_blas():  # cvxpy's word names no constraint; the multipliers do
                run.backend = "newton"
                turn("newton")
        reasons.append(f"{name}: {reason}")
        name = successor
    run.wind_up()
    if run.certified:
        prefer_zero_functions(run)
        return reasons
    if conflict:
        conflict.raise_beyond(AT_LAST)
    if run.best:
        check_prices(run, run.best, AT_LAST)
    return reasons


def _seems_feasible(run: Run) -> bool:
    """Whether a short move from the zero model meets the worst limits, and stays in the balls."""
    assert run.aim is not None
    form, zero = run.form, run.form.zero()
    if run.is_feasible or not form.limits:
        return True
    with single_threaded_blas(), np.errstate(all="ignore"):
        if (change := run.aim.correction(zero.coef, zero.offsets, zero.coef)) is None:
            return False
        squares = np.atleast_1d(run.judge.product(change[0]).square.value)
    return bool((np.sqrt(np.abs(squares)) <= [cost.radius for cost, _ in form.costs]).all())


def _look_for_cause(run: Run) -> KernelConflict | None:
    conflict = KernelConflict(run) if run.form.limits else None
    if conflict:
        conflict.raise_beyond(out_of_reach(run))
    has_bound = run.best is not None and run.best.dual.objective > -np.inf  # it rules a ray out
    if not has_bound and (stop := find_ray(run)):
        if conflict:
            conflict.raise_beyond(AT_LAST)
        raise stop
    return conflict
