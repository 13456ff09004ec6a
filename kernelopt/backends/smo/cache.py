"""A cache of kernel rows, for kernels that cost more to evaluate than to read."""

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.gram import Gram, Strip
from kernelopt.gram.sums import add_lines, gather_lines

#: Reading a cached entry takes as long as this many multiply-adds.
_READ_COST = 40.0


class ActiveKernel:
    """The kernel between the active terms and any of them, by their places among the active.

    It keeps the most recently used rows within `budget` bytes, where that pays.
    """

    def __init__(self, gram: Gram, rows: Index, float32: bool, budget: int) -> None:
        self.gram, self.rows, self.float32 = gram, rows, float32
        self.strip: Strip = gram.strip(rows, float32=float32)
        self.dtype = np.dtype(self.strip.dtype)
        worthwhile = gram.cost > 2 * _READ_COST and not (gram.stored or gram.remote or gram.space)
        entries = min(budget // self.dtype.itemsize, len(rows) ** 2) if worthwhile else 0
        self.buffer = np.empty(max(entries, 0), self.dtype)  # pages are taken only when written
        self.lines = self._as_lines(len(rows))
        self.slot_of = np.full(gram.size, -1)
        self.owner = np.zeros(0, np.intp)
        self.last_used = np.zeros(0, np.intp)
        self.clock = 0

    def _as_lines(self, width: int) -> Array:
        return self.buffer[: len(self.buffer) // width * width].reshape(-1, width)

    def shrink(self, places: Index) -> None:
        """Keeps only the terms at these increasing places, and moves the cached rows up."""
        self.rows, old = self.rows[places], self.lines
        self.strip, self.lines = (
            self.gram.strip(self.rows, float32=self.float32),
            self._as_lines(len(places)),
        )
        if len(self.owner):
            kept = np.flatnonzero(np.isin(self.owner, self.rows))
            # In place: no entry moves to a later address, or over one that is still to be read.
            gather_lines(old, kept, places, self.lines, np.arange(len(kept)))
            self.slot_of[self.owner] = -1
            self.owner, self.last_used = self.owner[kept], self.last_used[kept]
            self.slot_of[self.owner] = np.arange(len(kept))

    def block(self, places: Index, out: Array) -> None:
        """Writes the kernel among these terms to the top left of `out`."""
        rows, resources = self.rows[places], self.gram.resources
        if len(self.lines) and not self.gram.has_float32:  # so costly that nothing is done twice
            self._load(rows)
        slots = self.slot_of[rows]
        hits, misses = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        if len(misses):
            self.gram.strip(rows, float32=self.float32).fill(rows[misses], out, misses)
        if len(hits):
            parts = resources.split(len(hits), 4 * _READ_COST * len(hits) * len(places))
            resources.map(
                lambda i: gather_lines(self.lines, slots[hits[i]], places, out, hits[i]), parts
            )

    def product(self, places: Index, weights: Array) -> Array:
        """K[active, places] @ weights."""
        rows, resources = self.rows[places], self.gram.resources
        if len(self.lines) == 0:
            return self.strip.product(rows, weights)
        self._load(rows)
        slots = self.slot_of[rows]
        hit = slots >= 0
        out = self.strip.product(rows[~hit], weights[~hit])
        slots, weights = slots[hit], weights[hit]
        parts = resources.split(len(out), _READ_COST * len(out) * len(slots), most=1 << 14)
        resources.map(
            lambda part: add_lines(self.lines, slots, weights, part.start, out[part]), parts
        )
        return out

    def _load(self, rows: Index) -> None:
        """Caches as many of these rows as fit, in place of those unused for longest."""
        self.clock += 1
        slots = self.slot_of[rows]
        self.last_used[slots[slots >= 0]] = self.clock
        missing, used = np.unique(rows[slots < 0]), len(self.owner)
        fresh = min(len(missing), len(self.lines) - used)
        stale = np.flatnonzero(self.last_used < self.clock)
        evicted = stale[np.argsort(self.last_used[stale], kind="stable")[: len(missing) - fresh]]
        slots = np.concatenate([np.arange(used, used + fresh), evicted])
        missing = missing[: len(slots)]
        self.slot_of[self.owner[evicted]] = -1
        self.owner, self.last_used = (np.pad(a, (0, fresh)) for a in (self.owner, self.last_used))
        self.strip.fill(missing, self.lines, slots)
        self.owner[slots], self.last_used[slots], self.slot_of[missing] = missing, self.clock, slots
