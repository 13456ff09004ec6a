"""The printed programs are true: computed as they read, both give the optimum."""

import re

import numpy as np
import pytest

from kernelopt import Function, Minimize, Problem, Variable, kernels, losses, penalties, solve

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(15, 2)), RNG.normal(size=(4, 2))
Y = np.sin(X[:, 0]) + 0.1 * RNG.normal(size=15)
KERNEL, SQUARED = kernels.Gaussian(0.5), losses.Squared()


def lines(problem):
    return [line[14:] for line in problem.describe().splitlines()]


def test_both_programs_as_printed_have_the_optimum():
    f, g, c = Function(KERNEL, name="f"), Function(KERNEL, name="g"), Variable(2)
    p_1, p_2, d_1 = f(X) + X @ c + 1, 2 * g(X), Z[:, 0] / 4
    risk = SQUARED(p_1, Y).mean() + 0.1 * SQUARED(p_2, Y).sum()
    limits = {"order": f(Z) <= g(Z) - 0.5, "pin": g(Z) == d_1, "ball": g.norm() <= 2}
    problem = Minimize(risk + 0.01 * f.norm() ** 2 + 0.2 * c.sum() + 3, limits)
    assert lines(problem) == [
        "minimise over f, g, c: sum w_1 l_1(p_1, y_1) + sum w_2 l_2(p_2, y_2) + 0.01 |f|^2"
        " + A_2 c + 3",
        "order: f(X_2) - g(X_2) <= -0.5 (4 entries)",
        "pin: g(X_2) = d_1 (4 entries)",
        "ball: |g| <= 2",
        "p_1 = f(X_1) + A_1 c + 1, l_1(p, y) = (y - p)^2",
        "p_2 = 2 g(X_1), l_2(p, y) = (y - p)^2",
        "maximise over u_1, u_2, mu_0, mu_1: -sum w_1 phi_1(u_1 / w_1, y_1)"
        " - sum w_2 phi_2(u_2 / w_2, y_2) - z_f^2 / 0.04 - 2 z_g"
        " - sum u_1 + 0.5 sum mu_0 - d_1' mu_1 + 3",
        "sum u_1 - sum mu_0 = 0 (for b_f)",
        "2 sum u_2 + sum mu_0 - sum mu_1 = 0 (for b_g)",
        "A_1' u_1 - A_2' = 0 (for c)",
        "mu_0 >= 0 (for order)",
        "mu_1 free (for pin)",
        "z_f = |k_f(., X_1) u_1 - k_f(., X_2) mu_0|",
        "z_g = |2 k_g(., X_1) u_2 + k_g(., X_2) mu_0 - k_g(., X_2) mu_1|",
        "phi_1(v, y) = -v y + v^2 / 4",
        "phi_2(v, y) = -v y + v^2 / 4",
        "f: kernel k_f = Gaussian(gamma=0.5), intercept b_f",
        "g: kernel k_g = Gaussian(gamma=0.5), intercept b_g",
        "c: 2 free numbers",
        "w_1 = 1 / 15 on 15 entries, w_2 = 0.1 on 15 entries",
        "X_1: 15 inputs, X_2: 4 inputs",
        "A_1: 15 x 2, A_2: 1 x 2",
        "d_1: 4 constants",
    ]
    solution, K = solve(problem, tol=1e-9), KERNEL(np.vstack([X, Z]))
    v_1, v_2 = 2 * (Y - solution[p_1]), 2 * (Y - solution[p_2])
    u_1, u_2, mu_0, mu_1 = v_1 / 15, 0.1 * v_2, solution["order"], solution["pin"]
    z_f, z_g = (np.sqrt(a @ K @ a) for a in (np.r_[u_1, -mu_0], np.r_[2 * u_2, mu_0 - mu_1]))
    dual = -np.sum((v_1**2 / 4 - v_1 * Y) / 15 + 0.1 * (v_2**2 / 4 - v_2 * Y))
    dual += -(z_f**2) / 0.04 - 2 * z_g - u_1.sum() + 0.5 * mu_0.sum() - d_1 @ mu_1 + 3
    balances = [u_1.sum() - mu_0.sum(), 2 * u_2.sum() + (mu_0 - mu_1).sum(), *(X.T @ u_1 - 0.2)]
    np.testing.assert_allclose(balances, 0, atol=1e-3)
    assert min(mu_0.max(), np.abs(mu_1).max(), solution["ball"]) > 0.01
    assert dual == pytest.approx(solution.certificate.primal_objective, abs=2e-3)


def test_a_problem_shows_its_constraints_in_both_programs():
    def limits(f, X, y):
        return {"rising": f.derivative(Z, 1) >= 0.1, "cap": f(X) <= 1, "ball": f.norm() <= 3}

    text = lines(Problem(X, Y, kernel=KERNEL, loss=SQUARED, lam=0.1, constraints=limits))
    assert text[1:5] == [
        "rising: D_1 f(X_2) >= 0.1 (4 entries)",
        "cap: f(X_1) <= 1 (15 entries)",
        "ball: |f| <= 3",
        "p = f(X_1), r = |f|",
    ]
    assert text[6].endswith("- sup_(0 <= r <= 3) (z r - lam r^2) + 0.1 sum mu_0 - sum mu_1")
    assert text[7] == "sum_i u_i - sum mu_1 = 0"
    assert text[10].endswith("z = |k(., X_1) u + D_1 k(., X_2) mu_0 - k(., X_1) mu_1|")


def test_domains_penalties_and_redundant_intercepts():
    f, g = Function(KERNEL), Function(kernels.Linear())
    risk = losses.Pinball(0.3)(f(X) + g(X), Y).mean(np.arange(15))
    text = Minimize(
        risk + 0.5 * f.norm() + (penalties.Power(3) + penalties.NormBall(2))(g)
    ).describe()
    for part in (
        "+ 0.5 |f1| + |f2|^(3)",
        "|f2| <= 2",
        "z_f1 <= 0.5",
        "- sup_(0 <= r <= 2) (z_f2 r - r^(3))",
        "tau - 1 <= v <= tau for v = u_1 / w_1, tau = 0.3",
        "b_f2 = 0 (redundant)",
        "w_1 = the given weights on 14 of 15 entries",
    ):
        assert part in text
    assert "(for b_f2)" not in text


def test_a_large_problem_is_short_and_any_name_is_typeset():
    fs = [Function(KERNEL, name=f"task_{k} {{50%}}") for k in range(50)]
    values = [f(Z) for f in fs]
    objective = sum(SQUARED(p, 1).mean() + f.norm() ** 2 for f, p in zip(fs, values, strict=True))
    limits = [p >= k for k, p in enumerate(values)]
    problem = Minimize(objective, limits * 20)
    text, latex = problem.describe(), problem._repr_latex_()
    assert len(text.splitlines()) < 40
    assert len(text) < 3500
    assert "997 more constraints" in text
    assert "47 more functions" in text
    assert "task_0 50%" in text
    assert not set(text) & set("\\{}")
    assert latex.count("{") == latex.count("}")
    assert not re.search(r"[^\\]%|\\text\{[^}]*_", latex)
