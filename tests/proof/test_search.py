"""A sample of the search for false certificates, and checks of its oracle."""

from types import SimpleNamespace

import numpy as np
import pytest
from proof import formulas, problems
from proof.formulas import INF, ONE, ZERO, Elastic, Radial, exact, mp, mpf
from proof.oracle import Oracle, Value
from proof.polish import polish
from proof.search import search
from proof.trial import faults

PARTS = {
    *problems.LOSSES,
    *problems.PENALTIES,
    *problems.LEAVES,
    *problems.COMBINED,
    *problems.WHOLE,
    *("large", "sparse", "covariates", "zero weights"),
}


def covering_seeds():
    """Seeds among which every part occurs: each in turn brings the most new ones."""
    tags, missing, seeds = [problems.Case(seed).tags for seed in range(300)], set(PARTS), []
    assert missing <= set().union(*tags)
    while missing:
        seeds.append(max(range(len(tags)), key=lambda seed: len(tags[seed] & missing)))
        missing -= tags[seeds[-1]]
    return seeds


def test_no_bound_is_on_the_wrong_side(request):
    seeds = range(300) if request.config.getoption("--full-grid") else covering_seeds()
    # The limit only guards against a hang, so the sample is the same on every machine.
    report = search(seeds, per_problem=40, time_limit=30)
    assert not report.failures, str(report)
    counts = report.counts
    assert counts["problems solved to 20 digits"] >= 0.75 * len(seeds)
    assert counts["candidates"] >= 32 * len(seeds)
    assert counts["certified"] >= 0.2 * counts["candidates"]
    assert counts["tight upper bounds"] >= 0.5 * counts["candidates"]
    assert counts["tight lower bounds"] >= 0.25 * counts["candidates"]


def test_the_polish_finds_kernel_ridge_regression_to_30_digits():
    random = np.random.default_rng(0)
    K = formulas.gram(formulas.gaussian(ONE), exact(random.normal(size=(6, 2))))
    y, lam = exact(random.normal(size=6)), mpf(1e-9)
    oracle = Oracle(K, y, [ONE] * 6, [[]] * 6, False, formulas.squared(), Radial(), lam)
    optimum = lam * mp.fdot(y, mp.lu_solve(mp.matrix(K) + 6 * lam * mp.eye(6), y))
    assert abs(oracle.judge(polish(oracle).point).objective / optimum - 1) < 1e-30


@pytest.mark.parametrize(
    ("loss", "penalty", "optimum"),
    [
        (formulas.hinge(), Radial(), 1 / 8),
        (formulas.hinge(), Elastic(ONE), 1 / 8),
        (formulas.hard_margin(), Radial(((ONE, 3),)), 1 / 8),
        (formulas.squared_hinge(), Radial((), mpf(0.25)), 9 / 16),
        (formulas.squared(), Radial(((ONE, 1),)), 31 / 256),
    ],
)
def test_the_polish_finds_the_optimum_of_two_opposite_points(loss, penalty, optimum):
    """With f(x) = t x at x = -1 and 1, the objective is l(t, 1) + penalty(t) / 8."""
    K = [[ONE, -ONE], [-ONE, ONE]]
    oracle = Oracle(K, [-ONE, ONE], [ONE, ONE], [[], []], True, loss, penalty, ONE / 8)
    polished = polish(oracle)
    assert polished.sharp
    assert 0 <= oracle.judge(polished.point).objective - optimum + mpf(1e-90) < 1e-20


@pytest.mark.parametrize(
    ("claims", "violation", "expected"),
    [
        ({}, ZERO, []),
        ({"lower_bound": np.nextafter(1, 2)}, ZERO, ["lower bound too high"]),
        ({"upper_bound": np.nextafter(2, 1)}, ZERO, ["upper bound too low"]),
        ({"upper_bound": np.nan}, ZERO, ["NaN bound"]),
        ({"certified": True}, ZERO, ["false certificate"]),
        ({"certified": True, "assumptions": ("the optimum is zero",)}, ZERO, ["false certificate"]),
        ({}, mpf(1e-30), ["upper bound too low"]),
        ({"assumptions": ("a constraint is met with equality",)}, mpf(1e-30), []),
        ({"assumptions": ("a constraint is met with equality",)}, INF, ["upper bound too low"]),
    ],
)
def test_each_false_claim_is_named(claims, violation, expected):
    true = {"lower_bound": 1.0, "upper_bound": 2.0, "certified": False, "assumptions": ()}
    found = faults(SimpleNamespace(**true | claims), 0.4, Value(2 * ONE, violation), ONE, ZERO)
    assert [kind for kind, _ in found] == expected
