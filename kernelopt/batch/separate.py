"""Problems with constraints or a `Learned` kernel, which are solved, kept and evaluated one by one.

Constraints may name further inputs and derivatives, at which a model then has coefficients too, and
each problem learns a kernel of its own. So they fit neither a `Table` nor `Expansions`.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.batch.batches import object_bytes, require_room
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import Jobs
from kernelopt.batch.pool import Pool
from kernelopt.fits.subsets import Lazy
from kernelopt.kernels.pacing import pacing
from kernelopt.modelling.problem import Problem, drop_derived, source_of
from kernelopt.result import margin_edge
from kernelopt.runtime.clock import Clock, Unready, checking
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Solution, Status, model_of
from kernelopt.solving import Goal, unstarted

#: A problem's constraints and its function take about as much again as its solution, each.
_COPIES = 3
#: The most decision values that are held at once.
_VALUES = 1 << 21


class Solutions(Lazy[Solution]):
    """One for each job. That of a problem which was not reached is made when it is asked for.

    Stating and judging it takes milliseconds, which for many would far overrun a time limit.
    """

    def __init__(self, jobs: Jobs, found: dict[int, Solution], pool: Pool, tol: float) -> None:
        self._jobs, self.found, self._tol = jobs, found, tol
        self.stop = Status.INTERRUPTED if pool.interrupted else Status.TIME_LIMIT
        self._advice = pool.advice(self.stop)

    def __len__(self) -> int:
        return len(self._jobs)

    def _item(self, index: int) -> Solution:
        if index not in self.found:
            solution = unstarted(self._jobs[index].problem(), self._tol, Clock(time_limit=0))
            drop_derived(solution.problem)
            if solution.status != Status.OPTIMAL:
                message = (
                    f"This problem was not reached, so its model is a constant. {self._advice}"
                )
                solution = replace(solution, status=self.stop, message=message)
            self.found[index] = solution
        return self.found[index]

    def has_status(self, status: Status) -> Array:
        each = (self.found[i].status if i in self.found else self.stop for i in range(len(self)))
        return np.array([own == status for own in each])


def solve_separately(jobs: Jobs, pool: Pool, goal: Goal) -> Sequence[Solution]:
    """A solution for each job, even if the pool is interrupted or runs out of time."""
    require_room(jobs, _COPIES * object_bytes(jobs), pool.resources.memory)
    pool.expected += len(jobs)
    reached = itertools.takewhile(lambda i: not (i and pool.clock.has_run_out), range(len(jobs)))
    problems: Iterable[Problem] = map(jobs.problem, reached)
    if len(jobs) > 1 and pool.cluster is not None:
        found = _on_cluster(jobs, list(problems), pool, goal, pool.cluster)
    else:
        # An error in the constraints of the last shows at once, unless the time is needed.
        found = _in_turn(list(problems) if pool.clock.time_limit is None else problems, pool, goal)
    if len(found) < len(jobs):
        return Solutions(jobs, found, pool, goal.tol)
    return tuple(found[index] for index in range(len(jobs)))


def _in_turn(problems: Iterable[Problem], pool: Pool, goal: Goal) -> dict[int, Solution]:
    found, clock, shared = {}, pool.clock, None
    with pool.until_interrupted(), suppress(Unready), pacing(clock):
        for index, problem in enumerate(problems):
            with checking(clock.check_preparation):
                if shared is None or not shared.serves(problem):
                    shared = None  # one stored matrix at a time
                    shared = SharedGram(source_of(problem), pool.resources, passes=1)
                evidence = shared.evidence(problem)
            found[index] = pool.solve(problem, shared.whole, goal, evidence=evidence).solution
            drop_derived(problem)
            pool.raise_if_interrupted()
    return found


def _on_cluster(
    jobs: Jobs, problems: list[Problem], pool: Pool, goal: Goal, cluster: Cluster
) -> dict[int, Solution]:
    source, given, found = jobs.source, jobs.arguments, {}
    shared = source, source.rows, source.kernel, given["loss"], given["constraints"]
    items = [(problem, pool.worker_options(), goal) for problem in problems]
    for index, solution in cluster.map(_solve_one, shared, items, pool.clock):
        if solution is not None:
            found[index] = replace(solution, problem=problems[index])
        pool.show(finished=1)
    return found


def _solve_one(*arguments: Any) -> Solution | None:
    """On a worker. The problem does not go back."""
    problem, options, goal = arguments[-1]
    with Pool.on_worker(options) as pool:
        solution = _in_turn([problem], pool, goal).get(0)
    return solution and replace(solution, problem=None)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Functions:
    """It is called as `Expansions` is, and evaluates the solutions one by one.

    Attributes:
        unit_margins: Whether classifiers are scaled to have their margins at 1.
    """

    solutions: Sequence[Solution]
    unit_margins: bool = False

    def __call__(
        self,
        rows: Rows,
        n_jobs: int | None,
        finish: Callable[[Array], Array] = np.transpose,
        memory: int | str = DEFAULT_MEMORY,
    ) -> Array:
        models = list(map(model_of, self.solutions))
        edges = np.array([margin_edge(each) if self.unit_margins else 1 for each in self.solutions])
        scales = 1 / np.where(edges > 0, edges, 1)[:, None]
        with Resources(memory, n_jobs) as resources, single_threaded_blas():
            step = max(1, min(_VALUES, resources.memory // 64) // len(models))
            parts = (rows[start : start + step] for start in range(0, rows.shape[0] or 1, step))
            values = ([m.expansion(part, resources) + m.shift for m in models] for part in parts)
            return np.concatenate([finish(scales * np.array(each)) for each in values])
