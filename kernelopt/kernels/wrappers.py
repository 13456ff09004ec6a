"""What kernels that hold other kernels have in common."""

import dataclasses
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_modest, require_part
from kernelopt.kernels.base import (
    Kernel,
    Traits,
    checked_block,
    checked_diagonal,
    hints,
    require_same_width,
    traits,
)
from kernelopt.kernels.hints import ENCODED_FEATURES, Hints


def require_composable(part: Any) -> None:
    require_part("kernel", part, Kernel, "kernels.Gaussian(0.1) or kernels.from_function(f)")
    if getattr(part, "_has_no_values", False):
        raise InputError(
            f"{part!r} has no values until it is solved, so it cannot be part of another kernel. "
            "Put Learned outermost, as in Learned([Columns(k, [0]), 2 * k2])."
        )
    if traits(part).pairwise:
        raise InputError(
            f"{part!r} takes a matrix of its values, so it cannot be part of another kernel. "
            "Transform the matrix itself, and pass the result with kernels.Precomputed()."
        )


def shared_traits(*parts: Kernel) -> Traits:
    """What holds for any PSD-preserving combination of these kernels."""
    return traits_in_common([traits(part) for part in parts])


def traits_in_common(known: list[Traits]) -> Traits:
    return Traits(
        psd=all(each.psd for each in known),
        assumptions=tuple(dict.fromkeys(text for each in known for text in each.assumptions)),
        stored_rows=max(each.stored_rows for each in known),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Wrapper(Kernel):
    """Behaves as its `kernel` does, until a subclass changes a step."""

    kernel: Kernel

    def __post_init__(self) -> None:
        require_modest(self)
        require_composable(self.kernel)

    def prepare(self, X: Any) -> Rows:
        return self.kernel.prepare(X)

    def fit(self, X: Rows) -> Kernel:
        return self._around(self.kernel.fit(X))

    def encode(self, X: Rows) -> Rows:
        return self.kernel.encode(X)

    def block(self, X: Rows, Z: Rows) -> Array:
        return checked_block(self.kernel, X, Z)

    def diagonal(self, X: Rows) -> Array:
        return checked_diagonal(self.kernel, X)

    def _around(self, kernel: Kernel) -> Kernel:
        return self if kernel is self.kernel else dataclasses.replace(self, kernel=kernel)

    def __hints__(self) -> Hints:
        return hints(self.kernel)

    def _hints_of_other_values(self) -> Hints:
        """The hints of a subclass whose values are not its kernel's."""
        if self._traits().explicit:
            return ENCODED_FEATURES
        return Hints(threadsafe=hints(self.kernel).threadsafe)

    def _traits(self) -> Traits:
        return traits(self.kernel)


@dataclass(frozen=True, repr=False)
class FixedWidth(Wrapper):
    """A fitted kernel that insists on the width of its training rows."""

    width: int

    def fit(self, X: Rows) -> Kernel:
        return fit_to_derived(self.kernel, X)

    def encode(self, X: Rows) -> Rows:
        require_same_width(X, np.empty((0, self.width)))
        return self.kernel.encode(X)

    def __repr__(self) -> str:
        return repr(self.kernel)


def fit_to_derived(kernel: Kernel, rows: Rows) -> Kernel:
    """Fits a kernel to rows that were made from the user's, whose width nothing else checks."""
    fitted = kernel.fit(rows)
    plain = len(rows.shape) != 2 or isinstance(fitted, FixedWidth)
    return fitted if plain else FixedWidth(fitted, rows.shape[1])


class ByValue:
    """Equality and a hash for a dataclass, made with `eq=False`, that holds arrays or graphs."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(_values(self), _values(other))

    def __hash__(self) -> int:
        return hash((type(self), *(v for v in _values(self) if isinstance(v, int | float | str))))


def _values(part: Any) -> list[Any]:
    return [getattr(part, field.name) for field in dataclasses.fields(part)]


def is_graph(value: object) -> bool:
    """Whether this is a NetworkX graph, found without importing NetworkX."""
    networkx = sys.modules.get("networkx")
    return networkx is not None and isinstance(value, networkx.Graph)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if is_sparse(a) or is_sparse(b):
        return is_sparse(a) and is_sparse(b) and a.shape == b.shape and (a != b).nnz == 0
    if is_graph(a) and is_graph(b):
        return bool(sys.modules["networkx"].utils.graphs_equal(a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype != object:
        return np.array_equal(a, b)
    if all(isinstance(each, list | tuple | np.ndarray) for each in (a, b)):
        return len(a) == len(b) and all(map(_same, a, b))
    return type(a) is type(b) and bool(a == b)
