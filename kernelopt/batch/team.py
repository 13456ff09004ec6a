"""Runs many solves side by side, within one budget of cores, memory and time."""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from kernelopt.backends import BACKENDS
from kernelopt.backends.run import Run, Stop
from kernelopt.base.parts import is_builtin
from kernelopt.base.validation import choice, number
from kernelopt.batch.cluster import Cluster
from kernelopt.certificate import Judge
from kernelopt.form import Candidate
from kernelopt.gram import Gram
from kernelopt.gram.psd import Evidence
from kernelopt.losses import Loss
from kernelopt.losses.binding import has_formulas
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.problem import Problem, form_of, source_of
from kernelopt.runtime.progress import Progress
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Solution, Status
from kernelopt.solving import carry_out, conclude, starting_point

T = TypeVar("T")
#: A way to carry out a run, given the backend that was asked for.
Method = Callable[[Problem, Run, str], Solution]

#: Items of under this many seconds are mostly Python, which two threads run more slowly than one.
#: A worker leaves them to the first, once it has tried this many. No result depends on that.
_BRIEF, _TRIAL = 0.003, 8
_INTERRUPTED = "The fit was interrupted. Fit again to finish it."


class _Lookout(Progress):
    """Solvers report after every step, which is when a thread can learn that it is to stop."""

    def __init__(self, team: "Team") -> None:
        super().__init__(False)
        self.team, self.alert = team, True

    def update(self, text: str) -> None:
        self.team.show(text)
        if self.alert and self.team.interrupted:
            self.alert = False  # the best point has still to be judged
            raise Stop(Status.INTERRUPTED, _INTERRUPTED)


class Team:
    """Shares threads and memory between fits. Use it in a `with` block.

    Compiled code releases the GIL, so the workers are joblib's threads and share the data. Each
    gets an equal part of the cores and of the memory, and BLAS is held to one thread. Work for a
    `cluster` is cut into batches, and each is done there by a `deputy`.

    Attributes:
        resources: The whole budget, for work that is done between the fits.
        expected: The number of fits that the progress line counts towards.
        interrupted: Whether Ctrl-C was pressed, or a task failed.
    """

    def __init__(
        self,
        *,
        backend: str = "auto",
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
        progress: bool | None = False,
        time_limit: float | None = None,
    ) -> None:
        self.backend = choice("backend", backend, ("auto", *BACKENDS))
        self.resources, self._line = Resources(memory, n_jobs), Progress(progress)
        if time_limit is not None:
            time_limit = number("time_limit", time_limit, at_least=0)
        self._started, self._time_limit = time.perf_counter(), time_limit
        self.expected, self._finished, self._working = 0, 0, 0
        self.interrupted = False
        self._lock, self._alone = threading.Condition(), n_jobs == 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.__exit__()
        self._line.__exit__()

    @cached_property
    def cluster(self) -> Cluster | None:
        """The other processes that joblib is set to use, if any. With n_jobs=1 there are none."""
        return None if self._alone else Cluster.active(self.resources.threads)

    @property
    def has_time_limit(self) -> bool:
        return self._time_limit is not None

    def deputy(self) -> Callable[[], "Team"]:
        """Makes a team of one thread on a worker of the cluster, with the time that is left."""
        assert self.cluster is not None
        memory = self.resources.memory // (self.cluster.size if self.cluster.one_machine else 1)
        spent = time.perf_counter() - self._started
        return partial(_deputy, self.backend, max(1, memory), self._time_limit, spent)

    def show(self, text: str = "", *, finished: int = 0) -> None:
        with self._lock:
            self._finished += finished
            count = f"{self._finished:,} of {self.expected:,} fits"
            self._line.update(text if self.expected <= 1 and text else count)

    def map(
        self,
        task: Callable[[Any, Resources], T],
        items: Sequence[Any],
        *,
        threaded: bool = True,
        held: int = 0,
    ) -> dict[int, T]:
        """`task(item, its resources)` by the item's place; `held` bytes are already in use.

        After Ctrl-C it sets `interrupted`, and returns what the tasks that had begun came to.
        """
        from joblib import Parallel, delayed

        # cvxpy's solvers are not known to be safe on several threads.
        threaded = threaded and self.backend not in ("primal", "dual")
        workers = max(1, min(self.resources.threads, len(items))) if threaded else 1
        share = max(1, (self.resources.memory - held) // workers), self.resources.threads // workers
        results: dict[int, T] = {}
        waiting = deque(range(len(items)))

        def next_place() -> int | None:
            with self._lock:
                return waiting.popleft() if waiting and not self.interrupted else None

        def work(may_retire: bool) -> None:
            """One joblib task takes many items, as dispatching each costs more than a small fit."""
            with self._lock:
                self._working += 1
            try:
                started = time.thread_time()
                for done, place in enumerate(iter(next_place, None), 1):
                    with Resources(*share) as resources:
                        results[place] = task(items[place], resources)
                    if (
                        may_retire
                        and done >= _TRIAL
                        and time.thread_time() - started < _BRIEF * done
                    ):
                        break
            finally:
                with self._lock:
                    self._working -= 1
                    self._lock.notify_all()

        with single_threaded_blas():
            try:
                Parallel(workers, require="sharedmem")(delayed(work)(k > 0) for k in range(workers))
            except BaseException as error:
                with self._lock:  # joblib leaves running threads behind
                    self.interrupted = True
                    self._lock.wait_for(lambda: self._working == 0)
                if not isinstance(error, KeyboardInterrupt):
                    raise
        return results

    def raise_if_interrupted(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    def run(self, problem: Problem, gram: Gram, tol: float, evidence: Evidence | None) -> Run:
        """A solve that has not begun. Its clock starts now, and ends with the team's."""
        now = time.perf_counter()
        limit = None if self._time_limit is None else self._time_limit - (now - self._started)
        judge = Judge(form_of(problem), source_of(problem), gram, tol, evidence)
        return Run(judge, _Lookout(self), now, limit)

    def solve(self, problem: Problem, run: Run, method: Method = carry_out) -> Solution:
        """Carries out a run in silence. Ctrl-C gives its best point and sets `interrupted`."""
        run.backend = "none"
        try:
            run.progress.update("starting")
            run.check_time()
            solution = method(problem, run, self.backend)
        except (Stop, KeyboardInterrupt) as error:
            stop = error if isinstance(error, Stop) else Stop(Status.INTERRUPTED, _INTERRUPTED)
            self.interrupted |= stop.status == Status.INTERRUPTED
            run.progress = Progress(False)
            solution = conclude(problem, run, stop.status, str(stop))
        self.show(finished=1)
        if solution.status == Status.TIME_LIMIT:
            message = f"The time limit of {self._time_limit:g} s was reached. Raise it, or tol."
            return dataclasses.replace(solution, message=message)
        return solution


def _deputy(backend: str, memory: int, time_limit: float | None, spent: float) -> Team:
    team = Team(backend=backend, memory=memory, n_jobs=1, time_limit=time_limit)
    team._started -= spent
    return team


def runs_on_threads(loss: Loss) -> bool:
    """Whether a loss is the library's own: a user's function may not be safe on several threads."""
    return has_formulas(loss) or (isinstance(loss, OffsetModel) and is_builtin(loss))


def warm_start(problem: Problem, solution: Solution | None) -> Candidate | None:
    """A start from the solution of the same problem at another lam.

    Multipliers at a bound stay at it, and the others keep their coefficient u / (2 lam). Scaling
    all of them is slow once the classes separate, and scaling none is slow at small C.
    """
    if solution is None:
        return None
    start, form = starting_point(problem, solution), form_of(problem)
    if form.cost.ridge is None:
        return start
    v, ratio = start.dual / form.weights, problem.lam / solution.problem.lam
    bounded = (v <= form.loss.low * (1 - 1e-12)) | (v >= form.loss.high * (1 - 1e-12))
    return Candidate(start.coef, start.offsets, np.where(bounded, 1.0, ratio) * start.dual)
