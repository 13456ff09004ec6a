"""What an estimator's fits on one fold hand on to each other, while a search runs them.

The search calls the estimator's own `fit` and a scorer, so it knows nothing of the problems that
those make. A batch finds the series instead, and takes from it whatever is of the same kernel and
rows: the Gram matrix, the last coefficients as a start, and the kernel at the validation rows.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, is_sparse, take
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import Jobs
from kernelopt.certificate.stack import stored_square
from kernelopt.fits import Fits
from kernelopt.gram import Gram, GramSource, make_gram
from kernelopt.gram.blocks import StoredGram
from kernelopt.gram.storing import READ_COST
from kernelopt.kernels.base import Kernel, traits
from kernelopt.model import Expansion
from kernelopt.runtime.resources import Resources

#: The share of a series' memory for the blocks that it keeps, besides a stored matrix.
_KEPT = 0.25
#: Beyond this many entries, a cheap kernel is computed faster than a kept block of it is read.
_CHEAP_ENTRIES = 1 << 22

_current: ContextVar["Series | None"] = ContextVar("series", default=None)


def current_series() -> "Series | None":
    return _current.get()


class AllRows:
    """The rows of all folds, and their stored matrix under the kernel that was last asked for.

    Args:
        passes: The fits that will use each kernel.
        memory: What the matrix may take.
    """

    def __init__(self, X: Any, passes: float, memory: int) -> None:
        self._X, self._passes, self._memory = X, passes, memory
        self._last: SharedGram | None = None
        self._lock = threading.Lock()

    def stored(self, fold: GramSource, train: Index, threads: int) -> SharedGram | None:
        """None unless the fold has these very rows, and a kernel that learns nothing from them."""
        kernel = fold.kernel
        if self._X is None or traits(kernel).pairwise or not equal(fold.fitted, kernel):
            return None
        with self._lock:
            if self._last is None or not equal(self._last.source.kernel, kernel):
                self._last = None  # one matrix at a time
                self._last = self._shared(kernel, threads)
            found = self._last
        usable = found.whole.stored and equal(found.source.fitted, kernel)
        return found if usable and same_rows(take(found.source.rows, train), fold.rows) else None

    def _shared(self, kernel: Kernel, threads: int) -> SharedGram:
        with Resources(n_jobs=threads) as resources:
            resources.memory, resources.threads = self._memory, threads
            return SharedGram(GramSource(kernel, kernel.prepare(self._X)), resources, self._passes)


class Series:
    """`length` fits on the `train` rows, in the order of a falling penalty, scored on `test`."""

    def __init__(
        self, rows: AllRows, train: Index, test: Index, length: int, resources: Resources
    ) -> None:
        self._all, self._train, self._test = rows, train, test
        self._length, self._resources = length, resources
        self._shared: SharedGram | None = None
        #: The validation rows, and the kernel between the training rows and them.
        self._across: tuple[Rows, Array] | None = None
        self._squares: dict[bytes, tuple[Array, Index]] = {}
        self._room = 0.0
        #: By the rows' weights, since calibration fits folds of the fold.
        self._last: dict[bytes, tuple[Jobs, Fits, Array | None]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def shared(self, source: GramSource, passes: float) -> SharedGram:
        """The source's matrix. If an equal source came before, this one takes over its work."""
        if self._shared is not None and self._has(source):
            vars(source).update(vars(self._shared.source))
            return self._shared
        self._shared, self._across, self._last, self._squares = None, None, {}, {}
        self._room = _KEPT * self._resources.memory if self._length > 1 else 0.0
        source.fit_within(self._resources)
        if (whole := self._all.stored(source, self._train, self._resources.threads)) is None:
            self._shared = SharedGram(source, self._resources, passes * self._length)
            return self._shared
        assert isinstance(whole.whole, StoredGram)
        if whole.source.encoded is not whole.source.rows:
            source.encoded = whole.source.encoded[self._train]
        gram = whole.whole.among(self._train, self._resources)
        block = whole.whole.matrix[np.ix_(self._train, self._test)]
        gram.held += block.nbytes
        self._across = take(whole.source.rows, self._test), block
        self._shared = SharedGram(source, self._resources, passes, gram)
        return self._shared

    def _has(self, source: GramSource) -> bool:
        assert self._shared is not None
        known = self._shared.source
        return equal(known.kernel, source.kernel) and same_rows(known.rows, source.rows)

    def previous(self, jobs: Jobs) -> tuple[Fits | None, Array | None]:
        """The same problems' solutions under the last weight of the penalty, and stacks' points."""
        earlier, fits, points = self._last.get(jobs.weights.tobytes(), (None, None, None))
        if earlier is None or not np.array_equal(earlier.subsets.sizes, jobs.subsets.sizes):
            return None, None
        parts = ("loss", "penalty", "fit_intercept")
        alike = all(equal(earlier.arguments.get(n), jobs.arguments.get(n)) for n in parts)
        return (fits, points) if alike else (None, None)

    def remember(self, jobs: Jobs, fits: Fits, points: Array | None) -> None:
        if self._shared is not None and self._shared.source.rows is jobs.source.rows:
            self._last[jobs.weights.tobytes()] = jobs, fits, points

    def keeps(self, size: int) -> bool:
        """Whether it has room for blocks of so many bytes in all."""
        return self._length > 1 and size <= _KEPT * self._resources.memory

    def square(self, gram: Gram, rows: Index) -> tuple[Array, Index]:
        """The `stored_square` of a stack of the current batch, kept while there is room."""
        if (found := self._squares.get(key := rows.tobytes())) is None:
            found = stored_square(gram, rows)
            if found[0].nbytes <= self._room:
                self._squares[key], self._room = found, self._room - found[0].nbytes
        return found

    def block(self, expansion: Expansion, rows: Rows) -> Array | None:
        """K[support, rows], if these are the validation rows and there is room to keep it."""
        shared, support = self._shared, expansion.support
        if shared is None or shared.whole.space is not None or rows.shape[0] != len(self._test):
            return None
        source = shared.source
        if expansion.kernel is not source.fitted or traits(source.fitted).pairwise:
            return None
        if support.max(initial=0) >= source.rows.shape[0]:
            return None
        if not same_rows(expansion.rows, take(source.rows, support)):
            return None
        if self._across is None:
            entries = rows.shape[0] * source.rows.shape[0]
            is_cheap = not shared.whole.stored and shared.whole.cost <= READ_COST
            if 8 * entries > self._room or (is_cheap and entries > _CHEAP_ENTRIES):
                return None
            self._room -= 8 * entries
            gram = make_gram(source.fitted, source.encoded, source.diagonal, self._resources)
            strip = gram.strip_of(source.fitted.encode(rows))
            self._across = rows, strip.block(np.arange(gram.size))
        known, block = self._across
        return block[support] if same_rows(known, rows) else None


def equal(first: Any, second: Any) -> bool:
    with suppress(ValueError):  # a part that holds arrays has no plain equality
        return first is second or bool(first == second)
    return False


def same_rows(first: Any, second: Any) -> bool:
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    if is_sparse(first):
        return (first != second).nnz == 0
    if first.dtype == object:
        return all(map(equal, first.flat, second.flat))
    return bool(np.array_equal(first, second))
