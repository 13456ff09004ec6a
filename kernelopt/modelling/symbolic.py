"""What all expressions share: NumPy hands its operations over to them, and they refuse alike."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.errors import InputError

#: For each of NumPy's operators, the method for an expression on its left, and on its right.
_OPERATORS = {
    np.add: ("add", "radd"), np.subtract: ("sub", "rsub"), np.multiply: ("mul", "rmul"),
    np.divide: ("truediv", "rtruediv"), np.matmul: ("matmul", "rmatmul"),
    np.power: ("pow", "rpow"), np.less_equal: ("le", "ge"), np.greater_equal: ("ge", "le"),
    np.equal: ("eq", "eq"), np.not_equal: ("ne", "ne"), np.less: ("lt", "gt"),
    np.greater: ("gt", "lt"), np.negative: ("neg", ""),
}  # fmt: skip
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: operator.methodcaller("sum"),
    np.mean: operator.methodcaller("mean"),
    np.diff: lambda e: e[1:] - e[:-1],
}
_USE_A_LOSS = (
    "For |e|, e ** 2 or max(e, 0), write losses.Absolute()(e, 0), losses.Squared()(e, 0) or "
    "losses.Hinge()(1 - e, 1); for any other convex function, losses.from_function. To bound |e|, "
    "write e <= c and e >= -c."
)


def not_affine(what: str) -> NoReturn:
    raise InputError(f"{what} is not affine. {_USE_A_LOSS}")


class Symbolic:
    """Something that depends on unknown functions or variables."""

    __pandas_priority__ = 5000  # above a data frame's

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        """A lone object, to which SciPy's sparse matrices leave their operators."""
        box = np.empty((), object)
        box[()] = self
        return box

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in _OPERATORS or method != "__call__":
            not_affine(f"numpy.{ufunc.__name__} of an expression")
        if options:
            raise InputError("An array cannot hold an expression. Write a = a + e, not a += e.")
        on_left = inputs[0] is self
        operation = getattr(self, f"__{_OPERATORS[ufunc][not on_left]}__")
        return operation(*(inputs[1:] if on_left else inputs[:1]))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.dot and len(arguments) == 2:
            return arguments[0] @ arguments[1]
        if function not in _FUNCTIONS or len(arguments) > 1 or options:
            raise InputError(
                f"This call of numpy.{function.__name__} cannot take an expression. Use +, -, *, "
                "A @ e, indexing, .sum() and .mean(); after solving, solution[e] is an array."
            )
        return _FUNCTIONS[function](self)

    def __bool__(self) -> NoReturn:
        raise InputError(
            "An expression is neither true nor false until it is solved, so `if`, max() and min() "
            f"cannot take one. {_USE_A_LOSS}"
        )

    def __abs__(self) -> NoReturn:
        not_affine("abs() of an expression")

    def __rtruediv__(self, _: Any) -> NoReturn:
        not_affine("Division by an expression")

    def __rpow__(self, _: Any) -> NoReturn:
        not_affine("An expression as an exponent")

    def __lt__(self, _: Any) -> NoReturn:
        raise InputError("A strict inequality has no optimum. Use <= or >=, with a small margin.")

    __gt__ = __lt__

    def __ne__(self, _: object) -> NoReturn:
        raise InputError("A constraint with != is not convex. Choose a side: use <= or >=.")
