"""Losses of the margin m = y p, for labels y of -1 and +1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.lazy import cp, special
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.losses.base import ClosedForm, Formulas, Pieces, Piecewise, one_sided
from kernelopt.numerics.ball import FUNCTION_ERROR, Ball, U

_UNIT, _POSITIVE = r"0 \le y v \le 1", r"y v \ge 0"


class _Hinged(Piecewise):
    task = "classification"


class _Margin(ClosedForm):
    task = "classification"
    #: The greatest value of q = y v = -y s, which is the loss's steepest slope.
    _limit = 1.0

    def conjugate_domain(self, y: Array) -> tuple[Array, Array]:
        return np.where(y > 0, -self._limit, 0.0), np.where(y > 0, 0.0, self._limit)


@dataclass(frozen=True)
class Hinge(_Hinged):
    """max(0, 1 - y p): the support vector machine."""

    _formulas = Formulas(r"\max(0, 1 - y p)", "-y v", _UNIT)

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.pos(1 - ops.multiply(y, p))

    def __pieces__(self, y: Array) -> Pieces:
        return one_sided(y, y, 1.0)


@dataclass(frozen=True)
class SquaredHinge(_Hinged):
    """max(0, 1 - y p) ** 2."""

    _formulas = Formulas(r"\max(0, 1 - y p)^2", "-y v + v^2 / 4", _POSITIVE)

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.square(ops.pos(1 - ops.multiply(y, p)))

    def __pieces__(self, y: Array) -> Pieces:
        return one_sided(y, y, np.inf, 2.0)


@dataclass(frozen=True)
class SmoothedHinge(_Hinged):
    """With x = max(0, 1 - y p): x^2 / (2 gamma) up to x = gamma, and x - gamma / 2 beyond."""

    gamma: float = 1.0
    _formulas = Formulas(
        r"\mathrm{huber}_{\gamma}(\max(0, 1 - y p)) / \gamma", r"-y v + \gamma v^2 / 2", _UNIT
    )

    def __post_init__(self) -> None:
        set_fields(self, gamma=number("gamma", self.gamma, above=0))

    def value(self, p: Array, y: Array) -> Array:
        x = np.maximum(1 - y * p, 0)
        curved = np.minimum(x, self.gamma)
        return curved / self.gamma * (x - curved / 2)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.huber(cp.pos(1 - cp.multiply(y, p)), self.gamma) / (2 * self.gamma)

    def __pieces__(self, y: Array) -> Pieces:
        return one_sided(y, y, 1.0, 1 / self.gamma)


@dataclass(frozen=True)
class HardMargin(_Hinged):
    """0 if y p >= 1, and infinite otherwise. Without `lam`, the objective is |f|^2 / 2."""

    _formulas = Formulas(r"0 \text{ if } y p \ge 1 \text{, else } \infty", "-y v", _POSITIVE)

    def value(self, p: Array, y: Array) -> Array:
        return np.where(y * p >= 1, 0.0, np.inf)

    def expression(self, p: Any, y: Array) -> Any:
        return cp.transforms.indicator([cp.multiply(y, p) >= 1])

    def __pieces__(self, y: Array) -> Pieces:
        return one_sided(y, y, np.inf)


@dataclass(frozen=True)
class Logistic(_Margin):
    """log(1 + exp(-y p)): logistic regression, where p is the log-odds of the larger label."""

    _formulas = Formulas(r"\log(1 + \exp(-y p))", r"y v \log(y v) + (1 - y v) \log(1 - y v)", _UNIT)
    _accuracy = 2 * FUNCTION_ERROR + U  # max(-m, 0) + log1p(exp(-|m|))

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.logistic(-ops.multiply(y, p))

    def conjugate(self, s: Array, y: Array) -> Array:
        q = -y * s
        return special.xlogy(q, q) + special.xlog1py(1 - q, -q)

    def _enclose_conjugate(self, s: Array, y: Array) -> Ball:
        """Both terms are negative, and each takes a logarithm and at most three roundings."""
        value = self.conjugate(s, y)
        return Ball(value, (FUNCTION_ERROR + 3 * U) * np.abs(value))

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        q = -cp.multiply(y, s)
        return -cp.entr(q) - cp.entr(1 - q)

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array]:
        q = special.expit(-y * p)
        return -y * q, q * special.expit(y * p)


@dataclass(frozen=True)
class Exponential(_Margin):
    """exp(-y p): the loss of AdaBoost."""

    _limit = np.inf
    _formulas = Formulas(r"\exp(-y p)", r"y v \log(y v) - y v", _POSITIVE)
    _accuracy = FUNCTION_ERROR

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.exp(-ops.multiply(y, p))

    def conjugate(self, s: Array, y: Array) -> Array:
        q = -y * s
        return special.xlogy(q, q) - q

    def _enclose_conjugate(self, s: Array, y: Array) -> Ball:
        """A logarithm and two roundings, of terms no larger than |value| + q."""
        value = self.conjugate(s, y)
        return Ball(value, (FUNCTION_ERROR + 2 * U) * (np.abs(value) + np.abs(s)))

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        q = -cp.multiply(y, s)
        return -cp.entr(q) - q

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array]:
        q = np.exp(-y * p)
        return -y * q, q


@dataclass(frozen=True)
class DWD(_Margin):
    """Distance-weighted discrimination of order k.

    With m = y p: 1 - m up to m = k / (k + 1), and k^k / ((k + 1)^(k + 1) m^k) beyond.
    """

    k: float = 1.0
    _formulas = Formulas(
        r"1 - y p \text{ if } y p \le k / (k + 1) \text{, else } k^k / ((k + 1)^{k + 1} (y p)^k)",
        "-(y v)^{k / (k + 1)}",
        _UNIT,
    )

    def __post_init__(self) -> None:
        set_fields(self, k=number("k", self.k, above=0))

    @property
    def _knee(self) -> float:
        return self.k / (self.k + 1)

    @property
    def _accuracy(self) -> float:  # type: ignore[override]
        """Rounding the knee and the ratio moves log l by 3 U k; a power and three steps follow."""
        return float(np.expm1(3 * U * self.k + FUNCTION_ERROR + 3 * U))

    def value(self, p: Array, y: Array) -> Array:
        beyond = np.maximum(y * p, self._knee)
        return beyond - y * p + (self._knee / beyond) ** self.k / (self.k + 1)

    def expression(self, p: Any, y: Array) -> Any:
        beyond = cp.Variable(p.shape, name="beyond")  # the minimum over it is at max(m, knee)
        tail = cp.power(beyond / self._knee, -self.k) / (self.k + 1)
        return cp.pos(beyond - cp.multiply(y, p)) + tail

    def conjugate(self, s: Array, y: Array) -> Array:
        return -(np.abs(s) ** self._knee)

    def _enclose_conjugate(self, s: Array, y: Array) -> Ball:
        """The exponent is rounded twice, which moves the power x by 2 U |x log x|."""
        power = -self.conjugate(s, y)
        return Ball(-power, FUNCTION_ERROR * power + 2 * U * np.abs(special.xlogy(power, power)))

    def conjugate_expression(self, s: Any, y: Array) -> Any:
        return -cp.power(-cp.multiply(y, s), self._knee)

    def __derivatives__(self, p: Array, y: Array) -> tuple[Array, Array]:
        beyond = np.maximum(y * p, self._knee)
        q = (self._knee / beyond) ** (self.k + 1)
        return -y * q, np.where(beyond > self._knee, (self.k + 1) * q / beyond, 0)
