"""A custom part is judged as its author wrote it, or the author is told why not."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from cases import GAUSSIAN, data, make, objective, reference

from kernelopt import Problem, certify, losses, penalties, solve
from kernelopt.base.errors import InputError
from kernelopt.losses.algebra import Sum
from kernelopt.losses.binding import bind
from kernelopt.losses.custom import CvxpyLoss
from kernelopt.numerics.ball import Ball
from kernelopt.penalties.bound import weigh

X, Y = data()


@pytest.mark.parametrize("backend", ["newton", "primal", "dual"])
@pytest.mark.parametrize("exponent", [2.0, np.int64(2), np.float32(4), 6])
def test_an_even_power_is_even(exponent, backend):
    if isinstance(exponent, np.float32) and cp.__version__.startswith("1.7."):
        pytest.skip("cvxpy 1.7 itself takes no float32 exponent")
    problem = make(losses.from_cvxpy(lambda p, y: (y - p) ** exponent))
    optimum = reference(problem, lambda p, y: cp.abs(y - p) ** int(exponent), cp.square)
    assert objective(solve(problem, backend=backend)) == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("exponent", [1.0001, np.pi, 2.0001])
def test_an_exponent_is_not_rounded_to_a_fraction(exponent):
    bound = bind(losses.from_cvxpy(lambda p, y: cp.abs(y - p) ** exponent), Y)
    np.testing.assert_allclose(bound.enclose(Ball(Y + 100, 1e-13)).value, 100**exponent, rtol=1e-13)


def test_a_one_sided_power_is_named_where_it_binds():
    bound = bind(losses.from_cvxpy(lambda p, y: (y - p) ** 3), Y)
    assert bound.caveats(Y - 1) == ()
    (caveat,) = bound.caveats(np.r_[Y[0] - 1e-5, Y[1:] - 1])
    assert "cp.abs(x) ** 3" in caveat
    assert bind(losses.from_cvxpy(lambda p, y: cp.pos(y - p) ** 3), Y).caveats(Y) == ()
    assert bind(losses.from_cvxpy(lambda p, y: p - cp.log(p)), Y).caveats(1e-9 + 0 * Y) == ()


def test_a_domain_with_a_hole_is_refused():
    with pytest.raises(InputError, match="not convex"):
        make(losses.from_cvxpy(lambda p, y: (cp.abs(y - p) - 1) ** 3))


def test_an_overflow_is_named_and_does_not_widen_the_dual():
    bound = bind(losses.from_function(lambda p, y: np.log(np.cosh(p - y))), Y)
    assert bound.caveats(Y + 300) == ()
    assert "overflow" in bound.caveats(Y + 710)[0]
    assert 1 - 1e-12 < bound.high.min() <= bound.high.max() <= 1
    wall = losses.from_function(lambda p, y: np.where(p < 5, (p - y) ** 2, np.inf))
    assert bind(wall, Y).caveats(5 + 0 * Y) == ()


def test_an_overflow_in_a_penalty_is_named_and_does_not_widen_the_dual():
    class LogCosh(penalties.RadialPenalty):
        def value(self, r):
            return np.log(np.cosh(r))

    cost = weigh(LogCosh(), 2.0)
    assert cost.caveats(300.0) == ()
    assert "overflow" in cost.caveats(710.0)[0]
    assert 2 - 1e-11 < cost.limit <= 2


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e4])
@pytest.mark.parametrize(
    "function",
    [
        lambda p, y: np.maximum((1 - 2 * y) * p + 1 - y, 0),
        lambda p, y: np.abs(p - y) + (y - p),
        lambda p, y: np.abs(p - y - 0.1) / 3 + y / 3 - p / 3,
        lambda p, y: np.logaddexp(0, p - y) - p + y,
        lambda p, y: np.sqrt(1 + (p - y) ** 2 / 1e8) - 1,
        lambda p, y: ((p - y) ** 2 + 1e9) - 1e9,
        lambda p, y: np.abs((p - y).astype(np.float32)) + np.float32(1),
        lambda p, y: p * p - 2 * p * y + y * y,
    ],
)
def test_rounding_does_not_make_a_loss_non_convex(function, scale):
    y = scale * (np.arange(40) % 2)
    bound = bind(losses.from_function(function), y)
    np.testing.assert_array_equal(bound.value(y + 0.3), function(y + 0.3, y))


@pytest.mark.parametrize(
    "function",
    [
        lambda p, y: 1.0 * (p < y),
        lambda p, y: (p - y) ** 2 + (p > y),
        lambda p, y: np.clip(y - p, 0, 2),
        lambda p, y: np.log1p((p - y) ** 2),
        lambda p, y: np.abs(p - y) ** 0.999,
        lambda p, y: np.minimum((p - y) ** 2, 1) + 1e6,
        lambda p, y: np.floor(np.abs(p - y)),
        lambda p, y: np.sqrt(np.abs(p - y).astype(np.float32)),
        lambda p, y: np.exp(p - y) + (p > y),
    ],
)
def test_a_loss_that_is_not_convex_is_still_refused(function):
    with pytest.raises(InputError, match="not convex"):
        bind(losses.from_function(function), Y)


def test_a_hinge_for_zero_and_one_is_solved():
    hinge = losses.from_function(lambda p, y: np.maximum((1 - 2 * y) * p + 1 - y, 0))
    problem = Problem(X, np.arange(40) % 2, kernel=GAUSSIAN, loss=hinge, lam=1e-3)
    assert solve(problem).status == "optimal"


@pytest.mark.parametrize(
    "function",
    [
        lambda r: (r + 0.1) ** 2 - 0.2 * r - 0.01,
        lambda r: np.exp(r) - 1 - r,
        lambda r: np.sqrt(1e6 + r * r) - 1e3,
        lambda r: np.abs(r - 0.3) / 3 + r / 3 - 0.1,
    ],
)
def test_rounding_does_not_make_a_penalty_decrease(function):
    class Noisy(penalties.RadialPenalty):
        def value(self, r):
            return function(r)

    assert weigh(Noisy(), 1.0).value(2.0) == pytest.approx(function(2.0))


def changed(parent, **members):
    return type("Changed", (parent,), {"__module__": __name__, **members})


@pytest.mark.parametrize(
    "parent", [losses.NuInsensitive, losses.NuHinge, losses.OneClass, losses.EnclosingBall]
)
def test_a_nu_model_cannot_be_overridden(parent):
    with pytest.raises(InputError, match="overrides `value`"):
        make(changed(parent, value=lambda self, p, y: 5 * np.abs(p - y))())


def test_a_coefficient_penalty_cannot_be_overridden():
    with pytest.raises(InputError, match="defines `value`"):
        make(losses.Hinge(), penalty=changed(penalties.L1, value=lambda self, a: a**4)())


def test_a_subclass_that_changes_nothing_is_its_parent():
    @dataclass(frozen=True)
    class Tagged(losses.NuInsensitive):
        nu: float = 0.3
        tag: str = ""

    for child, parent in [
        (Tagged(), losses.NuInsensitive(0.3)),
        (changed(losses.HardMargin)(), losses.HardMargin()),
    ]:
        assert objective(solve(make(child))) == pytest.approx(objective(solve(make(parent))))
    ball = make(losses.Hinge(), penalty=changed(penalties.NormBall)(2.0), lam=None)
    assert objective(solve(ball)) == pytest.approx(
        objective(solve(ball.replace(penalty=penalties.NormBall(2.0))))
    )


def test_an_overridden_value_is_the_one_that_counts():
    forms = {
        "value": lambda self, p, y: 5 * (p - y) ** 2,
        "expression": lambda self, p, y: 5 * (p - y) ** 2,
    }
    optimum = objective(solve(make(5 * losses.Squared())))
    for loss in (
        changed(Sum, **forms)(((2.0, losses.Squared()),)),
        changed(CvxpyLoss, **forms)(lambda p, y: cp.abs(p - y)),
    ):
        assert objective(solve(make(loss))) == pytest.approx(optimum, rel=1e-5)
    soft_ball = changed(penalties.NormBall, value=lambda self, r: r * r)(2.0)
    soft_margin = changed(losses.HardMargin, value=losses.Hinge.value)()
    for loss, penalty in ((losses.Hinge(), soft_ball), (soft_margin, penalties.SquaredNorm())):
        with pytest.raises(InputError, match="needs the penalty's weight"):
            make(loss, penalty=penalty, lam=None)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (losses.Poisson(), 0),
        (2 * losses.Poisson() + losses.Poisson() + 1, 0),
        (losses.from_cvxpy(lambda p, y: cp.exp(p) - cp.multiply(y, p)), 0),
        (losses.from_cvxpy(lambda p, y: cp.logistic(-cp.multiply(y, p))), 1),
        (losses.from_function(lambda p, y: np.log(1 + np.exp(p)) - y * p), 0),
        (losses.from_function(lambda p, y: np.exp(y - p) + 3), 1),
        (losses.from_function(lambda p, y: np.logaddexp(0, p) - y * p), 1),
    ],
)
def test_an_intercept_that_runs_away_is_named(loss, y):
    arguments = {"kernel": GAUSSIAN, "loss": loss, "C": 1}
    with pytest.raises(InputError, match="intercept"):
        Problem(X, np.full(40, float(y)), **arguments)
    assert solve(Problem(X, np.full(40, y), fit_intercept=False, **arguments)).status == "optimal"


def test_counts_of_no_weight_do_not_hold_the_intercept():
    first = np.arange(40) == 0
    with pytest.raises(InputError, match="intercept"):
        Problem(
            X, 1.0 * first, kernel=GAUSSIAN, loss=losses.Poisson(), C=1, sample_weight=1 - first
        )


@pytest.mark.parametrize("power", [1, 2, 4])
def test_a_one_sided_loss_that_meets_its_floor_is_taken(power):
    loss = losses.from_function(lambda p, y: np.maximum(p - y, 0) ** power)
    assert make(loss)._form.loss.floor.max() == 0


@pytest.mark.parametrize(
    "loss",
    [
        losses.from_function(lambda p, y: 1 - y * p),
        losses.from_cvxpy(lambda p, y: 1 - cp.multiply(y, p)),
    ],
)
def test_an_affine_loss_is_solved_under_a_stated_assumption(loss):
    found = solve(Problem(X, Y, kernel=GAUSSIAN, loss=loss, lam=1, fit_intercept=False))
    assert objective(found) == pytest.approx(1 - Y @ GAUSSIAN(X) @ Y / (4 * 40**2))
    assert "affine" in found.certificate.assumptions[-1]


@pytest.mark.parametrize("constant", [0, 1])
def test_rows_on_which_a_loss_is_constant_do_no_harm(constant):
    used = np.arange(40) % 2
    plain = make(losses.Squared(), sample_weight=used, lam=0.02)
    for loss in (
        losses.from_function(lambda p, y: y[:, 1] * (p - y[:, 0]) ** 2 + constant),
        losses.from_cvxpy(lambda p, y: cp.multiply(y[:, 1], (p - y[:, 0]) ** 2) + constant),
    ):
        found = solve(Problem(X, np.c_[Y, used], kernel=GAUSSIAN, loss=loss, lam=0.01))
        assert objective(found) - constant == pytest.approx(objective(solve(plain)) / 2, rel=1e-5)


def test_a_restriction_that_binds_reaches_the_certificate():
    found = solve(make(losses.from_cvxpy(lambda p, y: (y - p) ** 3)))
    assert "cp.abs(x) ** 3" in found.certificate.assumptions[0]


def test_the_best_model_short_of_an_overflow_is_not_certified():
    exact = Problem(X, np.r_[2000, Y[1:]], kernel=GAUSSIAN, loss=losses.LogCosh(), C=1)
    naive = exact.replace(loss=losses.from_function(lambda p, y: np.log(np.cosh(p - y))))
    # The barrier keeps every residual short of the overflow.
    walled = losses.from_cvxpy(lambda p, y: cp.abs(y - p) + 100 * cp.pos(cp.abs(y - p) - 710))
    found = solve(exact.replace(loss=walled), backend="primal")
    certificate = certify(naive, found.coef, found.intercept, found.dual)
    assert certificate.lower_bound <= objective(solve(exact)) < certificate.upper_bound / 2
    assert "overflow" in certificate.assumptions[-1]
