"""Solves a batch of jobs side by side: on threads, or on the workers of a cluster."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelopt.backends.run import Run
from kernelopt.base.arrays import Index
from kernelopt.batch.cluster import Cluster
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import Job
from kernelopt.batch.least_squares import is_least_squares, solve_together
from kernelopt.batch.team import Method, Team, runs_on_threads
from kernelopt.form import Candidate
from kernelopt.gram import GramSource
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import Kernel
from kernelopt.model import support_rows
from kernelopt.modelling.problem import Problem, drop_derived, form_of
from kernelopt.result import with_expansion
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.solution import Solution

#: Cholesky beats conjugate gradients for one output up to about this many rows.
_DIRECT_ROWS = 2000
#: Batches for each worker of a cluster when the jobs are pairs of classes, whose times differ.
_ROUNDS = 3


def solve_jobs(
    jobs: Sequence[Job], team: Team, tol: float, method: Method, evidence: Evidence | None = None
) -> list[Solution]:
    """A solution for each job, even if the team is interrupted. They share one source and loss."""
    first, shares = jobs[0].problem(), [job.share for job in jobs]
    team.expected += len(jobs)
    if len(jobs) > 1 and team.cluster is not None:
        return _solve_on_cluster(jobs, team, team.cluster, (tol, method, evidence))
    shared = SharedGram(jobs[0].source, team.resources, sum(shares))
    known = evidence or shared.evidence(first, _used_rows(jobs))
    direct = _direct_optima(jobs, first, shared, team)

    def solve(place: int, resources: Resources) -> Solution:
        def after_direct(problem: Problem, run: Run, backend: str) -> Solution:
            run.backend, run.start = "cholesky", direct[place]
            run.offer(direct[place])
            return method(problem, run, backend)

        job = jobs[place]
        problem = job.problem() if place else first
        run = team.run(problem, shared.gram(resources, job.rows), tol, known)
        solution = team.solve(problem, run, after_direct if direct else method)
        return dataclasses.replace(solution, problem=drop_derived(problem))

    # The largest go first, so that the workers finish together.
    order = sorted(range(len(jobs)), key=lambda place: -shares[place])
    threaded = shared.threadsafe and runs_on_threads(first.loss)
    done = team.map(solve, order, threaded=threaded, held=shared.held)
    found = {order[turn]: solution for turn, solution in done.items()}
    return [found.get(place) or solve(place, team.resources) for place in range(len(jobs))]


def _used_rows(jobs: Sequence[Job]) -> Index:
    """The source's rows that have weight in any of the jobs."""
    used = np.zeros(jobs[0].source.rows.shape[0], bool)
    for job in jobs:
        weights = job.arguments.get("sample_weight")
        used[slice(None) if job.rows is None else job.rows] |= weights is None or weights > 0
    return np.flatnonzero(used)


def _direct_optima(
    jobs: Sequence[Job], first: Problem, shared: SharedGram, team: Team
) -> list[Candidate]:
    """Outputs under the squared loss share one factorisation, if that is the cheaper way."""
    size, gram = len(form_of(first).rows), shared.gram(team.resources)
    if not (is_least_squares(first) and team.backend == "auto"):
        return []
    outputs = len(jobs) / len({job.arguments["lam"] for job in jobs})
    narrow = gram.space is not None and gram.space.width < size / 4
    room = team.resources.memory - shared.held
    if narrow or size > _DIRECT_ROWS * outputs**0.6 or 16 * size**2 > room:
        return []
    with single_threaded_blas():
        return solve_together([form_of(first), *(form_of(job.problem()) for job in jobs[1:])], gram)


def _solve_on_cluster(
    jobs: Sequence[Job], team: Team, cluster: Cluster, settings: tuple[Any, ...]
) -> list[Solution]:
    """Jobs on all rows get one batch a worker, since a batch shares its Gram matrix and factors."""
    source, arguments = jobs[0].source, jobs[0].arguments
    # A batch that waited for a worker would not know how much of a time limit had gone.
    rounds = 1 if jobs[0].rows is None or team.has_time_limit else _ROUNDS
    count = min(len(jobs), rounds * cluster.size)
    order = sorted(range(len(jobs)), key=lambda place: -jobs[place].share)
    batches = [order[start::count] for start in range(count)]
    shared = source, source.fitted, source.kernel, arguments["loss"]
    items = [([jobs[place] for place in each], team.deputy(), settings) for each in batches]
    found: dict[int, Solution] = {}
    for turn, solutions in cluster.map(_solve_batch, shared, items):
        for place, solution in zip(batches[turn], solutions, strict=True):
            job, support = jobs[place], solution.support
            rows = support if job.rows is None else job.rows[support]
            rows = support_rows(source.fitted, source.rows, rows)
            found[place] = with_expansion(solution, rows=rows)
        team.show(finished=len(solutions))
    return [found[place] for place in range(len(jobs))]


def _solve_batch(
    source: GramSource,
    fitted: Kernel,
    _kernel: Kernel,
    _loss: Any,
    item: tuple[list[Job], Callable[[], Team], tuple[Any, ...]],
) -> list[Solution]:
    """On a worker. The solutions go back without their rows, which the sender has."""
    jobs, deputy, settings = item
    source.fitted = fitted  # a second fit might differ, and this is the kernel that will predict
    with deputy() as team:
        solutions = solve_jobs(jobs, team, *settings)
    return [with_expansion(each, rows=None) for each in solutions]
