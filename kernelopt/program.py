"""A problem as a cvxpy program that users can take, read, change and solve."""

import time
from typing import Any

from kernelopt.backends.conic import programs
from kernelopt.backends.conic.tidy import variants
from kernelopt.backends.run import Run
from kernelopt.certificate import Judge
from kernelopt.errors import InputError
from kernelopt.lazy import cp
from kernelopt.parts import require_part
from kernelopt.problem import Problem
from kernelopt.progress import Progress
from kernelopt.resources import DEFAULT_MEMORY, Resources
from kernelopt.solution import Solution, Status
from kernelopt.solving import conclude, warn_unless_optimal
from kernelopt.validation import choice, number


class Program:
    """The result of `to_cvxpy`.

    Attributes:
        problem: An ordinary `cvxpy.Problem`, whose optimal value is the original's.
        variables: Its variables by name. The primal has the predictions `p`, the free offsets,
            and `beta`, with f = L beta for a factor K = L L' (or `a` itself under L1 and the
            elastic net). The dual has `v` = u / w, and `g` = L'u. Rows of zero weight are absent.
    """

    def __init__(self, original: Problem, form: str, resources: Resources) -> None:
        self._original, self._name = original, form
        self._gram = original._source.gram(resources)
        if (objection := programs.objection(original._form, self._gram)) is not None:
            raise type(objection)(f"The problem cannot be compiled: {objection}.")
        self._evidence = Judge(original._form, original._source, self._gram, 0).check_kernel()
        self._compiled = compiled = programs.FORMS[form](original._form, self._gram)
        objective, constant = compiled.objective, original._form.constant
        if constant:
            objective = type(objective)(objective.expr + constant)
        self.problem: Any = cp.Problem(objective, compiled.constraints)
        self.variables: dict[str, Any] = self.problem.var_dict

    def solution(self, *, tol: float = 1e-6) -> Solution:
        """Maps the answer of `problem.solve(...)` back, and judges it against the original."""
        if any(variable.value is None for variable in self.variables.values()):
            raise InputError(
                f"The program has no answer (its status is {self.problem.status}). "
                "Call program.problem.solve() first."
            )
        original, tol = self._original, number("tol", tol, above=0, below=1)
        judge = Judge(original._form, original._source, self._gram, tol, self._evidence)
        run = Run(judge, Progress(False), time.perf_counter())
        run.backend = self._name
        with self._gram.resources:
            for candidate in variants(run, self._compiled.read(1.0)):
                if not run.certified:
                    run.offer(candidate)
            solution = conclude(original, run, Status.STALLED, "Solve with tighter tolerances.")
        warn_unless_optimal(solution)
        return solution

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(v.shape) or ''}" for name, v in self.variables.items())
        return f"Program({self._name}, variables: {shapes})"


def to_cvxpy(problem: Problem, form: str, *, memory: int | str = DEFAULT_MEMORY) -> Program:
    """Compiles a problem to a cvxpy program.

    Args:
        problem: What to compile.
        form: "primal" or "dual".
        memory: A program that would need more is refused.
    """
    require_part("problem", problem, Problem, "Problem(X, y, kernel=..., loss=..., C=1)")
    with Resources(memory) as resources:
        return Program(problem, choice("form", form, programs.FORMS), resources)
