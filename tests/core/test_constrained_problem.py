"""Each feature of a `Problem`, with constraints, against cvxpy programs written by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from kernelopt import KerneloptError, Problem, kernels, losses, penalties, solve

RNG = np.random.default_rng(0)
N, GAMMA, LAM = 24, 0.8, 0.01
X, GRID, Z = RNG.normal(size=(N, 2)), RNG.normal(size=(5, 2)), RNG.normal(size=(N, 2))
Y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * RNG.normal(size=N)
SIGNS = np.where(Y > 0, 1.0, -1.0)
WEIGHTS = RNG.integers(0, 3, N).astype(float)
KERNEL = kernels.Gaussian(GAMMA)


def features():
    """Of the values at X and on the grid, and of the slopes in column 0 on the grid."""
    points = np.vstack([X, GRID])
    d = points[:, None] - points
    K, d = np.exp(-GAMMA * (d**2).sum(axis=2)), d[..., 0]
    mixed, slopes = (-2 * GAMMA * d * K)[N:], ((2 * GAMMA - 4 * GAMMA**2 * d**2) * K)[N:, N:]
    values, vectors = np.linalg.eigh(np.block([[K, mixed.T], [mixed, slopes]]))
    return np.split(vectors * np.sqrt(np.maximum(values, 0)), [N, len(points)])


AT_X, AT_GRID, SLOPES = features()


def shaped(top):
    return lambda f, X, y: [f.derivative(GRID, 0) >= 0.05, f(GRID) <= top]


def ridge(w):
    return LAM * cp.sum_squares(w)


def squares(p):
    return cp.sum(cp.square(p - Y)) / N * SQUARED


SQUARED = float(losses.Squared().value(np.ones(1), np.zeros(1))[0])
#: The problem's arguments; and the objective in the predictions p, the weights w, and free numbers.
CASES = {
    "squared": ({}, lambda p, w, c: squares(p) + ridge(w)),
    "no intercept": ({"fit_intercept": False}, lambda p, w, c: squares(p) + ridge(w)),
    "covariates": ({"covariates": Z}, lambda p, w, c: squares(p + Z @ c[:2]) + ridge(w)),
    "weights of 0": (
        {"loss": losses.Absolute(), "sample_weight": WEIGHTS},
        lambda p, w, c: WEIGHTS @ cp.abs(p - Y) / WEIGHTS.sum() + ridge(w),
    ),
    "norm": ({"penalty": penalties.Norm()}, lambda p, w, c: squares(p) + LAM * cp.norm(w)),
    "ball": (
        {"penalty": penalties.NormBall(1.0), "lam": None},
        lambda p, w, c: squares(p) + cp.transforms.indicator([cp.norm(w) <= 1]),
    ),
    "hinge": (
        {"y": SIGNS, "loss": losses.Hinge()},
        lambda p, w, c: cp.sum(cp.pos(1 - cp.multiply(SIGNS, p))) / N + ridge(w),
    ),
    "hard margin": (
        {"y": SIGNS, "loss": losses.HardMargin(), "lam": None},
        lambda p, w, c: (
            cp.sum_squares(w) / 2 + cp.transforms.indicator([cp.multiply(SIGNS, p) >= 1])
        ),
    ),
    "nu-SVC": (
        {"y": SIGNS, "loss": losses.NuHinge(0.5), "lam": None},
        lambda p, w, c: (
            cp.sum(cp.pos(c[0] - cp.multiply(SIGNS, p))) / N - c[0] / 2 + cp.sum_squares(w) / 2
        ),
    ),
    "nu-SVR with covariates": (
        {"loss": losses.NuInsensitive(0.5), "covariates": Z},
        lambda p, w, c: cp.sum(cp.pos(cp.abs(p + Z @ c[1:] - Y) - c[0])) / N + c[0] / 2 + ridge(w),
    ),
    "one-class": (
        {"y": None, "loss": losses.OneClass(0.3), "lam": None, "fit_intercept": False},
        lambda p, w, c: cp.sum(cp.pos(c[0] - p)) / N - 0.3 * c[0] + 0.15 * cp.sum_squares(w),
    ),
}


def problem_of(**changes):
    given = {"X": X, "y": Y, "kernel": KERNEL, "loss": losses.Squared(), "lam": LAM}
    return Problem(**given | {"constraints": shaped(0.1)} | changes)


@pytest.mark.parametrize("case", CASES)
def test_it_equals_cvxpy(case):
    changes, objective = CASES[case]
    w, c = cp.Variable(AT_X.shape[1]), cp.Variable(3)
    b = cp.Variable() if changes.get("fit_intercept", True) else 0
    limits = [SLOPES @ w >= 0.05, AT_GRID @ w + b <= 0.1]
    program = cp.Problem(cp.Minimize(objective(AT_X @ w + b, w, c)), limits)
    optimum = program.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    solution = solve(problem_of(**changes), tol=1e-8)
    f, certificate = solution["f"], solution.certificate
    assert solution.status == "optimal"
    assert certificate.primal_objective == pytest.approx(optimum, rel=1e-6)
    assert f.derivative(GRID, 0).min() >= 0.05
    assert f(GRID).max() <= 0.1
    assert f(X) == pytest.approx((AT_X @ w + b).value, abs=2e-3)
    assert f.norm() == pytest.approx(np.linalg.norm(w.value), rel=2e-3)
    count = len(solution.problem.offset_names)
    assert solution.offsets == pytest.approx(c.value[:count] if count else [], abs=2e-3)
    assert limits[0].dual_value.max() > 1e-3  # so it binds
    for index, limit in enumerate(limits):
        assert solution[f"constraint {index}"] == pytest.approx(limit.dual_value, 1e-2, 1e-3)


def test_predictions_have_the_covariates_and_the_labels():
    labels = np.where(Y > 0, "up", "down")
    solution = solve(problem_of(y=labels, loss=losses.Hinge(), covariates=Z, sample_weight=WEIGHTS))
    p = solution["f"](X) + Z @ solution.offsets
    assert solution.decision_function(X, covariates=Z) == pytest.approx(p)
    assert solution.predict(X, covariates=Z).tolist() == np.where(p > 0, "up", "down").tolist()
    rows = solution.margin_rows()
    assert sorted(np.concatenate(rows)) == np.flatnonzero(WEIGHTS).tolist()
    assert rows.inside.tolist() == np.flatnonzero((SIGNS * p < 0.999) & (WEIGHTS > 0)).tolist()
    assert not solution.coef[:N][WEIGHTS == 0].any()


def test_rows_on_a_novelty_boundary_are_inliers():
    solution = solve(problem_of(y=None, loss=losses.OneClass(0.3)))
    assert 0 < np.mean(solution.predict(X) < 0) <= 0.3


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Absolute()], ids=repr)
def test_targets_far_from_zero_move_only_the_intercept(loss):
    near = solve(problem_of(loss=loss, constraints=shaped(0.125)))
    far = solve(problem_of(y=Y + 2**20, loss=loss, constraints=shaped(2**20 + 0.125)))
    assert far.predict(X) - 2**20 == pytest.approx(near.predict(X), abs=5e-3)
    assert far.predict(GRID).max() <= 2**20 + 0.125


def test_the_weight_vector_has_the_slopes_that_were_constrained():
    def falling(f, X, y):
        return f.derivative(X[:1], 0) <= -0.5

    solution = solve(problem_of(kernel=kernels.Linear(), constraints=falling), tol=1e-9)
    w, b = cp.Variable(2), cp.Variable()
    cp.Problem(cp.Minimize(squares(X @ w + b) + ridge(w)), [w[0] <= -0.5]).solve("CLARABEL")
    assert solution.weight_vector() == pytest.approx(w.value, abs=1e-4)
    assert solution.weight_vector()[0] == pytest.approx(-0.5)


def test_the_function_gets_the_rows_with_weight_as_they_were_given():
    seen = []

    def rising(f, X, y):
        seen.append((X, y))
        return {"rising": f.derivative(X, "b") >= 0}

    frame = pd.DataFrame(X, columns=["a", "b"])
    solution = solve(problem_of(X=frame, sample_weight=WEIGHTS, constraints=rising))
    ((rows, y),) = seen
    assert rows.equals(frame[WEIGHTS > 0].reset_index(drop=True))
    assert y.tolist() == Y[WEIGHTS > 0].tolist()
    assert solution["f"].derivative(X[WEIGHTS > 0], 1).min() >= 0  # evaluation rounds
    assert solution["rising"].shape == y.shape


def capped(f, X, y):
    return [f(X) <= 0.3]


def test_copies_keep_the_constraints():
    problem = problem_of(constraints=capped)
    for copy in (pickle.loads(pickle.dumps(problem)), problem.replace(lam=LAM / 2)):
        assert solve(copy).predict(X).max() == pytest.approx(0.3, abs=1e-4)
    assert solve(problem.replace(constraints=None)).predict(X).max() > 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"constraints": [1]}, "must be a function"),
        ({"constraints": lambda f, X, y: None}, "returned None"),
        ({"constraints": lambda f, X, y: [y > 0]}, "is no constraint"),
        ({"penalty": penalties.L1()}, "need a penalty on the norm"),
        ({"y": None, "loss": losses.EnclosingBall(0.2)}, "takes no constraints"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(KerneloptError, match=message):
        problem_of(**changes)


def test_an_error_in_the_function_says_what_it_was_given():
    with pytest.raises(IndexError, match=f"with {np.count_nonzero(WEIGHTS)} rows"):
        problem_of(sample_weight=WEIGHTS, constraints=lambda f, X, y: [f(X[SIGNS > 0]) >= 0])
