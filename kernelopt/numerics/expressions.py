"""Users' cvxpy expressions: checked, and evaluated as fast as NumPy, with their domains.

cvxpy's own `.value` ignores domains (`inv_pos(-1)` is -1) and is tied to one length.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelopt.arrays import Array, Index, dense
from kernelopt.errors import InputError
from kernelopt.lazy import cp

_REWRITES = {
    "log(1 + exp(x))": "cp.logistic(x)",
    "sqrt(1 + x**2)": "cp.norm(cp.vstack([x, np.ones(x.shape)]), 2, axis=0)",
    "x * x": "cp.square(x)",
    "1 / x": "cp.inv_pos(x)",
    "x * log(x)": "-cp.entr(x)",
    "log(cosh(x))": "cp.logistic(2 * x) - x - np.log(2)",
    "y * p, which cvxpy reads as a matrix product,": "cp.multiply(y, p)",
    "np.maximum, np.exp and their like": "cp.maximum, cp.exp",
}
_HINTS = "Common rewrites: " + "; ".join(f"{a} as {b}" for a, b in _REWRITES.items()) + "."
#: Atoms, beside cvxpy's `Elementwise` ones, that act on each entry alone.
_ENTRYWISE = ("AddExpression", "NegExpression", "multiply", "DivExpression")
_BROADCASTS = ("Promote", "broadcast_to")


def build(what: str, function: Callable[..., Any], variable: Any, *data: Array) -> Any:
    """`function(variable, *data)`, if that is a convex expression of the variable's shape."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*matrix multiplication")
            expression = function(variable, *data)
    except Exception as error:
        sentence = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise InputError(
            f"{what} failed on a cvxpy variable with {type(error).__name__}: {sentence}. {_HINTS}"
        ) from error
    if not isinstance(expression, cp.Expression):
        raise InputError(f"{what} must return a cvxpy expression, got {type(expression).__name__}.")
    if expression.shape != variable.shape:
        raise InputError(
            f"{what} must be elementwise: it returned shape {expression.shape} for an argument of "
            f"shape {variable.shape}. Write y * p as cp.multiply(y, p), since cvxpy reads it as a "
            "matrix product, and leave sums and averages to kernelopt."
        )
    if not expression.is_convex():
        raise InputError(
            f"{what} is not convex by cvxpy's DCP rules (its curvature is "
            f"{expression.curvature.lower()}). If it is convex, spell it another way. {_HINTS}"
        )
    if any(other is not variable for other in expression.variables()) or expression.parameters():
        raise InputError(
            f"{what} has variables or parameters of its own, so it cannot be evaluated. "
            "Write it with cvxpy's atoms and plain numbers alone."
        )
    return expression


def split_constant(expression: Any) -> tuple[Any, Array]:
    """An expression without its added constants, whose size would swamp its digits, and those."""
    terms = expression.args if type(expression).__name__ == "AddExpression" else [expression]
    varying = [term for term in terms if term.variables()] or terms[:1]
    constants = [dense(term.value) for term in terms if not any(term is v for v in varying)]
    return sum(varying[1:], varying[0]), np.asarray(sum(constants), dtype=float)


def is_entrywise(expression: Any) -> bool:
    """Whether the expression's structure proves that entry i depends on entry i alone."""
    from cvxpy.atoms.elementwise.elementwise import Elementwise

    if not expression.args or not expression.variables():
        return True
    known = isinstance(expression, Elementwise) or type(expression).__name__ in _ENTRYWISE
    same_shape = (
        type(expression).__name__ in _BROADCASTS and expression.args[0].size == expression.size
    )
    return (known or same_shape) and all(map(is_entrywise, expression.args))


def evaluator(expression: Any) -> Callable[[Array, Index | None], Array]:
    """A function of (values, rows) that is +inf outside the expression's domain.

    For an entrywise expression `rows` picks which entries the values stand for; otherwise it
    must be None.
    """
    value = _compile(expression)
    limits = [_compile(c.expr) for c in expression.domain if c.variables()]

    def evaluate(x: Array, rows: Index | None) -> Array:
        with np.errstate(all="ignore"):
            result = np.broadcast_to(value(x, rows), x.shape)
            outside = np.isnan(result)
            for limit in limits:  # each says that its expression is at most zero
                outside = outside | (limit(x, rows) > 0)
        return np.where(outside, np.inf, result)

    return evaluate


def _compile(node: Any) -> Callable[[Array, Index | None], Any]:
    if not node.variables():
        constant = dense(node.value)
        if constant.size == 1:
            return lambda x, rows: constant if rows is None else constant.flat[0]
        return lambda x, rows: constant if rows is None else constant[rows]
    if not node.args:
        return lambda x, rows: x
    arguments = [_compile(argument) for argument in node.args]
    if type(node).__name__ in _BROADCASTS and node.args[0].size == node.size:
        return arguments[0]
    return lambda x, rows: node.numeric([argument(x, rows) for argument in arguments])
