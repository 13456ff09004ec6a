"""The dual objective at an exactly feasible point: a true lower bound on the optimum."""

import math
from dataclasses import dataclass

import numpy as np

from kernelopt.arrays import EPS, Array
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.certificate.repair import feasible_dual
from kernelopt.form import Form
from kernelopt.gram import Gram
from kernelopt.penalties.bound import CoefficientCost, RadialCost


@dataclass(frozen=True, eq=False)
class DualPoint:
    """A feasible dual point and its objective, without the parts' constants.

    Attributes:
        v: u / w, for each term.
        conjugate: The penalty's conjugate at u.
        square: u'Ku, for a norm penalty.
        partner: The primal point whose product `square` was derived from, if its rounding
            errors are shared by the two objectives and so cancel in their gap.
        unshared: What remains of those errors in the gap to the partner.
        error: An estimate of the rounding error in `objective` when taken alone.
        moved: The distance to the point that was given.
    """

    v: Array
    phi: Array
    conjugate: float
    square: float
    objective: float
    partner: PrimalPoint | None
    unshared: float
    error: float
    moved: float


def evaluate(form: Form, gram: Gram, given: Array, primal: PrimalPoint) -> DualPoint:
    """The bound from a point near `given`, which need not be feasible; -inf if none is found."""
    v = feasible_dual(form, given)
    if v is None:
        return _no_bound(given / form.weights)
    u, cost = form.per_row(form.weights * v), form.cost
    square, partner, unshared = 0.0, None, 0.0
    if isinstance(cost, RadialCost):
        if gram.space is None:
            square, spread, share = _square(gram, u, primal)
        else:
            (square, spread), share = gram.squared_norm(u), 0.0
        if cost.ridge is None or share == 0:  # the errors need not cancel, so err on the safe side
            square += spread
        else:
            partner, twice = primal, 2 * cost.ridge
            left = (share / twice - 1) * (u - (share + twice) / 2 * primal.coef)
            unshared = float(np.abs(left) @ primal.noise)
        scale = min(1.0, cost.limit / (math.sqrt(square) * (1 + 4 * EPS) or 1.0))
        square *= scale**2
        conjugate = cost.conjugate(math.sqrt(square), math.sqrt(max(primal.square, 0)))
        error = 0.0 if partner is None else float(np.abs(u) @ primal.noise)
    else:
        scale, conjugate, error = _coefficient_conjugate(form, gram, cost, u, primal)
    if scale < 1:
        # Shrink towards a feasible point that the kernel cannot see; it is 0 except in nu-SVR.
        anchor = form.per_term(np.zeros(form.size)) / form.weights
        shrunk = anchor + scale * (v - anchor)
        v = np.clip(shrunk, form.loss.low, form.loss.high)
        if (np.abs(v - shrunk) > 4 * EPS * np.abs(shrunk)).any():
            return _no_bound(v)
    phi = form.loss.phi(v, primal.predictions)
    objective = -float(form.weights @ phi) - conjugate
    if not objective > -math.inf:
        return _no_bound(v)
    moved = float(np.abs(given - form.weights * v).sum())
    return DualPoint(v, phi, conjugate, square, objective, partner, unshared, error, moved)


def _no_bound(v: Array) -> DualPoint:
    return DualPoint(v, np.full(len(v), np.inf), 0.0, math.inf, -math.inf, None, 0.0, 0.0, math.inf)


def _square(gram: Gram, u: Array, primal: PrimalPoint) -> tuple[float, float, float]:
    """u'Ku, its error and s, from the primal's product: u = s a + rest, which is often nil."""
    a, lengths = primal.coef, np.sqrt(np.abs(gram.diagonal))
    share, rest_square = 0.0, None
    if primal.square > 0:
        share = float(u @ a) / float(a @ a)
        rest_square = float(np.abs(u - share * a) @ lengths) ** 2  # a bound, as K is PSD
        if rest_square > EPS * share**2 * primal.square:
            share, rest_square = float(u @ primal.fitted) / primal.square, None
            if abs(share) * (np.abs(a) @ lengths) > 1e3 * (np.abs(u) @ lengths):
                share = 0.0  # the split would cancel far more than u itself does
    rest = u - share * a
    if rest_square is None:
        rest_square = max(gram.quadratic_form(rest), 0) + float(np.abs(rest) @ gram.rounding(rest))
    square = share**2 * primal.square + 2 * share * float(rest @ primal.fitted) + rest_square
    spread = abs(share) * float((np.abs(u) + np.abs(rest)) @ primal.noise)
    return max(square, 0.0), spread, share


def _coefficient_conjugate(
    form: Form, gram: Gram, cost: CoefficientCost, u: Array, primal: PrimalPoint
) -> tuple[float, float, float]:
    """The factor that makes u feasible, the conjugate there, and its rounding error."""
    noise = gram.rounding(u)
    pull = (np.abs(gram.times(u)) + noise)[form.used_rows]
    scale = min(1.0, cost.limit / (pull.max() * (1 + 4 * EPS) or 1.0))
    return scale, cost.conjugate(scale * pull), float(np.abs(primal.coef) @ noise)
