"""Smooth losses on many rows: a low-rank model first, then one pass for each step."""

import numpy as np
import pytest
from cases import GAUSSIAN, data, make, objective
from scipy.optimize import minimize
from scipy.special import expit

from kernelopt import Problem, kernels, losses, penalties, solve
from kernelopt.backends import Run, newton
from kernelopt.backends.newton.low_rank import LowRankKernel
from kernelopt.backends.newton.subspace import SubspaceNewton
from kernelopt.backends.run import Goal
from kernelopt.gram import Gram, GramSource
from kernelopt.modelling.problem import source_of
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import Resources
from kernelopt.solving import minimise

ROWS = 700


@pytest.fixture
def alone(monkeypatch):
    """No other method may finish what this one leaves."""
    monkeypatch.setattr(newton, "Newton", None)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (losses.Logistic(), {"C": 10}),
        (losses.Logistic(), {"C": 1e4, "fit_intercept": False}),
        (losses.Logistic(), {"C": 1e-6}),
        (losses.Logistic(), {"C": 3, "penalty": penalties.Norm()}),
        (losses.Logistic(), {"C": 3, "sample_weight": np.arange(ROWS) % 3 * 10.0}),
        (losses.Logistic(), {"C": 3, "covariates": np.cos(np.arange(2 * ROWS)).reshape(-1, 2)}),
        (losses.Logistic(), {"C": 3, "kernel": kernels.Polynomial(2, 0.3)}),
        (losses.Exponential(), {"C": 100}),
        (losses.Poisson(), {"C": 30, "kernel": kernels.Laplace(0.5)}),
        (losses.Expectile(0.9), {"C": 10}),
    ],
    ids=lambda each: str(list(each) if isinstance(each, dict) else each),
)
def test_it_agrees_with_plain_newton_steps(loss, options, monkeypatch):
    problem = make(loss, rows=ROWS, **options)
    with monkeypatch.context() as patch:
        patch.setattr(newton, "Newton", None)
        fast = solve(problem, backend="newton", tol=1e-8)
    monkeypatch.setattr(newton, "suits_subspace", lambda run: False)
    assert objective(fast) == pytest.approx(objective(solve(problem, tol=1e-8)), rel=2e-8)


def test_logistic_regression_against_quasi_newton_on_a_factor(alone):
    problem = make(losses.Logistic(), rows=450, C=5)
    values, vectors = np.linalg.eigh(GAUSSIAN(problem.X))
    F = np.column_stack([vectors * np.sqrt(np.maximum(values, 0)), np.ones(450)])

    def function(z):
        margins, w = problem.y * (F @ z), np.append(z[:-1], 0)
        value = 5 * np.logaddexp(0, -margins).sum() + w @ w / 2
        return value, w - 5 * (problem.y * expit(-margins)) @ F

    found = minimize(function, np.zeros(451), jac=True, method="L-BFGS-B", tol=1e-15)
    solution = solve(problem, tol=1e-10)
    np.testing.assert_allclose(solution.decision_function(problem.X), F @ found.x, atol=1e-3)


@pytest.mark.parametrize(("memory", "most"), [("1GB", 8), ("4MB", 16)])
def test_few_passes_reach_the_optimum_and_one_proves_it(memory, most, alone, monkeypatch):
    passes, times = [], Gram.times

    def counted(gram, weights, **options):
        passes.append(options.get("float32", False))
        return times(gram, weights, **options)

    monkeypatch.setattr(Gram, "times", counted)
    solve(make(losses.Logistic(), rows=2000, C=10), memory=memory)
    assert passes.count(False) == 1
    assert len(passes) <= most


@pytest.mark.parametrize("checks", [1, 5, 12, 25])
def test_a_solve_that_is_cut_short_leaves_a_useful_model_and_a_true_gap(checks, monkeypatch):
    problem, clock, seen = make(losses.Logistic(), rows=2000, C=10), Clock(), []
    optimum = objective(solve(problem, tol=1e-9))
    constant = np.log(2)  # the objective of f = 0
    check_time = Run.check_time

    def impatient(run):
        if run.latest is not None and run.latest.__self__.rough is not None:
            seen.append(1)
        if len(seen) >= checks:
            clock.interrupted.set()
        check_time(run)

    monkeypatch.setattr(Run, "check_time", impatient)
    gram = source_of(problem).gram(Resources(n_jobs=1))
    solution = minimise(problem, gram, Goal(1e-12), clock).solution
    assert solution.status == "interrupted"
    assert solution.certificate.lower_bound <= optimum <= solution.certificate.upper_bound
    assert objective(solution) - optimum < 0.3 * (constant - optimum)


def test_no_interim_model_is_much_worse_than_the_one_before(monkeypatch):
    """At a low rank the first exact steps leave the dual's box, and clipping them would spoil f."""
    problem, found, step = make(losses.Logistic(), rows=2000, C=300), [], SubspaceNewton._step
    K = problem.kernel(problem.X)

    def watched(solver, *arguments):
        if solver.rough is not None:
            point = solver.interim()
            f = K @ point.coef
            risk = solver.form.loss.value(f + point.offsets[0]).mean()
            found.append(risk + problem.lam * point.coef @ f)
        return step(solver, *arguments)

    monkeypatch.setattr(SubspaceNewton, "_step", watched)
    solve(problem, backend="newton")
    assert (found <= 1.1 * np.minimum.accumulate(found)).all()


def test_a_loss_that_overflows_under_a_whole_newton_step(alone):
    X = data(ROWS, 2)[0]
    y = np.round(np.exp(4 + 3 * np.sin(3 * X[:, 0])))
    problem = Problem(X, y, kernel=GAUSSIAN, loss=losses.Poisson(), C=0.1)
    assert solve(problem, backend="newton").status == "optimal"


@pytest.mark.parametrize("float32", [False, True])
def test_the_low_rank_kernel_against_its_matrix(float32):
    random, X = np.random.default_rng(0), data(300, 4)[0]
    gram = GramSource(GAUSSIAN, X).gram(Resources(n_jobs=1))
    kernel = LowRankKernel(gram, np.arange(300), 60, float32)
    W, right = 50 * random.random(300) * (random.random(300) < 0.7), random.normal(size=300)
    assert kernel.grow(20, W)
    assert kernel.grow(90, W)
    assert not kernel.grow(90, W)
    L, tol = kernel.factor.matrix.T.astype(float), 1e-2 if float32 else 1e-9
    matrix = L @ L.T + np.diag(1 - (L**2).sum(axis=1))
    np.testing.assert_allclose(kernel.times(right), matrix @ right, atol=tol)
    expected = np.linalg.solve(np.eye(300) + W[:, None] * matrix, right)
    np.testing.assert_allclose(kernel.inverse(W)(right), expected, atol=tol)
    coef = kernel.on_pivots(right[:20])
    assert np.count_nonzero(coef) == 20
    np.testing.assert_allclose(GAUSSIAN(X) @ coef, L[:, :20] @ right[:20], atol=tol)
