"""Constrained models and several functions, beside hand-written cvxpy and unconstrained fits.

    python benchmarks/functions.py [DATA_FOLDER] [--only cvxpy large ranking plain]

Each time runs from the arrays to a solution that is certified at 1e-6.
"""

import itertools
from functools import partial

import numpy as np
from measure import Result, Table, apart, in_turns, peak_megabytes, run_suites, timed
from scipy.spatial.distance import cdist
from workloads import Workload

from kernelopt import Function, Minimize, Problem, kernels, losses, solve

HOUSING = Workload("california_housing", loss=losses.Squared())
ADULT = Workload("a9a", C=1, gamma=0.05)
#: The columns of the median income, and of being a woman.
INCOME, WOMAN = 7, 71
QUANTILES = 0.25, 0.5, 0.75
#: The most rows with a bound on the derivative, and the seconds that cvxpy's solver may take.
POINTS, CAP = 1000, 60


def ridge(workload, X):
    return 0.5 / workload.C / len(X)


def monotone(X, y, constrained=True):
    kernel = kernels.Gaussian(HOUSING.width(X))
    if not constrained:
        return [Problem(X, y, kernel=kernel, loss=losses.Squared(), C=HOUSING.C)]
    f, points = Function(kernel), X[:: max(1, len(X) // POINTS)][:POINTS]
    objective = losses.Squared()(f(X), y).mean() + ridge(HOUSING, X) * f.norm() ** 2
    return [Minimize(objective, [f.derivative(points, INCOME) >= 0])]


def quantiles(X, y, constrained=True):
    kernel, each = kernels.Gaussian(HOUSING.width(X)), [losses.Pinball(q) for q in QUANTILES]
    if not constrained:
        return [Problem(X, y, kernel=kernel, loss=loss, C=HOUSING.C) for loss in each]
    functions = [Function(kernel) for _ in each]
    values = [f(X) for f in functions]
    risk = sum(loss(p, y).mean() for loss, p in zip(each, values, strict=True))
    penalty = ridge(HOUSING, X) * sum(f.norm() ** 2 for f in functions)
    return [Minimize(risk + penalty, [low <= high for low, high in itertools.pairwise(values)])]


def covariance(X, y, constrained=True):
    if not constrained:
        return [ADULT.problem(X, y)]
    f, group = Function(kernels.Gaussian(ADULT.width(X))), X[:, WOMAN % X.shape[1]]
    p = f(X)
    shared = ((group - group.mean()) * p).mean()
    objective = losses.Hinge()(p, y).mean() + ridge(ADULT, X) * f.norm() ** 2
    return [Minimize(objective, [shared <= 0.01, shared >= -0.01])]


def ranking(X, y, pairs=200_000):
    f = Function(kernels.Gaussian(HOUSING.width(X)))
    i, j = np.random.default_rng(0).integers(len(X), size=(2, 2 * pairs))
    i, j = (each[y[i] != y[j]][:pairs] for each in (i, j))
    risk = losses.Hinge()(f(X[i]) - f(X[j]), np.sign(y[i] - y[j])).mean()
    return [Minimize(risk + ridge(HOUSING, X) * f.norm() ** 2)]


def hinge(X, y):
    kernel = kernels.Gaussian(HOUSING.width(X))
    return [Problem(X, y > np.median(y), kernel=kernel, loss=losses.Hinge(), C=HOUSING.C)]


def fit(model, X, y, **options):
    solutions = [solve(problem, **options) for problem in model(X, y)]
    assert all(each.status == "optimal" for each in solutions)
    return solutions


def measured(model, workload, folder, **options):
    X, y = workload.data(folder)
    fit(model, X, y, tol=1e-2, **options)  # loads the compiled code
    seconds, solutions = timed(lambda: fit(model, X, y, **options))
    gap = max(each.certificate.relative_gap for each in solutions)
    return Result(seconds, gap, peak_megabytes())


def by_hand(model, form, X, y):
    """The optimal value by Clarabel: of the primal on a Cholesky factor, or of the dual."""
    import cvxpy as cp

    n, gamma, lam = len(X), HOUSING.width(X), ridge(HOUSING, X)
    K = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    if model is monotone:
        d = X[:, INCOME, None] - X[:, INCOME]
        side = 2 * gamma * d * K
        K = np.block([[K, side], [side.T, (2 * gamma - 4 * gamma**2 * d**2) * K]])
    if form == "primal":
        L = np.linalg.cholesky(K + 1e-10 * np.eye(len(K)))
        count = 1 if model is monotone else len(QUANTILES)
        beta, b, p = cp.Variable((len(K), count)), cp.Variable(count), cp.Variable((len(K), count))
        limits, errors = [p == L @ beta], [y - p[:n, k] - b[k] for k in range(count)]
        if model is monotone:
            risk, limits = cp.sum_squares(errors[0]), [*limits, p[n:] >= 0]
        else:
            pairs = zip(QUANTILES, errors, strict=True)
            risk = sum(cp.sum(cp.maximum(q * e, (q - 1) * e)) for q, e in pairs)
            limits += [first >= second for first, second in itertools.pairwise(errors)]
        program, sign = cp.Problem(cp.Minimize(risk + n * lam * cp.sum_squares(beta)), limits), 1
    else:
        if model is monotone:
            pulls = [cp.Variable(2 * n)]
            v = pulls[0][:n]
            value, limits = cp.sum_squares(v) / 4 - y @ v, [pulls[0][n:] >= 0]
        else:
            pulls = [cp.Variable(n) for _ in QUANTILES]
            ties = [0, *(cp.Variable(n, nonneg=True) for _ in QUANTILES[1:]), 0]
            own = [pull - ties[k] + ties[k + 1] for k, pull in enumerate(pulls)]
            value = -y @ sum(own)
            limits = [cp.abs(v - q + 0.5) <= 0.5 for v, q in zip(own, QUANTILES, strict=True)]
        value += sum(cp.quad_form(pull, cp.psd_wrap(K)) for pull in pulls) / (4 * n * lam)
        limits += [cp.sum(pull[:n]) == 0 for pull in pulls]
        program, sign = cp.Problem(cp.Minimize(value), limits), -1
    program.solve("CLARABEL", time_limit=CAP)
    return sign * program.value / n if program.status == "optimal" else None


def beside_cvxpy(folder):
    X, y = Workload(HOUSING.name, loss=HOUSING.loss, rows=1000).data(folder)
    columns = "Model", "cvxpy, primal", "cvxpy, dual", "kernelopt", "Times faster"
    table = Table("1,000 rows, beside cvxpy", *columns)
    for model in monotone, quantiles:
        optimum = fit(model, X, y)[0].certificate.primal_objective
        own = timed(partial(fit, model, X, y), repeats=5)[0]
        peers = [timed(partial(by_hand, model, form, X, y), long=3) for form in ("primal", "dual")]
        assert all(value is None or abs(value / optimum - 1) < 1e-4 for _, value in peers)
        cells = [f"{'over ' * (value is None)}{seconds:.3g} s" for seconds, value in peers]
        table.row(model.__name__, *cells, f"{own:.3g} s", f"{min(t for t, _ in peers) / own:.0f}")


def large(folder):
    table = Table("All the rows", "Model", "Unconstrained", "Constrained", "Ratio")
    for model, workload in (monotone, HOUSING), (quantiles, HOUSING), (covariance, ADULT):
        free = apart(measured, partial(model, constrained=False), workload, folder)
        bound = apart(measured, model, workload, folder)
        table.row(model.__name__, free, bound, f"{bound.seconds / free.seconds:.1f}")


def pairs(folder):
    table = Table("5,000 rows, within 1 GB", "Model", "kernelopt")
    workload = Workload(HOUSING.name, loss=HOUSING.loss, rows=5000)
    for name, model in ("Hinge on the rows", hinge), ("Hinge on 200,000 pairs", ranking):
        table.row(name, apart(measured, model, workload, folder, memory="1GB"))


def plain(folder):
    def written_out(X, y):
        f = Function(kernels.Gaussian(workload.width(X)))
        return [Minimize(losses.Hinge()(f(X), y).mean() + ridge(workload, X) * f.norm() ** 2)]

    table = Table("A plain SVM", "Rows of magic", "`Problem`", "`Minimize`", "Ratio")
    for rows in 1000, 5000, None:
        workload = Workload("magic", rows=rows)
        X, y = workload.data(folder)
        models = lambda X, y, w=workload: [w.problem(X, y)], written_out
        times = in_turns([partial(fit, model, X, y) for model in models], 21)
        table.row(f"{len(X):,}", *(f"{t:.3g} s" for t in times), f"{times[1] / times[0]:.2f}")


if __name__ == "__main__":
    suites = {"cvxpy": beside_cvxpy, "large": large, "ranking": pairs, "plain": plain}
    run_suites(__doc__, suites, None)
