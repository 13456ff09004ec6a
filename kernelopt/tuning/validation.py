"""Fits and scores every grid point on every fold.

A fold is a vector of sample weights, so that all folds share one Gram matrix. Its validation rows
have no weight, but the certificate's kernel product gives their decision values all the same.
Constraints are added only once a problem has its fold's weights, so they see no other rows.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base import nested
from kernelopt.base.arrays import Array, Index
from kernelopt.batch import Pool, SharedGram
from kernelopt.batch.pool import runs_on_threads
from kernelopt.batch.series import equal
from kernelopt.losses import Squared
from kernelopt.modelling.constrained import Constraints
from kernelopt.modelling.problem import Problem, form_of, source_of
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Status, model_of
from kernelopt.solving import Fit, Goal, is_least_squares, leave_one_out
from kernelopt.tuning.grids import parts_of
from kernelopt.tuning.results import Outcome, account, failure, portable
from kernelopt.tuning.scoring import Fold, Scorer

#: Grid points with one kernel: their indices, and the changes that they make to the problem.
_Points = list[tuple[int, dict[str, Any]]]
#: Batches to aim for on each worker of a cluster, so that the workers finish together.
_ROUNDS = 4


@dataclass
class _Chain:
    """Grid points that differ in lam alone: their indices, and their problems on all rows.

    Those problems, and so the `shared` matrix, are without the `constraints`.
    """

    shared: SharedGram
    points: list[tuple[int, Problem]]
    constraints: Constraints | None

    @property
    def runs_on_threads(self) -> bool:
        is_safe = self.shared.threadsafe and runs_on_threads(self.points[0][1].loss)
        return is_safe and self.constraints is None


class Validation:
    """One search, on a problem without constraints. Each grid point names its own, or None.

    Attributes:
        outcomes: For each grid point, by its index, what became of its fits.
    """

    def __init__(
        self, problem: Problem, folds: list[Fold], scorer: Scorer, tol: float, pool: Pool
    ) -> None:
        self.problem, self.folds, self.scorer = problem, folds, scorer
        self.tol, self.pool = tol, pool
        self.outcomes: dict[int, list[Outcome]] = {}
        # Scores such as R^2 mean nothing on one row, so single rows are scored together.
        self.pooled = len(folds) > 1 and all(len(fold.test) == 1 for fold in folds)

    def run(self, points: list[dict[str, Any]]) -> None:
        kernels, cluster = self._by_kernel(points), self.pool.cluster
        if cluster is None or not kernels:
            self._fit_here(list(kernels))
        else:
            self._fit_on_cluster(kernels, cluster)
        if self.pooled:
            for index, changes in itertools.chain(*kernels):
                self._score_together(index, changes)

    def _fit_on_cluster(self, kernels: list[_Points], cluster: Cluster) -> None:
        """A batch is one kernel on some folds, so that paths stay whole and share its values."""
        count = min(len(self.folds), -(-_ROUNDS * cluster.size // len(kernels)))
        every = np.arange(len(self.folds))
        parts = np.array_split(every, count)
        batches = [
            (points, part, self.pool.worker_options())
            for points in kernels
            for part in ([every] if self._may_have_closed_form(points) else parts)
        ]
        done = {}
        shared = self.problem, self.folds, self.scorer, self.tol
        for turn, found in cluster.map(_fit_batch, shared, batches, self.pool.clock):
            done[turn] = found
            self.pool.show(finished=len(batches[turn][0]) * len(batches[turn][1]))
        for turn in range(len(batches)):
            for index, outcomes in done[turn].items():
                self.outcomes.setdefault(index, []).extend(outcomes)

    def _may_have_closed_form(self, points: _Points) -> bool:
        plain = (changes for _, changes in points if changes["constraints"] is None)
        tried = (changes.get("loss", self.problem.loss) for changes in plain)
        return self.folds[0].train is None and any(type(loss) is Squared for loss in tried)

    def _fit_here(self, kernels: list[_Points]) -> None:
        waiting: list[_Chain] = []
        while kernels:  # a kernel's work is let go once its fits are done
            chains = self._chains(kernels.pop(0))
            if chains and chains[0].shared.held:  # one stored matrix at a time
                self._fit(chains)
            else:
                waiting += chains
            del chains
        self._fit(waiting)

    def _by_kernel(self, points: list[dict[str, Any]]) -> list[_Points]:
        """The changes to the problem that each point makes, grouped by their kernel."""
        groups: list[tuple[Any, _Points]] = []
        for index, point in enumerate(points):
            try:
                changes = nested.updated(parts_of(self.problem), point)
            except Exception as error:
                self._fail(index, error)
            else:
                _group(groups, changes.get("kernel")).append((index, changes))
        return [members for _, members in groups]

    def _chains(self, group: _Points) -> list[_Chain]:
        chains: list[tuple[Any, list[tuple[int, Problem]]]] = []
        try:
            base = self.problem.replace(kernel=group[0][1].get("kernel", self.problem.kernel))
            passes = len(group) * len(self.folds)
            shared = SharedGram(source_of(base), self.pool.resources, passes)
        except Exception as error:
            for index, _ in group:
                self._fail(index, error)
            return []
        for index, changes in group:
            try:
                problem = base.replace(**changes | {"kernel": base.kernel, "constraints": None})
                shared.evidence(problem)
            except Exception as error:
                self._fail(index, error)
                continue
            key = (problem.loss, problem.penalty, problem.fit_intercept, changes["constraints"])
            _group(chains, key).append((index, problem))
        return [
            _Chain(shared, sorted(each, key=lambda p: -p[1].lam), key[-1]) for key, each in chains
        ]

    def _fail(self, index: int, error: Exception) -> None:
        self.outcomes[index] = [failure(error)]
        self.pool.show(finished=len(self.folds))

    def _fit(self, chains: list[_Chain]) -> None:
        for chain in chains:
            leaves_one = self.folds[0].train is None and chain.constraints is None
            if leaves_one and is_least_squares(chain.points[0][1]):
                self._leave_one_out(chain)
        chains = [chain for chain in chains if chain.points[0][0] not in self.outcomes]
        threaded = all(chain.runs_on_threads for chain in chains)
        tasks = [(chain, fold) for chain in chains for fold in self.folds]
        held = max((chain.shared.held for chain in chains), default=0)
        results = self.pool.map(self._follow, tasks, threaded=threaded, held=held)
        self.pool.raise_if_interrupted()
        for task, (chain, _) in enumerate(tasks):
            for (index, _), outcome in zip(chain.points, results[task], strict=True):
                self.outcomes.setdefault(index, []).append(outcome)

    def _follow(self, task: tuple[_Chain, Fold], resources: Resources) -> list[Outcome]:
        """One fold along one chain, each fit starting from the one before."""
        chain, fold = task
        weights = fold.counts(form_of(self.problem).size)
        if self.problem.sample_weight is not None:
            weights *= self.problem.sample_weight
        shared, goal = chain.shared, Goal(self.tol, disposable=True)
        gram, outcomes, previous = shared.gram(resources), [], None
        for _, whole in chain.points:
            if self.pool.interrupted:
                break
            try:
                problem = whole.replace(sample_weight=weights, constraints=chain.constraints)
                if not shared.serves(problem):
                    shared = SharedGram(source_of(problem), resources, len(chain.points))
                    gram, previous = shared.whole, None
                evidence = shared.evidence(problem)
                fit = self.pool.solve(
                    problem, gram, goal, evidence=evidence, start=previous, batched=True
                )
                previous = fit if fit.solution.status == Status.OPTIMAL else None
                outcomes.append(self._outcome(fit, fold.test))
            except Exception as error:
                outcomes.append(failure(error))
                self.pool.show(finished=1)
        return outcomes

    def _outcome(self, fit: Fit, rows: Index) -> Outcome:
        solution, outcome = fit.solution, account(fit.solution)
        if solution.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return outcome
        problem, model = solution.problem, model_of(solution)
        values = fit.fitted[rows] + model.shift
        if problem.covariates is not None:
            values += problem.covariates[rows] @ model.covariate_weights
        if model.self_similarity is not None:
            values -= source_of(problem).diagonal[rows] / 2
        if self.pooled:
            return outcome._replace(values=values)
        return outcome._replace(score=self.scorer(problem, solution, rows, values))

    def _score_together(self, index: int, changes: dict[str, Any]) -> None:
        outcomes, rows = self.outcomes[index], np.concatenate([fold.test for fold in self.folds])
        values: list[Array] = [each.values for each in outcomes if each.values is not None]
        if len(values) == len(outcomes):
            try:
                problem = self.problem.replace(**changes | {"constraints": None})
                score = self.scorer(problem, None, rows, np.concatenate(values))
                self.outcomes[index] = [
                    each._replace(score=score, values=None) for each in outcomes
                ]
            except Exception as error:
                self.outcomes[index] = [failure(error)]

    def _leave_one_out(self, chain: _Chain) -> None:
        """The certificate is that of the fit on all rows, from the same decomposition."""
        indices, problems = zip(*chain.points, strict=True)
        gram, evidence = chain.shared.whole, chain.shared.evidence(problems[0])
        found = leave_one_out(problems, gram, self.tol, evidence)
        for index, (solution, values) in zip(indices, found, strict=True):
            self.outcomes[index] = [account(solution)._replace(values=values)]
            self.pool.show(finished=len(self.folds))


def _fit_batch(
    problem: Problem,
    folds: list[Fold],
    scorer: Scorer,
    tol: float,
    batch: tuple[_Points, Index, dict[str, Any]],
) -> dict[int, list[Outcome]]:
    """On a worker of a cluster."""
    points, part, options = batch
    with Pool(**options) as pool:
        search = Validation(problem, folds, scorer, tol, pool)
        search.folds = [folds[index] for index in part]
        search._fit_here([points])
    return {index: list(map(portable, each)) for index, each in search.outcomes.items()}


def _group(groups: list[tuple[Any, list[Any]]], key: Any) -> list[Any]:
    """The members that have this key. Keys are compared, since a custom part may have no hash."""
    for known, members in groups:
        if equal(known, key):
            return members
    groups.append((key, []))
    return groups[-1][1]
