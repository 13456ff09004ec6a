"""The move to an exactly feasible dual point, against a search in rational numbers."""

from fractions import Fraction

import numpy as np
import pytest
from cases import GAUSSIAN, data

from kernelopt import Problem, losses
from kernelopt.backends.repair import feasible_dual
from kernelopt.certificate.feasibility import exactly_feasible

rational = np.frompyfunc(Fraction, 1, 1)


def solved(matrix, right):
    """By elimination, on a square and regular matrix."""
    rows = np.c_[matrix, right]
    for k in range(len(rows)):
        pivot = k + np.flatnonzero(rows[k:, k])[0]
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k] /= rows[k, k]
        rows -= np.outer(np.where(np.arange(len(rows)) == k, 0, rows[:, k]), rows[k])
    return rows[:, -1]


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("count", [0, 3, 12])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.NuHinge(0.3), losses.Squared()], ids=repr)
def test_the_ball_holds_a_point_that_is_exactly_feasible(loss, count, offset):
    random, (X, y) = np.random.default_rng(count), data(60)
    weights = random.uniform(0.1, 3, 60)
    covariates = random.normal(size=(60, count)) + offset if count else None
    form = Problem(
        X, np.sign(y), kernel=GAUSSIAN, loss=loss, C=1, sample_weight=weights, covariates=covariates
    )._form
    v = feasible_dual(form, np.sign(y) * random.uniform(-0.5, 1.5, 60) / 60)
    ball = exactly_feasible(form, v)
    pivots = np.flatnonzero(ball.error)
    columns = rational(form.offsets.columns) * rational(weights) / sum(rational(weights))
    residual = rational(form.offsets.prices) - columns @ rational(ball.value)
    assert residual.any()
    move = solved(columns[:, pivots], residual)
    assert (abs(move) <= ball.error[pivots]).all()
    exact = rational(ball.value[pivots]) + move
    assert ((form.loss.low[pivots] <= exact) & (exact <= form.loss.high[pivots])).all()
    assert np.abs(ball.value - v).max() + ball.error.max() < 1e-12 * (1 + offset)


def test_a_term_leaves_its_bound_if_all_are_on_one():
    X, y = np.arange(4.0)[:, None], np.array([1.0, 1, -1, -1])
    problem = Problem(X, y, kernel=GAUSSIAN, loss=losses.Hinge(), C=1)
    assert not exactly_feasible(problem._form, y).error.any()
    heavier = problem.replace(sample_weight=[0.1, 0.2, 0.15, 0.15])  # 0.1 + 0.2 is above 0.3
    moved = exactly_feasible(heavier._form, y)
    assert (moved.value[2:] == -1).all()
    assert 2 - 1e-15 < sum(rational(moved.value[:2])) < 2


def test_there_is_no_bound_where_no_point_is_feasible():
    loss = losses.from_function(lambda p, y: np.abs(p) + 2 * p)
    form = Problem(np.eye(3), np.zeros(3), kernel=GAUSSIAN, loss=loss, C=1)._form
    assert exactly_feasible(form, form.loss.high) is None
