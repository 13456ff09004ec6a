"""Tasks in other processes: on a Dask cluster, or in one of joblib's pools.

What tasks have in common is sent once, and stays on the workers. In `map`, for many fits, every
worker has all of it and takes any task. In `map_shards`, for one problem, each has its own rows.

Any call to Dask may wait for ever on a worker that is frozen, so those are made in the background.
"""

import asyncio
import contextlib
import sys
import threading
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from kernelopt.runtime.background import in_background, is_done
from kernelopt.runtime.clock import Clock, checking, current_check
from kernelopt.runtime.parcel import LARGE, Parcel, dumps, loads
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: Seconds to wait for a worker when there is none, and between looks at who is still alive.
_WAIT, _POLL = 30.0, 0.5
#: Seconds between looks at which of `map`'s tasks are finished.
_GLANCE = 0.01
#: Failures of one step after which this process takes over.
_ATTEMPTS = 5
#: Arguments larger than this many bytes are sent as data, and not inside the task graph.
_INLINE = 1 << 20
#: Seconds in which a worker that is not frozen answers a question: the least and the most allowed.
_ANSWER = 0.5, 2.0
#: On a worker, the names of the latest items that it has begun.
_begun: deque[str] = deque(maxlen=10_000)
#: In one of `map`'s tasks, the seconds that passed between the call of `map` and its start.
waited: ContextVar[float] = ContextVar("waited", default=0.0)


class _Overtaken(Exception):
    """The workers have finished what this process had begun in their place."""


class Cluster:
    """The workers of a Dask client or of a joblib backend, and what has been sent to them.

    Attributes:
        size: How many of `map`'s tasks run at once.
        one_machine: Whether the workers draw on this machine's memory.
    """

    def __init__(self, client: Any, backend: Any = None, size: int = 1) -> None:
        self._client, self._backend, self.size = client, backend, size
        self.one_machine = client is None
        #: The worker of each shard, and the threads of each worker.
        self._homes: dict[int | None, str] = {}
        self._threads: dict[str, int] = {}
        #: The time by each worker's own clock, which may be set wrong, when it was last asked.
        self._times: dict[str, float] = {}
        #: For each shard (None for all workers) and slot: the objects sent, and their handle.
        self._sent: dict[int | None, dict[str, tuple[Sequence[Any], Any]]] = {}
        self._abandoned = False
        #: A step that was given up may still be winding down when the next begins.
        self._turn = threading.Lock()

    @classmethod
    def active(cls, threads: int) -> "Cluster | None":
        """None unless the user chose a joblib backend with several workers outside this process."""
        from joblib.parallel import get_active_backend

        backend, n_jobs = get_active_backend(prefer="threads")
        if getattr(backend, "supports_sharedmem", False) or _dask_address():
            return None
        size = backend.effective_n_jobs(n_jobs or threads)
        return cls(getattr(backend, "client", None), backend, size) if size > 1 else None

    def release(self) -> None:
        """Lets the workers drop what they were sent."""
        self._sent.clear()

    def map(
        self, task: Callable[..., Any], shared: Sequence[Any], items: Sequence[Any], clock: Clock
    ) -> Iterator[tuple[int, Any]]:
        """Each item's index and `task(*shared, item)`, as they are finished.

        Wherever an item or a result holds one of the `shared` objects, only a reference travels.
        Once the time is up, an item is left out unless a Dask worker is still at work on it.
        """
        messages = [dumps((task, item), shared) for item in items]
        on_workers = self._on_joblib if self._client is None else self._on_dask
        for index, reply in on_workers(shared, messages, clock):
            yield index, loads(reply, shared)

    def _on_joblib(self, shared: Sequence[Any], messages: list[bytes], _: Clock) -> Iterable[Any]:
        from joblib import Parallel, delayed

        parcel = self._send_once(None, "shared", shared, lambda: shared)
        streams = self._backend.supports_return_generator
        parallel = Parallel(
            self.size,
            batch_size=1,
            max_nbytes=LARGE,
            return_as="generator_unordered" if streams else "list",
        )
        times = {"": time.time()}
        return parallel(delayed(_run_item)(*each, parcel, times) for each in enumerate(messages))

    def _on_dask(self, shared: Sequence[Any], messages: list[bytes], clock: Clock) -> Iterable[Any]:
        names = {index: f"kernelopt-{uuid.uuid4().hex}" for index in range(len(messages))}
        replies: deque[tuple[int, bytes]] = deque()
        dropped = threading.Event()

        def exchange() -> None:
            self._threads = self._awake(clock)
            parcel = self._send_once(None, "shared", shared, lambda: shared)
            # A loose restriction lets Dask move a task to a frozen worker, which seems idle.
            all_awake = self._threads.keys() >= self._client.nthreads().keys()
            awake = {"workers": list(self._threads), "allow_other_workers": all_awake}
            options = (awake if self._threads else {}) | self._backend.submit_kwargs
            run = partial(_run_item, times=self._times)
            pending = {
                self._client.submit(run, i, messages[i], parcel, name=name, key=name, **options)
                for i, name in list(names.items())
                if not dropped.is_set()
            }
            while pending and not dropped.wait(_GLANCE):
                for future in [future for future in pending if future.done()]:
                    replies.append(future.result())
                    pending.remove(future)

        job, left_out = in_background(exchange), set(names)
        try:
            while names.keys() & left_out:
                if is_done(job, until=lambda: bool(replies) or clock.is_overtime):
                    job.result()
                if clock.is_overtime and not replies:
                    begun = set().union(*self._ask(_list_begun, self._threads, clock).values())
                    if not replies:
                        names = {index: name for index, name in names.items() if name in begun}
                while replies:
                    left_out.remove(replies[0][0])
                    yield replies.popleft()
        finally:
            dropped.set()
        if left_out and clock.time_limit:
            warnings.warn(
                f"The cluster's workers were busy or frozen, and {len(left_out)} of "
                f"{len(messages)} tasks had not come back by the time limit.",
                stacklevel=2,
            )

    def _ask(self, question: Callable[[], Any], workers: Iterable[str], clock: Clock) -> Any:
        """`question()` by the address of each worker that answers promptly."""
        patience = float(np.clip(clock.time_left / 4, *_ANSWER))
        answers: dict[str, Any] = {}

        async def ask(worker: str) -> None:
            with contextlib.suppress(OSError):  # which a timeout is too
                async with asyncio.timeout(patience):
                    asked = self._client.run(question, workers=[worker], on_error="ignore")
                    answers.update(await asked)

        async def ask_all() -> None:
            await asyncio.gather(*map(ask, workers))

        self._client.sync(ask_all)
        return answers

    def _awake(self, clock: Clock) -> dict[str, int]:
        """The threads of each worker that is not frozen; or of all, if none answers."""
        threads = dict(sorted(self._client.nthreads().items()))
        for _ in range(_ATTEMPTS):
            if answered := self._ask(time.time, threads, clock):
                self._times = answered
                return {worker: threads[worker] for worker in threads if worker in answered}
        return threads

    def divide(self, size: int, clock: Clock) -> list[slice]:
        """Consecutive rows for each worker, in proportion to its threads."""
        job = in_background(self._find_workers, clock)
        if is_done(job, until=lambda: clock.is_overtime):
            job.result()
        else:
            self._abandoned = True
        shares = np.cumsum([0, *(self._threads.values() or [1])])
        ends = np.unique(size * shares // shares[-1]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    def map_shards(
        self,
        task: Callable[..., Any],
        shards: Sequence[Callable[[], Any]],
        items: Sequence[Any],
        common: Any,
        resources: Resources,
    ) -> list[Any]:
        """`task(resources, shard(), item, common)` for each shard and its item, where it lies.

        A shard that is lost with its worker is sent again. `common`, unless it is None, stays on
        the workers until another takes its place. Once the time is up, this process computes the
        shards that it is waiting for as well, and takes whichever result comes first.
        """
        results: dict[int, Any] = {}
        dropped, check = threading.Event(), current_check()

        def submit(index: int) -> Any:
            return self._submit(index, task, shards[index], items[index], common, resources.memory)

        def compute(index: int) -> None:
            def check_wanted() -> None:
                if index in results:
                    raise _Overtaken
                check()

            with (
                contextlib.suppress(_Overtaken),
                Resources(resources.memory, resources.threads) as here,
                single_threaded_blas(),
                checking(check_wanted),
            ):
                results[index] = task(here, shards[index](), items[index], common)

        clock = resources.clock
        try:
            if not self._abandoned:
                job = in_background(self._gather, submit, len(shards), results, dropped, clock)
                if is_done(job, until=lambda: clock.is_overtime):
                    job.result()
            for index in range(len(shards)):
                if index not in results:
                    compute(index)
        finally:
            dropped.set()
        return [results[index] for index in range(len(shards))]

    def _gather(
        self,
        submit: Callable[[int], Any],
        count: int,
        results: dict[int, Any],
        dropped: threading.Event,
        clock: Clock,
    ) -> None:
        """Fills in the results, unless the step is `dropped` or the cluster is abandoned."""
        from distributed import KilledWorker

        failures = 0
        with self._turn:
            while len(results) < count and not (self._abandoned or dropped.is_set()):
                try:
                    futures = {i: submit(i) for i in range(count) if i not in results}
                    for index, future in futures.items():
                        if self._arrives(index, future, dropped):
                            results[index] = future.result()
                except (CancelledError, KilledWorker, OSError, KeyError) as error:
                    failures += 1
                    if not dropped.wait(_POLL):  # for the scheduler to notice who has gone
                        self._find_workers(clock)
                    if failures == _ATTEMPTS:
                        self._abandon(f"A step failed {_ATTEMPTS} times on the cluster ({error!r})")

    def _send_once(
        self, shard: int | None, slot: str, objects: Sequence[Any], value: Callable[[], Any]
    ) -> Any:
        """A handle to `value()`, which is sent unless the slot was last filled from `objects`."""
        slots = self._sent.setdefault(shard, {})
        if slot not in slots or list(map(id, slots[slot][0])) != list(map(id, objects)):
            slots[slot] = objects, self._send(shard, Parcel(value()))
        return slots[slot][1]

    def _send(self, shard: int | None, parcel: Parcel) -> Any:
        if self._client is None:
            return parcel
        if shard is None:
            awake = list(self._threads) or None
            return self._client.scatter(parcel, workers=awake, broadcast=True, hash=False)
        return self._client.scatter(parcel, workers=[self._homes[shard]], hash=False, timeout=_POLL)

    def _submit(
        self, index: int, task: Any, shard: Callable[[], Any], item: Any, common: Any, memory: int
    ) -> Any:
        if self._homes.get(index) not in self._threads:
            load = Counter(self._homes.values())
            self._homes[index] = min(self._threads, key=load.__getitem__)
        home, rows = self._homes[index], self._send_once(index, "rows", [shard], shard)
        own = Parcel(item)
        if sys.getsizeof(own) > _INLINE:
            own = self._send(index, own)
        kept = None
        if common is not None:
            kept = self._send_once(index, "common", [common], lambda: common)
        arguments = task, memory, self._threads[home], rows, own, kept
        return self._client.submit(_run_shard, *arguments, workers=[home], pure=False)

    def _arrives(self, shard: int, future: Any, dropped: threading.Event) -> bool:
        while not dropped.is_set():
            with contextlib.suppress(TimeoutError):
                future.exception(timeout=_POLL)
                return True
            if self._homes[shard] not in self._client.nthreads():
                raise ConnectionError(f"the worker {self._homes[shard]} has gone")
        return False

    def _find_workers(self, clock: Clock) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WAIT)
            self._threads = self._awake(clock)
        except (OSError, CancelledError, AttributeError):  # the last is from a closed client
            self._threads = {}
        if not self._threads:
            self._abandon("The cluster has no worker")
        for shard, slots in list(self._sent.items()):
            intact = all(future.status == "finished" for _, future in slots.values())
            if self._homes[shard] not in self._threads or not intact:
                del self._sent[shard], self._homes[shard]

    def _abandon(self, reason: str) -> None:
        if not self._abandoned:
            self._abandoned = True
            warnings.warn(f"{reason}, so this process goes on alone.", UserWarning, stacklevel=2)


def _dask_address() -> str:
    """That of the worker whose task this is, as in a search by scikit-learn; or else empty."""
    if (distributed := sys.modules.get("distributed")) is None:
        return ""
    try:
        return str(distributed.get_worker().address)
    except ValueError:
        return ""


def _list_begun() -> list[str]:
    return list(_begun)


def _run_item(
    index: int, message: bytes, parcel: Parcel, times: dict[str, float], name: str = ""
) -> tuple[int, bytes]:
    _begun.append(name)
    shared = parcel.unpack(private=True)
    task, item = loads(message, shared)
    now = time.time()
    waited.set(max(now - times.get(_dask_address(), now), 0.0))
    return index, dumps(task(*shared, item), shared)


def _run_shard(task: Callable[..., Any], memory: int, threads: int, *parcels: Parcel | None) -> Any:
    with Resources(memory, threads) as resources, single_threaded_blas():
        return task(resources, *(None if each is None else each.content for each in parcels))
