"""The shape of a custom loss, learnt from its values. It is a hint, on which no bound relies.

A sketch holds each distinct function's value and slope at a few nodes. Between two nodes the
function is straight if its chord is one of the two tangents, which convexity proves. Otherwise the
slope is interpolated linearly. An error e in a slope adds only e^2 / (2 l'') to the duality gap,
so few nodes are needed, and only where the predictions lie.

New nodes go where the two tangents cross, which is the kink if there is one between straight
stretches; or where a straight stretch meets a parabola, if the values bear that out. So a piecewise
linear-quadratic loss is mostly found exactly.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index

if TYPE_CHECKING:
    from kernelopt.losses.by_values import ValueLoss

#: The first nodes lie this many units from the minimum. Round numbers are likely to be kinks.
_REACH = -7.3, 7.9
#: Nodes for each function and in all besides: at first, and at most.
_FIRST_NODES, _MOST_NODES = (6, 100), (48, 20_000)
#: Functions that are worked on at once, which bounds the working space.
_BATCH = 4096
#: Times that intervals are split in one call; and that a node is drawn back into the domain.
_PASSES, _RETREATS = 12, 60
#: The half-width, in units, of a difference quotient that is preferred where it is as good.
_WIDE = 2.0**-7
#: A chord is a tangent if it strays by at most the slope times this many units.
_STRAIGHT = 2.0**-35
#: Tangents suggest a parabola if they cross within this share of where a parabola's would.
_LOPSIDED = 2.0**-14
#: Beyond the nodes the slope goes on changing, by at most this many times as much as among them.
_FARTHEST = 2.0**40


@dataclass(frozen=True)
class Sketch:
    """`nodes` has a column for each: its row, p, l(p) and l'(p), in the order of row and p."""

    loss: "ValueLoss"
    nodes: Array

    @classmethod
    def of(cls, loss: "ValueLoss") -> "Sketch":
        """A few nodes about each minimum, spent wherever the function bends."""
        rows = np.unique(loss.like)
        batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
        return cls(loss, np.hstack([cls._first(loss, batch).nodes for batch in batches]))

    @classmethod
    @np.errstate(all="ignore")
    def _first(cls, loss: "ValueLoss", rows: Index) -> "Sketch":
        centre = loss.lowest[rows]
        centre = np.where(np.isfinite(loss.tangent(centre, rows)[1]), centre, loss.inside[rows])
        left, right = (_retreating(loss, rows, centre + x * loss.unit, centre) for x in _REACH)
        nodes = np.stack([left, _probe(loss, rows, centre), right], axis=-1).reshape(4, -1)
        sketch, lefts = cls(loss, nodes), np.arange(nodes.shape[1] - 1)
        for turn in range(_PASSES):
            new = sketch._splits(lefts[sketch._can_split(lefts)], turn, parabolas=False)
            sketch, places = sketch._with(new)
            if len(places) == 0 or sketch._is_full(_FIRST_NODES):
                break
            lefts = np.union1d(places - 1, places)
        return sketch

    @property
    def size(self) -> int:
        return self.nodes.shape[1]

    def batches(self) -> list["Sketch"]:
        """The same, a few whole functions at a time."""
        starts = 1 + np.flatnonzero(np.diff(self.nodes[0]))[_BATCH - 1 :: _BATCH]
        return [Sketch(self.loss, nodes) for nodes in np.split(self.nodes, starts, axis=1)]

    @np.errstate(all="ignore")
    def refined(self, terms: Index, p: Array, weights: Array, allowed: float) -> "Sketch":
        """One whose weighted errors at these predictions sum to about `allowed` at most."""
        loss, sketch = self.loss, self
        rows, share = loss.like[terms], allowed / len(terms)
        slope = loss.tangent(p, rows)[1]
        for turn in range(_PASSES):
            nearest, outside, errors = sketch._errors(rows, p, slope)
            errors *= weights
            wrong = errors > share
            if (turn == 0 and errors.sum() <= allowed) or sketch._is_full(_MOST_NODES):
                break
            beyond = wrong & outside
            inner = sketch._splits(np.unique(nearest[wrong & ~outside]), turn)
            new = np.hstack([inner, sketch._beyond(nearest[beyond], p[beyond])])
            finer, places = sketch._with(new)
            if len(places) == 0:
                break
            sketch, rows, p, slope, weights = finer, *(a[wrong] for a in (rows, p, slope, weights))
        return sketch

    @np.errstate(all="ignore")
    def corners(self) -> tuple[Array, Array, Array]:
        """The row, p and v = -l'(p) of each corner of the graphs, which span the range of v.

        Each node gives two, for its two sides. The outermost are moved away from their nodes.
        """
        loss, (row, p, value, slope) = self.loss, self.nodes
        lefts = np.flatnonzero(row[1:] == row[:-1])
        straight, level = self._straight(lefts)
        before, after = slope.copy(), slope.copy()
        after[lefts[straight]] = before[lefts[straight] + 1] = level[straight]
        points, slopes = np.array([p, p]), np.array([before, after])
        first = np.flatnonzero(np.append(True, row[1:] != row[:-1]))
        last, rows = np.append(first[1:], self.size) - 1, row[first].astype(np.intp)
        least, greatest = -loss.high[rows], -loss.low[rows]
        noise = loss.slope_error(p, value, slope)
        turned = np.maximum(slope[last] - slope[first], np.abs(slope[[first, last]]).max(axis=0))
        turned = np.where(turned > 0, turned, np.minimum(greatest - least, 1.0))
        for side, end, next_in, limit in (
            (0, first, first + 1, least),
            (1, last, last - 1, greatest),
        ):
            own = (slope[end] - slope[next_in]) / (p[end] - p[next_in])
            curved = np.abs(slope[end] - slope[next_in]) > noise[end]
            bend = np.where(curved & (own > 0), own, turned / (p[last] - p[first]))
            change = np.clip(limit - slope[end], -_FARTHEST * turned, _FARTHEST * turned)
            slopes[side, end] += change
            points[side, end] += np.nan_to_num(change / bend)
        rows, noise = np.repeat(row.astype(np.intp), 2), np.repeat(noise, 2)
        slopes = _tidied(rows, slopes.T.ravel(), noise, -loss.high[rows], -loss.low[rows])
        return rows, points.T.ravel(), 0 - slopes

    def _is_full(self, limit: tuple[int, int]) -> bool:
        functions = 1 + int(np.count_nonzero(np.diff(self.nodes[0])))
        return self.size >= limit[0] * functions + limit[1]

    def _straight(self, lefts: Index) -> tuple[Array, Array]:
        """Whether the function is straight from each of these nodes to the next; and its slope."""
        (_, a, at_a, slope_a), (_, b, at_b, slope_b) = ends = self._ends(lefts)
        rise = at_b - at_a
        miss_a, miss_b = np.abs(rise - slope_a * (b - a)), np.abs(rise - slope_b * (b - a))
        straight = np.minimum(miss_a, miss_b) <= self._noise(*ends)
        return straight, np.where(miss_a <= miss_b, slope_a, slope_b)

    def _noise(self, left: Array, right: Array) -> Array:
        """How far rounding may put a value from a tangent or a parabola between these nodes."""
        _, far, high, steep = np.abs(left) + np.abs(right)
        return 8 * EPS * (high + steep * far) + _STRAIGHT * self.loss.unit * steep

    def _ends(self, lefts: Index) -> tuple[Array, Array]:
        return self.nodes.take(lefts, axis=1), self.nodes.take(lefts + 1, axis=1)

    def _can_split(self, lefts: Index) -> Array:
        (row, a, at_a, slope_a), (next_row, b, _, slope_b) = self._ends(lefts)
        wide = (row == next_row) & (b - a > 4 * self.loss.kink_width(a))
        turns = slope_b - slope_a > self.loss.slope_error(a, at_a, slope_a)
        return wide & turns & ~self._straight(lefts)[0]

    def _splits(self, lefts: Index, turn: int, *, parabolas: bool = True) -> Array:
        """A node after each of these; without `parabolas`, not where there seems to be one."""
        (row, a, at_a, slope_a), (_, b, at_b, slope_b) = ends = self._ends(lefts)
        rows, width, noise = row.astype(np.intp), b - a, self._noise(*ends)

        def above_tangents(share: Array) -> Array:
            x = a + share * width
            tangents = np.maximum(at_a + slope_a * (x - a), at_b + slope_b * (x - b))
            return self.loss.function(x, rows) - tangents

        # A parabola's tangents cross in its middle, which tells where one would end.
        crossing = (slope_b - (at_b - at_a) / width) / (slope_b - slope_a)
        junction, height = 2 * crossing % 1, above_tangents(crossing)
        lopsided = np.abs(crossing - 0.5) > _LOPSIDED
        joins = lopsided & (height > noise) & (above_tangents(junction) <= noise)
        share = np.where(joins, junction, crossing)
        if turn % 4 == 3:  # on an exponential, the crossings creep
            share = np.where(joins | (height <= noise), share, 0.5)
        clear = 2 * self.loss.kink_width(a)
        x = np.clip(a + share * width, a + clear, b - clear)
        wanted = parabolas | (np.abs(8 * height / ((slope_b - slope_a) * width) - 1) > _LOPSIDED)
        return _probe(self.loss, row[wanted], x[wanted])

    def _beyond(self, ends: Index, p: Array) -> Array:
        """Nodes past these predictions, which lie beyond those outermost nodes."""
        row, start = self.nodes[:2, ends]
        distance = np.abs(p - self.loss.lowest[row.astype(np.intp)]) + self.loss.unit
        reach = np.copysign(np.exp2(np.ceil(np.log2(distance))), p - start)
        distinct = np.unique(ends + 1j * reach)
        row, start = self.nodes[:2, distinct.real.astype(np.intp)]
        return _retreating(self.loss, row, start + distinct.imag, start)

    def _errors(self, rows: Index, p: Array, slope: Array) -> tuple[Index, Array, Array]:
        """For each prediction and its true slope: the node before it, or the nearest if it is
        outside them all; whether it is; and about what the sketch adds to the gap there."""
        loss, (row, node_p, _, node_slope) = self.loss, self.nodes
        after = np.searchsorted(self._keys, _keys(rows, p))
        below = (after == 0) | (row[after - 1] != rows)
        above = (after == self.size) | (row[after % self.size] != rows)
        nearest, outside, errors = after - 1 + below, below | above, np.zeros(len(p))
        ends, limit = nearest[outside], -np.where(below, loss.high[rows], loss.low[rows])[outside]
        distance = np.abs(p[outside] - node_p[ends]) + loss.unit
        errors[outside] = np.abs(limit - node_slope[ends]) * distance
        bent = np.flatnonzero(~outside)
        bent = bent[self._can_split(nearest[bent])]
        (_, a, _, slope_a), (_, b, _, slope_b) = self._ends(nearest[bent])
        p, slope = p[bent], slope[bent]
        miss = np.abs(slope_a + (slope_b - slope_a) * ((p - a) / (b - a)) - slope)
        curvature = np.minimum((slope - slope_a) / (p - a), (slope_b - slope) / (b - p))
        errors[bent] = miss * np.fmin(miss / (2 * np.maximum(curvature, 0)), b - a)
        return nearest, outside, np.nan_to_num(errors, posinf=np.inf)

    def _with(self, new: Array) -> tuple["Sketch", Index]:
        """With those of these nodes that are finite and not there yet; and their places in it."""
        new = new[:, np.isfinite(new).all(axis=0)]
        keys, first = np.unique(_keys(*new[:2]), return_index=True)
        places = np.searchsorted(self._keys, keys)
        fresh = self._keys[places % self.size] != keys
        nodes = np.insert(self.nodes, places[fresh], new[:, first[fresh]], axis=1)
        return Sketch(self.loss, nodes), places[fresh] + np.arange(np.count_nonzero(fresh))

    @cached_property
    def _keys(self) -> Array:
        return _keys(*self.nodes[:2])


def _keys(rows: Array, values: Array) -> Array:
    """NumPy orders complex numbers by their real parts, and then by their imaginary parts."""
    keys = np.empty(len(rows), complex)
    keys.real, keys.imag = rows, values
    return keys


def _probe(loss: "ValueLoss", row: Array, p: Array) -> Array:
    """Nodes at these points. On a line or a parabola, a wide quotient has less rounding."""
    rows, step = row.astype(np.intp), _WIDE * loss.unit
    value, slope = loss.function(p, rows), loss.tangent(p, rows)[1]
    left, right = p - step, p + step
    wide = (loss.function(right, rows) - loss.function(left, rows)) / (right - left)
    agrees = np.abs(wide - slope) <= loss.slope_error(p, value, slope)
    return np.array([row, p, value, np.where(agrees, wide, slope)])


def _retreating(loss: "ValueLoss", row: Array, p: Array, inside: Array) -> Array:
    """Nodes at these points, or as much nearer to `inside` as it takes to be in the domain."""
    nodes = _probe(loss, row, p)
    for _ in range(_RETREATS):
        if len(lost := np.flatnonzero(~np.isfinite(nodes).all(axis=0))) == 0:
            break
        nodes[:, lost] = _probe(loss, row[lost], (nodes[1, lost] + inside[lost]) / 2)
    return nodes


def _tidied(rows: Index, slopes: Array, noise: Array, least: Array, greatest: Array) -> Array:
    """Slopes that never fall along a row, and are equal where only rounding tells them apart."""
    slopes, exact = np.clip(slopes, least, greatest), np.zeros(len(slopes), bool)
    for level in (least, greatest, np.clip(0, least, greatest)):
        near = np.abs(slopes - level) <= noise
        slopes, exact = np.where(near, level, slopes), exact | near
    new = exact | np.append(True, (np.diff(rows) != 0) | (np.diff(slopes) > noise[1:]))
    slopes = slopes[np.maximum.accumulate(np.where(new, np.arange(len(slopes)), 0))]
    return np.maximum.accumulate(_keys(rows, slopes)).imag
