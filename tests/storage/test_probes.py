"""A saved model refuses a user's loss or penalty that is not the one it was fitted with."""

import json
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest

from kernelopt import KerneloptError, Problem, estimators, kernels, load, losses, penalties, solve

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = np.sin(2 * X[:, 0]) + 2
KERNEL = kernels.Gaussian(0.5)


@dataclass(frozen=True)
class InUnits(losses.Loss):
    unit: float = 1.0

    def value(self, p, y):
        return (p - y / self.unit) ** 2

    def predict(self, p):
        return self.unit * p


class OnlyTheLink(InUnits):
    def value(self, p, y):
        return (p - y) ** 2


@dataclass(frozen=True)
class Ball(penalties.RadialPenalty):
    radius: float

    def value(self, r):
        return np.where(r <= self.radius, r**2, np.inf)


def tube(width):
    return lambda p, y: np.maximum(np.abs(p - y) - width / 100, 0) ** 2


def huber(delta):
    return lambda p, y: cp.huber(p - y, delta)


def by_row(weight):
    weights = np.where(np.arange(len(X)) == 7, weight, 1.0)
    return lambda p, y: cp.multiply(weights, cp.square(p - y))


def by_class(weight):
    return lambda p, y: np.where(y > 0, weight, 1) * np.logaddexp(0, -y * p)


def by_group(weight):
    return lambda p, y: np.where(y[:, 1] == 1, weight, 1) * (p - y[:, 0]) ** 2


def positive(weight):
    return lambda p, y: weight * p - y * np.log(p)


def elastic(weight):
    return lambda r: r**2 + weight * r


GROUPS = np.c_[Y, np.r_[0, 1, np.full(28, 2)]]
#: What makes the user's code from a parameter, and the problem's arguments from that code.
CASES = {
    "subclass": (InUnits, lambda own: {"loss": own}),
    "link": (OnlyTheLink, lambda own: {"loss": own}),
    "function": (tube, lambda own: {"loss": losses.from_function(own)}),
    "cvxpy": (huber, lambda own: {"loss": losses.from_cvxpy(own)}),
    "by-row": (by_row, lambda own: {"loss": losses.from_cvxpy(own)}),
    "by-class": (
        by_class,
        lambda own: {"loss": losses.from_function(own, task="classification"), "y": Y > 2},
    ),
    "by-group": (by_group, lambda own: {"loss": losses.from_function(own), "y": GROUPS}),
    "domain": (positive, lambda own: {"loss": losses.from_function(own), "covariates": X[:, 1]}),
    "in-a-sum": (tube, lambda own: {"loss": losses.Squared() + 1e-9 * losses.from_function(own)}),
    "penalty": (elastic, lambda own: {"penalty": penalties.from_cvxpy(own)}),
    "penalty-in-a-sum": (Ball, lambda own: {"penalty": penalties.Norm() + 2 * own}),
}


def problem(**changes):
    arguments = {"y": Y, "kernel": KERNEL, "loss": losses.Squared(), "lam": 0.01}
    return Problem(X, **arguments | changes)


def record(path):
    with np.load(path) as archive:
        return json.loads(archive["model.json"])["model"]["solution"]


@pytest.mark.parametrize("case", CASES)
def test_other_parameters_do_not_load_silently(case, tmp_path):
    make, arguments = CASES[case]
    own, first, second = make(3.0), tmp_path / "first", tmp_path / "second"
    name = getattr(own, "__name__", type(own).__name__)
    solution = solve(problem(**arguments(own)), tol=1e-3)
    solution.save(first)
    load(first).save(second)  # the probe outlives a load without the code
    for path in (first, second):
        with pytest.raises(KerneloptError, match=f"{name}.*differ from the saved"):
            load(path, functions={name: make(3.001)})
        loaded, new = load(path, functions={name: make(3.0)}), solution.problem.covariates
        np.testing.assert_array_equal(
            loaded.predict(X, covariates=new), solution.predict(X, covariates=new)
        )


def test_each_term_is_checked_without_the_others(tmp_path):
    solve(problem(loss=InUnits(2.0) + losses.from_function(tube(1)))).save(tmp_path / "m")
    load(tmp_path / "m", functions={"InUnits": InUnits(2.0)})
    for functions in ({"InUnits": InUnits()}, {"<lambda>": tube(2)}, {"<lambda>": lambda p: p}):
        with pytest.raises(KerneloptError, match="values differ"):
            load(tmp_path / "m", functions=functions)


def test_another_spelling_of_the_same_loss_is_taken(tmp_path):
    solve(problem(loss=losses.from_function(lambda p, y: (p - y) ** 2))).save(tmp_path / "m")
    loaded = load(tmp_path / "m", functions={"<lambda>": lambda p, y: p * p - 2 * p * y + y * y})
    assert loaded.verify(X, Y, tol=1e-5).certified


def test_a_loss_for_another_task_is_refused(tmp_path):
    solve(problem(loss=InUnits())).save(tmp_path / "m")
    with pytest.raises(KerneloptError, match="task 'classification'"):
        load(tmp_path / "m", functions={"InUnits": losses.Hinge()})


def test_an_estimator_is_checked_too(tmp_path):
    model = estimators.KernelRegressor(kernel=KERNEL, loss=InUnits(10.0))
    model.fit(X, np.c_[Y, -Y]).save(tmp_path / "m")
    loaded = load(tmp_path / "m", functions={"InUnits": InUnits(10.0)})
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(KerneloptError, match="differ from the saved"):
        load(tmp_path / "m", functions={"InUnits": InUnits()})


def test_the_librarys_own_parts_store_no_targets(tmp_path):
    solve(problem(loss=losses.Squared() + losses.Absolute())).save(tmp_path / "m")
    assert "term_probes" not in record(tmp_path / "m")
