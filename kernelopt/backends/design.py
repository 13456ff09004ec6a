"""A model as f = L beta, for the methods that hold the whole problem in memory."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, dense
from kernelopt.base.lazy import linalg
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.kernels.base import traits
from kernelopt.kernels.precise import precise_block, precise_diagonal
from kernelopt.numerics.cholesky import pivoted_cholesky
from kernelopt.numerics.doubled import Doubled, weighted_rows
from kernelopt.penalties.bound import CoefficientCost, RadialCost

#: In double-double, a pivot below this share of its row's k(x, x) is noise.
_NOISE = 1e-27


def has_narrow_features(form: Form, gram: Gram) -> bool:
    radial = isinstance(form.cost, RadialCost)
    return radial and gram.features is not None and gram.features.shape[1] <= len(form.used_rows)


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
        return matrix, lambda beta: spread(used, linalg.lstsq(dense(features).T, beta)[0])
    factor, pivots = pivoted_cholesky(gram.square(used))
    if len(pivots) == 0:
        return np.zeros((len(form.weights), 1)), lambda beta: np.zeros(form.size)
    triangle = factor[pivots].T
    return _to_terms(form, factor), lambda beta: spread(
        used[pivots], linalg.solve_triangular(triangle, beta)
    )


def _to_terms(form: Form, matrix: Array) -> Array:
    """A @ matrix, for a matrix with a row for each of the rows that are used."""
    return form.map.among_used().apply(matrix)


def has_precise_design(source: GramSource) -> bool:
    """Whether double-double has a formula for the kernel, and can add anything to float64."""
    accuracy = source.accuracy
    return traits(source.fitted).psd and accuracy.derived and not accuracy.exact_features


def precise_design(
    form: Form, source: GramSource, pause: Callable[[], None]
) -> tuple[Array, Callable[[Array], Array]]:
    """`design` for a norm penalty, by pivoted Cholesky in double-double.

    Rounding K hides every direction of L below sqrt(eps), and at a large C the optimum uses those.
    Rounding L, as here, hides only those below eps.
    """
    used, kernel = form.used_rows, source.fitted
    rows, size = source.rows[used], len(used)
    matrix, left = precise_block(kernel, rows, rows), precise_diagonal(kernel, rows)
    noise, (high, low) = _NOISE * left.high, np.zeros((2, size, size))  # L', a row at a time
    pivots: list[int] = []
    while (open_rows := left.high > noise).any():
        pause()
        rank, pivot = len(pivots), int(np.argmax(open_rows * left.high))
        weights = Doubled(high[:rank, pivot], low[:rank, pivot])
        explained = weighted_rows(
            weights, np.zeros(rank), lambda span: Doubled(high[span], low[span]), size, max(rank, 1)
        )[0]
        column = matrix.map(itemgetter(pivot)) - explained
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
        return coef

    return _to_terms(form, high[: max(rank, 1)].T), to_coef
