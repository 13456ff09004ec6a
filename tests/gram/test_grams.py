"""Every fast way to evaluate a kernel, against the formula written out pair by pair."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from kernelopt import kernels
from kernelopt.gram import GramSource, make_gram, tiles
from kernelopt.gram.repeats import representatives
from kernelopt.gram.storing import stored_if_cheaper
from kernelopt.gram.tables import StoredTable
from kernelopt.kernels.hints import Shape
from kernelopt.runtime.resources import Resources

FORMULAS = [
    (kernels.Linear(), lambda x, z: (x * z).sum(-1)),
    (kernels.Polynomial(3, 0.2, 1.5), lambda x, z: (0.2 * (x * z).sum(-1) + 1.5) ** 3),
    (kernels.Gaussian(0.3), lambda x, z: np.exp(-0.3 * ((x - z) ** 2).sum(-1))),
    (kernels.Gaussian.from_sigma(0.05), lambda x, z: np.exp(-200 * ((x - z) ** 2).sum(-1))),
    (kernels.Laplace(0.3), lambda x, z: np.exp(-0.3 * np.sqrt(((x - z) ** 2).sum(-1)))),
    (kernels.Laplace(0.3, metric="l1"), lambda x, z: np.exp(-0.3 * np.abs(x - z).sum(-1))),
    (
        3 * kernels.Gaussian(0.3) + 0.1 * kernels.Linear() + 0.7,
        lambda x, z: 3 * np.exp(-0.3 * ((x - z) ** 2).sum(-1)) + 0.1 * (x * z).sum(-1) + 0.7,
    ),
]


def rows(layout):
    random = np.random.default_rng(0)
    X = random.normal(size=(331, 1 if layout == "one column" else 13))
    X[1] = X[0]
    if layout.startswith("sparse"):
        X *= random.random(X.shape) < 0.15
    if layout == "sparse wide":
        return X, sparse.hstack([sparse.csr_array(X), sparse.csr_array((331, 5000))], format="csr")
    return X, sparse.csr_array(X) if layout == "sparse narrow" else X


@pytest.mark.parametrize(("kernel", "formula"), FORMULAS, ids=[str(each[0]) for each in FORMULAS])
@pytest.mark.parametrize("layout", ["dense", "one column", "sparse narrow", "sparse wide"])
def test_blocks_and_products_match_the_formula(kernel, formula, layout):
    plain, X = rows(layout)
    K, random = formula(plain[:, None], plain[None]), np.random.default_rng(1)
    np.testing.assert_allclose(kernel(X), K, atol=1e-12 * K.max())
    np.testing.assert_allclose(kernel.diag(X), np.diagonal(K), atol=1e-12 * K.max())
    with Resources(n_jobs=3) as resources:
        gram = GramSource(kernel, kernel.prepare(X)).gram(resources)
        for count, width in ((331, 331), (70, 49), (1, 5), (9, 0)):
            chosen, columns = random.permutation(331)[:count], random.permutation(331)[:width]
            weights, block = random.normal(size=width), K[np.ix_(chosen, columns)]
            for float32, error in ((False, 1e-13 * K.max()), (True, 3e-5 * K.max())):
                strip = gram.strip(chosen, float32=float32)
                np.testing.assert_allclose(strip.block(columns), block.T, rtol=0, atol=error)
                np.testing.assert_allclose(
                    strip.product(columns, weights), block @ weights, rtol=0, atol=20 * error
                )
            new = gram.strip_of(kernel.encode(kernel.prepare(X)[chosen]))
            np.testing.assert_allclose(
                new.product(columns, weights), block @ weights, atol=1e-11 * K.max()
            )


@pytest.mark.parametrize("kernel", [each[0] for each in FORMULAS[1:]], ids=str)
@pytest.mark.parametrize(("share", "memory"), [(1.0, "1GB"), (0.8, "200kB")])
def test_a_product_by_symmetry_is_within_its_error_bound(kernel, share, memory):
    random = np.random.default_rng(0)
    X = random.normal(size=(2011, 5))
    weights = random.normal(size=2011) * (random.random(2011) < share)
    source, some = GramSource(kernel, X), np.r_[0:2011:19, 2010]
    expected = [math.fsum(row * weights) for row in kernel(X[some], X)]
    with Resources(memory, n_jobs=3) as resources:
        gram = source.gram(resources)
        found = gram.times(weights)
        rough = gram.times(weights, float32=True)
    lengths = np.sqrt(gram.diagonal)
    roundings = gram.roundings + gram.depth + source.accuracy.roundings
    bound = 2.0**-53 * (roundings * np.abs(weights)) @ lengths * lengths[some]
    assert (np.abs(found[some] - expected) <= bound).all()
    np.testing.assert_allclose(rough, found, rtol=0, atol=1e-4 * np.abs(found).max())


@pytest.mark.parametrize("share", [0.02, 1.0])
def test_repeated_rows_are_computed_once_and_mirror_images_are_not(share, monkeypatch):
    random, kernel = np.random.default_rng(0), kernels.Gaussian(0.2)
    X = random.integers(-4, 5, size=(9000, 3)).astype(float)
    weights, some = random.normal(size=9000) * (random.random(9000) < share), np.r_[0:9000:37]
    distances = tiles.squared_distances  # about the origin, many different rows have one key
    monkeypatch.setattr(tiles, "squared_distances", lambda X, centre: distances(X, 0 * centre))
    equals = representatives(X)
    monkeypatch.undo()
    np.testing.assert_array_equal(X[equals], X)
    gram = GramSource(kernel, X).gram(Resources(n_jobs=1))
    assert gram.strip(np.arange(9000)).distinct.size == 9**3
    expected = kernel(X[some], X) @ weights
    np.testing.assert_allclose(gram.times(weights)[some], expected, atol=1e-11)
    backwards = gram.among(np.arange(9000)[::-1], gram.resources).times(weights[::-1])[::-1]
    np.testing.assert_allclose(backwards[some], expected, atol=1e-11)


def test_standardised_indicators_are_sparse_and_within_the_error_bound():
    random = np.random.default_rng(0)
    X = (random.random((3000, 60)) < np.linspace(0.003, 0.2, 60)).astype(float)
    X[:, :5] = 1 - X[:, :5]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    X[7] += 4  # an outlier
    source, some = GramSource(kernels.Gaussian(0.25), X), np.arange(0, 3000, 7)
    gram = source.gram(Resources(n_jobs=1))
    assert gram.cost < 30
    bound = 2.0**-53 * (gram.roundings[some] + source.accuracy.roundings)[:, None]
    assert (np.abs(gram.square(some) - source.kernel(X[some])) <= bound).all()


@pytest.mark.parametrize("scale", [1e-150, 1e-12, 1e12, 1e150])
def test_the_compiled_gaussian_at_any_scale_and_with_an_outlier(scale):
    X = rows("dense")[0]
    K = kernels.Gaussian(0.1)(X)
    X[0], K[0, 1:], K[1:, 0] = 1e3 / min(1, scale) ** 0.06, 0, 0
    gram = GramSource(kernels.Gaussian(0.1 / scale**2), scale * X).gram(Resources(n_jobs=1))
    np.testing.assert_allclose(gram.square(np.arange(331)), K, rtol=0, atol=1e-14)


@pytest.mark.parametrize("kernel", [kernels.Gaussian(1e-3), kernels.Sigmoid(1e-3)], ids=repr)
def test_a_costly_matrix_is_stored_if_it_is_read_often_and_fits(kernel):
    X = np.random.default_rng(0).normal(size=(530, 400))
    gram = make_gram(kernel, X, kernel.diag(X), Resources(n_jobs=1))
    stored, K, (some, others) = stored_if_cheaper(gram, 50), kernel(X), np.split(np.r_[:530], [99])
    np.testing.assert_allclose(stored.matrix, K, atol=1e-13)
    np.testing.assert_allclose(stored.strip(some).block(others), K[99:, :99], atol=1e-13)
    np.testing.assert_allclose(stored.times(X[:, 0]), K @ X[:, 0], atol=1e-11)
    assert stored_if_cheaper(gram, 1) is gram
    assert not stored_if_cheaper(gram.using(Resources("3MB")), 50).stored


def test_the_compiled_shape_codes_are_the_kernels():
    assert [getattr(tiles, shape.name) for shape in Shape] == list(range(len(Shape)))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_weighted_sums_survive_cancellation(container):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(50, 2)) + 1e9, random.normal(size=50)
    weights -= weights.mean()
    exact = [
        float(sum(Fraction(w) * Fraction(x) for w, x in zip(weights, column, strict=True)))
        for column in X.T
    ]
    assert not math.isclose((weights @ X)[0], exact[0], rel_tol=1e-12)
    table = StoredTable(container(X), Resources())
    found = table.careful_gather(weights, np.arange(50), np.zeros(50))[0]
    np.testing.assert_allclose(found, exact, rtol=1e-14)


def test_a_low_rank_factor_leaves_a_psd_remainder_and_finds_the_rank():
    X = rows("dense")[0]
    for kernel, rank in ((kernels.Gaussian(0.05), 100), (kernels.Linear(), 13)):
        gram = GramSource(kernel, X).gram(Resources(n_jobs=1))
        found = gram.low_rank_factor(np.arange(331), 100)
        found.grow(100)
        factor, pivots = found.matrix, found.pivots
        remainder = kernel(X) - factor.T @ factor
        assert len(factor) == rank
        assert np.linalg.eigvalsh(remainder)[0] > -1e-9
        np.testing.assert_allclose(remainder[pivots], 0, atol=1e-9)
