"""Learns a length scale for each column of kin8nm with 8 added columns of noise.

    python benchmarks/descent.py [FOLDER]

It compares `descend` with the best single width, and with scikit-learn's Gaussian process, which
learns the same scales from the marginal likelihood. Both start from the same single width.
"""

import argparse
import time
import warnings

import datasets
import numpy as np
from measure import Table
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from kernelopt import Problem, kernels, losses, tuning


def split(folder, rows):
    X, y = datasets.load(folder, "kin8nm")
    random = np.random.default_rng(0)
    X, y = np.hstack([X, random.normal(size=X.shape)]), datasets.standardise(y)
    train, test = np.split(random.permutation(len(y)), [rows])
    return X[train], y[train], X[test], y[test]


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def ridge(X, y, scale, C):
    kernel = kernels.LengthScales(kernels.Gaussian(0.5), [scale] * X.shape[1])
    return Problem(X, y, kernel=kernel, loss=losses.Squared(), C=C)


def gaussian_process(X, y, scale, C, seconds):
    """Its kernel and the clocks at each point that lowers its objective, and whether it ended.

    The optimiser is scikit-learn's default one, but stopped after about this many seconds.
    """
    kernel = ConstantKernel() * RBF([scale] * X.shape[1]) + WhiteKernel(0.5 / C)
    points, values, start, ended = [], [np.inf], clocks(), []

    def optimizer(objective, theta, bounds):
        def recorded(theta):
            if (clocks() - start)[0] > seconds:
                raise TimeoutError
            value, gradient = objective(theta)
            if value < values[-1]:
                values.append(value)
                points.append((kernel.clone_with_theta(theta), clocks() - start))
            return value, gradient

        try:
            optimize.minimize(recorded, theta, method="L-BFGS-B", jac=True, bounds=bounds)
            ended.append(True)
        except TimeoutError:
            pass
        return points[-1][0].theta, values[-1]

    with warnings.catch_warnings(action="ignore"):  # the noise's scales reach their bounds
        GaussianProcessRegressor(kernel, optimizer=optimizer).fit(X, y)
    return points, bool(ended)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder of .npz data sets")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=120, help="for the Gaussian process")
    arguments = parser.parse_args()
    datasets.announce(arguments.folder)
    X, y, Z, t = split(arguments.folder, arguments.rows)
    table = Table(f"kin8nm, {len(y):,} rows", "Method", "Held-out error", "Seconds", "CPU seconds")

    def error(model):
        return float(np.mean((model.predict(Z) - t) ** 2))

    def report(name, found, spent):
        table.row(name, f"{found:.4f}", *(f"{each:.1f}" for each in spent))

    scale, C, parameters = X.shape[1] ** 0.5, 1.0, ["C", "kernel__scales"]
    with warnings.catch_warnings(action="ignore"):  # compiles and imports
        tuning.descend(ridge(X[:600], y[:600], scale, C), parameters, max_points=2)
    start = clocks()
    single = tuning.descend(ridge(X, y, scale, C), ["C", "kernel__kernel__gamma"])
    report("One width", error(single.solution), clocks() - start)
    start = clocks()
    learned = tuning.descend(ridge(X, y, scale, C), parameters)
    spent, ours = clocks() - start, error(learned.solution)
    report(f"`descend`, {len(learned.table)} points", ours, spent)
    if arguments.seconds <= 0:
        return
    points, ended = gaussian_process(X, y, scale, C, arguments.seconds)

    def error_at(kernel):
        return error(GaussianProcessRegressor(kernel, optimizer=None).fit(X, y))

    name = "`GaussianProcessRegressor`"
    last, when = points[-1]
    report(f"{name}, {'to its end' if ended else 'stopped'}", error_at(last), when)
    for kernel, when in points:
        if (found := error_at(kernel)) <= ours:
            report(f"{name}, its first point as good", found, when)
            break


if __name__ == "__main__":
    main()
