"""A Gram matrix with a border: a few extra items, such as derivatives, after its own rows."""

from functools import partial
from typing import Self

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.gram.base import Gram, Strip
from kernelopt.gram.blocks import READ_COST, RUN, BlockGram, LinesStrip
from kernelopt.kernels.base import Kernel, checked_block
from kernelopt.kernels.derivatives import Differentiated, points_of
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: The side of the tiles in which a border is computed. Their temporaries stay in the cache.
_TILE = 192
#: float32 serves while the extra items' diagonal is 0, or within this factor of 1.
_FLOAT32_RANGE = 1e24
#: A product gathers the entries of its rows, if whole lines are this many times as long.
_SPARSE = 16


class BorderedGram(Gram):
    """The `inner` Gram's n rows, by its own code, and then m extra items.

    Attributes:
        lines: The stored border, as m lines of n + m entries and as n lines of m; or None.
        blocks: For tagged rows, the whole matrix by NumPy blocks. It serves where `lines` cannot.
    """

    def __init__(
        self,
        inner: Gram,
        diagonal: Array,
        lines: tuple[Array, Array] | None,
        blocks: BlockGram | None = None,
    ) -> None:
        super().__init__(diagonal, inner.resources)
        self.inner, self.lines, self.blocks = inner, lines, blocks
        extra = diagonal[inner.size :]
        in_range = (extra == 0) | ((extra > 1 / _FLOAT32_RANGE) & (extra < _FLOAT32_RANGE))
        self.has_float32 = inner.has_float32 and bool(in_range.all())
        self.symmetric, self.mirrored, self.remote = inner.symmetric, inner.mirrored, inner.remote
        self.stored = inner.stored and lines is not None
        self.roundings = np.pad(np.broadcast_to(inner.roundings, inner.size), (0, len(extra)))
        self.held = inner.held + sum(each.nbytes for each in lines or ())
        share = (inner.size / max(self.size, 1)) ** 2
        border_cost = blocks.cost if blocks is not None and lines is None else READ_COST
        self.cost = share * inner.cost + (1 - share) * border_cost

    @property
    def depth(self) -> int:  # type: ignore[override]
        """Lines are summed in runs, and a block of few rows at once. One sum joins the parts."""
        own = self.size if self.lines is None else RUN + self.size // RUN + 1
        return max(self.inner.depth, own) + 1

    def using(self, resources: Resources) -> Self:
        gram = super().using(resources)
        gram.inner = self.inner.using(resources)
        gram.blocks = self.blocks and self.blocks.using(resources)
        return gram

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        rows, n = np.asarray(rows, np.intp), self.inner.size
        extra, own = np.flatnonzero(rows >= n), np.flatnonzero(rows < n)
        # Up to its last row, the inner strip has a stand-in at each extra item's place.
        leading = rows[: own[-1] + 1 if len(own) else 0]
        leading = np.where(leading < n, leading, leading[-1:])
        inner = self.inner.strip(leading, float32=float32 and self.has_float32) if n else None
        if self.lines is None:
            assert self.blocks is not None
            side, edge, first = self.blocks.strip(rows[extra]), self.blocks.strip(rows), 0
        else:
            lines = partial(_BorderStrip, self.resources)
            side, edge, first = lines(self.lines[1], rows[extra] - n), lines(self.lines[0], rows), n
        return _BorderedStrip(n, inner, extra, side, edge, first)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        assert self.blocks is not None, "a stored border has no kernel for new rows"
        edge, kernel, none = self.blocks.strip_of(encoded), self.blocks.kernel, np.zeros(0, np.intp)
        if encoded[:, -1].any() or not self.inner.size:
            return edge
        assert isinstance(kernel, Differentiated)
        plain = kernel.kernel.encode(points_of(encoded))
        inner = self.inner.strip_of(plain, float32=float32 and self.has_float32)
        return _BorderedStrip(self.inner.size, inner, none, self.blocks.strip(none), edge, 0)

    def with_stored_border(self) -> "BorderedGram":
        """The same matrix with its border in memory, if that takes at most a quarter of it."""
        n, m, blocks = self.inner.size, self.size - self.inner.size, self.blocks
        if blocks is None or 8 * m * (2 * n + m) > self.resources.memory / 4:
            return self
        border, side = np.empty((m, n + m)), np.empty((n, m))

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            block = checked_block(blocks.kernel, blocks.X[n:][rows], blocks.X[columns])
            border[rows, columns] = block
            if columns.start < n:
                side[columns, rows] = block.T
            elif columns.start - n != rows.start:
                border[columns.start - n : columns.stop - n, n:][:, rows] = block.T

        wide = _TILE * max(2, _TILE // max(m, 1))
        parts = [slice(start, min(start + _TILE, m)) for start in range(0, m, _TILE)]
        plain = [slice(start, min(start + wide, n)) for start in range(0, n, wide)]
        tiles = [(rows, columns) for columns in plain for rows in parts]
        for index, rows in enumerate(parts):
            tiles += [(rows, slice(n + each.start, n + each.stop)) for each in parts[: index + 1]]
        with single_threaded_blas():
            self.resources.map(fill, tiles, threaded=blocks.threadsafe)
        return BorderedGram(self.inner, self.diagonal, (border, side), blocks)


def bordered(inner: Gram, border: Array) -> Gram:
    """Row t of the m x (n + m) `border` is the kernel between the extra item t and every item."""
    border, n = np.ascontiguousarray(border, float), inner.size
    diagonal = np.concatenate([inner.diagonal, np.diagonal(border, n)])
    return BorderedGram(inner, diagonal, (border, np.ascontiguousarray(border[:, :n].T)))


class DerivativeBlocks(BlockGram):
    """A `Differentiated` kernel by NumPy blocks, each of which makes many temporaries."""

    largest_block = 2 * _TILE**2

    def __init__(self, kernel: Kernel, X: Rows, diagonal: Array, resources: Resources) -> None:
        super().__init__(kernel, X, diagonal, resources)
        # Until it has freed one large array, glibc gives the temporaries back to the system after
        # each block. Their page faults then take four times as long as the arithmetic.
        np.empty(1 << 21)


class _BorderStrip(LinesStrip):
    def product(self, columns: Index, weights: Array) -> Array:
        if _SPARSE * self.size > self.matrix.shape[1]:
            return super().product(columns, weights)
        runs = (slice(start, start + RUN) for start in range(0, len(columns), RUN))
        return sum((weights[run] @ self.block(columns[run]) for run in runs), np.zeros(self.size))


class _BorderedStrip(Strip):
    """Three strips, each for a part of the matrix. The inner Gram's columns are the first `n`.

    Attributes:
        inner: For those columns, the rows up to the last that is not extra.
        side: For those columns, the rows at the places `extra`.
        edge: For the other columns, every row. Its own columns count from `first`.
    """

    def __init__(
        self, n: int, inner: Strip | None, extra: Index, side: Strip, edge: Strip, first: int
    ) -> None:
        self.n, self.extra, self.side, self.edge, self.first = n, extra, side, edge, first
        self.size, self.dtype = edge.size, np.float64 if inner is None else inner.dtype
        self.inner = inner if inner is not None and inner.size else None

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        own, extra = columns < self.n, self.extra
        if self.inner is not None and own.any():
            self.inner.fill(columns[own], out, indices[own])
        if len(extra) and own.any():
            is_last = extra[0] + len(extra) == self.size
            places = (indices[own], slice(extra[0], self.size))
            out[places if is_last else np.ix_(indices[own], extra)] = self.side.block(columns[own])
        if self.size and not own.all():
            self.edge.fill(columns[~own] - self.first, out, indices[~own])

    def product(self, columns: Index, weights: Array) -> Array:
        out, own = np.zeros(self.size), columns < self.n
        if self.inner is not None and own.any():
            out[: self.inner.size] = self.inner.product(columns[own], weights[own])
        return self._with_border(out, columns, weights)

    def own_product(self, rows: Index, weights: Array) -> Array:
        out = np.zeros(self.size)
        if self.inner is not None:
            leading = rows[: self.inner.size]
            own = leading < self.n
            stand_ins = np.where(own, leading, leading[-1]), np.where(own, weights[: len(own)], 0.0)
            out[: len(own)] = self.inner.own_product(*stand_ins)
        return self._with_border(out, rows, weights)

    def _with_border(self, out: Array, columns: Index, weights: Array) -> Array:
        own = columns < self.n
        if len(self.extra) and own.any():
            out[self.extra] = self.side.product(columns[own], weights[own])
        if self.size and not own.all():
            out += self.edge.product(columns[~own] - self.first, weights[~own])
        return out
