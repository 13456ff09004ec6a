"""Property tests for a penalty."""

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.base.validation import integer
from kernelopt.penalties.base import Penalty, RadialPenalty
from kernelopt.penalties.bound import CoefficientCost, RadialCost, weigh
from kernelopt.testing.scalar import CheckFailed, Function, differ, numbers, search


def check_penalty(penalty: Penalty, *, max_examples: int = 100, seed: int = 0) -> tuple[str, ...]:
    """Searches for a counterexample to what a penalty must satisfy, and names what it tested.

    It tests that the penalty is convex and non-decreasing, the Fenchel-Young inequality and its
    tightness, and that the NumPy and cvxpy forms agree with the one that the solvers use.

    Args:
        penalty: Any penalty.
        max_examples: How many cases to try.
        seed: The same seed tries the same cases.

    Raises:
        AssertionError: With the smallest counterexample found. It is a `KerneloptError` too.
    """
    require_part("penalty", penalty, Penalty, "penalties.from_cvxpy(g)")
    examples = integer("max_examples", max_examples, at_least=1)
    functions = [_stated(penalty)] if isinstance(penalty, RadialPenalty) else []
    checked = {"convexity": True, "monotonicity": True}

    def check(r: float, other: float, z: float) -> None:
        function = functions[-1]
        function.check_convex(r, other)
        inner, outer = (function.at(each) for each in sorted((r, other)))
        if outer < inner and differ(inner, outer, 1e-10):
            function.fail(
                f"decreasing: {inner:.9g} at {min(r, other):g}, {outer:.9g} at {max(r, other):g}"
            )
        for name, done in (
            ("Fenchel-Young", function.check_conjugate(r, z)),
            ("cvxpy form", function.check_expression(r)),
        ):
            checked[name] = checked.get(name, False) or done
        if differ(function.at(r), functions[0].at(r)):
            function.fail(f"it gives {function.at(r):.9g} at {r:g}, not {functions[0].at(r):.9g}")

    inputs = numbers(0, 8), numbers(0, 8), numbers(0, 4)
    if functions:
        search(check, examples, seed, *inputs)
    try:
        functions.append(_as_solved(penalty, weigh(penalty, 1.0)))
    except InputError as error:
        raise CheckFailed(str(error)) from None
    search(check, 1 + examples // 4, seed, *inputs)
    return (*(name for name, done in checked.items() if done), "fast form")


def _stated(penalty: RadialPenalty) -> Function:
    forms = penalty.value, penalty.expression, penalty.conjugate, penalty.conjugate_expression
    return Function(repr(penalty), *forms, (0.0, penalty.conjugate_limit()), nonneg=True)


def _as_solved(penalty: Penalty, cost: RadialCost | CoefficientCost) -> Function:
    """The form that solvers and certificates use; for a coefficient penalty, on one coefficient."""

    def value(r: np.ndarray) -> np.ndarray:
        found = cost.value(r) if isinstance(cost, CoefficientCost) else cost.value(r[0])
        return np.array([found + cost.constant])

    def conjugate(z: np.ndarray) -> float:
        found = (
            cost.conjugate(z) if isinstance(cost, CoefficientCost) else cost.conjugate(z[0], 0.0)
        )
        return found - cost.constant

    label = f"{penalty!r}, as the solvers see it"
    return Function(
        label, value, lambda r: None, conjugate, lambda z: None, (0.0, cost.limit), nonneg=True
    )
