"""Property tests for a loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part, summands
from kernelopt.base.validation import integer
from kernelopt.losses.base import ClosedForm, Loss
from kernelopt.losses.binding import by_values, has_formulas, with_hints
from kernelopt.losses.hinted import HintedLoss
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.multinomial import Multinomial
from kernelopt.testing.joint import check_joint, default_targets
from kernelopt.testing.scalar import CheckFailed, Function, numbers, search

#: Step of the one-sided slopes at zero, which agree to `_SMOOTH` if the loss is differentiable.
_STEP, _SMOOTH = 2.0**-24, 1e-3


@dataclass(frozen=True)
class LossReport:
    """What `check_loss` found, when nothing failed.

    Attributes:
        checked: The properties that were tested; a loss with no conjugate has fewer.
        calibrated: For a margin loss, whether it is classification-calibrated: differentiable at
            0 with a negative slope, so that minimising it recovers the best classifier. None for
            any other loss.
    """

    checked: tuple[str, ...]
    calibrated: bool | None


def check_loss(
    loss: Loss,
    *,
    targets: Sequence[Any] | st.SearchStrategy[Any] | None = None,
    columns: int | None = None,
    max_examples: int = 100,
    seed: int = 0,
) -> LossReport:
    """Searches for a counterexample to what a loss must satisfy.

    It tests convexity, the Fenchel-Young inequality and its tightness, and that the NumPy and
    cvxpy forms agree with each other, and with any hints. For a `JointLoss` it tests convexity, and
    that its gradient, Hessian products and cvxpy form follow from its value.

    Args:
        loss: Any loss.
        targets: Values of y to draw from, or a Hypothesis strategy for one row's y. The default
            is -1 and +1 for classification, and otherwise numbers between -5 and 5.
        columns: For a joint loss that is called on a list of expressions, their number.
        max_examples: How many cases to try.
        seed: The same seed tries the same cases.

    Raises:
        AssertionError: With the smallest counterexample found. It is a `KerneloptError` too.
    """
    require_part("loss", loss, Loss, "losses.from_cvxpy(f)")
    margins = loss.task == "classification"
    max_examples = integer("max_examples", max_examples, at_least=1)
    if not (targets is None or isinstance(targets, st.SearchStrategy)):
        targets = st.sampled_from(list(targets))
    if isinstance(loss, JointLoss):
        columns = 3 if columns is None and isinstance(loss, Multinomial) else columns
        columns = None if columns is None else integer("columns", columns, at_least=1)
        targets = default_targets(loss, columns) if targets is None else targets
        return LossReport(check_joint(loss, targets, columns, max_examples, seed), None)
    if columns is not None:
        raise InputError(f"columns is for a joint loss, which {loss!r} is not. Leave it out.")
    if targets is None:
        targets = st.sampled_from([1.0, -1.0]) if margins else numbers(-5, 5)
    checked = {"convexity": True}
    seen: list[np.ndarray] = []

    def check(target: Any, p: float, other: float, s: float) -> None:
        y = np.array([target], dtype=float)
        assume(_accepts(loss, y))
        function = _function(loss, y)
        function.check_convex(p, other)
        checked["Fenchel-Young"] = function.check_conjugate(p, s)
        checked["cvxpy form"] = function.check_expression(p)
        seen.append(y)

    inputs = targets, numbers(-6, 6), numbers(-6, 6), numbers(-3, 3)
    search(check, max_examples, seed, *inputs)
    checked["fast form"] = _check_hints(loss, np.concatenate(seen)) or has_formulas(loss)
    passed = tuple(name for name, done in checked.items() if done)
    return LossReport(passed, _is_calibrated(loss) if margins else None)


def _accepts(loss: Loss, y: np.ndarray) -> bool:
    try:
        for _, part in summands(loss).terms:
            if isinstance(part, ClosedForm):
                part._check_targets(y)
    except InputError:
        return False
    return True


def _function(loss: Loss, y: np.ndarray) -> Function:
    low, high = (float(np.ravel(end)[0]) for end in loss.conjugate_domain(y))
    return Function(
        f"{loss!r} at y = {y[0]}",
        lambda p: loss.value(p, y),
        lambda p: loss.expression(p, y),
        lambda s: loss.conjugate(s, y),
        lambda s: loss.conjugate_expression(s, y),
        (low, high),
    )


def _check_hints(loss: Loss, y: np.ndarray) -> bool:
    """Whether it has pieces or derivatives, which must then follow from its values."""
    try:
        return isinstance(with_hints(loss, y, by_values(loss, y)), HintedLoss)
    except InputError as error:
        raise CheckFailed(str(error)) from None


def _is_calibrated(loss: Loss) -> bool:
    """The condition of Bartlett, Jordan and McAuliffe, for each label."""
    for label in (1.0, -1.0):
        values = loss.value(label * np.array([-_STEP, 0, _STEP]), np.full(3, label))
        if not np.isfinite(values).all():
            return False
        before, after = np.diff(values) / _STEP
        if not (after < -(_SMOOTH**2) and after - before <= _SMOOTH * abs(after)):
            return False
    return True
