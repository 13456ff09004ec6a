"""What a figure needs of a model, whether that is a solution or an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, as_floats, column_names, dense
from kernelopt.base.errors import InputError
from kernelopt.base.validation import plural
from kernelopt.capacity.geometry import require_solution, training_support
from kernelopt.capacity.models import is_estimator, last_step, without_rows
from kernelopt.fits import Fits
from kernelopt.kernels import Linear
from kernelopt.kernels.base import traits
from kernelopt.losses import EpsilonInsensitive, NuInsensitive, SquaredEpsilonInsensitive
from kernelopt.modelling.problem import Problem, columns_of, plain_form
from kernelopt.modelling.targets import as_labels
from kernelopt.result import margin_edge
from kernelopt.solution import Solution

_NONE = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Subject:
    """A model with the rows to draw.

    Attributes:
        used: The rows that have weight.
        support: The rows to ring.
        values: The decision function, of two classes or a novelty model.
        edge: The decision value at which the margin ends, or 0 for none.
        tube: The half-width of a regression's tube, or 0 for none.
        solution: That of its only problem, if it has one and holds it.
    """

    name: str
    task: str
    X: Array
    y: Array | None
    columns: tuple[str, ...] | None
    classes: Array | None
    used: Index
    support: Index
    predict: Callable[[Array], Array]
    values: Callable[[Array], Array]
    edge: float
    tube: float
    solution: Solution | None

    @property
    def axis_names(self) -> tuple[str, ...]:
        if self.columns is not None:
            return tuple(map(plain_text, self.columns))
        return ("x",) if self.X.shape[1] == 1 else ("$x_1$", "$x_2$")


def plain_text(value: Any) -> str:
    """A user's name or label, which Matplotlib is not to read as mathematics."""
    return str(value).replace("$", r"\$")


def subject_of(model: Any, X: Any, y: Any, count: int) -> Subject:
    """The model must have `count` features."""
    if is_estimator(model):
        return _of_estimator(model, X, y, count)
    require_solution(model)
    if X is not None or y is not None:
        raise InputError("A solution is drawn over its own rows. X and y are for an estimator.")
    problem = model.problem
    _require_points(problem.X, count, problem.kernel if traits(problem.kernel).pairwise else None)
    if problem.covariates is not None:
        raise InputError(
            "A model with covariates has no value away from its rows, so it cannot be drawn. "
            "Solve problem.replace(covariates=None)."
        )
    return Subject(
        repr(problem.loss), problem.loss.task, dense(problem.X), problem.y, columns_of(problem),
        problem.classes, plain_form(problem).used_rows, training_support(model), model.predict,
        model.decision_function, max(margin_edge(model), 0) if problem.classes is not None else 0,
        _tube(model), model,
    )  # fmt: skip


def _require_points(X: Any, count: int, pairwise: Any) -> None:
    if pairwise is not None or len(X.shape) != 2:
        raise InputError(
            f"The inputs of {pairwise or 'this kernel'} are not points with coordinates, so they "
            "cannot be drawn. plot.gram shows any kernel."
        )
    if X.shape[1] != count:
        raise InputError(
            f"This figure needs a model of exactly {count} {plural('feature', count)}, but X has "
            f"{X.shape[1]}. Fit one to X[:, :{count}], or to a projection of X."
        )


def _tube(solution: Solution) -> float:
    loss = getattr(solution.problem, "loss", None)
    if isinstance(loss, NuInsensitive):
        return float(solution.offsets[0])
    return loss.epsilon if isinstance(loss, EpsilonInsensitive | SquaredEpsilonInsensitive) else 0


def _of_estimator(whole: Any, X: Any, y: Any, count: int) -> Subject:
    """It is drawn by its own methods, so a pipeline is drawn over its raw features."""
    model, _ = last_step(whole)
    tags, classes = model.__sklearn_tags__(), getattr(model, "classes_", None)
    task = {"classifier": "classification", "regressor": "regression"}.get(tags.estimator_type)
    solutions: Any = getattr(model, "_solutions", ())
    columns = column_names(X)
    if X is None:
        X, y, used = _held_rows(whole)
    else:
        if y is None and task is not None:
            raise InputError("The rows need their targets too. Pass the model, X and y.")
        X = X if hasattr(X, "shape") else np.asarray(X)
        used = np.arange(X.shape[0])
    pairwise = tags.input_tags.pairwise and model is whole
    _require_points(X, count, "a precomputed kernel" if pairwise else None)
    if (known := getattr(whole, "feature_names_in_", None)) is not None:
        if columns is not None and columns != tuple(known):
            raise InputError(f"X has the columns {list(columns)}, but the model has {list(known)}.")
        columns = tuple(known)
    X = dense(Linear().prepare(X))
    if task is not None:
        y = as_floats(y, "y") if classes is None else as_labels(y)
        if len(y) != len(X):
            raise InputError(f"X has {len(X)} rows, but y has {len(y)}.")
        y = y.ravel() if y.size == len(y) else y
        if classes is not None and (others := set(y.tolist()) - set(classes.tolist())):
            raise InputError(f"y has {others.pop()!r}, but the classes are {classes.tolist()}.")

    def named(rows: Array) -> Any:
        import pandas as pd

        return rows if known is None else pd.DataFrame(rows, columns=known)

    only = solutions[0] if len(solutions) == 1 and solutions[0]._model is not None else None
    has_margin = classes is not None and len(classes) == 2 and (only or not solutions)
    return Subject(
        type(model).__name__, task or "novelty", X, y if task else None, columns, classes, used,
        _support_among(model, last_step(whole, named(X))[1], only),
        lambda rows: whole.predict(named(rows)), lambda rows: whole.decision_function(named(rows)),
        float(bool(has_margin)), _tube(only) if only else getattr(model, "epsilon", 0),
        only if hasattr(model, "solutions_") else None,
    )  # fmt: skip


def _held_rows(model: Any) -> tuple[Any, Any, Index]:
    """An estimator's training rows, their targets, and those that have weight."""
    solutions = getattr(model, "solutions_", None) and model._solutions
    if not solutions or not isinstance(problem := solutions[0].problem, Problem):
        raise without_rows(model)
    if not hasattr(model, "classes_"):
        y = None if problem.y is None else np.transpose([each.problem.y for each in solutions])
        return problem.X, y, plain_form(problem).used_rows
    if isinstance(solutions, Fits) and solutions.training.places is None:
        X = solutions.training.rows
    elif getattr(model, "_calibration", None) is not None:
        X = model._calibration.source.rows
    else:
        raise without_rows(model)
    return X, model.classes_[model._labels], np.flatnonzero(model._labels >= 0)


def _support_among(model: Any, rows: Any, only: Solution | None) -> Index:
    """The support's indices, if the rows that reach the model are its training rows."""
    expansion = getattr(getattr(model, "_expansions", None), "expansion", None)
    if expansion is None and only is not None and only._model is not None:
        expansion = only._model.expansion
    if expansion is None or len(expansion.support) != expansion.rows.shape[0]:
        return _NONE
    rows = dense(Linear().prepare(rows))
    inside = np.flatnonzero(expansion.support < len(rows))  # constraints may name other inputs
    support, kept = expansion.support[inside], dense(expansion.rows[inside])[:, : rows.shape[1]]
    return np.sort(support) if np.allclose(rows[support], kept, rtol=1e-6, atol=0) else _NONE
