"""The fitted function alone: all that prediction needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index, Rows, column_names, frozen, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.certificate import Verdict
from kernelopt.gram import Gram, GramSource, make_gram
from kernelopt.gram.cancelling import cancelling, cancels, precise_values
from kernelopt.gram.features import FeatureGram, FeatureSpace
from kernelopt.gram.learned import weighted_source
from kernelopt.gram.source import working_diagonal
from kernelopt.gram.tables import similarity_table
from kernelopt.kernels.base import (
    Kernel,
    checked_block,
    checked_diagonal,
    require_finite,
    require_same_width,
    traits,
)
from kernelopt.kernels.derivatives import Differentiated, plain_kernel, require_smooth, tagged
from kernelopt.kernels.learned import Learned
from kernelopt.losses import EnclosingBall, Loss
from kernelopt.modelling.problem import Problem, as_covariates, columns_of, form_of, source_of
from kernelopt.runtime.memory import require_memory
from kernelopt.runtime.resources import Resources

#: New rows are encoded this many at a time, since encodings may be far larger than inputs.
_ROWS_AT_ONCE = 1 << 16
#: Up to this many, compiled tiles would be mostly padding.
_FEW_ROWS = 4
#: On a cluster, whose workers share them.
_ROWS_AT_ONCE_REMOTE = 1 << 20
#: In units of the machine epsilon, for kernels whose distances are expanded into inner products.
_NOISE = 2048


@dataclass(frozen=True, eq=False)
class Expansion:
    """f(x) = sum_j coef_j k(x, rows_j).

    Attributes:
        kernel: Fitted to the training rows, unless there was no time and so no support.
        rows: The prepared support rows. For a precomputed kernel it has no rows, only the width.
            For a `Differentiated` kernel they are tagged, but new rows never are.
        support: Their indices among the training rows.
        columns: The names of the training columns, if X was a data frame.
    """

    kernel: Kernel
    rows: Rows
    support: Index
    coef: Array
    columns: tuple[str, ...] | None = None

    @cached_property
    def _encoded(self) -> tuple[Rows, Array]:
        encoded = self.kernel.encode(self.rows)
        return encoded, working_diagonal(self.kernel, encoded)

    def gram(self, resources: Resources) -> tuple[Gram, Index]:
        """A Gram matrix that has the support rows, and their columns in it."""
        columns = self.support if traits(self.kernel).pairwise else np.arange(len(self.support))
        return make_gram(self.kernel, *self._encoded, resources), columns

    @cached_property
    def cancels(self) -> bool:
        """Whether its terms cancel so far that it is evaluated in double-double."""
        if not (self._may_cancel and self.coef.min() < 0 < self.coef.max()):
            return False
        return cancels(self.kernel, self.rows, self._encoded, self.coef)

    def cancelling(self, coef: Rows) -> Index:
        """Which do so of the functions on the same rows that are the rows of a CSR `coef`."""
        if not self._may_cancel:
            return np.zeros(0, np.intp)
        return cancelling(self.kernel, self.rows, self._encoded, coef)

    @property
    def _may_cancel(self) -> bool:
        known = traits(self.kernel)
        has_features = known.explicit or known.feature_map  # which have a careful sum
        return known.psd and not has_features and len(self.support) > 0

    def prepare(self, X: Any) -> Rows:
        """New inputs, validated; a data frame's columns are matched by name."""
        names = column_names(X)
        if names is not None and self.columns is not None and names != self.columns:
            if sorted(names) != sorted(self.columns):
                raise InputError(
                    f"X has the columns {list(names)}, but the model was fitted on "
                    f"{list(self.columns)}. Pass the same features."
                )
            X = X[list(self.columns)]
        rows = plain_kernel(self.kernel).prepare(X)
        require_same_width(rows, self.rows[:, :-2] if self._is_tagged else self.rows)
        return rows

    @property
    def _is_tagged(self) -> bool:
        return isinstance(self.kernel, Differentiated)

    @cached_property
    def _differentiated(self) -> "Expansion":
        """The same function, on tagged rows."""
        if self._is_tagged:
            return self
        return Expansion(Differentiated(self.kernel), tagged(self.rows), self.support, self.coef)

    def derivative(self, rows: Rows, column: int, order: int, resources: Resources) -> Array:
        """The partial derivative of f in one column, at prepared rows."""
        require_smooth(plain_kernel(self.kernel), order, column)
        tagged(rows[:0], column, order)  # it checks them, also if there is nothing to compute
        return self._differentiated._values(rows, resources, column, order)

    def __call__(self, rows: Rows, resources: Resources) -> Array:
        """f at prepared rows."""
        return self._values(rows, resources)

    def _inputs(self, rows: Rows, column: int = 0, order: int = 0) -> Rows:
        """Prepared rows as the kernel takes them."""
        return tagged(rows, column, order) if self._is_tagged else rows

    def _values(self, rows: Rows, resources: Resources, column: int = 0, order: int = 0) -> Array:
        if len(self.support) == 0 or rows.shape[0] == 0:
            return np.zeros(rows.shape[0])
        if self.cancels:
            new = self._inputs(rows, column, order)
            values = precise_values(self.kernel, self.rows, self.coef, new, resources)
            require_finite(self.kernel, values)
            return values
        gram, columns = self.gram(resources)
        most = _ROWS_AT_ONCE_REMOTE if gram.remote else _ROWS_AT_ONCE
        parts = resources.split(rows.shape[0], 0, most=most)
        plain = plain_kernel(self.kernel)
        mapping = traits(plain).feature_map if self._is_tagged and not order else None

        def evaluate(some: Rows) -> Array:
            if mapping is not None and isinstance(gram, FeatureGram):  # by its compiled features
                table = similarity_table(mapping, plain.encode(some), resources)
                w = gram.weight_vector(columns, self.coef)
                return FeatureSpace(table, mapping.basis).apply(w, np.arange(table.size))
            encoded = self.kernel.encode(self._inputs(some, column, order))
            return gram.strip_of(encoded).product(columns, self.coef)

        with np.errstate(over="ignore", invalid="ignore"):
            values = np.concatenate([evaluate(rows[part]) for part in parts])
        require_finite(self.kernel, values)
        return values

    def few_rows_block(self, rows: Rows) -> Array | None:
        """K[support, rows] by the kernel's own `block`, if that is quicker than making a `Gram`."""
        if not (0 < rows.shape[0] <= _FEW_ROWS and self._has_plain_blocks and not is_sparse(rows)):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            encoded = self.kernel.encode(self._inputs(rows))
            return checked_block(self.kernel, encoded, self._encoded[0]).T

    @cached_property
    def _has_plain_blocks(self) -> bool:
        """Features far from zero need the careful sums of a `FeatureGram`."""
        known = traits(self.kernel)
        by_entries = not (known.pairwise or known.explicit or known.feature_map)
        return by_entries and len(self.support) > 0 and not is_sparse(self.rows)

    def weight_vector(self) -> Array:
        """w with f(x) = w'x, in the kernel's explicit features."""
        with Resources() as resources:
            gram, support = self.gram(resources)
            if not isinstance(gram, FeatureGram):
                raise InputError(
                    f"{self.kernel!r} has no explicit features, so the model has no weight "
                    "vector. Use kernels.Linear(), or read `coef`."
                )
            w = gram.weight_vector(support, self.coef)
        if (columns := getattr(gram.space.table, "columns", None)) is None:
            return w
        width = gram.X.shape[1]
        require_memory(f"A weight vector of {width:,} features", 8 * width, "Read `coef`.")
        return np.bincount(columns, w, width)


@dataclass(frozen=True, eq=False)
class Model:
    """An expansion with its offsets, and the way from decision values to predictions.

    Attributes:
        shift: The intercept, or -rho for a novelty model.
        labels: What to predict for a low and for a high decision value; None for regression.
        threshold: Decision values above this are high.
        link: For regression, the map from decision values to the scale of y.
        self_similarity: For an enclosing ball, whose decision value subtracts k(x, x) / 2: that
            k(x, x) if it must be taken as constant, or NaN to compute it. Otherwise None.
        kernel_weights: Those of a `Learned` kernel, which the expansion's kernel has already.
        covariate_columns: The covariates' names, if they were a data frame.
    """

    expansion: Expansion
    shift: float
    covariate_weights: Array
    labels: Array | None = None
    threshold: float = 0.0
    link: Callable[[Array], Array] | None = None
    self_similarity: float | None = None
    kernel_weights: Array | None = None
    covariate_columns: tuple[str, ...] | None = None

    def decision_function(self, X: Any, covariates: Any, resources: Resources) -> Array:
        rows = self.expansion.prepare(X)
        free = self.shift + self._covariate_term(covariates, rows.shape[0])
        if self.self_similarity is not None:
            free = free - self._diagonal(rows, self.self_similarity) / 2
        return self.expansion(rows, resources) + free

    def predict(self, decisions: Array) -> Array:
        if self.labels is not None:
            return self.labels[(decisions > self.threshold).astype(np.intp)]
        return decisions if self.link is None else self.link(decisions)

    def _diagonal(self, rows: Rows, constant: float) -> Array | float:
        kernel = self.expansion.kernel
        if not np.isnan(constant):
            return constant
        if traits(kernel).pairwise:
            raise InputError(
                "An enclosing ball needs k(x, x) for each new input, and this precomputed matrix "
                "has no constant diagonal to take it from. Normalise it, or pass the kernel itself."
            )
        return checked_diagonal(kernel, kernel.encode(rows))

    def _covariate_term(self, covariates: Any, size: int) -> Array | float:
        matrix = self.checked_covariates(covariates, size)
        return matrix @ self.covariate_weights if matrix.shape[1] else 0.0

    def checked_covariates(self, covariates: Any, size: int) -> Array:
        """Those of `size` new rows, with a column for each that the model has, in its order."""
        wanted, names, own = (
            len(self.covariate_weights),
            column_names(covariates),
            self.covariate_columns,
        )
        if names and own and names != own and sorted(names) == sorted(own):
            covariates = covariates[list(own)]
        matrix = np.zeros((size, 0)) if covariates is None else as_covariates(covariates, size)
        if matrix.shape[1] != wanted:
            raise InputError(
                f"The model was fitted with {wanted} covariates, but {matrix.shape[1]} were given. "
                "Pass the same ones for the new rows, as `covariates=`."
            )
        return matrix


def fitted_model(problem: Problem, verdict: Verdict) -> Model:
    """The model that a verdict is about."""
    intercept, offsets = form_of(problem).published(verdict.primal.offsets)
    expansion = expansion_of(
        judged_source(source_of(problem), verdict), verdict.primal.coef, columns_of(problem)
    )
    covariates = 0 if problem.covariates is None else problem.covariates.shape[1]
    threshold = _inlier_threshold(problem, verdict) if problem.loss.task == "novelty" else 0.0
    model = make_model(
        expansion, problem.loss, problem.classes, intercept, frozen(offsets), covariates,
        threshold, _self_similarity(problem),
    )  # fmt: skip
    if problem._covariate_columns:
        model = replace(model, covariate_columns=problem._covariate_columns)
    if not isinstance(problem.kernel, Learned):
        return model
    weights = verdict.primal.product.kernel_weights  # none, if the kernel was not ready in time
    weights = problem.kernel._equal_weights if weights is None else weights.copy()
    return replace(model, kernel_weights=frozen(weights))


def judged_source(source: GramSource, verdict: Verdict) -> GramSource:
    """That of the kernel which the verdict's model has."""
    return weighted_source(source, verdict.primal.product.kernel_weights)


def expansion_of(source: GramSource, coef: Array, columns: tuple[str, ...] | None) -> Expansion:
    """The function with these coefficients on the source's rows."""
    kernel = source.fitted if coef.any() or source.is_fitted else source.kernel
    X, support = source.rows, np.flatnonzero(coef)
    dense_model = len(support) == len(coef) and not traits(kernel).pairwise
    shares = dense_model and isinstance(X, np.ndarray) and X.flags.owndata  # as it is read-only
    rows = X if shares else support_rows(kernel, X, support)
    return Expansion(kernel, rows, support, coef[support], columns)


def support_rows(kernel: Kernel, X: Rows, support: Index) -> Rows:
    """`Expansion.rows`."""
    return X[support[:0]] if traits(kernel).pairwise else X[support]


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
    primal, source = verdict.primal, judged_source(source_of(problem), verdict)
    if not primal.coef.any():
        return 64 * EPS * float(np.abs(primal.offsets).max(initial=0))
    if traits(source.fitted).explicit or traits(source.fitted).feature_map:
        return 64 * EPS * float(
            np.abs(primal.fitted).max() + np.abs(primal.offsets).max(initial=0)
        ) + (8 * float(primal.product.error.max()))
    lengths = np.sqrt(np.abs(source.diagonal))
    size = lengths.max() * np.linalg.norm(primal.coef * lengths)
    return EPS * float(_NOISE * size + 8 * np.abs(primal.offsets).max(initial=0))


def _self_similarity(problem: Problem) -> float | None:
    if not isinstance(problem.loss, EnclosingBall):
        return None
    diagonal = source_of(problem).diagonal
    constant = np.ptp(diagonal) <= 64 * EPS * diagonal.max()
    return float(diagonal.min()) if constant and traits(problem.kernel).pairwise else np.nan
