"""Gram matrices whose long products are computed on a cluster, each worker for its own rows.

This process keeps the solver's vectors, and computes blocks: working sets and preconditioners.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.gram.base import Gram, Strip
from kernelopt.gram.features import FeatureGram
from kernelopt.gram.tables import Table
from kernelopt.numerics.doubled import Doubled, weighted_rows
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.resources import Resources

#: Products over this many rows or fewer, unless they are all, are not worth a round trip.
_FEW_ROWS = 2048


def _is_small(rows: Index, size: int) -> bool:
    return len(rows) <= _FEW_ROWS and len(rows) < size


class _Shards:
    """Consecutive rows for each worker. `cut` gives what a worker needs of the rows in a span."""

    def __init__(self, resources: Resources, size: int, cut: Callable[[slice], Any]) -> None:
        self.resources, self.size, self.cut = resources, size, cut
        self.cluster = Cluster(resources.client)
        self.spans: list[slice] = []
        resources.at_exit(self.cluster.release)

    def share_out(self, rows: Index) -> list[tuple[Index, Index | None]]:
        """For each shard, the indices into `rows` that it holds and their numbers there.

        The numbers are None if they are all of its rows in order, and so need not travel.
        """
        if not self.spans:
            self.spans = self.cluster.divide(self.size, self.resources.clock)
            self.shards = [functools.partial(self.cut, span) for span in self.spans]
        found = []
        for span in self.spans:
            index = np.flatnonzero((rows >= span.start) & (rows < span.stop))
            own = (rows[index] - span.start).astype(np.int32)
            whole = np.array_equal(own, np.arange(span.stop - span.start))
            found.append((index, None if whole else own))
        return found

    def map(self, task: Callable[..., Any], calls: list[Any], common: Any = None) -> list[Any]:
        return self.cluster.map_shards(task, self.shards, calls, common, self.resources)


class _Recipe:
    """Makes a table or a Gram matrix where it is first used, and keeps it there."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self.make = make
        self._made: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.make,)

    def made(self, resources: Resources) -> Any:
        if self._made is None:
            self._made = self.make(resources=resources)
        return self._made.using(resources)


def _assemble(shares: list[tuple[Index, Any]], parts: list[Array]) -> Array:
    out = np.empty(sum(map(len, parts)))
    for (index, _), part in zip(shares, parts, strict=True):
        out[index] = part
    return out


def _call_table(resources: Resources, shard: _Recipe, call: tuple[Any, ...], _: None) -> Any:
    table, (method, vector, rows, *options) = shard.made(resources), call
    if method == "magnitude":
        return table.magnitude(vector)
    rows = np.arange(table.size) if rows is None else rows.astype(np.intp)
    return getattr(table, method)(vector, rows, *options)


class _RemoteTable(Table):
    def __init__(self, local: Table) -> None:
        self.local, self.resources = local, local.resources
        self.shards = _Shards(self.resources, local.size, lambda span: _Recipe(local.maker(span)))
        self.size, self.width, self.cost = local.size, local.width, local.cost
        self.has_float32, self.roundings = local.has_float32, local.roundings
        for name in ("lengths", "anchor_lengths"):
            setattr(self, name, getattr(local, name, None))

    def _by_rows(self, method: str, vector: Array, rows: Index, *options: bool) -> Array:
        shares = self.shards.share_out(rows)
        calls = [(method, vector, own, *options) for _, own in shares]
        return _assemble(shares, self.shards.map(_call_table, calls))

    def apply(self, vector: Array, rows: Index, float32: bool = False) -> Array:
        if _is_small(rows, self.size):
            return self.local.apply(vector, rows, float32)
        return self._by_rows("apply", vector, rows, float32)

    def gather(self, weights: Array, rows: Index, float32: bool = False) -> Array:
        if _is_small(rows, self.size):
            return self.local.gather(weights, rows, float32)
        shares = self.shards.share_out(rows)
        calls = [("gather", weights[index], own, float32) for index, own in shares]
        return np.sum(self.shards.map(_call_table, calls), axis=0)

    def careful_gather(self, weights: Array, rows: Index, slack: Array) -> Array:
        if _is_small(rows, self.size):
            return self.local.careful_gather(weights, rows, slack)
        shares = self.shards.share_out(rows)
        calls = [("careful_gather", weights[index], own, slack[index]) for index, own in shares]
        high, low, errors = np.stack(self.shards.map(_call_table, calls), axis=1)
        parts, ones = np.concatenate([high, low]), np.ones(2 * len(high))
        total, error = weighted_rows(Doubled(ones), 0 * ones, parts.__getitem__, self.width, 64)
        return np.array([total.high, total.low, error + errors.sum(axis=0)])

    def magnitude(self, vector: Array) -> Array:
        return self._by_rows("magnitude", vector, np.arange(self.size))

    def take(self, rows: Index) -> Rows:
        return self.local.take(rows)

    def like(self, encoded: Rows, resources: Resources) -> Table:
        return _RemoteTable(self.local.like(encoded, resources))

    def maker(self, span: slice) -> Any:
        return self.local.maker(span)


def _kernel_product(resources: Resources, X: Rows, call: tuple[Any, ...], kept: _Recipe) -> Array:
    given, weights, rows, float32 = call
    centres = (given or kept).made(resources)
    strip = centres.strip_of(X if rows is None else X[rows], float32=float32)
    used = np.flatnonzero(weights)
    return strip.product(used, weights[used])


class _RemoteGram(Gram):
    """A product takes the rows of its columns to the workers.

    A working set goes with its task. Larger sets, which are the support, stay for later products.
    """

    remote = True

    def __init__(self, local: Gram, encoded: Rows, maker: Any) -> None:
        super().__init__(local.diagonal, local.resources)
        self.local, self.encoded, self.maker = local, encoded, maker
        self.cost, self.held, self.has_float32 = local.cost, local.held, local.has_float32
        # A worker's share of the rows may be short, and so be paired with all columns at once.
        self.roundings, self.depth = local.roundings, local.depth if self.has_float32 else self.size
        self.shards = _Shards(self.resources, self.size, encoded.__getitem__)
        self._sent: tuple[Index, _Recipe | None] = np.zeros(0, np.intp), None

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        local = self.local.strip(rows, float32=float32)
        return local if _is_small(rows, self.size) else _RemoteStrip(self, self.shards, rows, local)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        shards = _Shards(self.resources, encoded.shape[0], encoded.__getitem__)
        local = self.local.strip_of(encoded, float32=float32)
        return _RemoteStrip(self, shards, np.arange(local.size), local)

    def _recipe(self, rows: Index) -> _Recipe:
        if (among := self.local.among(rows, Resources())) is not None:  # it rounds as `local` does
            return _Recipe(among.using)
        return _Recipe(functools.partial(self.maker, self.encoded[rows], self.diagonal[rows]))

    def centres(self, columns: Index, weights: Array) -> tuple[Any, Any, Array]:
        """The columns' rows to go with the task or to stay, and the weights in their order."""
        if len(columns) <= _FEW_ROWS:
            return self._recipe(columns), None, weights
        if not np.isin(columns, self._sent[0]).all():
            wanted = np.union1d(columns, self._sent[0])
            self._sent = wanted, self._recipe(wanted)
        sent, recipe = self._sent
        return None, recipe, np.bincount(np.searchsorted(sent, columns), weights, len(sent))


class _RemoteStrip(Strip):
    def __init__(self, gram: _RemoteGram, shards: _Shards, rows: Index, local: Strip) -> None:
        self.gram, self.shards, self.rows, self.local = gram, shards, rows, local
        self.size, self.dtype = local.size, local.dtype

    def fill(self, columns: Index, out: Array, places: Index) -> None:
        self.local.fill(columns, out, places)

    def product(self, columns: Index, weights: Array) -> Array:
        if len(columns) == 0:
            return np.zeros(self.size)
        shares, float32 = self.shards.share_out(self.rows), self.dtype == np.float32
        given, kept, weights = self.gram.centres(columns, weights)
        calls = [(given, weights, own, float32) for _, own in shares]
        return _assemble(shares, self.shards.map(_kernel_product, calls, kept))


def on_cluster(local: Gram, encoded: Rows, maker: Any) -> Gram:
    """`local`, with its products sharded. `maker(rows, diagonal, resources=)` makes its like."""
    if not isinstance(local, FeatureGram):
        return _RemoteGram(local, encoded, maker)
    local.space = dataclasses.replace(local.space, table=_RemoteTable(local.space.table))
    local.remote = True
    return local
