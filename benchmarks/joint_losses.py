"""Times the multinomial and Cox losses against a two-class logistic fit on the same rows.

    python benchmarks/joint_losses.py [FOLDER]

All are certified at 1e-6, with the Gaussian kernel on the standardised columns of letter. Its rows
have no survival times, so those are drawn from a hazard that depends on four columns. They are
whole numbers, so most are tied, and three in ten are censored.
"""

import argparse
import time

import datasets
import numpy as np
from measure import Table

from kernelopt import Problem, kernels, losses, solve
from kernelopt.estimators import KernelClassifier


def survival(X):
    random = np.random.default_rng(0)
    hazard = np.exp(np.sin(X[:, 0] + X[:, 5]) + X[:, 7] * X[:, 10] / 2)
    return np.c_[np.ceil(50 * random.exponential(1 / hazard)), random.random(len(X)) < 0.7]


def fits(X, labels, C, n_jobs):
    """Each gives its certificate."""
    parts = {"kernel": kernels.Gaussian(1 / X.shape[1]), "C": C}

    def problem(y, loss):
        return lambda: solve(Problem(X, y, loss=loss, **parts), n_jobs=n_jobs).certificate

    model = KernelClassifier(multiclass="multinomial", n_jobs=n_jobs, **parts)
    return [
        problem(datasets.two_classes(labels), losses.Logistic()),
        lambda: model.fit(X, labels).certificate_,
        problem(survival(X), losses.Cox()),
    ]


def seconds(fit, clock):
    start = clock()
    assert fit().certified
    return clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder of .npz data sets")
    parser.add_argument("--C", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="one thread, and its CPU time")
    options = parser.parse_args()
    datasets.announce(options.folder)
    X, labels = datasets.load_raw(options.folder, "letter")
    X, clock = datasets.standardise(X), time.process_time if options.cpu else time.perf_counter
    for fit in fits(X[:3000], labels[:3000], 1, None):  # so that everything is compiled
        fit()
    title = f"{len(X):,} rows, {len(np.unique(labels))} classes"
    table = Table(title, "C", "Logistic", "Multinomial", "Ratio", "Cox", "Ratio")
    for C in options.C:
        each = fits(X, labels, C, 1 if options.cpu else None)
        turns = [[seconds(fit, clock) for fit in each] for _ in range(options.repeats)]
        base, *others = np.median(turns, axis=0)
        cells = (cell for own in others for cell in (f"{own:.3g} s", f"{own / base:.1f}"))
        table.row(f"{C:g}", f"{base:.3g} s", *cells)


if __name__ == "__main__":
    main()
