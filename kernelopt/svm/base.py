"""What the presets of LIBSVM's models have in common."""

import sys
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from kernelopt import kernels
from kernelopt.base.arrays import Array, Rows, dense, is_sparse, read_only_view
from kernelopt.base.errors import InputError, NotCertifiedWarning, NotPSDError
from kernelopt.base.validation import byte_count
from kernelopt.batch import Pool
from kernelopt.batch.batches import solve_jobs
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job
from kernelopt.certificate import Certificate
from kernelopt.estimators import compacting
from kernelopt.estimators.inputs import checked_inputs, own_errors, scale_gamma, weights_of
from kernelopt.fits import Fits
from kernelopt.gram import GramSource
from kernelopt.gram.psd import Evidence
from kernelopt.moved import Renamed
from kernelopt.runtime.progress import Show
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solution import Status
from kernelopt.solving import Goal

#: scikit-learn allows gamma = 0. This gives the same constant kernel, to the last bit.
_LEAST_GAMMA = 1e-100
_UNCHECKED = Evidence("unchecked", ("nothing is proved, as the kernel is not PSD",))


def named_kernel(name: Any, gamma: float, degree: int, coef0: float) -> kernels.Kernel:
    """The kernel for one of LIBSVM's names. A callable's values are taken as precomputed."""
    gamma = gamma or _LEAST_GAMMA
    if name == "linear":
        return kernels.Linear()
    if name == "rbf":
        return kernels.Gaussian(gamma)
    if name == "poly":
        return kernels.Polynomial(degree, gamma, coef0)
    return kernels.Sigmoid(gamma, coef0) if name == "sigmoid" else kernels.Precomputed()


def source_of(kernel: kernels.Kernel, X: Any) -> GramSource:
    """No copy of X is made, since a preset keeps only its support rows."""
    rows = kernel.prepare(X)
    return GramSource(kernel, rows if is_sparse(rows) else read_only_view(rows))


class Certified(Renamed):
    """The proofs are made in `fit`, as arrays. The objects that show them are made when needed."""

    def _keep_certificates(self, fits: Fits) -> None:
        self._certificates = fits.certificates
        for name in ("certificate_", "certificates_"):
            vars(self).pop(name, None)

    @cached_property
    def certificate_(self) -> Certificate | None:
        """One for all the problems, with the worst of their relative gaps."""
        return self._certificates.joint()

    @cached_property
    def certificates_(self) -> Sequence[Certificate]:
        """One for each problem."""
        return self._certificates.published()

    def _compact(self) -> None:
        """For `compact`, on its copy."""
        joint, state = self.certificate_, vars(self)
        state["certificate_"] = joint and compacting.figures(joint)
        state["certificates_"] = compacting.all_figures(self.certificates_)
        state.pop("_certificates", None)
        if state["_expansions"] is not None:
            state["_expansions"] = compacting.bare_expansions(state["_expansions"])


class Preset(Certified):
    """Takes over fitting and prediction from the scikit-learn class that follows it.

    The parameters, their checks and the attributes that follow from others are inherited, so they
    are those of the installed scikit-learn.
    """

    kernel: Any
    gamma: Any
    degree: int
    coef0: float
    tol: float
    max_iter: int
    cache_size: float
    verbose: bool
    _expansions: Expansions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = True  # a precomputed matrix too
        return tags

    def _data(self, X: Any, sample_weight: Any) -> tuple[Any, Array]:
        """The checked inputs and their weights. The kernel does not run yet."""
        with own_errors():
            self._validate_params()  # type: ignore[attr-defined]
        if not callable(self.kernel):
            X = checked_inputs(self, None, X, reset=True)
        return X, weights_of(sample_weight, X.shape[0] if hasattr(X, "shape") else len(X))

    def _source(self, X: Any, weights: Array) -> GramSource:
        self._gamma = 0.0
        if callable(self.kernel):
            self._training_inputs, X = X, dense(self.kernel(X, X))
            if X.shape != (len(weights),) * 2:
                raise InputError(
                    f"kernel(X, X) has shape {X.shape}, but X has {len(weights)} rows. Return one "
                    "value for each pair of inputs."
                )
        elif self.kernel != "precomputed":
            self._gamma = 1 / X.shape[1] if self.gamma == "auto" else self.gamma
            if self.gamma == "scale":
                self._gamma = scale_gamma(X, weights)
        kernel = named_kernel(self.kernel, self._gamma, self.degree, self.coef0)
        return source_of(kernel, X)

    def _pool_options(self) -> dict[str, Any]:
        memory = max(byte_count("memory", DEFAULT_MEMORY), self.cache_size * 2**20)
        return {"memory": memory, "progress": True if self.verbose else Show.NOTICE_ONLY}

    def _goal(self) -> Goal:
        steps = self.max_iter if self.max_iter >= 0 else sys.maxsize
        return Goal(
            min(self.tol, 0.5), violation=self.tol, max_steps=steps, polish=True, disposable=True
        )

    def _solve(self, jobs: Sequence[Job]) -> Fits:
        fits = self._solve_quietly(jobs)
        self._report(jobs, fits)
        return fits

    def _solve_quietly(self, jobs: Sequence[Job]) -> Fits:
        self._evidence = _UNCHECKED if self.kernel == "sigmoid" else None
        fits = None
        while fits is None:
            with Pool(**self._pool_options()) as pool:
                try:
                    fits = solve_jobs(jobs, pool, self._goal(), self._evidence)
                except NotPSDError:
                    if self._evidence is not None:
                        raise
                    self._evidence = _UNCHECKED
        pool.raise_if_interrupted()
        return fits

    def _report(self, jobs: Sequence[Job], fits: Fits) -> None:
        """Keeps the certificates, and warns or raises if the fits fall short."""
        records = fits.table.records
        if records["lacks_margin"].any():
            job = jobs[int(np.argmax(records["lacks_margin"]))]
            raise InputError(
                f"{job.arguments['loss']!r} leaves no margin for {job.name or 'the classes'}: "
                "they overlap so much that the optimum cannot be told from f = 0. Raise nu, "
                "scale the columns, or use SVC."
            )
        for note in fits.table.notes:
            if note.status == Status.INFEASIBLE:
                raise InputError(f"C is infinite, and so a hard margin. {note.message}")
        if self._evidence is not None:
            warnings.warn(
                f"The kernel {self.kernel!r} is not positive semi-definite, so the problem is not "
                "convex and nothing can be certified. The fit is a stationary point, as LIBSVM's "
                "is. For a proof use a PSD kernel, such as 'rbf'.",
                NotCertifiedWarning,
                4,
            )
        self.fit_status_ = int(not records["converged"].all())
        self._keep_certificates(fits)
        if self.fit_status_:
            gap = records["relative_gap"].max()
            cut_short = 0 <= self.max_iter <= records["steps"].max()
            limit = "max_iter" if cut_short else "tol"
            remedy = "Raise max_iter" if cut_short else "Raise tol, lower C if there is one"
            warnings.warn(
                f"Solver terminated early ({limit}={getattr(self, limit)}), at a relative gap of "
                f"{gap:.2g}. {remedy}, or scale the data with StandardScaler.",
                ConvergenceWarning,
                4,
            )

    def _publish(
        self, source: GramSource, expansions: Expansions, coef: Array, intercept: Array
    ) -> None:
        """Sets scikit-learn's attributes from the coefficients in LIBSVM's layout and signs."""
        self._expansions, self._sparse = expansions, is_sparse(source.rows)
        self.support_ = expansions.support.astype(np.int32)
        self.shape_fit_ = source.rows.shape
        if callable(self.kernel):
            self.shape_fit_ = getattr(self._training_inputs, "shape", source.rows.shape[:1])
        pairwise = isinstance(source.kernel, kernels.Precomputed)
        self.support_vectors_ = np.empty((0, 0)) if pairwise else expansions.expansion.rows
        if self._sparse:
            arrays = sklearn.get_config().get("sparse_interface") == "sparray"
            kind = sparse.csr_array if arrays else sparse.csr_matrix
            self.support_vectors_, coef = kind(self.support_vectors_), kind(coef)
        self.dual_coef_ = self._dual_coef_ = coef
        self.intercept_ = self._intercept_ = intercept
        self._probA = self._probB = np.empty(0)

    def _compact(self) -> None:
        super()._compact()
        state = vars(self)
        if "_scheme" in state:
            state["_scheme"] = compacting.bare_scheme(state["_scheme"])
        inputs = state.pop("_training_inputs", None)  # perhaps of an earlier fit
        if callable(self.kernel):
            inputs = inputs.tocsr() if is_sparse(inputs) else inputs
            self._training_inputs = _safe_indexing(inputs, self._expansions.support)
            self._expansions = compacting.on_support_alone(self._expansions)

    def _get_coef(self) -> Rows:
        """For `coef_`. The plain `dual_coef_ @ support_vectors_` cancels far from zero."""
        weights = self._laid_out(self._expansions.weight_vectors())
        return type(self.support_vectors_)(weights) if self._sparse else weights

    def _laid_out(self, weights: Rows) -> Rows:
        """The functions' weight vectors in scikit-learn's order and signs."""
        return weights

    def _new_rows(self, X: Any) -> Rows:
        check_is_fitted(self, "_expansions")
        if callable(self.kernel):
            if self._expansions.expansion.rows.shape[1] == 0:  # it is compact, and a constant
                return np.zeros((X.shape[0] if hasattr(X, "shape") else len(X), 0))
            return self._expansions.expansion.prepare(self.kernel(X, self._training_inputs))
        return self._expansions.expansion.prepare(checked_inputs(self, None, X, reset=False))
