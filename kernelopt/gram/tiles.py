"""Compiled kernel evaluation, a tile at a time, with nothing of the Gram matrix kept.

Rows are packed into *panels*: one vector's worth of rows, transposed, so that each lane works
on one row. The other side's rows are the *centres*. A tile is a panel against some centres: it
goes through the steps of a recipe, which pair, shape, add and multiply, and is then summed or
stored while it is still in the cache.

Each pairing has its own range of the features, the last of which is a bias; under `DOT` and
`SPARSE_DOT` it is the sum of the two biases and the inner product.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.exact import two_sum
from kernelopt.compiled.lines import add_lines
from kernelopt.compiled.simd import (
    absolute,
    cos_turns,
    cubic,
    exp2,
    filled,
    fma,
    load,
    log2,
    maximum,
    minimum,
    sqrt,
    store,
)

#: The operations of a `Step`. First the shapes, in the order of `kernels.hints.Shape`, repeated
#: because numba's cache cannot see that file; then other functions of one tile.
EXP, MATERN_1, MATERN_3, MATERN_5, RATIONAL, POWER, COSINE, EXPONENTIAL, TABLE = range(9)
ADD, MULTIPLY, TIMES_COLUMN = range(9, 12)
DOT, SPARSE_DOT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE = range(12, 16)

#: Centres paired at once, each with its sum in registers.
GROUP = 6
#: Centres in a tile.
TILE = 8 * GROUP
#: Panels whose entries are summed for each centre before the lanes are. With the 32 lanes of the
#: widest float64 vector, a term then goes through no more roundings than in a tile.
_RUN = 16
#: Tiles between two compensated steps, in a product with many vectors.
RUN_OF_TILES = 32
#: Bytes of centres that stay in the second-level cache while the panels pass by.
_CENTRE_BYTES = 1 << 19
#: Beyond this t a Matern kernel is zero to rounding, and its polynomial must stop growing.
_FAR = 1e5
_LOG2_E = 1 / math.log(2)


class Step(NamedTuple):
    """Writes the tile numbered `target`. The recipe's result is tile 0.

    A pairing is of the features from `start` to `bias`. A shape is of factor * source, and `TABLE`
    has the pieces of a `curves.Table` from row `start`. `ADD` gives weight * target + factor *
    source + constant, and `MULTIPLY` gives target * source + constant. `TIMES_COLUMN` does that
    with no tile for its source, which is a `DOT` of one feature, as in normalising.
    """

    operation: int
    target: int
    source: int = 0
    start: int = 0
    bias: int = 0
    bits: int = 0
    factor: float = 1.0
    power: float = 1.0
    weight: float = 1.0
    constant: float = 0.0
    low: float = 0.0
    high: float = 0.0


STEP = np.dtype(list(Step.__annotations__.items()))
#: An array of `STEP`, and the cubics of their tables.
Recipe = tuple[Array, Array]
#: Values; and for `SPARSE_DOT` their columns, with how many a centre has in place of the bias.
Centres = tuple[Array, Array]


@compiled
def squared_distances(X: Array, centre: Array) -> Array:
    """Of each row from `centre`."""
    squares = np.empty(len(X))
    for i in range(len(X)):
        total = 0.0
        for k in range(len(centre)):
            total += (X[i, k] - centre[k]) ** 2
        squares[i] = total
    return squares


@compiled
def pack_panels(
    X: Array, rows: Array, shift: Array, scale: float, norm_weight: float, start: int, panels: Array
) -> None:
    """Writes (X[rows] - shift) * scale from feature `start`. Spare lanes repeat the last row."""
    width, lanes = X.shape[1], panels.shape[2]
    for index in range(len(panels) * lanes):
        row, panel = rows[min(index, len(rows) - 1)], panels[index // lanes, start:]
        lane, norm = index % lanes, 0.0
        for k in range(width):
            value = (X[row, k] - shift[k]) * scale
            panel[k, lane] = value
            norm += value * value
        panel[width, lane] = norm_weight * norm


@compiled
def pack_centres(
    X: Array,
    rows: Array,
    shift: Array,
    scale: float,
    norm_weight: float,
    multiplier: float,
    offset: float,
    start: int,
    sparse: bool,
    centres: Centres,
) -> None:
    """Likewise writes multiplier * (X[rows] - shift) * scale, padded with the last row."""
    width = X.shape[1]
    for j in range(len(centres[0])):
        row, values, norm = rows[min(j, len(rows) - 1)], centres[0][j, start:], 0.0
        for k in range(width):
            value = (X[row, k] - shift[k]) * scale
            values[k] = multiplier * value
            norm += value * value
        values[width] = norm_weight * norm + offset
        if sparse:
            columns, count = centres[1][j, start:], 0
            for k in range(width):
                columns[count], values[count] = start + k, values[k]
                count += values[k] != 0
            columns[width] = count


@inlined
def _pair_by_dot(panel: Array, values: Array, count: int, step: Any, tile: Array) -> None:
    start, last = np.uintp(step.start), np.uintp(step.bias)
    for i in range(0, count, GROUP):
        j, bias = np.uintp(i), load(panel, last)
        z0, z1, z2 = values[j], values[j + np.uintp(1)], values[j + np.uintp(2)]
        z3, z4, z5 = values[j + np.uintp(3)], values[j + np.uintp(4)], values[j + np.uintp(5)]
        s0, s1, s2 = bias + z0[last], bias + z1[last], bias + z2[last]
        s3, s4, s5 = bias + z3[last], bias + z4[last], bias + z5[last]
        for k in range(start, last):
            x = load(panel, k)
            s0, s1, s2 = fma(x, z0[k], s0), fma(x, z1[k], s1), fma(x, z2[k], s2)
            s3, s4, s5 = fma(x, z3[k], s3), fma(x, z4[k], s4), fma(x, z5[k], s5)
        store(tile, i, s0)
        store(tile, i + 1, s1)
        store(tile, i + 2, s2)
        store(tile, i + 3, s3)
        store(tile, i + 4, s4)
        store(tile, i + 5, s5)


@inlined
def _pair_by_sparse_dot(
    panel: Array, values: Array, columns: Array, count: int, step: Any, tile: Array
) -> None:
    start, last = np.uintp(step.start), np.uintp(step.bias)
    for i in range(count):
        total = load(panel, last) + values[i, last]
        for entry in range(start, start + columns[i, last]):
            total = fma(load(panel, columns[i, entry]), values[i, entry], total)
        store(tile, i, total)


@inlined
def _pair_by_difference(panel: Array, values: Array, count: int, step: Any, tile: Array) -> None:
    start, last = np.uintp(step.start), np.uintp(step.bias)
    squared = step.operation == SQUARED_DIFFERENCE
    for i in range(0, count, 2):
        z0, z1 = values[i], values[i + 1]
        s0 = s1 = filled(load(panel, 0), 0)
        for k in range(start, last):
            x = load(panel, k)
            d0, d1 = x - z0[k], x - z1[k]
            if squared:
                s0, s1 = fma(d0, d0, s0), fma(d1, d1, s1)
            else:
                s0, s1 = s0 + absolute(d0), s1 + absolute(d1)
        store(tile, i, s0)
        store(tile, i + 1, s1)


@inlined
def _apply_shape(source: Array, count: int, step: Any, pieces: Array, tile: Array) -> None:
    shape, factor, power = step.operation, step.factor, step.power
    if shape == EXP:
        for i in range(count):
            store(tile, i, exp2(load(source, i) * (-_LOG2_E * factor)))
    elif shape == EXPONENTIAL:  # 2 ** high is infinite
        high = step.high
        for i in range(count):
            store(tile, i, exp2(minimum(load(source, i) * (_LOG2_E * factor), high)))
    elif shape == TABLE:
        table, bits, low, high = pieces[step.start :], step.bits, step.low, step.high
        for i in range(count):
            t = minimum(maximum(load(source, i) * factor, low), high)
            store(tile, i, cubic(table, t, low, bits))
    elif shape == RATIONAL:
        for i in range(count):
            store(tile, i, exp2(log2(fma(load(source, i), factor, 1)) * -power))
    elif shape == COSINE:
        for i in range(count):
            store(tile, i, cos_turns(load(source, i) * factor))
    elif shape == POWER:
        for i in range(count):
            base, remaining = load(source, i) * factor, int(power)
            result = filled(base, 1)
            while remaining > 0:
                if remaining & 1:
                    result = result * base
                base, remaining = base * base, remaining >> 1
            store(tile, i, result)
    else:
        linear = 0.0 if shape == MATERN_1 else 1.0
        quadratic = 1 / 3 if shape == MATERN_5 else 0.0
        for i in range(count):
            s = sqrt(minimum(maximum(load(source, i) * factor, 0), _FAR))
            store(tile, i, fma(fma(s, quadratic, linear), s, 1) * exp2(s * -_LOG2_E))


@inlined
def _combine(source: Array, count: int, step: Any, tile: Array) -> None:
    weight, factor, constant = step.weight, step.factor, step.constant
    if step.operation == ADD:
        for i in range(count):
            store(tile, i, fma(load(tile, i), weight, fma(load(source, i), factor, constant)))
    else:
        for i in range(count):
            store(tile, i, fma(load(tile, i), load(source, i), constant))


@inlined
def _times_column(panel: Array, values: Array, count: int, step: Any, tile: Array) -> None:
    start, last, constant = np.uintp(step.start), np.uintp(step.bias), step.constant
    x = load(panel, start)
    for i in range(count):
        store(tile, i, fma(load(tile, i), fma(x, values[i, start], values[i, last]), constant))


@inlined
def _run(
    panel: Array, centres: Centres, first: int, count: int, recipe: Recipe, tiles: Array
) -> None:
    (steps, pieces), values = recipe, centres[0][first:]
    for index in range(len(steps)):
        step = steps[index]
        tile, source = tiles[step.target], tiles[step.source]
        if step.operation == DOT:
            _pair_by_dot(panel, values, count, step, tile)
        elif step.operation == SPARSE_DOT:
            _pair_by_sparse_dot(panel, values, centres[1][first:], count, step, tile)
        elif step.operation > SPARSE_DOT:
            _pair_by_difference(panel, values, count, step, tile)
        elif step.operation == TIMES_COLUMN:
            _times_column(panel, values, count, step, tile)
        elif step.operation >= ADD:
            _combine(source, count, step, tile)
        else:
            _apply_shape(source, count, step, pieces, tile)


@compiled
def _fill_tile(
    panel: Array, centres: Centres, first: int, count: int, recipe: Recipe, tiles: Array
) -> None:
    """One copy of `_run`, for all that call it."""
    _run(panel, centres, first, count, recipe, tiles)


@inlined
def _batch_size(values: Array) -> int:
    return TILE * max(1, _CENTRE_BYTES // (TILE * values.strides[0]))


@inlined
def _accumulate(out: Array, p: int, lane: int, term: float) -> None:
    out[p, 0, lane], lost = two_sum(out[p, 0, lane], np.float64(term))
    out[p, 1, lane] += lost


@compiled
def add_product(
    panels: Array, centres: Centres, weights: Array, recipe: Recipe, scratch: Array, out: Array
) -> None:
    """Adds the sum over centres of kernel * weight to out[panel, 0, lane] + out[panel, 1, lane].

    The tiles' sums are joined by a compensated sum, so the error does not grow with their number.
    """
    batch, tile = _batch_size(centres[0]), scratch[0]
    for start in range(0, len(weights), batch):
        for p in range(len(panels)):
            for first in range(start, min(start + batch, len(weights)), TILE):
                count = min(TILE, len(weights) - first)
                _fill_tile(panels[p], centres, first, count, recipe, scratch)
                total = load(tile, 0) * weights[first]
                for i in range(1, count):
                    total = fma(load(tile, i), weights[np.uintp(first + i)], total)
                store(tile, 0, total)
                for lane in range(tile.shape[1]):
                    _accumulate(out, p, lane, tile[0, lane])


@compiled
def add_products(
    panels: Array,
    centres: Centres,
    weights: Array,
    recipe: Recipe,
    scratch: Array,
    sums: Array,
    out: Array,
) -> None:
    """`add_product` for each column of the weights, from the same entries, to out[panel, column].

    The sums of `RUN_OF_TILES` tiles are added up plainly before each compensated step.
    """
    for start in range(0, len(weights), RUN_OF_TILES * TILE):
        for p in range(len(panels)):
            sums[:] = 0
            for first in range(start, min(start + RUN_OF_TILES * TILE, len(weights)), TILE):
                count = min(TILE, len(weights) - first)
                _fill_tile(panels[p], centres, first, count, recipe, scratch)
                add_lines(scratch[0], count, weights[first:], sums)
            own = out[p]
            for column in range(len(sums)):
                for lane in range(sums.shape[1]):
                    _accumulate(own, column, lane, sums[column, lane])


@compiled
def add_both_products(
    panels: Array,
    centres: Centres,
    weights: tuple[Array, Array],
    recipe: Recipe,
    scratch: Array,
    out: Array,
    back: Array,
) -> None:
    """`add_product` with `weights[0]`, and the transposed product from the same entries.

    That has a weight for each lane of each panel, `weights[1]`. It is added to `back`, which is
    laid out for the centres as `out` is for the rows.
    """
    (own, other), tile, sums, lanes = weights, scratch[0], scratch[-1], out.shape[2]
    for start in range(0, len(panels), _RUN):
        for first in range(0, len(own), TILE):
            count = min(TILE, len(own) - first)
            sums[:] = 0
            for p in range(start, min(start + _RUN, len(panels))):
                _fill_tile(panels[p], centres, first, count, recipe, scratch)
                weight = load(other, p)
                total = filled(weight, 0)
                for i in range(count):
                    entries = load(tile, i)
                    total = fma(entries, own[np.uintp(first + i)], total)
                    store(sums, i, fma(entries, weight, load(sums, i)))
                store(tile, 0, total)
                for lane in range(lanes):
                    _accumulate(out, p, lane, tile[0, lane])
            for i in range(count):
                across = 0.0
                for lane in range(lanes):
                    across += sums[i, lane]
                _accumulate(back, (first + i) // lanes, (first + i) % lanes, across)


@compiled
def add_sums(sums: Array, out: Array) -> None:
    """Adds compensated sums to others."""
    for p in range(len(sums)):
        for lane in range(sums.shape[2]):
            _accumulate(out, p, lane, sums[p, 0, lane])
            out[p, 1, lane] += sums[p, 1, lane]


@compiled
def fill_block(
    panels: Array,
    centres: Centres,
    indices: Array,
    recipe: Recipe,
    mix: Array,
    scratch: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """out[indices[j], start:stop] = the kernel between centre j and the rows of the panels.

    It is multiplied by mix[0], and then mix[1] is added.
    """
    batch, tile, lanes = _batch_size(centres[0]), scratch[0], scratch.shape[2]
    weight, constant = mix[0], mix[1]
    for batch_start in range(0, len(indices), batch):
        for p in range(len(panels)):
            left = start + p * lanes
            for first in range(batch_start, min(batch_start + batch, len(indices)), TILE):
                count = min(TILE, len(indices) - first)
                _fill_tile(panels[p], centres, first, count, recipe, scratch)
                for i in range(count):
                    index = indices[first + i]
                    for lane in range(min(lanes, stop - left)):
                        out[index, np.uintp(left + lane)] = weight * tile[i, lane] + constant
