"""Fits in other processes, when joblib is set to a backend such as "dask" or "loky".

What all the tasks share is packed once, as arrays of bytes: Dask gives each worker one copy, and
joblib's process pools map one file. Tasks and their results refer to it, and do not contain it.
"""

import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError

#: Arrays of this many bytes are not copied into a pickle, or through a pipe.
_LARGE = 1 << 14


class Cluster:
    """The workers of joblib's active backend.

    Attributes:
        size: How many tasks run at once.
        one_machine: Whether the workers draw on this machine's memory.
    """

    def __init__(self, backend: Any, size: int) -> None:
        self._backend, self.size = backend, size
        self._client = getattr(backend, "client", None)
        self.one_machine = self._client is None
        self._shared: Sequence[Any] = ()
        self._parcel: list[Any] = []

    @classmethod
    def active(cls, threads: int) -> "Cluster | None":
        """None unless the user chose a backend with several workers outside this process."""
        from joblib.parallel import get_active_backend

        backend, n_jobs = get_active_backend(prefer="threads")
        if getattr(backend, "supports_sharedmem", False) or _in_dask_task():
            return None
        size = backend.effective_n_jobs(n_jobs or threads)
        return cls(backend, size) if size > 1 else None

    def map(
        self, task: Callable[..., Any], shared: Sequence[Any], items: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Each item's place and `task(*shared, item)`, as they are finished.

        Wherever an item or a result holds one of the `shared` objects, only its place travels.
        """
        from joblib import Parallel, delayed

        if list(map(id, shared)) != list(map(id, self._shared)):
            self._shared, self._parcel = shared, self._send(shared)
        messages = [_dumps((task, item), shared) for item in items]
        streams = self._backend.supports_return_generator
        parallel = Parallel(
            self.size,
            batch_size=1,
            max_nbytes=_LARGE,
            return_as="generator_unordered" if streams else "list",
        )
        calls = (delayed(_work)(*each, *self._parcel) for each in enumerate(messages))
        for place, reply in parallel(calls):
            yield place, _loads(reply, shared)

    def _send(self, shared: Sequence[Any]) -> list[Any]:
        large: list[pickle.PickleBuffer] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            """A worker's tasks can share only what none of them writes to."""
            if not buffer.raw().readonly or buffer.raw().nbytes < _LARGE:
                return True
            large.append(buffer)
            return False

        head = _dumps(shared, (), stays_inside)
        views = [memoryview(head), *(each.raw() for each in large)]
        parcel = [np.frombuffer(each, np.uint8) for each in views]
        if self._client is None:
            return parcel
        return self._client.scatter(parcel, broadcast=True, hash=False)


def _in_dask_task() -> bool:
    """A search by scikit-learn may be spread over the cluster already."""
    if (distributed := sys.modules.get("distributed")) is None:
        return False
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


def _work(place: int, message: bytes, head: Array, *large: Array) -> tuple[int, bytes]:
    buffers = [each.copy() if each.ctypes.data % 8 else each.view() for each in large]
    for buffer in buffers:
        buffer.flags.writeable = False
    shared = pickle.loads(head.data, buffers=buffers)
    task, item = _loads(message, shared)
    return place, _dumps(task(*shared, item), shared)


def _dumps(value: Any, known: Sequence[Any], on_buffer: Any = None) -> bytes:
    try:
        import cloudpickle
    except ImportError:  # older releases of joblib bring their own
        from joblib.externals import cloudpickle  # type: ignore[no-redef]

    places = {id(each): place for place, each in enumerate(known)}

    class Referring(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return places.get(id(value))

    stream, kind = io.BytesIO(), Referring if known else cloudpickle.Pickler
    try:
        kind(stream, protocol=5, buffer_callback=on_buffer).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"The data, a part or the scorer cannot be sent between processes: {error}. Make it "
            "picklable, or pass n_jobs=1 to keep the work in this process."
        ) from None
    return stream.getvalue()


def _loads(message: bytes, known: Sequence[Any]) -> Any:
    class Resolving(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return known[place]

    return Resolving(io.BytesIO(message)).load()
