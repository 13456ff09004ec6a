"""The hinge loss at several sizes of every classification set, raw and standardised.

    python benchmarks/hinge_suite.py [DATA_FOLDER] [--rows 1000 5000] [--sets magic skin] [--all]

The kernel is Gaussian with scikit-learn's gamma="scale", and C is 1 and 100. kernelopt is timed to
the better of the peers' true gaps. Without a folder it runs on generated data.
"""

import argparse
import itertools

import datasets
import numpy as np
from measure import LIBRARIES, Table, geometric_mean, timed
from scipy import sparse
from workloads import Workload, peer_gap

from kernelopt import solve

SETS = ["a9a", "fashion_mnist_20k", "ijcnn1_restored", "letter", "magic", "sector", "shuttle",
        "skin", "svmguide1"]  # fmt: skip
#: A set serves for a size if it has this share of the rows.
_ENOUGH = 0.9
#: Seconds from which a fit is timed once.
_LONG = 1.0


def variants(X):
    """Sparse text stays as it is, since centring would make it dense."""
    yield "raw", X
    if not sparse.issparse(X):
        yield "standardised", datasets.standardise(X)


def race(X, y, C):
    """The seconds of kernelopt and of each peer."""
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    workload, times, gaps = Workload("", C, 1 / (X.shape[1] * variance)), [], []
    for library in LIBRARIES:
        model, typed = workload.peer(library, X)
        times.append(timed(lambda m=model, Z=typed: m.fit(Z, y), 5, _LONG)[0])
        gaps.append(peer_gap(model, workload.problem(X, y)))
    tol = min(max(min(gaps), 1e-10), 0.1)
    seconds, solution = timed(lambda: solve(workload.problem(X, y), tol=tol), 5, _LONG)
    assert solution.status == "optimal"
    return [seconds, *times]


def summary(times):
    """For each peer, the geometric mean of how many times faster kernelopt is, and the least."""
    ratios = np.array(times)[:, 1:] / np.array(times)[:, :1]
    return [f"{geometric_mean(each):.1f} ({each.min():.1f})" for each in ratios.T]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder of data sets")
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 5000, 20000])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--all", action="store_true", help="print each fit as well")
    arguments = parser.parse_args()
    datasets.announce(arguments.folder)
    X, y = datasets.load(None, "magic")
    for rows in (500, 6000):  # loads the compiled code
        race(X[:rows], datasets.two_classes(y[:rows]), 100)
    found = {}
    for name, rows in itertools.product(arguments.sets, arguments.rows):
        X, y = datasets.load_raw(arguments.folder, name)
        if len(y) < _ENOUGH * rows:
            continue
        chosen, y = np.random.default_rng(0).permutation(len(y))[:rows], datasets.two_classes(y)
        for (kind, Z), C in itertools.product(variants(X[chosen]), (1, 100)):
            found.setdefault((name, rows), []).append(times := race(Z, y[chosen], C))
            if arguments.all:
                print(name, rows, kind, f"C={C}", *(f"{each:.3g} s" for each in times), flush=True)

    def cell(names, sizes):
        times = [each for key in itertools.product(names, sizes) for each in found.get(key, [])]
        return " / ".join(summary(times)) if times else ""

    sizes = [[rows] for rows in arguments.rows] + [[r for r in arguments.rows if r >= 5000]]
    title = f"Times faster than {' / '.join(LIBRARIES)}: the geometric mean, and the least"
    table = Table(title, "Data", *(f"{rows:,} rows" for rows in arguments.rows), "From 5,000 up")
    for name in arguments.sets:
        table.row(name, *(cell([name], each) for each in sizes))
    table.row("all", *(cell(arguments.sets, each) for each in sizes))


if __name__ == "__main__":
    main()
