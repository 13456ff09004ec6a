"""Time limits, on a clock that counts passes over the kernel."""

import dataclasses

import numpy as np
import pytest
from cases import make

from kernelopt import certify, losses, penalties
from kernelopt.backends.run import Goal, Run
from kernelopt.certificate import Judge
from kernelopt.gram import blocks
from kernelopt.modelling.problem import source_of
from kernelopt.runtime.clock import GRACE, Clock
from kernelopt.runtime.resources import Resources
from kernelopt.solving import Interrupted, minimise, starting_point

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

    def solve(problem, limit, **options):
        source, clock = source_of(problem), WorkClock(time_limit=limit)

        def counted(kernel, A, B):
            clock.entries.append(len(A) * len(B))
            return evaluate(kernel, A, B)

        monkeypatch.setattr(blocks, "checked_block", counted)
        resources = Resources("100kB", n_jobs=1)
        gram = blocks.BlockGram(source.fitted, source.encoded, source.diagonal, resources)
        return minimise(problem, gram, Goal(1e-9), clock, **options).solution, clock

    return solve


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
