"""SMO's variant for small fits of the hinge loss, against SMO written out plainly."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification

from kernelopt import Problem, certify, kernels, losses, solve
from kernelopt.backends.smo import hinge
from kernelopt.backends.smo.solver import SMO
from kernelopt.modelling.problem import source_of
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import Resources
from kernelopt.solving import Goal, minimise


def make_problem(size, width=6, **changes):
    X, y = make_classification(size, width, flip_y=0.05, random_state=size)
    weights = np.random.default_rng(0).uniform(0.5, 2, size) * (np.arange(size) % 7 > 0)
    parts = {"kernel": kernels.Gaussian(1 / width), "loss": losses.Hinge(), "C": 2}
    return Problem(X + 1e4, y, sample_weight=weights, **parts).replace(**changes)


def fit(problem, goal=None, start=None, **options):
    with Resources(**{"n_jobs": 1} | options) as resources:
        gram = source_of(problem).gram(resources)
        return minimise(problem, gram, goal or Goal(1e-6), Clock(), start=start, batched=True)


@pytest.fixture
def general(monkeypatch):
    """Has an entry for each time that the general SMO is asked to work."""
    calls, real = [], SMO.advance
    monkeypatch.setattr(SMO, "advance", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


def limits(problem):
    y, C = 2.0 * problem.y - 1, problem.C * problem.sample_weight
    return y, -C * (y < 0), C * (y > 0)


def plain_smo(problem, allowed):
    K, (y, low, high) = problem.kernel(problem.X), limits(problem)
    alpha, rates = np.zeros(len(y)), y.copy()
    while True:
        i = np.argmax(np.where(alpha < high - 1e-12, rates, -np.inf))
        slopes = np.where(alpha > low + 1e-12, np.maximum(rates[i] - rates, 0), 0)
        if slopes.max() <= allowed:
            return alpha
        curvatures = np.maximum(2 - 2 * K[i], 1e-12)
        j = np.argmax(slopes**2 / curvatures)
        step = min(slopes[j] / curvatures[j], high[i] - alpha[i], alpha[j] - low[j])
        alpha[i], alpha[j] = alpha[i] + step, alpha[j] - step
        rates -= step * (K[i] - K[j])


@pytest.mark.parametrize(("size", "width"), [(9, 4), (75, 6), (333, 37), (2100, 5)])
def test_it_ends_where_plain_smo_does(size, width, general):
    problem = make_problem(size, width)
    found = fit(problem, Goal(1e-3, violation=1e-7)).solution
    assert found.converged
    assert not general
    alpha, (y, low, high) = found.coef, limits(problem)
    assert abs(alpha.sum()) < 1e-10
    assert np.all((low - 1e-12 <= alpha) & (alpha <= high + 1e-12))
    rates = y - problem.kernel(problem.X) @ alpha
    assert rates[alpha < high - 1e-12].max() - rates[alpha > low + 1e-12].min() <= 1e-7
    np.testing.assert_allclose(alpha, plain_smo(problem, 1e-7), atol=5e-3)


@pytest.mark.parametrize("gamma", [1e-4, 0.1, 30.0])
def test_it_follows_a_path_with_no_help(gamma, general):
    whole, previous = make_problem(2000, kernel=kernels.Gaussian(gamma)), None
    for C in (0.01, 0.03, 0.03, 1.0, 30.0):
        problem = whole.replace(C=C)
        previous = fit(problem, Goal(1e-5), previous)
        found = previous.solution
        assert not general
        assert certify(problem, found.coef, found.intercept, found.dual, tol=1e-5).certified


def test_repeated_sparse_rows_with_both_labels(general):
    rows = sparse.csr_array(np.tile(np.eye(5), (20, 1)))
    assert fit(make_problem(100, X=rows)).solution.certificate.certified
    assert not general


def test_the_general_smo_takes_over_when_its_work_runs_out(monkeypatch, general):
    monkeypatch.setattr(hinge, "_MOST_WORK", 1.0)
    assert fit(make_problem(300)).solution.certificate.certified
    assert general


def test_it_keeps_to_a_limit_on_steps():
    found = fit(make_problem(300), Goal(1e-3, violation=1e-3, max_steps=25)).solution
    assert (found.steps, found.converged) == (25, False)


@pytest.mark.parametrize(
    "changes",
    [
        {"loss": losses.SquaredHinge()},
        {"loss": 2 * losses.Hinge()},
        {"kernel": kernels.Laplace(0.1)},
        {"kernel": kernels.Gaussian(1e40)},
        {"fit_intercept": False},
        {"covariates": np.arange(50.0)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_it_leaves_other_problems_alone(changes, monkeypatch):
    monkeypatch.setattr(hinge.sweeps, "descend", lambda *_: pytest.fail("It took a step."))
    assert fit(make_problem(50, **changes)).solution.certificate.certified


@pytest.mark.parametrize("options", [{"memory": "5MB"}, {"n_jobs": 8}])
def test_it_stands_back_for_little_memory_or_many_threads(options, general):
    assert fit(make_problem(2500), **options).solution.certificate.certified
    assert general


def test_a_small_lone_fit_takes_the_sweeps_and_keeps_a_true_history(general):
    problem = make_problem(800)
    solution = solve(problem)
    assert not general
    assert len(solution.history) >= 3
    optimum = solve(problem, backend="smo", tol=1e-9).certificate.primal_objective
    assert solution.certificate.primal_objective == pytest.approx(optimum, rel=1e-6)
    for step in solution.history:
        assert step.dual_objective * (1 - 1e-5) <= optimum <= step.primal_objective * (1 + 1e-5)
