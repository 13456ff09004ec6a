"""What a penalty is."""

import math
import numbers
from abc import ABC, abstractmethod
from typing import Any

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.parts import collect


class Penalty:
    """A measure of a model's complexity: a `RadialPenalty`, or `L1` or `ElasticNet`."""

    def __call__(self, function: Any) -> Any:
        """The penalty of a `Function`'s norm, as a term for `Minimize`."""
        if not isinstance(self, RadialPenalty):
            raise InputError(
                f"{self!r} acts on the coefficients of the training rows, which only a Problem "
                "has. Use a penalty on the norm: f.norm() can make a whole function 0."
            )
        if not hasattr(function, "_columns"):
            raise InputError(
                f"A penalty is called on a Function, not on {function!r:.60}. For an expression "
                "use a loss, as in losses.Squared()(e, 0).sum(); for numbers, penalty.value(r)."
            )
        return function._under(self)


class RadialPenalty(Penalty, ABC):
    """A convex, non-decreasing function g(r) of the norm r = |f| = sqrt(a'Ka).

    A subclass needs only `value`. `expression` adds the cvxpy backends, and the conjugate methods
    give the dual program a closed form. Certificates never rely on a subclass's conjugate: they
    bound it from `value`.
    """

    @abstractmethod
    def value(self, r: Array) -> Array:
        """g(r), elementwise for r >= 0; +inf where r is not allowed."""

    def expression(self, r: Any) -> Any:
        """The same as a convex cvxpy expression of the non-negative scalar r, or None."""
        return None

    def conjugate(self, z: Array) -> Array | None:
        """g*(z) = sup over r >= 0 of z r - g(r), for 0 <= z <= `conjugate_limit()`; or None."""
        return None

    def conjugate_limit(self) -> float:
        """The greatest z at which the conjugate is finite: the steepest slope of g."""
        return math.inf

    def conjugate_expression(self, z: Any) -> Any:
        """The conjugate as a convex cvxpy expression of the non-negative scalar z, or None."""
        return None

    def __add__(self, other: "RadialPenalty | float") -> "RadialPenalty":
        from kernelopt.penalties.algebra import Sum

        if isinstance(other, Penalty) and not isinstance(other, RadialPenalty):
            raise InputError(
                f"{other!r} acts on the coefficients and cannot be added to a norm penalty. "
                "Use ElasticNet(l1_ratio) for a sparse model with a quadratic term."
            )
        if not isinstance(other, RadialPenalty | numbers.Real):
            return NotImplemented
        return collect(Sum, "penalty", [(1.0, self), (1.0, other)])

    __radd__ = __add__

    def __mul__(self, weight: float) -> "RadialPenalty":
        from kernelopt.penalties.algebra import Sum

        if not isinstance(weight, numbers.Real):
            return NotImplemented
        return collect(Sum, "penalty", [(weight, self)])

    __rmul__ = __mul__

    def __sub__(self, constant: float) -> "RadialPenalty":
        if not isinstance(constant, numbers.Real):
            raise InputError(
                f"A difference of penalties, here minus {constant!r}, need not be convex. "
                "If this one is, write it out with penalties.from_cvxpy."
            )
        return self + -float(constant)
