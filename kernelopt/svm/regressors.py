"""The presets with one function: SVR, NuSVR and OneClassSVM."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn import svm
from sklearn.utils.validation import column_or_1d

from kernelopt import losses
from kernelopt.base.arrays import EPS, Array
from kernelopt.base.errors import InputError
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job
from kernelopt.estimators.inputs import own_errors
from kernelopt.estimators.regressor import real_targets
from kernelopt.fits import Fits
from kernelopt.losses.bound import spread
from kernelopt.solving import libsvm_scale
from kernelopt.svm.base import Preset

#: Decision values down to this many units below zero are on the boundary but for rounding.
_ROUNDING = 1e-10
#: In place of an infinite C, finite ones are tried: each this many times the last, and this many.
_C_STEP, _C_TRIES = 1e3, 12


class _Single(Preset):
    def _arguments(self, y: Any, size: int) -> dict[str, Any]:
        raise NotImplementedError

    def _jobs(self, X: Any, y: Any, sample_weight: Any) -> list[Job]:
        X, weights = self._data(X, sample_weight)
        arguments = self._arguments(y, len(weights)) | {"sample_weight": weights}
        return [Job(self._source(X, weights), None, arguments)]

    def _keep(self, job: Job, fits: Fits, lift: float = 0.0) -> None:
        scale = libsvm_scale(fits[0].problem)
        expansions = Expansions(fits, scales=scale)
        expansions.shifts += scale * lift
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
        tol: The largest violation of the optimality conditions, as in LIBSVM, and relative gap.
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

    def _solve(self, jobs: Sequence[Job]) -> Fits:
        """An infinite C has the optimum of any finite one that keeps all rows in the tube."""
        if not math.isinf(self.C):
            return super()._solve(jobs)
        source, arguments, tried = jobs[0].source, jobs[0].arguments, []
        y, weights = arguments["y"], arguments["sample_weight"]
        used = np.flatnonzero(weights)
        C = spread(y[used]) / (np.abs(source.diagonal[used]).max() or 1.0) / weights[used].min()
        for _ in range(_C_TRIES):
            C *= _C_STEP
            jobs = [dataclasses.replace(jobs[0], arguments=arguments | {"C": C})]
            fits = self._solve_quietly(jobs)
            solution = fits[0]
            tried.append(solution.predict(source.rows)[used])
            excess = np.abs(tried[-1] - y[used]).max() - self.epsilon
            slack = (np.abs(solution.dual) * weights.sum() < 0.99 * weights)[used].all()
            inside = excess <= self.tol * min(1.0, solution.unit) or (slack and solution.converged)
            if inside or 0 <= self.max_iter <= solution.steps:
                self._report(jobs, fits)
                return fits
            stuck = len(tried) > 2 and np.ptp(tried[-1] - tried[-3]) < 0.01 * np.ptp(tried[-1])
            if stuck or not solution.converged:
                break
        raise InputError(
            f"C is infinite, so every target must be within epsilon={self.epsilon:g} of the fit, "
            f"but at C={C:.1e} one is still {excess:.3g} beyond that. Use a finite C, a larger "
            "epsilon, or a more flexible kernel."
        )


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
        tol: The largest violation of the optimality conditions, as in LIBSVM, and relative gap.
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
        if math.isinf(self.C):
            raise InputError(
                "NuSVR needs a finite C, got inf: C is also the price of the tube's width. Use a "
                "large C, or SVR(C=inf) for a tube that holds every row."
            )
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
        tol: The largest violation of the optimality conditions, as in LIBSVM, and relative gap.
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
        fits = self._solve(jobs)
        self._keep(jobs[0], fits, _ROUNDING * fits[0].unit + 8 * EPS * fits[0].offsets[0])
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
