"""Probabilities for losses that have none: one slope, fitted to held-out decision values.

This is Platt's scaling without his offset, which would let the most probable class differ from
the predicted one.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.batch import Pool
from kernelopt.batch.batches import solve_jobs
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import are_separate
from kernelopt.batch.separate import Functions, solve_separately
from kernelopt.estimators.base import without_optimum
from kernelopt.estimators.multiclass import Scheme
from kernelopt.gram import GramSource
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import traits
from kernelopt.moved import Renamed
from kernelopt.solving import Goal

FOLDS = 5
#: No more folds are fitted once this many distinct rows have been held out.
_ENOUGH = 2000
#: A row is common if it has this many copies, and they are this share of all the rows.
_COPIES, _SHARE = 5, 0.01
#: The gap for these fits, and the slope's range as a multiple of 1 / the typical score.
_TOL, _RANGE = 1e-3, 1e4
_STEP = (-1e-3, 1e-3)
_GOAL = Goal(_TOL, polish=True)


@dataclass(frozen=True, eq=False)
class Refits(Renamed):
    """A classifier's problems, which can be solved again with other weights."""

    source: GramSource
    scheme: Scheme
    weights: Array
    arguments: dict[str, Any]
    options: dict[str, Any]
    goal: Goal = _GOAL
    evidence: Evidence | None = None
    columns: tuple[str, ...] | None = None

    @property
    def _are_separate(self) -> bool:
        return are_separate(self.source, self.arguments)

    def _refit(self, pool: Pool, weights: Array) -> Expansions | Functions:
        """Raises `InputError` if these weights give no model."""
        goal, named = replace(self.goal, tol=_TOL), self._are_separate
        jobs = self.scheme.jobs(self.source, weights, self.arguments, self.columns, named=named)
        if not self._are_separate:
            fits = solve_jobs(jobs, pool, goal, self.evidence)
            pool.raise_if_interrupted()
            return self.scheme.expansions(fits)
        solutions = solve_separately(jobs, pool, goal)
        pool.raise_if_interrupted()
        if lost := without_optimum(solutions):
            raise InputError(lost.message)
        return self.scheme.functions(solutions)

    def _warn_of_no_folds(self, errors: list[str]) -> None:
        """Constraints that suit all the rows and no fold are likely to be a mistake."""
        if errors and self.arguments.get("constraints") is not None:
            warnings.warn(
                "No fold could be fitted under the constraints, so the probabilities are "
                f"calibrated on the training rows, and may be too confident. {errors[0]}",
                stacklevel=2,
            )


class Calibration(Refits):
    """All that is needed to find the slope, which is done when it is first asked for."""

    @cached_property
    def slope(self) -> float:
        """The factor that turns decision values into log-odds."""
        with Pool(**self.options) as pool:
            return self._find_slope(pool)

    def _find_slope(self, pool: Pool) -> float:
        labels = self.scheme.labels
        pairwise = traits(self.source.kernel).pairwise
        keys = np.arange(len(labels)) if pairwise else _content_keys(self.source.rows)
        folds, distinct = _folds(keys, labels, self.scheme.present)
        common, disputed = _recurring(keys, labels)
        # The copies of a common row are so many observations, which smooth the targets less.
        extra = common.copy()
        extra[np.unique(keys, return_index=True)[1]] = False
        distinct += np.bincount(labels[extra], minlength=labels.max() + 1)[self.scheme.present]
        held, scores, errors = [], [], []
        for fold in np.unique(folds[folds >= 0]):
            rows = np.flatnonzero(folds == fold)
            weights = np.where((folds == fold) & ~common & ~disputed, 0, self.weights)
            try:
                scores.append(self._scores(pool, weights, rows))
            except InputError as error:  # such as a nu that is infeasible without these rows
                errors.append(str(error))
                continue
            held.append(rows)
            if len(np.unique(keys[np.concatenate(held)])) >= _ENOUGH:
                break
        if not held:  # the rows' own scores must do, and the targets' smoothing keeps them modest
            self._warn_of_no_folds(errors)
            held = [np.flatnonzero(labels >= 0)]
            scores = [self._scores(pool, self.weights, held[0])]
        return self._best_slope(np.concatenate(held), np.concatenate(scores), distinct)

    def _scores(self, pool: Pool, weights: Array, rows: Array) -> Array:
        expansions = self._refit(pool, weights)
        return expansions(self.source.rows[rows], pool.resources.threads, self.scheme.scores)

    def _best_slope(self, rows: Array, scores: Array, distinct: Array) -> float:
        from scipy.optimize import brentq

        scheme, count = self.scheme, len(self.scheme.present)
        truth = np.searchsorted(scheme.present, scheme.labels[rows])
        # Platt's targets: a class of n rows is right with probability (n + 1) / (n + 2).
        doubt = 1 / (distinct[truth] + 2)
        targets = np.repeat(doubt[:, None] / (count - 1), count, axis=1)
        targets[np.arange(len(rows)), truth] = 1 - doubt
        targets *= self.weights[rows, None]
        unit = float(np.average(np.abs(scores).mean(axis=1), weights=self.weights[rows])) or 1.0

        def gradient(t: float) -> float:
            """Of the log-likelihood in the slope's logarithm. A root is found to full precision."""
            low, high = (scheme.log_probabilities(scores, np.exp(t + h) / unit) for h in _STEP)
            return float(np.sum(targets * (high - low)))

        ends = -np.log(_RANGE), np.log(_RANGE)
        if gradient(ends[0]) <= 0 or gradient(ends[1]) >= 0:
            return float(np.exp(ends[gradient(ends[0]) > 0])) / unit
        return float(np.exp(brentq(gradient, *ends, xtol=1e-11))) / unit


def _folds(keys: Array, labels: Array, present: Array) -> tuple[Array, Array]:
    """Each row's fold, or -1 if it is never held out; and each class's count of distinct rows."""
    folds, counts, turn = np.full(len(labels), -1), [], 0
    for label in present:
        rows = np.flatnonzero(labels == label)
        distinct, ranks = np.unique(keys[rows], return_inverse=True)
        counts.append(len(distinct))
        if len(distinct) > 1:
            folds[rows], turn = (turn + ranks) % FOLDS, turn + len(distinct)
    return folds, np.array(counts)


def _recurring(keys: Array, labels: Array) -> tuple[Array, Array]:
    """Whether each row is common, and whether it has a copy in another class.

    Either shows that inputs recur, so a new row may be one that the model has seen. Such rows are
    scored in their folds but stay in the fits. Without them a model of categories would know
    nothing of theirs, or only the other class's side, and its slope would come out near zero.
    """
    used = np.flatnonzero(labels >= 0)
    _, first, group, copies = np.unique(
        keys[used], return_index=True, return_inverse=True, return_counts=True
    )
    common, disputed = np.zeros((2, len(keys)), bool)
    common[used] = copies[group] >= max(_COPIES, _SHARE * len(used))
    disputed[used] = np.bincount(group, labels[used] != labels[used[first]][group])[group] > 0
    return common, disputed


def _content_keys(X: Rows) -> Array:
    """A hash of each row. Copies of a row then share a fold, as one row with their weight would."""
    if is_sparse(X):
        sums = np.cumsum(np.append(np.uint64(0), _mixed(X.data, X.indices)))
        return sums[X.indptr[1:]] - sums[X.indptr[:-1]]
    if X.dtype == object:
        texts = all(isinstance(x, str) for x in X)
        return np.unique(X, return_inverse=True)[1] if texts else np.arange(len(X))
    parts = np.array_split(X, 1 + X.size // (1 << 20))
    return np.concatenate([_mixed(part, np.arange(X.shape[1])).sum(axis=1) for part in parts])


def _mixed(values: Array, columns: Array) -> Array:
    """Scrambled bits of each entry and its column; 0 for a zero, so that sparse rows agree."""
    bits = (values + 0.0).view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(32))) * (2 * columns.astype(np.uint64) + np.uint64(1))
    bits *= np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))
