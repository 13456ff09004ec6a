import numpy as np
import pytest
from scipy import sparse
from sklearn import svm as peer
from sklearn.datasets import make_blobs
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from kernelopt import KerneloptError, NotPSDError
from kernelopt.svm import audit

X, Y = make_blobs(150, n_features=3, centers=3, cluster_std=4, random_state=3)
X /= 4
WEIGHTS = np.random.default_rng(0).integers(0, 3, len(X)).astype(float)
KINDS = [peer.SVC, peer.NuSVC, peer.SVR, peer.NuSVR, peer.OneClassSVM]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("y", [Y, Y % 2], ids=["three", "two"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_close_fit_is_certified_and_a_loose_one_is_bounded(kind, y, weights):
    close, loose = (
        audit(kind(tol=tol).fit(X, y, weights), X, y, sample_weight=weights, tol=1e-4)
        for tol in (1e-8, 0.5)
    )
    assert close.certified
    assert not loose.certified
    assert loose.dual_objective < close.dual_objective < loose.primal_objective


def test_objectives_are_those_of_the_model_as_it_is():
    signs = np.where(Y == 0, 1, -1)
    model = peer.SVC(C=3, gamma=0.5, tol=0.3).fit(X, signs)
    a, found = model.dual_coef_[0], audit(model, X, signs)
    half_square = a @ rbf_kernel(model.support_vectors_, gamma=0.5) @ a / 2
    hinge = np.maximum(1 - signs * model.decision_function(X), 0).sum()
    assert found.primal_objective == pytest.approx((half_square + 3 * hinge) / (3 * len(X)))
    assert found.dual_objective == pytest.approx((np.abs(a).sum() - half_square) / (3 * len(X)))


@pytest.mark.parametrize(
    ("kernel", "inputs"), [("rbf", sparse.csr_matrix(X)), ("precomputed", rbf_kernel(X))]
)
@pytest.mark.parametrize("weights", [None, WEIGHTS + 1], ids=["plain", "weighted"])
def test_sparse_and_precomputed_inputs(kernel, inputs, weights):
    model = peer.SVC(kernel=kernel, class_weight={0: 2}, tol=1e-8).fit(inputs, Y, weights)
    assert audit(model, inputs, Y, sample_weight=weights).certified


@pytest.mark.parametrize(
    "model", [peer.SVC(tol=1e-8), peer.SVR(tol=1e-8), KernelRidge(kernel="rbf")], ids=repr
)
def test_a_tampered_model_is_not_certified(model):
    assert audit(model.fit(X, Y), X, Y).certified
    model.dual_coef_ = 1.05 * model.dual_coef_
    assert not audit(model, X, Y).certified


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (peer.SVC().fit(X, Y), (X[::-1], Y[::-1]), "not among these rows"),
        (peer.SVC().fit(X, Y), (X[1:], Y[1:]), "it had 150 rows"),
        (peer.SVC().fit(X, Y), (X, 2 - Y), "other labels"),
        (KernelRidge().fit(X, Y), (X + 1, Y), "X differs"),
        (peer.SVC(), (X, Y), "not fitted"),
        (Ridge().fit(X, Y), (X, Y), "audit takes one of"),
    ],
)
def test_other_data_and_other_models_are_refused(model, data, message):
    with pytest.raises(KerneloptError, match=message):
        audit(model, *data)


def test_an_indefinite_kernel_has_no_certificate():
    with pytest.raises(NotPSDError):
        audit(peer.SVC(kernel="sigmoid").fit(X, Y), X, Y)
