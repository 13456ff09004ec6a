"""The backends "primal" and "dual": cvxpy programs, on any installed solver."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.backends.conic import programs
from kernelopt.backends.conic.attempts import UNSUITED, attempt
from kernelopt.backends.conic.tidy import variants
from kernelopt.backends.general.aim import eased, with_room
from kernelopt.backends.run import Backend, Run, Stop, not_separable
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.form import Candidate, Form
from kernelopt.result import Status
from kernelopt.runtime.clock import checking

#: The interior-point solvers that are tried first. Their word on infeasibility is taken.
_PREFERRED = ("CLARABEL", "ECOS")
#: Settings for a first try and a tighter one; a tighter tolerance can also fail where a looser
#: one succeeds. Iterations are capped so that every try ends.
_SETTINGS: dict[str, tuple[dict[str, Any], ...]] = {
    "CLARABEL": ({}, {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}),
    "ECOS": ({}, {"abstol": 1e-12, "reltol": 1e-12, "feastol": 1e-12, "max_iters": 300}),
    "OSQP": tuple({"eps_abs": e, "eps_rel": e, "max_iter": 20_000} for e in (1e-6, 1e-10)),
    "SCS": tuple({"eps_abs": e, "eps_rel": e, "max_iters": 20_000} for e in (1e-6, 1e-10)),
}
#: These give no multipliers, or only wrap another solver.
_NOT_TRIED = ("ECOS_BB", "GLPK_MI", "CBC", "SCIPY")


def checked_solver(name: Any) -> str:
    installed = cp.installed_solvers()
    if isinstance(name, str) and name.upper() == "ECOS" and "ECOS" not in installed:
        raise InputError(
            "The solver ECOS is not installed, as it has no wheel for many platforms. Use "
            "solver='CLARABEL', which takes the same problems, or build it: pip install ecos."
        )
    if not isinstance(name, str) or name.upper() not in installed:
        raise InputError(f"solver must be one of {', '.join(installed)}, got {name!r}.")
    return name.upper()


def _scales(run: Run) -> list[float]:
    """Multiples of the objective to try. Solvers fail least on C sum(loss) + |f|^2 / 2."""
    form = run.form
    total = float(form.weights.sum()) if form.is_general else 1.0
    count = len(form.rows) / total
    ridge = max((cost.ridge or math.inf for cost, _ in form.costs), default=math.inf)
    return list(dict.fromkeys([max(count, 0.5 / ridge), count, 1 / total]))


def _offer_answer(run: Run, raw: Candidate) -> None:
    if all(np.isfinite(part).all() for part in vars(raw).values()):
        run.latest = lambda: raw
        with checking(run.check_overtime):
            for candidate in variants(run, raw):
                verdict = run.offer(candidate)
                if run.certified:
                    return
        run.latest = None
        run.check_separable(verdict)
        run.offer_zero()


def _try_solver(name: str, run: Run, compiled: programs.Compiled, solver: str) -> list[str]:
    """Tries each scale and setting until the run is certified; returns the solver's statuses."""
    statuses = []
    for scale in _scales(run):
        for settings in _SETTINGS.get(solver, ({},)):
            run.check_time()
            program = cp.Problem(scale * compiled.objective, compiled.constraints)
            statuses.append(status := attempt(run, program, solver, settings))
            if solver in (*_PREFERRED, run.solver):
                if run.form.is_general and status in (cp.INFEASIBLE, cp.UNBOUNDED):
                    break  # the cause is looked for, and named, after this turn
                _raise_if_no_optimum(run, name, solver, status)
            if status in cp.settings.SOLUTION_PRESENT:
                with np.errstate(all="ignore"):  # a wild answer is for the judge to reject
                    _offer_answer(run, compiled.read(scale))
            if run.certified or status == UNSUITED:
                return statuses
            if status not in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
                break  # it did not meet even these tolerances
    return statuses


def _solvers(run: Run) -> list[str]:
    if run.solver is not None:
        return [run.solver]
    installed = [name for name in cp.installed_solvers() if name not in _NOT_TRIED]
    return [name for name in dict.fromkeys([*_PREFERRED, *installed]) if name in installed]


def _solve(name: str, run: Run) -> str:
    """No move brings an answer under its caps, so they are lowered: blindly, and then as aimed."""
    form = run.form
    if not form.caps:
        return _solve_form(name, run, form)
    margins = [run.tol / 20 * abs(level.value) for level in form.levels]
    reason = _solve_form(name, run, with_room(form, margins), once=True)
    assert run.aim is not None
    return reason and _solve_form(name, run, replace(form, caps=run.aim.form.caps))


def _solve_form(name: str, run: Run, form: Form, *, once: bool = False) -> str:
    # A solver's word that there is no optimum must not rest on the kernel's hints.
    if form.is_general and form.neutral is None:  # no mixture could bring u into h*'s domain
        form = eased(form, run.tol / 20)
    compiled = programs.FORMS[name](form, run.judge.gram)
    reports, answered = [], False
    for solver in _solvers(run)[: 1 if once else None]:
        if answered and run.has_successor and solver not in _PREFERRED:
            break  # the next backend is likelier to improve on an answer than these are
        statuses = _try_solver(name, run, compiled, solver)
        if run.certified:
            return ""
        if run.form.is_general and statuses[0] in (cp.INFEASIBLE, cp.UNBOUNDED):
            return f"{solver} found it {statuses[0]}"
        if UNSUITED not in statuses:
            reports.append(f"{solver} {' or '.join(dict.fromkeys(statuses))}")
            answered |= any(status in cp.settings.SOLUTION_PRESENT for status in statuses)
        elif run.solver is not None:
            raise InputError(
                f"The solver {solver} cannot take this problem: it lacks a cone that the loss "
                "or the penalty needs. Use solver='CLARABEL', which takes them all."
            )
    run.check_time()
    return f"no cvxpy solver was accurate enough ({', '.join(reports)})"


def _raise_if_no_optimum(run: Run, name: str, solver: str, status: str) -> None:
    """A solver's word is taken only for failures that this problem can really have."""
    infeasible, unbounded = (cp.INFEASIBLE, cp.UNBOUNDED)[:: 1 if name == "primal" else -1]
    if status == infeasible and run.form.has_constraints and not run.is_feasible:
        raise not_separable(f"{solver} found the {name} {status}.")
    if status == unbounded and run.form.loss.floor is None:
        raise Stop(
            Status.UNBOUNDED,
            f"The problem is unbounded: {solver} found the {name} {status}. The loss falls "
            "faster than the penalty rises; use a loss with a floor, or a steeper penalty.",
        )


def _objection(run: Run) -> Exception | None:
    return programs.objection(run.form, run.judge.gram)


PRIMAL = Backend(_objection, functools.partial(_solve, "primal"))
DUAL = Backend(_objection, functools.partial(_solve, "dual"))
