"""Gram matrices that come from NumPy blocks: any kernel, or a stored matrix."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.lazy import sums
from kernelopt.gram.base import Gram, Strip
from kernelopt.kernels.base import Kernel, checked_block, hints, traits
from kernelopt.kernels.hints import paired_rows
from kernelopt.runtime.resources import Resources

#: Entries in one block. A kernel's temporaries are a few times this, on each thread.
_BLOCK_ENTRIES = 1 << 20
#: The same for a formula on dense rows, whose temporaries then stay in the cache while Python's
#: share is small; and for a kernel that may be slow Python, so that time limits are noticed.
_FORMULA_ENTRIES, _SMALL_BLOCK_ENTRIES = 384**2, 1 << 16
#: Smaller blocks would save no memory worth having, and take for ever.
_LEAST_ENTRIES = 1 << 10
#: Copies of a block that NumPy expressions keep alive at once.
_TEMPORARIES = 4
#: In multiply-adds: an entry from NumPy code, and an entry read from memory.
_NUMPY_COST = 400.0
READ_COST = 60.0
#: Terms that BLAS sums at once, in an order that is not known.
RUN = 1 << 10


class _BlockwiseGram(Gram):
    """Its strips are computed a block at a time, on every thread if that is safe."""

    threadsafe = True
    largest_block = _BLOCK_ENTRIES

    @property
    def block_entries(self) -> int:
        affordable = self.resources.memory // (8 * _TEMPORARIES * self.resources.threads)
        return max(_LEAST_ENTRIES, min(self.largest_block, affordable))

    @property
    def depth(self) -> int:  # type: ignore[override]
        """A run has from sqrt(entries) to `RUN` columns, but for the last; runs are added."""
        return RUN + self.size // int(self.block_entries**0.5)


class _BlockStrip(Strip):
    def __init__(self, gram: _BlockwiseGram, size: int) -> None:
        self.gram, self.size = gram, size
        self.threadsafe, self.entries = gram.threadsafe, gram.block_entries

    @abstractmethod
    def _block(self, part: slice, columns: Index) -> Array:
        """K[rows[part], columns]."""

    def _transposed(self, part: slice, columns: Index) -> Array:
        return self._block(part, columns).T

    def _over_blocks(self, columns: Index, task: Callable[[slice, slice], None]) -> None:
        resources, widest = (
            self.gram.resources,
            max(int(self.entries**0.5), self.entries // self.size),
        )
        width = max(1, min(len(columns), widest if widest < RUN else widest - widest % RUN))
        batches = [slice(start, start + width) for start in range(0, len(columns), width)]
        work = self.size * len(columns) * self.gram.cost if self.threadsafe else 0
        parts = resources.split(self.size, min(work, 1e9), most=max(1, self.entries // width))
        for batch in batches:
            resources.map(partial(task, batch), parts, threaded=self.threadsafe)

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        def store(batch: slice, part: slice) -> None:
            out[indices[batch], part] = self._transposed(part, columns[batch])

        if self.size:
            self._over_blocks(columns, store)

    def product(self, columns: Index, weights: Array) -> Array:
        out = np.zeros(self.size)

        def add(batch: slice, part: slice) -> None:
            block, own = self._block(part, columns[batch]), weights[batch]
            for run in (slice(start, start + RUN) for start in range(0, len(own), RUN)):
                out[part] += block[:, run] @ own[run]

        if self.size:
            self._over_blocks(columns, add)
        return out


class BlockGram(_BlockwiseGram):
    """Any kernel, through its `block` method."""

    symmetric = True

    def __init__(self, kernel: Kernel, X: Rows, diagonal: Array, resources: Resources) -> None:
        super().__init__(diagonal, resources)
        self.kernel, self.X, self.mirrored = kernel, X, traits(kernel).psd
        self.cost = _NUMPY_COST + (X.shape[1] if isinstance(X, np.ndarray) and X.ndim == 2 else 0)
        given = hints(kernel)
        self.threadsafe = given.threadsafe
        formula = given.profiles and given.features is None
        dense = all(isinstance(rows, np.ndarray) for rows in paired_rows(given.profiles, X))
        if not given.threadsafe:
            self.largest_block = _SMALL_BLOCK_ENTRIES
        elif formula and dense:
            self.largest_block = _FORMULA_ENTRIES

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return KernelStrip(self, self.X, rows)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        return KernelStrip(self, encoded, np.arange(encoded.shape[0]))


class KernelStrip(_BlockStrip):
    gram: BlockGram

    def __init__(self, gram: BlockGram, X: Rows, rows: Index) -> None:
        super().__init__(gram, len(rows))
        self.X, self.rows = X, rows

    def _block(self, part: slice, columns: Index) -> Array:
        return checked_block(self.gram.kernel, self.X[self.rows[part]], self.gram.X[columns])

    def _transposed(self, part: slice, columns: Index) -> Array:
        if not self.gram.mirrored:
            return super()._transposed(part, columns)
        return checked_block(self.gram.kernel, self.gram.X[columns], self.X[self.rows[part]])

    def own_product(self, rows: Index, weights: Array) -> Array:
        """One block serves both sides of the diagonal, if those on it are exactly symmetric.

        A kernel that is PSD by construction needs no such sign: its bound is the same both ways.
        """
        resources, side, out = self.gram.resources, int(self.entries**0.5), np.zeros(self.size)
        parts = [slice(start, start + side) for start in range(0, self.size, side)]

        def on_diagonal(part: slice) -> bool:
            block = self._block(part, rows[part])
            out[part] = block @ weights[part]
            return self.gram.mirrored or np.array_equal(block, block.T)

        def both_sides(wave: slice, part: slice) -> Array:
            block = self._block(part, rows[wave])
            out[part] += block @ weights[wave]
            return weights[part] @ block

        if not all(resources.map(on_diagonal, parts, threaded=self.threadsafe)):
            return self.product(rows, weights)
        for index, wave in enumerate(parts):
            task = partial(both_sides, wave)
            out[wave] += sum(resources.map(task, parts[:index], threaded=self.threadsafe))
        return out


class StoredGram(_BlockwiseGram):
    """A symmetric matrix that is in memory already."""

    cost = READ_COST
    stored = True

    def __init__(
        self, matrix: Array, resources: Resources, *, held: int = 0, roundings: Array | float = 0.0
    ) -> None:
        super().__init__(np.diagonal(matrix).copy(), resources)
        self.matrix, self.held = matrix, held
        self.roundings = float(np.max(roundings))  # either side may have been the column

    def among(self, rows: Index, resources: Resources) -> Gram:
        matrix = self.matrix[np.ix_(rows, rows)]
        return type(self)(matrix, resources, held=matrix.nbytes, roundings=self.roundings)

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return _StoredStrip(self, self.matrix, rows)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        return _StoredStrip(self, encoded, np.arange(len(encoded)))


class _StoredStrip(_BlockStrip):
    def __init__(self, gram: StoredGram, matrix: Array, rows: Index) -> None:
        super().__init__(gram, len(rows))
        self.matrix, self.rows = matrix, rows

    def _block(self, part: slice, columns: Index) -> Array:
        return self.matrix[self.rows[part, None], columns]

    def product(self, columns: Index, weights: Array) -> Array:
        # Gathering scattered entries is several times slower than BLAS on whole rows.
        if self.size * len(columns) < self.matrix.size / 16:
            return super().product(columns, weights)
        spread = np.bincount(columns, weights, self.matrix.shape[1])
        runs = [slice(start, start + RUN) for start in range(0, len(spread), RUN)]
        parts = self.gram.resources.split(len(self.matrix), 8.0 * self.matrix.size)
        products = self.gram.resources.map(
            lambda part: sum(self.matrix[part, run] @ spread[run] for run in runs), parts
        )
        return np.concatenate(products)[self.rows]


class MirroredGram(StoredGram):
    """A stored matrix whose rows stand for its columns, and are quicker to read."""

    mirrored = True

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return LinesStrip(self.resources, self.matrix, rows)


class LinesStrip(Strip):
    """Of a stored matrix that has a line for each column."""

    def __init__(self, resources: Resources, matrix: Array, rows: Index) -> None:
        self.matrix, self.resources = matrix, resources
        self.rows, self.size = np.array(rows, np.intp), len(rows)

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        columns, indices = np.array(columns, np.intp), np.array(indices, np.intp)
        parts = self.resources.split(len(columns), READ_COST * self.size * len(columns))
        self.resources.map(
            lambda part: sums.gather_lines(
                self.matrix, columns[part], self.rows, out, indices[part]
            ),
            parts,
        )

    def product(self, columns: Index, weights: Array) -> Array:
        out, columns, weights = np.zeros(self.matrix.shape[1]), np.array(columns), np.array(weights)

        def add(part: slice) -> None:
            for run in (slice(start, start + RUN) for start in range(0, len(columns), RUN)):
                total = np.zeros(part.stop - part.start)
                sums.add_lines(self.matrix, columns[run], weights[run], part.start, total)
                out[part] += total

        self.resources.map(add, self.resources.split(len(out), 16.0 * len(out) * len(columns)))
        return out[self.rows]
