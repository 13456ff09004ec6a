"""The compiled head start, against SMO written out plainly."""

import math

import numpy as np
import pytest
from sklearn.datasets import make_classification

from kernelopt import Problem, kernels, losses, solve
from kernelopt.sharing import Team
from kernelopt.sharing.pairs import head_start


def make_problem(size, width=6, **changes):
    X, y = make_classification(size, width, flip_y=0.05, random_state=size)
    weights = np.random.default_rng(0).uniform(0.5, 2, size) * (np.arange(size) % 7 > 0)
    parts = {"kernel": kernels.Gaussian(1 / width), "loss": losses.Hinge(), "C": 2}
    return Problem(X + 1e4, y, sample_weight=weights, **parts).replace(**changes)


def start(problem, allowed, **options):
    with Team(n_jobs=1) as team:
        run = team.run(problem, problem._source.gram(team.resources), 1e-6, None)
        return *head_start(run, allowed, **options), run.start


def limits(problem):
    y, C = 2.0 * problem.y - 1, problem.C * problem.sample_weight
    return y, -C * (y < 0), C * (y > 0)


def plain_smo(problem, steps):
    K, (y, low, high) = problem.kernel(problem.X), limits(problem)
    alpha = np.zeros(len(y))
    for _ in range(steps):
        rates = y - K @ alpha
        i = np.argmax(np.where(alpha < high - 1e-12, rates, -np.inf))
        slopes, curvatures = np.maximum(rates[i] - rates, 0), np.maximum(2 - 2 * K[i], 1e-12)
        j = np.argmax(np.where(alpha > low + 1e-12, slopes**2 / curvatures, -np.inf))
        step = min(slopes[j] / curvatures[j], high[i] - alpha[i], alpha[j] - low[j])
        alpha[i], alpha[j] = alpha[i] + step, alpha[j] - step
    return alpha


def test_its_first_steps_are_those_of_plain_smo():
    # Small bounds stop each step short, so that no two rates tie and the path is unique.
    problem = make_problem(101, C=0.1)
    steps, _, found = start(problem, 1e-3, most_steps=25)
    assert steps == 25
    np.testing.assert_allclose(found.coef, plain_smo(problem, 25), atol=1e-5)


@pytest.mark.parametrize(("size", "width"), [(9, 4), (128, 6), (333, 37)])
def test_it_ends_feasible_and_optimal_and_reports_the_true_violation(size, width):
    problem = make_problem(size, width)
    _, violation, found = start(problem, 1e-4)
    alpha, (y, low, high) = found.coef, limits(problem)
    assert abs(alpha.sum()) < 1e-10
    assert np.all((low - 1e-12 <= alpha) & (alpha <= high + 1e-12))
    rates = y - problem.kernel(problem.X) @ alpha
    expected = rates[alpha < high - 1e-12].max() - rates[alpha > low + 1e-12].min()
    assert violation == pytest.approx(expected, abs=1e-9)
    assert violation <= 1e-4
    np.testing.assert_allclose(alpha, solve(problem, tol=1e-11).coef, atol=0.01)


def test_it_gives_up_when_its_rows_run_out():
    _, violation, found = start(make_problem(1500, kernel=kernels.Gaussian(50.0)), 1e-3)
    assert 900 < np.count_nonzero(found.coef) <= 1024
    assert violation > 0.1


@pytest.mark.parametrize(
    "changes",
    [
        {"loss": losses.SquaredHinge()},
        {"loss": 2 * losses.Hinge()},
        {"kernel": kernels.Laplace(0.1)},
        {"kernel": 2 * kernels.Gaussian(0.1)},
        {"kernel": kernels.Gaussian(1e40)},
        {"fit_intercept": False},
        {"covariates": np.arange(50.0)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_it_leaves_other_problems_alone(changes):
    assert start(make_problem(50, **changes), 1e-3) == (0, math.inf, None)
