"""What is done for a candidate before it is judged. None of it is trusted."""

import math
from typing import Any

import numpy as np

from kernelopt.backends.general.aim import Aim
from kernelopt.backends.offsets import best_offsets, within_limits
from kernelopt.backends.repair import feasible_dual
from kernelopt.base.arrays import EPS, Array
from kernelopt.certificate import Judge, Verdict
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.certificate.products import Product
from kernelopt.form import Candidate, Form
from kernelopt.penalties.bound import RadialCost
from kernelopt.penalties.separate import terms_of

#: The share of `tol` that keeping clear of a constraint may cost before double-double is used.
_CLEARANCE = 0.1
#: Times that a model is moved towards its constraints, as each move sees only the nearest.
_PROJECTIONS = 4
#: A function is a trace if its values are below this share of `tol`, beside the predictions.
_TRACE = 1e-5


def bound(judge: Judge, primal: PrimalPoint, dual: Array, multipliers: Any = ()) -> Verdict:
    """The verdict on a model by any dual point, which is first moved to be nearly feasible."""
    with np.errstate(all="ignore"):
        if (form := judge.form.priced(multipliers)).is_coupled:
            from kernelopt.backends.newton.coupled.tangents import tangent_point

            near, at = tangent_point(form, primal.predictions, dual)
            return judge.bound(primal, near, dual, multipliers, at)
        v = feasible_dual(form, dual)
        return judge.bound(primal, dual / form.weights if v is None else v, dual, multipliers)


def judge_as_given(
    judge: Judge, coef: Array, offsets: Array, dual: Array, multipliers: Any = ()
) -> Verdict:
    """The verdict on exactly this model, in double-double if rounding leaves it undecided."""
    verdict = bound(judge, judge.evaluate(coef, offsets), dual, multipliers)
    if verdict.undecided and not verdict.primal.precise:
        primal = judge.evaluate(coef, offsets, precise=True)
        return sharper(verdict, bound(judge, primal, dual, multipliers))
    return verdict


def sharper(first: Verdict, precise: Verdict) -> Verdict:
    """Double-double overflows where float64 only saturates, as in a distance of 1e200."""
    return precise if np.isfinite(precise.primal.fitted).all() else first


def improved(judge: Judge, coef: Array, offsets: Array, precise: bool = False) -> PrimalPoint:
    """The model scaled to meet its constraints, with the best offsets."""
    form, cost = judge.form, judge.form.cost
    with np.errstate(all="ignore"):
        if cost.radial:
            coef = judge.gram.compact(coef)
        product, scale, clearance = judge.product(coef, precise), 1.0, 0.0
        if isinstance(cost, RadialCost) and cost.radius < math.inf and form.has_losses:
            scale, clearance = _into_ball(judge, product, cost.radius)
        better = best_offsets(form, scale * product.values.high, offsets)
        is_margin = not form.has_losses or (precise and _all_but_separates(judge, product, better))
        if is_margin and not form.is_general:
            scale, clearance = _to_margin(judge, product, better)
            better = scale * better
        if not precise and _CLEARANCE * judge.tol < clearance < math.inf:
            return improved(judge, coef, offsets, precise=True)
        if form.origin:  # judge the intercept that will be returned, which is rounded
            better = form.internal(*form.published(better))
        return judge.evaluate(scale * coef, better, precise)


def within_constraints(aim: Aim, candidate: Candidate, precise: bool) -> PrimalPoint:
    """The same for a general form: scaled into its balls, and moved to meet its limits."""
    judge, offsets = aim.judge, candidate.offsets
    with np.errstate(all="ignore"):
        coef = _without_traces(judge, judge.gram.compact(candidate.coef), offsets, precise)
        for attempt in range(1 + _PROJECTIONS):
            product, scales = judge.product(coef, precise), np.ones(len(coef))
            if attempt == 0 and candidate.dual.any():
                aim.follow(product, offsets, candidate.dual, candidate.multipliers)
            squares = judge.form.cost.each(product.square)  # type: ignore[union-attr]
            for term, (cost, square) in zip(terms_of(judge.form.cost), squares, strict=True):
                if cost.radius < math.inf:
                    own = np.isin(judge.form.owners, term.members)
                    part = product._replace(coef=own * coef, square=square)
                    factor, clearance = _into_ball(judge, part, cost.radius)
                    scales[own] = np.minimum(scales[own], factor)
                    if not precise and _CLEARANCE * judge.tol < clearance < math.inf:
                        return within_constraints(aim, candidate, precise=True)
            coef, fitted = scales * coef, scales * product.values.high
            offsets = within_limits(aim.form, fitted, offsets, at_any_cost=not coef.any())
            is_last = attempt == _PROJECTIONS or not candidate.dual.any()
            if is_last or (change := aim.correction(fitted, offsets, coef)) is None:
                break
            coef, offsets = coef + change[0], offsets + change[1]
        primal = judge.evaluate(coef, offsets, precise)
    if primal.objective == math.inf and aim.projects and coef.any():
        aim.widen()
    return primal


def _without_traces(judge: Judge, coef: Array, offsets: Array, precise: bool) -> Array:
    """A function that has all but vanished becomes 0. Its traces would violate any f(x) == 0."""
    form, fitted = judge.form, judge.product(coef, precise).values.high
    if form.limits and form.has_losses:
        p = form.predictions(fitted, offsets)[: form.limit_span.start]
        size = min(np.abs(p).max(), np.ptp(p) + form.loss.unit)  # whatever their origin
        for _, span in form.costs:
            if np.abs(fitted[span]).max() < _TRACE * judge.tol * size:
                coef = np.r_[coef[: span.start], 0 * coef[span], coef[span.stop :]]
    return coef


def graininess(judge: Judge, coef: Array) -> Array:
    """About how far each f(x) moves when the coefficients are rounded to float64."""
    lengths = np.sqrt(np.abs(judge.gram.diagonal))
    return EPS * float(np.linalg.norm(coef * lengths)) * lengths


def _into_ball(judge: Judge, product: Product, radius: float) -> tuple[float, float]:
    """The factor, and the share of it that is there for the judge's errors."""
    square, coef = product.square, product.coef
    if not square.upper >= radius * radius:
        return 1.0, 0.0
    rounded = 4 * EPS * float(np.abs(coef) @ np.abs(product.values.high))
    rounded += 16 * EPS * float(np.abs(coef) @ graininess(judge, coef))
    outer = float(square.value + 4 * square.error + rounded)
    if not 0 < outer < math.inf:
        return 1.0, 0.0
    return min(1.0, radius / math.sqrt(outer) * (1 - 4 * EPS)), 2 * float(square.error) / outer


def _margins(form: Form, product: Product, offsets: Array) -> Array:
    labels = np.concatenate([block.targets for block in form.blocks])
    return labels * form.predictions(product.values.high, offsets)


def _all_but_separates(judge: Judge, product: Product, offsets: Array) -> bool:
    """At a huge C, a margin that falls short by its last digit can outweigh the whole penalty."""
    form = judge.form
    margins = [block.loss.task == "classification" for block in form.blocks]
    if not all(margins) or getattr(form.cost, "radius", math.inf) < math.inf:
        return False
    return bool(abs(_margins(form, product, offsets).min() - 1) < _CLEARANCE * judge.tol)


def _to_margin(judge: Judge, product: Product, offsets: Array) -> tuple[float, float]:
    """The same, for the least margin to be 1."""
    form = judge.form
    margins, own = _margins(form, product, offsets), form.map.magnitude(product.error)
    if not (least := margins.min()) > 0:
        return 1.0, 0.0
    errors = 4 * own + 4 * EPS * (np.abs(offsets) @ np.abs(form.offsets.columns))
    safe = np.min(margins - errors - 8 * form.map.magnitude(graininess(judge, product.coef)))
    if np.min(margins - errors) > 1 + 4 * EPS and safe < 1 + _CLEARANCE * judge.tol:
        return 1.0, 0.0
    clearance = 2 * (1 - np.min(margins - 4 * own) / least)
    return (1 + 4 * EPS) / safe if safe > 0 else 1.0, float(clearance)
