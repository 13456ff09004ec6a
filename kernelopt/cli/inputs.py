"""Reads the data file of a command, and matches it with a saved model."""

import argparse
import contextlib
import copy
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Rows, dense, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.cli import readers
from kernelopt.cli.output import classes_of, note, solutions_of
from kernelopt.cli.readers import Dataset, Layout, Request
from kernelopt.cli.readers.dataset import MAX_FEATURES
from kernelopt.kernels.anchored import Anchored
from kernelopt.kernels.approximate import Approximated
from kernelopt.kernels.base import traits
from kernelopt.kernels.derivatives import Differentiated, points_of
from kernelopt.kernels.scaling import Standardised
from kernelopt.kernels.tabular import Tabular
from kernelopt.result import with_expansion
from kernelopt.solution import Solution, model_of
from kernelopt.storage import models
from kernelopt.storage.refitting import parts_within

#: Sparse rows with more than this share of non-zeros are no larger as a dense matrix.
_DENSE_ENOUGH = 2 / 3
#: The options that are passed on to the readers as they are.
_READING = (
    "target",
    "format",
    "header",
    "decimal",
    "encoding",
    "no_quoting",
    "first_index",
    "sheet",
)


def read_data(options: argparse.Namespace, weight: str | None = None, **wishes: Any) -> Dataset:
    """`weight` is the column of weights, unless an option names one."""
    given = {name: getattr(options, name) for name in _READING}
    aside = {"weight": weight} if weight else {}
    aside |= {n: column for n in ("weight", "groups", "id") if (column := vars(options).get(n))}
    request = Request(ignore=tuple(options.ignore), aside=aside, **given, **wishes)
    try:
        return readers.read(options.data, request)
    finally:
        for text in request.notes:
            note(f"{readers.title(options.data)}: {text}")


def compact(X: Rows) -> Rows:
    return X.toarray() if is_sparse(X) and X.nnz > _DENSE_ENOUGH * X.shape[0] * X.shape[1] else X


def named(X: Rows, columns: Any) -> Any:
    """With its column names, which the model then matches in Python too."""
    is_plain = isinstance(X, np.ndarray) and X.ndim == 2
    return as_frame(X, columns) if is_plain and columns is not None else X


def as_frame(X: Rows, columns: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(dense(X), columns=None if columns is None else list(columns), copy=False)


def read_for_model(options: argparse.Namespace, targets: str) -> tuple[Any, Dataset]:
    """The saved model, and the data with its columns in the model's order."""
    model, stored = models.read(options.model, Solution)
    if isinstance(model, Solution) and model._model is None:
        raise InputError(
            f"{options.model} holds the solution of a Minimize, which has no single prediction and "
            "no single data file. In Python, solution = kernelopt.load(path) gives its functions, "
            "as in solution['f'](X), and kernelopt.certify(problem, solution) checks it."
        )
    first, classes = solutions_of(model)[0], classes_of(model)
    layout = _layout(model, stored, options.model)
    if first.problem.covariate_count:  # type: ignore[attr-defined]
        raise InputError(f"{options.model} has covariates, which only Python can pass to it.")
    textual = classes is not None and any(isinstance(label, str) for label in classes)
    kernel = first.problem.kernel
    data = read_data(
        options,
        weight=layout.weight if targets == "required" else None,
        precomputed=traits(kernel).pairwise,
        impute=isinstance(kernel, Tabular) and kernel.fill is not None,
        layout=layout,
        targets="unused" if first.problem.loss.task == "novelty" else targets,
        labels="text" if textual else "numbers",
        text=layout.width is None,
    )
    X, width = data.X, layout.width
    if width is not None and data.layout.first_index is not None and X.shape[1] < width:
        X = _padded(X, width)
    elif width is not None and data.layout.first_index is None and X.shape[1] != width:
        raise InputError(
            f"{readers.title(options.data)} has {X.shape[1]} features, but the model takes {width}."
        )
    X = as_frame(X[:, :width], layout.columns) if isinstance(kernel, Tabular) else compact(X)
    return model, replace(data, X=X, layout=layout)


def _layout(model: Any, stored: Any, name: str) -> Layout:
    """What `fit` stored; a model from Python knows its width, and perhaps its columns."""
    expansion = model_of(solutions_of(model)[0]).expansion
    rows, columns = expansion.rows, getattr(model, "feature_names_in_", expansion.columns)
    if isinstance(expansion.kernel, Differentiated):
        rows = points_of(rows)
    if rows.ndim == 1 and not all(isinstance(row, str) for row in rows):
        raise InputError(f"{name} takes inputs that no data file holds. Load it in Python.")
    width = getattr(model, "n_features_in_", rows.shape[1]) if rows.ndim == 2 else None
    categorical: tuple[int, ...] = ()
    if isinstance(kernel := solutions_of(model)[0].problem.kernel, Tabular):
        width = len(kernel.categories)
        categorical = tuple(n for n, known in enumerate(kernel.categories) if known)
    if (width or 0) > MAX_FEATURES:
        raise InputError(f"{name} takes {width:,} features, over the limit of {MAX_FEATURES:,}.")
    if stored is None:
        return Layout(width, None if columns is None else tuple(columns), categorical=categorical)
    later = {"serials": None, "weight": None, "stripped": False}
    match later | stored if isinstance(stored, dict) else None:
        case {
            "columns": list() | None as names,
            "target": str() | None as target,
            "roles": list() | None as roles,
            "first_index": 0 | 1 | None as first,
            "serials": list() | None as serials,
            "weight": str() | None as weight,
            "stripped": bool(stripped),
        } if all(each is None or len(each) == (width or 1) for each in (names, serials)) and all(
            isinstance(serial, int) and serial > 0 for serial in serials or ()
        ):
            columns, kinds = (tuple(map(str, each)) if each else None for each in (names, roles))
            numbers = tuple(serials) if serials else None
            return Layout(
                width, columns, target, kinds, first, numbers, weight, stripped, categorical
            )
    raise InputError(f"{name} is damaged (its `layout` is not valid). Copy it or save it again.")


def _padded(X: Rows, width: int) -> Rows:
    from scipy.sparse import csr_array

    X = csr_array(X)
    return csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], width))


def matched(model: Any, data: Dataset) -> tuple[Any, Rows]:
    """A model and rows of one width. Features that the training file lacked were zero in it."""
    X, width = data.X, data.layout.width
    if width is None or X.shape[1] == width:
        return model, X
    first = solutions_of(model)[0]
    kernel, fitted = first.problem.kernel, model_of(first).expansion.kernel
    X = _padded(X, X.shape[1])
    unseen = np.unique(X.indices[X.indices >= width])
    note(f"the training file had no values for {len(unseen)} of these features: they were 0 there.")
    if not (isinstance(kernel, Standardised) or traits(kernel).explicit or traits(kernel).pairwise):
        fixed = Anchored | Approximated | Differentiated
        if not any(isinstance(part, fixed) for part in parts_within(fitted)):
            with contextlib.suppress(ValueError):
                wide = compact(X[:, np.concatenate([np.arange(width), unseen])])
                widened = _widened(model, wide.shape[1])
                call(widened, "predict", wide[:1], 1)  # it raises if the kernel has a fixed width
                return widened, wide
        note(f"{kernel!r} takes {width} features, so those beyond them were left out.")
    return model, compact(X[:, :width])


def call(model: Any, method: str, X: Rows, n_jobs: int | None) -> Any:
    """`predict`, `decision_function` or `predict_proba`, of a solution or of an estimator."""
    if isinstance(model, Solution):
        return getattr(model, method)(X, n_jobs=n_jobs)
    if "n_jobs" in model.get_params(deep=False):
        model.set_params(n_jobs=n_jobs)
    return getattr(model, method)(for_estimator(model, X))


def for_estimator(model: Any, X: Rows) -> Any:
    names = getattr(model, "feature_names_in_", None)
    return named(X.toarray() if names is not None and is_sparse(X) else X, names)


def _widened(model: Any, width: int) -> Any:
    if isinstance(model, Solution):
        rows = compact(_padded(model_of(model).expansion.rows, width))
        return with_expansion(model, rows=rows, columns=None)
    wide = copy.copy(model)
    wide.solutions_ = [_widened(solution, width) for solution in model.solutions_]
    wide.n_features_in_ = width
    for derived in ("feature_names_in_", "_expansions"):
        vars(wide).pop(derived, None)
    return wide
