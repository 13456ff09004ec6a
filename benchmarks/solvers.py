"""kernelopt's solvers beside scikit-learn, scikit-learn-intelex and hand-written cvxpy.

    python benchmarks/solvers.py [DATA_FOLDER] [--only hinge losses ...] [--plot FILE.png]

Without a folder it runs on smaller, generated data. Each cell is the time, the true relative gap
and the process's peak memory. docs/performance.md gives the method.
"""

import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from measure import (
    HAS_INTELEX,
    LIBRARIES,
    Result,
    Table,
    apart,
    geometric_mean,
    in_turns,
    peak_megabytes,
    run_suites,
    timed,
)
from workloads import Workload, fit_kernelopt, fit_peer, warm_up

from kernelopt import certify, losses, penalties, solve
from kernelopt.base.lazy import cp

HINGE = [
    Workload("magic", 10, 0.1),
    Workload("letter", 10, 0.25),
    Workload("a9a", 1, 0.05),
    Workload("ijcnn1_restored", 32, 2),
    Workload("fashion_mnist_20k", 10, 0.01),
    Workload("skin", 1, 1),
]
TUBES = [
    Workload(name, loss=losses.EpsilonInsensitive(0.1))
    for name in ("california_housing", "cpu_act", "diamonds")
]
MAGIC, HOUSING = HINGE[0], TUBES[0]


@functools.cache
def peer(workload, folder, library):
    return apart(fit_peer, workload, folder, library)


@functools.cache
def own(workload, folder, tol=1e-6):
    return apart(fit_kernelopt, workload, folder, tol=tol)


def peers_tol(workload, folder, libraries):
    return max(min(peer(workload, folder, library).gap for library in libraries), 1e-10)


def race(title, workloads, folder, libraries=LIBRARIES):
    """kernelopt at the better of the peers' gaps, and at its default tolerance."""
    table = Table(title, "Workload", *libraries, "kernelopt", "Times faster", "kernelopt at 1e-6")
    ratios = []
    for workload in workloads:
        peers = [peer(workload, folder, library) for library in libraries]
        ours = own(workload, folder, peers_tol(workload, folder, libraries))
        default = own(workload, folder)
        ratios.append([*(p.seconds / ours.seconds for p in peers), default.seconds / ours.seconds])
        faster = " / ".join(f"{ratio:.1f}" for ratio in ratios[-1][:-1])
        table.row(
            workload.name, *peers, ours, faster, f"{default.seconds:.3g} s ({ratios[-1][-1]:.1f} x)"
        )
    if len(workloads) > 1:
        *means, tight = map(geometric_mean, np.transpose(ratios))
        faster = " / ".join(f"{mean:.1f}" for mean in means)
        table.row("geometric mean", *[""] * (len(libraries) + 1), faster, f"{tight:.1f} x")


def hinge(folder):
    race("Hinge loss", HINGE, folder)


def regression(folder):
    race("Epsilon-insensitive loss", TUBES, folder)


def sparse(folder):
    race("Wide sparse data", [Workload("sector", 10, 1)], folder, LIBRARIES[:1])


def ridge(folder):
    workload = Workload(HOUSING.name, 5, loss=losses.Squared(), intercept=False)
    theirs = peer(workload, folder, "scikit-learn")
    ours = apart(fit_kernelopt, workload, folder, memory="1GB")
    table = Table("Kernel ridge", "Workload", "KernelRidge", "kernelopt in 1 GB", "Times faster")
    table.row(workload.name, theirs, ours, f"{theirs.seconds / ours.seconds:.1f}")


def hinge_power(p, y):
    return cp.pos(1 - cp.multiply(y, p)) ** 1.5


def two_kinks(p, y):
    return cp.maximum(0, 1 - cp.multiply(y, p), 1 - 3 * cp.multiply(y, p))


def other_losses(folder):
    squared = solve(MAGIC.problem(*MAGIC.data(folder)))
    norm = (
        float(squared.coef @ (squared.decision_function(squared.problem.X) - squared.intercept))
        ** 0.5
    )
    cases = [
        (MAGIC, {"loss": losses.Logistic()}),
        (HOUSING, {"loss": losses.Pinball(0.9)}),
        (HOUSING, {"loss": losses.Huber(1.0)}),
        (HOUSING, {"loss": losses.Poisson()}),
        (MAGIC, {"penalty": penalties.Norm(), "C": MAGIC.C / (2 * norm)}),  # the same model
        (MAGIC, {"loss": losses.from_cvxpy(hinge_power, task="classification")}),
        (MAGIC, {"loss": losses.from_cvxpy(two_kinks, task="classification")}),
        (MAGIC, {"loss": losses.Logistic(), "penalty": penalties.L1(), "C": 0.25}),
        (MAGIC, {"penalty": penalties.L1(), "C": 0.25}),
        (HOUSING, {"loss": losses.Squared(), "penalty": penalties.ElasticNet(0.9), "C": 0.25}),
    ]
    table = Table(
        "Other losses and penalties",
        "Workload",
        "Model",
        "kernelopt",
        "Share of SVC's or SVR's time",
    )
    for base, changes in cases:
        workload = dataclasses.replace(base, **changes)
        ours = apart(fit_kernelopt, workload, folder)
        share = ours.seconds / peer(base, folder, "scikit-learn").seconds
        table.row(base.name, f"`{workload.loss}`, `{workload.penalty}`", ours, f"{share:.2f}")


def by_hand(X, y, workload):
    """Kernel logistic regression as one would write it in cvxpy; the coefficients and intercept."""
    from scipy.linalg import cholesky, solve_triangular
    from sklearn.metrics.pairwise import rbf_kernel

    factor = cholesky(rbf_kernel(X, gamma=workload.width(X)) + 1e-10 * np.eye(len(X)), lower=True)
    beta, b = cp.Variable(len(X)), cp.Variable()
    total = workload.C * cp.sum(cp.logistic(-cp.multiply(y, factor @ beta + b)))
    cp.Problem(cp.Minimize(total + cp.sum_squares(beta) / 2)).solve(solver="CLARABEL")
    return solve_triangular(factor.T, beta.value), b.value


def small_work(folder):
    table = Table("Small work", "Work", "Peer", "Peer's time", "kernelopt", "Times faster")

    def compare(work, name, theirs, ours):
        table.row(work, name, f"{theirs:.3g} s", f"{ours:.3g} s", f"{theirs / ours:.2f}")

    workload = dataclasses.replace(MAGIC, loss=losses.Logistic(), rows=1000)
    X, y = workload.data(folder)
    seconds, answer = timed(lambda: by_hand(X, y, workload))
    tol = min(1e-6, max(certify(workload.problem(X, y), *answer).relative_gap, 1e-12))
    ours = timed(lambda: solve(workload.problem(X, y), tol=tol), 9)[0]
    compare(f"Logistic loss, 1,000 rows of magic, gap {tol:.0e}", "cvxpy", seconds, ours)

    X, y = dataclasses.replace(MAGIC, rows=200).data(folder)
    model = MAGIC.peer("scikit-learn", X)[0]
    times = in_turns([lambda: model.fit(X, y), lambda: solve(MAGIC.problem(X, y))], 501)
    compare("A warm fit of 200 rows, gap 1e-6", "SVC", *times)

    X, y = MAGIC.data(folder)
    new = dataclasses.replace(MAGIC, rows=50_000).data(folder)[0]
    model, solution = model.fit(X, y), solve(MAGIC.problem(X, y))
    times = (timed(functools.partial(each.predict, new))[0] for each in (model, solution))
    compare("Predicting 50,000 rows, fitted on magic", "SVC", *times)

    data = "import numpy as np; X = np.random.default_rng(0).normal(size=(200, 5)); y = X[:, 0] > 0"
    theirs = "from sklearn.svm import SVC; SVC(gamma=0.1).fit(X, y)"
    ours = (
        "from kernelopt import Problem, kernels, losses, solve; "
        "problem = Problem(X, y, kernel=kernels.Gaussian(0.1), loss=losses.Hinge(), C=1); "
        "solve(problem, backend='smo')"
    )

    def script(code, repeats=7, **environment):
        command = [sys.executable, "-c", f"{data}; {code}"]
        return timed(
            lambda: subprocess.run(command, check=True, env=os.environ | environment), repeats
        )[0]

    peer_start = script(theirs)
    compare("A new process, import to first fit", "SVC", peer_start, script(ours))
    with tempfile.TemporaryDirectory() as empty:
        compare("The same, compiling", "SVC", peer_start, script(ours, 1, NUMBA_CACHE_DIR=empty))


def memory(folder):
    table = Table("Peak memory with memory='500MB'", "Workload", "Rows", "Data", "kernelopt")
    for workload in (HINGE[5], HINGE[4]):
        X = workload.data(folder)[0]
        ours = apart(fit_kernelopt, workload, folder, memory="500MB")
        table.row(workload.name, f"{len(X):,}", f"{X.nbytes / 1e6:.0f} MB", ours)


def fit_and_score(workload, folder, **options):
    """One fit, and its accuracy on the rows of which the larger set is made."""
    X, y = workload.data(folder)
    with warnings.catch_warnings(action="ignore"):
        warm_up(workload, X, y)
        seconds, solution = timed(lambda: solve(workload.problem(X, y), **options), 1)
    result = Result(seconds, solution.certificate.relative_gap, peak_megabytes())
    X, y = dataclasses.replace(workload, rows=None).data(folder)
    return result, f"{np.mean(solution.predict(X) == y):.1%}"


def tenfold(folder):
    rows = 10 * len(MAGIC.data(folder)[1])
    table = Table(f"magic ten times over: {rows:,} rows", "Loss", "Limit", "kernelopt", "Accuracy")
    for loss, limit in [(losses.Hinge(), None), *((losses.Logistic(), t) for t in (None, 2, 20))]:
        workload = dataclasses.replace(MAGIC, rows=rows, loss=loss)
        found = apart(fit_and_score, workload, folder, memory="2GB", time_limit=limit)
        table.row(f"`{loss}`", f"{limit} s" if limit else "", *found)


def plot(folder, path):
    """The gap reached against the time taken, from the table's own solves and a few more."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for axes, workload in zip(figure.subplots(2, 3, sharey=True).flat, HINGE, strict=True):
        results = [own(workload, folder, tol) for tol in (1e-2, 1e-8)] + [own(workload, folder)]
        results.append(own(workload, folder, peers_tol(workload, folder, LIBRARIES)))
        results.sort(key=lambda each: each.gap)
        seconds, gaps = np.transpose([(each.seconds, max(each.gap, 1e-10)) for each in results])
        axes.loglog(seconds, gaps, "o-", color="#0072B2", label="kernelopt")
        for library, marker, colour in zip(LIBRARIES, "s^", ("#D55E00", "#009E73"), strict=False):
            result = peer(workload, folder, library)
            axes.loglog(result.seconds, result.gap, marker, color=colour, label=library)
        axes.set(title=workload.name, xlim=(0.1, 200))
    figure.axes[0].legend()
    figure.supxlabel("seconds to a fitted model")
    figure.supylabel("true relative duality gap")
    figure.savefig(path, dpi=80)


SUITES = {
    "hinge": hinge, "regression": regression, "ridge": ridge, "sparse": sparse,
    "losses": other_losses, "small": small_work, "memory": memory, "tenfold": tenfold,
}  # fmt: skip


def main():
    if not HAS_INTELEX:
        print("scikit-learn-intelex is not installed, and is skipped.")
    run_suites(__doc__, SUITES, plot)


if __name__ == "__main__":
    main()
