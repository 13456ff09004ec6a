"""A head start for many small fits of the hinge loss with the Gaussian kernel.

On a fold or a pair of classes, the `smo` backend spends most of its time on kernel blocks that it
hardly reads, and on Python, which threads cannot share. This runs the compiled `sweeps` in float32
on one thread, and gives up early. Its points are only candidates: the certificate judges them.
"""

import math

import numpy as np

from kernelopt.backends.run import Run
from kernelopt.base.arrays import Array, aligned_empty, dense, read_only_view
from kernelopt.batch.least_squares import ridge_of
from kernelopt.form import Candidate, Form
from kernelopt.kernels.base import known_profile
from kernelopt.kernels.hints import Shape
from kernelopt.losses import Hinge
from kernelopt.modelling.problem import Problem
from kernelopt.solution import Solution, Status
from kernelopt.solving import carry_out, conclude

#: With more columns, or more threads for one fit, the backend's tiles are faster.
_WIDTH, _THREADS = 64, 2
#: Work in one compiled call, during which Ctrl-C goes unnoticed.
_CALL_WORK = 1e8
#: The work allowed for one fit: the least, the most, and for each entry of the Gram matrix.
_LEAST_WORK, _MOST_WORK, _ENTRY_WORK = 2e7, 2e9, 50
#: Times to go on from the float64 rates; and the share of a goal to aim for, as float32 errs.
_ROUNDS, _AIM = 5, 0.9
#: Beyond this a squared distance may overflow float32.
_FARTHEST = 1e15
_NO_LIMIT = 1 << 62


class HeadStart:
    """The solver's state, which can go on to the same problem at a smaller lam.

    Attributes:
        steps: Those of SMO so far.
        gave_up: Whether the last problem was left to the backends.
    """

    def __init__(self, form: Form, points: Array) -> None:
        from kernelopt.batch.sweeps import BLOCK, LANES

        block = min(len(points), BLOCK)
        self._points, self._buffer = points, aligned_empty((block * (block + LANES),), np.float32)
        self._state = np.zeros((4, len(points)))  # alpha, its two bounds, and the rates
        self._state[3] = form.targets
        self.steps, self.gave_up = 0, False
        self._take(form)

    @classmethod
    def of(cls, run: Run) -> "HeadStart | None":
        """None unless the run's problem suits."""
        form, source, gram = run.form, run.judge.source, run.gram
        hinge = type(form.source) is Hinge and ridge_of(form) > 0
        profile = known_profile(source.fitted)
        if not (hinge and form.offsets.names == ("intercept",) and profile and gram.has_float32):
            return None
        from kernelopt.batch.sweeps import BLOCK, place

        X, size = source.encoded, len(form.rows)
        gaussian = (profile.shape, profile.pairing) == (Shape.EXP, "sqeuclidean")
        if (
            not gaussian
            or profile.weight != 1
            or X.shape[1] > _WIDTH
            or gram.resources.threads > _THREADS
        ):
            return None
        if 4 * min(size, BLOCK) ** 2 + 16 * X.shape[0] * X.shape[1] > gram.spare_memory:
            return None
        points, scale = np.empty((size, X.shape[1]), np.float32), profile.gamma / math.log(2)
        reach = place(read_only_view(dense(X)), read_only_view(form.rows), scale**0.5, points)
        return cls(form, points) if reach < _FARTHEST else None

    def _take(self, form: Form) -> None:
        self._form, self._ridge = form, ridge_of(form)
        C = form.weights / (2 * self._ridge)
        self._state[1], self._state[2] = -C * (form.targets < 0), C * (form.targets > 0)
        self._work = min(_LEAST_WORK + _ENTRY_WORK * len(C) ** 2, _MOST_WORK)

    def move_to(self, form: Form) -> None:
        """Takes the same rows at another lam, and the best multiple of alpha that is in range."""
        (alpha, low, high, rates), ridge = self._state, self._ridge
        bounded, fitted = np.abs(alpha) >= high - low, form.targets - rates
        self._take(form)
        square, largest = float(alpha @ fitted), ridge / self._ridge
        factor = min(largest, float(np.abs(alpha).sum()) / square if square > 0 else largest)
        np.clip(factor * alpha, low, high, out=alpha)
        if factor == largest:  # SMO tells a bound by equality
            alpha[bounded] = (low + high)[bounded]
        rates[:] = form.targets - factor * fitted

    def candidate(self) -> Candidate:
        alpha = self._state[0]
        return Candidate(self._form.per_row(alpha), np.zeros(1), 2 * self._ridge * alpha)

    def _descend(self, run: Run, tol: float, allowed: float, step_limit: int) -> bool:
        """Whether it met a goal by its own estimate. The rates are then made exact."""
        from kernelopt.batch.sweeps import descend

        run.backend, run.latest = "smo", self.candidate
        form, state, met = self._form, self._state, False
        while not met and self._work > 0 and self.steps < step_limit:
            goals = tol, allowed
            limits = min(_CALL_WORK, float(self._work)), int(step_limit - self.steps)
            met, steps, work = descend(self._points, state, goals, limits, self.steps, self._buffer)
            self.steps, self._work = self.steps + steps, self._work - work
            run.progress.update(f"smo: {self.steps:,} steps")
            run.check_time()
        state[3] = form.targets - run.judge.times(form.per_row(state[0]))[form.rows]
        return met

    def meets(self, run: Run, allowed: float, step_limit: int = _NO_LIMIT) -> bool:
        """Whether it brings the largest violation, in float64, to `allowed`."""
        from kernelopt.batch.sweeps import measure

        for _ in range(_ROUNDS):
            met = self._descend(run, 0.0, _AIM * allowed, step_limit)
            if measure(self._state)[1] <= allowed:
                return True
            if not met:
                break
        return False

    def solve(self, problem: Problem, run: Run, backend: str) -> Solution:
        """As `carry_out`, which takes over if this does not get certified."""
        for turn in range(1, _ROUNDS + 1):
            met = self._descend(run, _AIM**turn * run.tol, 0.0, _NO_LIMIT)
            run.offer(self.candidate())
            if run.certified:
                return conclude(problem, run, Status.OPTIMAL, "")
            if not met:
                break
        self.gave_up, run.start, run.latest = True, self.candidate(), None
        return carry_out(problem, run, backend)
