"""Certified fits of a problem without one of its rows, each from the fit on all."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from kernelopt.backends.handover import reach_goal
from kernelopt.backends.run import Goal, Run, Stop
from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.certificate import Judge
from kernelopt.form import Candidate, Form
from kernelopt.gram import Gram
from kernelopt.modelling.problem import Problem, form_of, source_of
from kernelopt.result import Result
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.progress import Progress


class Point(NamedTuple):
    """A model and its dual point, with an entry of `coef`, `dual` and `values` for every row."""

    coef: Array
    intercept: float
    offsets: Array
    dual: Array
    values: Array


def free_part(problem: Problem, intercept: float, offsets: Array) -> Array | float:
    """What the intercept and the covariates add to the training rows' decision values."""
    return intercept + (0.0 if problem.covariates is None else problem.covariates @ offsets)


class Refits:
    """Shares one Gram matrix and one check of the kernel.

    Attributes:
        whole: The fit on all rows, to the same `tol` as the others.
    """

    def __init__(self, solution: Result, gram: Gram, tol: float) -> None:
        self.problem, self.gram, self.tol = solution.problem, gram, tol
        self.source, form = source_of(self.problem), form_of(self.problem)
        self.evidence = self.source.evidence(gram, needs_psd=form.cost.radial, used=form.used_rows)
        self.gaps: list[float] = []
        self.whole = self._solve(self.problem, solution, 1.0)

    def without(self, rows: Index, progress: Progress) -> Iterator[tuple[int, Point | None]]:
        """Each row with the fit that lacks it, or None if the other rows make no valid problem."""
        problem = self.problem
        given = np.ones(self.gram.size) if problem.sample_weight is None else problem.sample_weight
        for count, row in enumerate(rows.tolist()):
            progress.update(f"{count:,} of {len(rows):,} fits")
            weights = given.copy()
            weights[row] = 0
            try:
                # A problem's weights add up to 1, so the penalty must grow as the others do.
                growth = float(given.sum()) / (float(weights.sum()) or 1.0)
                reduced = problem.replace(sample_weight=weights, lam=problem.lam * growth)
            except InputError:
                yield row, None
            else:
                yield row, self._solve(reduced, self.whole, growth)
        if self.gaps:
            warnings.warn(
                f"Not certified: {len(self.gaps):,} of the refits stalled, at relative gaps of up "
                f"to {max(self.gaps):.2g}, and tol is {self.tol:g}. Use a larger tol.",
                NotCertifiedWarning,
                stacklevel=4,
            )

    def _solve(self, problem: Problem, start: Result | Point, growth: float) -> Point:
        form, clock = form_of(problem), Clock()
        self.gram.resources.clock = clock
        judge = Judge(form, self.source, self.gram, self.tol, self.evidence)
        run = Run(judge, Goal(self.tol), clock, _start(form, start, growth))
        with suppress(Stop):
            reach_goal(problem, run, "auto")
        run.wind_up()
        assert run.best is not None
        if not run.certified:
            self.gaps.append(run.best.certificate.relative_gap)
        primal, dual = run.best.primal, form.per_row(form.weights * run.best.dual.v)
        intercept, offsets = form.published(primal.offsets)
        values = primal.fitted + free_part(problem, intercept, offsets)
        return Point(primal.coef, intercept, offsets, dual, values)


def _start(form: Form, point: Result | Point, growth: float) -> Candidate:
    coef = np.zeros(form.size)
    coef[form.used_rows] = point.coef[form.used_rows]
    offsets = form.internal(point.intercept, point.offsets)
    return Candidate(coef, offsets, growth * form.per_term(point.dual))
