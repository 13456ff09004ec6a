"""Each model on the gallery's page is short, certified, and equal to cvxpy written by hand."""

import runpy
from functools import cache
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import factorial

from kernelopt import Problem, losses, solve

NEW = np.random.default_rng(1).uniform(-1.5, 1.5, (7, 2))
IMAGES = Path(__file__).parents[2] / "docs" / "images"
ORACLES = []


@cache
def gallery():
    return runpy.run_path(str(IMAGES / "gallery.py"))["models"]()


class OnLine:
    """b + f for a Gaussian kernel in one column, by the terms of its Taylor series."""

    def __init__(self, gamma, intercept=True):
        self.gamma, self.beta = gamma, cp.Variable(int(20 + 16 * gamma))
        self.b, self.square = cp.Variable() if intercept else 0, cp.sum_squares(self.beta)
        self.new = self(NEW[:, :1])

    def __call__(self, X, order=0):
        """The derivative of q(x) exp(-gamma x^2) is (q' - 2 gamma x q) exp(-gamma x^2)."""
        k = np.arange(self.beta.size + 2)
        q = np.diag(np.sqrt((2.0 * self.gamma) ** k / factorial(k)))[:, :-2]
        for _ in range(order):
            q = (np.diag(k[1:], 1) - 2 * self.gamma * np.eye(len(k), k=-1)) @ q
        return (np.exp(-self.gamma * X**2) * X**k @ q) @ self.beta + (0 if order else self.b)


class InPlane:
    """Its values `p` at X and `new` at NEW, by a factor of the Gram matrix of both."""

    def __init__(self, gamma, X, intercept=True):
        points = np.vstack([X, NEW])
        sizes, vectors = np.linalg.eigh(np.exp(-gamma * cdist(points, points, "sqeuclidean")))
        factor = vectors[:, sizes > 1e-11] * np.sqrt(sizes[sizes > 1e-11])
        beta, b = cp.Variable(factor.shape[1]), cp.Variable() if intercept else 0
        self.p, self.new = factor[: len(X)] @ beta + b, factor[len(X) :] @ beta + b
        self.square = cp.sum_squares(beta)


def mse(e):
    return cp.sum_squares(e) / e.size


def hinges(y, p):
    return cp.pos(1 - cp.multiply(y, p))


def oracle(write):
    """It returns the objective, the constraints, and pairs of our values and cvxpy's."""
    ORACLES.append(write)
    return write


def at_new(m, function):
    return m.solution[function](NEW[:, : m.X.shape[1]])


@oracle
def monotone_regression(m):
    f = OnLine(2.0)
    return mse(f(m.X) - m.y) + 1e-5 * f.square, [f(m.grid, 1) >= 0], [(at_new(m, m.f), f.new)]


@oracle
def convex_regression(m):
    f = OnLine(1.0)
    return mse(f(m.X) - m.y) + 1e-4 * f.square, [f(m.grid, 2) >= 0], [(at_new(m, m.f), f.new)]


@oracle
def bounded_regression(m):
    f = OnLine(0.5)
    bounds = [f(m.grid) >= 0, f(m.grid) <= 1]
    pairs = [(at_new(m, m.f), f.new), *zip([m.solution[c] for c in m.bounds], bounds, strict=True)]
    return mse(f(m.X) - m.y) + 1e-4 * f.square, bounds, pairs


@oracle
def observed_derivatives(m):
    f = OnLine(1.0)
    risk = mse(f(m.sites) - m.values) + mse(f(m.sites, 1) - m.slopes)
    slopes = m.solution[m.f].derivative(m.grid, 0), f(m.grid, 1)
    return risk + 1e-3 * f.square, [], [(at_new(m, m.f), f.new), slopes]


@oracle
def non_crossing_quantiles(m):
    fs, objective = [OnLine(0.05) for _ in range(3)], 0
    for tau, f in zip([0.1, 0.5, 0.9], fs, strict=True):
        e = m.y - f(m.X)
        objective += cp.mean(cp.maximum(tau * e, (tau - 1) * e)) + 1e-3 * f.square
    ordered = [fs[k](m.wide) <= fs[k + 1](m.wide) for k in (0, 1)]
    return objective, ordered, [(at_new(m, m.fs[k]), fs[k].new) for k in range(3)]


@oracle
def multi_task_learning(m):
    shared, own = OnLine(1.0, intercept=False), [OnLine(0.2) for _ in range(3)]
    errors = [(shared(m.X) + f(m.X) - m.y)[m.task == k] for k, f in enumerate(own)]
    objective = sum(map(mse, errors)) + 1e-3 * shared.square + 0.1 * sum(f.square for f in own)
    pairs = zip([m.shared, *m.own], [shared, *own], strict=True)
    return objective, [], [(at_new(m, ours), theirs.new) for ours, theirs in pairs]


@oracle
def survival_svm(m):
    f, rows = OnLine(0.3), np.eye(41)
    comparable = [(i, j) for i in range(41) for j in range(41) if m.time[i] < m.time[j]]
    differences = np.array([rows[j] - rows[i] for i, j in comparable if m.event[i]])
    short, p = m.time - f(m.X), cp.Variable(41)
    risk = 0.2 * mse(cp.pos(1 - differences @ p))
    risk += (cp.sum_squares(cp.pos(short)) + cp.sum_squares(cp.neg(short[m.event]))) / 41
    return risk + 1e-3 * f.square, [p == f(m.X)], [(at_new(m, m.f), f.new)]


@oracle
def ranking_on_pairs(m):
    f = OnLine(1.0, intercept=False)
    risk = cp.mean(hinges(m.won, f(m.X[m.i]) - f(m.X[m.j])))
    return risk + 1e-2 * f.square, [], [(at_new(m, m.f), f.new)]


@oracle
def ordinal_regression(m):
    f, cuts = InPlane(0.1, m.X, intercept=False), cp.Variable(3)
    risk = sum(cp.mean(hinges(np.sign(m.grade - k - 0.5), f.p - cuts[k])) for k in range(3))
    pairs = [(at_new(m, m.f), f.new), (m.solution[m.cuts], cuts)]
    return risk + 3e-3 * f.square, [cp.diff(cuts) >= 0], pairs


@oracle
def a_bound_on_the_covariance_with_a_group(m):
    f = InPlane(0.1, m.X)
    bound = cp.abs(cp.mean(cp.multiply(m.group, f.p)) - m.group.mean() * cp.mean(f.p)) <= 0.05
    pairs = [(at_new(m, m.f), f.new), (m.solution[m.fair[0]], bound)]
    return cp.mean(hinges(m.y, f.p)) + 3e-3 * f.square, [bound], pairs


@oracle
def equal_opportunity(m):
    f = InPlane(0.1, m.X)
    equal = cp.mean(f.p[(m.y == 1) & m.group]) == cp.mean(f.p[(m.y == 1) & ~m.group])
    pairs = [(at_new(m, m.f), f.new), (m.solution[m.equal], equal)]
    return cp.mean(hinges(m.y, f.p)) + 3e-3 * f.square, [equal], pairs


@oracle
def cvar_of_the_hinge(m):
    """The worst 20% of 81 rows are 16 rows and a fifth of the next."""
    f = InPlane(1.0, m.X)
    worst = [cp.sum_largest(hinges(m.y, f.p), count) for count in (16, 17)]
    return (0.8 * worst[0] + 0.2 * worst[1]) / 16.2, [f.square <= 16], [(at_new(m, m.f), f.new)]


@oracle
def nu_svc(m):
    f, rho = InPlane(0.3, m.X), cp.Variable()
    objective = cp.mean(cp.pos(rho - cp.multiply(m.y, f.p))) - 0.4 * rho + f.square / 2
    return objective, [], [(at_new(m, m.f), f.new), (m.solution[m.rho], rho)]


@oracle
def a_penalty_from_a_graph(m):
    f, close = InPlane(4.0, m.X), cdist(m.X, m.X) <= 0.3
    laplacian, edges = np.diag(close.sum(axis=1)) - close, (close.sum() - len(close)) / 2
    risk = mse(f.p[m.labelled] - [-1, 1]) + 10 * cp.quad_form(f.p, cp.psd_wrap(laplacian)) / edges
    return risk + 1e-3 * f.square, [], [(at_new(m, m.f), f.new)]


@pytest.mark.parametrize("write", ORACLES, ids=lambda write: write.__name__)
def test_a_model_is_short_certified_and_equal_to_cvxpy(write):
    model = gallery()[write.__name__]
    modelling = model.code.split("\n\n")[-1]
    assert "Function(" in modelling
    assert len(modelling.splitlines()) <= 10
    assert model.solution.status == "optimal"
    objective, constraints, pairs = write(model)
    program = cp.Problem(cp.Minimize(objective), constraints)
    program.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    assert model.solution.certificate.primal_objective == pytest.approx(program.value, rel=1e-5)
    for ours, theirs in pairs:
        expected = theirs.dual_value if isinstance(theirs, cp.Constraint) else theirs.value
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(ours, expected, atol=3e-3 * np.abs(expected).max())


def test_every_model_has_an_oracle_and_a_picture():
    assert list(gallery()) == [write.__name__ for write in ORACLES]
    assert {path.stem.replace("-", "_") for path in IMAGES.glob("gallery/*.png")} == set(gallery())


def test_nu_svc_written_out_is_the_built_in_model():
    m = gallery()["nu_svc"]
    built_in = solve(Problem(m.X, m.y, kernel=m.f.kernel, loss=losses.NuHinge(0.4)))
    rho, margins = m.solution[m.rho], m.solution[m.y * m.f(m.X)]
    assert rho == pytest.approx(built_in.offsets[0], rel=1e-3)
    np.testing.assert_allclose(at_new(m, m.f), built_in.decision_function(NEW), atol=3e-3 * rho)
    assert np.mean(margins < 0.999 * rho) <= 0.4 <= np.mean(margins < 1.001 * rho)


def test_the_graph_labels_both_moons():
    m = gallery()["a_penalty_from_a_graph"]
    np.testing.assert_array_equal(m.solution[m.p] > 0, m.moon)
