"""The backends "primal" and "dual": cvxpy programs, on any installed solver."""

import functools
import math
import warnings
from typing import Any

import numpy as np

from kernelopt.backends.conic import programs
from kernelopt.backends.conic.tidy import variants
from kernelopt.backends.run import Backend, Run, Stop, not_separable
from kernelopt.errors import InputError
from kernelopt.lazy import cp
from kernelopt.solution import Status

_DEFAULT_SOLVERS = ("CLARABEL", "ECOS")
#: Settings for a first try and a tighter one; a tighter tolerance can also fail where a looser
#: one succeeds. Iterations are capped so that every try ends.
_SETTINGS: dict[str, tuple[dict[str, Any], ...]] = {
    "CLARABEL": ({}, {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}),
    "ECOS": ({}, {"abstol": 1e-12, "reltol": 1e-12, "feastol": 1e-12, "max_iters": 300}),
    "OSQP": tuple({"eps_abs": e, "eps_rel": e, "max_iter": 20_000} for e in (1e-6, 1e-10)),
    "SCS": tuple({"eps_abs": e, "eps_rel": e, "max_iters": 20_000} for e in (1e-6, 1e-10)),
}
_TIME_OPTION = {"CLARABEL": "time_limit", "OSQP": "time_limit", "SCS": "time_limit_secs"}


def checked_solver(name: Any) -> str:
    installed = cp.installed_solvers()
    if not isinstance(name, str) or name.upper() not in installed:
        raise InputError(f"solver must be one of {', '.join(installed)}, got {name!r}.")
    return name.upper()


def _scales(run: Run) -> list[float]:
    """Multiples of the objective to try. Solvers fail least on C sum(loss) + |f|^2 / 2."""
    cost, count = run.form.cost, float(len(run.form.rows))
    ridge = cost.ridge
    return list(dict.fromkeys([max(count, 0.5 / (ridge or math.inf)), count, 1.0]))


def _attempt(run: Run, program: Any, solver: str, settings: dict[str, Any]) -> str:
    """Runs one solver, and returns its status."""
    if run.time_limit is not None and solver in _TIME_OPTION:
        settings = settings | {_TIME_OPTION[solver]: max(run.time_left, 1e-3)}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # cvxpy's opinion of the accuracy decides nothing
        try:
            program.solve(solver=solver, **settings)
        except cp.SolverError as error:
            if "cannot solve" in str(error) and run.solver is not None:
                raise InputError(
                    f"The solver {solver} cannot take this problem: it lacks a cone that the loss "
                    "or the penalty needs. Use solver='CLARABEL', which takes them all."
                ) from None
            return "failed"
    return str(program.status)


def _solve(name: str, run: Run) -> str:
    compiled = programs.FORMS[name](run.form, run.gram)
    statuses = []
    for solver in (run.solver,) if run.solver else _DEFAULT_SOLVERS:
        for scale in _scales(run):
            for settings in _SETTINGS.get(solver, ({},)):
                run.check_time()
                program = cp.Problem(scale * compiled.objective, compiled.constraints)
                statuses.append(status := _attempt(run, program, solver, settings))
                _raise_if_no_optimum(run, name, solver, status)
                if status not in cp.settings.SOLUTION_PRESENT:
                    continue
                raw = compiled.read(scale)
                if all(np.isfinite(part).all() for part in vars(raw).values()):
                    for candidate in variants(run, raw):
                        verdict = run.offer(candidate)
                        if run.certified:
                            return ""
                    run.check_separable(verdict)
                    run.offer_zero()
                if run.certified:
                    return ""
    run.check_time()
    return (
        f"cvxpy's solvers reported {', '.join(dict.fromkeys(statuses))}, but not accurately enough"
    )


def _raise_if_no_optimum(run: Run, name: str, solver: str, status: str) -> None:
    """A solver's word is taken only for failures that this problem can really have."""
    infeasible, unbounded = (cp.INFEASIBLE, cp.UNBOUNDED)[:: 1 if name == "primal" else -1]
    if status == infeasible and run.form.loss.hard:
        raise not_separable(f"{solver} found the {name} {status}.")
    if status == unbounded and run.form.loss.floor is None:
        raise Stop(
            Status.UNBOUNDED,
            f"The problem is unbounded: {solver} found the {name} {status}. The loss falls "
            "faster than the penalty rises; use a loss with a floor, or a steeper penalty.",
        )


def _objection(run: Run) -> Exception | None:
    return programs.objection(run.form, run.gram)


PRIMAL = Backend(_objection, functools.partial(_solve, "primal"))
DUAL = Backend(_objection, functools.partial(_solve, "dual"))
