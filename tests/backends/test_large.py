"""The paths that only larger problems take: working sets, shrinking, caches and preconditioners."""

import numpy as np
import pytest
from cases import GAUSSIAN, data, make, make_custom, objective
from scipy import sparse

from kernelopt import Problem, kernels, losses, penalties, solve
from kernelopt.backends.newton.lasso import lasso_step
from kernelopt.backends.smo import inner
from kernelopt.backends.smo.cache import ActiveKernel
from kernelopt.gram import GramSource
from kernelopt.runtime.resources import Resources


@pytest.mark.parametrize(
    "loss",
    [losses.Hinge(), losses.Huber(0.3), losses.EpsilonInsensitive(0.3), losses.NuHinge(0.5),
     losses.NuInsensitive(0.3), losses.OneClass(0.2)],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize("intercept", [True, False])
def test_smo_and_newton_agree_in_little_memory(loss, intercept):
    problem = make(loss, rows=900, C=1, fit_intercept=intercept)
    smo, newton = (solve(problem, backend=b, memory="2MB") for b in ("smo", "newton"))
    assert objective(smo) == pytest.approx(objective(newton), rel=2e-6)
    assert objective(smo) == pytest.approx(objective(solve(problem)), rel=2e-6)


def test_matrix_free_kernel_ridge_matches_a_direct_solve():
    problem = make(losses.Squared(), rows=2500, lam=1e-4, fit_intercept=False)
    K = GAUSSIAN(problem.X)
    exact = K @ np.linalg.solve(K + 0.25 * np.eye(2500), problem.y)
    solution = solve(problem, backend="newton", memory="10MB", tol=1e-10)
    np.testing.assert_allclose(
        solution.predict(problem.X), exact, atol=solution.certificate.distance_bound
    )


def test_a_kinked_custom_loss_on_many_rows():
    problem = make_custom("dead zone", rows=1500, lam=1e-4)
    solution = solve(problem, memory="20MB")
    assert solution.status == "optimal"
    assert len(solution.support) < 1400


def test_the_l1_working_set_agrees_with_cvxpy():
    problem = make(losses.Hinge(), rows=300, penalty=penalties.L1(), lam=1e-3)
    assert objective(solve(problem, backend="newton")) == pytest.approx(
        objective(solve(problem, backend="primal")), rel=2e-6
    )


@pytest.mark.parametrize(
    "kernel", [GAUSSIAN, kernels.Linear(), kernels.Laplace(0.3, metric="l1")], ids=str
)
def test_wide_sparse_data_is_never_made_dense(kernel):
    X, y = data(300, 6)
    X[np.abs(X) < 0.5] = 0
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array(
        (narrow.data, narrow.indices.astype(np.int64) * 10**9, narrow.indptr), (300, 10**10)
    )
    problem = Problem(X, y > 0, kernel=kernel, loss=losses.Hinge(), C=1)
    dense, solution = solve(problem, tol=1e-10), solve(problem.replace(X=wide), tol=1e-10)
    np.testing.assert_allclose(
        solution.decision_function(wide), dense.decision_function(X), atol=1e-3
    )


@pytest.mark.parametrize("budget", [0, 20_000, 10**7])
def test_the_row_cache_matches_the_matrix_through_evictions_and_shrinking(budget):
    random = np.random.default_rng(0)
    X, kernel = random.normal(size=(200, 100)), kernels.Gaussian(0.01)
    K, rows = kernel(X), np.r_[0:200, 0:40]
    cache = ActiveKernel(GramSource(kernel, X).gram(Resources(n_jobs=1)), rows, False, budget)
    assert cache.buffer.nbytes <= budget
    for step in range(20):
        places = random.choice(len(rows), 25, replace=False)
        weights, block = random.normal(size=25), np.zeros((25, 32))
        np.testing.assert_allclose(
            cache.product(places, weights), K[np.ix_(rows, rows[places])] @ weights, atol=1e-12
        )
        places = random.choice(len(rows), 25, replace=False)
        cache.block(places, block)
        np.testing.assert_allclose(block[:, :25], K[np.ix_(rows[places], rows[places])], atol=1e-13)
        if step % 5 == 4:
            kept = np.flatnonzero(random.random(len(rows)) < 0.7)
            cache.shrink(kept)
            rows = rows[kept]


def test_the_compiled_selection_matches_sorting():
    rates = np.random.default_rng(0).standard_cauchy(5000)
    rates[::7] = -np.inf
    flat = np.zeros(len(rates)), 1.0
    chosen = inner.most_urgent(rates, flat, 1.0, 0.5, 0.0, 1, 200)
    assert len(chosen) == 200
    assert set(np.argsort(-rates)[:180]) <= set(chosen) <= set(np.argsort(-rates)[:220])
    assert np.isfinite(rates[inner.most_urgent(rates, flat, 1.0, 0.5, 30.0, 1, 5000)]).all()


def test_the_lasso_step_meets_its_optimality_conditions():
    random = np.random.default_rng(0)
    design = GAUSSIAN(random.normal(size=(80, 2)))[:, :40]
    hessian, pull = design.T @ design + 1e-8 * np.eye(40), design.T @ random.normal(size=80)
    x, thresholds = random.normal(size=40) * (random.random(40) < 0.3), np.r_[0, np.full(39, 0.3)]
    z = lasso_step(hessian, pull, x, thresholds, lambda size: None)
    left = pull - hessian @ (z - x)
    assert 1 < np.count_nonzero(z) < 40
    np.testing.assert_allclose(left[z != 0], (thresholds * np.sign(z))[z != 0], atol=1e-7)
    assert (np.abs(left) <= thresholds + 1e-7).all()
