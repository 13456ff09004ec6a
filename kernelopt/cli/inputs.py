"""Reads the data file of a command, and matches it with a saved model."""

import argparse
import contextlib
import copy
from typing import Any

import numpy as np

from kernelopt.base.arrays import Rows, is_sparse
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
from kernelopt.result import with_expansion
from kernelopt.solution import Solution, model_of
from kernelopt.storage import models
from kernelopt.storage.refitting import parts_within

#: Sparse rows with more than this share of non-zeros are no larger as a dense matrix.
_DENSE_ENOUGH = 2 / 3


def read_data(options: argparse.Namespace, **wishes: Any) -> Dataset:
    given = {n: getattr(options, n) for n in ("target", "format", "header", "decimal", "encoding")}
    request = Request(ignore=tuple(options.ignore), **given, **wishes)
    try:
        return readers.read(options.data, request)
    finally:
        for text in request.notes:
            note(f"{readers.title(options.data)}: {text}")


def compact(X: Rows) -> Rows:
    return X.toarray() if is_sparse(X) and X.nnz > _DENSE_ENOUGH * X.shape[0] * X.shape[1] else X


def named(X: Rows, columns: Any) -> Any:
    """With its column names, which the model then matches in Python too."""
    if columns is None or is_sparse(X) or X.ndim != 2:
        return X
    import pandas as pd

    return pd.DataFrame(X, columns=list(columns), copy=False)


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
    data = read_data(
        options,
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
    return model, Dataset(compact(X), data.y, layout)


def _layout(model: Any, stored: Any, name: str) -> Layout:
    """What `fit` stored; a model from Python knows its width, and perhaps its columns."""
    expansion = model_of(solutions_of(model)[0]).expansion
    rows, columns = expansion.rows, getattr(model, "feature_names_in_", expansion.columns)
    if isinstance(expansion.kernel, Differentiated):
        rows = points_of(rows)
    if rows.ndim == 1 and not all(isinstance(row, str) for row in rows):
        raise InputError(f"{name} takes inputs that no data file holds. Load it in Python.")
    width = getattr(model, "n_features_in_", rows.shape[1]) if rows.ndim == 2 else None
    if (width or 0) > MAX_FEATURES:
        raise InputError(f"{name} takes {width:,} features, over the limit of {MAX_FEATURES:,}.")
    match stored:
        case None:
            return Layout(width, None if columns is None else tuple(columns))
        case {
            "columns": list() | None as names,
            "target": str() | None as target,
            "roles": list() | None as roles,
            "first_index": 0 | 1 | None as first,
        } if names is None or len(names) == (width or 1):
            columns, kinds = (tuple(map(str, each)) if each else None for each in (names, roles))
            return Layout(width, columns, target, kinds, first)
    raise InputError(f"{name} is damaged (its `layout` is not valid). Copy it or save it again.")


def _padded(X: Rows, width: int) -> Rows:
    from scipy.sparse import csr_array

    X = csr_array(X)
    return csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], width))


def predictions(model: Any, data: Dataset, n_jobs: int | None) -> Any:
    """Features that the training file never had were zero in it, as LIBSVM has it."""
    X, width = data.X, data.layout.width
    if width is None or X.shape[1] == width:
        return _predict(model, X, n_jobs)
    first = solutions_of(model)[0]
    kernel, fitted = first.problem.kernel, model_of(first).expansion.kernel
    X = _padded(X, X.shape[1])
    unseen = np.unique(X.indices[X.indices >= width])
    note(f"the training file had no values for {len(unseen)} of these features: they were 0 there.")
    if not (isinstance(kernel, Standardised) or traits(kernel).explicit or traits(kernel).pairwise):
        fixed = Anchored | Approximated | Differentiated
        if not any(isinstance(part, fixed) for part in parts_within(fitted)):
            with contextlib.suppress(ValueError):
                wide = X[:, np.concatenate([np.arange(width), unseen])]
                return _predict(_widened(model, wide.shape[1]), compact(wide), n_jobs)
        note(f"{kernel!r} takes {width} features, so those beyond them were left out.")
    return _predict(model, compact(X[:, :width]), n_jobs)


def _predict(model: Any, X: Rows, n_jobs: int | None) -> Any:
    if isinstance(model, Solution):
        return model.predict(X, n_jobs=n_jobs)
    if "n_jobs" in model.get_params(deep=False):
        model.set_params(n_jobs=n_jobs)
    return model.predict(for_estimator(model, X))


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
