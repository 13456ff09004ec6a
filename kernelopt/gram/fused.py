"""The Gram matrix of a vector kernel that has a compiled profile."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
from kernelopt.compiled.simd import VECTOR_BYTES
from kernelopt.gram import tiles
from kernelopt.gram.base import Gram, Strip
from kernelopt.kernels.hints import Profile, Shape
from kernelopt.runtime.resources import Resources

T = TypeVar("T")

#: Expanding |x - z|^2 into norms and an inner product halves the work, but its error grows with
#: gamma |x|^2. This is the largest such value at which it is used.
_EXPANSION_LIMIT = 200.0
#: Share of non-zeros below which centres are paired through their non-zeros alone.
_SPARSE_DENSITY = 0.25
#: Multiply-adds that applying the shape costs, in effect.
_SHAPE_COST = 14
#: The error of applying a shape, in units of U.
_SHAPE_ROUNDINGS = 24
#: Bytes of panels or centres packed at a time.
_PACK_BYTES = 1 << 24
#: The diagonal's range within which float32 neither overflows nor underflows.
_FLOAT32_RANGE = (1e-12, 1e12)
_SAMPLE_ROWS = 512
#: Sparse rows up to this width take this path, as a dense copy, if the budget allows.
_NARROW = 1024
#: A symmetric product takes its columns in this many waves, each a whole number of tiles and of
#: panels, and none so long that the clock has to wait.
_WAVES, _WAVE_UNIT, _LONGEST_WAVE = 24, 192, 1536


@dataclass(frozen=True)
class _Plan:
    """How rows are packed and paired at one precision; see `tiles.pack_centres`."""

    dtype: Any
    recipe: tiles.Recipe
    shift: Array
    scale: float = 1.0
    norm_weight: float = 0.0
    multiplier: float = 1.0
    offset: float = 0.0


class FusedGram(Gram):
    """Evaluates the kernel tile by tile in compiled code, on every thread."""

    roundings: Array
    depth, symmetric = tiles.TILE + 4, True

    def __init__(self, profile: Profile, X: Array, diagonal: Array, resources: Resources) -> None:
        super().__init__(diagonal, resources)
        self.X, self.profile = read_only_view(X), profile
        sample = X[:: max(1, len(X) // _SAMPLE_ROWS)]
        density = np.count_nonzero(sample) / max(1, sample.size)
        self._origin = np.zeros(X.shape[1])
        self._centre = sample.mean(axis=0) if len(X) else self._origin
        self._sparse = density < _SPARSE_DENSITY and profile.pairing != "cityblock"
        squares = np.zeros(1)
        if profile.pairing == "sqeuclidean":
            squares = self._squares(self._origin) if self._sparse else np.full(1, math.inf)
            if squares.max(initial=0) > _EXPANSION_LIMIT:
                self._sparse, squares = False, self._squares(self._centre)
        self._reach = squares.max(initial=0)
        self.plans = {float32: self._plan(float32) for float32 in (False, True)}
        self.cost = _SHAPE_COST + X.shape[1] * (2 * density if self._sparse else 1)
        scales = diagonal.max(initial=0), profile.weight
        self.has_float32 = _FLOAT32_RANGE[0] < min(scales) and max(scales) < _FLOAT32_RANGE[1]
        # The weight is one more factor, of an entry or of a whole sum.
        self.roundings = np.broadcast_to(self._roundings(squares) + 1, self.size)

    def _squares(self, centre: Array) -> Array:
        """gamma |x - centre|^2 for each row."""
        return self.profile.gamma * tiles.squared_distances(self.X, centre)

    def _roundings(self, squares: Array) -> Array | float:
        """`Gram.roundings` against any row x, for each of its own rows z, in d columns.

        A power is of a sum that errs by (d + 4) U times the lengths. By differences, t errs by a
        relative (d + 4) U, and no shape has t |shape'(t)| above 1. When it is expanded, with
        m^2 and n^2 the `squares` of x and z, the two norms, the sum and the rounded shift make
        t err by at most (2 d + 6) U (m + n)^2. As m <= n + sqrt(t), (m + n)^2 <= 8 n^2 + 2 t; and
        no smooth shape has a slope above `power`. The series of `compiled.simd` add the rest.
        """
        width, power = self.X.shape[1], self.profile.power
        if self.profile.shape == Shape.POWER:
            return power * (width + 6)
        if self.plans[False].norm_weight:
            return (2 * width + 6) * (8 * power * squares + 2) + _SHAPE_ROUNDINGS + 4 * power
        return width + 4 + _SHAPE_ROUNDINGS + 4 * power

    def _plan(self, float32: bool) -> _Plan:
        profile, dtype = self.profile, np.dtype(np.float32 if float32 else np.float64)
        dot = tiles.SPARSE_DOT if self._sparse else tiles.DOT

        def recipe(pairing: int, factor: float) -> tiles.Recipe:
            return pairing, list(Shape).index(Shape(profile.shape)), factor, float(profile.power)

        # A power of two brings the data near the kernel's own scale with no rounding.
        order = 1 if profile.pairing == "cityblock" else 2
        scale = 2.0 ** (math.frexp(profile.gamma)[1] // order)
        factor = profile.gamma / scale**order
        if profile.pairing == "dot":
            return _Plan(dtype, recipe(dot, 1.0), self._origin, scale, 0, factor, profile.offset)
        # The square root in exp(-|x - z|) would magnify the expansion's error near zero.
        smooth = order == 2 and profile.shape != Shape.MATERN_1
        if smooth and self._reach <= _EXPANSION_LIMIT:
            shift = self._origin if self._sparse else self._centre
            return _Plan(dtype, recipe(dot, factor), shift, scale, 1.0, -2.0)
        pairing = tiles.SQUARED_DIFFERENCE if order == 2 else tiles.ABSOLUTE_DIFFERENCE
        return _Plan(
            dtype, recipe(pairing, factor), self._centre if float32 else self._origin, scale
        )

    def among(self, rows: Index, resources: Resources) -> "FusedGram":
        """The plans hold for any of the rows, so they are kept."""
        gram = self.using(resources)
        gram.X, gram.diagonal = read_only_view(self.X.take(rows, axis=0)), self.diagonal[rows]
        gram.size, gram.held, gram.roundings = len(rows), gram.X.nbytes, self.roundings[rows]
        return gram

    def strip(self, rows: Index, *, float32: bool = False) -> "FusedStrip":
        return FusedStrip(self, self.plans[float32 and self.has_float32], self.X, rows)

    def strip_of(
        self, encoded: Rows, *, float32: bool = False, rows: Index | None = None
    ) -> "FusedStrip":
        X = read_only_view(dense(encoded))
        rows = np.arange(len(X)) if rows is None else rows
        return FusedStrip(self, self.plans[float32], X, rows)


def fused_gram(
    profile: Profile, X: Rows, diagonal: Array, resources: Resources
) -> FusedGram | None:
    """The compiled Gram matrix, unless X is sparse and too large to copy into a dense one."""
    copy = 8 * X.shape[0] * X.shape[1] if is_sparse(X) else 0
    if copy and (X.shape[1] > _NARROW or copy > resources.memory / 2):
        return None
    gram = FusedGram(profile, dense(X), diagonal, resources)
    gram.held = copy
    return gram


class FusedStrip(Strip):
    def __init__(self, gram: FusedGram, plan: _Plan, X: Array, rows: Index) -> None:
        self.gram, self.plan, self.X, self.rows = gram, plan, X, np.array(rows, np.intp)
        self.size, self.dtype = len(rows), plan.dtype
        self.lanes = VECTOR_BYTES // plan.dtype.itemsize
        self.count = -(-self.size // self.lanes)
        self.panel_bytes = (X.shape[1] + 1) * VECTOR_BYTES
        self.panels: Array | None = None
        self.uses = 0

    def _pack(self, part: slice, panels: Array) -> Array:
        rows, plan = self.rows[part.start * self.lanes : part.stop * self.lanes], self.plan
        tiles.pack_panels(self.X, rows, plan.shift, plan.scale, float(plan.norm_weight), panels)
        return panels

    def _empty_panels(self, count: int) -> Array:
        return aligned_empty((count, self.X.shape[1] + 1, self.lanes), self.dtype)

    def _centres(self, columns: Index) -> tiles.Centres:
        plan, width = self.plan, self.X.shape[1] + 1
        count = -(-len(columns) // tiles.GROUP) * tiles.GROUP
        listed = count if plan.recipe[0] == tiles.SPARSE_DOT else 0
        values = np.empty((count, width), self.dtype)
        centres = values, np.empty((listed, width), np.uint32), np.empty(listed, np.intp)
        terms = plan.scale, float(plan.norm_weight), plan.multiplier, plan.offset
        tiles.pack_centres(self.gram.X, np.array(columns, np.intp), plan.shift, *terms, centres)
        return centres

    def _for_tiles(
        self, columns: Index, task: Callable[..., T], stop: int | None = None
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
                scratch = aligned_empty((2, tiles.TILE, self.lanes), self.dtype)
                return task(panels, part, centres, batch, scratch)

            work = count * self.lanes * len(centres[0]) * self.gram.cost
            most = max(1, _PACK_BYTES // 4 // self.panel_bytes)
            results += resources.map(run, resources.split(count, work, most=most))
        return results

    def fill(
        self, columns: Index, out: Array, indices: Index, constant: float = 0.0, add: bool = False
    ) -> None:
        """It can add a `constant` to each entry, or `add` the entries to those of `out`."""
        recipe, mix = self.plan.recipe, np.array([self.gram.profile.weight, constant], self.dtype)

        def task(panels: Array, part: slice, centres: Any, batch: slice, scratch: Array) -> None:
            span, tile = (
                (part.start * self.lanes, min(part.stop * self.lanes, self.size)),
                scratch[0],
            )
            tiles.fill_block(panels, centres, indices[batch], recipe, mix, add, tile, out, *span)

        self._for_tiles(columns, task)

    def product(self, columns: Index, weights: Array) -> Array:
        out, (unit, scaled) = np.zeros((self.count, 2, self.lanes)), self._scaled(weights)
        recipe = self.plan.recipe

        def task(panels: Array, part: slice, centres: Any, batch: slice, scratch: Array) -> None:
            tiles.add_product(panels, centres, scaled[batch], recipe, scratch[0], out[part])

        self._for_tiles(columns, task)
        return unit * self._total(out)

    def own_product(self, rows: Index, weights: Array, pause: Callable[[], None]) -> Array:
        """Each wave of columns meets the rows up to its own; those before it serve both sides.

        The error bound of an entry is symmetric in its two rows, so `roundings` holds for both.
        """
        lanes, recipe = self.lanes, self.plan.recipe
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
            pause()
            wave = slice(start, min(start + length, self.size))
            backs = self._for_tiles(rows[wave], partial(task, wave), -(-wave.stop // lanes))
            for first, back in backs:
                tiles.add_sums(back, out[first:])
            earlier.reshape(-1)[wave] = scaled[wave]
        return unit * self._total(out)

    def _scaled(self, weights: Array) -> tuple[float, Array]:
        """Weights near 1 stay within float32's range; a power of two scales them exactly."""
        unit = 2.0 ** (math.frexp(np.abs(weights).max(initial=0))[1] - 1)
        return unit, (weights / unit).astype(self.dtype)

    def _total(self, out: Array) -> Array:
        return self.gram.profile.weight * (out[:, 0] + out[:, 1]).ravel()[: self.size]
