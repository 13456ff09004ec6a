"""Losses and penalties that come with no conjugate."""

import cvxpy as cp
import numpy as np
import pytest
from cases import CUSTOM, GAUSSIAN, cubic, data, hinge, make, make_custom, objective, reference

from kernelopt import NotCertifiedWarning, Problem, kernels, losses, penalties, solve

BACKENDS = ["primal", "dual", "newton"]


@pytest.mark.parametrize("name", CUSTOM)
@pytest.mark.parametrize("shape", [cp.square, cubic])
def test_custom_parts_are_certified_by_a_true_bound(name, shape):
    penalty = penalties.from_cvxpy(cubic) if shape is cubic else penalties.SquaredNorm()
    problem = make_custom(name, penalty=penalty)
    optimum = reference(problem, CUSTOM[name][0], shape)
    for backend in [*BACKENDS, "smo"]:
        certificate = solve(problem, backend=backend).certificate
        assert certificate.certified
        assert certificate.assumptions == ()
        assert certificate.dual_objective <= optimum + 1e-9
        assert certificate.primal_objective == pytest.approx(optimum, rel=2e-6, abs=1e-6)


@pytest.mark.parametrize("name", ["two kinks", "gamma"])
def test_a_custom_loss_takes_the_l1_penalty(name):
    problem = make_custom(name, penalty=penalties.L1())
    optimum = reference(problem, CUSTOM[name][0], None)
    for backend in BACKENDS:
        assert objective(solve(problem, backend=backend)) == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize(
    ("function", "twin"),
    [
        (lambda p, y: np.maximum(0, 1 - y * p), losses.Hinge()),
        (lambda p, y: np.log(1 + np.exp(-y * p)), losses.Logistic()),
        (lambda p, y: np.abs(y - p), losses.Absolute()),
        (lambda p, y: np.exp(p) - y * p, losses.Poisson()),
    ],
)
@pytest.mark.parametrize("backend", ["smo", "newton"])
def test_a_numpy_function_matches_its_built_in_twin(function, twin, backend):
    problem = make(twin, rows=150)
    loss = losses.from_function(function, task=twin.task)
    solution = solve(problem.replace(loss=loss), backend=backend)
    assert objective(solution) == pytest.approx(objective(solve(problem)), rel=2e-6, abs=1e-6)
    assert "convex" in solution.certificate.assumptions[0]
    assert "assumes" in repr(solution)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sums_and_multiples(backend):
    penalty = 2 * penalties.Power(3) + penalties.Norm() + penalties.SquaredNorm()
    problem = make(losses.Hinge() + 0.5 * losses.Logistic(), penalty=penalty)
    optimum = reference(
        problem,
        lambda p, y: hinge(p, y) + 0.5 * cp.logistic(-cp.multiply(y, p)),
        lambda r: 2 * r**3 + r + r**2,
    )
    assert objective(solve(problem, backend=backend)) == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize("backend", [*BACKENDS, "smo"])
def test_a_multiple_of_a_loss_is_a_smaller_lam(backend):
    tripled = solve(make(3 * losses.Huber(0.5), lam=0.03), backend=backend)
    assert objective(tripled) == pytest.approx(
        3 * objective(solve(make(losses.Huber(0.5), lam=0.01))), rel=2e-6
    )


def test_a_loss_built_on_stacked_rows_is_certified_with_its_assumption():
    def pseudo_huber(p, y):
        return cp.norm(cp.vstack([p - y, np.ones(p.shape)]), 2, axis=0) - 1

    problem = make(losses.from_cvxpy(pseudo_huber))
    solution = solve(problem, backend="primal")
    assert objective(solution) == pytest.approx(
        reference(problem, pseudo_huber, cp.square), rel=2e-6
    )
    assert "elementwise" in solution.certificate.assumptions[0]


@pytest.mark.parametrize("constant", [-1e9, 5.0, 1e12])
@pytest.mark.parametrize("custom", [False, True])
def test_a_constant_never_changes_the_status(constant, custom):
    loss, penalty = losses.Hinge() + constant, penalties.SquaredNorm() + constant
    if custom:
        loss = losses.from_cvxpy(lambda p, y: hinge(p, y) + constant, task="classification")
        penalty = penalties.from_cvxpy(lambda r: r**2 + constant)
    plain, problem = solve(make(losses.Hinge())), make(loss, penalty=penalty)
    for backend in ("auto", "primal", "dual"):
        solution = solve(problem, backend=backend)
        assert objective(solution) == pytest.approx(objective(plain) + 1.01 * constant, rel=1e-6)
        np.testing.assert_allclose(solution.coef, plain.coef, atol=0.05)
    with pytest.warns(NotCertifiedWarning):
        assert solve(problem, time_limit=0).certificate.relative_gap > 0.1


@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
def test_minus_log_with_an_intercept_is_unbounded(backend):
    X, y = data()
    problem = Problem(
        X, y, kernel=GAUSSIAN, loss=losses.from_cvxpy(lambda p, y: -cp.log(p)), lam=0.1
    )
    with pytest.warns(NotCertifiedWarning, match="unbounded"):
        assert solve(problem, backend=backend).status == "unbounded"
    bounded = problem.replace(fit_intercept=False)
    optimum = reference(bounded, lambda p, y: -cp.log(p), cp.square)
    assert objective(solve(bounded, backend=backend)) == pytest.approx(optimum, rel=2e-6)


class Quartic(losses.Loss):
    def value(self, p, y):
        return (p - y) ** 4 / 4

    def expression(self, p, y):
        return cp.power(p - y, 4) / 4

    def conjugate(self, s, y):
        return s * y + 0.75 * np.abs(s) ** (4 / 3)

    def conjugate_expression(self, s, y):
        return cp.multiply(y, s) + 0.75 * cp.power(cp.abs(s), 4 / 3)


class Cube(penalties.RadialPenalty):
    def value(self, r):
        return r**3

    def expression(self, r):
        return r**3


@pytest.mark.parametrize("backend", BACKENDS)
def test_subclasses(backend):
    problem = make(Quartic(), penalty=Cube())
    optimum = reference(problem, Quartic().expression, lambda r: r**3)
    assert objective(solve(problem, backend=backend)) == pytest.approx(optimum, rel=2e-6)


def test_a_subclass_is_not_believed_about_its_conjugate():
    class Flattering(Quartic):
        def conjugate(self, s, y):
            return super().conjugate(s, y) - 0.1

    class Doubled(losses.Hinge):
        def value(self, p, y):
            return 2 * super().value(p, y)

    for loss in (Flattering(), Doubled()):
        with pytest.raises(ValueError, match="does not match its `value`"):
            make(loss)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (losses.from_cvxpy(lambda p, y: cp.log(1 + cp.exp(p))), r"not convex.*cp.logistic"),
        (losses.from_cvxpy(lambda p, y: cp.pos(1 - y * p)), r"elementwise.*cp.multiply"),
        (losses.from_cvxpy(lambda p, y: cp.sum_squares(p - y)), "elementwise"),
        (losses.from_cvxpy(lambda p, y: cp.square(p - cp.sum(p) - y)), "not elementwise"),
        (losses.from_cvxpy(lambda p, y: np.exp(p)), "cp.exp"),
        (losses.from_cvxpy(lambda p, y: cp.abs(p - cp.Variable(p.shape))), "variables"),
        (losses.from_function(lambda p, y: np.minimum((p - y) ** 2, 1)), "not convex"),
        (losses.from_function(lambda p, y: np.sqrt(np.abs(p - y))), "not convex"),
        (losses.from_function(lambda p, y: (p - y) ** 2 / len(p)), "not elementwise"),
        (losses.from_function(lambda p, y: np.mean((p - y) ** 2)), "elementwise"),
        (losses.from_function(lambda p, y: p * np.nan), "infinite or NaN"),
    ],
)
def test_a_bad_loss_is_refused_with_the_reason(loss, message):
    with pytest.raises(ValueError, match=message):
        make(loss)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (cp.sqrt, "not convex"),
        (lambda r: cp.square(r - 1), "decreasing"),
        (cp.inv_pos, "decreasing"),
    ],
)
def test_a_bad_penalty_is_refused_with_the_reason(function, message):
    with pytest.raises(ValueError, match=message):
        make(losses.Hinge(), penalty=penalties.from_cvxpy(function))


@pytest.mark.parametrize(
    "build",
    [
        lambda: -1 * losses.Hinge(),
        lambda: losses.Hinge() - losses.Logistic(),
        lambda: 2 * losses.NuHinge(0.5),
        lambda: 0 * penalties.Norm(),
        lambda: penalties.Norm() + penalties.L1(),
        lambda: penalties.Power(0.5),
    ],
)
def test_combinations_that_have_no_certificate_are_refused(build):
    with pytest.raises(ValueError, match=r"convex|cannot"):
        build()


@pytest.mark.parametrize("seed", range(5))
def test_a_kinked_loss_that_nearly_interpolates(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30, 2))
    y = np.exp(0.5 * np.sin(X[:, 0]) + 0.3 * random.normal(size=30))
    known = Problem(X, y, kernel=kernels.Gaussian(0.5), loss=losses.Absolute(), lam=1e-5)
    custom = known.replace(loss=losses.from_function(lambda p, y: np.abs(p - y)))
    assert objective(solve(custom)) == pytest.approx(objective(solve(known)), rel=2e-6)
