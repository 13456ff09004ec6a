"""A model as f = L beta, for the methods that hold the whole problem in memory."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, dense
from kernelopt.base.lazy import linalg
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.kernels.base import traits
from kernelopt.kernels.precise import precise_block, precise_diagonal
from kernelopt.numerics.cholesky import pivoted_cholesky
from kernelopt.numerics.doubled import Doubled, weighted_rows
from kernelopt.penalties.bound import CoefficientCost

#: In double-double, a pivot below this share of its row's k(x, x) is noise.
_NOISE = 1e-27
#: Up to this rank, one more factorisation for each candidate costs little.
_LOW_RANK = 200


def has_narrow_features(form: Form, gram: Gram) -> bool:
    return (
        form.cost.radial
        and gram.features is not None
        and gram.features.shape[1] <= len(form.used_rows)
    )


def design(form: Form, gram: Gram) -> tuple[Any, Callable[[Array], Array]]:
    """A matrix L, a row for each term, with f = L beta; and the map from beta to coefficients.

    For a norm penalty |f| = |beta|. cvxpy gets this factor because its `quad_form` rejects many
    valid kernels.
    """
    used = form.used_rows

    def spread(rows: Array, values: Array) -> Array:
        return np.bincount(rows, values, form.size).astype(float)

    if isinstance(form.cost, CoefficientCost):
        return _to_terms(form, gram.square(used)), lambda beta: spread(used, beta)
    if gram.features is not None and has_narrow_features(form, gram):
        features = gram.features[used]
        matrix = form.map.apply(gram.features)

        def to_coef(beta: Array) -> Array:
            if form.is_general or not (form.offsets.has_intercept and len(beta) < len(used)):
                return spread(used, coefficients_for(dense(features), beta))
            # They sum to zero as the optimum's do, and so give the same w about any centre.
            with_ones = np.c_[dense(features), np.ones(len(used))]
            return spread(used, coefficients_for(with_ones, np.append(beta, 0.0)))

        return matrix, to_coef
    return _by_pivots(form, *pivoted_cholesky(gram.square(used)))


def low_rank_design(
    form: Form, gram: Gram, most: int
) -> tuple[Any, Callable[[Array], Array]] | None:
    """`design` for a norm penalty without the whole matrix, if its rank is below `most`."""
    if most < 1:
        return None
    factor = gram.low_rank_factor(form.used_rows, most)
    factor.grow(most)
    return _by_pivots(form, factor.matrix.T, factor.pivots) if len(factor.pivots) < most else None


def _by_pivots(form: Form, factor: Array, pivots: Index) -> tuple[Any, Callable[[Array], Array]]:
    if len(pivots) == 0:
        return np.zeros((len(form.weights), 1)), lambda beta: np.zeros(form.size)
    rows, triangle = form.used_rows[pivots], factor[pivots].T
    return _to_terms(form, factor), lambda beta: np.bincount(
        rows, linalg.solve_triangular(triangle, beta, check_finite=False), form.size
    )


def coefficients_for(features: Array, w: Array, stages: int = 3) -> Array:
    """An a with F'a = w, to more digits than one float64 on each row would give.

    Where columns differ in scale, the narrow ones need large coefficients, whose last digits then
    matter in the wide ones. So a second set of rows, and a third, make up for the rounding so far.
    """
    sizes = np.abs(features).max(axis=0)
    sizes[sizes == 0] = 1.0
    coef, missing = np.zeros(len(features)), w
    for _ in range(stages):
        rows = np.flatnonzero(coef == 0)
        if len(rows) == 0 or not np.isfinite(missing).all():
            break
        scaled = (features[rows] / sizes).T
        pivots = linalg.qr(scaled, mode="r", pivoting=True)[1][: len(w)]
        coef[rows[pivots]] = np.linalg.lstsq(scaled[:, pivots], missing / sizes)[0]
        support = np.flatnonzero(coef)
        block, exact = features[support].__getitem__, np.zeros(len(support))
        found = weighted_rows(Doubled(coef[support]), exact, block, len(w), len(features))[0]
        missing = (Doubled(w) - found).high
    return coef


def _to_terms(form: Form, matrix: Array) -> Array:
    """A @ matrix, for a matrix with a row for each of the rows that are used."""
    return form.map.among_used().apply(matrix)


def has_precise_design(source: GramSource) -> bool:
    """Whether double-double has a formula for the kernel, and can add anything to float64."""
    accuracy = source.accuracy
    has_formula = accuracy.derived and accuracy.roundings < np.inf  # or else it overflows
    return traits(source.fitted).psd and has_formula and not accuracy.exact_features


def precise_design(
    form: Form, source: GramSource, most: int, pause: Callable[[], None], least: float = _NOISE
) -> tuple[Array, Callable[[Array], Array]]:
    """`design` for a norm penalty, by pivoted Cholesky in double-double, up to the rank `most`.

    Rounding K hides every direction of L below sqrt(eps), and at a large C the optimum uses those.
    Rounding L, as here, hides only those below eps. Pivots below the share `least` of their row's
    k(x, x) are left out.
    """
    used, kernel = form.used_rows, source.fitted
    rows, size = source.rows[used], len(used)
    left, most = precise_diagonal(kernel, rows), min(most, size)
    noise, (high, low) = least * left.high, np.zeros((2, most, size))  # L', a row at a time
    pivots: list[int] = []
    while (open_rows := left.high > noise).any() and len(pivots) < most:
        pause()
        rank, pivot = len(pivots), int(np.argmax(open_rows * left.high))
        weights = Doubled(high[:rank, pivot], low[:rank, pivot])
        explained = weighted_rows(
            weights, np.zeros(rank), lambda span: Doubled(high[span], low[span]), size, max(rank, 1)
        )[0]
        column = precise_block(kernel, rows[[pivot]], rows).map(itemgetter(0)) - explained
        column = column / left.map(itemgetter([pivot])).sqrt()
        high[rank], low[rank], left = column.high, column.low, left - column * column
        noise[pivot] = np.inf
        pivots.append(pivot)
    rank = len(pivots)

    def to_coef(beta: Array) -> Array:
        """Back substitution, in which each coefficient makes up for rounding the ones before."""
        coef, rest = np.zeros(form.size), Doubled(beta[:rank])
        for j, pivot in reversed(list(enumerate(pivots))):
            coef[used[pivot]] = rest.high[j] / high[j, pivot]
            rest = rest - Doubled(high[:rank, pivot], low[:rank, pivot]) * coef[used[pivot]]
        others = np.flatnonzero(coef[used] == 0)
        if 0 < rank <= min(len(others), _LOW_RANK):  # and other rows, for the rounding of those
            coef[used[others]] = coefficients_for(high[:rank, others].T, rest.high, stages=1)
        return coef

    return _to_terms(form, high[: max(rank, 1)].T), to_coef
