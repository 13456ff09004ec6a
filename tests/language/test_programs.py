"""The cvxpy programs of a `Minimize` have its optimum, and their answers map back."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest

from kernelopt import Function, Minimize, Problem, Variable, kernels, losses, solve, to_cvxpy
from kernelopt.base.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
Y = np.sin(X[:, 0]) + 0.1 * RNG.normal(size=20)
KERNEL, SQUARED = kernels.Gaussian(0.5), losses.Squared()
FORMS = ["primal", "dual"]


def band(*, floor=None):
    low, high = Function(KERNEL, name="low"), Function(KERNEL, name="high")
    risk = SQUARED(low(X), Y).mean() + SQUARED(high(X), Y / 2).mean()
    limits = {"order": low(X) <= high(X)} | ({} if floor is None else {"floor": low(X) >= floor})
    return Minimize(risk + 0.01 * (low.norm() ** 2 + high.norm() ** 2) + 2, limits)


def everything():
    """A price on f, a constant under a loss, a ball, a norm, an equality and a vector."""
    low, high = Function(KERNEL, name="low"), Function(kernels.Linear(), name="high")
    c = Variable(2)
    risk = SQUARED(low(X) + X @ c + 1, Y).mean() + losses.Pinball(0.7)(high(X), Y).mean()
    objective = risk + 0.01 * low.norm() ** 2 + 0.1 * high.norm() + 0.1 * low(X[:2]).sum() + 3
    return Minimize(objective, {"order": low(X) <= high(X), "pin": c[0] == 1, "r": low.norm() <= 2})


def no_room():
    f = Function(kernels.Linear())
    bends = np.diff(f(np.outer([0, 1, 2], [1, 1])), 2) >= 0
    return Minimize(SQUARED(f(X), Y).mean() + 0.01 * f.norm() ** 2, bends)


def rising():
    limits = lambda f, X, y: {"rising": f.derivative(X[:5], 1) >= 0.1}  # noqa: E731
    return Problem(X, Y, kernel=KERNEL, loss=SQUARED + 1, lam=0.01, constraints=limits)


@cache
def optimum(build):
    return solve(build(), tol=1e-8)


def solved(problem, form, *added, without=None):
    program = to_cvxpy(problem, form)
    if added or without is not None:
        kept = [each for k, each in enumerate(program.problem.constraints) if k != without]
        added = [write(program.variables) for write in added]
        program.problem = cp.Problem(program.problem.objective, kept + added)
    program.problem.solve(solver="CLARABEL")
    return program


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("build", "function", "multiplier"),
    [
        (band, "high", "order"),
        (everything, "low", "pin"),
        (no_room, "f", None),
        (rising, "f", "rising"),
    ],
)
def test_a_program_has_the_optimum_and_maps_back(build, function, multiplier, form):
    best, program = optimum(build), solved(build(), form)
    assert program.problem.value == pytest.approx(best.certificate.primal_objective, rel=1e-6)
    found = program.solution()
    assert (found.status, found.backend) == ("optimal", form)
    np.testing.assert_allclose(found[function](X), best[function](X), atol=2e-3)
    if multiplier:
        assert np.abs(best[multiplier]).max() > 1e-3
        np.testing.assert_allclose(found[multiplier], best[multiplier], atol=1e-3)


def test_variables_carry_the_users_names():
    names = {"p", "beta_low", "beta_high", "low_intercept", "high_intercept"}
    assert set(to_cvxpy(band(), "primal").variables) == names
    assert set(to_cvxpy(band(), "dual").variables) == {"v", "g_low", "g_high"}
    program = solved(everything(), "primal")
    values = [program.variables[name].value for name in ("c_0", "c_1")]
    np.testing.assert_allclose(values, optimum(everything)["c"], atol=2e-3)


def test_a_changed_program_gives_its_own_answer():
    found = solved(band(), "primal", lambda x: x["p"][:20] >= -0.1).solution()
    expected = solve(band(floor=-0.1), tol=1e-9)
    for name in ("low", "high"):
        np.testing.assert_allclose(found[name](X), expected[name](X), atol=1e-3)
    assert found.status == "stalled"
    assert "original problem" in found.certificate.assumptions[-1]


def test_a_program_without_a_constraint_breaks_it_and_is_not_certified():
    found = solved(band(), "primal", without=1).solution()
    assert (found["low"](X) - found["high"](X)).max() > 0.1
    assert (found.status, found.certificate.upper_bound) == ("stalled", np.inf)


def test_no_function_is_read_as_zero_because_the_program_has_lost_it():
    with pytest.raises(InputError, match="constraint 1, for high"):
        solved(band(), "dual", lambda x: cp.abs(x["v"]) <= 1, without=1).solution()
    program = to_cvxpy(band(), "primal")
    program.problem = cp.Problem(cp.Minimize(cp.sum_squares(program.variables["beta_low"] - 1)))
    program.problem.solve(solver="CLARABEL")
    with pytest.raises(InputError, match="'beta_high'"):
        program.solution()


@pytest.mark.parametrize("form", FORMS)
def test_an_unbounded_problem_gets_no_program_with_an_optimum(form):
    with pytest.raises(InputError, match="gain can lower the objective without end"):
        to_cvxpy(Minimize(band().objective - Variable(name="gain")), form)


@pytest.mark.parametrize("form", FORMS)
def test_an_infeasible_program_says_where_to_find_the_cause(form):
    f = Function(kernels.Linear())
    program = solved(Minimize(f.norm() ** 2, [f(X[:1]) >= 1, f(X[:1]) <= 0]), form)
    with pytest.raises(InputError, match=r"solve\(problem\) names the cause"):
        program.solution()
