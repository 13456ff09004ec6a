"""What all expressions share: NumPy hands its operations over to them, and they refuse alike."""

import sys
from inspect import signature
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from kernelopt.base.errors import InputError

#: For each of NumPy's operators, the method for an expression on its left, and on its right.
_OPERATORS = {
    np.add: ("add", "radd"), np.subtract: ("sub", "rsub"), np.multiply: ("mul", "rmul"),
    np.divide: ("truediv", "rtruediv"), np.matmul: ("matmul", "rmatmul"),
    np.power: ("pow", "rpow"), np.less_equal: ("le", "ge"), np.greater_equal: ("ge", "le"),
    np.equal: ("eq", "eq"), np.not_equal: ("ne", "ne"), np.less: ("lt", "gt"),
    np.greater: ("gt", "lt"), np.negative: ("neg", ""), np.positive: ("pos", ""),
}  # fmt: skip
_USE_A_LOSS = (
    "For |e|, e ** 2 or max(e, 0), write losses.Absolute()(e, 0), losses.Squared()(e, 0) or "
    "losses.Hinge()(1 - e, 1); for any other convex function, losses.from_function. To bound |e|, "
    "write e <= c and e >= -c."
)
_NO_CVXPY = (
    "cvxpy's objects and kernelopt's cannot be mixed. Use kernelopt.Variable and kernelopt.losses, "
    "and a number for a Parameter. For cvxpy's atoms, use losses.from_cvxpy, or change the program "
    "that to_cvxpy(problem, 'primal') gives."
)
#: Attributes that users of cvxpy and NumPy look for, and what to write.
_ELSEWHERE = {
    **dict.fromkeys(
        ("value", "dual_value", "solve", "status"),
        "Write solution = solve(problem), and read solution.status, or solution[x] for a function, "
        "an expression or a constraint x.",
    ),
    **dict.fromkeys(
        ("max", "min"), "For the largest entry of an affine e, take t = Variable() with e <= t."
    ),
    "norm": "A Function has one. For an expression, write losses.Squared()(e, 0).sum().",
}


def not_affine(what: str) -> NoReturn:
    raise InputError(f"{what} is not affine. {_USE_A_LOSS}")


def refuse_cvxpy(value: Any) -> None:
    if type(value).__module__.startswith("cvxpy."):
        raise InputError(_NO_CVXPY)


class _Missing(InputError, AttributeError):
    pass


class Unsolved:
    """A part of a problem. Unlike cvxpy's, it never holds an answer, and it is never an array."""

    __pandas_priority__ = 5000  # above a data frame's

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _ELSEWHERE:
                raise _Missing(f"There is no .{name} here. {_ELSEWHERE[name]}")
            return object.__getattribute__(self, name)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        """SciPy's sparse matrices leave their operators to a lone object, and so get one.

        Any other caller would compute with it as one number: a.dot(e) would be each a_i times e.
        """
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("cvxpy."):
            raise InputError(_NO_CVXPY)
        if not caller.startswith("scipy.sparse."):
            raise InputError(
                "An expression cannot go into an array. Write A @ e for A.dot(e), A.to_numpy() @ e "
                "for a frame or a series, numpy.hstack to join expressions, and sum() to add them."
            )
        box = np.empty((), object)
        box[()] = self
        return box


class Symbolic(Unsolved):
    """Something that depends on unknown functions or variables."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.square:
            return self**2  # type: ignore[operator]
        if ufunc not in _OPERATORS or method != "__call__":
            not_affine(f"numpy.{ufunc.__name__} of an expression")
        if options:
            raise InputError("An array cannot hold an expression. Write a = a + e, not a += e.")
        on_left = inputs[0] is self
        operation = getattr(self, f"__{_OPERATORS[ufunc][not on_left]}__")
        return operation(*(inputs[1:] if on_left else inputs[:1]))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        from kernelopt.modelling.joining import differences, stack

        own: Any = {
            np.sum: lambda a: a.sum(), np.mean: lambda a: a.mean(), np.dot: lambda a, b: a @ b,
            np.diff: differences, np.hstack: stack, np.concatenate: stack,
        }.get(function)  # fmt: skip
        try:
            signature(own).bind(*arguments, **options)
        except TypeError:
            raise InputError(
                f"This call of numpy.{function.__name__} cannot take an expression. Use +, -, *, "
                "A @ e, indexing, .sum() and .mean(), or numpy.diff and numpy.hstack with no axis. "
                "After solving, solution[e] is an array."
            ) from None
        return own(*arguments, **options)

    def __bool__(self) -> NoReturn:
        raise InputError(
            "An expression is neither true nor false until it is solved, so `if`, max() and min() "
            f"cannot take one. {_USE_A_LOSS}"
        )

    def __float__(self) -> NoReturn:
        raise InputError(
            f"An expression is no number until it is solved; then solution[e] is. {_USE_A_LOSS}"
        )

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> NoReturn:
        not_affine("abs() of an expression")

    def __rtruediv__(self, _: Any) -> NoReturn:
        not_affine("Division by an expression")

    def __rpow__(self, _: Any) -> NoReturn:
        not_affine("An expression as an exponent")

    def __lt__(self, _: Any) -> NoReturn:
        raise InputError(
            "A strict inequality has no optimum: use <= or >=, with a small margin. Python's max() "
            "and min() compare so too; for max(e, 0), write losses.Hinge()(1 - e, 1)."
        )

    __gt__ = __lt__

    def __ne__(self, _: object) -> NoReturn:
        raise InputError("A constraint with != is not convex. Choose a side: use <= or >=.")
