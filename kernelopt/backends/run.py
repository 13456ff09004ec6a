"""What backends share during one solve: the goal, the judge, the best answer and the clock."""

import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.backends.general.aim import Aim
from kernelopt.backends.improve import bound, improved, sharper, within_constraints
from kernelopt.backends.terms import term_gram
from kernelopt.base.arrays import EPS, Array
from kernelopt.certificate import Judge, Verdict
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.form import Candidate
from kernelopt.gram import Gram
from kernelopt.numerics.ball import Ball
from kernelopt.result import Status, Step
from kernelopt.runtime.clock import Clock, checking, go_on, pause

#: A hard margin below this share of the inputs' length in feature space counts as none.
_LEAST_MARGIN = 1e-6
_FEW_ROWS, _TINY_ROWS = 1000, 64
#: Rounding up to this share of the allowed gap is cheaper to meet by more steps than by a precise
#: pass over the kernel.
_SMALL_DOUBT = 0.25
#: A relative gap this wide, with its rounding, leaves open whether the model is of any use.
_POOR = 1e-3
#: Below this one, the margins that float64's errors call for may be all that is left.
_FINE = 1e-5
INTERRUPTED = "The solve was interrupted. Go on from here with warm_start=solution."


class Stop(Exception):
    """Ends a solve, whatever backend is next."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Goal:
    """What a caller means by "done".

    Attributes:
        tol: The relative gap that counts as certified.
        violation: LIBSVM's rule, as well as the gap: the answer is SMO's point once no term's
            violation exceeds this many of `unit` either, or after `max_steps`.
        polish: Whether tiny problems go on to the limit of float64, which costs about a
            millisecond. Their fits then do not depend on the order of the rows, or on whether a
            row is repeated or weighted, by more than rounding.
        aim: For a smooth loss under the squared norm, a gap below `tol` to try for at any size.
        disposable: Whether the caller has no use for an interrupted fit, so that none is judged.
    """

    tol: float
    violation: float | None = None
    max_steps: int = sys.maxsize
    unit: float = 1.0
    polish: bool = False
    aim: float | None = None
    disposable: bool = False


def _check_time(clock: Clock) -> None:
    if clock.interrupted.is_set():
        raise Stop(Status.INTERRUPTED, INTERRUPTED)
    if clock.time_left <= 0:
        raise Stop(
            Status.TIME_LIMIT,
            f"The time limit of {clock.time_limit:g} s was reached. Raise time_limit "
            "or tol, or go on from here with warm_start=solution.",
        )


class Run:
    """Backends `offer` candidates and `report` progress; the run keeps what is best.

    The time limit ends a backend's pass over the kernel wherever it is, but not a verdict. After
    the first verdict that ends in overtime, no other begins.

    Attributes:
        start: Where to begin, if anywhere.
        aim: For a general form, what keeps candidates clear of its constraints.
        solver: The cvxpy solver that the user named.
        batched: Whether it is a small fit, or one of many, so that a solver's fixed costs matter.
        has_successor: Whether another backend follows, so that this one may give up early.
        latest: Gives the running backend's current point, for a solve that is cut short.
        settled: Whether LIBSVM's rule has fixed the answer, and `converged` whether it was met.
        steps: Those of SMO under that rule.
    """

    def __init__(
        self,
        judge: Judge,
        goal: Goal,
        clock: Clock,
        start: Candidate | None = None,
        *,
        solver: str | None = None,
        batched: bool = False,
    ) -> None:
        self.judge, self.form, self.tol = judge, judge.form, judge.tol
        self.gram = judge.source.solvers_gram(judge.gram)
        self.aim = Aim(judge, self.gram) if judge.form.is_general else None
        self.goal, self.clock, self.start = goal, clock, start
        self.solver, self.batched = solver, batched
        self.backend = self.best_backend = "none"
        self.has_successor = self.settled = self.converged = False
        self.steps = 0
        self.latest: Callable[[], Candidate] | None = None
        self.best: Verdict | None = None
        self.history: list[Step] = []
        self._tried_zero = self._late = False
        self._wound_up: Verdict | None = None
        judge.pause = pause

    @property
    def is_scale_free(self) -> bool:
        """Whether it is a nu model with no targets, whose f grows with the kernel."""
        form = self.form
        return not form.is_general and bool(form.offsets.prices.any()) and form.neutral is None

    @cached_property
    def unit(self) -> float:
        """The size of a typical difference between predictions."""
        if not self.is_scale_free:
            return self.form.loss.unit
        rows = self.form.used_rows
        squares = np.abs(self.gram.diagonal[rows])
        distances = squares + squares[0] - 2 * self.gram.strip(rows).block(rows[:1])[0]
        return float(max(distances.max() / 2, EPS * squares.max())) or 1.0

    @property
    def wants_polish(self) -> bool:
        return self.goal.polish and len(self.form.used_rows) <= _TINY_ROWS

    @property
    def certified(self) -> bool:
        return self.best is not None and self.best.certificate.certified

    @property
    def is_feasible(self) -> bool:
        """Whether some model has been proved to meet the constraints."""
        return self.best is not None and self.best.primal.objective < math.inf

    @property
    def prefers_features(self) -> bool:
        """Whether to work in feature space. Few rows are better solved through their kernel."""
        return (
            self.form.is_selection
            and self.gram.space is not None
            and len(self.form.rows) > _FEW_ROWS
        )

    @property
    def time_left(self) -> float:
        return self.clock.time_left

    def times(self, coef: Array) -> Array:
        """K @ coef, as accurately as the judge has it."""
        return self.judge.times(coef)

    def term_gram(self, gram: Gram) -> Gram:
        """The matrix that solvers index by `form.rows`, from the run's own or a stored copy."""
        return term_gram(self.form, gram)

    def settle(self, verdict: Verdict, *, converged: bool) -> None:
        """Takes this point as the answer, as LIBSVM does, even if f = 0 would be better."""
        self._keep(verdict)
        self.settled, self.converged = True, converged
        self.start, self.latest, self._tried_zero = None, None, True

    def aim_for(self, tol: float) -> None:
        """Changes the relative gap that counts as certified."""
        self.tol = self.judge.tol = tol
        if self.best is not None:
            self.best = self.judge.compare(self.best.primal, self.best.dual)

    def offer_from(self, backend: str, candidate: Candidate) -> None:
        """Judges a candidate that this backend found before the run began."""
        self.backend = backend
        self.offer(candidate)

    def offer(self, candidate: Candidate) -> Verdict:
        """Judges a candidate, and keeps whichever of its two sides beats the best so far."""
        verdict = self.assess(candidate)
        self._keep(verdict)
        return verdict

    def assess(self, candidate: Candidate) -> Verdict:
        """Improves and judges a candidate; in double-double, if rounding stands in the way."""
        self._check_late()
        self._check_wanted()
        with checking(self._check_wanted):
            primal = self._improved(candidate)
        return self._bound(primal, candidate.dual, candidate, needed=bool(primal.coef.any()))

    def _improved(self, candidate: Candidate, *, precise: bool = False) -> PrimalPoint:
        if self.aim is None:
            return improved(self.judge, candidate.coef, candidate.offsets, precise)
        return within_constraints(self.aim, candidate, precise)

    def _bound(
        self, primal: PrimalPoint, dual: Array, given: Candidate, *, needed: bool
    ) -> Verdict:
        """A bound that is not `needed` is given up once it takes too long.

        That of a constant model may be the only pass that judging it takes: under a nu model, a
        feasible dual point has at least a share nu of the rows.
        """
        try:
            with checking(self._check_wanted if needed else self.check_overtime):
                verdict = bound(self.judge, primal, dual, given.multipliers)
        except Stop:
            with checking(go_on):
                verdict = self.judge.bound(primal, np.zeros(len(dual)), np.zeros(len(dual)))
        coarse = (
            self.aim is not None and self.aim.is_coarse and verdict.certificate.relative_gap < _FINE
        )
        if (verdict.undecided and verdict.doubt >= _SMALL_DOUBT * verdict.allowed) or (
            coarse and not verdict.certificate.certified
        ):
            verdict = self._climb(verdict, given)
        self._late = self.clock.is_overtime
        return verdict

    def _check_wanted(self) -> None:
        """Ctrl-C reaches only the main thread, so on any other this stands in for it."""
        if self.goal.disposable and self.clock.interrupted.is_set():
            raise KeyboardInterrupt

    def _check_late(self) -> None:
        if self._late and self.best is not None:
            self.check_overtime()

    def _climb(self, verdict: Verdict, candidate: Candidate) -> Verdict:
        if verdict.primal.precise or self.time_left <= 0:
            return verdict
        try:
            with checking(self.check_time):
                primal = self._improved(candidate, precise=True)
                return sharper(
                    verdict, bound(self.judge, primal, candidate.dual, candidate.multipliers)
                )
        except Stop:  # the time is up, which the backend's next report will find too
            return verdict

    def offer_dual(self, primal: PrimalPoint, dual: Array, multipliers: Any = ()) -> None:
        """Tries another dual point against a model that has been judged."""
        self._check_late()
        given = Candidate(primal.coef, primal.offsets, dual, np.asarray(multipliers))
        self._keep(self._bound(primal, dual, given, needed=False))

    def wind_up(self) -> None:
        """Judges whatever may still beat the best: the backend's point, the start, and f = 0."""
        is_new = self.best is None or self.best is not self._wound_up or self.latest or self.start
        if is_new and not self.certified:
            with contextlib.suppress(Stop), checking(go_on):
                self._check_late()
                last = None if self.latest is None else self.latest()
                if last is not None:
                    self.latest = lambda: last  # which lets go of the backend's memory
                self._judge_the_rest(last, self.start)
        self.latest, self.start, self._wound_up = None, None, self.best

    def _judge_the_rest(self, *candidates: Candidate | None) -> None:
        for candidate in candidates:
            if candidate is not None and not self.certified:
                self.offer(candidate)
        if not self.certified:
            self.offer_zero()
        if self.best and not (self.certified or self.settled) and self.best.primal.offsets.any():
            zero = self.form.zero()  # the offsets alone may fit perfectly
            self.offer(Candidate(zero.coef, self.best.primal.offsets, zero.dual))
        if self.best is not None and self.best.undecided:
            self._keep(self._climb(self.best, self.best_candidate()))

    @property
    def at_rounding_floor(self) -> bool:
        """Whether double-double leaves more doubt than `tol` allows, and the gap is within it."""
        best = self.best
        if best is None or self.certified or not (best.primal.precise and best.undecided):
            return False
        return best.allowed < best.doubt < math.inf

    @property
    def is_poor(self) -> bool:
        """Whether a much better model may exist, even `at_rounding_floor`."""
        if (best := self.best) is None:
            return True
        return not best.certificate.gap + best.doubt < _POOR * best.allowed / self.tol

    def offer_zero(self) -> None:
        """Tries f = 0 with the best offsets, against u = 0 and against the loss's slopes there."""
        if not self._tried_zero:
            primal = self.offer(self.form.zero()).primal
            with np.errstate(all="ignore"):
                slopes = self.form.weights * self.form.loss.dual(primal.predictions)
            if not self.certified and self.form.cost.may_vanish:
                self.offer_dual(primal, slopes)
            self._tried_zero = True

    def _keep(self, new: Verdict) -> None:
        old = self.best
        if old is not None:
            primal = min(new.primal, old.primal, key=lambda point: _likely(point.height))
            dual = min(new.dual, old.dual, key=lambda point: _likely(-point.height))
            if old.certificate.certified:
                return
            if new.certificate.certified:  # an exact f = 0 is better than a nearly zero one
                primal, dual = primal if primal.penalty == 0 else new.primal, new.dual
            if primal is old.primal and dual is old.dual:
                return
            if primal is not new.primal or dual is not new.dual:
                mixed = self.judge.compare(primal, dual)
                new = mixed if mixed.certificate.certified >= new.certificate.certified else new
        if old is None or new.primal is not old.primal:
            self.best_backend = self.backend
        self.best, certificate = new, new.certificate
        self.history.append(
            Step(self.clock.elapsed, certificate.primal_objective, certificate.dual_objective, True)
        )
        self.clock.show(f"{self.backend}: gap {certificate.relative_gap:.1e}")

    def report(self, relative_gap: float, objectives: tuple[float, float] | None = None) -> None:
        """Takes a backend's own estimates, and raises `Stop` if the time is up."""
        if objectives is not None:
            primal, dual = (value + self.form.constant for value in objectives)
            self.history.append(Step(self.clock.elapsed, primal, dual, False))
        self.clock.show(f"{self.backend}: gap about {relative_gap:.1e} (tol {self.tol:g})")
        self.check_time()

    def check_time(self) -> None:
        _check_time(self.clock)

    def check_overtime(self) -> None:
        """`check_time`, for work that may be about to end."""
        if self.clock.is_overtime:
            _check_time(self.clock)

    def check_separable(self, verdict: Verdict) -> None:
        """Under a hard margin, a dual point u bounds every margin by |u|_K / sum |u|."""
        total = float(np.abs(self.form.weights * verdict.dual.v).sum())
        if self.form.is_hard_margin and not self.is_feasible and total > 0:
            reach = math.sqrt(self.gram.diagonal[self.form.used_rows].max())
            margin = math.sqrt(max(verdict.dual.square.upper, 0)) / total
            radius = getattr(self.form.cost, "radius", None)
            if radius is not None and (margin <= _LEAST_MARGIN * reach or margin * radius < 1):
                raise not_separable(
                    f"No margin exceeds {margin:.1e}, beside inputs of length {reach:.1e} in "
                    "feature space; if the columns are far from zero or differ in scale, "
                    "standardise them."
                )

    def current_start(self) -> Candidate | None:
        """The best point so far, unless the given start has not been improved on."""
        if self.best is None or not self.best.primal.coef.any():
            has_dual = self.form.is_general and self.best is not None and self.best.dual.v.any()
            return self.best_candidate() if has_dual else self.start
        return self.best_candidate()

    def best_candidate(self) -> Candidate:
        assert self.best is not None
        primal, dual = self.best.primal, self.best.dual
        return Candidate(
            primal.coef.copy(), primal.offsets, self.form.weights * dual.v, dual.multipliers
        )


def _likely(height: Ball) -> float:
    """Worst-case errors are far above the real ones, so they only settle near ties."""
    return float(height.value + (0.01 * height.error if height.error < math.inf else 0.0))


def not_separable(evidence: str) -> Stop:
    return Stop(
        Status.INFEASIBLE,
        f"The classes are not separable with this kernel and penalty. {evidence} Use "
        "losses.Hinge() with a large C, or a more flexible kernel.",
    )


@dataclass(frozen=True)
class Backend:
    """A way to solve problems.

    Attributes:
        objection: An error that says why it cannot take this problem, or None if it can.
        solve: Offers candidates until the run is certified, or returns why it gave up.
    """

    objection: Callable[[Run], Exception | None]
    solve: Callable[[Run], str]
