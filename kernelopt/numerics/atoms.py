"""Bounds on the exact value of an entrywise cvxpy expression, by interval arithmetic on its tree.

An atom's argument is clipped to the atom's domain, so the bounds hold wherever the value is finite.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from kernelopt.base.arrays import Index, dense
from kernelopt.base.lazy import special
from kernelopt.numerics.ball import FUNCTION_ERROR, TINY, U
from kernelopt.numerics.intervals import Interval, exactly

Bounder = Callable[[Interval, Index | None], Interval]

#: Atoms of one argument: where the domain starts, where the atom turns, and its relative error.
_CURVES: dict[str, tuple[float, float | None, float]] = {
    "abs": (-np.inf, 0.0, 0.0),
    "huber": (-np.inf, 0.0, 2 * U),
    "exp": (-np.inf, None, FUNCTION_ERROR),
    "logistic": (-np.inf, None, 2 * FUNCTION_ERROR + U),
    "log": (0.0, None, FUNCTION_ERROR),
    "log1p": (-1.0, None, FUNCTION_ERROR),
    "entr": (0.0, 1 / np.e, FUNCTION_ERROR + 2 * U),
    "xexp": (0.0, None, FUNCTION_ERROR + U),
}


def is_power(node: Any) -> bool:
    return type(node).__name__ in ("power", "Power", "PowerApprox")


def bounder(node: Any) -> Bounder | None:
    """A function from an interval of the variable, and its rows, to an interval of values.

    None if the expression has an atom that is not known here.
    """
    if not node.args and node.variables():
        return lambda x, rows: x
    rule, arguments = _rule(node), [bounder(argument) for argument in node.args]
    usable = [argument for argument in arguments if argument is not None]
    if node.variables():
        if rule is None or len(usable) < len(arguments):
            return None
        return lambda x, rows: rule(*(argument(x, rows) for argument in usable))
    if rule is None:  # data, or a rearrangement of it
        lower = upper = dense(node.value).astype(float)
    else:
        with np.errstate(all="ignore"):
            lower, upper = rule(*(argument(exactly(0.0), None) for argument in usable))
    if np.array_equal(lower, upper):
        upper = lower
    return lambda x, rows: (
        exactly(_pick(lower, rows))
        if lower is upper
        else Interval(_pick(lower, rows), _pick(upper, rows))
    )


def _pick(constant: Any, rows: Index | None) -> Any:
    if np.size(constant) == 1:
        return np.ravel(constant)[0]
    return constant if rows is None else constant[rows]


def _rule(node: Any) -> Callable[..., Interval] | None:
    name = type(node).__name__
    if is_power(node):
        even = node.p.value > 0 and node.p.value % 2 == 0
        curve = -np.inf if even else 0.0, 0.0, U if node.p.value == 2 else FUNCTION_ERROR
        if node.p.value == 1:
            return lambda x: x
    elif name in _CURVES:
        curve = _CURVES[name]  # type: ignore[assignment]
    else:
        return _RULES.get(name)
    return lambda x: _curve(lambda points: node.numeric([points]), x, *curve)


def _curve(
    function: Callable[[Any], Any], x: Interval, start: float, turn: float | None, accuracy: float
) -> Interval:
    """A function that turns once at most has its extremes at the ends, or where it turns."""
    points = [x.lower, x.upper] if turn is None else [x.lower, x.upper, np.clip(turn, *x)]
    values = function(np.maximum(np.array(points), start) + 0.0)  # -0.0 would flip a pole's sign
    return Interval(values.min(axis=0), values.max(axis=0)).widened(
        accuracy, TINY * x.is_not_zero()
    )


def _quotient(x: Interval, divisor: Interval) -> Interval:
    inverse = Interval(1 / divisor.upper, 1 / divisor.lower).widened(0.0, TINY)
    may_vanish = (divisor.lower <= 0) & (divisor.upper >= 0)
    lower, upper = x.times(inverse)
    return Interval(np.where(may_vanish, -np.inf, lower), np.where(may_vanish, np.inf, upper))


def _relative_entropy(x: Interval, y: Interval) -> Interval:
    """x log x - x log y."""
    entropy = _curve(special.entr, x, *_CURVES["entr"])
    return entropy.plus(x.times(_curve(np.log, y, *_CURVES["log"]))).negated()


def _monotone(operation: Any) -> Callable[..., Interval]:
    """An exact operation that rises with each argument."""
    return lambda *xs: Interval(*(reduce(operation, side) for side in zip(*xs, strict=True)))


_RULES: dict[str, Any] = {
    "AddExpression": lambda *xs: reduce(Interval.plus, xs),
    "NegExpression": Interval.negated,
    "multiply": lambda x, y: y.times(x) if x.lower is x.upper else x.times(y),
    "DivExpression": _quotient,
    "Promote": lambda x: x,
    "broadcast_to": lambda x: x,
    "maximum": _monotone(np.maximum),
    "minimum": _monotone(np.minimum),
    "rel_entr": _relative_entropy,
    "kl_div": lambda x, y: _relative_entropy(x, y).plus(y.plus(x.negated())),
}
