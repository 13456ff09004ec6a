"""A kernel's Taylor coefficients in a step along one column of each input.

The coefficient (p, q) is that of s^p u^q in k(x + s e_i, z + u e_j). `expand` builds them from
those of the kernel's leaves: in float64 or double-double by `kernels.series`, and as bounds by
`kernels.majorants`.
"""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.kernels.algebra import Constant, Exp, Power, Product, Scaled, Sum
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.maps import Columns, LengthScales
from kernelopt.kernels.stationary import Matern, Periodic, RationalQuadratic
from kernelopt.kernels.vector import Gaussian, Linear, Polynomial
from kernelopt.kernels.wrappers import FixedWidth

#: The highest order of derivative that a Matern kernel's functions have, by its nu.
MATERN_ORDERS = {1.5: 1, 2.5: 2}

#: For each `LengthScales` on the way down to a kernel, its scales.
Scales = tuple[Array, ...]
RadialKernel = Gaussian | Matern | RationalQuadratic


@dataclass(frozen=True)
class Steps:
    """Inputs as a part of a kernel sees them, each with the column along which it steps.

    Attributes:
        points: Not yet divided by the `scales`, so that their differences lose nothing.
        columns: -1 where the part does not see that column.
    """

    points: Array
    columns: Index
    scales: Scales = ()

    def selected(self, columns: list[int]) -> "Steps":
        places = np.full(self.points.shape[1] + 1, -1)
        places[columns] = np.arange(len(columns))
        scales = tuple(each[columns] for each in self.scales)
        return Steps(self.points[:, columns], places[self.columns], scales)

    def scaled(self, scales: Array) -> "Steps":
        return replace(self, scales=(*self.scales, scales))


class Leaves(ABC):
    """What `expand` makes of the simplest kernels: values that have `+`, `*` and `exp`."""

    @abstractmethod
    def within(self, change: Callable[[Steps], Steps]) -> Self: ...

    @abstractmethod
    def constant(self, value: float) -> Any: ...

    @abstractmethod
    def linear(self) -> Any: ...

    @abstractmethod
    def radial(self, kernel: RadialKernel) -> Any: ...

    @abstractmethod
    def periodic(self, kernel: Periodic) -> Any: ...

    @abstractmethod
    def unmoved(self, kernel: Kernel) -> Any:
        """Any other kernel. `require_smooth` has made sure that it sees no step."""


def expand(kernel: Kernel, leaves: Leaves) -> Any:
    match kernel:
        case Sum() | Product():
            operation = operator.add if isinstance(kernel, Sum) else operator.mul
            return functools.reduce(operation, (expand(part, leaves) for part in kernel.parts))
        case Scaled():
            return leaves.constant(kernel.weight) * expand(kernel.kernel, leaves)
        case Power():
            return _power(expand(kernel.kernel, leaves), kernel.exponent, leaves)
        case Exp():
            return expand(kernel.kernel, leaves).exp()
        case FixedWidth():
            return expand(kernel.kernel, leaves)
        case Columns():
            return expand(kernel.kernel, leaves.within(lambda s: s.selected(list(kernel.columns))))
        case LengthScales():
            return expand(kernel.kernel, leaves.within(lambda s: s.scaled(np.array(kernel.scales))))
        case Constant():
            return leaves.constant(kernel.value)
        case Linear():
            return leaves.linear()
        case Polynomial():
            base = leaves.constant(kernel.gamma) * leaves.linear() + leaves.constant(kernel.coef0)
            return _power(base, kernel.degree, leaves)
        case Periodic():
            return leaves.periodic(kernel)
        case Gaussian() | RationalQuadratic():
            return leaves.radial(kernel)
        case Matern() if kernel.nu in MATERN_ORDERS:
            return leaves.radial(kernel)
    return leaves.unmoved(kernel)


def _power(base: Any, exponent: int, leaves: Leaves) -> Any:
    if exponent < 2:
        return base if exponent else leaves.constant(1.0)
    even = _power(base * base, exponent // 2, leaves)
    return even * base if exponent % 2 else even
