"""Valid input on which solvers are known to fail."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
from cases import GAUSSIAN, data, make, objective
from sklearn.datasets import load_breast_cancer, load_iris

from kernelopt import NotCertifiedWarning, Problem, certify, kernels, losses, penalties, solve

BACKENDS = ["auto", "primal", "dual", "smo", "newton"]


def hinge_problem(X, y, kernel=GAUSSIAN, C=1):
    return Problem(X, y, kernel=kernel, loss=losses.Hinge(), C=C)


@pytest.mark.parametrize("backend", BACKENDS)
def test_degenerate_data(backend):
    X, y = data()
    opposed = solve(hinge_problem(np.r_[X, X], np.r_[y > 0, y <= 0]), backend=backend)
    assert objective(opposed) == pytest.approx(1)
    padded = solve(hinge_problem(np.c_[X, np.full(40, 7)], y > 0), backend=backend)
    assert objective(padded) == pytest.approx(objective(solve(hinge_problem(X, y > 0))), rel=2e-6)
    zeros = solve(hinge_problem(0 * X, y > 0, kernels.Linear()), backend=backend)
    assert objective(zeros) == pytest.approx(2 * min(np.mean(y > 0), np.mean(y <= 0)))
    for loss in (losses.Squared(), losses.EpsilonInsensitive(0.1)):
        level = solve(
            Problem(X, np.full(40, 0.3), kernel=GAUSSIAN, loss=loss, C=1), backend=backend
        )
        np.testing.assert_allclose(level.predict(X), 0.3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_with_no_free_support_vector_the_intercept_is_the_middle_one(backend):
    solution = solve(
        hinge_problem([[0], [2]], [0, 1], kernels.Linear(), C=0.1), backend=backend, tol=1e-10
    )
    np.testing.assert_allclose(solution.coef, [-0.1, 0.1], atol=1e-8)
    assert solution.intercept == pytest.approx(-0.2, abs=1e-6)


@pytest.mark.parametrize("C", [1e-6, 1e-3, 1e3, 1e6])
@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Linear(), kernels.Gaussian(0.01)], ids=str)
@pytest.mark.parametrize(
    "loss",
    [losses.Hinge(), losses.Logistic(), losses.Squared(), losses.EpsilonInsensitive(0.1)],
    ids=str,
)
def test_extreme_trade_offs_are_certified(C, kernel, loss):
    assert solve(make(loss, rows=120, kernel=kernel, C=C)).status == "optimal"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("loss", [losses.Squared(), losses.EpsilonInsensitive(0.1)], ids=str)
def test_targets_near_a_billion(backend, loss):
    problem = make(loss)
    far = solve(problem.replace(y=problem.y + 1e9), backend=backend)
    near = solve(problem.replace(y=(problem.y + 1e9) - 1e9))
    assert objective(far) == pytest.approx(objective(near), rel=2e-6)
    np.testing.assert_allclose(far.predict(problem.X) - 1e9, near.predict(problem.X), atol=1e-2)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("backend", ["smo", "newton"])
def test_the_scale_of_the_targets_does_not_matter(scale, backend):
    problem = make(losses.Absolute())
    scaled = solve(problem.replace(y=scale * problem.y, lam=problem.lam / scale), backend=backend)
    assert objective(scaled) == pytest.approx(scale * objective(solve(problem)), rel=2e-6)


@pytest.mark.parametrize("C", [1, 1000])
def test_unscaled_breast_cancer_with_a_linear_kernel(C):
    X, y = load_breast_cancer(return_X_y=True)
    problem = hinge_problem(X, y, kernels.Linear(), C)
    solution = solve(problem)
    assert solution.backend == "newton"
    exact = np.vectorize(Fraction)
    w = (exact(solution.coef) @ exact(X)).astype(float)
    by_hand = (
        np.maximum(0, 1 - (2 * y - 1) * (X @ w + solution.intercept)).mean() + problem.lam * w @ w
    )
    assert by_hand == pytest.approx(objective(solution), rel=1e-7)
    assert certify(problem, solution.coef, solution.intercept, solution.dual).certified


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kernel_of_1e40_ends_with_a_diagnosis(backend):
    X, y = load_iris(return_X_y=True)
    problem = hinge_problem(X[y > 0], y[y > 0], kernels.Polynomial(7, gamma=4000, coef0=0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NotCertifiedWarning)
        solution = solve(problem, backend=backend)
    if solution.status == "optimal":
        assert np.array_equal(solution.predict(problem.X), problem.y)
    else:
        assert "Kernel values reach" in str(caught[-1].message)


@pytest.mark.parametrize("backend", ["primal", "dual", "newton"])
@pytest.mark.parametrize("penalty", [penalties.L1(), penalties.ElasticNet(0.5)], ids=str)
def test_coefficient_penalties_take_an_indefinite_kernel(backend, penalty):
    X, y = data()
    K = np.tanh(X @ X.T - 1)
    assert np.linalg.eigvalsh(K)[0] < -1
    problem = Problem(
        K, y, kernel=kernels.Precomputed(), loss=losses.Squared(), penalty=penalty, lam=0.02
    )
    solution = solve(problem, backend=backend, tol=1e-8)
    from sklearn.linear_model import ElasticNet

    l1, l2 = 0.02 * penalty.l1_ratio, 0.02 * (1 - penalty.l1_ratio)
    peer = ElasticNet(
        alpha=l1 / 2 + l2, l1_ratio=l1 / (l1 + 2 * l2), tol=1e-12, max_iter=10**6
    ).fit(K, y)
    np.testing.assert_allclose(solution.predict(K), peer.predict(K), atol=1e-3)
    np.testing.assert_array_equal(solution.support, np.flatnonzero(peer.coef_))
    assert solution.certificate.psd == "unneeded"
