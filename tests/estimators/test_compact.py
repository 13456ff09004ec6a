"""Compact copies: the same answers, and none of the other rows."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from kernelopt import KerneloptError, capacity, kernels, losses, svm
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector, compact

X, CODES = make_blobs(90, 3, cluster_std=2, random_state=0)
NEW, LABELS, REAL = X[:20] + 0.3, np.array(["a", "b", "c"])[CODES], np.sin(X[:, 0] / 3)
#: Under a smooth loss, these rows are the only ones outside the support.
WEIGHTS = 1.0 * (np.arange(len(X)) % 3 > 0)
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")
TUBE = losses.EpsilonInsensitive(0.3)


def rising(f, X, y):
    return [f.derivative(NEW[:2], 0) >= 0]


CASES = {
    "pairs": (KernelClassifier(), LABELS),
    "platt": (KernelClassifier(multiclass="ovr", calibration="platt"), LABELS),
    "multinomial": (KernelClassifier(multiclass="multinomial"), LABELS),
    "constrained": (KernelRegressor(loss=TUBE, constraints=rising), REAL),
    "outputs": (KernelRegressor(loss=TUBE), np.c_[REAL, -REAL]),
    "novelty": (NoveltyDetector(loss=losses.EnclosingBall(0.1)), None),
    "SVC": (svm.SVC(probability=True), LABELS),
    "function": (svm.SVC(kernel=rbf_kernel), CODES > 0),
    "constant": (svm.SVR(kernel=rbf_kernel, epsilon=9), REAL),
    "OneClassSVM": (svm.OneClassSVM(), None),
    "ridge": (svm.KernelRidge(kernel="rbf"), REAL),
    "cosine": (svm.KernelRidge(kernel="cosine"), REAL),
}


def rows_in(data):
    """Those with any of their values in these bytes, in whatever layout."""
    return {i for i, row in enumerate(X) if any(value.tobytes() in data for value in row)}


def support_of(model):
    if hasattr(model, "_expansions") and hasattr(model._expansions, "support"):
        return set(model._expansions.support.tolist())
    return set(model.solutions_[0].support.tolist()) & set(range(len(X)))


@pytest.mark.parametrize("name", CASES)
def test_it_answers_alike_and_holds_only_its_support_rows(name):
    model, y = CASES[name]
    model.fit(X, y, WEIGHTS)
    data = pickle.dumps(compact(compact(model)))
    small = pickle.loads(data)
    for method in (each for each in METHODS if hasattr(model, each)):
        found, wanted = getattr(small, method)(NEW), getattr(model, method)(NEW)
        rounding = name in ("function", "cosine") and wanted.dtype == float
        assert found == pytest.approx(wanted) if rounding else np.array_equal(found, wanted)
    assert rows_in(data) == support_of(model)
    assert len(support_of(model)) <= 60
    assert not any(value.tobytes() in data for value in REAL)
    assert small.certificate_ == model.certificate_
    assert list(small.certificates_) == list(model.certificates_)
    assert all(type(model).__name__ in each._repr_html_() for each in (model, small))
    assert "certified" in repr(small.certificate_)
    assert len(model.certificate_.row_gaps) >= 60  # the original is as it was


def test_its_size_does_not_grow_with_the_other_rows():
    far = np.repeat([[-9.0, 0], [0, 9], [9, 0]], 700, axis=0)
    rows, labels = far + np.random.default_rng(0).normal(size=far.shape), np.arange(2100) // 700
    for model in (KernelClassifier(kernel=kernels.Linear()), svm.SVC(kernel="linear")):
        assert len(pickle.dumps(compact(model.fit(rows, labels)))) < 8000


def test_it_reaches_into_pipelines_searches_and_ensembles():
    pipeline = make_pipeline(FunctionTransformer(sparse.csr_array), svm.SVC(kernel=rbf_kernel))
    search = GridSearchCV(CalibratedClassifierCV(pipeline, cv=2), {}, cv=2).fit(X, LABELS)
    small = compact(search)
    assert len(rows_in(pickle.dumps(search))) == len(X) > len(rows_in(pickle.dumps(small)))
    np.testing.assert_allclose(small.predict_proba(NEW), search.predict_proba(NEW))


def test_many_pairs_keep_their_certificates_as_arrays():
    rows = np.random.default_rng(0).normal(size=(94, 2))
    model = svm.SVC().fit(rows, np.arange(94) // 2)
    small = pickle.loads(pickle.dumps(compact(model)))
    assert small.certificates_[1080] == model.certificates_[1080]
    assert len(small.certificates_[1080].row_gaps) == 0


def test_what_needs_the_rows_says_so_and_a_new_fit_brings_them_back(tmp_path):
    small = compact(KernelClassifier().fit(X, CODES > 0))
    assert not hasattr(small, "solutions_")
    for call in (
        lambda: small.solutions_,
        lambda: small.save(tmp_path / "m"),
        lambda: small.verify(X, CODES > 0),
    ):
        with pytest.raises(KerneloptError, match="is compact"):
            call()
    with pytest.raises(KerneloptError, match="does not hold its training rows"):
        capacity.report(small)
    assert capacity.report(small, X, CODES > 0).rows == len(X)
    assert len(small.fit(X, LABELS).verify(X, LABELS)) == len(small.certificates_) == 3
    with pytest.raises(KerneloptError, match="Call fit first"):
        compact(make_pipeline(KernelClassifier()))
