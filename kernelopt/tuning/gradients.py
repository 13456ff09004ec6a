"""The validation loss, and its gradient through each fold's optimum.

With the penalty rho |f|^2, an optimum has a = u / (2 rho), p = K a + B'c and B u = g, and each
term's (p, -u / w) lies on the graph of its loss's slope. Let a change of parameters move K by dK,
g by dg, and some point of that graph by (dp, 2 rho da). Linearising about the moved point, the
rest x of the change in a is confined to the terms of the `System`, and solves

    S x + B'dc = dp - K da - dK a,        B x = dg / (2 rho) - B da.

Let e be the validation loss's gradient in the predictions, over all rows, and B_v the offsets'
columns there. S is symmetric, so one solve S s + B't = K e, B s = B_v e serves every parameter:

    dL = (e - s)' dK a  +  s'dp  +  (K (e - s) - B't)' da  +  t'dg / (2 rho).

Multiplying rho by a factor gives the same predictions as dividing K by it, so the derivative in
log rho is -(e - s)' K a. dK, dp, da and dg are central differences of the kernel's and the loss's
own values. Those take no further fit, and ask nothing more of a user's part.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.batch import Pool, SharedGram
from kernelopt.batch.pool import runs_on_threads
from kernelopt.form import Candidate, Form
from kernelopt.form.blocks import Block
from kernelopt.gram import Gram
from kernelopt.gram.psd import Evidence
from kernelopt.losses import JointLoss, Loss
from kernelopt.losses.binding import bind
from kernelopt.losses.bound import BoundLoss
from kernelopt.modelling.problem import Problem, form_of, source_of, targets_of
from kernelopt.runtime.clock import Unready, checking, go_on
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.sensitivity.coupled import CoupledSystem
from kernelopt.sensitivity.factors import require_entries
from kernelopt.sensitivity.system import System
from kernelopt.solution import Status, model_of
from kernelopt.solving import Fit, Goal, is_least_squares, starting_point
from kernelopt.tuning.coordinates import Coordinates
from kernelopt.tuning.pairing import Pairing
from kernelopt.tuning.results import Outcome
from kernelopt.tuning.scoring import Fold

#: In a coordinate. A central difference errs by its square, and by a rounding divided by it.
_STEP = 2.0**-15
_HALVINGS = 52


class Evaluation(NamedTuple):
    """The mean validation loss at x, its gradient in x, and each fold's fit."""

    x: Array
    loss: float
    gradient: Array
    outcomes: list[Outcome]
    optima: list[Candidate]


class _Part(NamedTuple):
    """One fold's share. The kernel's parameters are yet to add left' dK right to the gradient."""

    outcome: Outcome
    optimum: Candidate
    gradient: Array
    left: Array
    right: Array


@dataclass(frozen=True, eq=False)
class _Split:
    """A fold's sample weights; and its validation rows, with their shares and their loss."""

    weights: Array
    rows: Index
    shares: Array
    loss: BoundLoss


class ValidationLoss:
    """The mean over the folds of the mean of `scoring` on their validation rows."""

    def __init__(
        self,
        problem: Problem,
        coordinates: Coordinates,
        folds: list[Fold],
        scoring: Loss,
        tol: float,
        pool: Pool,
    ) -> None:
        self.problem, self.coordinates, self.scoring = problem, coordinates, scoring
        self.goal, self.pool = Goal(tol, disposable=True), pool
        self._targets, given = targets_of(problem), problem.sample_weight
        weights = np.ones(len(self._targets)) if given is None else given
        self._splits = [
            _Split(
                fold.counts(len(weights)) * weights,
                fold.test,
                weights[fold.test] / weights[fold.test].sum(),
                _bound(scoring, self._targets[fold.test], weights[fold.test]),
            )
            for fold in folds
        ]

    def __call__(self, x: Array, near: Evaluation | None = None) -> Evaluation:
        """The fits start from those of `near`. Raises `Unready` if the time runs out."""
        with checking(self._check), single_threaded_blas():
            self._check()
            whole = self.problem.replace(**self.coordinates.changes(x))
            parts = self._parts(whole, x, near)
            gradient = np.sum([part.gradient for part in parts], axis=0)
            left = np.column_stack([part.left for part in parts])
            right = np.column_stack([part.right for part in parts])
            pairing = Pairing(source_of(whole), left, right, self.pool.resources)
            for index, name in enumerate(self.coordinates.names):
                if name.startswith("kernel__"):
                    before, after, distance = self.coordinates.around(x, index, _STEP)
                    gradient[index] = pairing.difference(before, after) / distance
        if not np.isfinite(gradient).all():
            raise InputError(
                f"The validation loss has no finite gradient at {self.coordinates.point(x)}. "
                "Start elsewhere, or use tune."
            )
        outcomes = [part.outcome for part in parts]
        loss = -float(np.mean([outcome.score for outcome in outcomes]))
        return Evaluation(x, loss, gradient / len(parts), outcomes, [p.optimum for p in parts])

    def _check(self) -> None:
        self.pool.raise_if_interrupted()
        if self.pool.clock.time_left <= 0:
            raise Unready

    def _parts(self, whole: Problem, x: Array, near: Evaluation | None) -> list[_Part]:
        count, errors = len(self._splits), list[Exception]()
        shared = SharedGram(source_of(whole), self.pool.resources, 2 * count)
        evidence = shared.evidence(whole)

        def work(index: int, resources: Resources) -> _Part | None:
            if errors:
                return None
            split, gram = self._splits[index], shared.gram(resources)
            try:
                with checking(self._check):
                    problem = whole.replace(sample_weight=split.weights)
                    start = None if near is None else near.optima[index]
                    fit, system = self._fit(problem, gram, evidence, start)
                    self._check()
                    return self._differentiate(x, fit, gram, split, system)
            except Exception as error:  # one that reached the pool would stop it for good
                errors.append(error)
                return None

        safe = shared.threadsafe and runs_on_threads(whole.loss) and runs_on_threads(self.scoring)
        # Folds that run side by side divide the memory, and each may need all its rows' matrix.
        resources = self.pool.resources
        room = (resources.memory - shared.held) / min(count, resources.threads)
        threaded = safe and 16 * len(self._targets) ** 2 <= room
        with checking(go_on):
            parts = self.pool.map(work, range(count), threaded=threaded, held=shared.held)
        self.pool.raise_if_interrupted()
        if errors:
            raise errors.pop(0)
        return [part for index in range(count) if (part := parts[index]) is not None]

    def _fit(
        self, problem: Problem, gram: Gram, evidence: Evidence, start: Candidate | None
    ) -> tuple[Fit, System | None]:
        """A fold's certified fit; and its system, if that was needed on the way."""
        form, system, optimum = form_of(problem), None, None
        loss, size, is_linear = form.loss, len(form.rows), is_least_squares(problem)
        if form.is_coupled:
            return self.pool.solve(problem, gram, self.goal, evidence=evidence, start=start), None
        all_curved = is_linear or (loss.smooth and loss.pieces is None and not loss.straightens)
        if all_curved and gram.space is None:  # the system's size is known before the fit
            what = f"Differentiating a solution on {size:,} rows"
            require_entries(what, 2 * size**2, gram, "Use fewer rows, or kernels.RandomFourier.")
        if is_linear:
            (system, optimum), start = _least_squares(form, gram), None
        options: dict[str, Any] = {"evidence": evidence, "start": start, "optimum": optimum}
        return self.pool.solve(problem, gram, self.goal, batched=True, **options), system

    def _differentiate(
        self, x: Array, fit: Fit, gram: Gram, split: _Split, system: System | CoupledSystem | None
    ) -> _Part:
        solution, problem = fit.solution, fit.solution.problem
        if solution.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            raise InputError(f"A fold's problem is {solution.status}. {solution.message}")
        form, optimum = form_of(problem), starting_point(problem, solution)
        u, p = optimum.dual, form.predictions(fit.fitted, optimum.offsets)
        rho = form.cost.ridge
        assert rho is not None
        loss, e, sums = self._validate(fit, split)
        if system is None:
            system = (
                CoupledSystem(form, gram, p, rho)
                if form.is_coupled
                else System(form, gram, u, p, rho)
            )
        s = np.zeros(len(u))
        s[system.terms], t = system.solve(form.map.apply(gram.times(e))[system.terms], sums)
        left, gradient = e - form.per_row(s), np.zeros(len(x))
        for index, name in enumerate(self.coordinates.names):
            if name in ("C", "lam"):
                gradient[index] = (1 if name == "C" else -1) * (left @ fit.fitted)
            elif name.startswith("loss__"):
                *sides, distance = self.coordinates.around(x, index, _STEP)
                by_u = (form.map.apply(gram.times(left)) - t @ form.offsets.columns) / (2 * rho)
                for sign, side in zip((-1, 1), sides, strict=True):
                    moved = form_of(problem.replace(loss=side))
                    new_p, new_u = _onto_graph(moved, p, u, form.loss.unit)
                    prices = moved.offsets.prices - form.offsets.prices
                    change = s @ (new_p - p) + by_u @ (new_u - u) + t @ prices / (2 * rho)
                    gradient[index] += sign * change / distance
        outcome = Outcome(
            -loss, len(solution.support), solution.certificate.relative_gap, solution.time,
            solution.status, solution.message,
        )  # fmt: skip
        # With few features many coefficients give one f, but only these go on doing so as K moves.
        return _Part(outcome, optimum, gradient, left, form.per_row(u) / (2 * rho))

    def _validate(self, fit: Fit, split: _Split) -> tuple[float, Array, Array]:
        """The validation loss, and its gradients in f at each row and in the offsets."""
        problem, model, rows = fit.solution.problem, model_of(fit.solution), split.rows
        offsets = form_of(problem).offsets
        values, columns = fit.fitted[rows] + model.shift, np.zeros((offsets.count, len(rows)))
        if offsets.has_intercept:
            columns[0] = 1
        if problem.covariates is not None:
            values += problem.covariates[rows] @ model.covariate_weights
            columns[offsets.count - problem.covariates.shape[1] :] = problem.covariates[rows].T
        with np.errstate(all="ignore"):
            if isinstance(self.scoring, JointLoss):
                loss = float(split.shares @ (split.loss.value(values) + split.loss.constant))
            else:
                loss = float(split.shares @ self.scoring.value(values, self._targets[rows]))
        if not np.isfinite(loss):
            raise InputError(
                f"{self.scoring!r} is {loss} on a fold's validation rows. Give scoring a loss "
                "that is finite at every prediction, or start from a smaller C."
            )
        slopes = -split.shares * split.loss.dual(values)
        return loss, np.bincount(rows, slopes, len(fit.fitted)), columns @ slopes


def _bound(scoring: Loss, y: Array, weights: Array) -> BoundLoss:
    if isinstance(scoring, JointLoss):
        return Block.of_joint(scoring, y, weights, None).bound
    return bind(scoring, y)


def _least_squares(form: Form, gram: Gram) -> tuple[System, Candidate]:
    """The squared loss has one system at every point, and that gives the optimum too."""
    rho, zeros = form.cost.ridge, np.zeros(len(form.weights))
    assert rho is not None
    system, a = System(form, gram, zeros, zeros, rho), zeros.copy()
    a[system.terms], c = system.solve(form.blocks[0].targets[system.terms], form.offsets.prices)
    return system, Candidate(form.per_row(a), c, 2 * rho * a)


def _onto_graph(form: Form, p: Array, u: Array, unit: float) -> tuple[Array, Array]:
    """For each term, the point near (p, u) at which u = -w l'(p) for the loss of this form.

    It is where the line p - k v = constant meets the graph of v = -l', as in a proximal step, so
    it moves with a kink as well as with a straight stretch. Along the graph p - k v rises at least
    as fast as p, which brackets the root.
    """
    if form.is_coupled:  # it is smooth, so p may stay
        return p, form.weights * form.loss.dual(p)
    v = u / form.weights
    k = unit / (float(np.abs(v).max()) or 1.0)
    level = p - k * v
    new, step = p, np.abs(p - k * form.loss.dual(p) - level)
    for _ in range(_HALVINGS):
        step = step / 2
        new = new - step * np.sign(new - k * form.loss.dual(new) - level)
    return new, form.weights * (new - level) / k
