"""SMO for the hinge loss and the Gaussian kernel, with its working sets in compiled code too.

The variables are the coefficients alpha, between `low` and `high` and with a sum of zero. A row's
*rate* is y - f. A sweep takes the rows that want to move and those nearest to it, improves them by
second-order SMO on kernel rows that are computed when first needed, and passes the change on.
"""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.ranking import PLACES, cut_off, float_bits, key, scramble
from kernelopt.compiled.simd import VECTOR_BYTES, exp2, filled, fma, load, store

LANES = VECTOR_BYTES // 4
#: The most rows in a working set, and those on each side that do not yet want to move.
BLOCK, _SPARE = 1536, 64
#: A working set is left when the violation has fallen to this share, or after so many steps a row.
_REDUCTION, _STEPS = 0.08, 40
#: Steps in a set of few rows cost little beside passing the change on, so it goes further.
_FEW_ROWS, _FEW_REDUCTION = 400, 0.002
#: Going past each pair's minimum shortens the zigzag at large C. Any factor below 2 descends.
_OVERSHOOT = 1.5
#: Work is counted in rates updated, so that decisions do not depend on the clock. These are the
#: fixed costs of a step, and of a sweep for each row.
_STEP_WORK, _SWEEP_WORK = 200, 30
_BARRED = 1e30
#: Scores are the leading 11 bits of a float32, and one more for the sign.
_BINS = 1 << 12
#: Rows of a product that are summed in float32.
_RUN = 64
#: Rows from which the centre is estimated.
_SAMPLE = 256


@compiled
def scale_points(X: Array, rows: Array, scale: float, points: Array) -> float:
    """Writes these rows, centred and scaled; returns the sum of their coordinates' sizes."""
    centre, sample, size = np.zeros(X.shape[1]), rows[:: 1 + len(rows) // _SAMPLE], 0.0
    for row in sample:
        for k in range(len(centre)):
            centre[k] += X[row, k] / len(sample)
    for t in range(len(rows)):
        for k in range(len(centre)):
            value = (X[rows[t], k] - centre[k]) * scale
            points[t, k], size = value, size + abs(value)
    return size


@compiled
def _pack(points: Array, rows: Array) -> Array:
    """Puts each of these points on one lane of a panel."""
    panels = np.zeros((-(-len(rows) // LANES), points.shape[1], LANES), np.float32)
    for t, row in enumerate(rows):
        for k in range(points.shape[1]):
            panels[t // LANES, k, t % LANES] = points[row, k]
    return panels


@inlined
def _kernel(panel: Array, points: Array, t: Any) -> Any:
    """Points are scaled so that k = 2^(-distance^2)."""
    total = filled(load(panel, 0), 0)
    for k in range(points.shape[1]):
        apart = load(panel, k) - points[t, k]
        total = fma(apart, apart, total)
    return exp2(total * -1.0)


@compiled
def _fill(panels: Array, points: Array, t: Any, line: Array) -> None:
    for p in range(len(panels)):
        store(line, p, _kernel(panels[p], points, t))


@compiled
def _subtract(points: Array, rows: Array, moved: Array, changes: Array, rates: Array) -> None:
    """Takes from these rows' rates the kernel against the moved points, times their changes."""
    panels, out = _pack(points, rows), np.empty((1, LANES), np.float32)
    for p in range(len(panels)):
        panel, part = panels[p], rows[p * LANES : (p + 1) * LANES]
        for first in range(0, len(moved), _RUN):
            total = filled(load(panel, 0), 0)
            for j in range(first, min(first + _RUN, len(moved))):
                total = fma(_kernel(panel, points, moved[j]), changes[j], total)
            store(out, 0, total)
            for lane, row in enumerate(part):
                rates[row] -= out[0, lane]


@inlined
def _partner(top: Any, lines: Array, slot: Any, fall: Array) -> tuple[Any, Any]:
    """The variable to shrink for the greatest slope^2 / curvature, and the largest violation."""
    best, worst, least = np.int32(-(2**31)), np.int32(0), float_bits(np.float32(1e-7))
    for t in range(len(fall)):
        slope = max(float_bits(np.float32(top - fall[t])), np.int32(0))
        curvature = max(float_bits(np.float32(np.float32(1) - lines[slot, t])), least)
        score = np.int32(slope - np.int32(curvature >> np.int32(1)))
        best, worst = max(best, key(score, t)), max(worst, slope)
    return best & (PLACES - 1), np.int32(worst).view(np.float32)


@inlined
def _pass_on(
    step: Any, lines: Array, grown: Any, shrunk: Any, rise: Array, fall: Array, floor: Any
) -> Any:
    """Applies a step to every rate, and returns the variable that most wants to grow."""
    best = np.int32(0)
    for t in range(len(rise)):
        moved = step * (lines[grown, t] - lines[shrunk, t])
        rise[t] -= moved
        fall[t] -= moved
        best = max(best, key(float_bits(np.float32(rise[t] - floor)), t))
    return best & (PLACES - 1)


@compiled
def _improve(
    points: Array, rows: Array, state: Array, enough: float, most: int, lines: Array, slots: Array
) -> int:
    """SMO on a working set, whose `state` is alpha, its bounds, and the rates less the offset.

    The kernel's row for variable t is left in `lines[slots[t]]`, if it was needed.
    """
    alpha, low, high, rates = state[0], state[1], state[2], state[3]
    size, count, panels = len(alpha), lines.shape[1], _pack(points, rows)
    flat, used = lines.reshape(size, count * LANES), 0
    rise, fall = (
        np.full(count * LANES, -_BARRED, np.float32),
        np.full(count * LANES, _BARRED, np.float32),
    )
    for t in range(size):
        rise[t] = rates[t] if alpha[t] < high[t] else -_BARRED
        fall[t] = rates[t] if alpha[t] > low[t] else _BARRED
    i = np.argmax(rise)
    for steps in range(most):
        if slots[i] < 0:
            _fill(panels, points, rows[i], lines[used])
            slots[i], used = used, used + 1
        j, violation = _partner(rise[i], flat, slots[i], fall)
        if violation <= enough:
            return steps
        if slots[j] < 0:
            _fill(panels, points, rows[j], lines[used])
            slots[j], used = used, used + 1
        curvature = max(2 - 2 * np.float64(flat[slots[i], j]), 2e-7)
        step = min(
            _OVERSHOOT * (rise[i] - fall[j]) / curvature, high[i] - alpha[i], alpha[j] - low[j]
        )
        alpha[i] = high[i] if step == high[i] - alpha[i] else alpha[i] + step
        alpha[j] = low[j] if step == alpha[j] - low[j] else alpha[j] - step
        floor = np.float32(rise[i] - 2 * violation)
        fall[i], rise[j] = rise[i], fall[j]
        rise[i] = -_BARRED if alpha[i] >= high[i] else rise[i]
        fall[j] = _BARRED if alpha[j] <= low[j] else fall[j]
        i = _pass_on(np.float32(step), flat, slots[i], slots[j], rise, fall, floor)
    return most


@compiled
def measure(state: Array) -> tuple[float, float, float]:
    """The offset, the largest violation, and the relative gap at that offset."""
    alpha, low, high, rates = state[0], state[1], state[2], state[3]
    top, bottom, total, free = -np.inf, np.inf, 0.0, 0
    for t in range(len(alpha)):
        rises, falls = alpha[t] < high[t], alpha[t] > low[t]
        top, bottom = (
            max(top, rates[t] if rises else -np.inf),
            min(bottom, rates[t] if falls else np.inf),
        )
        total, free = total + rates[t] * (rises & falls), free + (rises & falls)
    offset, gap, dual = total / free if free else (top + bottom) / 2, 0.0, 0.0
    for t in range(len(alpha)):
        excess = rates[t] - offset
        gap += excess * ((high[t] if excess > 0 else low[t]) - alpha[t])
        dual += (abs(alpha[t]) + alpha[t] * rates[t]) / 2
    return offset, top - bottom, gap / max(dual + gap, gap, 1e-300)


@compiled
def _mark(urgency: Array, count: int, spread: bool, seed: int, chosen: Array) -> None:
    """Marks about `count` rows of the greatest urgency, and always the very greatest.

    The worst offenders tend to be alike, so with `spread` they are discounted at random. A
    histogram of the scores' leading bits finds the threshold in one pass.
    """
    scores, histogram = np.empty(len(urgency), np.uint16), np.zeros(_BINS, np.int32)
    for t in range(len(urgency)):
        bits = float_bits(abs(urgency[t]))
        mixed = scramble(t + seed)
        lowered = max(bits - np.int32(mixed >> np.uint32(6)) * spread, 0)
        scores[t] = _BINS // 2 + (lowered >> 20) if urgency[t] > 0 else (0x7F800000 - bits) >> 20
    threshold, above = cut_off(scores, histogram, count)
    ties = count - above
    for t in range(len(scores)):
        if scores[t] >= threshold:
            ties -= scores[t] == threshold
            chosen[t] |= scores[t] > threshold or ties >= 0
    chosen[np.argmax(urgency)] = True


@compiled
def _working_set(state: Array, offset: float, seed: int) -> Array:
    """Marks on each side the rows that want to move and `_SPARE` more, as `BLOCK` allows."""
    alpha, low, high, rates = state[0], state[1], state[2], state[3]
    rise, fall = np.empty(len(alpha), np.float32), np.empty(len(alpha), np.float32)
    up, down = 0, 0
    for t in range(len(alpha)):
        excess, rises, falls = rates[t] - offset, alpha[t] < high[t], alpha[t] > low[t]
        # A free row competes on the side to which it wants to move.
        rise[t] = excess if rises & ((excess >= 0) | ~falls) else -np.inf
        fall[t] = -excess if falls & ((excess < 0) | ~rises) else -np.inf
        up, down = up + (rise[t] >= 0), down + (fall[t] >= 0)
    chosen = np.zeros(len(alpha), np.bool_)
    for urgency, own, other in ((rise, up, down), (fall, down, up)):
        room = max(BLOCK // 2, BLOCK - other - _SPARE) - 2
        _mark(urgency, min(own + _SPARE, room), own > room, seed, chosen)
    return chosen


@compiled
def _gather(state: Array, rows: Array, offset: float) -> Array:
    """The state of these rows. Loops compile far faster than fancy indexing."""
    part = np.empty((4, len(rows)))
    for t, row in enumerate(rows):
        for k in range(4):
            part[k, t] = state[k, row]
        part[3, t] -= offset
    return part


@compiled
def _put_back(
    improved: Array, rows: Array, lines: Array, slots: Array, state: Array
) -> tuple[Array, Array]:
    """Updates the working set's alpha and rates. Returns the rows that moved, and by how much."""
    moved, changes, count = np.empty_like(rows), np.empty(len(rows), np.float32), 0
    flat, shift = lines.reshape(len(rows), -1), np.zeros(len(rows))
    for t, row in enumerate(rows):
        change, slot = improved[t] - state[0, row], slots[t]
        if change != 0:
            moved[count], changes[count], state[0, row] = row, change, improved[t]
            count += 1
            for other in range(len(rows)):
                shift[other] += change * flat[slot, other]
    for t, row in enumerate(rows):
        state[3, row] -= shift[t]
    return moved[:count], changes[:count]


@compiled
def descend(
    points: Array,
    state: Array,
    goals: tuple[float, float],
    limits: tuple[float, int],
    seed: int,
    buffer: Array,
) -> tuple[bool, int, float]:
    """Sweeps until either goal is met, the relative gap or the violation, or a limit is reached.

    The limits are on work and on steps. Returns whether a goal is met, the steps and the work.
    """
    (tol, allowed), (most_work, most_steps) = goals, limits
    steps, work, entry = 0, 0.0, 0.5 + points.shape[1] / 20
    while True:
        offset, violation, gap = measure(state)
        met = gap <= tol or violation <= allowed
        if met or work >= most_work or steps >= most_steps:
            return met, steps, work
        chosen = _working_set(state, offset, (seed + steps) * 7919)
        rows = np.flatnonzero(chosen)
        size, part = len(rows), _gather(state, rows, offset)
        count, slots = -(-size // LANES), np.full(size, -1)
        lines = buffer[: size * count * LANES].reshape(size, count, LANES)
        reduction = _FEW_REDUCTION if size <= _FEW_ROWS else _REDUCTION
        enough = max(violation * max(reduction, 0.5 * tol / gap), 0.9 * allowed)
        most = min(_STEPS * size, most_steps - steps)
        taken = _improve(points, rows, part, enough, most, lines, slots)
        moved, changes = _put_back(part[0], rows, lines, slots, state)
        _subtract(points, np.flatnonzero(~chosen), moved, changes, state[3])
        steps += taken
        work += taken * (_STEP_WORK + size) + (_SWEEP_WORK + entry * len(moved)) * len(points)
        if len(changes) == 0:
            return False, steps, np.inf
