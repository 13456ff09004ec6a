"""The primal objective at a candidate, in float64 with the original kernel."""

import math
from dataclasses import dataclass

import numpy as np

from kernelopt.arrays import EPS, Array
from kernelopt.certificate.offsets import best_offsets
from kernelopt.form import Form
from kernelopt.gram import Gram
from kernelopt.penalties.bound import CoefficientCost, RadialCost


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """A model and what it costs. Constants of the loss and the penalty are left out.

    Attributes:
        fitted: f = K a, for each row.
        noise: The estimated rounding error of `fitted`.
        predictions: p, for each term.
        square: a'Ka.
        violation: By how much it breaks a constraint.
    """

    coef: Array
    offsets: Array
    fitted: Array
    noise: Array
    predictions: Array
    losses: Array
    square: float
    penalty: float
    objective: float
    violation: float


def evaluate(form: Form, gram: Gram, coef: Array, fitted: Array, offsets: Array) -> PrimalPoint:
    """The point exactly as given. A constraint counts as met if only rounding breaks it."""
    noise, p = gram.rounding(coef), form.predictions(fitted, offsets)
    square, cost = float(coef @ fitted), form.cost
    losses = form.loss.value(p)
    violation = float(np.max(form.offsets.least - offsets, initial=0))
    if form.loss.hard:
        shortfall = 1 - form.targets * p
        losses = np.where(shortfall <= noise[form.rows] + 4 * EPS, 0.0, np.inf)
        violation = max(violation, float(shortfall.max()))
    elif not np.isfinite(losses).all():
        violation = math.inf
    if isinstance(cost, CoefficientCost):
        penalty = cost.value(coef)
        if (stray := np.abs(np.delete(coef, form.used_rows)).max(initial=0)) > 0:
            penalty, violation = math.inf, max(violation, float(stray))
    else:
        norm = math.sqrt(max(square, 0))
        violation = max(violation, norm - cost.radius)
        on_sphere = square - np.abs(coef) @ noise <= (cost.radius * (1 + 4 * EPS)) ** 2
        penalty = cost.value(min(norm, cost.radius) if on_sphere else norm)
    objective = float(form.weights @ losses + form.offsets.prices @ offsets) + penalty
    if math.isnan(objective) or (offsets < form.offsets.least).any():
        objective = math.inf
    return PrimalPoint(
        coef, offsets, fitted, noise, p, losses, square, penalty, objective, violation
    )


def improve(form: Form, gram: Gram, coef: Array, fitted: Array, offsets: Array) -> PrimalPoint:
    """The point scaled to meet its constraints, with the best offsets."""
    cost, scale = form.cost, 1.0
    if isinstance(cost, RadialCost) and cost.radius < math.inf and not form.loss.hard:
        # Scaling rounds every coefficient, which the general estimate covers for any kernel.
        square = coef @ fitted + 2 * np.abs(coef) @ Gram.rounding(gram, coef)
        if square > cost.radius**2:
            scale = cost.radius / math.sqrt(square) * (1 - 4 * EPS)
    offsets = best_offsets(form, scale * fitted, offsets)
    if form.loss.hard:
        margins = form.targets * form.predictions(fitted, offsets)
        least = np.min(margins - 2 * Gram.rounding(gram, coef)[form.rows])
        if least > 0:
            scale = (1 + 4 * EPS) / least
            offsets = scale * offsets
    if scale != 1:
        coef = scale * coef
        fitted = scale * fitted if gram.features is None else gram.times(coef)
    if form.origin:  # judge the intercept that will be returned, which is rounded
        offsets = form.internal(*form.published(offsets))
    return evaluate(form, gram, coef, fitted, offsets)
