"""The compiled loops of SMO, on the scaled dual of `backends.finish`.

A variable's *rise* is the rate at which the objective improves as it grows, and its *fall* the
rate at which it worsens as it shrinks. A group is optimal when no rise exceeds any fall.
"""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.ranking import PLACES, cut_off, float_bits, key, scramble

_BARRED = 1e30
#: Scores are a float32's leading 13 bits, and one more for the sign.
_BINS = 1 << 14
#: A whole problem is given up after so many steps, and so many more for each variable.
_LEAST_STEPS, _STEPS = 5000, 30
#: It is measured again once its violation has fallen to this share. A step's fixed cost, in rates.
_FINEST, _STEP_WORK = 0.02, 100
#: The six arrays of `losses.base.Pieces`, as rows.
LOW, HIGH, TARGET_UP, TARGET_DOWN, CURVATURE_UP, CURVATURE_DOWN = range(6)


@inlined
def _rates(pieces: Array, t: int, alpha: float) -> tuple[float, float]:
    """The rise and the fall of variable t, before f is subtracted."""
    above = pieces[TARGET_UP, t] - pieces[CURVATURE_UP, t] * alpha
    below = pieces[TARGET_DOWN, t] - pieces[CURVATURE_DOWN, t] * alpha
    rise = (above if alpha >= 0 else below) if alpha < pieces[HIGH, t] else -np.inf
    fall = (above if alpha > 0 else below) if alpha > pieces[LOW, t] else np.inf
    return rise, fall


@compiled
def measure(pieces: Array, alpha: Array, fitted: Array, rise: Array, fall: Array) -> None:
    """Fills `rise` and `fall` for every variable."""
    for t in range(len(alpha)):
        up, down = _rates(pieces, t, alpha[t])
        rise[t], fall[t] = up - fitted[t], down - fitted[t]


@compiled
def extremes(rise: Array, fall: Array) -> tuple[float, float, float]:
    """The greatest rise, the least fall, and the offset that the free variables suggest."""
    top, bottom, total, count = -np.inf, np.inf, 0.0, 0
    for t in range(len(rise)):
        top, bottom = max(top, rise[t]), min(bottom, fall[t])
        if rise[t] == fall[t]:
            total, count = total + rise[t], count + 1
    if count:
        return top, bottom, total / count
    if top == -np.inf or bottom == np.inf:
        return top, bottom, (top if top > -np.inf else bottom if bottom < np.inf else 0.0)
    return top, bottom, (top + bottom) / 2


@compiled
def duality_gap(
    pieces: Array,
    alpha: Array,
    fitted: Array,
    rise: Array,
    fall: Array,
    first: int,
    last: int,
    offset: float,
    cap: float,
) -> float:
    """What each variable could gain alone, summed. `cap` stands in for a hard margin's bound."""
    total = 0.0
    for t in range(first, last):
        if rise[t] > offset or fall[t] < offset:
            p, a = fitted[t] + offset, alpha[t]
            side = CURVATURE_UP if p < pieces[TARGET_UP, t] else CURVATURE_DOWN
            pull = max(pieces[TARGET_UP, t] - p, 0.0) + min(pieces[TARGET_DOWN, t] - p, 0.0)
            best = pull / pieces[side, t] if pull != 0 else 0.0
            best = min(max(best, pieces[LOW, t]), pieces[HIGH, t])
            best = best if np.isfinite(best) else np.sign(best) * cap
            own = TARGET_UP if a > 0 else TARGET_DOWN
            total += a * (p - pieces[own, t] + pieces[own + 2, t] * a / 2)
            total += best * (pull - pieces[side, t] * best / 2)
    return total


@compiled
def most_urgent(
    rates: Array, sign: float, offset: float, spread: float, seed: int, count: int
) -> Array:
    """About `count` places with the greatest sign * (rate - offset), each randomly discounted.

    Terms that could move, though they do not yet want to, make up the number. A histogram of the
    scores' leading bits finds the threshold in one pass.
    """
    scores = np.empty(len(rates), np.uint16)
    discount = np.float32(spread * 2**23 / 2**16)
    for t in range(len(rates)):
        urgency = np.float32(sign * (rates[t] - offset))
        bits = float_bits(abs(urgency))
        mixed = scramble(t + seed)
        lowered = max(bits - np.int32(discount * np.float32(mixed >> np.uint32(16))), 0)
        scores[t] = _BINS // 2 + (lowered >> 18) if urgency > 0 else (0x7F800000 - bits) >> 18
    histogram = np.zeros(_BINS, np.int32)
    threshold, above = cut_off(scores, histogram, count)
    # Ties at the threshold are taken at even intervals.
    places, found, credit = np.empty(count, np.intp), 0, 0
    for t in range(len(scores)):
        if scores[t] >= threshold and found < count:
            credit += (count - above) * (scores[t] == threshold)
            if scores[t] > threshold or credit >= histogram[threshold]:
                credit -= histogram[threshold] * (scores[t] == threshold)
                places[found] = t
                found += 1
    return places[:found]


@inlined
def _limit(pieces: Array, t: int, alpha: float, growing: bool) -> tuple[float, float]:
    """Where variable t meets a bound or a kink, and its curvature until then."""
    kinked = pieces[TARGET_UP, t] != pieces[TARGET_DOWN, t]
    kinked |= pieces[CURVATURE_UP, t] != pieces[CURVATURE_DOWN, t]
    if growing:
        end = min(pieces[HIGH, t], 0.0) if alpha < 0 and kinked else pieces[HIGH, t]
        return end, pieces[CURVATURE_UP if alpha >= 0 else CURVATURE_DOWN, t]
    end = max(pieces[LOW, t], 0.0) if alpha > 0 and kinked else pieces[LOW, t]
    return end, pieces[CURVATURE_UP if alpha > 0 else CURVATURE_DOWN, t]


@compiled
def _steepest(rise: Array, floor: Any) -> Any:
    """The place of the greatest rise, to a precision relative to its height above `floor`."""
    best = np.int32(0)
    for t in range(len(rise)):
        best = max(best, key(float_bits(np.float32(rise[t] - floor)), t))
    return best & (PLACES - 1)


@compiled
def _partner(
    top: Any, own: Any, least: Any, row: Array, diagonal: Array, fall: Array
) -> tuple[Any, Any]:
    """The variable to shrink for the greatest gain, slope^2 / curvature; and the violation.

    The bits of the slope less half those of the curvature rank the gains with no division.
    """
    best, worst = np.int32(-(2**31)), np.int32(0)
    for t in range(len(fall)):
        slope = max(float_bits(np.float32(top - fall[t])), np.int32(0))
        curvature = max(float_bits(np.float32(own + diagonal[t] - row[t] - row[t])), least)
        score = np.int32(slope - np.int32(curvature >> np.int32(1)))
        best, worst = max(best, key(score, t)), max(worst, slope)
    return best & (PLACES - 1), np.int32(worst).view(np.float32)


@compiled
def _shift(step: Any, grown: Array, shrunk: Array, change: Array, rise: Array, fall: Array) -> None:
    for t in range(len(change)):
        moved = step * (grown[t] - shrunk[t])
        change[t] += moved
        rise[t] -= moved
        fall[t] -= moved


@compiled
def solve_block(
    kernel: Array,
    pieces: Array,
    alpha: Array,
    fitted: Array,
    ends: Array,
    scales: tuple[float, float],
    enough: float,
    most_steps: int,
    scratch: Array,
) -> int:
    """Second-order SMO on `alpha`, in place, keeping the sum of each group; returns its steps.

    Group g is `ends[g]:ends[g + 1]`, and `fitted` includes its offset. The loop works in the
    precision of `kernel`, on rates divided by `scales[0]`, the violation at the start, and ends
    when the violation is at most `enough` in those units. `scales[1]` is a typical curvature.
    """
    real, (violation, typical) = scratch.dtype.type, scales
    change, rise, fall, diagonal = scratch[0], scratch[1], scratch[2], scratch[3]
    for t in range(len(alpha)):
        up, down = _rates(pieces, t, alpha[t])
        change[t] = 0
        rise[t] = max((up - fitted[t]) / violation, -_BARRED)
        fall[t] = min((down - fitted[t]) / violation, _BARRED)
        diagonal[t] = kernel[t, t] + min(pieces[CURVATURE_UP, t], pieces[CURVATURE_DOWN, t])
    least = np.finfo(scratch.dtype).eps * typical
    least_bits = max(float_bits(np.float32(least)), np.int32(0))
    groups, settled = len(ends) - 1, 0
    floors = np.full(groups, -4.0)
    for count in range(most_steps):
        group = count % groups
        first, last = ends[group], ends[group + 1]
        i = first + _steepest(rise[first:last], real(floors[group]))
        row = kernel[i, first:last]
        j, worst = _partner(
            rise[i], diagonal[i], least_bits, row, diagonal[first:last], fall[first:last]
        )
        j += first
        floors[group] = rise[i] - 4 * max(worst, enough) if worst > 0 else floors[group] - 1
        slope = (np.float64(rise[i]) - fall[j]) * violation
        if worst <= enough or slope <= 0:
            settled += 1
            if settled >= 2 * groups:
                return count
            continue
        settled = 0
        end_i, curvature_i = _limit(pieces, i, alpha[i], True)
        end_j, curvature_j = _limit(pieces, j, alpha[j], False)
        curvature = np.float64(kernel[i, i]) + kernel[j, j] - 2.0 * kernel[i, j]
        curvature = max(curvature, least) + curvature_i + curvature_j
        step = min(slope / curvature, end_i - alpha[i], alpha[j] - end_j)
        alpha[i] = end_i if step == end_i - alpha[i] else alpha[i] + step
        alpha[j] = end_j if step == alpha[j] - end_j else alpha[j] - step
        _shift(real(step / violation), kernel[i], kernel[j], change, rise, fall)
        for t in (i, j):
            up, down = _rates(pieces, t, alpha[t])
            rise[t] = max((up - fitted[t]) / violation - change[t], -_BARRED)
            fall[t] = min((down - fitted[t]) / violation - change[t], _BARRED)
    return most_steps


@compiled
def _state(
    pieces: Array, alpha: Array, fitted: Array, rise: Array, fall: Array
) -> tuple[float, float, float]:
    """Of a problem that is one group: the violation, the offset, and the relative gap at it."""
    measure(pieces, alpha, fitted, rise, fall)
    top, bottom, offset = extremes(rise, fall)
    gap, dual = duality_gap(pieces, alpha, fitted, rise, fall, 0, len(alpha), offset, 0.0), 0.0
    for t in range(len(alpha)):
        side = TARGET_UP if alpha[t] > 0 else TARGET_DOWN
        dual += alpha[t] * (pieces[side, t] - (pieces[side + 2, t] * alpha[t] + fitted[t]) / 2)
    return top - bottom, offset, gap / max(dual + gap, gap, 1e-300)


@compiled
def measure_each(
    ends: Array, pieces: Array, alpha: Array, fitted: Array, violations: Array, offsets: Array
) -> None:
    """Fills in the violation and the offset of each problem, which has a span of the terms."""
    rise, fall = np.empty(len(alpha)), np.empty(len(alpha))
    measure(pieces, alpha, fitted, rise, fall)
    for index in range(len(offsets)):
        span = slice(ends[index], ends[index + 1])
        top, bottom, offsets[index] = extremes(rise[span], fall[span])
        violations[index] = top - bottom


@compiled
def _solve_whole(
    kernel: Array, pieces: Array, alpha: Array, tol: float, allowed: float, most_steps: int
) -> int:
    """From zero, until both the relative gap and the violation are met. Returns its steps."""
    size, steps, typical = len(alpha), 0, 0.0
    fitted, rise, fall, scratch = (
        np.zeros(size),
        np.empty(size),
        np.empty(size),
        np.empty((4, size)),
    )
    ends = np.zeros(2, np.intp)
    ends[1] = size
    for t in range(size):
        typical += kernel[t, t] / size
    while steps < most_steps:
        violation, offset, gap = _state(pieces, alpha, fitted, rise, fall)
        if (gap <= tol and violation <= allowed) or not 0 < violation < np.inf:
            break
        for t in range(size):
            fitted[t] += offset
        wanted = min(allowed / violation, 0.5 * tol / gap if gap > tol else 1.0)
        scales, enough = (violation, typical), max(0.95 * wanted, _FINEST)
        taken = solve_block(
            kernel, pieces, alpha, fitted, ends, scales, enough, most_steps - steps, scratch
        )
        if taken <= 1:  # its count includes one look that finds nothing to do
            break
        steps += taken - 1
        for t in range(size):
            fitted[t] += scratch[0, t] * violation - offset
    return steps


@compiled
def solve_each(
    matrix: Array,
    places: Array,
    ends: Array,
    pieces: Array,
    goals: tuple[float, Array],
    first: int,
    most_work: float,
    alpha: Array,
    steps: Array,
) -> int:
    """Solves problems from the `first` on, until it has done `most_work`; returns the next.

    Each has a span of the terms, which have `places` in the matrix, and a sum of zero. The goals
    are a relative gap, and a violation for each problem.
    """
    work = 0.0
    for index in range(first, len(steps)):
        if work >= most_work:
            return index
        start, size = ends[index], ends[index + 1] - ends[index]
        kernel, own, rows = np.empty((size, size)), np.empty((6, size)), places[start:]
        for i in range(size):
            line = matrix[rows[i]]
            for j in range(size):
                kernel[i, j] = line[np.uintp(rows[j])]
            for k in range(6):
                own[k, i] = pieces[k, start + i]
        part, most = alpha[start : start + size], _LEAST_STEPS + _STEPS * size
        steps[index] = _solve_whole(kernel, own, part, goals[0], goals[1][index], most)
        work += (steps[index] + size) * (size + _STEP_WORK)
    return len(steps)
