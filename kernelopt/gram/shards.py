"""Consecutive rows of one data set, held by the workers of a Dask cluster."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from kernelopt.base.arrays import Index
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: Seconds to wait for a worker when there is none, and between looks at who is still alive.
_WAIT, _LOOK = 30.0, 0.5
#: Failures of one step after which this process takes over.
_ATTEMPTS = 5
#: Arguments larger than this many bytes are sent as data, and not inside the task graph.
_INLINE = 1 << 20


class Parcel:
    """A value for a worker, which Dask does not take apart. What is made of it stays there."""

    def __init__(self, content: Any) -> None:
        self.content = content
        self._made: Any = None

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.content,)

    def made(self, resources: Resources) -> Any:
        """For content that makes a table or a Gram matrix: that, on these threads."""
        if self._made is None:
            self._made = self.content(resources=resources)
        return self._made.using(resources)


def _run(task: Callable[..., Any], memory: int, threads: int | None, *parcels: Any) -> Any:
    with Resources(memory, threads) as resources, single_threaded_blas():
        return task(resources, *parcels)


class Shards:
    """Runs a task on each shard where it lies. A shard that is lost with its worker is sent again.

    Args:
        cut: What a worker needs of the rows in a span.
    """

    def __init__(self, resources: Resources, size: int, cut: Callable[[slice], Any]) -> None:
        self.resources, self.client, self.size, self.cut = resources, resources.client, size, cut
        self.spans: list[slice] = []
        #: For each shard its worker, and the futures of what is there, by the parcel's identity.
        self._homes: dict[int, str] = {}
        self._held: dict[int, dict[int, tuple[Parcel | None, Any]]] = {}
        self._threads: dict[str, int] = {}
        self._abandoned = False
        resources.at_exit(self._held.clear)

    def share_out(self, rows: Index) -> list[tuple[Index, Index | None]]:
        """For each shard, the places in `rows` that it holds and their numbers there.

        The numbers are None if they are all of its rows in order, and so need not travel.
        """
        if not self.spans:
            self._find_workers()
            shares = np.cumsum([0, *(self._threads.values() or [1])])
            ends = np.unique(self.size * shares // shares[-1]).tolist()
            self.spans = list(map(slice, ends[:-1], ends[1:]))
        found = []
        for span in self.spans:
            places = np.flatnonzero((rows >= span.start) & (rows < span.stop))
            own = (rows[places] - span.start).astype(np.int32)
            whole = np.array_equal(own, np.arange(span.stop - span.start))
            found.append((places, None if whole else own))
        return found

    def map(
        self, task: Callable[..., Any], arguments: Sequence[Any], common: Parcel | None = None
    ) -> list[Any]:
        """task(resources, shard, argument, common) for each shard, all three as parcels.

        `common` stays on the workers until another takes its place.
        """
        from distributed import KilledWorker

        results: dict[int, Any] = {}
        for _ in range(_ATTEMPTS):
            if self._abandoned or len(results) == len(self.spans):
                break
            try:
                waiting = [shard for shard in range(len(self.spans)) if shard not in results]
                futures = {s: self._submit(s, task, arguments[s], common) for s in waiting}
                for shard, future in futures.items():
                    results[shard] = self._result(shard, future)
            except (CancelledError, KilledWorker, OSError, KeyError) as error:
                if self._abandoned:
                    break
                failure = error
                time.sleep(_LOOK)  # for the scheduler to notice who has gone
                self._find_workers()
        else:
            if len(results) < len(self.spans):
                self._abandon(f"A step failed {_ATTEMPTS} times on the cluster ({failure!r})")
        for shard, span in enumerate(self.spans):
            if shard not in results:
                parcels = Parcel(self.cut(span)), Parcel(arguments[shard]), common
                results[shard] = _run(task, self.resources.memory, self.resources.threads, *parcels)
        return [results[shard] for shard in range(len(self.spans))]

    def _abandon(self, reason: str) -> None:
        self._abandoned = True
        warnings.warn(f"{reason}, so this process goes on alone.", UserWarning, stacklevel=2)

    def _find_workers(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=_WAIT)
            self._threads = dict(sorted(self.client.nthreads().items()))
        except (OSError, CancelledError, AttributeError):  # the last is from a closed client
            self._threads = {}
        if not self._threads:
            self._abandon("The cluster has no worker")
        for shard, held in list(self._held.items()):
            intact = all(future.status == "finished" for _, future in held.values())
            if self._homes[shard] not in self._threads or not intact:
                del self._held[shard], self._homes[shard]

    def _submit(
        self, shard: int, task: Callable[..., Any], argument: Any, common: Parcel | None
    ) -> Any:
        from dask.sizeof import sizeof

        if self._homes.get(shard) not in self._threads:
            load = Counter(self._homes.values())
            self._homes[shard] = min(self._threads, key=load.__getitem__)
        home, held = self._homes[shard], self._held.setdefault(shard, {})

        def send(parcel: Parcel) -> Any:
            return self.client.scatter(parcel, workers=[home], hash=False, timeout=_LOOK)

        if 0 not in held:
            held[0] = None, send(Parcel(self.cut(self.spans[shard])))
        if common is not None and held.get(1, (None,))[0] is not common:
            held[1] = common, send(common)
        own = Parcel(argument) if sizeof(argument) <= _INLINE else send(Parcel(argument))
        parcels = held[0][1], own, None if common is None else held[1][1]
        budget = self.resources.memory, self._threads[home]
        return self.client.submit(_run, task, *budget, *parcels, workers=[home], pure=False)

    def _result(self, shard: int, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=_LOOK)
            except TimeoutError:
                if future.status == "error":
                    raise
                if self._homes[shard] not in self.client.nthreads():
                    raise ConnectionError(f"the worker {self._homes[shard]} has gone") from None
