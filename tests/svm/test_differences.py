"""Where the presets differ from scikit-learn on purpose, and what `tol` means."""

import warnings

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn import svm as peer
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.exceptions import ConvergenceWarning

from kernelopt import KerneloptError, NotCertifiedWarning, svm
from kernelopt.certificate import Judge

_X, _Y = make_blobs(300, n_features=3, centers=3, cluster_std=4, random_state=3)
X, Y, NEW = _X[:240] / 4, _Y[:240], _X[240:] / 4
COUNTS = np.random.default_rng(0).integers(0, 3, len(X)) * (1 + 2 * (X[:, 0] > 1))
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def values(model):
    return getattr(model, "decision_function", model.predict)(NEW)


@pytest.mark.parametrize("name", NAMES)
def test_integer_weights_equal_repetition_with_gamma_scale(name):
    options = {"tol": 1e-7} | ({"nu": 0.4} if name == "NuSVC" else {})
    weighted = getattr(svm, name)(**options).fit(X, Y, COUNTS)
    repeated = getattr(peer, name)(**options).fit(X.repeat(COUNTS, axis=0), Y.repeat(COUNTS))
    np.testing.assert_allclose(values(weighted), values(repeated), atol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_support_indexes_the_original_rows(name):
    kept = np.flatnonzero(COUNTS)
    model = getattr(svm, name)(tol=1e-7).fit(X, Y, COUNTS > 0)
    without = getattr(peer, name)(tol=1e-7).fit(X[kept], Y[kept])
    np.testing.assert_array_equal(model.support_, kept[without.support_])
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


def test_nu_svc_respects_class_weights():
    y = Y == 0
    model = svm.NuSVC(class_weight={True: 2.0}, gamma=1, tol=1e-7).fit(X, y)
    expected = peer.NuSVC(gamma=1, tol=1e-7).fit(X, y, sample_weight=1.0 + y)
    np.testing.assert_allclose(values(model), values(expected), atol=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_with_no_weight_keeps_its_place(absent):
    kept = absent != Y
    model = svm.SVC(kernel="linear", probability=True, tol=1e-7).fit(X, Y, kept)
    without = peer.SVC(kernel="linear", tol=1e-7).fit(X[kept], Y[kept])
    np.testing.assert_array_equal(model.predict(NEW), without.predict(NEW))
    assert (model.classes_.tolist(), model.n_support_[absent]) == ([0, 1, 2], 0)
    probabilities = model.predict_proba(NEW)
    assert not probabilities[:, absent].any()
    assert np.mean(probabilities.argmax(axis=1) == model.predict(NEW)) > 0.9
    duels = model.set_params(decision_function_shape="ovo").decision_function(NEW)
    np.testing.assert_allclose(duels, NEW @ model.coef_.T + model.intercept_, atol=1e-9)


def test_probabilities_exist_only_on_request():
    assert not hasattr(svm.SVC().fit(X, Y), "predict_proba")


@pytest.mark.parametrize("tol", [0.3, 1e-3])
@pytest.mark.parametrize("classes", [2, 3])
def test_tol_bounds_the_largest_violation_and_nothing_warns(classes, tol):
    y = Y % classes
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = svm.SVC(C=10, tol=tol, decision_function_shape="ovo").fit(X, y)
    rows, signs = y < 2, np.where(y == 0, 1, -1) * (-1 if classes == 2 else 1)
    alpha = np.bincount(model.support_, model.dual_coef_[0], len(X))
    rates = signs - model.decision_function(X).reshape(len(X), -1)[:, 0]
    can_rise, can_fall = alpha < 10 * (signs > 0) - 1e-9, alpha > 1e-9 - 10 * (signs < 0)
    violation = rates[rows & can_rise].max() - rates[rows & can_fall].min()
    assert tol / 1000 < violation <= tol
    assert model.certificate_.gap == pytest.approx(svm.audit(model, X, y).gap, rel=1e-6)


def test_max_iter_warns_and_reports_the_gap():
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model = svm.SVC(max_iter=5).fit(X, Y)
    assert (model.fit_status_, model.n_iter_.tolist()) == (1, [5, 5, 5])
    assert model.certificate_.relative_gap > 0.1


@pytest.mark.parametrize("options", [{"kernel": "sigmoid"}, {"kernel": "poly", "coef0": -0.3}])
def test_an_indefinite_kernel_runs_but_is_never_certified(options):
    with pytest.warns(NotCertifiedWarning, match="nothing can be certified"):
        model = svm.SVC(gamma=0.05, **options).fit(X, Y)
    assert not any(each.certified for each in (model.certificate_, *model.certificates_))
    assert (
        np.mean(model.predict(NEW) == peer.SVC(gamma=0.05, **options).fit(X, Y).predict(NEW)) > 0.9
    )


@pytest.mark.filterwarnings("ignore:Singular matrix")
@pytest.mark.parametrize("options", [{"kernel": "sigmoid"}, {"kernel": "laplacian", "alpha": 0}])
def test_kernel_ridge_without_a_proof_says_so(options):
    with pytest.warns(NotCertifiedWarning, match="Nothing can be certified"):
        model = svm.KernelRidge(**options).fit(X, Y)
    assert model.certificate_ is None
    assert model.predict(NEW).shape == (len(NEW),)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (svm.SVC(C=np.inf, kernel="linear"), "not separable"),
        (svm.NuSVC(nu=0.01, kernel="linear"), "no margin"),
        (svm.NuSVC(nu=0.9), "infeasible"),
        (svm.SVR(C=-1), "'C' parameter"),
    ],
)
def test_impossible_models_are_errors(model, message):
    with pytest.raises(KerneloptError, match=message):
        model.fit(X, np.arange(len(X)) % 3 == 0)


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
@pytest.mark.parametrize("seed", range(12))
def test_a_margin_of_rounding_noise_is_refused_whatever_its_sign(seed, tol):
    rng, nu = np.random.default_rng(seed), 0.2
    rows = rng.normal(size=(100, 3))
    signs = np.sign(rows[:, 0] + rng.normal(size=100))
    # The classes' reduced convex hulls meet, so the optimum is f = 0.
    balance = np.vstack([rows.T * signs, signs, np.ones(100)])
    assert linprog(np.zeros(100), A_eq=balance, b_eq=[0, 0, 0, 0, nu], bounds=(0, 0.01)).success
    with pytest.raises(KerneloptError, match="no margin"):
        svm.NuSVC(nu=nu, kernel="linear", tol=tol).fit(rows, signs)


@pytest.mark.parametrize("shift", [1e4, 1.6e9])
@pytest.mark.parametrize(
    ("name", "y"), [("SVC", Y), ("NuSVC", Y), ("NuSVC", Y > 0), ("SVR", Y), ("NuSVR", Y)]
)
def test_a_linear_model_moves_with_features_far_from_zero(name, y, shift):
    near, far = (getattr(kind, name)(kernel="linear", tol=1e-6) for kind in (peer, svm))
    moved = far.fit(X + shift, y)
    found = getattr(moved, "decision_function", moved.predict)(NEW + shift)
    np.testing.assert_allclose(found, values(near.fit(X, y)), atol=2e-3)
    np.testing.assert_allclose(moved.coef_, near.coef_, atol=2e-3)
    if name.endswith("SVC"):
        found = moved.set_params(decision_function_shape="ovo").decision_function(NEW + shift)
    by_weights = (NEW + shift) @ moved.coef_.T + moved.intercept_
    np.testing.assert_allclose(by_weights.squeeze(), found, atol=1e-4)


@pytest.mark.parametrize("C", [10, 1e4])
def test_other_backends_take_over_where_smo_crawls(C):
    raw, y = load_breast_cancer(return_X_y=True)
    model = svm.SVC(kernel="linear", C=C).fit(raw, y)
    assert model.certificate_.relative_gap <= 1e-6
    assert model.score(raw, y) > 0.96


def test_each_pair_of_classes_is_judged_once(monkeypatch):
    verdicts, judge = [], Judge.bound
    monkeypatch.setattr(Judge, "bound", lambda *args: verdicts.append(1) or judge(*args))
    model = svm.NuSVC().fit(*make_blobs(300, cluster_std=1.5, random_state=3))
    assert model.certificate_.certified
    assert len(verdicts) == 3
