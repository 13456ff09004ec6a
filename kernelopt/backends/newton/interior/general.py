"""The interior-point method as a ridge solver, for general forms."""

import math
import weakref
from collections.abc import Callable

import numpy as np

from kernelopt.backends.design import design, has_narrow_features, low_rank_design
from kernelopt.backends.general.view import RidgeView
from kernelopt.backends.newton.interior.costs import OnNorm
from kernelopt.backends.newton.interior.path import Path
from kernelopt.backends.ridge import RidgeSolver
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array, dense
from kernelopt.certificate import Judge
from kernelopt.form import Candidate, Form
from kernelopt.gram.joint import grams_of
from kernelopt.penalties.bound import RadialCost

#: Steps in all, and in a row without halving the gap.
_MOST_STEPS, _PATIENCE = 200, 25
#: Up to this many rows a function's kernel is factored whole. Beyond, it must be of low rank.
_WHOLE, _LOW_RANK = 1500, 250
#: Matrices of the design's size that it holds at once.
_COPIES = 10

Design = tuple[Array, Callable[[Array], Array]]
_DESIGNS: weakref.WeakKeyDictionary[Judge, list[Design] | None] = weakref.WeakKeyDictionary()


def step_work(run: Run) -> float:
    """The multiply-adds of one step; infinite if it cannot take the problem."""
    form = run.judge.form
    if not all(block.bound.pieces is not None or block.bound.smooth for block in form.blocks):
        return math.inf
    if run.judge not in _DESIGNS:
        _DESIGNS[run.judge] = _designs(run)
    if (designs := _DESIGNS[run.judge]) is None:
        return math.inf
    width = form.offsets.count + sum(matrix.shape[1] for matrix, _ in designs)
    whole, width = width, min(width, form.offsets.count + len(form.weights))
    entries = (len(form.weights) + width) * width
    fits = 8 * (_COPIES * entries + 3 * whole * len(form.weights)) <= run.gram.spare_memory
    return entries * width if fits else math.inf


def _designs(run: Run) -> list[Design] | None:
    form, designs = run.judge.form, []
    most = run.gram.spare_memory // (8 * _COPIES * len(form.weights))
    for part, gram in zip(form.by_function(), grams_of(run.gram), strict=True):
        width = gram.features.shape[1] if has_narrow_features(part, gram) else len(part.used_rows)  # type: ignore[union-attr]
        fits = width <= min(_WHOLE, most)
        found = design(part, gram) if fits else low_rank_design(part, gram, min(_LOW_RANK, most))
        if found is None:
            return None
        designs.append((dense(found[0]), found[1]))
        most -= found[0].shape[1]
    return designs


class Interior(RidgeSolver):
    """It starts afresh whatever the start, and only after `step_work` has been asked."""

    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        assert isinstance(run, RidgeView)
        assert isinstance(run.form.cost, RadialCost)
        self.run, designs = run, _DESIGNS[run.judge] or []
        scales = [run.of_rows[span.start] for _, span in run.judge.form.costs]
        matrix = np.hstack([scale * each[0] for scale, each in zip(scales, designs, strict=True)])
        self.turn = None
        if matrix.shape[1] > len(matrix):  # the optimum lies in the span of the terms' rows
            self.turn, triangle = np.linalg.qr(matrix.T)
            matrix = triangle.T
        self.path = Path(run.form, OnNorm(run.form.cost), run.of_terms[:, None] * matrix)
        self.to_coef = [each[1] for each in designs]
        self.ends = np.cumsum([each[0].shape[1] for each in designs])[:-1]
        self.point, self.steps = (self.path.x, self.path.dual), 0

    def advance(self, tol: float) -> bool:
        path, stall = self.path, StallCounter(_PATIENCE)
        while self.steps < _MOST_STEPS and not stall.stalled:
            with np.errstate(all="ignore"):  # a path that overflows is noticed, and ends
                path.advance()
            self.steps += 1
            if not (np.isfinite(path.x).all() and np.isfinite(path.dual).all()):
                self.steps = _MOST_STEPS
                break
            self.point = path.x, path.dual
            if path.doubt <= tol:
                return True
            stall.see(path.gap)
            self.run.report(path.doubt)
        return False

    def candidate(self) -> Candidate:
        (x, dual), free = self.point, self.path.free
        beta = x[free:] if self.turn is None else self.turn @ x[free:]
        betas = zip(self.to_coef, np.split(beta, self.ends), strict=True)
        coef = np.concatenate([to_coef(beta) for to_coef, beta in betas])
        return Candidate(coef, x[:free] @ self.path.form.offsets.change, dual)

    def retarget(self, form: Form) -> None:
        self.path.retarget(form)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        """Its predictions are by its factor, and so have not drifted."""

    def reweigh(self, rho: float) -> None:
        raise TypeError("The central path of another weight is another path.")

    def tighten(self) -> bool:
        return False
