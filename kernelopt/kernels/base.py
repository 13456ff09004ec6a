"""What a kernel is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from kernelopt.arrays import Array, Rows, as_matrix, as_rows
from kernelopt.errors import InputError
from kernelopt.parts import is_builtin

_DIAGONAL_BLOCK = 32


class Shape(IntEnum):
    """The functions of t that compiled code can apply; `power` is the profile's."""

    EXP = 0  # exp(-t)
    MATERN_1 = 1  # exp(-s), with s = sqrt(t)
    MATERN_3 = 2  # (1 + s) exp(-s)
    MATERN_5 = 3  # (1 + s + t / 3) exp(-s)
    RATIONAL = 4  # (1 + t) ** -power
    POWER = 5  # t ** power, for a whole power


@dataclass(frozen=True)
class Profile:
    """A vector kernel as data for compiled code: shape(gamma * pairing(x, z) + offset).

    `pairing` is "sqeuclidean", "cityblock" or "dot", and applies to the encoded rows.
    """

    shape: Shape
    pairing: str
    gamma: float
    offset: float = 0.0
    power: float = 1.0


@dataclass(frozen=True)
class Traits:
    """What the library knows about one of its own kernels.

    Attributes:
        psd: It is positive semi-definite by construction, so no check is needed.
        explicit: Its encoded rows are features: `block(X, Z)` is `X @ Z.T`.
        pairwise: Its inputs are rows of the Gram matrix itself.
        profile: Its compiled form, if it has one.
        threadsafe: `block` may run on several threads at once.
        assumptions: What a certificate must say about it.
    """

    psd: bool = False
    explicit: bool = False
    pairwise: bool = False
    profile: Profile | None = None
    threadsafe: bool = True
    assumptions: tuple[str, ...] = ()


class Kernel(ABC):
    """A similarity k(x, z). A subclass needs only `block`.

    Inputs pass through `prepare` (validate), `fit` (learn from the training rows, once),
    `encode` (per-row work, once for each data set) and then `block`.
    """

    @abstractmethod
    def block(self, X: Rows, Z: Rows) -> Array:
        """The matrix of k(x, z), a row for each encoded x and a column for each encoded z."""

    def diagonal(self, X: Rows) -> Array:
        """k(x, x) for each encoded row."""
        starts = range(0, X.shape[0], _DIAGONAL_BLOCK)
        parts = (X[start : start + _DIAGONAL_BLOCK] for start in starts)
        return np.concatenate([np.zeros(0), *(np.diagonal(self.block(p, p)) for p in parts)])

    def prepare(self, X: Any) -> Rows:
        """Validated inputs: a float matrix for a table of numbers, else an array of objects."""
        return as_rows(X)

    def fit(self, X: Rows) -> "Kernel":
        """The kernel to use with these prepared training rows; most kernels return themselves."""
        return self

    def encode(self, X: Rows) -> Rows:
        """Prepared rows in the form that `block` takes: anything with `shape` and row indexing."""
        return X

    def _traits(self) -> Traits:
        return Traits()

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The Gram block between the inputs X and Z, or X and itself.

        A kernel that depends on training rows takes Z as those.
        """
        left = self.prepare(X)
        right = left if Z is None else self.prepare(Z)
        require_same_width(left, right)
        kernel = self.fit(right)
        encoded = kernel.encode(right)
        return checked_block(kernel, encoded if Z is None else kernel.encode(left), encoded)

    def diag(self, X: Any) -> Array:
        """k(x, x) for each input."""
        rows = self.prepare(X)
        kernel = self.fit(rows)
        return checked_diagonal(kernel, kernel.encode(rows))


class VectorKernel(Kernel):
    """A kernel on the rows of a dense or sparse matrix."""

    def prepare(self, X: Any) -> Rows:
        return as_matrix(X)


def traits(kernel: Kernel) -> Traits:
    """What may be believed of a kernel: nothing, if its class is not the library's."""
    return kernel._traits() if is_builtin(kernel) else Traits(threadsafe=False)


def require_same_width(X: Rows, training: Rows) -> None:
    if len(X.shape) == len(training.shape) == 2 and X.shape[1] != training.shape[1]:
        raise InputError(
            f"X has {X.shape[1]} columns, but the rows it is compared with have "
            f"{training.shape[1]}. Pass the same features, in the same order."
        )


def checked_block(kernel: Kernel, X: Rows, Z: Rows) -> Array:
    """`kernel.block` in float64, with its shape and finiteness checked."""
    with np.errstate(all="ignore"):
        return _checked(kernel, kernel.block(X, Z), (X.shape[0], Z.shape[0]))


def checked_diagonal(kernel: Kernel, X: Rows) -> Array:
    """`kernel.diagonal` in float64, with its shape and finiteness checked."""
    with np.errstate(all="ignore"):
        # An inherited formula for the diagonal may not hold for a subclass's own `block`.
        owner = next(c for c in type(kernel).__mro__ if {"block", "diagonal"} & vars(c).keys())
        values = kernel.diagonal(X) if "diagonal" in vars(owner) else Kernel.diagonal(kernel, X)
        return _checked(kernel, values, (X.shape[0],))


def _checked(kernel: Kernel, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, dtype=np.float64)
    if array.shape != shape:
        raise InputError(
            f"{kernel!r} returned shape {array.shape} where {shape} was expected. "
            "Return one value for each pair of inputs."
        )
    require_finite(kernel, array)
    return array


def require_finite(kernel: Kernel, values: Array) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            f"{kernel!r} overflows or is undefined on these inputs: it gave "
            f"{values[~np.isfinite(values)][0]}. Scale the data, or lower the kernel's parameters."
        )
