import numpy as np
import pytest
from sklearn.datasets import make_classification

from kernelopt import KerneloptError, Problem, certify, kernels, losses, penalties, solving
from kernelopt.tuning import path

X, Y = make_classification(120, 5, flip_y=0.1, random_state=0)
PROBLEM = Problem(X, Y, kernel=kernels.Gaussian(0.2), loss=losses.Hinge(), C=1)


@pytest.mark.parametrize(
    "changes",
    [{}, {"loss": losses.Logistic()}, {"penalty": penalties.Norm()}, {"penalty": penalties.L1()}],
    ids=str,
)
def test_each_solution_is_certified_at_its_own_lam_in_the_given_order(changes):
    problem, lams = PROBLEM.replace(**changes), [1e-2, 1e-3, 1e-1]
    found = path(problem, lams)
    assert found.table["lam"].tolist() == lams
    for lam, each in zip(lams, found, strict=True):
        assert certify(problem.replace(lam=lam), each.coef, each.intercept, each.dual).certified


def test_each_fit_starts_from_the_next_larger_lam(monkeypatch):
    starts, real = [], solving.path_start

    def spy(problem, previous):
        starts.append(previous.problem.lam)
        return real(problem, previous)

    monkeypatch.setattr(solving, "path_start", spy)
    path(PROBLEM, [1e-2, 1e-3, 1e-1])
    assert starts == [1e-1, 1e-2]


def test_default_lams_run_from_a_flat_model_to_a_close_fit():
    found = path(PROBLEM)
    assert np.ptp(found[0].decision_function(X)) < 1
    assert np.mean(found[-1].predict(X) == Y) > 0.95


@pytest.mark.parametrize(
    ("problem", "lams", "message"),
    [
        (PROBLEM, [], "one or more"),
        (PROBLEM, [1, 0], "Every lam"),
        (PROBLEM.replace(loss=losses.NuHinge(0.3)), [1], "does not depend on lam"),
    ],
)
def test_bad_arguments(problem, lams, message):
    with pytest.raises(KerneloptError, match=message):
        path(problem, lams)
