"""Bounds on the Taylor coefficients that `kernels.series` computes, and on their errors.

Each input has *lengths* L_0, L_1 and L_2, such that the coefficient (p, q) of a pair is at most
L_p(x) L_q(z), and errs by at most `roundings` U times that. The count holds in double-double too,
where a root takes 8 roundings, as other functions do in both. Below, d is the number of columns.

A length is 0 only if those coefficients are exactly 0, also as computed. Any other is at least
`_LEAST`, so an operation that underflows errs by less than one more rounding.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelopt.base.arrays import Array, squared_norms
from kernelopt.kernels.base import Kernel, checked_diagonal
from kernelopt.kernels.stationary import Matern, Periodic, RationalQuadratic
from kernelopt.kernels.taylor import Leaves, RadialKernel, Steps
from kernelopt.kernels.vector import Gaussian
from kernelopt.numerics.ball import U

_LEAST = 2.0**-484
#: The checker adds this to sqrt(K_ii). Then whatever underflows in an entry is far below its error.
LEAST_LENGTH = 1e-140
#: While weights and their inverses are below the first, alpha and its inverse below the second,
#: and the inputs below the third, t does not overflow in a leaf, and what underflows is nothing.
_WEIGHT, _ALPHA, _INPUT = 1e40, 1e10, 1e100


def _floored(lengths: Array, nonzero: Any = False) -> Array:
    return np.where((lengths != 0) | nonzero, np.maximum(lengths, _LEAST), 0.0)


def _within(values: Any, limit: float) -> bool:
    return bool(np.all((1 / limit < values) & (values < limit)))


def compounded(roundings: float) -> float:
    """Relative errors e_k of factors give at most exp(sum e_k) - 1."""
    return math.expm1(min(roundings * U, 700.0)) / U


@dataclass(frozen=True)
class Majorant:
    """`lengths` has a row for each order, and a column for each input."""

    lengths: Array
    roundings: float

    def __add__(self, other: "Majorant") -> "Majorant":
        """By Cauchy and Schwarz, lengths add in squares."""
        roundings = max(self.roundings, other.roundings) + 1
        return Majorant(np.hypot(self.lengths, other.lengths), roundings)

    def __mul__(self, other: "Majorant") -> "Majorant":
        """Lengths convolve as coefficients do. Up to 9 products, which may underflow, are added."""
        a, b = self.lengths, other.lengths
        lengths = np.array([sum(a[k] * b[p - k] for k in range(p + 1)) for p in range(3)])
        return Majorant(_floored(lengths), self.roundings + other.roundings + 18)

    def exp(self) -> "Majorant":
        """The lengths of sum_n k^n / n!, by the rules above and Minkowski's inequality.

        A term is exp(k), whose relative error is the absolute one of k, times up to four
        coefficients. The function and the series' own products and sums take 64 roundings.
        """
        (square, first, second), roundings = self.lengths, compounded(self.roundings)
        square = square * square
        gain = np.sqrt(1 + square)
        second = gain * second + np.sqrt(2 + square * (4 + square)) / 2 * first * first
        lengths = _floored(np.array([np.ones_like(square), gain * first, second]))
        return Majorant(lengths * np.exp(square / 2), roundings * (square.max() + 4) + 64)


@dataclass(frozen=True)
class Majorants(Leaves):
    """The `Majorant` of each leaf.

    Attributes:
        accuracy: A kernel's roundings, on rows that were each rounded so many times.
    """

    steps: Steps
    accuracy: Callable[[Kernel, Array, int], float]

    def within(self, change: Callable[[Steps], Steps]) -> Self:
        return replace(self, steps=change(self.steps))

    def _majorant(self, lengths: list[Any], roundings: float, *, in_range: bool = True) -> Majorant:
        """A stretch is rounded once for each of the scales, and a term has up to eight."""
        rows = [np.broadcast_to(each, len(self.steps.points)) for each in lengths]
        roundings += 32 * len(self.steps.scales)
        in_range = in_range and all(_within(each, _WEIGHT) for each in self.steps.scales)
        in_range = in_range and _within(self._stretches, _WEIGHT)
        return Majorant(_floored(np.array(rows, float)), roundings if in_range else math.inf)

    def _divided(self, values: Array) -> Array:
        return functools.reduce(operator.truediv, self.steps.scales, values)

    @property
    def _stretches(self) -> Array:
        return self._divided(np.ones(self.steps.points.shape[1]))

    @property
    def _speeds(self) -> Array:
        """How fast each input moves, as the leaf sees it."""
        return self._stretches[self.steps.columns] * (self.steps.columns >= 0)

    def constant(self, value: float) -> Majorant:
        return self._majorant([math.sqrt(value), 0, 0], 0)

    def unmoved(self, kernel: Kernel) -> Majorant:
        X = self._divided(self.steps.points)
        roundings = self.accuracy(kernel, X, len(self.steps.scales))
        squares = checked_diagonal(kernel, kernel.encode(X)) / max(1 - roundings * U, U)
        return self._majorant([np.sqrt(squares) + LEAST_LENGTH, 0, 0], roundings)

    def linear(self) -> Majorant:
        """The features are x + s e_i. An inner product takes d roundings, and d may underflow."""
        X = self.steps.points
        norms = _floored(np.sqrt(squared_norms(self._divided(X))), X.any(axis=1))
        return self._majorant([norms, self._speeds, 0], 2 * X.shape[1] + 4)

    def radial(self, kernel: RadialKernel) -> Majorant:
        """Each shape is a mean of exp(-c t) over some c > 0, with moments m_p = |shape^(p)(0)|.

        In units of the weights the exact lengths are sqrt(m_p H_2p(0)) / p!, where H is Hermite's
        polynomial with every sign positive. With y^2 = c t and n = p + q, the sizes of the terms of
        a coefficient add up to at most the mean of c^(n / 2) H_n(y) exp(-y^2) / (p! q!). The mean
        of c^(n / 2) is at most sqrt(m_p m_q), so that sum is below 2.4 L_p L_q; and a relative
        error in t, which brings a factor y^2, is magnified to less than 4.1 L_p L_q.

        t takes d + 25 roundings, with its root. A term takes 76: 7 in each of four factors, 20 in
        the series and 28 in the shape's coefficient. For a rational shape exp(-E), E takes 9. As
        E exp(-E) < 0.74 exp(-E / 2), they fall on terms that are at most 12 times those for half
        of its alpha, whose moments are smaller.
        """
        X, roundings, in_range = self.steps.points, 300.0, True
        if isinstance(kernel, Gaussian):
            gamma, moments = kernel.gamma, (1.0, 1.0)
        elif isinstance(kernel, Matern):  # for nu = 1.5, a step that it sees is of order 1
            gamma, moments = kernel._gamma, (1 / 2, 0.0) if kernel.nu == 1.5 else (1 / 6, 1 / 12)
        else:
            gamma, moments = kernel._gamma, (kernel.alpha, kernel.alpha * (kernel.alpha + 1))
        if isinstance(kernel, RationalQuadratic):
            roundings, in_range = 600.0, _within(kernel.alpha, _ALPHA)
        in_range &= _within(gamma * self._stretches**2, _WEIGHT) and abs(X).max() < _INPUT
        weights = gamma * self._speeds**2
        lengths = [1, np.sqrt(2 * moments[0] * weights), math.sqrt(3 * moments[1]) * weights]
        return self._majorant(lengths, 5 * X.shape[1] + roundings, in_range=in_range)

    def periodic(self, kernel: Periodic) -> Majorant:
        """With r = 1 / length_scale and R = max(r, 1), the lengths are 1, r and r R per radian.

        Let exp(-y^2 / 2) be the value. Then r^2 |sin(angle)| <= r y, and the exponent's other
        coefficients are at most r^2 / (p! q!). So in units of L_p L_q the sizes of the terms add
        up to less than 3, their slope in y is below 5, and their slopes in the exponent's eight
        coefficients add up to less than 10. A point on a circle errs by A U, as in
        `kernels.accuracy`. That moves y by 3 r sqrt(d) A U, and those coefficients by 4 R A U.
        The relative errors are as for a radial shape in 2 d columns.
        """
        X, r = self.steps.points, 1 / kernel.length_scale
        turns = len(self.steps.scales) * abs(self._divided(X)).max() / kernel.period
        angle, most = 2 * math.pi * (3 + turns) + 16, max(r, 1.0)
        roundings = 10 * X.shape[1] + 400 + angle * (15 * r * math.sqrt(X.shape[1]) + 40 * most)
        rates = 2 * math.pi / kernel.period * self._speeds
        in_range = _within(r * r, _WEIGHT) and _within(
            (self._stretches / kernel.period) ** 2, _WEIGHT
        )
        return self._majorant([1, r * rates, r * most * rates**2], roundings, in_range=in_range)
