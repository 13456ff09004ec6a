"""The stationary kernels of Gaussian-process practice, with scikit-learn's length scales."""

import math
from dataclasses import dataclass

import numpy as np

from kernelopt.base.arrays import Array, Rows, dense
from kernelopt.base.lazy import special
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.kernels.distances import distances
from kernelopt.kernels.hints import Hints, Profile, Shape, compiled_as
from kernelopt.kernels.vector import Stationary

_MATERN_SHAPES = {0.5: Shape.MATERN_1, 1.5: Shape.MATERN_3, 2.5: Shape.MATERN_5}
#: Beyond this the Bessel function overflows where the kernel is not yet 1.
_LARGEST_NU = 25
#: Where a Matern kernel is zero to rounding, and the least s ** nu at which it is not 1.
_FAR, _NEAR = 1e3, 1e-250
#: Compiled code raises 1 + t, already rounded, to the power alpha, which magnifies the error.
_LARGEST_COMPILED_ALPHA = 16


@dataclass(frozen=True)
class _WithLengthScale(Stationary):
    length_scale: float = 1.0

    def __post_init__(self) -> None:
        scale = number("length_scale", self.length_scale, at_least=1e-100, at_most=1e100)
        set_fields(self, length_scale=scale)


@dataclass(frozen=True)
class Matern(_WithLengthScale):
    """k(x, z) = 2^(1 - nu) / Gamma(nu) s^nu K_nu(s), with s = sqrt(2 nu) |x - z| / length_scale.

    Its functions are rougher than the Gaussian's, which is its limit as `nu` grows. The values
    0.5, 1.5 and 2.5 have closed forms and are far faster than others.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, nu=number("nu", self.nu, above=0, at_most=_LARGEST_NU))

    @property
    def _has_closed_form(self) -> bool:
        return self.nu in _MATERN_SHAPES

    @property
    def _gamma(self) -> float:
        return 2 * self.nu / self.length_scale**2

    def block(self, X: Rows, Z: Rows) -> Array:
        return self._shape(self._gamma * distances(X, Z, "sqeuclidean"))

    def _shape(self, t: Array) -> Array:
        s = np.minimum(np.sqrt(t), _FAR)
        if self.nu == 0.5:
            return np.exp(-s)
        if self.nu == 1.5:
            return (1 + s) * np.exp(-s)
        if self.nu == 2.5:
            return (1 + s * (1 + s / 3)) * np.exp(-s)
        powers = s**self.nu
        factor = 2 ** (1 - self.nu) / math.gamma(self.nu)
        return np.where(powers < _NEAR, 1.0, factor * (powers * special.kv(self.nu, s)))

    def __hints__(self) -> Hints:
        shape = _MATERN_SHAPES.get(self.nu, self._shape)
        return compiled_as(Profile(shape, "sqeuclidean", gamma=self._gamma))


@dataclass(frozen=True)
class RationalQuadratic(_WithLengthScale):
    """k(x, z) = (1 + |x - z|^2 / (2 alpha length_scale^2)) ** -alpha: Gaussians of many widths."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, alpha=number("alpha", self.alpha, above=0))

    @property
    def _gamma(self) -> float:
        return 0.5 / self.alpha / self.length_scale**2

    def block(self, X: Rows, Z: Rows) -> Array:
        return self._shape(self._gamma * distances(X, Z, "sqeuclidean"))

    def _shape(self, t: Array) -> Array:
        return np.exp(-self.alpha * np.log1p(t))

    def __hints__(self) -> Hints:
        if self.alpha > _LARGEST_COMPILED_ALPHA:
            return compiled_as(Profile(self._shape, "sqeuclidean", gamma=self._gamma))
        return compiled_as(
            Profile(Shape.RATIONAL, "sqeuclidean", gamma=self._gamma, power=self.alpha)
        )


@dataclass(frozen=True)
class Periodic(_WithLengthScale):
    """k(x, z) = exp(-2 sum_j sin^2(pi (x_j - z_j) / period) / length_scale^2).

    It is a Gaussian of each feature wrapped round a circle, and so PSD in any dimension. In one
    dimension it equals scikit-learn's `ExpSineSquared`, which in more is not PSD.
    """

    period: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, period=number("period", self.period, above=0))

    @property
    def _gamma(self) -> float:
        return 0.5 / self.length_scale**2

    def encode(self, X: Rows) -> Rows:
        angles = np.fmod(dense(X), self.period) / self.period * (2 * math.pi)  # fmod is exact
        return np.hstack([np.cos(angles), np.sin(angles)])

    def block(self, X: Rows, Z: Rows) -> Array:
        return np.exp(-self._gamma * distances(X, Z, "sqeuclidean"))

    def __hints__(self) -> Hints:
        return compiled_as(Profile(Shape.EXP, "sqeuclidean", gamma=self._gamma))
