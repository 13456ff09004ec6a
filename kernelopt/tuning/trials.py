"""Fits and scores an estimator at every grid point on every fold.

Each fit is the estimator's own on that fold's rows, so class weights, a default gamma and a
pipeline's transformers are found as `GridSearchCV` would find them, whatever the settings. The
fits that differ only in the penalty's weight run in turn within a `Series`, and share through it.
"""

import itertools
import numbers
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing, get_tags

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.batch import Pool
from kernelopt.batch.pool import runs_on_threads
from kernelopt.batch.series import AllRows, Series
from kernelopt.kernels.base import Kernel, hints
from kernelopt.losses import Loss
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Status
from kernelopt.tuning.estimator_scoring import EstimatorScorer
from kernelopt.tuning.grids import Grid, points_of
from kernelopt.tuning.results import Outcome, account_of, failure, last_step, portable
from kernelopt.tuning.scoring import Fold, Sample

#: The parameters that weigh the penalty, each with the sign of the direction in which it falls.
_STRENGTHS = {"C": 1, "lam": -1, "alpha": -1}
_KERNEL_PARAMETERS = ("kernel", "gamma", "degree", "coef0")

#: Estimators that differ only in the penalty's weight, which falls, with their points' indices.
_Chain = list[tuple[int, Any]]


def configured(estimator: Any, changes: dict[str, Any]) -> Any:
    """An unfitted copy with these parameters. A new `C` or `lam` takes the place of either."""
    prefix, known = last_step(estimator)[0], estimator.get_params()
    weights = {prefix + "C", prefix + "lam"}
    cleared = dict.fromkeys(weights if weights & changes.keys() and weights <= known.keys() else ())
    fresh = {n: clone(v) if isinstance(v, BaseEstimator) else v for n, v in changes.items()}
    try:
        return _copy(estimator).set_params(**cleared | fresh)
    except InputError:
        raise
    except (ValueError, AttributeError) as error:
        raise InputError(str(error)) from None


def _copy(estimator: Any) -> Any:
    """A clone that has the same kernel, since a copy of a user's may not compare equal to it."""
    copy = clone(estimator)
    if isinstance(kernel := getattr(last_step(estimator)[1], "kernel", None), Kernel):
        last_step(copy)[1].kernel = kernel
    return copy


def fit(estimator: Any, X: Any, y: Any, weights: Array | None) -> Any:
    options = {} if weights is None else {last_step(estimator)[0] + "sample_weight": weights}
    return estimator.fit(X, y, **options)


@dataclass(frozen=True, eq=False)
class Trials:
    """One search.

    Attributes:
        settings: Parameters for the validation fits alone, unless the grid has them.
    """

    estimator: Any
    settings: dict[str, Any]
    sample: Sample
    weights: Array | None
    folds: list[Fold]
    scorer: EstimatorScorer

    def run(self, axes: Grid, pool: Pool) -> list[list[Outcome]]:
        """For each grid point, what became of its fits."""
        outcomes: list[list[Outcome]] = [[] for _ in points_of(axes)]
        chains = self._chains(axes, outcomes)
        self.scorer.require_method([chain[0][1] for chain in chains])
        tasks = list(itertools.product(chains, self.folds))
        if (cluster := pool.cluster) is None:
            found = self._fit_here(tasks, pool)
        else:
            batches, found = [(task, pool.worker_options()) for task in tasks], {}
            for turn, each in cluster.map(_fit_on_worker, (self,), batches, pool.clock):
                found[turn] = each
                pool.show(finished=len(each))
        for turn, (chain, _) in enumerate(tasks):
            for (index, _), outcome in zip(chain, found[turn], strict=True):
                outcomes[index].append(outcome)
        return list(map(self._scored_together, outcomes)) if self._pooled else outcomes

    @property
    def _pooled(self) -> bool:
        """Scores such as R^2 mean nothing on one row, so single rows are scored together."""
        single = len(self.folds) > 1 and all(len(fold.test) == 1 for fold in self.folds)
        return single and self.scorer.can_pool

    def _chains(self, axes: Grid, outcomes: list[list[Outcome]]) -> list[_Chain]:
        """Those of one kernel are next to each other. A point that cannot be set has failed."""
        prefix, points = last_step(self.estimator)[0], points_of(axes)
        own = {name: name.removeprefix(prefix).partition("__")[0] for name in axes}
        strength = next((prefix + name for name in _STRENGTHS if prefix + name in axes), "")
        others = sorted(
            axes.keys() - {strength}, key=lambda n: (own[n] not in _KERNEL_PARAMETERS, n)
        )
        places = points_of({name: tuple(range(len(values))) for name, values in axes.items()})

        def key(index: int) -> list[int]:
            return [places[index][name] for name in others]

        def order(index: int) -> tuple[list[int], float]:
            value = points[index].get(strength)
            sign = _STRENGTHS.get(strength.removeprefix(prefix), 0)
            return key(index), sign * float(value) if isinstance(value, numbers.Real) else 0.0

        chains = []
        for _, indices in itertools.groupby(sorted(range(len(points)), key=order), key):
            chain = []
            for index in indices:
                try:
                    chain.append((index, configured(self.estimator, self.settings | points[index])))
                except Exception as error:
                    outcomes[index].append(failure(error))
            chains.append(chain)
        return [chain for chain in chains if chain]

    def _fit_here(self, tasks: list[tuple[_Chain, Fold]], pool: Pool) -> dict[int, list[Outcome]]:
        chains = list({id(chain): chain for chain, _ in tasks}.values())
        threaded = all(_runs_on_threads(chain[0][1]) for chain in chains)
        workers = min(pool.resources.threads, len(tasks)) if threaded else 1
        # A pipeline's last step has other rows. Each worker copies its fold from the matrix.
        X = None if last_step(self.estimator)[0] or len(tasks) == 1 else self.sample.X
        passes = len(self.folds) * max(map(len, chains), default=1)
        rows = AllRows(X, passes, pool.resources.memory // (1 + workers))
        pooled = self._pooled

        def follow(task: tuple[_Chain, Fold], resources: Resources) -> list[Outcome]:
            with pool.hosting(resources):
                return list(self._follow(*task, rows, pool, resources, pooled=pooled))

        with _without_warnings_of_gaps():
            found = pool.map(follow, tasks, threaded=threaded)
        pool.raise_if_interrupted()
        return found

    def _follow(
        self,
        chain: _Chain,
        fold: Fold,
        rows: AllRows,
        pool: Pool,
        resources: Resources,
        *,
        pooled: bool,
    ) -> Iterator[Outcome]:
        train = np.flatnonzero(fold.counts(self.sample.size)) if fold.train is None else fold.train
        series = Series(rows, train, fold.test, len(chain), resources)
        for _, unfitted in chain:
            pool.raise_if_interrupted()
            try:
                columns = train if get_tags(unfitted).input_tags.pairwise else None
                seen, unseen = (self._part(each, columns) for each in (train, fold.test))
                with series.running():
                    outcome = self._outcome(_copy(unfitted), seen, unseen, pooled=pooled)
            except Exception as error:
                outcome = failure(error)
            pool.show(finished=1)
            yield outcome

    def _outcome(self, model: Any, seen: Any, unseen: Any, *, pooled: bool) -> Outcome:
        began = time.perf_counter()
        fit(model, *seen)
        outcome = account_of(model)._replace(time=time.perf_counter() - began)
        if outcome.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return outcome
        if pooled:
            return outcome._replace(values=self.scorer.response(model, unseen[0]))
        return outcome._replace(score=self.scorer(model, *unseen))

    def _part(self, rows: Index, columns: Index | None = None) -> tuple[Any, ...]:
        """X, y and the weights at these rows, as copies that a transformer may change."""
        whole = self.sample.X, self.sample.y, self.weights
        X, y, weights = (None if each is None else _safe_indexing(each, rows) for each in whole)
        return X if columns is None else _safe_indexing(X, columns, axis=1), y, weights

    def _scored_together(self, outcomes: list[Outcome]) -> list[Outcome]:
        if any(each.values is None for each in outcomes):
            return outcomes
        _, y, weights = self._part(np.concatenate([fold.test for fold in self.folds]))
        try:
            score = self.scorer.pooled([each.values for each in outcomes], y, weights)
        except Exception as error:
            return [failure(error)]
        return [each._replace(score=score, values=None) for each in outcomes]


def _fit_on_worker(trials: Trials, batch: tuple[Any, dict[str, Any]]) -> list[Outcome]:
    task, options = batch
    with Pool(**options) as pool:
        return list(map(portable, trials._fit_here([task], pool)[0]))


def _runs_on_threads(estimator: Any) -> bool:
    """Not if it would call a user's function or cvxpy, which may not be safe on several threads."""
    for name, value in estimator.get_params().items():
        own = name.rpartition("__")[2]
        if isinstance(value, Kernel):
            safe = hints(value).threadsafe
        elif isinstance(value, Loss):
            safe = runs_on_threads(value)
        elif own in ("constraints", "backend"):
            safe = value in (None, "auto", "smo", "newton")
        else:  # a kernel's hints answer for its own fields
            safe = "kernel__" in name or isinstance(value, type) or not callable(value)
        if not safe:
            return False
    return True


@contextmanager
def _without_warnings_of_gaps() -> Iterator[None]:
    """The table has each fit's status, and one warning sums them up."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        warnings.filterwarnings("ignore", "Solver terminated early .* gap", ConvergenceWarning)
        yield
