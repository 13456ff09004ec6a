"""Estimators with constraints, against their problems solved one by one."""

import itertools
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelopt import KerneloptError, NotCertifiedWarning, Problem, kernels, load, losses, solve
from kernelopt.batch import Pool
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector

X, CODES = make_blobs(36, n_features=2, centers=3, cluster_std=1.5, random_state=0)
LABELS = np.array(["ant", "bee", "cat"])[CODES]
FRAME = pd.DataFrame(X, columns=["a", "b"])
NEW = X[:7] + 0.3
Y = np.c_[np.sin(X[:, 0]), np.cos(X[:, 1])]
KERNEL = kernels.Gaussian(0.3)


def rising(f, X, y):
    return [f.derivative(X[:4], 0) >= 0.1]


@dataclass(frozen=True)
class Capped:
    top: float

    def __call__(self, f, X, y):
        return [f(X) <= self.top]


def alone(X, y, loss, constraints=rising, **more):
    return solve(Problem(X, y, kernel=KERNEL, loss=loss, C=1, constraints=constraints, **more))


def test_pairs_get_their_own_rows_labels_and_weights():
    weights, factors = np.arange(36) % 3, {"ant": 2.0}
    model = KernelClassifier(kernel=KERNEL, class_weight=factors, constraints=rising)
    model.fit(X, LABELS, sample_weight=weights)
    duels, gaps = np.full((3, 3, len(NEW)), np.inf), np.zeros(36)
    for solution, (i, j) in zip(model.solutions_, itertools.combinations(range(3), 2), strict=True):
        rows = np.isin(CODES, (i, j)) & (weights > 0)
        shares = (weights * (1 + (CODES == 0)))[rows]
        expected = alone(X[rows], LABELS[rows], losses.Hinge(), sample_weight=shares)
        duels[j, i] = expected.decision_function(NEW)
        duels[i, j] = -duels[j, i]
        assert solution.predict(NEW).tolist() == expected.predict(NEW).tolist()
        assert solution["constraint 0"].max() > 0
        gaps[rows] += solution.certificate.row_gaps[: rows.sum()]
    assert model.decision_function(NEW) == pytest.approx(duels.min(axis=1).T, abs=5e-3)
    assert model.predict(NEW).tolist() == model.classes_[duels.min(axis=1).argmax(axis=0)].tolist()
    joint = model.certificate_
    assert joint.certified
    assert joint.primal_objective == pytest.approx(
        sum(each.primal_objective for each in model.certificates_)
    )
    assert joint.row_gaps.tolist() == gaps.tolist()


def test_each_class_against_the_rest_is_true_and_positive():
    def recalls(f, X, y):
        return [f(X[y]) >= 0.5]

    model = KernelClassifier(kernel=KERNEL, C=0.1, multiclass="ovr", constraints=recalls)
    own = model.fit(X, LABELS).decision_function(X)[np.arange(36), CODES]
    assert 0.5 <= own.min() < 0.501


def test_a_precomputed_kernel_gives_the_same_pairs():
    model = KernelClassifier(kernel=KERNEL, constraints=Capped(0.5)).fit(X, LABELS)
    other = clone(model).set_params(kernel=kernels.Precomputed()).fit(KERNEL(X), LABELS)
    scores = other.decision_function(KERNEL(NEW, X))
    assert scores == pytest.approx(model.decision_function(NEW), abs=5e-3)


@pytest.mark.parametrize("constraints", [Capped(50), lambda f, X, y: []], ids=["slack", "none"])
def test_idle_constraints_change_nothing(constraints):
    plain = KernelClassifier(kernel=KERNEL, loss=losses.NuHinge(0.6))
    model = clone(plain).set_params(constraints=constraints).fit(X, LABELS)
    expected = plain.fit(X, LABELS).decision_function(NEW)
    assert model.decision_function(NEW) == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("calibration", ["slope", "platt"])
def test_calibration_folds_get_only_their_own_rows(calibration):
    seen, two = [], CODES < 2

    def by_name(f, X, y):
        seen.append(dict(zip(X["a"], y, strict=True)))
        return [f.derivative(X[:2], "b") <= 0]

    model = KernelClassifier(kernel=KERNEL, calibration=calibration, constraints=by_name)
    probabilities = model.fit(FRAME[two], LABELS[two]).predict_proba(FRAME[two])
    whole, *folds = seen
    assert whole == dict(zip(X[two, 0], LABELS[two], strict=True))
    held_out = [item for fold in folds for item in whole.items() - fold.items()]
    assert (len(folds), sorted(held_out)) == (5, sorted(whole.items()))
    assert probabilities.sum(axis=1) == pytest.approx(1)
    order = np.argsort(model.decision_function(FRAME[two]))
    assert (np.diff(probabilities[order, 1]) >= 0).all()
    assert np.ptp(probabilities[:, 1]) > 0.2


def test_constraints_that_suit_no_fold_are_not_passed_over():
    two = CODES < 2
    model = KernelClassifier(constraints=lambda f, X, y: [np.ones(24) @ f(X) <= 0])
    with pytest.warns(UserWarning, match="No fold could be fitted"):
        model.fit(X[two], LABELS[two]).predict_proba(NEW)


@pytest.mark.parametrize("constraints", [rising, lambda f, X, y: [f(X) <= y.mean()]])
def test_each_output_has_its_own_constraints(constraints):
    model = KernelRegressor(kernel=KERNEL, constraints=constraints).fit(X, Y)
    expected = [alone(X, y, losses.Squared(), constraints).predict(NEW) for y in Y.T]
    assert model.predict(NEW) == pytest.approx(np.transpose(expected), abs=2e-3)
    assert model.certificate_.row_gaps.shape == (36,)
    plain = model.set_params(constraints=None).fit(X, Y).predict(NEW)
    assert plain.tolist() == KernelRegressor(kernel=KERNEL).fit(X, Y).predict(NEW).tolist()
    assert np.abs(plain - np.transpose(expected)).max() > 0.1


def test_a_detector_can_be_made_to_reject_known_outliers():
    plain = NoveltyDetector(kernel=KERNEL).fit(X)
    known = NEW[plain.predict(NEW) > 0][:1]
    model = NoveltyDetector(kernel=KERNEL, constraints=lambda f, X, y: [f(known) <= 0]).fit(X)
    assert model.score_samples(known) == pytest.approx([0], abs=1e-5)
    assert model.predict(known).tolist() == [-1]
    assert np.mean(model.predict(X) < 0) <= 0.1


def test_grid_search_in_a_pipeline_and_pickling():
    model = make_pipeline(StandardScaler(), KernelRegressor(constraints=Capped(-9)))
    search = GridSearchCV(model, {"kernelregressor__constraints__top": [-1, 0.5]}, cv=2)
    best = pickle.loads(pickle.dumps(search.fit(X, Y[:, 0]).best_estimator_))
    assert best.predict(X).tolist() == search.predict(X).tolist()
    assert best.predict(X).max() == pytest.approx(0.5, abs=1e-4)
    assert best[-1].solutions_[0]["constraint 0"].max() > 0


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KernelClassifier(loss=losses.Logistic()), LABELS),
        (KernelRegressor(), Y),
        (NoveltyDetector(), None),
    ],
    ids=["pairs", "outputs", "novelty"],
)
def test_a_loaded_estimator_predicts_and_verifies(model, y, tmp_path):
    model.set_params(constraints=rising).fit(FRAME, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.predict(FRAME).tolist() == model.predict(FRAME).tolist()
    assert loaded.certificate_.row_gaps.tolist() == model.certificate_.row_gaps.tolist()
    loaded = load(tmp_path / "model", functions={"rising": rising})
    assert all(each.certified for each in loaded.verify(FRAME, y))


def test_an_infeasible_problem_is_named_and_never_predicts():
    def clashing(f, X, y):
        return {"low": f(X) <= 1, "high": f(X[:1]) >= (2 if "ant" not in y else 0)}

    model = KernelClassifier(kernel=KERNEL, constraints=clashing)
    with pytest.warns(NotCertifiedWarning, match="1 of 3 .*'bee' against class 'cat'; infeasible"):
        model.fit(X, LABELS)
    assert not model.certificate_.certified
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.raises(KerneloptError, match=r"infeasible.*(low.*high|high.*low)"):
            method(NEW)


def test_problems_that_the_time_limit_leaves_are_marked():
    calls = []
    model = KernelClassifier(constraints=lambda *given: calls.append(1) or rising(*given))
    with pytest.warns(NotCertifiedWarning, match="6 of 6 problems"):
        model.set_params(time_limit=0).fit(X, np.arange(36) % 4)
    assert len(calls) <= 3  # the first, and the one that the warning names
    assert [each.status for each in model.solutions_] == ["time_limit"] * 6
    assert model.predict(NEW).shape == (7,)


def test_ctrl_c_keeps_the_problems_that_were_solved(monkeypatch):
    calls, real = itertools.count(), Pool.solve

    def interrupted(*arguments, **options):
        if next(calls):
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(Pool, "solve", interrupted)
    model = KernelClassifier(constraints=rising)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, LABELS)
    assert [each.status for each in model.solutions_] == ["optimal", "interrupted", "interrupted"]


def test_refusals_come_before_any_solve(monkeypatch):
    monkeypatch.delattr(Pool, "solve")
    with pytest.raises(KerneloptError, match="must be a function"):
        KernelRegressor(constraints=[]).fit(X, Y)
    with pytest.raises(KerneloptError, match=r"For class 'bee' against class 'cat'.*no rows"):
        KernelClassifier(constraints=lambda f, X, y: [f(X[y == "ant"]) <= 0]).fit(X, LABELS)
    with pytest.raises(MemoryError, match="fewer classes"):
        KernelClassifier(constraints=rising).fit(np.tile(X, (50, 1)), np.arange(1800) // 2)
