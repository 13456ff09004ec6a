"""Platt's scaling, in the presets and in KernelClassifier."""

import inspect
import json
import pickle

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import svm as peer
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from kernelopt import KerneloptError, kernels, load, losses, svm
from kernelopt.estimators import KernelClassifier, platt

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def halves(shares, size=1200):
    X, y = make_classification(
        size, 6, n_informative=4, n_classes=len(shares), weights=shares, random_state=1
    )
    return X[::2], y[::2], X[1::2], y[1::2]


def repeated_rows():
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (800, 3))
    y = X[:, 0] ^ X[:, 1] ^ (random.random(800) < 0.1)
    return X[::2], y[::2], X[1::2], y[1::2]


RARE, THREE = halves([0.95, 0.05]), halves([0.7, 0.2, 0.1])


@pytest.mark.skipif(not hasattr(peer.SVC(), "probability"), reason="scikit-learn has dropped it")
@pytest.mark.parametrize(
    ("name", "options", "data"),
    [
        ("SVC", {}, RARE),
        ("SVC", {"class_weight": "balanced"}, RARE),
        ("SVC", {"class_weight": "balanced"}, THREE),
        ("SVC", {}, repeated_rows()),
        ("NuSVC", {"nu": 0.2}, THREE),
    ],
)
def test_held_out_log_loss_is_scikit_learn_s(name, options, data):
    X, y, new, truth = data
    ours, theirs = (
        getattr(library, name)(probability=True, random_state=0, **options).fit(X, y)
        for library in (svm, peer)
    )
    found, expected = (log_loss(truth, each.predict_proba(new)) for each in (ours, theirs))
    assert found == pytest.approx(expected, rel=0.03)
    np.testing.assert_allclose(ours.probA_, theirs.probA_, rtol=0.3)


@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(probability=True),
        KernelClassifier(calibration="platt"),
        KernelClassifier(calibration="platt", multiclass="ovr", loss=losses.Logistic()),
    ],
    ids=repr,
)
def test_class_weights_leave_each_class_its_share(model):
    X, y, new, _ = THREE
    found = model.set_params(class_weight="balanced").fit(X, y).predict_proba(new)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_allclose(found.mean(axis=0), [0.7, 0.2, 0.1], atol=0.05)


def test_sample_weights_count_in_the_sigmoid():
    X, y, _, _ = RARE
    weights = 1.0 + 9 * y
    found = svm.SVC(C=0.1, probability=True).fit(X, y, weights).predict_proba(X)[:, 1]
    share = np.average(y, weights=weights)
    assert np.average(found, weights=weights) == pytest.approx(share, abs=0.03)


def test_probabilities_follow_from_the_attributes_as_in_libsvm():
    X, y, new, _ = THREE
    model = svm.SVC(probability=True, decision_function_shape="ovo").fit(X, y)
    wins = expit(-(model.probA_ * model.decision_function(new[:5]) + model.probB_))
    first, second = np.triu_indices(3, 1)
    for r, found in zip(wins, model.predict_proba(new[:5]), strict=True):
        best = minimize(
            lambda p, r=r: np.sum(((1 - r) * p[first] - r * p[second]) ** 2),
            np.ones(3) / 3,
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
            tol=1e-15,
        )
        np.testing.assert_allclose(found, best.x, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_a_sigmoid_is_the_logistic_regression_on_platt_s_targets(unit):
    random = np.random.default_rng(0)
    positive = np.arange(50) < 8
    values, weights = random.normal(3.0 * positive), random.uniform(0.5, 2, 50)
    targets = np.where(positive, 9 / 10, 1 / 44)
    oracle = LogisticRegression(C=1e12, tol=1e-10).fit(
        np.tile(values, 2)[:, None],
        np.repeat([1, 0], 50),
        np.tile(weights, 2) * np.append(targets, 1 - targets),
    )
    (found,) = platt.fit_sigmoids(np.zeros(50, int), unit * values, positive, weights)
    np.testing.assert_allclose(found * [unit, 1], [*oracle.coef_[0], *oracle.intercept_], 1e-5)


@pytest.mark.parametrize(
    "model", [svm.SVC(), svm.SVC(kernel="linear", C=np.inf), svm.NuSVC(nu=0.2)], ids=repr
)
@pytest.mark.parametrize("sizes", [(1, 1), (2, 1), (9, 1), (1, 1, 1), (6, 2, 1)], ids=str)
def test_tiny_classes_get_modest_probabilities(model, sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(0).normal(5.0 * y[:, None], size=(len(y), 2))
    found = model.set_params(probability=True).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert 1e-3 < found.min() < found.max() < 0.99


def test_a_constant_model_gives_the_classes_shares():
    model = svm.SVC(probability=True).fit(np.ones((100, 2)), np.arange(100) < 20)
    np.testing.assert_allclose(model.predict_proba([[1, 1]]), [[0.8, 0.2]], atol=0.01)


def test_the_presets_keep_the_parameter_when_scikit_learn_drops_it(monkeypatch):
    construct = peer.SVC.__init__

    def without(self, **parameters):
        assert "probability" not in parameters
        construct(self, **parameters)
        del self.probability

    monkeypatch.setattr(peer.SVC, "__init__", without)
    for name in ("probA_", "probB_", "predict_proba", "predict_log_proba", "_check_proba"):
        monkeypatch.delattr(peer.SVC.__base__, name, raising=False)
    monkeypatch.delitem(peer.SVC._parameter_constraints, "probability", raising=False)
    model = clone(svm.SVC(probability=True)).fit(*RARE[:2])
    assert model.probA_[0] < 0
    assert model.predict_log_proba(RARE[2]).max() < 0
    with pytest.raises(KerneloptError, match="'probability'"):
        svm.SVC(probability="yes").fit(*RARE[:2])


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_the_presets_have_scikit_learn_s_defaults(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (svm, peer))
    assert {key: ours[key].default for key in theirs} == {k: p.default for k, p in theirs.items()}


def test_sigmoids_are_saved_and_only_they_make_a_file_too_new_for_the_first_release(tmp_path):
    X, y, new, _ = halves([0.5, 0.3, 0.2], 200)
    model, path = KernelClassifier(kernel=kernels.Gaussian(0.1)), tmp_path / "model"
    expected = {}
    for calibration in ("slope", "platt"):
        expected[calibration] = (
            model.set_params(calibration=calibration).fit(X, y).predict_proba(new)
        )
        model.save(path)
        with np.load(path) as archive:
            node = json.loads(archive["model.json"])["model"]
        added = {"calibration", "_sigmoids"} & {*node["parameters"], *node["state"]}
        assert len(added) == (2 if calibration == "platt" else 0)
        model = pickle.loads(pickle.dumps(load(path)))
        np.testing.assert_array_equal(model.predict_proba(new), expected[calibration])
    again = model.set_params(calibration="slope").fit(X, y).predict_proba(new)
    np.testing.assert_allclose(again, expected["slope"])
    with pytest.raises(KerneloptError, match="calibration"):
        KernelClassifier(calibration="isotonic").fit(X, y)


@pytest.mark.parametrize("flipped", [0, 0.1])
def test_the_slope_is_not_misled_by_rows_that_recur(flipped):
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (600, 3))
    y = X[:, 0] ^ X[:, 1] ^ (random.random(600) < flipped)
    model = KernelClassifier().fit(X, y)
    assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.02)


def test_the_slope_hardly_depends_on_which_folds_the_values_choose():
    X, y, new, truth = THREE
    found = [
        log_loss(truth, KernelClassifier().fit(X + shift, y).predict_proba(new + shift))
        for shift in (0, 1, 100)
    ]
    assert max(found) < 1.01 * min(found)
