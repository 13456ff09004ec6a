"""Exported presets, run in onnxruntime."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kernelopt import KerneloptError
from kernelopt.estimators import KernelClassifier, compact
from kernelopt.svm import SVC, SVR, KernelRidge, NuSVC, NuSVR, OneClassSVM, to_onnx

pytestmark = pytest.mark.filterwarnings("error:On rows of X", "error::FutureWarning")

ALL, CODES = make_blobs(160, n_features=3, centers=4, cluster_std=4, random_state=3)
X, NEW, Y = ALL[:80] / 4, ALL[80:] / 4, CODES[:80]
NAMES = np.array(["été", "b", "007", "a"])
TARGETS = np.sin(X[:, 0]) + X[:, 1]


def run(model, rows=X, new=NEW, **arguments):
    session = InferenceSession(to_onnx(model, rows, **arguments).SerializeToString())
    return session.run(None, new if isinstance(new, dict) else {"X": new.astype(np.float32)})


@pytest.mark.parametrize("y", [Y % 2, NAMES[Y % 2], 5 - 2 * Y, NAMES[Y]])
@pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), SVC(kernel="poly", degree=2, coef0=1), NuSVC(nu=0.6)], ids=repr
)
def test_labels_and_scores(model, y):
    labels, scores = run(model.fit(X, y))
    assert labels.tolist() == model.predict(NEW).tolist()
    scores = scores[:, 0] if len(model.classes_) == 2 else scores
    assert scores == pytest.approx(model.decision_function(NEW), abs=1e-3)


@pytest.mark.parametrize("y", [Y % 2, NAMES[Y]])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_probabilities(kind, y):
    model = kind(probability=True).fit(X, y)
    labels, probabilities = run(model)
    assert labels.tolist() == model.predict(NEW).tolist()
    # onnxruntime couples the pairs by LIBSVM's iteration, which stops early.
    assert probabilities == pytest.approx(model.predict_proba(NEW), abs=1e-2)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SVR(), TARGETS),
        (SVR(epsilon=100), TARGETS),
        (NuSVR(kernel="linear"), TARGETS),
        (KernelRidge(), TARGETS),
        (KernelRidge(kernel="polynomial", degree=2), TARGETS),
        (KernelRidge(kernel="rbf", alpha=[0.1, 1]), np.c_[TARGETS, Y]),
    ],
)
def test_regression(model, y):
    (values,) = run(model.fit(X, y))
    assert values == pytest.approx(model.predict(NEW).reshape(len(NEW), -1), abs=1e-3)


def test_novelty():
    model = OneClassSVM(nu=0.2).fit(X)
    labels, scores = run(model)
    assert labels.ravel().tolist() == model.predict(NEW).tolist()
    assert scores.ravel() == pytest.approx(model.decision_function(NEW), abs=1e-4)


@pytest.mark.parametrize("model", [SVC(), SVR(), KernelRidge(kernel="rbf")], ids=repr)
def test_a_sparse_fit_is_exported_and_left_as_it_was(model):
    rows = sparse.csr_array(X * (X > -1))
    known = "sparse_interface" in sklearn.get_config()
    with sklearn.config_context(**{"sparse_interface": "sparray"} if known else {}):
        model.fit(rows, Y)
    expected, before = model.predict(NEW), pickle.dumps(model)
    assert run(model, rows)[0].ravel() == pytest.approx(expected, abs=1e-3)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), SVC()),
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 9]}, cv=2),
        OneVsRestClassifier(SVC()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_inside_other_estimators(model):
    frame, new = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, NEW))
    labels, scores = run(model.fit(frame, NAMES[Y]), frame)
    assert labels.tolist() == model.predict(new).tolist()
    assert scores.shape == (len(NEW), 4)


@pytest.mark.parametrize(
    "model", [SVC(probability=True), NuSVR(), OneClassSVM(), KernelRidge(kernel="rbf")], ids=repr
)
def test_a_compact_model_exports_the_same(model):
    name, weights = type(model).__name__.lower(), np.arange(len(X)) % 3
    whole = make_pipeline(StandardScaler(), model).fit(X, Y, **{f"{name}__sample_weight": weights})
    for found, expected in zip(run(compact(whole)), run(whole), strict=True):
        assert found == pytest.approx(expected, abs=1e-5)


def test_a_mixed_table_has_an_input_for_each_column():
    frame = pd.DataFrame({"a": X[:, 0], "count": Y * 3, "kind of": NAMES[Y % 2]})
    columns = make_column_transformer(
        (StandardScaler(), ["a", "count"]), (OneHotEncoder(), ["kind of"])
    )
    model = make_pipeline(columns, SVR()).fit(frame, TARGETS)
    feed = {name: frame[[name]].to_numpy(np.float32) for name in ("a", "count")}
    (values,) = run(model, frame, feed | {"kind_of": frame[["kind of"]].to_numpy(object)})
    assert values.ravel() == pytest.approx(model.predict(frame), abs=1e-3)


def test_options_reach_the_preset():
    model = make_pipeline(StandardScaler(), SVC()).fit(X, Y % 2)
    for key in (id(model[-1]), SVC, "svc"):
        _, scores = run(model, options={key: {"raw_scores": True}})
        assert scores[:, 1] == pytest.approx(model.decision_function(NEW), abs=1e-3)


@pytest.mark.parametrize(("model", "y"), [(SVC(), Y), (SVR(), TARGETS)])
def test_a_model_that_float32_cannot_hold_gets_a_warning(model, y):
    with pytest.warns(UserWarning, match="differs from this one.*float32"):
        to_onnx(model.fit(X + 1e9, y), X + 1e9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SVC(), "fitted estimator"),
        (lambda: SVC(kernel="precomputed").fit(X @ X.T, Y), "kernel='precomputed'"),
        (lambda: SVR(kernel=lambda a, b: a @ b.T).fit(X, Y), "kernel=<function"),
        (lambda: KernelRidge(kernel="laplacian").fit(X, Y), "kernel='laplacian'"),
        (lambda: SVC(break_ties=True).fit(X, Y), "break_ties=False"),
        (lambda: SVC(class_weight={2: 0}).fit(X, Y), "class 2 has no weight"),
        (lambda: make_pipeline(KernelClassifier()).fit(X, Y % 2), "Fit a preset"),
    ],
)
def test_what_onnx_cannot_hold_is_refused(make, message):
    with pytest.raises(KerneloptError, match=message):
        to_onnx(make(), X)


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(KerneloptError, match=r"skl2onnx.*kernelopt\[onnx\]"):
        to_onnx(SVR(), X)
