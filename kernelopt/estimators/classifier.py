"""Classification into any number of classes."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from kernelopt.base.arrays import Array, as_floats
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.base.validation import choice, number
from kernelopt.batch import Pool
from kernelopt.batch.jobs import Jobs
from kernelopt.certificate import Certificate
from kernelopt.estimators import platt
from kernelopt.estimators.base import KernelEstimator, has_status, without_optimum
from kernelopt.estimators.calibration import Calibration, Refits
from kernelopt.estimators.compacting import bare_scheme
from kernelopt.estimators.inputs import encode_labels
from kernelopt.estimators.linear import linear_terms
from kernelopt.estimators.multiclass import Scheme
from kernelopt.estimators.multinomial import (
    SoftmaxJobs,
    class_functions,
    given_kernel,
    is_softmax,
    require_softmax,
)
from kernelopt.fits import Subsets
from kernelopt.kernels import Kernel
from kernelopt.kernels.base import traits
from kernelopt.losses import Hinge, Logistic, Loss
from kernelopt.model import Expansion
from kernelopt.modelling.constrained import Constraints
from kernelopt.penalties import Penalty
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources
from kernelopt.solution import Solution, Status
from kernelopt.solving import Goal


class KernelClassifier(ClassifierMixin, KernelEstimator):
    """A certified classifier with any kernel, margin loss and penalty.

    Args:
        kernel: None is the Gaussian with gamma = 1 / (columns * variance of X).
        loss: A classification loss; None is `Hinge()`.
        penalty: None is `SquaredNorm()`.
        lam: The penalty's weight in each binary problem.
        C: LIBSVM's way to give it. With neither, C is 1.
        multiclass: "ovo" has a problem for each pair of classes, and "ovr" one for each class.
            "multinomial" has one problem, with a function for each class whose softmax gives the
            probabilities. It takes no `loss`. As in scikit-learn, two classes get one function,
            under the logistic loss.
        class_weight: A dict of factors for the classes' sample weights, or "balanced".
        calibration: How `predict_proba` reads decision values. "slope" scales them, so that the
            predicted class is the most probable. "platt" is LIBSVM's way, with an offset and
            without the class weights; it suits rare classes, and may disagree with `predict`.
        fit_intercept: Whether b is free or 0.
        constraints: A function `g(f, X, y)` that returns constraints, as in `Problem`. Each
            binary problem calls it with its own rows. For two classes, and for each pair in "ovo",
            y has their labels, and f is positive for the later of them in `classes_`. In "ovr" and
            "multinomial", y is True for the one class, and f is high for it. Under `NuHinge` the
            decision values are f / rho.
        tol: The relative gap to reach in each problem.
        backend: As in `solve`.
        time_limit: Seconds for all the problems together.
        memory: As in `solve`, for all the problems together.
        n_jobs: Threads for fitting and prediction; None is every core that the process may use.
        progress: As in `solve`.

    Attributes:
        classes_: The labels in sorted order, those with no weight included.
        solutions_: One `Solution` for two classes. Otherwise one for each pair (0, 1), (0, 2), ...
            on that pair's rows, or one for each class; classes with no weight are skipped.
            For "multinomial" it is one, of a `Minimize`, where "f0" is the first class's function.
    """

    _stored = (
        *KernelEstimator._stored,
        "classes_",
        "_labels",
        "_pairs",
        "_slope",
        "_sigmoids",
        "_fingerprint",
    )
    _default_loss = Hinge()
    _calibration: Refits | None
    _fingerprint: tuple[str, str, float] | None = None
    calibration = "slope"  # for the pickles of release 0.1.0

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        loss: Loss | None = None,
        penalty: Penalty | None = None,
        lam: float | None = None,
        C: float | None = None,
        multiclass: str = "ovo",
        class_weight: dict[Any, float] | str | None = None,
        calibration: str = "slope",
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
        self.multiclass, self.class_weight = multiclass, class_weight
        self.fit_intercept, self.tol, self.backend = fit_intercept, tol, backend
        self.time_limit, self.memory, self.n_jobs = time_limit, memory, n_jobs
        self.progress, self.calibration, self.constraints = progress, calibration, constraints

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves every binary problem. A `NotCertifiedWarning` says if any is not certified."""
        return self._fit(X, y, sample_weight, self._finish)

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        rows, scheme = self._new_rows(X), self._scheme
        best = self._expansions(
            rows, self.n_jobs, lambda values: scheme.scores(values).argmax(axis=1), self.memory
        )
        return self.classes_[scheme.present[best]]

    def decision_function(self, X: Any) -> Array:
        """For two classes one value a row, positive for the second; otherwise one for each class.

        In one-vs-one a class's score is the least of its decision values against the others. A
        class with no weight scores below all the rest.
        """
        scores = self._scores(X)
        if len(self.classes_) == 2:
            return scores[:, 1].copy()
        return self._scheme.widen(scores, scores.min(axis=1, keepdims=True) - 1)

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`.

        The first call calibrates the scores on held-out rows, which takes up to five more fits.
        The logistic loss gives probabilities itself, unless `calibration` is "platt".
        """
        if (sigmoids := self._sigmoids) is not None:
            finish = partial(platt.probabilities, self._scheme, sigmoids)
            return self._expansions(self._new_rows(X), self.n_jobs, finish, self.memory)
        scores, slope = self._scores(X), self._slope
        if is_softmax(self._solutions):
            return self._scheme.widen(special.softmax(scores, axis=1), 0.0)
        if slope is None:
            raise InputError(
                f"This classifier was saved without calibration, so its loss "
                f"{self._solutions[0].problem.loss!r} gives no probabilities. Fit it again in "
                "Python, where `save` calibrates, or fit with the logistic loss."
            )
        return self._scheme.probabilities(scores, slope)

    @property
    def coef_(self) -> Array:
        """For `Linear()` only: the columns' weights, with a row for each pair or each class.

        A pair's are positive for the later class, as its solution is.
        """
        return self._by_class(linear_terms(self)[0], 0.0)

    @property
    def intercept_(self) -> Array:
        """The constant beside each row of `coef_`."""
        return self._by_class(linear_terms(self)[1][:, None], -np.inf)[:, 0]

    def _by_class(self, rows: Array, fill: float) -> Array:
        """With a row for each class that has no weight too, unless the rows are those of pairs."""
        return rows if self._pairs or len(rows) == 1 else self._scheme.widen(rows.T, fill).T

    def _compact(self) -> None:
        calibrated = {"_slope": self._slope, "_sigmoids": self._sigmoids, "_calibration": None}
        scheme = bare_scheme(self._scheme)
        super()._compact()
        self.__dict__.update(calibrated, _scheme=scheme, _labels=scheme.labels)

    def _scores(self, X: Any) -> Array:
        rows = self._new_rows(X)
        return self._expansions(rows, self.n_jobs, self._scheme.scores, self.memory)

    def _jobs(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Jobs:
        kind = choice("multiclass", self.multiclass, ("ovo", "ovr", "multinomial"))
        pairs, softmax = kind == "ovo", kind == "multinomial"
        calibration = choice("calibration", self.calibration, ("slope", "platt"))
        if softmax:
            require_softmax(self.loss, calibration)
        arguments = self._arguments(Logistic() if softmax else None)
        source, given, columns = self._data(X, sample_weight, reset=reset)
        classes, codes = encode_labels(self, y, len(given))
        weights = given * class_factors(self.class_weight, classes, codes, given)[codes]
        scheme = Scheme.of(classes, codes, weights, pairs, traits(source.kernel).pairwise)
        is_one = softmax and len(scheme.present) > 2
        if reset:
            self.classes_, self._labels, self._pairs = classes, scheme.labels, pairs
            self._scheme = scheme
            refits = source, scheme, weights, arguments, self._pool_options()
            if calibration == "platt":
                self._calibration = platt.Platt(*refits, columns=columns, sample_weights=given)
            else:
                self._calibration = Calibration(*refits, columns=columns)
        elif not np.array_equal(scheme.labels, self._labels):
            raise InputError("Its labels differ.")
        elif pairs != self._pairs or is_one != is_softmax(self._solutions):
            raise InputError(f"Its solutions are not those of multiclass={self.multiclass!r}.")
        if not is_one:
            return scheme.jobs(source, weights, arguments, columns, named=True)
        return SoftmaxJobs(scheme, source, weights, arguments, columns)

    def _solve(self, jobs: Jobs, pool: Pool, goal: Goal) -> Sequence[Solution]:
        self.__dict__.pop("_fingerprint", None)
        if not isinstance(jobs, SoftmaxJobs):
            return super()._solve(jobs, pool, goal)
        self._fingerprint, self._calibration = jobs.fingerprint(), None
        return (jobs.solve(pool, goal),)

    def _verify(
        self, X: Any, y: Any, weights: Any, tol: float, resources: Resources
    ) -> list[Certificate]:
        if not is_softmax(self._solutions):
            return super()._verify(X, y, weights, tol, resources)
        jobs, tol = self._jobs_again(X, y, weights), number("tol", tol, above=0, below=1)
        return [jobs.verify(self._solutions[0], self._fingerprint, tol, resources)]

    def _first_function(self) -> tuple[Kernel, Expansion]:
        if not is_softmax(self._solutions):
            return super()._first_function()
        return given_kernel(self._solutions[0]), self._expansions.expansion

    def _finish(self) -> Any:
        cut_short = has_status(self._solutions, Status.INTERRUPTED).any()
        cut_short |= self._is_separate and without_optimum(self._solutions) is not None
        native = type(self.loss) is Logistic or self.multiclass == "multinomial"
        self.__dict__["_slope"] = 1.0 if native or cut_short else None
        self.__dict__.pop("_sigmoids", None)
        if cut_short:
            self._calibration = None
        return self._expansions

    @cached_property
    def _scheme(self) -> Scheme:
        whole = traits(given_kernel(self._solutions[0])).pairwise
        return Scheme(self.classes_, self._labels, self._pairs, whole)

    @cached_property
    def _expansions(self) -> Any:
        if is_softmax(self._solutions):
            return class_functions(self._solutions[0], self._scheme)
        return self._scheme.functions(self._solutions if self._is_separate else self._fits)

    @property
    def _slope(self) -> float | None:
        """A loaded estimator has the slope itself or none, and no data to find it from."""
        slope, calibration = map(vars(self).get, ("_slope", "_calibration"))
        return slope or (calibration.slope if isinstance(calibration, Calibration) else None)

    @property
    def _sigmoids(self) -> Array | None:
        """Platt's, if the fit asked for them. A loaded estimator has them as it has the slope."""
        sigmoids, calibration = map(vars(self).get, ("_sigmoids", "_calibration"))
        return calibration.sigmoids if isinstance(calibration, platt.Platt) else sigmoids

    def _subsets(self) -> Subsets:
        return (
            Subsets(len(self._labels), 1) if is_softmax(self._solutions) else self._scheme.subsets()
        )

    @property
    def certificate_(self) -> Certificate:
        """One certificate for all of `solutions_`, with the worst of their relative gaps."""
        found = self._solutions
        return found[0].certificate if is_softmax(found) else super().certificate_


def class_factors(class_weight: Any, classes: Array, codes: Array, weights: Array | None) -> Array:
    """The factor for each class. "balanced" gives those that have weight equal shares of it."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights).astype(float)
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, dict):
        raise InputError(
            f"class_weight must be a dict from labels to factors, 'balanced' or None, got "
            f"{class_weight!r}."
        )
    labels = classes.tolist()
    # A fold may lack a class, so an unknown label is an error only if it may be a misspelling.
    if (unknown := class_weight.keys() - set(labels)) and not class_weight.keys() >= set(labels):
        raise InputError(
            f"class_weight names {sorted(unknown, key=str)}, but the classes are {labels}."
        )
    factors = as_floats([class_weight.get(label, 1.0) for label in labels], "class_weight")
    if (factors < 0).any():
        raise InputError(f"class_weight must have no negative factor, got {class_weight!r}.")
    return factors
