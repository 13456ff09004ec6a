"""Second-order methods, for every loss and every penalty."""

import math
from dataclasses import replace

import numpy as np

from kernelopt.backends import work
from kernelopt.backends.general.rounds import solve_in_rounds
from kernelopt.backends.newton.coupled.features import (
    fits_features,
    hides_columns,
    solve_on_features,
)
from kernelopt.backends.newton.coupled.separation import check_separation
from kernelopt.backends.newton.coupled.solver import CoupledNewton
from kernelopt.backends.newton.features import FeatureNewton
from kernelopt.backends.newton.interior import fits_interior, solve_by_interior, solve_truncated
from kernelopt.backends.newton.interior.general import Interior, step_work
from kernelopt.backends.newton.solver import Newton
from kernelopt.backends.newton.sparse import solve_sparse
from kernelopt.backends.newton.subspace import SubspaceNewton, suits_subspace
from kernelopt.backends.ridge import RidgeSolver, solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.losses.by_values import ValueLoss
from kernelopt.penalties.bound import CoefficientCost

#: Up to this many rows the kernel's own steps take over, if those on its features stall.
_KERNEL_ROWS = 20_000
#: Multiply-adds in a step of the interior-point method. A step cannot be interrupted.
_CHEAP_STEP, _COSTLY_STEP = 1e8, 8e9


def _solve_coefficients(run: Run, cost: CoefficientCost) -> str:
    """The working set is quicker where it converges, so it gets as much work as the next method."""
    terms = len(run.form.rows)
    if not run.form.is_selection:  # the working set holds columns of K itself
        return solve_by_interior(run) if fits_interior(run) else "it takes only plain rows"
    if fits_interior(run):
        solve_sparse(run, cost, work.interior_point(terms))
        reason = "" if run.certified else solve_by_interior(run)
        if run.certified or run.has_successor:
            return reason
    return solve_sparse(run, cost, work.conic(terms) if run.has_successor else math.inf)


@np.errstate(all="ignore")
def _solve_general(run: Run) -> str:
    """The interior-point method is the surest, and comes first where its steps are cheap."""
    order: list[type[RidgeSolver]] = [*([SubspaceNewton] if suits_subspace(run) else []), Newton]
    if (step := step_work(run)) <= _COSTLY_STEP:
        order.insert(0 if step <= _CHEAP_STEP else len(order), Interior)
    for solver in order:
        reason = solve_in_rounds(run, solver)
        if run.certified or run.at_rounding_floor:
            break
    return reason


@np.errstate(all="ignore")
def _solve_coupled(run: Run) -> str:
    """Steps in the features' own weights cost more, so they come first only if they are needed."""
    has_features = fits_features(run)
    if has_features and hides_columns(run):
        reason, has_features = solve_on_features(run), False
        if run.certified or run.at_rounding_floor:
            return reason
    reason = (solve_in_rounds if run.form.is_general else solve_by_ridge)(run, CoupledNewton)
    if has_features and not run.certified:
        solve_on_features(run)
    if not run.certified:
        check_separation(run)
    return reason


def _solve(run: Run) -> str:
    """A custom loss that only seemed smooth is solved again, with its kinks smoothed."""
    form, loss, has_successor = run.form, run.form.loss, run.has_successor
    if form.is_coupled:
        return _solve_coupled(run)
    if form.is_general:
        return _solve_general(run)
    if not (type(loss) is ValueLoss and loss.smooth):
        return _solve_as_it_seems(run)
    run.has_successor = True
    reason, run.has_successor = _solve_as_it_seems(run), has_successor
    if run.certified or run.at_rounding_floor:
        return reason
    run.form = replace(form, blocks=(replace(form.blocks[0], bound=loss.as_kinked()),))
    return _solve_as_it_seems(run)


@np.errstate(all="ignore")  # every method here notices a step that has overflowed, and stops
def _solve_as_it_seems(run: Run) -> str:
    if isinstance(run.form.cost, CoefficientCost):
        return _solve_coefficients(run, run.form.cost)
    if run.prefers_features:
        reason = solve_by_ridge(run, FeatureNewton)
        if run.certified or len(run.form.rows) > _KERNEL_ROWS:
            return _last_resort(run, reason)
    if suits_subspace(run):
        reason = solve_by_ridge(run, SubspaceNewton)
        if run.certified or run.at_rounding_floor:
            return _last_resort(run, reason) if run.is_poor else reason
    return _last_resort(run, solve_by_ridge(run, Newton))


def _last_resort(run: Run, reason: str) -> str:
    if run.certified:
        return reason
    if fits_interior(run):
        return solve_by_interior(run)
    solve_truncated(run)
    return reason


BACKEND = Backend(lambda run: None, _solve)
