"""Kernels that count the pieces of an object: substrings, neighbourhoods, paths, subtrees.

A piece is known by a 62-bit hash, its *key*, which is the same in every process. Among ten
million distinct pieces, two share a key with probability 1e-5, and the kernel is PSD even then.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_builtin
from kernelopt.kernels.base import FeatureKernel, Kernel, NotFiniteError
from kernelopt.kernels.wrappers import ByValue
from kernelopt.runtime.memory import require_memory

_KEY_BITS = 62
#: Bytes that a counted piece takes while the features are built.
_PIECE_BYTES = 56
#: SplitMix64's constants.
_STEP, _FIRST, _SECOND = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)

#: For some pieces: the input that each belongs to, its 64-bit hash, and its value as a feature.
Pieces = tuple[Array, Array, Array | float]


def mix(hashes: Array) -> Array:
    """Scrambles unsigned 64-bit integers, one to one."""
    z = hashes + _STEP
    z = (z ^ (z >> 30)) * _FIRST
    z = (z ^ (z >> 27)) * _SECOND
    return z ^ (z >> 31)


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def _spelling(label: Any) -> str:
    """The same text for labels that are equal, such as 1, 1.0 and `np.int64(1)`."""
    if isinstance(label, str):
        return repr(str(label))
    if isinstance(label, Real | np.bool_):
        return str(int(label)) if float(label).is_integer() else repr(float(label))  # type: ignore[arg-type]
    if isinstance(label, tuple):
        return f"({','.join(map(_spelling, label))})"
    if label is None or isinstance(label, bytes):
        return repr(label)
    raise InputError(f"A label must be a string, a number or a tuple of those, got {label!r}.")


def label_hashes(labels: list[Any]) -> Array:
    """A hash of each label."""
    try:
        distinct = dict.fromkeys(labels)
    except TypeError as error:
        raise InputError(
            f"A label must be a string, a number or a tuple of those, but there is an {error}."
        ) from None
    table = {label: digest(_spelling(label).encode()) for label in distinct}
    return np.fromiter(map(table.__getitem__, labels), np.uint64, len(labels))


class Counting(FeatureKernel):
    """The inner product of weighted counts of pieces. Its features have a column for every key."""

    @abstractmethod
    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        """The pieces of all the inputs, in any number of batches. Repeats add up."""

    def prepare(self, X: Any) -> Rows:
        return as_objects(X)

    def fit(self, X: Rows) -> Kernel:
        if not is_builtin(self):  # its own `block` must stay in use
            return self
        keys = np.sort(np.concatenate([np.zeros(0, np.int64), *(k for _, k, _ in self._keyed(X))]))
        return Indexed(self, keys[np.diff(keys, prepend=-1) > 0])

    def encode(self, X: Rows) -> Rows:
        from scipy.sparse import csr_array

        nothing = np.zeros(0, np.int64)
        batches = zip((nothing, nothing, np.zeros(0)), *self._keyed(X), strict=True)
        owners, keys, values = map(np.concatenate, batches)
        if not np.isfinite(values).all():
            raise NotFiniteError(f"{self!r} overflows on these inputs. Lower its weights.")
        return csr_array((values, (owners, keys)), shape=(len(X), 1 << _KEY_BITS))

    def _keyed(self, X: Rows) -> Iterable[tuple[Array, Array, Array]]:
        total = 0
        for owners, hashes, values in self._pieces(X) if len(X) else ():
            total += len(owners)
            self._require_room(total)
            keys = (hashes >> (64 - _KEY_BITS)).astype(np.int64)
            yield owners, keys, np.broadcast_to(values, keys.shape)

    def _require_room(self, pieces: int) -> None:
        require_memory(
            f"The {pieces:,} or more features of {self!r} on these inputs",
            _PIECE_BYTES * pieces,
            "Count shorter or fewer pieces, or use fewer inputs.",
        )


@dataclass(frozen=True, eq=False, repr=False)
class Indexed(ByValue, FeatureKernel):
    """A counting kernel with a column for each key of the training rows, and one for the rest.

    The last column is the length of a new input's unseen counts. No training row has it, so both
    k(new, training) and k(new, new itself) are exact.
    """

    kernel: Counting
    keys: Array

    def prepare(self, X: Any) -> Rows:
        return self.kernel.prepare(X)

    def fit(self, X: Rows) -> Kernel:
        return self.kernel.fit(X)

    def encode(self, X: Rows) -> Rows:
        from scipy.sparse import csr_array

        counts, rest = self.kernel.encode(X), len(self.keys)
        columns = np.searchsorted(self.keys, counts.indices)
        seen = np.append(self.keys, -1)[columns] == counts.indices
        kind = np.int32 if max(rest, counts.nnz) < 2**31 - 1 else np.int64
        shape = (len(X), rest + 1)
        if seen.all():
            return csr_array((counts.data, columns.astype(kind), counts.indptr.astype(kind)), shape)
        columns[~seen], counts.data[~seen] = rest, counts.data[~seen] ** 2
        features = csr_array((counts.data, columns.astype(kind), counts.indptr.astype(kind)), shape)
        features.sum_duplicates()
        np.sqrt(features.data, out=features.data, where=features.indices == rest)
        return features

    def __repr__(self) -> str:
        return repr(self.kernel)
