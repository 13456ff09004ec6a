"""The bounds on stacked problems, against the oracle and against the judge of one problem."""

import dataclasses
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from proof import candidates
from proof.formulas import Radial
from proof.polish import polish
from proof.problems import Case
from proof.trial import faults

from kernelopt import KerneloptError, certify, kernels, penalties
from kernelopt.certificate import stack as judging
from kernelopt.certificate.products import FastProducts
from kernelopt.estimators import KernelClassifier
from kernelopt.form.stack import Stack
from kernelopt.gram import pairings
from kernelopt.losses.bound import FormulaLoss
from kernelopt.modelling.problem import source_of, targets_of
from kernelopt.numerics.ball import Ball
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import Resources
from kernelopt.solving import Goal, minimise_stack


class StackedCase(Case):
    """An extreme problem of the kind that a stack holds."""

    def __init__(self, seed):
        super().__init__(seed)
        self._intercept = self.arguments["fit_intercept"] = True

    def _draw_loss(self):
        return self._plain_loss(self._name(["Hinge", "Hinge", "SquaredHinge", "SmoothedHinge"]))

    def _draw_penalty(self):
        return penalties.SquaredNorm(), Radial()

    def _draw_covariates(self, task):
        return np.zeros((self._size, 0))


def in_a_stack(problem):
    """The problem between two others, on its rows in other orders and at other weights."""
    size = len(problem.y)
    weights = np.ones(size) if problem.sample_weight is None else problem.sample_weight
    used = np.flatnonzero(weights)
    rows, count = np.r_[used[::-1], used, used[:-1]], len(used)
    ends, lam = np.array([0, count, 2 * count, len(rows)]), problem.lam * np.array([3, 1, 0.5])
    loss = FormulaLoss(problem.loss, targets_of(problem)[rows])
    return Stack(rows, ends, loss, weights[rows], lam), used


def trial(seed, large, count=10):
    """Yields each candidate's faults and whether it was certified."""
    case = StackedCase(seed)
    if case.repeats > 1 and not large:
        return
    try:
        problem = case.problem()
        source = source_of(problem)
        gram = source.gram(Resources(n_jobs=1))
        source.evidence(gram, needs_psd=True)
    except KerneloptError:
        return
    if gram.space is not None and type(source.fitted) is not kernels.Linear:
        return
    (stack, used), products = in_a_stack(problem), FastProducts(source, gram)
    if stack.sizes.max() > 512:
        return
    oracle, span, size = case.oracle(), stack.span(1), len(problem.y)
    optimum, dual, _ = polish(oracle)
    solved = minimise_stack(stack, products, gram, Goal(case.tol), Clock(), stored=True)
    own, none = np.bincount(used, solved.coef[span], size), np.zeros(0)
    starts = {
        "solution": candidates.Candidate(own, solved.intercepts[1], none, own),
        "optimum": candidates.Candidate(
            case.spread(optimum.coef), float(optimum.intercept), none, case.spread(dual)
        ),
    }
    random, best = np.random.default_rng([seed, 2]), oracle.judge(optimum).objective
    drawn = [candidates.draw(random, starts, True)[1] for _ in range(count)]
    for number, (whole, intercept, *_) in enumerate([*starts.values(), *drawn]):
        coef, intercepts = solved.coef.copy(), np.array([0.0, intercept, 0.0])
        coef[span] = whole[used]
        judge = judging.StackJudge(stack, products, gram, case.tol, stored=number % 3 < 2)
        try:
            verdicts = judge.judge(coef, intercepts)
        except KerneloptError:  # such as the overflow of a wild candidate
            continue
        numbers = {name: values[1] for name, values in verdicts.numbers.items()}
        found = SimpleNamespace(**numbers, certified=verdicts.certified[1], assumptions=())
        point = case.exact_point(np.bincount(used, coef[span], size), intercept, none)
        value = oracle.judge(point)
        best = min(best, value.objective)
        yield [kind for kind, _ in faults(found, case.tol, value, best, 0)], found.certified


def search(seeds, large=False):
    with warnings.catch_warnings(action="ignore"):
        found = [(seed, *each) for seed in seeds for each in trial(seed, large)]
    return {(seed, kind) for seed, kinds, _ in found for kind in kinds}, sum(f[2] for f in found)


def test_no_bound_is_on_the_wrong_side(request):
    full = request.config.getoption("--full-grid")
    seeds = range(1500 if full else 24)
    failures, certified = search(seeds, large=full)
    assert not failures
    assert certified > len(seeds)


def test_the_search_sees_a_dual_point_that_is_not_feasible(monkeypatch):
    real = judging.StackJudge._feasible_dual

    def unmoved(self, coef):
        v, residual = real(self, coef)
        return Ball(v.value, 0 * v.error), residual

    monkeypatch.setattr(judging.StackJudge, "_feasible_dual", unmoved)
    assert "lower bound too high" in {kind for _, kind in search(range(8))[0]}


def test_the_search_sees_rounding_that_is_left_out(monkeypatch):
    monkeypatch.setattr(judging, "U", 0.0)
    assert "upper bound too low" in {kind for _, kind in search(range(8))[0]}


X = np.random.default_rng(0).normal(size=(900, 3))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0.5)


@pytest.mark.parametrize("size", [90, 900])
def test_a_wrong_compiled_kernel_certifies_nothing(monkeypatch, size):
    plan = pairings.Pairing._plan

    def wrong(*arguments):
        found = plan(*arguments)
        return dataclasses.replace(found, scale=found.scale * (1 + 1e-7))

    monkeypatch.setattr(pairings.Pairing, "_plan", wrong)
    monkeypatch.setattr("kernelopt.batch.pool.minimise", None)  # so it is the stack that sees it
    with pytest.raises(KerneloptError, match="compiled form"):
        KernelClassifier().fit(X[:size], Y[:size])


@pytest.mark.parametrize("size", [90, 900])
def test_every_number_is_that_of_the_single_judge(size):
    weights = np.random.default_rng(1).uniform(0.5, 2, size)
    for solution in KernelClassifier(tol=1e-2).fit(X[:size], Y[:size], weights).solutions_:
        stacked = solution.certificate
        alone = certify(
            solution.problem, solution.coef, solution.intercept, solution.dual, tol=1e-2
        )
        for name, value in dataclasses.asdict(alone).items():
            found = dataclasses.asdict(stacked)[name]
            if name == "distance_bound":  # the root of a difference that may be all rounding
                assert found**2 == pytest.approx(value**2, abs=1e-6)
            else:
                assert found == pytest.approx(value, abs=1e-9), name
