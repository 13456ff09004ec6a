"""Combined kernels beside their parts, and functions of the distance beside their built-in twins.

python benchmarks/kernels_speed.py [DATA_FOLDER] [--only combined|radial]
"""

from functools import partial

import numpy as np
from measure import Table, in_turns, run_suites
from workloads import Workload, warm_up

from kernelopt import Problem, kernels, losses, solve

WORKLOAD = Workload("magic", rows=20_000)
GAUSSIAN, MATERN, LINEAR = kernels.Gaussian(0.1), kernels.Matern(3), kernels.Linear()
CUBIC, SCALES = kernels.Polynomial(3, 0.1), np.linspace(2, 5, 10)
LEFT, RIGHT = kernels.Columns(GAUSSIAN, range(5)), kernels.Columns(MATERN, range(5, 10))
#: A kernel, the factor on C that leaves it the same problem as its one part, and its parts.
COMBINED = {
    "2 * Gaussian": (2 * GAUSSIAN, 0.5, [GAUSSIAN]),
    "Gaussian + 1": (GAUSSIAN + 1, 1, [GAUSSIAN]),
    "Normalized(Gaussian)": (kernels.Normalized(GAUSSIAN), 1, [GAUSSIAN]),
    "Normalized(Polynomial)": (kernels.Normalized(CUBIC), 1, [CUBIC]),
    "Gaussian + Matern": (GAUSSIAN + MATERN, 1, [GAUSSIAN, MATERN]),
    "Gaussian * Matern": (GAUSSIAN * MATERN, 1, [GAUSSIAN, MATERN]),
    "Gaussian + Linear": (GAUSSIAN + LINEAR, 1, [GAUSSIAN, LINEAR]),
    "Sum on two sets of columns": (LEFT + RIGHT, 1, [LEFT, RIGHT]),
    "Product on two sets of columns": (LEFT * RIGHT, 1, [LEFT, RIGHT]),
}


def matern(r):
    s = np.sqrt(3) * r
    return (1 + s) * np.exp(-s)


RADIAL = {
    "exp(-r²)": (kernels.Radial(lambda r: np.exp(-r * r), 10**0.5), 1, [GAUSSIAN]),
    "exp(-r)": (kernels.Radial(lambda r: np.exp(-r), 3), 1, [kernels.Matern(3, 0.5)]),
    "Matérn 3/2, ten scales": (
        kernels.Radial(matern, SCALES),
        1,
        [kernels.LengthScales(kernels.Matern(), SCALES)],
    ),
}


def fit(X, y, kernel, C):
    """On a new problem each time, so that no check of the kernel is remembered."""
    solution = solve(Problem(X, y, kernel=kernel, loss=losses.Hinge(), C=C))
    assert solution.status == "optimal"
    return solution


def compare(title, against, cases, folder):
    X, y = WORKLOAD.data(folder)
    warm_up(WORKLOAD, X, y)
    table = Table(title, "Kernel", "Fit", f"Over {against}", "Predicting every row", "Over theirs")
    for name, (kernel, factor, parts) in cases.items():
        fits = [partial(fit, X, y, kernel, factor * WORKLOAD.C)]
        fits += [partial(fit, X, y, part, WORKLOAD.C) for part in parts]
        predictions = [partial(each().predict, X) for each in fits]
        cells = []
        for own, *others in (in_turns(fits, 3), in_turns(predictions, 3)):
            cells += [f"{own:.3g} s", f"{own / sum(others):.2f}"]
        table.row(name, *cells)


if __name__ == "__main__":
    suites = {
        "combined": partial(compare, "Combined kernels", "its parts' sum", COMBINED),
        "radial": partial(compare, "Functions of the distance", "its twin", RADIAL),
    }
    run_suites(__doc__, suites, None)
