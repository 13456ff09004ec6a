"""Samples of the searches on groups, bounds on risks and Learned kernels, and planted faults."""

import pytest
from proof.search import search

from kernelopt.certificate import learned
from kernelopt.form import Form
from kernelopt.penalties.separate import SeparateCosts

GROUPED, LEARNED = [24, 184], [32, 11]


@pytest.mark.parametrize(("kind", "seeds"), [("grouped", GROUPED), ("learned", LEARNED)])
def test_no_bound_is_on_the_wrong_side(full_grid, kind, seeds):
    # The sample's limit only guards against a hang, so it is the same on every machine.
    seeds, limit = (range(100), 1) if full_grid else (seeds, 30)
    report = search(seeds, kind=kind, per_problem=20, time_limit=limit)
    assert not report.failures, str(report)
    assert report.counts["certified"] >= len(seeds)
    assert report.counts["tight lower bounds"] >= 2 * len(seeds)


def raise_the_levels(monkeypatch):
    levels = Form.levels.func
    raised = property(lambda form: [level * (1 + 1e-13) for level in levels(form)])
    monkeypatch.setattr(Form, "levels", raised)


def lose_a_share(monkeypatch):
    shares = SeparateCosts._shares
    monkeypatch.setattr(SeparateCosts, "_shares", lambda *given: shares(*given) * (1 - 1e-4))


def bound_only_the_weights_given(monkeypatch):
    square = learned._WeightedProducts.square

    def fixed(self, *given):
        return square(self.judge.fixed(self.judge.tol).products(self.precise), *given)

    monkeypatch.setattr(learned._WeightedProducts, "square", fixed)


@pytest.mark.parametrize(
    ("plant", "kind", "first", "fault"),
    [
        (raise_the_levels, "grouped", GROUPED[0], "cap exceeded"),
        (lose_a_share, "grouped", GROUPED[1], "lower bound above the dual"),
        (bound_only_the_weights_given, "learned", LEARNED[0], "lower bound too high"),
    ],
)
def test_the_search_sees_a_planted_fault(monkeypatch, plant, kind, first, fault):
    """The first seed is likely to show it, but that depends on rounding."""
    plant(monkeypatch)
    seeds = range(first, first + 100)
    found = (search([seed], kind=kind, per_problem=20, time_limit=1) for seed in seeds)
    assert any(failure.kind == fault for report in found for failure in report.failures)
