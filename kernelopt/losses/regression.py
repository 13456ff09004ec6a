"""Losses for real targets, most of them functions of the residual e = y - p."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp, special
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.losses.base import ClosedForm, Formulas, Pieces, Piecewise, piecewise
from kernelopt.numerics.ball import FUNCTION_ERROR, TINY, Ball, U
from kernelopt.numerics.intervals import known

_UNIT = r"-1 \le v \le 1"


class _Residual(Piecewise):
    _residual = True


@dataclass(frozen=True)
class Squared(_Residual):
    """(y - p) ** 2: kernel ridge regression."""

    _formulas = Formulas("(y - p)^2", "-v y + v^2 / 4")

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.square(y - p)

    def __pieces__(self, y: Array) -> Pieces:
        return piecewise(flat=(y, y), curvatures=(2, 2))


@dataclass(frozen=True)
class Absolute(_Residual):
    """|y - p|: median regression."""

    _formulas = Formulas("|y - p|", "-v y", _UNIT)

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.abs(y - p)

    def __pieces__(self, y: Array) -> Pieces:
        return piecewise(flat=(y, y), slopes=(-1, 1))


@dataclass(frozen=True)
class _Insensitive(_Residual):
    epsilon: float = 0.1

    def __post_init__(self) -> None:
        set_fields(self, epsilon=number("epsilon", self.epsilon, at_least=0))

    def _enclose(self, p: Ball, y: Array) -> Ball:
        """Epsilon can cancel y - p, so the rounding of that difference is charged to p."""
        moved = U * (np.abs(y - p.value) + p.error)
        return super()._enclose(Ball(p.value, p.error + moved), y)


@dataclass(frozen=True)
class EpsilonInsensitive(_Insensitive):
    """max(0, |y - p| - epsilon): support vector regression."""

    _formulas = Formulas(r"\max(0, |y - p| - \epsilon)", r"-v y + \epsilon |v|", _UNIT)

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.pos(ops.abs(y - p) - self.epsilon)

    def __pieces__(self, y: Array) -> Pieces:
        return piecewise(flat=(y - self.epsilon, y + self.epsilon), slopes=(-1, 1))


@dataclass(frozen=True)
class SquaredEpsilonInsensitive(_Insensitive):
    """max(0, |y - p| - epsilon) ** 2."""

    _formulas = Formulas(r"\max(0, |y - p| - \epsilon)^2", r"-v y + \epsilon |v| + v^2 / 4")

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.square(ops.pos(ops.abs(y - p) - self.epsilon))

    def __pieces__(self, y: Array) -> Pieces:
        return piecewise(flat=(y - self.epsilon, y + self.epsilon), curvatures=(2, 2))


@dataclass(frozen=True)
class Huber(_Residual):
    """With e = |y - p|: e^2 / 2 up to e = delta, and delta (e - delta / 2) beyond."""

    delta: float = 1.0
    _formulas = Formulas(
        r"\mathrm{huber}_{\delta}(y - p)", "-v y + v^2 / 2", r"-\delta \le v \le \delta"
    )

    def __post_init__(self) -> None:
        set_fields(self, delta=number("delta", self.delta, above=0))

    def value(self, p: Array, y: Array) -> Array:
        error = np.abs(y - p)
        curved = np.minimum(error, self.delta)
        return curved * (error - curved / 2)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.huber(y - p, self.delta) / 2

    def __pieces__(self, y: Array) -> Pieces:
        return piecewise(flat=(y, y), slopes=(-self.delta, self.delta), curvatures=(1, 1))


@dataclass(frozen=True)
class _Asymmetric(_Residual):
    tau: float = 0.5

    def __post_init__(self) -> None:
        set_fields(self, tau=number("tau", self.tau, above=0, below=1))


@dataclass(frozen=True)
class Pinball(_Asymmetric):
    """max(tau e, (tau - 1) e), with e = y - p: regression on the quantile tau."""

    _formulas = Formulas(
        r"\max(\tau (y - p), (\tau - 1) (y - p))", "-v y", r"\tau - 1 \le v \le \tau"
    )

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.maximum(self.tau * (y - p), (self.tau - 1) * (y - p))

    def __pieces__(self, y: Array) -> Pieces:
        low = self.tau - 1
        if low + 1 < self.tau:  # this sum is exact, so `low` was rounded out of the domain
            low = math.nextafter(low, 0)
        return piecewise(flat=(y, y), slopes=(-self.tau, -low))


@dataclass(frozen=True)
class Expectile(_Asymmetric):
    """tau e^2 where e = y - p is positive, and (1 - tau) e^2 elsewhere."""

    _formulas = Formulas(
        r"\tau \max(0, y - p)^2 + (1 - \tau) \max(0, p - y)^2",
        r"-v y + \max(0, v)^2 / (4 \tau) + \max(0, -v)^2 / (4 (1 - \tau))",
    )

    def value(self, p: Array, y: Array) -> Array:
        return np.where(y > p, self.tau, 1 - self.tau) * (y - p) ** 2

    def expression(self, p: Any, y: Array) -> Any:
        return self.tau * cp.square(cp.pos(y - p)) + (1 - self.tau) * cp.square(cp.pos(p - y))

    def __pieces__(self, y: Array) -> Pieces:
        return piecewise(flat=(y, y), curvatures=(2 * self.tau, 2 * (1 - self.tau)))


@dataclass(frozen=True)
class LogCosh(ClosedForm):
    """log(cosh(y - p))."""

    _residual = True
    _formulas = Formulas(
        r"\log \cosh(y - p)", r"-v y + ((1 + v) \log(1 + v) + (1 - v) \log(1 - v)) / 2", _UNIT
    )
    _accuracy = 3 * FUNCTION_ERROR + 6 * U  # sinh twice over, log1p, and y - p twice over

    def value(self, p: Array, y: Array) -> Array:
        error = np.abs(y - p)
        near = np.minimum(error, 20.0)  # the loss is linear to rounding beyond this
        return np.log1p(2 * np.sinh(near / 2) ** 2) + (error - near)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.logistic(2 * (y - p)) - (y - p) - np.log(2)

    def conjugate(self, s: Array, y: Array) -> Array:
        small = np.clip(s, -0.5, 0.5)  # where the second form cancels
        near = small * np.arctanh(small) + np.log1p(-small * small) / 2
        far = (special.xlog1py(1 + s, s) + special.xlog1py(1 - s, -s)) / 2
        return s * y + np.where(s == small, near, far)

    def _enclose_conjugate(self, s: Array, y: Array) -> Ball:
        """Each form's terms come to 2 s^2 at most, with one function and four roundings each."""
        error = (FUNCTION_ERROR + 4 * U) * 2 * s * s + 2 * U * np.abs(s * y)
        return Ball(self.conjugate(s, y), error)

    def conjugate_domain(self, y: Array) -> tuple[float, float]:
        return -1.0, 1.0

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        return cp.multiply(y, s) - (cp.entr(1 + s) + cp.entr(1 - s)) / 2

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array]:
        slope = np.tanh(p - y)
        return slope, 1 - slope**2


@dataclass(frozen=True)
class Poisson(ClosedForm):
    """exp(p) - y p: counts or rates y >= 0, with a log link. Predictions are exp(p)."""

    _formulas = Formulas(r"\exp(p) - y p", r"(y - v) \log(y - v) - (y - v)", r"v \le y")

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.exp(p) - ops.multiply(y, p)

    def conjugate(self, s: Array, y: Array) -> Array:
        return special.xlogy(y + s, y + s) - (y + s)

    def conjugate_domain(self, y: Array) -> tuple[Array, float]:
        return -y, np.inf

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        return -cp.entr(y + s) - (y + s)

    def predict(self, p: Array) -> Array:
        return np.exp(p)

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array]:
        mean = np.exp(p)
        return mean - y, mean

    def _floor(self, y: Array) -> Ball:
        product = special.xlogy(y, y)
        return y - known(product, (FUNCTION_ERROR + U) * np.abs(product) + TINY * (y > 0))

    def _enclose(self, p: Ball, y: Array) -> Ball:
        """Half the deviance: y (expm1(d) - d) with d = p - log y, and exp(p) where y = 0.

        Over a ball of radius r its slope y expm1(d) grows by at most y exp(d) expm1(r). The
        evaluation errs by one function and two roundings, and the error of d widens the ball.
        """
        counted = y > 0
        size = np.where(counted, y, 1.0)
        logarithm = np.log(size)
        d = p.value - logarithm
        radius = p.error + FUNCTION_ERROR * np.abs(logarithm) + U * np.abs(d) * counted
        mean = np.exp(d)
        slope = np.where(counted, np.expm1(d), mean)
        height = slope - d * counted
        spread = radius * (np.abs(slope) + (mean + TINY) * np.expm1(radius))
        error = spread + FUNCTION_ERROR * np.abs(slope) + 2 * U * np.abs(height) + TINY
        return known(size * height, size * error + TINY)

    def _enclose_conjugate(self, s: Array, y: Array) -> Ball:
        """(y + s) log1p(s / y) + s log y - s, in which nothing of the size of y cancels.

        Each term takes a logarithm and four roundings at most; that of s / y costs 2 U |s|.
        """
        counted = y > 0
        size = np.where(counted, y, 1.0)
        first = special.xlog1py(y + s, np.where(counted, s / size, 0.0))
        second = special.xlogy(s, np.where(counted, y, s))
        sizes = np.abs(first) + np.abs(second) + np.abs(s)
        return Ball(first + second - s, (FUNCTION_ERROR + 4 * U) * sizes + TINY * y * (s != 0))

    def _never_least(self, y: Array) -> bool:
        return bool((y == 0).any())

    def _check_targets(self, y: Array) -> None:
        if (y < 0).any():
            raise InputError(
                f"The Poisson loss needs targets of at least 0, but y has the negative value "
                f"{y.min():g}. Use counts or rates, or a loss such as losses.Squared()."
            )
