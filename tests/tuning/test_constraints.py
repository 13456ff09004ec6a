"""Searches and paths under constraints, against loops written by hand."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, LeaveOneOut

from kernelopt import (
    Function,
    KerneloptError,
    Minimize,
    NotCertifiedWarning,
    Problem,
    kernels,
    losses,
    solve,
)
from kernelopt.tuning import TuningWarning, path, tune

pytestmark = pytest.mark.filterwarnings("ignore:The best point is on")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(18, 2))
Y = np.sin(2 * X[:, 0]) + 0.1 * RNG.normal(size=18)
KERNEL, LAMS = kernels.Gaussian(0.5), [0.1, 0.003]


def rising(f, X, y):
    return [f.derivative(X, 0) >= 0]


def capped(f, X, y):
    return [f(X) <= np.quantile(y, 0.7)]


def problem_of(X=X, y=Y, kernel=KERNEL, lam=1, **more):
    return Problem(X, y, kernel=kernel, loss=losses.Squared(), lam=lam, **more)


def held_out(train, test, **settings):
    return solve(problem_of(X[train], Y[train], **settings), tol=1e-9).predict(X[test])


@pytest.mark.parametrize(
    ("constraints", "kernel"), [(rising, KERNEL), (capped, KERNEL), (capped, kernels.Precomputed())]
)
def test_folds_see_their_training_rows_alone_and_score_as_a_loop_does(constraints, kernel):
    data, seen, folds = X if kernel is KERNEL else KERNEL(X), [], list(KFold(2).split(X))

    def recording(f, rows, y):
        places = [Y.tolist().index(value) for value in y]
        assert rows.tolist() == data[places].tolist()
        seen.append(places)
        return constraints(f, rows, y)

    problem = problem_of(data, kernel=kernel, constraints=recording)
    seen.clear()
    result = tune(problem, {"lam": LAMS}, cv=folds, tol=1e-9)
    assert seen == [*(train.tolist() for train, _ in folds for _ in LAMS), list(range(18))]
    expected = [
        np.mean(
            [r2_score(Y[b], held_out(a, b, lam=lam, constraints=constraints)) for a, b in folds]
        )
        for lam in LAMS
    ]
    assert result.scores == pytest.approx(expected, abs=1e-3)
    assert result.solution["constraint 0"].max() > 0


def test_leave_one_out_has_no_closed_form_under_constraints():
    seen, few = [], np.arange(6)

    def recording(f, X, y):
        seen.append(sorted(set(Y[few]) - set(y)))
        return capped(f, X, y)

    grid = {"constraints": [None, recording]}
    result = tune(problem_of(X[few], Y[few], lam=0.01), grid, cv=LeaveOneOut(), tol=1e-9)
    assert seen[:6] == Y[few, None].tolist()
    for score, constraints in zip(result.scores, (None, capped), strict=True):
        splits = LeaveOneOut().split(few)
        p = [held_out(a, b, lam=0.01, constraints=constraints)[0] for a, b in splits]
        assert score == pytest.approx(r2_score(Y[few], p), abs=1e-3)
    assert abs(result.scores[0] - result.scores[1]) > 0.01


@dataclass(frozen=True)
class Between:
    top: float

    def __call__(self, f, X, y):
        return {"floor": f(X) >= -0.5, "ceiling": f(X) <= self.top}


def test_an_infeasible_point_has_no_score_and_says_why():
    problem = problem_of(lam=0.01, constraints=Between(9))
    with pytest.warns(TuningWarning, match="1 of 2 grid points failed.*ceiling"):
        result = tune(problem, {"constraints__top": [-1, 0.5]}, cv=2)
    assert result.table["status"].tolist() == ["infeasible", "optimal"]
    assert result.solution.problem.constraints == Between(0.5)
    with pytest.raises(KerneloptError, match=r"No grid point could be scored.*ceiling"):
        tune(problem, {"constraints": [Between(-1)]}, cv=2)
    with pytest.warns(NotCertifiedWarning, match="ceiling"):
        solutions = path(problem.replace(constraints=Between(-1)), LAMS)
    assert [each.status for each in solutions] == ["infeasible"] * 2


def test_default_values_come_from_the_training_rows():
    problem = problem_of(kernel=kernels.Linear(), constraints=lambda f, X, y: f(50 * X[:1]) <= 1e4)
    plain = problem.replace(constraints=None)
    assert tune(problem, cv=0.3).grid == tune(plain, cv=0.3).grid
    assert path(problem).lams.tolist() == path(plain).lams.tolist()


def test_a_path_equals_separate_solves():
    problem = problem_of(constraints=rising)
    for lam, solution in zip(LAMS, path(problem, LAMS), strict=True):
        assert solution.predict(X) == pytest.approx(
            solve(problem.replace(lam=lam)).predict(X), abs=3e-3
        )
        assert solution["f"].derivative(X, 0).min() >= 0


def test_refusals():
    f = Function(KERNEL)
    for search in (tune, path):
        with pytest.raises(KerneloptError, match=r"needs a Problem.*constraints=g"):
            search(Minimize(losses.Squared()(f(X), Y).mean() + f.norm() ** 2))
    with pytest.raises(KerneloptError, match="constraints must be a function"):
        tune(problem_of(), {"constraints": [None, "rising"]})
