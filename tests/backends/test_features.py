"""The feature-space route, against the same problems solved through their Gram matrices."""

import tracemalloc

import numpy as np
import pytest
from cases import CUSTOM, GAUSSIAN, LOSSES, WHOLE_MODELS, data, make, make_custom, objective
from scipy import sparse

from kernelopt import (
    NotCertifiedWarning,
    NotPSDError,
    Problem,
    certify,
    kernels,
    losses,
    penalties,
    solve,
)

ROWS = 1100  # enough to be solved in feature space
LINEAR, NYSTROEM = kernels.Linear(), kernels.Nystroem(GAUSSIAN, 40)
FOURIER = kernels.RandomFourier(GAUSSIAN, 40)
SOFT = [loss for loss in LOSSES if loss != losses.HardMargin()]


def assert_optimal_for_its_matrix(solution, K=None):
    """The certificate is recomputed from the plain Gram matrix, with no feature map."""
    problem = solution.problem
    K = problem.kernel(problem.X) if K is None else K
    plain = problem.replace(X=K, kernel=kernels.Precomputed())
    point = solution.coef, solution.intercept, solution.dual
    tol = 2 * solution.certificate.tol
    again = certify(plain, *point, offsets=solution.offsets, tol=tol)
    assert solution.status == "optimal"
    assert again.certified
    assert again.primal_objective == pytest.approx(objective(solution), rel=1e-8)


@pytest.mark.parametrize("loss", [*SOFT, *WHOLE_MODELS], ids=str)
def test_every_loss(loss):
    for kernel in (LINEAR + 1.0, NYSTROEM):
        degenerate = kernel is not NYSTROEM and isinstance(loss, losses.NuHinge | losses.OneClass)
        if not degenerate:  # there f = 0, and the objective is too
            assert_optimal_for_its_matrix(solve(make(loss, rows=ROWS, kernel=kernel, lam=1e-3)))


@pytest.mark.parametrize(
    "penalty", [penalties.Norm(), penalties.Power(3), penalties.NormBall(1)], ids=str
)
@pytest.mark.parametrize(
    "kernel", [LINEAR, 2.0 * NYSTROEM, FOURIER], ids=["x", "nystroem", "waves"]
)
def test_radial_penalties_with_weights_and_covariates(kernel, penalty):
    random = np.random.default_rng(0)
    extras = {"sample_weight": random.integers(0, 3, ROWS), "covariates": random.normal(size=ROWS)}
    problem = make(losses.Hinge(), rows=ROWS, kernel=kernel, penalty=penalty, **extras)
    assert_optimal_for_its_matrix(solve(problem))


@pytest.mark.parametrize("name", ["two kinks", "restricted", "censored"])
def test_custom_losses(name):
    assert name in CUSTOM
    assert_optimal_for_its_matrix(solve(make_custom(name, rows=ROWS, kernel=NYSTROEM)))


@pytest.mark.parametrize("backend", ["smo", "newton"])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.SquaredHinge()], ids=str)
@pytest.mark.parametrize("width", [30, 6000, 10**12])
def test_sparse_features_of_any_width(width, loss, backend):
    random = np.random.default_rng(0)
    columns = random.integers(0, min(width, 6000), (ROWS, 6))
    entries = random.normal(size=6 * ROWS), (np.repeat(np.arange(ROWS), 6), columns.ravel())
    narrow = sparse.csr_array(entries, shape=(ROWS, min(width, 6000)))
    stretch = width // narrow.shape[1]
    parts = narrow.data, narrow.indices.astype(np.int64) * stretch, narrow.indptr
    X, y = (
        sparse.csr_array(parts, shape=(ROWS, width)),
        narrow @ random.normal(size=narrow.shape[1]),
    )
    solution = solve(Problem(X, y > 0.2, kernel=LINEAR, loss=loss, C=0.5), backend=backend)
    K = (narrow @ narrow.T).toarray()
    assert_optimal_for_its_matrix(solution, K)
    expected = K @ solution.coef + solution.intercept
    np.testing.assert_allclose(solution.decision_function(X[:7]), expected[:7], atol=1e-10)


def test_strings_by_their_counts_and_by_landmarks():
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("acgt"), 12)) for _ in range(ROWS)]
    y = ["ac" in text for text in texts]
    for kernel in (kernels.Spectrum(3), kernels.Nystroem(kernels.Subsequences(2, 0.5), 12)):
        solution = solve(Problem(texts, y, kernel=kernel, loss=losses.Logistic(), C=1))
        assert_optimal_for_its_matrix(solution)
    assert len(solution.support) == 12


def test_a_hard_margin_and_its_absence():
    X = data(ROWS)[0]
    X[:, 0] += 0.1 * np.sign(X[:, 0])
    assert_optimal_for_its_matrix(
        solve(Problem(X, X[:, 0] > 0, kernel=LINEAR, loss=losses.HardMargin()))
    )
    with pytest.warns(NotCertifiedWarning, match="not separable"):
        solve(make(losses.HardMargin(), rows=ROWS, kernel=LINEAR))


@pytest.mark.parametrize("landmarks", ["pivoted", "uniform"])
def test_nystroem_is_the_projection_onto_its_landmarks(landmarks):
    kernel = kernels.Nystroem(GAUSSIAN, 30, landmarks=landmarks, seed=3)
    problem = make(losses.Logistic(), rows=200, kernel=kernel)
    solution, X, new = solve(problem), problem.X, data(9, seed=5)[0]
    Z = X[solution.support]
    expected = GAUSSIAN(new, Z) @ np.linalg.solve(GAUSSIAN(Z), GAUSSIAN(Z, X))
    assert len(Z) == 30
    np.testing.assert_allclose(kernel(new, X), expected, atol=1e-9)
    assert "Nystroem features of rank 30" in str(solution)
    other = kernels.Nystroem(GAUSSIAN, 30, landmarks=landmarks, seed=4)
    assert np.array_equal(kernel(X), kernel(X))
    assert not np.allclose(other(X), kernel(X))


def test_pivoted_landmarks_find_small_clusters_and_stop_at_the_rank():
    X = np.vstack([0.1 * data(600)[0], 30 * np.eye(3)])
    errors = [
        np.abs(kernels.Nystroem(GAUSSIAN, 25, landmarks=how)(X) - GAUSSIAN(X)).max()
        for how in ("pivoted", "uniform")
    ]
    assert errors[0] < 1e-2 < 0.9 < errors[1]
    problem = make(losses.Squared(), rows=200, kernel=kernels.Nystroem(LINEAR, 500))
    assert len(solve(problem).support) == 3


def test_an_approximate_solution_is_judged_by_the_exact_problem_and_starts_it():
    problem = make(losses.Hinge(), rows=ROWS, kernel=kernels.Nystroem(GAUSSIAN, 150))
    rough, exact = solve(problem), problem.replace(kernel=GAUSSIAN)
    judged = certify(exact, rough.coef, rough.intercept, rough.dual)
    best = solve(exact, warm_start=rough)
    assert judged.primal_objective == pytest.approx(objective(rough), rel=1e-9)
    assert not judged.certified
    assert judged.assumptions == ()
    assert judged.dual_objective <= objective(best) < judged.primal_objective
    assert judged.relative_gap < 0.05
    assert best.history[0].dual_objective == pytest.approx(judged.dual_objective, rel=1e-6)


@pytest.mark.parametrize(
    "kernel",
    [
        GAUSSIAN, kernels.Laplace(0.5), kernels.Laplace(0.5, metric="l1"), kernels.Matern(2, 1.5),
        kernels.Matern(2, 2.5), kernels.RationalQuadratic(1.5, 2), kernels.Periodic(2, 3),
        kernels.LengthScales(GAUSSIAN, [1, 2, 4]),
    ],
    ids=str,
)  # fmt: skip
def test_fourier_features_converge_to_their_kernel(kernel):
    X = data(12)[0]
    np.testing.assert_allclose(kernels.RandomFourier(kernel, 40_000)(X), kernel(X), atol=0.025)


@pytest.mark.parametrize("inner", [GAUSSIAN, GAUSSIAN + LINEAR], ids=["tiled", "streamed"])
def test_features_beyond_the_budget_are_streamed_from_a_memory_map(inner, tmp_path):
    X, y = data(30_000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    problem = Problem(mapped, y, kernel=kernels.Nystroem(inner, 150), loss=losses.Squared(), C=0.1)
    roomy = solve(problem)
    tracemalloc.start()
    tight = solve(problem, memory="4MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(problem.X, mapped)
    assert objective(tight) == pytest.approx(objective(roomy), rel=2e-6)
    assert peak < 0.5 * 8 * 30_000 * 150


@pytest.mark.parametrize(("backend", "tol"), [("cutting_plane", 1e-5), ("sgd", 2e-2)])
@pytest.mark.parametrize(
    ("loss", "kernel"),
    [(losses.Hinge(), LINEAR), (losses.Pinball(0.8), NYSTROEM), (losses.Logistic(), FOURIER)],
    ids=["hinge", "pinball", "logistic"],
)
def test_first_order_backends_bracket_the_optimum(backend, tol, loss, kernel):
    problem = make(loss, rows=400, kernel=kernel)
    solution, best = solve(problem, backend=backend, tol=tol), solve(problem, tol=1e-9)
    assert solution.backend == backend
    assert_optimal_for_its_matrix(solution)
    for step in solution.history:  # the cutting planes' own bounds too
        assert step.dual_objective - 1e-9 <= objective(best) <= step.primal_objective + 1e-9


def test_first_order_backends_take_a_custom_loss_and_few_planes():
    problem = make_custom("dead zone", rows=100, kernel=LINEAR)
    assert solve(problem, backend="cutting_plane", tol=1e-3, memory=8000).status == "optimal"
    assert solve(problem, backend="sgd", tol=5e-2).status == "optimal"


@pytest.mark.parametrize("backend", ["cutting_plane", "sgd"])
def test_first_order_backends_say_what_they_lack(backend):
    for problem, reason in (
        (make(losses.Hinge()), "finite features"),
        (make(losses.Squared(), kernel=LINEAR), "Lipschitz"),
        (make_custom("hinge^1.5", kernel=LINEAR), "Lipschitz"),
        (make(losses.Hinge(), kernel=LINEAR, penalty=penalties.Norm()), "SquaredNorm"),
    ):
        with pytest.raises(ValueError, match=reason):
            solve(problem, backend=backend)
    with pytest.warns(NotCertifiedWarning, match="time_limit"):
        solve(make(losses.Hinge(), kernel=LINEAR), backend=backend, tol=1e-14, time_limit=0)


def test_approximations_refuse_what_they_cannot_approximate():
    with pytest.raises(ValueError, match="rank must be"):
        kernels.Nystroem(GAUSSIAN, 0)
    with pytest.raises(ValueError, match="Nystroem takes any kernel"):
        kernels.RandomFourier(LINEAR, 10)
    with pytest.raises(ValueError, match="matrix of its values"):
        kernels.Nystroem(kernels.Precomputed(), 10)
    with pytest.raises(NotPSDError):
        solve(make(losses.Hinge(), kernel=kernels.Nystroem(kernels.Sigmoid(2.0), 10)))
    with pytest.raises(ValueError, match="Lower the rank"):
        solve(make(losses.Hinge(), kernel=kernels.RandomFourier(GAUSSIAN, 10**12)))
