"""Leave-one-out and influence, against fits from which the row has really been deleted."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeCV

import kernelopt
from kernelopt import Function, Minimize, Problem, kernels, losses, penalties, solve
from kernelopt.base.errors import InputError, NotCertifiedWarning, TooLargeError

N = 24
random = np.random.default_rng(3)
X, NEW = random.normal(size=(N, 2)), random.normal(size=(5, 2))
VALUES = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=N)
LABELS = np.where(VALUES + 0.5 * random.normal(size=N) > 0, "yes", "no")
WEIGHTS = random.uniform(0.5, 2, N) * (np.arange(N) != 7)
EXTRA, NEW_EXTRA = random.normal(size=N), random.normal(size=5)
GAUSSIAN = kernels.Gaussian(0.5)


def problem_for(loss, kernel=GAUSSIAN, **changes):
    y = LABELS if loss.task == "classification" else VALUES
    given = {"X": X, "y": y, "lam": 0.02, "sample_weight": WEIGHTS, "covariates": EXTRA}
    return Problem(**given | changes, kernel=kernel, loss=loss)


def deleted(problem, rows):
    """For each of these rows, by a fit on the others: its own value, and its effect on NEW."""
    weights, own, effects = problem.sample_weight, [], []
    whole = solve(problem, tol=1e-10).decision_function(NEW, covariates=NEW_EXTRA)
    for row in rows:
        rest = np.arange(N) != row
        fit = solve(
            problem.replace(
                X=X[rest], y=problem.y[rest], sample_weight=weights[rest], covariates=EXTRA[rest],
                lam=problem.lam * weights.sum() / weights[rest].sum(),
            ),
            tol=1e-10,
        )  # fmt: skip
        own.append(fit.decision_function(X[[row]], covariates=EXTRA[[row]])[0])
        effects.append(whole - fit.decision_function(NEW, covariates=NEW_EXTRA))
    return np.array(own), np.transpose(effects)


def check_against_deleting(problem, atol, rows=(0, 7, 11, 20), **options):
    solution, rows = solve(problem), list(rows)
    own, effects = deleted(problem, rows)
    found = solution.leave_one_out(**options)
    influence = solution.influence(NEW, covariates=NEW_EXTRA, **options)
    np.testing.assert_allclose(found.values[rows], own, atol=atol)
    np.testing.assert_allclose(influence.values[:, rows], effects, atol=atol)
    assert np.abs(effects).max() > 5 * atol
    assert np.array_equal(found.exact, influence.exact)
    return found


@pytest.mark.parametrize(
    "problem",
    [
        problem_for(losses.Squared()),
        problem_for(losses.Squared(), y=VALUES + 1e4),
        problem_for(0.5 * losses.Squared(), kernels.Linear(), fit_intercept=False),
    ],
)
def test_the_squared_loss_is_exact_with_no_refit(problem):
    found = check_against_deleting(problem, 1e-5, exact=True)
    assert found.exact.all()
    assert found.refits == 0
    assert "approximate" not in repr(found)


@pytest.mark.parametrize(
    "problem",
    [
        problem_for(losses.Logistic()),
        problem_for(losses.Hinge()),
        problem_for(losses.Pinball(0.3), kernels.Linear()),
        problem_for(losses.Squared(), penalty=penalties.NormBall(1.0)),
    ],
    ids=repr,
)
def test_exact_equals_deleting(problem):
    assert check_against_deleting(problem, 1e-3, exact=True).exact.all()


def test_only_support_rows_are_refitted():
    solution = solve(problem_for(losses.Hinge(), lam=0.003))
    assert solution.leave_one_out(exact=True).refits == len(solution.support) < N - 5
    assert np.array_equal(np.flatnonzero(~solution.leave_one_out().exact), solution.support)


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Linear()], ids=repr)
@pytest.mark.parametrize(
    "loss", [losses.Logistic(), losses.Huber(0.3), losses.EpsilonInsensitive(0.1)], ids=repr
)
def test_the_step_is_right_for_light_rows_and_says_that_it_approximates(loss, kernel):
    """Its error is of second order in the row's weight."""
    rows, weights = [0, 3, 11, 20], WEIGHTS.copy()
    weights[rows] = 0.02
    problem = problem_for(loss, kernel, sample_weight=weights, lam=0.3)
    effects = deleted(problem, rows)[1]
    found = solve(problem, tol=1e-10).influence(NEW, covariates=NEW_EXTRA)
    np.testing.assert_allclose(found.values[:, rows], effects, atol=0.02 * np.abs(effects).max())
    assert not found.exact.all()
    assert "approximate" in repr(found)


@pytest.mark.parametrize("C", [3, 50])
def test_the_logistic_loss_is_within_a_percent_of_refits(C):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    y = np.sign(rows[:, 0] * rows[:, 1] + rows[:, 2] / 2)
    solution = solve(Problem(rows, y, kernel=GAUSSIAN, loss=losses.Logistic(), C=C))
    fitted, step, refitted = (
        np.logaddexp(0, -y * p).mean()
        for p in (
            solution.decision_function(rows),
            solution.leave_one_out(),
            solution.leave_one_out(exact=True),
        )
    )
    assert step == pytest.approx(refitted, rel=0.01)
    assert fitted < 0.8 * refitted


def test_influence_on_the_training_rows_has_leave_one_out_on_its_diagonal():
    solution = solve(problem_for(losses.Hinge()), tol=1e-10)
    moves = solution.decision_function(X, covariates=EXTRA) - solution.leave_one_out()
    np.testing.assert_allclose(np.diag(solution.influence(X, covariates=EXTRA)), moves, atol=1e-7)


@pytest.mark.parametrize("exact", [False, True])
def test_a_precomputed_kernel_gives_the_same(exact):
    plain = solve(problem_for(losses.SquaredHinge()), tol=1e-10)
    given = solve(plain.problem.replace(X=GAUSSIAN(X, X), kernel=kernels.Precomputed()), tol=1e-10)
    np.testing.assert_allclose(
        given.influence(GAUSSIAN(NEW, X), covariates=NEW_EXTRA, exact=exact),
        plain.influence(NEW, covariates=NEW_EXTRA, exact=exact),
        atol=1e-4,
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_many_rows_go_through_features_and_equal_scikit_learn(convert):
    random = np.random.default_rng(1)
    rows = random.normal(size=(5000, 4))
    y = rows[:, 0] + random.normal(size=5000)
    problem = Problem(convert(rows), y, kernel=kernels.Linear(), loss=losses.Squared(), lam=0.01)
    found = solve(problem).leave_one_out(memory="4MB")
    oracle = RidgeCV([50.0], store_cv_results=True).fit(rows, y).cv_results_[:, 0]
    np.testing.assert_allclose((y - found) ** 2, oracle, atol=1e-9)
    assert found.exact.all()


def test_nystroem_keeps_its_landmarks():
    problem = problem_for(losses.Huber(0.3), kernels.Nystroem(GAUSSIAN, 6), covariates=None)
    solution = solve(problem)
    found = solution.leave_one_out(exact=True).values
    for row in solution.support[:3]:
        weights = WEIGHTS * (np.arange(N) != row)
        lam = problem.lam * WEIGHTS.sum() / weights.sum()
        fit = solve(problem.replace(sample_weight=weights, lam=lam), tol=1e-10)
        assert found[row] == pytest.approx(fit.decision_function(X[[row]])[0], abs=1e-4)


def test_rounding_is_not_called_exact():
    problem = problem_for(losses.Squared(), kernels.Linear(), X=X + 1e6, covariates=None)
    solution, near = solve(problem), solve(problem.replace(X=X)).leave_one_out().values
    found = solution.leave_one_out()
    assert np.abs(found.values - near).max() > 1e-6
    assert not found.exact.all()


def test_a_row_that_alone_determines_an_offset_has_no_value():
    found = solve(
        problem_for(losses.Squared(), covariates=1.0 * (np.arange(N) == 2))
    ).leave_one_out()
    assert np.flatnonzero(np.isnan(found)).tolist() == [2]
    alone = solve(Problem(X[:1], [1.0], kernel=GAUSSIAN, loss=losses.Squared(), C=1))
    assert np.isnan(alone.leave_one_out()).all()


def test_an_intercept_that_no_row_determines_needs_refits():
    signs = np.tile([1, -1], N // 2)
    solution = solve(Problem(X, signs, kernel=GAUSSIAN, loss=losses.Hinge(), C=0.01))
    with pytest.raises(InputError, match="exact=True"):
        solution.leave_one_out()
    assert (signs * solution.leave_one_out(exact=True) < 0).all()  # the other class is larger


def test_refits_that_stall_say_so():
    solution = solve(
        problem_for(losses.Hinge(), X=X[:4], y=[0, 0, 1, 1], sample_weight=None, covariates=None)
    )
    with pytest.warns(NotCertifiedWarning, match="of the refits stalled") as caught:
        solution.leave_one_out(exact=True, tol=1e-30)
    assert caught[0].filename == __file__


def test_refusals_name_the_nearest_thing(tmp_path):
    ridge, f = problem_for(losses.Squared()), Function(GAUSSIAN)
    solve(ridge).save(tmp_path / "model")
    with pytest.warns(NotCertifiedWarning):
        unfinished = solve(ridge, time_limit=0)
    for solution, remedy in [
        (kernelopt.load(tmp_path / "model"), "warm_start=solution"),
        (unfinished, "starts from an optimum"),
        (solve(problem_for(losses.NuHinge(0.3))), "Use Hinge"),
        (solve(ridge.replace(penalty=penalties.NormBall(1.0))), "exact=True"),
        (solve(ridge.replace(constraints=lambda f, X, y: [f(X[:2]) >= 0])), "LeaveOneOut"),
        (solve(Minimize(losses.Squared()(f(X), VALUES).mean() + f.norm() ** 2)), "in a loop"),
    ]:
        with pytest.raises(InputError, match=remedy):
            solution.leave_one_out()
    solution = solve(ridge)
    with pytest.raises(InputError, match="1 covariates"):
        solution.influence(NEW)
    with pytest.raises(InputError, match="True or False"):
        solution.leave_one_out(exact="no")
    with pytest.raises(TooLargeError, match="fewer rows of X"):
        solution.influence(np.zeros((2000, 2)), covariates=np.zeros(2000), memory="1MB")


def test_probabilities_equal_scikit_learns_and_survive_a_file(tmp_path):
    solution = solve(
        Problem(X, LABELS, kernel=kernels.Linear(), loss=losses.Logistic(), C=2), tol=1e-12
    )
    expected = LogisticRegression(C=2, tol=1e-12).fit(X, LABELS).predict_proba(NEW)
    np.testing.assert_allclose(solution.predict_proba(NEW), expected, atol=1e-5)
    solution.save(tmp_path / "model")
    loaded = kernelopt.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(NEW), solution.predict_proba(NEW))
    hinge = solve(solution.problem.replace(loss=losses.Hinge()))
    assert not hasattr(hinge, "predict_proba")
    with pytest.raises(InputError, match="KernelClassifier, whose `calibration`"):
        hinge.predict_proba(NEW)
