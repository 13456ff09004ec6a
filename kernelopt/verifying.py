"""Certifies a solution again from its data, believing nothing that was stored with it."""

import math
from typing import Any

import numpy as np

from kernelopt.base.arrays import as_objects, as_rows, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.validation import number
from kernelopt.carrying import Mismatch
from kernelopt.certificate import Certificate
from kernelopt.kernels.rows import is_objects
from kernelopt.modelling.inputs import as_inputs
from kernelopt.modelling.problem import Problem, form_of
from kernelopt.rejudging import judge_again, require_proved
from kernelopt.result import Result, model_of
from kernelopt.runtime.resources import Resources
from kernelopt.storage.absent import ask_for
from kernelopt.storage.fingerprint import JOIN, by_class, fingerprint
from kernelopt.storage.refitting import agree
from kernelopt.storage.solutions import SavedProblem, constraint_mark, row_count, saved_problem


def require_objective(solution: Result) -> None:
    if solution._model is None:
        raise InputError(
            "X and y do not determine a Minimize, so its solution has no `verify`. Build the "
            "problem again from the data, and call kernelopt.certify(problem, solution)."
        )
    problem: Any = solution.problem
    if isinstance(problem, SavedProblem) and problem.absent:
        raise ask_for(problem.absent, "be verified")


def as_in_training(solution: Result, X: Any) -> Any:
    """Release 0.1.0 read a table of numeric objects as one object a row, and so digested it."""
    is_table = getattr(X, "ndim", 0) == 2 and not is_sparse(X)
    if not (is_table and is_objects(model_of(solution).expansion.rows)):
        return X
    is_numeric = np.asarray(X).dtype == object and not is_objects(as_rows(X))
    return as_objects(X) if is_numeric else X


def rebuild(solution: Result, X: Any, y: Any, sample_weight: Any, covariates: Any) -> Problem:
    """The solution's problem, on the data that is given."""
    require_objective(solution)
    saved, expansion = solution.problem, model_of(solution).expansion
    try:
        inputs = as_inputs(expansion.prepare(as_in_training(solution, X)), saved.kernel)
        return Problem(
            inputs._replace(columns=expansion.columns), y, kernel=saved.kernel, loss=saved.loss,
            penalty=saved.penalty, lam=saved.lam, sample_weight=sample_weight,
            fit_intercept=saved.fit_intercept, covariates=covariates, constraints=saved.constraints,
        )  # fmt: skip
    except MemoryError:
        raise
    except InputError as error:
        raise Mismatch(f"This is not the data that the model was fitted on. {error}") from None


def verify(
    solution: Result, problem: Problem, tol: float, resources: Resources, known: dict[int, Any]
) -> Certificate:
    """The certificate for `problem`, once the solution is known to be about that problem."""
    tol = number("tol", tol, above=0, below=1)
    _require_same_problem(solution, problem, known)
    recomputed = problem.kernel is not solution.problem.kernel  # an estimator's default
    return judge_again(problem, solution, tol, resources, recomputed=recomputed)


def _require_same_problem(solution: Result, problem: Problem, known: dict[int, Any]) -> None:
    saved, size = saved_problem(solution.problem, known), problem.X.shape[0]
    if size != row_count(solution):
        raise Mismatch(
            f"This is not the data that the model was fitted on: it has {size:,} rows, not "
            f"{row_count(solution):,}."
        )
    is_joined = JOIN in str(saved.fingerprint["X"]) and problem.classes is not None
    found = by_class(problem) if is_joined else fingerprint(problem, known)
    if differing := [name for name in found if found[name] != saved.fingerprint[name]]:
        raise Mismatch(
            "This is not the data that the model was fitted on: its fingerprint differs in "
            f"{' and '.join(differing)}. Give the same values, with the rows in the same order."
        )
    objective = saved.loss, saved.penalty, saved.fit_intercept
    if not (
        objective == (problem.loss, problem.penalty, problem.fit_intercept)
        and math.isclose(saved.lam, problem.lam)
        and math.isclose(saved.C, problem.C)
        and agree(saved.kernel, problem.kernel)
    ):
        raise Mismatch("The model's parameters have changed since it was fitted. Fit it again.")
    mark, stated = saved._constraint_mark, constraint_mark(problem)
    if not (mark.matches(stated) if mark and stated else mark is stated):
        raise Mismatch(
            "The model's constraints have changed since it was fitted. Pass the same function, "
            "with the same values for whatever it reads; for others, use kernelopt.certify."
        )
    if isinstance(solution.problem, SavedProblem):
        require_proved(problem.kernel)
    if saved.offset_names != problem.offset_names or (
        solution.intercept and not form_of(problem).offsets.has_intercept
    ):
        raise Mismatch("The model has free terms that its problem lacks. It has been altered.")
