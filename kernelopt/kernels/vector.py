"""The classic kernels on vectors."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from kernelopt.arrays import Array, Rows, squared_norms
from kernelopt.kernels.base import Profile, Shape, Traits, VectorKernel
from kernelopt.kernels.distances import distances, inner_products
from kernelopt.parts import set_fields
from kernelopt.validation import choice, integer, number


@dataclass(frozen=True)
class Linear(VectorKernel):
    """k(x, z) = x'z."""

    def block(self, X: Rows, Z: Rows) -> Array:
        return inner_products(X, Z)

    def diagonal(self, X: Rows) -> Array:
        return squared_norms(X)

    def _traits(self) -> Traits:
        return Traits(psd=True, explicit=True)


@dataclass(frozen=True)
class Polynomial(VectorKernel):
    """k(x, z) = (gamma x'z + coef0) ** degree. With a negative `coef0` it is not PSD."""

    degree: int
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        set_fields(
            self,
            degree=integer("degree", self.degree, at_least=0),
            gamma=number("gamma", self.gamma, above=0),
            coef0=number("coef0", self.coef0),
        )

    def block(self, X: Rows, Z: Rows) -> Array:
        return (self.gamma * inner_products(X, Z) + self.coef0) ** self.degree

    def diagonal(self, X: Rows) -> Array:
        return (self.gamma * squared_norms(X) + self.coef0) ** self.degree

    def _traits(self) -> Traits:
        profile = Profile(Shape.POWER, "dot", self.gamma, self.coef0, self.degree)
        return Traits(psd=self.coef0 >= 0, profile=profile)


@dataclass(frozen=True)
class Gaussian(VectorKernel):
    """k(x, z) = exp(-gamma |x - z|^2)."""

    gamma: float

    def __post_init__(self) -> None:
        set_fields(self, gamma=number("gamma", self.gamma, above=0))

    @classmethod
    def from_sigma(cls, sigma: float) -> Self:
        """k(x, z) = exp(-|x - z|^2 / (2 sigma^2))."""
        sigma = number("sigma", sigma, above=0)
        return cls(0.5 / sigma / sigma)

    def block(self, X: Rows, Z: Rows) -> Array:
        return np.exp(-self.gamma * distances(X, Z, "sqeuclidean"))

    def diagonal(self, X: Rows) -> Array:
        return np.ones(X.shape[0])

    def _traits(self) -> Traits:
        return Traits(psd=True, profile=Profile(Shape.EXP, "sqeuclidean", self.gamma))


@dataclass(frozen=True)
class Laplace(VectorKernel):
    """k(x, z) = exp(-gamma |x - z|), where `metric` is "euclidean" or "l1"."""

    gamma: float
    _: KW_ONLY
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        set_fields(self, gamma=number("gamma", self.gamma, above=0))
        choice("metric", self.metric, ("euclidean", "l1"))

    def block(self, X: Rows, Z: Rows) -> Array:
        if self.metric == "l1":
            return np.exp(-self.gamma * distances(X, Z, "cityblock"))
        return np.exp(-self.gamma * np.sqrt(distances(X, Z, "sqeuclidean")))

    def diagonal(self, X: Rows) -> Array:
        return np.ones(X.shape[0])

    def _traits(self) -> Traits:
        if self.metric == "l1":
            return Traits(psd=True, profile=Profile(Shape.EXP, "cityblock", self.gamma))
        profile = Profile(Shape.MATERN_1, "sqeuclidean", self.gamma * self.gamma)
        return Traits(psd=True, profile=profile)
