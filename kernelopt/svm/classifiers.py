"""SVC and NuSVC."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from kernelopt import losses
from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.errors import InputError
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Jobs
from kernelopt.estimators import platt
from kernelopt.estimators.classifier import class_factors
from kernelopt.estimators.inputs import encode_labels
from kernelopt.estimators.multiclass import Scheme
from kernelopt.svm.base import Preset

#: The default of `probability`: scikit-learn's while it has one, which is False or "deprecated".
_NO_PROBABILITY = getattr(svm.SVC(), "probability", False)
#: A pickle may bring "deprecated" to a scikit-learn that takes only booleans.
_PROBABILITY_TYPES = {"probability": ["boolean", str]}


def _has_probabilities(preset: Any) -> bool:
    if preset.probability in (False, "deprecated"):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def _pairs(classes: Index) -> Array:
    """The first class of each pair, and the second."""
    return classes[np.array(np.nonzero(~np.tri(len(classes), dtype=bool)))]


def pair_indices(scheme: Scheme) -> Index:
    """The index of each pair of classes with weight among all the pairs."""
    i, j = _pairs(scheme.present)
    return i * (2 * len(scheme.classes) - i - 1) // 2 + j - i - 1


class _Classifier(Preset):
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    _sigmoids: Array | None = None  # the pickles of release 0.1.0 have one slope, in `_probA`

    def _construct(self, arguments: dict[str, Any]) -> None:
        """scikit-learn gets all but `probability`, which it drops in version 1.11."""
        inherited = {name: arguments[name] for name in arguments.keys() - {"self", "probability"}}
        super().__init__(**inherited)
        self.probability = arguments["probability"]

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def _check_classes(self, weights: Array) -> None:
        """Raises if the classes' weights alone show that there is no solution."""

    def _jobs(self, X: Any, y: Any, sample_weight: Any) -> Jobs:
        if self.probability not in (True, False, "deprecated"):
            raise InputError(
                f"The 'probability' parameter must be True or False, got {self.probability!r}."
            )
        X, given = self._data(X, sample_weight)
        self.classes_, codes = encode_labels(self, y, len(given))
        self.class_weight_ = class_factors(self.class_weight, self.classes_, codes, None)
        weights = given * self.class_weight_[codes]
        self._weights = weights, given
        whole = callable(self.kernel) or self.kernel == "precomputed"
        self._scheme = Scheme.of(self.classes_, codes, weights, True, whole)
        self._check_classes(weights)
        return self._scheme.jobs(self._source(X, given), weights, self._arguments())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves the problem of each pair of classes, in parallel."""
        jobs = self._jobs(X, y, sample_weight)
        scheme, source, fits = self._scheme, jobs.source, self._solve(jobs)
        expansions, count = scheme.expansions(fits), len(self.classes_)
        self._publish(source, expansions, *self._layout(expansions))
        if count == 2:
            self.dual_coef_, self.intercept_ = -self._dual_coef_, -self._intercept_
        self._n_support = np.bincount(scheme.labels[expansions.support], minlength=count).astype(
            np.int32
        )
        self.n_iter_ = np.zeros(len(self.intercept_), np.int32)
        self.n_iter_[pair_indices(scheme)] = fits.table.records["steps"]
        weights, given = vars(self).pop("_weights")
        if hasattr(self, "predict_proba"):
            options = self._arguments(), self._pool_options(), self._goal(), self._evidence
            sigmoids = platt.Platt(source, scheme, weights, *options, sample_weights=given).sigmoids
            laid_out = np.zeros((len(self.intercept_), 2))
            laid_out[pair_indices(scheme)] = sigmoids
            self._sigmoids, self._probA, self._probB = sigmoids, -laid_out[:, 0], laid_out[:, 1]
        return self

    @property
    def probA_(self) -> Array:
        """Each pair's A: its first class has probability 1 / (1 + exp(A f + B)), as in LIBSVM."""
        return self._probA

    @property
    def probB_(self) -> Array:
        """Each pair's B. Both are empty without `probability`."""
        return self._probB

    def _layout(self, expansions: Expansions) -> tuple[Array, Array]:
        """LIBSVM's functions are positive for the first class of a pair.

        A support row of class c has its coefficient against class d in row d, or d - 1 if d > c.
        """
        scheme, entries = self._scheme, expansions.coef
        functions = np.arange(entries.shape[0]).repeat(np.diff(entries.indptr))
        own = scheme.labels[expansions.support][entries.indices]
        other = _pairs(scheme.present).sum(axis=0)[functions] - own
        coef = np.zeros((len(scheme.classes) - 1, len(expansions.support)))
        coef[other - (other > own), entries.indices] = (
            -expansions.scales[functions, 0] * entries.data
        )
        weighted = np.bincount(scheme.present, minlength=len(scheme.classes)).astype(float)
        first, second = _pairs(np.arange(len(scheme.classes)))
        intercept = weighted[first] - weighted[second]  # a class with no weight always loses
        intercept[pair_indices(scheme)] = -expansions.shifts
        return coef, intercept

    def _laid_out(self, weights: Rows) -> Rows:
        if len(self.classes_) == 2:
            return weights
        pairs = sparse.eye_array(len(self.intercept_), format="csc")[:, pair_indices(self._scheme)]
        return -pairs @ weights

    def decision_function(self, X: Any) -> Array:
        """As in scikit-learn: one column, one for each class, or with "ovo" one for each pair."""
        rows, scheme = self._new_rows(X), self._scheme
        if len(self.classes_) == 2:
            return self._expansions(rows, None)[:, 0]
        if self.decision_function_shape == "ovr":
            return scheme.widen(self._expansions(rows, None, scheme.votes_and_confidence), -1.0)
        values = np.tile(self.intercept_, (rows.shape[0], 1))
        values[:, pair_indices(scheme)] = -self._expansions(rows, None)
        return values

    def predict(self, X: Any) -> Array:
        """The class with the most votes."""
        rows, scheme = self._new_rows(X), self._scheme
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'")
        tally = scheme.votes_and_confidence if self.break_ties else scheme.votes
        best = self._expansions(rows, None, lambda values: tally(values).argmax(axis=1))
        return self.classes_[scheme.present[best]]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A column for each class, by Platt's scaling. Its largest may differ from `predict`."""
        rows, scheme = self._new_rows(X), self._scheme
        if len(self._probA) == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        if self._sigmoids is None:
            scores = self._expansions(rows, None, scheme.scores)
            return scheme.probabilities(scores, -self._probA[0])
        return self._expansions(rows, None, partial(platt.probabilities, scheme, self._sigmoids))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class SVC(_Classifier, svm.SVC):
    """`sklearn.svm.SVC`: the hinge loss, one-vs-one.

    Args:
        C: The cost of the losses against the norm of f; larger fits the rows more closely. Infinity
            is the hard margin.
        kernel: "rbf", "linear", "poly", "sigmoid", "precomputed" (X is the Gram matrix), or a
            function from two sets of inputs to their matrix. An indefinite kernel is fitted with a
            warning, and not certified.
        degree: The power of "poly", which is (gamma x'z + coef0)^degree.
        gamma: The factor in "rbf", "poly" and "sigmoid": a number, "scale" for 1 / (columns *
            weighted variance of X), or "auto" for 1 / columns.
        coef0: The constant in "poly" and "sigmoid".
        shrinking: Accepted for compatibility; it has no effect.
        probability: Whether to fit Platt's scaling for `predict_proba`, which takes five more fits.
        tol: The largest violation of the optimality conditions, as in LIBSVM, and relative gap.
        cache_size: Megabytes. It can raise the memory budget of 2 GB, but not lower it.
        class_weight: A dict of factors for the classes' sample weights, or "balanced".
        verbose: Whether to show a progress line.
        max_iter: The most SMO steps for one problem, or -1 for no limit.
        decision_function_shape: "ovr" for a column for each class, or "ovo" for each pair.
        break_ties: Whether `predict` settles tied votes by the decision values.
        random_state: Accepted for compatibility; fits and probabilities are deterministic.

    Attributes:
        certificate_: The gap that `tol` reached; for several classes, over all the pairs.
        certificates_: One for each pair of classes.
        support_: The support rows' indices in X.
        support_vectors_: Those rows; empty for a precomputed or callable kernel.
        n_support_: Their number in each class.
        dual_coef_: Their coefficients against each other class, in LIBSVM's layout.
        intercept_: Each pair's constant term.
        coef_: Each pair's weights of the columns, for the linear kernel only.
        n_iter_: The SMO steps taken for each pair.
        fit_status_: 0 if `tol` was met, and 1 if not.
        shape_fit_: The shape of X.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a data frame.
        classes_: The labels in sorted order.
        class_weight_: Each class's factor.
        probA_: Each pair's slope in Platt's scaling; empty without `probability`.
        probB_: Each pair's offset in it.
    """

    _parameter_constraints = svm.SVC._parameter_constraints | _PROBABILITY_TYPES

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = _NO_PROBABILITY,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self._construct(locals())

    def _arguments(self) -> dict[str, Any]:
        if math.isinf(self.C):
            return {"loss": losses.HardMargin()}
        return {"loss": losses.Hinge(), "C": self.C}


class NuSVC(_Classifier, svm.NuSVC):
    """`sklearn.svm.NuSVC`, which here respects `class_weight`.

    Args:
        nu: In (0, 1]: at least the share of margin errors, and at most that of support rows.
        kernel: "rbf", "linear", "poly", "sigmoid", "precomputed" (X is the Gram matrix), or a
            function from two sets of inputs to their matrix. An indefinite kernel is fitted with a
            warning, and not certified.
        degree: The power of "poly", which is (gamma x'z + coef0)^degree.
        gamma: The factor in "rbf", "poly" and "sigmoid": a number, "scale" for 1 / (columns *
            weighted variance of X), or "auto" for 1 / columns.
        coef0: The constant in "poly" and "sigmoid".
        shrinking: Accepted for compatibility; it has no effect.
        probability: Whether to fit Platt's scaling for `predict_proba`, which takes five more fits.
        tol: The largest violation of the optimality conditions, as in LIBSVM, and relative gap.
        cache_size: Megabytes. It can raise the memory budget of 2 GB, but not lower it.
        class_weight: A dict of factors for the classes' sample weights, or "balanced".
        verbose: Whether to show a progress line.
        max_iter: The most SMO steps for one problem, or -1 for no limit.
        decision_function_shape: "ovr" for a column for each class, or "ovo" for each pair.
        break_ties: Whether `predict` settles tied votes by the decision values.
        random_state: Accepted for compatibility; fits and probabilities are deterministic.

    Attributes:
        certificate_: The gap that `tol` reached; for several classes, over all the pairs.
        certificates_: One for each pair of classes.
        support_: The support rows' indices in X.
        support_vectors_: Those rows; empty for a precomputed or callable kernel.
        n_support_: Their number in each class.
        dual_coef_: Their coefficients against each other class, in LIBSVM's layout.
        intercept_: Each pair's constant term.
        coef_: Each pair's weights of the columns, for the linear kernel only.
        n_iter_: The SMO steps taken for each pair.
        fit_status_: 0 if `tol` was met, and 1 if not.
        shape_fit_: The shape of X.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a data frame.
        classes_: The labels in sorted order.
        class_weight_: Each class's factor.
        probA_: Each pair's slope in Platt's scaling; empty without `probability`.
        probB_: Each pair's offset in it.
    """

    _parameter_constraints = svm.NuSVC._parameter_constraints | _PROBABILITY_TYPES

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = _NO_PROBABILITY,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self._construct(locals())

    def _arguments(self) -> dict[str, Any]:
        return {"loss": losses.NuHinge(self.nu)}

    def _check_classes(self, weights: Array) -> None:
        """The lightest class against the heaviest has the lowest limit on nu."""
        scheme = self._scheme
        totals = np.bincount(scheme.labels[scheme.labels >= 0], weights[scheme.labels >= 0])
        pair = np.sort(scheme.present[np.argsort(totals[scheme.present])[[0, -1]]])
        limit = 2 * totals[pair].min() / totals[pair].sum()
        if self.nu > limit * (1 + 1e-9):  # any closer, the problem decides in exact arithmetic
            first, second = scheme.classes[pair].tolist()
            which = f"For class {first!r} against class {second!r}: " * (len(scheme.present) > 2)
            raise InputError(which + losses.NuHinge(self.nu)._infeasible(limit))
