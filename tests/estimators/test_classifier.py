import itertools

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics import log_loss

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
from kernelopt.backends.smo.solver import SMO
from kernelopt.estimators import KernelClassifier

_X, _Y = make_blobs(460, n_features=3, centers=4, cluster_std=3.5, random_state=1)
X, Y, NEW = _X[:160], _Y[:160], _X[160:]
KERNEL = kernels.Gaussian(0.03)


@pytest.mark.parametrize(
    "parts",
    [
        {"loss": losses.Hinge(), "C": 3},
        {"loss": losses.Logistic(), "lam": 1e-3},
        {"loss": losses.SquaredHinge(), "penalty": penalties.Norm(), "lam": 1e-2},
    ],
    ids=str,
)
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_each_solution_is_certified_for_a_problem_built_by_hand(multiclass, parts):
    model = KernelClassifier(kernel=KERNEL, multiclass=multiclass, **parts).fit(X, Y)
    sides = list(itertools.combinations(range(4), 2 if multiclass == "ovo" else 1))
    scores = np.full((len(NEW), 4), np.inf)
    for side, found in zip(sides, model.solutions_, strict=True):
        rows = np.isin(Y, side) | (len(side) == 1)
        problem = Problem(X[rows], Y[rows] == side[-1], kernel=KERNEL, **parts)
        again = certify(problem, found.coef, found.intercept, found.dual)
        assert again.certified
        assert again.primal_objective == pytest.approx(found.certificate.primal_objective)
        np.testing.assert_array_equal(found.problem.X, X[rows])
        values = KERNEL(NEW, X[rows]) @ found.coef + found.intercept
        for label, sign in zip(side[::-1], (1, -1), strict=False):
            scores[:, label] = np.minimum(scores[:, label], sign * values)
    np.testing.assert_allclose(model.decision_function(NEW), scores, atol=1e-9)
    assert model.certificate_.relative_gap == max(c.relative_gap for c in model.certificates_)


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic(), losses.NuHinge(0.4)], ids=str)
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_the_most_probable_class_is_predicted(multiclass, loss):
    names = np.array(["pear", "apple", "quince", "fig"])
    model = KernelClassifier(kernel=KERNEL, loss=loss, multiclass=multiclass).fit(X, names[Y])
    probabilities = model.predict_proba(NEW)
    assert model.classes_.tolist() == sorted(names)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(NEW))
    assert log_loss(names[_Y[160:]], probabilities) < 0.8 * np.log(4)


def test_logistic_probabilities_are_the_model_s_own():
    model = KernelClassifier(kernel=KERNEL, loss=losses.Logistic()).fit(X, Y > 1)
    np.testing.assert_allclose(model.predict_proba(NEW)[:, 1], expit(model.decision_function(NEW)))
    assert model.predict(NEW).dtype == bool


def test_calibration_is_not_misled_by_an_overfitted_model():
    A, y = make_classification(1600, 5, flip_y=0.4, random_state=0)
    model = KernelClassifier(kernel=kernels.Gaussian(2.0), C=1000).fit(A[:600], y[:600])
    assert model.score(A[:600], y[:600]) > 0.97
    confidence = model.predict_proba(A[600:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(A[600:], y[600:]), abs=0.06)


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_class_with_no_weight_keeps_its_column(multiclass, absent):
    kept = absent != Y
    model = KernelClassifier(multiclass=multiclass).fit(X, Y, sample_weight=kept)
    without = KernelClassifier(multiclass=multiclass).fit(X[kept], Y[kept])
    probabilities = model.predict_proba(NEW)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert not probabilities[:, absent].any()
    others = np.delete(probabilities, absent, axis=1)
    np.testing.assert_allclose(others, without.predict_proba(NEW), atol=5e-3)
    np.testing.assert_array_equal(model.decision_function(NEW).argmax(axis=1), model.predict(NEW))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_integer_weights_equal_repetition(class_weight):
    counts = np.random.default_rng(0).integers(0, 4, len(X)) * (1 + (Y == 0))
    model = KernelClassifier(class_weight=class_weight, tol=1e-10)
    weighted = model.fit(X, Y, sample_weight=counts).decision_function(NEW)
    repeated = model.fit(X.repeat(counts, axis=0), Y.repeat(counts)).decision_function(NEW)
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


def test_class_weights_multiply_sample_weights():
    y, weights = np.where(Y == 0, "rare", "usual"), np.linspace(0.5, 2, len(X))
    model = KernelClassifier(kernel=KERNEL, class_weight={"rare": 5}).fit(X, y, weights)
    both = weights * np.where(Y == 0, 5, 1)
    alone = solve(Problem(X, y, kernel=KERNEL, loss=losses.Hinge(), C=1, sample_weight=both))
    expected = alone.certificate.primal_objective
    assert model.certificate_.primal_objective == pytest.approx(expected, rel=2e-6)


def test_a_class_of_one_row_is_fitted_and_calibrated():
    y = np.append(Y[:-1] % 2, 2)
    assert KernelClassifier().fit(X, y).predict_proba(NEW).shape == (len(NEW), 3)


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Linear(),
        kernels.Nystroem(KERNEL, 20),
        kernels.RandomFourier(KERNEL, 20),
        KERNEL + kernels.Linear(),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_predicting_all_pairs_together_equals_each_alone(kernel):
    model = KernelClassifier(kernel=kernel).fit(X, Y % 3)
    against_first = [each.decision_function(NEW) for each in model.solutions_[:2]]
    np.testing.assert_allclose(
        model.decision_function(NEW)[:, 0], -np.maximum(*against_first), atol=1e-8
    )
    assert all(each.certified for each in model.verify(X, Y % 3))


def test_strings_as_inputs():
    texts = [letter * count + "xy" for letter in "abc" for count in range(2, 8)]
    model = KernelClassifier(kernel=kernels.Spectrum(2)).fit(texts, [text[0] for text in texts])
    assert model.predict(["cccc", "aaaa", "bbbb"]).tolist() == ["c", "a", "b"]


def test_one_warning_names_the_worst_uncertified_problem():
    with pytest.warns(NotCertifiedWarning, match="6 of 6 problems, the worst being class") as seen:
        model = KernelClassifier(time_limit=0).fit(X, Y)
    assert [each.filename for each in seen] == [__file__]
    assert not model.certificate_.certified


def test_a_classifier_saved_without_calibration_says_so(tmp_path):
    model = KernelClassifier().fit(X, Y)
    del model._calibration  # as the command line does
    model.save(tmp_path / "first")
    load(tmp_path / "first").save(tmp_path / "second")
    loaded = load(tmp_path / "second")
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    with pytest.raises(KerneloptError, match="saved without calibration"):
        loaded.predict_proba(NEW)


def test_verify_rejects_pairs_that_are_read_as_one_against_the_rest():
    model = KernelClassifier().fit(X, Y % 3)
    model._pairs = False
    with pytest.raises(KerneloptError, match="multiclass='ovo'"):
        model.verify(X, Y % 3)


def test_calibration_far_from_zero_does_not_chase_rounding(monkeypatch):
    rows, labels = make_blobs(60, n_features=3, cluster_std=4, random_state=0)
    model = KernelClassifier(kernel=kernels.Linear(), C=1)
    expected = model.fit(rows, labels).predict(rows)
    sweeps, sweep = itertools.count(), SMO._sweep

    def counted(*args):
        assert next(sweeps) < 2000
        return sweep(*args)

    monkeypatch.setattr(SMO, "_sweep", counted)
    found = model.fit(rows + 1.7e9, labels).predict_proba(rows + 1.7e9)
    np.testing.assert_array_equal(found.argmax(axis=1), expected)  # the folds depend on the values
