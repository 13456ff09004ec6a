"""The presets, with scikit-learn as the oracle."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import kernel_ridge
from sklearn import svm as peer
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from kernelopt import svm
from kernelopt.base.arrays import dense

_X, _LABELS = make_blobs(260, n_features=4, centers=4, cluster_std=4.5, random_state=2)
X, NEW, LABELS = _X[:200] / 5, _X[200:] / 5, _LABELS[:200]
RANDOM = np.random.default_rng(0)
VALUES, WEIGHTS = np.sin(X[:, 0]) + RANDOM.normal(0, 0.3, 200), RANDOM.uniform(0.5, 2, 200)
MODELS = {
    "SVC-binary": ("SVC", LABELS % 2),
    "SVC-multiclass": ("SVC", np.array(list("dbca"))[LABELS]),
    "NuSVC-binary": ("NuSVC", LABELS < 2),
    "NuSVC-multiclass": ("NuSVC", LABELS),
    "SVR": ("SVR", VALUES),
    "NuSVR": ("NuSVR", VALUES),
    "OneClassSVM": ("OneClassSVM", None),
}
#: Parameters, the conversion of the inputs, and the sample weights.
SETTINGS = {
    "default": ({}, np.asarray, None),
    "weighted": ({"gamma": 0.4}, np.asarray, WEIGHTS),
    "sparse": ({"gamma": "auto"}, sparse.csr_matrix, None),
    "poly": ({"kernel": "poly", "degree": 4, "coef0": 1.0}, np.asarray, None),
    "precomputed": ({"kernel": "precomputed"}, lambda A: rbf_kernel(A, X), WEIGHTS),
    "callable": ({"kernel": rbf_kernel}, np.asarray, None),
}


def assert_alike(ours, theirs, tolerance):
    assert (sparse.issparse(ours), np.shape(ours)) == (sparse.issparse(theirs), np.shape(theirs))
    ours, theirs = dense(ours), dense(theirs)
    np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max(initial=1))


def fit_both(name, options, *data):
    return [getattr(library, name)(tol=1e-7, **options).fit(*data) for library in (svm, peer)]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("model", MODELS)
def test_attributes_and_predictions_agree(model, setting):
    (name, y), (options, convert, weights) = MODELS[model], SETTINGS[setting]
    options = options | ({"decision_function_shape": "ovo"} if "SVC" in name else {})
    ours, theirs = fit_both(name, options, convert(X), y, weights)
    for exact in ("support_", "n_support_", "classes_", "class_weight_", "shape_fit_"):
        if hasattr(theirs, exact):
            np.testing.assert_array_equal(getattr(ours, exact), getattr(theirs, exact), strict=True)
    for close in ("support_vectors_", "dual_coef_", "intercept_"):
        assert_alike(getattr(ours, close), getattr(theirs, close), 2e-3)
    for method in ("decision_function", "score_samples", "predict"):
        if hasattr(theirs, method):
            found, expected = (getattr(each, method)(convert(NEW)) for each in (ours, theirs))
            if expected.dtype.kind == "f":
                assert_alike(found, expected, 2e-4)
            else:
                np.testing.assert_array_equal(found, expected)
    assert {each for each in vars(theirs) if each[0] != "_"} <= set(dir(ours))
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert abs(ours.certificate_.relative_gap) < 1e-4


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("model", MODELS)
def test_linear_weights_agree(model, convert):
    name, y = MODELS[model]
    options = {"kernel": "linear"} | ({"nu": 0.8} if name == "NuSVC" else {})
    ours, theirs = fit_both(name, options, convert(X + 1), y)
    assert_alike(ours.coef_, theirs.coef_, 1e-3)
    assert_alike(ours.intercept_, theirs.intercept_, 1e-3)


@pytest.mark.parametrize(
    "options",
    [{"break_ties": True}, {"class_weight": "balanced"}, {"class_weight": {0: 3, 2: 0.5}, "C": 5}],
    ids=str,
)
def test_votes_and_class_weights_agree(options):
    ours, theirs = fit_both("SVC", options, X, np.minimum(LABELS, 2), None)
    assert_alike(ours.class_weight_, theirs.class_weight_, 1e-12)
    assert_alike(ours.decision_function(NEW), theirs.decision_function(NEW), 1e-4)
    np.testing.assert_array_equal(ours.predict(NEW), theirs.predict(NEW))


@pytest.mark.parametrize(
    ("options", "convert"),
    [
        ({}, np.asarray),
        ({"kernel": "rbf", "alpha": [0.1, 2.0]}, sparse.csr_matrix),
        ({"kernel": "laplacian", "alpha": 0.01}, np.asarray),
        ({"kernel": "polynomial", "degree": 2}, np.asarray),
        ({"kernel": "cosine"}, np.asarray),
        ({"kernel": "precomputed"}, lambda A: rbf_kernel(A, X)),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_kernel_ridge_agrees(options, convert, weights):
    y = np.column_stack([VALUES, LABELS]) if "alpha" in options else VALUES
    ours, theirs = (
        library.KernelRidge(**options).fit(convert(X), y, weights)
        for library in (svm, kernel_ridge)
    )
    assert_alike(ours.dual_coef_, theirs.dual_coef_, 1e-7)
    assert_alike(ours.predict(convert(NEW)), theirs.predict(convert(NEW)), 1e-7)
    assert ours.certificate_.certified


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "preset",
    [svm.SVC(), svm.NuSVC(), svm.SVR(), svm.NuSVR(), svm.OneClassSVM(), svm.KernelRidge()],
    ids=repr,
)
def test_estimator_checks(preset):
    results = check_estimator(preset, on_fail=None)
    failed = {each["check_name"]: each for each in results if each["status"] == "failed"}
    if isinstance(preset, svm.NuSVC):  # some checks' weights leave no solution at nu = 0.5
        failed = [each for each in failed.values() if "infeasible" not in str(each["exception"])]
    assert not failed
