"""A region around unlabelled data: nu bounds the share of training rows left outside."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

from kernelopt import Problem, kernels, losses, plot, solve

X, _ = make_moons(200, noise=0.08, random_state=0)
normal, _ = make_moons(2000, noise=0.08, random_state=1)
strange = np.random.default_rng(0).uniform([-2, -1.5], [3, 2], size=(2000, 2))

figure, panels = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
shares = {}
print("  nu  outliers  support vectors  new normal rows flagged  strange rows flagged")
for ax, nu in zip(panels, (0.1, 0.3), strict=True):
    model = solve(Problem(X, kernel=kernels.Gaussian(3), loss=losses.OneClass(nu)))
    outside, alarms, caught = (np.mean(model.predict(Z) < 0) for Z in (X, normal, strange))
    support = len(model.support) / len(X)
    shares[nu] = outside, support, alarms, caught
    print(f"{nu:4}  {outside:8.1%}  {support:15.1%}  {alarms:23.1%}  {caught:20.1%}")
    plot.decision_boundary(model, ax=ax).set_title(f"One-class SVM, nu = {nu}")
plt.show()
