"""Kernels on strings that count matching substrings. A character is a Unicode code point."""

import dataclasses
import functools
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects
from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name, set_fields
from kernelopt.base.validation import integer, number
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.counts import Counting, Pieces, label_hashes, mix
from kernelopt.kernels.custom import require_function
from kernelopt.kernels.rows import Ragged
from kernelopt.runtime.clock import paused

#: Longer words are too many for a table, even of two letters.
_LONGEST_IN_TABLE = 30


def as_strings(kernel: Kernel, X: Any) -> Rows:
    """An array of `str`, from a sequence of them or from a table with one column."""
    rows = as_objects(np.asarray(X)[:, 0] if getattr(X, "shape", ())[1:] == (1,) else X)
    for index, text in enumerate(rows):
        if not isinstance(text, str):
            raise InputError(
                f"{kernel!r} takes strings, but row {index} of X is {text!r:.60}. Decode bytes, "
                "and put '' for missing text."
            )
        rows[index] = str(text)
    return rows


def _lengths(X: Rows) -> Array:
    return np.fromiter(map(len, X), np.intp, len(X))


def code_points(X: Rows) -> Ragged:
    codes = np.frombuffer("".join(X).encode("utf-32-le", "surrogatepass"), "<u4")
    return Ragged(codes, _lengths(X))


def _substrings(X: Rows, longest: int | None) -> Array:
    """At least the number in each string, of all lengths up to this one."""
    lengths = _lengths(X).astype(float)
    return lengths * (lengths if longest is None else np.minimum(lengths, min(longest, 2**62)))


class _OnStrings(Counting):
    def prepare(self, X: Any) -> Rows:
        return as_strings(self, X)

    def _sizes(self, X: Rows) -> Array:
        return _lengths(X)

    def _windows(
        self, X: Rows, shortest: int, longest: int, *, anchored: bool = False
    ) -> Iterator[tuple[int, Array, Array]]:
        """For each length: the owner and hash of every substring, `anchored` to its position."""
        text = code_points(X)
        lengths = range(1, min(longest, text.lengths.max()) + 1)
        counts = (np.maximum(text.lengths - n + 1, 0).sum() for n in lengths[shortest - 1 :])
        self._require_room(int(sum(counts)))
        owners, positions = text.positions()
        starts, room = np.arange(len(owners)), text.lengths[owners] - positions
        hashes = mix((positions * anchored).astype(np.uint64))
        for length in paused(lengths):
            fits = room[starts] >= length
            starts = starts[fits]
            hashes = mix(hashes[fits] + text.items[starts + (length - 1)])
            if length >= shortest:
                yield length, owners[starts], hashes


@dataclass(frozen=True)
class Spectrum(_OnStrings):
    """k(x, z) = the sum of count(x, s) count(z, s) over the substrings s of length `k`.

    `Spectrum(1)` counts common characters. The counts are not normalised; see `Normalized`.
    """

    k: int

    def __post_init__(self) -> None:
        set_fields(self, k=integer("k", self.k, at_least=1))

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        return ((owners, hashes, 1.0) for _, owners, hashes in self._windows(X, self.k, self.k))


@dataclass(frozen=True)
class Substrings(_OnStrings):
    """k(x, z) = the sum of count(x, s) count(z, s) decay^len(s), for len(s) from 1 to `k`."""

    k: int
    decay: float = 1.0

    def __post_init__(self) -> None:
        decay = number("decay", self.decay, above=0)
        set_fields(self, k=integer("k", self.k, at_least=1), decay=decay)

    def _sizes(self, X: Rows) -> Array:
        return _substrings(X, self.k)

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        for length, owners, hashes in self._windows(X, 1, self.k):
            with np.errstate(over="ignore"):
                value = np.power(self.decay, length / 2)
            yield owners, hashes, value


@dataclass(frozen=True)
class WeightedDegree(_OnStrings):
    """Counts the substrings that match at the same position, for aligned sequences such as DNA.

    A match of length n, from 1 to `degree`, weighs 2 (degree - n + 1) / (degree (degree + 1)).
    Strings may differ in length, and are aligned at their starts.
    """

    degree: int

    def __post_init__(self) -> None:
        set_fields(self, degree=integer("degree", self.degree, at_least=1))

    def _sizes(self, X: Rows) -> Array:
        return _substrings(X, self.degree)

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        degree = self.degree
        for length, owners, hashes in self._windows(X, 1, degree, anchored=True):
            yield owners, hashes, math.sqrt(2 * (degree - length + 1) / (degree * (degree + 1)))


@dataclass(frozen=True)
class Words(_OnStrings):
    """k(x, z) = the sum of count(x, s) count(z, s) over the words s.

    A word is a run of letters, marks and digits. Case is ignored unless `case_sensitive`.
    """

    _: KW_ONLY
    case_sensitive: bool = False

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        texts = X if self.case_sensitive else [text.casefold() for text in X]
        letters = set().union(*texts)
        gaps = {ord(c): " " for c in letters if unicodedata.category(c)[0] not in "LMN"}
        words = [text.translate(gaps).split() for text in texts]
        owners = np.repeat(np.arange(len(X)), [len(each) for each in words])
        yield owners, label_hashes(list(itertools.chain.from_iterable(words))), 1.0


@dataclass(frozen=True, repr=False)
class Matching(_OnStrings):
    """k(x, z) = the sum of count(x, s) count(z, s) weight(s) over all non-empty substrings s.

    `Spectrum`, `Substrings` and `Words` are cases of this, and far faster.

    Args:
        weight: From a substring to a number of at least 0.
        k: The longest substring to count; None has no limit.
    """

    weight: Callable[[str], float]
    k: int | None = None

    def __post_init__(self) -> None:
        require_function("Matching", "weight(substring)", self.weight)
        if self.k is not None:
            set_fields(self, k=integer("k", self.k, at_least=1))

    def _sizes(self, X: Rows) -> Array:
        return _substrings(X, self.k)

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        for length, owners, hashes in self._windows(X, 1, self.k or max(map(len, X))):
            _, first, kinds = np.unique(hashes, return_index=True, return_inverse=True)
            positions = first - np.searchsorted(owners, owners[first])
            texts = (X[i][p : p + length] for i, p in zip(owners[first], positions, strict=True))
            values = np.array([math.sqrt(self._weight_of(text)) for text in paused(texts)])[kinds]
            yield owners[values > 0], hashes[values > 0], values[values > 0]

    def _weight_of(self, text: str) -> float:
        weight = self.weight(text)
        weight = float(weight) if isinstance(weight, bool | np.bool_) else weight
        return number(f"To stay PSD, the weight of {text!r}", weight, at_least=0)

    def __repr__(self) -> str:
        return f"Matching(weight={function_name(self.weight)}, k={self.k})"


@functools.lru_cache
def _near(k: int, mismatches: int, letters: int) -> int:
    """The words within so many mismatches of one, or a number too large for any memory."""
    return sum(math.comb(k, n) * max(letters - 1, 1) ** n for n in range(min(mismatches, 64) + 1))


@dataclass(frozen=True)
class Mismatch(_OnStrings):
    """The spectrum kernel in which a substring also counts for all its near neighbours.

    There is a feature for each word of length `k` over the alphabet: how many substrings differ
    from it in at most `mismatches` positions.

    Args:
        k: The substrings' length.
        mismatches: Fewer than `k`. The work grows as (k times the alphabet's size) to this power.
        alphabet: Its letters, such as "ACGT"; any other character matches none of them. None
            takes the characters of the training strings.
    """

    k: int
    mismatches: int = 1
    _: KW_ONLY
    alphabet: str | None = None

    def __post_init__(self) -> None:
        mismatches = integer("mismatches", self.mismatches, at_least=0)
        k = integer(f"With {mismatches} mismatches, k", self.k, at_least=mismatches + 1)
        set_fields(self, k=k, mismatches=mismatches)
        if not isinstance(self.alphabet, str | None):
            raise InputError(f"alphabet must be a string such as 'ACGT', got {self.alphabet!r}.")

    def fit(self, X: Rows) -> Kernel:
        return self._spelt_as(X).fit(X) if self.alphabet is None else super().fit(X)

    def encode(self, X: Rows) -> Rows:
        return self._spelt_as(X).encode(X) if self.alphabet is None else super().encode(X)

    def _spelt_as(self, X: Rows) -> "Mismatch":
        letters: set[str] = set()
        for text in paused(X):
            letters.update(text)
        return dataclasses.replace(self, alphabet="".join(sorted(letters)))

    def _costs(self, length: int) -> tuple[int, float]:
        """The pieces that a string takes: by a list of its neighbours, and by a table of words."""
        size = len(set(self.alphabet or ""))
        table = size**self.k + length if size > 1 and self.k <= _LONGEST_IN_TABLE else math.inf
        return max(length - self.k + 1, 0) * (_near(self.k, self.mismatches, size) + self.k), table

    def _sizes(self, X: Rows) -> Array:
        lengths, kinds = np.unique(_lengths(X), return_inverse=True)
        return np.array([min(*self._costs(int(n)), 1e30) for n in lengths], float)[kinds]

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        text, letters = code_points(X), np.unique(code_points([self.alphabet]).items)
        owners, positions = text.positions()
        starts = np.flatnonzero(text.lengths[owners] - positions >= self.k)
        foreign = np.concatenate([[0], np.cumsum(~np.isin(text.items, letters))])
        strangers = foreign[starts + min(self.k, len(owners))] - foreign[starts]
        by_list = strangers <= self.mismatches
        for row, length in enumerate(text.lengths.tolist()):
            listed, tabled = self._costs(length)
            if tabled < listed:
                own = np.flatnonzero((owners[starts] == row) & (strangers == 0))
                by_list[own] = False
                hashes, counts = self._by_table(text.items, starts[own], letters)
                yield np.full(len(counts), row), hashes, counts
        if by_list.any():
            yield from self._by_list(text, owners, starts[by_list], letters)

    def _by_table(self, codes: Array, starts: Array, letters: Array) -> tuple[Array, Array]:
        """The hashes and counts of the words near these substrings, from a table of every word.

        After position i, `near[n]` counts the substrings that differ from each word in n of the
        positions up to i, and in none after.
        """
        size, words = len(letters), np.zeros(len(starts), np.int64)
        self._require_room(size**self.k * (self.mismatches + 2) // 2 + len(starts))
        for position in range(self.k):
            words = words * size + np.searchsorted(letters, codes[starts + position])
        near, sums = [np.bincount(words, minlength=size**self.k)], np.zeros(1, np.uint64)
        for salt in paused(mix(np.arange(self.k, dtype=np.uint64))):
            tables = [table.reshape(len(sums), size, -1) for table in near]
            changed = [t.sum(axis=1, keepdims=True) - t for t in tables[: self.mismatches]]
            pairs = itertools.zip_longest(tables[1:], changed, fillvalue=np.zeros(1, np.intp))
            near = [tables[0], *(kept + new for kept, new in pairs)]
            sums = (sums[:, None] + mix(letters + salt)).ravel()
        counts = np.sum(near, axis=0).ravel()
        return mix(sums[counts > 0]), counts[counts > 0].astype(float)

    def _by_list(
        self, text: Ragged, owners: Array, starts: Array, letters: Array
    ) -> Iterable[Pieces]:
        sizes = range(self.mismatches + 1)
        self._require_room(len(starts) * self._costs(self.k)[0])
        # A word's hash is a sum over its positions, so that a substitution is one addition.
        salts = mix(np.arange(self.k, dtype=np.uint64))
        words = text.items[starts[:, None] + np.arange(self.k)]
        terms, foreign = mix(words + salts), ~np.isin(words, letters)
        whole, strangers = terms.sum(axis=1), foreign.sum(axis=1)
        for changed in (list(c) for n in sizes for c in itertools.combinations(range(self.k), n)):
            rows = np.flatnonzero(foreign[:, changed].sum(axis=1) == strangers)
            hashes = whole[rows]
            for index in changed:
                kept, letter = np.nonzero(words[rows, index, None] != letters)
                rows = rows[kept]
                hashes = hashes[kept] - terms[rows, index] + mix(letters + salts[index])[letter]
            yield owners[starts[rows]], mix(hashes), 1.0
