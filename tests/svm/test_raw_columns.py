"""Columns and targets that nobody scaled, and magnitudes at the ends of float64."""

import importlib.util
from fractions import Fraction

import numpy as np
import pytest
from sklearn import svm as peer
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from kernelopt import KerneloptError, Problem, estimators, kernels, losses, solve, svm
from kernelopt.tuning import tune

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 3))
VALUES = X[:, 0] + X[:, 1] + 0.3 * RANDOM.normal(size=100)
SIGNS, THREE = np.sign(VALUES), np.digitize(VALUES, [-0.5, 0.5])


def values(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.fixture(scope="module")
def comparison(checkout):
    spec = importlib.util.spec_from_file_location("raw", checkout / "benchmarks/raw_columns.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_no_objective_is_above_scikit_learns(comparison, request):
    for number in range(300 if request.config.getoption("--full-grid") else 14):
        case = comparison.draw(seed=1, number=number, size=40)
        for outcome in comparison.compare(case):
            assert max(outcome.above, outcome.above_constant) <= comparison.TOL, case


@pytest.mark.parametrize("C", [100, 1e4])
def test_raw_measurements_have_the_usual_support_vectors(C):
    raw, y = load_breast_cancer(return_X_y=True)
    model = svm.SVC(kernel="linear", C=C).fit(raw, y)
    signs = 2 * y[model.support_] - 1
    assert ((signs * model.dual_coef_ > 0) & (signs * model.dual_coef_ <= C)).all()
    assert (signs * model.decision_function(model.support_vectors_)).max() < 1.001


def test_kernel_ridge_on_unix_times():
    t, y = 1.6e9 + 86400 * np.arange(300.0), 100 + 0.1 * np.arange(300)
    model = svm.KernelRidge().fit(t[:, None], y)
    np.testing.assert_allclose(model.predict(t[:, None]), t * (t @ y) / (t @ t + 1), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-7, 1e-30, 1e7])
def test_nu_models_do_not_depend_on_the_columns_unit(unit):
    for name, y in (("OneClassSVM", None), ("NuSVC", SIGNS)):
        ours = getattr(svm, name)(kernel="linear", nu=0.4).fit(unit * (X + 5), y)
        theirs = getattr(peer, name)(kernel="linear", nu=0.4, tol=1e-8).fit(X + 5, y)
        assert ours.certificate_.certified
        assert np.mean(ours.predict(unit * (X + 5)) == theirs.predict(X + 5)) >= 0.96


@pytest.mark.parametrize("tol", [1e-3, 1e-17])
def test_one_class_in_small_units_leaves_out_a_share_nu(tol):
    rows = 1e-7 * (X + 5)
    model = svm.OneClassSVM(kernel="linear", nu=0.3, tol=tol).fit(rows)
    assert np.mean(model.predict(rows) < 0) == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_targets_far_below_tol_are_fitted(name):
    tube = {"epsilon": 1e-8} if name == "SVR" else {}
    ours = getattr(svm, name)(C=1e-7, **tube).fit(X, 1e-7 * VALUES)
    expected = getattr(peer, name)(tol=1e-6).fit(X, VALUES).predict(X)
    np.testing.assert_allclose(1e7 * ours.predict(X), expected, atol=0.05)


@pytest.mark.parametrize("shift", [1e7, 1.6e9])
@pytest.mark.parametrize(("name", "y"), [("SVC", THREE), ("NuSVC", SIGNS), ("SVR", VALUES)])
def test_a_polynomial_of_degree_one_moves_with_its_features(name, y, shift):
    options = {"kernel": "poly", "degree": 1, "gamma": 0.3, "coef0": 1.0, "tol": 1e-5}
    far = getattr(svm, name)(**options).fit(X + shift, y)
    near = getattr(peer, name)(**options).fit(X, y)
    np.testing.assert_allclose(values(far, X + shift), values(near, X), atol=5e-3)


def test_predictions_are_those_of_the_certified_model_where_float64_cancels():
    rows = X + 5e6
    model = svm.SVC(kernel="poly", degree=2, gamma=1e-7, C=1e-3).fit(rows, SIGNS)
    exact = np.vectorize(Fraction, otypes=[object])
    gram = (Fraction(1e-7) * (exact(rows[:10]) @ exact(model.support_vectors_).T)) ** 2
    expected = (gram @ exact(model.dual_coef_[0]) + Fraction(model.intercept_[0])).astype(float)
    np.testing.assert_allclose(model.decision_function(rows[:10]), expected, atol=1e-7)


@pytest.mark.parametrize("count", [1, 30])
def test_each_function_predicts_as_certified_although_the_first_does_not_cancel(count):
    far, kernel = X[:30, :2] + 1000, kernels.Polynomial(3, 1, 1)
    rows, labels = np.vstack([X[30:60, :2], far]), np.r_[SIGNS[30:60], SIGNS[:30] + 4]
    classifier = estimators.KernelClassifier(kernel=kernel).fit(rows, labels)
    assert classifier.certificate_.certified
    expected = classifier.solutions_[-1].predict(far[:count])
    np.testing.assert_array_equal(classifier.predict(far[:count]), expected)
    regressor = estimators.KernelRegressor(kernel=kernel).fit(far, np.c_[np.ones(30), VALUES[:30]])
    expected = regressor.solutions_[1].predict(far[:count])
    np.testing.assert_allclose(regressor.predict(far[:count])[:, 1], expected, atol=1e-9)


@pytest.mark.parametrize("terms", [2000, 60], ids=["whole", "truncated"])
def test_a_polynomial_far_from_zero_gives_a_useful_model(terms, monkeypatch):
    monkeypatch.setattr("kernelopt.backends.newton.interior._MOST_TERMS", terms)
    monkeypatch.setattr("kernelopt.backends._CONIC_ENTRIES", 0)
    rows = X + 1e6
    with pytest.warns(ConvergenceWarning, match="scale the data"):
        model = svm.SVC(kernel="poly").fit(rows, SIGNS)
    assert model.score(rows, SIGNS) > 0.9


@pytest.mark.parametrize(
    ("units", "offsets"), [(1, 5e6), ([1, 1, 1e6], [0, 0, 5e6]), ([1e6, 1, 1], [5e6, 5e6, 0])]
)
def test_raw_columns_that_are_separable_get_a_hard_margin(units, offsets):
    rows, y = X * units + offsets, np.sign(X[:, 0] + X[:, 1])
    model = svm.SVC(kernel="linear", C=np.inf).fit(rows, y)
    assert model.certificate_.certified
    assert (y * model.decision_function(rows)).min() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_svr_with_infinite_c_is_the_flattest_function_in_the_tube(unit):
    rows = [[0.0], [1.0], [2.0]]
    model = svm.SVR(kernel="linear", C=np.inf, epsilon=0.5 * unit).fit(rows, unit * np.r_[0, 2, 4])
    np.testing.assert_allclose(model.predict(rows) / unit, [0.5, 2, 3.5], atol=1e-3)


def test_svr_with_infinite_c_agrees_with_libsvm():
    ours, theirs = (each.SVR(C=np.inf, gamma=2, tol=1e-6).fit(X, VALUES) for each in (svm, peer))
    np.testing.assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [(svm.SVR(kernel="linear", C=np.inf), "within epsilon=0.1"), (svm.NuSVR(C=np.inf), "finite C")],
)
def test_an_impossible_tube_is_an_error(model, message):
    with pytest.raises(KerneloptError, match=message):
        model.fit(X, VALUES)


@pytest.mark.parametrize("y", [np.arange(100) < 5, np.digitize(np.arange(100), [47, 95])])
def test_infeasible_nu_is_refused_before_the_kernel_runs(y):
    calls = []
    with pytest.raises(KerneloptError, match="infeasible"):
        svm.NuSVC(kernel=lambda A, B: calls.append(1) or A @ B.T, nu=0.9).fit(X, y)
    assert not calls


def hinge(rows=X, kernel=None, **options):
    return Problem(rows, SIGNS, kernel=kernel or kernels.Linear(), loss=losses.Hinge(), **options)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: svm.SVC().fit(1e300 * X, SIGNS), r"in X is .*e\+300"),
        (lambda: svm.SVC().fit(1e-300 * X, SIGNS), "in X is .*e-300"),
        (lambda: estimators.NoveltyDetector().fit(1e300 * X), r"in X is .*e\+300"),
        (lambda: svm.SVR().fit(X, 1e300 * VALUES), r"in y is .*e\+300"),
        (lambda: svm.KernelRidge().fit(X, 1e-300 * VALUES), "in y is .*e-300"),
        (lambda: svm.SVC(C=1e300).fit(X, SIGNS), r"C times .* 1e\+302"),
        (lambda: svm.SVR().fit(X, VALUES, np.full(100, 1e300)), r"C times .* 1e\+302"),
        (lambda: svm.SVR().fit(X, VALUES, np.full(100, 1e307)), "sums to inf"),
        (lambda: svm.KernelRidge(alpha=1e-300).fit(X, VALUES), "larger lam or alpha"),
        (lambda: svm.SVC(kernel="poly", gamma=1e300).fit(X, SIGNS), "overflows"),
        (lambda: svm.SVC(kernel="poly").fit(X, SIGNS).predict(1e300 * X), "overflows"),
        (lambda: svm.OneClassSVM(kernel="linear", gamma=1).fit(1e153 * X), "overflow"),
        (lambda: svm.OneClassSVM(kernel="linear", gamma=1).fit(1e-300 * X), "underflow"),
        (lambda: hinge(C=1, covariates=1e300 * X[:, 0]), "in covariate 0"),
        (lambda: solve(hinge(lam=1e-300)), "larger lam"),
        (lambda: tune(hinge(1e300 * X, kernels.Gaussian(1), C=1)), "in X is"),
        (lambda: tune(hinge(1e-158 * X, C=1)), "underflow"),
    ],
)
def test_magnitudes_at_the_ends_of_float64_are_refused(attempt, message):
    with pytest.raises(KerneloptError, match=message):
        attempt()


@pytest.mark.parametrize("unit", [1e-130, 1e130])
def test_gamma_scale_makes_up_for_any_unit(unit):
    found, expected = (svm.SVC().fit(k * X, SIGNS).decision_function(k * X) for k in (unit, 1))
    np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize("number", [3, 39, 45])
def test_an_estimator_goes_on_where_rounding_swamps_smo(comparison, number):
    """Polynomials of far or huge columns: nothing can be proved, but a useful model exists."""
    preset, estimator = comparison.compare(comparison.draw(seed=3, number=number, size=50))
    assert estimator.above_constant < -0.6
    assert estimator.above_constant == pytest.approx(preset.above_constant, abs=0.02)
