"""L1 and elastic-net penalties on few rows, by a primal-dual interior-point method.

Its number of steps hardly depends on how collinear the kernel's columns are, and it factors the
design by QR, where a Hessian would square the condition number. Its dual points lie strictly
inside |K u| <= l1, so that rounding need not push them out.

With x = (offsets, a) and z = (p, a), a piecewise loss and l1 |a|_1 are both sums of *sides*,

    max over 0 <= s <= limit of  s sign (target - z) - curvature s^2 / 2.

The bounds on s have multipliers `short` and `over`. The method follows the path on which

    sign (target - z) - curvature s + short - over = 0,     s short = (limit - s) over = mu,

and the pulls on x balance, down to mu = 0, by Mehrotra's predictor and corrector. Any other
built-in loss is smooth, and enters by its derivatives.
"""

import math
from typing import NamedTuple

import numpy as np

from kernelopt.arrays import EPS, Array, Index
from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.run import Run
from kernelopt.backends.saddle import LeastSquares
from kernelopt.form import Candidate, Form
from kernelopt.losses.base import Pieces
from kernelopt.penalties.bound import CoefficientCost

_MOST_STEPS = 150
#: The share of the way to the nearest bound that a step may go.
_BOLDNESS = 0.99
#: Points are judged from when the estimated gap is this many times `tol` until it is this share.
_NEARLY, _HOPELESS = 10.0, 1e-6
#: The first multipliers of a hard margin, beside those of orthogonal rows. Too large is cheap.
_HARD_START = 1e8
#: One factorisation cannot be interrupted, and with more terms than this it takes seconds.
_MOST_TERMS = 2000
#: Matrices of the design's size that it holds at once.
_COPIES = 8


def fits_interior(run: Run) -> bool:
    loss, terms = run.form.loss, len(run.form.rows)
    small = terms <= _MOST_TERMS and 8 * _COPIES * terms**2 <= run.gram.spare_memory
    return small and (loss.pieces is not None or loss.smooth)


class _Step(NamedTuple):
    """Changes to x, to z, to the pull on each z, and to the sides' variables."""

    x: Array
    z: Array
    pull: Array
    s: Array
    short: Array
    over: Array


class _Path:
    """The present point, for a model on these `columns` of the kernel.

    Attributes:
        room: limit - s, kept apart so that it stays positive; 1 where there is no limit.
        doubt: The estimated relative gap, or 1 if that is less.
    """

    def __init__(self, run: Run, cost: CoefficientCost, columns: Index) -> None:
        form = run.form
        self.form, self.columns, self.doubt = form, columns, 1.0
        self.cost, self.terms, self.free = cost, len(form.rows), form.offsets.count
        kernel = run.gram.strip(form.rows).block(columns)
        self.design = np.vstack([form.offsets.basis, kernel]).T
        self.x = np.zeros(self.design.shape[1])
        self.size = self.terms + len(kernel)
        low, high, up, down, curvature_up, curvature_down = _all_pieces(form, cost, len(columns))
        limit = np.append(high, -low)
        sides = np.flatnonzero(limit > 0)
        self.place, self.sign = sides % self.size, np.where(sides < self.size, 1.0, -1.0)
        self.target = np.append(up, down)[sides]
        self.curvature = np.append(curvature_up, curvature_down)[sides]
        self.capped = np.isfinite(limit[sides])
        self.pairs = max(len(sides) + int(self.capped.sum()), 1)
        reach = form.loss.unit + float(np.abs(self.target).max(initial=0))
        open_ended: Array | float
        if form.loss.hard:
            largest = float(np.abs(kernel).max()) or 1.0
            open_ended = _HARD_START * (cost.l1 + cost.l2 / largest) / largest
        else:
            open_ended = reach / np.where(self.capped, 1, self.curvature)
        self.s = np.where(self.capped, limit[sides] / 2, open_ended)
        self.room = np.where(self.capped, self.s, 1.0)
        if form.loss.pieces is None:
            self.x[: self.free] = form.offsets.in_basis(run.offer(form.zero()).primal.offsets)
            mu = (self.height() or 1.0) / self.pairs
        else:
            mu = reach * float(self.s[self.place < self.terms].max())
        self.short, self.over = mu / self.s, self.capped * mu / self.room
        self.dual = (self._smooth(self._z())[0] + self._total(self.sign * self.s))[: self.terms]

    def _z(self) -> Array:
        return np.append(self.design @ self.x, self.x[self.free :])

    def _total(self, values: Array) -> Array:
        """The sum over each z's sides."""
        return np.bincount(self.place, values, self.size).astype(float)

    def height(self) -> float:
        """The objective above its floor."""
        form, loss = self.form, self.form.loss
        above = 0.0
        if not loss.hard:
            above = float(form.weights @ (loss.value(self.design @ self.x) - loss.floor))
        priced = float(form.offsets.totals @ self.x[: self.free])
        return abs(above + priced + self.cost.value(self.x[self.free :]))

    def _smooth(self, z: Array) -> tuple[Array, Array]:
        """The pull on each z of all but the sides, and its curvature."""
        pull, curvature = -2 * self.cost.l2 * z, np.full(self.size, 2 * self.cost.l2)
        pull[: self.terms] = curvature[: self.terms] = 0
        if self.form.loss.pieces is None:
            v, bend = self.form.loss.derivatives(z[: self.terms])
            # Damping that fades with the gap bounds the step where a loss is straight.
            damping = 0.3 * self.doubt * np.abs(v) / (1 + np.abs(z[: self.terms]))
            bend = np.maximum(bend, damping) + EPS**4
            pull[: self.terms] = self.form.weights * v
            curvature[: self.terms] = self.form.weights * bend
        return pull, curvature

    def _reach(self, step: _Step) -> float:
        """The longest step, up to 1, that keeps every variable within its bounds."""
        shrinking = np.concatenate(
            [
                -step.s / self.s,
                -step.short / self.short,
                (step.s / self.room)[self.capped],
                -step.over[self.capped] / self.over[self.capped],
            ]
        )
        return 1 / float(shrinking.max(initial=_BOLDNESS))

    def advance(self) -> None:
        terms, free, s, room = self.terms, self.free, self.s, self.room
        z = self._z()
        smooth_pull, bend = self._smooth(z)
        pull = smooth_pull + self._total(self.sign * s)
        imbalance = pull[:terms] @ self.design
        imbalance += np.append(-self.form.offsets.totals, pull[terms:])
        give = 1 / (self.curvature + self.short / s + self.over / room)
        W = bend + self._total(give)
        root = np.sqrt(W)
        unit_rows = np.eye(self.size - terms, len(self.x), free)
        system = LeastSquares(root[:, None] * np.vstack([self.design, unit_rows]))
        wanting = self.sign * (self.target - z[self.place]) - self.curvature * s

        def newton(lower: Array | float, upper: Array | float) -> _Step:
            """The step after which s short = `lower` and room over = `upper`, to first order."""
            upper = self.capped * upper
            urge = wanting + lower / s - upper / room
            drive = self._total(self.sign * give * urge)
            dx, left = system(drive / root, -imbalance)
            dz = (drive - root * left) / W
            ds = give * (urge - self.sign * dz[self.place])
            short = (lower - self.short * ds) / s - self.short
            over = (upper + self.over * ds) / room - self.over
            return _Step(dx, dz, root * left, ds, short, over)

        def products(step: _Step, t: float) -> float:
            lower = (s + t * step.s) @ (self.short + t * step.short)
            return float(lower + (room - t * step.s) @ (self.over + t * step.over))

        step = newton(0.0, 0.0)
        gap, unsettled = products(step, 0), float(bend @ step.z**2)
        if len(s):
            reach = min(self._reach(step), 1)
            goal = gap * min(products(step, reach) / gap, 1) ** 3
            # The path is not left behind a smooth loss that is still far from its minimum.
            mu = max(goal, 0.01 * gap, min(0.1 * unsettled, gap)) / self.pairs
            step = newton(mu - reach * step.s * step.short, mu + reach * step.s * step.over)
        t = min(1.0, _BOLDNESS * self._reach(step))
        if self.form.loss.pieces is None:
            descent = t * t * float(W @ step.z**2)

            def slope(share: float) -> float:
                """That of the step's quadratic model, but with the true loss."""
                move = share * t * step.z
                error = smooth_pull - bend * move - self._smooth(z + move)[0]
                return (share - 1) * descent + t * float(error @ step.z)

            t *= step_length(slope, -descent)
        gap = products(step, t) + unsettled + (1 - t) * abs(float(imbalance @ self.x))
        self.x, self.s, self.room = self.x + t * step.x, s + t * step.s, room - t * step.s
        self.room[~self.capped] = 1
        self.short, self.over = self.short + t * step.short, self.over + t * step.over
        self.dual = self.dual + t * ((pull + step.pull)[:terms] - self.dual)
        height = self.height()
        self.doubt = gap / height if gap < height else 1.0

    def needed(self) -> Array:
        """Of a coefficient and its column's slack, the one that is smaller for its scale is nil."""
        sizes, slack = np.abs(self.x[self.free :]), np.full(self.size, self.cost.l1)
        np.minimum.at(slack, self.place, self.room)
        return sizes * self.cost.l1 >= slack[self.terms :] * sizes.max(initial=0)

    def candidate(self, kept: Array | bool = True) -> Candidate:
        coef = np.zeros(self.form.size)
        coef[self.columns] = kept * self.x[self.free :]
        return Candidate(coef, self.x[: self.free] @ self.form.offsets.change, self.dual)


def _all_pieces(form: Form, cost: CoefficientCost, count: int) -> Pieces:
    """The weighted loss's pieces, empty if it has none, followed by those of l1 |a|."""
    weights, penalty = form.weights, np.zeros((6, count))
    penalty[0], penalty[1] = -cost.l1, cost.l1
    loss = np.zeros((6, len(weights)))
    if form.loss.pieces is not None:
        loss[:] = form.loss.pieces
        loss[:2] *= weights
        loss[4:] /= weights
    return Pieces(*np.hstack([loss, penalty]))


def _follow(run: Run, path: _Path, *, prune: bool) -> Candidate:
    """Offers the points near the path's end, and returns the best of all, with no pruning."""
    best, least = path.candidate(), math.inf
    run.latest = lambda: best
    for _ in range(_MOST_STEPS):
        path.advance()
        if not (np.isfinite(path.x).all() and np.isfinite(path.dual).all()):
            break
        if run.form.loss.hard or path.height() < least:
            best, least = path.candidate(), path.height()
        if path.doubt <= _NEARLY * run.tol:
            run.offer(path.candidate(path.needed() if prune else True))
        if run.certified or path.doubt <= _HOPELESS * run.tol:
            break
        run.report(path.doubt)
    return best


def solve_by_interior(run: Run, cost: CoefficientCost) -> str:
    """No coefficient on the path is exactly zero, so the negligible ones are pruned.

    Where even that little moves f too far, the problem is solved again on the columns that are
    left. The model with all its columns is the last resort.
    """
    with np.errstate(all="ignore"):  # a path that overflows is noticed, and ends
        path = _Path(run, cost, run.form.used_rows)
        whole, support = _follow(run, path, prune=True), path.columns[path.needed()]
        if not run.certified and 0 < len(support) < len(path.columns):
            del path  # frees its memory
            last = _follow(run, _Path(run, cost, support), prune=False)
            if not run.certified:
                run.offer(last)
    if not run.certified:
        run.offer(whole)
    return "the interior-point method stopped making progress"
