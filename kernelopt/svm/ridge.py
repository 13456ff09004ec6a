"""Kernel ridge regression."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.validation import check_is_fitted

from kernelopt import kernels, losses
from kernelopt.base.arrays import Array, as_floats
from kernelopt.base.errors import InputError, NotCertifiedWarning, NotPSDError
from kernelopt.batch import Pool
from kernelopt.batch.batches import solve_jobs
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job
from kernelopt.estimators.base import warn_unless_certified
from kernelopt.estimators.compacting import on_support_alone
from kernelopt.estimators.inputs import checked_inputs, own_errors, weights_of
from kernelopt.estimators.regressor import output_jobs, real_targets
from kernelopt.runtime.progress import Show
from kernelopt.solving import Goal
from kernelopt.svm.base import Certified, named_kernel, source_of

#: Users expect a direct solver's digits.
_GOAL = Goal(1e-6, aim=1e-14, disposable=True)


class KernelRidge(Certified, kernel_ridge.KernelRidge):
    """`sklearn.kernel_ridge.KernelRidge`, with no need to hold the Gram matrix.

    Args:
        alpha: The weight of |f|^2 against the sum of squared errors: a number, or one for each
            output.
        kernel: A name that `sklearn.metrics.pairwise_kernels` knows, "precomputed" (X is the Gram
            matrix), or a function of two rows.
        gamma: The factor of the kernels that have one; None is the kernel's default, usually 1 /
            columns.
        degree: The power of the polynomial kernel.
        coef0: The constant in the polynomial and sigmoid kernels.
        kernel_params: Keyword arguments for a kernel that is a function.

    Attributes:
        certificate_: The certificate over all outputs. It is None if alpha is 0 or the kernel is
            indefinite, when scikit-learn solves the linear system and a warning says so.
        certificates_: One for each output.
        dual_coef_: Each training row's coefficient, in the shape of y.
        X_fit_: The training inputs.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a data frame.
    """

    def _jobs(self, X: Any, y: Any, sample_weight: Any) -> list[Job]:
        with own_errors():
            self._validate_params()
        self.X_fit_ = X = checked_inputs(self, None, X, reset=True)
        weights, targets = weights_of(sample_weight, X.shape[0]), real_targets(self, y, X.shape[0])
        self._flat, kernel = targets.ndim == 1, self._own_kernel()
        source = source_of(kernel or kernels.Precomputed(), X if kernel else self._against_fit(X))
        arguments = {"loss": losses.Squared(), "sample_weight": weights, "fit_intercept": False}
        jobs, alphas = (
            output_jobs(source, targets, arguments),
            as_floats(self.alpha, "alpha").ravel(),
        )
        if len(alphas) not in (1, len(jobs)) or (alphas < 0).any():
            raise InputError(
                f"alpha must be one number of at least 0, or one for each of the {len(jobs)} "
                f"outputs, got {self.alpha!r}."
            )
        lams = np.broadcast_to(alphas / weights.sum(), len(jobs)).tolist()
        return [
            dataclasses.replace(job, arguments=job.arguments | {"lam": lam})
            for job, lam in zip(jobs, lams, strict=True)
        ]

    def _own_kernel(self) -> kernels.Kernel | None:
        """None where scikit-learn must supply the values."""
        name = "poly" if self.kernel == "polynomial" else self.kernel
        gamma = 1 / self.X_fit_.shape[1] if self.gamma is None else self.gamma
        if name == "laplacian" and gamma > 0:
            return kernels.Laplace(gamma, metric="l1")
        whole_power = name == "poly" and float(self.degree).is_integer()
        if whole_power or name in ("linear", "rbf", "sigmoid", "precomputed"):
            return named_kernel(name, gamma, int(self.degree), self.coef0)
        return None

    def _against_fit(self, X: Any) -> Array:
        options = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        if callable(self.kernel):
            options = self.kernel_params or {}
        elif self.kernel == "chi2" and self.gamma is None:
            del options["gamma"]
        others = None if X is self.X_fit_ else self.X_fit_
        with own_errors():
            return pairwise_kernels(X, others, self.kernel, filter_params=True, **options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves for every output; those with the same alpha may share a factorisation."""
        jobs = self._jobs(X, y, sample_weight)
        if np.min(self.alpha) == 0:
            return self._fit_unproved(X, y, sample_weight, "alpha is 0")
        try:
            with Pool(progress=Show.NOTICE_ONLY) as pool:
                fits = solve_jobs(jobs, pool, _GOAL)
        except NotPSDError:
            return self._fit_unproved(X, y, sample_weight, "the kernel is indefinite on these rows")
        pool.raise_if_interrupted()
        self._expansions: Expansions | None = Expansions(fits)
        coef = fits.table.coef.reshape(len(jobs), -1).T.copy()
        self.dual_coef_ = coef[:, 0] if self._flat else coef
        self._keep_certificates(fits)
        warn_unless_certified(jobs, fits, stacklevel=3)
        return self

    def _fit_unproved(self, X: Any, y: Any, sample_weight: Any, cause: str) -> Self:
        warnings.warn(
            f"Nothing can be certified, as {cause}; scikit-learn solves the linear system instead. "
            "For a proof use a PSD kernel and an alpha above 0.",
            NotCertifiedWarning,
            3,
        )
        self._expansions, self.certificate_, self.certificates_ = None, None, ()
        return super().fit(X, y, sample_weight)

    def _compact(self) -> None:
        """Every row that has weight is a support row, unless all the targets are zero."""
        super()._compact()
        if self._expansions is None:
            return
        support = self._expansions.support
        if self.kernel == "precomputed":
            self.X_fit_ = self.X_fit_[:0].copy()
        elif 0 < len(support) < len(self.dual_coef_):
            self.X_fit_, self.dual_coef_ = self.X_fit_[support], self.dual_coef_[support]
            if self._own_kernel() is None:
                self._expansions = on_support_alone(self._expansions)
        if self.kernel != "precomputed" and self._own_kernel() is not None:
            self.X_fit_ = self._expansions.expansion.rows  # so that a pickle has them once

    def predict(self, X: Any) -> Array:
        """Predictions in the shape of y."""
        check_is_fitted(self, "dual_coef_")
        if self._expansions is None:
            return super().predict(X)
        X = checked_inputs(self, None, X, reset=False)
        rows = self._expansions.expansion.prepare(X if self._own_kernel() else self._against_fit(X))
        values = self._expansions(rows, None)
        return values[:, 0] if self._flat else values
