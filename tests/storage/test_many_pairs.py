"""A classifier of more than ten classes is saved as a few arrays, and is as good once loaded."""

import json
import zipfile

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from kernelopt import KerneloptError, NotCertifiedWarning, kernels, load, losses
from kernelopt.estimators import KernelClassifier
from kernelopt.storage.models import is_marked_certified

X, CODES = make_blobs(130, n_features=3, centers=12, cluster_std=3, random_state=0)
Y = np.array(list("qwertyuiopas"))[CODES]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X)) * (CODES != 4) * (np.arange(130) > 3)


def laplace(A, B):
    return np.exp(-0.1 * np.abs(A[:, None] - B).sum(axis=2))


def saved(model, path):
    vars(model).pop("_calibration")  # as the command line does
    model.save(path)
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(KernelClassifier().fit(X, Y, WEIGHTS), tmp_path_factory.mktemp("pairs") / "model")


@pytest.mark.parametrize(
    "options",
    [
        {"C": 3},
        {"loss": losses.Logistic(), "lam": 0.01},
        {"kernel": kernels.from_function(laplace, vectorized=True)},
    ],
    ids=["stacked", "one by one", "own kernel"],
)
def test_it_comes_back_with_every_solution(options, tmp_path):
    model = KernelClassifier(**options).fit(X, Y, WEIGHTS)
    functions = {"laplace": laplace} if "kernel" in options else {}
    load(saved(model, tmp_path / "first"), functions=functions).save(tmp_path / "second")
    loaded = load(tmp_path / "second", functions=functions)
    assert len(zipfile.ZipFile(tmp_path / "second").namelist()) < len(model.solutions_) == 55
    assert is_marked_certified(tmp_path / "second")
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.certificate_ == model.certificate_
    for found, expected in zip(loaded.solutions_, model.solutions_, strict=True):
        assert found.certificate == expected.certificate
        np.testing.assert_allclose(found.dual, expected.dual, rtol=1e-12)
        np.testing.assert_array_equal(found.predict(X[:9]), expected.predict(X[:9]))
        assert (found.problem.lam, found.problem.C) == pytest.approx(
            (expected.problem.lam, expected.problem.C), rel=1e-14
        )
    assert all(each.certified for each in loaded.verify(X, Y, sample_weight=WEIGHTS))


def test_one_pair_is_saved_and_verified_alone(path, tmp_path):
    load(path).solutions_[-1].save(tmp_path / "pair")
    pair = load(tmp_path / "pair")
    rows = np.flatnonzero(np.isin(Y, pair.problem.classes) & (WEIGHTS > 0))
    assert pair.verify(X[rows], Y[rows], sample_weight=WEIGHTS[rows]).certified
    with pytest.raises(KerneloptError, match="fingerprint differs in sample_weight"):
        pair.verify(X[rows], Y[rows])


@pytest.mark.parametrize("name", ["X", "sample_weight"])
def test_other_data_is_refused(path, name):
    data = {"X": X.copy(), "sample_weight": WEIGHTS.copy()}
    data[name][-1] *= 1 + 1e-15
    with pytest.raises(KerneloptError, match=f"fingerprint differs in {name}"):
        load(path).verify(y=Y, **data)


def altered(path, target, key, change):
    with np.load(path) as archive:
        members = dict(archive)
    node = json.loads(members["model.json"])["model"]["state"]["pairs"]
    name = f"arrays/{(node | node['records'])[key]['array']}"
    members[name] = change(members[name])
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr("model.json", members.pop("model.json"))
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array)
    return target


def test_verify_believes_no_array(path, tmp_path):
    data = {"X": X, "y": Y, "sample_weight": WEIGHTS}
    for key in ("coef", "shift"):
        model = load(altered(path, tmp_path / key, key, lambda array: 1.1 * array))
        assert not all(each.certified for each in model.verify(**data))
    with pytest.raises(KerneloptError, match="support rows of f are not all among"):
        load(altered(path, tmp_path / "rows", "support_rows", np.flipud)).verify(**data)


@pytest.mark.parametrize("key", ["coef", "row_gaps", "support_rows", "shift", "note"])
def test_arrays_that_do_not_fit_together_are_refused(path, tmp_path, key):
    changes = [lambda array: array[1:]]
    changes += {"note": [np.zeros_like, lambda a: a + 9], "shift": [lambda a: a + np.nan]}.get(
        key, []
    )
    for change in changes:
        with pytest.raises(KerneloptError, match="damaged"):
            load(altered(path, tmp_path / key, key, change))


def test_pairs_that_were_not_reached_are_saved_as_such(tmp_path):
    with pytest.warns(NotCertifiedWarning):
        model = KernelClassifier(time_limit=0).fit(X, Y)
    loaded = load(saved(model, tmp_path / "model"))
    assert not is_marked_certified(tmp_path / "model")
    assert {each.status for each in loaded.solutions_} == {"time_limit"}
    assert not any(each.certified for each in loaded.verify(X, Y))
