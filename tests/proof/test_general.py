"""A sample of the search on problems in the language, checks of its oracle, and planted faults."""

import dataclasses

import pytest
from proof import formulas, general_problems, problems
from proof.formulas import ONE, Radial, mpf
from proof.general_oracle import CONJUGATES, differentiated, penalty_conjugate
from proof.search import search

from kernelopt.certificate import joint, primal
from kernelopt.losses.shifted import Shifted
from kernelopt.numerics.ball import Ball

#: Every part occurs among these.
SEEDS = [78, 84, 89, 96, 109]


def test_no_bound_is_on_the_wrong_side(full_grid):
    seeds = range(200) if full_grid else SEEDS
    assert set().union(*(general_problems.Case(s).tags for s in seeds)) >= general_problems.PARTS
    # The limit only guards against a hang, so the sample is the same on every machine.
    report = search(seeds, kind="general", per_problem=25, time_limit=30)
    assert not report.failures, str(report)
    counts = report.counts
    assert counts["candidates"] >= 23 * len(seeds)
    assert counts["certified"] >= 0.1 * counts["candidates"]
    assert counts["bounds with a stated violation"] >= 0.05 * counts["candidates"]
    assert counts["tight upper bounds"] >= 0.3 * counts["candidates"]
    assert counts["tight lower bounds"] >= 0.5 * counts["candidates"]


def leave_out_a_square(monkeypatch):
    vector = joint._vector
    monkeypatch.setattr(joint, "_vector", lambda balls: vector([*balls[:-1], Ball(0.0)]))


def ignore_a_constraints_error(monkeypatch):
    excess = primal._excess
    monkeypatch.setattr(
        primal, "_excess", lambda pieces, p: excess(pieces, Ball(p.value, 0 * p.error))
    )


def drop_the_charge(monkeypatch):
    evaluate = primal.evaluate

    def uncharged(*arguments):
        point = evaluate(*arguments)
        return dataclasses.replace(point, missed=0 * point.missed)

    monkeypatch.setattr(primal, "evaluate", uncharged)


def drop_a_shift_from_phi(monkeypatch):
    def unshifted(self, v, near):
        return self.inner.enclose_phi(v, near + self.shift)

    monkeypatch.setattr(Shifted, "enclose_phi", unshifted)


@pytest.mark.parametrize(
    ("plant", "first", "part", "kind"),
    [
        (leave_out_a_square, 88, "2 functions", "upper bound too low"),
        (ignore_a_constraints_error, 57, "inequality", "constraint broken"),
        (drop_the_charge, 68, "equality", "upper bound too low"),
        (drop_a_shift_from_phi, 107, "shift", "lower bound above the dual"),
    ],
)
def test_the_search_sees_a_planted_fault(monkeypatch, plant, first, part, kind):
    """The first seed is likely to show it, but that depends on rounding."""
    plant(monkeypatch)
    seeds = (s for s in range(first, 300) if part in general_problems.Case(s).tags)
    reports = (search([seed], kind="general", per_problem=25, time_limit=0.05) for seed in seeds)
    assert any(failure.kind == kind for report in reports for failure in report.failures)


@pytest.mark.parametrize("name", CONJUGATES)
def test_the_oracles_conjugates_touch_their_losses(name):
    """At v = -l'(p), Fenchel's inequality is an equality."""
    formula, parameter = problems._PLAIN_LOSSES[name]
    parameters, step = [mpf(0.3)] * bool(parameter), mpf(2) ** -200
    loss, phi = formula(*parameters).value, CONJUGATES[name](*parameters)
    for p in map(mpf, (-1.5, 0.875, 1.125, 3)):
        v = (loss(p - step, ONE) - loss(p + step, ONE)) / (2 * step) * (1 - step)
        assert abs(phi(v, ONE) + v * p + loss(p, ONE)) < 1e-40


def test_the_oracles_penalties_and_derivatives_equal_closed_forms():
    both = Radial(((ONE, ONE), (ONE, 2 * ONE)))
    assert [penalty_conjugate(both, z * ONE) for z in (0.5, 5)] == [0, 4]
    assert penalty_conjugate(both._replace(radius=ONE), 5 * ONE) == 3
    second = [mpf(0.3), 0, 2]
    assert abs(differentiated(formulas.matern(ONE, mpf(2.5)), ONE)(second, second) - 25) < 1e-90
