"""The search for the best parameters."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.base import nested
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.base.validation import choice, number
from kernelopt.batch import Pool
from kernelopt.modelling.problem import Problem, require_one_function, source_of, unconstrained
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solution import Status
from kernelopt.solving import BACKEND_NAMES, Goal, warn_unless_optimal
from kernelopt.tuning.estimator_inputs import estimator_grid, is_preset, require_own, sample_of
from kernelopt.tuning.estimator_scoring import EstimatorScorer
from kernelopt.tuning.grids import (
    Grid,
    as_axes,
    checked_grid,
    default_grid,
    edges,
    parts_of,
    points_of,
)
from kernelopt.tuning.results import Outcome, Tuning, TuningWarning, last_step, summary
from kernelopt.tuning.scoring import Scorer, folds_of, split
from kernelopt.tuning.trials import Trials, configured, fit
from kernelopt.tuning.validation import Validation

#: The gap that `verify` asks for by default, and one that is enough to rank the grid's points.
_VERIFY_TOL, _RANKING_TOL = 1e-6, 1e-4


def tune(
    problem: Any,
    grid: Mapping[str, Any] | None = None,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    tol: float = _RANKING_TOL,
    n_jobs: int | None = None,
    groups: Any = None,
    backend: str = "auto",
    memory: int | str = DEFAULT_MEMORY,
    progress: bool | None = None,
) -> Tuning:
    """Chooses parameters by validation, and fits a problem or an estimator with them on all rows.

    Args:
        problem: Whatever the grid does not vary: a `Problem` with its data, or an estimator, a
            preset or a `Pipeline` that ends in one. Its `constraints` are called for each fit,
            with the training rows of that fold alone.
        grid: Lists of values for "C" or "lam", "kernel", "loss", "penalty", "fit_intercept",
            "constraints" or a part's parameter such as "kernel__gamma". For an estimator, any
            names that `set_params` takes. Every combination is tried. None takes the trade-off
            and the kernel's width from the data.
        X: For an estimator, the inputs.
        y: Their targets.
        sample_weight: Their weights, for the fits and for a scorer that takes them.
        cv: A number of folds, which are shuffled and for classes stratified; a share of the rows
            to hold out; a scikit-learn splitter; or a list of (train, test) indices. With
            `LeaveOneOut()` the squared loss needs no fit for each row.
        scoring: A scikit-learn scorer or its name, or "neg_loss" for minus the mean of the
            problem's own loss. None is "accuracy" for classes, "r2" for a built-in loss that is
            symmetric in the residual, and otherwise "neg_loss"; for any regressor it is "r2".
        tol: The relative gap for each validation fit. A problem's refit is solved to
            1e-6, or to `tol` if that is smaller or the backend is "sgd". An estimator's has its
            own `tol`, or this if it is smaller. A preset takes none.
        n_jobs: The cores to use in all; None is every core that the process may use.
        groups: A label for each row; rows with the same one stay in one fold.
        backend: As in `solve`.
        memory: As in `solve`, for all the fits together.
        progress: As in `solve`.

    Returns:
        The best point, its refit and the table. A `TuningWarning` says if that point is on the
        grid's edge or if some points failed, and a `NotCertifiedWarning` if a fit is not certified.
    """
    tol = number("tol", tol, above=0, below=1)
    limits: dict[str, Any] = {"memory": memory, "n_jobs": n_jobs, "progress": progress}
    if hasattr(problem, "get_params") and not isinstance(problem, type):
        data = X, y, sample_weight, groups
        result = _tune_estimator(problem, grid, data, cv, scoring, tol, backend, limits)
    else:
        require_one_function(problem, "tune")
        if any(each is not None for each in (X, y, sample_weight)):
            raise InputError(
                "A Problem has its own data, so X, y and sample_weight are for an estimator only. "
                "Leave them out, or use problem.replace(X=..., y=...)."
            )
        pool = Pool(backend=backend, **limits)
        result = _tune_problem(problem, grid, groups, cv, scoring, tol, pool)
    _warn_of_faults(result._rows)
    if found := edges(result.grid, result.best_params):
        text = f"The best point is on the grid's edge: {', and '.join(found)}. Extend the grid."
        warnings.warn(text, TuningWarning, 2)
    if result.solution is not None:
        warn_unless_optimal(result.solution)
    return result


def _tune_problem(
    problem: Problem, grid: Any, groups: Any, cv: Any, scoring: Any, tol: float, pool: Pool
) -> Tuning:
    plain = unconstrained(problem)
    scorer, folds = Scorer(plain, scoring), folds_of(plain, cv, groups)
    if grid is None:
        source_of(plain).fit_within(pool.resources)
    axes = default_grid(plain) if grid is None else checked_grid(problem, grid)
    points = points_of(axes)
    with pool:
        pool.expected = len(points) * len(folds) + 1
        validation = Validation(plain, folds, scorer, tol, pool)
        validation.run([{"constraints": problem.constraints} | point for point in points])
        result = _ranked(axes, [validation.outcomes[i] for i in range(len(points))], scorer.name)
        chosen = problem.replace(**nested.updated(parts_of(problem), result.best_params))
        gram = source_of(chosen).gram(pool.resources)
        goal = Goal(refit_tol(tol, pool.backend), disposable=True)
        solution = pool.solve(chosen, gram, goal).solution
        pool.raise_if_interrupted()
    return replace(result, solution=solution)


def _tune_estimator(
    estimator: Any,
    grid: Any,
    data: tuple[Any, ...],
    cv: Any,
    scoring: Any,
    tol: float,
    backend: str,
    limits: dict[str, Any],
) -> Tuning:
    require_own(estimator)
    X, y, sample_weight, groups = data
    if grid is not None and not isinstance(grid, Mapping) and y is None:
        raise InputError("The grid comes before the data. Call tune(estimator, grid, X, y).")
    sample, weights = sample_of(estimator, X, y, sample_weight)
    scorer, folds = EstimatorScorer(estimator, scoring, sample), split(sample, cv, groups)
    prefix, model = last_step(estimator)
    searching, refitting = _settings(model, tol, backend, limits)
    if not is_preset(model):  # the limits that are not given are its own
        limits = {name: refitting.get(name, getattr(model, name)) for name in limits}
        if refitting.get("progress"):  # the search's line is enough
            del refitting["progress"]
    with Pool(**limits) as pool:
        if grid is None:
            grid = estimator_grid(estimator, sample, weights, pool.resources)
        axes = as_axes(grid)
        if prefix[:-2] in axes:  # the grid has other last steps, each with its own settings
            searching, refitting = {}, {}
        pool.expected = len(points_of(axes)) * len(folds)
        settings = {prefix + name: value for name, value in searching.items()}
        outcomes = Trials(estimator, settings, sample, weights, folds, scorer).run(axes, pool)
    result = _ranked(axes, outcomes, scorer.name)
    settings = {prefix + name: value for name, value in refitting.items()}
    best = configured(estimator, settings | result.best_params)
    with pool.resources.confined():
        return replace(result, estimator=fit(best, X, y, weights))


def _settings(
    model: Any, tol: float, backend: str, limits: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters that `tune`'s arguments set: for the validation fits, and for the refit."""
    if is_preset(model):
        if tol != _RANKING_TOL or backend != "auto":
            raise InputError(
                f"{type(model).__name__} stops by its own rule, so tune takes no tol or backend "
                "for it. Leave them out, and set the estimator's parameters."
            )
        return {}, {}
    defaults = {"backend": "auto", "memory": DEFAULT_MEMORY, "n_jobs": None, "progress": None}
    options = limits | {"backend": choice("backend", backend, BACKEND_NAMES)}
    given = {name: value for name, value in options.items() if value != defaults[name]}
    own = number("tol", model.tol, above=0, below=1)
    if tol == _RANKING_TOL:
        return given | {"tol": max(own, tol)}, given
    return given | {"tol": tol}, given | {"tol": min(own, tol)}


def _ranked(axes: Grid, outcomes: list[list[Outcome]], scoring: str) -> Tuning:
    """The result, but for the refit."""
    points = points_of(axes)
    rows = tuple(point | summary(each) for point, each in zip(points, outcomes, strict=True))
    scores = np.array([row["score"] for row in rows])
    if np.isnan(scores).all():
        raise _nothing_scored(outcomes[0])
    best = int(np.nanargmax(scores))
    shaped = scores.reshape([len(values) for values in axes.values()])
    return Tuning(points[best], float(scores[best]), None, axes, shaped, scoring, rows)


def refit_tol(tol: float, backend: str) -> float:
    """The gap for the final model: one that passes `verify`, unless that is out of reach."""
    if backend == "sgd":
        return tol
    return min(tol, _VERIFY_TOL)


def _nothing_scored(outcomes: list[Outcome]) -> Exception:
    for outcome in outcomes:
        if outcome.error is not None:
            outcome.error.add_note("No grid point could be scored. This is the first one's error.")
            return outcome.error
    cause = summary(outcomes)["note"] or "Its score is NaN: use another scoring or larger folds."
    return InputError(f"No grid point could be scored. For the first: {cause}")


def _warn_of_faults(rows: tuple[dict[str, Any], ...]) -> None:
    failed = [row for row in rows if np.isnan(row["score"])]
    doubtful = [row for row in rows if row["status"] != Status.OPTIMAL and row["score"] > -np.inf]
    for faulty, fault, category in (
        (failed, "failed and have no score", TuningWarning),
        (doubtful, "have fits that are not certified", NotCertifiedWarning),
    ):
        if faulty:
            first = faulty[0]["note"] or "Its score is NaN."
            text = f"{len(faulty)} of {len(rows)} grid points {fault}; see the table. {first}"
            warnings.warn(text, category, 3)
