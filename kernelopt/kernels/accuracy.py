"""How far a built-in kernel's computed values can be from its exact ones.

Each kernel here is PSD, so |k(x, z)| <= sqrt(k(x, x) k(z, z)), and errors are counted in units of
U times that root; see `numerics.ball`. The same count holds for `kernels.precise` with its own U.
Below, d is the number of columns, or of non-zeros.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Rows, is_sparse, most_entries, squared_norms
from kernelopt.kernels.algebra import Constant, Exp, Normalized, Power, Product, Scaled, Sum
from kernelopt.kernels.base import Kernel, checked_diagonal, traits
from kernelopt.kernels.derivatives import Differentiated, steps_of
from kernelopt.kernels.distances import CANCELLED
from kernelopt.kernels.histograms import ChiSquared, Intersection
from kernelopt.kernels.majorants import LEAST_LENGTH, Majorants, compounded
from kernelopt.kernels.maps import Columns, LengthScales, Transformed
from kernelopt.kernels.stationary import Matern, Periodic, RationalQuadratic
from kernelopt.kernels.taylor import expand
from kernelopt.kernels.vector import Gaussian, Laplace, Linear, Polynomial
from kernelopt.kernels.wrappers import FixedWidth
from kernelopt.numerics.ball import FUNCTION_ERROR, SAFE, UNDERFLOW, U
from kernelopt.numerics.doubled import DOUBLED_U

_FUNCTION = FUNCTION_ERROR / U
#: What is assumed where there is no derivation: of Bessel functions, and of other kernels.
_BESSEL, _ASSUMED = 256.0, 64.0
#: The root of the least float, which is what a distance can lose when its squares underflow.
_LOST_DISTANCE = 2.0**-537 / DOUBLED_U
#: Up to this size, squares and their sums do not overflow.
_LARGEST = 1e150


class Accuracy(NamedTuple):
    """What is known of a kernel's errors on some rows.

    Attributes:
        roundings: The error of `block` after `encode`.
        derived: Whether that is proved, and `kernels.precise` has the kernel's formula.
        exact_features: For a kernel with explicit features, whether `encode` rounds none.
    """

    roundings: float
    derived: bool = True
    exact_features: bool = False


def accuracy(kernel: Kernel, X: Rows, moved: int = 0, *, encoded: Rows = None) -> Accuracy:
    """Of a fitted kernel on the prepared rows X, whose entries were each rounded `moved` times.

    Their `encoded` form saves work, if it is at hand.
    """
    match kernel:
        case Linear():  # d products and sums; sum |x_k z_k| <= |x| |z|
            return Accuracy(most_entries(X) + 2 * moved, exact_features=not moved)
        case Constant():
            return Accuracy(3, exact_features=_has_exact_root(kernel.value))
        case Polynomial():  # the base errs as Linear does, and by two more operations
            return Accuracy(_compounded(kernel.degree * (most_entries(X) + 2 * moved + 2)))
        case Intersection():
            return Accuracy(most_entries(X) + moved)
        case ChiSquared():  # a sum of terms of one sign, whose slopes in x and z are at most 3
            reach = 6 * kernel.gamma * moved * float(X.sum(axis=1).max())
            return Accuracy(2 * most_entries(X) + 6 + _FUNCTION + reach)
        case Periodic():
            # An angle errs by 2 pi (3 + moved |x| / period) U, and its sine and cosine by 8 U more.
            # The Gaussian of the 2 d coordinates has a slope of at most 1 / length_scale.
            angle = 2 * math.pi * (3 + moved * abs(X).max() / kernel.period) + 2 * _FUNCTION
            shift = 2 * math.sqrt(X.shape[1]) * angle / kernel.length_scale
            return Accuracy(2 * X.shape[1] + 6 + _FUNCTION + shift)
        case Gaussian():
            return Accuracy(_radial(X, moved, math.sqrt(kernel.gamma), smooth=True))
        case Laplace():  # |x|_1 <= sqrt(d) |x|
            rate = kernel.gamma * math.sqrt(2 * most_entries(X) if kernel.metric == "l1" else 1)
            return Accuracy(_radial(X, moved, rate, smooth=False))
        case RationalQuadratic():
            # Its tail is so heavy that it may be far from 0 where the squared distance overflows.
            reach = abs(X).max() * max(1, 1 / kernel.length_scale / math.sqrt(kernel.alpha))
            own = _radial(X, moved, 1 / kernel.length_scale, smooth=True)
            return Accuracy(own if reach < _LARGEST else math.inf)
        case Matern():
            # Below nu = 0.5 its slope has no bound, so inputs that were moved stand as they are.
            rate, closed = math.sqrt(2 * kernel.nu) / kernel.length_scale, kernel._has_closed_form
            own = _radial(X, moved, rate, smooth=kernel.nu >= 1.5)
            return Accuracy(own if closed else own + _BESSEL, derived=closed)
        case Sum() | Product():
            # For a sum, by Cauchy and Schwarz, the parts' roots add up to at most the sum's root.
            parts = [accuracy(part, part.prepare(X), moved) for part in kernel.parts]
            roundings, derived, exact = zip(*parts, strict=True)
            own = len(parts) + (_magnified(kernel.parts, X) if isinstance(kernel, Product) else 0)
            return Accuracy(_compounded(sum(roundings) + own), all(derived), all(exact))
        case Scaled() | Power() | Exp() | Normalized():
            inner = accuracy(kernel.kernel, X, moved)
            return Accuracy(_after(kernel, inner.roundings, X), inner.derived)
        case Differentiated() if not traits(kernel).feature_map:
            return _of_derivatives(kernel, X)
        case FixedWidth():
            return accuracy(kernel.kernel, X, moved)
        case Columns() | LengthScales():
            moved += isinstance(kernel, LengthScales)
            return accuracy(kernel.kernel, kernel._inner_rows(X), moved)
        case Transformed() if not moved:  # what the function returns is the inner kernel's input
            inner = accuracy(kernel.kernel, kernel._inner_rows(X))
            # A function of many inputs at once may round differently in each batch.
            return inner._replace(
                derived=inner.derived and not getattr(kernel, "vectorized", False)
            )
    if traits(kernel).explicit:  # the encoded rows define it, and counts are whole numbers
        features = kernel.encode(X) if encoded is None else encoded
        values = features.data if is_sparse(features) else features
        return Accuracy(most_entries(features), False, bool((values == np.rint(values)).all()))
    mapping = traits(kernel).feature_map  # its computed features are exactly those of some kernel
    return Accuracy(_ASSUMED + (mapping.anchors.shape[0] if mapping else 0), derived=False)


def _has_exact_root(value: float) -> bool:
    """The square of a float32 is a float64."""
    return value < 1e76 and float(np.float32(math.sqrt(value))) ** 2 == value


def _compounded(roundings: float) -> float:
    """Of factors, which one function follows."""
    return compounded(roundings) + _FUNCTION


def _of_derivatives(kernel: Differentiated, X: Rows) -> Accuracy:
    """Between two plain values it is the inner kernel. Any other entry is a! b! times a Taylor
    coefficient, and so errs by c U M_i M_j for the lengths M = a! L_a of `kernels.majorants`.

    The same bound on the computed diagonal shows by how much M_i^2 can exceed the exact K_ii.
    """
    steps, orders = steps_of(X), X[:, -1].astype(np.intp)
    plain = accuracy(kernel.kernel, steps.points)
    if not orders.any():
        return plain
    found = expand(kernel.kernel, Majorants(steps, lambda *leaf: accuracy(*leaf).roundings))
    own = SAFE * compounded(found.roundings)
    lengths = found.lengths[orders, np.arange(len(X))] * np.maximum(orders, 1)
    error = max(own, plain.roundings) * U * lengths**2
    least = np.maximum(checked_diagonal(kernel, kernel.encode(X)) - error, 0)
    own *= float(np.max(lengths / (np.sqrt(least) + LEAST_LENGTH), initial=1) ** 2)
    return plain._replace(roundings=max(own, plain.roundings) if own < math.inf else math.inf)


def _magnified(factors: Sequence[Kernel], X: Rows, weight: float = 1.0) -> float:
    """What one factor loses to underflow, times the others, beside the product's least diagonal."""
    diagonals = np.array([checked_diagonal(k, k.encode(k.prepare(X))) for k in factors])
    others = max(weight, 1.0) * np.prod(np.maximum(diagonals.max(axis=1), 1))
    least = max(weight * diagonals.prod(axis=0).min(), UNDERFLOW)
    return float(2.0**-1070 * others / least / DOUBLED_U)


def _radial(X: Rows, moved: int, rate: float, *, smooth: bool) -> float:
    """For a function of the distance r whose slope is at most `rate`; if smooth, rate^2 in r^2.

    By differences r^2 has a relative error of (d + 2) U, and the parameters add 6 U. No shape has
    r^2 |dk / d(r^2)| above 1. Up to two functions and a polynomial follow. Sparse rows are
    expanded, with an error of (d + 3) U (|x| + |z|)^2, unless r^2 is below `CANCELLED` of
    |x|^2 + |z|^2. Rounded inputs move r by `moved` U (|x| + |z|).
    """
    terms = most_entries(X) * (2 if is_sparse(X) else 1)
    roundings = terms + 8 + 2 * _FUNCTION + 6 + rate * math.sqrt(terms) * _LOST_DISTANCE
    if rate < 1e3 / _LARGEST and abs(X).max() > _LARGEST:  # r^2 overflows where k is not yet 0
        return math.inf
    if not (moved or is_sparse(X)):
        return roundings
    reach = 2 * rate * math.sqrt(squared_norms(X).max())
    if is_sparse(X):
        roundings += (terms + 3) * min(2 / CANCELLED, reach * reach if smooth else math.inf)
    return roundings + (moved * reach if moved else 0)


def _after(kernel: Scaled | Power | Exp | Normalized, inner: float, X: Rows) -> float:
    """The error of a function of a kernel whose own error is `inner`."""
    if isinstance(kernel, Scaled):
        # Explicit features are each multiplied by a rounded root, or a profile's weight is rounded.
        lost = _magnified([kernel.kernel], X, kernel.weight) if kernel.weight > 1e6 else 0
        return inner + 4 + lost
    if isinstance(kernel, Power):
        return _compounded(kernel.exponent * (inner + 1))
    if isinstance(kernel, Exp):  # an absolute error in the exponent is a relative one
        largest = checked_diagonal(kernel.kernel, kernel.kernel.encode(X)).max()
        return _compounded(inner * largest * (1 + inner * U))
    # The entry and the root of the two diagonal entries each err by `inner`.
    return 2 * inner / (1 - inner * U) + 8 if inner * U < 0.5 else math.inf
