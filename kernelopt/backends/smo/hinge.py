"""SMO for a small fit, or one of many, of the hinge loss with the Gaussian kernel.

On a few thousand rows, the general SMO spends most of its time on kernel blocks that it
hardly reads, and on Python, which threads cannot share. This runs the compiled `sweeps` in float32
on one thread, and gives up early.
"""

import math

import numpy as np

from kernelopt.backends.ridge import RidgeSolver
from kernelopt.backends.run import Run
from kernelopt.backends.smo import sweeps
from kernelopt.base.arrays import Array, Index, aligned_empty, read_only_view
from kernelopt.form import Candidate, Form
from kernelopt.gram import Gram
from kernelopt.gram.fused import FusedGram
from kernelopt.kernels.hints import Shape

#: With more columns, or more threads for a fit of more rows, the general SMO's tiles are faster.
_WIDTH, _THREADS, _ROWS = 64, 2, 2000
#: Progress is reported whenever the gap has fallen to this share.
_STAGE = 0.02
#: Work in one compiled call, during which Ctrl-C goes unnoticed.
_CALL_WORK = 1e8
#: The work allowed for one fit: the least, the most, and for each entry of the Gram matrix.
_LEAST_WORK, _MOST_WORK, _ENTRY_WORK = 2e7, 2e9, 50
#: Times to go on from the float64 rates; and the share of a violation to aim for, as float32 errs.
_ROUNDS, _AIM = 5, 0.9
#: Beyond this a squared distance may overflow float32.
_FARTHEST = 1e15
_GAUSSIAN = Shape.EXP, "sqeuclidean"


def _is_hinge(form: Form) -> bool:
    """Whether each term is max(0, 1 - y p) for the value at one row, whoever wrote the loss."""
    pieces = form.loss.pieces
    if pieces is None or not (pieces.is_linear and form.is_selection):
        return False
    y = pieces.target_up
    same = (pieces.target_down == y) & (pieces.low + pieces.high == y)
    return bool((same & (np.abs(y) == 1) & (pieces.high - pieces.low == 1)).all())


def has_sweeps(gram: Gram, rows: int, memory: float) -> bool:
    """Whether the kernel is a Gaussian, and a problem of so many rows fits in this memory.

    It may have a weight; and a constant, which has no effect as alpha sums to zero.
    """
    if not isinstance(gram, FusedGram) or gram.profile is None:
        return False
    profile, width = gram.profile, gram.X.shape[1]
    if (profile.shape, profile.pairing) != _GAUSSIAN or profile.weight < 0:
        return False
    needed = 4 * min(rows, sweeps.BLOCK) ** 2 + 16 * rows * width
    return gram.has_float32 and width <= _WIDTH and needed <= memory


def suits_hinge_smo(run: Run) -> bool:
    form, gram = run.form, run.gram
    has_threads = gram.resources.threads > _THREADS and len(form.rows) > _ROWS
    if not run.batched or run.wants_polish or has_threads:
        return False
    if not (form.offsets.names == ("intercept",) and form.cost.ridge and _is_hinge(form)):
        return False
    return has_sweeps(gram, len(form.rows), gram.spare_memory)


def sweeps_buffer(rows: int) -> Array:
    block = min(rows, sweeps.BLOCK)
    return aligned_empty((block * (block + sweeps.LANES),), np.float32)


class Sweeper:
    """One problem as the compiled sweeps take it.

    Attributes:
        state: alpha, its two bounds, and the rates.
    """

    def __init__(self, gram: Gram, rows: Index, buffer: Array) -> None:
        assert isinstance(gram, FusedGram)
        assert gram.profile is not None
        self.weight = gram.profile.weight
        self.buffer, self.state, self.steps = buffer, np.zeros((4, len(rows))), 0
        self.points = np.empty((len(rows), gram.X.shape[1]), np.float32)
        scale = math.sqrt(gram.profile.gamma / math.log(2))
        reach = sweeps.scale_points(gram.X, read_only_view(rows), scale, self.points)
        self.work_left = min(_LEAST_WORK + _ENTRY_WORK * len(rows) ** 2, _MOST_WORK)
        if not reach < _FARTHEST:
            self.work_left = 0.0

    def descend(self, goals: tuple[float, float], most_steps: int) -> bool:
        """One compiled call. Returns whether the relative gap or the violation has been met."""
        limits = min(_CALL_WORK, float(self.work_left)), int(most_steps - self.steps)
        state = scaled = self.state
        if self.weight != 1:  # the sweeps' Gaussian has no weight
            scaled = state * np.array([[self.weight]] * 3 + [[1.0]])
        met, steps, work = sweeps.descend(
            self.points, scaled, goals, limits, self.steps, self.buffer
        )
        if self.weight != 1:
            state[0], state[3] = scaled[0] / self.weight, scaled[3]
            for bound in (1, 2):  # SMO tells a bound by equality
                np.copyto(state[0], state[bound], where=scaled[0] == scaled[bound])
        self.steps, self.work_left = self.steps + steps, self.work_left - work
        return met


class HingeSMO(Sweeper, RidgeSolver):
    """A start must be a point of this solver's, on the same rows at any rho."""

    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        self.run, self.form = run, run.form
        assert run.form.loss.pieces is not None
        super().__init__(run.gram, run.form.rows, sweeps_buffer(len(run.form.rows)))
        self.state[3] = self.labels = run.form.loss.pieces.target_up
        if start is not None:
            self.state[0] = start.coef[run.form.rows]
            self.correct(start, run.judge.times(start.coef))
        self.reweigh(rho)

    def reweigh(self, rho: float) -> None:
        """Goes on from the best multiple of alpha that is in range."""
        (alpha, low, high, rates), y = self.state, self.labels
        self.rho, C = rho, self.form.weights / (2 * rho)
        low[:], high[:] = -C * (y < 0), C * (y > 0)
        if not alpha.any():
            return
        fitted, sizes = y - rates, np.abs(alpha)
        factor = 1 / max(np.max(sizes / C), alpha @ fitted / sizes.sum())
        at_bound = factor * sizes >= (1 - 1e-12) * C  # SMO tells a bound by equality
        alpha[:] = np.where(at_bound, C * y, factor * alpha)
        rates[:] = y - factor * fitted

    def candidate(self) -> Candidate:
        alpha = self.state[0]
        return Candidate(self.form.per_row(alpha), np.zeros(1), 2 * self.rho * alpha)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        self.state[3] = self.labels - fitted[self.form.rows]

    def tighten(self) -> bool:
        return False

    def advance(self, tol: float, *, violation: float = 0.0) -> bool:
        met, limit, gap = False, self.run.goal.max_steps, sweeps.measure(self.state)[2]
        while not met and self.work_left > 0 and self.steps < limit:
            stage = max(tol, _STAGE * gap) if tol else 0.0
            met = self.descend((stage, violation), limit) and stage == tol
            (alpha, _, _, rates), gap = self.state, sweeps.measure(self.state)[2]
            dual = self.rho * float(alpha @ (self.labels + rates))
            self.run.report(gap, (dual / (1 - gap), dual) if gap < 1 else None)
        return met

    def meets(self, allowed: float) -> bool:
        """Whether it brings the largest violation, in float64, to `allowed`."""
        for _ in range(_ROUNDS):
            met = self.advance(0.0, violation=_AIM * allowed)
            candidate = self.candidate()
            self.correct(candidate, self.run.judge.times(candidate.coef))
            if sweeps.measure(self.state)[1] <= allowed:
                return True
            if not met:
                break
        return False
