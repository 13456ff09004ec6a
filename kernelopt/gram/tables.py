"""A tall matrix R with a row for each input, which is stored, streamed or computed in tiles."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, is_sparse, most_entries
from kernelopt.base.lazy import exact, sums
from kernelopt.kernels.base import (
    FeatureMap,
    checked_block,
    checked_diagonal,
    hints,
    known_profile,
)
from kernelopt.numerics.ball import TINY, U
from kernelopt.numerics.doubled import compensated_error, normalised
from kernelopt.runtime.resources import Resources

T = TypeVar("T")

#: In multiply-adds: reading a dense entry, a sparse one, and computing one in NumPy.
_DENSE_COST, _SPARSE_COST, _NUMPY_COST = 20.0, 40.0, 400.0
_BLOCK_ENTRIES = 1 << 20
#: float32 is allowed while a wave's argument is typically below this.
_FLOAT32_PHASE = 500


class Table(ABC):
    """Passes over some of its `rows`, in which `float32` allows float32.

    Attributes:
        cost: Roughly the multiply-adds that a pass takes for each row.
        held: Bytes of the memory budget that it has taken.
        roundings: In float64, `apply` errs by at most U magnitude(roundings |vector|).
    """

    size: int
    width: int
    cost: float
    resources: Resources
    roundings: Array | float
    held: int = 0
    has_float32: bool = False
    #: For a table of kernel values, sqrt(k(x, x)) for each row and for the anchor of each column.
    lengths: Array
    anchor_lengths: Array

    def using(self, resources: Resources) -> Self:
        """The same table, on other threads."""
        table = copy.copy(self)
        table.resources = resources
        return table

    @abstractmethod
    def apply(self, vector: Array, rows: Index, float32: bool = False) -> Array:
        """R[rows] @ vector."""

    @abstractmethod
    def gather(self, weights: Array, rows: Index, float32: bool = False) -> Array:
        """weights @ R[rows]."""

    @abstractmethod
    def careful_gather(self, weights: Array, rows: Index, slack: Array) -> Array:
        """`gather` as accurately as it can be had: high parts, low parts and bounds on the errors.

        The bounds hold for any weights within `slack` of these.
        """

    @abstractmethod
    def magnitude(self, vector: Array) -> Array:
        """At least |R| @ vector, for a vector that is not negative."""

    @abstractmethod
    def take(self, rows: Index) -> Rows:
        """R[rows], dense or sparse."""

    @abstractmethod
    def like(self, encoded: Rows, resources: Resources) -> "Table":
        """The table of other encoded inputs, with the same columns."""

    @abstractmethod
    def maker(self, span: slice) -> Callable[..., "Table"]:
        """Something to send to another process, which makes these rows' table from `resources=`."""


class StoredTable(Table):
    """Features in memory. Sparse ones lose their empty columns, if those are most.

    Attributes:
        columns: The original index of each column, or None if all were kept.
    """

    def __init__(self, X: Rows, resources: Resources, columns: Index | None = None) -> None:
        if columns is not None:
            X = _on_columns(X, columns)
        elif is_sparse(X) and X.shape[1] > 2 * X.nnz + 1:
            columns = np.union1d(X.indices, [0])
            X = _on_columns(X, columns)
        self.X, self.columns, self.resources = X, columns, resources
        self.size, self.width = X.shape
        entries = _SPARSE_COST * X.nnz if is_sparse(X) else _DENSE_COST * X.size
        self.cost = entries / max(1, self.size)
        self.roundings = most_entries(X)

    @cached_property
    def flat(self) -> Any:
        from kernelopt.compiled.rows import flatten

        return flatten(self.X)

    def _in_parts(self, rows: Index, task: Callable[[Index, slice], T]) -> list[T]:
        rows, _ = np.array(rows, np.intp), self.flat
        parts = self.resources.split(len(rows), self.cost * len(rows) / 8) or [slice(0, 0)]
        return self.resources.map(lambda part: task(rows[part], part), parts)

    def apply(self, vector: Array, rows: Index, float32: bool = False) -> Array:
        out, vector = np.empty(len(rows)), np.array(vector)
        self._in_parts(rows, lambda some, part: sums.dots(self.flat, some, vector, out[part]))
        return out

    def gather(self, weights: Array, rows: Index, float32: bool = False) -> Array:
        def add(some: Index, part: slice) -> Array:
            total = np.zeros(self.width)
            sums.add_rows(self.flat, some, np.array(weights[part]), total)
            return total

        first, *others = self._in_parts(rows, add)
        return sum(others, first)

    def careful_gather(self, weights: Array, rows: Index, slack: Array) -> Array:
        """On unscaled data the terms cancel almost entirely, so their sum is compensated."""
        totals, slack = (
            np.zeros((3, self.width)),
            slack + compensated_error(len(rows)) * abs(weights),
        )
        for part in self.resources.split(len(rows), 4 * self.cost * len(rows)):
            some = np.array(rows[part], np.intp), np.array(weights[part]), slack[part]
            exact.add_rows(self.flat, *some, totals)
        total = normalised(totals[0], totals[1])
        return np.array([total.high, total.low, totals[2] + TINY * len(rows)])

    def magnitude(self, vector: Array) -> Array:
        sizes = np.empty(self.size)
        sums.absolute_dots(self.flat, np.array(vector), sizes)
        return sizes

    def take(self, rows: Index) -> Rows:
        return self.X[rows]

    def like(self, encoded: Rows, resources: Resources) -> Table:
        every = self.columns is None and is_sparse(encoded) and self.width > 2 * encoded.nnz
        return StoredTable(encoded, resources, np.arange(self.width) if every else self.columns)

    def maker(self, span: slice) -> Callable[..., Table]:
        return partial(StoredTable, self.X[span], columns=np.arange(self.width))


def _on_columns(X: Rows, columns: Index) -> Rows:
    """X[:, columns] for increasing columns, with no array as long as X is wide."""
    if len(columns) == X.shape[1]:
        return X
    if not is_sparse(X):
        return X[:, columns]
    indices = np.minimum(np.searchsorted(columns, X.indices), len(columns) - 1)
    kept = columns[indices] == X.indices
    starts = np.concatenate([[0], np.cumsum(kept)])[X.indptr]
    return type(X)((X.data[kept], indices[kept], starts), shape=(X.shape[0], len(columns)))


class _SimilarityTable(Table):
    """R = kernel(inputs, anchors), the raw form of a `FeatureMap`.

    Errors are bounded as for a `Gram`, since no entry exceeds the product of its two lengths.

    Attributes:
        row_roundings: The same for `gather` as `roundings` is for `apply`.
    """

    row_roundings: Array | float

    def __init__(self, mapping: FeatureMap, X: Rows, resources: Resources) -> None:
        self.mapping, self.X, self.resources = mapping, X, resources
        self.size, self.width = X.shape[0], mapping.anchors.shape[0]
        self.lengths, self.anchor_lengths = (
            np.sqrt(np.abs(checked_diagonal(mapping.kernel, rows))) for rows in (X, mapping.anchors)
        )

    def careful_gather(self, weights: Array, rows: Index, slack: Array) -> Array:
        roundings = np.broadcast_to(self.row_roundings, self.size)[rows]
        error = (U * roundings * np.abs(weights) + slack) @ self.lengths[rows] * self.anchor_lengths
        return np.array([self.gather(weights, rows), np.zeros(self.width), error])

    def magnitude(self, vector: Array) -> Array:
        return vector @ self.anchor_lengths * self.lengths

    def like(self, encoded: Rows, resources: Resources) -> Table:
        return similarity_table(self.mapping, encoded, resources)

    def maker(self, span: slice) -> Callable[..., Table]:
        raw = FeatureMap(self.mapping.kernel, self.mapping.anchors, 1.0)
        return partial(similarity_table, raw, self.X[span])


class _TiledTable(_SimilarityTable):
    """Compiled code makes an entry about as fast as memory could deliver it, so none is kept."""

    def __init__(self, mapping: FeatureMap, inputs: Any, anchors: Any) -> None:
        super().__init__(mapping, inputs.X, inputs.resources)
        self.inputs, self.anchors, self.held = inputs, anchors, inputs.held
        self.cost = self.width * inputs.cost
        largest = max(self.lengths.max(initial=0), self.anchor_lengths.max())
        phase, width = mapping.largest_phase(inputs.X), inputs.X.shape[1]
        self.has_float32 = phase / width**0.5 < _FLOAT32_PHASE and 1e-6 < largest < 1e6
        # A wave's argument is a sum of as many products as there are columns, and its phase.
        self.roundings = anchors.roundings + (anchors.depth + (width + 2) * phase)
        self.row_roundings = inputs.roundings + (inputs.depth + (width + 2) * phase)

    def using(self, resources: Resources) -> Self:
        table = super().using(resources)
        table.inputs, table.anchors = self.inputs.using(resources), self.anchors.using(resources)
        return table

    def apply(self, vector: Array, rows: Index, float32: bool = False) -> Array:
        strip = self.anchors.strip_of(self.X, rows=rows, float32=float32 and self.has_float32)
        return strip.product(np.arange(self.width), vector)

    def gather(self, weights: Array, rows: Index, float32: bool = False) -> Array:
        strip = self.inputs.strip_of(self.anchors.X, float32=float32 and self.has_float32)
        return strip.product(rows, weights)

    def take(self, rows: Index) -> Rows:
        return self.inputs.strip_of(self.anchors.X).block(rows)


class _StreamedTable(_SimilarityTable):
    """Any kernel, a block of rows at a time. The first blocks are kept, within the budget."""

    def __init__(self, mapping: FeatureMap, X: Rows, resources: Resources) -> None:
        super().__init__(mapping, X, resources)
        self.step = max(1, min(_BLOCK_ENTRIES, resources.memory // 256) // self.width)
        self.kept = resources.memory // 2 // (8 * self.step * self.width)
        self.held = 8 * self.width * min(self.size, self.kept * self.step)
        self.cost = self.width * (
            _DENSE_COST if self.kept * self.step >= self.size else _NUMPY_COST
        )
        self._blocks: dict[int, Array] = {}
        self.roundings = self.width + 1
        self.row_roundings = min(self.size, self.step + self.size // self.step) + 1

    def _compute(self, rows: Index | slice) -> Array:
        return checked_block(self.mapping.kernel, self.X[rows], self.mapping.anchors)

    def _over_blocks(self, rows: Index, use: Callable[[Array, Index, Index], T]) -> list[T]:
        """use(a block, the wanted rows' indices in it, their indices in `rows`) for each block."""
        order = np.argsort(rows // self.step, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(rows[order] // self.step)) + 1)

        def run(indices: Index) -> T:
            number, some = int(rows[indices[0]]) // self.step, rows[indices]
            if number not in self._blocks and (number >= self.kept or len(some) < self.step / 8):
                return use(self._compute(some), np.arange(len(some)), indices)
            first = number * self.step
            if number not in self._blocks:
                self._blocks[number] = self._compute(slice(first, first + self.step))
            return use(self._blocks[number], some - first, indices)

        threaded = hints(self.mapping.kernel).threadsafe
        return self.resources.map(run, groups if len(rows) else [], threaded=threaded)

    def apply(self, vector: Array, rows: Index, float32: bool = False) -> Array:
        out = np.empty(len(rows))
        self._over_blocks(rows, lambda block, own, indices: out.put(indices, (block @ vector)[own]))
        return out

    def gather(self, weights: Array, rows: Index, float32: bool = False) -> Array:
        def add(block: Array, own: Index, indices: Index) -> Array:
            return np.bincount(own, weights[indices], len(block)) @ block

        return sum(self._over_blocks(rows, add), np.zeros(self.width))

    def take(self, rows: Index) -> Rows:
        out = np.empty((len(rows), self.width))
        self._over_blocks(rows, lambda block, own, indices: out.__setitem__(indices, block[own]))
        return out


def similarity_table(mapping: FeatureMap, X: Rows, resources: Resources) -> Table:
    """The fastest way to compare these encoded inputs with a feature map's anchors."""
    if (profile := known_profile(mapping.kernel)) is not None:
        from kernelopt.gram.fused import fused_gram

        sides = [
            fused_gram([profile], rows, np.ones(rows.shape[0]), resources)
            for rows in (X, mapping.anchors)
        ]
        if None not in sides:
            return _TiledTable(mapping, *sides)
    return _StreamedTable(mapping, X, resources)
