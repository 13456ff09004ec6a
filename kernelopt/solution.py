"""What a solve returns, and what users can do with it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from kernelopt.base import markup
from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.base.parts import is_plain, summands
from kernelopt.certificate import Certificate, Verdict
from kernelopt.certificate.report import format_table
from kernelopt.fitted import Values, values_of
from kernelopt.losses import Logistic
from kernelopt.model import fitted_model
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import Problem, form_of, layout_of, targets_of, uses_lam
from kernelopt.result import (
    Result,
    Status,
    Step,
    kernel_weights_of,
    margin_edge,
    model_of,
    values_in,
)
from kernelopt.runtime.progress import Progress
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas

if TYPE_CHECKING:
    from kernelopt.sensitivity.leaving_out import LeavingOut, LeftOut

__all__ = ["MarginRows", "Solution", "Status", "Step", "assemble", "load", "model_of"]


class MarginRows(NamedTuple):
    """Indices of the training rows by their margin y p: above, at and below its edge."""

    outside: Index
    on: Index
    inside: Index


class _NoProbabilities(InputError, AttributeError):
    """It makes `hasattr` false, which is how programs ask whether a model has probabilities."""


class _IfLogistic:
    """A method that a solution has only if its decision values are log-odds."""

    def __init__(self, method: Callable[..., Array]) -> None:
        self.method = method

    def __get__(self, solution: Result | None, _: type | None = None) -> Callable[..., Array]:
        if solution is None:
            return self.method
        if solution._model is None:
            raise _NoProbabilities(
                "The solution of a Minimize has no single prediction. If f gives log-odds, the "
                "probability is scipy.special.expit(solution[f](X)); under Multinomial, take "
                "scipy.special.softmax of the functions' values."
            )
        loss = solution.problem.loss
        if not all(is_plain(term, Logistic) for _, term in summands(loss).terms):
            raise _NoProbabilities(
                f"Only under the logistic loss are decision values log-odds, not under {loss!r}. "
                "Use losses.Logistic(), or estimators.KernelClassifier, whose `calibration` gives "
                "probabilities for any classification loss."
            )
        return MethodType(self.method, solution)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Result):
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

    With constraints, `coef` and `dual` go on for each further input or derivative that those name.
    For a `Minimize` they hold one function after another; read it by indexing instead.
    """

    def __getitem__(self, key: Any) -> Any:
        """What it says of a part of its problem, or of the part with this name.

        A `Function` gives a callable, with `derivative`, `norm()` and `intercept`. A `Variable` or
        an expression gives its value. A constraint gives its multipliers, which are at least 0
        for an inequality, and for a == b are those of a - b.
        """
        return values_in(self)[key]

    __iter__ = None  # indexing does not make it a sequence

    def decision_function(
        self, X: Any, *, covariates: Any = None, n_jobs: int | None = None, client: Any = None
    ) -> Array:
        """b + f(x), plus the covariates' term.

        For a novelty model it is positive inside the region: f(x) - rho, and for an enclosing
        ball half of R^2 minus the squared distance from the centre. A Dask `client` shares the
        rows of X among its workers.
        """
        with Resources(n_jobs=n_jobs, client=client) as resources, single_threaded_blas():
            return model_of(self).decision_function(X, covariates, resources)

    def predict(
        self, X: Any, *, covariates: Any = None, n_jobs: int | None = None, client: Any = None
    ) -> Array:
        """Predictions on the scale of y: labels, values, or +1 for inliers and -1 for outliers."""
        values = self.decision_function(X, covariates=covariates, n_jobs=n_jobs, client=client)
        return model_of(self).predict(values)

    @_IfLogistic
    def predict_proba(
        self, X: Any, *, covariates: Any = None, n_jobs: int | None = None, client: Any = None
    ) -> Array:
        """For the logistic loss, the probability of each of the sorted `problem.classes`."""
        values = self.decision_function(X, covariates=covariates, n_jobs=n_jobs, client=client)
        return special.expit(np.column_stack([-values, values]))

    def leave_one_out(
        self,
        *,
        exact: bool = False,
        tol: float = 1e-8,
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "LeftOut":
        """Each training row's decision value if its weight were 0, with lam and the others' kept.

        It takes one factorisation. That is exact for the squared loss, and otherwise it is one
        Newton step from the optimum: close for a smooth loss, and rough for one with kinks.

        Args:
            exact: Whether to refit each row for which the step is not known to be exact.
            tol: The relative gap to which refits are certified.
            memory: As in `solve`.
            n_jobs: As in `solve`.
            progress: As in `solve`.

        Returns:
            An object with the `values`, a mask of the rows for which they are `exact`, and the
            number of `refits`. NumPy takes it as its `values`.
        """
        with self._leaving_out(exact, tol, memory, n_jobs, progress) as work:
            return work.own_values()

    def influence(
        self,
        X: Any,
        *,
        covariates: Any = None,
        exact: bool = False,
        tol: float = 1e-8,
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "LeftOut":
        """Each training row's effect on the decision values at X. It works as `leave_one_out` does.

        `values[j, i]` is the decision value at row j of X, less that without training row i.
        """
        with self._leaving_out(exact, tol, memory, n_jobs, progress) as work:
            return work.effects(X, covariates)

    @contextmanager
    def _leaving_out(
        self, exact: bool, tol: float, memory: int | str, n_jobs: int | None, progress: bool | None
    ) -> Iterator["LeavingOut"]:
        from kernelopt.sensitivity.leaving_out import LeavingOut

        with (
            Resources(memory, n_jobs) as resources,
            Progress(progress) as line,
            single_threaded_blas(),
        ):
            yield LeavingOut(self, exact, tol, resources, line)

    @property
    def kernel_weights(self) -> Array:
        """For a `Learned` kernel, the weight of each of its parts. They have unit p-norm."""
        if (weights := kernel_weights_of(self)) is None:
            raise AttributeError(
                "Only the solution of a Problem with kernels.Learned has kernel_weights. For the "
                "size of a function, use solution[f].norm()."
            )
        return weights

    def weight_vector(self) -> Array:
        """The w of f(x) = w'x, for the linear kernel, or in another's finite features."""
        return model_of(self).expansion.weight_vector()

    def margin_rows(self, *, tol: float = 1e-3) -> MarginRows:
        """For a margin loss, the rows outside, on and inside the margin.

        The margin's edge is y p = 1, or rho for nu-SVC, and a row within `tol` times that is on
        it. Misclassified rows are inside. Rows of zero weight are left out.
        """
        problem, _ = self.problem, model_of(self)
        if problem.classes is None:
            raise InputError(f"Only a classification loss has a margin, not {problem.loss!r}.")
        edge = margin_edge(self)
        size, weights = problem.X.shape[0], problem.sample_weight
        rows = np.arange(size) if weights is None else np.flatnonzero(weights)
        values = self.decision_function(problem.X, covariates=problem.covariates)
        excess = (targets_of(problem) * values - edge)[rows]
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

        The arguments are those that `Problem` and `solve` take. A `Problem`'s constraints are
        stated again on this data. For a `Minimize`, use `certify(problem, solution)`.

        Raises:
            KerneloptError: If this is not the training data, or the model's support rows, labels
                or fitted kernel do not follow from it.
        """
        from kernelopt import verifying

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
        if self.message:
            rows.append(("note", self.message))
        return format_table("Solution", rows)

    def _repr_html_(self) -> str:
        proof, problem = dict(self.certificate._table()), self.problem
        rows = [("status", self.status.value)]
        rows += [(name, proof[name]) for name in ("primal objective", "relative gap")]
        if self._model is not None:
            rows += [("kernel", repr(problem.kernel)), ("loss", repr(problem.loss))]
            rows.append(("penalty", repr(problem.penalty)))
            if uses_lam(problem.loss, problem.penalty):
                rows.append(("lam", f"{problem.lam:.4g}, or C = {problem.C:.4g}"))
        else:
            rows += _named_rows(values_in(self))
        rows.append(("support", f"{len(self.support):,} of {len(self.coef):,} rows"))
        rows.append(("time", f"{self.time:.3g} s, by {self.backend}"))
        rows += [("assumes", assumption) for assumption in self.certificate.assumptions]
        return markup.facts("Solution", rows + [("note", self.message)] * bool(self.message))


def _named_rows(values: Values) -> list[tuple[str, str]]:
    """The first few functions and variables, in short."""
    rows = [(name, repr(function)) for name, function in values.functions.items()]
    for name, value in values.variables.items():
        rows.append((name, np.array2string(np.asarray(value), precision=4, threshold=6)))
    more = len(rows) - markup.SHOWN_ROWS
    return rows[: markup.SHOWN_ROWS] + [("…", f"and {more:,} more")] * (more > 0)


def assemble(problem: Problem | Minimize, verdict: Verdict, **account: Any) -> Solution:
    """The solution for a verdict; `account` is its status, message, backend, time and history."""
    form, coef, layout = form_of(problem), verdict.primal.coef.copy(), layout_of(problem)
    intercept, offsets = form.published(verdict.primal.offsets)
    terms, support = form.weights * verdict.dual.v, np.flatnonzero(coef)
    dual = form.per_row(terms)
    kept = terms if layout or len(terms) != len(form.used_rows) else None
    model = fitted_model(problem, verdict) if isinstance(problem, Problem) else None
    for array in (coef, offsets, dual, support):
        array.flags.writeable = False
    return Solution(
        coef, intercept, offsets, dual, support, certificate=verdict.certificate,
        problem=cast(Problem, problem), _model=model, _term_dual=kept,
        _values=None if layout is None else values_of(layout, verdict), **account,
    )  # fmt: skip


def load(path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None) -> Any:
    """Reads the solution or the estimator that `save` or `kernelopt fit` wrote. It runs no code.

    The result predicts exactly as the original did. Its certificate is the stored one; its
    `verify` method computes a new one from the training data.

    Args:
        path: The model file.
        functions: Your own code, which a file never holds: each function under its name, and
            each object of your own kernel, loss or penalty class under the class's name.
            Prediction needs the kernel's, and `verify` needs them all, the constraints' too.

    Raises:
        KerneloptError: If the file is damaged, foreign or too new, or its kernel needs a function
            that was not passed, or one that was passed gives other values than the saved ones.
            The message gives that function's name.
    """
    from kernelopt.storage.models import read

    return read(path, Solution, functions)[0]
