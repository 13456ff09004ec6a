"""How the rows of one matrix are packed and paired, for all the profiles that share the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.gram import tiles
from kernelopt.gram.curves import Curve
from kernelopt.kernels.hints import Profile, Shape

#: Expanding |x - z|^2 into norms and an inner product halves the work, but its error grows with
#: gamma |x|^2. It is used if at most a small share of the rows are beyond the first of these,
#: and none beyond the second. Only their own columns of K pay for such outliers.
_EXPANSION_LIMIT, _OUTLIER_LIMIT, _OUTLIER_SHARE = 200.0, 2000.0, 0.001
#: Share of non-zeros below which centres are paired through their non-zeros alone. For a distance,
#: a column's commonest value counts as zero, so standardised indicators are as sparse as raw ones.
_SPARSE_DENSITY = 0.25
#: The error of applying a shape, in units of U.
_SHAPE_ROUNDINGS = 24
_SAMPLE_ROWS, _MEDIAN_ROWS = 512, 32


@dataclass(frozen=True)
class _Plan:
    """The pairing at one precision; see `tiles.pack_centres`."""

    operation: int
    shift: Array
    scale: float
    norm_weight: float = 0.0
    multiplier: float = 1.0
    offset: float = 0.0


class Pairing:
    """A distance that some profiles share, or their t itself for an inner product.

    Attributes:
        start: Its first feature in a panel or a centre. Its last is `bias`.
        curves: For each profile whose shape is a function, that function on the range of the rows.
        cost: Roughly the multiply-adds for one entry.
    """

    def __init__(self, profiles: Sequence[Profile], X: Array, start: int) -> None:
        self.profile = profile = min(profiles, key=lambda each: each.gamma)
        self.path, self.start, self.bias = profile._path, start, start + X.shape[1]
        self.curves = [Curve(each, X) if callable(each.shape) else None for each in profiles]
        sample = X[:: max(1, len(X) // _SAMPLE_ROWS)]
        density = int(np.count_nonzero(sample)) / max(1, sample.size)
        self._origin = self._shift = np.zeros(X.shape[1])
        self._centre = sample.mean(axis=0) if len(X) else self._origin
        self.sparse = density < _SPARSE_DENSITY and profile.pairing == "dot"
        self._squares: Array | None = None
        # The square root in exp(-|x - z|) would magnify the expansion's error near zero.
        if profile.pairing == "sqeuclidean" and all(p.shape != Shape.MATERN_1 for p in profiles):
            pairs = zip(profiles, self.curves, strict=True)
            steepest = max(each.gamma * (curve.slope if curve else 1) for each, curve in pairs)
            self._expand(X, sample, steepest)
        if self.sparse:
            density = int(np.count_nonzero(sample != self._shift)) / max(1, sample.size)
        self._plans = {float32: self._plan(float32) for float32 in (False, True)}
        self.operation = self._plans[False].operation
        self.cost = X.shape[1] * (2 * density if self.sparse else 1)

    def _expand(self, X: Array, sample: Array, steepest: float) -> None:
        """Finds a point about which the squared distance can be expanded, if there is one."""
        few = sample[:: 1 + len(sample) // _MEDIAN_ROWS]
        median = np.sort(few, axis=0)[len(few) // 2] if len(few) else self._origin
        sparse = np.count_nonzero(sample != median) < _SPARSE_DENSITY * sample.size
        for shift in (median, self._centre) if sparse else (self._centre,):
            squares = tiles.squared_distances(X, shift)
            outliers = np.count_nonzero(steepest * squares > _EXPANSION_LIMIT)
            near = steepest * squares.max(initial=0) <= _OUTLIER_LIMIT
            if near and outliers <= _OUTLIER_SHARE * len(X):
                self.sparse, self._shift, self._squares = shift is median, shift, squares
                return

    def _plan(self, float32: bool) -> _Plan:
        profile, dot = self.profile, tiles.SPARSE_DOT if self.sparse else tiles.DOT
        if profile.pairing == "dot":
            multiplier = profile.gamma / self._scale**2
            return _Plan(dot, self._origin, self._scale, 0.0, multiplier, float(profile.offset))
        if self._squares is not None:
            return _Plan(dot, self._shift, self._scale, 1.0, -2.0)
        operation = tiles.SQUARED_DIFFERENCE if self._order == 2 else tiles.ABSOLUTE_DIFFERENCE
        return _Plan(operation, self._centre if float32 else self._origin, self._scale)

    @property
    def _order(self) -> int:
        return 1 if self.profile.pairing == "cityblock" else 2

    @property
    def _scale(self) -> float:
        """A power of two brings the data near the kernel's own scale with no rounding."""
        return 2.0 ** (math.frexp(self.profile.gamma)[1] // self._order)

    def factor(self, profile: Profile) -> float:
        """What the pairing is multiplied by to give this profile's t."""
        return 1.0 if profile.pairing == "dot" else profile.gamma / self._scale**self._order

    def roundings(self, profile: Profile) -> Array | float:
        """`Gram.roundings` of the profile against any row x, for each row z, in d columns.

        A power is of a sum that errs by (d + 4) U times the lengths. By differences, t errs by a
        relative (d + 4) U, and no shape has t |shape'(t)| above 1. When it is expanded about c,
        with m^2 = gamma |x - c|^2 and n^2 the same for z, the two norms, the sum and the rounded
        shift make t err by at most (2 d + 6) U (m + n)^2. As m <= n + sqrt(t), (m + n)^2 <=
        8 n^2 + 2 t; and no smooth shape has a slope above `power`. The series of `compiled.simd`
        add the rest.
        """
        width, power = self.bias - self.start, profile.power
        if callable(profile.shape):
            return math.inf
        if profile.shape == Shape.POWER:
            return power * (width + 6)
        if self._squares is not None:
            squares = profile.gamma * self._squares
            return (2 * width + 6) * (8 * power * squares + 2) + _SHAPE_ROUNDINGS + 4 * power
        return width + 4 + _SHAPE_ROUNDINGS + 4 * power

    def pack_panels(self, X: Array, rows: Index, float32: bool, panels: Array) -> None:
        plan = self._plans[float32]
        tiles.pack_panels(X, rows, plan.shift, plan.scale, plan.norm_weight, self.start, panels)

    def pack_centres(self, X: Array, rows: Index, float32: bool, centres: tiles.Centres) -> None:
        plan = self._plans[float32]
        terms = plan.shift, plan.scale, plan.norm_weight, plan.multiplier, plan.offset
        tiles.pack_centres(X, rows, *terms, self.start, self.sparse, centres)
