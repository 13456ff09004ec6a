"""What a solve returns."""

import os
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.errors import InputError
from kernelopt.certificate import Certificate, Verdict
from kernelopt.certificate.report import format_table
from kernelopt.kernels.base import traits
from kernelopt.losses import EnclosingBall, Loss
from kernelopt.model import Expansion, Model
from kernelopt.modelling.problem import Problem, columns_of, form_of, source_of
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas

#: In units of the machine epsilon, for kernels whose distances are expanded into inner products.
_NOISE = 2048


class Status(StrEnum):
    """How a solve ended. It is "optimal" exactly when the certificate says so."""

    OPTIMAL = "optimal"
    STALLED = "stalled"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"


class Step(NamedTuple):
    """The objectives after `time` seconds: `proved` by a certificate, or a solver's estimates."""

    time: float
    primal_objective: float
    dual_objective: float
    proved: bool


class MarginRows(NamedTuple):
    """Indices of the training rows by their margin y p: above, at and below its edge."""

    outside: Index
    on: Index
    inside: Index


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A model, and the certificate that says how good it is.

    Attributes:
        coef: a, one for each row of X.
        intercept: b.
        offsets: The other free terms, as named by `problem.offset_names`: rho or the tube's
            width, and then the covariates' weights.
        dual: u, one for each row of X.
        support: The indices of the rows whose coefficient is not zero.
        status: "optimal" exactly when `certificate.certified`.
        message: For any other status, the cause and what to try.
        backend: The backend that found it.
        time: Seconds that the solve took.
        history: The objectives as the solve went on.
        problem: What was solved. After `load` it has the parts and settings, but no data.
    """

    coef: Array
    intercept: float
    offsets: Array
    dual: Array
    support: Index
    status: Status
    message: str
    backend: str
    certificate: Certificate
    time: float
    history: tuple[Step, ...]
    problem: Problem
    _model: Model

    def decision_function(
        self, X: Any, *, covariates: Any = None, n_jobs: int | None = None, client: Any = None
    ) -> Array:
        """b + f(x), plus the covariates' term.

        For a novelty model it is positive inside the region: f(x) - rho, and for an enclosing
        ball half of R^2 minus the squared distance from the centre. A Dask `client` shares the
        rows of X among its workers.
        """
        with Resources(n_jobs=n_jobs, client=client) as resources, single_threaded_blas():
            return self._model.decision_function(X, covariates, resources)

    def predict(
        self, X: Any, *, covariates: Any = None, n_jobs: int | None = None, client: Any = None
    ) -> Array:
        """Predictions on the scale of y: labels, values, or +1 for inliers and -1 for outliers."""
        values = self.decision_function(X, covariates=covariates, n_jobs=n_jobs, client=client)
        return self._model.predict(values)

    def weight_vector(self) -> Array:
        """The w of f(x) = w'x, for the linear kernel, or in another's finite features."""
        return self._model.expansion.weight_vector()

    def margin_rows(self, *, tol: float = 1e-3) -> MarginRows:
        """For a margin loss, the rows outside, on and inside the margin.

        The margin's edge is y p = 1, or rho for nu-SVC, and a row within `tol` times that is on
        it. Misclassified rows are inside. Rows of zero weight are left out.
        """
        problem = self.problem
        if problem.classes is None:
            raise InputError(f"Only a classification loss has a margin, not {problem.loss!r}.")
        edge = self.offsets[0] if problem.offset_names[:1] == ("rho",) else 1.0
        signs = np.where(problem.y == problem.classes[1], 1.0, -1.0)
        rows = form_of(problem).used_rows
        excess = (signs * self.decision_function(problem.X, covariates=problem.covariates) - edge)[
            rows
        ]
        on = np.abs(excess) <= tol * abs(edge)
        return MarginRows(rows[~on & (excess > 0)], rows[on], rows[~on & (excess < 0)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which `kernelopt.load` reads. A failed save leaves the old file whole.

        Of the training data it holds the support rows and a fingerprint.
        """
        from kernelopt.storage.models import save

        save(self, path)

    def verify(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        covariates: Any = None,
        tol: float = 1e-6,
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
    ) -> Certificate:
        """A new certificate from the training data. The stored one, and its `tol`, play no part.

        The arguments are those that `Problem` and `solve` take.

        Raises:
            KerneloptError: If this is not the training data, or the model's support rows, labels
                or fitted kernel do not follow from it.
        """
        from kernelopt.storage import verifying

        problem = verifying.rebuild(self, X, y, sample_weight, covariates)
        with Resources(memory, n_jobs) as resources:
            return verifying.verify(self, problem, tol, resources, {})

    def __repr__(self) -> str:
        rows = [
            ("status", self.status.value),
            ("backend", self.backend),
            *self.certificate._table(),
            ("support", f"{len(self.support):,} of {len(self.coef):,} rows"),
            ("time", f"{self.time:.3g} s"),
        ]
        return format_table("Solution", rows + [("note", self.message)] * bool(self.message))


def model_of(solution: Solution) -> Model:
    """Its fitted function: all that prediction needs."""
    return solution._model


def assemble(problem: Problem, verdict: Verdict, **account: Any) -> Solution:
    """The solution for a verdict; `account` is its status, message, backend, time and history."""
    form, coef = form_of(problem), verdict.primal.coef.copy()
    intercept, offsets = form.published(verdict.primal.offsets)
    dual, support = form.per_row(form.weights * verdict.dual.v), np.flatnonzero(coef)
    kernel = source_of(problem).fitted
    rows = problem.X[support[:0] if traits(kernel).pairwise else support]
    expansion = Expansion(kernel, rows, support, coef[support], columns_of(problem))
    covariates = 0 if problem.covariates is None else problem.covariates.shape[1]
    threshold = _inlier_threshold(problem, verdict) if problem.loss.task == "novelty" else 0.0
    model = make_model(
        expansion, problem.loss, problem.classes, intercept, offsets, covariates, threshold,
        _own(problem),
    )  # fmt: skip
    for array in (coef, offsets, dual, support):
        array.flags.writeable = False
    return Solution(
        coef, intercept, offsets, dual, support, certificate=verdict.certificate, problem=problem,
        _model=model, **account,
    )  # fmt: skip


def make_model(
    expansion: Expansion,
    loss: Loss,
    classes: Array | None,
    intercept: float,
    offsets: Array,
    covariate_count: int,
    threshold: float,
    self_similarity: float | None,
) -> Model:
    weights = offsets[len(offsets) - covariate_count :]
    if loss.task == "novelty":
        labels = np.array([-1, 1])
        return Model(expansion, -offsets[0], weights, labels, threshold, None, self_similarity)
    return Model(expansion, intercept, weights, classes, link=loss.predict)


def _inlier_threshold(problem: Problem, verdict: Verdict) -> float:
    """Just below zero, so that rows on the boundary are inliers however the solver left them.

    A term whose multiplier is below its bound is on or inside the boundary at the optimum.
    """
    primal = verdict.primal
    depth = np.max(primal.losses[verdict.dual.v < 1 - 1e-6], initial=0)
    if not verdict.certificate.certified:
        depth = 0.0
    return -float(depth + prediction_noise(problem, verdict)) - 1e-300


def prediction_noise(problem: Problem, verdict: Verdict) -> float:
    """Well above what rounding does to a decision value on the training rows."""
    primal, source = verdict.primal, source_of(problem)
    if traits(source.fitted).explicit or traits(source.fitted).feature_map:
        return 64 * EPS * float(
            np.abs(primal.fitted).max() + np.abs(primal.offsets).max(initial=0)
        ) + (8 * float(primal.product.error.max()))
    lengths = np.sqrt(np.abs(source.diagonal))
    size = lengths.max() * np.linalg.norm(primal.coef * lengths)
    return EPS * float(_NOISE * size + 8 * np.abs(primal.offsets).max(initial=0))


def _own(problem: Problem) -> float | None:
    """`Model.self_similarity`."""
    if not isinstance(problem.loss, EnclosingBall):
        return None
    diagonal = source_of(problem).diagonal
    constant = np.ptp(diagonal) <= 64 * EPS * diagonal.max()
    return float(diagonal.min()) if constant and traits(problem.kernel).pairwise else np.nan
