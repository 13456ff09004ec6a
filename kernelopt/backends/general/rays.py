"""Directions along which a general form's objective falls without end.

Far along a direction that moves the terms by p, the objective has the slope

    sum_t w_t max(-low_t p_t, -high_t p_t) + g'c + sum_m limit_m |f_m|,

with the range of each phi, and each penalty's steepest slope. The problem is unbounded if it is
feasible and that is below 0, while the slope of no cap's term is above 0. Only functions with a
finite `limit` can take part, and none that is in a group.
"""

import math

import numpy as np

from kernelopt.backends.conic.attempts import attempt
from kernelopt.backends.design import design
from kernelopt.backends.run import Run, Stop
from kernelopt.base.arrays import Array, dense
from kernelopt.base.lazy import cp
from kernelopt.base.validation import listed
from kernelopt.gram.joint import grams_of
from kernelopt.numerics.ball import TINY
from kernelopt.result import Status

#: Functions take part only in a program of up to this many coefficients.
_MOST_ENTRIES = 500_000
#: A slope is below 0 if it is this far below, beside the sizes of its parts.
_CLEARLY = 1e-6
#: Passes that mend a ray, and the share of a term's parts that they may leave on its wrong side.
_PASSES, _CANCELLED = 10, 1e-12


def unbounded(names: list[str]) -> Stop:
    return Stop(
        Status.UNBOUNDED,
        f"The problem is unbounded: the objective falls without limit as {listed(names)} "
        f"{'moves' if len(names) == 1 else 'move'} off. Add a constraint or a loss that holds "
        "it back, or check the signs and sizes of the affine terms.",
    )


def find_ray(run: Run) -> Stop | None:
    """The end of the solve, if there is such a direction."""
    form, offsets = run.judge.form, run.judge.form.offsets
    if form.runaway:
        return unbounded(list(form.runaway))
    if form.loss.floor is not None and not offsets.prices.any():
        return None
    sizes = np.abs(offsets.columns).max(axis=1, initial=0)
    moves = {name: cp.Variable() for name in offsets.names}
    p, slope = cp.Constant(np.zeros(len(form.weights))), cp.Constant(0.0)
    matrices = [offsets.columns.T / sizes]
    if moves:
        c = cp.hstack(list(moves.values()))
        p, slope = matrices[0] @ c, (offsets.prices / sizes) @ c
    parts = zip(form.by_function(), grams_of(run.judge.gram), form.costs, strict=True)
    grouped = {form.functions[m] for each in getattr(form.cost, "groups", ()) for m in each.members}
    for name, (part, gram, (cost, _)) in zip(form.functions, parts, strict=True):
        is_small = gram.size * len(form.weights) <= _MOST_ENTRIES
        if cost.limit < math.inf and is_small and name not in grouped:
            matrix = design(part, gram)[0]
            size = abs(matrix).max() or 1.0
            moves[name] = beta = cp.Variable(matrix.shape[1])
            matrices.append(dense(matrix) / size)
            p, slope = p + matrix @ beta / size, slope + cost.limit / size * cp.norm(beta)
    conditions = [cp.abs(each) <= 1 for each in moves.values()]
    lines, heights = np.array([form.loss.low, form.loss.high]), cp.Variable(len(form.weights))
    for cap in form.caps:  # a term that may not rise is as a constraint
        low, high = lines[:, cap.span]
        lines[:, cap.span] = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
    for end in lines:
        if len(finite := np.flatnonzero(np.isfinite(end))):
            conditions.append(heights[finite] >= cp.multiply(-end[finite], p[finite]))
        if len(infinite := np.flatnonzero(np.isinf(end))):
            conditions.append(cp.multiply(np.sign(end[infinite]), p[infinite]) >= 0)
    both = np.isinf(lines).all(axis=0)
    slope += (form.weights * ~both) @ heights
    scale = np.abs(offsets.prices / sizes).sum() or float(form.weights.sum())
    program = cp.Problem(cp.Minimize(slope / scale), conditions)
    if (
        not moves
        or attempt(run, program, "CLARABEL", {}) != cp.OPTIMAL
        or program.value > -_CLEARLY
    ):
        return None
    ray = _mended(np.hstack(matrices), np.hstack([m.value for m in moves.values()]), *lines)
    for move in moves.values():
        move.value, ray = ray[: move.size].reshape(move.shape), ray[move.size :]
    rates = [
        np.multiply(-end, p.value, out=np.full(len(end), -np.inf), where=np.isfinite(end))
        for end in lines
    ]
    heights.value = np.where(both, 0.0, np.maximum(*rates))
    if slope.value / scale > -_CLEARLY:
        return None
    return unbounded([name for name, move in moves.items() if np.abs(move.value).max() > 1e-3])


def _mended(matrix: Array, ray: Array, low: Array, high: Array) -> Array:
    """The nearest ray, in shares of its entries, that keeps every term finite; or 0.

    A solver's tolerance will not do: it lets a run off in spite of 1e-9 a + b <= 1 and b >= 0.
    """
    parts = matrix * ray
    parts /= np.maximum(np.abs(parts).sum(axis=1, keepdims=True), TINY)
    shares, held = np.ones(len(ray)), np.zeros(len(parts), bool)
    for _ in range(_PASSES):
        p = parts @ shares
        wrong = (np.isinf(low) & (p > _CANCELLED)) | (np.isinf(high) & (p < -_CANCELLED))
        if not wrong.any():
            return ray * shares
        held |= wrong
        shares -= np.linalg.lstsq(parts[held], p[held], rcond=_CANCELLED / 100)[0]
    return 0 * ray
