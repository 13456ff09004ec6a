"""Losses made from a user's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import function_name
from kernelopt.base.validation import choice
from kernelopt.losses.base import Loss
from kernelopt.numerics import expressions

TASKS = ("regression", "classification")


@dataclass(frozen=True, repr=False)
class _FromUser(Loss):
    function: Callable[[Any, Array], Any]
    task: str = "regression"
    _maker = ""

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"{self._maker} needs a function f(p, y), got {self.function!r}.")
        choice("task", self.task, TASKS)

    def __repr__(self) -> str:
        task = "" if self.task == "regression" else f", task={self.task!r}"
        return f"{self._maker}({function_name(self.function)}{task})"


class CvxpyLoss(_FromUser):
    _maker = "from_cvxpy"

    def value(self, p: Array, y: Array) -> Array:
        p = np.asarray(p, dtype=float)
        return expressions.evaluator(self.checked_expression(y))(p, None)

    def expression(self, p: Any, y: Array) -> Any:
        return expressions.as_written(self.function(p, y))

    def checked_expression(self, y: Array) -> Any:
        variable = cp.Variable(len(y), name="p")
        return expressions.build(f"The loss {self!r}", self.function, variable, np.asarray(y))


class FunctionLoss(_FromUser):
    _maker = "from_function"

    def value(self, p: Array, y: Array) -> Array:
        return self.function(p, y)


def from_cvxpy(f: Callable[[Any, Array], Any], *, task: str = "regression") -> Loss:
    """A loss from `f(p, y)`, an elementwise convex cvxpy expression of the vector p.

    Its primal, its dual and its certificate all follow; no conjugate is needed.

    Args:
        f: Takes a cvxpy vector p and the NumPy array y, which may have several columns.
        task: With "classification", y may be any two labels, and reaches `f` as -1 and +1.
    """
    return CvxpyLoss(f, task)


def from_function(f: Callable[[Array, Array], Array], *, task: str = "regression") -> Loss:
    """A loss from `f(p, y)`, an elementwise convex NumPy function, for `smo` and `newton`.

    Its convexity is tested rather than proved, and the certificate says so. It should return
    infinity or NaN outside its domain.

    Args:
        f: Takes a vector p and the matching rows of y, which may have several columns.
        task: With "classification", y may be any two labels, and reaches `f` as -1 and +1.
    """
    return FunctionLoss(f, task)
