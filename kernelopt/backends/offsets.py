"""The best offsets for a given f, found by minimising the primal objective over them.

The textbook formula for the intercept needs a free support vector, and there may be none.
"""

import math
from dataclasses import replace

import numpy as np

from kernelopt.base.arrays import EPS, Array
from kernelopt.form import Form
from kernelopt.losses.base import Pieces
from kernelopt.numerics.roots import find_root

#: Passes over the offsets, when they are not independent of each other.
_CYCLES = 3
#: A slope is zero if it is this small beside the sum of the sizes of its terms.
_FLAT = 1e-12
#: A general form with more offsets than this keeps its solver's, as one with caps does.
_MANY = 20


def best_offsets(form: Form, fitted: Array, start: Array, *, keep_intercept: bool = False) -> Array:
    """Offsets at least as good as `start`; where many are best, the middle ones."""
    offsets = form.offsets
    if form.is_general or (form.is_coupled and not keep_intercept):
        return within_limits(form, fitted, start, at_any_cost=True)
    first = 1 if keep_intercept and offsets.has_intercept else 0
    directions = np.eye(offsets.count)[first:] if first else offsets.change
    coupled = len(directions) > (1 if first else max(1, offsets.group_count))
    best = _descend(form, fitted, start, directions, _CYCLES if coupled else 1)
    bounded = best < offsets.least
    if bounded.any():
        others = np.eye(offsets.count)[first:][~bounded[first:]]
        best = _descend(form, fitted, np.maximum(best, offsets.least), others, 1)
    return best


def _descend(form: Form, fitted: Array, offsets: Array, directions: Array, cycles: int) -> Array:
    for direction in list(directions) * cycles:
        p, move = form.predictions(fitted, offsets), direction @ form.offsets.columns
        price, pieces = float(direction @ form.offsets.prices), form.loss.pieces
        if form.has_constraints:
            alone = form.offsets.count == 1 and not form.has_losses
            step = _widest_margin(pieces, p, move) if alone and pieces else 0.0
        else:
            step = _best_step(form, p, move, price)
        offsets = offsets + step * direction
    return offsets


def _best_step(form: Form, p: Array, move: Array, price: float) -> float:
    if (pieces := form.loss.pieces) is not None and pieces.is_linear:
        return _weighted_quantile(pieces, form.weights, p, move, price)
    return _slope_root(form, p, move, price)


def within_limits(form: Form, fitted: Array, start: Array, *, at_any_cost: bool) -> Array:
    """Each offset in turn takes its best value among those that violate no limit further.

    `at_any_cost`, it is among those that meet the limits, if any does.
    """
    if not form.caps and all(block.is_joint for block in form.blocks):
        from kernelopt.backends.newton.coupled.tangents import balancing

        p = form.predictions(fitted, start)
        return (
            start
            + balancing(form, p, form.offsets.basis, form.offsets.totals) @ form.offsets.change
        )
    if form.offsets.count > _MANY or form.caps:
        return start
    offsets, span = np.maximum(start, form.offsets.least), form.limit_span
    rest, p = slice(0, span.start), form.predictions(fitted, offsets)
    losses = (
        replace(form, blocks=form.blocks[:-1], weights=form.weights[rest]) if form.limits else form
    )
    for j, (move, price) in enumerate(zip(form.offsets.columns, form.offsets.prices, strict=True)):
        lowest, highest = form.offsets.least[j] - offsets[j], math.inf
        if len(moved := np.flatnonzero(move[span])):
            ends = np.sort(
                (form.blocks[-1].targets[moved].T - p[span][moved]) / move[span][moved], 0
            )
            lowest, highest = max(lowest, ends[0].max()), ends[1].min()
        if not (at_any_cost and lowest <= highest):
            lowest, highest = min(lowest, 0.0), max(highest, 0.0)
        steps = [0.0, *([lowest if price > 0 else highest] if price else [])]
        if move[rest].any():
            steps.insert(0, _best_step(losses, p[rest], move[rest], price))
        steps = [t for t in np.clip(steps, lowest, highest) if math.isfinite(t)] or [0.0]
        heights = price * np.array(steps)
        if move[rest].any():
            heights += [losses.weights @ losses.loss.value(p[rest] + t * move[rest]) for t in steps]
        step = steps[np.argmin(np.nan_to_num(heights, nan=np.inf))]
        offsets[j], p = offsets[j] + step, p + step * move
    return offsets


def _middle(lower: float | None, upper: float | None) -> float:
    ends = [end for end in (lower, upper) if end is not None and math.isfinite(end)]
    return sum(ends) / len(ends) if ends else 0.0


def _widest_margin(pieces: Pieces, p: Array, move: Array) -> float:
    """The step that leaves the least margin greatest, for a constant `move`."""
    if np.ptp(move) > 0:
        return 0.0
    lower = np.max((pieces.target_up - p)[pieces.high > 0], initial=-np.inf)
    upper = np.min((pieces.target_down - p)[pieces.low < 0], initial=np.inf)
    return _middle(lower, upper) / move[0]


def _kinks(pieces: Pieces, weights: Array, p: Array, move: Array) -> tuple[Array, Array]:
    """The steps at which a term meets a kink, and the slope that it has on the other side."""
    up, down = (pieces.high > 0) & (move != 0), (pieces.low < 0) & (move != 0)

    def both(of_up: Array, of_down: Array) -> Array:
        return np.concatenate([of_up[up], of_down[down]])

    kinks, pulls = both(pieces.target_up, pieces.target_down), both(weights, weights)
    kinks -= both(p, p)
    kinks /= both(move, move)
    pulls *= both(move, move)
    pulls *= both(pieces.high, pieces.low)
    return kinks, pulls


def _weighted_quantile(
    pieces: Pieces, weights: Array, p: Array, move: Array, price: float
) -> float:
    """For a piecewise linear loss the slope is a staircase, with a step at each kink."""
    kinks, pulls = _kinks(pieces, weights, p, move)
    deficit, order = np.maximum(pulls, 0).sum() - price, np.argsort(kinks)
    climbed = np.abs(pulls, out=pulls)[order]
    if len(order) == 0:
        return 0.0
    slack = _FLAT * np.cumsum(climbed, out=climbed)[-1]
    lower, upper = np.minimum(
        np.searchsorted(climbed, [deficit - slack, deficit + slack]), len(order) - 1
    )
    return float(kinks[order[lower]] + kinks[order[upper]]) / 2


def _slope_root(form: Form, p: Array, move: Array, price: float) -> float:
    loss, weighted = form.loss, form.weights * move

    def slope(t: float) -> float:
        with np.errstate(invalid="ignore", over="ignore"):
            return price - float(weighted @ loss.dual(p + t * move))

    def objective(t: float) -> float:
        return float(form.weights @ loss.value(p + t * move)) + price * t

    pull, curvature = loss.dual_and_curvature(p)
    with np.errstate(all="ignore"):
        at_start, size = price - weighted @ pull, np.abs(weighted) @ np.abs(pull)
        newton = abs(at_start) / ((weighted * move) @ curvature)
    reach = loss.unit / np.abs(move).max()
    flat = _FLAT * size if np.isfinite(size) else 0.0
    step = newton if EPS * reach < newton < reach else reach
    t = find_root(slope, 0.0, step, accept=flat, value=at_start) or 0.0
    if not np.any(
        loss.dual_and_curvature(p + t * move)[1][move != 0]
    ):  # the minimisers may be many
        level = max(flat, EPS * np.abs(weighted).sum()) * (1 if loss.pieces is not None else 1e4)
        lower = find_root(lambda x: slope(x) + level, t, reach)
        upper = find_root(lambda x: slope(x) - level, t, reach)
        t = t if lower is None or upper is None else (lower + upper) / 2
    before = objective(0.0)
    return t if objective(t) <= before + 8 * EPS * abs(before) else 0.0
