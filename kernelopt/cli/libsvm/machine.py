"""A LIBSVM model as an estimator that the command predicts with, and the data to go with it."""

import argparse
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.errors import InputError
from kernelopt.batch.expansions import Expansions
from kernelopt.cli import inputs, readers
from kernelopt.cli.libsvm import file
from kernelopt.cli.libsvm.file import ModelFile
from kernelopt.cli.output import note
from kernelopt.cli.readers import Dataset, Layout
from kernelopt.estimators import platt
from kernelopt.estimators.multiclass import Scheme
from kernelopt.model import Expansion


def _shifts(model: ModelFile) -> Array:
    return -model.rho if model.labels is None else model.rho


class _Functions(Expansions):
    """A file's functions, each positive for the second class of its pair as a `Scheme` has it."""

    def __init__(self, model: ModelFile) -> None:
        self.coef = model.functions if model.labels is None else -model.functions
        self.shifts, count = _shifts(model), len(model.owners)
        self.support, self._labels = np.arange(count), model.owners
        rows = np.zeros((0, count)) if model.is_precomputed else inputs.compact(model.vectors)
        first = self.coef[[0]].toarray()[0]
        self.expansion = Expansion(model.kernel, model.kernel.prepare(rows), self.support, first)


class Machine(BaseEstimator):
    """It predicts as svm-predict does. Its classes and columns are in sorted order, as elsewhere.

    X has the columns of the file's vectors; for a precomputed kernel, one for each vector.
    """

    def __init__(self, model: ModelFile, n_jobs: int | None = None) -> None:
        self.model, self.n_jobs = model, n_jobs

    @property
    def classes_(self) -> Array | None:
        return None if self.model.labels is None else np.sort(self.model.labels)

    @cached_property
    def _functions(self) -> _Functions:
        return _Functions(self.model)

    @cached_property
    def _scheme(self) -> Scheme:
        labels: Any = self.model.labels
        return Scheme(labels, np.arange(len(labels)), pairs=True, whole=False)

    def values(self, X: Rows, finish: Any = np.transpose) -> Array:
        """A column for each function, or what `finish` makes of a row for each."""
        if len(self.model.owners) == 0:  # constants; none, if it was trained on one class
            return finish(np.tile(_shifts(self.model)[:, None], X.shape[0]))
        return self._functions(self._functions.expansion.prepare(X), self.n_jobs, finish)

    def predict(self, X: Rows) -> Array:
        """Of the classes with the most votes, the first in the file."""
        if self.model.labels is not None:
            return self.model.labels[self.values(X, lambda v: self._scheme.votes(v).argmax(axis=1))]
        values = self.decision_function(X)
        return np.where(values > 0, 1, -1) if self.model.task == "novelty" else values

    def decision_function(self, X: Rows) -> Array:
        """As a `KernelClassifier`'s: for the later of two classes, or each class's worst duel."""
        if self.model.labels is None:
            return self.values(X)[:, 0]
        scores = self.values(X, self._scheme.scores)[:, np.argsort(self.model.labels)]
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Rows) -> Array:
        """The first class has 1 / (1 + exp(A f + B)), so the second has the log-odds A f + B."""
        assert self.model.labels is not None
        assert self.model.sigmoids is not None
        finish = partial(platt.probabilities, self._scheme, self.model.sigmoids.T * [-1, 1])
        return self.values(X, finish)[:, np.argsort(self.model.labels)]


def read_for_model(options: argparse.Namespace, targets: str) -> tuple[Machine, Dataset]:
    """The model, and the data in the same columns. Targets are required of training data alone."""
    model = file.read(options.model)
    if vars(options).get("probabilities") and model.labels is not None and model.sigmoids is None:
        raise InputError(
            f"{options.model} has no probA and probB. Train it with -b 1, or ask for "
            "--decision-values."
        )
    wishes = {"targets": "unused" if model.task == "novelty" else targets, "labels": "numbers"}
    if not model.is_precomputed:
        model, data = _with_features(model, options, wishes)
    elif targets == "required":
        data = inputs.read_data(options, precomputed=True, **wishes)
    else:  # a table would not say which training row each column is
        serials = tuple(model.serials) or (1,)
        layout = Layout(len(serials), first_index=1, serials=serials)
        options = argparse.Namespace(**vars(options) | {"format": options.format or "libsvm"})
        data = inputs.read_data(options, precomputed=True, layout=layout, **wishes)
        data = replace(data, X=data.X[:, : len(model.serials)], layout=Layout(None))
    return Machine(model, options.n_jobs), data


def _with_features(
    model: ModelFile, options: argparse.Namespace, wishes: dict[str, Any]
) -> tuple[ModelFile, Dataset]:
    """Indices are matched as they are, as in svm-predict. A table's columns count from `first`.

    The file does not say how its training data counted, or how wide that was: a feature that is
    zero in every support vector leaves no trace.
    """
    first, given = int(0 not in model.vectors.indices), options.first_index
    count, title = model.vectors.shape[1] - first, readers.title(options.data)
    literal = argparse.Namespace(**vars(options) | {"first_index": given or 0})
    data = inputs.read_data(literal, layout=Layout(count) if count else None, **wishes)
    X, shift = sparse.csr_array(data.X), first
    if data.layout.first_index is None:
        if X.shape[1] < count:
            raise InputError(f"{title} has {X.shape[1]} features, but the model takes {count}.")
        extra = f" The model has {count}, and 0 for the rest." if X.shape[1] > count else ""
        note(f"{title}: its features were taken in order, as the indices from {first}.{extra}")
    elif given is None:
        shift = 0
        if first and 0 in X.indices:
            note(f"{title} has the index 0, which is taken to be zero in the support vectors.")
    elif given != first:
        note(f"{title}: its index {given} was taken as {first}, the model's first.")
    width = max(X.shape[1] + shift, model.vectors.shape[1])
    X, vectors = (
        sparse.csr_array((rows.data, rows.indices + by, rows.indptr), (rows.shape[0], width))
        for rows, by in ((X, shift), (model.vectors, 0))
    )
    return replace(model, vectors=vectors), replace(data, X=inputs.compact(X), layout=Layout(width))
