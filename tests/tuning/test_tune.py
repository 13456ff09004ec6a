"""`tune` against brute force."""

import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.datasets import make_classification
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.svm import SVC, SVR

from kernelopt import KerneloptError, NotCertifiedWarning, Problem, kernels, losses, solve
from kernelopt.tuning import TuningWarning, tune

pytestmark = pytest.mark.filterwarnings("ignore:The best point is on")

X, LABELS = make_classification(150, 5, flip_y=0.1, random_state=0)
VALUES = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.2, len(X))
KERNEL = kernels.Gaussian(0.2)
HINGE = Problem(X, LABELS, kernel=KERNEL, loss=losses.Hinge(), C=1)
SQUARED = Problem(X, VALUES, kernel=KERNEL, loss=losses.Squared(), C=1)
CS, GAMMAS = [10.0, 0.1, 1.0], [0.05, 0.5]


@pytest.mark.parametrize(
    ("cv", "scoring"),
    [
        (selection.StratifiedKFold(3), None),
        (selection.ShuffleSplit(2, random_state=0), "roc_auc"),
        (selection.TimeSeriesSplit(2), make_scorer(fbeta_score, beta=2)),
    ],
)
def test_scores_equal_a_grid_search(cv, scoring):
    found = tune(HINGE, {"C": CS, "kernel__gamma": GAMMAS}, cv=cv, scoring=scoring, tol=1e-8)
    search = selection.GridSearchCV(
        SVC(tol=1e-7), {"C": CS, "gamma": GAMMAS}, cv=cv, scoring=scoring
    ).fit(X, LABELS)
    np.testing.assert_allclose(found.scores.ravel(), search.cv_results_["mean_test_score"])
    np.testing.assert_allclose(found.table["std"], search.cv_results_["std_test_score"], atol=1e-9)
    assert list(found.best_params.values()) == list(search.best_params_.values())
    assert found.best_score == pytest.approx(search.best_score_)
    refit = found.solution.decision_function(X)
    np.testing.assert_allclose(refit, search.decision_function(X), atol=1e-3)
    assert set(found.table["status"]) == {"optimal"}
    assert found.table["gap"].max() <= 1e-8


def test_weighted_regression_over_losses():
    weights, tubes = np.arange(len(X)) % 3 * 1.0, [0.05, 0.5]
    folds = list(selection.KFold(3).split(X))
    grid = {"loss": [losses.EpsilonInsensitive(each) for each in tubes], "C": CS}
    found = tune(SQUARED.replace(sample_weight=weights), grid, cv=folds, tol=1e-9)
    for (i, j), score in np.ndenumerate(found.scores):
        model = SVR(C=CS[j], epsilon=tubes[i], gamma=0.2, tol=1e-7)
        scores = [
            model.fit(X[a], VALUES[a], weights[a]).score(X[b], VALUES[b], weights[b])
            for a, b in folds
        ]
        assert score == pytest.approx(np.mean(scores), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("C", {}),
        ("lam", {"fit_intercept": False}),
        ("lam", {"sample_weight": np.arange(20) % 3, "covariates": X[:20, 1]}),
        ("C", {"loss": losses.Huber(0.1)}),
    ],
)
def test_leave_one_out_equals_a_fit_without_each_row(name, changes):
    problem, axis = SQUARED.replace(X=X[:20], y=VALUES[:20], **changes), [0.01, 1.0]
    found = tune(
        problem,
        {name: axis},
        cv=selection.LeaveOneOut(),
        scoring="neg_mean_squared_error",
        tol=1e-10,
    )
    weights = changes.get("sample_weight", np.ones(20))
    for value, score in zip(axis, found.scores, strict=True):
        errors = np.zeros(20)
        for row in np.flatnonzero(weights):
            rest = problem.replace(**{name: value}, sample_weight=weights * (np.arange(20) != row))
            fitted = solve(rest, tol=1e-12).predict(problem.X, covariates=problem.covariates)
            errors[row] = fitted[row] - VALUES[row]
        assert score == pytest.approx(-np.average(errors**2, weights=weights), rel=1e-4)


def test_leave_one_out_for_the_squared_loss_solves_only_the_refit(monkeypatch):
    from kernelopt.batch import Pool

    solved, real = [], Pool.solve
    monkeypatch.setattr(Pool, "solve", lambda *args: solved.append(1) or real(*args))
    found = tune(SQUARED, {"C": CS}, cv=selection.LeaveOneOut())
    assert (len(solved), set(found.table["status"])) == (1, {"optimal"})
    with pytest.raises(KerneloptError, match="Raise memory"):
        tune(SQUARED, {"C": CS}, cv=selection.LeaveOneOut(), memory="100kB")


def test_a_hold_out_share_and_groups():
    seen, groups = [], np.arange(len(X)) // 10

    def scorer(model, rows, y):
        seen.append(model.solution.problem.sample_weight == 0)
        np.testing.assert_allclose(model.predict(rows), model.solution.predict(rows))
        return 0.0

    tune(SQUARED, {"C": [1]}, cv=0.2, scoring=scorer)
    assert [each.sum() for each in seen] == [30]
    seen.clear()
    tune(SQUARED, {"C": [1]}, cv=3, scoring=scorer, groups=groups, n_jobs=1)
    assert sorted(np.concatenate([np.unique(groups[each]) for each in seen])) == list(range(15))


def test_a_costly_kernel_is_evaluated_once_for_all_folds_and_points():
    calls = []
    kernel = kernels.from_function(lambda x, z: calls.append(1) or float(x @ z + 1) ** 2)
    tune(HINGE.replace(X=X[:30], y=LABELS[:30], kernel=kernel), {"C": CS})
    assert len(calls) < 3 * 30**2  # 15 fits of their own would take about 10 times 30 ** 2


def test_an_approximated_kernel_of_full_rank_scores_like_the_exact_one():
    problem = SQUARED.replace(kernel=kernels.Nystroem(KERNEL, len(X)))
    found = tune(problem, cv=2, tol=1e-9)
    exact = tune(SQUARED, found.grid, cv=2, tol=1e-9)
    np.testing.assert_allclose(found.scores, exact.scores, atol=1e-3)


def test_wide_rows_score_as_narrow_ones_at_the_same_distances():
    grid = {"C": CS, "kernel__gamma": GAMMAS}
    found = tune(HINGE.replace(X=np.tile(X, 100) / 10), grid, tol=1e-8)
    np.testing.assert_allclose(found.scores, tune(HINGE, grid, tol=1e-8).scores)


@pytest.mark.parametrize("problem", [HINGE, SQUARED], ids=["hinge", "squared"])
def test_the_default_grid_follows_the_scale_of_the_data(problem):
    plain, scaled = tune(problem, cv=2), tune(problem.replace(X=1000 * X), cv=2)
    widths = [np.array(each.grid["kernel__gamma"]) for each in (plain, scaled)]
    np.testing.assert_allclose(widths[0], 1e6 * widths[1])
    assert plain.best_score > 0.8


def test_only_a_best_point_on_the_edge_warns(recwarn):
    tune(SQUARED, {"kernel__gamma": [1e-6, 0.1, 100]})
    assert not recwarn
    with pytest.warns(TuningWarning, match="C = 0.001 is the greatest value tried"):
        tune(SQUARED, {"C": [1e-5, 1e-4, 1e-3]})
    with pytest.warns(TuningWarning, match="kernel__gamma = 1 is the least"):
        tune(SQUARED, {"kernel": [kernels.Gaussian(1.0), kernels.Gaussian(100.0)]})


def test_failing_points_are_reported_and_the_others_kept():
    grid = {"kernel": [kernels.Sigmoid(1, 1), KERNEL], "C": [-1, 1]}
    with pytest.warns(TuningWarning, match="3 of 4 grid points failed"):
        found = tune(HINGE, grid)
    assert found.best_params == {"kernel": KERNEL, "C": 1}
    assert found.table["status"].tolist() == ["failed"] * 3 + ["optimal"]
    assert "NotPSDError" in found.table["note"][1]
    assert "NotPSDError" in repr(found)
    with pytest.raises(KerneloptError, match="C must be"):
        tune(HINGE, {"C": [-1]})


@pytest.mark.parametrize(("tol", "reached"), [(1e-4, 1e-6), (0.1, 1e-6), (1e-8, 1e-8)])
@pytest.mark.parametrize(
    "problem", [HINGE, SQUARED.replace(loss=losses.Absolute())], ids=["hinge", "absolute"]
)
def test_a_tuned_model_passes_its_own_verify(problem, tol, reached):
    solution = tune(problem, {"C": [10, 100]}, cv=2, tol=tol).solution
    assert solution.certificate.tol == reached
    assert solution.verify(X, problem.y, tol=reached).certified


def test_stochastic_steps_are_not_asked_for_more_than_tol():
    problem = HINGE.replace(kernel=kernels.Nystroem(KERNEL, 8))
    certificate = tune(problem, {"C": [1]}, cv=2, tol=0.05, backend="sgd").solution.certificate
    assert (certificate.certified, certificate.tol) == (True, 0.05)


def test_uncertified_fits_are_flagged():
    with pytest.warns(NotCertifiedWarning) as seen:
        found = tune(
            HINGE.replace(X=X[:40], y=LABELS[:40]), {"C": [1e3]}, cv=2, tol=1e-17, backend="dual"
        )
    assert "1 of 1 grid points have fits that are not certified" in str(seen[0].message)
    assert found.table["status"].tolist() == ["stalled"]


def test_threads_do_not_change_the_scores_and_progress_counts_fits(capsys):
    one = tune(HINGE, {"C": CS}, scoring="neg_loss", n_jobs=1, progress=True)
    assert "of 16 fits" in capsys.readouterr().err
    np.testing.assert_array_equal(
        one.scores, tune(HINGE, {"C": CS}, scoring="neg_loss", n_jobs=3).scores
    )


@pytest.mark.parametrize("cv", [5, selection.StratifiedKFold(5)])
def test_a_class_with_fewer_rows_than_folds(cv):
    rare = HINGE.replace(y=np.where(np.arange(len(X)) < 3, "rare", "usual"))
    with pytest.raises(KerneloptError, match=r"class 'rare' has only 3 rows.*5 folds"):
        tune(rare, {"C": CS}, cv=cv)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"gamma": [1]}, {}, "kernel__gamma"),
        ({"kernel__degree": [1]}, {}, "no such parameter"),
        ({"C": 1}, {}, "must be a list"),
        ({"C": [1], "lam": [1]}, {}, "both lam and C"),
        ({"loss": [losses.Squared()]}, {}, "cannot be compared"),
        ({"C": [1]}, {"cv": 1}, "number of folds"),
        ({"C": [1]}, {"cv": [([0, 999], [1])]}, "cannot split"),
        ({"C": [1]}, {"scoring": "acuracy"}, "scoring must be"),
    ],
)
def test_bad_arguments(grid, options, message):
    with pytest.raises(KerneloptError, match=message):
        tune(HINGE, grid, **options)
