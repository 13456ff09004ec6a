"""Solves a batch of jobs side by side: on threads, or on the workers of a cluster."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelopt.base.arrays import Index
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import Job
from kernelopt.batch.pool import Pool, runs_on_threads
from kernelopt.gram import GramSource
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import Kernel
from kernelopt.model import support_rows
from kernelopt.modelling.problem import drop_derived
from kernelopt.result import with_expansion
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Solution
from kernelopt.solving import Goal, direct_optima

#: Batches for each worker of a cluster when the jobs are pairs of classes, whose times differ.
_ROUNDS = 3


def solve_jobs(
    jobs: Sequence[Job], pool: Pool, goal: Goal, evidence: Evidence | None = None
) -> list[Solution]:
    """A solution for each job, even if the pool is interrupted. They share one source and loss."""
    first, shares = jobs[0].problem(), [job.share for job in jobs]
    pool.expected += len(jobs)
    if len(jobs) > 1 and pool.cluster is not None:
        return _solve_on_cluster(jobs, pool, pool.cluster, (goal, evidence))
    shared = SharedGram(jobs[0].source, pool.resources, sum(shares))
    known = evidence or shared.evidence(first, _used_rows(jobs))
    optima = []
    if pool.backend == "auto":
        problems = (job.problem() if index else first for index, job in enumerate(jobs))
        outputs = len(jobs) / len({job.arguments.get("lam") for job in jobs})
        optima = direct_optima(problems, outputs, shared.whole)

    def solve(index: int, resources: Resources) -> Solution:
        job, optimum = jobs[index], optima[index] if optima else None
        problem, gram = job.problem() if index else first, shared.gram(resources, job.rows)
        batched = job.rows is not None
        fit = pool.solve(problem, gram, goal, evidence=known, optimum=optimum, batched=batched)
        return dataclasses.replace(fit.solution, problem=drop_derived(problem))

    # The largest go first, so that the workers finish together.
    order = sorted(range(len(jobs)), key=lambda index: -shares[index])
    threaded = shared.threadsafe and runs_on_threads(first.loss)
    done = pool.map(solve, order, threaded=threaded, held=shared.held)
    found = {order[turn]: solution for turn, solution in done.items()}
    return [found.get(index) or solve(index, pool.resources) for index in range(len(jobs))]


def _used_rows(jobs: Sequence[Job]) -> Index:
    """The source's rows that have weight in any of the jobs."""
    used = np.zeros(jobs[0].source.rows.shape[0], bool)
    for job in jobs:
        weights = job.arguments.get("sample_weight")
        used[slice(None) if job.rows is None else job.rows] |= weights is None or weights > 0
    return np.flatnonzero(used)


def _solve_on_cluster(
    jobs: Sequence[Job], pool: Pool, cluster: Cluster, settings: tuple[Any, ...]
) -> list[Solution]:
    """Jobs on all rows get one batch a worker, since a batch shares its Gram matrix and factors."""
    source, arguments = jobs[0].source, jobs[0].arguments
    # A batch that waited for a worker would not know how much of a time limit had gone.
    rounds = 1 if jobs[0].rows is None or pool.clock.time_limit is not None else _ROUNDS
    count = min(len(jobs), rounds * cluster.size)
    order = sorted(range(len(jobs)), key=lambda index: -jobs[index].share)
    batches = [order[start::count] for start in range(count)]
    shared = source, source.fitted, source.kernel, arguments["loss"]
    items = [([jobs[index] for index in each], pool.worker_options(), settings) for each in batches]
    found: dict[int, Solution] = {}
    for turn, solutions in cluster.map(_solve_batch, shared, items):
        for index, solution in zip(batches[turn], solutions, strict=True):
            job, support = jobs[index], solution.support
            rows = support if job.rows is None else job.rows[support]
            rows = support_rows(source.fitted, source.rows, rows)
            found[index] = with_expansion(solution, rows=rows)
        pool.show(finished=len(solutions))
    return [found[index] for index in range(len(jobs))]


def _solve_batch(
    source: GramSource,
    fitted: Kernel,
    _kernel: Kernel,
    _loss: Any,
    item: tuple[list[Job], dict[str, Any], tuple[Any, ...]],
) -> list[Solution]:
    """On a worker. The solutions go back without their rows, which the sender has."""
    jobs, options, settings = item
    source.fitted = fitted  # a second fit might differ, and this is the kernel that will predict
    with Pool(**options) as pool:
        solutions = solve_jobs(jobs, pool, *settings)
    return [with_expansion(each, rows=None) for each in solutions]
