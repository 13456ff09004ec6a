"""`tune` on an estimator, against `GridSearchCV` on the same one."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm as theirs
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score, make_scorer, r2_score, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelopt import NotCertifiedWarning, Problem, kernels, losses, svm, tuning
from kernelopt.base.errors import InputError
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector

pytestmark = pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")

X, CODES = make_classification(
    90, 4, n_informative=3, n_redundant=0, n_classes=3, weights=[0.5, 0.3], random_state=0
)
THREE = np.array(["low", "mid", "high"])[CODES]
TWO = np.where(CODES == 1, "spam", "ham")
REAL = np.sin(X[:, 0]) + X[:, 1]
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)).astype(float)
CV, CS, GAUSSIAN = KFold(2, shuffle=True, random_state=1), [10, 0.3, 2], kernels.Gaussian(0.3)


def margin(model, X, y=None):
    """A score that any change in the model moves."""
    return float(np.mean(np.tanh(model.decision_function(X)) ** 2))


def rising(f, X, y):
    return [f.derivative(X[:4], 0) >= 0]


CASES = {
    "pairs": (KernelClassifier(class_weight="balanced"), {"C": CS}, THREE, margin),
    "rest": (
        KernelClassifier(multiclass="ovr", loss=losses.SquaredHinge(), class_weight={"mid": 3}),
        {"lam": [0.001, 0.1], "kernel__gamma": [0.1, 1]},
        THREE,
        margin,
    ),
    "lam for C": (
        KernelClassifier(C=1, loss=losses.Logistic()),
        {"lam": [0.01, 0.1]},
        THREE,
        "neg_log_loss",
    ),
    "multinomial": (KernelClassifier(multiclass="multinomial"), {"C": [1, 5]}, THREE, margin),
    "learned": (
        KernelClassifier(kernel=kernels.Learned([GAUSSIAN, kernels.Linear()])),
        {"C": [2]},
        TWO,
        margin,
    ),
    "slope": (KernelClassifier(), {"C": [0.3, 2]}, TWO, "neg_log_loss"),
    "default": (KernelClassifier(), {"C": CS, "class_weight": [None, "balanced"]}, THREE, None),
    "learning": (
        KernelClassifier(kernel=kernels.Nystroem(GAUSSIAN, 10)),
        {"C": [1, 5]},
        TWO,
        margin,
    ),
    "outputs": (KernelRegressor(), {"C": CS}, np.c_[REAL, X[:, 2]], None),
    "kinks": (
        KernelRegressor(loss=losses.Pinball(0.7)),
        {"C": CS},
        REAL,
        "neg_mean_absolute_error",
    ),
    "constrained": (KernelRegressor(constraints=rising), {"C": [5]}, REAL, None),
    "novelty": (NoveltyDetector(), {"loss__nu": [0.1, 0.4]}, None, margin),
    "SVC": (svm.SVC(tol=1e-6, class_weight="balanced"), {"C": CS}, THREE, margin),
    "SVC cut short": (svm.SVC(max_iter=5), {"C": CS}, TWO, margin),
    "NuSVC": (svm.NuSVC(tol=1e-6), {"nu": [0.2, 0.3]}, TWO, "roc_auc"),
    "SVR": (svm.SVR(tol=1e-6), {"C": CS, "gamma": ["scale", 1.0]}, REAL, None),
    "ridge": (svm.KernelRidge(kernel="rbf"), {"alpha": CS}, REAL, None),
    "pipeline": (
        make_pipeline(StandardScaler(), KernelClassifier()),
        {"kernelclassifier__C": CS, "standardscaler__with_std": [True, False]},
        THREE,
        margin,
    ),
}


def agree(estimator, grid, X, y, scoring, *, weights=None, cv=CV, groups=None):
    tol = 1e-4 if isinstance(estimator, theirs._base.BaseLibSVM | svm.KernelRidge) else 1e-9
    ours = tuning.tune(
        estimator, grid, X, y, cv=cv, scoring=scoring, tol=tol, sample_weight=weights, groups=groups
    )
    if "lam" in grid:
        grid = grid | {"C": [None]}
    options = {} if weights is None else {"sample_weight": weights}
    peer = GridSearchCV(estimator, grid, cv=cv, scoring=scoring).fit(X, y, groups=groups, **options)
    for point, score in zip(*map(peer.cv_results_.get, ("params", "mean_test_score")), strict=True):
        place = tuple(values.index(point[name]) for name, values in ours.grid.items())
        assert ours.scores[place] == pytest.approx(score, abs=2e-3)
    assert ours.best_params.items() <= peer.best_params_.items()
    found, wanted = (
        getattr(each, "decision_function", each.predict)(X) for each in (ours.estimator, peer)
    )
    np.testing.assert_allclose(found, wanted, atol=5e-3)
    return ours


@pytest.mark.filterwarnings("ignore:Solver terminated early", "ignore:3 of 3 grid points have")
@pytest.mark.parametrize("name", CASES)
def test_the_scores_and_the_refit_are_those_of_grid_search(name):
    estimator, grid, y, scoring = CASES[name]
    before = repr(estimator)
    result = agree(estimator, grid, X, y, scoring)
    assert set(result.table.status) == {"stalled" if "cut short" in name else "optimal"}
    assert result.solution is None
    assert repr(estimator) == before
    assert "refit" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
def test_weights_groups_frames_sparse_rows_and_precomputed_matrices():
    model, grid = KernelClassifier(class_weight="balanced"), {"C": [0.3, 5]}
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(X))[::-1])
    groups = np.arange(len(X)) % 7
    labels = pd.Series(THREE, frame.index, dtype="category")
    found = agree(
        model, grid, frame, labels, margin, weights=WEIGHTS, cv=GroupKFold(2), groups=groups
    )
    assert found.estimator.feature_names_in_.tolist() == list("abcd")
    agree(model, grid, sparse.coo_array(X), THREE.tolist(), margin)
    agree(model.set_params(kernel=kernels.Precomputed()), grid, GAUSSIAN(X, X), THREE, margin)


def test_sample_weights_weigh_the_score():
    train, test = next(CV.split(X))
    model = make_pipeline(StandardScaler(), svm.KernelRidge())
    found = tuning.tune(model, {}, X, REAL, sample_weight=WEIGHTS, cv=[(train, test)])
    model.fit(X[train], REAL[train], kernelridge__sample_weight=WEIGHTS[train])
    wanted = r2_score(REAL[test], model.predict(X[test]), sample_weight=WEIGHTS[test])
    assert found.best_score == pytest.approx(wanted)


@pytest.mark.parametrize(
    "scoring",
    ["f1", "average_precision", "neg_brier_score", make_scorer(f1_score),
     make_scorer(f1_score, average="macro")],
    ids=str,
)  # fmt: skip
def test_text_labels_score_as_zeros_and_ones_do(scoring):
    parts = {"kernel": GAUSSIAN, "loss": losses.Logistic(), "C": 3}
    wanted = tuning.tune(Problem(X, TWO == "spam", **parts), {}, cv=CV, scoring=scoring).best_score
    for given in ((Problem(X, TWO, **parts), {}), (KernelClassifier(**parts), {}, X, TWO)):
        assert tuning.tune(*given, cv=CV, scoring=scoring).best_score == pytest.approx(wanted, 1e-2)


def test_a_positive_class_that_is_named_is_kept():
    scorer = make_scorer(f1_score, pos_label="ham")
    found = agree(KernelClassifier(kernel=GAUSSIAN), {"C": [3]}, X, TWO, scorer)
    problem = Problem(X, TWO, kernel=GAUSSIAN, loss=losses.Hinge(), C=3)
    assert tuning.tune(problem, {}, cv=CV, scoring=scorer).best_score == found.best_score


def test_leave_one_out_scores_its_predictions_together():
    rows, labels, model = X[:14], TWO[:14], svm.SVC(tol=1e-6)
    values = cross_val_predict(model, rows, labels, cv=LeaveOneOut(), method="decision_function")
    found = tuning.tune(model, {}, rows, labels, cv=LeaveOneOut(), scoring="roc_auc")
    assert found.best_score == pytest.approx(roc_auc_score(labels, values))


def test_a_costly_kernel_is_computed_once_for_all_folds_pairs_and_points():
    entries = []

    def counted(a, b):
        entries.append(1)
        return np.exp(-0.3 * (a - b) @ (a - b))

    model = KernelClassifier(kernel=kernels.from_function(counted))
    model.fit(X, THREE)
    one_fit = sum(entries)
    entries.clear()
    found = tuning.tune(model, {"C": CS}, X, THREE, cv=3, scoring=margin, tol=1e-8)
    assert sum(entries) <= 2.5 * one_fit  # the search, and the refit
    same = tuning.tune(KernelClassifier(kernel=GAUSSIAN), {"C": CS}, X, THREE, cv=3, scoring=margin)
    np.testing.assert_allclose(found.scores, same.scores, atol=5e-3)


@pytest.mark.parametrize(("size", "classes"), [(300, 3), (700, 2), (2400, 2)])
def test_each_fit_starts_from_the_last(size, classes):
    """Stacks on a matrix and by sweeps, and a problem that is too large for one."""
    X, y = make_classification(
        size + 60, 3, n_informative=3, n_redundant=0, n_classes=classes, random_state=0
    )
    cv = [(np.arange(size), size + np.arange(60))]

    def steps(model, X, y):
        return float(model.n_iter_.sum())

    grid = {"C": [1, 1.0001]}
    cold, warm = tuning.tune(svm.SVC(), grid, X, y, cv=cv, scoring=steps).scores
    assert warm < cold / 3


@pytest.mark.parametrize(
    ("estimator", "y", "names"),
    [
        (KernelClassifier(), THREE, {"C", "kernel__gamma"}),
        (make_pipeline(StandardScaler(), svm.NuSVC()), THREE, {"nusvc__nu", "nusvc__gamma"}),
        (svm.KernelRidge(), REAL, {"alpha"}),
    ],
)
def test_the_default_grid_has_the_estimators_own_names(estimator, y, names):
    from kernelopt.runtime.resources import Resources
    from kernelopt.tuning.estimator_inputs import estimator_grid, sample_of

    grid = estimator_grid(estimator, *sample_of(estimator, X, y, None), Resources())
    assert grid.keys() == names
    ends = {name: values[-1:] for name, values in grid.items()}
    assert np.isfinite(tuning.tune(estimator, ends, X, y, cv=2).best_score)


def test_faults_are_summed_up_and_the_other_points_kept():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = tuning.tune(svm.SVC(), {"C": [-1, 1], "max_iter": [-1, 1]}, X, TWO, cv=2)
    assert found.table.status.tolist() == ["failed", "failed", "optimal", "stalled"]
    assert [each.category for each in caught].count(NotCertifiedWarning) == 1


@pytest.mark.parametrize(
    ("given", "options", "text"),
    [
        ((theirs.SVC(), {}, X, TWO), {}, "namesake from kernelopt.svm"),
        ((svm.SVC(), {}), {}, r"tune\(estimator, grid, X, y\)"),
        ((svm.SVC(), X, TWO), {}, "grid comes before"),
        ((svm.SVC(), {"c": [1]}, X, TWO), {}, "Invalid parameter 'c'"),
        ((svm.SVC(), {}, X, TWO[1:]), {}, "inconsistent numbers"),
        ((svm.SVC(), {}, X, REAL), {}, "continuous"),
        ((svm.SVC(), {}, X, THREE), {"scoring": "f1"}, "f1_macro"),
        ((svm.SVC(), {}, X, TWO), {"scoring": "neg_log_loss"}, "needs predict_proba"),
        ((svm.SVC(), {}, X, TWO), {"tol": 0.1}, "its own rule"),
        ((NoveltyDetector(), {}, X), {}, "no score of its own"),
        ((Problem(X, TWO, kernel=GAUSSIAN, loss=losses.Hinge(), C=1), {}, X), {}, "its own data"),
    ],
)
def test_bad_input_is_named(given, options, text):
    with pytest.raises(InputError, match=text):
        tuning.tune(*given, **options)
