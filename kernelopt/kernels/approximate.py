"""What the approximations of a kernel by finitely many features have in common."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.parts import require_modest, set_fields
from kernelopt.base.validation import integer
from kernelopt.kernels.base import FeatureMap, Kernel, Recipe, Traits, hints, traits
from kernelopt.kernels.hints import Hints
from kernelopt.kernels.wrappers import ByValue, Wrapper, require_composable


@dataclass(frozen=True)
class Approximation(Recipe):
    """The request for an approximation, which `fit` carries out."""

    kernel: Kernel
    rank: int
    _: KW_ONLY
    seed: int = 0

    def __post_init__(self) -> None:
        require_modest(self)
        require_composable(self.kernel)
        rank = integer("rank", self.rank, at_least=1)
        set_fields(self, rank=rank, seed=integer("seed", self.seed, at_least=0))

    def prepare(self, X: Any) -> Rows:
        return self.kernel.prepare(X)

    def _traits(self) -> Traits:
        return Traits(psd=True)


@dataclass(frozen=True, eq=False, repr=False)
class Approximated(ByValue, Wrapper):
    """A fitted approximation. It encodes as `kernel` does, and makes features only on demand."""

    _evaluations = 2  # of `kernel` in one `block`, for `extent`

    @abstractmethod
    def _make_map(self) -> FeatureMap: ...

    @abstractmethod
    def _method(self) -> str:
        """How it approximates, for the certificate."""

    @cached_property
    def _map(self) -> FeatureMap:
        return self._make_map()

    def fit(self, X: Rows) -> Kernel:
        return self

    def block(self, X: Rows, Z: Rows) -> Array:
        return self._map.block(X, Z)

    def diagonal(self, X: Rows) -> Array:
        return self._map.diagonal(X)

    def __hints__(self) -> Hints:
        return Hints(features=self._map, threadsafe=hints(self.kernel).threadsafe)

    def _traits(self) -> Traits:
        note = f"the kernel is approximated by {self._method()}; the gap is for that problem"
        assumptions = (*traits(self.kernel).assumptions, note)
        return Traits(psd=True, assumptions=assumptions, feature_map=self._map)

    def __repr__(self) -> str:
        return f"<{self.kernel!r} by {self._method()}>"
