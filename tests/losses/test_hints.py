"""A user's loss that declares pieces or derivatives: solvers use them, and no proof does."""

import runpy
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit

from kernelopt import Problem, kernels, losses, solve
from kernelopt.losses.binding import bind
from kernelopt.losses.hinted import HintedLoss
from kernelopt.testing import check_loss

pytestmark = pytest.mark.filterwarnings("error:The hints")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 2))
TARGETS = np.sin(2 * X[:, 0]) + X[:, 1] + 0.4 * RANDOM.normal(size=60)
LABELS = np.sign(TARGETS)
KERNEL, LAM = kernels.Gaussian(1.0), 0.01
FIFTH = np.arange(60) == 5


def problem(loss, y=None):
    if y is None:
        y = LABELS if loss.task == "classification" else TARGETS
    return Problem(X, y, kernel=KERNEL, loss=loss, lam=LAM)


def optimum(expression):
    values, vectors = np.linalg.eigh(np.exp(-((X[:, None] - X) ** 2).sum(axis=2)))
    w, b = cp.Variable(60), cp.Variable()
    p = vectors * np.sqrt(np.maximum(values, 0)) @ w + b
    objective = cp.sum(expression(p)) / 60 + LAM * cp.sum_squares(w)
    return cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")


def assert_brackets(solution, best):
    assert solution.certificate.lower_bound <= best + 1e-7
    assert solution.certificate.upper_bound >= best - 1e-7


@dataclass(frozen=True)
class Hinge(losses.Loss):
    margin: object = 1.0
    slope: object = 1.0
    task = "classification"

    def value(self, p, y):
        return np.maximum(1 - y * p, 0)

    def __pieces__(self, y):
        slopes = self.slope * np.minimum(-y, 0), self.slope * np.maximum(-y, 0)
        return losses.piecewise(flat=(self.margin * y, self.margin * y), slopes=slopes)


@dataclass(frozen=True)
class Logistic(losses.Loss):
    spoil: object = None
    task = "classification"

    def value(self, p, y):
        return np.logaddexp(0, -y * p)

    def __derivatives__(self, p, y):
        q = expit(-y * p)
        return self.spoil(p, -y * q, q * (1 - q)) if self.spoil else (-y * q, q * (1 - q))


class Constraint(Hinge):
    def __pieces__(self, y):
        return losses.piecewise(flat=(np.where(y > 0, 1, -np.inf), np.where(y > 0, np.inf, -1)))


class Kinked(Hinge):
    __pieces__ = losses.Loss.__pieces__

    def __derivatives__(self, p, y):
        return -y * (y * p < 1), 0


class Lopsided(losses.Loss):
    """Linear below the first column of y, and quadratic above the second, plus 3."""

    def value(self, p, y):
        return np.maximum(y[:, 0] - p, 0) / 2 + np.maximum(p - y[:, 1], 0) ** 2 + 3

    def __pieces__(self, y):
        return losses.piecewise(flat=y.T, slopes=(-0.5, np.inf), curvatures=(np.inf, 2))


def copy_of(loss):
    """A class of the user's that inherits everything, and so is not trusted."""
    return type("Copy", (type(loss),), {})(**vars(loss))


@pytest.mark.parametrize("name", ["Hinge", "Logistic"])
def test_the_example_is_solved_as_its_twin_is(name, checkout):
    mine = runpy.run_path(str(checkout / "examples" / "fast_losses.py"))[f"My{name}"]()
    found, twin = (solve(problem(loss), tol=1e-10) for loss in (mine, getattr(losses, name)()))
    assert found.status == "optimal"
    assert found.backend == twin.backend
    np.testing.assert_array_equal(found.support, twin.support)
    np.testing.assert_allclose(found.coef, twin.coef, atol=1e-7)
    assert "as tested on samples" in found.certificate.assumptions[0]
    assert "fast form" in check_loss(mine, max_examples=10).checked


@pytest.mark.parametrize(
    "loss",
    [losses.SquaredHinge(), losses.SmoothedHinge(0.3), losses.EpsilonInsensitive(0.3),
     losses.Pinball(0.9), losses.Huber(0.5), losses.Expectile(0.2), losses.Squared()],
    ids=str,
)  # fmt: skip
def test_smo_takes_inherited_pieces_and_keeps_the_zeros(loss):
    found, twin = (
        solve(problem(3 * each), backend="smo", tol=1e-10) for each in (copy_of(loss), loss)
    )
    assert found.status == "optimal"
    np.testing.assert_array_equal(found.support, twin.support)
    np.testing.assert_allclose(found.coef, twin.coef, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_dual_variables_at_their_proved_bounds_still_cancel(seed):
    """With no free support vector, any remainder would land on a row that should have none."""
    y, tube = 3 * np.random.default_rng(seed).normal(size=60), losses.EpsilonInsensitive(2)
    found, twin = (
        solve(problem(loss, y).replace(lam=10), tol=1e-10) for loss in (copy_of(tube), tube)
    )
    np.testing.assert_array_equal(found.support, twin.support)


@pytest.mark.parametrize("backend", ["smo", "newton"])
def test_pieces_that_no_built_in_loss_has(backend):
    low, high = TARGETS - 0.2, np.where(np.arange(60) % 4, TARGETS + 0.1, np.inf)
    solution = solve(problem(Lopsided(), np.c_[low, high]), backend=backend)
    assert solution.status == "optimal"
    high = np.minimum(high, 100)
    best = optimum(lambda p: cp.pos(low - p) / 2 + cp.square(cp.pos(p - high)) + 3)
    assert_brackets(solution, best)


@pytest.mark.parametrize(
    ("loss", "pieces", "smooth"),
    [
        (losses.Pinball(0.9) + 2 * losses.Absolute(), True, False),
        (losses.Expectile(0.9) + losses.Squared() + 1, True, True),
        (losses.Huber(0.5) + 0.3 * losses.Huber(0.5), True, True),
        (losses.Huber(0.5) + losses.Squared(), False, True),
        (losses.Logistic() + 2 * losses.SquaredHinge(), False, True),
        (losses.Absolute() + losses.EpsilonInsensitive(0.2), False, False),
        (losses.Absolute() + losses.Squared(), False, False),
    ],
    ids=str,
)
def test_a_sum_passes_on_what_it_can(loss, pieces, smooth):
    y = LABELS if loss.task == "classification" else TARGETS
    bound = bind(loss, y)
    assert (bound.pieces is not None, bound.smooth) == (pieces, smooth)
    solution = solve(problem(loss), backend="smo" if pieces else "newton")
    assert solution.status == "optimal"
    assert_brackets(solution, optimum(lambda p: loss.expression(p, y)))


WRONG = {
    "steep": Hinge(slope=2.0),
    "shallow": Hinge(slope=0.999),
    "shifted": Hinge(margin=1.01),
    "on one row": Hinge(slope=np.where(FIFTH, 0.5, 1)),
    "NaN": Hinge(margin=np.where(FIFTH, np.nan, 1)),
    "constraint": Constraint(),
    "kink": Kinked(),
    "sign": Logistic(lambda p, slope, curvature: (-slope, curvature)),
    "curvature": Logistic(lambda p, slope, curvature: (slope, 2 * curvature)),
    "NaN slope": Logistic(lambda p, slope, curvature: (np.where(p > 1, np.nan, slope), curvature)),
    "raises": Logistic(lambda p, slope, curvature: 1 / 0),
}


def true_optimum(loss):
    function = (lambda m: cp.pos(1 - m)) if isinstance(loss, Hinge) else lambda m: cp.logistic(-m)
    return optimum(lambda p: function(cp.multiply(LABELS, p)))


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_hint_is_dropped_with_a_warning(name):
    with pytest.warns(UserWarning, match="do not match its `value`"):
        posed = problem(WRONG[name])
    solution = solve(posed)
    assert solution.status == "optimal"
    assert_brackets(solution, true_optimum(WRONG[name]))


@pytest.mark.parametrize("name", ["steep", "shifted", "kink", "sign", "curvature", "raises"])
def test_check_loss_reports_a_wrong_hint(name):
    with pytest.raises(AssertionError, match="do not match its `value`"):
        check_loss(WRONG[name], max_examples=10)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("name", ["steep", "shifted", "on one row", "sign", "NaN slope"])
def test_a_wrong_hint_that_goes_unnoticed_moves_no_bound(name, monkeypatch):
    monkeypatch.setattr(HintedLoss, "fault", lambda self, sample: None)
    loss = WRONG[name]
    hinted, plain = (bind(each, LABELS) for each in (loss, losses.from_function(loss.value)))
    assert isinstance(hinted, HintedLoss)
    np.testing.assert_array_equal([hinted.low, hinted.high], [plain.low, plain.high])
    np.testing.assert_allclose(hinted.floor, plain.floor, atol=1e-14)
    solution, best = solve(problem(loss), time_limit=1), true_optimum(loss)
    assert_brackets(solution, best)
    if solution.status == "optimal":
        assert solution.certificate.primal_objective == pytest.approx(best, rel=2e-6)


def test_a_hint_is_not_inherited_past_a_new_value():
    class Rewritten(losses.Hinge):
        def value(self, p, y):
            return np.maximum(1 - y * p, 0) * 1.0

    assert not isinstance(bind(Rewritten(), LABELS), HintedLoss)


def test_a_subclass_cannot_move_a_hard_margin_by_a_hint():
    class Narrow(losses.HardMargin):
        def __pieces__(self, y):
            return super().__pieces__(y)._replace(target_up=y / 2, target_down=y / 2)

    y = np.sign(X[:, 0])
    solution = solve(problem(Narrow(), y))
    assert (y * solution.decision_function(X)).min() == pytest.approx(1, abs=1e-5)


def test_a_loss_whose_domain_ends_is_solved_from_its_values():
    class Rate(losses.Loss):
        def value(self, p, y):
            return p - y * np.log(p)

        def __derivatives__(self, p, y):
            return 1 - y / p, y / p**2

    y = np.exp(TARGETS)
    solution = solve(problem(Rate(), y))
    assert solution.status == "optimal"
    assert_brackets(solution, optimum(lambda p: p - cp.multiply(y, cp.log(p))))


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1e4, 1e9])
def test_right_hints_are_kept_at_any_scale(scale):
    family = losses.LogCosh(), losses.Huber(0.3), losses.EpsilonInsensitive(0.1), losses.Poisson()
    for loss in family:
        for y in (scale * np.abs(TARGETS), scale + np.abs(TARGETS)):
            assert isinstance(bind(copy_of(loss), y), HintedLoss)
