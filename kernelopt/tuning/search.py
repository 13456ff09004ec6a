"""The search for the best parameters."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelopt.base import nested
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.base.validation import number
from kernelopt.batch import Pool
from kernelopt.modelling.problem import Problem, require_one_function, source_of, unconstrained
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solution import Status
from kernelopt.solving import Goal, warn_unless_optimal
from kernelopt.tuning.grids import checked_grid, default_grid, edges, parts_of
from kernelopt.tuning.results import Outcome, Tuning, TuningWarning, summary
from kernelopt.tuning.scoring import Scorer, folds_of
from kernelopt.tuning.validation import Validation

#: The gap that `verify` asks for by default.
_VERIFY_TOL = 1e-6


def tune(
    problem: Problem,
    grid: Mapping[str, Any] | None = None,
    *,
    cv: Any = 5,
    scoring: Any = None,
    tol: float = 1e-4,
    n_jobs: int | None = None,
    groups: Any = None,
    backend: str = "auto",
    memory: int | str = DEFAULT_MEMORY,
    progress: bool | None = None,
) -> Tuning:
    """Chooses parameters by validation, and solves the problem with them on all rows.

    Args:
        problem: The data, and whatever the grid does not vary. Its `constraints` are called for
            each fit, with the training rows of that fold alone.
        grid: Lists of values for "C" or "lam", "kernel", "loss", "penalty", "fit_intercept",
            "constraints" or a part's parameter such as "kernel__gamma". Every combination is
            tried. None takes the trade-off and the kernel's width from the data.
        cv: A number of folds, which are shuffled and for classes stratified; a share of the rows
            to hold out; a scikit-learn splitter; or a list of (train, test) indices. With
            `LeaveOneOut()` the squared loss needs no fit for each row.
        scoring: A scikit-learn scorer or its name, or "neg_loss" for minus the mean of the
            problem's own loss. None is "accuracy" for classes, "r2" for a built-in loss that is
            symmetric in the residual, and otherwise "neg_loss".
        tol: The relative gap for each validation fit. The refit on all rows is solved to 1e-6, or
            to `tol` if that is smaller or the backend is "sgd".
        n_jobs: The cores to use in all; None is every core that the process may use.
        groups: A label for each row; rows with the same one stay in one fold.
        backend: As in `solve`.
        memory: As in `solve`, for all the fits together.
        progress: As in `solve`.

    Returns:
        The best point, its solution and the table. A `TuningWarning` says if that point is on the
        grid's edge or if some points failed, and a `NotCertifiedWarning` if a fit is not certified.
    """
    require_one_function(problem, "tune")
    tol = number("tol", tol, above=0, below=1)
    pool = Pool(backend=backend, memory=memory, n_jobs=n_jobs, progress=progress)
    plain = unconstrained(problem)
    scorer, folds = Scorer(plain, scoring), folds_of(plain, cv, groups)
    if grid is None:
        source_of(plain).fit_within(pool.resources)
    axes = default_grid(plain) if grid is None else checked_grid(problem, grid)
    points = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    with pool:
        pool.expected = len(points) * len(folds) + 1
        validation = Validation(plain, folds, scorer, tol, pool)
        validation.run([{"constraints": problem.constraints} | point for point in points])
        outcomes = [validation.outcomes[index] for index in range(len(points))]
        rows = tuple(point | summary(each) for point, each in zip(points, outcomes, strict=True))
        scores = np.array([row["score"] for row in rows])
        if np.isnan(scores).all():
            raise _nothing_scored(outcomes[0])
        best = int(np.nanargmax(scores))
        chosen = problem.replace(**nested.updated(parts_of(problem), points[best]))
        gram = source_of(chosen).gram(pool.resources)
        solution = pool.solve(chosen, gram, Goal(refit_tol(tol, backend), disposable=True)).solution
        pool.raise_if_interrupted()
    _warn_of_faults(rows)
    if found := edges(axes, points[best]):
        text = f"The best point is on the grid's edge: {', and '.join(found)}. Extend the grid."
        warnings.warn(text, TuningWarning, 2)
    warn_unless_optimal(solution)
    shaped = scores.reshape([len(values) for values in axes.values()])
    return Tuning(points[best], float(scores[best]), solution, axes, shaped, scorer.name, rows)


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
