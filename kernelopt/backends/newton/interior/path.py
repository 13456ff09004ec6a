"""The central path, for f = design @ beta.

With x = (offsets, beta) and z = (p, beta), a piecewise loss and l1 |beta|_1 are sums of *sides*,

    max over 0 <= s <= limit of  s sign (target - z) - curvature s^2 / 2.

The bounds on s have multipliers `short` and `over`. The path is where

    sign (target - z) - curvature s + short - over = 0,     s short = (limit - s) over = mu,

and the pulls on x balance. It is followed down to mu = 0 by Mehrotra's predictor and corrector.
Any other built-in loss is smooth, as is the rest of the penalty, and enters by its derivatives.
"""

from typing import NamedTuple

import numpy as np

from kernelopt.backends.newton.interior.costs import OnCoefficients, OnNorm
from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.offsets import best_offsets
from kernelopt.backends.saddle import LeastSquares
from kernelopt.base.arrays import EPS, Array
from kernelopt.form import Form
from kernelopt.losses.base import Pieces

#: The share of the way to the nearest bound that a step may go.
_BOLDNESS = 0.99
#: The first multipliers of a hard margin, and of constraints on a loss, beside those of
#: orthogonal rows. Too large is cheap.
_HARD_START, _MIXED_START = 1e8, 1e2


class _Step(NamedTuple):
    """Changes to x, to z (with beta times the Hessian's root), to u, and to the sides."""

    x: Array
    z: Array
    dual: Array
    s: Array
    short: Array
    over: Array


class Path:
    """The present point.

    Attributes:
        place, sign, target, curvature: For each side; `place` is its entry of z.
        capped: Whether a side has a limit.
        room: limit - s, kept apart so that it stays positive; 1 where there is no limit.
        objective: The primal objective, less the loss's floor.
        gap: An estimate of the duality gap.
    """

    def __init__(self, form: Form, penalty: OnCoefficients | OnNorm, design: Array) -> None:
        terms, width = design.shape
        self.form, self.penalty, self.terms, self.size = form, penalty, terms, terms + width
        self.free, self.design = form.offsets.count, np.hstack([form.offsets.basis.T, design])
        low, high, up, down, curvature_up, curvature_down = _pieces(form, penalty.l1, width)
        sides = np.flatnonzero(np.append(high, -low) > 0)
        limit = np.append(high, -low)[sides]
        self.place, self.sign = sides % self.size, np.where(sides < self.size, 1.0, -1.0)
        self.sides, self.target = sides, np.append(up, down)[sides]
        self.curvature = np.append(curvature_up, curvature_down)[sides]
        self.capped = np.isfinite(limit)
        self.pairs = max(len(sides) + int(self.capped.sum()), 1)

        self.x = np.zeros(self.free + width)
        reach = form.loss.unit + float(np.abs(self.target).max(initial=0))
        lone = np.array([reach / (float(np.abs(design).max()) or 1.0)])
        hard = (_MIXED_START if form.has_losses else _HARD_START) * penalty.value(lone) / reach
        hard += form.has_losses * float(form.weights.max())
        self.s = np.where(
            self.capped, limit / 2, np.where(self.curvature, reach / self.curvature, hard)
        )
        self.room = np.where(self.capped, self.s, 1.0)
        if not (self.place < terms).any():
            best_constant = best_offsets(form, np.zeros(form.size), self.x[: self.free])
            self.x[: self.free] = form.offsets.in_basis(best_constant)
            self.gap = abs(self._objective()) or 1.0
        else:
            if form.neutral is None and form.cost.ridge:  # u sets a nu model's scale, not y
                pulls = self._total(self.sign * self.s)[:terms]
                reach += float(np.abs(design @ (pulls @ design)).max()) / (2 * form.cost.ridge)
            self.gap = self.pairs * reach * float(self.s[self.place < terms].max())
        self.objective, mu = self._objective(), self.gap / self.pairs
        self.short, self.over = mu / self.s, self.capped * mu / self.room
        self.dual = self._loss(self.design @ self.x)[0] + self._total(self.sign * self.s)[:terms]

    def retarget(self, form: Form) -> None:
        """Goes on with other bounds on the limits. The next steps take up the difference."""
        pieces = _pieces(form, self.penalty.l1, self.size - self.terms)
        self.form, self.target = form, np.append(pieces.target_up, pieces.target_down)[self.sides]

    @property
    def doubt(self) -> float:
        """The estimated relative gap, or 1 if that is less."""
        scale = abs(self.objective)
        return self.gap / scale if 0 <= self.gap < scale else 1.0

    def needed(self) -> Array:
        """Of a coefficient and its column's slack, the one that is smaller for its scale is nil."""
        sizes, slack = np.abs(self.x[self.free :]), np.full(self.size, self.penalty.l1)
        np.minimum.at(slack, self.place, self.room)
        return sizes * self.penalty.l1 >= slack[self.terms :] * sizes.max()

    def _total(self, values: Array) -> Array:
        """The sum over each z's sides."""
        return np.bincount(self.place, values, self.size).astype(float)

    def _objective(self) -> float:
        form, loss = self.form, self.form.loss
        above = float(form.offsets.totals @ self.x[: self.free])
        heights = loss.value(self.design @ self.x) - (0 if loss.floor is None else loss.floor)
        above += float(form.weights @ np.where(form.each_term("is_constraint"), 0, heights))
        return above + self.penalty.value(self.x[self.free :])

    def _loss(self, p: Array) -> tuple[Array, Array]:
        """The weighted pulls and curvatures of a loss that has no sides, and otherwise zeros."""
        pulls, bends = np.zeros((2, len(p)))
        for block, span in self.form.spans:
            if block.bound.pieces is None:
                v, curvature = block.bound.dual_and_curvature(p[span])
                # Damping that fades with the gap bounds the step where the loss is straight.
                least = 0.3 * self.doubt * np.abs(v) / (1 + np.abs(p[span]))
                pulls[span], bends[span] = v, np.maximum(curvature, least) + EPS**4
        return self.form.weights * pulls, self.form.weights * bends

    def _smooth_pull(self, z: Array) -> Array:
        return np.append(self._loss(z[: self.terms])[0], self.penalty.pull(z[self.terms :]))

    def _reach(self, step: _Step) -> float:
        """The longest step that keeps every variable within its bounds, or a little over 1."""
        capped = self.capped
        shrinking = (
            -step.s / self.s,
            -step.short / self.short,
            step.s[capped] / self.room[capped],
            -step.over[capped] / self.over[capped],
        )
        return 1 / float(np.concatenate(shrinking).max(initial=_BOLDNESS))

    def _products(self, step: _Step, t: float) -> float:
        """The sides' share of the gap, after the share t of a step."""
        lower = (self.s + t * step.s) @ (self.short + t * step.short)
        return float(lower + (self.room - t * step.s) @ (self.over + t * step.over))

    def advance(self) -> None:
        terms, free, s, room = self.terms, self.free, self.s, self.room
        p, beta = self.design @ self.x, self.x[free:]
        smoothing = self.penalty.relax(beta, self.gap)
        z, (stiffness, stretch) = np.append(p, beta), self.penalty.hessian(beta)
        bend = np.append(self._loss(p)[1], np.full(len(beta), stiffness))
        pull = self._smooth_pull(z) + self._total(self.sign * s)
        imbalance = pull[:terms] @ self.design + np.append(-self.form.offsets.totals, pull[terms:])
        wanting = self.sign * (self.target - z[self.place]) - self.curvature * s
        # Eliminating short and over leaves ds = give (urge - sign dz), and so a weighted
        # least-squares problem in dx, whose residual is the change in the pulls.
        give = 1 / (self.curvature + self.short / s + self.over / room)
        W = bend + self._total(give)
        root = np.sqrt(W)
        stacked = np.block([[self.design], [np.zeros((len(beta), free)), stretch]])
        system = LeastSquares(root[:, None] * stacked)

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
            return _Step(dx, dz, (pull + root * left)[:terms] - self.dual, ds, short, over)

        step = newton(0.0, 0.0)
        gap, unsettled = self._products(step, 0), float(bend @ step.z**2)
        if gap > 0:
            t = min(self._reach(step), 1)
            goal = gap * min(self._products(step, t) / gap, 1) ** 3
            # mu does not run ahead of a smooth part that is still far from its minimum.
            mu = max(goal, 0.01 * gap, min(0.1 * unsettled, gap)) / self.pairs
            step = newton(mu - t * step.s * step.short, mu + t * step.s * step.over)
        t = min(1.0, _BOLDNESS * self._reach(step))
        t *= self._trusted(z, t * step.x, t * t * (W @ step.z**2), t * t * (bend @ step.z**2))
        self.gap = self._products(step, t) + unsettled + smoothing
        self.gap += (1 - t) * abs(float(imbalance @ self.x))
        self.x, self.dual = self.x + t * step.x, self.dual + t * step.dual
        self.s, self.room = s + t * step.s, np.where(self.capped, room - t * step.s, 1.0)
        self.short, self.over = self.short + t * step.short, self.over + t * step.over
        self.objective = self._objective()

    def _trusted(self, z: Array, dx: Array, curvature: float, smooth_curvature: float) -> float:
        """How much of dx to take: a line search on its model, but with the true smooth parts."""
        move, before = np.append(self.design @ dx, dx[self.free :]), self._smooth_pull(z)

        def slope(t: float) -> float:
            rise = float((before - self._smooth_pull(z + t * move)) @ move)
            return t * (curvature - smooth_curvature) + rise - curvature

        return step_length(slope, -curvature, size=abs(self.objective))


def _pieces(form: Form, l1: float, width: int) -> Pieces:
    """The weighted losses' pieces, empty where there are none, followed by those of l1 |beta|."""
    loss, penalty = np.zeros((6, len(form.rows))), np.zeros((6, width))
    penalty[0], penalty[1] = -l1, l1
    for block, span in form.spans:
        if block.bound.pieces is not None:
            loss[:, span] = block.bound.pieces
    loss[:2] *= form.weights
    loss[4:] /= form.weights
    return Pieces(*np.hstack([loss, penalty]))
