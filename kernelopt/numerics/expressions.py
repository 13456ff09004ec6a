"""Users' cvxpy expressions: checked, and evaluated as fast as NumPy, with their domains.

cvxpy's own `.value` ignores domains (`inv_pos(-1)` is -1) and is tied to one length.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, dense
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.numerics.atoms import bounder, is_power
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.functions import Convex, measured
from kernelopt.numerics.intervals import Interval, exactly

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
_ONE_SIDED = (
    "has its domain restricted to x >= 0 in x ** {0:g}, as cvxpy reads that, and this model is at "
    "the edge; write cp.abs(x) ** {0:g} or cp.pos(x) ** {0:g} to lift the restriction"
)
#: Atoms, beside cvxpy's `Elementwise` ones, that act on each entry alone.
_ENTRYWISE = ("AddExpression", "NegExpression", "multiply", "DivExpression")
_BROADCASTS = ("Promote", "broadcast_to")


def build(what: str, function: Callable[..., Any], variable: Any, *data: Array) -> Any:
    """`function(variable, *data)`, if that is a convex expression of the variable's shape."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*matrix multiplication")
            expression = as_written(function(variable, *data))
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


def as_written(node: Any) -> Any:
    """The expression with every even power defined on the whole line, as it is in NumPy.

    cvxpy does that for the integers 2, 4, 8, ... only. It reads x ** 2.0 and x ** 6 as for x >= 0.
    """
    if not isinstance(node, cp.Expression) or not node.args or node.is_constant():
        return node
    arguments = [as_written(argument) for argument in node.args]
    if is_power(node) and not node.p.parameters() and node.p.value > 0 and node.p.value % 2 == 0:
        exponent = int(node.p.value)
        if exponent.bit_count() == 1 or arguments[0].is_nonneg():
            return cp.power(arguments[0], exponent)
        return cp.power(cp.abs(arguments[0]), exponent)
    if all(new is old for new, old in zip(arguments, node.args, strict=True)):
        return node
    return node.copy(arguments)


def split_constant(expression: Any) -> tuple[Any, Ball]:
    """An expression without its added constants, whose size would swamp its digits, and those."""
    terms = expression.args if type(expression).__name__ == "AddExpression" else [expression]
    varying = [term for term in terms if term.variables()] or terms[:1]
    total = Ball(0.0)
    for term in terms:
        if not any(term is v for v in varying) and (bounds := bounder(term)):
            with np.errstate(all="ignore"):
                total += bounds(exactly(0.0), None).around(dense(term.value))
    return sum(varying[1:], varying[0]), total


def has_convex_domain(expression: Any) -> bool:
    """Whether cvxpy's rules prove that. They take (|x| - 1) ** 3, whose domain has a hole."""
    return all(limit.is_dcp() for limit in _limits(expression))


def _limits(expression: Any) -> list[Any]:
    """The constraints of the domain, each of which says that its `expr` is at most zero."""
    return [c for c in expression.domain if c.variables() and not c.expr.is_nonpos()]


def as_function(name: str, expression: Any) -> Convex:
    """An entrywise expression, with proved bounds if all its atoms are known."""
    value, inner = evaluator(expression), bounder(expression)
    limits = [limit for c in _limits(expression) if (limit := bounder(c.expr))]
    if inner is None:
        return replace(measured(name, value), restrictions=restrictions(name, expression))

    def bounds(x: Array, rows: Index) -> Interval:
        lower, upper = (np.broadcast_to(end, x.shape) for end in inner(exactly(x), rows))
        for limit in limits:
            excess = limit(exactly(x), rows)
            lower = np.where(excess.lower > 0, np.inf, lower)
            upper = np.where(excess.upper > 0, np.inf, upper)
        return Interval(lower, upper)

    with np.errstate(all="ignore"):
        line = np.full(expression.size, np.inf)
        least = inner(Interval(-line, line), None).lower
    return Convex(value, bounds, least, restrictions=restrictions(name, expression))


def restrictions(name: str, expression: Any) -> Callable[[Array, Index | None], tuple[str, ...]]:
    """A function that names the powers whose base is negative at some of the given points."""
    bases = [(power.p.value, _compile(power.args[0])) for power in _one_sided_powers(expression)]

    def broken(x: Array, rows: Index | None) -> tuple[str, ...]:
        with np.errstate(all="ignore"):
            exponents = {float(exponent) for exponent, base in bases if np.any(base(x, rows) < 0)}
        return tuple(f"{name} {_ONE_SIDED.format(exponent)}" for exponent in sorted(exponents))

    return broken


def _one_sided_powers(node: Any) -> list[Any]:
    """The powers above 1 that cvxpy defines for a base of at least 0 only."""
    found = [power for argument in node.args for power in _one_sided_powers(argument)]
    odd = is_power(node) and node.variables() and node.p.value > 1 and node.p.value % 2 != 0
    return [*found, node] if odd and not node.args[0].is_nonneg() else found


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


def row_data(node: Any) -> tuple[Array, ...]:
    """Every constant part of an entrywise expression that has a value for each entry."""

    def parts(part: Any) -> list[Array]:
        own = [] if part.variables() or part.size != node.size else [dense(part.value).ravel()]
        return own + [each for argument in part.args for each in parts(argument)]

    with np.errstate(all="ignore"):
        return tuple(parts(node))


def evaluator(expression: Any) -> Callable[[Array, Index | None], Array]:
    """A function of (values, rows) that is +inf outside the expression's domain.

    For an entrywise expression `rows` picks which entries the values stand for; otherwise it
    must be None.
    """
    value = _compile(expression)
    limits = [_compile(c.expr) for c in _limits(expression)]

    def evaluate(x: Array, rows: Index | None) -> Array:
        with np.errstate(all="ignore"):
            result = np.broadcast_to(value(x, rows), x.shape)
            outside = np.isnan(result)
            for limit in limits:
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
