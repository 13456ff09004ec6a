"""Second-order methods, for every loss and every penalty."""

import math
from dataclasses import replace

import numpy as np

from kernelopt.backends import work
from kernelopt.backends.newton.features import FeatureNewton
from kernelopt.backends.newton.interior import fits_interior, solve_by_interior, solve_truncated
from kernelopt.backends.newton.solver import Newton
from kernelopt.backends.newton.sparse import solve_sparse
from kernelopt.backends.newton.subspace import SubspaceNewton, suits_subspace
from kernelopt.backends.ridge import solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.losses.by_values import ValueLoss
from kernelopt.penalties.bound import CoefficientCost

#: Up to this many rows the kernel's own steps take over, if those on its features stall.
_KERNEL_ROWS = 20_000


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


def _solve(run: Run) -> str:
    """A custom loss that only seemed smooth is solved again, with its kinks smoothed."""
    form, loss, has_successor = run.form, run.form.loss, run.has_successor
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
