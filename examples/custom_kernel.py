"""A kernel of one's own that solvers run in compiled code, and that is certified by its `block`."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons

from kernelopt import Problem, kernels, losses, solve


@dataclass(frozen=True)
class Bell(kernels.Kernel):
    gamma: float

    def block(self, X, Z):
        return np.exp(-self.gamma * cdist(X, Z, "sqeuclidean"))

    def __hints__(self):
        profile = kernels.Profile("exp", "sqeuclidean", gamma=self.gamma)
        return kernels.Hints(profiles=[profile], threadsafe=True)


X, y = make_moons(1000, noise=0.3, random_state=0)
print(solve(Problem(X, y, kernel=Bell(0.5), loss=losses.Hinge(), C=10)))
