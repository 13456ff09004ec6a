"""Ill-conditioned problems on few rows, which `newton` passes to its interior-point method."""

import mpmath
import numpy as np
import pytest
from cases import LOSSES, WHOLE_MODELS, make, objective
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine

from kernelopt import Problem, kernels, losses, penalties, solve
from kernelopt.backends import BACKENDS, newton
from kernelopt.backends.design import precise_design
from kernelopt.backends.run import Backend
from kernelopt.backends.saddle import LeastSquares

PENALTIES = [penalties.L1(), penalties.Norm(), penalties.ElasticNet(0.5), penalties.Power(1.5)]
CASES = [(loss, PENALTIES[i % 4]) for i, loss in enumerate(LOSSES)]
CASES += [(loss, penalties.SquaredNorm()) for loss in WHOLE_MODELS]


@pytest.mark.parametrize(("loss", "penalty"), CASES, ids=str)
def test_it_agrees_with_the_other_methods(loss, penalty, monkeypatch):
    problem = make(loss, penalty=penalty, sample_weight=np.arange(40) % 4)
    expected = solve(problem)
    monkeypatch.setitem(BACKENDS, "newton", Backend(lambda run: None, newton.solve_by_interior))
    found = solve(problem, backend="newton")
    assert objective(found) == pytest.approx(objective(expected), rel=2e-6)
    if isinstance(penalty, penalties.L1):
        assert len(found.support) < 25


@pytest.mark.parametrize(
    ("load", "rows", "loss", "penalty", "C"),
    [
        (load_wine, slice(0, None, 3), losses.Hinge(), penalties.ElasticNet(0.5), 1e6),
        (load_breast_cancer, slice(100), losses.SquaredHinge(), penalties.ElasticNet(0.5), 10),
        (load_breast_cancer, slice(60), losses.Logistic(), penalties.L1(), 1e3),
    ],
)
def test_coefficient_penalties_on_raw_columns(load, rows, loss, penalty, C):
    X, y = load(return_X_y=True)
    problem = Problem(
        X[rows], y[rows] == 1, kernel=kernels.Linear(), loss=loss, penalty=penalty, C=C
    )
    assert solve(problem, backend="newton").status == "optimal"


@pytest.mark.parametrize("penalty", [penalties.L1(), penalties.Norm()], ids=str)
def test_a_huge_C_on_a_singular_kernel_gives_the_unpenalised_fit(penalty):
    X, _ = load_iris(return_X_y=True)
    X, y = X[::3, :3], X[::3, 3]
    features = np.c_[np.ones(50), X, *(X[:, i] * X[:, j] for i in range(3) for j in range(i + 1))]
    deviations = linprog(
        np.r_[np.zeros(10), np.full(100, 1 / 50)],
        A_eq=np.c_[features, np.eye(50), -np.eye(50)],
        b_eq=y,
        bounds=[(None, None)] * 10 + [(0, None)] * 100,
    )
    kernel = kernels.Polynomial(2, 0.02)
    problem = Problem(X, y, kernel=kernel, loss=losses.Absolute(), penalty=penalty, C=1e6)
    solution = solve(problem, backend="newton")
    assert solution.status == "optimal"
    assert np.abs(solution.predict(X) - y).mean() == pytest.approx(deviations.fun, rel=1e-4)


def test_an_optimum_in_directions_that_rounding_the_kernel_hides():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    kernel, loss = kernels.Polynomial(2, 1.4e-5), losses.Squared()
    problem = Problem(X[:100], y[:100], kernel=kernel, loss=loss, penalty=penalties.Norm(), C=1e5)
    assert solve(problem, backend="newton").status == "optimal"


def test_the_precise_factor_resolves_a_nearly_constant_kernel():
    x, gamma = np.arange(4.0), 1e-6
    problem = Problem(x[:, None], x, kernel=kernels.Gaussian(gamma), loss=losses.Squared(), C=1)
    factor, _ = precise_design(problem._form, problem._source, 100, lambda: None)
    u = np.array([1.0, -3, 3, -1])  # a third difference, whose u'Ku is about 1e-16
    with mpmath.workdps(60):
        entries = (
            u[i] * u[j] * mpmath.exp(-mpmath.mpf(gamma) * (i - j) ** 2) for i, j in np.ndindex(4, 4)
        )
        expected = float(mpmath.sqrt(mpmath.fsum(entries)))
    assert np.linalg.norm(u @ factor) == pytest.approx(expected, rel=1e-6, abs=0)


def test_least_squares_keeps_light_rows_beside_heavy_ones():
    matrix = np.array([[0.0, 2, 1], [1e20, 1e20, 0], [1e20, 0, 1e20], [0, 1, 1]])
    x, y = LeastSquares(matrix)(matrix @ [1.0, 2, 3], np.zeros(3))
    np.testing.assert_allclose(x, [1, 2, 3], rtol=1e-13)
    np.testing.assert_allclose(y[[0, 3]], 0, atol=1e-13)
