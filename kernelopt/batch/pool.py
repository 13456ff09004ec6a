"""Runs many solves side by side, within one budget of cores, memory and time."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self, TypeVar

from kernelopt.base.parts import is_builtin
from kernelopt.base.validation import choice, number
from kernelopt.gram import Gram
from kernelopt.losses import Loss
from kernelopt.losses.binding import has_formulas
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.problem import Problem
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.cluster import Cluster, waited
from kernelopt.runtime.progress import Progress, Show
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Status
from kernelopt.solving import BACKEND_NAMES, Fit, Goal, Interrupted, minimise

T = TypeVar("T")

#: Items of under this many seconds are mostly Python, which two threads run more slowly than one.
_BRIEF = 0.003

_outer: ContextVar["Pool | None"] = ContextVar("outer", default=None)


class _Inner(threading.Event):
    """It is set when the outer one is, but setting it leaves that one alone."""

    def __init__(self, outer: threading.Event) -> None:
        super().__init__()
        self._outer = outer

    def is_set(self) -> bool:
        return super().is_set() or self._outer.is_set()


class Pool:
    """Shares threads, memory and a clock between fits. Use it in a `with` block.

    Compiled code releases the GIL, so the workers are threads and share the data. Each gets an
    equal part of the cores and of the memory, and BLAS is held to one thread. Work for a `cluster`
    is cut into batches, and each is done there by a pool of its own.

    Attributes:
        resources: The whole budget, for work that is done between the fits.
        expected: The number of fits that the progress line counts towards.
    """

    def __init__(
        self,
        *,
        backend: str = "auto",
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
        progress: bool | Show | None = False,
        time_limit: float | None = None,
        spent: float = 0.0,
        kernel_memory: int | None = None,
    ) -> None:
        self.backend = choice("backend", backend, BACKEND_NAMES)
        self.resources, self._line = Resources(memory, n_jobs), Progress(progress)
        self.resources.kernel_memory = kernel_memory or self.resources.kernel_memory
        if time_limit is not None:
            time_limit = number("time_limit", time_limit, at_least=0)
        self.clock = Clock(self.show, time_limit, spent)
        self.expected = self._finished = 0
        self._lock, self._alone = threading.Lock(), n_jobs == 1
        if (outer := _outer.get()) is not None:
            self._line, self._alone = Progress(False), True
            self.clock = Clock(self.show, time_limit, spent, _Inner(outer.clock.interrupted))

    @classmethod
    def on_worker(cls, options: dict[str, Any]) -> Self:
        """With `worker_options`, in a task of the cluster. Its wait for a worker is time spent."""
        return cls(**options | {"spent": options["spent"] + waited.get()})

    def __enter__(self) -> Self:
        self._line.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.__exit__()
        self._line.__exit__()

    @cached_property
    def cluster(self) -> Cluster | None:
        """The other processes that joblib is set to use, if any. With n_jobs=1 there are none."""
        return None if self._alone else Cluster.active(self.resources.threads)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C was pressed, or a task failed."""
        return self.clock.interrupted.is_set()

    def worker_options(self) -> dict[str, Any]:
        """For a pool of one thread on a worker of the cluster, with the time that is left."""
        assert self.cluster is not None
        memory = self.resources.memory // (self.cluster.size if self.cluster.one_machine else 1)
        time = {"time_limit": self.clock.time_limit, "spent": self.clock.elapsed}
        space = {"memory": max(1, memory), "kernel_memory": self.resources.memory}
        return {"backend": self.backend, "n_jobs": 1, **space, **time}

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
        """`task(item, its resources)` by the item's index; `held` bytes are already in use.

        After Ctrl-C it sets `interrupted`, and returns what the tasks that had begun came to.
        """
        # cvxpy's solvers are not known to be safe on several threads.
        threaded = threaded and self.backend not in ("primal", "dual")
        workers = max(1, min(self.resources.threads, len(items))) if threaded else 1
        share = max(1, (self.resources.memory - held) // workers), self.resources.threads // workers
        results: dict[int, T] = {}

        def work(index: int) -> None:
            if not self.interrupted:
                with Resources(*share) as resources, suppress(Interrupted):
                    results[index] = task(items[index], resources)

        indices, failed = range(len(items)), self.clock.interrupted
        with single_threaded_blas(), self.until_interrupted():
            self.resources.map(work, indices, threaded=threaded, brief=_BRIEF, failed=failed)
        return results

    @contextmanager
    def hosting(self, resources: Resources) -> Iterator[None]:
        """For a task that opens pools of its own. They keep to its resources and to this machine,
        show nothing, and stop when this one is interrupted.
        """
        token = _outer.set(self)
        try:
            with resources.confined():
                yield
        finally:
            _outer.reset(token)

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """Ctrl-C ends the block, and sets `interrupted`."""
        try:
            yield
        except KeyboardInterrupt:
            self.clock.interrupted.set()

    def advice(self, status: Status) -> str:
        """The message for a fit that the clock has stopped."""
        if status == Status.INTERRUPTED:
            return "The fit was interrupted. Fit again to finish it."
        return f"The time limit of {self.clock.time_limit:g} s was reached. Raise it, or tol."

    def raise_if_interrupted(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    def solve(self, problem: Problem, gram: Gram, goal: Goal, **options: Any) -> Fit:
        """`minimise` on the pool's clock. Ctrl-C sets `interrupted`, and gives the best point.

        For a `disposable` goal it is raised instead.
        """
        try:
            fit = minimise(problem, gram, goal, self.clock.lap(), backend=self.backend, **options)
        except Interrupted as interrupt:
            self.clock.interrupted.set()
            if goal.disposable:
                raise
            fit = interrupt.fit
        self.show(finished=1)
        if fit.solution.status not in (Status.TIME_LIMIT, Status.INTERRUPTED):
            return fit
        message = self.advice(fit.solution.status)
        return dataclasses.replace(fit, solution=dataclasses.replace(fit.solution, message=message))


def runs_on_threads(loss: Loss) -> bool:
    """Whether a loss is the library's own: a user's function may not be safe on several threads."""
    return has_formulas(loss) or (isinstance(loss, OffsetModel) and is_builtin(loss))
