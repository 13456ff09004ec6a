"""SMO on features that are in memory: one multiplier at a time, with w = F'alpha kept up to date.

A step then costs one row of F. The offsets' constraints are met by an augmented Lagrangian, which
treats their columns as more features and moves its centre after each pass. The scaling is that
of `backends.finish`.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from kernelopt.backends.finish import scaled_pieces
from kernelopt.backends.ridge import RidgeSolver
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array, Index, read_only_view
from kernelopt.compiled import compiled, inlined
from kernelopt.compiled.rows import Flat, prefetch_row, row_add, row_dot
from kernelopt.form import Candidate
from kernelopt.gram.features import FeatureGram
from kernelopt.gram.tables import StoredTable

#: A term's record fills one cache line: the six pieces, then its curvature and its multiplier.
_LOW, _HIGH, _UP, _DOWN, _CURVATURE_UP, _CURVATURE_DOWN, _SQUARE, _ALPHA = range(8)
#: The weight of the constraints' square, as a share of a typical k(x, x).
_STIFFNESS = 0.1
#: A round ends when the violation has fallen to this share, or after this many passes' work.
_REDUCTION, _ROUND_PASSES = 0.1, 5
#: In a focused round, a term is dropped after two visits below this share of the typical violation.
_CALM = 0.3
#: The work between two looks at the clock, as in `backends.work`; and a step's, beside its row.
_CALL_WORK, _STEP_WORK = 3e9, 3e3
#: Passes' worth of work that may go by without halving the gap.
_PATIENCE = 60
#: Terms are fetched from memory this many steps before they are needed.
_AHEAD = 4


class _Round(NamedTuple):
    """Where `descend` has got to.

    Attributes:
        active: How many terms are, and `typical` their violation in the pass before.
        steps: Those of the passes that are finished.
        place: Of the next term in this pass. The rest is about those before it.
    """

    active: int
    typical: float
    seed: int
    steps: int = 0
    place: int = 0
    kept: int = 0
    moved: int = 0
    worst: float = 0.0
    squares: float = 0.0


@inlined
def _shuffle(active: Index, count: int, state: np.uint64) -> np.uint64:
    for i in range(count - 1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = i + np.intp(((state >> np.uint64(32)) * np.uint64(count - i)) >> np.uint64(32))
        active[i], active[j] = active[j], active[i]
    return state


@inlined
def _violation(records: Array, t: int, p: float) -> float:
    """How fast the objective improves as term t moves the better way; negative if it is settled."""
    alpha = records[t, _ALPHA]
    above = records[t, _UP] - records[t, _CURVATURE_UP] * alpha - p
    below = records[t, _DOWN] - records[t, _CURVATURE_DOWN] * alpha - p
    rise = (above if alpha >= 0 else below) if alpha < records[t, _HIGH] else -np.inf
    fall = (above if alpha > 0 else below) if alpha > records[t, _LOW] else np.inf
    return max(rise, -fall)


@inlined
def _response(records: Array, t: int, p: float, square: float) -> float:
    """The alpha that minimises psi(alpha) + alpha p + square alpha^2 / 2, but for its bounds."""
    pull = max(records[t, _UP] - p, 0.0) + min(records[t, _DOWN] - p, 0.0)
    curvature = records[t, _CURVATURE_UP if pull > 0 else _CURVATURE_DOWN]
    return pull / (square + curvature) if pull != 0 else 0.0


@inlined
def _psi(records: Array, t: int, alpha: float) -> float:
    side = alpha <= 0
    return alpha * (records[t, _CURVATURE_UP + side] * alpha / 2 - records[t, _UP + side])


@compiled
def survey(records: Array, p: Array, violations: Array) -> tuple[float, float, float, float]:
    """Fills `violations`. Returns the gap, the sum of psi, the greatest and the typical one."""
    gap, total, worst, squares, count = 0.0, 0.0, 0.0, 0.0, 0
    for t in range(len(p)):
        alpha, violation = records[t, _ALPHA], _violation(records, t, p[t])
        violations[t], own = violation, _psi(records, t, alpha)
        total += own
        if violation > 0:
            best = min(max(_response(records, t, p[t], 0.0), records[t, _LOW]), records[t, _HIGH])
            gap += own - _psi(records, t, best) + (alpha - best) * p[t]
            worst, squares, count = (
                max(worst, violation),
                squares + violation * violation,
                count + 1,
            )
    return max(gap, 0.0), total, worst, math.sqrt(squares / max(count, 1))


@compiled
def descend(
    matrix: Flat,
    rows: Index,
    records: Array,
    columns: Array,
    terms: tuple[Index, Array],
    vectors: tuple[Array, Array, Array],
    scales: tuple[float, float, float],
    state: _Round,
    most_steps: int,
    steps_now: int,
) -> _Round:
    """Passes over the active terms in random order, dropping settled ones.

    It goes on from `state` for up to `steps_now` steps. The round is over once no term is active,
    which it sees to after the pass in which it reaches `most_steps`.

    `terms` are the active ones, and whether each of all was calm at its last visit. `vectors` are
    w, the offsets and their constraints' residual. All are updated in place. `scales` are the
    constraints' stiffness, the greatest violation that may remain, and the share of the typical
    violation below which a term counts as calm.
    """
    (active, was_calm), (w, theta, residual), (stiffness, enough, calm) = terms, vectors, scales
    count, typical, seed, steps, first, kept, moved, worst, squares = state
    while count and steps_now:
        if first == 0:
            seed = np.int64(_shuffle(active, count, np.uint64(seed)))  # type: ignore[assignment]
        last = min(count, first + steps_now)
        for place in range(first, last):
            ahead = active[min(place + _AHEAD, count - 1)]
            prefetch_row(matrix, rows[ahead], records, ahead)
            t = active[place]
            p, alpha = row_dot(matrix, rows[t], w), records[t, _ALPHA]
            for k in range(len(theta)):
                p += theta[k] * columns[t, k]
            violation = _violation(records, t, p)
            active[kept] = t
            is_calm = violation < calm * typical
            kept += violation >= -typical and not (is_calm and was_calm[t])
            was_calm[t] = is_calm
            if violation <= 0:
                continue
            worst, squares, moved = (
                max(worst, violation),
                squares + violation * violation,
                moved + 1,
            )
            best = _response(records, t, p - records[t, _SQUARE] * alpha, records[t, _SQUARE])
            records[t, _ALPHA] = best = min(max(best, records[t, _LOW]), records[t, _HIGH])
            row_add(matrix, rows[t], best - alpha, w)
            for k in range(len(theta)):
                residual[k] += (best - alpha) * columns[t, k]
                theta[k] += stiffness * (best - alpha) * columns[t, k]
        steps_now, first = steps_now - (last - first), last
        if last < count:
            break
        steps, count, typical = steps + count, kept, math.sqrt(squares / max(moved, 1))
        for k in range(len(theta)):
            shift = stiffness * residual[k]
            theta[k] += shift
            worst, typical = max(worst, abs(shift)), typical + abs(shift)
        if worst <= enough or steps >= most_steps:
            count = 0
        first, kept, moved, worst, squares = 0, 0, 0, 0.0, 0.0
    return _Round(count, typical, seed, steps, first, kept, moved, worst, squares)


class Coordinate(RidgeSolver):
    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        form, gram = run.form, run.gram
        assert isinstance(gram, FeatureGram)
        assert isinstance(gram.space.table, StoredTable)
        self.run, self.form, self.gram, self.table = run, form, gram, gram.space.table
        self.typical = float(np.mean(gram.diagonal[form.rows])) or 1.0
        self.columns = read_only_view(form.offsets.basis.T)
        self.records = np.zeros((len(form.rows), 8))
        squares = _STIFFNESS * self.typical * (self.columns**2).sum(axis=1)
        self.records[:, _SQUARE] = gram.diagonal[form.rows] + squares
        self.theta = form.offsets.in_basis((start or form.zero()).offsets)
        self.rounds = 0
        self._restart(rho, np.zeros(len(form.rows)) if start is None else start.dual)

    def _restart(self, rho: float, dual: Array) -> None:
        pieces = scaled_pieces(self.form, rho)
        for column, values in enumerate(pieces):
            self.records[:, column] = values
        alpha = np.clip(dual / (2 * rho), pieces.low, pieces.high)
        for bound in pieces[:2] if dual.any() else ():  # a bound is told by equality
            alpha = np.where(np.isclose(alpha, bound, rtol=1e-14, atol=0), bound, alpha)
        self.records[:, _ALPHA], self.rho = alpha, rho
        self._refresh(self.form.per_row(alpha))

    def _refresh(self, coef: Array) -> None:
        support = np.flatnonzero(coef)
        self.w = self.gram.weight_vector(support, coef[support]).copy()

    def candidate(self) -> Candidate:
        alpha, offsets = self.records[:, _ALPHA], self.theta @ self.form.offsets.change
        return Candidate(self.form.per_row(alpha), offsets, 2 * self.rho * alpha)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        self._refresh(candidate.coef)

    def reweigh(self, rho: float) -> None:
        self._restart(rho, self.candidate().dual)

    def tighten(self) -> bool:
        return False

    def advance(self, tol: float) -> bool:
        form, size = self.form, len(self.form.rows)
        totals, rows = form.offsets.totals / (2 * self.rho), read_only_view(form.rows)
        at_once = 1 + int(_CALL_WORK / (_STEP_WORK + self.table.cost))
        violations, last, focused = np.empty(size), math.inf, False
        stall, steps = StallCounter(_PATIENCE * size), 0
        for count in itertools.count():
            p = self.table.apply(self.w, rows) if self.w.any() else np.zeros(size)
            residual = form.offsets.basis @ self.records[:, _ALPHA] - totals
            if len(residual):
                p += self.theta @ form.offsets.basis
            gap, total, worst, typical = survey(self.records, p, violations)
            imbalance = float(np.abs(residual).sum())
            worst = max(worst, self.typical * imbalance)
            gap, dual = gap + imbalance * worst, -float(self.w @ self.w / 2 + total)
            relative = gap / (max(abs(dual), abs(dual + gap)) or 1.0)
            self.report(relative, 2 * self.rho * (dual + gap), 2 * self.rho * dual)
            if worst <= 0 or (relative <= tol and count):
                return True
            stall.see(gap, steps)
            if stall.stalled or not math.isfinite(gap):
                return False
            enough = worst * max(_REDUCTION, 0.5 * tol / max(relative, tol))
            typical += self.typical * imbalance
            # A few nearly equal rows can hold everything up, and need many steps of their own.
            focused, last = focused != (gap > last / 2), gap
            scales = _STIFFNESS * self.typical, enough, _CALM if focused else -math.inf
            active, self.rounds = np.flatnonzero(violations >= -typical), self.rounds + 1
            terms, vectors = (active, np.zeros(size, bool)), (self.w, self.theta, residual)
            given = self.table.flat, rows, self.records, self.columns, terms, vectors, scales
            state = _Round(len(active), typical, self.rounds)
            while state.active:
                self.run.check_time()
                state = descend(*given, state, _ROUND_PASSES * size, at_once)
            steps = size + state.steps
        return False
