"""The feature-space route beside LinearSVC, ReHLine and scikit-learn's Nystroem; and Dask's cost.

    python benchmarks/large.py [DATA_FOLDER] [--only linear million ...] [--plot FILE.png]

Without a folder the linear workloads use generated data. docs/performance.md gives the method.
"""

import functools
import importlib.util
import os
import warnings

import datasets
import numpy as np
from measure import Result, Table, apart, in_turns, peak_megabytes, run_suites, timed
from scipy import sparse

from kernelopt import Problem, kernels, losses, solve

HAS_REHLINE = importlib.util.find_spec("rehline") is not None
GAMMA, RANK = 0.05, 1000


def linear_problem(X, y):
    parts = {"kernel": kernels.Linear(), "loss": losses.Hinge()}
    return Problem(X, y, **parts, C=1, fit_intercept=False)


def linear_data(folder, name):
    """X in each layout that fits, and the labels."""
    X, y = datasets.load(folder, name)
    layouts = [X] if sparse.issparse(X) else [sparse.csr_array(X), X]
    return layouts, datasets.two_classes(y)


def faster(fit, layouts):
    """`fit`, given the layout of X on which it is faster."""
    fits = [functools.partial(fit, X) for X in layouts]
    return fits[np.argmin(in_turns(fits, 5))]


def linear(folder):
    """Each library on its faster layout; kernelopt proves at least the faster peer's objective."""
    from sklearn.svm import LinearSVC

    peers = {"LinearSVC": lambda: LinearSVC(loss="hinge", fit_intercept=False, random_state=0)}
    if HAS_REHLINE:
        from rehline import plqERM_Ridge

        peers["ReHLine"] = lambda: plqERM_Ridge(loss={"name": "svm"}, C=1.0)
    table = Table(
        "Linear hinge: time, and relative excess over the optimum",
        "Workload", *peers, "kernelopt", "Times faster", "kernelopt at a gap of 1e-6",
    )  # fmt: skip
    for name in ("a9a", "ijcnn1_restored", "sector"):
        layouts, y = linear_data(folder, name)
        X = layouts[0]
        optimum = solve(linear_problem(X, y), tol=1e-11).certificate.dual_objective

        def excess(w, X=X, y=y, optimum=optimum):
            return (np.maximum(1 - y * (X @ w), 0).sum() + w @ w / 2) / len(y) / optimum - 1

        def ours(X, tol, y=y):
            return solve(linear_problem(X, y), tol=tol)

        fits = [
            faster(lambda X, make=make, y=y: make().fit(X, y), layouts) for make in peers.values()
        ]
        errors = [excess(np.ravel(fit().coef_)) for fit in fits]
        tol = max(errors[np.argmin(in_turns(fits, 5))], 1e-11)
        fits += [faster(functools.partial(ours, tol=each), layouts) for each in (tol, 1e-6)]
        solution = fits[-2]()
        assert solution.status == "optimal"
        errors.append(excess(solution.weight_vector()))
        *times, default = in_turns(fits, 15)
        cells = (f"{time:.3g} s, {error:.0e}" for time, error in zip(times, errors, strict=True))
        table.row(name, *cells, f"{min(times[:-1]) / times[-1]:.1f}", f"{default:.3g} s")


def generated(rows):
    """20 normal features, and noisy labels with a nonlinear boundary."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 20))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] ** 2 - 1
    return X, np.sign(signal + 0.3 * random.normal(size=rows))


def nystroem_problem(X, y, loss, landmarks="pivoted"):
    kernel = kernels.Nystroem(kernels.Gaussian(GAMMA), RANK, landmarks=landmarks)
    return Problem(X, y, kernel=kernel, loss=loss, C=1)


def fit_nystroem(rows, loss, tol=1e-4, landmarks="pivoted"):
    solve(nystroem_problem(*generated(3000), loss), tol=1e-2)  # loads the compiled code
    X, y = generated(rows)

    def fit():
        return solve(nystroem_problem(X, y, loss, landmarks), tol=tol, memory="4GB")

    seconds, solution = timed(fit)
    assert solution.status == "optimal"
    certificate = solution.certificate
    result = Result(seconds, certificate.relative_gap, peak_megabytes())
    return result, certificate.dual_objective, solution.support


def million(_):
    table = Table(
        "Nystroem features of rank 1,000, within memory='4GB'",
        "Loss", "100,000 rows", "1,000,000 rows", "Growth",
    )  # fmt: skip
    for loss in (losses.Logistic(), losses.SquaredHinge()):
        small, large = (apart(fit_nystroem, rows, loss)[0] for rows in (10**5, 10**6))
        table.row(f"`{loss}`", small, large, f"{large.seconds / small.seconds:.1f}")


def fit_pipeline(rows, landmarks, optimum):
    """scikit-learn on the same landmarks, and so on the same problem; its excess for a gap."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression

    X, y = generated(rows)

    def fit():
        features = Nystroem(gamma=GAMMA, n_components=len(landmarks)).fit(X[landmarks]).transform(X)
        return features, LogisticRegression(C=1).fit(features, y)

    seconds, (features, model) = timed(fit)
    w, margins = model.coef_[0], y * model.decision_function(features)
    objective = (np.logaddexp(0, -margins).sum() + w @ w / 2) / rows
    return Result(seconds, objective / optimum - 1, peak_megabytes())


def pipeline(_):
    # The pipeline holds two float64 matrices of rows x rank at once.
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rows = int(0.85 * machine / (16 * RANK)) // 50_000 * 50_000
    fit = functools.partial(apart, fit_nystroem, rows, losses.Logistic(), landmarks="uniform")
    _, optimum, landmarks = fit(tol=1e-8)
    theirs = apart(fit_pipeline, rows, landmarks, optimum)
    ours = fit(tol=min(theirs.gap, 1e-4))[0]
    columns = "Rows", "Nystroem and LogisticRegression", "kernelopt", "Times faster"
    table = Table("Logistic loss on the same landmarks", *columns)
    table.row(f"{rows:,}", theirs, ours, f"{theirs.seconds / ours.seconds:.1f}")


def cluster(_):
    """Workers on this machine's own cores do the same arithmetic, so the rest is overhead."""
    import psutil
    from distributed import Client

    def trivial(rows):
        """So little arithmetic that the overhead stands clear of the noise."""
        X, y = generated(rows)
        return Problem(X[:, :2], y, kernel=kernels.Linear(), loss=losses.Logistic(), C=1)

    exact = {"kernel": kernels.Gaussian(GAMMA), "loss": losses.Hinge(), "C": 1}
    problems = {
        "Linear on 2 columns, 10,000 rows": trivial(10**4),
        "Linear on 2 columns, 1,000,000 rows": trivial(10**6),
        "Nystroem, 1,000,000 rows": nystroem_problem(*generated(10**6), losses.Logistic()),
        "Exact Gaussian, hinge, 100,000 rows": Problem(*generated(10**5), **exact),
    }
    table = Table(
        "One process beside a LocalCluster on the same cores",
        "Problem", "Alone", "Cluster", "Products", "Overhead each", "Moved in all", "X",
    )  # fmt: skip
    with Client(threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        submit, tasks = client.submit, []
        client.submit = lambda *args, **options: tasks.append(1) or submit(*args, **options)
        for name, problem in problems.items():
            fits = [functools.partial(solve, problem, tol=1e-4, client=c) for c in (None, client)]
            tasks.clear()
            before = psutil.net_io_counters().bytes_sent
            fits[1]()  # this also loads the compiled code
            moved = psutil.net_io_counters().bytes_sent - before
            products = len(tasks) // len(client.nthreads())
            alone, shared = in_turns(fits, 3)
            table.row(
                name, f"{alone:.3g} s", f"{shared:.3g} s", products,
                f"{1e3 * (shared - alone) / products:.0f} ms", f"{moved / 1e6:,.0f} MB",
                f"{problem.X.nbytes / 1e6:.3g} MB",
            )  # fmt: skip


def plot(folder, path):
    """True gaps on a9a, each from a solve of its own."""
    from matplotlib.figure import Figure

    layouts, y = linear_data(folder, "a9a")
    problem, figure = linear_problem(layouts[0], y), Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    styles = {"auto": ("#0072B2", "o"), "cutting_plane": ("#D55E00", "s"), "sgd": ("#009E73", "^")}
    for backend, (colour, marker) in styles.items():
        solve(problem, backend=backend, tol=0.5)
        points = []
        for tol in (0.3, 0.1, 0.03, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
            solution = solve(problem, backend=backend, tol=tol, time_limit=20)
            points.append((solution.time, solution.certificate.relative_gap))
            if solution.status != "optimal":
                break
        axes.loglog(*np.transpose(points), marker=marker, color=colour, label=backend)
    axes.set(xlabel="seconds, certificate included", ylabel="true relative duality gap")
    axes.set_title("a9a, linear kernel, hinge loss, C = 1")
    axes.legend(title="backend")
    figure.savefig(path, dpi=90)


SUITES = {"linear": linear, "million": million, "pipeline": pipeline, "cluster": cluster}


def main():
    warnings.simplefilter("ignore")  # peers that stop at their limits say so in their results
    run_suites(__doc__, SUITES, plot)


if __name__ == "__main__":
    main()
