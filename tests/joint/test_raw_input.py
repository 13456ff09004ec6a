"""Joint losses on data as it comes, and users' losses that mislead the tests made of them."""

import numpy as np
import pandas as pd
import pytest
from joint.parts import ListNet, OwnSoftmax, classes, survival
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from kernelopt import KerneloptError, NotCertifiedWarning, Problem, kernels, losses, solve
from kernelopt.estimators import KernelClassifier
from kernelopt.losses import measured
from kernelopt.testing import check_loss

X, Y = survival()
TIME, EVENT = Y[:, 0], Y[:, 1] > 0


def problem(loss, y, **options):
    return Problem(X, y, **{"kernel": kernels.Gaussian(0.3), "loss": loss, "lam": 0.01} | options)


class Squares(losses.JointLoss):
    def value(self, p, y):
        return np.sum((p - y) ** 2)

    def gradient(self, p, y):
        return 2 * (p - y)


class LogCosh(losses.JointLoss):
    def value(self, p, y):
        return np.sum(np.logaddexp(p - y, y - p) - np.log(2))

    def gradient(self, p, y):
        return np.tanh(p - y)


class Cauchy(losses.JointLoss):
    def value(self, p, y):
        return np.sum(np.log1p((p - y) ** 2))

    def gradient(self, p, y):
        return 2 * (p - y) / (1 + (p - y) ** 2)


class SmoothAUC(losses.JointLoss):
    def value(self, p, y):
        return expit(p[y < 0] - p[y > 0, None]).sum()

    def gradient(self, p, y):
        wrong, found = expit(p[y < 0] - p[y > 0, None]), np.zeros(len(p))
        slopes = wrong * (1 - wrong)
        found[y < 0], found[y > 0] = slopes.sum(axis=0), -slopes.sum(axis=1)
        return found


class Careless(losses.JointLoss):
    """It works in the place of y, and returns a list."""

    def value(self, p, y):
        y -= p
        return y @ y

    def gradient(self, p, y):
        y -= p
        return list(-2 * y)


#: As many lie far above zero as far below, so near zero log cosh is level along a constant.
APART = np.where(np.arange(len(X)) % 2, 70, -55) + X[:, 0]


def test_a_loss_that_is_level_only_near_zero_keeps_its_intercept():
    y = APART + 40 * X[:, 0] * (X[:, 0] * APART > 0)
    ours, builtin = (solve(problem(loss, y, lam=1e-5)) for loss in (LogCosh(), losses.LogCosh()))
    assert ours.certificate.lower_bound <= builtin.certificate.upper_bound
    assert len(ours.certificate.assumptions) == 1


def test_a_tangent_must_be_level_along_what_was_taken_to_be_ignored(monkeypatch):
    monkeypatch.setattr(measured, "_FAR_SHIFTS", np.zeros(0))
    with pytest.raises(KerneloptError, match=r"ignores a constant where .* but not where"):
        solve(problem(LogCosh(), APART, lam=1e-5))


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (Cauchy(), 0.3 * X[:, 0] + 6 * (np.arange(len(X)) % 8 == 0)),
        (SmoothAUC(), np.sign(X[:, 0] + np.random.default_rng(0).normal(size=len(X)))),
    ],
)
def test_a_loss_that_is_convex_along_most_lines_is_refused(loss, y):
    with pytest.raises(KerneloptError, match="not convex"):
        solve(problem(loss, y))


@pytest.mark.parametrize(("scale", "origin"), [(1e-8, 0), (1, 1e3), (1e5, 3e5), (1e6, 1e9)])
def test_a_users_loss_takes_targets_in_any_units(scale, origin):
    y = origin + scale * X[:, 0]
    ours, builtin = (solve(problem(loss, y)) for loss in (Squares(), losses.Squared()))
    assert ours.predict(X) == pytest.approx(builtin.predict(X), rel=0, abs=2e-3 * scale)


def test_a_users_loss_may_write_to_y_and_return_a_list():
    ours, builtin = (
        solve(problem(loss, X[:, 0], sample_weight=np.full(len(X), 2.0)))
        for loss in (Careless(), losses.Squared())
    )
    assert ours.predict(X) == pytest.approx(builtin.predict(X), abs=2e-3)


@pytest.mark.parametrize("spread", [1e3, 3e7])
def test_classes_beside_a_column_of_unix_times(spread):
    inputs, labels = classes(600)
    days = np.random.default_rng(1).normal(size=len(labels)) + labels / 2
    raw = np.c_[inputs, 1.7e9 + spread * days]
    ours = KernelClassifier(kernel=kernels.Linear(), multiclass="multinomial").fit(raw, labels)
    plain = np.c_[inputs, 1e3 * days]  # at either scale its weight is all but free
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(plain, labels)
    assert ours.certificate_.certified
    assert ours.predict_proba(raw) == pytest.approx(peer.predict_proba(plain), abs=1e-4)


@pytest.mark.parametrize("spread", [1e3, 3e7])
def test_survival_beside_a_column_of_unix_times(spread):
    inputs, y = survival(600)
    days = np.random.default_rng(1).normal(size=len(y)) + inputs[:, 0]
    raw, plain = (
        solve(Problem(rows, y, kernel=kernels.Linear(), loss=losses.Cox(), C=1)).predict(rows)
        for rows in (np.c_[inputs, 1.7e9 + spread * days], np.c_[inputs, 1e3 * days])
    )
    assert raw - raw[0] == pytest.approx(plain - plain[0], abs=2e-3)


def test_a_model_that_rounding_keeps_from_its_certificate_is_still_the_optimum():
    inputs, y = survival(600)
    days = np.random.default_rng(1).normal(size=len(y))
    raw, plain = (
        Problem(np.c_[inputs, column], y, kernel=kernels.Linear(), loss=losses.Cox(), C=1e6)
        for column in (1.7e9 + 3e7 * days, days)
    )
    with pytest.warns(NotCertifiedWarning, match="rounding"):
        found = solve(raw).certificate.upper_bound
    assert found == pytest.approx(solve(plain).certificate.upper_bound, rel=1e-6)


@pytest.mark.parametrize(
    "y",
    [
        pd.DataFrame({"event": EVENT, "time": TIME}),
        pd.DataFrame({"time": pd.to_timedelta(TIME, unit="D"), "event": EVENT.astype(int)}),
        np.rec.fromarrays([TIME, EVENT.astype(int)], names="time,event"),
    ],
)
def test_named_columns_of_survival(y):
    assert losses.Cox().value(X[:, 0], Y) == losses.Cox().value(X[:, 0], y)
    assert solve(problem(losses.Cox(), y)).coef == pytest.approx(
        solve(problem(losses.Cox(), Y)).coef
    )


def test_cox_with_no_event_is_zero_in_every_form():
    found = check_loss(losses.Cox(), targets=[(1, 0), (2, 0)], max_examples=3)
    assert "cvxpy form" in found.checked


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: losses.Cox().value(X[:, 0], Y[:10]), "p has 40 rows, y has 10"),
        (lambda: losses.Cox().gradient(X[:, 0], Y, -TIME), "at least 0"),
        (lambda: check_loss(OwnSoftmax(), max_examples=3), "pass columns="),
        (lambda: check_loss(ListNet(), targets=[-1], max_examples=3), "pass targets="),
        (
            lambda: problem(losses.Cox(), pd.DataFrame({"t": [pd.NaT] * 40, "e": EVENT})),
            "NaN",
        ),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises(KerneloptError, match=message):
        attempt()
