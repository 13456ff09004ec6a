"""Cox's loss, and a user's, as the loss of a Problem."""

import numpy as np
import pandas as pd
import pytest
from joint.parts import ListNet, Smoothed, Space, agrees, cox_by_pairs, cvxpy_cox, optimum, survival
from scipy.optimize import minimize

from kernelopt import (
    KerneloptError,
    NotCertifiedWarning,
    Problem,
    certify,
    kernels,
    load,
    losses,
    penalties,
    solve,
)
from kernelopt.testing import check_loss
from kernelopt.tuning import tune

X, Y = survival()
GAUSSIAN = kernels.Gaussian(0.3)


def cox(X=X, y=Y, **options):
    return Problem(X, y, **{"kernel": GAUSSIAN, "loss": losses.Cox(), "lam": 0.01} | options)


def test_the_linear_model_equals_brute_force_with_ties():
    solution = solve(cox(kernel=kernels.Linear()), tol=1e-10)
    found = minimize(
        lambda w: cox_by_pairs(X @ w, Y) / len(Y) + 0.01 * w @ w, np.zeros(3), tol=1e-9
    )
    assert solution.certificate.primal_objective == pytest.approx(found.fun, rel=1e-10)
    assert solution.weight_vector() == pytest.approx(found.x, abs=1e-5)
    assert (solution.intercept, solution.certificate.assumptions) == (0, ())


def test_it_equals_scikit_survival():
    models = pytest.importorskip("sksurv.linear_model")
    y = np.array([(bool(e), t) for t, e in Y], [("event", bool), ("time", float)])
    theirs = models.CoxPHSurvivalAnalysis(alpha=1 / 0.7, ties="breslow", tol=1e-12).fit(X, y)
    ours = solve(cox(y=y, kernel=kernels.Linear(), lam=None, C=0.7), tol=1e-10)
    assert ours.predict(X) == pytest.approx(theirs.predict(X), abs=1e-5)


def test_a_weight_counts_a_row_so_many_times():
    counts = np.random.default_rng(0).integers(4, size=len(Y))
    rows = np.repeat(np.arange(len(Y)), counts)
    frame = pd.DataFrame({"days": Y[rows, 0], "died": Y[rows, 1] > 0})
    weighted, repeated = solve(cox(sample_weight=counts)), solve(cox(X[rows], frame))
    assert agrees(weighted, repeated.certificate.primal_objective)
    assert weighted.predict(X) == pytest.approx(repeated.predict(X), abs=1e-2)


@pytest.mark.parametrize("scale", [1, 1e3, 1e8])
def test_the_value_and_derivatives_hold_for_large_scores(scale):
    random = np.random.default_rng(0)
    p, direction, s = scale * X[:, 0] + 1e4, random.normal(size=len(Y)), random.random(len(Y))
    assert losses.Cox().value(p, Y, s) == pytest.approx(cox_by_pairs(p, Y, s), rel=1e-10)
    logits = np.where(Y[:, 0][None] >= Y[:, :1], p + np.log(s), -np.inf)
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances, tied = chances / chances.sum(axis=1, keepdims=True), s * Y[:, 1]
    assert losses.Cox().gradient(p, Y, s) == pytest.approx(tied @ chances - tied, abs=1e-6)
    bent = tied @ chances * direction - (tied * (chances @ direction)) @ chances
    assert losses.Cox().hessian_product(p, Y, direction, s) == pytest.approx(bent, abs=1e-6)


def test_scores_beyond_the_range_of_exp_are_certified():
    x = np.linspace(0, 1, 200)[:, None]
    solution = solve(
        cox(x, np.c_[-x, np.ones(200)], kernel=kernels.Linear(), lam=3e-8), backend="newton"
    )
    assert solution.status == "optimal"
    assert np.ptp(solution.predict(x)) > 800


def test_covariates_penalties_and_constraints():
    a, Z = Space(GAUSSIAN, X[:20]), 2000 + X[:20, 2]
    c = Space(kernels.Linear(), X[:20, 2:], intercept=False)
    expected = optimum(cvxpy_cox(a.values + c.values, Y[:20]) + 0.02 * a.norm)
    assert agrees(
        solve(cox(X[:20], Y[:20], covariates=Z, penalty=penalties.Norm(), lam=0.02)), expected
    )
    rising = solve(cox(constraints=lambda f, X, y: [f.derivative(X, 1) >= 0, f(X[:1]) == 2]))
    assert rising["f"].derivative(X, 1).min() >= -1e-12
    assert rising.predict(X[:1]) == pytest.approx(2)


def test_certify_judges_any_model_by_any_dual_point():
    solution = solve(problem := cox(), tol=1e-9)
    assert certify(problem, solution.coef).certified
    random, best = np.random.default_rng(0), solution.certificate
    for size in (1e-6, 1e-2, 1e3):
        coef, dual = (
            each + size * random.normal(size=len(Y)) for each in (solution.coef, solution.dual)
        )
        found = certify(problem, coef, dual=dual)
        assert found.lower_bound <= best.upper_bound
        assert best.lower_bound <= found.upper_bound
    assert (
        certify(problem, 1.3 * solution.coef, dual=solution.dual).lower_bound
        > best.lower_bound - 1e-6
    )


def test_tune_scores_the_held_out_partial_likelihood():
    train, test = np.arange(25), np.arange(25, 40)
    found = tune(cox(), {"lam": [1e-6, 1e-2, 1e2]}, cv=[(train, test)], tol=1e-8)
    p = solve(cox(X[train], Y[train])).predict(X[test])
    assert found.best_params == {"lam": 1e-2}
    assert found.best_score == pytest.approx(-cox_by_pairs(p, Y[test]) / 15, rel=1e-3)


@pytest.mark.parametrize(
    ("loss", "y"), [(losses.Cox(), Y), (ListNet(), Y[:, 0])], ids=["cox", "own"]
)
def test_it_is_saved_and_verified(loss, y, tmp_path):
    (solution := solve(cox(y=y, loss=loss))).save(path := tmp_path / "model.kopt")
    assert (load(path).predict(X) == solution.predict(X)).all()
    code = {"ListNet": loss} if isinstance(loss, ListNet) else {}
    assert load(path, functions=code).verify(X, y).certified
    if code:
        with pytest.raises(KerneloptError, match="values differ"):
            load(path, functions={"ListNet": Smoothed()})


def test_what_is_assumed_of_a_users_loss_is_named():
    assumed = solve(cox(y=Y[:, 0], loss=ListNet())).certificate.assumptions
    assert "ListNet() is convex and smooth" in assumed[0]
    assert "ignores a constant" in assumed[1]
    solution = solve(cox(y=5 + X[:, 0], loss=Smoothed(), sample_weight=Y[:, 0]))
    assert len(solution.certificate.assumptions) == 1
    assert solution.intercept == pytest.approx(5, abs=0.5)


class OneEntryOff(ListNet):
    def gradient(self, p, y):
        return super().gradient(p, y) + 1e-4 * (np.arange(len(p)) == 1)


class Mean(ListNet):
    def value(self, p, y):
        return super().value(p, y) / len(y)


class WrongFarOut(ListNet):
    """It is right wherever it is tried before the solve."""

    def value(self, p, y):
        return np.sum((p - 100 * y) ** 2)

    def gradient(self, p, y):
        return 2 * (p - 100 * y) + np.maximum(p - 50, 0) / 100


class Concave(ListNet):
    def value(self, p, y):
        return -super().value(p, y)

    def gradient(self, p, y):
        return -super().gradient(p, y)


class EachRow(ListNet):
    def value(self, p, y):
        return (p - y) ** 2


class WrongHessian(ListNet):
    def hessian_product(self, p, y, direction):
        return direction


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (OneEntryOff(), "`gradient` .* does not match"),
        (Mean(), "`gradient` .* does not match"),
        (WrongFarOut(), "`gradient` .* does not match"),
        (Concave(), "not convex"),
        (EachRow(), "one number"),
    ],
    ids=repr,
)
def test_a_wrong_loss_is_never_certified(loss, message):
    with pytest.raises(KerneloptError, match=message):
        solve(cox(y=Y[:, 0], loss=loss))


def test_a_wrong_hessian_costs_only_time():
    with pytest.warns(UserWarning, match="`hessian_product` .* does not match"):
        problem = cox(y=Y[:, 0], loss=WrongHessian())
    assert agrees(
        solve(problem), solve(cox(y=Y[:, 0], loss=ListNet())).certificate.primal_objective
    )


def test_check_loss_passes_sound_losses_and_finds_small_examples():
    everything = ("convexity", "gradient", "Hessian products", "cvxpy form")
    for loss in (losses.Cox(), losses.Multinomial(), Smoothed()):
        assert check_loss(loss, max_examples=6).checked == everything
    assert check_loss(ListNet(), targets=[0, 1, 2], max_examples=6).checked == everything[:2]
    for loss, message in (OneEntryOff(), "gradient"), (WrongHessian(), "hessian_product"):
        with pytest.raises(AssertionError, match=rf"`{message}` .* Here y = \[1.0, 1.0\]"):
            check_loss(loss, targets=[1])


def test_a_covariate_that_orders_the_events_has_no_optimum_and_says_so():
    covariates = np.c_[X[:, 0], np.arange(40) < 20]
    with pytest.warns(NotCertifiedWarning, match="covariate 1 has no finite optimum"):
        solution = solve(cox(y=np.c_[np.arange(40), Y[:, 1]], covariates=covariates))
    assert solution.certificate.lower_bound < solution.certificate.upper_bound < np.inf


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: cox(y=Y[:, 1], loss=losses.Multinomial()), "multiclass='multinomial'"),
        (lambda: cox(penalty=penalties.L1()), "penalty on the norm"),
        (lambda: cox(covariates=np.c_[Y[:, 1], 1 - Y[:, 1]]), "covariate 1 is constant or a comb"),
        (lambda: cox(y=np.where(Y == 1, np.nan, Y)), "NaN"),
        (lambda: solve(cox()).leave_one_out(), "other rows' losses"),
        (lambda: solve(cox()).influence(X), "other rows' losses"),
        (lambda: solve(cox(kernel=kernels.Linear()), backend="sgd"), "couples many"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises(KerneloptError, match=message):
        attempt()
