"""The threads and memory that a computation may use."""

import functools
import itertools
import numbers
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Self, TypeVar

from kernelopt.base.errors import InputError
from kernelopt.base.validation import byte_count
from kernelopt.runtime.clock import Clock, checking, current_check

DEFAULT_MEMORY = "2GB"
#: Work, in multiply-adds, below which waking another thread costs more than it saves.
_WORTH_A_THREAD = 4e6
#: Work of one task. Tasks are short so that Ctrl-C, which acts between them, is prompt.
_TASK_WORK = 2e9
#: The items that a thread tries before it judges them to be brief.
_TRIAL = 8

T = TypeVar("T")

#: The threads and the memory of the task that is running, if it has `confined` its work to them.
_share: ContextVar[tuple[int, int] | None] = ContextVar("share", default=None)


def thread_count(n_jobs: int | None) -> int:
    """None is every core that the process may use; -1 the same, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, got {n_jobs!r}.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    from joblib import cpu_count

    cores = _cores(cpu_count, int(time.monotonic()))
    share = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask give each worker its share
    if share.isdigit() and int(share) > 0:
        cores = min(cores, int(share))
    return max(1, cores + 1 + (n_jobs or -1))


@functools.lru_cache(maxsize=1)
def _cores(count: Callable[[], int], _second: int) -> int:
    """Within the affinity and the container's quota. Reading those takes as long as a small fit."""
    return count()


def _checked_client(client: Any) -> Any:
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(client, distributed.Client):
        raise InputError(
            f"client must be a dask.distributed.Client, got {client!r}. Install the extra "
            "kernelopt[dask], and pass Client(address) or Client(cluster)."
        )
    if client.status != "running" or client.asynchronous:
        state = "asynchronous" if client.asynchronous else client.status
        raise InputError(f"The Dask client is {state}. Pass a running, synchronous one.")
    return client


class _Unwanted(BaseException):
    """Ends a task whose result will not be used. Its argument is the event that says so."""


class Resources:
    """A memory budget, a pool of threads and perhaps a Dask client, until the `with` block ends.

    Each computation has a pool of its own, so none is shared between threads or inherited by a
    forked process.

    Attributes:
        kernel_memory: What fitting a kernel may take. On a worker it is the whole job's `memory`.
    """

    #: That of the solve which is using them. It bounds the wait for the client's workers.
    clock = Clock()

    def __init__(
        self, memory: int | str = DEFAULT_MEMORY, n_jobs: int | None = None, client: Any = None
    ) -> None:
        self.client: Any = None if client is None else _checked_client(client)
        self._releases: list[Callable[[], None]] = []
        self.memory = self.kernel_memory = byte_count("memory", memory)
        self.threads = thread_count(n_jobs)
        if (share := _share.get()) is not None:
            self.threads, self.memory = min(self.threads, share[0]), min(self.memory, share[1])
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    @contextmanager
    def confined(self) -> Iterator[None]:
        """Within the block, no new `Resources` has more threads or memory than these."""
        token = _share.set((self.threads, self.memory))
        try:
            yield
        finally:
            _share.reset(token)

    def at_exit(self, release: Callable[[], None]) -> None:
        self._releases.append(release)

    def __exit__(self, *_: object) -> None:
        for release in self._releases:
            release()
        if self._pool is not None:
            self._pool.shutdown(wait=False)
            self._pool = None

    def split(self, count: int, work: float, *, most: int | None = None) -> list[slice]:
        """Cuts `count` items, which take `work` in all, into tasks of at most `most` items."""
        tasks = 1
        if work > _WORTH_A_THREAD:
            tasks = self.threads * (1 + int(work / _TASK_WORK / self.threads))
        size = max(1, min(-(-count // tasks), most or count))
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def map(
        self,
        task: Callable[[Any], T],
        items: Sequence[Any],
        *,
        threaded: bool = True,
        brief: float = 0.0,
        failed: threading.Event | None = None,
    ) -> list[T]:
        """`[task(item) for item in items]`, shared between this thread and the pool.

        An error or Ctrl-C is raised once the tasks that had begun have ended. It sets `failed`,
        which long tasks can watch. Items that take under `brief` seconds are left to this thread.
        The `current_check` comes before each item, so a time limit can end any pass. A task on
        another thread also ends at its next `pause` after an error or Ctrl-C.
        """
        helpers, check = min(self.threads, len(items)) - 1, current_check()

        def checked(item: Any) -> T:
            check()
            return task(item)

        if helpers < 1 or not threaded:
            return [checked(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting, stopped = list(reversed(range(len(items)))), threading.Event()

        def work(brief: float) -> None:
            began = time.thread_time()
            try:
                for done in itertools.count(1):
                    try:
                        index = waiting.pop()
                    except IndexError:
                        return
                    results[index] = checked(items[index])
                    if brief and done >= _TRIAL and time.thread_time() - began < brief * done:
                        return
            except BaseException:
                stop()
                raise

        def check_wanted() -> None:
            if stopped.is_set():
                raise _Unwanted(stopped)
            check()

        def assist() -> None:
            try:
                with checking(check_wanted):
                    work(brief)
            except _Unwanted as error:
                if error.args[0] is not stopped:  # it is an outer map that has stopped
                    raise

        def stop() -> None:
            waiting.clear()
            stopped.set()
            if failed is not None:
                failed.set()

        self._pool = self._pool or ThreadPoolExecutor(
            self.threads - 1, "kernelopt", initializer=single_threaded_blas.limit_this_thread
        )
        futures: list[Future[None]] = []
        try:
            futures.extend(self._pool.submit(copy_context().run, assist) for _ in range(helpers))
            work(0.0)
            started = _wait_for(futures)
        except BaseException:
            stop()
            _wait_for(futures)
            raise
        for future in started:
            future.result()
        return results


def _wait_for(futures: list[Future[None]]) -> set[Future[None]]:
    """Returns those that had started. The others are cancelled, as their threads may be busy."""
    return wait([future for future in futures if not future.cancel()]).done


class _BlasLimit:
    """Holds BLAS to one thread while any caller needs that; its idle threads spin.

    A limit on OpenBLAS with its own threads covers the process, so the first caller sets it and
    the last lifts it. One on MKL, or on OpenBLAS with OpenMP, covers only the thread that sets it.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[int] = []

    def after_fork(self) -> None:
        self.lock = threading.Lock()

    def limit_this_thread(self) -> list[int]:
        """Holds the libraries whose limit is per thread, and returns the limits that they had."""
        with self.lock:
            _, per_thread = _blas_libraries()
        return _limit_to_one(per_thread)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        before_here = self.limit_this_thread()
        per_process, per_thread = _blas_libraries()
        with self.lock:
            if self.users == 0:
                self.before = _limit_to_one(per_process)
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if self.users == 0:
                    _set_limits(per_process, self.before)
            _set_limits(per_thread, before_here)


def _limit_to_one(libraries: Any) -> list[int]:
    before = [each.num_threads for each in libraries.lib_controllers]
    _set_limits(libraries, [1] * len(before))
    return before


def _set_limits(libraries: Any, counts: list[int]) -> None:
    if not counts:
        return
    for library, count in zip(libraries.lib_controllers, counts, strict=True):
        library.set_num_threads(count)
    # threadpoolctl ignores other threads until this one leaves a `with` block, and the last solve
    # to end may be on another thread than the first to begin.
    with libraries.limit():
        pass


@functools.cache
def _blas_libraries() -> tuple[Any, Any]:
    """Those whose limit covers the process, and those whose limit covers one thread."""
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    per_process, per_thread = [], []
    for library in blas.info(debugging_info=True):
        if library["thread_limit_scope"] == "current_thread":
            per_thread.append(library["filepath"])
        else:
            per_process.append(library["filepath"])
    return blas.select(filepath=per_process), blas.select(filepath=per_thread)


single_threaded_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.after_fork)
