"""The compiled loops of SMO, on the scaled dual of `backends.finish`.

A variable's *rise* is the rate at which the objective improves as it grows, and its *fall* the
rate at which it worsens as it shrinks. A group is optimal when no rise exceeds any fall.

Each loss comes as a polyline; see `polylines`. Variable t has the line `terms[t]`.
"""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.ranking import PLACES, cut_off, float_bits, key, scramble

_BARRED = 1e30
#: Scores are a float32's leading 13 bits, and one more for the sign.
_BINS = 1 << 14
#: A whole problem is given up after so many steps, and so many more for each variable.
_LEAST_STEPS, _STEPS = 5000, 30
#: It is measured again once its violation has fallen to this share. A step's fixed cost, in rates.
_FINEST, _STEP_WORK = 0.02, 100
#: The columns of the table of segments.
EDGE, TARGET, CURVATURE = range(3)
#: That table, each term's first and last row in it, and each term's C.
Lines = tuple[Array, Index, Array]


@inlined
def _segment(lines: Lines, term: int, alpha: float, growing: bool) -> int:
    """The segment along which alpha grows or shrinks. At a bound it is the nearest."""
    table, spans, C = lines
    first, last = spans[term, 0], spans[term, 1]
    while last - first > 1:
        middle = (first + last) >> 1
        edge = C[term] * table[middle, EDGE]
        if edge < alpha or (edge == alpha and growing):
            first = middle
        else:
            last = middle
    return first


@inlined
def _along(lines: Lines, term: int, segment: int, alpha: float) -> tuple[float, ...]:
    """The rate at alpha before f is subtracted; and the segment's curvature and two ends."""
    table, _, C = lines
    curvature = table[segment, CURVATURE] / C[term]
    low, high = C[term] * table[segment, EDGE], C[term] * table[segment + 1, EDGE]
    return table[segment, TARGET] - curvature * alpha, curvature, low, high


@inlined
def _rates(lines: Lines, term: int, alpha: float) -> tuple[float, float, float]:
    """The rise and the fall before f is subtracted, and the curvature as alpha shrinks."""
    segment = _segment(lines, term, alpha, False)
    rate, curvature, low, high = _along(lines, term, segment, alpha)
    if alpha < high:
        rise = rate
    elif segment + 1 < lines[1][term, 1]:
        rise = _along(lines, term, segment + 1, alpha)[0]
    else:
        rise = -np.inf
    return rise, rate if alpha > low else np.inf, curvature


@compiled
def rates(lines: Lines, terms: Index, alpha: Array) -> Array:
    """The rises and the falls before f is subtracted, and the curvatures, as three rows."""
    out = np.empty((3, len(terms)))
    for t in range(len(terms)):
        out[0, t], out[1, t], out[2, t] = _rates(lines, terms[t], alpha[t])
    return out


@compiled
def segments(lines: Lines, terms: Index, alpha: Array) -> Array:
    """The segment that holds each variable, as the six rows of `Pieces`."""
    out = np.empty((6, len(terms)))
    for t in range(len(terms)):
        segment = _segment(lines, terms[t], alpha[t], True)
        target, curvature, out[0, t], out[1, t] = _along(lines, terms[t], segment, 0.0)
        out[2, t] = out[3, t] = target
        out[4, t] = out[5, t] = curvature
    return out


@inlined
def _gain(lines: Lines, term: int, alpha: float, goal: float, p: float, greedy: bool) -> float:
    """The integral of the rate less p from alpha to `goal`. If `greedy`, only while it gains."""
    growing, total = goal > alpha, 0.0
    segment = _segment(lines, term, alpha, growing)
    while lines[1][term, 0] <= segment < lines[1][term, 1]:
        rate, curvature, low, high = _along(lines, term, segment, alpha)
        end = min(high, goal) if growing else max(low, goal)
        slope, step = rate - p, end - alpha
        if greedy and slope * step <= 0:
            break
        if greedy and abs(slope) < curvature * abs(step):
            return total + slope * slope / (2 * curvature)
        total += step * (slope - curvature * step / 2)
        if end == goal:
            break
        alpha, segment = end, segment + 1 if growing else segment - 1
    return total


@compiled
def psi_fall(lines: Lines, terms: Index, before: Array, after: Array) -> float:
    """The sum of psi(before) - psi(after)."""
    total = 0.0
    for t in range(len(terms)):
        if before[t] != after[t]:
            total += _gain(lines, terms[t], before[t], after[t], 0.0, False)
    return total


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
    lines: Lines,
    terms: Index,
    alpha: Array,
    fitted: Array,
    rise: Array,
    fall: Array,
    offset: float,
    cap: float,
) -> float:
    """What each variable could gain alone, summed. `cap` stands in for a hard margin's bound."""
    total = 0.0
    for t in range(len(terms)):
        if rise[t] > offset or fall[t] < offset:
            goal = cap if rise[t] > offset else -cap
            total += _gain(lines, terms[t], alpha[t], goal, fitted[t] + offset, True)
    return total


@compiled
def most_urgent(
    rates: Array,
    stiffness: tuple[Array, float],
    sign: float,
    offset: float,
    spread: float,
    seed: int,
    count: int,
) -> Array:
    """About `count` places with the greatest sign * (rate - offset), each randomly discounted.

    To rank the gains, that is divided by the root of the curvature, but by 3 at most, so that the
    greatest violations are still met. `stiffness` has the terms' curvatures and the kernel's.
    Terms that could move, though they do not yet want to, make up the number. A histogram of the
    scores' leading bits finds the threshold in one pass.
    """
    scores, (curvatures, typical) = np.empty(len(rates), np.uint16), stiffness
    discount, inverse = np.float32(spread * 2**23 / 2**16), 1 / typical
    for t in range(len(rates)):
        urgency = np.float32(sign * (rates[t] - offset))
        root = np.sqrt(np.float32(1 + min(curvatures[t] * inverse, 8.0)))
        bits = float_bits(abs(urgency) / root)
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
def _line_search(
    lines: Lines, i: int, j: int, grown: float, shrunk: float, slope: float, bend: float
) -> tuple[float, float, float]:
    """The best step that moves weight from term j to term i, and their alphas after it.

    `slope` is the gain's at the start, and `bend` is the kernel's share of its curvature.
    """
    total, start = 0.0, 0.0
    while True:
        rise, curvature_i, _, high = _along(lines, i, _segment(lines, i, grown, True), grown)
        fall, curvature_j, low, _ = _along(lines, j, _segment(lines, j, shrunk, False), shrunk)
        if total == 0:
            start = rise - fall
        left = slope + (rise - fall - start) - bend * total
        room_i, room_j = high - grown, shrunk - low
        step = min(left / (bend + curvature_i + curvature_j), room_i, room_j)
        if not step > 0:
            return total, grown, shrunk
        grown = high if step == room_i else grown + step
        shrunk = low if step == room_j else shrunk - step
        total += step
        if step < min(room_i, room_j):
            return total, grown, shrunk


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
    lines: Lines,
    terms: Index,
    alpha: Array,
    fitted: Array,
    ends: Array,
    scales: tuple[float, float, float],
    enough: float,
    most_steps: int,
    scratch: Array,
) -> int:
    """Second-order SMO on `alpha`, in place, keeping the sum of each group; returns its steps.

    Group g is `ends[g]:ends[g + 1]`, and `fitted` includes its offset. The loop works in the
    precision of `kernel`, on rates divided by `scales[0]`, the violation at the start, and ends
    when the violation is at most `enough` in those units. `scales[1]` is a typical curvature.
    The kernel is divided by `scales[2]`, which lengthens the whole step.
    """
    real, (violation, typical, overshoot) = scratch.dtype.type, scales
    change, rise, fall, diagonal = scratch[0], scratch[1], scratch[2], scratch[3]
    for t in range(len(alpha)):
        up, down, curvature = _rates(lines, terms[t], alpha[t])
        change[t] = 0
        rise[t] = max((up - fitted[t]) / violation, -_BARRED)
        fall[t] = min((down - fitted[t]) / violation, _BARRED)
        diagonal[t] = kernel[t, t] + overshoot * curvature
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
        bend = max(np.float64(kernel[i, i]) + kernel[j, j] - 2.0 * kernel[i, j], least) / overshoot
        step, alpha[i], alpha[j] = _line_search(
            lines, terms[i], terms[j], alpha[i], alpha[j], slope, bend
        )
        _shift(real(step / (overshoot * violation)), kernel[i], kernel[j], change, rise, fall)
        for t in (i, j):
            up, down, curvature = _rates(lines, terms[t], alpha[t])
            diagonal[t] = kernel[t, t] + overshoot * curvature
            rise[t] = max((up - fitted[t]) / violation - change[t], -_BARRED)
            fall[t] = min((down - fitted[t]) / violation - change[t], _BARRED)
    return most_steps


@compiled
def _state(lines: Lines, terms: Index, alpha: Array, fitted: Array) -> tuple[float, float, float]:
    """Of a problem that is one group: the violation, the offset, and the relative gap at it."""
    found, dual = rates(lines, terms, alpha), 0.0
    rise, fall = found[0], found[1]
    for t in range(len(alpha)):
        rise[t], fall[t] = rise[t] - fitted[t], fall[t] - fitted[t]
        dual += _gain(lines, terms[t], 0.0, alpha[t], fitted[t] / 2, False)
    top, bottom, offset = extremes(rise, fall)
    gap = duality_gap(lines, terms, alpha, fitted, rise, fall, offset, np.inf)
    return top - bottom, offset, gap / max(dual + gap, gap, 1e-300)


@compiled
def measure_each(ends: Array, rise: Array, fall: Array, violations: Array, offsets: Array) -> None:
    """Fills in the violation and the offset of each problem, which has a span of the terms."""
    for index in range(len(offsets)):
        span = slice(ends[index], ends[index + 1])
        top, bottom, offsets[index] = extremes(rise[span], fall[span])
        violations[index] = top - bottom


@compiled
def _solve_whole(
    kernel: Array,
    lines: Lines,
    terms: Index,
    alpha: Array,
    tol: float,
    allowed: float,
    most_steps: int,
) -> int:
    """From alpha, until both the relative gap and the violation are met. Returns its steps."""
    size, steps, typical = len(alpha), 0, 0.0
    fitted, scratch = np.zeros(size), np.empty((4, size))
    ends = np.zeros(2, np.intp)
    ends[1] = size
    for t in range(size):
        typical += kernel[t, t] / size
    for t in range(size):
        if alpha[t] != 0:
            for j in range(size):
                fitted[j] += alpha[t] * kernel[t, j]
    while steps < most_steps:
        violation, offset, gap = _state(lines, terms, alpha, fitted)
        if (gap <= tol and violation <= allowed) or not 0 < violation < np.inf:
            break
        for t in range(size):
            fitted[t] += offset
        wanted = min(allowed / violation, 0.5 * tol / gap if gap > tol else 1.0)
        scales, enough = (violation, typical, 1.0), max(0.95 * wanted, _FINEST)
        taken = solve_block(
            kernel, lines, terms, alpha, fitted, ends, scales, enough, most_steps - steps, scratch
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
    lines: Lines,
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
        kernel, terms, rows = np.empty((size, size)), np.empty(size, np.intp), places[start:]
        for i in range(size):
            line, terms[i] = matrix[rows[i]], start + i
            for j in range(size):
                kernel[i, j] = line[np.uintp(rows[j])]
        part, most = alpha[start : start + size], _LEAST_STEPS + _STEPS * size
        steps[index] = _solve_whole(kernel, lines, terms, part, goals[0], goals[1][index], most)
        work += (steps[index] + size) * (size + _STEP_WORK)
    return len(steps)
