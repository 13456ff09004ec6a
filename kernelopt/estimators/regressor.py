"""Regression on one output or several."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from kernelopt.base.arrays import Array, as_floats, frozen
from kernelopt.base.errors import InputError
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job
from kernelopt.batch.separate import Functions
from kernelopt.estimators.base import KernelEstimator
from kernelopt.estimators.inputs import require_length, require_targets
from kernelopt.estimators.linear import linear_terms
from kernelopt.gram import GramSource
from kernelopt.kernels import Kernel
from kernelopt.losses import Loss, Poisson, Squared
from kernelopt.modelling.constrained import Constraints
from kernelopt.penalties import Penalty
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solution import model_of


class KernelRegressor(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """A certified regressor with any kernel, loss and penalty. Each column of y is an output.

    Args:
        kernel: None is the Gaussian with gamma = 1 / (columns * variance of X).
        loss: A regression loss; None is `Squared()`.
        penalty: None is `SquaredNorm()`.
        lam: The penalty's weight.
        C: LIBSVM's way to give it. With neither, C is 1.
        fit_intercept: Whether b is free or 0.
        constraints: A function `g(f, X, y)` that returns constraints, as in `Problem`. Each
            output calls it with its own column of y. Under `Poisson`, f is the log of the mean.
        tol: The relative gap to reach for each output.
        backend: As in `solve`.
        time_limit: Seconds for all the outputs together.
        memory: As in `solve`, for all the outputs together.
        n_jobs: Threads for fitting and prediction; None is every core that the process may use.
        progress: As in `solve`.

    Attributes:
        solutions_: A `Solution` for each output.
    """

    _stored = (*KernelEstimator._stored, "_flat")
    _default_loss = Squared()

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        loss: Loss | None = None,
        penalty: Penalty | None = None,
        lam: float | None = None,
        C: float | None = None,
        fit_intercept: bool = True,
        constraints: Constraints | None = None,
        tol: float = 1e-6,
        backend: str = "auto",
        time_limit: float | None = None,
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.kernel, self.loss, self.penalty, self.lam, self.C = kernel, loss, penalty, lam, C
        self.fit_intercept, self.tol, self.backend = fit_intercept, tol, backend
        self.time_limit, self.memory, self.n_jobs = time_limit, memory, n_jobs
        self.progress, self.constraints = progress, constraints

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves for every output. A `NotCertifiedWarning` says if any is not certified."""
        return self._fit(X, y, sample_weight, lambda: self._expansions)

    def predict(self, X: Any) -> Array:
        """Predictions on the scale of y, and in its shape."""
        rows = self._new_rows(X)
        values = self._expansions(rows, self.n_jobs, memory=self.memory)
        columns = list(map(model_of(self._solutions[0]).predict, values.T))
        return columns[0] if self._flat else np.column_stack(columns)

    @property
    def coef_(self) -> Array:
        """For `Linear()` only: each column's weight; a row for each output if y had columns."""
        weights = linear_terms(self)[0]
        return weights[0] if self._flat else weights

    @property
    def intercept_(self) -> Array | float:
        """The constant beside `coef_`; an array if y had columns."""
        intercepts = linear_terms(self)[1]
        return float(intercepts[0]) if self._flat else intercepts

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.loss, Poisson)
        return tags

    def _jobs(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> list[Job]:
        arguments = self._arguments()
        source, weights, columns = self._data(X, sample_weight, reset=reset)
        targets = real_targets(self, y, len(weights))
        if reset:
            self._flat = targets.ndim == 1
        return output_jobs(source, targets, arguments | {"sample_weight": frozen(weights)}, columns)

    @cached_property
    def _expansions(self) -> Expansions | Functions:
        return Functions(self._solutions) if self._is_separate else Expansions(self._fits)


def real_targets(estimator: Any, y: Any, size: int) -> Array:
    """A vector, or a matrix with a column for each output."""
    require_targets(estimator, y)
    targets = as_floats(y, "y")
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise InputError(
            f"y has shape {targets.shape}. Give one value a row, or a column for each output."
        )
    require_length(targets, size)
    return targets


def output_jobs(
    source: GramSource, y: Array, arguments: dict[str, Any], columns: tuple[str, ...] | None = None
) -> list[Job]:
    outputs = y.reshape(len(y), -1).T.copy()
    several = len(outputs) > 1
    return [
        Job(source, None, arguments | {"y": each}, columns, f"output {j}" if several else "")
        for j, each in enumerate(outputs)
    ]
