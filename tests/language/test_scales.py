"""Raw scales and rounded coefficients change neither the problem nor what is said of it."""

import re
from fractions import Fraction

import numpy as np
import pytest

from kernelopt import Function, Minimize, Variable, kernels, losses, solve
from kernelopt.gram.blocks import BlockGram
from kernelopt.numerics.ball import U
from kernelopt.runtime.resources import Resources

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (49, 1))  # 49 times the float nearest to 1 / 49 is not 1
Y = np.round(64 * np.sin(2 * X[:, 0]) + 6 * RANDOM.normal(size=49)) / 64  # so shifts are exact
NOW, GAUSSIAN, SQUARED = 1.7e9, kernels.Gaussian(1.0), losses.Squared()


def ridge(f, y=Y, rows=X, lam=1e-3):
    return SQUARED(f(rows), y).mean() + lam * f.norm() ** 2


SHIFTED = {
    "equality": lambda f, t: Minimize(ridge(f, Y + t), f(X[:1]) == t + Y[0] + 0.5),
    "interpolation": lambda f, t: Minimize(f.norm() ** 2, f(X[:2]) == t + np.arange(2)),
    "band": lambda f, t: Minimize(ridge(f, Y + t), [f(X[:3]) >= t + 2, f(X[:3]) <= t + 2.5]),
    "envelope": lambda f, t: Minimize(
        (f(X) - (Y + t)).mean() + 1e-3 * f.norm() ** 2, f(X) >= Y + t
    ),
}


@pytest.mark.parametrize("name", SHIFTED)
def test_targets_far_from_zero_give_the_same_function(name):
    tol = 1e-6 if name == "envelope" else 1e-4
    near, far = (solve(SHIFTED[name](Function(GAUSSIAN), t), tol=tol) for t in (0, NOW))
    assert far["f"](X) - NOW == pytest.approx(near["f"](X), abs=0.01)
    if name == "band":
        assert far["f"](X[:3]).min() >= NOW + 2
        assert not any("violation" in each for each in far.certificate.assumptions)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_a_band_far_from_zero_that_is_crossed_is_infeasible():
    f = Function(GAUSSIAN)
    limits = [f(X[:3]) >= NOW + 2.5, f(X[:3]) <= NOW + 2]
    assert solve(Minimize(ridge(f, Y + NOW), limits)).status == "infeasible"


def test_columns_of_unlike_scales_buy_no_violation():
    rows, f = np.c_[1e-3 * X, 1e6 * Y], Function(kernels.Linear())
    solution = solve(Minimize(ridge(f, X[:, 0], rows, 1e-9), f(rows[:1]) == X[0, 0] + 0.3))
    assert solution[f](rows[:1]) == pytest.approx(X[0, 0] + 0.3, abs=1e-3)


def test_an_optimum_of_zero_under_constraints_alone():
    f = Function(GAUSSIAN)
    solution = solve(Minimize(f.norm() ** 2, [f(X[:2]) == 0.3, 3 * f(X[2:4]) == 0.9]))
    assert solution[f].norm() == 0
    assert solution[f].intercept == pytest.approx(0.3)


@pytest.mark.parametrize("seconds", [1, 30])
def test_constraints_at_close_times_do_not_conflict(seconds):
    times, a, b = NOW + 1e7 * X[:, 0], Variable(), Variable()
    f = Function(GAUSSIAN, fit_intercept=False)
    risk = losses.Absolute()(f(X) + a + times * b, Y).mean() + f.norm() ** 2
    solution = solve(Minimize(risk, [a + NOW * b <= 0, a + (NOW + seconds) * b >= 1]))
    assert solution[b] == pytest.approx(1 / seconds, rel=1e-3)


def test_a_rounded_mean_does_not_make_a_problem_unbounded():
    def optimum(total, by):
        f, low, c = Function(GAUSSIAN), Variable(), Variable(3)
        spread = total(f(X)) - by * low + by * f.norm() ** 2
        first = solve(Minimize(spread, [low <= f(X), f(X[:1]) - f(X[1:2]) >= 1]))
        risk = SQUARED(f(X[:3]) + c, Y[:3]).mean() + f.norm() ** 2
        second = solve(Minimize(total(c) + min(by, 3) * (risk - c[0])))
        return [s.certificate.upper_bound / n for s, n in ((first, by), (second, min(by, 3)))]

    assert optimum(np.mean, 1) == pytest.approx(optimum(np.sum, 49), rel=1e-5)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("holds", [True, False])
def test_a_small_coefficient_can_hold_a_variable_back(holds):
    f, a, b = Function(GAUSSIAN), Variable(), Variable()
    limits = [a >= b, b >= 0, (1e-9 if holds else -1e-9) * a + b <= 1]
    assert (solve(Minimize(ridge(f) - a, limits)).status == "unbounded") != holds


def test_an_intercept_that_nearly_cancels_still_counts():
    f, factor = Function(GAUSSIAN), 1 - 5e-12
    step = f(X[:1]) - factor * f(X[1:2])
    solution = solve(Minimize(ridge(f, Y + 1e9), step <= -3))
    first, second = map(Fraction, solution[f](X[:2]))
    assert first - Fraction(factor) * second <= -3 + 1e-6
    alone = solve(Minimize(SQUARED(step, 1).mean() + f.norm() ** 2))
    assert any("held at 0" in each for each in alone.certificate.assumptions)


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_the_stated_violation_covers_coefficients_that_cancel(seed):
    rows = np.random.default_rng(seed).uniform(-1, 1, (9, 1))
    f, y = Function(kernels.Gaussian(1.0)), np.sign(rows[:, 0])
    solution = solve(Minimize(f.norm() ** 2, f(rows) == y), tol=1e-4)
    stated = re.search(r"up to (\S+)", " ".join(solution.certificate.assumptions))[1]
    assert np.abs(solution[f](rows) - y).max() <= float(stated)


def test_a_product_on_one_row_keeps_to_its_depth():
    """Each small term is lost if it is added to the first."""
    size = 400_000
    rows, weights = np.ones((size, 1)), np.r_[1.0, np.full(size - 1, 0.99 * U)]
    with Resources(n_jobs=1) as resources:
        gram = BlockGram(kernels.Linear(), rows, rows[:, 0], resources)
        found = gram.strip(np.arange(1)).product(np.arange(size), weights)[0]
    assert abs(Fraction(found) - 1 - (size - 1) * Fraction(weights[1])) <= gram.depth * U
