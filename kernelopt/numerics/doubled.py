"""Arrays in double-double arithmetic, which has about 31 digits; and sums that lose none."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.lazy import exact
from kernelopt.numerics.ball import TINY, Ball, U

#: What stands for U here: every operation errs by less than this, relatively, and every function
#: by less than 8 times this. It is 1024 U^2, which leaves room for exp(x) to magnify the rounding
#: of its reduced argument up to |x| = 745. A cosine's error is absolute.
DOUBLED_U = 2.0**-96

_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436026")
_PI = Fraction("3.14159265358979323846264338327950288419716939937511")


def _parts(number: Fraction) -> tuple[float, float]:
    return float(number), float(number - Fraction(float(number)))


#: For exp up to log(2) / 32, and for the sine up to pi / 2, the first term that is left out is
#: below U^2 of the sum.
_EXP_SERIES = np.array([_parts(Fraction(1, math.factorial(n))) for n in range(14, 0, -1)])
_SINE_SERIES = np.array(
    [_parts(Fraction((-1) ** n, math.factorial(2 * n + 1))) for n in range(17, -1, -1)]
)


@dataclass(frozen=True, eq=False, slots=True)
class Doubled:
    """The exact sum of `high` and a `low` that is at most half an ulp of it."""

    high: Any
    low: Any = 0.0

    __array_ufunc__ = None  # so that an array on the left leaves the operation to this class

    def _combined(self, operation: int, other: Any) -> "Doubled":
        other = other if isinstance(other, Doubled) else Doubled(other)
        parts = np.empty((4, *np.broadcast_shapes(np.shape(self.high), np.shape(other.high))))
        parts[0], parts[1], parts[2], parts[3] = self.high, self.low, other.high, other.low
        exact.combine(operation, *parts.reshape(4, -1))
        return Doubled(parts[0], parts[1])

    def __add__(self, other: Any) -> "Doubled":
        return self._combined(exact.ADD, other)

    def __mul__(self, other: Any) -> "Doubled":
        return self._combined(exact.MULTIPLY, other)

    def __truediv__(self, other: Any) -> "Doubled":
        return self._combined(exact.DIVIDE, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Doubled":
        return Doubled(-self.high, -self.low)

    def __sub__(self, other: Any) -> "Doubled":
        return self + -other

    def __pow__(self, exponent: int) -> "Doubled":
        if exponent == 0:
            return Doubled(np.ones_like(self.high), np.zeros_like(self.high))
        half = (self * self) ** (exponent // 2) if exponent > 1 else Doubled(1.0)
        return half * self if exponent % 2 else half

    def map(self, function: Any) -> "Doubled":
        """A function that only selects or rearranges entries, applied to both parts."""
        return Doubled(function(self.high), function(np.broadcast_to(self.low, self.high.shape)))

    def ball(self, error: Any = 0.0) -> Ball:
        """The ball about `high` that holds whatever is within `error` of this."""
        return Ball(self.high, abs(self.low) + error)

    def _polynomial(self, coefficients: Array) -> "Doubled":
        parts = np.zeros((4, *np.shape(self.high)))
        parts[0], parts[1] = self.high, self.low
        exact.horner(coefficients, *parts.reshape(4, -1))
        return Doubled(parts[2], parts[3])

    def sqrt(self) -> "Doubled":
        """One Newton step from the float64 root doubles its digits."""
        root = Doubled(np.sqrt(self.high))
        return root + (self - root * root) / np.where(root.high > 0, 2 * root.high, 1.0)

    def _reduced_exp(self) -> tuple[Array, "Doubled"]:
        """k and m with exp(x) = 2^k (1 + m)."""
        parts = np.zeros((5, *np.shape(self.high)))
        parts[1] = np.clip(self.high, -800, 800)
        parts[2] = np.where(np.abs(self.high) < 800, self.low, 0.0)
        parts[0] = np.rint(parts[1] / math.log(2))
        exact.reduced_exp(_EXP_SERIES, _parts(-_LOG_2), *parts.reshape(5, -1))
        return np.nan_to_num(parts[0]).astype(np.int32), Doubled(parts[3], parts[4])

    def exp(self) -> "Doubled":
        k, m = self._reduced_exp()
        return (m + 1.0).map(lambda part: np.ldexp(part, k))

    def log1p(self) -> "Doubled":
        """For x >= 0 and y near the answer: y + log(1 + d), with d = (1 + x) / exp(y) - 1."""
        y = np.log1p(self.high)
        k, m = Doubled(y)._reduced_exp()
        power = np.ldexp(1.0, k)
        grown = m * power + (Doubled(power) - 1.0)  # exp(y) - 1, with no cancellation near 0
        d = (self - grown) / (grown + 1.0)
        return d - d * d * 0.5 + y

    def cos_turns(self) -> "Doubled":
        """cos(2 pi x) = sin(2 pi (1/4 - |x - k|)), for the whole number k nearest to x."""
        rest = self - np.rint(self.high)
        rest = rest - np.rint(rest.high)
        angle = (rest * -np.sign(rest.high) + 0.25) * Doubled(*_parts(2 * _PI))
        return (angle * angle)._polynomial(_SINE_SERIES) * angle


def pairs(pairing: int, X: Doubled, Z: Doubled) -> Doubled:
    """The sum over the columns of one of `compiled.exact`'s terms, for each row of X and of Z."""
    left, right = np.empty((2, *X.high.shape)), np.empty((2, *Z.high.T.shape))
    left[0], left[1], right[0], right[1] = X.high, X.low, Z.high.T, np.transpose(Z.low)
    high, low = np.zeros((2, len(X.high), len(Z.high)))
    exact.pair(pairing, left, right, high, low)
    return Doubled(high, low)


def compensated_error(count: int) -> float:
    """The error of a compensated sum of `count` products, relative to the sum of their sizes.

    It is twice that of `compiled.exact._accumulate`, to cover products of two low parts.
    """
    return 2 * ((count + 2) * U) ** 2


def dot(x: Array, y: Array) -> Ball:
    """x'y, to within little more than its last digit whatever the length."""
    high, low, size = exact.dot(x, y)
    return Ball(np.float64(high), abs(low) + compensated_error(len(x)) * size + len(x) * TINY)


def weighted_rows(
    weights: Doubled, slack: Array, block: Callable[[slice], Any], width: int, step: int
) -> tuple[Doubled, Array]:
    """weights @ M, and a bound on its error for any weights within `slack` of these.

    `block(span)` gives up to `step` rows of M: dense, CSR or `Doubled`.
    """
    from kernelopt.compiled.rows import flatten

    count, sums = len(weights.high), np.zeros((3, width))
    slack = slack + compensated_error(3 * count) * np.abs(weights.high)
    for start in range(0, count, step):
        span = slice(start, start + step)
        matrix, high = block(span), np.array(weights.high[span])
        rows = np.arange(len(high))
        if isinstance(matrix, Doubled):
            exact.add_rows(flatten(matrix.low), rows, high, 0 * high, sums)
            matrix = matrix.high
        exact.add_rows(flatten(matrix), rows, high, slack[span], sums)
        if np.any(weights.low):
            exact.add_rows(flatten(matrix), rows, np.array(weights.low[span]), 0 * high, sums)
    return normalised(sums[0], sums[1]), sums[2] + TINY * np.count_nonzero(weights.high)


def normalised(x: Array, y: Array) -> Doubled:
    """x + y exactly (Knuth's two-sum)."""
    high = x + y
    added = high - x
    return Doubled(high, (x - (high - added)) + (y - added))


def exact_sum(*factors: Array) -> Fraction:
    """The sum of the products of up to three finite vectors, as a rational number."""
    digits, ones = np.zeros(exact.DIGITS, np.int64), np.ones(len(factors[0]))
    exact.add_product(*(*factors, ones, ones)[:3], digits)
    places = np.flatnonzero(digits).tolist()
    lowest = min([*places, exact.POINT])
    whole = sum(int(digits[k]) << exact.DIGIT_BITS * (k - lowest) for k in places)
    return Fraction(whole, 1 << exact.DIGIT_BITS * (exact.POINT - lowest))
