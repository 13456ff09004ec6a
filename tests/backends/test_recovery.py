"""What happens when a method is slow, fails, wanders off or overflows."""

import cvxpy as cp
import numpy as np
import pytest
from cases import data, make, objective
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from sklearn.datasets import load_diabetes

from kernelopt import NotCertifiedWarning, Problem, kernels, losses, penalties, solve
from kernelopt.backends import newton
from kernelopt.backends.conic import attempts
from kernelopt.backends.newton import lasso
from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.newton.solver import Newton


class Panic(BaseException):
    """As pyo3's PanicException, it is no Exception."""


def break_solvers(monkeypatch, names, error):
    """Returns the list of the solvers that get called."""
    original, called = SolvingChain.solve_via_data, []

    def broken(chain, *data, **settings):
        called.append(chain.solver.name())
        if called[-1] in names:
            raise error
        return original(chain, *data, **settings)

    monkeypatch.setattr(SolvingChain, "solve_via_data", broken)
    monkeypatch.setattr(attempts, "call_in_child", lambda function, *given: function(*given))
    return called


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("error", [cp.SolverError("no"), ArithmeticError(), Panic()], ids=repr)
def test_another_installed_solver_takes_over(form, error, monkeypatch):
    problem = make(losses.Logistic(), rows=20)
    called = break_solvers(monkeypatch, {"CLARABEL", "ECOS"}, error)
    assert objective(solve(problem, backend=form)) == pytest.approx(objective(solve(problem)), 2e-6)
    order = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]
    assert list(dict.fromkeys(called)) == order


def test_a_named_solver_has_no_substitute(monkeypatch):
    called = break_solvers(monkeypatch, {"CLARABEL"}, Panic("out of bounds"))
    with pytest.warns(NotCertifiedWarning, match="CLARABEL failed.*out of bounds"):
        solve(make(losses.Hinge()), backend="primal", solver="CLARABEL")
    assert set(called) == {"CLARABEL"}


def test_ctrl_c_is_no_failure_of_a_solver(monkeypatch):
    break_solvers(monkeypatch, {"CLARABEL"}, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        solve(make(losses.Hinge()), backend="primal")


def test_a_struggling_working_set_soon_gives_way(monkeypatch):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    loss, penalty = losses.Absolute(), penalties.ElasticNet(0.5)
    problem = Problem(X[:50], y[:50], kernel=kernels.Linear(), loss=loss, penalty=penalty, C=1e6)
    factor, factored = lasso.cholesky_inverse, []
    monkeypatch.setattr(lasso, "cholesky_inverse", lambda A: factored.append(1) or factor(A))
    assert solve(problem).status == "optimal"
    assert 0 < len(factored) < 200


@pytest.mark.parametrize("wild", [1e6, np.nan])
def test_a_solver_that_wanders_off_keeps_its_best_point(wild, monkeypatch):
    problem = make(losses.Logistic(), lam=1e-4)
    optimum, step, steps = objective(solve(problem)), Newton._step, []

    def wandering(solver, *arguments):
        steps.append(1)
        if len(steps) <= 4:
            return step(solver, *arguments)
        solver.alpha, solver.fitted = wild * solver.alpha, wild * solver.fitted
        solver._respond()
        return False

    monkeypatch.setattr(Newton, "_step", wandering)
    monkeypatch.setattr(newton, "_last_resort", lambda run, reason: reason)
    with pytest.warns(NotCertifiedWarning):
        solution = solve(problem, backend="newton", tol=1e-12)
    assert objective(solution) < 1.2 * optimum  # f = 0 costs several times as much


def test_a_step_that_climbs_is_not_taken():
    assert step_length(lambda t: 1e-20 + 1e6 * t, 1e-20, size=1.0) == 0
    assert step_length(lambda t: 1e-20 + 1e-18 * t, 1e-20, size=1.0) == 1


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("backend", ["auto", "smo"])
def test_a_kernel_that_float32_makes_indefinite(backend):
    y = np.repeat([1.0, -1.0], 300)
    X = np.random.default_rng(0).normal(size=(600, 1)) + 0.5 * y[:, None]
    problem = Problem(X, y, kernel=kernels.Gaussian(1e-7), loss=losses.SquaredHinge(), C=1e7)
    solution = solve(problem, backend=backend)
    assert solution.status == "optimal"
    # So wide a Gaussian is a linear kernel, 1 + 2 gamma x z, but for terms in x or z alone.
    linear = solve(problem.replace(kernel=kernels.Linear(), C=2.0))
    assert objective(solution) == pytest.approx(objective(linear), rel=1e-5)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("backend", ["smo", "newton", "primal", "dual"])
@pytest.mark.parametrize("loss", [losses.Squared(), losses.NuInsensitive(0.4)], ids=str)
def test_a_kernel_of_1e100_ends_no_worse_than_a_constant(backend, loss, capsys):
    X, y = data(12)
    problem = Problem(1e10 * X, 1e-6 * y, kernel=kernels.Polynomial(5), loss=loss, C=1e6)
    constant = solve(problem.replace(X=0 * X))
    assert objective(solve(problem, backend=backend)) <= objective(constant) * (1 + 1e-5)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("penalty", [penalties.Norm(), penalties.NormBall(3)], ids=str)
@pytest.mark.parametrize("kernel", [kernels.Gaussian(1), kernels.Linear()], ids=str)
def test_a_norm_penalty_whose_optimum_is_zero(penalty, kernel):
    X, y = data()
    problem = Problem(X, y, kernel=kernel, loss=losses.EpsilonInsensitive(10), penalty=penalty, C=1)
    assert solve(problem).status == "optimal"
