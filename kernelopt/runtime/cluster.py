"""Tasks in other processes: on a Dask cluster, or in one of joblib's pools.

What tasks have in common is sent once, and stays on the workers. In `map`, for many fits, every
worker has all of it and takes any task. In `map_shards`, for one problem, each has its own rows.
"""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from kernelopt.runtime.parcel import LARGE, Parcel, dumps, loads
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: Seconds to wait for a worker when there is none, and between looks at who is still alive.
_WAIT, _POLL = 30.0, 0.5
#: Failures of one step after which this process takes over.
_ATTEMPTS = 5
#: Arguments larger than this many bytes are sent as data, and not inside the task graph.
_INLINE = 1 << 20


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
        #: For each shard (None for all workers) and slot: the objects sent, and their handle.
        self._sent: dict[int | None, dict[str, tuple[Sequence[Any], Any]]] = {}
        self._abandoned = False

    @classmethod
    def active(cls, threads: int) -> "Cluster | None":
        """None unless the user chose a joblib backend with several workers outside this process."""
        from joblib.parallel import get_active_backend

        backend, n_jobs = get_active_backend(prefer="threads")
        if getattr(backend, "supports_sharedmem", False) or _in_dask_task():
            return None
        size = backend.effective_n_jobs(n_jobs or threads)
        return cls(getattr(backend, "client", None), backend, size) if size > 1 else None

    def release(self) -> None:
        """Lets the workers drop what they were sent."""
        self._sent.clear()

    def map(
        self, task: Callable[..., Any], shared: Sequence[Any], items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Each item's index and `task(*shared, item)`, as they are finished.

        Wherever an item or a result holds one of the `shared` objects, only a reference travels.
        """
        from joblib import Parallel, delayed

        parcel = self._send_once(None, "shared", shared, lambda: shared)
        messages = [dumps((task, item), shared) for item in items]
        streams = self._backend.supports_return_generator
        parallel = Parallel(
            self.size,
            batch_size=1,
            max_nbytes=LARGE,
            return_as="generator_unordered" if streams else "list",
        )
        calls = (delayed(_run_item)(*each, parcel) for each in enumerate(messages))
        for index, reply in parallel(calls):
            yield index, loads(reply, shared)

    def divide(self, size: int) -> list[slice]:
        """Consecutive rows for each worker, in proportion to its threads."""
        self._find_workers()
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
        the workers until another takes its place.
        """
        from distributed import KilledWorker

        results: dict[int, Any] = {}
        failures = 0
        while len(results) < len(shards) and not self._abandoned:
            try:
                futures = {
                    index: self._submit(index, task, shard, items[index], common, resources.memory)
                    for index, shard in enumerate(shards)
                    if index not in results
                }
                for index, future in futures.items():
                    results[index] = self._result(index, future)
            except (CancelledError, KilledWorker, OSError, KeyError) as error:
                failures += 1
                time.sleep(_POLL)  # for the scheduler to notice who has gone
                self._find_workers()
                if failures == _ATTEMPTS and not self._abandoned:
                    self._abandon(f"A step failed {_ATTEMPTS} times on the cluster ({error!r})")
        for index, shard in enumerate(shards):
            if index not in results:
                with Resources(resources.memory, resources.threads) as here, single_threaded_blas():
                    results[index] = task(here, shard(), items[index], common)
        return [results[index] for index in range(len(shards))]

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
            return self._client.scatter(parcel, broadcast=True, hash=False)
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

    def _result(self, shard: int, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=_POLL)
            except TimeoutError:
                if future.status == "error":
                    raise
                if self._homes[shard] not in self._client.nthreads():
                    raise ConnectionError(f"the worker {self._homes[shard]} has gone") from None

    def _find_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WAIT)
            self._threads = dict(sorted(self._client.nthreads().items()))
        except (OSError, CancelledError, AttributeError):  # the last is from a closed client
            self._threads = {}
        if not self._threads:
            self._abandon("The cluster has no worker")
        for shard, slots in list(self._sent.items()):
            intact = all(future.status == "finished" for _, future in slots.values())
            if self._homes[shard] not in self._threads or not intact:
                del self._sent[shard], self._homes[shard]

    def _abandon(self, reason: str) -> None:
        self._abandoned = True
        warnings.warn(f"{reason}, so this process goes on alone.", UserWarning, stacklevel=2)


def _in_dask_task() -> bool:
    """A search by scikit-learn may be spread over the cluster already."""
    if (distributed := sys.modules.get("distributed")) is None:
        return False
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


def _run_item(index: int, message: bytes, parcel: Parcel) -> tuple[int, bytes]:
    shared = parcel.unpack(private=True)
    task, item = loads(message, shared)
    return index, dumps(task(*shared, item), shared)


def _run_shard(task: Callable[..., Any], memory: int, threads: int, *parcels: Parcel | None) -> Any:
    with Resources(memory, threads) as resources, single_threaded_blas():
        return task(resources, *(None if each is None else each.content for each in parcels))
