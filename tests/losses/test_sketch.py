"""What is learnt of a custom loss's shape, and the solvers that work from it."""

import cvxpy as cp
import numpy as np
import pytest
from cases import GAUSSIAN, data, objective

from kernelopt import Problem, losses, penalties, solve
from kernelopt.backends.smo import inner, polylines
from kernelopt.backends.smo.solver import SMO
from kernelopt.losses import by_values, sketch
from kernelopt.losses.binding import bind
from kernelopt.losses.by_values import ValueLoss

X, Y = data(120)
LABELS, POSITIVE = np.sign(Y), np.exp(Y / 2)
INTERVALS = np.c_[Y - np.linspace(0, 0.5, 120), np.where(Y > 1, np.inf, Y + 0.1)]


def pos(x):
    return np.maximum(x, 0)


def two_kinks(p, y):
    return np.maximum(pos(1 - y * p), 1 - 3 * y * p)


def three_kinks(p, y):
    return 0.3 * np.abs(p - y) + pos(np.abs(p - y) - 0.4)


def linex(p, y):
    return np.exp(y - p) - (y - p) - 1


def posed(function, y, **options):
    loss = losses.from_function(function, task="classification" if y is LABELS else "regression")
    return Problem(X, y, kernel=GAUSSIAN, loss=loss, **{"lam": 1e-3} | options)


def copied(loss):
    """The built-in loss, and one that has only its values."""
    y = LABELS if loss.task == "classification" else Y
    return bind(loss, y), bind(losses.from_function(loss.value, task=loss.task), y)


@pytest.mark.parametrize(
    "loss",
    [losses.Hinge(), losses.SquaredHinge(), losses.SmoothedHinge(0.3), losses.Pinball(0.9),
     losses.EpsilonInsensitive(0.3), losses.SquaredEpsilonInsensitive(0.3), losses.Huber(0.7)],
    ids=str,
)  # fmt: skip
def test_pieces_are_found_exactly_from_a_few_nodes(loss, monkeypatch):
    monkeypatch.setattr(sketch, "_BATCH", 50)
    exact, learnt = copied(loss)
    assert learnt.sketch.size <= 9 * len(np.unique(learnt.like))
    C, terms = np.linspace(1, 3, 120), np.arange(120)
    lines = polylines.from_sketch(learnt.sketch, C)
    v = np.clip(np.random.default_rng(0).normal(size=120), learnt.low, learnt.high)
    found = [inner.psi_fall(lines, terms[[t]], (C * v)[[t]], np.zeros(1)) for t in terms]
    np.testing.assert_allclose(found, C * exact.pieces.phi(v), atol=1e-7)


def test_the_line_search_crosses_segments_to_the_best_step():
    """Two rows alone have one pair, so a single step must solve their dual."""
    loss = bind(losses.from_function(three_kinks), np.array([3.0, -3.0]))
    lines, alpha = polylines.from_sketch(loss.sketch, np.full(2, 5.0)), np.zeros(2)
    state = lines, np.arange(2), alpha, np.zeros(2), np.array([0, 2])
    inner.solve_block(np.eye(2), *state, (6.0, 1.0, 1.0), 1e-9, 1, np.zeros((4, 2)))
    np.testing.assert_allclose(alpha, [2.6, -2.6], rtol=1e-9)  # the kink at y - 0.4, as f = alpha


def test_refining_spends_nodes_only_at_the_predictions():
    loss = bind(losses.from_function(lambda p, y: np.cosh(p - y)), Y)
    p = Y + np.linspace(-2, 2, 120)
    finer = loss.sketch.refined(loss.rows, p, np.ones(120), 120 * 1e-9)
    assert loss.sketch.size < finer.size < 25 * 120
    row, points, slopes = finer.corners()
    v = np.array([np.interp(p[t], points[row == t], slopes[row == t]) for t in loss.rows])
    gaps = np.cosh(p - Y) + v * p + (v * np.arcsinh(v) - np.hypot(1, v) - v * Y)
    assert 0 < gaps.mean() < 1e-9


SHAPES = {
    "two kinks": (two_kinks, LABELS, {}),
    "hinge^1.5": (lambda p, y: pos(1 - y * p) ** 1.5, LABELS, {}),
    "hinge + logistic": (lambda p, y: pos(1 - y * p) + np.logaddexp(0, -y * p), LABELS, {}),
    "censored": (lambda p, y: pos(y[:, 0] - p) + pos(p - y[:, 1]) ** 2, INTERVALS, {}),
    "steep": (lambda p, y: linex(p, y) + np.abs(p - y), 4 * Y, {}),
    "domain": (lambda p, y: p - y * np.log(p), POSITIVE, {}),
    "no floor": (lambda p, y: np.where(y > 1, -0.1 * p, np.abs(p - y)), Y, {}),
    "far out": (lambda p, y: -np.log(p), Y, {"fit_intercept": False, "lam": 1e-5}),
    "tiny": (lambda p, y: 1e-9 * two_kinks(100 * p, y), LABELS, {"lam": 1e-8}),
    "huge": (lambda p, y: 1e6 * three_kinks(p / 1e6, y / 1e6), 1e6 * Y, {"lam": 1e-9}),
    "weights": (three_kinks, Y, {"sample_weight": np.geomspace(1e-3, 1e3, 120)}),
    "covariates": (three_kinks, Y, {"covariates": X[:, :1]}),
    "norm": (two_kinks, LABELS, {"penalty": penalties.Norm(), "lam": 0.02}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_smo_on_a_sketch_agrees_with_newton_on_the_values(name):
    function, y, options = SHAPES[name]
    problem = posed(function, y, **options)
    fast, slow = (solve(problem, backend=backend) for backend in ("smo", "newton"))
    assert fast.status == slow.status == "optimal"
    assert objective(fast) == pytest.approx(objective(slow), rel=3e-6)


def test_a_kinked_loss_takes_the_steps_and_the_zeros_of_its_twin(monkeypatch):
    solvers, advance = [], SMO.advance
    monkeypatch.setattr(
        SMO, "advance", lambda self, tol: solvers.append(self) or advance(self, tol)
    )
    tube = losses.EpsilonInsensitive(0.3)
    own = solve(posed(tube.value, Y), tol=1e-9)
    twin = solve(posed(tube.value, Y).replace(loss=tube), tol=1e-9)
    np.testing.assert_array_equal(own.support, twin.support)
    assert own.backend == "smo"
    assert solvers[0].steps < 1.5 * solvers[-1].steps


def test_a_solve_does_not_depend_on_the_solves_before_it():
    problem = posed(*SHAPES["steep"][:2])
    first, second = solve(problem), solve(problem)
    np.testing.assert_array_equal(first.coef, second.coef)


def test_smo_soon_gives_way_at_an_edge_of_the_domain(monkeypatch):
    sweeps, sweep = [], SMO._sweep
    monkeypatch.setattr(SMO, "_sweep", lambda *given: sweeps.append(1) or sweep(*given))
    solution = solve(posed(lambda p, y: np.where(p < 1, (p - y) ** 2, np.inf), Y), tol=1e-4)
    assert (solution.status, solution.backend) == ("optimal", "newton")
    assert len(sweeps) < 25


@pytest.mark.parametrize(
    ("function", "y", "smooth", "straightens"),
    [
        (linex, Y, True, False),
        (lambda p, y: np.log(1 + np.exp(-y * p)), LABELS, True, False),
        (lambda p, y: 1e-12 * (p - y) ** 4, 1e5 * Y, True, False),
        (losses.Huber(0.5).value, Y, True, True),
        (*SHAPES["hinge^1.5"][:2], True, True),
        *(
            (*SHAPES[name][:2], False, None)
            for name in ("two kinks", "censored", "steep", "domain")
        ),
        (lambda p, y: 0.1 * pos(1 - y * p) + np.logaddexp(0, -y * p), LABELS, False, None),
    ],
)
def test_smoothness_is_recognised(function, y, smooth, straightens):
    loss = posed(function, y)._form.loss
    assert loss.smooth == smooth
    assert not smooth or loss.straightens == straightens


def test_a_smooth_loss_takes_few_evaluations():
    evaluated = []
    problem = posed(lambda p, y: evaluated.append(len(p)) or linex(p, y), Y)
    evaluated.clear()
    assert solve(problem).status == "optimal"
    quick = sum(evaluated)
    evaluated.clear()
    problem._form.loss.smooth = False
    assert solve(problem, backend="newton").status == "optimal"
    assert quick < sum(evaluated) / 2


@pytest.mark.parametrize("penalty", [penalties.SquaredNorm(), penalties.L1()], ids=str)
def test_a_loss_that_only_seemed_smooth_is_still_solved(penalty, monkeypatch):
    def few():
        return posed(three_kinks, Y, penalty=penalty, lam=0.01).replace(X=X[:25], y=Y[:25])

    right = solve(few())
    monkeypatch.setattr(by_values, "smoothness", lambda loss: (True, False))
    misled = solve(few(), backend="newton")
    assert misled.status == "optimal"
    assert objective(misled) == pytest.approx(objective(right), rel=2e-6)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_a_wrong_sketch_moves_no_bound(monkeypatch):
    best = objective(solve(posed(three_kinks, Y)))
    other = bind(losses.from_function(lambda p, y: three_kinks(p, 1.2 * y)), Y).sketch
    monkeypatch.setattr(ValueLoss, "sketch", other)
    wrong = solve(posed(three_kinks, Y), backend="smo")
    assert wrong.status == "stalled"
    assert wrong.certificate.lower_bound < best < wrong.certificate.upper_bound
    assert objective(solve(posed(three_kinks, Y))) == pytest.approx(best, rel=2e-6)


def test_rows_are_alike_only_if_all_their_data_is():
    weights, y = np.array([1.0, 1, 2, 1, 2, 1]), np.array([0.0, 0, 0, 1, 0, -0.0])
    weighted = losses.from_cvxpy(lambda p, y: cp.multiply(weights[: len(y)], cp.abs(p - y)))
    loss = bind(weighted, y)
    np.testing.assert_array_equal(loss.like, [0, 0, 2, 3, 2, 5])
    np.testing.assert_allclose(loss.high, weights)
    columns = losses.from_function(lambda p, y: y[:, 1] * np.abs(p - y[:, 0]))
    np.testing.assert_array_equal(bind(columns, np.c_[y, weights]).like, loss.like)
