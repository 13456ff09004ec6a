"""Newton's method for a smooth loss on many terms, with one pass over the kernel for each step.

It first solves the problem with a `LowRankKernel` of rising rank in place of K, which takes no
pass at all. That kernel then gives the direction of each exact step, and the objective is
minimised over the span of all directions so far. Their products with K are kept, so that search
takes no pass either. On a quadratic it does as well as conjugate gradients.
"""

import math
from typing import NamedTuple

import numpy as np

from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.newton.low_rank import LowRankKernel
from kernelopt.backends.newton.solver import Newton
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.run import Run
from kernelopt.backends.saddle import Inverse
from kernelopt.base.arrays import EPS, Array
from kernelopt.form import Candidate
from kernelopt.losses.bound import BoundLoss

#: Up to this many terms, `Newton`'s direct solves are as quick.
_FEW_TERMS = 400
#: The first rank, and the factor from each to the next. A Hessian costs the square of the rank.
_FIRST_RANK, _RANK_FACTOR, _HIGHEST_RANK = 40, 3.0, 4500
#: Directions that are kept.
_MOST_DIRECTIONS = 30
#: The rank is doubled after so many passes, if the gap is still so many times too large.
_MANY_PASSES, _FAR = 8, 100
#: If by then this share of the terms has no curvature, `Newton` takes over, and leaves them out.
_MANY_FLAT = 0.25
#: The Hessian is made afresh when the shares of the curvature that it has missed add up to this.
_DRIFT = 0.3
#: float32 serves for the factor, and for passes, while its error times the trace of W K is below
#: these. The judge's product takes out what the passes leave.
_FACTOR_ERROR, _PASS_ERROR = 0.1, 3.0
#: A start is used as it is if its coefficients are within this share of those that it asks for.
_NEAR = 0.5


def suits_subspace(run: Run) -> bool:
    """A loss that is flat or straight in places has few curved terms, which `Newton` exploits."""
    form = run.form
    if form.limit_span.start <= _FEW_TERMS or run.gram.space is not None:
        return False
    return all(_is_curved(block.bound) for block in form.blocks[: -1 if form.limits else None])


def _is_curved(loss: BoundLoss) -> bool:
    if not loss.smooth:
        return False
    if loss.pieces is None:
        return not loss.straightens
    low, high, up, down = loss.pieces[:4]
    return bool(np.isinf([low, high]).all() and (up == down).all())


class _Hessian(NamedTuple):
    """The inverse of I + W K for the low-rank K, and what it makes of W times each offset."""

    W: Array
    inverse: Inverse
    solved: Array


class SubspaceNewton(Newton):
    """It ends in `Newton`'s own loop, which measures the gap.

    Attributes:
        exact: Whether `fitted` is by the true kernel, and no longer by the low-rank one.
        first: The objective at the start, and that point.
        rough: The best model L w so far: its objective, its weights w and its offsets.
    """

    patience = 24
    #: The relative gap to which the low-rank problems are solved.
    rough_gap = 1e-2
    #: The most Newton steps within the span of the directions, after each new one.
    searches = 4

    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        super().__init__(run, rho, start)
        size, spare = len(self.alpha), max(self.gram.spare_memory, 0)
        error = float(np.finfo(np.float32).eps) * float(self._curvature() @ self.diagonal)
        self.float32 = self.gram.has_float32 and error < _PASS_ERROR
        self._new_kernel(self.float32 and error < _FACTOR_ERROR)
        # At this rank a Hessian costs about as much as a pass.
        self.rank = min(int(math.sqrt(size * min(self.gram.cost, 400))), size // 3)
        count = min(max(spare // (128 * size), 2), _MOST_DIRECTIONS)
        self.directions, self.shifts = np.empty((2, count, size))
        self.count, self.passes, self.drift = 0, 0, 0.0
        self.rough: tuple[float, Array, Array] | None = None
        self.first = self._objective(), start if start and self.alpha.any() else self.form.zero()
        wanted = self.C * self.envelope.v - self.alpha
        self.exact = bool(np.abs(wanted).sum() < _NEAR * np.abs(self.alpha).sum())

    def _new_kernel(self, float32: bool) -> None:
        spare, rows = max(self.gram.spare_memory, 0), self.form.rows
        affordable = spare // 2 // ((4 if float32 else 8) * len(rows))
        most = min(affordable, int(math.sqrt(spare / 200)), _HIGHEST_RANK)
        self.hessian: _Hessian | None = None
        self.low_rank = LowRankKernel(self.gram, rows, most, float32)

    def _curvature(self) -> Array:
        return self.C * self.envelope.curvature()

    def candidate(self) -> Candidate:
        """With a = u / (2 rho) for a feasible u, one product serves both of the judge's bounds."""
        form, alpha = self.form, self.alpha
        v = feasible_dual(form, 2 * self.rho * np.where(self.envelope.v == 0, 0, alpha))
        alpha = alpha if v is None else self.C * v
        offsets = self.theta @ form.offsets.change
        return Candidate(form.per_row(alpha), offsets, 2 * self.rho * alpha)

    def iterate(self) -> Candidate:
        return super().candidate()

    def interim(self) -> Candidate:
        """The start or the low-rank model, until exact steps have beaten them."""
        own, rough = self.candidate(), math.inf if self.rough is None else self.rough[0]
        if self.exact:  # making alpha feasible moves f, and early on by much
            alpha = own.dual / (2 * self.rho)
            fitted = self.fitted + self.low_rank.times(alpha - self.alpha)
            if self._objective(fitted, float(alpha @ fitted)) <= min(rough, self.first[0]):
                return own
        if self.rough is None or self.first[0] <= rough:
            return self.first[1]
        _, w, theta = self.rough
        coef = self.form.per_row(self.low_rank.on_pivots(w))
        return Candidate(coef, theta @ self.form.offsets.change, own.dual)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        super().correct(candidate, fitted)
        self.alpha, self.count = candidate.dual / (2 * self.rho), 0

    def reweigh(self, rho: float) -> None:
        super().reweigh(rho)
        self.rough, self.first, self.passes = None, (self._objective(), self.candidate()), 0

    def tighten(self) -> bool:
        if not self.float32:
            return False
        self.float32, self.rough = False, None
        self._new_kernel(float32=False)
        return True

    def report(self, relative_gap: float, primal: float, dual: float) -> None:
        if self.exact:
            super().report(relative_gap, primal, dual)
        else:
            self.run.clock.show(f"newton: a first model of rank {self.low_rank.rank:,}")
            self.run.check_time()

    def advance(self, tol: float) -> bool:
        if not self.exact:
            self._solve_roughly()
        return super().advance(tol)

    def _solve_roughly(self) -> None:
        rank = min(self.rank, self.low_rank.factor.most)
        lower = int(math.log(max(rank / _FIRST_RANK, 1), _RANK_FACTOR))
        for level in range(0 if self.alpha.any() else lower, -1, -1):
            if not self._grow(int(rank / _RANK_FACTOR**level)) and self.rough is not None:
                break
            if self.alpha.any():
                self._restart()
            super().advance(self.rough_gap)
            w = self.low_rank.project(self.alpha)
            objective = self._objective(self.low_rank.expand(w), float(w @ w))
            if self.rough is None or objective < self.rough[0]:
                self.rough = objective, w, self.theta
        fitted = self._exact_times(self.alpha)
        self.exact = True
        self._start_at(self.alpha, fitted)

    def _grow(self, rank: int) -> bool:
        grown = self.low_rank.grow(rank, self._curvature())
        if grown:
            self.hessian, self.passes = None, 0
        return grown

    def _restart(self) -> None:
        """A whole Newton step from the present predictions, as alpha suits only the last kernel."""
        W, totals = self._curvature(), self.form.offsets.totals / (2 * self.rho)
        alpha, step = self._solve(self.C * self.envelope.v + W * self.fitted, W, totals)
        self.theta = self.theta + step
        self._start_at(alpha, self.low_rank.times(alpha))

    def _start_at(self, alpha: Array, fitted: Array) -> None:
        """There, or nearer to f = 0 if that is better. A loss may grow too fast for Newton."""
        self.alpha, self.fitted, self.count = alpha, fitted, 0
        objective = self._objective()
        while not objective <= (halved := self._objective(self.fitted / 2, self._square() / 4)):
            if not (np.isfinite(self.fitted).all() and self.fitted.any()):
                self.alpha, self.fitted, self.theta = (
                    np.zeros_like(each) for each in (alpha, fitted, self.theta)
                )
                break
            self.alpha, self.fitted, objective = self.alpha / 2, self.fitted / 2, halved
        self._respond()

    def _objective(self, fitted: Array | None = None, square: float | None = None) -> float:
        """At the present offsets; by default, of the present f."""
        if fitted is None or square is None:
            fitted, square = self.fitted, self._square()
        p, span = fitted + self.theta @ self.basis, self.form.limit_span
        values = self.form.loss.value(p)
        if self.form.limits:
            values[span] = self.envelope.last.smoothed(p[span])
        return float(
            self.C @ values + square / 2 + self.form.offsets.totals @ self.theta / (2 * self.rho)
        )

    def _exact_times(self, alpha: Array) -> Array:
        return self._times(alpha, float32=self.float32)

    def _solve(self, right: Array, W: Array, sums: Array) -> tuple[Array, Array]:
        """x and y with (I + W K) x + W B'y = `right` and B x = `sums`, for the low-rank K."""
        kept, basis = self.hessian, self.basis
        self.drift += 0.0 if kept is None else float(np.abs(W - kept.W).sum())
        if kept is None or self.drift > _DRIFT * W.sum():
            kept, self.hessian, self.drift = None, None, 0.0  # frees its memory
            inverse = self.low_rank.inverse(W)
            solved = np.reshape([inverse(W * column) for column in basis], basis.shape)
            kept = self.hessian = _Hessian(W, inverse, solved)
        x = kept.inverse(right)
        imbalance = basis @ x - sums
        y = _solve_small(kept.solved @ basis.T + np.diag(self._damping(0 * imbalance)), imbalance)
        return x - y @ kept.solved, y

    def _step(self, wanted: Array, W: Array, totals: Array, scale: float, tol: float) -> bool:
        if self.exact:
            self.passes = 1 if self.form.limits and self.steps_here == 0 else self.passes + 1
            if self.passes > _MANY_PASSES and self.gap > _FAR * tol * scale:
                if np.mean(W == 0) > _MANY_FLAT:
                    self.spent = True
                    return False
                self.rank, self.passes = 2 * self.rank, 0
            if self.low_rank.rank == 0 or self.passes == 0:
                self._grow(self.rank)
        return self._follow(wanted, W, totals, scale)

    def _follow(self, wanted: Array, W: Array, totals: Array, scale: float) -> bool:
        """Adds Newton's direction to the span, and searches that."""
        direction = self._solve(wanted, W, totals - self.basis @ self.alpha)[0]
        if not np.isfinite(direction).all():
            return False
        index = self.count % len(self.directions)
        self.shifts[index] = (self._exact_times if self.exact else self.low_rank.times)(direction)
        self.directions[index], self.count = direction, self.count + 1
        before, first = self.envelope.p, self._search(totals, scale)
        for _ in range(self.searches - 1):
            if not self._search(totals, scale) > 0.01 * first:
                break
        self._reduce_gap()
        return bool(np.abs(self.envelope.p - before).max() > 4 * EPS * np.abs(before).max())

    def _search(self, totals: Array, scale: float) -> float:
        """A damped Newton step within the span and the offsets. Returns its rate of descent."""
        C, basis, smoothed = self.C, self.basis, self.envelope
        directions, shifts = self.directions[: self.count], self.shifts[: self.count]
        count, pull, p = len(shifts), C * smoothed.v, smoothed.p
        imbalance = totals - basis @ pull
        gradient = np.concatenate([shifts @ (self.alpha - pull), imbalance])
        hessian = self._hessian_among(shifts)
        hessian[:count, :count] += directions @ shifts.T
        hessian[count:, count:] += np.diag(self._damping(imbalance))
        weights = _solve_small(hessian, -gradient)
        change, shift, step = (
            weights[:count] @ directions,
            weights[:count] @ shifts,
            weights[count:],
        )
        move, descent, last = shift + step @ basis, -float(gradient @ weights), math.nan

        def slope(t: float) -> float:
            nonlocal last
            pull, last = C * smoothed.respond(p + t * move), t
            return float((self.alpha + t * change - pull) @ shift + (totals - basis @ pull) @ step)

        t = step_length(slope, -descent, size=scale)
        self._move(t * change, t * shift, t * step)
        if last != t:
            self._respond()
        return descent

    def _hessian_among(self, shifts: Array) -> Array:
        """That of the losses, along these moves of the predictions and then along the offsets."""
        moves = np.vstack([shifts, self.basis])
        return (moves * self._curvature()) @ moves.T

    def _reduce_gap(self) -> None:
        """Moves to the least gap in the span, if its quadratic model holds that far.

        The gap is about sum wanted^2 / (2 W). Unlike the objective, it sees the parts of alpha
        that K all but annihilates.
        """
        directions, shifts = self.directions[: self.count], self.shifts[: self.count]
        wanted, W = self.C * self.envelope.v - self.alpha, self._curvature()
        roots = np.maximum(W + np.abs(wanted) / self.form.loss.unit, EPS * W.mean()) ** -0.5
        effects = np.vstack([directions + W * shifts, W * self.basis]) * roots
        weights = _solve_small(effects @ effects.T, effects @ (roots * wanted))
        before, count = (self.alpha, self.fitted, self.theta), len(shifts)
        self._move(weights[:count] @ directions, weights[:count] @ shifts, weights[count:])
        left = roots * (self.C * self._respond() - self.alpha)
        foreseen = roots * wanted - weights @ effects
        if not left @ left <= min(2 * foreseen @ foreseen, (roots * wanted) @ (roots * wanted)):
            self.alpha, self.fitted, self.theta = before
            self._respond()


def _solve_small(matrix: Array, right: Array) -> Array:
    """Least squares after scaling to a unit diagonal, as directions shrink from step to step."""
    sizes = np.sqrt(np.abs(np.diagonal(matrix)))
    sizes[sizes == 0] = 1
    scaled = matrix / np.outer(sizes, sizes)
    if not (np.isfinite(scaled).all() and np.isfinite(right).all()):
        return np.zeros(len(right))
    return np.linalg.lstsq(scaled, right / sizes, rcond=1e-12)[0] / sizes
