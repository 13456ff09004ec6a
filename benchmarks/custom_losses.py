"""Losses that are given as plain functions, with no hints, beside scikit-learn's SVC or SVR.

python benchmarks/custom_losses.py [DATA_FOLDER] [--only numpy cvxpy more]

Each time runs from the arrays to a solution that is certified at 1e-6.
"""

import functools
import warnings

import numpy as np
from measure import Table, geometric_mean, run_suites, timed
from scipy.special import log_ndtr
from workloads import Workload, fit_peer, warm_up

from kernelopt import losses, solve
from kernelopt.base.lazy import cp

MAGIC = Workload("magic")
HOUSING = Workload("california_housing", loss=losses.EpsilonInsensitive(0.1))


def pos(x):
    return np.maximum(x, 0)


def intervals(y):
    below, above = np.random.default_rng(0).uniform(0, 0.4, (2, len(y)))
    return np.c_[y - below, y + above]


def capped(y):
    return np.c_[np.minimum(y, 1.5), y > 1.5]


def positive(y):
    return (y - y.min() + 0.1) / (0.1 - y.min())


def tobit(p, y):
    return np.where(y[:, 1] > 0, -log_ndtr(p - y[:, 0]), (p - y[:, 0]) ** 2 / 2)


#: Each is the data, the loss, and what is made of the standardised targets.
NUMPY = {
    "two kinks": (MAGIC, lambda p, y: np.maximum(pos(1 - y * p), 1 - 3 * y * p), None),
    "hinge^1.5": (MAGIC, lambda p, y: pos(1 - y * p) ** 1.5, None),
    "LINEX": (HOUSING, lambda p, y: np.exp(y - p) - (y - p) - 1, None),
    "intervals": (HOUSING, lambda p, y: pos(y[:, 0] - p) + pos(p - y[:, 1]), intervals),
}
CVXPY = {
    "two kinks": (
        MAGIC,
        lambda p, y: cp.maximum(0, 1 - cp.multiply(y, p), 1 - 3 * cp.multiply(y, p)),
        None,
    ),
    "hinge^1.5": (MAGIC, lambda p, y: cp.pos(1 - cp.multiply(y, p)) ** 1.5, None),
    "LINEX": (HOUSING, lambda p, y: cp.exp(y - p) - (y - p) - 1, None),
    "intervals": (HOUSING, lambda p, y: cp.pos(y[:, 0] - p) + cp.pos(p - y[:, 1]), intervals),
}
MORE = {
    "hinge + logistic": (MAGIC, lambda p, y: pos(1 - y * p) + np.logaddexp(0, -y * p) / 2, None),
    "three kinks": (HOUSING, lambda p, y: 0.3 * abs(p - y) + pos(abs(p - y) - 0.5), None),
    "Huber": (HOUSING, losses.Huber(1.0).value, None),
    "intervals, squared": (
        HOUSING,
        lambda p, y: pos(y[:, 0] - p) ** 2 + pos(p - y[:, 1]) ** 2,
        intervals,
    ),
    "Tobit": (HOUSING, tobit, capped),
    "p - y log p": (HOUSING, lambda p, y: p - y * np.log(p), positive),
}


@functools.cache
def peer_seconds(base, folder):
    return fit_peer(base, folder, "scikit-learn").seconds


def fit(workload, X, y):
    solution = solve(workload.problem(X, y))
    assert solution.status == "optimal"
    return solution.backend


def suite(title, make, cases, folder):
    table = Table(title, "Workload", "Loss", "Backend", "Time", "Share of SVC's or SVR's time")
    times = []
    for name, (base, function, targets) in cases.items():
        X, y = base.data(folder)
        y = y if targets is None else targets(y)
        workload = Workload(base.name, loss=make(function, task=base.loss.task))
        with warnings.catch_warnings(action="ignore"):
            warm_up(workload, X, y)
        seconds, backend = timed(functools.partial(fit, workload, X, y))
        times.append(seconds)
        share = seconds / peer_seconds(base, folder)
        table.row(base.name, name, f"`{backend}`", f"{seconds:.3g} s", f"{share:.2f}")
    table.row("geometric mean", "", "", f"{geometric_mean(times):.3g} s", "")


SUITES = {
    "numpy": functools.partial(suite, "NumPy functions", losses.from_function, NUMPY),
    "cvxpy": functools.partial(suite, "cvxpy expressions", losses.from_cvxpy, CVXPY),
    "more": functools.partial(suite, "More NumPy functions", losses.from_function, MORE),
}

if __name__ == "__main__":
    run_suites(__doc__, SUITES, None)
