"""Derivatives as a kernel, against differences of the kernels' formulas in 200 digits."""

import numpy as np
import pytest
from proof import formulas
from proof.formulas import exact, fdot, mp, mpf
from scipy.sparse import csr_array

from kernelopt import kernels
from kernelopt.base.errors import InputError
from kernelopt.certificate.features import FeatureProducts
from kernelopt.certificate.precise import precise_products
from kernelopt.certificate.products import FastProducts
from kernelopt.gram import GramSource
from kernelopt.gram.features import FeatureGram
from kernelopt.kernels import Columns, Gaussian, Laplace, LengthScales, Linear, Matern
from kernelopt.kernels.derivatives import Differentiated, require_smooth, tagged
from kernelopt.kernels.precise import precise_block
from kernelopt.model import Expansion
from kernelopt.numerics.ball import Ball, U
from kernelopt.numerics.doubled import DOUBLED_U
from kernelopt.runtime.resources import Resources

SCALES = (0.3, 7.0)
gaussian, matern = formulas.gaussian(mpf(0.7)), formulas.matern(mpf(1.3), mpf(2.5))
periodic, laplace = formulas.periodic(mpf(0.8), mpf(2.3)), formulas.laplace(mpf(0.4))
GAUSSIAN, MATERN, PERIODIC = Gaussian(0.7), Matern(1.3, 2.5), kernels.Periodic(0.8, 2.3)


def divided(x):
    return [value / scale for value, scale in zip(x, SCALES, strict=True)]


def scaled(k):
    return lambda x, z: k(divided(x), divided(z))


#: A kernel, its formula, and the highest order in each of two columns.
CASES = {
    "Gaussian": (GAUSSIAN, gaussian, (2, 2)),
    "Matern 1.5": (Matern(0.6, 1.5), formulas.matern(mpf(0.6), mpf(1.5)), (1, 1)),
    "Matern 2.5": (MATERN, matern, (2, 2)),
    "rational": (
        kernels.RationalQuadratic(0.9, 0.3),
        formulas.rational_quadratic(mpf(0.9), mpf(0.3)),
        (2, 2),
    ),
    "Periodic": (PERIODIC, periodic, (2, 2)),
    "Linear": (Linear(), fdot, (2, 2)),
    "features": (
        0.3 * LengthScales(Linear(), SCALES) + Columns(Linear(), [1]) + 2.0,
        lambda x, z: 0.3 * scaled(fdot)(x, z) + x[1] * z[1] + 2,
        (2, 2),
    ),
    "Polynomial": (kernels.Polynomial(5, 0.3, 1.1), formulas.polynomial(5, mpf(0.3), 1.1), (2, 2)),
    "monomials": (kernels.Polynomial(3, 0.3, 0), formulas.polynomial(3, mpf(0.3), 0), (2, 2)),
    "algebra": (
        (GAUSSIAN * Linear() + 0.1 * MATERN) ** 2 + 3.0,
        lambda x, z: (gaussian(x, z) * fdot(x, z) + 0.1 * matern(x, z)) ** 2 + 3,
        (2, 2),
    ),
    "Exp": (kernels.Exp(2.0 * GAUSSIAN), lambda x, z: mp.exp(2 * gaussian(x, z)), (2, 2)),
    "scales": (
        LengthScales(MATERN * Columns(PERIODIC, [1, 0]), SCALES),
        scaled(lambda x, z: matern(x, z) * periodic(x, z)),
        (2, 2),
    ),
    "a rough part": (
        LengthScales(Columns(Laplace(0.4), [0]) * Columns(GAUSSIAN, [1]), SCALES),
        scaled(lambda x, z: laplace(x[:1], z[:1]) * gaussian(x[1:], z[1:])),
        (0, 2),
    ),
    "a part with one derivative": (
        Columns(Matern(0.6, 1.5), [1]) * Columns(GAUSSIAN, [0]),
        lambda x, z: CASES["Matern 1.5"][1](x[1:], z[1:]) * gaussian(x[:1], z[:1]),
        (2, 1),
    ),
}
POINTS = {
    "apart": np.array([[0.3, -0.8], [-0.5, 0.4], [40.0, 1.0]]),
    "coincident": np.array([[0.0, 0.0], [1e-170, 0.0], [3e-9, -1e-12]]),
    "far from zero": np.array([[1.7e9, -3e5], [1.7e9 + 0.6, -3e5 + 0.1], [1.7e9, -3e5 + 1e-7]]),
}


def every_tag(points, orders=(2, 2)):
    tags = [(column, order) for column in (0, 1) for order in range(1, orders[column] + 1)]
    return np.vstack([tagged(points), *(tagged(points, *tag) for tag in tags)])


def as_array(values):
    return np.array(values, object)


def assert_products_hold(source, K):
    """The checker's two products, of weights on all rows."""
    weights = np.random.default_rng(0).normal(size=len(K))
    expected = K @ as_array(exact(weights))
    noise = 1e-45 * abs(K).max()
    with Resources(n_jobs=1) as resources:
        gram = source.gram(resources)
        fast = (FeatureProducts if isinstance(gram, FeatureGram) else FastProducts)(source, gram)
        for products, share in (
            (fast, 0.01),
            (precise_products(source, gram, lambda: None), 1e-16),
        ):
            found = products.multiply(Ball(weights))
            values = as_array(exact(found.values.high)) + found.values.low
            if products.assumptions:
                assert abs(values - expected).max() <= 1e-12 * abs(K).max()
                continue
            assert (abs(values - expected) <= found.error + noise).all()
            assert abs(weights @ expected - found.square.value) <= found.square.error + noise
            assert found.error.max() <= share * abs(K).max()


@pytest.mark.parametrize("place", POINTS)
@pytest.mark.parametrize("name", CASES)
def test_entries_are_within_their_bound(name, place):
    kernel, formula, orders = CASES[name]
    source = GramSource(Differentiated(kernel), every_tag(POINTS[place], orders))
    K = as_array(formulas.gram(formulas.differentiated(formula), exact(source.rows)))
    lengths = as_array([mp.sqrt(abs(each)) for each in np.diagonal(K)])
    sizes, noise = np.outer(lengths, lengths), 1e-45 * abs(K).max()
    roundings, derived, _ = source.accuracy
    assert derived
    assert roundings < (1e13 if place == "far from zero" and "Scales" in repr(kernel) else 1e5)
    block = source.fitted.block(source.encoded, source.encoded)
    assert (abs(K - block) <= roundings * U * sizes + noise).all()
    assert (abs(np.diagonal(K) - source.diagonal) <= roundings * U * lengths**2 + noise).all()
    precise = precise_block(source.fitted, source.rows, source.rows)
    assert (abs(K - precise.high - precise.low) <= roundings * DOUBLED_U * sizes + noise).all()
    assert_products_hold(source, K)


@pytest.mark.parametrize("name", CASES)
def test_the_matrix_is_psd_in_any_order(name):
    kernel, _, orders = CASES[name]
    random = np.random.default_rng(1)
    rows = random.permutation(every_tag(random.normal(size=(20, 2)), orders))
    K = Differentiated(kernel)(rows)
    lengths = np.sqrt(np.diagonal(K)) + 1e-100
    K = K / np.outer(lengths, lengths)
    assert np.abs(K - K.T).max() < 1e-13
    assert np.linalg.eigvalsh(K).min() > -1e-12


@pytest.mark.parametrize("kernel", [Gaussian(1e-300), kernels.RationalQuadratic(1.0, 1e-30)])
def test_nothing_is_claimed_where_terms_may_underflow(kernel):
    source = GramSource(Differentiated(kernel), every_tag(POINTS["apart"], (1, 0)))
    assert source.accuracy.roundings == np.inf


def on_circles(x):
    return [f(2 * value / 2.3) for f in (mp.cospi, mp.sinpi) for value in divided(x)]


@pytest.mark.parametrize(
    ("kernel", "inner"),
    [
        (kernels.Nystroem(MATERN, 2), matern),
        (kernels.Nystroem(LengthScales(GAUSSIAN, SCALES), 2), scaled(gaussian)),
        (kernels.Nystroem(Linear(), 2), fdot),
        (4.0 * kernels.Nystroem(GAUSSIAN, 2), gaussian),
        (kernels.RandomFourier(GAUSSIAN, 4), lambda x: x),
        (kernels.RandomFourier(Columns(MATERN, [1]), 4), lambda x: x[1:]),
        (kernels.RandomFourier(LengthScales(PERIODIC, SCALES), 4), on_circles),
    ],
)
def test_approximations_keep_their_features(kernel, inner):
    points = POINTS["apart"] / [10, 1]
    source = GramSource(Differentiated(kernel), every_tag(points))
    fitted, weight = source.fitted.kernel, getattr(kernel, "weight", 1)
    assert fitted == kernel.fit(points)
    fitted = fitted if weight == 1 else fitted.kernel
    if hasattr(fitted, "anchors"):
        features = formulas.nystroem_features(inner, exact(fitted.anchors), exact(fitted.basis))
    else:
        waves = formulas.fourier_features(exact(fitted.frequencies))
        features = lambda x: waves(inner(x))  # noqa: E731
    F = as_array([
        formulas.derivative(lambda x: as_array(features(x)), x, int(j), int(a), mpf(2) ** -120)
        for *x, j, a in exact(source.rows)
    ])  # fmt: skip
    K = weight * F @ F.T
    assert abs(K - source.fitted(source.rows)).max() < 1e-12 * abs(K).max()
    bound = source.fitted._traits().feature_map.diagonal_bound(source.encoded)
    assert (np.diagonal(K) <= bound * (1 + 1e-12) + 1e-40).all()
    assert isinstance(source.gram(Resources(n_jobs=1)), FeatureGram)
    assert_products_hold(source, K)


@pytest.mark.parametrize(
    ("kernel", "order", "column", "words"),
    [
        (Laplace(1), 1, 0, r"no derivatives.*Matern\(nu=2.5\) or Gaussian"),
        (Matern(nu=0.5), 1, 0, "no derivatives of order 1"),
        (Linear() + 2 * Matern(nu=1.5), 2, 0, "no derivatives of order 2"),
        (Matern(nu=4), 1, 0, "1.5 and 2.5 only"),
        (kernels.Nystroem(Laplace(1), 5), 1, 0, "no derivatives"),
        (kernels.Nystroem(GAUSSIAN, 5) + Linear(), 1, 0, "Approximate the whole"),
        (Columns(Laplace(1), [1]) * GAUSSIAN, 1, 1, "no derivatives"),
        (Columns(Laplace(1), [1]) * GAUSSIAN, 1, None, "no derivatives"),
        (Columns(GAUSSIAN, [0, 0]), 1, 0, "twice"),
        (kernels.Polynomial(2, coef0=-1), 1, 0, "not positive semi-definite"),
        (type("Mine", (Gaussian,), {})(1.0), 1, 0, "constrain differences"),
        (kernels.Spectrum(2), 1, 0, "constrain differences"),
        (kernels.Precomputed(), 1, 0, "constrain differences"),
        (kernels.Normalized(Linear()), 1, 0, "constrain differences"),
    ],
)
def test_a_kernel_without_derivatives_is_refused(kernel, order, column, words):
    require_smooth(kernel, 0, column)
    with pytest.raises(InputError, match=words):
        require_smooth(kernel, order, column)


def test_rows_are_checked():
    X = POINTS["apart"]
    assert np.array_equal(tagged(csr_array(X), 1, 2), np.c_[X, [1] * 3, [2] * 3])
    for arguments in ((X, 2, 1), (X, -1, 1), (X, 0, 3), (np.array(["a"], object), 0, 1)):
        with pytest.raises(InputError):
            tagged(*arguments)
    with pytest.raises(InputError, match="dense rows"):
        tagged(csr_array((10**6, 10**9)), 0, 1)
    with pytest.raises(InputError, match="order 3"):
        Differentiated(GAUSSIAN)(np.c_[X, [0] * 3, [3] * 3])
    with pytest.raises(InputError, match="no derivatives"):
        Differentiated(Laplace(1)).encode(tagged(X, 0, 1))


@pytest.mark.parametrize("is_tagged", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [
        GAUSSIAN + Linear(),
        CASES["features"][0],
        2.0 * kernels.Nystroem(MATERN, 6),
        kernels.RandomFourier(PERIODIC, 6),
    ],
)
def test_an_expansion_predicts_and_differentiates(kernel, is_tagged):
    random = np.random.default_rng(2)
    points, new = random.normal(size=(2, 8, 2))
    rows = every_tag(points) if is_tagged else csr_array(points)
    fitted = (Differentiated(kernel) if is_tagged else kernel).fit(rows)
    coef = random.normal(size=rows.shape[0])
    f = Expansion(fitted, rows, np.arange(len(coef)), coef)
    with Resources(n_jobs=1) as resources:
        values = f(f.prepare(csr_array(new)), resources)
        assert values == pytest.approx(fitted(tagged(new) if is_tagged else new, rows) @ coef)
        low, high = (f(new + np.array([0, step]), resources) for step in (-1e-4, 1e-4))
        first, second = (f.derivative(new, 1, order, resources) for order in (1, 2))
        assert first == pytest.approx((high - low) / 2e-4, rel=1e-4, abs=1e-5)
        assert second == pytest.approx((high - 2 * values + low) / 1e-8, rel=1e-3, abs=1e-4)
    with pytest.raises(InputError, match="3 columns"):
        f.prepare(np.ones((1, 3)))


def test_a_linear_expansion_has_a_weight_vector():
    rows, coef = every_tag(np.array([[2.0, 3.0]])), np.array([1.0, 10, 100, 1000, 10000])
    assert list(Expansion(Differentiated(Linear()), rows, np.arange(5), coef).weight_vector()) == [
        12,
        1003,
    ]


def test_terms_that_cancel_are_differentiated_precisely():
    """A second difference of (x z + 1)^2 in z is 2 x^2."""
    rows = 1e8 + np.array([[-1.0], [0.0], [1.0]])
    f = Expansion(kernels.Polynomial(2), rows, np.arange(3), np.array([1.0, -2.0, 1.0]))
    assert f.derivative(rows, 0, 1, Resources(n_jobs=1)) == pytest.approx(4 * rows[:, 0], rel=1e-12)
