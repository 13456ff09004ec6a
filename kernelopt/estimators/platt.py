"""Platt's scaling, as LIBSVM does it.

A binary problem's decision value v has the log-odds a v + b, where a and b are fitted to values
held out by five-fold cross-validation (Platt 1999; Lin, Lin and Weng 2007). The folds' models see
the class weights and the sigmoid does not, so a rare class keeps its true share. The pairs of many
classes are coupled by the second method of Wu, Lin and Weng (2004).

Unlike LIBSVM's, the folds are stratified and the same every time, and sample weights count.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.batch import Pool
from kernelopt.estimators.calibration import FOLDS, Refits
from kernelopt.estimators.multiclass import Scheme

#: LIBSVM's floor under a pair's probability.
_LEAST = 1e-7
#: The most decision values that are held at once.
_VALUES = 1 << 22
_NEWTON_STEPS, _HALVINGS = 100, 40


@dataclass(frozen=True, eq=False)
class Platt(Refits):
    """All that is needed to fit the sigmoids, which is done when they are first asked for.

    Attributes:
        sample_weights: `weights` without the classes' factors.
    """

    sample_weights: Array = field(kw_only=True)

    @cached_property
    def sigmoids(self) -> Array:
        """A row (a, b) for each binary problem."""
        problems, positive = _problems_of_classes(self.scheme)
        with Pool(**self.options) as pool:
            rows, values = self._held_out(pool, problems)
        own = np.searchsorted(self.scheme.present, self.scheme.labels[rows])
        weights = np.repeat(self.sample_weights[rows], problems.shape[1])
        return fit_sigmoids(problems[own].ravel(), values.ravel(), positive[own].ravel(), weights)

    def _held_out(self, pool: Pool, problems: Index) -> tuple[Index, Array]:
        """Rows, and each one's values in the problems of its class."""
        folds = _folds(self.scheme.labels)
        # A class of one row cannot be held out. The first fold's model gives it a value.
        unscored = (folds < 0) & (self.scheme.labels >= 0)
        held, values, errors = [], [], []
        for fold in np.unique(folds[folds >= 0]):
            rows = np.flatnonzero((folds == fold) | unscored)
            weights = np.where(folds == fold, 0, self.weights)
            try:
                values.append(self._values(pool, weights, rows, problems))
            except InputError as error:  # such as a nu that is infeasible without these rows
                errors.append(str(error))
                continue
            held.append(rows)
            unscored[:] = False
        if not held:  # the rows' own values must do, and the targets' smoothing keeps them modest
            self._warn_of_no_folds(errors)
            held = [np.flatnonzero(self.scheme.labels >= 0)]
            values = [self._values(pool, self.weights, held[0], problems)]
        return np.concatenate(held), np.concatenate(values)

    def _values(self, pool: Pool, weights: Array, rows: Index, problems: Index) -> Array:
        expansions, found = self._refit(pool, weights), []
        for part in np.array_split(rows, 1 + len(rows) * (problems.max() + 1) // _VALUES):
            own = np.searchsorted(self.scheme.present, self.scheme.labels[part])
            values = expansions(self.source.rows[part], pool.resources.threads)
            found.append(np.take_along_axis(values, problems[own], axis=1))
        return np.concatenate(found)


def _is_paired(scheme: Scheme) -> bool:
    return scheme.pairs or len(scheme.present) == 2


def _problems_of_classes(scheme: Scheme) -> tuple[Index, Array]:
    """For each class present, the problems that its rows are in, and if they are positive there."""
    count = len(scheme.present)
    same = np.eye(count, dtype=bool)
    if not _is_paired(scheme):
        return np.tile(np.arange(count), (count, 1)), same
    pairs = np.zeros((count, count), np.intp)
    pairs[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
    later = np.tri(count, dtype=bool)
    return (pairs + pairs.T)[~same].reshape(count, -1), later[~same].reshape(count, -1)


def _folds(labels: Array) -> Index:
    """Each row's fold, or -1 if it has no weight or is all of its class.

    Copies of a row fall in several folds. Where rows repeat, new ones repeat them too, and a model
    that had seen no copy would look worse than it is.
    """
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.bincount(labels[rows])[labels[rows]] > 1]
    rows = np.random.RandomState(0).permutation(rows)  # its stream never changes
    folds = np.full(len(labels), -1)
    folds[rows[np.argsort(labels[rows], kind="stable")]] = np.arange(len(rows)) % FOLDS
    return folds


def fit_sigmoids(problems: Index, values: Array, positive: Array, weights: Array) -> Array:
    """The (a, b) of each problem that maximise the likelihood of Platt's targets.

    The arguments have an entry for each row of each problem. Newton's method with backtracking
    runs on all problems at once, and on standardised values, so that their unit has no effect.
    """

    def total(terms: Array) -> Array:
        return np.bincount(problems, terms)

    # A side of n rows is right with probability (n + 1) / (n + 2).
    doubt = 1 / (np.where(positive, total(positive)[problems], total(~positive)[problems]) + 2)
    targets, shares = np.where(positive, 1 - doubt, doubt), weights / total(weights)[problems]
    centre = total(shares * values)
    spread = np.sqrt(total(shares * (values - centre[problems]) ** 2))
    spread[spread <= 1e-12 * np.abs(centre)] = np.inf  # constant values say nothing
    z = (values - centre[problems]) / spread[problems]

    def log_odds(point: Array) -> Array:
        return point[problems, 0] * z + point[problems, 1]

    def loss(point: Array) -> Array:
        odds = log_odds(point)
        return total(shares * (np.logaddexp(0, odds) - targets * odds))

    point = np.column_stack([np.zeros(len(centre)), special.logit(total(shares * targets))])
    for _ in range(_NEWTON_STEPS):
        p = special.expit(log_odds(point))
        errors, curvatures = shares * (p - targets), shares * p * (1 - p)
        gradient = np.column_stack([total(errors * z), total(errors)])
        hessian = np.column_stack([total(curvatures * z**power) for power in (2, 1, 1, 0)])
        hessian = hessian.reshape(-1, 2, 2) + 1e-12 * np.eye(2)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        before, decrement = loss(point), (gradient * step).sum(axis=1)
        if (decrement <= 1e-18).all():
            break
        for _ in range(_HALVINGS):
            if not (worse := loss(point - step) > before * (1 + 1e-12)).any():
                break
            step[worse] /= 2
        point -= step
    slopes = point[:, 0] / spread
    return np.column_stack([slopes, point[:, 1] - slopes * centre])


def probabilities(scheme: Scheme, sigmoids: Array, values: Array) -> Array:
    """A row for each input and a column for each class, from a row of values for each problem."""
    found = np.clip(special.expit(values.T * sigmoids[:, 0] + sigmoids[:, 1]), _LEAST, 1 - _LEAST)
    if len(scheme.present) == 2:
        found = np.hstack([1 - found, found])
    elif _is_paired(scheme):
        found = _coupled(found, len(scheme.present))
    return scheme.widen(found / found.sum(axis=1, keepdims=True), 0.0)


def _coupled(wins: Array, count: int) -> Array:
    """A multiple of the p that minimises the sum of (r_ji p_i - r_ij p_j)^2 and adds up to 1.

    Here r_ij is the probability that class i beats class j. The sum is p'Qp, so Qp is constant at
    the minimum. So then is (Q + 11')p, and that matrix is definite even if the pairs agree exactly.
    """
    first, second = np.triu_indices(count, 1)
    r = np.zeros((len(wins), count, count))
    r[:, first, second], r[:, second, first] = 1 - wins, wins
    system = 1 - r * r.transpose(0, 2, 1)
    system[:, np.arange(count), np.arange(count)] += np.einsum("nji,nji->ni", r, r)
    p = np.linalg.solve(system, np.ones((len(wins), count, 1)))[..., 0]
    return np.maximum(p, np.finfo(float).eps)  # it is positive, but for rounding
