"""An estimator's data and default grid, for a search."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from kernelopt.base.arrays import Array, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.losses import NuHinge
from kernelopt.modelling.inputs import Inputs
from kernelopt.modelling.problem import Problem
from kernelopt.modelling.targets import as_labels, checked_weights
from kernelopt.runtime.resources import Resources
from kernelopt.tuning.grids import Grid, default_grid
from kernelopt.tuning.results import last_step
from kernelopt.tuning.scoring import Sample

#: What the presets call a problem's parameters.
_PRESET_NAMES = {"kernel__gamma": "gamma", "loss__nu": "nu"}


def is_preset(model: Any) -> bool:
    return "backend" not in model.get_params(deep=False)


def require_own(estimator: Any) -> None:
    model = last_step(estimator)[1]
    if not hasattr(type(model), "certificate_"):
        raise InputError(
            f"tune takes a Problem, an estimator of kernelopt.estimators or kernelopt.svm, or a "
            f"Pipeline that ends in one, but got {type(model).__module__}.{type(model).__name__}. "
            "Import its namesake from kernelopt.svm if there is one, or use GridSearchCV."
        )


def sample_of(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Sample, Array | None]:
    """The rows, checked as far as splitting needs; and their weights."""
    if X is None or (y is None and (is_classifier(estimator) or is_regressor(estimator))):
        raise InputError("An estimator has no data of its own. Call tune(estimator, grid, X, y).")
    classes = labels = None
    try:
        X, y = indexable(X, y)
        if get_tags(estimator).input_tags.pairwise and not is_sparse(X):
            X = np.asarray(X)
        if is_classifier(estimator):
            y = column_or_1d(as_labels(y), warn=True)
            check_classification_targets(y)
            classes, labels = np.unique(y, return_inverse=True)
    except (ValueError, TypeError) as error:
        raise InputError(str(error)) from None
    size = X.shape[0] if hasattr(X, "shape") else len(X)
    if get_tags(estimator).input_tags.pairwise and X.shape != (size, size):
        raise InputError(f"A precomputed kernel must be square, but X has the shape {X.shape}.")
    if classes is not None and len(classes) < 2:
        raise InputError(f"A classifier needs two classes or more, but y has {classes.tolist()}.")
    weights = None if sample_weight is None else checked_weights(sample_weight, size)
    return Sample(X, y, size, np.arange(size), classes, labels), weights


def estimator_grid(
    estimator: Any, sample: Sample, weights: Array | None, resources: Resources
) -> Grid:
    """The default grid of a problem that has the estimator's parts and all its rows."""
    prefix, model, X = last_step(estimator)[0], clone(estimator), sample.X
    while isinstance(model, Pipeline):
        X = model[:-1].fit_transform(X, sample.y) if len(model) > 1 else X
        model = model[-1]
    options = {} if is_preset(model) else {"reset": True}
    job = model._jobs(X, sample.y, weights, **options)[0]
    arguments = job.arguments | {"sample_weight": weights, "constraints": None}
    if sample.labels is not None:  # the grid does not depend on which rows are in which class
        ranks = np.arange(sample.size) if weights is None else np.cumsum(weights > 0)
        arguments["y"] = ranks % 2
    job.source.fit_within(resources)
    axes = default_grid(Problem(Inputs(job.source), kernel=job.source.kernel, **arguments))
    if sample.labels is not None and isinstance(arguments["loss"], NuHinge):
        totals = np.bincount(sample.labels, weights)
        limit = 1.8 / (1 + totals.max() / totals[totals > 0].min())
        axes["loss__nu"] = tuple(nu for nu in axes["loss__nu"] if nu <= limit) or (limit / 2,)
    if is_preset(model):
        axes = {_PRESET_NAMES.get(name, name): values for name, values in axes.items()}
        if hasattr(model, "alpha"):
            axes["alpha"] = tuple(float(f"{0.5 / C:.2g}") for C in axes.pop("C")[::-1])
    return {prefix + name: values for name, values in axes.items()}
