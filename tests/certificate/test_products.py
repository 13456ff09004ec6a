"""Every bound on K @ a and a'Ka, against kernels that are written out again in mpmath."""

import mpmath
import numpy as np
import pytest
from scipy import sparse

from kernelopt import Problem, kernels, losses
from kernelopt.certificate import Judge
from kernelopt.numerics.ball import Ball
from kernelopt.runtime.resources import Resources

mp = np.frompyfunc(mpmath.mpf, 1, 1)
exp, sqrt, sin = (np.frompyfunc(f, 1, 1) for f in (mpmath.exp, mpmath.sqrt, mpmath.sinpi))
SCALES = (0.3, 7.0, 1.1)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


def apart(X, Z=None):
    return X[:, None] - (X if Z is None else Z)[None]


def squares(X, Z=None):
    return (apart(X, Z) ** 2).sum(-1)


def matern(X, nu):
    s = sqrt(2 * nu * squares(X)) / mpmath.mpf(0.7)
    return (1 + s * (nu > 1) + s * s / 3 * (nu > 2)) * exp(-s)


def normalised(K):
    return K / np.outer(*[sqrt(np.diagonal(K))] * 2)


KERNELS = [
    (kernels.Linear(), lambda X: X @ X.T),
    (kernels.Polynomial(3, 0.3, 0.7), lambda X: (0.3 * (X @ X.T) + 0.7) ** 3),
    (kernels.Gaussian(0.3), lambda X: exp(-0.3 * squares(X))),
    (kernels.Gaussian(1e-9), lambda X: exp(-1e-9 * squares(X))),
    (kernels.Laplace(0.3), lambda X: exp(-0.3 * sqrt(squares(X)))),
    (kernels.Laplace(0.3, metric="l1"), lambda X: exp(-0.3 * abs(apart(X)).sum(-1))),
    *[(kernels.Matern(0.7, nu), lambda X, nu=nu: matern(X, nu)) for nu in (0.5, 1.5, 2.5)],
    (kernels.RationalQuadratic(0.7, 9), lambda X: (1 + squares(X) / 18 / 0.7 / 0.7) ** -9),
    (kernels.RationalQuadratic(1, 1e9), lambda X: (1 + squares(X) / 2e9) ** -(10**9)),
    (
        kernels.Periodic(0.7, 1.3),
        lambda X: exp(-2 * (sin(apart(X) / 1.3) ** 2).sum(-1) / 0.7 / 0.7),
    ),
    (kernels.ChiSquared(0.3), lambda X: exp(-0.3 * (apart(X) ** 2 / apart(X, -X)).sum(-1))),
    (kernels.Intersection(), lambda X: np.minimum(X[:, None], X[None]).sum(-1)),
    (3 * kernels.Linear() + 0.3, lambda X: 3 * (X @ X.T) + 0.3),
    (0.3 * (7 * kernels.Gaussian(0.3)), lambda X: 0.3 * (7 * exp(-0.3 * squares(X)))),
    (kernels.Gaussian(0.3) + 1e5 + 0.1, lambda X: exp(-0.3 * squares(X)) + 1e5 + 0.1),
    ((3 * kernels.Linear() + 0.3) ** 3, lambda X: (3 * (X @ X.T) + 0.3) ** 3),
    (
        0.7 * (kernels.Matern(0.7, 1.5) + 1e-9 * kernels.Polynomial(2))
        + 3 * kernels.Linear()
        + 0.3,
        lambda X: 0.7 * (matern(X, 1.5) + 1e-9 * (X @ X.T + 1) ** 2) + 3 * (X @ X.T) + 0.3,
    ),
    (
        kernels.Columns(kernels.Laplace(2), 1)
        + 0.1 * kernels.LengthScales(kernels.Gaussian(1), SCALES),
        lambda X: exp(-2 * abs(apart(X[:, 1]))) + 0.1 * exp(-squares(X / mp(SCALES))),
    ),
    (kernels.Normalized(kernels.Linear()), lambda X: normalised(X @ X.T)),
    (
        kernels.Exp(kernels.Normalized(kernels.Polynomial(2))),
        lambda X: exp(normalised((X @ X.T + 1) ** 2)),
    ),
    (
        kernels.Gaussian(0.3) ** 3 * kernels.Linear() + kernels.Columns(kernels.Laplace(2), 1),
        lambda X: exp(-0.3 * squares(X)) ** 3 * (X @ X.T) + exp(-2 * abs(apart(X[:, 1]))),
    ),
    (
        (3 * kernels.Gaussian(0.3) * kernels.Gaussian(0.1)) * (kernels.Gaussian(7) / 7),
        lambda X: 3 * mpmath.mpf(1 / 7) * exp(-(mpmath.mpf(0.3) + 0.1 + 7) * squares(X)),
    ),
    (
        (kernels.Gaussian(1e-3) + 0.3 * kernels.Matern(0.7, 2.5) + 0.1) ** 5,
        lambda X: (exp(-1e-3 * squares(X)) + 0.3 * matern(X, 2.5) + 0.1) ** 5,
    ),
    (
        kernels.Normalized(0.3 * kernels.Matern(0.7, 0.5) * kernels.Gaussian(0.3) + 0.7),
        lambda X: normalised(0.3 * matern(X, 0.5) * exp(-0.3 * squares(X)) + 0.7),
    ),
    (
        kernels.Normalized(kernels.Polynomial(3) + 0.1 * kernels.Linear() * kernels.Laplace(2)),
        lambda X: normalised((X @ X.T + 1) ** 3 + 0.1 * (X @ X.T) * exp(-2 * sqrt(squares(X)))),
    ),
    (kernels.Exp(30 * kernels.Gaussian(0.3)), lambda X: exp(30 * exp(-0.3 * squares(X)))),
    (kernels.LengthScales(kernels.Gaussian(1), SCALES), lambda X: exp(-squares(X / mp(SCALES)))),
    (
        kernels.LengthScales(kernels.Columns(kernels.Linear(), [2, 0]), SCALES),
        lambda X: (X / mp(SCALES))[:, ::2] @ (X / mp(SCALES))[:, ::2].T,
    ),
]


def judge_of(X, kernel):
    problem = Problem(X, np.zeros(X.shape[0]), kernel=kernel, loss=losses.Squared(), lam=1)
    source = problem._source
    return Judge(problem._form, source, source.gram(Resources(n_jobs=1)), 1e-6)


def assert_encloses(product, K):
    fitted = K @ mp(product.coef)
    assert (abs(mp(product.values.high) + product.values.low - fitted) <= product.error).all()
    assert abs(mp(product.coef) @ fitted - product.square.value) <= product.square.error


def assert_both_enclose(judge, K, coef, gain):
    fast, precise = (judge.product(coef, precise) for precise in (False, True))
    assert_encloses(fast, K)
    assert_encloses(precise, K)
    assert (precise.error <= gain * fast.error).all()
    return fast


@pytest.mark.parametrize(("kernel", "formula"), KERNELS, ids=[repr(each[0]) for each in KERNELS])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_bounds_hold_and_double_double_is_far_sharper(kernel, formula, container):
    random = np.random.default_rng(0)
    for scale, offset in [(1, 0), (1e-6, 1), (6, 1e3), (1, 1e11)]:
        X = scale * random.uniform(0.1, 2, size=(9, 3)) + offset
        X[1] = X[0] * (1 + 1e-9)
        coef = random.normal(size=9) + 1e6 * np.r_[1, -1, np.zeros(7)]
        judge, K = judge_of(container(X), kernel), formula(mp(X))
        fast = assert_both_enclose(judge, K, coef, 1e-7)
        if offset == 0:
            assert (fast.error < 1e-5 * K.max()).all()
        for precise in (False, True):
            rest = judge.products(precise).diagonal_remainder()
            assert (abs(np.diagonal(K) - judge.source.diagonal - rest.value) <= rest.error).all()


@pytest.mark.parametrize("dense_coef", [False, True])
@pytest.mark.parametrize("approximation", [kernels.Nystroem, kernels.RandomFourier])
def test_approximated_kernels(approximation, dense_coef):
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 2))
    judge = judge_of(X, approximation(kernels.Gaussian(0.02), 12))
    fitted = judge.source.fitted
    if approximation is kernels.Nystroem:
        F = exp(-0.02 * squares(mp(X), mp(fitted.anchors))) @ mp(fitted.basis)
    else:
        turns = mp(X) @ mp(fitted.frequencies).T - 0.125
        F = sin(2 * turns + 0.5) * np.sqrt(2 / 12)
    coef = 1e4 * random.normal(size=30)
    assert_both_enclose(judge, F @ F.T, coef if dense_coef else judge.gram.compact(coef), 1e-3)


@pytest.mark.parametrize(("weight", "constant"), [(1, 0), (0.3, 0), (0.3, 0.7)])
def test_rows_sorted_by_sign_and_a_nearly_constant_kernel(weight, constant):
    """Here the partial sums grow, and their errors are far from a random walk's."""
    X = np.sort(np.random.default_rng(0).normal(size=(4000, 1)), axis=0)
    kernel = weight * kernels.Gaussian(1e-13) + constant
    judge, coef = judge_of(X, kernel), np.repeat([0.1, -0.1], 2000)
    fast, precise = (judge.product(coef, precise) for precise in (False, True))
    assert (np.abs(fast.values.high - precise.values.high) <= fast.error).all()
    row = weight * exp(-1e-13 * (mp(X[:, 0]) - X[7, 0]) ** 2) + constant
    assert abs(row @ mp(coef) - precise.values.high[7] - precise.values.low[7]) <= precise.error[7]


def test_products_along_a_path_follow_from_each_other_within_their_bounds():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 2))
    judge, K, columns = judge_of(X, kernels.Gaussian(0.3)), exp(-0.3 * squares(mp(X))), []
    times = judge.gram.times
    judge.gram.times = lambda a: columns.append(np.count_nonzero(a)) or times(a)
    signs = random.choice([-1.0, 1.0], 60)
    for C in np.logspace(-2, 2, 9):
        assert_encloses(judge.product(C * signs * np.r_[random.random(5), np.ones(55)]), K)
    assert sum(columns) < 3 * 60


@pytest.mark.parametrize("distance", [0, 1e-9, 1e-3])
@pytest.mark.parametrize("kernel", [kernels.Gaussian(0.3), kernels.Linear()], ids=repr)
def test_a_square_holds_for_every_point_in_a_ball(kernel, distance):
    random = np.random.default_rng(0)
    X, coef = random.normal(size=(12, 2)), random.normal(size=12)
    judge, K = judge_of(X, kernel), dict(KERNELS)[kernel](mp(X))
    u = Ball(0.3 * coef + distance * random.normal(size=12), np.full(12, 1e-10))
    for precise in (False, True):
        square = judge.products(precise).square(u, judge.product(coef, precise))
        worst = mp(u.value) + u.error * np.sign(K @ mp(u.value)).astype(float)
        assert square.upper - 1e-7 < worst @ K @ worst <= square.upper


def test_a_square_near_the_coefficients_takes_no_second_pass_of_a_slow_kernel():
    random = np.random.default_rng(0)
    X, coef = random.normal(size=(12, 2)), random.normal(size=12)
    X = np.abs(X)
    judge = judge_of(X, kernels.Gaussian(0.3) * kernels.Intersection())
    known, u = judge.product(coef), 0.3 * coef + 1e-6 * random.normal(size=12)
    judge.gram.times = lambda a: pytest.fail("a second pass")
    exact = mp(u) @ (exp(-0.3 * squares(mp(X))) * mp(np.minimum(X[:, None], X)).sum(-1)) @ mp(u)
    assert exact <= judge.products(False).square(Ball(u), known).upper <= exact * (1 + 1e-8)


def test_solvers_cannot_write_to_what_the_judge_relies_on():
    judge, coef = judge_of(np.eye(3), kernels.Gaussian(1)), np.ones(3)
    first = judge.times(coef)
    with pytest.raises(ValueError, match="read-only"):
        first[0] = 0
    coef *= 2
    np.testing.assert_allclose(judge.times(coef), 2 * first)
