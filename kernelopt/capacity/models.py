"""The solutions within a fitted estimator, a preset, or a pipeline that ends in one."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from kernelopt.base.errors import InputError
from kernelopt.modelling.problem import Problem
from kernelopt.solution import Solution
from kernelopt.solving import solve


def is_estimator(model: Any) -> bool:
    return hasattr(model, "get_params") and not isinstance(model, type)


def last_step(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The fitted estimator of kernelopt's at the end of any pipeline, and X as it arrives there."""
    while hasattr(model, "steps"):
        if X is not None and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1]
    if not hasattr(type(model), "certificate_"):
        raise InputError(
            f"This needs a Solution, an estimator of kernelopt.estimators or kernelopt.svm, or a "
            f"Pipeline that ends in one, but got {type(model).__module__}.{type(model).__name__}. "
            "From a search, pass its best estimator."
        )
    if not vars(model).keys() & {"_solutions", "dual_coef_"}:
        raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.")
    return model, X


def without_rows(model: Any) -> InputError:
    return InputError(
        f"This {type(model).__name__} does not hold its training rows. capacity.report, "
        "plot.decision_boundary and plot.regression take them after the model, as (model, X, y). "
        "For the others, fit an estimator of kernelopt.estimators."
    )


def solutions_of(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None
) -> dict[Any, Solution]:
    """Each solution, by its pair of classes, its class or its output. With X it is found again."""
    model, X = last_step(model, X)
    if getattr(model, "multiclass", None) == "multinomial":
        raise InputError(
            "A multinomial classifier is one problem in several functions, which has no one margin "
            "or norm. Fit it with multiclass='ovo' or 'ovr' to measure each binary problem."
        )
    if X is not None:
        solutions = _found_again(model, X, y, sample_weight)
    elif not (solutions := getattr(model, "solutions_", ())):
        raise without_rows(model)
    if not isinstance(solutions[0].problem, Problem):
        raise without_rows(model)
    names: Any = range(len(solutions))
    if (scheme := getattr(model, "_scheme", None)) is not None:
        names = scheme.classes[scheme.present].tolist()
        if scheme.pairs or len(names) == 2:
            names = itertools.combinations(names, 2)
    return dict(zip(names, solutions, strict=True))


def _found_again(model: Any, X: Any, y: Any, sample_weight: Any) -> Sequence[Solution]:
    """Fits repeat exactly, so these are the model's own if the data is."""
    from sklearn.base import clone

    again, proof = clone(model), model.certificate_
    if proof is None or proof.psd == "unchecked":
        raise InputError(
            f"This {type(model).__name__} has no certificate, as its problem is not convex or has "
            "no penalty. Use a PSD kernel such as 'rbf', and an alpha above 0."
        )
    if hasattr(type(again), "solutions_"):
        solutions = again.fit(X, y, sample_weight).solutions_
    elif hasattr(again, "_solve"):
        solutions = again._solve(again._jobs(X, y, sample_weight))
    else:
        solutions = [solve(job.problem()) for job in again._jobs(X, y, sample_weight)]
    found = [each.certificate for each in solutions]
    objective, gaps = sum(each.primal_objective for each in found), sum(each.gap for each in found)
    slack = abs(gaps) + abs(proof.gap)
    if len(found) != len(model.certificates_) or not math.isclose(
        objective, proof.primal_objective, abs_tol=slack
    ):
        raise InputError(
            f"This is not the data that the model was fitted on: it gives the objective "
            f"{objective:.6g}, not {proof.primal_objective:.6g}. Pass the same X, y and "
            "sample_weight, and leave the parameters as they were."
        )
    return solutions


def one_solution(model: Any) -> Any:
    """An estimator's only solution. Anything else is returned as it is."""
    if not is_estimator(model):
        return model
    solution, *others = solutions_of(model).values()
    if others:
        raise InputError(
            f"This needs one problem, but the estimator has {1 + len(others):,}, for its classes "
            "or outputs. Pass one of its `solutions_`."
        )
    return solution
