"""Takes tiny problems to the limit of float64, which costs about a millisecond.

Their fits then do not depend on the order of the rows, or on whether a row is repeated or
weighted, by more than rounding.
"""

from typing import TYPE_CHECKING

from kernelopt.backends.run import Run
from kernelopt.batch.head_start import HeadStart
from kernelopt.batch.team import runs_on_threads
from kernelopt.modelling.problem import Problem
from kernelopt.solution import Solution, Status
from kernelopt.solving import carry_out, conclude

if TYPE_CHECKING:
    from kernelopt.backends.smo.solver import SMO

_TINY_ROWS = 64
#: The violation to reach, in units of the loss; and SMO steps to spend on it.
_EXACT, _STEPS = 1e-12, 20_000


def is_tiny(run: Run) -> bool:
    return len(run.form.used_rows) <= _TINY_ROWS


def polish_by_smo(solver: "SMO", scale: float = 1.0) -> None:
    solver.tighten()
    solver.step_limit = min(solver.step_limit, solver.steps + _STEPS)
    solver.advance(0.0, violation=_EXACT * scale * solver.form.loss.unit)


def carry_out_pair(problem: Problem, run: Run, backend: str) -> Solution:
    """`carry_out_and_polish` for a pair out of more than two classes."""
    head = HeadStart.of(run) if backend == "auto" and not is_tiny(run) else None
    return (carry_out_and_polish if head is None else head.solve)(problem, run, backend)


def carry_out_and_polish(problem: Problem, run: Run, backend: str) -> Solution:
    solution, ridge = carry_out(problem, run, backend), run.form.cost.ridge
    iterated = solution.backend in ("smo", "newton") and runs_on_threads(problem.loss)
    if not (run.certified and is_tiny(run) and iterated and ridge and backend == "auto"):
        return solution
    from kernelopt.backends.newton.solver import Newton
    from kernelopt.backends.smo.solver import SMO

    if run.form.loss.smooth:
        newton = Newton(run, ridge, run.current_start())
        newton.tighten()
        for _ in range(3):  # each takes at least one step, and each step squares the error
            newton.advance(run.tol)
        verdict = run.assess(newton.candidate())
    elif run.form.loss.pieces is not None:
        polish_by_smo(smo := SMO(run, ridge, run.current_start()))
        verdict = run.assess(smo.candidate())
    else:
        return solution
    if verdict.certificate.certified:
        run.best = verdict
    return conclude(problem, run, Status.OPTIMAL, "")
