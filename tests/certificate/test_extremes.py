"""Problems on which rounding could buy a false certificate, or cost a true one."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from cases import GAUSSIAN, objective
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

random = np.random.default_rng(0)
X = np.round(64 * random.normal(size=(60, 2))) / 64  # so that shifts are exact
y = np.sin(2 * X[:, 0]) + 0.2 * random.normal(size=60)
LINEAR = kernels.Linear()


def assert_same_optimum(*solutions):
    certificates = [each.certificate for each in solutions]
    assert max(each.lower_bound for each in certificates) <= min(
        each.upper_bound for each in certificates
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "loss", [losses.NuHinge(0.5), losses.Hinge(), losses.Logistic(), losses.Pinball(0.3)], ids=repr
)
def test_a_column_of_unix_times_changes_nothing(loss, container):
    hours, targets = np.c_[X[:, 0], 600.0 * np.arange(60)], np.sign(X[:, 0] + 0.01)
    problem = Problem(hours, targets, kernel=LINEAR, loss=loss, C=1)
    times = container(hours + np.array([0, 1.7e9]))
    near, far = solve(problem), solve(problem.replace(X=times))
    assert_same_optimum(near, far)
    assert far.verify(times, targets).certified
    np.testing.assert_allclose(
        far.decision_function(times), near.decision_function(hours), atol=0.02
    )
    assert solve(problem.replace(X=times), warm_start=far).status == "optimal"


def test_zero_is_not_certified_for_nu_svc_beside_unix_times():
    days = np.c_[X[:, 0], 1.7e9 + 86400.0 * np.arange(60)]
    problem = Problem(days, X[:, 0] > 0, kernel=LINEAR, loss=losses.NuHinge(0.5))
    certificate = certify(problem, np.zeros(60), 0.0, offsets=[0.0])
    assert not certificate.certified
    assert certificate.lower_bound < -0.0138888


@pytest.mark.parametrize("nu", [0.2, None])
def test_an_enclosing_ball_far_from_zero(nu):
    problem = Problem(X, kernel=LINEAR, loss=losses.EnclosingBall(nu))
    near = solve(problem)
    assert_same_optimum(near, solve(problem.replace(X=X + 4096)))
    with pytest.warns(NotCertifiedWarning, match="far from zero.*Subtract the mean"):
        far = solve(problem.replace(X=X + 5e7))  # here the floats next to rho are 0.5 apart
    assert_same_optimum(near, far)
    np.testing.assert_allclose(far.weight_vector() - 5e7, near.weight_vector(), atol=1e-2)


def test_a_large_constant_inside_a_loss_buys_no_slack():
    plain = Problem(X, y, kernel=GAUSSIAN, loss=losses.Squared(), C=1)
    with pytest.warns(NotCertifiedWarning, match="rounding.*large constant"):
        found = solve(plain.replace(loss=losses.from_function(lambda p, y: (p - y) ** 2 + 1e15)))
    assert (
        found.certificate.lower_bound
        <= 1e15 + objective(solve(plain))
        <= found.certificate.upper_bound
    )


def test_a_constant_beside_a_loss_only_shifts_the_bounds():
    plain = Problem(X, y, kernel=GAUSSIAN, loss=losses.Squared(), C=1)
    best, shifted = solve(plain), plain.replace(loss=losses.Squared() + 1e15)
    found = solve(shifted).certificate
    assert (
        Fraction(found.lower_bound)
        <= 10**15 + Fraction(objective(best))
        <= Fraction(found.upper_bound)
    )
    assert not certify(shifted, 0.99 * best.coef, best.intercept, best.dual).certified


def test_a_constant_inside_a_loss_with_no_floor_buys_no_slack():
    loss = losses.from_function(lambda p, y: 1e9 - y * p)
    problem = Problem(X, y, kernel=GAUSSIAN, loss=loss, C=1, fit_intercept=False)
    assert not certify(problem, 0.5 * y, dual=y / 60).certified  # the optimum is at a = y


def test_large_counts_buy_no_slack():
    counts = np.random.default_rng(1).poisson(1e11 * np.exp(0.3 * np.sin(X[:, 0])))
    problem = Problem(X, counts, kernel=GAUSSIAN, loss=losses.Poisson(), C=1)
    found = solve(problem, tol=1e-3)
    # Shifting the intercept by d costs mean(y) d^2 / 2, on an objective about 5e-3 above its floor.
    worse = certify(problem, found.coef, found.intercept + 1e-7, found.dual)
    assert not worse.certified
    assert worse.gap == pytest.approx(counts.mean() * 1e-14 / 2, rel=0.05)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_rows_sorted_by_class_have_the_same_optimum():
    labels, order = np.repeat([1.0, -1.0], 1500), np.random.default_rng(1).permutation(3000)
    Z = np.random.default_rng(0).normal(size=(3000, 1)) + 0.5 * labels[:, None]
    problem = Problem(Z, labels, kernel=kernels.Gaussian(1e-12), loss=losses.Hinge(), C=3e9)
    shuffled = problem.replace(X=Z[order], y=labels[order])
    solutions = [solve(each, backend="smo", tol=1e-4) for each in (problem, shuffled)]
    assert_same_optimum(*solutions)
    assert all(each.certificate.relative_gap < 1e-2 for each in solutions)


@pytest.mark.parametrize(
    ("loss", "C", "tol"),
    [
        (losses.Hinge(), 10, 1e-13),
        (losses.Logistic(), 10, 1e-13),
        (losses.Hinge(), 1e12, 1e-6),
        (losses.Absolute(), 1e6, 1e-6),
        (losses.Squared(), 1e10, 1e-6),
    ],
    ids=str,
)
def test_double_double_proves_what_float64_cannot(loss, C, tol):
    targets = y > 0 if loss.task == "classification" else y
    solution = solve(Problem(X, targets, kernel=GAUSSIAN, loss=loss, C=C), tol=tol)
    found = solution.certificate
    assert found.upper_bound - found.lower_bound <= 1.01 * tol * found.upper_bound
    assert solution.verify(X, targets, tol=tol).certified


def test_a_tol_beyond_rounding_stops_at_once_and_says_so():
    with pytest.warns(NotCertifiedWarning, match="What is left is rounding") as caught:
        solve(Problem(X, y, kernel=GAUSSIAN, loss=losses.Squared(), C=1), tol=1e-17)
    assert "primal" not in str(caught[0].message)


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_the_slack_of_a_zero_optimum_is_declared_and_never_grows(size):
    line = size * (3 + X[:, 0])
    problem = Problem(
        size * X, line, kernel=GAUSSIAN, loss=losses.Absolute(), C=1, covariates=X[:, 0]
    )
    for error, certified in [(1e-11 * min(size, 1), False), (1e-15 * size, size <= 1)]:
        found = certify(
            problem,
            np.zeros(60),
            3 * size + max(error, np.spacing(3 * size)),
            np.zeros(60),
            offsets=[size],
        )
        assert found.certified == certified
        assert any("optimum is zero" in each for each in found.assumptions) == certified


@pytest.mark.parametrize(
    ("nu", "period", "lowered"), [(1, 2, False), (0.2, 10, True), (2 / 3, 3, False)]
)
def test_nu_at_its_limit(nu, period, lowered):
    """Every row of the smaller class is then at its bound, and no dual point has room to spare."""
    labels = np.arange(60) % period == 0
    solution = solve(Problem(X, labels, kernel=GAUSSIAN, loss=losses.NuHinge(nu)))
    np.testing.assert_allclose(solution.dual[labels], 1 / 60, rtol=1e-12)
    assert any("above its limit" in each for each in solution.certificate.assumptions) == lowered


@pytest.mark.parametrize("columns", [slice(1, 4), slice(0, 3)])
def test_a_covariate_that_separates_its_rows(columns):
    """Their multipliers must be exactly zero, whether or not their group is the baseline."""
    groups = np.eye(4)[np.arange(60) % 4]
    labels, rest = (y > 0) | (groups[:, 0] > 0), groups[:, 0] == 0
    problem = Problem(
        X, labels, kernel=GAUSSIAN, loss=losses.Hinge(), C=1, covariates=groups[:, columns]
    )
    without = problem.replace(X=X[rest], y=labels[rest], covariates=groups[rest, 2:])
    assert objective(solve(problem)) == pytest.approx(0.75 * objective(solve(without)), rel=3e-6)


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Squared()], ids=repr)
def test_covariates_far_from_zero(loss):
    problem = Problem(X, np.sign(y), kernel=GAUSSIAN, loss=loss, C=1, covariates=X[:, 1])
    assert_same_optimum(solve(problem), solve(problem.replace(covariates=X[:, 1] + 2**27)))


def test_a_margin_is_met_exactly_or_not_at_all():
    corners = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
    signs = np.array([1, 1, -1, -1])
    problem = Problem(corners, signs, kernel=kernels.Polynomial(2), loss=losses.HardMargin())
    exact = certify(problem, signs / 8, 0.0, signs / 8)
    assert exact.certified
    assert "with equality" in exact.assumptions[0]
    assert certify(problem, np.nextafter(signs / 8, 0), 0.0, signs / 8).upper_bound == np.inf
    ball = problem.replace(loss=losses.Hinge(), penalty=penalties.NormBall(0.5))
    assert certify(ball, [0.125, 0, 0, 0]).upper_bound < np.inf
    assert certify(ball, [np.nextafter(1 / 6, 1), 0, 0, 0]).upper_bound == np.inf


def test_a_model_on_rows_of_no_weight_has_the_kernel_checked_there():
    K = np.array([[1.0, 0, 0], [0, 1, 3], [0, 3, 1]])
    problem = Problem(
        K,
        [1, -1, 1],
        kernel=kernels.Precomputed(),
        loss=losses.Hinge(),
        C=1,
        sample_weight=[1, 1, 0],
    )
    assert solve(problem).status == "optimal"
    with pytest.raises(NotPSDError):
        certify(problem, [1, -1, 1], 0.0)


def test_a_stall_keeps_the_best_model_that_it_was_given():
    problem = Problem(X, y, kernel=GAUSSIAN, loss=losses.Absolute(), C=1e6)
    good = solve(problem)
    with pytest.warns(NotCertifiedWarning):
        stalled = solve(problem, warm_start=good, backend="smo", tol=1e-15)
    assert stalled.certificate.lower_bound <= objective(stalled) <= good.certificate.upper_bound


def test_a_zero_optimum_of_a_loss_with_no_floor():
    loss = losses.from_cvxpy(lambda p, y: -cp.multiply(y, p))
    parts = {"kernel": GAUSSIAN, "loss": loss, "penalty": penalties.Norm()}
    assert not solve(Problem(X, y, **parts, lam=10, fit_intercept=False)).coef.any()


def test_a_small_optimum_is_not_taken_for_zero():
    line = np.array([[-1.0], [-0.01], [0.01], [1.0]])
    margin = Problem(line, [-1, -1, 1, 1], kernel=LINEAR, loss=losses.NuHinge(1e-5))
    assert objective(solve(margin)) == pytest.approx(-5e-15, rel=1e-5, abs=0)
    ball = Problem(1 + 1e-7 * X, kernel=LINEAR, loss=losses.EnclosingBall())
    loss = losses.from_cvxpy(lambda p, y: cp.square(y - p))
    ripple = Problem(X, 1 + 1e-7 * y, kernel=GAUSSIAN, loss=loss, lam=0.01)
    for dual in (None, 0):
        for problem, coef, intercept in [
            (margin, np.zeros(4), 0),
            (margin, np.array([0, 1e-11, -1e-11, 0]), 0),
            (ball, np.eye(60)[0], 0),
            (ripple, np.zeros(60), 1),
        ]:
            assert not certify(
                problem, coef, intercept, None if dual is None else 0 * coef
            ).certified


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (0.01 * y, {"loss": losses.EpsilonInsensitive(), "penalty": penalties.NormBall(1)}),
        (np.arange(60) % 3 - 1.0, {"loss": losses.EpsilonInsensitive(1), "fit_intercept": False}),
        (1 + 0.37 * (y > 0), {"loss": losses.Poisson(), "covariates": y > 0}),
        (1 + 0.37 * (y > 0), {"loss": losses.Pinball(0.1), "covariates": y > 0}),
        (
            -np.abs(y),
            {"loss": losses.from_cvxpy(lambda p, y: p**3 + (p - y) ** 2), "fit_intercept": False},
        ),
    ],
)
def test_a_perfect_fit_is_certified(targets, options):
    assert not solve(Problem(X, targets, kernel=GAUSSIAN, lam=0.01, **options)).coef.any()


def test_many_indicators_some_of_whose_groups_have_one_class():
    labels = np.r_[np.tile([0, 1], 7), 1, 1]
    groups = np.eye(8)[np.arange(16) // 2][:, 1:]
    problem = Problem(X[:16], labels, kernel=GAUSSIAN, loss=losses.Hinge(), C=1, covariates=groups)
    assert_same_optimum(solve(problem), solve(problem, backend="primal"))


@pytest.mark.parametrize("skew", [2.0**-19, -(2.0**-19)])
def test_a_matrix_that_is_symmetric_only_to_rounding(skew):
    """The L1 optimum interpolates, so its objective is lam |a|_1 for a = K^-1 y."""
    K = np.array([[1, 0.9 + skew], [0.9, 1.1]], np.float32).astype(float)
    targets, parts = np.array([1.0, -2.0]), {"loss": losses.Absolute(), "penalty": penalties.L1()}
    problem = Problem(
        K, targets, kernel=kernels.Precomputed(), lam=1e-3, fit_intercept=False, **parts
    )
    coef = np.linalg.solve(K, targets)
    for matrix in (K, K.T):
        dual = 1e-3 * np.linalg.solve(matrix, np.sign(coef))
        assert certify(problem, coef, dual=dual).lower_bound <= 1e-3 * np.abs(coef).sum()


def test_a_model_with_a_negative_square_norm_has_no_objective():
    K = 1 + 2.0**-22 * (1 - np.eye(2))  # PSD to the precision of float32
    problem = Problem(K, [1, -1], kernel=kernels.Precomputed(), loss=losses.Hinge(), lam=1)
    assert certify(problem, [-(2.0**26), 2.0**26], dual=[0, 0]).upper_bound == np.inf


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (1e308 * kernels.Polynomial(40, 1, 0), [[1e-4], [1.01e-4]]),
        (kernels.Exp(kernels.RationalQuadratic(1, 1e-3)), [[0.0], [1e160]]),
    ],
)
def test_nothing_is_proved_where_a_formula_underflows_or_overflows(kernel, inputs):
    problem = Problem(inputs, [1, -1], kernel=kernel, loss=losses.Squared(), lam=1e-12)
    with pytest.warns(NotCertifiedWarning):
        solve(problem, backend="newton")


def test_a_function_of_many_inputs_is_called_on_one_batch_only():
    """Its values may depend on the batch, as those of a float32 product do in their last digit."""
    kernel = kernels.Mapped(GAUSSIAN, lambda A: A * (1 + 1e-9 * len(A)), vectorized=True)
    Z = np.random.default_rng(0).normal(size=(193, 2))
    problem = Problem(Z, np.sin(Z[:, 0]), kernel=kernel, loss=losses.Squared(), C=10)
    plain = problem.replace(X=Z * (1 + 193e-9), kernel=GAUSSIAN)
    assert_same_optimum(solve(problem, tol=1e-11), solve(plain, tol=1e-11))


@pytest.mark.parametrize(
    "small", [kernels.Nystroem(GAUSSIAN, 20), kernels.Matern(nu=1.2)], ids=["Nystroem", "Matern"]
)
@pytest.mark.parametrize("loss", [losses.Squared(), losses.EnclosingBall(0.3)], ids=repr)
def test_a_part_with_no_formula_errs_only_beside_itself(small, loss):
    """A constant kernel changes neither a problem with an intercept nor a ball."""
    problem = Problem(X, y, kernel=small, loss=loss, C=100)
    assert_same_optimum(solve(problem), solve(problem.replace(kernel=small + 1e5), tol=1e-7))
