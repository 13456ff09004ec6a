"""Kernels on vectors and their algebra, against scikit-learn and NumPy."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

from kernelopt import kernels
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.gram import GramSource
from kernelopt.gram.fused import FusedGram
from kernelopt.kernels.base import hints, known_terms, traits
from kernelopt.runtime.resources import Resources

RANDOM = np.random.default_rng(0)
X, Z = (RANDOM.random((n, 3)) * (RANDOM.random((n, 3)) < 0.8) for n in (140, 9))
GAUSSIAN, LINEAR, SIGMOID = kernels.Gaussian(0.7), kernels.Linear(), kernels.Sigmoid(0.4, -0.2)


def rbf(X, Z):
    return np.exp(-0.7 * cdist(X, Z, "sqeuclidean"))


def dot(X, Z):
    return X @ Z.T


def periodic(X, Z):
    return math.prod(gp.ExpSineSquared(0.8, 0.6)(X[:, [j]], Z[:, [j]]) for j in range(3))


def minimum(x, z):
    return np.minimum(x, z).sum()


def square_distance(x, z):
    return ((x - z) ** 2).sum()


CASES = [
    *((kernels.Matern(0.8, nu), gp.Matern(0.8, nu=nu)) for nu in (0.5, 1.5, 2.5, 0.7, 12)),
    *((kernels.RationalQuadratic(0.8, a), gp.RationalQuadratic(0.8, a)) for a in (0.3, 2, 100)),
    (kernels.Periodic(0.8, 0.6), periodic),
    (kernels.LengthScales(kernels.Matern(), [1, 2, 0.3]), gp.Matern([1, 2, 0.3])),
    (SIGMOID, lambda X, Z: pairwise.sigmoid_kernel(X, Z, 0.4, -0.2)),
    (kernels.ChiSquared(0.5), lambda X, Z: pairwise.chi2_kernel(X, Z, 0.5)),
    (kernels.Intersection(), lambda X, Z: cdist(X, Z, minimum)),
    (GAUSSIAN + LINEAR + 2, lambda X, Z: rbf(X, Z) + dot(X, Z) + 2),
    (np.float64(3) * LINEAR + 0.5, lambda X, Z: 3 * dot(X, Z) + 0.5),
    (sum([GAUSSIAN, LINEAR]) * GAUSSIAN / 4, lambda X, Z: (rbf(X, Z) + dot(X, Z)) * rbf(X, Z) / 4),
    (GAUSSIAN**3, lambda X, Z: rbf(X, Z) ** 3),
    (kernels.Polynomial(2) ** 2, lambda X, Z: (dot(X, Z) + 1) ** 4),
    (LINEAR**0, lambda X, Z: np.ones((len(X), len(Z)))),
    (kernels.Exp(LINEAR), lambda X, Z: np.exp(dot(X, Z))),
    (kernels.Normalized(LINEAR), pairwise.cosine_similarity),
    (kernels.Normalized(kernels.Exp(1.4 * LINEAR)), rbf),
    (kernels.Columns(GAUSSIAN, [2, 0]), lambda X, Z: rbf(X[:, [2, 0]], Z[:, [2, 0]])),
    (kernels.Mapped(GAUSSIAN, np.sqrt), lambda X, Z: rbf(X**0.5, Z**0.5)),
    (kernels.Mapped(LINEAR, np.sqrt, vectorized=True), lambda X, Z: dot(X**0.5, Z**0.5)),
    (kernels.from_function(minimum), lambda X, Z: cdist(X, Z, minimum)),
    (kernels.from_function(dot, vectorized=True), dot),
    (kernels.from_function(2 * gp.RBF() + gp.WhiteKernel()), 2 * gp.RBF()),
    (kernels.Dissimilarity(square_distance, 0.5), gp.RBF(0.5)),
    (kernels.Radial(lambda r: np.exp(-r), 0.8), gp.Matern(0.8, nu=0.5)),
    (kernels.Radial(lambda r: np.exp(-r * r / 2), [1, 2, 0.3]), gp.RBF([1, 2, 0.3])),
]
each_case = pytest.mark.parametrize(("kernel", "oracle"), CASES, ids=[repr(k) for k, _ in CASES])


@each_case
def test_values_match_the_oracle_dense_and_sparse(kernel, oracle):
    expected = oracle(X, Z)
    assert_allclose(kernel(X, Z), expected, atol=1e-9)
    assert_allclose(kernel(sparse.csr_array(X), sparse.csr_array(Z)), expected, atol=1e-9)
    assert_allclose(kernel.diag(Z), oracle(Z, Z).diagonal(), atol=1e-9)


@each_case
def test_the_solvers_path_agrees_with_block(kernel, oracle):
    source, rows = GramSource(kernel, kernel.prepare(X[:40])), np.arange(40)
    gram, weights, expected = source.gram(Resources()), RANDOM.normal(size=40), kernel(X[:40])
    compiled = bool(known_terms(kernel)) and not traits(kernel).explicit
    assert isinstance(gram, FusedGram) == compiled
    assert_allclose(gram.square(rows), expected, atol=1e-12)
    assert_allclose(gram.times(weights), expected @ weights, atol=1e-11)


def test_transformed_inputs_keep_the_compiled_path():
    scaled = kernels.LengthScales(kernels.Columns(kernels.Matern(nu=2.5), 0), [1, 2])
    assert hints(kernels.Mapped(scaled, np.sqrt)) == hints(kernels.Matern(nu=2.5))


class Negated(kernels.Gaussian):
    def block(self, X, Z):
        return -super().block(X, Z)


class NegatedCounts(kernels.Spectrum):
    def block(self, X, Z):
        return -super().block(X, Z)


@pytest.mark.parametrize(
    "compose",
    [
        lambda k: k + LINEAR,
        lambda k: LINEAR * k,
        lambda k: 2 * k,
        lambda k: k**3,
        kernels.Exp,
        kernels.Normalized,
        kernels.MeanEmbedding,
        lambda k: kernels.Columns(k, 0),
        lambda k: kernels.Mapped(k, abs),
        lambda k: kernels.LengthScales(k, [1]),
        lambda k: kernels.Deformed(k, X),
    ],
)
def test_a_composition_is_believed_only_if_its_parts_are(compose):
    assert traits(compose(GAUSSIAN)).psd
    for doubtful in (SIGMOID, Negated(1), kernels.from_function(np.dot)):
        known = traits(compose(doubtful))
        assert not any([known.psd, known_terms(compose(doubtful)), known.explicit])


def test_a_subclass_keeps_its_own_block_inside_a_composition():
    assert_allclose((2 * Negated(1)).diag(Z), -2)
    assert_allclose((NegatedCounts(1) + 1)(["aa"]), [[-3]])
    assert not traits(NegatedCounts(1).fit(np.array(["a"], object))).psd


def test_a_mixed_table_takes_a_kernel_for_each_column():
    table = pd.DataFrame({"size": [1.0, 2], "name": ["ab", "bb"], "new": [True, False]})
    kernel = kernels.Columns(LINEAR, [0, 2]) + kernels.Columns(kernels.Spectrum(1), 1)
    assert_allclose(kernel(table), [[4, 4], [4, 8]])


def test_images_are_flattened():
    images = RANDOM.integers(0, 256, (4, 3, 2), dtype=np.uint8)
    flat = images.reshape(4, 6).astype(float)
    assert_allclose((kernels.Intersection() + 1)(images), cdist(flat, flat, minimum) + 1)


def test_a_dissimilarity_matrix_gives_the_same_kernel():
    kernel = kernels.Dissimilarity("precomputed", 0.5)
    assert_allclose(
        kernel(cdist(X, Z, "sqeuclidean"), cdist(Z, Z, "sqeuclidean")), gp.RBF(0.5)(X, Z)
    )


@pytest.mark.parametrize(("degree", "coef0"), [(0, 1), (1, 0), (2, 0), (3, 0.5), (5, 2)])
def test_polynomial_feature_map(degree, coef0):
    features = kernels.Polynomial(degree, 0.3, coef0).feature_map(Z)
    assert features.shape[1] == math.comb(2 + (coef0 > 0) + degree, degree)
    assert_allclose(features @ features.T, (0.3 * Z @ Z.T + coef0) ** degree)


def test_median_distance_ignores_duplicates():
    assert kernels.median_distance(Z) == pytest.approx(np.median(pdist(Z)))
    assert kernels.median_distance([[0, 0]] * 9 + [[3, 4]], metric="l1") == 7


def test_repr_reads_as_the_expression():
    assert repr(2 * (LINEAR + 1) ** 2 * LINEAR) == "(2.0 * ((Linear() + 1.0) ** 2)) * Linear()"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GAUSSIAN - LINEAR, "difference"),
        (lambda: 1 - GAUSSIAN, "difference"),
        (lambda: -GAUSSIAN, "negative"),
        (lambda: -2 * GAUSSIAN, "To stay PSD"),
        (lambda: GAUSSIAN + -1, "To stay PSD"),
        (lambda: GAUSSIAN / -1, "To stay PSD"),
        (lambda: GAUSSIAN**0.5, "whole number"),
        (lambda: GAUSSIAN**-1, "whole number"),
        (lambda: kernels.Precomputed() + LINEAR, "matrix itself"),
        (lambda: kernels.Normalized(kernels.Linear), "Call it"),
        (lambda: kernels.Normalized(SIGMOID)([[0.0]]), "cannot be normalised"),
        (lambda: kernels.Columns(LINEAR, 3)(X), "needs column 3"),
        (lambda: kernels.Columns(LINEAR, ["age"]), "position"),
        (lambda: kernels.LengthScales(LINEAR, [1, 2])(X), "2 length scales"),
        (lambda: kernels.Mapped(GAUSSIAN, np.ones)([2], [3]), "columns"),
        (lambda: kernels.Mapped(LINEAR, np.sum, vectorized=True)(X), "a row for each"),
        (lambda: kernels.Exp(LINEAR)([[100.0]]), "overflows"),
        (lambda: kernels.from_function(lambda x, z: math.exp(1e3))(Z), "overflows"),
        (lambda: kernels.from_function(np.multiply)(Z), "vectorized=True"),
        (lambda: kernels.from_function(lambda x, z: None)(Z), "one real number"),
        (lambda: kernels.from_function(lambda X, Z: 1j * X @ Z.T, vectorized=True)(Z), "real"),
        (lambda: kernels.from_function(3), "needs a function"),
        (lambda: kernels.Dissimilarity(np.eye(2)), "pass the matrix as X"),
        (lambda: kernels.Dissimilarity(lambda x, z: -1)(Z), "negative"),
        (lambda: kernels.ChiSquared()([[-1.0]]), "at least 0"),
        (lambda: kernels.Polynomial(2, coef0=-1).feature_map(Z), "coef0"),
        (lambda: kernels.median_distance([[1], [1]]), "no two different"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_what_cannot_fit_is_refused_at_once():
    with pytest.raises(TooLargeError, match="kernel itself"):
        kernels.Polynomial(9).feature_map(np.ones((2, 500)))
    with pytest.raises(TooLargeError, match="in blocks"):
        GAUSSIAN(np.zeros((2_000_000, 1)))
