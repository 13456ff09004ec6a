"""A penalty made from a user's cvxpy function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.arrays import Array
from kernelopt.errors import InputError
from kernelopt.lazy import cp
from kernelopt.numerics import expressions
from kernelopt.parts import function_name
from kernelopt.penalties.base import RadialPenalty


@dataclass(frozen=True, repr=False)
class CvxpyPenalty(RadialPenalty):
    function: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"from_cvxpy needs a function g(r), got {self.function!r}.")

    def __repr__(self) -> str:
        return f"from_cvxpy({function_name(self.function)})"

    def value(self, r: Array) -> Array:
        function, constant = self.evaluator()
        return function(np.asarray(r, dtype=float)) + constant

    def expression(self, r: Any) -> Any:
        return self.function(r)

    def evaluator(self) -> tuple[Callable[[Array], Array], float]:
        """g, less its added constant, as a NumPy function; and that constant."""
        variable = cp.Variable(name="r", nonneg=True)
        whole = expressions.build(f"The penalty {self!r}", self.function, variable)
        varying, constant = expressions.split_constant(whole)
        evaluate = expressions.evaluator(varying)
        if expressions.is_entrywise(varying):
            return lambda r: evaluate(r, None), float(constant)
        return np.vectorize(lambda r: evaluate(np.array(r), None), otypes=[float]), float(constant)


def from_cvxpy(g: Callable[[Any], Any]) -> RadialPenalty:
    """A penalty from `g(r)`, a convex, non-decreasing cvxpy expression of the norm r = |f|.

    The problem's `lam` multiplies it. No conjugate is needed.
    """
    return CvxpyPenalty(g)
