"""A problem as a cvxpy program that users can take, read, change and solve."""

import contextlib
import re
import time
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.backends.conic import programs
from kernelopt.backends.conic.tidy import variants
from kernelopt.backends.conic.written_out import tied, written_out
from kernelopt.backends.general.conflicts import check_values
from kernelopt.backends.general.kernel_conflicts import KernelConflict
from kernelopt.backends.handover import reach_goal, solved_dual
from kernelopt.backends.improve import judge_as_given
from kernelopt.backends.run import Goal, Run, Stop
from kernelopt.base.arrays import frozen, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import require_part
from kernelopt.base.validation import choice, listed, number
from kernelopt.certificate import Judge, judge_of
from kernelopt.certificate.learned import LearnedJudge
from kernelopt.form import Candidate
from kernelopt.gram.learned import LearnedGram
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import Problem, form_of, require_problem, source_of
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources
from kernelopt.solution import Solution, Status, Step, assemble
from kernelopt.solving import conclude, warn_unless_optimal

_MODEL = re.compile("a|beta(_.*)?")
_CHANGED = (
    "the cvxpy program was changed: these bounds are for the original problem, and prove nothing "
    "about the changed one"
)
_NOT_THE_ORIGINALS = (
    "This is the answer of the changed program, as its solver gave it. It is not proved optimal "
    "for the original problem, and the gap bounds how much worse it is there."
)


class Program:
    """The result of `to_cvxpy`.

    Attributes:
        problem: An ordinary `cvxpy.Problem`, whose optimal value is the original's. It may be
            replaced by another on the same variables.
        variables: Its variables by name. The primal has the predictions `p`, the free offsets,
            and `beta`, with f = L beta for a factor K = L L' (or `a` itself under L1 and the
            elastic net). The dual has `v` = u / w, and `g` = L'u. Rows of zero weight are absent.
            For targets far from zero, `p` and the intercept are each a variable plus a constant.
            With several functions each has its own, such as `beta_low` and `g_low`, and so has each
            part of a `Learned` kernel, as `beta_0`. In a `Minimize`, `p` has
            the entries under each loss, and last those of each constraint, without its constant.
            A `Variable` c has a scalar for each entry: `c_0`, `c_1` and so on. Intercepts and
            entries that are redundant are absent. `n_1` bounds the first norm of several functions,
            and `mu_1` in the dual is proportional to the first bounded risk's multiplier.
    """

    def __init__(self, original: Problem | Minimize, form: str, resources: Resources) -> None:
        self._original, self._name = original, form
        if runaway := form_of(original).runaway:  # which the form leaves out
            raise InputError(
                f"The problem has no optimum to compile: {listed(runaway)} can lower the objective "
                "without end, and change no loss or constraint. Add a bound, or drop the term."
            )
        self._gram = source_of(original).gram(resources)
        written = form_of(original), self._gram
        if isinstance(self._gram, LearnedGram):
            written = written_out(form_of(original), self._gram)
        if (objection := programs.objection(*written)) is not None:
            raise type(objection)(f"The problem cannot be compiled: {objection}.")
        self._evidence = judge_of(
            form_of(original), source_of(original), self._gram, 0
        ).check_kernel()
        self._compiled = compiled = programs.FORMS[form](*written)
        self._functions = written[0].functions
        objective, constant = compiled.objective, form_of(original).constant
        if constant:
            objective = type(objective)(objective.expr + constant)
        self.problem: Any = cp.Problem(objective, compiled.constraints)
        self._written = _structure(self.problem)
        self._variables: dict[str, Any] = dict(self.problem.var_dict)
        self.variables: dict[str, Any] = dict(self._variables)
        if origin := form_of(original).origin:  # the solver sees centred targets, and users do not
            for name in self.variables.keys() & {"p", "intercept"}:
                self.variables[name] = self.variables[name] + origin

    def solution(self, *, tol: float = 1e-6) -> Solution:
        """Maps the answer of `problem.solve(...)` back, and judges it against the original.

        If the program was changed, the model is its answer exactly, with no polishing. The
        certificate is still about the original problem, and proves nothing about the changed one.
        So the status is "optimal" only if the answer is optimal for the original too; otherwise
        `message` explains, and there is no warning.
        """
        original, tol = self._original, number("tol", tol, above=0, below=1)
        require_part("program.problem", self.problem, cp.Problem, "cvxpy.Problem(objective, [...])")
        edited, answered = _structure(self.problem) != self._written, _holds_answer(self.problem)
        # The variables also get values from another cvxpy problem that is built on them.
        valued = any(variable.value is not None for variable in self._variables.values())
        if self.problem.status in cp.settings.INF_OR_UNB and not edited and not valued:
            raise InputError(
                f"The program has no answer: its status is {self.problem.status}. "
                "kernelopt.solve(problem) names the cause."
            )
        if not answered and (edited or not valued):
            raise InputError(
                f"The program has no answer (its status is {self.problem.status}), or its "
                "variables have changed since. Call program.problem.solve() first."
            )
        judge = judge_of(form_of(original), source_of(original), self._gram, tol, self._evidence)
        with self._gram.resources:
            if edited or not answered:
                return self._as_given(judge, answered)
            solution = self._polished(judge)
        warn_unless_optimal(solution)
        return solution

    def _suited(self, judge: Judge, answer: Candidate) -> tuple[Judge, Candidate]:
        """Under a `Learned` kernel, the program's functions become one, with its weights."""
        if not isinstance(judge, LearnedJudge):
            return judge, answer
        weights, answer = tied(answer, judge.form, judge.whole)
        return judge.at(weights), answer

    def _polished(self, judge: Judge) -> Solution:
        judge, answer = self._suited(judge, self._compiled.read(1.0))
        run = Run(judge, Goal(judge.tol), Clock())
        if run.form.limits:
            with contextlib.suppress(Stop):  # a conflict shows as a model that is not certified
                check_values(run)
        for candidate in variants(run, answer):
            if not run.certified:
                run.offer_from(self._name, candidate)
        for _ in range(2):  # each failure to meet the limits widens the margins
            if run.form.limits and not run.is_feasible:
                run.offer(answer)
        if run.form.limits and not run.certified:
            with contextlib.suppress(Stop):
                if KernelConflict(run).changed:  # the kernel leaves some limits no room
                    run.offer(answer)
        if run.form.caps and not run.certified:  # a solver meets them only to its tolerance
            with contextlib.suppress(Stop):
                reach_goal(self._original, run, self._name)
        on_edge = run.form.neutral is None and np.any(run.form.cost.limit < np.inf)
        if run.form.is_general and on_edge and run.best and not run.certified:
            # A solver leaves u just outside h*'s domain, and no mixture can bring it back.
            run.offer_dual(run.best.primal, solved_dual(judge))
        return conclude(self._original, run, Status.STALLED, "Solve with tighter tolerances.")

    def _as_given(self, judge: Judge, answered: bool) -> Solution:
        started, answer = time.perf_counter(), self._changed_answer(answered)
        judge, answer = self._suited(judge, answer)
        verdict = judge_as_given(
            judge, answer.coef, answer.offsets, answer.dual, answer.multipliers
        )
        certificate = verdict.certificate
        certificate = replace(certificate, assumptions=(*certificate.assumptions, _CHANGED))
        status, message = Status.OPTIMAL, ""
        if not certificate.certified:
            status, message = Status.STALLED, _NOT_THE_ORIGINALS
            if answered:
                message += f" cvxpy reports {self.problem.status!r} for the changed program."
        seconds = time.perf_counter() - started
        step = Step(seconds, certificate.primal_objective, certificate.dual_objective, True)
        solution = assemble(
            self._original, replace(verdict, certificate=certificate), status=status,
            message=message, backend=self._name, time=seconds, history=(step,),
        )  # fmt: skip
        if self._name == "dual":  # the judge has moved u to be feasible for the original
            return replace(solution, dual=frozen(form_of(self._original).per_row(answer.dual)))
        return solution

    def _changed_answer(self, answered: bool) -> Candidate:
        """The answer, in which a variable or a multiplier that the program has lost is zero."""
        variables, constraints = self._variables.values(), self._compiled.constraints
        if answered:  # what is not in this answer may still hold the value from an earlier one
            found = self.problem.solution.primal_vars.keys() | set(
                self.problem.solution.dual_vars or ()
            )
        else:
            found = {each.id for each in variables if each.value is not None}
            found |= {each.id for each in constraints if each.dual_value is not None}
        for source, needed in self._sources().items():
            if needed.id not in found:
                raise InputError(
                    f"The model is read from {source}, which the changed program's answer lacks. "
                    "Keep it in the program; with integer variables, use the primal."
                )
        for variable in variables:
            if variable.id not in found:
                variable.value = np.zeros(variable.shape)
        for constraint in constraints:
            if constraint.id not in found:
                constraint.save_dual_value(np.zeros(constraint.shape))
        return self._compiled.read(_multiple(self.problem.objective, self._compiled.objective))

    def _sources(self) -> dict[str, Any]:
        """What each function is read from."""
        if self._name == "primal":
            vectors = (each for each in self._variables.values() if each.ndim)
            return {f"the variable {x.name()!r}": x for x in vectors if _MODEL.fullmatch(x.name())}
        names, links = self._functions, self._compiled.constraints
        if len(names) == 1:
            return {"the multiplier of the dual's first constraint": links[0]}
        return {
            f"the multiplier of the dual's constraint {place}, for {name}": links[place]
            for place, name in enumerate(names)
        }

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(v.shape) or ''}" for name, v in self.variables.items())
        return f"Program({self._name}, variables: {shapes})"


def _structure(problem: Any) -> list[Any]:
    """What a cvxpy problem states, in a form that is equal only if that is."""
    found, waiting = [], [problem.objective, *problem.constraints]
    while waiting:
        node = waiting.pop()
        detail: tuple[Any, ...]
        if isinstance(node, cp.Variable):
            detail = node.id, repr(node.attributes)
        elif isinstance(node, cp.Constant):
            detail = node.shape, _checksum(node.value)
        else:  # each atom and constraint has its own id
            detail = getattr(node, "id", None), len(node.args)
        found.append((type(node), detail))
        waiting += node.args
    return found


def _checksum(value: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(value.data if is_sparse(value) else value).tobytes())


def _holds_answer(problem: Any) -> bool:
    """Whether the problem was solved, and its variables still have the values from then."""
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        return False
    values = problem.solution.primal_vars
    return all(np.array_equal(each.value, values.get(each.id)) for each in problem.variables())


def _multiple(objective: Any, original: Any) -> float:
    """The factor on the original objective within a changed one, and so on the multipliers.

    It is 1 unless every term of the original is there, with one positive factor.
    """
    is_sum = type(original.expr).__name__ == "AddExpression"
    terms = [
        each for each in (original.expr.args if is_sum else [original.expr]) if each.variables()
    ]

    def substituted(node: Any, unit: Any) -> Any:
        """The expression with the term `unit` replaced by 1, and all else that varies by 0."""
        if any(node is term for term in terms):
            return cp.Constant(float(node is unit))
        if node.is_constant():
            return node
        if not node.args or not node.is_atom_affine():
            return cp.Constant(np.zeros(node.shape))
        return node.copy([substituted(each, unit) for each in node.args])

    base, *values = (np.sum(substituted(objective.expr, unit).value) for unit in (None, *terms))
    factors = (np.array(values) - base) * (1 if type(objective) is type(original) else -1)
    if len(factors) and factors[0] > 0 and np.allclose(factors, factors[0], rtol=1e-9, atol=0):
        return float(factors[0])
    return 1.0


def to_cvxpy(
    problem: Problem | Minimize, form: str, *, memory: int | str = DEFAULT_MEMORY
) -> Program:
    """Compiles a problem to a cvxpy program.

    Args:
        problem: What to compile.
        form: "primal" or "dual".
        memory: A program that would need more is refused.
    """
    require_problem(problem)
    with Resources(memory) as resources:
        return Program(problem, choice("form", form, programs.FORMS), resources)
