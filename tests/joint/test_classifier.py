"""KernelClassifier(multiclass="multinomial")."""

from contextlib import suppress
from unittest import SkipTest

import numpy as np
import pytest
from joint.parts import classes, multinomial
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator

from kernelopt import KerneloptError, NotCertifiedWarning, kernels, load, losses, penalties, solve
from kernelopt.estimators import KernelClassifier

X, LABELS = classes(120, 4)
NAMES = np.array(["ash", "elm", "fir", "oak"])[LABELS]
GAUSSIAN = kernels.Gaussian(0.5)


def classifier(**options):
    return KernelClassifier(**{"kernel": GAUSSIAN, "multiclass": "multinomial"} | options)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_linear_kernel_equals_logistic_regression(count, fit_intercept):
    y, weights = NAMES[LABELS % count], np.random.default_rng(0).random(len(X))
    options = {"C": 3, "class_weight": {"elm": 2.5}, "fit_intercept": fit_intercept}
    ours = classifier(kernel=kernels.Linear(), tol=1e-11, **options).fit(X, y, weights)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12, **options).fit(X, y, weights)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-5)
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-4)


def test_it_is_the_minimize_that_one_would_write():
    functions, problem = multinomial(X, NAMES, GAUSSIAN, 0.003)
    solution = solve(problem, tol=1e-10)
    expected = softmax([solution[f](X) for f in functions], axis=0).T
    for kernel, rows in (GAUSSIAN, X), (kernels.Precomputed(), GAUSSIAN(X)):
        model = classifier(kernel=kernel, lam=0.003, tol=1e-10).fit(rows, NAMES)
        assert model.predict_proba(rows) == pytest.approx(expected, abs=1e-4)
        assert model.predict_proba(rows[:1]) == pytest.approx(expected[:1], abs=1e-4)
        assert model.certificate_.upper_bound == pytest.approx(solution.certificate.upper_bound)


class Counted(kernels.Kernel):
    def __init__(self):
        self.entries = []

    def block(self, A, B):
        self.entries.append(len(A) * len(B))
        return GAUSSIAN(A, B)


def test_all_classes_share_each_evaluation_of_the_kernel():
    kernel, (X, labels) = Counted(), classes(240, 12)
    model = classifier(kernel=kernel, memory="400kB").fit(X, labels)  # the matrix does not fit
    kernel.entries.clear()
    model.predict(X)
    assert 240**2 <= sum(kernel.entries) < 1.5 * 240**2
    kernel.entries.clear()
    assert model.verify(X, labels, memory="400kB")[0].certified
    assert sum(kernel.entries) < 8 * 240**2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks(full_grid):
    """Most of them test what all classifiers share, and take seconds."""
    chosen = ("weight_equivalence_on_dense", "classifiers_classes", "pickle", "subset_invariance")
    checks = estimator_checks_generator(classifier(kernel=None, n_jobs=1))
    checks = [
        (model, check)
        for model, check in checks
        if full_grid or any(x in repr(check) for x in chosen)
    ]
    assert len(checks) >= len(chosen)
    for model, check in checks:
        with suppress(SkipTest):
            check(model)


def test_a_class_of_no_weight_has_no_probability():
    model = classifier(class_weight={"elm": 0}).fit(X, NAMES)
    without = classifier().fit(X[LABELS != 1], NAMES[LABELS != 1]).predict_proba(X)
    assert model.predict_proba(X) == pytest.approx(np.insert(without, 1, 0, axis=1), abs=1e-3)


def test_constraints_hold_for_each_class():
    model = classifier(constraints=lambda f, X, y: [f.derivative(X[y][:3], 0) >= 0]).fit(X, LABELS)
    assert model.solutions_[0]["f2"].derivative(X[LABELS == 2][:3], 0).min() >= -1e-12
    assert model.score(X, LABELS) > 0.5


def test_it_is_saved_loaded_and_verified(tmp_path):
    model = classifier(kernel=None, penalty=penalties.Power(1.5)).fit(X, NAMES, 1 + LABELS)
    model.save(tmp_path / "model.kopt")
    loaded = load(tmp_path / "model.kopt")
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()
    assert [each.certified for each in loaded.verify(X, NAMES, sample_weight=1 + LABELS)] == [True]
    for data, weights in (
        ((X + 1e-9, NAMES), 1 + LABELS),
        ((X, NAMES[::-1]), 1 + LABELS),
        ((X, NAMES), None),
    ):
        with pytest.raises(KerneloptError, match="not the data"):
            loaded.verify(*data, sample_weight=weights)
    assert model.set_params(multiclass="ovr").fit(X, NAMES).decision_function(X).shape == (120, 4)


def test_with_no_time_it_predicts_the_classes_shares():
    with pytest.warns(NotCertifiedWarning, match="time_limit"):
        model = classifier(time_limit=0).fit(X, LABELS, 1 + LABELS)
    assert model.predict_proba(X[:7]) == pytest.approx(np.tile([0.1, 0.2, 0.3, 0.4], (7, 1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": losses.Hinge()}, "a loss of its own"),
        ({"calibration": "platt"}, "probabilities itself"),
        ({"penalty": penalties.L1()}, "penalty on the norm"),
        ({"loss": losses.Multinomial(), "multiclass": "ovr"}, "multiclass='multinomial'"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(KerneloptError, match=message):
        classifier(**options).fit(X, LABELS)
