"""A sample of the search on problems with joint losses, and planted faults."""

import numpy as np
import pytest
from joint.parts import classes
from proof.formulas import exact, fsum, mp
from proof.joint_trial import Case, Oracle
from proof.search import search

from kernelopt import Function, Minimize, Variable, kernels, losses
from kernelopt.certificate import tangents
from kernelopt.form.coupling import offsets_for_constant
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
    case.price = 0.0
    case.shift = scale * np.random.default_rng(seed).normal(size=case.shift.shape)
    used = np.flatnonzero(np.tile(case.s, case.count))
    found = case.problem()._form.blocks[0].joint.enclose_dual(case.shift.ravel()[used])
    oracle = Oracle(case)
    slopes = oracle._risk([0] * len(oracle.rows[0]))[1]
    weights = exact(np.tile(case.s, case.count))
    for t, value, error in zip(used.tolist(), exact(found.value), exact(found.error), strict=True):
        assert abs(value + slopes[t] * oracle.total / weights[t]) <= error + 1e-100
    assert (found.error <= 1e-12 * max(scale, 10) * (1 + np.abs(found.value))).all()


def test_a_long_running_sum_is_enclosed_tightly():
    x = np.random.default_rng(0).normal(size=1000) * 3 + np.linspace(-900, 20, 1000)
    found, powers = enclose_running_log_sum(Ball(x)), list(map(mp.exp, exact(x)))
    for i in range(0, 1000, 37):
        assert abs(mp.log(fsum(powers[: i + 1])) - found.value[i]) <= found.error[i] < 1e-11


@pytest.mark.parametrize(
    ("intercept", "price", "gain", "expected"),
    [(True, 0, 1, True), (False, 0, 1, False), (False, 0.1, 1, False), (True, 0, 0.1, False)],
)
def test_coefficients_are_taken_to_add_up_to_zero_only_if_they_must(
    intercept, price, gain, expected
):
    X, labels = classes(12)
    functions = [Function(kernels.Linear(), fit_intercept=intercept) for _ in range(3)]
    scores, objective = [gain * f(X) for f in functions], sum(f.norm() ** 2 for f in functions)
    if price:
        scores[0], objective = scores[0] + (c := Variable()), objective + price * c
    form = Minimize(objective + losses.Multinomial()(scores, labels).mean())._form
    assert all((offsets_for_constant(own) is not None) == expected for own in form.by_function())
