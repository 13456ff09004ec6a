"""A program that the user has changed gives its own answer, judged against the original."""

import cvxpy as cp
import numpy as np
import pytest

from kernelopt import KerneloptError, Problem, kernels, load, losses, penalties, solve, to_cvxpy

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = np.sin(2 * X[:, 0]) + 0.1 * RNG.normal(size=30) + 0.2
KERNEL = kernels.Gaussian(0.5)
RIDGE = Problem(X, Y, kernel=KERNEL, loss=losses.Squared(), lam=1e-2)
HINGE = RIDGE.replace(y=Y > 0, loss=losses.Hinge())
FORMS = ["primal", "dual"]


def changed(program, *added, objective=None, without=()):
    kept = [each for place, each in enumerate(program.problem.constraints) if place not in without]
    program.problem = cp.Problem(objective or program.problem.objective, [*kept, *added])
    program.problem.solve(solver="CLARABEL")
    return program.solution()


def assert_same_model(found, problem):
    expected = solve(problem, tol=1e-10).decision_function(X)
    np.testing.assert_allclose(found.decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "problem",
    [
        RIDGE,
        HINGE,
        RIDGE.replace(penalty=penalties.L1()),
        RIDGE.replace(penalty=penalties.Norm(), lam=10),
        RIDGE.replace(kernel=kernels.Linear(), loss=losses.Absolute()),
        RIDGE.replace(y=Y + 1000),
    ],
    ids=["ridge", "hinge", "lasso", "zero-is-optimal", "linear", "far-targets"],
)
def test_a_constraint_added_to_the_program_is_not_dropped(problem):
    best, program = solve(problem, tol=1e-9), to_cvxpy(problem, "primal")
    floor, p = best.decision_function(X).mean() + 0.2, program.variables["p"]
    found = changed(program, p >= floor)
    np.testing.assert_allclose(found.decision_function(X), p.value, atol=1e-6)
    assert found.decision_function(X).min() == pytest.approx(floor, abs=1e-5)
    certificate = found.certificate
    assert (found.status, certificate.certified) == ("stalled", False)
    assert certificate.primal_objective == pytest.approx(program.problem.value, rel=1e-5)
    assert certificate.dual_objective <= best.certificate.primal_objective
    assert "changed program" in found.message
    assert "original problem" in certificate.assumptions[-1]


def in_place(program, limit):
    program.problem._constraints.append(limit)
    program.problem._cache.invalidate()
    program.problem.solve(solver="CLARABEL")


def in_another_problem(program, limit):
    cp.Problem(program.problem.objective, [*program.problem.constraints, limit]).solve("CLARABEL")


@pytest.mark.parametrize("solved_before", [False, True])
@pytest.mark.parametrize("change", [in_place, in_another_problem])
def test_a_change_is_noticed_however_it_is_made(change, solved_before):
    program = to_cvxpy(RIDGE, "primal")
    if solved_before:
        program.problem.solve(solver="CLARABEL")
    change(program, program.variables["intercept"] == 3)
    assert program.solution().intercept == pytest.approx(3)


def test_another_objective_gives_that_problems_model(tmp_path):
    program = to_cvxpy(RIDGE, "primal")
    p, beta = program.variables["p"], program.variables["beta"]
    objective = cp.Minimize(cp.norm1(p - Y) / len(Y) + 0.01 * cp.sum_squares(beta))
    found = changed(program, objective=objective)
    assert_same_model(found, RIDGE.replace(loss=losses.Absolute()))
    found.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert (loaded.message, loaded.certificate) == (found.message, found.certificate)
    assert not loaded.verify(X, Y).certified


def test_an_objective_that_differs_only_in_an_exponent_is_another():
    program = to_cvxpy(RIDGE, "primal")
    loss, penalty = program.problem.objective.expr.args
    weights, squares = loss.args
    found = changed(program, objective=cp.Minimize(weights @ squares.args[0] ** 4 + penalty))
    np.testing.assert_allclose(found.predict(X), program.variables["p"].value, atol=1e-6)
    assert found.status != "optimal"


def test_a_removed_constraint_is_not_put_back():
    program = to_cvxpy(RIDGE.replace(penalty=penalties.NormBall(0.1)), "primal")
    found = changed(program, program.variables["r"] <= 1, without=[2])
    assert_same_model(found, RIDGE.replace(penalty=penalties.NormBall(1)))
    assert found.certificate.primal_objective == np.inf


@pytest.mark.parametrize("solved_before", [False, True])
def test_a_dual_without_its_balance_has_no_intercept(solved_before):
    program = to_cvxpy(RIDGE, "dual")
    if solved_before:
        program.problem.solve(solver="CLARABEL")
    found = changed(program, without=[1])
    assert_same_model(found, RIDGE.replace(fit_intercept=False))
    np.testing.assert_allclose(found.dual, program.variables["v"].value / len(X))
    assert found.status != "optimal"


def test_a_smaller_box_in_the_dual_is_a_smaller_c():
    program = to_cvxpy(HINGE, "dual")
    found = changed(program, cp.abs(program.variables["v"]) <= 0.25)
    assert_same_model(found, HINGE.replace(C=HINGE.C / 4))
    assert found.status != "optimal"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("problem", [RIDGE, HINGE], ids=["ridge", "hinge"])
@pytest.mark.parametrize("factor", [1, 30, -2])
def test_a_change_that_keeps_the_optimum_is_certified(form, problem, factor):
    program = to_cvxpy(problem, form)
    sense = cp.Minimize if (form == "primal") == (factor > 0) else cp.Maximize
    idle = program.variables["p" if form == "primal" else "v"] <= 50
    found = changed(program, idle, objective=sense(factor * (program.problem.objective.expr + 1)))
    assert_same_model(found, problem)
    assert (found.status, found.message) == ("optimal", "")
    assert "was changed" in found.certificate.assumptions[-1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", ["SCS", "OSQP", "CLARABEL"])
def test_the_same_program_is_still_polished(form, solver):
    program = to_cvxpy(HINGE, form)
    program.problem = cp.Problem(program.problem.objective, program.problem.constraints)
    program.problem.solve(solver=solver)
    found = program.solution()
    assert (found.status, found.certificate.assumptions) == ("optimal", ())
    np.testing.assert_array_equal(found.support, solve(HINGE, tol=1e-10).support)


def test_an_earlier_answer_is_not_taken_for_the_changed_programs():
    program = to_cvxpy(RIDGE, "primal")
    program.problem.solve(solver="CLARABEL")
    p, whole = program.variables["p"], program.problem
    program.problem = cp.Problem(whole.objective, [*whole.constraints, p >= 0])
    with pytest.raises(KerneloptError, match=r"Call program\.problem\.solve"):
        program.solution()
    with pytest.raises(KerneloptError, match="variable 'beta'"):
        changed(program, objective=cp.Minimize(cp.sum_squares(p - Y)), without=[0])
    with pytest.raises(KerneloptError, match="infeasible"):
        changed(program, p <= -1)


def test_a_dual_that_has_lost_its_model_says_so():
    program = to_cvxpy(RIDGE, "dual")
    with pytest.raises(KerneloptError, match="first constraint"):
        changed(program, without=[0])
