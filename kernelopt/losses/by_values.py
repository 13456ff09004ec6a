"""A convex loss that is known by its values alone."""

import copy
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.errors import InputError
from kernelopt.losses.bound import ALL, BoundLoss, spread
from kernelopt.losses.sketch import Sketch
from kernelopt.losses.smoothness import smoothness
from kernelopt.numerics.ball import Ball, U
from kernelopt.numerics.conjugate import (
    DISTANT,
    Supremum,
    conjugate_bound,
    domain_edge,
    slope_range,
)
from kernelopt.numerics.functions import Convex
from kernelopt.numerics.intervals import Interval, exactly, known

#: Half-widths of difference quotients, in units: for slopes and kinks, and for curvature.
_NARROW, _WIDE = 2.0**-25, (2.0**-13, 2.0**-7)
#: The half-width for both, if the loss is smooth.
_SMOOTH = 2.0**-15
#: The bits of a float64 below its exponent.
_FRACTION = 2**52 - 1
_SAMPLE, _NEWTON_STEPS = 64, 4
#: A guessed maximum is kept if its proof loses less than this relative change of it would.
_TIGHT = 2.0**-40
#: A loss has no floor if, very far out, it still falls by this share of what it fell before.
_STILL_FALLING = 1e-3
#: An edge of the domain may bind if it is within this share of the predictions' range.
_NEAR_EDGE = 1e-2
_AFFINE = "affine, with the slope that was measured, on the rows where it is so up to rounding"


def _levelled(ends: Array) -> Array:
    """Sizes that differ only by rounding, each lowered to the least of them.

    Dual variables at such bounds would not cancel, and one that should be 0 would take the rest.
    """
    sizes = np.unique(np.abs(ends))
    levels = sizes[np.r_[True, sizes[1:] * (1 - 16 * EPS) > sizes[:-1]]]
    return np.copysign(levels[np.searchsorted(levels, np.abs(ends), "right") - 1], ends)


class ValueLoss(BoundLoss):
    """Finds the domain, the floor, slopes and a bound on the conjugate by evaluation.

    Attributes:
        like: For each row, the first that has the same function.
        sample: Rows from the whole range of the targets, for what is too costly to try on all.
    """

    def __init__(self, name: str, convex: Convex, y: Array, constant: Ball, like: Index) -> None:
        self.constant, self.base = constant.value, constant
        self.name, self.convex, self.function = name, convex, convex.value
        self.rows, self.like = np.arange(len(y)), like
        self.columns = columns = np.where(np.isfinite(y), y, 0).reshape(len(y), -1)
        self.scale = 1 + np.abs(columns).max(axis=1)
        self.inside = self._inside(name, columns)
        by_target = np.argsort(y.reshape(len(y), -1)[:, 0], kind="stable")
        self.sample = by_target[np.linspace(0, len(y) - 1, _SAMPLE).astype(np.intp)]

    def analyse(self, *, margins: bool) -> None:
        """Finds what needs convexity, once that is tested."""
        rows, group = np.unique(self.like, return_inverse=True)
        ends = slope_range(self.convex.take(rows), self.inside[rows], self.scale[rows])
        zero = np.zeros(len(group))
        found = self._supremum(rows, zero, exactly(zero), self.inside)
        least, greatest = (each[group] for each in ends)
        lowest = Supremum(*(each[group] for each in found))
        floor, attained = -lowest.attained, np.abs(lowest.point) < self.scale * DISTANT**0.5
        # The floor is the least value seen. It is believed unless the fall goes on far out.
        midway = self.value(
            np.where(attained, lowest.point, np.sign(lowest.point) * self.scale * DISTANT)
        )
        falling = ~attained & (midway - floor > _STILL_FALLING * (self.value(self.inside) - midway))
        self.floor = None if falling.any() else floor
        self.base = self.base + (np.zeros(len(floor)) if self.floor is None else floor)
        # The slope 0 joins the range only where the floor is proved, and not just seen.
        self.convex = replace(self.convex, least=np.maximum(self.convex.least, -lowest.bound))
        proved = ~falling & (self.convex.least > -np.inf)
        about_zero = _levelled(np.array([np.minimum(-greatest, 0), np.maximum(-least, 0)]))
        self.low, self.high = np.where(proved, about_zero, [-greatest, -least])
        self._least_at, self._lowest_value = lowest.point, floor
        self._affine = np.flatnonzero((least == greatest) & ~proved)
        if len(self._affine):
            self.assumptions += (f"the loss {self.name} is {_AFFINE}",)
        # Only a minimum with a rise on both sides says where predictions will lie.
        pinned = attained & (self.low < 0) & (self.high > 0)
        self.lowest = np.where(pinned, lowest.point, self.inside)
        if not margins:
            self.unit = spread(lowest.point[pinned] if pinned.any() else self.columns)
        self.smooth, self.straightens = self._smoothness()

    def _smoothness(self) -> tuple[bool, bool]:
        return smoothness(self)

    def as_kinked(self) -> "ValueLoss":
        """The same, for solvers that are to assume nothing of its shape."""
        plain = copy.copy(self)
        plain.smooth = False
        return plain

    def _inside(self, name: str, y: Array) -> Array:
        """For each row, a point well inside the loss's domain."""
        bases = [np.zeros(len(y)), *y.T, y.mean(axis=1)]
        shifts = [sign * 4.0**power for power in range(-6, 16) for sign in (1, -1)]
        trials = [
            *product([0.0], bases),
            (1.0, bases[0]),
            (-1.0, bases[0]),
            *product(shifts, bases),
        ]
        inside, rows = np.zeros(len(y)), self.rows
        for room, (shift, base) in product((4 * _WIDE[0], 4096 * EPS), trials):
            point = base[rows] + shift
            step = room * (np.abs(point) + (point == 0))
            found = np.isfinite(
                self.function(point - step, rows) + self.function(point + step, rows)
            )
            inside[rows[found]], rows = point[found], rows[~found]
            if len(rows) == 0:
                return inside
        raise InputError(
            f"The loss {name} is infinite or NaN at every prediction tried for the target "
            f"{y[rows[0]].squeeze()}. Check that the loss is defined for every value of y."
        )

    def value(self, p: Array) -> Array:
        return self.function(p, self.rows)

    def phi(self, v: Array, near: Array) -> Array:
        return self.conjugate(v, exactly(-v), near)[0]

    @np.errstate(all="ignore")
    def _supremum(self, rows: Index, s: Array, slopes: Interval, near: Array) -> Supremum:
        """The conjugate of these rows. The other arguments are for every row.

        It is proved at a guess, if there is one, and searched for where that proof is not tight.
        """
        if (guess := self._maximum(s, near)) is None:
            return self._search(rows, s, slopes, near)
        found, tight = np.empty((3, len(s))), np.zeros(len(s), bool)
        point, inverse, doubt = guess
        value = self.value(point)
        # Over this step, s p - l(p) falls by an ulp.
        step = np.sqrt(8 * EPS * (np.abs(s * point) + np.abs(value)) * inverse)
        step = np.maximum(step, 4 * EPS * (np.abs(point) + EPS * self.scale))
        at = rows[(np.isfinite(step + value) & (np.abs(doubt) <= 1024 * step))[rows]]
        point, value, scale = point[at], value[at], self.scale[at]
        proof = conjugate_bound(
            self.convex.take(at), s[at], point, scale, slopes.take(at), step[at]
        )
        move = _TIGHT * (np.abs(point) + _TIGHT * scale)
        rise = np.maximum(*(self.function(point + each, at) for each in (-move, move))) - value
        found[:, at] = proof
        tight[at] = proof.bound - proof.attained <= rise + _TIGHT * np.abs(value)
        if len(loose := rows[~tight[rows]]):
            found[:, loose] = self._search(loose, s, slopes, near)
        return Supremum(*found[:, rows])

    def _maximum(self, s: Array, near: Array) -> tuple[Array, Array, Array] | None:
        """A guess at the p with l'(p) = s, 1 / l'' there, and how far off the guess may be."""
        if not self.smooth:
            return None
        point = near
        for _ in range(_NEWTON_STEPS):
            v, curvature = self.dual_and_curvature(point)
            move = (s + v) / curvature
            point = point + move
        return point, 1 / curvature, move

    def _search(self, rows: Index, s: Array, slopes: Interval, near: Array) -> Supremum:
        near, inside = near[rows], self.inside[rows]
        start = np.where(self.function(near, rows) <= self.function(inside, rows), near, inside)
        convex, scale = self.convex.take(rows), self.scale[rows]
        return conjugate_bound(convex, s[rows], start, scale, slopes.take(rows))

    def conjugate(self, v: Array, slopes: Interval, near: Array) -> tuple[Array, Array]:
        """A bound on the conjugate over the slopes, and its value at -v as computed."""
        # At the slope 0 it is minus the floor, which may have been proved already.
        bound, value = -np.array(self.convex.least), -self._lowest_value
        rows = np.flatnonzero(slopes.is_not_zero() | (bound == np.inf))
        bound[rows], value[rows], _ = self._supremum(rows, -v, slopes, near)
        if len(rows := self._affine):  # the conjugate at the one slope is -l(0)
            zero = np.zeros(len(rows))
            with np.errstate(all="ignore"):
                noise = self.convex.noise(zero, rows, self.scale[rows])
                bound[rows] = -self.convex.within(zero, rows, noise).lower
            value[rows] = -self.function(zero, rows)
        return bound, value

    def enclose(self, p: Ball) -> Ball:
        """By convexity the greatest value is at an end. The least is on a chord from one end
        through the middle, continued to the other."""
        noise = self.convex.noise(p.value, self.rows, self.scale)
        left, right = p.lower, p.upper
        found = self.convex.within(
            np.concatenate([left, p.value, right]), np.tile(self.rows, 3), np.tile(noise, 3)
        )
        lower, upper = (end.reshape(3, -1) for end in found)
        greatest = np.maximum(upper[0], upper[2])
        arms = np.array([p.value - left, right - p.value])
        ratio = np.where(arms.any(axis=0), arms.max(axis=0) / arms.min(axis=0), 0)
        value, floor = self.value(p.value), 0.0 if self.floor is None else self.floor
        below = np.abs(value - lower[1]) + ratio * np.abs(greatest - lower[1])
        height = value - floor
        return known(height, np.maximum(greatest - value, below) + U * np.abs(height))

    def enclose_phi(self, v: Ball, near: Array) -> Ball:
        least, middle, greatest = (
            np.clip(each, self.low, self.high) for each in (v.lower, v.value, v.upper)
        )
        bound, value = self.conjugate(middle, Interval(-greatest, -least), near)
        height = value + (0.0 if self.floor is None else self.floor)
        return known(height, np.abs(bound - value) + U * np.abs(height))

    def caveats(self, p: Array) -> tuple[str, ...]:
        step = _NEAR_EDGE * (self.unit + np.abs(p - self.lowest))
        points, rows = np.concatenate([p - step, p + step]), np.tile(self.rows, 2)
        outside = self.function(points, rows) == np.inf
        return self.convex.restrictions(points[outside], rows[outside]) if outside.any() else ()

    def never_least(self) -> bool:
        """A loss such as exp(p) meets its floor by rounding alone, and is all but there long
        before. One that really meets it, as a power of degree 10 or less, is not."""
        floor = self._lowest_value
        height = self.value(self.inside) - floor

        def on_floor(p: Array, rows: Index) -> Array:
            return np.where(self.function(p, rows) <= floor, 0.0, np.inf)

        met = domain_edge(on_floor, self._least_at, self.inside, self.rows)[0]
        before = self.value(met + (self.inside - met) / 16) - floor
        noise = EPS * np.abs(floor)
        return bool((before + noise < 2.0**-44 * height).any())

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of(self)

    def _step(self, p: Array, share: float) -> Array:
        """A power of two, so that p plus or minus it is exact or nearly so."""
        bits = (share * (self.unit + 2.0**-12 * np.abs(p))).view(np.int64)
        return ((bits + _FRACTION) & ~_FRACTION).view(float)

    def kink_width(self, p: Array) -> Array:
        """How near to p a kink must be for `tangent` and `curvature` to see it."""
        return self._step(p, _NARROW)

    def tangent(self, p: Array, rows: Index, share: float = _NARROW) -> tuple[Array, Array]:
        """l(p) and l'(p), which is infinite beyond the domain and steep across a kink."""
        step, size = self._step(p, share), len(p)
        both = self.function(np.concatenate([p - step, p + step]), np.concatenate([rows, rows]))
        left, right = both[:size], both[size:]
        with np.errstate(invalid="ignore", over="ignore"):
            value, slope = (left + right) / 2, (right - left) / (2 * step)
        if (lost := np.isnan(slope)).any():
            slope = np.where(lost, np.where(p > self.inside[rows], np.inf, -np.inf), slope)
        return value, slope

    def slope_error(self, p: Array, value: Array, slope: Array) -> Array:
        """The rounding error in the slope of a `tangent`."""
        with np.errstate(invalid="ignore", over="ignore"):
            sizes = np.abs(value) + np.abs(slope) * (np.abs(p) + self.unit)
            return 2 * EPS * sizes / self.kink_width(p)

    def dual(self, p: Array, terms: Index | slice = ALL) -> Array:
        return -self.tangent(p, self.rows[terms], _SMOOTH if self.smooth else _NARROW)[1]

    def curvature(self, p: Array) -> Array:
        """l''(p); huge on a kink or an edge of the domain, and unmoved by one nearby."""
        centre, narrow = self.value(p), 1.5 * self.kink_width(p)
        noise = (
            16
            * EPS
            * (np.abs(centre) + np.abs(self.tangent(p, self.rows)[1]) * (np.abs(p) + self.unit))
        )
        result = np.zeros(len(p))
        with np.errstate(invalid="ignore", over="ignore"):
            for share in _WIDE[::-1]:  # the narrowest that rises above the noise prevails
                wide = self._step(p, share)
                sides = [
                    centre - 2 * self.value(p + h) + self.value(p + 2 * h) for h in (-wide, wide)
                ]
                gentle = np.fmin(*sides)
                result = np.where(
                    (gentle > 8 * noise) & (gentle < np.inf), gentle / wide**2, result
                )
            sharp = self.value(p - narrow) - 2 * centre + self.value(p + narrow)
            result = np.where(sharp <= 64 * noise, result, sharp / narrow**2)
        return np.where(np.isfinite(sharp), result, np.inf)

    def dual_and_curvature(self, p: Array) -> tuple[Array, Array]:
        if not self.smooth:
            return self.dual(p), self.curvature(p)
        (mean, slope), value = self.tangent(p, self.rows, _SMOOTH), self.value(p)
        with np.errstate(invalid="ignore", over="ignore"):
            rise, noise = mean - value, EPS * (np.abs(value) + np.abs(slope * p))
            return -slope, np.where(rise > 2 * noise, 2 * rise / self._step(p, _SMOOTH) ** 2, 0)
