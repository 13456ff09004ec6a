"""What a LIBSVM model was trained with, as far as its coefficients show.

None of it is trusted. It only chooses the problem for which the model is then judged.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.cli.libsvm.file import ModelFile

#: svm-train leaves a free vector's margin within its -e of 1, by default 0.001.
_LEAST_FREE_MARGIN = 0.99
#: Coefficients this close to a bound are on it.
_CLOSE = 1 - 1e-9


def _tidy(value: float) -> float:
    return float(f"{value:.12g}")


def cost(model: ModelFile, weights: Array) -> float:
    """C bounds each coefficient over its row's weight, and `weights` are those of the vectors.

    If no coefficient reaches it, every C from their largest up has the same optimum.
    """
    return _tidy((np.abs(model.coef) / weights[:, None]).max(initial=0)) or 1.0


def class_costs(model: ModelFile, weights: Array, values: Callable[[Index], Array]) -> Array:
    """Each class's C. One has its own only if its coefficients show that they are held at it.

    That is so if its largest is reached twice, or by a vector inside the margin. `values` gives
    the functions at some vectors, positive for the second class of each pair.
    """
    sizes, count = np.abs(model.coef) / weights[:, None], model.coef.shape[1] + 1
    largest, held = np.zeros(count), np.zeros(count, bool)
    for own in np.unique(model.owners):
        members = np.flatnonzero(model.owners == own)
        largest[own] = sizes[members].max()
        vectors, columns = np.nonzero(sizes[members] >= _CLOSE * largest[own])
        pair = np.flatnonzero((model.pairs == own).any(axis=1))[columns[0]]
        sign = 1 if model.pairs[pair, 1] == own else -1
        inside = sign * values(members[vectors[:1]])[0, pair] < _LEAST_FREE_MARGIN
        held[own] = largest[own] > 0 and (len(vectors) > 1 or inside)
    common = largest[held].min() if held.any() else cost(model, weights)
    return np.array([_tidy(each) for each in np.maximum(largest, common)])


def nu(model: ModelFile, weights: Array, totals: Array, C: float) -> float:
    """The multipliers add up to nu times the rows' `totals`, in units in which 1 bounds them.

    The unit is 1 for one class, and C in regression. nu-SVC divides each pair's by its margin, so
    the largest stands for 1. A pair with none at its bound gives too large a nu, so the least over
    the pairs is taken.
    """
    sums = np.abs(model.functions).sum(axis=1)
    if model.svm_type == "nu_svc":
        sizes = np.abs(model.functions.data) / weights[model.functions.indices]
        units = np.array([sizes[a:b].max(initial=0) for a, b in pairwise(model.functions.indptr)])
        sums, totals = sums / np.where(units > 0, units, 1), totals[model.pairs].sum(axis=1)
    elif model.svm_type == "nu_svr":
        sums = sums / C
    return min(1.0, _tidy((sums / totals).min())) or 1.0


def epsilon(model: ModelFile, support: Index, errors: Array, weights: Array, C: float) -> float:
    """The tube's half-width, from the absolute errors and the weights of all rows.

    The gap is C sum s max(0, error - epsilon) + epsilon sum |a| and a constant, which is least
    where the rows outside the tube weigh sum |a| / C. Free vectors are on its wall, to svm-train's
    tolerance, so the shortest decimal among their errors is taken in its place.
    """
    sizes, order = np.abs(model.coef[:, 0]), np.argsort(-errors)
    outside = np.searchsorted(np.cumsum(weights[order]), _CLOSE * sizes.sum() / C)
    best = float(errors[order[min(outside, len(order) - 1)]])
    free = errors[support[sizes < _CLOSE * C * weights[support]]]
    slack = 1e-9 * errors.max()
    low, high = free.min(initial=best) - slack, free.max(initial=best) + slack
    candidates = [0.0, *(float(f"{best:.{digits}g}") for digits in range(1, 18))]
    if low <= high - best:  # errors about a wall at zero fold over
        low = 0.0
    return next(each for each in candidates if low <= each <= high)
