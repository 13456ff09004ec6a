"""Losses for real targets, most of them functions of the residual e = y - p."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.arrays import Array
from kernelopt.errors import InputError
from kernelopt.lazy import cp, special
from kernelopt.losses.base import ClosedForm, Formulas, Pieces, Piecewise
from kernelopt.parts import set_fields
from kernelopt.validation import number

_UNIT = r"-1 \le v \le 1"


class _Residual(Piecewise):
    _residual = True


def _around(
    y: Array,
    slopes: tuple[float, float] = (-np.inf, np.inf),
    curvatures: tuple[float, float] = (0.0, 0.0),
    epsilon: float = 0.0,
) -> Pieces:
    """The pieces of a loss that is zero within `epsilon` of y."""
    low, high, up, down = (np.full(len(y), value) for value in (*slopes, *curvatures))
    return Pieces(low, high, y - epsilon, y + epsilon, up, down)


@dataclass(frozen=True)
class Squared(_Residual):
    """(y - p) ** 2: kernel ridge regression."""

    _formulas = Formulas("(y - p)^2", "-v y + v^2 / 4")

    def value(self, p: Array, y: Array) -> Array:
        return (y - p) ** 2

    def expression(self, p: Any, y: Array) -> Any:
        return cp.square(y - p)

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, curvatures=(0.5, 0.5))


@dataclass(frozen=True)
class Absolute(_Residual):
    """|y - p|: median regression."""

    _formulas = Formulas("|y - p|", "-v y", _UNIT)

    def value(self, p: Array, y: Array) -> Array:
        return np.abs(y - p)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.abs(y - p)

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, (-1.0, 1.0))


@dataclass(frozen=True)
class _Insensitive(_Residual):
    epsilon: float = 0.1

    def __post_init__(self) -> None:
        set_fields(self, epsilon=number("epsilon", self.epsilon, at_least=0))


@dataclass(frozen=True)
class EpsilonInsensitive(_Insensitive):
    """max(0, |y - p| - epsilon): support vector regression."""

    _formulas = Formulas(r"\max(0, |y - p| - \epsilon)", r"-v y + \epsilon |v|", _UNIT)

    def value(self, p: Array, y: Array) -> Array:
        return np.maximum(np.abs(y - p) - self.epsilon, 0)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.pos(cp.abs(y - p) - self.epsilon)

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, (-1.0, 1.0), epsilon=self.epsilon)


@dataclass(frozen=True)
class SquaredEpsilonInsensitive(_Insensitive):
    """max(0, |y - p| - epsilon) ** 2."""

    _formulas = Formulas(r"\max(0, |y - p| - \epsilon)^2", r"-v y + \epsilon |v| + v^2 / 4")

    def value(self, p: Array, y: Array) -> Array:
        return np.maximum(np.abs(y - p) - self.epsilon, 0) ** 2

    def expression(self, p: Any, y: Array) -> Any:
        return cp.square(cp.pos(cp.abs(y - p) - self.epsilon))

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, curvatures=(0.5, 0.5), epsilon=self.epsilon)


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

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, (-self.delta, self.delta), (1.0, 1.0))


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

    def value(self, p: Array, y: Array) -> Array:
        return np.maximum(self.tau * (y - p), (self.tau - 1) * (y - p))

    def expression(self, p: Any, y: Array) -> Any:
        return cp.maximum(self.tau * (y - p), (self.tau - 1) * (y - p))

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, (self.tau - 1, self.tau))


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

    def _pieces(self, y: Array) -> Pieces:
        return _around(y, curvatures=(0.5 / self.tau, 0.5 / (1 - self.tau)))


@dataclass(frozen=True)
class LogCosh(ClosedForm):
    """log(cosh(y - p))."""

    _residual = True
    _formulas = Formulas(
        r"\log \cosh(y - p)", r"-v y + ((1 + v) \log(1 + v) + (1 - v) \log(1 - v)) / 2", _UNIT
    )

    def value(self, p: Array, y: Array) -> Array:
        error = np.abs(y - p)
        near = np.minimum(error, 20.0)  # the loss is linear to rounding beyond this
        return np.log1p(2 * np.sinh(near / 2) ** 2) + (error - near)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.logistic(2 * (y - p)) - (y - p) - np.log(2)

    def conjugate(self, s: Array, y: Array) -> Array:
        return s * y + (special.xlog1py(1 + s, s) + special.xlog1py(1 - s, -s)) / 2

    def conjugate_domain(self, y: Array) -> tuple[float, float]:
        return -1.0, 1.0

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        return cp.multiply(y, s) - (cp.entr(1 + s) + cp.entr(1 - s)) / 2

    def _derivatives(self, p: Array, y: Array) -> tuple[Array, Array]:
        slope = np.tanh(p - y)
        return slope, 1 - slope**2


@dataclass(frozen=True)
class Poisson(ClosedForm):
    """exp(p) - y p: counts or rates y >= 0, with a log link. Predictions are exp(p)."""

    _formulas = Formulas(r"\exp(p) - y p", r"(y - v) \log(y - v) - (y - v)", r"v \le y")

    def value(self, p: Array, y: Array) -> Array:
        return np.exp(p) - y * p

    def expression(self, p: Any, y: Array) -> Any:
        return cp.exp(p) - cp.multiply(y, p)

    def conjugate(self, s: Array, y: Array) -> Array:
        return special.xlogy(y + s, y + s) - (y + s)

    def conjugate_domain(self, y: Array) -> tuple[Array, float]:
        return -y, np.inf

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        return -cp.entr(y + s) - (y + s)

    def predict(self, p: Array) -> Array:
        return np.exp(p)

    def _derivatives(self, p: Array, y: Array) -> tuple[Array, Array]:
        mean = np.exp(p)
        return mean - y, mean

    def _floor(self, y: Array) -> Array:
        return y - special.xlogy(y, y)

    def _check_targets(self, y: Array) -> None:
        if (y < 0).any():
            raise InputError(
                f"The Poisson loss needs targets of at least 0, but y has the negative value "
                f"{y.min():g}. Use counts or rates, or a loss such as losses.Squared()."
            )
