"""The Gram matrix of a vector kernel whose terms compiled code can evaluate."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from kernelopt.base.arrays import (
    Array,
    Index,
    Rows,
    aligned_empty,
    dense,
    is_sparse,
    read_only_view,
)
from kernelopt.compiled.lines import LINES
from kernelopt.compiled.simd import VECTOR_BYTES
from kernelopt.gram import tiles
from kernelopt.gram.base import Gram, Strip
from kernelopt.gram.repeats import MANY_ROWS, RepeatsStrip, representatives
from kernelopt.gram.tables import StoredTable
from kernelopt.gram.terms import Formula, Path
from kernelopt.kernels.hints import Term, leaves, rows_at
from kernelopt.runtime.resources import Resources

T = TypeVar("T")

#: Bytes of panels or centres packed at a time.
_PACK_BYTES = 1 << 24
#: Sparse rows up to this width take this path, as a dense copy, if the budget allows.
_NARROW = 1024
#: Matrices are compared on this many rows first.
_SAMPLE_ROWS = 32
#: A symmetric product takes its columns in this many waves, each a whole number of tiles and of
#: panels, and none so long that the clock has to wait.
_WAVES, _WAVE_UNIT, _LONGEST_WAVE = 24, 192, 1536


class FusedGram(Gram):
    """Evaluates the kernel tile by tile in compiled code, on every thread.

    Attributes:
        matrices: The rows that the profiles pair, by their paths.
        same: For each path, the one in `matrices` that stands for it, as their rows are equal.
        profile: If the kernel is one profile on the rows `X`, plus perhaps a constant, that one.
    """

    roundings: Array
    depth, symmetric, mirrored = tiles.TILE + 4, True, True

    def __init__(
        self,
        terms: Sequence[Term],
        matrices: dict[Path, Array],
        same: dict[Path, Path],
        diagonal: Array,
        resources: Resources,
    ) -> None:
        super().__init__(diagonal, resources)
        self.terms, self.same = terms, same
        self.matrices = {path: read_only_view(matrices[path]) for path in same.values()}
        self.formula = formula = Formula(terms, self.matrices, same)
        self.profile, self.cost = formula.profile, formula.cost
        self.has_float32 = formula.has_float32
        self.roundings = np.broadcast_to(formula.roundings, self.size)

    @property
    def X(self) -> Array:
        return self.matrices[self.formula.pairings[0].path]

    @cached_property
    def _equals(self) -> Index | None:
        return representatives(self.X) if len(self.matrices) == 1 else None

    def among(self, rows: Index, resources: Resources) -> "FusedGram":
        """The formula holds for any of the rows, so it is kept."""
        gram = self.using(resources)
        vars(gram).pop("_equals", None)
        gram.matrices = {
            path: read_only_view(X.take(rows, axis=0)) for path, X in self.matrices.items()
        }
        gram.diagonal, gram.roundings = self.diagonal[rows], self.roundings[rows]
        gram.size, gram.held = len(rows), sum(X.nbytes for X in gram.matrices.values())
        return gram

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        make = partial(FusedStrip, self, float32 and self.has_float32, self.matrices)
        if len(rows) < MANY_ROWS or self._equals is None:
            return make(rows)
        return RepeatsStrip(make(rows), self._equals[rows], make)

    def times_many(self, weights: Array, *, float32: bool = False) -> Array:
        support, float32 = np.flatnonzero(weights.any(axis=0)), float32 and self.has_float32
        strip = FusedStrip(self, float32, self.matrices, np.arange(self.size))
        return strip.products(support, weights[:, support])

    @property
    def depth_of_many(self) -> int:
        return self.depth + tiles.RUN_OF_TILES

    def strip_of(
        self, encoded: Rows, *, float32: bool = False, rows: Index | None = None
    ) -> "FusedStrip":
        new = {path: read_only_view(dense(rows_at(path, encoded))) for path in self.same}
        gram, pairs = self, self.same.items()
        if not all(a == b or np.array_equal(new[a], new[b]) for a, b in pairs):  # equal by chance
            own, apart = {a: self.matrices[b] for a, b in pairs}, {path: path for path in new}
            gram = FusedGram(self.terms, own, apart, self.diagonal, self.resources)
        return FusedStrip(gram, float32, new, np.arange(encoded.shape[0]) if rows is None else rows)


def fused_gram(
    terms: Sequence[Term], encoded: Rows, diagonal: Array, resources: Resources
) -> FusedGram | None:
    """None if there are no terms, sparse rows are too large to copy, or underflow could matter."""
    given = {profile._path: rows_at(profile._path, encoded) for profile in leaves(terms)}
    widths = [X.shape[1] for X in given.values() if is_sparse(X)]
    copies = 8 * len(diagonal) * sum(widths)
    if not given or max(widths, default=0) > _NARROW or copies > resources.memory / 2:
        return None
    matrices = {path: dense(X) for path, X in given.items()}
    gram = FusedGram(terms, matrices, _first_equal(matrices), diagonal, resources)
    gram.held = sum(X.nbytes for path, X in gram.matrices.items() if is_sparse(given[path]))
    return gram if gram.formula.in_range else None


def _first_equal(matrices: dict[Path, Array]) -> dict[Path, Path]:
    firsts: dict[bytes, Path] = {}
    same = {}
    for path, X in matrices.items():
        first = firsts.setdefault(X[:: 1 + len(X) // _SAMPLE_ROWS].tobytes(), path)
        same[path] = first if first == path or np.array_equal(matrices[first], X) else path
    return same


class FusedStrip(Strip):
    def __init__(
        self, gram: FusedGram, float32: bool, matrices: dict[Path, Array], rows: Index
    ) -> None:
        self.gram, self.formula, self.matrices = gram, gram.formula, matrices
        self.rows, self.size = np.array(rows, np.intp), len(rows)
        self.float32, self.dtype = float32, np.dtype(np.float32 if float32 else np.float64)
        steps, pieces = self.recipe = self.formula.recipe(self.dtype)
        self.product_recipe = steps[: self.formula.product_steps], pieces
        self.lanes = VECTOR_BYTES // self.dtype.itemsize
        self.count = -(-self.size // self.lanes)
        self.panel_bytes = self.formula.width * VECTOR_BYTES
        self.panels: Array | None = None
        self.uses = 0

    def _pack(self, part: slice, panels: Array) -> Array:
        rows = self.rows[part.start * self.lanes : part.stop * self.lanes]
        for pairing in self.formula.pairings:
            pairing.pack_panels(self.matrices[pairing.path], rows, self.float32, panels)
        return panels

    def _empty_panels(self, count: int) -> Array:
        return aligned_empty((count, self.formula.width, self.lanes), self.dtype)

    def _centres(self, columns: Index) -> tiles.Centres:
        pairings, width = self.formula.pairings, self.formula.width
        count, columns = -(-len(columns) // tiles.GROUP) * tiles.GROUP, np.array(columns, np.intp)
        listed = count if any(pairing.sparse for pairing in pairings) else 0
        centres = np.empty((count, width), self.dtype), np.empty((listed, width), np.uint32)
        for pairing in pairings:
            pairing.pack_centres(self.gram.matrices[pairing.path], columns, self.float32, centres)
        return centres

    def _for_tiles(
        self, columns: Index, task: Callable[..., T], stop: int | None = None, extra: int = 0
    ) -> list[T]:
        """task(panels, their slice, centres, their slice, scratch), up to the panel `stop`."""
        resources, count, results = self.gram.resources, stop or self.count, []
        self.uses += 1
        # A strip that is used again keeps its panels, if they are small beside the budget.
        keep = self.uses > 1 and self.count * self.panel_bytes < self.gram.spare_memory / 8
        if keep and self.panels is None:
            panels = self._empty_panels(self.count)
            parts = resources.split(self.count, 32.0 * panels.size)
            resources.map(lambda part: self._pack(part, panels[part]), parts)
            self.panels = panels
        step = _WAVE_UNIT * (1 + 2 * _PACK_BYTES * self.lanes // self.panel_bytes // _WAVE_UNIT)
        for start in range(0, len(columns), step):
            batch = slice(start, start + step)
            centres = self._centres(columns[batch])

            def run(part: slice, batch: slice = batch, centres: tiles.Centres = centres) -> T:
                if self.panels is None:
                    panels = self._pack(part, self._empty_panels(part.stop - part.start))
                else:
                    panels = self.panels[part]
                scratch = aligned_empty(
                    (self.formula.tiles + 1, tiles.TILE, self.lanes), self.dtype
                )
                return task(panels, part, centres, batch, scratch)

            work = count * self.lanes * len(centres[0]) * (self.gram.cost + extra)
            most = max(1, _PACK_BYTES // 4 // self.panel_bytes)
            results += resources.map(run, resources.split(count, work, most=most))
        return results

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        mix = np.array([self.formula.weight, self.formula.constant], self.dtype)

        def task(panels: Array, part: slice, centres: Any, batch: slice, scratch: Array) -> None:
            span = part.start * self.lanes, min(part.stop * self.lanes, self.size)
            tiles.fill_block(panels, centres, indices[batch], self.recipe, mix, scratch, out, *span)

        self._for_tiles(columns, task)

    def product(self, columns: Index, weights: Array) -> Array:
        out, (unit, scaled) = np.zeros((self.count, 2, self.lanes)), self._scaled(weights)

        def task(panels: Array, part: slice, centres: Any, batch: slice, scratch: Array) -> None:
            recipe = self.product_recipe
            tiles.add_product(panels, centres, scaled[batch], recipe, scratch, out[part])

        self._for_tiles(columns, task)
        return self._total(out, unit, columns, weights)

    def products(self, columns: Index, weights: Array) -> Array:
        """`product` for each line of the weights, from the same entries."""
        units, lines = zip(*map(self._scaled, weights), strict=True)
        width, recipe = -(-len(lines) // LINES) * LINES, self.product_recipe
        scaled, out = (
            np.zeros((len(columns), width), self.dtype),
            np.zeros((self.count, width, 2, self.lanes)),
        )
        scaled[:, : len(lines)] = np.transpose(lines)

        def task(panels: Array, part: slice, centres: Any, batch: slice, scratch: Array) -> None:
            sums = aligned_empty((width, self.lanes), self.dtype)
            tiles.add_products(panels, centres, scaled[batch], recipe, scratch, sums, out[part])

        self._for_tiles(columns, task, extra=2 * width)
        each = enumerate(zip(units, weights, strict=True))
        return np.array([self._total(out[:, c], unit, columns, line) for c, (unit, line) in each])

    def own_product(self, rows: Index, weights: Array) -> Array:
        """Each wave of columns meets the rows up to its own; those before it serve both sides.

        The error bound of an entry is symmetric in its two rows, so `roundings` holds for both.
        """
        lanes, recipe = self.lanes, self.product_recipe
        out, (unit, scaled) = np.zeros((self.count, 2, lanes)), self._scaled(weights)
        earlier = np.zeros((self.count, lanes), self.dtype)
        length = min(_WAVE_UNIT * (1 + self.size // (_WAVES * _WAVE_UNIT)), _LONGEST_WAVE)

        def task(
            wave: slice, panels: Array, part: slice, centres: Any, batch: slice, scratch: Array
        ) -> tuple[int, Array]:
            both = scaled[wave][batch], earlier[part]
            back = np.zeros((-(-len(both[0]) // lanes), 2, lanes))
            tiles.add_both_products(panels, centres, both, recipe, scratch, out[part], back)
            return (wave.start + batch.start) // lanes, back

        for start in range(0, self.size, length):
            wave = slice(start, min(start + length, self.size))
            backs = self._for_tiles(rows[wave], partial(task, wave), -(-wave.stop // lanes))
            for first, back in backs:
                tiles.add_sums(back, out[first:])
            earlier.reshape(-1)[wave] = scaled[wave]
        return self._total(out, unit, rows, weights)

    def _scaled(self, weights: Array) -> tuple[float, Array]:
        """Weights near 1 stay within float32's range; a power of two scales them exactly."""
        unit = 2.0 ** (math.frexp(np.abs(weights).max(initial=0))[1] - 1)
        return unit, (weights / unit).astype(self.dtype)

    def _total(self, out: Array, unit: float, columns: Index, weights: Array) -> Array:
        """The tiles' sums, with the linear terms and the constant.

        Those multiply a sum over the columns that is compensated and rounded once, so a term goes
        through fewer roundings than in a tile.
        """
        total = self.formula.product_weight * (out[:, 0] + out[:, 1]).ravel()[: self.size]
        for term in self.formula.linear:
            own, other = (
                StoredTable(each[term._path], self.gram.resources)
                for each in (self.gram.matrices, self.matrices)
            )
            vector = own.careful_gather(weights / unit, columns, np.zeros(len(columns)))[0]
            total += term.weight * other.apply(vector, self.rows)
        total *= unit
        if not self.formula.constant:
            return total
        try:
            return total + self.formula.constant * math.fsum(weights.tolist())
        except (OverflowError, ValueError):  # the weights of a solver that has diverged
            return total + math.nan
