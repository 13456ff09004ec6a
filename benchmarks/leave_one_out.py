"""Leave-one-out by a Newton step, beside a refit for each row.

python benchmarks/leave_one_out.py [FOLDER]
"""

import argparse

import datasets
import numpy as np
from measure import Table, timed

from kernelopt import Problem, kernels, losses, solve

CASES = [*((losses.Logistic(), C) for C in (1, 10, 100)), (losses.Hinge(), 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder of .npz data sets")
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    datasets.announce(arguments.folder)
    X, y = datasets.load(arguments.folder, "magic")
    rows = np.random.default_rng(0).choice(len(y), arguments.rows, replace=False)
    X, y = X[rows], datasets.two_classes(y)[rows]
    table = Table(
        f"Leave-one-out on {len(y):,} rows of magic",
        "Loss", "C", "Step", "Warm refits", "Faster", "Mean loss: fit", "step", "refits", "Off by",
        "Signs that differ",
    )  # fmt: skip
    for loss, C in CASES:
        solution = solve(Problem(X, y, kernel=kernels.Gaussian(1 / X.shape[1]), loss=loss, C=C))
        quick, step = timed(solution.leave_one_out, repeats=5)
        slow, exact = timed(lambda solution=solution: solution.leave_one_out(exact=True), repeats=1)
        each = solution.decision_function(X), step.values, exact.values
        means = [loss.value(p, y).mean() for p in each]
        table.row(
            loss, C, f"{quick:.3g} s", f"{exact.refits:,} in {slow:.3g} s", f"{slow / quick:.0f}x",
            *(f"{mean:.4f}" for mean in means), f"{means[1] / means[2] - 1:.2%}",
            np.sum(step.values * exact.values < 0),
        )  # fmt: skip


if __name__ == "__main__":
    main()
