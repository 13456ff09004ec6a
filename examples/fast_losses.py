"""Two losses of your own that give the solvers hints, so that nothing has to be learnt."""

import numpy as np
from scipy.special import expit
from sklearn.datasets import make_moons

from kernelopt import Problem, kernels, losses, solve


class MyHinge(losses.Loss):
    task = "classification"

    def value(self, p, y):
        return np.maximum(1 - y * p, 0)

    def __pieces__(self, y):
        flat = np.where(y > 0, 1, -np.inf), np.where(y > 0, np.inf, -1)
        return losses.piecewise(flat=flat, slopes=(-1, 1))


class MyLogistic(losses.Loss):
    task = "classification"

    def value(self, p, y):
        return np.logaddexp(0, -y * p)

    def __derivatives__(self, p, y):
        q = expit(-y * p)
        return -y * q, q * (1 - q)


if __name__ == "__main__":
    X, y = make_moons(1000, noise=0.3, random_state=0)
    for loss in (MyHinge(), MyLogistic()):
        print(solve(Problem(X, y, kernel=kernels.Gaussian(gamma=2), loss=loss, C=10)))
