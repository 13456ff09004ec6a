"""From a new loss to a certified model: LINEX charges more for predicting too low."""

import cvxpy as cp
from sklearn.datasets import load_diabetes

from kernelopt import Problem, kernels, losses, solve

X, y = load_diabetes(return_X_y=True)
linex = losses.from_cvxpy(lambda p, y: cp.exp(y - p) - (y - p) - 1)
problem = Problem(X, y / y.std(), kernel=kernels.Gaussian(gamma=10), loss=linex, lam=1e-3)
solution = solve(problem)
print(solution)
