"""What a kernel is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, as_matrix, as_rows, dense, squared_norms
from kernelopt.base.errors import InputError
from kernelopt.base.parts import goes_with, is_builtin, require_part
from kernelopt.base.validation import number
from kernelopt.kernels.distances import inner_products
from kernelopt.kernels.hints import (
    ENCODED_FEATURES,
    Hints,
    Profile,
    Shape,
    Term,
    lone_term,
    needs_table,
)
from kernelopt.kernels.pacing import paced
from kernelopt.kernels.rows import same_rows, unpacked
from kernelopt.runtime.clock import spans
from kernelopt.runtime.memory import require_memory
from kernelopt.runtime.resources import Resources, single_threaded_blas

_DIAGONAL_BLOCK = 32
#: The side of the tiles in which a whole Gram matrix is computed. Products of features need
#: larger ones to repay their set-up, and a few costly entries are worth a thread.
_TILE, _FEATURE_TILE, _COSTLY_TILE = 256, 1024, 32
#: Features that are made at once.
_FEATURE_ENTRIES = 1 << 18


class NotFiniteError(InputError):
    """A kernel's value overflowed, or is undefined."""


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Features that are too many to store: kernel.block(encoded rows, anchors) @ basis.

    Attributes:
        anchors: Encoded for `kernel`.
        basis: A matrix, or a number.
        gain: k(x, x) is at most this times that of `kernel`.
        places: Where the anchors were among the training rows, if that is where they came from.
    """

    kernel: "Kernel"
    anchors: Rows
    basis: Array | float
    gain: float = 1.0
    places: Index | None = None

    def __call__(self, X: Rows) -> Array:
        return np.dot(checked_block(self.kernel, X, self.anchors), self.basis)

    def block(self, X: Rows, Z: Rows) -> Array:
        """The inner products of the features."""
        if X.shape[0] < Z.shape[0]:
            return self.block(Z, X).T
        if Z.shape[0] == 0:
            return np.zeros((X.shape[0], 0))
        right = np.concatenate(list(self._in_parts(Z)))
        return np.concatenate([left @ right.T for left in self._in_parts(X)])

    def diagonal(self, X: Rows) -> Array:
        return np.concatenate([np.zeros(0), *map(squared_norms, self._in_parts(X))])

    def _in_parts(self, X: Rows) -> Iterator[Array]:
        step = _FEATURE_ENTRIES // self.anchors.shape[0]
        return (self(X[span]) for span in spans(X.shape[0], step))

    def scaled(self, weight: float) -> "FeatureMap":
        return replace(self, basis=weight**0.5 * self.basis, gain=weight * self.gain)

    def diagonal_bound(self, X: Rows) -> Array:
        return self.gain * checked_diagonal(self.kernel, X)

    def largest_phase(self, X: Rows) -> float:
        """For waves, a bound on the terms of their argument, in radians; otherwise 0."""
        profile = known_profile(self.kernel)
        if profile is None or profile.shape != Shape.COSINE:
            return 0.0
        squares = (squared_norms(rows).max(initial=0) for rows in (X, self.anchors))
        return 2 * math.pi * (math.sqrt(math.prod(squares)) + abs(profile.offset))

    def landmarks_among(self, X: Rows) -> Index | None:
        """`places`, unless these are other rows than it was fitted to."""
        if self.places is None or self.places.max() >= X.shape[0]:
            return None
        return self.places if same_rows(X[self.places], self.anchors) else None


@dataclass(frozen=True)
class Traits:
    """What the library knows about one of its own kernels.

    Attributes:
        psd: It is positive semi-definite by construction, so no check is needed. Its profiles
            are then the library's too, and have bounds on their errors.
        explicit: Its encoded rows are features: `block(X, Z)` is `X @ Z.T`.
        pairwise: Its inputs are rows of the Gram matrix itself.
        feature_map: How its features follow from its encoded rows, if it is an approximation.
        assumptions: What a certificate must say about it.
        stored_rows: Its entries cost so much that on up to this many rows all are computed once.
    """

    psd: bool = False
    explicit: bool = False
    pairwise: bool = False
    assumptions: tuple[str, ...] = ()
    feature_map: FeatureMap | None = None
    stored_rows: int = 0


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
        parts = (X[span] for span in spans(X.shape[0], _DIAGONAL_BLOCK))
        blocks = (checked_block(self, part, part) for part in parts)
        return np.concatenate([np.zeros(0), *(np.diagonal(block).copy() for block in blocks)])

    def prepare(self, X: Any) -> Rows:
        """Validated inputs: a float matrix for a table of numbers, else an array of objects."""
        return as_rows(X)

    def fit(self, X: Rows) -> "Kernel":
        """The kernel to use with these prepared training rows; most kernels return themselves."""
        return self

    def encode(self, X: Rows) -> Rows:
        """Prepared rows in the form that `block` takes: anything with `shape` and row indexing."""
        return X

    def __hints__(self) -> Hints:
        """Faster ways to its values. A subclass that overrides `block` inherits none."""
        return Hints()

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
        return tiled_block(kernel, encoded if Z is None else kernel.encode(left), encoded)

    def diag(self, X: Any) -> Array:
        """k(x, x) for each input."""
        rows = self.prepare(X)
        kernel = self.fit(rows)
        return checked_diagonal(kernel, kernel.encode(rows))

    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches `__rmul__`

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Real):  # 0 is where `sum` starts
            return self + _algebra().Constant(other) if other != 0 else self
        return _algebra().Sum.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Real):
            return _algebra().Scaled(self, other)
        return _algebra().Product.of(self, other) if isinstance(other, Kernel) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, divisor: float) -> "Kernel":
        return self * (1 / number("To stay PSD, the divisor of a kernel", divisor, above=0))

    def __pow__(self, exponent: int) -> "Kernel":
        return _algebra().Power(self, exponent)

    def __neg__(self, *_: object) -> NoReturn:
        raise InputError(
            f"A difference or a negative with {self!r} need not be PSD. Use sums and positive "
            "weights, or write it with kernels.from_function, which is checked on the data."
        )

    __sub__ = __rsub__ = __neg__


def _algebra() -> ModuleType:
    from kernelopt.kernels import algebra  # it is built on this module

    return algebra


class VectorKernel(Kernel):
    """A kernel on the rows of a dense or sparse matrix."""

    def prepare(self, X: Any) -> Rows:
        return as_matrix(unpacked(X))


class FeatureKernel(Kernel):
    """A kernel whose encoded rows are its features, and which is therefore PSD."""

    def block(self, X: Rows, Z: Rows) -> Array:
        return inner_products(X, Z)

    def diagonal(self, X: Rows) -> Array:
        return squared_norms(X)

    def __hints__(self) -> Hints:
        return ENCODED_FEATURES

    def _traits(self) -> Traits:
        return Traits(psd=True, explicit=True)


class Recipe(Kernel):
    """A kernel that has values only once `fit` has turned it into another."""

    def block(self, X: Rows, Z: Rows) -> Array:
        raise InputError(f"{self!r} must be fitted first. Call it, as kernel(X, Z), for a block.")


def traits(kernel: Kernel) -> Traits:
    """What may be believed of a kernel: nothing, if its class is not the library's."""
    return kernel._traits() if is_builtin(kernel) else Traits()


def hints(kernel: Kernel) -> Hints:
    """What the kernel declares, which may be wrong."""
    found = kernel.__hints__() if goes_with(kernel, "__hints__", "block") else Hints()
    require_part("The result of __hints__", found, Hints, "kernels.Hints(threadsafe=True)")
    return found


def known_terms(kernel: Kernel) -> Sequence[Term]:
    """The kernel's formula, if it may be believed. A table of a function has no error bound."""
    terms = hints(kernel).profiles if traits(kernel).psd else ()
    return () if needs_table(terms) else terms


def known_profile(kernel: Kernel) -> Profile | None:
    """The kernel's formula, if it is a single profile that may be believed."""
    return lone_term(known_terms(kernel))


def require_same_width(X: Rows, training: Rows) -> None:
    if len(X.shape) == len(training.shape) == 2 and X.shape[1] != training.shape[1]:
        raise InputError(
            f"X has {X.shape[1]} columns, but the rows it is compared with have "
            f"{training.shape[1]}. Pass the same features, in the same order."
        )


def checked_block(kernel: Kernel, X: Rows, Z: Rows) -> Array:
    """`kernel.block` in float64, with its shape and finiteness checked."""

    def block(X: Rows, Z: Rows) -> Array:
        with np.errstate(all="ignore"):
            return checked_values(kernel, kernel.block(X, Z), (X.shape[0], Z.shape[0]))

    return block(X, Z) if is_builtin(kernel) else paced(kernel, block, X, Z)


def tiled_block(kernel: Kernel, X: Rows, Z: Rows, n_jobs: int | None = None) -> Array:
    """`checked_block` for many rows: on every core, with small temporaries, and open to Ctrl-C."""
    known, shape = traits(kernel), (X.shape[0], Z.shape[0])
    side, threadsafe = _TILE, hints(kernel).threadsafe
    if known.explicit or known.feature_map:
        side = _FEATURE_TILE
    elif known.stored_rows:
        side = _COSTLY_TILE if threadsafe else _FEATURE_TILE
    if known.pairwise or shape[0] * shape[1] <= side * side:
        return checked_block(kernel, X, Z)
    remedy = "Ask for it in blocks. `solve` and `predict` never need it whole."
    require_memory(f"A {shape[0]:,} x {shape[1]:,} Gram matrix", 8 * shape[0] * shape[1], remedy)
    out, mirrored = np.empty(shape), known.psd and X is Z

    def fill(corner: tuple[int, int]) -> None:
        rows, columns = (slice(start, start + side) for start in corner)
        left = X[rows]
        right = left if mirrored and known.stored_rows and rows == columns else Z[columns]
        out[rows, columns] = tile = checked_block(kernel, left, right)
        if mirrored and rows != columns:
            out[columns, rows] = tile.T

    starts = [range(0, size, side) for size in shape]
    corners = [(i, j) for i in starts[0] for j in starts[1] if j <= i or not mirrored]
    with Resources(n_jobs=n_jobs) as resources, single_threaded_blas():
        resources.map(fill, corners, threaded=threadsafe)
    return out


def checked_diagonal(kernel: Kernel, X: Rows) -> Array:
    """`kernel.diagonal` in float64, with its shape and finiteness checked."""
    with np.errstate(all="ignore"):
        trusted = is_builtin(kernel) or goes_with(kernel, "diagonal", "block")
        values = kernel.diagonal(X) if trusted else Kernel.diagonal(kernel, X)
        return checked_values(kernel, values, (X.shape[0],))


def checked_values(kernel: Kernel, values: Any, shape: tuple[int, ...]) -> Array:
    array = dense(values)
    if array.dtype.kind not in "biufO":
        raise InputError(f"{kernel!r} returned values of type {array.dtype}. Return real numbers.")
    array = array.astype(np.float64, copy=False)
    if array.shape != shape:
        raise InputError(
            f"{kernel!r} returned shape {array.shape} where {shape} was expected. "
            "Return one value for each pair of inputs."
        )
    require_finite(kernel, array)
    return array


def require_finite(kernel: Kernel, values: Array) -> None:
    if not np.isfinite(values).all():
        raise NotFiniteError(
            f"{kernel!r} overflows or is undefined on these inputs: it gave "
            f"{values[~np.isfinite(values)][0]}. Scale the data, or lower the kernel's parameters."
        )
