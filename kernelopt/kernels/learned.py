"""A sum of kernels whose weights are learned together with the model."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_modest, set_fields
from kernelopt.base.validation import listed, number
from kernelopt.kernels.algebra import Scaled, Sum
from kernelopt.kernels.base import Kernel, Traits, checked_diagonal, hints
from kernelopt.kernels.hints import Hints
from kernelopt.kernels.rows import Bundle
from kernelopt.kernels.wrappers import require_composable, shared_traits

#: A step of the search for the weights takes the cube of their number.
MOST_KERNELS = 1000


@dataclass(frozen=True, repr=False)
class Learned(Kernel):
    """Multiple kernel learning: sum_m w_m k_m, with the best weights w >= 0 of unit p-norm.

    That is a function for each kernel, summed, with |f| the q-norm of their norms, for
    q = 2 p / (p + 1). It is the kernel of a `Problem` or an estimator, and the solution has the
    `kernel_weights`.

    Args:
        kernels: A list. Larger kernels are favoured, so give them values of like size.
        p: At least 1. At 1, kernels that do not help get the weight 0, and are left out of the
            model. As it grows, the weights become equal.
    """

    kernels: tuple[Kernel, ...]
    p: float = 1.0
    _has_no_values = True

    def __post_init__(self) -> None:
        if isinstance(self.kernels, str) or not np.iterable(self.kernels):
            raise InputError(
                f"Learned takes a list of kernels, got {self.kernels!r}. For example: "
                "Learned([Gaussian(0.1), Gaussian(1.0), Linear()])."
            )
        set_fields(
            self, kernels=tuple(self.kernels), p=number("p", self.p, at_least=1, at_most=1e6)
        )
        if not 0 < len(self.kernels) <= MOST_KERNELS:
            raise InputError(
                f"Learned takes from 1 to {MOST_KERNELS:,} kernels, got {len(self.kernels):,}. "
                "Of more, add up those that may share a weight."
            )
        for part in self.kernels:
            require_composable(part)
        require_modest(self)

    @property
    def _q(self) -> float:
        return 2 * self.p / (self.p + 1)

    @property
    def _equal_weights(self) -> Array:
        return np.full(len(self.kernels), len(self.kernels) ** (-1 / self.p))

    def _at(self, weights: Array) -> Kernel:
        """The ordinary kernel with these weights. Those of no weight are no part of it."""
        each = zip(self.kernels, weights.tolist(), strict=True)
        return Sum(tuple(Scaled(part, weight) for part, weight in each if weight))

    def prepare(self, X: Any) -> Rows:
        return Sum(self.kernels).prepare(X)

    def fit(self, X: Rows) -> Kernel:
        return replace(self, kernels=Sum(self.kernels).fit(X).parts)  # type: ignore[attr-defined]

    def encode(self, X: Rows) -> Rows:
        return Bundle(*(part.encode(part.prepare(X)) for part in self.kernels))

    def diagonal(self, X: Rows) -> Array:
        """At equal weights, as a measure of its size."""
        return self._equal_weights @ [*map(checked_diagonal, self.kernels, X.parts)]

    def block(self, X: Rows, Z: Rows) -> NoReturn:
        raise unlearned()

    def __hints__(self) -> Hints:
        return Hints(threadsafe=all(hints(part).threadsafe for part in self.kernels))

    def _traits(self) -> Traits:
        return shared_traits(*self.kernels)

    def __repr__(self) -> str:
        return f"Learned([{listed([*map(repr, self.kernels)], 4)}], p={self.p:g})"


def unlearned() -> InputError:
    return InputError(
        "This needs the kernel's values, and a Learned kernel has none until its Problem or "
        "estimator is solved. Use the weights that were learned, as in "
        "sum(w * k for w, k in zip(solution.kernel_weights, kernels) if w)."
    )
