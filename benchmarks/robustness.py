"""The share of valid problems that `solve` certifies, and what it says about the others.

    python benchmarks/robustness.py [--seed 0] [--count 800] [--seconds 5] [--only NUMBER ...]

Each problem is drawn from scikit-learn's bundled data by the seed and its own number alone.
"""

import argparse
import functools
import time
import warnings

import numpy as np
from measure import Table
from scipy.optimize import linprog
from scipy.spatial.distance import pdist
from sklearn import datasets

from kernelopt import NotCertifiedWarning, Problem, kernels, losses, penalties, solve

LABELLED = ["iris", "wine", "breast_cancer", "digits"]
LOSSES = [
    losses.Hinge(), losses.SquaredHinge(), losses.SmoothedHinge(0.5), losses.Logistic(),
    losses.Exponential(), losses.DWD(1), losses.HardMargin(), losses.NuHinge(0.5),
    losses.Squared(), losses.Absolute(), losses.EpsilonInsensitive(0.1),
    losses.SquaredEpsilonInsensitive(0.1), losses.Huber(1.0), losses.Pinball(0.9),
    losses.Expectile(0.8), losses.Poisson(), losses.LogCosh(), losses.NuInsensitive(0.4),
    losses.OneClass(0.2), losses.EnclosingBall(0.2),
]  # fmt: skip
PENALTIES = [
    penalties.SquaredNorm(), penalties.SquaredNorm(), penalties.Norm(), penalties.Power(1.5),
    penalties.Power(3), penalties.Norm() + penalties.SquaredNorm(), penalties.NormBall(3),
    penalties.L1(), penalties.ElasticNet(0.5),
]  # fmt: skip
#: A hard margin is drawn only if a norm of this many times 1 / sqrt(k(x, x)) achieves it.
_SEPARABLE = 1e4


@functools.cache
def load(name):
    options = {"scaled": False} if name == "diabetes" else {}
    return getattr(datasets, f"load_{name}")(return_X_y=True, **options)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def draw_data(random, loss):
    """Inputs, targets for this loss, and words that describe them."""
    name = pick(random, LABELLED + ["diabetes"] * 4 * (loss.task == "regression"))
    X, y = load(name)
    size, chances, words = pick(random, [20, 50, 100, 200, 300]), np.ones(len(X)), [name]
    if loss.task == "classification":
        y = np.where(y == pick(random, np.unique(y)), 1.0, -1.0)
        if random.random() < 0.25:
            chances[y > 0], words = 0.1, [*words, "imbalanced"]
    elif loss.task == "regression" and name != "diabetes":  # one column from the others
        column = pick(random, np.flatnonzero(np.median(X, axis=0) > 0))
        X, y = np.delete(X, column, axis=1), X[:, column]
    rows = random.choice(len(X), min(size, len(X)), replace=False, p=chances / chances.sum())
    if random.random() < 0.25:
        rows[-len(rows) // 4 :] = random.choice(rows[: len(rows) // 2], -(-len(rows) // 4))
        words.append("duplicates")
    X, y = X[rows], y[rows].astype(float)
    if random.random() < 0.5:
        return X, y, [*words, "raw"]
    X = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    if loss.task == "regression" and not isinstance(loss, losses.Poisson):
        y = (y - y.mean()) / (y.std() or 1)
    return X, y, [*words, "scaled"]


def draw_kernel(random, X):
    """A kernel whose width is within a factor of about three of the typical distance."""
    width = float(f"{np.median(pdist(X)) * 10 ** random.uniform(-0.5, 0.5):.2g}")
    gamma = float(f"{1 / np.mean(np.sum(X**2, axis=1)):.2g}")
    choices = [
        kernels.Linear(), kernels.Linear(), kernels.Polynomial(2, gamma),
        kernels.Polynomial(3, gamma), kernels.Gaussian.from_sigma(width),
        kernels.Gaussian.from_sigma(width), kernels.Laplace(1 / width), kernels.Matern(width),
        kernels.RationalQuadratic(width),
    ]  # fmt: skip
    return pick(random, choices)


def separable(K, y):
    """By a linear program in the kernel's eigenvectors, which shares nothing with kernelopt."""
    values, vectors = np.linalg.eigh(K / K.diagonal().max())
    features = np.c_[vectors * np.sqrt(np.maximum(values, 0)), np.ones(len(y))]
    limit = _SEPARABLE / np.sqrt(len(y))
    rows, ones = -y[:, None] * features, np.ones(len(y))
    return linprog(np.zeros(len(y) + 1), rows, -ones, bounds=(-limit, limit)).status == 0


def draw(seed, number):
    """A valid problem, and its description."""
    random = np.random.default_rng([seed, number])
    while True:
        loss, penalty = pick(random, LOSSES), pick(random, PENALTIES)
        X, y, words = draw_data(random, loss)
        kernel, C, weights = draw_kernel(random, X), 10.0 ** random.integers(-4, 7), np.ones(len(y))
        if random.random() < 0.25:
            weights = random.lognormal(size=len(y)) * (random.random(len(y)) > 0.1)
            words.append("weighted")
        used, share = weights > 0, weights @ (y > 0) / weights.sum()
        if np.ptp(y[used]) == 0:
            continue
        if isinstance(loss, losses.NuHinge):  # nu is at most twice the smaller class's share
            loss = losses.NuHinge(float(f"{random.uniform(0.2, 1.8) * min(share, 1 - share):.2g}"))
        if isinstance(loss, losses.NuHinge | losses.OneClass | losses.EnclosingBall):
            penalty = penalties.SquaredNorm()
        if isinstance(loss, losses.HardMargin) and (
            isinstance(penalty, penalties.NormBall) or not separable(kernel(X[used]), y[used])
        ):
            continue
        problem = Problem(
            X, y, kernel=kernel, loss=loss, penalty=penalty, C=C, sample_weight=weights
        )
        return problem, f"{len(y)} rows of {', '.join(words)}; {kernel}, {loss}, {penalty}, C={C:g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=800, help="how many problems to draw")
    parser.add_argument("--seconds", type=float, default=5, help="the time limit for each")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="just these problems")
    arguments = parser.parse_args()
    numbers = arguments.only or range(arguments.count)
    warnings.simplefilter("ignore", NotCertifiedWarning)
    X, y = load("iris")
    for kernel in (kernels.Linear(), kernels.Gaussian(1), kernels.Laplace(1), kernels.Matern()):
        solve(Problem(X, y > 0, kernel=kernel, loss=losses.Hinge(), C=1))  # compiles
    title = "Chosen problems" if arguments.only else "Problems that were not certified"
    table = Table(title, "Number", "Problem", "Status", "Gap", "Seconds", "Message")
    certified, seconds = 0, []
    for number in numbers:
        problem, description = draw(arguments.seed, number)
        start = time.perf_counter()
        solution = solve(problem, time_limit=arguments.seconds)
        seconds.append(time.perf_counter() - start)
        certified += solution.status == "optimal"
        if arguments.only or solution.status != "optimal":
            figures = f"{solution.certificate.relative_gap:.1e}", f"{seconds[-1]:.2f}"
            table.row(number, description, solution.status, *figures, solution.message)
    print(
        f"\n{certified} of {len(seconds)} certified ({certified / len(seconds):.2%}). The median "
        f"solve took {np.median(seconds):.2g} s, and the longest {max(seconds):.2g} s."
    )


if __name__ == "__main__":
    main()
