"""Time limits, on a clock that counts passes over the kernel; and memory, in bytes a row."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from cases import LOSSES, data, make

from kernelopt import certify, kernels, losses, penalties, solve
from kernelopt.backends import saddle
from kernelopt.backends.run import Goal, Run
from kernelopt.backends.smo import coordinate
from kernelopt.batch.pool import Pool
from kernelopt.certificate import Judge
from kernelopt.gram import blocks
from kernelopt.kernels import cubic
from kernelopt.losses import bound as bound_losses
from kernelopt.modelling.problem import form_of, source_of
from kernelopt.numerics.ball import Ball
from kernelopt.runtime.clock import GRACE, Clock
from kernelopt.runtime.resources import Resources
from kernelopt.solving import Interrupted, direct_optima, minimise, starting_point
from kernelopt.tuning import path, tune

ROWS = 600
#: A pass over all pairs of rows takes this many seconds of the test's clock.
PASS = 100.0


@dataclasses.dataclass(frozen=True)
class WorkClock(Clock):
    entries: list = dataclasses.field(default_factory=list)

    @property
    def elapsed(self):
        return PASS * sum(self.entries) / ROWS**2


@pytest.fixture
def limited(monkeypatch):
    """Solves with too little memory to keep the kernel; returns the solution and the clock."""
    evaluate = blocks.checked_block

    def solve_within(problem, limit, **options):
        source, clock = source_of(problem), WorkClock(time_limit=limit)

        def counted(kernel, A, B):
            clock.entries.append(len(A) * len(B))
            return evaluate(kernel, A, B)

        monkeypatch.setattr(blocks, "checked_block", counted)
        resources = Resources("100kB", n_jobs=1)
        gram = blocks.BlockGram(source.fitted, source.encoded, source.diagonal, resources)
        return minimise(problem, gram, Goal(1e-9), clock, **options).solution, clock

    return solve_within


def assert_true_bounds(problem, solution):
    assert solution.status == "time_limit"
    again = certify(
        problem, solution.coef, solution.intercept, solution.dual, offsets=solution.offsets
    )
    assert again.primal_objective == pytest.approx(solution.certificate.primal_objective)
    assert solution.certificate.lower_bound <= again.upper_bound


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (losses.NuHinge(0.6), {}),
        (losses.OneClass(0.6), {"lam": None}),
        (losses.EnclosingBall(0.6), {"lam": None}),
        (losses.Squared(), {"penalty": penalties.Norm()}),
        (losses.Logistic(), {"penalty": penalties.L1()}),
    ],
    ids=str,
)
def test_a_limit_shorter_than_the_first_pass_ends_that_pass(limited, loss, options):
    problem = make(loss, rows=ROWS, **options)
    solution, clock = limited(problem, 0.02 * PASS)
    assert clock.elapsed < 0.2 * PASS
    assert_true_bounds(problem, solution)


@pytest.mark.parametrize("passes", [0.7, 1.1])
@pytest.mark.parametrize(
    "loss",
    [losses.NuHinge(0.6), losses.NuInsensitive(0.8), losses.Absolute(), losses.Logistic()],
    ids=str,
)
def test_one_pass_follows_the_limit(limited, loss, passes):
    problem = make(loss, rows=ROWS, lam=1e-4)
    first, clock = limited(problem, passes * PASS)
    assert clock.elapsed < (passes + 1) * PASS
    assert_true_bounds(problem, first)
    second, clock = limited(problem, passes * PASS, start=starting_point(problem, first))
    assert clock.elapsed < (passes + 1) * PASS
    assert second.certificate.lower_bound >= first.certificate.lower_bound


@pytest.mark.parametrize("backend", ["smo", "newton"])
def test_one_verdict_at_most_ends_late(limited, monkeypatch, backend):
    ends, keep = [], Run._keep
    monkeypatch.setattr(Run, "_keep", lambda run, new: ends.append(run.time_left) or keep(run, new))
    limited(make(losses.Absolute(), rows=ROWS, lam=1e-4), 2.5 * PASS, backend=backend)
    assert sum(left < -GRACE for left in ends) == 1


def test_winding_up_again_judges_nothing(limited, monkeypatch):
    problem, verdicts, bound = make(losses.Hinge(), rows=ROWS), [], Judge.bound
    runs, wind_up = [], Run.wind_up
    monkeypatch.setattr(Run, "wind_up", lambda run: runs.append(run) or wind_up(run))
    limited(problem, 0.3 * PASS)
    run = runs[0]
    run.clock = Clock()
    assert run.best.primal.offsets.any()  # which would be tried alone
    monkeypatch.setattr(Judge, "bound", lambda *given: verdicts.append(1) or bound(*given))
    run.wind_up()
    assert not verdicts


def test_ctrl_c_is_raised_before_anything_is_judged(limited, monkeypatch):
    def interrupt(run, *estimates):
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "report", interrupt)
    monkeypatch.setattr(Judge, "bound", lambda *_: pytest.fail("It judged a point."))
    with pytest.raises(Interrupted):
        limited(make(losses.NuHinge(0.6), rows=ROWS), np.inf)


@pytest.mark.parametrize("search", [path, lambda problem: tune(problem, {"C": [1, 2]})])
def test_a_search_judges_nothing_after_ctrl_c(monkeypatch, search):
    def interrupt(run, *estimates):
        monkeypatch.setattr(Judge, "bound", lambda *_: pytest.fail("It judged a point."))
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "report", interrupt)
    with pytest.raises(KeyboardInterrupt):
        search(make(losses.Absolute()))


def test_a_disposable_fit_on_another_thread_ends_unjudged(monkeypatch):
    problem = make(losses.Absolute())
    monkeypatch.setattr(Run, "report", lambda run, *_: run.clock.interrupted.set())
    monkeypatch.setattr(Judge, "bound", lambda *_: pytest.fail("It judged a point."))
    with Pool(n_jobs=1) as pool:
        gram, goal = source_of(problem).gram(pool.resources), Goal(1e-6, disposable=True)
        assert pool.map(lambda *_: pool.solve(problem, gram, goal), [0]) == {}
    assert pool.interrupted


def test_coordinate_descent_takes_the_same_steps_in_short_calls(monkeypatch):
    problem, checks = make(losses.Hinge(), rows=1500, kernel=kernels.Linear()), []
    monkeypatch.setattr(Run, "check_time", lambda run: checks.append(1))
    whole, few = solve(problem, backend="smo"), len(checks)
    monkeypatch.setattr(coordinate, "_CALL_WORK", 100 * coordinate._STEP_WORK)
    parts = solve(problem, backend="smo")
    assert len(checks) - few > few + 1500 / 100
    np.testing.assert_allclose(parts.coef, whole.coef, atol=1e-9)


def test_a_large_factorisation_can_be_stopped(monkeypatch):
    monkeypatch.setattr(saddle, "_AT_ONCE", 10)
    monkeypatch.setattr(cubic, "_WORK", 10)
    monkeypatch.setattr(cubic, "_PANEL", 16)
    X, y = data(50)
    K = kernels.Gaussian(1)(X) + np.eye(50)
    np.testing.assert_allclose(saddle.cholesky_inverse(K.copy())(y), np.linalg.solve(K, y))
    indefinite = np.ones((50, 50)) - 1e-9 * np.eye(50)
    assert y @ saddle.cholesky_inverse(indefinite)(y) > 0
    problem = make(losses.Squared())
    gram = source_of(problem).gram(Resources())
    assert direct_optima(iter([problem]), 1, gram, Clock())
    assert not direct_optima(iter([problem]), 1, gram, Clock(time_limit=1, spent=2))


@pytest.mark.parametrize("loss", [*LOSSES, 3 * losses.Logistic()], ids=str)
def test_a_loss_in_runs_is_the_same_loss(loss, monkeypatch):
    bound, p = form_of(make(loss)).blocks[0].bound, data(seed=1)[1]
    v = np.clip(p / 4, bound.low, bound.high)

    def everything():
        balls = bound.enclose(Ball(p, 1e-9)), bound.enclose_phi(Ball(v, 1e-9 * abs(v)), p)
        arrays = [part for ball in balls for part in (ball.value, ball.error)]
        return np.broadcast_arrays(*arrays, *bound.dual_and_curvature(p))

    with np.errstate(all="ignore"):
        whole = everything()
        monkeypatch.setattr(bound_losses, "_RUN", 7)
        np.testing.assert_allclose(everything(), whole, rtol=1e-14)


def test_a_linear_solve_holds_what_the_manual_lists():
    X, y = data(40_000, columns=60)
    small = make(losses.Squared(), rows=1500, kernel=kernels.Linear())
    solve(small)
    problem = small.replace(X=X, y=y)
    tracemalloc.start()
    try:
        solution = solve(problem, memory="1MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert solution.status == "optimal"
    assert peak < 1e6 + 400 * len(X)  # a copy of X would take 480 a row
