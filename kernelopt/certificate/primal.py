"""The objective of a model, exactly as it is given: an upper bound on the optimum.

Objectives are *heights* here: each loss less its floor and its constant, and the penalty less its
value at zero. What was taken out is added only to the bounds that are reported.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.certificate.products import Product
from kernelopt.certificate.tolerance import allowed_violations, evaluation_noise
from kernelopt.form import Form
from kernelopt.form.blocks import joined
from kernelopt.numerics.ball import SAFE, Ball, U
from kernelopt.numerics.doubled import Doubled, dot, weighted_rows
from kernelopt.penalties.bound import CoefficientCost

#: A constraint that is computed to hold with equality is believed if the error is below this share
#: of its terms. Only double-double gets there, and in practice only where the equality is exact.
_TIE = 1e-20
_TIED = f"a constraint is met with equality, as far as {-math.log10(_TIE):.0f} digits show"


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """A model and what it costs.

    Attributes:
        predictions: p, for each term.
        losses: Each term's height.
        height: Holds the exact objective. It is infinite unless every constraint is proved.
        violation: By how much it breaks a constraint.
        undecided: Whether only rounding keeps a constraint from being proved.
        precise: Whether it was evaluated in double-double.
        risks: The height of each cap's risk.
        missed: For each of the form's `limits` that is inexact, at least its violation; else 0.
    """

    product: Product
    offsets: Array
    predictions: Array
    losses: Array
    penalty: float
    height: Ball
    violation: float
    undecided: bool
    precise: bool
    assumptions: tuple[str, ...]
    missed: Array
    risks: Array

    @property
    def coef(self) -> Array:
        return self.product.coef

    @property
    def fitted(self) -> Array:
        return self.product.values.high

    @property
    def square(self) -> float:
        return float(np.sum(self.product.square.value))

    @property
    def norms(self) -> Any:
        """|f|; a vector, if there are several functions."""
        return np.sqrt(np.maximum(self.product.square.value, 0))

    @property
    def objective(self) -> float:
        return float(self.height.value)


def predictions(form: Form, product: Product, offsets: Array, shift: Ball | None) -> Ball:
    """p = A f + B c - shift by a compensated sum, as large offsets may cancel f or each other.

    A loss whose exact target is `shift` above its rounded one sees p that much lower.
    """
    fitted, error = form.map.enclose(product.values, product.error)
    addends, factors, rounding = form.offsets.addends(offsets)
    addends, factors, error = [fitted.high, *addends], [1.0, *factors], error + rounding
    if np.ndim(fitted.low):
        addends, factors = [*addends, fitted.low], [*factors, 1.0]
    if shift is not None:
        addends, factors, error = [*addends, shift.value], [*factors, -1.0], error + shift.error
    if form.origin:  # the model that users get has the intercept b, and its own is b - origin
        back = form.internal(*form.published(offsets))[0]
        error = error + (abs(back - offsets[0]) + U * abs(back))
    if shift is None and not (product.coef.any() or offsets.any()):
        return Ball(fitted.high, error)  # exactly zero, which may be the edge of a domain
    p, own = weighted_rows(
        Doubled(np.array(factors)), np.zeros(len(factors)),
        lambda span: np.array(addends[span]), len(form.weights), 4,
    )  # fmt: skip
    if form.limits:  # a sum of zeros is exact, as a constant's derivative is; `low` is 0 anyway
        own = own * ((fitted.high != 0) | ((offsets != 0) @ (form.offsets.columns != 0)))
    return p.ball(SAFE * (error + own))


def evaluate(
    form: Form, product: Product, offsets: Array, shift: Ball | None, precise: bool, diagonal: Array
) -> PrimalPoint:
    p, cost, coef = predictions(form, product, offsets, shift), form.cost, product.coef
    # Each constraint is a ball that must not exceed zero, with the size of its terms.
    limits: list[tuple[Ball, Any]] = []
    if (offsets < form.offsets.least).any():
        limits.append((Ball(form.offsets.least - offsets), 0.0))
    heights, violation, missed = [], 0.0, np.zeros(0)
    for block, span in form.spans:
        if block.is_constraint:
            excess = _excess(block.bound.pieces, p[span])
            if form.limits and span == form.limit_span:
                inexact = form.limits.inexact
                allowed = inexact * allowed_violations(form, product, offsets, diagonal)
                violation, missed = float(excess.value.max()), inexact * np.maximum(excess.upper, 0)
                excess = Ball(excess.value - allowed, excess.error)
            limits.append((excess, np.abs(p.value[span])))
            heights.append(Ball(np.where(excess.value > 0, np.inf, 0.0)))
        else:
            heights.append(block.bound.enclose(p[span]))
            if not np.isfinite(heights[-1].value).all():
                limits.append((Ball(math.inf), 0.0))
    losses = joined(heights)
    if len(form.used_rows) < form.size and isinstance(cost, CoefficientCost):
        limits.append((Ball(np.abs(np.delete(coef, form.used_rows))), 0.0))
    violation = max([0.0, violation, *(float(np.max(limit.value)) for limit, _ in limits)])
    risks = [form.mean(losses, cap.span) for cap in form.caps]
    for cap, risk, level in zip(form.caps, risks, form.levels, strict=True):
        limits.append((risk - level, 0.0))
        violation = max(violation, float(risk.value - level.value) / cap.unit)
    assumptions = form.loss.caveats(p.value)
    if isinstance(cost, CoefficientCost):
        penalty = cost.enclose(coef)
    else:
        penalty = cost.enclose(product.square)
        if np.any(product.square.upper < 0):  # a matrix that is PSD only within a tolerance
            limits.append((Ball(math.inf), 0.0))
        for part, square in cost.each(product.square):
            norm = math.sqrt(max(square.value, 0))
            assumptions += part.caveats(norm)
            if part.radius < math.inf:
                limits.append((_beyond(square, part.radius), square.value))
                violation = max(violation, norm - part.radius)
    # A difference of floats has the right sign, and SAFE covers the rounding of its size.
    proved = [limit.value + SAFE * limit.error <= 0 for limit, _ in limits]
    tied = [(limit.value == 0) & (limit.error < _TIE * size) for limit, size in limits]
    feasible = all(np.all(sure | equal) for sure, equal in zip(proved, tied, strict=True))
    undecided = not feasible and all(np.all(limit.value <= limit.error) for limit, _ in limits)
    if feasible and not all(map(np.all, proved)):
        assumptions += (_TIED,)
    if feasible and form.limits and missed.any():
        seen = (missed + evaluation_noise(form, product, diagonal))[missed > 0].max()
        assumptions += (
            f"a violation of up to {1.05 * seen:.1e} is allowed in "
            f"{form.limits.name(np.flatnonzero(missed), entries=False)}, as no model can keep "
            "clear of an equality; the multipliers times the violations count towards the gap",
        )
    height = form.mean(losses) + penalty
    if form.offsets.prices.any():
        height += dot(form.offsets.prices, offsets)
    if not (feasible and np.isfinite(height.value)):
        height = Ball(math.inf)
    return PrimalPoint(
        product, np.array(offsets), p.value, losses.value, float(penalty.value), height, violation,
        undecided, precise, assumptions, missed, np.array([risk.value for risk in risks]),
    )  # fmt: skip


def _excess(pieces: Any, p: Ball) -> Ball:
    """How far each prediction is outside the range in which its constraint holds."""
    below = np.where(pieces.high > 0, pieces.target_up - p.value, -np.inf)
    above = np.where(pieces.low < 0, p.value - pieces.target_down, -np.inf)
    return Ball(np.maximum(below, above), p.error)


def _beyond(square: Ball, radius: float) -> Ball:
    """square - radius^2, with no rounding but that of the result."""
    if not np.isfinite(square.value):
        return square
    radius = min(radius, 1e150)  # a smaller ball will do, and its square is a float
    return Ball(float(Fraction(square.value) - Fraction(radius) ** 2), square.error)
