"""Sums of norms, their powers, and bounds on risks, against hand-written cvxpy."""

import pickle

import cvxpy as cp
import mpmath
import numpy as np
import pytest

import kernelopt
from kernelopt import (
    Function,
    Minimize,
    Problem,
    Variable,
    certify,
    kernels,
    losses,
    solve,
    to_cvxpy,
)
from kernelopt.numerics.norms import dual_exponent, enclose_norm

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
random = np.random.default_rng(0)
X = random.normal(size=(40, 4))
t = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 - 1 + 0.2 * random.normal(size=40)
y, KERNELS = np.sign(t), [kernels.Columns(kernels.Gaussian(0.5), [j]) for j in range(4)]
sick, well = y > 0, y < 0


class Ours:
    def __init__(self):
        self.functions = [Function(k, fit_intercept=k is KERNELS[0]) for k in KERNELS]
        self.p, self.r = sum(f(X) for f in self.functions), [f.norm() for f in self.functions]

    def risk(self, name, rows=slice(None)):
        loss, targets = {
            "hinge": (losses.Hinge(), y), "logistic": (losses.Logistic(), y),
            "squared": (losses.Squared(), t),
        }[name]  # fmt: skip
        return loss(self.p[rows], targets[rows]).mean()

    def norm(self, members, q, power=1):
        return sum(self.r[m] ** q for m in members) ** (power / q)


class ByHand:
    def __init__(self):
        spectra = [np.linalg.eigh(kernel(X)) for kernel in KERNELS]
        factors = [V[:, w > 1e-13] * np.sqrt(w[w > 1e-13]) for w, V in spectra]
        betas = [cp.Variable(L.shape[1]) for L in factors]
        self.p = sum(L @ beta for L, beta in zip(factors, betas, strict=True)) + cp.Variable()
        self.r = [cp.norm(beta) for beta in betas]

    def risk(self, name, rows=slice(None)):
        margins = cp.multiply(y, self.p)
        each = {"hinge": cp.pos(1 - margins), "logistic": cp.logistic(-margins)}
        return cp.mean(each.get(name, cp.square(t - self.p))[rows])

    def norm(self, members, q, power=1):
        return cp.norm(cp.hstack([self.r[m] for m in members]), q) ** power


ALL = range(4)
MODELS = {
    "group lasso": lambda m: (m.risk("squared") + 0.08 * sum(m.r), []),
    "l1": lambda m: (m.risk("hinge") + 0.01 * sum(m.r) ** 2, []),
    "weighted": lambda m: (m.risk("logistic") + 0.002 * (3 * m.r[0] + sum(m.r[1:])) ** 3, []),
    "lp": lambda m: (m.risk("hinge") + 0.01 * m.norm(ALL, 4 / 3, 2), []),
    "elastic net": lambda m: (m.risk("hinge") + 0.01 * sum(m.r) ** 2 + 0.003 * m.r[1] ** 2, []),
    "sparse groups": lambda m: (
        m.risk("squared") + 0.02 * sum(m.r) + 0.1 * (m.norm([0, 1], 2) + m.norm([2, 3], 2)),
        [],
    ),
    "overlap": lambda m: (m.risk("squared") + 0.01 * (sum(m.r[:3]) ** 2 + sum(m.r[1:]) ** 2), []),
    "budget": lambda m: (m.risk("logistic"), [2 * sum(m.r) <= 5]),
    "bounded values": lambda m: (m.risk("squared") + 0.01 * sum(m.r) ** 2, [m.p[:9] <= 0.5]),
    "Neyman-Pearson": lambda m: (
        m.risk("hinge", sick) + 0.01 * sum(r**2 for r in m.r),
        [m.risk("hinge", well) <= 0.1],
    ),
    "two bounds": lambda m: (
        m.risk("logistic") + 0.01 * sum(m.r) ** 2,
        [3 * m.risk("logistic", well) + 1 <= 1.6, m.risk("squared") <= 50],
    ),
    "least norm": lambda m: (sum(m.r), [m.risk("squared", sick) + m.risk("hinge", well) <= 0.5]),
}


def by_hand(name):
    objective, constraints = MODELS[name](model := ByHand())
    value = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    return value, [r.value for r in model.r], [each.dual_value for each in constraints]


@pytest.mark.parametrize("name", MODELS)
def test_equal_to_cvxpy(name):
    (objective, constraints), (value, norms, prices) = MODELS[name](ours := Ours()), by_hand(name)
    problem = Minimize(objective, constraints)
    for backend in "auto", "primal", "dual":
        solution = solve(problem, backend=backend)
        certificate = solution.certificate
        assert certificate.lower_bound - 1e-7 <= value <= certificate.upper_bound + 1e-7
        assert solution[objective] == pytest.approx(value, rel=2e-6)
        for f, norm in zip(ours.functions, norms, strict=True):
            assert solution[f].norm() == pytest.approx(norm, abs=0.01)
            assert backend != "auto" or (solution[f].norm() == 0) == (norm < 1e-5)
        for constraint, price in zip(constraints, prices, strict=True):
            np.testing.assert_allclose(solution[constraint], price, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("name", ["elastic net", "two bounds"])
def test_programs_have_the_same_value(name, form):
    program = to_cvxpy(Minimize(*MODELS[name](Ours())), form)
    assert program.problem.solve("CLARABEL") == pytest.approx(by_hand(name)[0], rel=1e-6)
    assert program.solution().status == "optimal"


def test_a_bound_on_a_risk_holds_exactly_and_is_judged_again(tmp_path):
    def problem(bound):
        m = Ours()
        return Minimize(MODELS["Neyman-Pearson"](m)[0], {"alarms": m.risk("hinge", well) <= bound})

    solve(problem(0.1)).save(tmp_path / "model")
    loaded = kernelopt.load(tmp_path / "model")
    values = sum(loaded[f"f{m + 1}"](X[well]) for m in ALL)
    assert 0.1 - 1e-5 < np.maximum(1 + values, 0).mean() <= 0.1
    again = certify(pickle.loads(pickle.dumps(problem(0.1))), loaded)
    assert again.certified
    assert again.assumptions == ()
    tighter, looser = (certify(problem(bound), loaded) for bound in (0.0999, 0.11))
    assert tighter.upper_bound == np.inf
    assert tighter.kkt.primal_feasibility == pytest.approx(1e-4, rel=0.1)
    assert not looser.certified
    assert looser.lower_bound <= solve(problem(0.11), warm_start=loaded).certificate.upper_bound


def test_a_problem_takes_a_bound_on_a_risk():
    def alarms(f, X, y):
        return [losses.Hinge()(f(X[y < 0]), -1).mean() <= bound]

    bound, parts = 0.1, {"kernel": sum(KERNELS), "loss": losses.Hinge(), "lam": 0.01}
    problem = Problem(X, y, **parts, sample_weight=1.0 + 9 * sick, constraints=alarms)
    solution = solve(problem)
    assert 0.1 - 1e-5 < np.maximum(1 + solution.decision_function(X[well]), 0).mean() <= 0.1
    assert "- mu_0 sum w_1 phi_1(u_1 / (mu_0 w_1), y_1) - 0.1 mu_0" in problem.describe()
    bound = 0.2
    with pytest.raises(kernelopt.KerneloptError, match="constraints have changed"):
        solution.verify(X, y, sample_weight=1.0 + 9 * sick)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("backend", ["auto", "primal"])
def test_bounds_that_no_model_meets_are_named(backend):
    f, squared = Function(kernels.Linear()), losses.Squared()
    design = np.c_[X, np.ones(40)]
    least = np.mean((design @ np.linalg.lstsq(design, t)[0] - t) ** 2)
    for bound, status in (
        (1.01 * least, "optimal"),
        (0.99 * least, "infeasible"),
        (-1, "infeasible"),
    ):
        limits = {"fit": squared(f(X), t).mean() <= bound, "idle": squared(f(X), 0).sum() <= 1e4}
        solution = solve(Minimize(f.norm() ** 2, limits), backend=backend)
        assert solution.status == status
        assert status == "optimal" or ("fit" in solution.message and "idle" not in solution.message)


@pytest.mark.parametrize("kind", ["columns", "factor", "targets"])
def test_a_bound_that_takes_a_large_norm_is_not_called_infeasible(kind):
    f, linear = Function(kernels.Gaussian(1.0), fit_intercept=False), Function(kernels.Linear())
    function, p, targets = {
        "columns": (linear, linear(X * [1e6, 1, 1, 1]), X @ [1, 2, -1, 0.5]),
        "factor": (f, f(X) / 1e6, t),
        "targets": (f, f(X), t + 1e6),
    }[kind]
    risk = losses.Squared()(p, targets).mean()
    solution = solve(Minimize(1e9 * function.norm() ** 2, [risk <= 0.1]))
    assert solution.status == "optimal"
    assert solution[risk] <= 0.1 + 1e-5


def test_a_bound_at_the_least_risk_is_refused():
    f = Function(kernels.Gaussian(1.0))
    for loss, least in (losses.Hinge(), 0), (losses.Squared() + 3, 3):
        with pytest.raises(ValueError, match=f"by {least}, the least that it can be"):
            solve(Minimize(f.norm() ** 2, [loss(f(X), y).mean() <= least]))


def test_overlapping_groups_that_vanish_share_the_pull():
    Z = np.random.default_rng(1).normal(size=(60, 9))
    fs = [Function(kernels.Columns(kernels.Gaussian(0.5), [j])) for j in range(9)]
    risk = losses.Squared()(sum(f(Z) for f in fs), np.sin(2 * Z[:, 0]) + Z[:, 1]).mean()
    groups = sum(sum(f.norm() ** 2 for f in fs[j : j + 3]) ** 0.5 for j in range(7))
    solution = solve(Minimize(risk + 0.04 * groups), backend="newton")
    assert solution.status == "optimal"
    assert [j for j, f in enumerate(fs) if solution[f].norm()] == [0, 1]


def test_powers_that_leave_the_range_are_refused_and_rounded_ones_are_stated():
    m = Ours()
    a, b = m.r[:2]
    for write in (
        lambda: (1e200 * a + b) ** 2.5, lambda: (1e200 * a + b) ** 2, lambda: (1e-200 * a) ** 2.5,
        lambda: 1e250 * a <= 1e-250, lambda: 1e-250 * (a + b) <= 1e250,
    ):  # fmt: skip
        with pytest.raises(ValueError, match="weight"):
            write()
    for penalty, count in (
        (sum(m.r) ** 2.5, 0),
        ((3 * sum(m.r)) ** 2.5, 1),
        (m.norm(ALL, 1.1, 2), 1),
    ):
        assert len(solve(Minimize(m.risk("squared") + penalty)).certificate.assumptions) == count


def test_a_bounded_risk_holds_a_variable_back():
    f, c = Function(kernels.Gaussian(1.0), fit_intercept=False), Variable()
    risk = losses.Absolute()(f(X) + c, t).mean()
    solution = solve(Minimize(f.norm() ** 2 - 5 * c, [risk <= 2]))
    assert solution[risk] == pytest.approx(2, rel=1e-4)


def test_an_additive_model_finds_its_columns():
    Z = np.random.default_rng(1).uniform(-2, 2, (200, 40))
    target = np.sin(2 * Z[:, 3]) + Z[:, 11] ** 2 / 2 + np.abs(Z[:, 20]) + Z[:, 37] / 2
    target += 0.2 * np.random.default_rng(2).normal(size=200)
    functions = [Function(kernels.Columns(kernels.Gaussian(0.5), [j])) for j in range(40)]
    risk = losses.Squared()(sum(f(Z) for f in functions), target).mean()
    solution = solve(Minimize(risk + 0.08 * sum(f.norm() for f in functions)))
    assert [j for j, f in enumerate(functions) if solution[f].norm()] == [3, 11, 20, 37]


def test_describe_has_the_norm_and_its_dual():
    text = Minimize(*MODELS["weighted"](Ours())).describe()
    assert "0.054 (|f1| + 0.333333 |f2| + 0.333333 |f3| + 0.333333 |f4|)^(3)" in text
    assert "max(z_f1, 3 z_f2, 3 z_f3, 3 z_f4)" in text
    assert "z_f2 = s_f2,1 + s_f2,2" in Minimize(*MODELS["overlap"](Ours())).describe()


@pytest.mark.parametrize("p", [1, 1 + 1e-9, 4 / 3, 2, 50.5])
def test_a_norm_and_its_dual_lie_in_their_enclosures(p):
    generator = np.random.default_rng(0)
    with mpmath.workdps(60):
        exact = mpmath.mpf(p), mpmath.inf if p == 1 else mpmath.mpf(p) / (p - 1)
        for size, spread in (1, 1), (3, 1e-9), (30, 1), (5, 100):
            x = np.exp(spread * generator.normal(size=size)) * 10.0 ** generator.integers(-99, 99)
            for given, order in zip((p, dual_exponent(p)), exact, strict=True):
                ball, top = enclose_norm(x, x, x, given), mpmath.mpf(x.max())
                total = mpmath.fsum((each / top) ** order for each in x) if given < np.inf else 1
                assert ball.lower <= top * total ** (1 / order) <= ball.upper
                assert ball.error < 1e-13 * ball.value
