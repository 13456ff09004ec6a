"""A head start for the many easy problems of one-vs-one: plain SMO in one compiled call.

A pair of classes often has few support rows and needs only a few hundred steps. The `smo` backend
would spend most of such a fit on a block of the kernel that it hardly reads, and on Python, which
threads cannot share. This computes just the rows that it uses, for the hinge loss and the Gaussian
kernel in float32, and gives up early. Its point is only a start: the certificate judges it.
"""

import math
from typing import Any

import numpy as np

from kernelopt.arrays import Array, read_only_view
from kernelopt.backends.run import Run
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.simd import VECTOR_BYTES, exp2, filled, fma, load, store
from kernelopt.form import Candidate
from kernelopt.gram.fused import FusedGram
from kernelopt.kernels.base import Shape
from kernelopt.losses import Hinge

#: It takes at most this many columns, kernel rows, bytes of those rows, and steps.
_WIDTH, _ROWS, _BYTES, _STEPS = 128, 1024, 1 << 27, 8192
_LANES = VECTOR_BYTES // 4
_BARRED = 1e30


@inlined
def _key(value: Any, place: int) -> Any:
    """Orders like the float32 `value`, above its place: an integer maximum vectorises."""
    bits = np.float32(value).view(np.int32)
    return (np.int64(np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))) << 32) | place


@compiled
def _pack(X: Array, rows: Array, scale: float, panels: Array) -> None:
    """Centred and scaled rows, with each lane of a panel on one row."""
    centre = np.zeros(X.shape[1])
    for row in rows:
        for k in range(len(centre)):
            centre[k] += X[row, k] / len(rows)
    for t in range(len(rows)):
        for k in range(len(centre)):
            panels[t // _LANES, k, t % _LANES] = (X[rows[t], k] - centre[k]) * scale


@compiled
def _fill(panels: Array, t: Any, line: Array) -> None:
    own = panels[t // _LANES, :, t % _LANES].copy()
    for p in range(len(panels)):
        panel = panels[p]
        total = filled(load(panel, 0), 0)
        for k in range(len(own)):
            apart = load(panel, k) - own[k]
            total = fma(apart, apart, total)
        store(line, p, exp2(total * -1.0))


@compiled
def _best_partner(top: Any, row: Array, fall: Array) -> tuple[Any, Any]:
    """The variable to shrink for the greatest gain, and the largest violation."""
    best, worst, zero = np.int64(0), np.int32(0), np.float32(0)
    for t in range(len(fall)):
        slope = max(np.float32(top - fall[t]), zero)
        gain = slope * slope / max(np.float32(1) - row[t], np.float32(1e-7))
        best, worst = max(best, _key(gain, t)), max(worst, np.float32(slope).view(np.int32))
    return best & 0xFFFFFFFF, np.int32(worst).view(np.float32)


@compiled
def _pass_on(step: Any, grown: Array, shrunk: Array, rise: Array, fall: Array) -> Any:
    """Applies a step to every rate, and returns the variable that most wants to grow."""
    best = np.int64(-(2**63))
    for t in range(len(rise)):
        moved = step * (grown[t] - shrunk[t])
        rise[t] -= moved
        fall[t] -= moved
        best = max(best, _key(rise[t], t))
    return best & 0xFFFFFFFF


@compiled
def _descend(
    panels: Array, y: Array, C: Array, allowed: float, most: int, lines: Array, alpha: Array
) -> int:
    """Second-order SMO from zero, with the rates of `smo.inner`; returns its steps."""
    rise = np.where(y > 0, 1.0, -_BARRED).astype(np.float32)
    fall = np.where(y > 0, _BARRED, -1.0).astype(np.float32)
    flat, slots, used = lines.reshape(len(lines), -1), np.full(len(y), -1), 0
    i = np.argmax(y)
    for count in range(most):
        if used + 2 > len(lines):
            return count
        if slots[i] < 0:
            _fill(panels, i, lines[used])
            slots[i], used = used, used + 1
        j, violation = _best_partner(rise[i], flat[slots[i]], fall)
        if violation <= allowed:
            return count
        if slots[j] < 0:
            _fill(panels, j, lines[used])
            slots[j], used = used, used + 1
        high, low = C[i] * (y[i] > 0), -C[j] * (y[j] < 0)
        curvature = max(2 - 2 * np.float64(flat[slots[i], j]), 2e-7)
        step = min((rise[i] - fall[j]) / curvature, high - alpha[i], alpha[j] - low)
        alpha[i] = high if step == high - alpha[i] else alpha[i] + step
        alpha[j] = low if step == alpha[j] - low else alpha[j] - step
        fall[i], rise[j] = rise[i], fall[j]
        rise[i] = -_BARRED if alpha[i] >= high else rise[i]
        fall[j] = _BARRED if alpha[j] <= low else fall[j]
        i = _pass_on(np.float32(step), flat[slots[i]], flat[slots[j]], rise, fall)
    return most


def head_start(run: Run, allowed: float, most_steps: int = _STEPS) -> tuple[int, float]:
    """Sets `run.start` if the problem suits. Returns the steps, and the violation in float64."""
    form, gram, ridge = run.form, run.gram, getattr(run.form.cost, "ridge", None)
    one_sum = form.offsets.names == ("intercept",)
    if not (isinstance(gram, FusedGram) and type(form.source) is Hinge and ridge and one_sum):
        return 0, math.inf
    profile, width, count = gram.profile, gram.X.shape[1], -(-len(form.rows) // _LANES)
    rows = min(_ROWS, min(_BYTES, gram.spare_memory) // (count * VECTOR_BYTES))
    if (
        (profile.shape, profile.pairing) != (Shape.EXP, "sqeuclidean")
        or width > _WIDTH
        or rows < 64
    ):
        return 0, math.inf
    panels = np.zeros((count, width, _LANES), np.float32)
    _pack(gram.X, read_only_view(form.rows), math.sqrt(profile.gamma / math.log(2)), panels)
    if not np.abs(panels).max() < 1e15:  # squares would overflow float32
        return 0, math.inf
    y, C, alpha = form.targets, form.weights / (2 * ridge), np.zeros(len(form.rows))
    lines = np.empty((rows, count, _LANES), np.float32)
    steps = _descend(
        panels, read_only_view(y), C, 0.9 * allowed, min(most_steps, _STEPS), lines, alpha
    )
    run.start = Candidate(form.per_row(alpha), np.zeros(1), 2 * ridge * alpha)
    rates = y - run.judge.times(run.start.coef)[form.rows]
    top = np.max(rates, where=alpha < C * (y > 0), initial=-np.inf)
    return steps, float(top - np.min(rates, where=alpha > -C * (y < 0), initial=np.inf))
