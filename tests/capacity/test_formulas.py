"""The formulas and `shatters`, against enumeration with linear programs."""

import itertools
import math

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.optimize import linprog
from sklearn.preprocessing import PolynomialFeatures

from kernelopt import NotPSDError, Problem, capacity, kernels, losses, solve

LINEAR = kernels.Linear()


def separable(F, y):
    signed = -np.asarray(y)[:, None] * F
    return linprog(np.zeros(F.shape[1]), signed, -np.ones(len(F)), bounds=(None, None)).success


def labellings(n):
    """One of each pair of opposite labellings."""
    return [(1, *rest) for rest in itertools.product((1, -1), repeat=n - 1)]


@pytest.mark.parametrize("n", [2, 3, 4, 5, 6])
def test_the_bound_is_tight_on_a_regular_simplex(n):
    X = np.eye(n)
    problems = (Problem(X, y, kernel=LINEAR, loss=losses.HardMargin()) for y in labellings(n)[1:])
    margin, radius = min(capacity.margin(solve(p)) for p in problems), capacity.radius(LINEAR, X)
    assert capacity.vc_dimension_bound(radius, margin) == n
    assert capacity.fat_shattering_bound(radius, 2 / margin, 2) == n
    assert (radius**2 / margin**2 + 1 < n - 0.1) == (n % 2 == 1)  # without the ceiling it fails


def test_limits_of_the_dimension_bounds():
    assert capacity.vc_dimension_bound(10, 1) == 101
    assert capacity.vc_dimension_bound(10, 1, dimension=2) == 3
    assert capacity.vc_dimension_bound(1, math.inf) == capacity.fat_shattering_bound(1, 0, 1) == 1


def test_vc_confidence():
    # 10 (ln 200 + 1) + ln 80 = 67.365200
    assert capacity.vc_confidence(10, 1000, 0.05) == pytest.approx(math.sqrt(0.0673652), rel=1e-7)
    assert (np.diff([capacity.vc_confidence(h, 100, 0.05) for h in range(1, 100)]) > 0).all()


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (capacity.vc_confidence, (100, 100, 0.05), "h < n"),
        (capacity.vc_confidence, (0, 100, 0.05), "h must"),
        (capacity.vc_confidence, (5, 100, 1), "delta must"),
        (capacity.vc_dimension_bound, (1, 0), "margin must"),
        (capacity.fat_shattering_bound, (1, 1, -1), "scale must"),
        (capacity.cover_probability, (2.5, 1), "n must"),
        (capacity.shatters, (LINEAR, np.zeros((1001, 1))), "at most 1,000"),
        (capacity.shatters, (LINEAR, np.zeros((0, 1))), "no rows"),
        (capacity.shatters, ("linear", [[1]]), "must be a Kernel"),
    ],
)
def test_bad_arguments(function, arguments, words):
    with pytest.raises(ValueError, match=words):
        function(*arguments)


@pytest.mark.parametrize(("n", "dimension"), [(2, 3), (4, 1), (5, 2), (6, 3), (7, 4)])
def test_cover_counts_the_separable_labellings(n, dimension):
    X = np.random.default_rng(n).normal(size=(n, dimension))
    counted = np.mean([separable(X, y) for y in labellings(n)])
    assert capacity.cover_probability(n, dimension) == counted


def test_cover_for_many_points():
    assert {capacity.cover_probability(2 * P, P) for P in (1, 8, 18, 700)} == {0.5}
    for n in (10_000, 10_001, 10**9):
        expected = stats.binom.cdf(n // 2 - 31, n - 1, 0.5)
        assert capacity.cover_probability(n, n // 2 - 30) == pytest.approx(expected)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
def test_shatters_agrees_with_trying_every_labelling(degree, fit_intercept):
    random, answers = np.random.default_rng(degree), set()
    kernel = LINEAR if degree == 1 else kernels.Polynomial(2, coef0=0)
    for n in [1, 2, 3, 4, 5] * 4:
        X = random.integers(-1, 3, size=(n, 2)).astype(float)  # often collinear or repeated
        F = PolynomialFeatures((degree, degree), include_bias=fit_intercept).fit_transform(X)
        result = capacity.shatters(kernel, X, fit_intercept=fit_intercept)
        assert bool(result) == all(separable(F, y) for y in labellings(n))
        assert result or not separable(F, result.labelling)
        answers.add(bool(result))
    assert answers == {True, False}


def test_a_gaussian_shatters_distinct_points_however_close():
    X = np.linspace(0, 1, 40)[:, None]
    for form in (np.asarray, sparse.csr_array):
        assert capacity.shatters(kernels.Gaussian(0.01), form(X))
        twins = capacity.shatters(kernels.Gaussian(1), form(np.vstack([X, X[7]])))
        assert twins.labelling[7] != twins.labelling[-1]


def test_shattering_ignores_units_and_float32_noise():
    triangle = np.array([[0, 0], [1, 0], [0, 1.0]])
    assert capacity.shatters(LINEAR, triangle * [1e-9, 1e3] + [0, 1e12])
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(4, 2)).astype(np.float32)
        assert not capacity.shatters(kernels.Precomputed(), X @ X.T)
    with pytest.raises(NotPSDError):
        capacity.shatters(kernels.Precomputed(), [[1, 2], [2, 1]])
