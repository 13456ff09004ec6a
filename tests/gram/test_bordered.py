"""A Gram matrix with a border, against the dense matrix."""

import numpy as np
import pytest

from kernelopt import KerneloptError, kernels
from kernelopt.certificate.products import FastProducts
from kernelopt.gram import GramSource, base
from kernelopt.gram import bordered as borders
from kernelopt.gram.bordered import BorderedGram, bordered
from kernelopt.gram.fused import FusedGram, FusedStrip
from kernelopt.kernels.derivatives import Differentiated, tagged
from kernelopt.numerics.ball import Ball
from kernelopt.runtime.clock import Unready, checking
from kernelopt.runtime.resources import Resources

GAUSSIAN = kernels.Gaussian(0.3)


def source_of(n, m, kernel=GAUSSIAN):
    X = np.random.default_rng(0).normal(size=(n + m, 3))
    parts = tagged(X[:n]), tagged(X[n : n + m // 2], 1, 1), tagged(X[n + m // 2 :], 2, 2)
    return GramSource(Differentiated(kernel), np.vstack(parts))


def assert_is(gram, K):
    random, size = np.random.default_rng(1), len(K)
    assert gram.diagonal == pytest.approx(np.diagonal(K))
    everything, few = np.arange(size), random.integers(size, size=3)
    choices = everything, random.integers(size, size=size), few, everything[:2], everything[-2:]
    for rows in (*choices, few[:0]):
        for float32, error in ((False, 1e-12), (True, 1e-4)):
            strip = gram.strip(rows, float32=float32)
            for columns in (*choices, few[:0]):
                weights, expected = random.normal(size=len(columns)), K[np.ix_(columns, rows)]
                out = np.full((len(columns), len(rows) + 1), 7, strip.dtype)
                places = random.permutation(len(columns))
                strip.fill(columns, out, places)
                assert np.abs(out[places, :-1] - expected).max(initial=0) < error
                assert (out[:, -1] == 7).all()
                found = strip.product(columns, weights)
                assert np.abs(found - weights @ expected).max(initial=0) < error
            weights = random.normal(size=len(rows))
            expected = K[np.ix_(rows, rows)] @ weights
            assert np.abs(strip.own_product(rows, weights) - expected).max(initial=0) < error
    weights = random.normal(size=size) * (random.random(size) < 0.8)
    assert gram.times(weights) == pytest.approx(K @ weights, abs=1e-12)


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(("n", "m"), [(70, 9), (35, 35), (0, 40), (40, 0)])
def test_derivatives_border_the_plain_kernel(n, m, is_stored, monkeypatch):
    monkeypatch.setattr(borders, "_TILE", 16)
    monkeypatch.setattr(base, "_LEAST_SYMMETRIC", 10)
    source, size = source_of(n, m), 8 * m * (2 * n + m)
    with Resources(max(4 * size - (not is_stored), 1), n_jobs=2) as resources:
        gram = source.gram(resources)
        assert isinstance(gram, BorderedGram)
        assert isinstance(gram.inner, FusedGram) == gram.has_float32 == (n > 0)
        assert gram.held == size * is_stored
        assert_is(gram, source.fitted(source.rows))
        new, weights = np.random.default_rng(2).normal(size=(5, 3)), np.cos(np.arange(n + m))
        for rows in (tagged(new), tagged(new, 0, 1)):
            found = gram.strip_of(rows).product(np.arange(n + m), weights)
            assert found == pytest.approx(source.fitted(rows, source.rows) @ weights)


def test_any_border_serves():
    random = np.random.default_rng(3)
    X, mixtures = random.normal(size=(60, 3)), np.vstack([np.eye(60), random.random((7, 60)) / 30])
    K = mixtures @ GAUSSIAN(X) @ mixtures.T
    with Resources(n_jobs=2) as resources, Resources(n_jobs=1) as other:
        gram = bordered(GramSource(GAUSSIAN, X).gram(resources), K[60:]).using(other)
        assert gram.inner.resources is other
        assert_is(gram, K)


def test_float32_is_left_where_derivatives_would_overflow():
    gram = source_of(10, 4, kernels.Gaussian(1e20)).gram(Resources(n_jobs=1))
    assert gram.strip(np.arange(14), float32=True).dtype == np.float64


def test_a_time_limit_reaches_the_border():
    def check():
        raise Unready

    source = source_of(10, 4)
    assert len(source.diagonal) == 14
    with pytest.raises(Unready), checking(check):
        source.gram(Resources(n_jobs=1))


def test_the_checker_compares_compiled_products_with_blocks(monkeypatch):
    source, product = source_of(30, 6), FusedStrip.product
    products = FastProducts(source, source.gram(Resources(n_jobs=1)))
    monkeypatch.setattr(FusedStrip, "product", lambda *given: product(*given) * (1 + 1e-9))
    with pytest.raises(KerneloptError, match="compiled form"):
        products.multiply(Ball(np.ones(36)))
