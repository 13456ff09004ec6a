"""Learning from one label per class, with and without the graph of the unlabelled points.

    python examples/two_moons.py        # two generated moons
    python examples/two_moons.py FILE   # a CSV of numbers; the last column has two classes

Each trial reveals two labels at random. Accuracy is cross-validated: it is measured on a fold of
points that neither the graph nor the classifier has seen.
"""

import argparse

import numpy as np
from sklearn.datasets import make_moons
from sklearn.model_selection import StratifiedKFold

from kernelopt import Problem, kernels, losses, solve


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="a CSV of numbers; the last column is the class")
    path = parser.parse_args().file
    if path is None:
        X, y = make_moons(400, noise=0.05, random_state=0)
    else:
        table = np.loadtxt(path, delimiter=",")
        X, y = table[:, :-1], table[:, -1]
    plain = kernels.Gaussian.from_sigma(kernels.median_distance(X) / 3)
    random, scores = np.random.default_rng(0), {}
    for seen, unseen in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        labelled = [random.choice(seen[y[seen] == label]) for label in np.unique(y)]
        deformed = kernels.Deformed(plain, X[seen], weight=1000)
        for name, kernel, loss in (
            ("SVM", plain, losses.Hinge()),
            ("Laplacian SVM", deformed, losses.Hinge()),
            ("Laplacian logistic regression", deformed, losses.Logistic()),
        ):
            solution = solve(Problem(X[labelled], y[labelled], kernel=kernel, loss=loss, lam=1e-4))
            scores.setdefault(name, []).append(np.mean(solution.predict(X[unseen]) == y[unseen]))
    print(f"{len(X):,} points, 2 of them labelled")
    for name, values in scores.items():
        print(f"{np.mean(values):6.1%}  {name}")


if __name__ == "__main__":
    main()
