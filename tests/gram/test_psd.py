"""No row's size blinds the PSD check, and what it says it allowed is what it allowed."""

import re

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import svm as peer
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.preprocessing import KernelCenterer

from kernelopt import (
    NotCertifiedWarning,
    NotPSDError,
    Problem,
    capacity,
    certify,
    kernels,
    losses,
    penalties,
    solve,
    svm,
    tuning,
)
from kernelopt.base.errors import InputError
from kernelopt.estimators import KernelClassifier
from kernelopt.gram import GramSource
from kernelopt.gram.psd import refute
from kernelopt.runtime.resources import Resources
from kernelopt.testing import check_kernel

X = np.random.default_rng(0).normal(size=(100, 2))
LABELS = X[:, 0] * X[:, 1] > 0
CUBIC = kernels.Polynomial(3, 0.5, -0.1)
PRECOMPUTED = kernels.Precomputed()
OUTLIER = np.vstack([[999, 0], X[1:]])
ALL_BUT_FIRST = np.arange(100) > 0


def problem(inputs, kernel=PRECOMPUTED, **options):
    labels = np.resize(LABELS, len(inputs))
    return Problem(inputs, labels, kernel=kernel, loss=losses.Hinge(), C=0.1, **options)


def evidence(matrix, needs_psd=True, memory="1GB"):
    source = GramSource(PRECOMPUTED, PRECOMPUTED.prepare(matrix))
    return source.evidence(source.gram(Resources(memory, n_jobs=1)), needs_psd=needs_psd)


def stated(found):
    return float(re.search(r"no eigenvalue below (\S+)", " ".join(found.assumptions))[1])


def lowest(matrix):
    lengths = np.sqrt(np.diagonal(matrix).astype(float))
    return np.linalg.eigvalsh(matrix / lengths / lengths[:, None])[0]


def assert_refused(matrix, **options):
    with pytest.raises(NotPSDError) as caught:
        evidence(matrix, **options)
    error = caught.value
    part = matrix[np.ix_(error.points, error.points)].astype(float)
    assert error.eigenvalue < 0
    assert np.linalg.norm(error.vector) == pytest.approx(1)
    assert error.vector @ part @ error.vector == pytest.approx(error.eigenvalue, rel=1e-6, abs=0)
    return error


def rescaled(matrix, count, factor):
    scales = np.where(np.arange(len(matrix)) < count, factor, 1.0)
    return matrix * np.outer(scales, scales)


@pytest.mark.parametrize("weights", [None, ALL_BUT_FIRST])
@pytest.mark.parametrize("memory", ["1GB", "100KB"])
def test_one_large_row_does_not_hide_an_indefinite_kernel(weights, memory):
    with pytest.raises(NotPSDError) as caught:
        solve(problem(OUTLIER, CUBIC, sample_weight=weights), memory=memory)
    error = caught.value
    assert error.vector @ CUBIC(error.points) @ error.vector == pytest.approx(error.eigenvalue)


@pytest.mark.parametrize(("dtype", "factor"), [(float, 1e6), (float, 1e70), (np.float32, 1e9)])
@pytest.mark.parametrize("count", [1, 2, 30, 70, 99])
@pytest.mark.parametrize("power", [1, -1])
def test_scaling_rows_changes_no_verdict(dtype, factor, count, power):
    valid = rbf_kernel(X)
    assert evidence(rescaled(valid, count, factor**power).astype(dtype)).psd == "checked"
    for i, j in [(0, 1), (0, 99), (98, 99)]:
        faulty = valid.copy()
        faulty[i, j] = faulty[j, i] = 1.01
        assert_refused(rescaled(faulty, count, factor**power).astype(dtype))
        faulty[i, j] = 0.9
        with pytest.raises(InputError, match="not symmetric"):
            evidence(rescaled(faulty, count, factor**power).astype(dtype), needs_psd=False)


@pytest.mark.parametrize(
    "matrix",
    [
        [[1e30, 1], [1, 0]],
        [[0, 1], [1, 0]],
        [[0, 1e-7, 0], [1e-7, 1, 0], [0, 0, 1]],
        [[1e20, 0, 0], [0, 1e20, 0], [0, 0, -1]],
        np.diag([1e30, 1e30, 1e30, 0, 0]) + np.pad([[0, 1], [1, 1]], (3, 0)),
        np.pad(1e30 * (np.eye(4) - 1 / 4), (0, 2)) + np.pad([[1, 2], [2, 1.5]], (4, 0)),
        [[1e20, 1, 0], [1, -1, 0], [0, 0, 1]],
        [[1e300, 1e300, 0], [1e300, 0, 1], [0, 1, 1e-300]],
    ],
)
def test_a_small_zero_or_negative_diagonal_entry_excuses_nothing(matrix):
    assert_refused(np.array(matrix, float))


def test_every_user_of_the_check_sees_past_a_large_row():
    for kernel in (kernels.Nystroem(CUBIC, 10), kernels.Deformed(CUBIC, OUTLIER)):
        with pytest.raises(NotPSDError):
            kernel(OUTLIER)
    for kernel, inputs in [(CUBIC, OUTLIER[:90]), (PRECOMPUTED, CUBIC(OUTLIER))]:
        with pytest.raises(NotPSDError):
            check_kernel(kernel, inputs)
    with pytest.raises(InputError, match="not symmetric"):
        kernels.Repaired(PRECOMPUTED)([[1e30, 0, 0], [0, 1, 0.5], [0, 0, 1]])


def test_large_rows_do_not_swamp_a_candidate_that_refutes_the_kernel():
    matrix = np.array([[1e24, 0, 0, 0], [0, 1e12, 0, 0], [0, 0, 1, 2], [0, 0, 2, 1]])
    gram = GramSource(PRECOMPUTED, matrix).gram(Resources(n_jobs=1))
    refute(PRECOMPUTED, matrix, gram, np.ones(4), matrix.sum(axis=1))
    weights = np.array([1.0, 1, 1, -1])
    with pytest.raises(NotPSDError) as caught:
        refute(PRECOMPUTED, matrix, gram, weights, matrix @ weights)
    assert caught.value.eigenvalue == pytest.approx(-1)
    assert caught.value.points.tolist() == [2, 3]


def spoilt():
    matrix = rbf_kernel(X)
    matrix[0] = -5
    return matrix


@pytest.mark.parametrize("memory", ["1GB", "100KB"])
def test_a_row_of_zero_weight_is_as_good_as_deleted(memory):
    weighted = problem(spoilt(), sample_weight=ALL_BUT_FIRST)
    deleted = weighted.replace(X=spoilt()[1:, 1:], y=LABELS[1:], sample_weight=None)
    found, expected = (solve(each, memory=memory).certificate for each in (weighted, deleted))
    assert found.certified
    assert found.assumptions == expected.assumptions
    assert found.primal_objective == pytest.approx(expected.primal_objective, rel=1e-4)
    with pytest.raises(InputError, match="not symmetric"):
        solve(weighted.replace(sample_weight=None), memory=memory)


@pytest.mark.filterwarnings("ignore:The best point")
def test_many_fits_check_the_rows_that_any_of_them_weighs():
    found = tuning.tune(problem(spoilt(), sample_weight=ALL_BUT_FIRST), {"C": [0.1, 1]}, cv=3)
    assert found.solution.certificate.certified
    matrix, classes = rbf_kernel(X), np.arange(100) % 3
    matrix[98, 98] = -1  # in the last class, which the first pair lacks
    model = KernelClassifier(kernel=PRECOMPUTED)
    with pytest.raises(NotPSDError):
        model.fit(matrix, classes)
    model.fit(matrix, classes, sample_weight=np.arange(100) != 98)


def test_the_stated_tolerance_is_the_one_that_decides():
    ones = np.ones((100, 100))
    tolerance = stated(evidence(ones))
    assert -1e-10 < tolerance < 0
    assert stated(evidence(ones + 0.8 * tolerance * np.eye(100))) == tolerance
    assert_refused(ones + 1.2 * tolerance * np.eye(100))
    assert stated(evidence(ones, memory="100KB")) >= tolerance
    assert solve(problem(ones, penalty=penalties.L1())).certificate.assumptions == ()


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("distance", [0, 1e-12, 1e-9, 1e-6, 1e-3])
def test_a_centred_matrix_may_have_a_point_at_its_mean(dtype, copies, distance):
    for seed in range(5):
        points = np.random.default_rng(seed).normal(size=(60, 3)) + 1
        points[:copies] = points[copies:].mean(axis=0) + distance
        points = points.astype(dtype)
        matrix = KernelCenterer().fit_transform(points @ points.T)
        assert evidence(matrix).psd == "checked"
        if distance == 0:  # a training set cut from it is no longer centred
            assert evidence(matrix[:40, :40]).psd == "checked"


def test_centring_excuses_one_point_and_no_more():
    matrix = np.zeros((23, 23))
    matrix[:20, :20] = np.eye(20) - 1 / 20
    matrix[20:, 20:] = -1e-20 * (np.eye(3) - 1 / 3)
    assert "centre the features" in str(assert_refused(matrix))


def test_zero_rows_and_rows_that_underflow_are_valid():
    points = np.vstack([np.zeros((60, 2)), 1e-170 * X[:5], X[5:40]])
    assert -1e-10 < stated(evidence(points @ points.T)) < 0


def test_distances_are_symmetric_to_rounding_although_their_diagonal_is_zero():
    matrix = euclidean_distances(X + 3, squared=True)
    assert not np.array_equal(matrix, matrix.T)
    assert evidence(matrix, needs_psd=False).psd == "unneeded"


def test_float32_buys_only_what_its_rounding_explains():
    points = np.random.default_rng(0).normal(size=(1000, 2))
    matrix = np.exp(-0.1 * cdist(points, points, "sqeuclidean")).astype(np.float32)
    found = evidence(matrix)
    assert "but for rounding" in found.assumptions[0]
    assert -1e-4 < stated(found) < lowest(matrix) < 0
    matrix[1], matrix[:, 1] = matrix[0], matrix[:, 0]
    matrix[0, 0] = matrix[1, 1] = 1
    matrix[0, 1] = matrix[1, 0] = 1.001
    assert_refused(matrix)


def test_short_binary_fractions_are_not_taken_for_float32():
    matrix = np.ones((100, 100)) - 2.0**-14 * np.eye(100)
    assert_refused(matrix)
    assert_refused(2.0**40 * matrix)


def posterior(observed, noise):
    between = rbf_kernel(observed, X)
    prior = rbf_kernel(observed) + noise * np.eye(len(observed))
    return rbf_kernel(X) - between.T @ np.linalg.solve(prior, between)


def printed(matrix, form):
    return np.char.mod(form, matrix).astype(float)


SINGLE, OBSERVED = X.astype(np.float32), np.random.default_rng(1).normal(size=(40, 2))
#: A rounded matrix, and the one that it stands for if that is known.
ROUNDED = {
    "float32": (rbf_kernel(SINGLE), rbf_kernel(X)),
    "float32, then float64": (rbf_kernel(SINGLE).astype(float) / 3, rbf_kernel(X) / 3),
    "float32, centred": (
        KernelCenterer().fit_transform(rbf_kernel(SINGLE, gamma=0.1)),
        KernelCenterer().fit_transform(rbf_kernel(X, gamma=0.1)),
    ),
    "six digits": (printed(rbf_kernel(X), "%.6g"), rbf_kernel(X)),
    "six decimals": (printed(X @ X.T + 1, "%.6f"), X @ X.T + 1),
    "far from zero": (rbf_kernel(X + 1e5), rbf_kernel(X)),
    "far from zero, two arguments": (rbf_kernel(X + 1e5, X + 1e5), rbf_kernel(X)),
    "posterior": (posterior(OBSERVED, 1e-8), None),
    "posterior at observed points": (posterior(X[:10], 0), None),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_a_rounded_matrix_is_fitted_as_scikit_learn_fits_it(name):
    matrix = ROUNDED[name][0]
    assert solve(problem(matrix)).status == "optimal"
    for kernel, inputs in [("precomputed", matrix), (lambda A, B: matrix, X)]:
        ours, theirs = (
            each.SVR(kernel=kernel, tol=1e-6).fit(inputs, X[:, 0]) for each in (svm, peer)
        )
        assert ours.certificate_.psd == "checked"
        np.testing.assert_allclose(ours.predict(inputs), theirs.predict(inputs), atol=1e-3)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("name", [name for name in ROUNDED if "posterior" not in name])
@pytest.mark.parametrize("C", [1, 1000])
def test_a_certificate_says_how_far_the_kernel_s_rounding_may_move_the_optimum(name, C):
    noisy = LABELS ^ (np.arange(100) % 7 == 0)
    found, exact = (
        solve(problem(each).replace(y=noisy, C=C), tol=1e-7).certificate for each in ROUNDED[name]
    )
    text = " ".join(found.assumptions)
    assert "but for rounding" in text
    left_out = re.search(r"by a relative (\S+)", text)
    share = float(left_out[1]) if left_out else found.tol
    assert found.lower_bound <= (1 + share) * exact.upper_bound
    if found.certified:
        assert found.primal_objective == pytest.approx(exact.primal_objective, rel=share + 2e-7)


@pytest.mark.parametrize("size", [1e-10, 3e-6, 5e-4])
def test_asymmetry_beyond_float64_counts_as_rounding(size):
    """Directions with no norm then move predictions, so the matrix's own optimum is far lower."""
    noise = np.random.default_rng(2).uniform(-size, size, (100, 100))
    skew, exact = (noise - noise.T) / 2, kernels.Gaussian(gamma=0.3)(X)
    found = evidence(exact + skew)
    assert "but for rounding" in found.assumptions[0]
    assert np.linalg.norm(skew, 2) <= found.rounding <= 10 * np.linalg.norm(skew, 2)
    assert not evidence(exact + 1e-14 / size * skew).rounding


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_what_small_rows_were_allowed_counts_where_they_are_the_support():
    random = np.random.default_rng(0)
    near = 1e-3 * random.normal(size=(40, 2))
    points = np.vstack([near, 0.1 * random.normal(size=(60, 2)) + [[1, 0], [-1, 0]] * 30])
    labels = np.r_[near[:, 0] + 1e-3 * random.normal(size=40), points[40:, 0]] > 0
    noise = 3e-11 * random.normal(size=(100, 100))
    matrix = (points @ points.T + (noise + noise.T) / 2).astype(np.float32)
    found = solve(problem(matrix).replace(y=labels, C=3e7), backend="smo").certificate
    exact = solve(problem(points, kernels.Linear()).replace(y=labels, C=3e7)).certificate
    left_out = re.search(r"by a relative (\S+)", " ".join(found.assumptions))
    assert found.lower_bound <= (1 + (float(left_out[1]) if left_out else 0)) * exact.upper_bound


def test_a_kernel_that_is_asymmetric_only_between_blocks_is_multiplied_in_full():
    class Skew(kernels.Kernel):
        def block(self, A, B):
            return rbf_kernel(A[:, :1].round(), B[:, :1].round()) + 1e-4 * (A[:, 1:] - B[:, 1]) / 6

    rows = np.c_[np.random.default_rng(0).normal(size=1600), np.arange(1600) // 256]
    coef, y = np.linspace(0.001, 0.002, 1600), rows[:, 0]
    ridge = Problem(rows, y, kernel=Skew(), loss=losses.Squared(), lam=1e-3)
    fitted = Skew().block(rows, rows) @ coef
    objective = ridge.loss.value(fitted, y).mean() + 1e-3 * coef @ fitted
    found = certify(ridge, coef, 0.0, memory="20MB")
    assert found.primal_objective == pytest.approx(objective, rel=1e-12)


def test_a_model_that_hangs_on_the_lost_digits_is_not_certified():
    rounded = problem(ROUNDED["six digits"][0]).replace(y=np.arange(100) % 2, C=1e5)
    with pytest.warns(NotCertifiedWarning, match="Compute them in float64"):
        found = solve(rounded).certificate
    assert "over 1%" in found.assumptions[-1]


def test_faults_as_small_as_noise_are_refused_unless_they_are_like_it():
    values, vectors = np.linalg.eigh(rbf_kernel(X))
    assert_refused(vectors * np.append(-1e-5, values[1:]) @ vectors.T)
    assert_refused(X @ X.T + 1 - 1e-8 * np.eye(100))
    assert_refused(np.tanh(1e-3 * X @ X.T))
    noise = np.random.default_rng(0).normal(size=(100, 100))
    assert evidence(rbf_kernel(X) + 1e-6 * noise).psd == "checked"
    assert_refused(rbf_kernel(X) + 1e-3 * (noise + noise.T))
    with pytest.raises(InputError, match="not symmetric"):
        evidence(rbf_kernel(X) + 1e-3 * noise)


def test_capacity_leaves_out_rows_of_zero_weight():
    matrix = rbf_kernel(X)
    matrix[0, 0] = -5
    weighted = problem(matrix, sample_weight=ALL_BUT_FIRST)
    deleted = weighted.replace(X=matrix[1:, 1:], y=LABELS[1:], sample_weight=None)
    found, expected = (capacity.report(solve(each)) for each in (weighted, deleted))
    assert found.margin == pytest.approx(expected.margin, rel=1e-3)
