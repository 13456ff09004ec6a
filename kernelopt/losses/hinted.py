"""A loss that solvers see through its hints, while every bound still comes from its values."""

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.losses import hints
from kernelopt.losses.base import Loss
from kernelopt.losses.bound import Declared, spread
from kernelopt.losses.by_values import ValueLoss
from kernelopt.numerics.conjugate import DISTANT, HUGE, domain_edge


class HintedLoss(Declared, ValueLoss):
    """Make it only for a loss that has pieces or derivatives."""

    def __init__(self, loss: Loss, y: Array, plain: ValueLoss) -> None:
        super().__init__(plain.name, plain.convex, y, plain.base, plain.like)
        self.assumptions = plain.assumptions
        self.loss, self.y, self.pieces = loss, y, hints.pieces(loss, y)
        self.smooth = self.pieces is None or self.pieces.is_smooth

    def analyse(self, *, margins: bool) -> None:
        """Solvers keep to the proved range of v, which is a little narrower than the hinted one."""
        super().analyse(margins=margins)
        if self.pieces is not None:
            ends = np.array(self.pieces[:2])
            inner = np.clip(ends, np.minimum(self.low, 0), np.maximum(self.high, 0))
            low, high = np.where(np.isinf(ends), ends, inner)
            self.pieces = self.pieces._replace(low=low, high=high)

    def _derivatives(self, p: Array, terms: Index | slice) -> tuple[Array, Array]:
        found = hints.derivatives(self.loss, p, self.y[terms])
        assert found is not None
        return found

    def _smoothness(self) -> tuple[bool, bool]:
        return self.smooth, False

    def _maximum(self, s: Array, near: Array) -> tuple[Array, Array, Array] | None:
        if self.pieces is None:
            return super()._maximum(s, near)
        low, high, up, down, curvature_up, curvature_down = self.pieces
        inverse = np.where(s < 0, curvature_up, curvature_down)
        middle = (up - self.scale * (high == 0) + down + self.scale * (low == 0)) / 2
        return np.where(s == 0, middle, np.where(s < 0, up, down) + inverse * s), inverse, 0 * s

    def has_edge(self, rows: Index) -> bool:
        """Whether the domain of these rows ends, other than by overflow. No hint can say that."""
        far = np.outer([-DISTANT, DISTANT], self.scale[rows]).ravel()
        outside = self.function(far, rows := np.tile(rows, 2)) == np.inf
        rows = rows[outside]
        last, beyond = domain_edge(self.function, self.inside[rows], far[outside], rows)
        early = self.function(last, rows) < HUGE
        return bool(early.any()) and not self.convex.restrictions(beyond[early], rows[early])

    def fault(self, sample: Index) -> str | None:
        """How the hint contradicts the values: in its slope on any row, or else on the `sample`."""
        random, count = np.random.default_rng(0), len(self.rows)
        target, unit = self.columns[:, 0], spread(self.columns[:, 0])
        rows = np.resize(self.rows, max(count, 4 * len(sample)))
        reach = unit * 10 ** random.uniform(-2, 1, len(rows))
        trials = [self.inside[rows] - reach, self.inside[rows] + reach]
        trials += [target[rows] - 10 * unit, target[rows] + 10 * unit]
        if self.pieces is not None:
            low, high, up, down, *curvatures = self.pieces.take(rows)
            ordered = (low <= 0) & (high >= 0) & (up <= down) & (np.minimum(*curvatures) >= 0)
            unbounded = np.isinf([high, low]) & np.equal(curvatures, 0)
            if not ordered.all() or unbounded.any():
                return "its pieces are those of no finite convex function"
            trials[:2] = [knot + side * reach / 256 for knot in (up, down) for side in (-1, 1)]
        for p in trials:
            if (fault := self._wrong_slope(p, rows, unit)) is not None:
                return fault
        if self.pieces is not None:
            return None
        p = np.concatenate([each[sample] for each in trials])
        return self._wrong_curvature(p, np.tile(sample, 4), unit) or self._kink(sample, unit)

    def _wrong_slope(self, p: Array, rows: Index, unit: float) -> str | None:
        """A convex function lies above its tangents."""
        step = 2.0**-20 * unit + 2.0**-40 * np.abs(p)
        (v, curvature), value = self.dual_and_curvature(p, rows), self.function(p, rows)
        left, right = (self.function(p + each, rows) - value for each in (-step, step))
        excess = np.maximum(step * v - left, -step * v - right) - 1e-6 * np.abs(step * v)
        excess = np.where(curvature >= 0, excess - 64 * EPS * np.abs(value), np.inf)
        bad = np.flatnonzero((np.abs(value) < HUGE) & ~(excess <= 0))
        noise = self.convex.noise(p[bad], rows[bad], self.scale[rows[bad]])
        noise += 64 * EPS * (step[bad] + np.abs(p[bad] * v[bad]))
        if len(bad := bad[~(excess[bad] <= noise)]):
            i = bad[0]
            return (
                f"for y = {self.y[rows[i]]} and p = {p[i]:.6g} they give the slope {-v[i]:.6g} and "
                f"the curvature {curvature[i]:.6g}, where the values have the slope "
                f"{(right[i] - left[i]) / (2 * step[i]):.6g}"
            )
        return None

    def _wrong_curvature(self, p: Array, rows: Index, unit: float) -> str | None:
        step = 2.0**-30 * unit + 2.0**-40 * np.abs(p)
        v, curvature = self.dual_and_curvature(p, rows)
        sides = [(v - self.dual(p + each, rows)) / each for each in (-step, step)]
        error = np.abs(curvature - np.clip(curvature, np.minimum(*sides), np.maximum(*sides)))
        if len(bad := np.flatnonzero(error > 0.01 * curvature + 1e-4 * (np.abs(v) + 1) / unit)):
            i = bad[0]
            return (
                f"for y = {self.y[rows[i]]} and p = {p[i]:.6g} they give the curvature "
                f"{curvature[i]:.6g}, where their slope changes at the rate {sides[0][i]:.6g}"
            )
        return None

    def _kink(self, rows: Index, unit: float) -> str | None:
        """Bisects for where the slope passes a level, to see whether it jumps there."""
        reach = 4 * (unit + self.scale[rows])
        first, last = self.dual(-reach, rows), self.dual(reach, rows)
        level = first + (last - first) * np.linspace(0.01, 0.99, len(rows))

        def before(p: Array, at: Index) -> Array:
            return np.where(self.dual(p, at) > level, 0.0, np.inf)

        left, right = domain_edge(before, -reach, reach, rows)
        jumps = self.dual(left, rows) - self.dual(right, rows) > (first - last) / 64
        if jumps.any():
            return f"a loss with a kink, here at p = {left[jumps][0]:.6g}, has no derivatives"
        return None
