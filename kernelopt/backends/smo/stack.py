"""SMO for each problem of a `Stack`, with no `Run` and hardly any Python for any one of them.

Small problems read the judge's stored matrix, in float64. Larger ones are of the hinge with the
Gaussian kernel, and take the `sweeps`. Both give up early: a problem that is not done here goes
through the backends, from this point.
"""

import math
from typing import NamedTuple

import numpy as np

from kernelopt.backends.run import Goal
from kernelopt.backends.smo import inner, polylines, sweeps
from kernelopt.backends.smo.hinge import Sweeper, sweeps_buffer
from kernelopt.base.arrays import Array, Index
from kernelopt.certificate.stack import StackJudge, Verdicts
from kernelopt.compiled import compiled
from kernelopt.compiled.ranking import scramble
from kernelopt.form.stack import Stack
from kernelopt.gram import Gram
from kernelopt.runtime.clock import Clock

#: Solvers aim for this share of the gap, and of a violation, as their estimates are not exact.
_AIM, _VIOLATION_AIM = 0.8, 0.7
#: Rates that one compiled call updates, during which Ctrl-C goes unnoticed.
_CALL_WORK = 5e7
#: Problems of this many rows are polished, to this violation, if the goal asks for that.
_TINY_ROWS, _EXACT = 64, 1e-12
#: Times that the sweeps go on from the float64 product.
_ROUNDS = 5
#: Float32 is good for this gap. From there, only rows this near the margin are likely to move.
_FLOAT32_GAP, _NEAR = 1e-4, 0.02
#: A slope is zero if it is this small beside the sum of the sizes of its terms.
_FLAT = 1e-12


class Solved(NamedTuple):
    """Each term's coefficient and f; each problem's intercept and steps, and if it met the goal."""

    coef: Array
    fitted: Array
    intercepts: Array
    steps: Array
    done: Array
    verdicts: Verdicts


def solve_stack(judge: StackJudge, goal: Goal, clock: Clock, start: Array | None = None) -> Solved:
    """Ctrl-C sets the clock's `interrupted`, and gives the points so far."""
    stack, allowed = judge.stack, goal.violation or math.inf
    assert stack.loss.pieces is not None
    with np.errstate(all="ignore"):
        lines = polylines.from_pieces(stack.loss.pieces, stack.C)
        alpha, fitted = np.zeros((2, len(stack.rows)))
        steps = np.zeros(len(stack), np.intp)
        if start is not None:
            alpha, fitted = _best_multiples(stack, *start)
        try:
            if judge.stored:
                _on_matrix(judge, goal, clock, lines, alpha, steps)
            else:
                _by_sweeps(judge, goal, clock, fitted, alpha, steps)
        except KeyboardInterrupt:
            clock.interrupted.set()
    solved = _judged(judge, lines, allowed, alpha, steps)
    if (diverged := np.isinf(solved.verdicts.numbers["upper_bound"])).any():
        alpha[stack.each_term(diverged)] = 0  # rounding had made the kernel indefinite
        solved = _judged(judge, lines, allowed, alpha, steps)
    return solved


def _best_multiples(stack: Stack, start: Array, fitted: Array) -> tuple[Array, Array]:
    """For each problem, the multiple of `start` in range at which the dual is greatest; and its f.

    Along t a the dual is t a'targets - t^2 (a'Ka + sum curvature a^2 / C) / 2. A multiple keeps
    the sum at zero. A problem whose start has another sum, or a wrong sign, starts from zero.
    """
    assert stack.loss.pieces is not None
    low, high, up, down, curvature_up, curvature_down = stack.loss.pieces
    rising = start > 0
    bounds = np.where(rising, high, low) * stack.C
    bend = fitted + np.where(rising, curvature_up, curvature_down) * start / stack.C
    best = stack.sums(start * np.where(rising, up, down)) / stack.sums(start * bend)
    room = np.minimum.reduceat(np.where(start == 0, np.inf, bounds / start), stack.ends[:-1])
    factors = np.minimum(best, room)
    balanced = np.abs(stack.sums(start)) <= _FLAT * stack.sums(np.abs(start))
    factors[~(balanced & (factors > 0) & (factors < np.inf))] = 0
    alpha = stack.each_term(factors) * start
    alpha = np.where(np.abs(alpha) >= (1 - _FLAT) * np.abs(bounds), bounds, alpha)
    return alpha, np.nan_to_num(stack.each_term(factors) * fitted)


def _judged(
    judge: StackJudge, lines: inner.Lines, allowed: float, alpha: Array, steps: Array
) -> Solved:
    """With the best intercepts."""
    stack = judge.stack
    assert stack.loss.pieces is not None
    with np.errstate(all="ignore"):
        fitted, (violations, intercepts) = judge.times(alpha), np.empty((2, len(stack)))
        rise, fall = inner.rates(lines, np.arange(len(alpha)), alpha)[:2] - fitted
        inner.measure_each(stack.ends, rise, fall, violations, intercepts)
        if stack.loss.pieces.is_linear:
            _hinge_intercepts(stack.ends, stack.loss.y, stack.counts, fitted, intercepts)
    verdicts = judge.judge(alpha, intercepts)
    done = verdicts.certified & (violations <= allowed)
    return Solved(alpha, fitted, intercepts, steps, done, verdicts)


def _on_matrix(
    judge: StackJudge, goal: Goal, clock: Clock, lines: inner.Lines, alpha: Array, steps: Array
) -> None:
    stack, index = judge.stack, 0
    allowed = np.full(len(stack), _VIOLATION_AIM * (goal.violation or math.inf))
    if goal.polish:
        allowed[stack.sizes <= _TINY_ROWS] = _EXACT
    while index < len(stack) and not clock.has_run_out:
        goals = _AIM * goal.tol, allowed
        index = inner.solve_each(
            *judge.square, stack.ends, lines, goals, index, _CALL_WORK, alpha, steps
        )


def _by_sweeps(
    judge: StackJudge, goal: Goal, clock: Clock, fitted: Array, alpha: Array, steps: Array
) -> None:
    stack, allowed = judge.stack, goal.violation or math.inf
    y = stack.loss.y
    low, high = np.minimum(y * stack.C, 0), np.maximum(y * stack.C, 0)
    buffer, waiting = sweeps_buffer(int(stack.sizes.max())), {}
    rates = y - fitted
    for index in range(len(stack)):
        span = stack.span(index)
        waiting[index] = sweeper = Sweeper(judge.gram, stack.rows[span], buffer)
        sweeper.state[:] = alpha[span], low[span], high[span], rates[span]

    def reach(index: int, gap: float, violation: float) -> bool:
        sweeper, met = waiting[index], False
        while not met and sweeper.work_left > 0 and not clock.has_run_out:
            met = sweeper.descend((gap, violation), goal.max_steps)
            alpha[stack.span(index)], steps[index] = sweeper.state[0], sweeper.steps
        return met

    for turn in range(_ROUNDS):
        for index, sweeper in list(waiting.items()):
            span = stack.span(index)
            if (
                turn == 0
                and min(goal.tol, allowed) < _FLOAT32_GAP
                and reach(index, _FLOAT32_GAP, 0.0)
            ):
                _correct_near_margin(sweeper.state, judge.gram, stack.rows[span], y[span])
            met = not goal.violation or reach(index, 0.0, _VIOLATION_AIM * allowed)
            if not (met and reach(index, _AIM * goal.tol, 0.0)):
                del waiting[index]
        rates = y - judge.times(alpha)
        for index, sweeper in list(waiting.items()):
            sweeper.state[3] = rates[stack.span(index)]
            _, violation, gap = sweeps.measure(sweeper.state)
            if violation <= allowed and gap <= math.sqrt(_AIM) * goal.tol:
                del waiting[index]
        if not waiting:
            return


def _correct_near_margin(state: Array, gram: Gram, rows: Index, y: Array) -> None:
    """Takes float32's errors out of the rates that matter, which saves a product with all rows."""
    alpha, rates = state[0], state[3]
    support = np.flatnonzero(alpha)
    near = np.flatnonzero(np.abs(rates - sweeps.measure(state)[0]) < _NEAR)
    rates[near] = y[near] - gram.strip(rows[near]).product(rows[support], alpha[support])


@compiled
def _first_kink(kinks: Array, weights: Array, level: float) -> float:
    """The least kink at which the weights so far add up to `level`, or else the greatest."""
    low, high, turn = -np.inf, kinks.max(), 0
    while True:
        turn += 1
        start, pivot = np.intp(scramble(turn)) % len(kinks), np.nan
        for t in range(start - len(kinks), start):
            if low < kinks[t] < high:
                pivot = kinks[t]
                break
        if np.isnan(pivot):
            return high
        total = 0.0
        for t in range(len(kinks)):
            total += weights[t] if kinks[t] <= pivot else 0.0
        if total >= level:
            high = pivot
        else:
            low = pivot


@compiled
def _hinge_intercepts(ends: Array, y: Array, counts: Array, fitted: Array, out: Array) -> None:
    """The middle of the best intercepts, as in `backends.offsets`: a weighted quantile of y - f."""
    kinks = np.empty(len(y))
    for index in range(len(out)):
        first, last, total, deficit = ends[index], ends[index + 1], 0.0, 0.0
        for t in range(first, last):
            kinks[t] = y[t] - fitted[t]
            total, deficit = total + counts[t], deficit + (counts[t] if y[t] > 0 else 0.0)
        own, weights = kinks[first:last], counts[first:last]
        lower = _first_kink(own, weights, deficit - _FLAT * total)
        out[index] = (lower + _first_kink(own, weights, deficit + _FLAT * total)) / 2
