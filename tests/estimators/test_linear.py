"""`coef_` and `intercept_`, against scikit-learn's linear models."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from kernelopt import kernels, load, losses
from kernelopt.estimators import KernelClassifier, KernelRegressor, compact

X, Y = make_classification(80, 6, n_informative=3, n_redundant=0, n_classes=3, random_state=0)
X[:, 1], LINEAR = 0, kernels.Linear()


def assert_terms(ours, coef, intercept):
    assert (ours.coef_.shape, np.shape(ours.intercept_)) == (coef.shape, np.shape(intercept))
    np.testing.assert_allclose(ours.coef_, coef, atol=5e-3)
    np.testing.assert_allclose(ours.intercept_, intercept, atol=5e-3)


@pytest.mark.parametrize("rows", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
def test_they_have_scikit_learns_shapes_and_values(rows):
    for y, sign in ((Y > 0, 1), (Y, -1)):
        peer = SVC(kernel="linear", tol=1e-8).fit(X, y)
        ours = KernelClassifier(kernel=LINEAR, tol=1e-9).fit(rows, y)
        assert_terms(ours, sign * peer.coef_, sign * peer.intercept_)
    for y in (X[:, 0] + Y, np.c_[Y, X[:, 2]]):
        peer = Ridge(alpha=80 * 0.1).fit(X, y)
        assert_terms(
            KernelRegressor(kernel=LINEAR, lam=0.1).fit(rows, y), peer.coef_, peer.intercept_
        )


def test_a_row_for_each_class():
    peer, options = LogisticRegression(tol=1e-8), {"kernel": LINEAR, "tol": 1e-9}
    ours = KernelClassifier(multiclass="multinomial", **options).fit(X, Y)
    assert_terms(ours, peer.fit(X, Y).coef_, peer.intercept_)
    each = OneVsRestClassifier(peer).fit(X, Y).estimators_
    ours = KernelClassifier(multiclass="ovr", loss=losses.Logistic(), **options).fit(X, Y)
    assert_terms(ours, np.vstack([m.coef_ for m in each]), np.hstack([m.intercept_ for m in each]))
    ours.fit(np.vstack([X, X[:1]]), np.append(Y, -1), np.append(np.ones(80), 0))
    assert ours.coef_.shape == (4, 6)
    np.testing.assert_allclose(ours.coef_[1:], np.vstack([m.coef_ for m in each]), atol=5e-3)


def falling(f, X, y):
    return [f.derivative(X[:1], 0) <= -0.5]


@pytest.mark.parametrize("options", [{"loss": losses.NuHinge(0.6)}, {"constraints": falling}])
def test_they_give_the_decision_values_also_once_saved_or_compact(options, tmp_path):
    model = KernelClassifier(kernel=LINEAR, **options).fit(X, Y > 0)
    model.save(tmp_path / "model")
    for each in (model, compact(model), load(tmp_path / "model")):
        values = X @ each.coef_[0] + each.intercept_
        np.testing.assert_allclose(values, model.decision_function(X), atol=1e-9)


def test_columns_are_selected_as_with_a_linear_svc():
    ours, peer = KernelClassifier(kernel=LINEAR), SVC(kernel="linear", tol=1e-6)
    for select in (lambda model: RFE(model, n_features_to_select=2), SelectFromModel):
        found, wanted = (select(model).fit(X, Y).get_support().tolist() for model in (ours, peer))
        assert found == wanted


def test_other_models_have_none():
    assert not hasattr(KernelClassifier(kernel=LINEAR), "coef_")
    with pytest.raises(AttributeError, match=r"only for kernels.Linear\(\)"):
        _ = KernelRegressor().fit(X, Y).coef_
