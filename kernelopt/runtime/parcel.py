"""Values packed for other processes."""

import io
import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.errors import InputError

#: Arrays of this many bytes are not copied into a pickle, or through a pipe.
LARGE = 1 << 14


class Parcel:
    """A value as arrays of bytes, which Dask sends as they are and joblib maps from a file."""

    def __init__(self, value: Any) -> None:
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < LARGE:
                return True
            large.append(buffer.raw())
            return False

        self._head = np.frombuffer(dumps(value, (), stays_inside), np.uint8)
        self._large = [(np.frombuffer(each, np.uint8), each.readonly) for each in large]

    def __getstate__(self) -> dict[str, Any]:
        return {"_head": self._head, "_large": self._large}

    def __sizeof__(self) -> int:
        return self._head.nbytes + sum(array.nbytes for array, _ in self._large)

    @cached_property
    def content(self) -> Any:
        """The value, unpacked once, so that what one task adds to it is there for the next."""
        return self.unpack(private=False)

    def unpack(self, *, private: bool) -> Any:
        """A `private` value shares only read-only arrays with others from this parcel."""
        buffers = []
        for array, read_only in self._large:
            misaligned = array.ctypes.data % 8 != 0
            buffers.append(array.copy() if misaligned or (private and not read_only) else array)
        return pickle.loads(self._head.data, buffers=buffers)


def dumps(value: Any, known: Sequence[Any], on_buffer: Any = None) -> bytes:
    """A pickle that refers to each of the `known` objects by its index, and does not hold it."""
    try:
        import cloudpickle
    except ImportError:  # older releases of joblib bring their own
        from joblib.externals import cloudpickle  # type: ignore[no-redef]

    indices = {id(each): index for index, each in enumerate(known)}

    class Referring(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return indices.get(id(value))

    stream, kind = io.BytesIO(), Referring if known else cloudpickle.Pickler
    try:
        kind(stream, protocol=5, buffer_callback=on_buffer).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"The data, a part or the scorer cannot be sent between processes: {error}. Make it "
            "picklable, or keep the work in this process: pass n_jobs=1, and no `client`."
        ) from None
    return stream.getvalue()


def loads(message: bytes, known: Sequence[Any]) -> Any:
    class Resolving(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return known[index]

    return Resolving(io.BytesIO(message)).load()
