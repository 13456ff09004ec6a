import numpy as np
import pytest
from scipy import sparse

from kernelopt import Problem, capacity, kernels, losses, penalties, solve

X = np.random.default_rng(0).normal(size=(60, 3))
SIGNS = np.where(X[:, 0] > 0.5, 1.0, -1.0)
GAUSSIAN = kernels.Gaussian(0.5)


def cosine(A, B):
    return np.vdot(A, B) / np.linalg.norm(A) / np.linalg.norm(B)


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Linear(), kernels.Polynomial(2, coef0=-1)])
def test_spectrum(kernel):
    expected = np.linalg.eigvalsh(kernel(X))[::-1]
    for rows in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(capacity.spectrum(kernel, rows), expected, atol=1e-10)


def test_effective_dimension_is_the_trace_of_ridge_regression_s_hat_matrix():
    rows, weights = X[:15], np.linspace(0.2, 3, 15)
    problem = Problem(
        rows, SIGNS[:15], kernel=GAUSSIAN, loss=losses.Squared(), lam=0.02, fit_intercept=False
    )

    def trace(problem):
        return sum(solve(problem.replace(y=y), tol=1e-12).predict(rows) @ y for y in np.eye(15))

    assert capacity.effective_dimension(GAUSSIAN, rows, 0.02) == pytest.approx(trace(problem))
    weighted = problem.replace(sample_weight=weights)
    assert capacity.report(solve(weighted)).effective_dimension == pytest.approx(trace(weighted))
    assert capacity.effective_dimension(kernels.Polynomial(2), X, 1e-30) == pytest.approx(10)


def test_a_spectrum_that_cannot_fit_is_refused():
    many = np.ones((100_000, 2))
    with pytest.raises(MemoryError, match="160 GB"):
        capacity.spectrum(GAUSSIAN, many)
    assert capacity.spectrum(kernels.Linear(), many)[0] == pytest.approx(200_000)


def test_alignment(monkeypatch):
    monkeypatch.setattr("kernelopt.capacity.matrix._BLOCK_ENTRIES", 7 * 60)
    K, H = GAUSSIAN(X), np.eye(60) - 1 / 60
    three = np.array(list("abc"))[np.arange(60) % 3]
    cases = [(y, np.outer(SIGNS, SIGNS)) for y in (SIGNS, SIGNS > 0, SIGNS + 4, SIGNS.astype(str))]
    cases += [(X[:, 1], np.outer(X[:, 1], X[:, 1]))]
    cases += [(three, np.where(three[:, None] == three, 1, -0.5))]
    for y, ideal in cases:
        assert capacity.alignment(GAUSSIAN, X, y) == pytest.approx(cosine(K, ideal))
        centred = capacity.alignment(GAUSSIAN, X, y, center=True)
        assert centred == pytest.approx(cosine(H @ K @ H, H @ ideal @ H))
    assert capacity.alignment(kernels.Linear(), SIGNS[:, None], SIGNS) == pytest.approx(1)
    with pytest.raises(ValueError, match="one per row"):
        capacity.alignment(GAUSSIAN, X, SIGNS[1:])


def test_gram_warning():
    assert "identity" in capacity.gram_warning(kernels.Gaussian(100), X)
    assert "constant" in capacity.gram_warning(kernels.Gaussian(1e-4), X)
    assert "constant" in capacity.gram_warning(kernels.Linear(), X + 100)
    assert capacity.gram_warning(GAUSSIAN, X) is None
    assert capacity.gram_warning(kernels.Linear(), X) is None


def test_the_report_gathers_the_separate_figures():
    solution = solve(Problem(X, SIGNS, kernel=GAUSSIAN, loss=losses.Hinge(), C=1))
    report, lam = capacity.report(solution, delta=0.2), solution.problem.lam
    assert report.margin == capacity.margin(solution)
    assert report.radius == pytest.approx(capacity.radius(GAUSSIAN, X))
    assert report.training_error == np.mean(solution.predict(X) != SIGNS)
    assert report.alignment == pytest.approx(capacity.alignment(GAUSSIAN, X, SIGNS))
    assert report.effective_dimension == pytest.approx(
        capacity.effective_dimension(GAUSSIAN, X, lam)
    )
    assert report.bounds[1] == capacity.rademacher_bound(solution, delta=0.2)
    assert all(bound.name in repr(report) for bound in report.bounds)
    narrow = solve(solution.problem.replace(kernel=kernels.Gaussian(100)))
    assert "close to the identity" in repr(capacity.report(narrow))


@pytest.mark.parametrize(
    ("changes", "has_margin"),
    [
        ({"loss": losses.NuInsensitive(0.5)}, False),
        ({"loss": losses.OneClass(0.2)}, True),
        ({"loss": losses.EnclosingBall(0.2)}, False),
        ({"loss": losses.NuHinge(0.3)}, True),
        ({"penalty": penalties.L1()}, True),
        ({"penalty": penalties.Norm(), "lam": 100}, True),
        ({"covariates": X[:, 1]}, True),
        ({"X": GAUSSIAN(X), "kernel": kernels.Precomputed()}, True),
        ({"X": ["ab" * i + "c" for i in range(60)], "kernel": kernels.Spectrum(2)}, True),
    ],
)
def test_every_kind_of_model_has_a_report(changes, has_margin):
    problem = Problem(X, SIGNS, kernel=GAUSSIAN, loss=losses.Hinge(), C=1).replace(**changes)
    report = capacity.report(solve(problem))
    assert ("margin rho" in repr(report)) == has_margin
    assert bool(report.bounds) == (problem.classes is not None)
    assert "nan" not in repr(report).split()


def test_a_large_report_says_that_it_sampled():
    rows = np.random.default_rng(0).normal(size=(2500, 2))
    problem = Problem(rows, rows[:, 0], kernel=kernels.Linear(), loss=losses.Squared(), lam=1)
    report = capacity.report(solve(problem))
    assert "2,000 sampled rows" in repr(report)
    assert report.effective_dimension == pytest.approx(1, abs=0.05)
