"""Samples of the searches on groups, bounds on risks and Learned kernels, and planted faults."""

import warnings

import pytest
from proof.general_trial import GroupedTrial
from proof.learned_trial import LearnedTrial

from kernelopt.certificate import learned
from kernelopt.form import Form
from kernelopt.penalties.separate import SeparateCosts

GROUPED, LEARNED = [24, 184], [32, 11]


def reports(kind, seeds, time_limit):
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            yield kind(seed).run(20, time_limit)


@pytest.mark.parametrize(("kind", "seeds"), [(GroupedTrial, GROUPED), (LearnedTrial, LEARNED)])
def test_no_bound_is_on_the_wrong_side(full_grid, kind, seeds):
    # The sample's limit only guards against a hang, so it is the same on every machine.
    found = [*reports(kind, range(100), 1)] if full_grid else [*reports(kind, seeds, 30)]
    assert not any(report.failures for report in found), "\n".join(map(str, found))
    assert sum(report.counts["certified"] for report in found) >= len(found)
    assert sum(report.counts["tight lower bounds"] for report in found) >= 2 * len(found)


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
        (raise_the_levels, GroupedTrial, GROUPED[0], "cap exceeded"),
        (lose_a_share, GroupedTrial, GROUPED[1], "lower bound above the dual"),
        (bound_only_the_weights_given, LearnedTrial, LEARNED[0], "lower bound too high"),
    ],
)
def test_the_search_sees_a_planted_fault(monkeypatch, plant, kind, first, fault):
    """The first seed is likely to show it, but that depends on rounding."""
    plant(monkeypatch)
    found = reports(kind, range(first, first + 100), 1)
    assert any(failure.kind == fault for report in found for failure in report.failures)
