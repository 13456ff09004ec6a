"""A sample of the search on problems with joint losses, and planted faults."""

import numpy as np
import pytest
from proof.formulas import exact, fsum, mp
from proof.joint_trial import Case, Oracle
from proof.search import search

from kernelopt.certificate import tangents
from kernelopt.losses.coupled import BoundJoint
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.running import enclose_running_log_sum

SEEDS = [2, 4, 10, 11]


def test_no_bound_is_on_the_wrong_side(full_grid):
    report = search(range(100) if full_grid else SEEDS, kind="joint", per_problem=12, time_limit=2)
    assert not report.failures, str(report)
    assert not report.refusals
    assert report.counts["certified"] >= 0.2 * report.counts["candidates"]
    assert report.counts["tight lower bounds"] >= 0.3 * report.counts["candidates"]


def leave_the_residual(monkeypatch):
    monkeypatch.setattr(tangents, "_radius", lambda *_: 0.0)


def lower_the_loss(monkeypatch):
    shares = BoundJoint.shares
    monkeypatch.setattr(
        BoundJoint,
        "shares",
        lambda self, total, weights: shares(self, total * (1 - 1e-11), weights),
    )


@pytest.mark.parametrize(
    ("plant", "kind", "seeds"),
    [
        (leave_the_residual, "lower bound too high", range(10, 99, 5)),
        (lower_the_loss, "upper bound too low", range(2, 99, 5)),
    ],
)
def test_the_search_sees_a_planted_fault(monkeypatch, plant, kind, seeds):
    plant(monkeypatch)
    reports = (search([seed], kind="joint", per_problem=16, time_limit=0.1) for seed in seeds)
    assert any(failure.kind == kind for report in reports for failure in report.failures)


@pytest.mark.parametrize("scale", [1e-3, 1, 50, 1e5])
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 6, 8])
def test_the_enclosure_holds_the_gradient(seed, scale):
    case = Case(seed)
    case.z = case.targets = None
    case.shift = scale * np.random.default_rng(seed).normal(size=case.shift.shape)
    found = case.problem()._form.blocks[0].joint.enclose_dual(case.shift.ravel())
    oracle = Oracle(case)
    slopes = oracle._risk([0] * len(oracle.rows[0]))[1]
    weights = exact(np.tile(case.s, case.count))
    for t, (value, error) in enumerate(zip(exact(found.value), exact(found.error), strict=True)):
        assert abs(value + slopes[t] * oracle.total / weights[t]) <= error + 1e-100
    assert (found.error <= 1e-12 * max(scale, 10) * (1 + np.abs(found.value))).all()


def test_a_long_running_sum_is_enclosed_tightly():
    x = np.random.default_rng(0).normal(size=1000) * 3 + np.linspace(-900, 20, 1000)
    found, powers = enclose_running_log_sum(Ball(x)), list(map(mp.exp, exact(x)))
    for i in range(0, 1000, 37):
        assert abs(mp.log(fsum(powers[: i + 1])) - found.value[i]) <= found.error[i] < 1e-11
