"""Compiled code on disk. Trouble with its files costs a compilation, and the user hears of that.

numba raises on a file that it cannot read or write, and runs whatever machine code it can read.
"""

import hashlib
import pickle
from contextlib import suppress
from typing import Any

from numba.core import caching, event, serialize

from kernelopt.runtime.progress import announce_compiling


class _CheckedFiles:
    """numba's index and data files for one function. A damaged entry counts as missing.

    The index is written before the data. After a failed write, or a race between processes, it can
    point to code for other types or an older source, so each entry says what it was compiled for.
    """

    def __init__(self, files: Any, source_stamp: Any) -> None:
        self._files, self._source_stamp = files, source_stamp

    def flush(self) -> None:
        self._files.flush()

    def save(self, key: Any, code: Any) -> None:
        entry = serialize.dumps((self._source_stamp, key, code))
        signed = hashlib.sha256(entry).digest(), entry
        try:
            self._files.save(key, signed)
        except OSError:
            raise
        except Exception:  # the index is damaged, and unpickling can raise anything
            self._files.flush()
            self._files.save(key, signed)

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            digest, entry = self._files.load(key)
            if hashlib.sha256(entry).digest() == digest:
                source_stamp, stored_key, code = pickle.loads(entry)
                if (source_stamp, stored_key) == (self._source_stamp, key):
                    return code
        return None


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(
            self._cache_file, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def enable_caching(dispatcher: Any, function: Any) -> None:
    """Keeps the code that `dispatcher` compiles from `function`, if any folder is writable."""
    with suppress(RuntimeError):  # numba found none
        dispatcher._cache = _Cache(function)


class _Announcer(event.Listener):
    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__
        if str(module).startswith("kernelopt."):
            announce_compiling()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
