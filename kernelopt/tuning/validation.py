"""Fits and scores every grid point on every fold.

A fold is a vector of sample weights, so that all folds share one Gram matrix. Its validation rows
have no weight, but the certificate's kernel product gives their decision values all the same.
"""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.backends.run import Run
from kernelopt.base import nested
from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import TooLargeError
from kernelopt.base.validation import size_text
from kernelopt.batch import SharedGram, Team, warm_start
from kernelopt.batch.cluster import Cluster
from kernelopt.batch.head_start import HeadStart
from kernelopt.batch.least_squares import Spectrum, is_least_squares
from kernelopt.batch.team import runs_on_threads
from kernelopt.losses import Squared
from kernelopt.modelling.problem import Problem, form_of, is_given_by_C, source_of
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Solution, Status, model_of
from kernelopt.solving import carry_out, conclude
from kernelopt.tuning.grids import parts_of
from kernelopt.tuning.results import Outcome, failure, portable
from kernelopt.tuning.scoring import Fold, Scorer

#: Grid points with one kernel: their places, and the changes that they make to the problem.
_Points = list[tuple[int, dict[str, Any]]]
#: Batches to aim for on each worker of a cluster, so that the workers finish together.
_ROUNDS = 4


@dataclass
class _Chain:
    """Grid points that differ in lam alone: their places, and their problems on all rows."""

    shared: SharedGram
    points: list[tuple[int, Problem]]


class Validation:
    """One search.

    Attributes:
        outcomes: For each grid point, by its place, what became of its fits.
    """

    def __init__(
        self, problem: Problem, folds: list[Fold], scorer: Scorer, tol: float, team: Team
    ) -> None:
        self.problem, self.folds, self.scorer = problem, folds, scorer
        self.tol, self.team = tol, team
        self.outcomes: dict[int, list[Outcome]] = {}
        # Scores such as R^2 mean nothing on one row, so single rows are scored together.
        self.pooled = len(folds) > 1 and all(len(fold.test) == 1 for fold in folds)

    def run(self, points: list[dict[str, Any]]) -> None:
        kernels, cluster = self._by_kernel(points), self.team.cluster
        if cluster is None or not kernels:
            self._fit_here(list(kernels))
        else:
            self._fit_on_cluster(kernels, cluster)
        if self.pooled:
            for place, changes in itertools.chain(*kernels):
                self._pool(place, changes)

    def _fit_on_cluster(self, kernels: list[_Points], cluster: Cluster) -> None:
        """A batch is one kernel on some folds, so that paths stay whole and share its values."""
        count = min(len(self.folds), -(-_ROUNDS * cluster.size // len(kernels)))
        every = np.arange(len(self.folds))
        parts = np.array_split(every, count)
        batches = [
            (points, part, self.team.deputy())
            for points in kernels
            for part in ([every] if self._may_have_closed_form(points) else parts)
        ]
        done = {}
        shared = self.problem, self.folds, self.scorer, self.tol
        for turn, found in cluster.map(_fit_batch, shared, batches):
            done[turn] = found
            self.team.show(finished=len(batches[turn][0]) * len(batches[turn][1]))
        for turn in range(len(batches)):
            for place, outcomes in done[turn].items():
                self.outcomes.setdefault(place, []).extend(outcomes)

    def _may_have_closed_form(self, points: _Points) -> bool:
        tried = (changes.get("loss", self.problem.loss) for _, changes in points)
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
        for place, point in enumerate(points):
            try:
                changes = nested.updated(parts_of(self.problem), point)
            except Exception as error:
                self._fail(place, error)
            else:
                _group(groups, changes.get("kernel")).append((place, changes))
        return [members for _, members in groups]

    def _chains(self, group: _Points) -> list[_Chain]:
        chains: list[tuple[Any, list[tuple[int, Problem]]]] = []
        try:
            base = self.problem.replace(kernel=group[0][1].get("kernel", self.problem.kernel))
            passes = len(group) * len(self.folds)
            shared = SharedGram(source_of(base), self.team.resources, passes)
        except Exception as error:
            for place, _ in group:
                self._fail(place, error)
            return []
        for place, changes in group:
            try:
                problem = base.replace(**changes | {"kernel": base.kernel})
                shared.evidence(problem)
            except Exception as error:
                self._fail(place, error)
                continue
            key = (problem.loss, problem.penalty, problem.fit_intercept)
            _group(chains, key).append((place, problem))
        return [_Chain(shared, sorted(each, key=lambda p: -p[1].lam)) for _, each in chains]

    def _fail(self, place: int, error: Exception) -> None:
        self.outcomes[place] = [failure(error)]
        self.team.show(finished=len(self.folds))

    def _fit(self, chains: list[_Chain]) -> None:
        for chain in [chain for chain in chains if self._has_closed_form(chain)]:
            self._leave_one_out(chain)
        chains = [chain for chain in chains if chain.points[0][0] not in self.outcomes]
        threaded = all(
            chain.shared.threadsafe and runs_on_threads(chain.points[0][1].loss) for chain in chains
        )
        tasks = [(chain, fold) for chain in chains for fold in self.folds]
        held = max((chain.shared.held for chain in chains), default=0)
        results = self.team.map(self._follow, tasks, threaded=threaded, held=held)
        self.team.raise_if_interrupted()
        for task, (chain, _) in enumerate(tasks):
            for (place, _), outcome in zip(chain.points, results[task], strict=True):
                self.outcomes.setdefault(place, []).append(outcome)

    def _follow(self, task: tuple[_Chain, Fold], resources: Resources) -> list[Outcome]:
        """One fold along one chain, each fit starting from the one before."""
        chain, fold = task
        weights = fold.counts(form_of(self.problem).size)
        if self.problem.sample_weight is not None:
            weights *= self.problem.sample_weight
        gram, previous, head = chain.shared.gram(resources), None, None
        outcomes, judge = [], None
        for _, whole in chain.points:
            if self.team.interrupted:
                break
            try:
                problem = whole.replace(sample_weight=weights)
                run = self.team.run(problem, gram, self.tol, chain.shared.evidence(problem))
                judge = run.judge.follow(judge)
                if previous is None:
                    head = HeadStart.of(run) if self.team.backend == "auto" else None
                elif head is None or head.gave_up:
                    head, run.start = None, warm_start(problem, previous)
                else:
                    head.move_to(form_of(problem))
                solution = self.team.solve(problem, run, carry_out if head is None else head.solve)
                previous = solution if solution.status == Status.OPTIMAL else None
                outcomes.append(self._outcome(solution, run, fold.test))
            except Exception as error:
                outcomes.append(failure(error))
                self.team.show(finished=1)
        return outcomes

    def _outcome(self, solution: Solution, run: Run, rows: Index) -> Outcome:
        outcome = _account(solution)
        if solution.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return outcome
        assert run.best is not None
        problem, model = solution.problem, model_of(solution)
        values = run.best.primal.fitted[rows] + model.shift
        if problem.covariates is not None:
            values += problem.covariates[rows] @ model.covariate_weights
        if model.self_similarity is not None:
            values -= run.gram.diagonal[rows] / 2
        if self.pooled:
            return outcome._replace(values=values)
        return outcome._replace(score=self.scorer(problem, solution, rows, values))

    def _pool(self, place: int, changes: dict[str, Any]) -> None:
        outcomes, rows = self.outcomes[place], np.concatenate([fold.test for fold in self.folds])
        values: list[Array] = [each.values for each in outcomes if each.values is not None]
        if len(values) == len(outcomes):
            try:
                problem = self.problem.replace(**changes)
                score = self.scorer(problem, None, rows, np.concatenate(values))
                self.outcomes[place] = [
                    each._replace(score=score, values=None) for each in outcomes
                ]
            except Exception as error:
                self.outcomes[place] = [failure(error)]

    def _has_closed_form(self, chain: _Chain) -> bool:
        """Whether this is leave-one-out for the squared loss. Raises if that cannot fit."""
        if self.folds[0].train is not None or not is_least_squares(chain.points[0][1]):
            return False
        needed = 8 * Spectrum.COPIES * len(self.folds) ** 2 + chain.shared.held
        if needed > self.team.resources.memory:
            raise TooLargeError(
                f"Exact leave-one-out on {len(self.folds):,} rows needs {size_text(needed)}, but "
                f"memory is {size_text(self.team.resources.memory)}. Raise memory, or use cv=10."
            )
        return True

    def _leave_one_out(self, chain: _Chain) -> None:
        """The certificate is that of the fit on all rows, from the same decomposition."""
        gram = chain.shared.gram(self.team.resources)
        spectrum = Spectrum(form_of(chain.points[0][1]), gram)
        for place, problem in chain.points:
            form = form_of(problem)
            run = self.team.run(problem, gram, self.tol, chain.shared.evidence(problem))
            run.offer(spectrum.candidate(form))
            note = "Rounding spoilt the leave-one-out formula. Use a larger lam, or scale X."
            outcome = _account(conclude(problem, run, Status.STALLED, note))
            values = spectrum.left_out(form, keep_lam=not is_given_by_C(problem))
            self.outcomes[place] = [outcome._replace(values=values)]
            self.team.show(finished=len(self.folds))


def _fit_batch(
    problem: Problem,
    folds: list[Fold],
    scorer: Scorer,
    tol: float,
    batch: tuple[_Points, Index, Callable[[], Team]],
) -> dict[int, list[Outcome]]:
    """On a worker of a cluster."""
    points, part, deputy = batch
    with deputy() as team:
        search = Validation(problem, folds, scorer, tol, team)
        search.folds = [folds[place] for place in part]
        search._fit_here([points])
    return {place: list(map(portable, each)) for place, each in search.outcomes.items()}


def _group(groups: list[tuple[Any, list[Any]]], key: Any) -> list[Any]:
    """The members that have this key. Keys are compared, since a custom part may have no hash."""
    for known, members in groups:
        with contextlib.suppress(ValueError):  # a part that holds arrays has no plain equality
            if known is key or known == key:
                return members
    groups.append((key, []))
    return groups[-1][1]


def _account(solution: Solution) -> Outcome:
    gap = solution.certificate.relative_gap
    return Outcome(
        np.nan, len(solution.support), gap, solution.time, solution.status, solution.message
    )
