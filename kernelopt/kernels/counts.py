"""Kernels that count the pieces of an object: substrings, neighbourhoods, paths, subtrees.

A piece is known by a 62-bit hash, its *key*, which is the same in every process. Among ten
million distinct pieces, two share a key with probability 1e-5, and the kernel is PSD even then.

Inputs are counted a batch at a time. If `memory` allows, their counts are kept as features
(`Indexed`), and otherwise each block of the Gram matrix counts its inputs again (`Recounted`).
"""

import hashlib
import itertools
import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects, squared_norms
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_builtin
from kernelopt.kernels.base import FeatureKernel, Kernel, NotFiniteError, Traits
from kernelopt.kernels.rows import joined
from kernelopt.kernels.wrappers import ByValue
from kernelopt.runtime.budget import keep, require_room, room
from kernelopt.runtime.clock import paused, spans
from kernelopt.runtime.memory import require_memory

_KEY_BITS = 62
#: Bytes that a counted piece takes while the features are built.
_PIECE_BYTES = 56
#: The most bytes that a solve takes for each stored count, and for each column of the features.
_COUNT_BYTES, _COLUMN_BYTES = 40, 120
#: The same for each count that `Recounted` holds.
_GROUP_BYTES = 64
#: Pieces that are counted at once.
_BATCH = 1 << 17
_REMEDY = "Count shorter or fewer pieces, or use fewer or shorter inputs."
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

    @abstractmethod
    def _sizes(self, X: Rows) -> Array:
        """For each input, about how many pieces are made or read to count it."""

    def prepare(self, X: Any) -> Rows:
        return as_objects(X)

    def fit(self, X: Rows) -> Kernel:
        if not is_builtin(self):  # its own `block` must stay in use
            return self
        runs, counts, sizes = [], 0, self._sizes(X) + 1.0
        done, total = 0.0, sizes.sum()
        for span in _batches(sizes):
            keys = self._count(X[span]).indices
            runs.append(_distinct(keys))
            counts, done = counts + len(keys), done + sizes[span].sum()
            if _COUNT_BYTES * counts > room():
                self._count(X[[np.argmax(sizes)]])  # it raises if one input is too much
                return self._recounted(X)
            expected = int(counts * total / max(done, 1))
            what = f"About {expected:,} counts by {self!r} on these inputs"
            require_memory(what, _PIECE_BYTES * expected, _REMEDY)
        keys = _union(runs)
        if (size := _COUNT_BYTES * counts + _COLUMN_BYTES * len(keys)) > room():
            return self._recounted(X)
        keep(size)
        return Indexed(self, keys)

    def _recounted(self, X: Rows) -> Kernel:
        kernel = Recounted(self, int(room()) // _GROUP_BYTES, X)
        keep(room() / 2)
        return kernel

    def encode(self, X: Rows) -> Rows:
        return _stacked(self._counts(X))

    def _counts(self, X: Rows) -> Iterator[Rows]:
        """The features of the inputs, a batch at a time."""
        return (self._count(X[span]) for span in _batches(self._sizes(X) + 1.0))

    def _count(self, X: Rows) -> Rows:
        nothing, total = np.zeros(0, np.int64), 0
        batches = [(nothing, nothing, np.zeros(0))]
        for owners, hashes, values in paused(self._pieces(X) if len(X) else ()):
            total += len(owners)
            self._require_room(total)
            keys = (hashes >> (64 - _KEY_BITS)).astype(np.int64)
            batches.append((owners, keys, np.broadcast_to(values, keys.shape)))
        owners, keys, values = map(np.concatenate, zip(*batches, strict=True))
        del batches
        if not np.isfinite(values).all():
            raise NotFiniteError(f"{self!r} overflows on these inputs. Lower its weights.")
        shape, ranges = (len(X), 1 << _KEY_BITS), 1 + total // (32 * _BATCH)
        if ranges == 1:
            return _summed(owners, keys, values, shape)
        # One long input is sorted a range of keys at a time.
        parts, which = [], (keys // -(-shape[1] // ranges)).astype(np.uint16)
        for number in paused(range(ranges)):
            some = np.flatnonzero(which == number)
            parts.append(_summed(owners[some], keys[some], values[some], shape))
        return sum(paused(parts[1:]), parts[0])

    def _require_room(self, pieces: int) -> None:
        what = f"The {pieces:,} or more pieces that {self!r} counts in one input"
        require_room(what, _PIECE_BYTES * pieces, _REMEDY)


def _summed(owners: Array, keys: Array, values: Array, shape: tuple[int, int]) -> Rows:
    """A CSR array in which repeats have been added up."""
    from scipy.sparse import csr_array

    order = np.argsort(keys)  # NumPy sorts several times faster than SciPy would
    return csr_array((values[order], (owners[order], keys[order])), shape)


def _batches(sizes: Array) -> Iterator[slice]:
    """Runs of inputs whose sizes add up to at most `_BATCH`, or single larger ones."""
    totals, edges = np.concatenate([[0], np.cumsum(np.minimum(sizes, 2 * _BATCH))]), [0]
    while len(edges) == 1 or edges[-1] < len(sizes):
        fitting = int(np.searchsorted(totals, totals[edges[-1]] + _BATCH, side="right")) - 1
        edges.append(max(fitting, edges[-1] + 1))
    return paused(itertools.starmap(slice, itertools.pairwise(edges)))


def _distinct(keys: Array) -> Array:
    """Sorted. The keys of one input are so already."""
    if (keys[1:] > keys[:-1]).all():
        return keys
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def _union(runs: list[Array]) -> Array:
    """Of sorted runs of keys, which are spread evenly over their range."""
    ranges = 1 + sum(map(len, runs)) // (16 * _BATCH)
    edges = np.arange(ranges + 1) * -(-(1 << _KEY_BITS) // ranges)
    cuts = [(run, np.searchsorted(run, edges)) for run in runs]
    parts = ([run[cut[i] : cut[i + 1]] for run, cut in cuts] for i in paused(range(ranges)))
    return np.concatenate([_distinct(np.concatenate(part)) for part in parts])


def _stacked(batches: Iterable[Rows]) -> Rows:
    parts = list(batches)
    return parts[0] if len(parts) == 1 else joined(parts, axis=0)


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
        return _stacked(map(self._on_keys, self.kernel._counts(X)))

    def _on_keys(self, counts: Rows) -> Rows:
        from scipy.sparse import csr_array

        rest, columns = len(self.keys), np.empty(counts.nnz, np.intp)
        for span in spans(counts.nnz, 16 * _BATCH):
            columns[span] = np.searchsorted(self.keys, counts.indices[span])
        seen = columns < rest
        seen[seen] = self.keys[columns[seen]] == counts.indices[seen]
        kind = np.int32 if max(rest, counts.nnz) < 2**31 - 1 else np.int64
        shape = (counts.shape[0], rest + 1)
        if seen.all():
            return csr_array((counts.data, columns.astype(kind), counts.indptr.astype(kind)), shape)
        columns[~seen], counts.data[~seen] = rest, counts.data[~seen] ** 2
        features = csr_array((counts.data, columns.astype(kind), counts.indptr.astype(kind)), shape)
        features.sum_duplicates()
        np.sqrt(features.data, out=features.data, where=features.indices == rest)
        return features

    def __repr__(self) -> str:
        return repr(self.kernel)


@dataclass(frozen=True, repr=False)
class Recounted(Kernel):
    """A counting kernel that keeps no features, and so takes little memory but more time.

    A block holds the counts of some of its rows, about `group` at a time, and counts its columns
    again for each such group. A model file holds `indexed()` in its place.
    """

    kernel: Counting
    group: int
    training: Rows = field(compare=False)

    def indexed(self) -> Indexed:
        """What `fit` gives where the counts of the training rows do fit."""
        runs = [_distinct(counts.indices) for counts in self.kernel._counts(self.training)]
        return Indexed(self.kernel, _union(runs))

    def prepare(self, X: Any) -> Rows:
        return self.kernel.prepare(X)

    def fit(self, X: Rows) -> Kernel:
        return self.kernel.fit(X)

    def block(self, X: Rows, Z: Rows) -> Array:
        if len(X) > len(Z):  # Z is counted once for each group of X
            return self.block(Z, X).T
        out, top, batches = np.zeros((len(X), len(Z))), 0, self.kernel._counts(X)
        while top < len(X):
            group = self._next_group(batches)
            rows, left = slice(top, top + group.shape[0]), top if X is Z else 0
            indexed = Indexed(self.kernel, _distinct(group.indices))
            features = indexed._on_keys(group)
            del group
            features = features.T.tocsr()
            for counts in self.kernel._counts(Z[left:]):
                columns = slice(left, left + counts.shape[0])
                out[rows, columns] = (indexed._on_keys(counts) @ features).toarray().T
                left = columns.stop
            top = rows.stop
            del indexed, features
            if X is Z:
                out[top:, rows] = out[rows, top:].T
        return out

    def _next_group(self, batches: Iterator[Rows]) -> Rows:
        parts, size = [], 0
        for counts in batches:
            parts.append(counts)
            if (size := size + counts.nnz) >= self.group:
                break
        return _stacked(parts)

    def diagonal(self, X: Rows) -> Array:
        return np.concatenate([squared_norms(counts) for counts in self.kernel._counts(X)])

    def _traits(self) -> Traits:
        return Traits(psd=True, stored_rows=sys.maxsize)

    def __repr__(self) -> str:
        return repr(self.kernel)
