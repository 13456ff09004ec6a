"""The classic kernels on vectors."""

import itertools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from kernelopt.base.arrays import Array, Rows, dense, squared_norms
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import choice, integer, number
from kernelopt.kernels.base import FeatureKernel, Traits, VectorKernel
from kernelopt.kernels.distances import distances, inner_products
from kernelopt.kernels.hints import Hints, Profile, Shape, compiled_as, threadsafe_only
from kernelopt.runtime.memory import require_memory


@dataclass(frozen=True)
class Linear(VectorKernel, FeatureKernel):
    """k(x, z) = x'z."""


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

    def feature_map(self, X: Any) -> Array:
        """The weighted monomials F of each row, so that `F @ F.T` is the Gram matrix.

        The columns follow `itertools.combinations_with_replacement` over the constant (unless
        `coef0` is 0) and then the features.
        """
        number("For a feature map to exist, coef0", self.coef0, at_least=0)
        rows = self.prepare(X)
        size, width = rows.shape[0], rows.shape[1] + (self.coef0 > 0)
        count = math.comb(width + self.degree - 1, self.degree)
        require_memory(
            f"The feature map of {self!r}, with {count:,} columns,",
            8 * count * (3 * size + 4 * self.degree),
            "Use the kernel itself, which never forms it.",
        )
        factors = math.sqrt(self.gamma) * dense(rows)
        if self.coef0 > 0:
            factors = np.column_stack([np.full(size, math.sqrt(self.coef0)), factors])
        monomials = itertools.combinations_with_replacement(range(width), self.degree)
        flat = np.fromiter(itertools.chain.from_iterable(monomials), np.intp)
        chosen, features = flat.reshape(count, self.degree), np.ones((size, count))
        for factor in range(self.degree):  # the multinomial coefficient, a factor at a time
            repeats = (chosen[:, : factor + 1] == chosen[:, factor, None]).sum(axis=1)
            features *= factors[:, chosen[:, factor]] * np.sqrt((factor + 1) / repeats)
        return features

    def __hints__(self) -> Hints:
        return compiled_as(
            Profile(Shape.POWER, "dot", gamma=self.gamma, offset=self.coef0, power=self.degree)
        )

    def _traits(self) -> Traits:
        return Traits(psd=self.coef0 >= 0)


@dataclass(frozen=True)
class Sigmoid(VectorKernel):
    """k(x, z) = tanh(gamma x'z + coef0). It is indefinite on most data, and so is checked."""

    gamma: float
    coef0: float = 0.0

    def __post_init__(self) -> None:
        gamma = number("gamma", self.gamma, above=0)
        set_fields(self, gamma=gamma, coef0=number("coef0", self.coef0))

    def block(self, X: Rows, Z: Rows) -> Array:
        return np.tanh(self.gamma * inner_products(X, Z) + self.coef0)

    def diagonal(self, X: Rows) -> Array:
        return np.tanh(self.gamma * squared_norms(X) + self.coef0)

    __hints__ = threadsafe_only


class Stationary(VectorKernel):
    """A PSD function of x - z that is 1 at zero."""

    def _traits(self) -> Traits:
        return Traits(psd=True)

    def diagonal(self, X: Rows) -> Array:
        return np.ones(X.shape[0])


@dataclass(frozen=True)
class Gaussian(Stationary):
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

    def __hints__(self) -> Hints:
        return compiled_as(Profile(Shape.EXP, "sqeuclidean", gamma=self.gamma))


@dataclass(frozen=True)
class Laplace(Stationary):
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

    def __hints__(self) -> Hints:
        if self.metric == "l1":
            return compiled_as(Profile(Shape.EXP, "cityblock", gamma=self.gamma))
        return compiled_as(Profile(Shape.MATERN_1, "sqeuclidean", gamma=self.gamma * self.gamma))
