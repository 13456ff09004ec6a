"""Combined kernels in compiled code, against their `block`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from kernelopt import Problem, kernels, losses, solve
from kernelopt.base.errors import InputError
from kernelopt.gram import GramSource, tiles
from kernelopt.gram.blocks import BlockGram
from kernelopt.gram.fused import FusedGram
from kernelopt.kernels import Columns, Exp, Gaussian, Linear, Matern, Normalized, Polynomial
from kernelopt.runtime.resources import Resources

X = np.random.default_rng(0).normal(size=(70, 4))
GAUSSIAN = Gaussian(0.3)
LEAVES = [
    GAUSSIAN, Gaussian(0.02), Gaussian(40), Linear(), Polynomial(2, 0.2), Polynomial(0), Matern(2),
    kernels.Laplace(0.3), kernels.Laplace(0.3, metric="l1"), kernels.RationalQuadratic(),
    kernels.Periodic(2, 3), Columns(GAUSSIAN, [0, 2]), Columns(Linear(), 1),
    kernels.LengthScales(GAUSSIAN, [1, 2, 3, 4]),
]  # fmt: skip


def gram_of(kernel, rows=X):
    return GramSource(kernel, kernel.prepare(rows)).gram(Resources(n_jobs=1))


def composition(random, depth):
    if depth == 0:
        return LEAVES[random.integers(len(LEAVES))]
    a, b = (composition(random, each) for each in (depth - 1, random.integers(depth)))
    ways = [a + b, a * b, 0.3 * a + 2, a * b * a, a**2, Normalized(a), Exp(Normalized(a)), b + a]
    return ways[random.integers(len(ways))]


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_any_nesting_is_compiled_and_within_its_bound(layout):
    random, compiled = np.random.default_rng(1), 0
    rows = X if layout == "dense" else sparse.csr_array(X * (random.random(X.shape) < 0.2))
    everyone, weights = np.arange(70), random.normal(size=70)
    for _ in range(40):
        kernel = composition(random, 3)
        source, K = GramSource(kernel, kernel.prepare(rows)), kernel(rows)
        gram = source.gram(Resources(n_jobs=1))
        if gram.space is not None:
            continue
        assert isinstance(gram, FusedGram), kernel
        compiled, scale = compiled + 1, np.outer(*[np.sqrt(gram.diagonal)] * 2) + 1e-280
        assert (np.abs(gram.square(everyone) - K) <= 2.0**-52 * gram.roundings * scale).all()
        rough = gram.strip(everyone, float32=True).block(everyone)
        assert_allclose(rough, K, rtol=0, atol=1e-4 * K.max())
        some = gram.among(everyone[::2], gram.resources)
        new = some.strip_of(source.encoded[1::2]).product(everyone[:35], weights[:35])
        assert_allclose(new, K[1::2, ::2] @ weights[:35], rtol=0, atol=1e-11 * K.max())
    assert compiled > 30


@pytest.mark.parametrize(
    ("kernel", "pairings", "steps"),
    [
        (2 * GAUSSIAN + 1, 1, 2),
        (Normalized(3 * GAUSSIAN + 1), 1, 2),
        (2 * (GAUSSIAN * Gaussian(2)) * GAUSSIAN, 1, 2),
        (GAUSSIAN + Gaussian(2) * Matern(), 1, 6),
        (GAUSSIAN * Linear(), 2, 4),
        (Normalized(Polynomial(3)), 1, 3),
        (Linear() + 2 * GAUSSIAN + 3 * Columns(Linear(), [0, 1]), 1, 2),
    ],
    ids=str,
)
def test_a_product_does_no_needless_work(kernel, pairings, steps):
    operations = gram_of(kernel).strip_of(kernel.encode(X)).product_recipe[0]["operation"]
    assert (np.count_nonzero(operations >= tiles.DOT), len(operations)) == (pairings, steps)


@pytest.mark.parametrize("combine", [lambda a, b: a * b, lambda a, b: a + b])
def test_columns_that_are_equal_in_training_may_differ_later(combine):
    kernel = combine(Columns(GAUSSIAN, 0), Columns(Gaussian(1), 1))
    rows = X[:, [0, 0]]
    solution = solve(Problem(rows, X[:, 2], kernel=kernel, loss=losses.Squared(), lam=0.1))
    expected = kernel(X[:, :2], rows) @ solution.coef + solution.intercept
    assert_allclose(solution.predict(X[:, :2]), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "kept"),
    [
        (GAUSSIAN + 100, True),
        (GAUSSIAN + 1e4, False),
        (GAUSSIAN + 1e-4 * Linear(), True),
        (GAUSSIAN + 1e4 * Linear(), False),
        (GAUSSIAN + 1e-8 * Matern(), False),
        ((GAUSSIAN + 1e4) * Matern(), False),
        (Exp(80 * GAUSSIAN), False),
        (Normalized(Polynomial(40)), False),
    ],
    ids=str,
)
def test_float32_is_dropped_where_it_would_lose_a_term_or_overflow(kernel, kept):
    assert gram_of(kernel).has_float32 == kept


def test_a_product_that_magnifies_underflow_is_left_to_block():
    rows = X * [1e-161, 1e100, 1, 1]
    assert isinstance(gram_of(Columns(Linear(), 0) * Columns(Linear(), 1), rows), BlockGram)


def test_an_exponential_that_overflows_on_new_rows_is_an_error():
    solution = solve(Problem(X, X[:, 0], kernel=Exp(0.1 * Linear()), loss=losses.Squared(), lam=1))
    with pytest.raises(InputError, match="overflows"):
        solution.predict(1e5 * X)
