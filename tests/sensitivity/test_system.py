"""The linearised optimality conditions, against their definition and against finite differences."""

import cvxpy as cp
import numpy as np
import pytest

from kernelopt import Problem, kernels, losses, solve
from kernelopt.base.errors import TooLargeError
from kernelopt.modelling.problem import form_of, source_of
from kernelopt.result import term_dual
from kernelopt.runtime.resources import Resources
from kernelopt.sensitivity.system import System

random = np.random.default_rng(0)
X = random.normal(size=(60, 3))
VALUES = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=60)
LABELS = np.where(VALUES + 0.5 * random.normal(size=60) > 0, 1.0, -1.0)
WEIGHTS = random.uniform(0.5, 2, 60) * (np.arange(60) != 7)
EXTRA = random.normal(size=60)
LOSSES = {
    "squared": losses.Squared(),
    "logistic": losses.Logistic(),
    "hinge": losses.Hinge(),
    "squared hinge": losses.SquaredHinge(),
    "tube": losses.EpsilonInsensitive(0.2),
    "nu-SVR": losses.NuInsensitive(0.4),
    "by values": losses.from_function(lambda p, y: np.abs(y - p) + np.maximum(p - y, 0) ** 2),
    "smooth by values": losses.from_cvxpy(lambda p, y: cp.logistic(p - y) + cp.logistic(y - p)),
}


def linearised(problem, memory="1GB"):
    solution, form = solve(problem, tol=1e-8), form_of(problem)
    gram, dual = source_of(problem).gram(Resources(memory, 1)), term_dual(solution, form)
    offsets = form.internal(solution.intercept, solution.offsets)
    p = form.predictions(gram.times(solution.coef), offsets)
    return System(form, gram, dual, p, problem.lam), dual / (2 * problem.lam), p


def check_derivative_in_lam(problem):
    """A change of log lam would move a by -a, were it not for the response s."""
    system, a, p = linearised(problem)
    form, terms = system.form, system.terms
    K, B = system.gram.square(form.rows), form.offsets.columns
    s, t = system.solve(K[terms] @ a, np.zeros(len(B)))
    slope = K[:, terms] @ s - K @ a + t @ B
    moved = linearised(problem.replace(lam=problem.lam * np.exp(1e-3)))[2]
    np.testing.assert_allclose((moved - p) / 1e-3, slope, atol=2e-3)
    return system


@pytest.mark.parametrize("kernel", [kernels.Gaussian(0.3), kernels.Linear()], ids=repr)
@pytest.mark.parametrize("name", LOSSES)
def test_it_gives_the_derivative_in_lam(name, kernel):
    loss = LOSSES[name]
    y = LABELS if loss.task == "classification" else VALUES
    check_derivative_in_lam(
        Problem(X, y, kernel=kernel, loss=loss, lam=0.05, sample_weight=WEIGHTS, covariates=EXTRA)
    )


@pytest.mark.parametrize("kernel", [kernels.Gaussian(0.3), kernels.Linear()], ids=repr)
def test_equal_rows_on_a_kink(kernel):
    twice = np.tile(np.arange(60), 2)
    problem = Problem(X[twice], VALUES[twice], kernel=kernel, loss=losses.Absolute(), lam=0.05)
    assert not check_derivative_in_lam(problem).inverse_curvature.any()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "kernel", [kernels.Gaussian(0.3), kernels.Linear(), kernels.Nystroem(kernels.Gaussian(0.3), 8)]
)
@pytest.mark.parametrize("loss", [losses.Squared() + 3 * losses.Absolute(), losses.Huber(0.3)])
def test_solves_and_self_influence_equal_dense_algebra(loss, kernel, intercept):
    problem = Problem(X, VALUES, kernel=kernel, loss=loss, lam=0.02, fit_intercept=intercept)
    system = linearised(problem)[0]
    terms, B = system.terms, system.form.offsets.columns
    whole = np.block([[system.gram.square(np.arange(60)), B.T], [B, np.zeros((len(B), len(B)))]])
    kept, M = np.r_[terms, 60 : len(whole)], whole.copy()
    M[terms, terms] += system.inverse_curvature
    right = np.random.default_rng(1).normal(size=(len(kept), 3))
    found = np.vstack(system.solve(right[: len(terms)], right[len(terms) :]))
    np.testing.assert_allclose(M[np.ix_(kept, kept)] @ found, right, atol=1e-6)
    for i, value in enumerate(system.self_influence(np.arange(60))):
        rest = kept[kept != i]
        explained = whole[i, rest] @ np.linalg.solve(M[np.ix_(rest, rest)], whole[rest, i])
        assert value == pytest.approx(whole[i, i] - explained, rel=1e-5, abs=1e-8)


def test_no_term_need_have_curvature():
    problem = Problem(X[:4], [1, -1, 1, -1], kernel=kernels.Linear(), loss=losses.Hinge(), lam=99)
    system = linearised(problem)[0]
    s, t = system.solve(np.zeros(0), np.ones(1))
    assert (len(s), t.tolist()) == (0, [0])
    assert np.isinf(system.self_influence(np.arange(4))).all()


def test_only_features_fit_in_little_memory():
    rows = np.random.default_rng(2).normal(size=(500, 2))
    problem = Problem(rows, rows[:, 0], kernel=kernels.Linear(), loss=losses.Squared(), lam=0.1)
    assert len(linearised(problem, "1MB")[0].terms) == 500
    with pytest.raises(TooLargeError, match="500 rows"):
        linearised(problem.replace(kernel=kernels.Gaussian(1.0)), "1MB")
