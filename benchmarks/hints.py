"""Parts written outside the package, with hints, beside their built-in twins.

python benchmarks/hints.py [DATA_FOLDER] [--only kernel|loss]
"""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

from measure import Table, in_turns, run_suites
from workloads import Workload, warm_up

from kernelopt import kernels, losses, solve

ROWS = 20_000
WORKLOADS = {
    "hinge, C = 10": Workload("magic", rows=ROWS),
    "hinge, C = 1,000": Workload("magic", C=1000, rows=ROWS),
    "logistic, C = 10": Workload("magic", loss=losses.Logistic(), rows=ROWS),
    "SVR, C = 10": Workload("california_housing", loss=losses.EpsilonInsensitive(0.1), rows=ROWS),
}


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


def fit(workload, X, y, **changes):
    problem = workload.problem(X, y)
    solution = solve(problem.replace(**changes) if changes else problem)
    assert solution.status == "optimal"


def kernel(folder):
    Bell = example("custom_kernel.py")["Bell"]
    table = Table("A Gaussian kernel of one's own", "Loss", "Built in", "With hints", "Ratio")
    for name, workload in WORKLOADS.items():
        X, y = workload.data(folder)
        warm_up(workload, X, y)
        twins = kernels.Gaussian(workload.width(X)), Bell(workload.width(X))
        built_in, own = in_turns([partial(fit, workload, X, y, kernel=k) for k in twins], 3)
        table.row(name, f"{built_in:.3g} s", f"{own:.3g} s", f"{own / built_in:.1f}")


def loss(folder):
    twins_by_name = example("fast_losses.py")
    table = Table("A loss of one's own", "Loss", "Built in", "With hints", "Ratio")
    for name, workload in WORKLOADS.items():
        if twin := twins_by_name.get(f"My{type(workload.loss).__name__}"):
            X, y = workload.data(folder)
            warm_up(workload, X, y)
            twins = workload, replace(workload, loss=twin())
            built_in, own = in_turns([partial(fit, each, X, y) for each in twins], 3)
            table.row(name, f"{built_in:.3g} s", f"{own:.3g} s", f"{own / built_in:.2f}")


if __name__ == "__main__":
    run_suites(__doc__, {"kernel": kernel, "loss": loss}, None)
