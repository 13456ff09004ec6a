import itertools
import math

import numpy as np
import pytest
from scipy import sparse

from kernelopt import NotPSDError, Problem, capacity, kernels, losses, penalties, solve

LINEAR = kernels.Linear()


def smallest_circle(X):
    """The smallest circle is centred between two points or at the circumcentre of three."""
    centres = [(a + b) / 2 for a, b in itertools.combinations(X, 2)]
    for a, b, c in itertools.combinations(X, 3):
        centres.append(
            np.linalg.solve(2 * np.array([b - a, c - a]), [b @ b - a @ a, c @ c - a @ a])
        )
    return min(np.linalg.norm(X - centre, axis=1).max() for centre in centres)


@pytest.mark.parametrize("seed", range(5))
def test_radius_is_just_above_brute_force(seed):
    X = np.random.default_rng(seed).normal(size=(12, 2))
    exact = smallest_circle(X)
    for kernel, rows in (
        (LINEAR, X),
        (LINEAR, sparse.csr_array(X)),
        (kernels.Precomputed(), X @ X.T),
    ):
        assert exact * (1 - 1e-14) <= capacity.radius(kernel, rows) <= exact * (1 + 1e-6)
    assert capacity.radius(LINEAR, X + 1e8) == pytest.approx(exact, rel=1e-6)


def test_a_loose_radius_errs_upwards():
    X, kernel = np.random.default_rng(0).normal(size=(400, 5)), kernels.Gaussian(0.3)
    assert capacity.radius(kernel, X, tol=0.1) >= capacity.radius(kernel, X, tol=1e-9) - 1e-9


def test_radius_in_closed_form():
    far_apart = 100.0 * np.arange(7)[:, None]
    assert capacity.radius(kernels.Gaussian(1), far_apart) == pytest.approx(math.sqrt(6 / 7))
    assert capacity.radius(kernels.Gaussian(1), [[1.0], [1.0]]) < 1e-6
    assert capacity.radius(LINEAR, [[3.0, 4.0]]) == 0
    assert capacity.radius(kernels.Spectrum(1), ["aa", "bb"]) == pytest.approx(math.sqrt(2))


@pytest.mark.parametrize("loss", [losses.HardMargin(), losses.Hinge(), losses.NuHinge(0.2)])
def test_margin_is_half_the_gap_between_the_classes(loss):
    X = [[0, 0], [0, 1], [-5, 0], [3, 0], [3, 1], [9, 2]]
    solution = solve(Problem(X, [0, 0, 0, 1, 1, 1], kernel=LINEAR, loss=loss, C=100))
    assert capacity.margin(solution) == pytest.approx(1.5, rel=1e-5)


def test_margin_of_nothing_and_where_there_is_none():
    X = np.random.default_rng(0).normal(size=(20, 2))
    problem = Problem(X, X[:, 0] > 0, kernel=LINEAR, loss=losses.Hinge(), lam=100)
    assert capacity.margin(solve(problem.replace(penalty=penalties.Norm()))) == math.inf
    with pytest.raises(ValueError, match=r"capacity\.radius"):
        capacity.margin(solve(problem.replace(loss=losses.EnclosingBall())))
    with pytest.raises(ValueError, match="must be a Solution"):
        capacity.margin(problem)
    indefinite = problem.replace(kernel=kernels.Polynomial(2, coef0=-1), penalty=penalties.L1())
    with pytest.raises(NotPSDError):
        capacity.margin(solve(indefinite))


def test_a_loaded_solution_says_that_it_lacks_the_data(tmp_path):
    from kernelopt import KerneloptError, load

    solve(Problem([[0], [1]], [0, 1], kernel=LINEAR, loss=losses.Hinge(), C=1)).save(tmp_path / "m")
    with pytest.raises(KerneloptError, match="no training data"):
        capacity.report(load(tmp_path / "m"))
