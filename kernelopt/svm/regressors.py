"""The presets with one function: SVR, NuSVR and OneClassSVM."""

from typing import Any, Self

import numpy as np
from sklearn import svm
from sklearn.utils.validation import column_or_1d

from kernelopt import losses
from kernelopt.base.arrays import Array
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job
from kernelopt.estimators.inputs import own_errors
from kernelopt.estimators.regressor import real_targets
from kernelopt.fits import Fits
from kernelopt.solving import libsvm_scale
from kernelopt.svm.base import Preset

#: Decision values down to this far below zero are on the boundary but for rounding.
_ROUNDING = 1e-10


class _Single(Preset):
    def _arguments(self, y: Any, size: int) -> dict[str, Any]:
        raise NotImplementedError

    def _jobs(self, X: Any, y: Any, sample_weight: Any) -> list[Job]:
        source, weights = self._data(X, sample_weight)
        return [Job(source, None, self._arguments(y, len(weights)) | {"sample_weight": weights})]

    def _keep(self, job: Job, fits: Fits, lift: float = 0.0) -> None:
        expansions = Expansions(fits, scales=libsvm_scale(job.problem()))
        expansions.shifts += lift
        coef = expansions.scales * expansions.coef.toarray()
        self._publish(job.source, expansions, coef, expansions.shifts.copy())
        self._n_support = np.full(2, len(expansions.support), np.int32)
        self.n_iter_ = int(fits.table.records["steps"][0])

    def _values(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return self._expansions(rows, None)[:, 0]


class _Regressor(_Single):
    C: float

    def _loss(self) -> losses.Loss:
        raise NotImplementedError

    def _arguments(self, y: Any, size: int) -> dict[str, Any]:
        targets = real_targets(self, y, size)
        with own_errors():
            return {"y": column_or_1d(targets, warn=True), "loss": self._loss(), "C": self.C}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves the problem to LIBSVM's `tol`."""
        jobs = self._jobs(X, y, sample_weight)
        self._keep(jobs[0], self._solve(jobs))
        return self

    def predict(self, X: Any) -> Array:
        """The fitted function's values."""
        return self._values(X)


class SVR(_Regressor, svm.SVR):
    """`sklearn.svm.SVR`: the epsilon-insensitive loss.

    Args:
        kernel: "rbf", "linear", "poly", "sigmoid", "precomputed" (X is the Gram matrix), or a
            function from two sets of inputs to their matrix. An indefinite kernel is fitted with a
            warning, and not certified.
        degree: The power of "poly", which is (gamma x'z + coef0)^degree.
        gamma: The factor in "rbf", "poly" and "sigmoid": a number, "scale" for 1 / (columns *
            weighted variance of X), or "auto" for 1 / columns.
        coef0: The constant in "poly" and "sigmoid".
        tol: LIBSVM's stopping rule: the largest violation of the optimality conditions.
        C: The cost of the losses against the norm of f; larger fits the rows more closely.
        epsilon: The half-width of the tube in which errors cost nothing, in the units of y.
        shrinking: Accepted for compatibility; it has no effect.
        cache_size: Megabytes. It can raise the memory budget of 2 GB, but not lower it.
        verbose: Whether to show a progress line.
        max_iter: The most SMO steps for one problem, or -1 for no limit.

    Attributes:
        certificate_: The gap that `tol` reached.
        certificates_: That certificate, in a tuple.
        support_: The support rows' indices in X.
        support_vectors_: Those rows; empty for a precomputed or callable kernel.
        n_support_: Their number, in an array.
        dual_coef_: Their coefficients, in one row.
        intercept_: The constant term.
        coef_: The weight of each column, for the linear kernel only.
        n_iter_: The SMO steps taken.
        fit_status_: 0 if `tol` was met, and 1 if not.
        shape_fit_: The shape of X.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a data frame.
    """

    def _loss(self) -> losses.Loss:
        return losses.EpsilonInsensitive(self.epsilon)


class NuSVR(_Regressor, svm.NuSVR):
    """`sklearn.svm.NuSVR`: regression with a tube whose width follows from nu.

    Args:
        nu: In (0, 1]: at least the share of rows outside the tube, and at most that of support
            rows.
        C: The cost of the losses against the norm of f; larger fits the rows more closely.
        kernel: "rbf", "linear", "poly", "sigmoid", "precomputed" (X is the Gram matrix), or a
            function from two sets of inputs to their matrix. An indefinite kernel is fitted with a
            warning, and not certified.
        degree: The power of "poly", which is (gamma x'z + coef0)^degree.
        gamma: The factor in "rbf", "poly" and "sigmoid": a number, "scale" for 1 / (columns *
            weighted variance of X), or "auto" for 1 / columns.
        coef0: The constant in "poly" and "sigmoid".
        shrinking: Accepted for compatibility; it has no effect.
        tol: LIBSVM's stopping rule: the largest violation of the optimality conditions.
        cache_size: Megabytes. It can raise the memory budget of 2 GB, but not lower it.
        verbose: Whether to show a progress line.
        max_iter: The most SMO steps for one problem, or -1 for no limit.

    Attributes:
        certificate_: The gap that `tol` reached.
        certificates_: That certificate, in a tuple.
        support_: The support rows' indices in X.
        support_vectors_: Those rows; empty for a precomputed or callable kernel.
        n_support_: Their number, in an array.
        dual_coef_: Their coefficients, in one row.
        intercept_: The constant term.
        coef_: The weight of each column, for the linear kernel only.
        n_iter_: The SMO steps taken.
        fit_status_: 0 if `tol` was met, and 1 if not.
        shape_fit_: The shape of X.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a data frame.
    """

    def _loss(self) -> losses.Loss:
        return losses.NuInsensitive(self.nu)


class OneClassSVM(_Single, svm.OneClassSVM):
    """`sklearn.svm.OneClassSVM`: novelty detection.

    Args:
        kernel: "rbf", "linear", "poly", "sigmoid", "precomputed" (X is the Gram matrix), or a
            function from two sets of inputs to their matrix. An indefinite kernel is fitted with a
            warning, and not certified.
        degree: The power of "poly", which is (gamma x'z + coef0)^degree.
        gamma: The factor in "rbf", "poly" and "sigmoid": a number, "scale" for 1 / (columns *
            weighted variance of X), or "auto" for 1 / columns.
        coef0: The constant in "poly" and "sigmoid".
        tol: LIBSVM's stopping rule: the largest violation of the optimality conditions.
        nu: In (0, 1]: at least the share of outliers, and at most that of support rows.
        shrinking: Accepted for compatibility; it has no effect.
        cache_size: Megabytes. It can raise the memory budget of 2 GB, but not lower it.
        verbose: Whether to show a progress line.
        max_iter: The most SMO steps for one problem, or -1 for no limit.

    Attributes:
        certificate_: The gap that `tol` reached.
        certificates_: That certificate, in a tuple.
        support_: The support rows' indices in X.
        support_vectors_: Those rows; empty for a precomputed or callable kernel.
        n_support_: Their number, in an array.
        dual_coef_: Their coefficients, in one row.
        intercept_: The constant term.
        coef_: The weight of each column, for the linear kernel only.
        n_iter_: The SMO steps taken.
        fit_status_: 0 if `tol` was met, and 1 if not.
        shape_fit_: The shape of X.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a data frame.
        offset_: What `decision_function` subtracts from `score_samples`.
    """

    def _arguments(self, y: Any, size: int) -> dict[str, Any]:
        return {"loss": losses.OneClass(self.nu)}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solves the problem to LIBSVM's `tol`; y is ignored."""
        jobs = self._jobs(X, y, sample_weight)
        self._keep(jobs[0], self._solve(jobs), _ROUNDING)
        self.offset_ = -self.intercept_
        return self

    def score_samples(self, X: Any) -> Array:
        """The decision values before `offset_` is subtracted."""
        return self._values(X) + self.offset_

    def decision_function(self, X: Any) -> Array:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """+1 for inliers and -1 for outliers."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
