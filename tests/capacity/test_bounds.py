import math

import numpy as np
import pytest
from sklearn.datasets import make_moons

from kernelopt import (
    NotCertifiedWarning,
    Problem,
    capacity,
    kernels,
    losses,
    penalties,
    solve,
    tuning,
)

BOUNDS = (
    capacity.vc_bound,
    capacity.rademacher_bound,
    capacity.support_vector_bound,
    capacity.radius_margin_bound,
)


def moons(n, *, seed=0, noise=0.2, **changes):
    X, y = make_moons(n, noise=noise, random_state=seed)
    return Problem(X, y, kernel=kernels.Gaussian(2), loss=losses.Hinge(), C=1).replace(**changes)


def leave_one_out(problem):
    X, y, wrong = problem.X, problem.y, 0
    for row in range(len(y)):
        rest = np.arange(len(y)) != row
        weights = None if problem.sample_weight is None else problem.sample_weight[rest]
        model = solve(problem.replace(X=X[rest], y=y[rest], sample_weight=weights, C=problem.C))
        wrong += model.predict(X[[row]])[0] != y[row]
    return wrong / len(y)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.SquaredHinge(), losses.SmoothedHinge()])
def test_support_vector_bound_holds_against_real_runs(loss, fit_intercept):
    problem = moons(40, noise=0.3, loss=loss, C=10, fit_intercept=fit_intercept)
    solution = solve(problem)
    bound = capacity.support_vector_bound(solution)
    assert bound.status == "holds"
    assert 0 < leave_one_out(problem) <= bound.value == len(solution.support) / 40


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("loss", "C"), [(losses.HardMargin(), 1), (losses.Hinge(), 1e3), (losses.SquaredHinge(), 2)]
)
def test_radius_margin_bound_holds_against_real_runs(loss, C, fit_intercept):
    # Two tight clusters, and one stray row that is wrong when it is left out.
    y = np.append(np.repeat([-1, 1], 25), 1)
    X = np.outer(y, [1, 0]) + 0.03 * np.random.default_rng(0).normal(size=(51, 2))
    X[-1] = -0.6, 1.2
    problem = Problem(
        X, y, kernel=kernels.Linear(), loss=loss, C=C, fit_intercept=fit_intercept,
        sample_weight=np.linspace(1, 1.5, 51),
    )  # fmt: skip
    bound = capacity.radius_margin_bound(solve(problem))
    assert bound.status == "holds"
    assert 0 < leave_one_out(problem) <= bound.value


def test_radius_margin_values():
    problem = moons(40, noise=0.05, loss=losses.HardMargin())
    K = problem.kernel(problem.X)

    def classic(K):
        hard = solve(problem.replace(X=K, kernel=kernels.Precomputed()))
        return 4 * (capacity.radius(kernels.Precomputed(), K) / capacity.margin(hard)) ** 2 / 40

    assert capacity.radius_margin_bound(solve(problem)).value == pytest.approx(classic(K), rel=1e-4)
    squared = capacity.radius_margin_bound(solve(problem.replace(loss=losses.SquaredHinge(), C=2)))
    assert 1 <= squared.value / classic(K + np.eye(40) / 4) < 1.05


def test_bounds_on_new_rows_against_their_formulas_and_a_test_set():
    problem = moons(1500, noise=0.15)
    solution, fresh, n = solve(problem), moons(20_000, seed=1, noise=0.15), 1500
    error = np.mean(solution.predict(fresh.X) != fresh.y)
    margins = (2 * problem.y - 1) * solution.decision_function(problem.X)
    norm = math.sqrt(solution.coef @ problem.kernel(problem.X) @ solution.coef)
    h = math.ceil((capacity.radius(problem.kernel, problem.X) * norm) ** 2) + 1

    vc = capacity.vc_bound(solution, delta=0.1)
    assert vc.status == "guide"
    assert "not a guarantee" in repr(vc)
    expected = len(solution.margin_rows().inside) / n + capacity.vc_confidence(h, n, 0.1)
    assert error < vc.value == pytest.approx(expected)

    fixed_in_advance = np.clip(1 - margins, 0, 1).mean() + 3 * math.sqrt(math.log(20) / (2 * n))
    fixed_in_advance += 2 * (norm + abs(solution.intercept)) / math.sqrt(n)
    rademacher = capacity.rademacher_bound(solution, delta=0.1)
    assert rademacher.status == "holds"
    assert error < fixed_in_advance < rademacher.value < 1.5 * fixed_in_advance


@pytest.mark.parametrize("C", [1e-3, 100])
def test_no_bound_vouches_for_memorised_noise(C):
    X, y = np.random.default_rng(0).normal(size=(400, 5)), np.arange(400) % 2
    solution = solve(Problem(X, y, kernel=kernels.Gaussian(100), loss=losses.Hinge(), C=C))
    assert (solution.predict(X) == y).all()
    assert {bound(solution).status for bound in BOUNDS} <= {"vacuous", "inapplicable"}


@pytest.mark.parametrize(
    ("changes", "bounds", "words"),
    [
        ({"loss": losses.Squared()}, BOUNDS, "not a classification loss"),
        ({"covariates": np.arange(60.0)}, BOUNDS, "covariates"),
        ({"C": 1e4, "noise": 0.5}, BOUNDS[:1], "not below n"),
        ({"loss": losses.NuHinge(0.5)}, BOUNDS[2:], "no fixed C"),
        ({"penalty": penalties.Norm()}, BOUNDS[2:], "not SquaredNorm"),
        ({"loss": losses.Logistic()}, BOUNDS[3:], "not a hard margin"),
        ({}, BOUNDS[3:], "soft"),
    ],
)
def test_a_bound_says_why_it_does_not_apply(changes, bounds, words):
    solution = solve(moons(60, **changes))
    for bound in (function(solution) for function in bounds):
        assert (bound.status, bound.value) == ("inapplicable", math.inf)
        assert words in repr(bound)


class Scaled(kernels.Kernel):
    """Takes its width from the training rows."""

    def fit(self, X):
        return kernels.Gaussian(1 / X.var())

    def block(self, X, Z):
        return self.fit(Z).block(X, Z)


def test_unmet_conditions_are_named():
    with pytest.warns(NotCertifiedWarning):
        unfinished = solve(moons(60), time_limit=0)
    assert "not certified" in capacity.support_vector_bound(unfinished).reason
    loose = Problem(
        [[-1], [1], [50]], [0, 1, 1], kernel=kernels.Linear(), loss=losses.Hinge(), C=0.1
    )
    assert capacity.support_vector_bound(solve(loose)).status == "guide"
    learnt = solve(moons(60, kernel=Scaled(), C=10))
    assert "fitted to the same rows" in capacity.support_vector_bound(learnt).reason


def test_a_kernel_that_only_indexes_its_rows_is_not_learnt():
    words = [f"{stem * (2 + i % 5)}{i}" for stem in ("ab", "cd") for i in range(20)]
    kernel = kernels.Normalized(kernels.Spectrum(2)) + kernels.Spectrum(1)
    problem = Problem(words, np.arange(40) < 20, kernel=kernel, loss=losses.Hinge(), C=10)
    assert capacity.support_vector_bound(solve(problem)).status == "holds"


def test_rows_of_no_weight_are_as_good_as_deleted():
    problem = moons(200, loss=losses.SquaredHinge())
    X, y = np.vstack([problem.X, [[50, 50]]]), np.append(problem.y, 0)
    padded = problem.replace(X=X, y=y, sample_weight=np.arange(201) < 200)
    first, second = capacity.report(solve(problem)), capacity.report(solve(padded))
    for name in ("rows", "radius", "margin", "effective_dimension", "alignment"):
        assert getattr(first, name) == pytest.approx(getattr(second, name), rel=1e-3)
    for one, other in zip(first.bounds, second.bounds, strict=True):
        assert one.value == pytest.approx(other.value, rel=1e-3)


def test_structural_risk_has_an_interior_minimum_along_a_path():
    models = tuning.path(moons(600), [1, 0.03, 2e-3, 1e-5, 1e-7])
    ranking = capacity.structural_risk(models, delta=0.05)
    expected = [capacity.vc_bound(model, delta=0.01).value for model in models]
    np.testing.assert_allclose(ranking.bound, expected)
    assert ranking.best is models[2]
    assert ranking.order[-1] == 4
    assert (np.diff(ranking.vc_dimension) > 0).all()
    assert ranking.labels[1] == "lam=0.03"
    assert all(word in repr(ranking) for word in ("best", "vacuous", "does not apply"))
    assert capacity.structural_risk(models[4:]).best is None


def test_structural_risk_finds_the_true_degree():
    X = np.random.default_rng(0).uniform(-1, 1, size=(300, 2))
    problem = Problem(X, (X**2).sum(1) > 0.6, kernel=kernels.Linear(), loss=losses.Hinge(), C=1e3)
    models = [solve(problem.replace(kernel=kernels.Polynomial(d))) for d in (1, 2, 4)]
    ranking = capacity.structural_risk(models)
    assert ranking.best is models[1]
    assert ranking.vc_dimension[1:].tolist() == [6, 15]


def test_structural_risk_refuses_what_it_cannot_compare():
    one = solve(moons(30))
    cases = {
        "at least one": [],
        "got Solution": one,
        "same data": [one, solve(moons(40))],
        "no VC bound": [one, solve(moons(30, loss=losses.Squared()))],
    }
    for words, models in cases.items():
        with pytest.raises(ValueError, match=words):
            capacity.structural_risk(models)


@pytest.mark.parametrize("kernel", [kernels.Gaussian(2), kernels.Polynomial(2)], ids=repr)
def test_under_constraints_only_the_bounds_for_any_function_are_given(kernel):
    def falling(f, X, y):
        return [f.derivative(2 * X[:5], 0) <= -0.1]

    problem = moons(40, kernel=kernel, sample_weight=np.arange(40) > 3, constraints=falling)
    solution, X = solve(problem), problem.X[4:]
    report, f = capacity.report(solution), solution["f"]
    assert solution.support.max() >= 40
    assert (report.rows, report.support) == (36, np.count_nonzero(solution.coef[:40]))
    assert report.norm == pytest.approx(f.norm())
    assert report.radius == pytest.approx(capacity.radius(kernel, X), rel=1e-5)
    assert report.spectrum == pytest.approx(np.linalg.eigvalsh(kernel(X))[::-1], abs=1e-9)
    assert report.training_error == np.mean((f(X) > 0) != problem.y[4:])
    assert report.effective_dimension is None
    assert [bound.status == "inapplicable" for bound in report.bounds[1:]] == [False, True, True]
    assert all("constraints" in bound.reason for bound in report.bounds[2:])
    if isinstance(kernel, kernels.Polynomial):
        assert report.vc_dimension <= 6
