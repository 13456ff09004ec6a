"""Multiple kernel learning and bounds on risks, beside cvxpy, himalaya and fits on a fixed kernel.

    python benchmarks/kernel_learning.py [DATA_FOLDER] [--only cvxpy large himalaya]

Each time runs from the arrays to a solution that is certified at 1e-6.
"""

import importlib.util
from functools import partial

import numpy as np
from measure import Result, Table, apart, peak_megabytes, run_suites, timed
from workloads import Workload

from kernelopt import Function, Minimize, Problem, kernels, losses, solve

#: The seconds that cvxpy's solver may take.
CAP = 120


def by_column(X):
    return [kernels.Columns(kernels.Gaussian(1.0), [j]) for j in range(X.shape[1])]


def by_width(X):
    return [kernels.Gaussian(gamma / X.shape[1]) for gamma in np.geomspace(0.03, 30, 10)]


def learned(parts, loss, X, y, p=1):
    return Problem(X, y, kernel=kernels.Learned(parts(X), p), loss=loss, C=1)


def written_out(parts, loss, X, y):
    functions = [Function(k, fit_intercept=m == 0) for m, k in enumerate(parts(X))]
    risk = loss(sum(f(X) for f in functions), y).mean()
    return Minimize(risk + 0.5 / len(X) * sum(f.norm() for f in functions) ** 2)


def summed(parts, loss, X, y):
    return Problem(X, y, kernel=sum(parts(X)), loss=loss, C=1)


def plain_svm(X, y):
    return Problem(X, y, kernel=kernels.Gaussian(1 / X.shape[1]), loss=losses.Hinge(), C=1)


def neyman_pearson(X, y):
    f, hinge = Function(kernels.Gaussian(1 / X.shape[1])), losses.Hinge()
    missed, alarms = (hinge(f(X[y == sign]), sign).mean() for sign in (1, -1))
    return Minimize(missed + f.norm() ** 2 / len(X), [alarms <= 0.1])


def fit(model, X, y, **options):
    solution = solve(model(X, y), **options)
    assert solution.status == "optimal"
    return solution


def by_hand(parts, form, X, y):
    """The optimal value by Clarabel. Each kernel is given by a factor of its numerical rank."""
    import cvxpy as cp
    from scipy.linalg.lapack import dpstrf

    factors, n = [], len(X)
    for kernel in parts(X):
        packed, order, rank, _ = dpstrf(kernel(X), tol=1e-10, lower=True)
        factors.append(np.tril(packed[:, :rank])[np.argsort(order)])
    if form == "primal":
        betas = [cp.Variable(L.shape[1]) for L in factors]
        p = sum(L @ beta for L, beta in zip(factors, betas, strict=True)) + cp.Variable()
        value = cp.sum(cp.pos(1 - cp.multiply(y, p))) + cp.square(sum(map(cp.norm, betas))) / 2
        program = cp.Problem(cp.Minimize(value))
    else:
        alpha, z = cp.Variable(n), cp.Variable()
        limits = [cp.norm((y[:, None] * L).T @ alpha) <= z for L in factors]
        limits += [alpha >= 0, alpha <= 1, y @ alpha == 0]
        program = cp.Problem(cp.Maximize(cp.sum(alpha) - cp.square(z) / 2), limits)
    program.solve("CLARABEL", time_limit=CAP)
    return program.value / n if program.status.startswith("optimal") else None


def beside_cvxpy(folder):
    X, y = Workload("magic", rows=500).data(folder)
    columns = "cvxpy, primal", "cvxpy, dual", "`Learned`", "`Minimize`", "Times faster"
    table = Table("500 rows of magic, 10 kernels, the hinge", "Kernels", *columns)
    for name, parts in ("Ten widths", by_width), ("One for each column", by_column):
        models = [partial(each, parts, losses.Hinge()) for each in (learned, written_out)]
        optimum, _ = (fit(model, X, y).certificate.primal_objective for model in models)
        own = [timed(partial(fit, model, X, y), repeats=5)[0] for model in models]
        peers = [timed(partial(by_hand, parts, form, X, y), long=3) for form in ("primal", "dual")]
        assert all(value is None or abs(value / optimum - 1) < 1e-4 for _, value in peers)
        cells = [f"{'over ' * (value is None)}{seconds:.3g} s" for seconds, value in peers]
        ratios = " and ".join(f"{min(t for t, _ in peers) / t:.0f}" for t in own)
        table.row(name, *cells, *(f"{t:.3g} s" for t in own), ratios)


def measured(model, folder):
    X, y = Workload("magic").data(folder)
    fit(model, X[::4], y[::4], tol=1e-3)  # loads the compiled code
    seconds, solution = timed(lambda: fit(model, X, y, memory="1GB"))
    return Result(seconds, solution.certificate.relative_gap, peak_megabytes())


def large(folder):
    table = Table("All of magic", "Model", "One ordinary fit", "The model", "Ratio")
    hinge, logistic = losses.Hinge(), losses.Logistic()
    for name, plain, model in [
        ("Hinge, p = 1", (summed, hinge), (learned, hinge)),
        ("Hinge, p = 2", (summed, hinge), (partial(learned, p=2), hinge)),
        ("Hinge, as a `Minimize`", (summed, hinge), (written_out, hinge)),
        ("Logistic, p = 1", (summed, logistic), (learned, logistic)),
    ]:
        one, own = (
            apart(measured, partial(f, by_column, loss), folder) for f, loss in (plain, model)
        )
        table.row(name, one, own, f"{own.seconds / one.seconds:.1f}")
    one, own = (apart(measured, model, folder) for model in (plain_svm, neyman_pearson))
    table.row("Neyman-Pearson", one, own, f"{own.seconds / one.seconds:.1f}")


def beside_himalaya(folder):
    """It weighs kernels by cross-validation, so only its ridge fit at our weights is the same."""
    if importlib.util.find_spec("himalaya") is None:
        return print("\nhimalaya is not installed.")
    from himalaya.kernel_ridge import MultipleKernelRidgeCV, WeightedKernelRidge

    from kernelopt import tuning

    X, y = Workload("california_housing", loss=losses.Squared(), rows=1000).data(folder)
    (X, new), (y, truth) = np.split(X, 2), np.split(y, 2)
    train, test = (np.array([k(rows, X) for k in by_column(X)]) for rows in (X, new))
    problem = learned(by_column, losses.Squared(), X, y).replace(fit_intercept=False)
    ours = solve(problem, tol=1e-9)
    deltas = np.log(np.maximum(ours.kernel_weights, 1e-300))
    options = {"kernels": "precomputed", "solver_params": {"max_iter": 2000, "tol": 1e-10}}
    same = WeightedKernelRidge(problem.lam * len(X), deltas, **options).fit(train, y)
    difference = np.abs(same.predict(test) - ours.predict(new)).max()
    peer = MultipleKernelRidgeCV(
        "precomputed", solver_params={"progress_bar": False}, random_state=0
    )
    grid = {"C": np.geomspace(0.01, 100, 5)}
    table = Table("500 rows of california_housing, 8 kernels", "Search", "Time", "Held-out error")
    for name, work in [
        ("himalaya's random search", lambda: peer.fit(train, y).predict(test)),
        ("`Learned`, and `tune` for C", lambda: tuning.tune(problem, grid).solution.predict(new)),
    ]:
        seconds, predictions = timed(work)
        table.row(name, f"{seconds:.3g} s", f"{np.mean((predictions - truth) ** 2):.4f}")
    print(f"\nAt the same weights, predictions differ by at most {difference:.0e}.")


if __name__ == "__main__":
    run_suites(__doc__, {"cvxpy": beside_cvxpy, "large": large, "himalaya": beside_himalaya}, None)
