"""The maximal margin from the primal and from the dual, beside two older classifiers."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans

from kernelopt import Problem, capacity, kernels, losses, plot, solve

random = np.random.default_rng(3)
y = np.repeat([-1, 1], 25)
X = random.normal(size=(50, 2)) * [1.2, 0.7] + np.outer(y, [1.2, 1.4])

problem = Problem(X, y, kernel=kernels.Linear(), loss=losses.HardMargin())
primal, dual = solve(problem, backend="primal"), solve(problem, backend="dual")
for solution in (primal, dual):
    print(
        f"{solution.backend:6}  w = {solution.weight_vector().round(4)}, "
        f"b = {solution.intercept:.4f}, |w|^2 / 2 = {solution.certificate.primal_objective:.6f}"
    )

# The KKT conditions, with the multipliers of the dual against the hyperplane of the primal.
alpha, w, slack = y * dual.coef, primal.weight_vector(), y * primal.decision_function(X) - 1
kkt = {
    "w = sum alpha y x": np.allclose(w, (alpha * y) @ X, atol=1e-5),
    "sum alpha y = 0": np.isclose(alpha @ y, 0, atol=1e-5),
    "alpha >= 0": alpha.min() >= 0,
    "y p >= 1": slack.min() >= -1e-9,
    "alpha (y p - 1) = 0": np.allclose(alpha * slack, 0, atol=1e-5),
}
for condition, met in kkt.items():
    print(f"{condition:20} {met}")
print(f"support vectors {dual.support}, with alpha {alpha[dual.support].round(4)}")


def ho_kashyap(X, y):
    """Least squares on targets that may only grow, until every row is on its side."""
    signed = y[:, None] * np.column_stack([X, np.ones(len(X))])
    inverse, targets = np.linalg.pinv(signed), np.ones(len(X))
    for _ in range(10_000):
        weights = inverse @ targets
        if (signed @ weights > 0).all():
            return weights[:-1], weights[-1]
        targets += np.maximum(signed @ weights - targets, 0)
    raise ValueError("Ho-Kashyap found no separating hyperplane.")


def rbf_network(X, y, units=4):
    """Least squares on Gaussian bumps at the k-means centres."""
    centres = KMeans(units, n_init=3, random_state=0).fit(X).cluster_centers_

    def hidden(Z):
        return np.column_stack([kernels.Gaussian.from_sigma(1.5)(Z, centres), np.ones(len(Z))])

    weights = np.linalg.lstsq(hidden(X), y)[0]
    return centres, lambda Z: hidden(Z) @ weights


normal, shift = ho_kashyap(X, y)
centres, network = rbf_network(X, y)
other_margin = np.min(y * (X @ normal + shift)) / np.linalg.norm(normal)
print(f"margin: maximal {capacity.margin(primal):.3f}, Ho-Kashyap {other_margin:.3f}")

figure, panels = plt.subplots(1, 3, figsize=(12, 4), sharex=True, sharey=True, layout="constrained")
plot.decision_boundary(dual, ax=panels[0]).set_title("Maximal margin")
across, up = np.meshgrid(np.linspace(*panels[0].get_xlim()), np.linspace(*panels[0].get_ylim()))
grid = np.column_stack([across.ravel(), up.ravel()])
baselines = {"Ho-Kashyap": grid @ normal + shift, "RBF network and its centres": network(grid)}
for ax, (name, values) in zip(panels[1:], baselines.items(), strict=True):
    ax.contour(across, up, values.reshape(up.shape), [0], colors="black")
    ax.scatter(*X[y < 0].T, c="#D55E00", marker="^", s=24, linewidths=0)
    ax.scatter(*X[y > 0].T, c="#0072B2", s=24, linewidths=0)
    ax.set(title=name, xlabel="$x_1$")
panels[2].scatter(*centres.T, c="black", marker="+", s=120)
plt.show()
