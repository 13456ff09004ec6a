"""`descend` as a whole: what it finds, its limits and its refusals."""

import time
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut

from kernelopt import Function, Minimize, Problem, kernels, losses, penalties
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.runtime.clock import Clock
from kernelopt.tuning import TuningWarning, descend, tune

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 3))
Y = np.sin(2 * X[:, 0]) + 0.1 * RANDOM.normal(size=90)
GAUSSIAN = kernels.Gaussian(0.5)
RIDGE = Problem(X, Y, kernel=GAUSSIAN, loss=losses.Squared(), C=1)
SCALED = RIDGE.replace(kernel=kernels.LengthScales(GAUSSIAN, [1, 1, 1]))
lenient = pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")


@dataclass(frozen=True)
class Watched(kernels.Kernel):
    """A Gaussian that shows `watch` its gamma whenever it is used."""

    gamma: float
    watch: object

    def block(self, X, Z):
        self.watch(self.gamma)
        return kernels.Gaussian(self.gamma).block(X, Z)


@lenient
@pytest.mark.parametrize(("loss", "y"), [(losses.Squared(), Y), (losses.Hinge(), Y > 0)])
def test_it_finds_the_column_that_matters_and_scores_as_tune_does(loss, y):
    problem = SCALED.replace(loss=loss, y=y, sample_weight=1 + np.arange(90) % 3)
    result = descend(problem, ["C", "kernel__scales"], cv=3, max_points=15)
    first, *noise = result.best_params["kernel__scales"]
    assert min(noise) > 4 * first
    table = result.table
    assert result.best_score == table["score"].max() > table["score"][0] / 2
    assert (table["status"] == "optimal").all()
    grid = {name: [value] for name, value in result.best_params.items()}
    again = tune(problem, grid, cv=3, scoring="neg_loss", tol=1e-9)
    assert result.best_score == pytest.approx(again.best_score, rel=1e-3)
    assert list(table) == list(again.table)
    assert result.solution.certificate.certified
    assert result.solution.problem.kernel == again.solution.problem.kernel
    assert result.solution.problem.lam == again.solution.problem.lam


def test_it_converges_to_the_best_point_of_a_fine_grid(capsys):
    result = descend(RIDGE, ["lam"], cv=0.3, progress=True)
    lams = result.best_params["lam"] * np.geomspace(0.5, 2, 9)
    best = tune(RIDGE, {"lam": lams}, cv=0.3, scoring="neg_loss", tol=1e-10)
    assert best.best_params["lam"] == lams[4]
    assert "stopped falling" in repr(result)
    assert "point 1" in capsys.readouterr().err


def test_bounds_hold_and_let_a_parameter_leave_zero():
    with pytest.warns(TuningWarning, match="on a bound of C"):
        result = descend(RIDGE, ["C"], cv=2, bounds={"C": (0.5, 1.5)})
    assert result.table["C"].max() == pytest.approx(result.best_params["C"]) == 1.5
    problem = RIDGE.replace(y=X[:, 0], kernel=kernels.Polynomial(2, coef0=0.0))
    with pytest.warns(TuningWarning, match="All 3 points were tried"):
        result = descend(
            problem, ["kernel__coef0"], cv=2, bounds={"kernel__coef0": (0, 1)}, max_points=3
        )
    assert len(result.table) == 3
    assert result.best_params["kernel__coef0"] > 0


def test_a_parameter_stays_within_what_its_part_accepts():
    problem = RIDGE.replace(loss=losses.Expectile(0.6))
    with pytest.warns(TuningWarning, match="on a bound of loss__tau|were tried"):
        result = descend(problem, ["loss__tau"], cv=2, scoring=losses.Pinball(0.99999))
    assert 0.9 < result.best_params["loss__tau"] < 1
    assert result.table["score"].notna().all()


def test_it_turns_back_from_points_that_fail():
    def watch(gamma):
        if gamma < 0.02 or gamma > 0.2:
            raise ValueError("out of range")

    problem = RIDGE.replace(kernel=Watched(0.1, watch))
    with pytest.warns(TuningWarning) as caught:
        result = descend(problem, ["kernel__gamma"], cv=2, max_points=6)
    assert "ValueError: out of range" in str(caught[0].message)
    assert 0.1 < result.best_params["kernel__gamma"] <= 0.2


def test_a_fold_that_fails_on_a_thread_does_not_end_the_descent():
    """The descent wants a large nu, which is infeasible beyond twice the smaller class's share."""
    problem = RIDGE.replace(y=Y > 0.5, loss=losses.NuHinge(0.3))
    with pytest.warns(TuningWarning) as caught:
        result = descend(
            problem, ["loss__nu"], cv=2, scoring=losses.Logistic(), n_jobs=2, max_points=4
        )
    assert "infeasible" in str(caught[0].message)
    assert result.best_params["loss__nu"] > 0.3


def test_the_time_limit_keeps_the_best_point(monkeypatch):
    """Clocks run out when the third point's gamma is first seen; each point has three."""
    seen = {}

    def elapsed(self):
        return 1e3 * any(self.started < moment for moment in list(seen.values())[6:])

    monkeypatch.setattr(Clock, "elapsed", property(elapsed))
    kernel = Watched(0.01, lambda gamma: seen.setdefault(gamma, time.perf_counter()))
    problem = RIDGE.replace(kernel=kernel)
    with pytest.warns(TuningWarning, match="time limit of 600 s"):
        result = descend(problem, ["kernel__gamma"], cv=2, time_limit=600)
    assert len(result.table) == 2
    assert result.best_params["kernel__gamma"] > 0.01


def test_with_no_time_it_solves_the_start():
    with pytest.warns(TuningWarning, match="time limit"):
        result = descend(RIDGE, ["C"], time_limit=0)
    assert result.best_params == {"C": 1.0}
    assert np.isnan(result.best_score)
    assert result.table.empty
    assert "time limit" in repr(result)


def test_ctrl_c_gives_the_best_point():
    seen = set()

    def watch(gamma):
        seen.add(gamma)
        if len(seen) > 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        descend(RIDGE.replace(kernel=Watched(0.01, watch)), ["kernel__gamma"], cv=2)
    assert caught.value.best_params["kernel__gamma"] == pytest.approx(0.01 * np.e)


@pytest.mark.parametrize("loss", [losses.Squared(), losses.LogCosh()])
def test_the_memory_budget_is_kept(loss):
    with pytest.raises(TooLargeError, match="raise `memory`"):
        descend(RIDGE.replace(loss=loss), ["C"], memory="20KB")


@lenient
def test_a_grid_names_the_parts_of_sums_and_products():
    problem = RIDGE.replace(kernel=2 * GAUSSIAN + GAUSSIAN * kernels.Linear())
    grid = {"kernel__parts__0__weight": [3.0], "kernel__parts__1__parts__0": [kernels.Laplace(1)]}
    kernel = tune(problem, grid, cv=2).solution.problem.kernel
    assert kernel == 3 * GAUSSIAN + kernels.Laplace(1) * kernels.Linear()
    with pytest.raises(InputError, match="kernel__parts__0__kernel__gamma"):
        tune(problem, {"kernel__parts__2__gamma": [1]})


def positive(f, X, y):
    return [f(X) >= 0]


SEPARATE = {"y": Y > 0, "loss": losses.HardMargin()}
FOURIER = kernels.RandomFourier(kernels.RationalQuadratic(), 10)


@pytest.mark.parametrize(
    ("changes", "parameters", "options", "message"),
    [
        ({"constraints": positive}, ["C"], {}, "through constraints. Use tune"),
        ({"penalty": penalties.Norm()}, ["lam"], {}, "through the squared norm"),
        ({"loss": losses.OneClass()}, ["kernel__gamma"], {}, "no targets"),
        (SEPARATE, ["kernel__gamma"], {}, "scoring=losses.Hinge"),
        (SEPARATE, ["C"], {"scoring": losses.Hinge()}, "does not depend on C"),
        ({"kernel": kernels.Polynomial(2)}, ["kernel__degree"], {}, "is whole"),
        ({"kernel": kernels.Polynomial(2, coef0=0)}, ["kernel__coef0"], {}, "starts at 0"),
        ({"kernel": kernels.Nystroem(GAUSSIAN, 5)}, ["kernel__kernel__gamma"], {}, "landmarks"),
        ({"kernel": FOURIER}, ["kernel__kernel__alpha"], {}, "draws jump"),
        ({"kernel": kernels.Laplace(1)}, ["kernel__metric"], {}, "no real number"),
        ({}, ["kernel__width"], {}, "It can vary kernel__gamma, C, lam"),
        ({}, ["C", "lam"], {}, "one weight"),
        ({}, [], {}, "list of names"),
        ({}, {"C": [1, 2]}, {}, "list of names"),
        ({}, ["C"], {"scoring": "r2"}, "must be a loss"),
        ({}, ["C"], {"scoring": losses.Hinge()}, "is for classification"),
        ({}, ["C"], {"cv": LeaveOneOut()}, "Use cv=10"),
        ({}, ["C"], {"bounds": {"lam": (1, 2)}}, "bounds must be a dict"),
        ({}, ["C"], {"bounds": {"C": 3}}, "two numbers"),
        ({}, ["C"], {"bounds": {"C": (0, 2)}}, "lower bound on C"),
        ({}, ["C"], {"bounds": {"C": (2, 3)}}, "outside its bounds"),
        ({}, ["C"], {"max_points": 0}, "max_points"),
    ],
)
def test_refusals(changes, parameters, options, message):
    with pytest.raises(InputError, match=message):
        descend(RIDGE.replace(**changes), parameters, **options)


def test_a_minimize_is_refused():
    f = Function(GAUSSIAN)
    with pytest.raises(InputError, match="descend needs a Problem"):
        descend(Minimize(losses.Squared()(f(X), Y).mean() + f.norm() ** 2), ["lam"])
