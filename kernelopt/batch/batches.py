"""Solves a batch of jobs side by side: on threads, or on the workers of a cluster."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, is_sparse
from kernelopt.base.errors import TooLargeError
from kernelopt.base.validation import size_text
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import ClassJobs, Job, Jobs, ListedJobs, as_jobs
from kernelopt.batch.pool import Pool, runs_on_threads
from kernelopt.batch.series import current_series
from kernelopt.batch.stacks import Stacks, can_be_stacked
from kernelopt.fits import Fits, Table
from kernelopt.fits.sequence import TrainingRows
from kernelopt.fits.table import Note
from kernelopt.form import Candidate
from kernelopt.gram import GramSource
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import Kernel, traits
from kernelopt.kernels.pacing import pacing
from kernelopt.modelling.problem import Problem, drop_derived, form_of
from kernelopt.runtime.clock import Unready, checking
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.solution import Solution, Status
from kernelopt.solving import Goal, direct_optima, path_start, unstarted

#: Batches for each worker of a cluster when the jobs are pairs of classes, whose times differ.
_ROUNDS = 3
#: Up to this many problems are each judged even after the clock has run out.
_ALWAYS_JUDGED = 32
#: The most problems between two looks at the clock, or in one factorisation.
_WAVE = 512
#: Bytes: of results that any budget may hold; of an expansion's entry for a member; of a problem
#: with its form, for each row; and of a solution object, for itself and for each member.
_FREE, _ENTRY_BYTES, _FORM_BYTES, _OBJECT_BYTES, _MEMBER_BYTES = 1 << 26, 12, 200, 8000, 64


def solve_jobs(
    jobs: Sequence[Job], pool: Pool, goal: Goal, evidence: Evidence | None = None
) -> Fits:
    """A solution for each job, even if the pool is interrupted or runs out of time."""
    jobs = as_jobs(jobs)
    assert not jobs.are_separate  # those are for `solve_separately`
    batch = _Batch(jobs, pool, goal, evidence)
    pool.expected += len(jobs)
    if len(jobs) > 1 and pool.cluster is not None:
        _solve_on_cluster(batch, pool.cluster)
    else:
        batch.solve(np.arange(len(jobs)))
    source, status = jobs.source, Status.INTERRUPTED if pool.interrupted else Status.TIME_LIMIT
    if not batch.table.records["note"].all():
        message = f"This problem was not reached, so its model is zero. {pool.advice(status)}"
        psd = "unchecked" if batch.evidence is None else batch.evidence.psd
        batch.table.leave_blanks(Note(status, message, "none", goal.tol, psd, ()))
    batch.table.drop_unused_notes()
    kernel = source.fitted if source.is_fitted else source.kernel
    training = TrainingRows(kernel, source.rows, None, jobs.columns, jobs.weights)
    fits = Fits(batch.table, training, jobs.problem, Solution)
    fits.kept = batch.kept
    if batch.series is not None:
        batch.series.remember(jobs, fits, batch.points)
    return fits


def require_room(jobs: Jobs, needed: float, memory: int) -> None:
    """Raises if results of so many bytes are too large."""
    subsets = jobs.subsets
    if len(subsets) > 1 and needed > max(memory, _FREE):
        fewer = "fewer outputs at a time" if isinstance(jobs, ListedJobs) else "fewer classes"
        if subsets.labels is not None and np.median(subsets.class_sizes) <= 2:
            fewer += " (most of these have only a row or two: is y a number to regress on?)"
        raise TooLargeError(
            f"The solutions to {len(subsets):,} problems, with {subsets.total:,} coefficients "
            f"in all, need {size_text(needed)}, but the memory allowed is {size_text(memory)}. "
            f"Raise memory (in kernelopt.svm, cache_size), or fit {fewer}."
        )


def object_bytes(jobs: Jobs) -> float:
    """What a `Solution` for each takes, with its own support rows."""
    rows, subsets = jobs.source.rows, jobs.subsets
    row = (2 * rows.data.nbytes if is_sparse(rows) else rows.nbytes) / rows.shape[0]
    if traits(jobs.source.kernel).pairwise:
        row = 0
    members = subsets.size * len(subsets) if subsets.whole else subsets.total
    return _OBJECT_BYTES * len(subsets) + (_MEMBER_BYTES + row) * members


class _Batch:
    """Small problems go in stacks. The rest, and any that a stack leaves undone, go one by one."""

    def __init__(self, jobs: Jobs, pool: Pool, goal: Goal, evidence: Evidence | None) -> None:
        self.jobs, self.pool, self.goal, self.evidence = jobs, pool, goal, evidence
        self.stackable = can_be_stacked(jobs, pool, goal)
        self.held = Table.bytes_for(jobs.subsets, duals=not self.stackable)
        require_room(jobs, self.held + _ENTRY_BYTES * jobs.subsets.total, pool.resources.memory)
        self.table = Table.blank(jobs.subsets)
        self.kept: dict[int, Solution] = {}
        self.series = current_series()
        self.previous: Fits | None = None
        self.points: Array | None = None

    @cached_property
    def keeps_objects(self) -> bool:
        """Whether a `Solution` for each is small beside the budget."""
        return len(self.jobs) == 1 or object_bytes(self.jobs) <= self.pool.resources.memory / 16

    @cached_property
    def first(self) -> Problem:
        return self.jobs[0].problem()

    def solve(self, indices: Index) -> None:
        clock = self.pool.clock
        # Setting the limit is slow beside a small fit, and free while it holds already.
        holds_blas = self.stackable and traits(self.jobs.source.kernel).psd
        try:
            with pacing(clock), single_threaded_blas() if holds_blas else nullcontext():
                with checking(clock.check_preparation):
                    evidence = self.evidence = self._prepare(indices)
                self._solve(indices, evidence)
        except Unready:
            self.leave_unstarted(indices)

    def leave_unstarted(self, indices: Index) -> None:
        """The kernel was not ready in time. A few problems get the best constant model."""
        for index in indices.tolist() if len(self.jobs) <= _ALWAYS_JUDGED else ():
            self._enter(index, unstarted(self._problem(index), self.goal.tol, self.pool.clock))

    def _prepare(self, indices: Index) -> Evidence:
        """Fits and checks the kernel."""
        jobs, subsets, resources = self.jobs, self.jobs.subsets, self.pool.resources
        share = np.ones(len(indices)) if subsets.whole else subsets.sizes[indices] / subsets.size
        needs_psd = self.stackable or form_of(self.first).cost.radial
        if self.series is None:
            shared = SharedGram(jobs.source, resources, float(share @ share))
        else:
            shared = copy.copy(self.series.shared(jobs.source, float(share @ share)))
            # With an indefinite kernel or a limit on the steps, the end depends on the start.
            if self.evidence is None and self.goal.max_steps == Goal.max_steps:
                self.previous, self.points = self.series.previous(jobs)
        self.shared = shared
        if len(subsets) > 1:  # the budget is for the results too, but half of it is for solving
            shared.held += min(self.held, max(resources.memory - shared.held, 0) // 2)
        used = np.flatnonzero(jobs.weights)
        return self.evidence or shared.evidence_for(used, needs_psd=needs_psd)

    def _solve(self, indices: Index, evidence: Evidence) -> None:
        jobs, pool, subsets, shared = self.jobs, self.pool, self.jobs.subsets, self.shared
        if self.stackable:
            assert isinstance(jobs, ClassJobs)
            if self.series is not None and self.points is None:
                self.points = np.zeros((2, subsets.total))
            stacks = Stacks(jobs, self.table, shared, pool, self.goal, self.points)
            stacks.solve(indices, evidence)
            indices = indices[~stacks.done[indices]]
        # The largest go first, so that the workers finish together.
        indices = indices[np.argsort(-subsets.sizes[indices], kind="stable")]
        length = min(_WAVE, max(_ALWAYS_JUDGED, pool.resources.memory // 4 // self._form_bytes))
        for start in range(0, len(indices), length):
            if not self._leaves_the_rest:
                self._solve_wave(indices[start : start + length].tolist())
        self._mark_cut_short()

    @property
    def _form_bytes(self) -> int:
        return _FORM_BYTES * self.jobs.subsets.size

    @property
    def _leaves_the_rest(self) -> bool:
        return len(self.jobs) > _ALWAYS_JUDGED and self.pool.clock.has_run_out

    def _solve_wave(self, indices: list[int]) -> None:
        pool, shared, waiting = self.pool, self.shared, set(indices)
        optima: dict[int, Candidate] = {}
        if pool.backend == "auto" and isinstance(self.jobs, ListedJobs):
            problems, outputs = map(self._problem, indices), len(indices) / self.jobs.lams
            with pool.until_interrupted():
                if not pool.clock.has_run_out:
                    found = direct_optima(problems, max(outputs, 1), shared.whole, pool.clock)
                    optima = dict(zip(indices, found, strict=False))

        def solve(index: int, resources: Resources) -> None:
            if not self._leaves_the_rest:
                self._solve_one(index, resources, optima.get(index))
                waiting.remove(index)

        threaded = shared.threadsafe and runs_on_threads(self.jobs.arguments["loss"])
        pool.map(solve, indices, threaded=threaded, held=shared.held)
        for index in sorted(waiting):  # after Ctrl-C
            solve(index, pool.resources)

    def _problem(self, index: int) -> Problem:
        return self.jobs[index].problem() if index else self.first

    def _solve_one(self, index: int, resources: Resources, optimum: Candidate | None) -> None:
        table, problem, rows = self.table, self._problem(index), self.jobs.subsets[index]
        options: dict[str, Any] = {"evidence": self.evidence, "optimum": optimum}
        if table.records["note"][index] and table.records["relative_gap"][index] < 1:
            coef = table.subsets.at_rows(index, table.coef[table.span(index)])
            options["start"] = _starting_at(problem, coef, table.records["shift"][index])
        elif not table.records["note"][index]:
            options["batched"] = rows is not None or self.series is not None
            if optimum is None and self.previous is not None:
                earlier = self.previous[index]
                if earlier.status == Status.OPTIMAL:
                    options["start"] = path_start(problem, earlier)
        fit = self.pool.solve(problem, self.shared.gram(resources, rows), self.goal, **options)
        self._enter(index, fit.solution)

    def _enter(self, index: int, solution: Solution) -> None:
        self.table.enter(index, solution, with_dual=len(self.jobs) > 1)
        drop_derived(solution.problem)
        if self.keeps_objects:
            self.kept[index] = solution

    def _mark_cut_short(self) -> None:
        """A stack's point that is not certified has no message, unless the backends took it up."""
        status = Status.INTERRUPTED if self.pool.interrupted else Status.TIME_LIMIT
        numbers = self.table.records["note"]
        for note, number in list(self.table.notes.items()):
            if note.status == Status.TIME_LIMIT and not note.message and (numbers == number).any():
                stopped = note._replace(status=status, message=self.pool.advice(status))
                numbers[numbers == number] = self.table.number(stopped)


def _starting_at(problem: Problem, coef: Any, intercept: float) -> Candidate:
    return Candidate(coef, np.array([intercept]), form_of(problem).per_term(2 * problem.lam * coef))


def _solve_on_cluster(batch: _Batch, cluster: Cluster) -> None:
    """Jobs on all rows get one batch a worker, since a batch shares its Gram matrix and factors."""
    jobs, pool = batch.jobs, batch.pool
    source, subsets = batch.jobs.source, jobs.subsets
    _ = batch.first  # its arguments are checked here, where an error is plain to see
    try:
        with pacing(pool.clock), checking(pool.clock.check_preparation):
            source.fit_within(pool.resources)
    except Unready:
        batch.leave_unstarted(np.arange(len(jobs)))
        return
    # Under a time limit the first round would leave no time for the others.
    rounds = 1 if subsets[0] is None or pool.clock.time_limit is not None else _ROUNDS
    count = min(len(jobs), rounds * cluster.size)
    order = np.argsort(-subsets.sizes, kind="stable")
    shared = source, source.fitted, source.kernel, jobs.arguments["loss"]
    settings = pool.worker_options(), batch.goal, batch.evidence
    items = [(jobs, np.sort(order[start::count]), *settings) for start in range(count)]
    for turn, taken in cluster.map(_solve_batch, shared, items, pool.clock):
        batch.table.put(taken)
        pool.show(finished=len(items[turn][1]))


def _solve_batch(
    source: GramSource, fitted: Kernel, _kernel: Kernel, _loss: Any, item: tuple[Any, ...]
) -> tuple[Any, ...]:
    """On a worker. Only numbers go back."""
    jobs, indices, options, goal, evidence = item
    source.fitted = fitted  # a second fit might differ, and this is the kernel that will predict
    with Pool.on_worker(options) as pool:
        batch = _Batch(jobs, pool, goal, evidence)
        batch.keeps_objects = False
        batch.solve(indices)
    return batch.table.take(indices)
