"""The derivatives of a kernel's functions, as one more kernel.

The derivative of f at x is the inner product of f with that of k(x, .). So values and derivatives
together have a PSD Gram matrix. Its inputs are *tagged rows* [x, column, order].
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, as_matrix, dense, is_sparse, squared_norms
from kernelopt.base.errors import InputError
from kernelopt.base.validation import integer
from kernelopt.kernels.algebra import Constant, Exp, Power, Product, Scaled, Sum
from kernelopt.kernels.approximate import Approximated, Approximation
from kernelopt.kernels.base import (
    FeatureMap,
    Kernel,
    Traits,
    checked_diagonal,
    traits,
)
from kernelopt.kernels.fourier import Waves
from kernelopt.kernels.hints import Hints
from kernelopt.kernels.learned import Learned
from kernelopt.kernels.maps import Columns, LengthScales
from kernelopt.kernels.nystroem import Landmarks
from kernelopt.kernels.series import Arithmetic, Pairs
from kernelopt.kernels.stationary import Matern, Periodic, RationalQuadratic
from kernelopt.kernels.taylor import MATERN_ORDERS, Steps
from kernelopt.kernels.vector import Gaussian, Laplace, Linear, Polynomial
from kernelopt.kernels.waves import wave_map, wave_rows
from kernelopt.kernels.wrappers import FixedWidth, Wrapper
from kernelopt.runtime.memory import require_memory

_DIFFERENCES = "constrain differences such as f(X + step) - f(X)"


def tagged(rows: Rows, column: int = 0, order: int = 0) -> Array:
    """Prepared rows, each standing for the derivative of this order in this column."""
    if not (is_sparse(rows) or (rows.ndim == 2 and rows.dtype != object)):
        raise InputError(
            "Derivatives need X to be a table of numbers, but it holds other objects. To compare "
            "the function at two inputs, constrain differences such as f(X1) - f(X2)."
        )
    size, width = rows.shape
    column = integer("column", column, at_least=0)
    if column >= width:
        raise InputError(f"column is {column}, but X has {width} columns. Positions count from 0.")
    if integer("order", order, at_least=0) > 2:
        raise InputError(f"order must be 1 or 2, got {order}. For a higher one, {_DIFFERENCES}.")
    what = f"Derivatives need dense rows, and {size:,} x {width:,} values"
    require_memory(what, 16 * size * (width + 2), f"Use fewer columns, or {_DIFFERENCES}.")
    out = np.empty((size, width + 2))
    out[:, :-2], out[:, -2], out[:, -1] = dense(rows), column if order else 0, order
    return out


def points_of(X: Array) -> Array:
    """The inputs x of tagged rows."""
    return np.ascontiguousarray(X[:, :-2])


def steps_of(X: Array) -> Steps:
    return Steps(points_of(X), np.where(X[:, -1] > 0, X[:, -2], -1).astype(np.intp))


def require_smooth(kernel: Kernel, order: int, column: int | None = None) -> None:
    """Raises unless the kernel's functions have such derivatives, in this column or in all."""
    if order == 0:
        return
    core = _core(Sum(kernel.kernels) if isinstance(kernel, Learned) else kernel)
    _require_smooth(
        core.kernel if isinstance(core, Approximation | Approximated) else core, order, column
    )
    if not traits(kernel).psd:
        _refuse(kernel, "it is not positive semi-definite by construction")


def _core(kernel: Kernel) -> Kernel:
    """The kernel without its outermost weights."""
    while type(kernel) in (Scaled, FixedWidth):
        kernel = kernel.kernel  # type: ignore[attr-defined]
    return kernel


def _refuse(kernel: Kernel, reason: str, remedy: str = f"Instead, {_DIFFERENCES}") -> NoReturn:
    raise InputError(f"Derivatives cannot be taken with {kernel!r}: {reason}. {remedy}.")


def _require_smooth(kernel: Kernel, order: int, column: int | None) -> None:
    smoother = "Instead, use Matern(nu=2.5) or Gaussian"
    match kernel:
        case Sum() | Product():
            for part in kernel.parts:
                _require_smooth(part, order, column)
        case Columns():
            places = [i for i, each in enumerate(kernel.columns) if column in (each, None)]
            if len({kernel.columns[i] for i in places}) < len(places):
                _refuse(kernel, "it names a column twice", "Weight columns with LengthScales")
            if places:
                _require_smooth(kernel.kernel, order, None if column is None else places[0])
        case Scaled() | Power() | Exp() | FixedWidth() | LengthScales():
            _require_smooth(kernel.kernel, order, column)
        case Approximation() | Approximated():
            remedy = "Approximate the whole kernel, as in Nystroem(k1 + k2, rank)"
            _refuse(kernel, "it is an approximation inside another kernel", remedy)
        case Laplace():
            _refuse(kernel, "its functions have no derivatives", smoother)
        case Matern() if kernel.nu <= order:
            _refuse(kernel, f"its functions have no derivatives of order {order}", smoother)
        case Matern() if kernel.nu not in MATERN_ORDERS:
            _refuse(kernel, "they are supported for nu of 1.5 and 2.5 only", smoother)
        case Constant() | Linear() | Polynomial():
            pass
        case Gaussian() | Matern() | RationalQuadratic() | Periodic():
            pass
        case _:
            _refuse(kernel, "no formula for them is known")


def by_orders(X: Array) -> Iterator[tuple[int, Index, Array]]:
    """Each order among the tagged rows, the places of its rows, and those rows."""
    for order in range(3):
        if len(places := np.flatnonzero(X[:, -1] == order)):
            yield order, places, X if len(places) == len(X) else X[places]


def derivative_blocks(
    kernel: Kernel, X: Array, Z: Array, arithmetic: Arithmetic
) -> Iterator[tuple[tuple[Index, ...], Any]]:
    """The block of `Differentiated(kernel)` for each two orders, after its index in the whole."""
    for a, rows, left in by_orders(X):
        for b, columns, right in by_orders(Z):
            if a == b == 0:
                block = arithmetic.block(kernel, points_of(left), points_of(right), ())
            else:
                pairs = Pairs((steps_of(left), steps_of(right)), (a, b), arithmetic)
                block = pairs.derivatives(kernel)
            yield np.ix_(rows, columns), block


@dataclass(frozen=True, repr=False)
class Differentiated(Wrapper):
    """d^a / dx_i^a d^b / dz_j^b kernel(x, z), between the tagged rows [x, i, a] and [z, j, b].

    It has features where `kernel` does. Otherwise its encoded rows are the tagged rows themselves.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Learned):  # whose parts are differentiated one by one
            super().__post_init__()

    def prepare(self, X: Any) -> Rows:
        return dense(as_matrix(X))

    def _require_tags(self, X: Array) -> None:
        for column, order in np.unique(X[X[:, -1] != 0, -2:], axis=0).tolist():
            if order not in (1, 2) or column not in range(X.shape[1] - 2):
                raise InputError(
                    f"A row asks for the derivative of order {order:g} in column {column:g}. The "
                    f"order must be 1 or 2, and the column one of {X.shape[1] - 2}."
                )
            require_smooth(self.kernel, int(order), int(column))

    def fit(self, X: Rows) -> Kernel:
        self._require_tags(X)
        points = points_of(X)
        firsts = np.sort(np.unique(points, axis=0, return_index=True)[1])
        return self._around(self.kernel.fit(self.kernel.prepare(points[firsts])))

    def encode(self, X: Rows) -> Rows:
        self._require_tags(X)
        if traits(self.kernel).explicit:
            return _affine_features(self.kernel.encode, X)
        core = _core(self.kernel)
        if isinstance(core, Waves):
            return wave_rows(core, steps_of(X), X[:, -1])
        return Differentiated(core.kernel).encode(X) if isinstance(core, Landmarks) else X

    @cached_property
    def _map(self) -> FeatureMap | None:
        return _feature_map(self.kernel)

    def block(self, X: Rows, Z: Rows) -> Array:
        if self._map is not None:
            return self._map.block(X, Z)
        if traits(self.kernel).explicit:
            return X @ Z.T
        out = np.empty((len(X), len(Z)))
        for places, block in derivative_blocks(self.kernel, X, Z, Arithmetic()):
            if block.shape == out.shape:
                return block
            out[places] = block
        return out

    def diagonal(self, X: Rows) -> Array:
        if self._map is not None:
            return self._map.diagonal(X)
        if traits(self.kernel).explicit:
            return squared_norms(X)
        out, plain = np.empty(len(X)), X[:, -1] == 0
        if plain.any():
            out[plain] = checked_diagonal(self.kernel, self.kernel.encode(points_of(X[plain])))
        out[~plain] = Kernel.diagonal(self, X[~plain])
        return out

    def __hints__(self) -> Hints:
        return self._hints_of_other_values()

    def _traits(self) -> Traits:
        return replace(traits(self.kernel), feature_map=self._map, stored_rows=0)

    def __repr__(self) -> str:
        return f"<{self.kernel!r} and its derivatives>"


def _affine_features(encode: Callable[[Array], Rows], X: Array) -> Array:
    """An explicit feature that sees a column is a multiple of it, so differences are exact."""
    points, first = points_of(X), X[:, -1] == 1
    features = np.where(X[:, -1:] == 0, dense(encode(points)), 0.0)
    if first.any():
        along = np.arange(points.shape[1]) == X[first, -2:-1]
        high, low = (dense(encode(np.where(along, end, points[first]))) for end in (1.0, 0.0))
        features[first] = high - low
    return features


def _feature_map(kernel: Kernel) -> FeatureMap | None:
    """That of `Differentiated(kernel)`, for an approximation or a multiple of one."""
    match kernel:
        case Scaled():
            inner = _feature_map(kernel.kernel)
            return inner and inner.scaled(kernel.weight)
        case FixedWidth():
            return _feature_map(kernel.kernel)
        case Landmarks():
            exact = Differentiated(kernel.kernel)
            return replace(kernel._map, kernel=exact, anchors=exact.encode(tagged(kernel.anchors)))
        case Waves():
            return wave_map(kernel)
    return None


def plain_kernel(kernel: Kernel) -> Kernel:
    """The kernel on ordinary rows."""
    return kernel.kernel if isinstance(kernel, Differentiated) else kernel
