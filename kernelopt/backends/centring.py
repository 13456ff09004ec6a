"""Features that lie far from zero, such as Unix times, are solved for about their centre.

With x = z + m, f(x) = w'z + w'm. An intercept takes up w'm, and an enclosing ball moves with its
points, so those problems do not change. Their Gram matrices do: all that matters of them is in
their last digits, unless the features are centred.
"""

import math

import numpy as np

from kernelopt.backends.run import Run
from kernelopt.base.arrays import EPS, Array, Index, Rows, dense, is_sparse
from kernelopt.base.parts import is_plain
from kernelopt.certificate import Judge
from kernelopt.form import Candidate, Form
from kernelopt.gram import GramSource
from kernelopt.kernels import Linear, Polynomial
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import Problem
from kernelopt.numerics.ball import TINY

#: Features are centred if their centre is this many times longer than their range.
_FAR = 8.0
_SAMPLE_ROWS, _COLUMNS = 64, 32


def _centre(features: Rows) -> Array | None:
    """The middle of each column that is within a factor of 2 of it, and so is shifted exactly."""
    low, high = (dense(end).ravel() for end in (features.min(axis=0), features.max(axis=0)))
    middle, span = low / 2 + high / 2, high - low
    centre = np.where(np.abs(middle) > span, middle, 0.0)
    distance, extent = np.linalg.norm(centre), np.linalg.norm(span)
    only_rounding = 0 < extent < 64 * EPS * distance
    return centre if distance > _FAR * extent and not only_rounding else None


def _features(run: Run) -> tuple[Rows | None, float]:
    """F and g, if the kernel is g F F' plus a constant, which those problems ignore too."""
    kernel = run.judge.source.fitted
    if is_plain(kernel, Polynomial) and kernel.degree == 1 and kernel.coef0 >= 0:
        return run.judge.source.encoded, kernel.gamma
    return run.gram.features, 1.0


def _is_ball(form: Form) -> bool:
    return all(block.on_diagonal for block in form.blocks)


def _excess(coef: Array, total: float) -> float:
    """sum(coef) - total, rounded once."""
    return math.fsum(np.append(coef[coef != 0], -total).data)


class Centred:
    """The same problem on centred features, and the way between the two.

    Attributes:
        widest: The columns in which an error in w matters most.
        wanted: The coefficients of the centred model that was last carried over.
        spare: The share by which they are to grow, to keep clear of a hard margin.
    """

    def __init__(self, problem: Problem | Minimize, outer: Run, centre: Array) -> None:
        (features, self.gain), form = _features(outer), outer.form
        kernel = Linear() if self.gain == 1 else self.gain * Linear()
        assert features is not None
        if is_sparse(features):
            data = features.data - centre[features.indices]
            shifted = type(features)((data, features.indices, features.indptr), features.shape)
        else:
            shifted = features - centre
        if _is_ball(form):
            assert isinstance(problem, Problem)
            form = problem.replace(X=shifted, kernel=kernel)._form
        self.outer, self.centre, self.shifted = outer, centre, shifted
        self.widest = np.argsort(-dense(abs(shifted).max(axis=0)).ravel())[:_COLUMNS]
        self.wanted, self.spare = np.zeros(form.size), 0.0
        source = GramSource(kernel, shifted)
        judge = Judge(form, source, source.gram(outer.gram.resources), outer.tol / 4)
        start = outer.start
        if start is not None:
            start = Candidate(start.coef, self._moved(start.offsets, start.coef, 1.0), start.dual)
        self.run = Run(judge, outer.goal, outer.clock, start, solver=outer.solver)
        self.run.history = outer.history

    @classmethod
    def of(cls, problem: Problem | Minimize, run: Run) -> "Centred | None":
        """None unless the features are far from zero and the problem allows a shift."""
        features, form = _features(run)[0], run.form
        invariant = form.offsets.has_intercept or _is_ball(form)
        if features is None or not (invariant and form.is_selection):
            return None
        if (
            is_sparse(features)
            and np.diff(features.indptr).max() * _SAMPLE_ROWS < features.shape[1]
        ):
            return None  # as in text; finding the range of every column would cost much
        if _centre(features[:: 1 + form.size // _SAMPLE_ROWS]) is None:
            return None
        centre = _centre(features)
        return None if centre is None else cls(problem, run, centre)

    def carry_over(self) -> None:
        """Gives the outer run the answer, and what became of LIBSVM's rule."""
        inner, outer = self.run, self.outer
        outer.steps = inner.steps
        moved = outer.offer(self.candidate())
        outer.latest = self.refined
        assert inner.best is not None
        if inner.settled and moved.certificate.gap <= inner.best.certificate.gap + moved.allowed:
            outer.settle(moved, converged=inner.converged)

    def _moved(self, offsets: Array, coef: Array, sign: float) -> Array:
        """The intercept on the other side. A ball's rho is found afresh whenever it is judged."""
        offsets = offsets.copy()
        if self.outer.form.offsets.has_intercept:
            offsets[0] += sign * self.gain * float((coef @ self.shifted) @ self.centre)
        return offsets

    def candidate(self) -> Candidate:
        """The best point so far, for the original problem.

        There w is greater by the centre times the sum of the coefficients, so that must be exact.
        """
        self.run.wind_up()
        assert self.run.best is not None
        self.outer.backend = self.run.best_backend
        primal, form = self.run.best.primal, self.run.form
        coef, offsets, total = primal.coef, primal.offsets, float(_is_ball(form))
        if not form.has_losses:  # leave room for the rounding of the intercept
            self.spare = self.outer.tol / 16 + 6 * EPS * abs(self._moved(offsets, coef, -1.0)[0])
        self.wanted, support = coef, np.flatnonzero(coef)
        coef = coef + self.spare * coef
        if len(support):
            coef = self._corrected(coef, support)
            step = 2 * np.spacing(np.abs(coef).max())
            coef = step * np.rint(coef / step)
            coef[np.argmax(np.abs(coef))] -= _excess(coef, total)
        dual = form.weights * self.run.best.dual.v
        return Candidate(coef, (1 + self.spare) * self._moved(offsets, self.wanted, -1.0), dual)

    def refined(self) -> Candidate:
        """`candidate`, with tiny coefficients on some unused rows to make up for its rounding."""
        rough, used = self.candidate(), self.run.form.used_rows
        unused = used[rough.coef[used] == 0]
        rows = unused[:: 1 + len(unused) // (4 * len(self.widest) + 4)]
        return Candidate(self._corrected(rough.coef, rows), rough.offsets, rough.dual)

    def _corrected(self, coef: Array, rows: Index) -> Array:
        """The least change on these rows that restores the sum, and w in the widest columns."""
        if len(rows) == 0:
            return coef
        short = (self.wanted - coef) + self.spare * self.wanted
        changed = np.flatnonzero(short)
        lost = short[changed] @ dense(self.shifted[changed][:, self.widest])
        missing = -_excess(coef, float(_is_ball(self.run.form)))
        matrix = np.c_[dense(self.shifted[rows][:, self.widest]), np.ones(len(rows))]
        sizes = np.abs(matrix).max(axis=0) + TINY
        change = np.linalg.lstsq((matrix / sizes).T, np.r_[lost, missing] / sizes)[0]
        return coef + np.bincount(rows, change, len(coef))
