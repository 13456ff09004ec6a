"""Checks that losses and penalties share: both are convex functions of one number."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from kernelopt.base.errors import KerneloptError
from kernelopt.base.lazy import cp
from kernelopt.numerics import expressions
from kernelopt.numerics.conjugate import conjugate_bound
from kernelopt.numerics.functions import measured

#: Values may differ by this share of their size: by rounding, and through a cvxpy solver.
_CLOSE, _SOLVER_CLOSE = 1e-7, 1e-5
_STEP = 2.0**-12


class CheckFailed(KerneloptError, AssertionError):
    """A part broke a rule. The message has the smallest counterexample that was found."""


def numbers(low: float, high: float) -> st.SearchStrategy[float]:
    """Round numbers, which sit on kinks and read well, and arbitrary ones."""
    quarters = st.integers(int(4 * low), int(4 * high)).map(lambda k: k / 4)
    return quarters | st.floats(low, high, allow_subnormal=False)


def search(check: Callable[..., None], examples: int, random_seed: int, *inputs: Any) -> None:
    """Runs `check` on drawn inputs, and raises its failure for the smallest of them."""

    @seed(random_seed)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    @given(st.tuples(*inputs))
    def run(example: tuple[Any, ...]) -> None:
        with np.errstate(all="ignore"):
            check(*example)

    run()


def differ(a: float, b: float, share: float = _CLOSE) -> bool:
    return a != b and not abs(a - b) <= share * (1 + min(abs(a), abs(b)))


@dataclass(frozen=True)
class Function:
    """One function's forms. Those that it lacks are None, or return None.

    Attributes:
        label: Names it, and its target if any, in messages.
        value: On arrays, and infinite outside its domain.
        slopes: Where the conjugate is claimed to be finite.
        nonneg: Whether its argument, and its conjugate's, is at least zero.
    """

    label: str
    value: Callable[[np.ndarray], np.ndarray]
    expression: Callable[[Any], Any]
    conjugate: Callable[[np.ndarray], Any]
    conjugate_expression: Callable[[Any], Any]
    slopes: tuple[float, float]
    nonneg: bool = False

    def at(self, x: float) -> float:
        value = float(np.ravel(self.value(np.array([x])))[0])
        return np.inf if np.isnan(value) else value

    def fail(self, reason: str) -> None:
        raise CheckFailed(f"{self.label}: {reason}.")

    def check_convex(self, a: float, b: float) -> None:
        chord, middle = (self.at(a) + self.at(b)) / 2, self.at((a + b) / 2)
        if middle > chord and differ(middle, chord, 1e-10):
            self.fail(
                f"not convex: the value at {(a + b) / 2:g} is {middle:.9g}, above {chord:.9g}, "
                f"the mean of those at {a:g} and {b:g}"
            )

    def secants(self, x: float) -> tuple[float, float]:
        """Bounds on every slope at x."""
        noise = 1e-10 * (1 + abs(self.at(x)))
        before = (self.at(x) - self.at(x - _STEP)) / _STEP if x > _STEP or not self.nonneg else 0.0
        return before - noise, (self.at(x + _STEP) - self.at(x)) / _STEP + noise

    def check_conjugate(self, x: float, s: float) -> bool:
        """Fenchel-Young at s, and at a slope at x, where it is tight. False if there is none."""
        if self.conjugate(np.clip([0.0], *self.slopes)) is None:
            return False
        if self.at(x) == np.inf:
            return True
        before, after = self.secants(x)
        if after < self.slopes[0] or before > self.slopes[1]:
            self.fail(f"its slope at {x:g} is outside the conjugate's stated domain {self.slopes}")
        own = (before + after) / 2
        for slope in np.clip([s, own if np.isfinite(own) else s], *self.slopes).tolist():
            claimed = float(np.ravel(self.conjugate(np.array([slope])))[0])
            least = slope * x - self.at(x)
            if not claimed >= least and differ(claimed, least):
                self.fail(
                    f"Fenchel-Young fails: the conjugate at {slope:g} is {claimed:.9g}, below "
                    f"{least:.9g}, which is {slope:g} * {x:g} minus the value at {x:g}"
                )
            function = measured(self.label, self._on_rows)
            found = conjugate_bound(function, np.array([slope]), np.array([x]), np.ones(1))
            if claimed > found.bound[0] and differ(claimed, found.bound[0], 1e-6):
                self.fail(
                    f"the conjugate at {slope:g} is {claimed:.9g}, "
                    f"but should be {found.bound[0]:.9g}"
                )
            if (
                claimed < found.attained[0]
                and abs(found.point[0]) < 1e6
                and differ(claimed, found.attained[0])
            ):
                self.fail(
                    f"the conjugate at {slope:g} is {claimed:.9g}, "
                    f"but must be at least {found.attained[0]:.9g}"
                )
            self._compare("conjugate_expression", self.conjugate_expression, slope, claimed)
        return True

    def check_expression(self, x: float) -> bool:
        """Whether there is a cvxpy form, which must then agree."""
        return self._compare("expression", self.expression, x, self.at(x))

    def _on_rows(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.array([self.at(abs(each) if self.nonneg else each) for each in x])

    def _compare(self, name: str, build: Callable[[Any], Any], x: float, expected: float) -> bool:
        variable = cp.Variable(() if self.nonneg else 1, nonneg=self.nonneg)
        expression = build(variable)
        if expression is None:
            return False
        if not expression.is_convex():
            self.fail(f"`{name}` is not convex by cvxpy's DCP rules")
        share = _CLOSE
        if isinstance(expression, cp.transforms.indicator):
            variable.value = np.full(variable.shape, x)
            value = (
                0.0 if all(np.max(limit.violation()) <= 0 for limit in expression.args) else np.inf
            )
        elif len(expression.variables()) > 1:  # the others are minimised over
            program = cp.Problem(cp.Minimize(cp.sum(expression)), [variable == x])
            value, share = program.solve(solver="CLARABEL"), _SOLVER_CLOSE
        else:
            value = expressions.evaluator(expressions.as_written(expression))(
                np.full(variable.shape, x), None
            ).item()
        if differ(value, expected, share):
            self.fail(
                f"`{name}` gives {value:.9g} at {x:g}, but the NumPy form gives {expected:.9g}"
            )
        return True
