"""Novelty detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from kernelopt.base.arrays import Array
from kernelopt.batch.jobs import Job
from kernelopt.estimators.base import KernelEstimator
from kernelopt.kernels import Kernel
from kernelopt.losses import Loss, OneClass
from kernelopt.modelling.constrained import Constraints
from kernelopt.penalties import Penalty
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solution import model_of


class NoveltyDetector(OutlierMixin, KernelEstimator):
    """A certified boundary around the training rows. Rows on it count as inliers.

    Args:
        kernel: None is the Gaussian with gamma = 1 / (columns * variance of X).
        loss: `OneClass(nu)` or `EnclosingBall(nu)`, where at most a share nu of the training
            rows fall outside; None is `OneClass(0.1)`.
        penalty: None is `SquaredNorm()`, with which those two losses are defined.
        constraints: A function `g(f, X, y)` that returns constraints, as in `Problem`. Here f
            is `score_samples`, and y is None. An enclosing ball takes none.
        tol: The relative gap to reach.
        backend: As in `solve`.
        time_limit: As in `solve`.
        memory: As in `solve`.
        n_jobs: Threads for fitting and prediction; None is every core that the process may use.
        progress: As in `solve`.

    Attributes:
        solutions_: A tuple of one `Solution`.
    """

    _default_loss = OneClass(0.1)

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        loss: Loss | None = None,
        penalty: Penalty | None = None,
        constraints: Constraints | None = None,
        tol: float = 1e-6,
        backend: str = "auto",
        time_limit: float | None = None,
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.kernel, self.loss, self.penalty, self.tol = kernel, loss, penalty, tol
        self.backend, self.time_limit, self.memory = backend, time_limit, memory
        self.n_jobs, self.progress, self.constraints = n_jobs, progress, constraints

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finds the boundary; y is ignored. A `NotCertifiedWarning` says if it is not certified."""
        return self._fit(X, None, sample_weight, lambda: None)

    def predict(self, X: Any) -> Array:
        """+1 for inliers and -1 for outliers."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def decision_function(self, X: Any) -> Array:
        """`score_samples` less `offset_`, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def score_samples(self, X: Any) -> Array:
        """f(x), less k(x, x) / 2 for an enclosing ball. Higher is more typical."""
        rows, solution = self._new_rows(X), self._solutions[0]
        return solution.decision_function(rows, n_jobs=self.n_jobs) - model_of(solution).shift

    @property
    def offset_(self) -> float:
        """The lowest score of an inlier: rho, less what the solver left of the boundary's width."""
        model = model_of(self._solutions[0])
        return float(model.threshold - model.shift)

    def _jobs(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> list[Job]:
        arguments = self._arguments()
        source, weights, columns = self._data(X, sample_weight, reset=reset)
        return [Job(source, None, arguments | {"sample_weight": weights}, columns)]
