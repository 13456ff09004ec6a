"""Is a red wine good? Two support vector machines, each solved three ways and certified.

Data: P. Cortez, A. Cerdeira, F. Almeida, T. Matos and J. Reis (2009), "Wine Quality",
doi:10.24432/C56S3T, licensed CC BY 4.0; the wines were graded by tasters of the CVRVV.
"""

from pathlib import Path

import numpy as np

from kernelopt import Problem, kernels, losses, solve


def load_wines():
    """Standardised measurements, and whether each wine's quality is 6 or more."""
    table = np.loadtxt(Path(__file__).with_name("winequality-red.csv"), delimiter=";", skiprows=1)
    X = table[:, :-1]
    return (X - X.mean(axis=0)) / X.std(axis=0, ddof=1), np.where(table[:, -1] >= 6, "good", "bad")


def confusion(predicted, true):
    """Rows are the predicted class, bad then good; columns are the true class."""
    names = ("bad", "good")
    return [[int(np.sum((predicted == p) & (true == t))) for t in names] for p in names]


def main():
    X, y = load_wines()
    for kernel in (kernels.Linear(), kernels.Gaussian(gamma=0.1)):
        problem = Problem(X, y, kernel=kernel, loss=losses.Hinge(), C=10**-0.5)
        print(problem)
        for backend in ("primal", "dual", "smo"):
            # Some wines lie within 1e-3 of the boundary, so the tolerance is tight.
            solution = solve(problem, backend=backend, tol=1e-9)
            certificate = solution.certificate
            print(
                f"  {backend:<6}  {solution.status}  objective {certificate.primal_objective:.7f}  "
                f"relative gap {certificate.relative_gap:8.1e}  "
                f"confusion {confusion(solution.predict(X), y)}",
                flush=True,
            )
        print()
    print(solution)


if __name__ == "__main__":
    main()
