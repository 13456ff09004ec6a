"""Faults put into the package on purpose, to see that the checker or its tests catch each."""

import dataclasses
from fractions import Fraction

import numpy as np
import pytest
from cases import make
from proof.search import search

from kernelopt import KerneloptError, Problem, certify, kernels, losses, solve
from kernelopt.backends import improve
from kernelopt.certificate import dual, products
from kernelopt.gram import pairings
from kernelopt.numerics.ball import Ball


def kinds_of_failure(seeds):
    return {failure.kind for failure in search(seeds, per_problem=12, time_limit=30).failures}


@pytest.mark.parametrize("factor", [2, 1 + 1e-7])
@pytest.mark.parametrize(
    "kernel", [kernels.Gaussian(0.5), kernels.Nystroem(kernels.Gaussian(0.5), 5)]
)
def test_a_wrong_compiled_kernel_certifies_nothing(monkeypatch, kernel, factor):
    problem = make(losses.Hinge(), kernel=kernel)
    right, plan = solve(problem), pairings.Pairing._plan

    def wrong(*arguments):
        found = plan(*arguments)
        return dataclasses.replace(found, scale=found.scale * factor**0.5)

    monkeypatch.setattr(pairings.Pairing, "_plan", wrong)
    for attempt in (
        lambda: solve(problem),
        lambda: right.verify(problem.X, problem.y),
        lambda: certify(problem, right.coef, right.intercept),
    ):
        with pytest.raises(KerneloptError, match="compiled form"):
            attempt()


def test_the_search_sees_a_product_whose_error_is_left_out(monkeypatch):
    monkeypatch.setattr(products.FastProducts, "_spread", lambda self, coef: 0.0)
    assert kinds_of_failure([2, 14]) >= {"upper bound too low", "lower bound too high"}


def test_the_search_sees_a_dual_point_that_is_not_feasible(monkeypatch):
    monkeypatch.setattr(improve, "feasible_dual", lambda form, u: None)
    monkeypatch.setattr(dual, "exactly_feasible", lambda form, v: Ball(v, 0 * v))
    assert any(
        "too high" in kind or "KerneloptError" in kind for kind in kinds_of_failure(range(4))
    )


def test_a_halved_error_bound_is_seen_where_the_worst_case_occurs(monkeypatch):
    """The search cannot see this, as the errors in a whole problem never all take one side."""

    def every_sum_is_held():
        pairs = np.random.default_rng(0).uniform(0.5, 0.6, size=(200, 2))
        sums = [(Ball(x) + y, Fraction(x) + Fraction(y)) for x, y in pairs]
        return all(abs(exact - Fraction(ball.value)) <= ball.error for ball, exact in sums)

    assert every_sum_is_held()
    monkeypatch.setattr("kernelopt.numerics.ball.U", 2.0**-54)
    assert not every_sum_is_held()


def test_underflow_is_not_taken_for_a_fault():
    random = np.random.default_rng(0)
    X, coef = random.normal(size=(40, 3)), 1e-312 * random.normal(size=40)
    problem = Problem(X, X[:, 0], kernel=kernels.Gaussian(0.5), loss=losses.Squared(), lam=1)
    assert certify(problem, coef, 0.0).primal_objective == pytest.approx(np.mean(X[:, 0] ** 2))
