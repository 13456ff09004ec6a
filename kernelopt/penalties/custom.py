"""A penalty made from a user's cvxpy function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import function_name
from kernelopt.numerics import expressions
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.functions import Convex, measured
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
        radii = np.asarray(r, dtype=float)
        values = function.value(radii.ravel(), np.zeros(radii.size, np.intp))
        return values.reshape(radii.shape) + constant.value

    def expression(self, r: Any) -> Any:
        return expressions.as_written(self.function(r))

    def _checked_expression(self) -> Any:
        variable = cp.Variable(name="r", nonneg=True)
        return expressions.build(f"The penalty {self!r}", self.function, variable)

    def evaluator(self) -> tuple[Convex, Ball]:
        """g, less its added constant, as a NumPy function; and that constant."""
        varying, constant = expressions.split_constant(self._checked_expression())
        name = f"the penalty {self!r}"
        if expressions.is_entrywise(varying):
            return expressions.as_function(name, varying), constant
        evaluate = expressions.evaluator(varying)
        each = np.vectorize(lambda r: evaluate(np.array(r), None), otypes=[float])
        return measured(name, lambda r, rows: each(r)), constant


def from_cvxpy(g: Callable[[Any], Any]) -> RadialPenalty:
    """A penalty from `g(r)`, a convex, non-decreasing cvxpy expression of the norm r = |f|.

    It gets the norm, not its square: ridge is `r**2`. The problem's `lam` multiplies it.
    No conjugate is needed.
    """
    return CvxpyPenalty(g)
