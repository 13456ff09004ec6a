"""The nu models, the hard margin, covariates and penalties' edge cases, against other oracles."""

import cvxpy as cp
import numpy as np
import pytest
from cases import GAUSSIAN, data, hinge, make, objective, reference
from sklearn import svm

from kernelopt import NotCertifiedWarning, Problem, kernels, losses, penalties, solve

pytestmark = pytest.mark.parametrize("backend", ["primal", "dual", "smo", "newton"])
PEER = {"gamma": 0.5, "tol": 1e-9}


def test_hinge_matches_libsvm(backend):
    problem = make(losses.Hinge(), rows=80, C=3)
    solution, peer = (
        solve(problem, backend=backend, tol=1e-10),
        svm.SVC(C=3, **PEER).fit(problem.X, problem.y),
    )
    np.testing.assert_allclose(
        solution.decision_function(problem.X), peer.decision_function(problem.X), atol=1e-4
    )
    np.testing.assert_allclose(solution.coef[peer.support_], peer.dual_coef_[0], atol=2e-3)


def test_nu_svc_matches_libsvm(backend):
    problem = make(losses.NuHinge(0.5), rows=80)
    solution, peer = (
        solve(problem, backend=backend, tol=1e-10),
        svm.NuSVC(nu=0.5, **PEER).fit(problem.X, problem.y),
    )
    assert problem.offset_names == ("rho",)
    scaled = solution.decision_function(problem.X) / solution.offsets[0]
    np.testing.assert_allclose(scaled, peer.decision_function(problem.X), atol=1e-3)


@pytest.mark.parametrize("nu", [0.3, 1.0])
def test_nu_svr_matches_libsvm(backend, nu):
    problem = make(losses.NuInsensitive(nu), rows=81, C=2)
    solution, peer = (
        solve(problem, backend=backend, tol=1e-10),
        svm.NuSVR(nu=nu, C=2, **PEER).fit(problem.X, problem.y),
    )
    np.testing.assert_allclose(solution.predict(problem.X), peer.predict(problem.X), atol=1e-3)
    assert solution.offsets[0] >= 0


def test_one_class_matches_libsvm(backend):
    X = data(80)[0]
    solution = solve(
        Problem(X, kernel=GAUSSIAN, loss=losses.OneClass(0.3)), backend=backend, tol=1e-10
    )
    peer = svm.OneClassSVM(nu=0.3, **PEER).fit(X)
    np.testing.assert_allclose(
        0.3 * 80 * solution.decision_function(X), peer.decision_function(X), atol=1e-3
    )
    assert 0 < np.mean(solution.predict(X) == -1) <= 0.3


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Linear(), kernels.Gaussian(100.0)], ids=str)
def test_boundary_points_are_inliers(backend, kernel):
    X = np.array([[1, 2, 3], [1, 2, 3.1], [1, 2, 3.2]])
    solution = solve(Problem(X, kernel=kernel, loss=losses.OneClass(0.02)), backend=backend)
    np.testing.assert_array_equal(solution.predict([*X, [0, 0, -9]]), [1, 1, 1, -1])


def test_the_smallest_ball_around_a_right_triangle(backend):
    X = np.array([[0, 0], [6, 0], [0, 8], [2, 2]]) + 1.0
    solution = solve(
        Problem(X, kernel=kernels.Linear(), loss=losses.EnclosingBall()), backend=backend, tol=1e-9
    )
    centre = solution.weight_vector()
    np.testing.assert_allclose(centre, [4, 5], atol=1e-3)
    assert centre @ centre - 2 * solution.offsets[0] == pytest.approx(25, rel=1e-6)
    np.testing.assert_array_equal(solution.predict([*X, [4, 10.1], [4, 9.9]]), [1, 1, 1, 1, -1, 1])


def test_class_weights_change_a_nu_svc(backend):
    problem = make(losses.NuHinge(0.3), rows=80)
    weights = np.where(problem.y > 0, 4, 1)
    plain, weighted = (
        solve(p, backend=backend) for p in (problem, problem.replace(sample_weight=weights))
    )
    repeated = solve(
        problem.replace(X=np.repeat(problem.X, weights, 0), y=np.repeat(problem.y, weights))
    )
    assert objective(weighted) == pytest.approx(objective(repeated), rel=3e-6)
    assert objective(weighted) != pytest.approx(objective(plain), rel=1e-2)


def test_covariates_match_the_closed_form(backend):
    X, y = data()
    Z = np.random.default_rng(1).normal(size=(40, 2)) * [1, 1e3] + [0, 5e3]
    y = y + Z @ [2, 1e-3]
    problem = Problem(X, y, kernel=GAUSSIAN, loss=losses.Squared(), lam=0.01, covariates=Z)
    solution, B = solve(problem, backend=backend, tol=1e-11), np.c_[np.ones(40), Z]
    system = np.block([[GAUSSIAN(X) + 0.4 * np.eye(40), B], [B.T, np.zeros((3, 3))]])
    exact = np.linalg.solve(system, np.r_[y, 0, 0, 0])
    np.testing.assert_allclose([solution.intercept, *solution.offsets], exact[40:], rtol=1e-3)
    np.testing.assert_allclose(solution.predict(X, covariates=Z), y - 0.4 * exact[:40], atol=1e-4)
    with pytest.raises(ValueError, match="2 covariates"):
        solution.predict(X)


def test_covariates_with_a_kinked_loss(backend):
    problem = make(
        losses.Hinge(), rows=80, covariates=np.random.default_rng(1).normal(size=(80, 2))
    )
    c = cp.Variable(2)
    optimum = reference(problem, lambda p, y: hinge(p + problem.covariates @ c, y), cp.square)
    assert objective(solve(problem, backend=backend)) == pytest.approx(optimum, rel=2e-6)


def test_the_maximal_margin_in_closed_form(backend):
    X = np.array([[0, 0], [-1, 3], [2, 0], [5, 1]])
    problem = Problem(X, list("aabb"), kernel=kernels.Linear(), loss=losses.HardMargin())
    solution = solve(problem, backend=backend, tol=1e-10)
    np.testing.assert_allclose(
        [*solution.weight_vector(), solution.intercept], [1, 0, -1], atol=1e-4
    )
    assert objective(solution) == pytest.approx(0.5)
    assert [list(rows) for rows in solution.margin_rows()] == [[1, 3], [0, 2], []]


@pytest.mark.parametrize("case", ["overlap", "duplicate", "no intercept", "small ball"])
def test_inseparable_classes_are_reported(backend, case):
    problem = make(losses.HardMargin(), rows=100, kernel=kernels.Linear())
    if case == "duplicate":
        problem = problem.replace(X=[[0], [1], [1], [3]], y=[0, 0, 1, 1], kernel=GAUSSIAN)
    elif case == "no intercept":
        problem = problem.replace(X=[[1], [2]], y=[0, 1], fit_intercept=False)
    elif case == "small ball":
        problem = problem.replace(X=[[0], [1]], y=[0, 1], penalty=penalties.NormBall(1))
    with pytest.warns(NotCertifiedWarning, match="not separable"):
        assert solve(problem, backend=backend).status == "infeasible"


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Squared(), losses.Absolute()], ids=str)
def test_zero_is_optimal_under_a_heavy_plain_norm(backend, loss):
    problem = make(loss, rows=41, penalty=penalties.Norm(), lam=1.0)
    solution = solve(problem, backend=backend)
    assert len(solution.support) == 0
    best = min(loss.value(np.full(41, b), problem.y).mean() for b in [*problem.y, problem.y.mean()])
    assert objective(solution) == pytest.approx(best)


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Hinge(), losses.Pinball(0.7)], ids=str)
def test_an_inactive_ball_gives_the_unpenalised_fit(backend, loss):
    problem = make(loss, kernel=kernels.Linear(), penalty=penalties.NormBall(50))
    w, b = cp.Variable(3), cp.Variable()
    optimum = cp.Problem(cp.Minimize(cp.mean(loss.expression(problem.X @ w + b, problem.y)))).solve(
        "CLARABEL"
    )
    assert np.linalg.norm(w.value) < 25
    assert objective(solve(problem, backend=backend)) == pytest.approx(optimum, rel=2e-6)


def test_a_perfect_fit_inside_the_ball_is_certified(backend):
    solution = solve(make(losses.Hinge(), penalty=penalties.NormBall(1e3)), backend=backend)
    assert objective(solution) == pytest.approx(0, abs=1e-13)
