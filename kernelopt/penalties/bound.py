"""A penalty with its weight: h = lam * penalty, as solvers and the certificate use it.

lam may come from C and a sum of weights, so every bound here holds for any lam within 8 U of it.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_plain, summands
from kernelopt.base.validation import number
from kernelopt.numerics.ball import FUNCTION_ERROR, TINY, Ball, U
from kernelopt.numerics.conjugate import DISTANT, conjugate_bound, domain_edge, slope_range
from kernelopt.numerics.functions import Convex, weighted_sum
from kernelopt.numerics.intervals import Interval, known
from kernelopt.penalties.base import Penalty, RadialPenalty
from kernelopt.penalties.binding import evaluation, exponent, power
from kernelopt.penalties.coefficients import CoefficientPenalty
from kernelopt.penalties.radial import NormBall

_ONE_ROW = np.zeros(1, np.intp)
#: Relative half-width of the difference quotient for a custom penalty's slope.
_STEP = 2.0**-24
#: The relative error of lam times a weight that may itself be rounded.
WEIGHT_ERROR = 10 * U
#: An edge of the domain may bind if it is within this share of the norm.
_NEAR_EDGE = 1e-2


def _total(terms: Array) -> float:
    """The sum of terms that are not negative, with one rounding."""
    try:
        return math.fsum(terms[terms != 0].tolist())
    except OverflowError:
        return math.inf


@dataclass(frozen=True)
class CoefficientCost:
    """h(a) = l1 |a|_1 + l2 |a|^2."""

    l1: float
    l2: float
    constant = 0.0
    base = Ball(0.0)
    assumptions = ()
    ridge = None
    radial = False

    @property
    def may_vanish(self) -> bool:
        """Whether it has a kink at zero, so that f = 0 is often exactly optimal."""
        return self.l1 > 0

    @property
    def limit(self) -> float:
        """At most the steepest slope in a coefficient, beyond which the conjugate is infinite."""
        return math.inf if self.l2 else self._least_l1

    @property
    def _least_l1(self) -> float:
        return self.l1 * (1 - WEIGHT_ERROR - 2 * U)

    def value(self, coef: Array) -> float:
        return self.l1 * float(np.abs(coef).sum()) + self.l2 * float(coef @ coef)

    def conjugate(self, slopes: Array) -> float:
        """h* at |K u| = `slopes`, none of which may exceed `limit`."""
        excess = np.maximum(slopes - self.l1, 0)
        return float(excess @ excess) / (4 * self.l2) if self.l2 else 0.0

    def enclose(self, coef: Array) -> Ball:
        """Each term (l1 + l2 |a|) |a| takes three roundings, and their sum one."""
        sizes = np.abs(coef[coef != 0])
        value = _total((self.l1 + self.l2 * sizes) * sizes)
        return known(value, (WEIGHT_ERROR + 4 * U) * value + TINY * len(sizes))

    def enclose_conjugate(self, slopes: Ball) -> Ball:
        """Its upper end is at least h*, which rises with the slopes and falls with l1 and l2."""
        if not self.l2:
            return Ball(0.0)
        excess = np.maximum(slopes.upper - self._least_l1, 0)
        greatest = _total(excess / (4 * self.l2) * excess)  # five roundings in all
        value = np.fmin(self.conjugate(slopes.value), greatest)
        underflow = TINY * np.count_nonzero(excess)
        return known(value, greatest - value + (WEIGHT_ERROR + 5 * U) * greatest + underflow)

    def caveats(self, r: float) -> tuple[str, ...]:
        return ()


class RadialCost:
    """h(r) = linear r + the sum of the weighted `curved` parts, for r <= radius; h(0) = 0.

    Attributes:
        constant: What was taken out to make h(0) = 0.
        base: The same, with its rounding.
        limit: At most the steepest slope, beyond which the conjugate is infinite.
        ridge: The weight of r^2 if h is just that, and otherwise None.
        radial: Whether h is a function of the norm, and so needs a PSD kernel.
    """

    radial = True

    def __init__(self, penalty: RadialPenalty, lam: float) -> None:
        total = summands(penalty)
        self.linear, self.radius = 0.0, math.inf
        self.ridge: float | None = None
        self.curved: list[tuple[float, RadialPenalty]] = []
        self.assumptions: tuple[str, ...] = ()
        self._terms: list[tuple[float, Convex]] = []
        #: The relative error of `linear`, of `ridge` and of each part's weight.
        self._doubt = WEIGHT_ERROR + (len(total.terms) - 1) * U
        constant = Ball(total.constant)
        for weight, part in total.terms:
            if is_plain(part, NormBall):
                self.radius = min(self.radius, part.radius)
            elif exponent(part) == 1:
                self.linear += lam * weight
                self._terms.append((lam * weight, power(1.0)))
            elif exponent(part):
                self.curved.append((lam * weight, part))
                self._terms.append((lam * weight, power(exponent(part))))
            else:
                custom = evaluation(part)
                self.curved.append((lam * weight, part))
                self._terms.append((lam * weight, custom.function))
                self.assumptions += custom.assumptions(f"the penalty {part!r}")
                constant += custom.constant * weight
        if constant.value or constant.error:
            constant *= Ball(lam, WEIGHT_ERROR * lam)
        self.base = Ball(float(constant.value), float(constant.error))
        self.constant: float = self.base.value
        self._powers = [(weight, exponent(part)) for weight, part in self.curved]
        self._closed = all(p for _, p in self._powers)
        self._ball = self.radius
        self.limit = math.inf
        if not self._closed:
            self._find_ends()
        elif self.radius == math.inf and not self.curved:
            self.limit = self._least_linear
        elif self.radius == math.inf and {p for _, p in self._powers} == {2} and not self.linear:
            self.ridge = sum(weight for weight, _ in self.curved)

    @property
    def _least_linear(self) -> float:
        return self.linear * (1 - self._doubt - 2 * U)

    @cached_property
    def _even(self) -> Convex:
        """h(|r|), which is convex on the whole line. Only the exact `_ball` is imposed on it."""
        inner = weighted_sum(self._terms, self._doubt)

        def value(r: Array, rows: Index) -> Array:
            return np.where(np.abs(r) <= self._ball, inner.value(np.abs(r), rows), np.inf)

        def bounds(r: Array, rows: Index) -> Interval:
            inside = np.abs(r) <= self._ball
            lower, upper = inner.bounds(np.abs(r), rows)
            return Interval(np.where(inside, lower, np.inf), np.where(inside, upper, np.inf))

        def restrictions(r: Array, rows: Index) -> tuple[str, ...]:
            return inner.restrictions(np.minimum(np.abs(r), self._ball), rows)

        return replace(inner, value=value, bounds=bounds, restrictions=restrictions)

    def _find_ends(self) -> None:
        """A custom penalty's steepest slope, and where its domain ends."""
        zero, far = np.zeros(1), np.array([DISTANT])
        if self.value(DISTANT) == math.inf:
            self.radius = float(domain_edge(self._even.value, zero, far, _ONE_ROW)[0][0])
        if self.radius < self._ball or self._ball == math.inf:
            self.limit = max(float(slope_range(self._even, zero, np.ones(1))[1][0]), 0.0)

    @property
    def may_vanish(self) -> bool:
        """Whether it may have a kink at zero, so that f = 0 is often exactly optimal."""
        return self.linear > 0 or not self._closed

    @property
    def is_nothing(self) -> bool:
        """Whether it is a constant."""
        return not (self.linear or self.curved) and self.radius == math.inf

    def divide(self, square: Ball, r: float) -> Ball:
        """As for `SeparateCosts`."""
        return square

    def each(self, square: Ball) -> list[tuple["RadialCost", Ball]]:
        """As for `SeparateCosts`."""
        return [(self, square)]

    def eased(self, share: float) -> "RadialCost":
        """For solvers: a little inside the ball, and inside the conjugate's domain."""
        eased = copy.copy(self)
        eased.radius, eased.linear = (1 - share) * self.radius, (1 - share) * self.linear
        return eased

    def value(self, r: float) -> float:
        if self.ridge is not None:
            return self.ridge * r * r
        return float(self._even.value(np.array([r]), _ONE_ROW)[0])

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
        if self.ridge is not None:
            return z * z / (4 * self.ridge)
        with np.errstate(all="ignore"):
            return float(self._conjugate(z, near).upper)

    def enclose(self, square: Ball) -> Ball:
        """h(sqrt(s)), for every s of the ball that lies between 0 and radius^2. It rises with s."""
        if self._closed and square.value == square.error == 0:
            return Ball(0.0)
        if self.ridge is not None:
            value = self.ridge * max(square.value, 0.0)
            return known(value, self.ridge * square.error + (self._doubt + U) * value + TINY)
        roots = np.sqrt(np.maximum([square.lower, square.value, square.upper], 0.0))
        radii = np.minimum(roots * [1 - 2 * U, 1, 1 + 4 * U], self.radius)
        rows = np.zeros(3, np.intp)
        found = self._even.within(radii, rows, self._even.noise(radii, rows, np.ones(3)))
        lower, upper = (np.broadcast_to(end, 3) for end in found)
        return Interval(lower[0], upper[2]).around(self.value(radii[1]))

    def enclose_conjugate(self, square: Ball, near: float) -> Ball:
        """Its upper end is at least h*(sqrt(s)), for every s of the ball up to limit^2."""
        if self._closed and square.value == square.error == 0:
            return Ball(0.0)
        if self.ridge is not None:
            value = max(square.value, 0.0) / (4 * self.ridge)
            return known(value, square.error / (4 * self.ridge) + (self._doubt + U) * value + TINY)
        z = np.sqrt(max(square.upper, 0.0)) * (1 + 4 * U)
        return self._conjugate(min(z, self.limit), near)

    def _conjugate(self, z: float, near: float) -> Ball:
        """The conjugate rises with z and falls with each weight. A linear term shifts it."""
        excess = max(z - self._least_linear, 0.0)
        if self._closed and excess == 0:
            return Ball(0.0)
        if not self.curved:
            value = self.radius * excess if self.radius < math.inf else 0.0
            return known(value, 2 * U * value + TINY)
        if self._closed and len(self.curved) == 1 and self.radius == math.inf:
            # w (p - 1) (excess / (w p))^q with q = p / (p - 1). The base is rounded up, and the
            # two roundings of q move the power x by 2 U |x log x|.
            weight, p = self._powers[0]
            base = np.float64(excess) / weight / p * (1 + self._doubt + 6 * U)
            raised, factor = base ** (p / (p - 1)), weight * (p - 1)
            share = FUNCTION_ERROR + self._doubt + (3 + 2 * abs(np.log(raised + TINY))) * U
            return known(factor * raised, factor * (share * raised + TINY) + TINY)
        start = np.array([near if self.value(near) < math.inf else 0.0])
        found = conjugate_bound(self._even, np.array([z]), start, np.ones(1))
        return known(found.attained[0], abs(found.bound[0] - found.attained[0]))

    def caveats(self, r: float) -> tuple[str, ...]:
        """Limits on the domain that the user did not write, if this norm is near one."""
        if self._closed or self.value(beyond := r * (1 + _NEAR_EDGE) + _STEP) < math.inf:
            return ()
        return self._even.restrictions(np.array([beyond]), _ONE_ROW)


def weigh(penalty: Penalty, lam: float) -> RadialCost | CoefficientCost:
    if isinstance(penalty, CoefficientPenalty):
        for method in ("value", "expression", "conjugate"):
            if hasattr(penalty, method):
                raise InputError(
                    f"{type(penalty).__name__} defines `{method}`, but a penalty on the "
                    "coefficients is solved from `l1_ratio` alone, so that would be ignored. Use "
                    "ElasticNet(l1_ratio) and lam, or subclass penalties.RadialPenalty."
                )
        ratio = number("l1_ratio", penalty.l1_ratio, at_least=0, at_most=1)
        return CoefficientCost(lam * ratio, lam * (1 - ratio))
    if not isinstance(penalty, RadialPenalty):
        raise InputError(f"{penalty!r} defines no penalty. Subclass penalties.RadialPenalty.")
    return RadialCost(penalty, lam)
