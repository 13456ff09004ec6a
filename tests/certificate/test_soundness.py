"""No candidate, however wrong, may get a false bound or a false certificate."""

import cvxpy as cp
import numpy as np
import pytest
from cases import CUSTOM, GAUSSIAN, cubic, data, hinge, make, make_custom, objective, reference
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelopt import (
    KerneloptError,
    NotPSDError,
    Problem,
    certify,
    kernels,
    losses,
    penalties,
    solve,
)

BUILT_IN = [
    (losses.Hinge(), hinge),
    (losses.Logistic(), lambda p, y: cp.logistic(-cp.multiply(y, p))),
    (losses.Pinball(0.3), lambda p, y: cp.maximum(0.3 * (y - p), 0.7 * (p - y))),
    (losses.Huber(0.5), lambda p, y: cp.huber(y - p, 0.5) / 2),
    (losses.Poisson(), lambda p, y: cp.exp(p) - cp.multiply(y, p)),
]
SHAPES = [
    (penalties.SquaredNorm(), cp.square),
    (penalties.Norm(), lambda r: r),
    (penalties.NormBall(2), lambda r: cp.transforms.indicator([r <= 2])),
    (penalties.L1(), None),
]


def assert_sound(problem, optimum, count):
    """Perturbs the solution by every magnitude, the dual point in ways that flatter it."""
    solution, random = solve(problem), np.random.default_rng(0)
    size, rounding, closest = len(solution.coef), 2e-9 * (1 + abs(optimum)), np.inf
    for _ in range(count):
        shake = 10 ** random.uniform(-9, 1)
        coef = solution.coef + shake * random.normal(size=size) * random.integers(2)
        dual = (
            solution.dual * (1 + shake * random.normal())
            + shake * (random.normal(size=size) + random.normal()) / size
        )
        offsets = np.abs(solution.offsets + shake * random.normal())
        intercept = (solution.intercept + shake * random.normal()) * problem.fit_intercept
        certificate = certify(problem, coef, intercept, dual, offsets=offsets)
        assert certificate.dual_objective <= optimum + rounding
        assert certificate.primal_objective >= optimum - rounding
        closest = min(closest, optimum - certificate.dual_objective)
    assert closest < 1e-5  # the bounds were tight enough to test something


@pytest.mark.parametrize(("loss", "formula"), BUILT_IN, ids=[str(each[0]) for each in BUILT_IN])
@pytest.mark.parametrize(("penalty", "shape"), SHAPES, ids=[str(each[0]) for each in SHAPES])
def test_weak_duality_for_built_in_parts(loss, formula, penalty, shape):
    weights = np.random.default_rng(0).uniform(0.1, 3, 25)
    problem = make(loss, rows=25, penalty=penalty, sample_weight=weights)
    assert_sound(problem, reference(problem, formula, shape), 100)


@pytest.mark.parametrize("name", CUSTOM)
@pytest.mark.parametrize("shape", [cp.square, cubic])
def test_weak_duality_for_custom_parts(name, shape):
    problem = make_custom(name, rows=25, penalty=penalties.from_cvxpy(shape))
    assert_sound(problem, reference(problem, CUSTOM[name][0], shape), 40)


@pytest.mark.parametrize(("penalty", "shape"), SHAPES[:2], ids=["ridge", "norm"])
def test_weak_duality_with_a_free_tube(penalty, shape):
    problem, width = (
        make(losses.NuInsensitive(0.4), rows=25, penalty=penalty),
        cp.Variable(nonneg=True),
    )
    optimum = reference(problem, lambda p, y: cp.pos(cp.abs(y - p) - width) + 0.4 * width, shape)
    assert_sound(problem, optimum, 100)


def by_hand(problem, coef, intercept):
    K = problem.kernel(problem.X)
    return (
        problem.loss.value(K @ coef + intercept, problem.y).mean() + problem.lam * coef @ K @ coef
    )


@settings(max_examples=30)
@given(
    st.integers(0, 10**6),
    st.sampled_from([losses.Hinge(), losses.Logistic(), losses.Squared()]),
    st.booleans(),
)
def test_a_point_ten_tolerances_worse_is_not_certified(seed, loss, with_dual):
    problem = make(loss, seed=seed)
    solution, direction = solve(problem), np.random.default_rng(seed).normal(size=40)
    step = 1e-8
    while by_hand(problem, solution.coef + step * direction, solution.intercept) < objective(
        solution
    ) * (1 + 1e-5):
        step *= 1.5
    coef = solution.coef + step * direction
    certificate = certify(problem, coef, solution.intercept, solution.dual if with_dual else None)
    assert not certificate.certified
    assert certificate.primal_objective == pytest.approx(
        by_hand(problem, coef, solution.intercept), rel=1e-12
    )
    assert certificate.kkt.stationarity + certificate.kkt.complementarity == pytest.approx(
        certificate.gap
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": kernels.Linear()},
        {"penalty": penalties.NormBall(2)},
        {"penalty": penalties.L1()},
    ],
)
@pytest.mark.parametrize(
    "loss", [losses.Hinge(), losses.Logistic(), losses.NuInsensitive(0.5)], ids=str
)
def test_an_optimum_is_certified_with_no_dual_point_given(loss, options):
    problem = make(loss, **options)
    solution = solve(problem, tol=1e-8)
    assert certify(problem, solution.coef, solution.intercept).certified


def test_the_distance_bound_holds_and_the_worst_row_is_named():
    problem = make(losses.Squared(), fit_intercept=False)
    K = GAUSSIAN(problem.X)
    exact = np.linalg.solve(K + 0.4 * np.eye(40), problem.y)
    coef = exact + 0.1 * (np.arange(40) == 7)
    certificate = certify(problem, coef, dual=2 * problem.lam * coef)
    assert 0.1 <= certificate.distance_bound < 1
    assert certificate.worst_rows(3)[0] == 7
    assert "largest row gaps     7 (" in repr(certificate)
    assert "NOT certified" in repr(certificate)


def test_broken_constraints_are_reported():
    ball = make(losses.Hinge(), penalty=penalties.NormBall(1))
    outside = certify(ball, 2 * solve(ball).coef, dual=np.full(40, 9.0))
    assert (outside.certified, outside.primal_objective) == (False, np.inf)
    assert outside.kkt.primal_feasibility == pytest.approx(1, rel=1e-5)
    assert outside.kkt.dual_feasibility > 300
    hard = make(losses.HardMargin())
    solution = solve(hard)
    assert certify(
        hard, 0.9 * solution.coef, 0.9 * solution.intercept
    ).kkt.primal_feasibility == pytest.approx(0.1)


def test_a_tiny_optimum_is_judged_relative_to_itself():
    problem = Problem([[0], [2]], [0, 1], kernel=kernels.Linear(), loss=losses.Hinge(), lam=1e-20)
    assert certify(problem, [-1, 1], -2).relative_gap == pytest.approx(0.75)
    assert not certify(problem, [-1, 1], -2).certified


def test_rounding_that_could_hide_a_gap_blocks_the_certificate():
    # Coefficients of 1e12 that cancel: float64 cannot evaluate this model to six digits.
    X = np.array([[0.0], [0.0], [1.0], [3.0]])
    problem = Problem(X, [0, 0, 1, 1], kernel=GAUSSIAN, loss=losses.Hinge(), C=10)
    solution = solve(problem, tol=1e-12)
    certificate = certify(
        problem, solution.coef + np.array([1e12, -1e12, 0, 0]), solution.intercept, solution.dual
    )
    assert not certificate.certified
    assert certificate.rounding > 1e-6 * objective(solution)


def test_a_negative_gap_is_an_error(monkeypatch):
    problem = make(losses.Squared())
    solution = solve(problem)
    monkeypatch.setattr(losses.Squared, "value", lambda self, p, y: (y - p) ** 2 / 2)
    with pytest.raises(KerneloptError, match="negative"):
        certify(problem, solution.coef, solution.intercept, solution.dual)


@pytest.mark.parametrize("backend", ["auto", "primal", "dual", "smo", "newton"])
def test_an_indefinite_matrix_is_refused_although_its_gap_is_zero(backend):
    K = np.array([[1.0, 2.0], [2.0, 1.0]])
    problem = Problem(K, [1, -1], kernel=kernels.Precomputed(), loss=losses.Hinge(), lam=0.5)
    for attempt in (
        lambda: solve(problem, backend=backend),
        lambda: certify(problem, [0.5, -0.5], 0, [0.5, -0.5]),
    ):
        with pytest.raises(NotPSDError) as caught:
            attempt()
        error = caught.value
        assert error.eigenvalue == pytest.approx(-1)
        assert error.vector @ K[np.ix_(error.points, error.points)] @ error.vector == pytest.approx(
            -1
        )


def test_precomputed_matrices():
    X, y = data()
    K, problem = GAUSSIAN(X), make(losses.Hinge())
    direct = solve(problem)
    assert direct.certificate.psd == "construction"
    for matrix in (K, K.astype(np.float32)):
        solution = solve(problem.replace(X=matrix, kernel=kernels.Precomputed()))
        assert solution.certificate.psd == "checked"
        np.testing.assert_allclose(
            solution.decision_function(K[:5]), direct.decision_function(X[:5]), atol=1e-2
        )
    with pytest.raises(ValueError, match="not symmetric"):
        solve(problem.replace(X=np.triu(K), kernel=kernels.Precomputed()))
    with pytest.raises(ValueError, match="square"):
        problem.replace(X=K[:, :5], kernel=kernels.Precomputed())
    with pytest.raises(NotPSDError):
        solve(Problem(X, y, kernel=kernels.Polynomial(2, coef0=-1), loss=losses.Squared(), C=1))


def test_rounding_never_makes_inseparable_classes_separable():
    """Huge coefficients that cancel leave f as noise, which must not excuse a broken margin."""
    X = np.array([[1.0], [1.0], [2.0]])
    for kernel in (kernels.Polynomial(2), kernels.Linear()):
        problem = Problem(X, [1, -1, 1], kernel=kernel, loss=losses.HardMargin())
        wild = np.array([1e17, -1e17, 0])
        certificate = certify(problem, wild, 0.0, wild)
        assert certificate.primal_objective == np.inf
        assert not certificate.certified


def test_wild_points_earn_no_slack():
    X, y = np.array([[1.0], [1.0], [2.0], [3.0]]), [1, -1, 1, -1]
    problem = Problem(X, y, kernel=GAUSSIAN, loss=losses.Squared(), lam=1e-3)
    assert not certify(problem, np.zeros(4), 0.0, np.array([1e30, -1e30, 0, 0])).certified
    # f is the constant 60, which the intercept takes away again.
    parts = {"loss": losses.Exponential(), "penalty": penalties.NormBall(100)}
    problem = Problem(X, y, kernel=kernels.Polynomial(0), **parts)
    assert not certify(problem, np.full(4, 15.0), -57.0, np.zeros(4)).certified
