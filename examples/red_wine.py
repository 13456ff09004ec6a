"""Is a red wine good (graded 6 or more)? 1,067 wines train, and 532 choose C and gamma.

The data are from P. Cortez, A. Cerdeira, F. Almeida, T. Matos and J. Reis (2009),
doi:10.24432/C56S3T, under CC BY 4.0.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix
from sklearn.model_selection import PredefinedSplit

from kernelopt import Problem, capacity, kernels, losses, plot, solve, tuning

table = np.loadtxt(Path(__file__).with_name("winequality-red.csv"), delimiter=";", skiprows=1)
table = np.random.default_rng(0).permutation(table)
X, y = table[:, :-1], np.where(table[:, -1] >= 6, "good", "poor")
train = np.arange(len(y)) < 1067
X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)

problem = Problem(X, y, kernel=kernels.Gaussian(0.1), loss=losses.Hinge(), C=1)
grid = {"C": [0.01, 0.1, 1, 10, 100, 1000], "kernel__gamma": [0.001, 0.01, 0.1, 0.3, 1, 10, 100]}
search = tuning.tune(problem, grid, cv=PredefinedSplit(np.where(train, -1, 0)))

# The search ends with a fit to all rows. These two see only the training rows.
chosen = search.solution.problem.replace(X=X[train], y=y[train])
corner = chosen.replace(kernel=kernels.Gaussian(100), C=1000)
models = {"chosen": solve(chosen), "corner": solve(corner)}

layout = [["map", f"{name} training", f"{name} validation"] for name in models]
figure, panels = plt.subplot_mosaic(
    layout, figsize=(12, 5), width_ratios=(2.2, 1, 1), layout="constrained"
)
plot.heat_map(search, ax=panels["map"])
errors = {}
for name, model in models.items():
    print(f"{name}: C = {model.problem.C:g}, gamma = {model.problem.kernel.gamma:g}")
    for part, rows in (("training", train), ("validation", ~train)):
        counts = confusion_matrix(y[rows], model.predict(X[rows]))
        errors[name, part] = 1 - np.trace(counts) / counts.sum()
        print(f"  {part:10} error {errors[name, part]:.3f}, confusion matrix {counts.tolist()}")
        display = ConfusionMatrixDisplay(counts, display_labels=model.problem.classes)
        display.plot(ax=panels[f"{name} {part}"], cmap="Blues", colorbar=False)
        display.ax_.set_title(f"{name} model, {part}")
print(capacity.gram_warning(corner.kernel, corner.X))
plt.show()
