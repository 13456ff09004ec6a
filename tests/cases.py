"""Small problems, and oracles that share no code with the package's solvers or certificate."""

import warnings

import cvxpy as cp
import numpy as np

from kernelopt import Problem, kernels, losses, penalties

GAUSSIAN = kernels.Gaussian(0.5)

LOSSES = [
    losses.Hinge(), losses.SquaredHinge(), losses.SmoothedHinge(0.5), losses.Logistic(),
    losses.Exponential(), losses.DWD(2), losses.HardMargin(), losses.Squared(), losses.Absolute(),
    losses.EpsilonInsensitive(0.2), losses.SquaredEpsilonInsensitive(0.2), losses.Huber(0.5),
    losses.Pinball(0.8), losses.Expectile(0.8), losses.Poisson(), losses.LogCosh(),
    losses.NuInsensitive(0.4),
]  # fmt: skip
#: These fix their own penalty.
WHOLE_MODELS = [
    losses.NuHinge(0.4), losses.OneClass(0.3), losses.EnclosingBall(0.3), losses.EnclosingBall(),
]  # fmt: skip
PENALTIES = [
    penalties.SquaredNorm(), penalties.Norm(), penalties.Power(1.5),
    penalties.Norm() + 0.5 * penalties.SquaredNorm(), penalties.NormBall(2), penalties.L1(),
    penalties.ElasticNet(0.5),
]  # fmt: skip


def data(rows=40, columns=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.4 * random.normal(size=rows)


def make(loss, *, rows=40, seed=0, kernel=GAUSSIAN, **options):
    """A problem with targets that suit the loss."""
    X, y = data(rows, seed=seed)
    if loss.task == "classification":
        y = np.where(y > 0, 1.0, -1.0)
    elif isinstance(loss, losses.Poisson):
        y = np.round(np.exp(y))
    if "C" not in options:
        options.setdefault("lam", 1e-2)
    return Problem(X, y, kernel=kernel, loss=loss, **options)


def objective(solution):
    return solution.certificate.primal_objective


def allowed_difference(*solutions):
    """How far apart the gaps allow two optima's values of f to be, where k(x, x) = 1."""
    return sum(each.certificate.distance_bound for each in solutions) + 1e-12


def reference(problem, loss, penalty):
    """The optimum by hand-written cvxpy on an eigendecomposition.

    `loss(p, y)` and `penalty(r)` are cvxpy expressions; with `penalty=None` it is |a|_1.
    """
    K = problem.kernel(problem.X)
    values, vectors = np.linalg.eigh(K)
    factor = K if penalty is None else vectors * np.sqrt(np.maximum(values, 0))
    beta, b, r = cp.Variable(len(K)), cp.Variable(), cp.Variable(nonneg=True)
    weights = np.ones(len(K)) if problem.sample_weight is None else problem.sample_weight
    p = factor @ beta + b * problem.fit_intercept
    size = cp.norm1(beta) if penalty is None else penalty(r)
    total = weights / weights.sum() @ loss(p, problem.y) + problem.lam * size
    program = cp.Problem(cp.Minimize(total), [] if penalty is None else [cp.norm(beta) <= r])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # "may be inaccurate" at these tolerances is ample
        try:
            return program.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:
            return program.solve("SCS", eps_abs=1e-10, eps_rel=1e-10)


def hinge(p, y):
    return cp.pos(1 - cp.multiply(y, p))


#: name: (the loss as cvxpy, the kind of y)
CUSTOM = {
    "hinge^1.5": (lambda p, y: hinge(p, y) ** 1.5, "labels"),
    "two kinks": (lambda p, y: cp.maximum(hinge(p, y), 1 - 3 * cp.multiply(y, p)), "labels"),
    "linex": (lambda p, y: cp.exp(y - p) - (y - p) - 1, "real"),
    "dead zone": (lambda p, y: 0.8 * cp.pos(y - p - 0.1) + 0.2 * cp.pos(p - y - 0.1), "real"),
    "gamma": (lambda p, y: p + cp.multiply(y, cp.exp(-p)), "positive"),
    "restricted": (lambda p, y: p - cp.multiply(y, cp.log(p)), "positive"),
    "censored": (lambda p, y: cp.square(cp.pos(y[:, 0] - p)) + cp.pos(p - y[:, 1]), "intervals"),
}


def cubic(r):
    return r**3 + r


def make_custom(name, *, rows=40, seed=0, **options):
    function, kind = CUSTOM[name]
    X, y = data(rows, seed=seed)
    y = {
        "labels": np.sign(y),
        "real": y,
        "positive": np.exp(y),
        "intervals": np.c_[y - 0.2, y + 0.3],
    }[kind]
    options = {"kernel": GAUSSIAN, "lam": 1e-2} | options
    return Problem(X, y, loss=losses.from_cvxpy(function), **options)
