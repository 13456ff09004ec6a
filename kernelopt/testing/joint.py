"""Property tests for a joint loss, on a few rows at a time."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.losses import Cox, JointLoss
from kernelopt.losses.joint import call, takes_weights
from kernelopt.losses.measured import MeasuredJoint
from kernelopt.testing.scalar import CheckFailed, differ, numbers, search

_MOST_ROWS = 6


def default_targets(loss: JointLoss, width: int | None) -> st.SearchStrategy[Any]:
    if isinstance(loss, Cox):
        return st.tuples(st.integers(1, 4), st.sampled_from([1, 0]))
    if loss.task == "classification":
        return st.sampled_from([1.0, -1.0] if width is None else range(width))
    return numbers(-5, 5)


def check_joint(
    loss: JointLoss, targets: st.SearchStrategy[Any], width: int | None, examples: int, seed: int
) -> tuple[str, ...]:
    """The properties that were tested."""
    loss._check_width(width)
    checked = {"convexity": True, "gradient": True}
    scores = st.tuples(*[numbers(-6, 6)] * (width or 1))
    weights = st.sampled_from([1.0, 2.0, 0.25] if takes_weights(loss.value) else [1.0])

    def check(rows: list[Any]) -> None:
        y, s, p, other = (np.array(column, float) for column in zip(*rows, strict=True))
        y = y.astype(np.intp) if loss.task == "classification" and width else y
        try:
            bound = MeasuredJoint(loss, y, s, width, tested=False)
            checked.update(_check(bound, p.ravel(order="F"), other.ravel(order="F")))
        except InputError as error:
            shown = (p, other) if width else (p[:, 0], other[:, 0])
            weighted = "" if (s == 1).all() else f", sample_weight = {s.tolist()}"
            raise CheckFailed(
                f"{error} Here y = {y.tolist()}{weighted}, p = {shown[0].tolist()} and "
                f"q = {shown[1].tolist()}. If it is not meant for such y, pass targets=."
            ) from None
        except IndexError as error:
            if width is not None:
                raise
            raise InputError(
                f"{loss!r} was given a vector p and one target for each row, and failed: {error}. "
                "For a list of expressions, pass columns=; for several targets, pass targets=."
            ) from error

    rows = st.lists(st.tuples(targets, weights, scores, scores), min_size=2, max_size=_MOST_ROWS)
    search(check, examples, seed, rows)
    return tuple(name for name, done in checked.items() if done)


def _check(bound: MeasuredJoint, p: np.ndarray, q: np.ndarray) -> dict[str, bool]:
    loss, value = bound.loss, bound.total(p)
    fault = bound.fault(p)
    tangent, there = value + bound.slopes(p) @ (q - p), bound.total(q)
    if not fault and there < tangent and differ(there, tangent):
        fault = (
            f"The loss {loss!r} is not convex: its value at q, {there:.10g}, is below its tangent "
            f"from p, {tangent:.10g}."
        )
    if not fault and bound.has_hessian and (p != q).any():
        fault = bound.hessian_fault(p, (q - p) / np.abs(q - p).max())
    variable = cp.Variable(len(p))
    expression = call(loss.expression, bound.sample_weight, bound.shaped(variable), bound.y)
    variable.value = p
    if not fault and expression is not None:
        if not (expression.size == 1 and expression.is_convex()):
            fault = f"The `expression` of {loss!r} must be one number that cvxpy finds convex."
        elif differ(found := float(np.sum(expression.value)), value):
            fault = (
                f"The `expression` of {loss!r} gives {found:.10g}, and its `value` {value:.10g}."
            )
    if fault:
        raise InputError(fault)
    return {"Hessian products": bound.has_hessian, "cvxpy form": expression is not None}
