"""Forms that no `Problem` reduces to: several blocks on a sparse map, against cvxpy by hand."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from cases import GAUSSIAN, data, hinge
from scipy import sparse

from kernelopt import losses, penalties
from kernelopt.backends import BACKENDS
from kernelopt.backends.improve import judge_as_given
from kernelopt.backends.run import Goal, Run
from kernelopt.certificate import Judge
from kernelopt.form import Form
from kernelopt.form.blocks import Block
from kernelopt.form.maps import SparseMap
from kernelopt.form.offsets import Offset, Offsets
from kernelopt.gram import GramSource
from kernelopt.penalties.bound import weigh
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import Resources

ROWS, PAIRS, LAM = 30, 50, 0.01
X, y = data(ROWS)
first, second = np.random.default_rng(0).integers(ROWS, size=(2, PAIRS))
second = np.where(first == second, (second + 1) % ROWS, second)
IDENTITY = sparse.eye_array(ROWS, format="csr")
#: The differences within pairs, and then the values themselves.
MAP = sparse.vstack([IDENTITY[first] - IDENTITY[second], 0.7 * IDENTITY])
ORDER, INTERCEPT = np.sign(y[first] - y[second]), np.r_[np.zeros(PAIRS), np.ones(ROWS)]
ON_VALUES = {
    "squared": (losses.Squared(), lambda p: cp.square(p - y)),
    "log-cosh": (losses.LogCosh(), lambda p: cp.logistic(2 * (y - p)) - (y - p) - np.log(2)),
    "custom": (
        losses.from_cvxpy(lambda p, y: cp.abs(p - y) ** 1.5),
        lambda p: cp.abs(p - y) ** 1.5,
    ),
}


def judge_of(on_pairs, on_values, penalty):
    weights = np.full(PAIRS + ROWS, 1 / 64)
    blocks = Block.of(on_pairs, ORDER.copy()), Block.of(on_values, y.copy())
    offsets = Offsets([Offset("intercept", INTERCEPT)], weights)
    form = Form(blocks, SparseMap(MAP), weights, weights, Fraction(1), offsets, weigh(penalty, LAM))
    source = GramSource(GAUSSIAN, X)
    return Judge(form, source, source.gram(Resources(n_jobs=1)), 1e-6)


def by_hand(on_values, penalty, *, constrained=False):
    K, a, b = GAUSSIAN(X), cp.Variable(ROWS), cp.Variable()
    p, norm = MAP @ K @ a + b * INTERCEPT, cp.norm(np.linalg.cholesky(K).T @ a)
    size = {penalties.SquaredNorm(): norm**2, penalties.Norm(): norm, penalties.L1(): cp.norm1(a)}
    total = cp.sum(on_values(p[PAIRS:])) / 64 + LAM * size[penalty]
    if constrained:
        return cp.Problem(cp.Minimize(total), [cp.multiply(ORDER, p[:PAIRS]) >= 1]).solve(
            "CLARABEL"
        )
    return cp.Problem(cp.Minimize(total + cp.sum(hinge(p[:PAIRS], ORDER)) / 64)).solve("CLARABEL")


def assert_solves(judge, backend, optimum):
    run = Run(judge, Goal(judge.tol), Clock())
    assert BACKENDS[backend].objection(run) is None
    BACKENDS[backend].solve(run)
    found = run.best.certificate
    assert found.certified
    assert found.lower_bound - 1e-7 <= optimum <= found.upper_bound + 1e-7
    assert found.row_gaps.sum() == pytest.approx(found.kkt.complementarity)
    return run.best


@pytest.mark.parametrize("penalty", [penalties.SquaredNorm(), penalties.Norm()], ids=repr)
@pytest.mark.parametrize("backend", ["smo", "newton", "primal", "dual"])
def test_ranking_beside_regression(backend, penalty):
    judge = judge_of(losses.Hinge(), losses.Squared(), penalty)
    assert_solves(judge, backend, by_hand(ON_VALUES["squared"][1], penalty))


@pytest.mark.parametrize("name", ["log-cosh", "custom"])
@pytest.mark.parametrize("backend", ["newton", "primal"])
def test_blocks_of_different_kinds(backend, name):
    (loss, formula), penalty = ON_VALUES[name], penalties.SquaredNorm()
    assert_solves(judge_of(losses.Hinge(), loss, penalty), backend, by_hand(formula, penalty))


@pytest.mark.parametrize("backend", ["newton", "primal", "dual"])
def test_a_penalty_on_the_coefficients(backend):
    judge = judge_of(losses.Hinge(), losses.Squared(), penalties.L1())
    assert_solves(judge, backend, by_hand(ON_VALUES["squared"][1], penalties.L1()))


def test_constraints_beside_a_loss_are_met_exactly():
    judge = judge_of(losses.HardMargin(), losses.Squared(), penalties.SquaredNorm())
    optimum = by_hand(ON_VALUES["squared"][1], penalties.SquaredNorm(), constrained=True)
    best = assert_solves(judge, "newton", optimum)
    assert (ORDER * (MAP @ GAUSSIAN(X) @ best.primal.coef)[:PAIRS] >= 1).all()
    dual = judge.form.weights * best.dual.v
    shrunk = judge_as_given(judge, (1 - 1e-5) * best.primal.coef, best.primal.offsets, dual)
    assert shrunk.certificate.upper_bound == np.inf
