"""The Taylor coefficients of `kernels.taylor` for every pair of inputs, in either precision."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.kernels.base import Kernel, checked_block
from kernelopt.kernels.stationary import Matern, Periodic
from kernelopt.kernels.taylor import Leaves, RadialKernel, Scales, Steps, expand
from kernelopt.kernels.vector import Gaussian

#: A Matern shape's high derivatives are infinite at t = 0, where their factors vanish faster.
#: Adding this to t keeps them finite, and moves a coefficient by a share of about its root.
_APART = 1e-80


class Arithmetic:
    """What a `Pairs` needs beyond + - * /. This is float64; `kernels.precise` has double-double."""

    turn: Any = 2 * math.pi
    exp: Any = np.exp
    log1p: Any = np.log1p
    sqrt: Any = np.sqrt

    def number(self, value: Any) -> Any:
        return np.asarray(value, float)

    def select(self, values: Any, function: Callable[[Array], Array]) -> Any:
        return function(values)

    def dots(self, X: Any, Z: Any) -> Any:
        return X @ Z.T

    def squares(self, X: Any, Z: Any, weights: Any = None) -> Any:
        """Squared distances, by differences, perhaps with a weight for each column."""
        from scipy.spatial.distance import cdist

        return cdist(X, Z, "sqeuclidean", w=weights)

    def circles(self, X: Any, period: float) -> Any:
        return Periodic(period=period).encode(X)

    def block(self, kernel: Kernel, X: Array, Z: Array, scales: Scales) -> Any:
        X, Z = (kernel.encode(functools.reduce(operator.truediv, scales, A)) for A in (X, Z))
        return checked_block(kernel, X, Z)


@dataclass(frozen=True)
class Series:
    """The coefficients up to `orders`, of which those that are left out are zero."""

    terms: dict[tuple[int, int], Any]
    orders: tuple[int, int]
    arithmetic: Arithmetic

    def _of(self, terms: Iterable[tuple[tuple[int, int], Any]]) -> "Series":
        sums: dict[tuple[int, int], Any] = {}
        for key, value in terms:
            sums[key] = sums[key] + value if key in sums else value
        return Series(sums, self.orders, self.arithmetic)

    def __add__(self, other: "Series") -> "Series":
        return self._of([*self.terms.items(), *other.terms.items()])

    def __mul__(self, other: "Series") -> "Series":
        return self._of(
            ((p + r, q + t), x * y)
            for (p, q), x in self.terms.items()
            for (r, t), y in other.terms.items()
            if p + r <= self.orders[0] and q + t <= self.orders[1]
        )

    def composed(self, coefficients: Iterable[Any]) -> "Series":
        """sum_n coefficients[n] h^n, where h is this series less its constant term."""
        first, *others = itertools.islice(coefficients, 1 + sum(self.orders))
        step = self._of(item for item in self.terms.items() if any(item[0]))
        total = self._of([((0, 0), first)])
        powers = itertools.accumulate(itertools.repeat(step), operator.mul)
        for coefficient, power in zip(others, powers, strict=False):
            total += self._of((key, coefficient * value) for key, value in power.terms.items())
        return total

    def exp(self) -> "Series":
        return self.composed(_exponential(self.arithmetic.exp(self.terms[0, 0])))


def _exponential(value: Any) -> Iterator[Any]:
    """The Taylor coefficients of exp, where it has this value."""
    yield value
    for n in itertools.count(2):
        yield value
        value = value / float(n)


def _rational(arithmetic: Arithmetic, t: Any, alpha: float) -> Iterator[Any]:
    """Those of (1 + t - h)^-alpha in h."""
    value, base = arithmetic.exp(arithmetic.log1p(t) * -alpha), t + 1.0
    for n in itertools.count():
        yield value
        value = value * ((arithmetic.number(alpha) + float(n)) / (n + 1.0)) / base


def _matern(arithmetic: Arithmetic, t: Any, nu: float) -> Iterator[Any]:
    """Those of the shape at t - h, up to twice the highest order that it has."""
    s = arithmetic.sqrt(t + _APART)
    decay = arithmetic.exp(-s)
    rough = (s + 1.0) * decay
    if nu == 1.5:
        yield rough
        yield decay * 0.5
        yield decay / (s * 8.0)
    else:
        yield rough + s * s * decay / 3.0
        yield rough / 6.0
        yield decay / 24.0
        yield decay / (s * 144.0)
        yield rough / (s * s * s * 1152.0)


@dataclass(frozen=True)
class Pairs(Leaves):
    """The `Series` of every pair of an input on one side and an input on the other."""

    sides: tuple[Steps, Steps]
    orders: tuple[int, int]
    arithmetic: Arithmetic

    def derivatives(self, kernel: Kernel) -> Any:
        """The block of the kernel's derivatives of these orders."""
        values = expand(kernel, self).terms.get(self.orders, self.arithmetic.number(0.0))
        factor = float(math.prod(map(math.factorial, self.orders)))
        shape = tuple(len(side.points) for side in self.sides)

        def whole(part: Array) -> Array:
            return part if part.shape == shape else np.full(shape, part)

        return self.arithmetic.select(values if factor == 1 else values * factor, whole)

    def within(self, change: Callable[[Steps], Steps]) -> Self:
        return replace(self, sides=(change(self.sides[0]), change(self.sides[1])))

    def _series(self, terms: dict[tuple[int, int], Any]) -> Series:
        return Series(terms, self.orders, self.arithmetic)

    def constant(self, value: float) -> Series:
        return self._series({(0, 0): self.arithmetic.number(value)})

    def unmoved(self, kernel: Kernel) -> Series:
        X, Z = self.sides
        return self._series({(0, 0): self.arithmetic.block(kernel, X.points, Z.points, X.scales)})

    def _stretches(self) -> Any:
        """What each column is multiplied by."""
        ones = self.arithmetic.number(np.ones(self.sides[0].points.shape[1]))
        return functools.reduce(operator.truediv, self.sides[0].scales, ones)

    def _own(self, side: int, values: Any) -> Any:
        """From a value for each column, that of each step on one side; or 0, if it is not seen."""
        columns = np.expand_dims(self.sides[side].columns, 1 - side)
        return self.arithmetic.select(values, lambda part: part[columns] * (columns >= 0))

    def _entries(self, side: int, both: list[Any], offset: int = 0) -> tuple[Any, Any]:
        """For each pair, in the column of that side's step: its own entry, and the other side's."""
        columns, select = np.maximum(self.sides[side].columns, 0) + offset, self.arithmetic.select
        rows = np.arange(len(columns))
        own = select(both[side], lambda A: np.expand_dims(A[rows, columns], 1 - side))
        return own, select(both[1 - side], lambda A: A.take(columns, 1) if side else A.T[columns])

    def _alike(self) -> Array:
        return np.equal.outer(self.sides[0].columns, self.sides[1].columns).astype(float)

    def linear(self) -> Series:
        stretches = self._stretches()
        both = [stretches * side.points for side in self.sides]
        terms = {(0, 0): self.arithmetic.dots(*both)}
        for side, key in enumerate([(1, 0), (0, 1)]):
            if self.orders[side]:
                terms[key] = self._own(side, stretches) * self._entries(side, both)[1]
        if all(self.orders):
            terms[1, 1] = self._own(0, stretches * stretches) * self._alike()
        return self._series(terms)

    def _of_differences(self, derivatives: Callable[[int], Iterator[Any]]) -> Series:
        """The change in sum_k g_k(x_k - z_k), for even functions g_k.

        `derivatives(side)` are g', g'' and so on in the column of that side's step, at its own
        entry less the other's. Two steps meet in one g_k only if they are along the same column.
        """
        (a, b), terms = self.orders, {}
        left = list(itertools.islice(derivatives(0), a and a + b))
        for q, value in enumerate(itertools.islice(derivatives(1), b), 1):
            terms[0, q] = value if q == 1 else value * 0.5
        for p, value in enumerate(left[:a], 1):
            terms[p, 0] = value if p == 1 else value * 0.5
        for p, q in itertools.product(range(1, a + 1), range(1, b + 1)):
            if p + q <= len(left):
                terms[p, q] = left[p + q - 1] * ((-1) ** q / (p * q)) * self._alike()
        return self._series(terms)

    def radial(self, kernel: RadialKernel) -> Series:
        """A shape at t = sum_k weights_k (x_k - z_k)^2, in powers of the fall in t."""
        arithmetic, stretches = self.arithmetic, self._stretches()
        if isinstance(kernel, Gaussian):
            gamma = arithmetic.number(kernel.gamma)
        elif isinstance(kernel, Matern):
            gamma = arithmetic.number(2 * kernel.nu) / kernel.length_scale / kernel.length_scale
        else:
            gamma = (
                arithmetic.number(0.5) / kernel.alpha / kernel.length_scale / kernel.length_scale
            )
        weights = stretches * stretches * gamma
        X, Z = both = [arithmetic.number(side.points) for side in self.sides]
        scaled = bool(self.sides[0].scales)
        t = arithmetic.squares(X, Z, weights) if scaled else arithmetic.squares(X, Z) * gamma

        def derivatives(side: int) -> Iterator[Any]:
            (own, other), curvature = self._entries(side, both), self._own(side, weights) * -2.0
            yield (own - other) * curvature
            yield curvature

        if isinstance(kernel, Gaussian):
            shape = _exponential(arithmetic.exp(-t))
        elif isinstance(kernel, Matern):
            shape = _matern(arithmetic, t, kernel.nu)
        else:
            shape = _rational(arithmetic, t, kernel.alpha)
        return self._of_differences(derivatives).composed(shape)

    def periodic(self, kernel: Periodic) -> Series:
        """exp(kappa sum_k (cos(angle_k) - 1)), where kappa = 1 / length_scale^2."""
        arithmetic, stretches = self.arithmetic, self._stretches()
        kappa = arithmetic.number(1.0) / kernel.length_scale / kernel.length_scale
        width, scales = self.sides[0].points.shape[1], self.sides[0].scales
        points = (arithmetic.number(side.points) for side in self.sides)
        divided = (functools.reduce(operator.truediv, scales, each) for each in points)
        both = [arithmetic.circles(each, kernel.period) for each in divided]

        def derivatives(side: int) -> Iterator[Any]:
            (c, other_c), (s, other_s) = (self._entries(side, both, k) for k in (0, width))
            value, slope = c * other_c + s * other_s, c * other_s - s * other_c
            rate, factor = self._own(side, stretches * arithmetic.turn / kernel.period), kappa
            while True:
                value, slope, factor = slope, -value, factor * rate
                yield value * factor

        value = arithmetic.exp(arithmetic.squares(both[0], both[1]) * (kappa * -0.5))
        return self._of_differences(derivatives).composed(_exponential(value))
