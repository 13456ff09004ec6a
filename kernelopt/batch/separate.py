"""Problems with constraints, which are solved, kept and evaluated each on its own.

Constraints may name further inputs and derivatives, at which a model then has coefficients too. So
such problems fit neither one Gram matrix, nor a `Table`, nor `Expansions`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.batch.batches import object_bytes, require_room
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import Jobs
from kernelopt.batch.pool import Pool
from kernelopt.kernels.pacing import pacing
from kernelopt.modelling.problem import Problem, drop_derived, source_of
from kernelopt.runtime.clock import Clock, Unready, checking
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Solution, Status, model_of
from kernelopt.solving import Goal, unstarted

#: A problem's constraints and its function take about as much again as its solution, each.
_COPIES = 3
#: The most decision values that are held at once.
_VALUES = 1 << 21


def solve_separately(jobs: Jobs, pool: Pool, goal: Goal) -> tuple[Solution, ...]:
    """A solution for each job, even if the pool is interrupted or runs out of time.

    The user's function is called once for each, in this thread, before any is solved.
    """
    require_room(jobs, _COPIES * object_bytes(jobs), pool.resources.memory)
    problems = [jobs.problem(index) for index in range(len(jobs))]
    pool.expected += len(jobs)
    if len(jobs) > 1 and pool.cluster is not None:
        found = _on_cluster(jobs, problems, pool, goal, pool.cluster)
    else:
        found = _in_turn(problems, pool, goal)
    return tuple(found.get(i) or _unreached(each, pool, goal) for i, each in enumerate(problems))


def _in_turn(problems: Sequence[Problem], pool: Pool, goal: Goal) -> dict[int, Solution]:
    found, clock, shared = {}, pool.clock, None
    with pool.until_interrupted(), suppress(Unready), pacing(clock):
        for index, problem in enumerate(problems):
            if index and clock.has_run_out:
                break
            with checking(clock.check_preparation):
                if shared is None or not shared.serves(problem):
                    shared = None  # one stored matrix at a time
                    shared = SharedGram(source_of(problem), pool.resources, passes=1)
                evidence = shared.evidence(problem)
            found[index] = pool.solve(problem, shared.whole, goal, evidence=evidence).solution
            drop_derived(problem)
    return found


def _unreached(problem: Problem, pool: Pool, goal: Goal) -> Solution:
    solution = unstarted(problem, goal.tol, Clock(time_limit=0))
    drop_derived(problem)
    if solution.status == Status.OPTIMAL:
        return solution
    status = Status.INTERRUPTED if pool.interrupted else Status.TIME_LIMIT
    message = f"This problem was not reached, so its model is a constant. {pool.advice(status)}"
    return replace(solution, status=status, message=message)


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
    """It is called as `Expansions` is, and evaluates the solutions one by one."""

    solutions: Sequence[Solution]
    scales: Any = 1.0

    def __call__(
        self,
        rows: Rows,
        n_jobs: int | None,
        finish: Callable[[Array], Array] = np.transpose,
        memory: int | str = DEFAULT_MEMORY,
    ) -> Array:
        models, scales = list(map(model_of, self.solutions)), np.reshape(self.scales, (-1, 1))
        with Resources(memory, n_jobs) as resources, single_threaded_blas():
            step = max(1, min(_VALUES, resources.memory // 64) // len(models))
            parts = (rows[start : start + step] for start in range(0, rows.shape[0] or 1, step))
            values = ([m.expansion(part, resources) + m.shift for m in models] for part in parts)
            return np.concatenate([finish(scales * np.array(each)) for each in values])
