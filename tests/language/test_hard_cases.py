"""General problems that defeat the plain ways of meeting constraints, or of finding a conflict."""

import numpy as np
import pytest

from kernelopt import Function, Minimize, NotCertifiedWarning, kernels, losses, solve
from kernelopt.backends import BACKENDS
from kernelopt.backends.run import Backend

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
Y = X[:, 0] + RANDOM.normal(size=40)
EVERY_BACKEND = pytest.mark.parametrize("backend", ["smo", "newton", "primal", "dual"])


@EVERY_BACKEND
def test_a_function_that_vanishes_meets_its_equalities(backend):
    f, g = Function(kernels.Gaussian(1.0)), Function(kernels.Linear(), fit_intercept=False)
    risk = losses.Squared()(f(X) + g(X), Y).mean()
    both = solve(
        Minimize(risk + 0.1 * f.norm() ** 2 + 9 * g.norm(), [g(X[:1]) == 0]), backend=backend
    )
    alone = solve(Minimize(losses.Squared()(f(X), Y).mean() + 0.1 * f.norm() ** 2))
    assert both[g].norm() == 0
    assert both.certificate.primal_objective == pytest.approx(alone.certificate.primal_objective)


@EVERY_BACKEND
def test_an_intercept_cancels_in_a_covariance(backend):
    """Its coefficient is 1e-17 in float64, and no intercept of 1e15 may meet the bound instead."""
    f, group = Function(kernels.Gaussian(0.5)), X[:, 0] - X[:, 0].mean()
    risk = losses.Absolute()(f(X), Y).mean()
    solution = solve(Minimize(risk + 0.01 * f.norm() ** 2, [group @ f(X) <= 1]), backend=backend)
    assert 0.999 < group @ solution[f](X) <= 1
    assert abs(solution[f].intercept) < 2


def test_a_large_conflict_is_found_before_any_backend_runs(monkeypatch):
    def fail(run):
        raise AssertionError

    for name, backend in BACKENDS.items():
        monkeypatch.setitem(BACKENDS, name, Backend(backend.objection, fail))
    x, grid = RANDOM.uniform(-2, 2, (1100, 1)), np.linspace(-2, 2, 40)[:, None]
    f = Function(kernels.Gaussian(1.0))
    limits = {"rising": f.derivative(grid, 0) >= 0, "drop": f(grid[:1]) >= f(grid[-1:]) + 1}
    with pytest.warns(NotCertifiedWarning, match="rising .* and drop .* norms are below"):
        solution = solve(Minimize(losses.Squared()(f(x), 0).mean() + f.norm() ** 2, limits))
    assert solution.status == "infeasible"
