"""The estimators behave as scikit-learn expects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from kernelopt import KerneloptError, kernels, losses
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector

X, Y = make_blobs(90, n_features=3, centers=3, cluster_std=3, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        KernelClassifier(n_jobs=1),
        KernelClassifier(loss=losses.Logistic(), multiclass="ovr", n_jobs=1),
        KernelRegressor(),
        NoveltyDetector(),
    ],
    ids=repr,
)
def test_estimator_checks(estimator):
    passed = {each["check_name"] for each in check_estimator(estimator) if not each["exception"]}
    assert "check_sample_weight_equivalence_on_dense_data" in passed
    assert "check_sample_weight_equivalence_on_sparse_data" in passed


def test_nested_parameters_replace_parts_and_leave_the_original():
    model = KernelRegressor(kernel=kernels.Gaussian(1.0), loss=losses.Pinball(0.5))
    changed = clone(model).set_params(kernel__gamma=0.2, loss__tau=0.9)
    assert (changed.kernel, changed.loss) == (kernels.Gaussian(0.2), losses.Pinball(0.9))
    assert model.get_params()["kernel__gamma"] == 1.0
    swapped = model.set_params(kernel__degree=4, kernel=kernels.Polynomial(2))
    assert swapped.kernel == kernels.Polynomial(4)
    assert KernelClassifier().set_params(kernel__gamma=3).kernel == kernels.Gaussian(3)
    with pytest.raises(KerneloptError, match=r"no parameter 'width'.*It has"):
        model.set_params(kernel__width=1)


def test_grid_search_in_a_pipeline_reaches_kernel_and_loss():
    model = make_pipeline(StandardScaler(), KernelRegressor(loss=losses.Pinball(0.5), C=10))
    grid = {
        "kernelregressor__kernel__gamma": [0.1, 100.0],
        "kernelregressor__loss__tau": [0.02, 0.5],
    }
    best = GridSearchCV(model, grid, cv=3).fit(X, X[:, 0]).best_estimator_[-1]
    problem = best.solutions_[0].problem
    assert (problem.kernel, problem.loss) == (kernels.Gaussian(0.1), losses.Pinball(0.5))


def test_precomputed_matrices_are_cut_both_ways_by_cross_validation():
    kernel = kernels.Gaussian(0.1)
    given = cross_val_score(KernelClassifier(kernel=kernels.Precomputed()), kernel(X), Y, cv=3)
    assert given == pytest.approx(cross_val_score(KernelClassifier(kernel=kernel), X, Y, cv=3))


@pytest.mark.parametrize("kind", [KernelClassifier, KernelRegressor, NoveltyDetector])
def test_feature_names_survive_pickling_and_are_checked(kind):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = kind().fit(frame, Y)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.feature_names_in_.tolist() == list("abc")
    np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
    assert copy.certificate_ == model.certificate_
    with pytest.raises(KerneloptError, match="feature names"):
        copy.predict(frame.rename(columns={"a": "z"}))


def test_a_failed_fit_leaves_the_last_model():
    model = KernelClassifier().fit(X, Y)
    before = model.predict(X)
    with pytest.raises(KerneloptError, match="two classes"):
        model.fit(X[:, :2], np.zeros(len(X)))
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelClassifier(loss=losses.Squared()), "needs a classification loss"),
        (KernelRegressor(loss=losses.Hinge()), "needs a regression loss"),
        (KernelClassifier(kernel="rbf"), "kernels.Gaussian"),
        (KernelClassifier(multiclass="all"), "multiclass"),
        (KernelClassifier(lam=1, C=1), "not both"),
        (KernelClassifier(class_weight={7: 2}), r"names \[7\]"),
        (KernelClassifier(class_weight={0: -1}), "negative"),
        (KernelClassifier(class_weight="even"), "'balanced'"),
        (NoveltyDetector(tol=0), "tol"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(KerneloptError, match=message):
        model.fit(X, Y)
