"""Noise that grows with x: a tube of fixed width misses it, and quantiles follow it."""

import matplotlib.pyplot as plt
import numpy as np

from kernelopt import Problem, kernels, losses, plot, solve

random = np.random.default_rng(0)
x = random.uniform(0, 6, 5300)
target = np.sin(x) + (0.05 + 0.1 * x) * random.normal(size=len(x))
X, y, X_new, y_new = x[:300, None], target[:300], x[300:, None], target[300:]

problem = Problem(X, y, kernel=kernels.Gaussian(0.3), loss=losses.EpsilonInsensitive(0.5), C=3)
quantiles = {tau: solve(problem.replace(loss=losses.Pinball(tau))) for tau in (0.1, 0.5, 0.9)}
below = {tau: np.mean(y_new < model.predict(X_new)) for tau, model in quantiles.items()}
for tau, share in below.items():
    print(f"quantile {tau}: {share:.1%} of new points lie below")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
plot.regression(solve(problem), ax=left).set_title("Support vector regression")
plot.regression(quantiles.values(), ax=right).set_title("Quantile regression")
plt.show()
