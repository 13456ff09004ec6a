"""Lengths in feature space: a solution's margin, and the ball around the rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.capacity.models import one_solution
from kernelopt.gram import Gram, GramSource
from kernelopt.kernels import Kernel, Linear, Polynomial
from kernelopt.kernels.base import traits
from kernelopt.kernels.derivatives import plain_kernel
from kernelopt.losses import EnclosingBall
from kernelopt.modelling.inputs import Inputs
from kernelopt.modelling.problem import Problem, form_of, plain_form, source_of
from kernelopt.numerics.ball import UNDERFLOW
from kernelopt.result import margin_edge
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.solution import Solution
from kernelopt.solving import solve

#: A row this close to the margin's edge is on it, as in `Solution.margin_rows`.
_ON_EDGE = 1e-3
#: A kernel is fitted again to this many rows, to see whether that changes it.
_PROBE_ROWS = 100


def margin(solution: Solution) -> float:
    """The geometric margin `1 / |f|`: the distance in feature space from p = 0 to p = 1.

    It is infinite for f = 0. For nu-SVC and the one-class SVM, whose margin ends at p = rho, it is
    `rho / |f|`.

    Raises:
        NotPSDError: If the kernel is indefinite, and so has no feature space.
    """
    found = Geometry(solution).margin
    if found is None:
        raise InputError("An enclosing ball has no margin. For its size, use capacity.radius.")
    return found


def radius(kernel: Kernel, X: Any, *, tol: float = 1e-6) -> float:
    """The radius of the smallest ball in feature space that holds every row of X.

    It solves `losses.EnclosingBall()` and takes the primal side of the certificate, so it is never
    too small, and its square is too large by at most the share `tol`, besides rounding. Where that
    cannot be proved there is a `NotCertifiedWarning`, and the result is still an upper bound.
    """
    return _radius(Problem(X, kernel=kernel, loss=EnclosingBall()), tol)


def _radius(ball: Problem, tol: float = 1e-6) -> float:
    source = source_of(ball)
    if traits(source.fitted).explicit and not is_sparse(source.encoded):
        # A shift changes no distance, and far from the origin the inner products would cancel.
        features = source.encoded[form_of(ball).used_rows]
        ball = Problem(features - features.mean(axis=0), kernel=Linear(), loss=ball.loss)
    certificate = solve(ball, tol=tol).certificate
    # The optimum is R^2 / 2, and the primal objective is above it.
    return math.sqrt(2 * certificate.upper_bound) if certificate.upper_bound > UNDERFLOW else 0.0


def checked_source(kernel: Kernel, X: Any) -> GramSource:
    """A kernel with at least one validated row."""
    require_part("kernel", kernel, Kernel, "kernels.Gaussian(0.1)")
    rows = kernel.prepare(X)
    if rows.shape[0] == 0:
        raise InputError("X has no rows. Give at least one.")
    return GramSource(kernel, rows)


def psd_gram(source: GramSource, resources: Resources, used: Index | None = None) -> Gram:
    """The Gram matrix, once the kernel is known to have a feature space on the `used` rows."""
    gram = source.gram(resources)
    source.evidence(gram, needs_psd=True, used=used)
    return gram


def require_solution(solution: Any) -> None:
    """Raises unless it is that of a `Problem`."""
    require_part("solution", solution, Solution, "the result of solve(problem)")
    if solution._model is None:
        raise InputError(
            "This needs the solution of a Problem, but got that of a Minimize, which has no one "
            "function, training set or loss. Read its functions as solution[f](X) and "
            "solution[f].norm(), or state the model as Problem(..., constraints=g)."
        )


def training_support(solution: Solution) -> Index:
    """Its support among the rows with weight, and so without the inputs of constraints."""
    return np.intersect1d(solution.support, plain_form(solution.problem).used_rows)


class Geometry:
    """A solution's measurements, each made once, over the rows that have weight.

    Each such row counts once: weights change which model is found, not how rows are drawn.
    """

    def __init__(self, solution: Solution) -> None:
        require_solution(solution := one_solution(solution))
        self.solution, self.problem = solution, solution.problem
        self.rows = plain_form(self.problem).used_rows
        self.size = len(self.rows)
        self.diagonal = source_of(self.problem).diagonal[self.rows]
        #: The value of y p at which the margin ends.
        self.edge = max(margin_edge(solution), 0.0)

    @cached_property
    def norm(self) -> float:
        with Resources() as resources, single_threaded_blas():
            used, coef = form_of(self.problem).used_rows, self.solution.coef
            gram = psd_gram(source_of(self.problem), resources, used)
            return math.sqrt(max(gram.quadratic_form(coef), 0)) if coef.any() else 0.0

    @property
    def margin(self) -> float | None:
        if isinstance(self.problem.loss, EnclosingBall):
            return None
        if self.edge == 0:
            return 0.0
        return self.edge / self.norm if self.norm else math.inf

    @cached_property
    def radius(self) -> float:
        source = source_of(self.problem)
        weights = np.bincount(self.rows, minlength=source.rows.shape[0])
        return _radius(
            Problem(
                Inputs(source), kernel=source.kernel, loss=EnclosingBall(), sample_weight=weights
            )
        )

    @property
    def dimension(self) -> int | None:
        """Of the feature space, less any constant feature, where it is known to be finite."""
        source = source_of(self.problem)
        kernel = plain_kernel(source.fitted)
        if traits(kernel).explicit:
            return int(source.encoded.shape[1])
        if type(kernel) is not Polynomial:
            return None
        width, degree = self.problem.X.shape[1], kernel.degree
        if kernel.coef0 == 0:
            return math.comb(width + degree - 1, degree)
        return math.comb(width + degree, degree) - 1

    @cached_property
    def kernel_is_learnt(self) -> bool:
        """Whether the kernel's values depend on which rows it was fitted to."""
        source = source_of(self.problem)
        if source.fitted is source.kernel:
            return False
        known = traits(source.fitted)
        if known.assumptions or known.pairwise:  # as a repaired or approximated kernel has
            return bool(known.assumptions)
        some = self.rows[: min(self.size // 2, _PROBE_ROWS)]
        try:
            alone = source.kernel(source.rows[some])
        except InputError:  # it needs more rows to learn from
            return True
        with Resources() as resources:
            together = source.gram(resources).square(some)
        return not np.allclose(alone, together, rtol=1e-9, atol=1e-12 * self.diagonal.max())

    @property
    def signs(self) -> Array:
        """A classifier's labels as -1 and +1."""
        y, classes = self.problem.y, self.problem.classes
        assert y is not None
        assert classes is not None
        return np.where(y[self.rows] == classes[1], 1.0, -1.0)

    @cached_property
    def margins(self) -> Array:
        """y p, for a classifier."""
        problem = self.problem
        p = self.solution.decision_function(problem.X, covariates=problem.covariates)
        return self.signs * p[self.rows]

    @property
    def training_error(self) -> float:
        """The share of the rows that are not strictly on their own side."""
        return float(np.mean(self.margins <= 0))

    @property
    def margin_error(self) -> float:
        """The share of the rows that are misclassified or inside the margin."""
        return float(np.mean(self.margins <= (1 - _ON_EDGE) * self.edge))
