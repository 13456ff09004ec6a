"""The primal objective at a candidate, in float64 with the original kernel."""

import math
from dataclasses import dataclass

import numpy as np

from kernelopt.arrays import EPS, Array
from kernelopt.certificate.offsets import best_offsets
from kernelopt.form import Form
from kernelopt.gram import Gram
from kernelopt.penalties.bound import CoefficientCost, RadialCost

#: The most, relatively, by which a constraint may be broken and the blame put on rounding.
_FORGIVEN = 1e-9


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """A model and what it costs. Constants of the loss and the penalty are left out.

    Attributes:
        fitted: f = K a, for each row.
        noise: The estimated rounding error of `fitted`.
        predictions: p, for each term.
        square: a'Ka.
        penalty_error: How far the rounding of `square` may have moved `penalty`.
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
    penalty_error: float
    objective: float
    violation: float


def _holds(excess: Array | float, error: Array | float) -> Array:
    """Whether a relative `excess` is nil. Small errors excuse it, and large ones count against."""
    return np.asarray(excess + error <= 2 * np.minimum(error, _FORGIVEN) + 8 * EPS)


def evaluate(form: Form, gram: Gram, coef: Array, fitted: Array, offsets: Array) -> PrimalPoint:
    """The point exactly as given. A constraint counts as met if only rounding breaks it."""
    noise, p, cost = gram.rounding(coef), form.predictions(fitted, offsets), form.cost
    (square, spread), penalty_error = gram.squared_norm(coef, fitted), 0.0
    losses = form.loss.value(p)
    violation = float(np.max(form.offsets.least - offsets, initial=0))
    if form.loss.hard:
        shortfall = 1 - form.targets * p
        losses = np.where(_holds(shortfall, noise[form.rows]), 0.0, np.inf)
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
        size = cost.radius**2
        inside = size == math.inf or _holds(square / size - 1, spread / size)
        penalty = cost.value(min(norm, cost.radius)) if inside else math.inf
        outer = min(math.sqrt(max(square, 0) + spread), cost.radius)
        penalty_error = cost.value(outer) - penalty
    objective = float(form.weights @ losses + form.offsets.prices @ offsets) + penalty
    if math.isnan(objective) or (offsets < form.offsets.least).any():
        objective = math.inf
    return PrimalPoint(
        coef,
        offsets,
        fitted,
        noise,
        p,
        losses,
        square,
        penalty,
        penalty_error,
        objective,
        violation,
    )


def improve(form: Form, gram: Gram, coef: Array, fitted: Array, offsets: Array) -> PrimalPoint:
    """The point scaled to meet its constraints, with the best offsets."""
    cost, scale = form.cost, 1.0
    if isinstance(cost, RadialCost) and cost.radius < math.inf and not form.loss.hard:
        # Scaling rounds every coefficient, which the general estimate covers for any kernel.
        square, spread = gram.squared_norm(coef, fitted)
        square += 2 * max(spread, float(np.abs(coef) @ Gram.rounding(gram, coef)))
        if square > cost.radius**2:
            scale = cost.radius / math.sqrt(square) * (1 - 4 * EPS)
    offsets = best_offsets(form, scale * fitted, offsets)
    if form.loss.hard:
        margins = form.targets * form.predictions(fitted, offsets)
        noise = np.maximum(Gram.rounding(gram, coef), gram.rounding(coef))
        least = np.min(margins - 2 * noise[form.rows])
        if least > 0:
            scale = (1 + 4 * EPS) / least
            offsets = scale * offsets
    if scale != 1:
        coef = scale * coef
        fitted = scale * fitted if gram.space is None else gram.times(coef)
    if form.origin:  # judge the intercept that will be returned, which is rounded
        offsets = form.internal(*form.published(offsets))
    return evaluate(form, gram, coef, fitted, offsets)
