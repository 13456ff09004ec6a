"""`Solution.leave_one_out` and `Solution.influence`: by a Newton step, or by refits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.validation import number
from kernelopt.certificate.report import format_table
from kernelopt.gram.storing import stored_if_cheaper
from kernelopt.kernels import Learned
from kernelopt.kernels.base import require_finite
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.problem import Problem, form_of, source_of
from kernelopt.result import Result, Status, model_of
from kernelopt.runtime.progress import Progress
from kernelopt.runtime.resources import Resources
from kernelopt.sensitivity.factors import require_entries
from kernelopt.sensitivity.refits import Point, Refits
from kernelopt.sensitivity.step import NewtonStep, is_quadratic

#: Rows for which no Newton step exists are refitted unasked, if there are at most so many.
_FEW_REFITS = 20
_BY_TUNE = "tuning.tune(problem, grid, cv=LeaveOneOut()) scores a fit for each row."


@dataclass(frozen=True, eq=False, repr=False)
class LeftOut:
    """Numbers that come from leaving each training row out. NumPy takes it as its `values`.

    Attributes:
        values: Their last axis is the training rows. They are NaN for a row without which there
            is no valid problem, such as the only one of its class.
        exact: For each training row, whether its values are exact and not approximate.
        refits: How many rows were refitted.
    """

    values: Array
    exact: Array
    refits: int

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        size, exact = len(self.exact), int(self.exact.sum())
        rows = [
            ("values", np.array2string(self.values, 999, 4, threshold=6).replace("\n", "")),
            ("exact", f"{exact:,} of {size:,} rows, {self.refits:,} by refits"),
        ]
        if exact < size:
            rows.append(("approximate", f"{size - exact:,} rows; exact=True refits them"))
        return format_table("Left out", rows)


class LeavingOut:
    """Checks a solution and the options, before any work."""

    def __init__(
        self, solution: Result, exact: bool, tol: float, resources: Resources, progress: Progress
    ) -> None:
        self.problem = _checked(solution, exact)
        self.solution, self.resources, self.progress = solution, resources, progress
        self.exact, self.tol = exact, number("tol", tol, above=0, below=1)
        self.form, self.model = form_of(self.problem), model_of(solution)

    def own_values(self) -> LeftOut:
        """Each row's decision value by the fit without it."""
        self.gram = source_of(self.problem).gram(self.resources)
        values, step, refits, rows = self._plan()
        if step is not None:
            values[self.form.rows] = step.corrected() + self.form.origin
        if refits is not None:
            for row, point in refits.without(rows, self.progress):
                values[row] = np.nan if point is None else point.values[row]
        return self._result(values, step, rows)

    def effects(self, X: Any, covariates: Any) -> LeftOut:
        """The decision values at X, less those by the fit without each row."""
        source, inputs = source_of(self.problem), self.model.expansion.prepare(X)
        count, size = inputs.shape[0], self.form.size
        extra = self.model.checked_covariates(covariates, count)
        if count == 0:
            raise InputError(
                "X has no rows. Give the inputs whose predictions are to be explained."
            )
        self.gram = source.gram(self.resources)
        what = f"The influence of {size:,} rows on {count:,} predictions"
        require_entries(what, 5 * count * size, self.gram, "Pass fewer rows of X at a time.")
        self.gram.held += 40 * count * size
        _, step, refits, rows = self._plan()
        new, effects = self.gram.strip_of(source.fitted.encode(inputs)), np.zeros((size, count))
        if step is not None:
            ones = np.ones((int(self.form.offsets.has_intercept), count))
            with np.errstate(over="ignore", invalid="ignore"):
                effects[self.form.rows] = step.effects(new, np.vstack([ones, extra.T]))
            effects[rows] = 0
            require_finite(source.kernel, effects)

        def predictions(point: Point) -> Array:
            support = np.flatnonzero(point.coef)
            fitted = new.product(support, point.coef[support]) if len(support) else 0.0
            return fitted + point.intercept + extra @ point.offsets

        if refits is not None:
            whole = predictions(refits.whole)
            for row, point in refits.without(rows, self.progress):
                effects[row] = np.nan if point is None else whole - predictions(point)
        return self._result(effects.T, step, rows)

    def _plan(self) -> tuple[Array, NewtonStep | None, Refits | None, Index]:
        """The training rows' decision values, the step if one is taken, and the rows to refit."""
        form, problem, solution = self.form, self.problem, self.solution
        if self.exact and not is_quadratic(form):
            refits = self._refits(len(solution.support))
            # With u = 0 and a = 0 at a row, the optimality conditions hold without it too.
            whole = refits.whole
            needed = whole.dual != 0 if form.cost.radial else (whole.dual != 0) | (whole.coef != 0)
            return whole.values.copy(), None, refits, np.flatnonzero(needed)
        values = self.model.decision_function(problem.X, problem.covariates, self.resources)
        dual = form.per_term(solution.dual)
        step = NewtonStep(form, self.gram, dual, values[form.rows] - form.origin)
        rows = form.rows[~step.exact if self.exact else np.isnan(step.left_out)]
        if len(rows) > _FEW_REFITS and not self.exact:
            raise InputError(
                f"There is no approximation for {len(rows):,} rows, as too few rows are on a kink "
                "or a curved part of the loss to determine the intercept and the covariates' "
                "weights. Pass exact=True, or use a larger C (a smaller lam)."
            )
        return values, step, self._refits(len(rows)) if len(rows) else None, rows

    def _refits(self, count: int) -> Refits:
        return Refits(self.solution, stored_if_cheaper(self.gram, count), self.tol)

    def _result(self, values: Array, step: NewtonStep | None, refitted: Index) -> LeftOut:
        exact = np.ones(self.form.size, bool)
        if step is not None:
            exact[self.form.rows] = step.exact
        exact[refitted] = True
        return LeftOut(values, exact, len(refitted))


def _checked(solution: Result, exact: bool) -> Problem:
    """Its problem, if rows can be left out of that."""
    problem = solution.problem
    if not isinstance(exact, bool | np.bool_):
        raise InputError(f"exact must be True or False, got {exact!r}.")
    if solution._model is None:
        raise InputError(
            "A Minimize has no one set of rows to leave out. Build and solve it without each row "
            "in a loop, with warm_start."
        )
    if not isinstance(problem, Problem):
        raise InputError(
            "A loaded solution has no training data, which leaving rows out needs. Build the "
            "Problem again, and use solve(problem, warm_start=solution), which is quick."
        )
    if problem.constraints is not None:
        raise InputError(
            "The constraints are stated on the training rows, and so may change when one is left "
            f"out. {_BY_TUNE}"
        )
    if isinstance(problem.kernel, Learned):
        raise InputError(f"A Learned kernel's weights change when a row is left out. {_BY_TUNE}")
    if isinstance(problem.loss, OffsetModel):
        raise InputError(
            f"In {problem.loss!r}, nu is a share of all the rows' weight, so it cannot stay fixed "
            f"with lam when one is left out. Use Hinge or EpsilonInsensitive; or {_BY_TUNE}"
        )
    if form_of(problem).is_coupled:
        raise InputError(
            f"Under {problem.loss!r} each row is in the other rows' losses too, so no one step "
            f"leaves it out. Solve with its sample_weight at 0, and warm_start; or {_BY_TUNE}"
        )
    if solution.status != Status.OPTIMAL:
        raise InputError(
            f"Leaving rows out starts from an optimum, but the status is '{solution.status}'. "
            "Solve again with warm_start=solution, and more time or a larger tol."
        )
    if form_of(problem).cost.ridge is None and not exact:
        raise InputError(
            f"The approximation is for the squared norm, but the penalty is {problem.penalty!r}. "
            "Pass exact=True, which refits."
        )
    return problem
