"""The built-in functions of the norm r = |f|."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.penalties.base import RadialPenalty


class PowerLaw(RadialPenalty):
    """r ** p for p >= 1."""

    _exponent: float

    def value(self, r: Array) -> Array:
        return r**self._exponent

    def expression(self, r: Any) -> Any:
        return r if self._exponent == 1 else cp.power(r, self._exponent)

    def conjugate(self, z: Array) -> Array:
        p = self._exponent
        return 0 * z if p == 1 else (p - 1) * (z / p) ** (p / (p - 1))

    def conjugate_limit(self) -> float:
        return 1.0 if self._exponent == 1 else math.inf

    def conjugate_expression(self, z: Any) -> Any:
        p = self._exponent
        return cp.Constant(0) if p == 1 else (p - 1) * cp.power(z / p, p / (p - 1))


@dataclass(frozen=True)
class SquaredNorm(PowerLaw):
    """|f| ** 2 = a'Ka: the penalty of the SVM and of kernel ridge regression."""

    _exponent = 2.0


@dataclass(frozen=True)
class Norm(PowerLaw):
    """|f|. Above some `lam` the optimum is exactly f = 0."""

    _exponent = 1.0


@dataclass(frozen=True)
class Power(PowerLaw):
    """|f| ** p, for p >= 1."""

    p: float

    def __post_init__(self) -> None:
        if number("p", self.p) < 1:
            raise InputError(
                f"p must be at least 1, got {self.p!r}: a lower power of the norm is not convex."
            )
        set_fields(self, p=float(self.p))

    @property
    def _exponent(self) -> float:  # type: ignore[override]
        return self.p


@dataclass(frozen=True)
class NormBall(RadialPenalty):
    """The constraint |f| <= radius. It needs no `lam`."""

    radius: float

    def __post_init__(self) -> None:
        set_fields(self, radius=number("radius", self.radius, above=0))

    def value(self, r: Array) -> Array:
        return np.where(r <= self.radius, 0.0, np.inf)

    def expression(self, r: Any) -> Any:
        return cp.transforms.indicator([r <= self.radius])

    def conjugate(self, z: Array) -> Array:
        return self.radius * z

    def conjugate_expression(self, z: Any) -> Any:
        return self.radius * z
