"""Certifies a solution again from its data, believing nothing that was stored with it."""

import math
from typing import Any

import numpy as np

from kernelopt.backends.improve import judge_as_given
from kernelopt.base.arrays import as_objects, as_rows, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.validation import number
from kernelopt.certificate import Certificate, Judge, Verdict
from kernelopt.kernels.rows import is_objects
from kernelopt.model import Model, fitted_model, prediction_noise
from kernelopt.modelling.problem import Problem, form_of, source_of
from kernelopt.result import Result, model_of, term_dual
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.storage.absent import ask_for
from kernelopt.storage.fingerprint import JOIN, by_class, digest, fingerprint
from kernelopt.storage.refitting import REFIT_ROUNDING, agree, has_keys, unproved_part
from kernelopt.storage.solutions import SavedProblem, saved_problem


class Mismatch(InputError):
    """The model does not belong to this data."""


def require_objective(solution: Result) -> None:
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
    saved = solution.problem
    try:
        rows = model_of(solution).expansion.prepare(as_in_training(solution, X))
        return Problem(
            rows, y, kernel=saved.kernel, loss=saved.loss,
            penalty=saved.penalty, lam=saved.lam, sample_weight=sample_weight,
            fit_intercept=saved.fit_intercept, covariates=covariates,
        )  # fmt: skip
    except MemoryError:
        raise
    except InputError as error:
        raise Mismatch(f"This is not the data that the model was fitted on. {error}") from None


def verify(
    solution: Result, problem: Problem, tol: float, resources: Resources, known: dict[int, Any]
) -> Certificate:
    """The certificate for `problem`, once the solution is known to be about that problem."""
    tol, form = number("tol", tol, above=0, below=1), form_of(problem)
    _require_same_problem(solution, problem, known)
    if has_keys(model_of(solution).expansion.kernel):
        source_of(problem).fit_within(Resources())
    with single_threaded_blas():
        judge = Judge(form, source_of(problem), source_of(problem).gram(resources), tol)
        offsets = form.internal(solution.intercept, solution.offsets)
        verdict = judge_as_given(judge, solution.coef, offsets, term_dual(solution, form))
        if verdict.certificate.certified:
            fresh = fitted_model(problem, verdict)
            if flaw := _flaw(model_of(solution), fresh, problem, verdict, resources):
                raise Mismatch(
                    f"The model's {flaw} not follow from this data, so it does not predict with "
                    "the function that its coefficients describe. The file has been altered."
                )
    return verdict.certificate


def _require_same_problem(solution: Result, problem: Problem, known: dict[int, Any]) -> None:
    saved, size = saved_problem(solution.problem, known), form_of(problem).size
    if size != len(solution.coef):
        raise Mismatch(
            f"This is not the data that the model was fitted on: it has {size:,} rows, not "
            f"{len(solution.coef):,}."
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
    if isinstance(solution.problem, SavedProblem) and (part := unproved_part(problem.kernel)):
        raise Mismatch(
            f"The model's kernel holds the stored values of {part!r}, which a proof cannot rely "
            "on. Fit it again with the kernel itself, not with the result of its `fit`."
        )
    if saved.offset_names != problem.offset_names or (
        solution.intercept and not form_of(problem).offsets.has_intercept
    ):
        raise Mismatch("The model has free terms that its problem lacks. It has been altered.")


def _flaw(
    saved: Model, fresh: Model, problem: Problem, verdict: Verdict, resources: Resources
) -> str:
    """Which part of a model, other than its coefficients, is not what the data gives."""
    kept = np.flatnonzero(np.isin(saved.expansion.support, fresh.expansion.support))
    if fresh.expansion.rows.shape[0] and (
        digest(saved.expansion.rows[kept]) != digest(fresh.expansion.rows)
    ):
        return "support rows do"
    if not np.array_equal(saved.labels, fresh.labels):  # type: ignore[arg-type]
        return "labels do"
    room = REFIT_ROUNDING * float(np.abs(verdict.primal.fitted).max())
    uses_kernel = len(saved.expansion.support) or saved.self_similarity is not None
    if uses_kernel and saved.expansion.kernel is not fresh.expansion.kernel:
        values = (model.expansion(problem.X, resources) for model in (saved, fresh))
        if not agree(saved.expansion.kernel, fresh.expansion.kernel) or (
            np.abs(np.subtract(*values)).max() > room
        ):
            return "fitted kernel does"
    own = np.array([saved.self_similarity, fresh.self_similarity], dtype=float)
    if (
        abs(saved.threshold - fresh.threshold) > room + 8 * prediction_noise(problem, verdict)
        or (saved.self_similarity is None) != (fresh.self_similarity is None)
        or not np.isclose(own[0], own[1], equal_nan=True)
        or not np.array_equal(saved.covariate_weights, fresh.covariate_weights)
    ):
        return "threshold or offsets do"
    return ""
