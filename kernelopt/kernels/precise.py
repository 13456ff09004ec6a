"""The built-in vector kernels once more, in double-double, from their parameters and inputs."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, dense, is_sparse
from kernelopt.base.lazy import exact
from kernelopt.kernels.algebra import TINY, Constant, Exp, Normalized, Power, Product, Scaled, Sum
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.derivatives import Differentiated, derivative_blocks
from kernelopt.kernels.distances import on_used_columns
from kernelopt.kernels.fourier import PHASE, Wave
from kernelopt.kernels.histograms import ChiSquared, Intersection
from kernelopt.kernels.maps import Columns, LengthScales, Transformed
from kernelopt.kernels.series import Arithmetic
from kernelopt.kernels.stationary import Matern, Periodic, RationalQuadratic
from kernelopt.kernels.taylor import Scales
from kernelopt.kernels.vector import Gaussian, Laplace, Linear, Polynomial
from kernelopt.kernels.waves import WaveDerivatives, wave_parts
from kernelopt.kernels.wrappers import FixedWidth
from kernelopt.numerics.doubled import Doubled, pairs

#: The diagonal is taken from blocks of this side.
_SIDE = 32
_TURN = Doubled(2 * math.pi, 2.4492935982947064e-16)


def precise_block(kernel: Kernel, X: Rows, Z: Rows, scales: Scales = ()) -> Doubled:
    """k(x, z) for prepared rows, of a kernel whose `accuracy` is derived."""
    match kernel:
        case Constant():
            return Doubled(np.full((X.shape[0], Z.shape[0]), kernel.value)) + 0.0
        case Sum() | Product():
            parts = (precise_block(k, k.prepare(X), k.prepare(Z), scales) for k in kernel.parts)
            operation = operator.add if isinstance(kernel, Sum) else operator.mul
            return functools.reduce(operation, parts)
        case Scaled():
            return precise_block(kernel.kernel, X, Z, scales) * kernel.weight
        case Power():
            return precise_block(kernel.kernel, X, Z, scales) ** kernel.exponent
        case Exp():
            return precise_block(kernel.kernel, X, Z, scales).exp()
        case Normalized():
            left, right = (
                _inverse_root(precise_diagonal(kernel.kernel, A, scales)) for A in (X, Z)
            )
            return precise_block(kernel.kernel, X, Z, scales) * left.map(np.vstack) * right
        case Differentiated():
            high, low = np.empty((2, len(X), len(Z)))
            for places, block in derivative_blocks(kernel.kernel, X, Z, _Precisely()):
                high[places], low[places] = block.high, block.low
            return Doubled(high, low)
        case WaveDerivatives():
            (*rows, plain), waves = wave_parts(X), Doubled(wave_parts(Z)[0])
            turns, p, q = (pairs(exact.DOT, Doubled(each), waves) for each in rows)
            turns, p, q = turns + PHASE, p * _TURN, q * _TURN
            return (-(p * p) + plain) * turns.cos_turns() - q * (turns - 0.25).cos_turns()
        case FixedWidth():
            return precise_block(kernel.kernel, X, Z, scales)
        case LengthScales():
            X, Z = (Linear().prepare(rows) for rows in (X, Z))
            return precise_block(kernel.kernel, X, Z, (*scales, np.array(kernel.scales)))
        case Transformed():
            if isinstance(kernel, Columns):
                scales = tuple(each[list(kernel.columns)] for each in scales)
            return precise_block(
                kernel.kernel, kernel._inner_rows(X), kernel._inner_rows(Z), scales
            )
    if is_sparse(X) and is_sparse(Z):  # a column that is zero in both adds nothing to any of these
        used = np.union1d(X.indices, Z.indices) if X.nnz + Z.nnz else np.zeros(1, np.intp)
        (X, Z), scales = on_used_columns(X, Z), tuple(each[used] for each in scales)
    inputs = (functools.reduce(operator.truediv, scales, Doubled(dense(A))) for A in (X, Z))
    return _on_vectors(kernel, *inputs)


def _on_vectors(kernel: Kernel, X: Doubled, Z: Doubled) -> Doubled:
    match kernel:
        case Linear():
            return pairs(exact.DOT, X, Z)
        case Polynomial():
            return (pairs(exact.DOT, X, Z) * kernel.gamma + kernel.coef0) ** kernel.degree
        case Wave():
            return (pairs(exact.DOT, X, Z) + PHASE).cos_turns()
        case Intersection():
            return pairs(exact.MINIMUM, X, Z)
        case ChiSquared():
            return (pairs(exact.CHI_SQUARED, X, Z) * -kernel.gamma).exp()
        case Laplace(metric="l1"):
            return (pairs(exact.ABSOLUTE_DISTANCE, X, Z) * -kernel.gamma).exp()
        case Periodic():
            X, Z = _on_circles(X, kernel.period), _on_circles(Z, kernel.period)
    square = pairs(exact.SQUARED_DISTANCE, X, Z)
    if isinstance(kernel, Gaussian):
        return (square * -kernel.gamma).exp()
    if isinstance(kernel, Laplace):
        return (square.sqrt() * -kernel.gamma).exp()
    assert isinstance(kernel, Periodic | RationalQuadratic | Matern)
    square = square / kernel.length_scale / kernel.length_scale
    if isinstance(kernel, Periodic):
        return (square * -0.5).exp()
    if isinstance(kernel, RationalQuadratic):
        return ((square / (2 * kernel.alpha)).log1p() * -kernel.alpha).exp()
    s = (square * (2 * kernel.nu)).sqrt()
    return (-s).exp() * (s * float(kernel.nu > 1) * (s * float(kernel.nu > 2) / 3.0 + 1.0) + 1.0)


def _on_circles(X: Doubled, period: float) -> Doubled:
    turns = (Doubled(np.fmod(X.high, period)) + X.low) / period  # fmod is exact
    cosines, sines = turns.cos_turns(), (turns - 0.25).cos_turns()
    return Doubled(np.hstack([cosines.high, sines.high]), np.hstack([cosines.low, sines.low]))


class _Precisely(Arithmetic):
    turn = _TURN
    exp, log1p, sqrt = map(staticmethod, (Doubled.exp, Doubled.log1p, Doubled.sqrt))

    def number(self, value: Any) -> Doubled:
        return Doubled(np.asarray(value, float))

    def select(self, values: Doubled, function: Callable[[Array], Array]) -> Doubled:
        return values.map(function)

    def dots(self, X: Doubled, Z: Doubled) -> Doubled:
        return pairs(exact.DOT, X, Z)

    def squares(self, X: Doubled, Z: Doubled, weights: Any = None) -> Doubled:
        if weights is None:
            return pairs(exact.SQUARED_DISTANCE, X, Z)
        columns = (operator.itemgetter((..., [k])) for k in range(X.high.shape[1]))
        terms = (self.squares(X.map(one), Z.map(one)) * weights.map(one) for one in columns)
        return functools.reduce(operator.add, terms)

    def circles(self, X: Doubled, period: float) -> Doubled:
        return _on_circles(X, period)

    def block(self, kernel: Kernel, X: Array, Z: Array, scales: Scales) -> Doubled:
        return precise_block(kernel, X, Z, scales)


def _inverse_root(squares: Doubled) -> Doubled:
    """Zero where `Normalized` takes it to be."""
    kept = squares.high > TINY
    return Doubled(kept.astype(float)) / (squares + np.where(kept, 0.0, 1.0)).sqrt()


def precise_diagonal(kernel: Kernel, X: Rows, scales: Scales = ()) -> Doubled:
    parts = (X[start : start + _SIDE] for start in range(0, X.shape[0], _SIDE))
    pieces = [precise_block(kernel, part, part, scales).map(np.diagonal) for part in parts]
    return Doubled(*np.hstack([(each.high, each.low) for each in pieces]))
