"""Directions along which a general form's objective falls without end.

Far along a direction that moves the terms by p, the objective has the slope

    sum_t w_t max(-low_t p_t, -high_t p_t) + g'c + sum_m limit_m |f_m|,

with the range of each phi, and each penalty's steepest slope. The problem is unbounded if it is
feasible and that is below 0. Only functions with a finite `limit` can take part.
"""

import math

import numpy as np

from kernelopt.backends.conic.attempts import attempt
from kernelopt.backends.design import design
from kernelopt.backends.run import Run, Stop
from kernelopt.base.lazy import cp
from kernelopt.base.validation import listed
from kernelopt.gram.joint import grams_of
from kernelopt.result import Status

#: Functions take part only in a program of up to this many coefficients.
_MOST_ENTRIES = 500_000
#: A slope is below 0 if it is this far below, beside the sizes of its parts.
_CLEARLY = 1e-6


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
    if moves:
        c = cp.hstack(list(moves.values()))
        p, slope = (offsets.columns.T / sizes) @ c, (offsets.prices / sizes) @ c
    parts = zip(form.by_function(), grams_of(run.judge.gram), form.costs, strict=True)
    for name, (part, gram, (cost, _)) in zip(form.functions, parts, strict=True):
        if cost.limit < math.inf and gram.size * len(form.weights) <= _MOST_ENTRIES:
            matrix = design(part, gram)[0]
            size = abs(matrix).max() or 1.0
            moves[name] = beta = cp.Variable(matrix.shape[1])
            p, slope = p + matrix @ beta / size, slope + cost.limit / size * cp.norm(beta)
    conditions = [cp.abs(each) <= 1 for each in moves.values()]
    lines, heights = (form.loss.low, form.loss.high), cp.Variable(len(form.weights))
    for end in lines:
        finite, infinite = np.flatnonzero(np.isfinite(end)), np.flatnonzero(np.isinf(end))
        conditions += [heights[finite] >= cp.multiply(-end[finite], p[finite])][: len(finite)]
        conditions += [cp.multiply(np.sign(end[infinite]), p[infinite]) >= 0][: len(infinite)]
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
    return unbounded([name for name, move in moves.items() if np.abs(move.value).max() > 1e-3])
