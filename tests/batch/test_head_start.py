"""The compiled head start, against SMO written out plainly."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification

from kernelopt import Problem, certify, kernels, losses
from kernelopt.batch import Team, head_start
from kernelopt.batch.head_start import HeadStart


def make_problem(size, width=6, **changes):
    X, y = make_classification(size, width, flip_y=0.05, random_state=size)
    weights = np.random.default_rng(0).uniform(0.5, 2, size) * (np.arange(size) % 7 > 0)
    parts = {"kernel": kernels.Gaussian(1 / width), "loss": losses.Hinge(), "C": 2}
    return Problem(X + 1e4, y, sample_weight=weights, **parts).replace(**changes)


def make_run(problem, tol=1e-6, **options):
    team = Team(**{"n_jobs": 1} | options)
    return team.run(problem, problem._source.gram(team.resources), tol, None)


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
def test_it_ends_where_plain_smo_does(size, width):
    problem = make_problem(size, width)
    head = HeadStart.of(run := make_run(problem))
    assert head.meets(run, 1e-7)
    alpha, (y, low, high) = head.candidate().coef, limits(problem)
    assert abs(alpha.sum()) < 1e-10
    assert np.all((low - 1e-12 <= alpha) & (alpha <= high + 1e-12))
    rates = y - problem.kernel(problem.X) @ alpha
    assert rates[alpha < high - 1e-12].max() - rates[alpha > low + 1e-12].min() <= 1e-7
    np.testing.assert_allclose(alpha, plain_smo(problem, 1e-7), atol=5e-3)


@pytest.mark.parametrize("gamma", [1e-4, 0.1, 30.0])
def test_it_follows_a_path_with_no_help(gamma):
    whole, head = make_problem(2000, kernel=kernels.Gaussian(gamma)), None
    for C in (0.01, 0.03, 0.03, 1.0, 30.0):
        problem = whole.replace(C=C)
        run = make_run(problem, 1e-5)
        if head is None:
            head = HeadStart.of(run)
        else:
            head.move_to(problem._form)
        found = head.solve(problem, run, "auto")
        assert not head.gave_up
        assert certify(problem, found.coef, found.intercept, found.dual, tol=1e-5).certified


def test_repeated_sparse_rows_with_both_labels():
    rows = sparse.csr_array(np.tile(np.eye(5), (20, 1)))
    problem = make_problem(100, X=rows)
    head = HeadStart.of(run := make_run(problem))
    assert head.solve(problem, run, "auto").certificate.certified
    assert not head.gave_up


def test_the_backends_take_over_when_its_work_runs_out(monkeypatch):
    monkeypatch.setattr(head_start, "_MOST_WORK", 1.0)
    problem = make_problem(300)
    head = HeadStart.of(run := make_run(problem))
    assert head.solve(problem, run, "auto").certificate.certified
    assert head.gave_up


def test_it_keeps_to_a_limit_on_steps():
    head = HeadStart.of(run := make_run(make_problem(300)))
    assert not head.meets(run, 1e-3, 25)
    assert head.steps == 25


@pytest.mark.parametrize(
    "changes",
    [
        {"loss": losses.SquaredHinge()},
        {"loss": 2 * losses.Hinge()},
        {"kernel": kernels.Laplace(0.1)},
        {"kernel": 2 * kernels.Gaussian(0.1)},
        {"kernel": kernels.Gaussian(1e40)},
        {"fit_intercept": False},
        {"covariates": np.arange(50.0)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_it_leaves_other_problems_alone(changes):
    assert HeadStart.of(make_run(make_problem(50, **changes))) is None


@pytest.mark.parametrize("options", [{"memory": "100kB"}, {"n_jobs": 8}])
def test_it_stands_back_for_little_memory_or_many_threads(options):
    assert HeadStart.of(make_run(make_problem(300), **options)) is None
