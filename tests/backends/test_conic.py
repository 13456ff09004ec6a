import cvxpy as cp
import numpy as np
import pytest
from cases import GAUSSIAN, data, hinge, make, objective, reference

from kernelopt import KerneloptError, Problem, kernels, losses, penalties, solve, to_cvxpy

FORMS = ["primal", "dual"]
ECOS = pytest.param(
    "ECOS", marks=pytest.mark.skipif("ECOS" not in cp.installed_solvers(), reason="no wheel here")
)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", ["CLARABEL", "osqp", ECOS, "SCS"])
@pytest.mark.parametrize(
    "loss", [losses.Hinge(), losses.Squared(), losses.EpsilonInsensitive(0.1)], ids=str
)
def test_each_solver_reaches_the_optimum(form, solver, loss):
    problem = make(loss)
    solution = solve(problem, backend=form, solver=solver)
    assert (solution.status, solution.backend) == ("optimal", form)
    assert objective(solution) == pytest.approx(objective(solve(problem)), rel=2e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", [ECOS, "SCS"])
def test_a_solver_with_the_exponential_cone_takes_the_logistic_loss(form, solver):
    assert solve(make(losses.Logistic()), backend=form, solver=solver).status == "optimal"


def test_asking_for_ecos_where_it_is_absent_gives_the_remedy(monkeypatch):
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["CLARABEL", "SCS"])
    with pytest.raises(ValueError, match=r"ECOS is not installed.*CLARABEL.*pip install ecos"):
        solve(make(losses.Hinge()), solver="ecos")


@pytest.mark.parametrize("form", FORMS)
def test_a_solver_without_the_cone_says_so(form):
    with pytest.raises(ValueError, match=r"OSQP cannot take.*CLARABEL"):
        solve(make(losses.Logistic()), backend=form, solver="OSQP")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Linear()], ids=str)
def test_the_program_is_ordinary_cvxpy_and_maps_back(form, kernel):
    problem = make(losses.Hinge() + 2.0, kernel=kernel)
    program = to_cvxpy(problem, form)
    assert isinstance(program.problem, cp.Problem)
    assert set(program.variables) == (
        {"beta", "p", "intercept"} if form == "primal" else {"v", "g"}
    )
    with pytest.raises(ValueError, match="solve"):
        program.solution()
    optimum = reference(problem, hinge, cp.square) + 2
    assert program.problem.solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6)
    assert objective(program.solution()) == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("penalty", [penalties.SquaredNorm(), penalties.L1()], ids=str)
def test_multipliers_are_read_with_the_right_sign(form, penalty):
    problem = make(losses.Logistic(), penalty=penalty)
    program, solution = to_cvxpy(problem, form), solve(problem, tol=1e-10)
    program.problem.solve(solver="CLARABEL")
    raw, K = program._compiled.read(1.0), GAUSSIAN(problem.X)
    np.testing.assert_allclose(K @ raw.coef, K @ solution.coef, atol=1e-2)
    np.testing.assert_allclose(raw.dual, solution.dual, atol=1e-4)
    assert raw.offsets[0] == pytest.approx(solution.intercept, abs=1e-2)


@pytest.mark.parametrize("form", FORMS)
def test_support_is_as_sparse_as_smo_finds_it(form):
    problem = make(losses.Hinge(), rows=80)
    expected = solve(problem, backend="smo", tol=1e-10).support
    assert len(expected) < 70
    np.testing.assert_array_equal(solve(problem, backend=form).support, expected)


@pytest.mark.parametrize("form", FORMS)
def test_a_program_too_large_for_memory_is_refused_with_its_size(form):
    X, y = data(50_000)
    problem = Problem(X, y > 0, kernel=GAUSSIAN, loss=losses.Hinge(), C=1)
    for attempt in (lambda: solve(problem, backend=form), lambda: to_cvxpy(problem, form)):
        with pytest.raises(KerneloptError, match=r"50,000 rows needs about 375 GB.*smo"):
            attempt()
