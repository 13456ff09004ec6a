"""The routes that many rows and classes take, and offsets far from zero."""

import numpy as np
import pytest
from joint.parts import classes, multinomial, survival
from scipy.special import softmax

from kernelopt import Problem, kernels, losses, solve
from kernelopt.gram import GramSource, many
from kernelopt.numerics.ball import U
from kernelopt.runtime.resources import Resources

GAUSSIAN = kernels.Gaussian(0.5)


@pytest.mark.parametrize("kernel", [GAUSSIAN, 2 * GAUSSIAN + kernels.Linear() + 3])
def test_shared_products_are_within_their_bound(kernel):
    random, X = np.random.default_rng(0), classes(1700)[0]
    weights = (
        random.normal(size=(11, 1700))
        * (random.random(1700) < 0.95)
        * np.logspace(-9, 9, 11)[:, None]
    )
    matrix, lengths = kernel(X), np.sqrt(np.diagonal(kernel(X)))
    sizes = np.outer(np.abs(weights) @ lengths, lengths)
    with Resources(n_jobs=2) as resources:
        gram = GramSource(kernel, X).gram(resources)
        for found in gram.times_many(weights), many.by_blocks(gram, weights, False):
            assert (np.abs(found - weights @ matrix) <= gram.depth_of_many * U * sizes).all()


def test_many_rows_meet_the_conditions_of_an_optimum():
    X, labels = classes(1400, 5)
    kernel = kernels.Laplace(1.0)
    functions, problem = multinomial(X, labels, kernel, 1e-4)
    solution = solve(problem, tol=1e-8)
    misses = np.eye(5)[labels].T - softmax([solution[f](X) for f in functions], axis=0)
    left = misses / (2e-4 * 1400) - solution.coef.reshape(5, -1)
    assert 1e-4 * np.sum(left * (left @ kernel(X))) < 1e-7
    assert np.abs(misses.mean(axis=1)).max() < 1e-6


def test_columns_and_covariates_far_from_zero_change_nothing():
    (X, labels), (T, y) = classes(30), survival()

    def objectives(origin):
        hazards = Problem(
            T, y, kernel=GAUSSIAN, loss=losses.Cox(), C=1, covariates=T[:, 0] + origin
        )
        problems = multinomial(X + origin, labels, kernels.Linear(), 0.01)[1], hazards
        return [solve(each, backend="newton").certificate.primal_objective for each in problems]

    assert objectives(2000) == pytest.approx(objectives(0), rel=2e-6)
