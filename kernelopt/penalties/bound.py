"""A penalty with its weight: h = lam * penalty, as solvers and the certificate use it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelopt.arrays import EPS, Array, Index
from kernelopt.errors import InputError
from kernelopt.numerics.conjugate import DISTANT, conjugate_bound, slope_range
from kernelopt.numerics.convexity import concave_triple
from kernelopt.parts import is_builtin, summands
from kernelopt.penalties.base import Penalty, RadialPenalty
from kernelopt.penalties.coefficients import CoefficientPenalty
from kernelopt.penalties.custom import CvxpyPenalty
from kernelopt.penalties.radial import NormBall, PowerLaw

_ONE_ROW = np.zeros(1, np.intp)
#: Relative half-width of the difference quotient for a custom penalty's slope.
_STEP = 2.0**-24


@dataclass(frozen=True)
class CoefficientCost:
    """h(a) = l1 |a|_1 + l2 |a|^2."""

    l1: float
    l2: float
    constant = 0.0
    assumptions = ()
    ridge = None

    @property
    def may_vanish(self) -> bool:
        """Whether it has a kink at zero, so that f = 0 is often exactly optimal."""
        return self.l1 > 0

    @property
    def limit(self) -> float:
        """The steepest slope in any coefficient, beyond which the conjugate is infinite."""
        return math.inf if self.l2 else self.l1

    def value(self, coef: Array) -> float:
        return self.l1 * float(np.abs(coef).sum()) + self.l2 * float(coef @ coef)

    def conjugate(self, pulls: Array) -> float:
        """h* at |K u| = `pulls`, none of which may exceed `limit`."""
        excess = np.maximum(pulls - self.l1, 0)
        return float(excess @ excess) / (4 * self.l2) if self.l2 else 0.0


class RadialCost:
    """h(r) = linear r + the sum of the weighted `curved` parts, for r <= radius; h(0) = 0.

    Attributes:
        constant: What was taken out to make h(0) = 0.
        limit: The steepest slope, beyond which the conjugate is infinite.
        ridge: The weight of r^2 if h is just that, and otherwise None.
    """

    def __init__(self, penalty: RadialPenalty, lam: float) -> None:
        self.linear, self.radius = 0.0, math.inf
        self.ridge: float | None = None
        self.curved: list[tuple[float, RadialPenalty]] = []
        self.constant = lam * summands(penalty).constant
        self.assumptions: tuple[str, ...] = ()
        self._functions: list[Callable[[Array], Array]] = []
        for weight, part in summands(penalty).terms:
            if isinstance(part, NormBall) and is_builtin(part):
                self.radius = min(self.radius, part.radius)
            elif _exponent(part) == 1:
                self.linear += lam * weight
            else:
                self._add_curved(lam * weight, part)
        self._powers = [(weight, _exponent(part)) for weight, part in self.curved]
        self._closed = all(p for _, p in self._powers)
        self.limit = math.inf if self.curved else self.linear
        if not self._closed:
            self.limit = float(slope_range(self._even, np.zeros(1), np.ones(1))[1][0])
            self.radius = min(self.radius, self._edge())
        if self.radius < math.inf:
            self.limit = math.inf
        elif {p for _, p in self._powers} == {2} and not self.linear:
            self.ridge = sum(weight for weight, _ in self.curved)

    def _add_curved(self, weight: float, part: RadialPenalty) -> None:
        function, constant = part.evaluator() if isinstance(part, CvxpyPenalty) else (part.value, 0)
        if not _exponent(part):
            function = _tested(part, function)
        if not is_builtin(part):
            self.assumptions += (f"the penalty {part!r} is convex, as tested on samples",)
        at_zero = float(function(np.zeros(1))[0])
        self.constant += weight * (constant + at_zero)
        self.curved.append((weight, part))
        self._functions.append(lambda r: weight * (function(r) - at_zero))

    def _even(self, r: Array, rows: Index) -> Array:
        """h(|r|), which is convex on the whole line."""
        r = np.abs(r)
        with np.errstate(over="ignore"):
            total = sum((function(r) for function in self._functions), self.linear * r)
        return np.where(r <= self.radius, total, np.inf)

    def _edge(self) -> float:
        """Where a custom penalty's domain ends."""
        inside, outside = 0.0, DISTANT
        if self.value(outside) < math.inf:
            return math.inf
        while outside - inside > EPS * outside and outside > 1 / DISTANT:
            middle = (inside + outside) / 2
            inside, outside = (
                (middle, outside) if self.value(middle) < math.inf else (inside, middle)
            )
        return inside

    @property
    def may_vanish(self) -> bool:
        """Whether it may have a kink at zero, so that f = 0 is often exactly optimal."""
        return self.linear > 0 or not self._closed

    def value(self, r: float) -> float:
        if self.ridge is not None:
            return self.ridge * r * r
        return float(self._even(np.array([r]), _ONE_ROW)[0])

    def slope(self, r: float) -> float:
        """h'(r), leaving the ball aside."""
        if self._closed:
            with np.errstate(over="ignore"):
                return self.linear + sum(w * p * float(np.power(r, p - 1)) for w, p in self._powers)
        upper = min(max(r * (1 + _STEP), _STEP**2), self.radius)
        lower = min(r, self.radius) * (1 - _STEP)
        return (self.value(upper) - self.value(lower)) / (upper - lower)

    def conjugate(self, z: float, near: float) -> float:
        """At least h*(z), for z <= limit; `near` is a guess at the maximising r."""
        excess = max(z - self.linear, 0.0)
        if self.ridge is not None:
            return z * z / (4 * self.ridge)
        if not self.curved:
            return self.radius * excess if self.radius < math.inf else 0.0
        if self._closed and len(self.curved) == 1 and self.radius == math.inf:
            weight, part = self.curved[0]
            with np.errstate(over="ignore"):
                return weight * np.asarray(part.conjugate(np.array([excess / weight]))).item()
        start = np.array([near if self.value(near) < math.inf else 0.0])
        return float(conjugate_bound(self._even, np.array([z]), start, np.ones(1)).bound[0])


def _exponent(part: RadialPenalty) -> float:
    """The p of a built-in r ** p, and 0 for any other penalty."""
    return part._exponent if isinstance(part, PowerLaw) and is_builtin(part) else 0.0


def _tested(part: RadialPenalty, value: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A custom penalty's values, once it has been seen to be convex and non-decreasing."""

    def function(r: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(np.asarray(value(r), dtype=float), r.shape)
        return np.where(np.isnan(values), np.inf, values)

    radii = np.r_[0, np.geomspace(1e-12, 1e6, 73)]
    values = function(radii)
    if not np.isfinite(values[0]) or values.min() < values[0] - 4 * EPS * abs(values[0]):
        lowest = np.argmin(values)
        raise InputError(
            f"The penalty {part!r} is decreasing: it is {values[0]:.6g} at r = 0 and "
            f"{values[lowest]:.6g} at r = {radii[lowest]:.3g}. A penalty must be finite at 0 and "
            "non-decreasing in the norm, or the optimum is no combination of kernels."
        )
    if not isinstance(part, CvxpyPenalty):
        rows, scales = np.zeros(3, np.intp), np.array([0.01, 1.0, 100.0])
        found = concave_triple(lambda r, _: function(np.abs(r)), rows, np.zeros(3), scales)
        if found is not None:
            raise InputError(
                f"The penalty {part!r} is not convex: its value at r = {abs(found[2]):.6g} lies "
                "above a chord. Only a convex function of the norm has a certificate."
            )
    return function


def weigh(penalty: Penalty, lam: float) -> RadialCost | CoefficientCost:
    if isinstance(penalty, CoefficientPenalty):
        return CoefficientCost(lam * penalty.l1_ratio, lam * (1 - penalty.l1_ratio))
    if not isinstance(penalty, RadialPenalty):
        raise InputError(f"{penalty!r} defines no penalty. Subclass penalties.RadialPenalty.")
    return RadialCost(penalty, lam)
