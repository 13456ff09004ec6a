"""Cultivar 2 against cultivars 1 and 3, from two measurements of 178 Italian wines.

Half of the wines train a support vector machine, and the other half choose its C.
The data are from M. Forina et al. (PARVUS), as shipped with scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from kernelopt import Problem, kernels, losses, plot, solve

wine = load_wine(as_frame=True)
X = wine.data[["alcohol", "color_intensity"]]
y = np.where(wine.target == 1, "cultivar 2", "cultivars 1 and 3")
X, X_check, y, y_check = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
X, X_check = (X - X.mean()) / X.std(), (X_check - X.mean()) / X.std()

problem = Problem(X, y, kernel=kernels.Gaussian(1.0), loss=losses.Hinge(), C=1)
models = {C: solve(problem.replace(C=C)) for C in 10.0 ** np.arange(-3, 4)}
training = {C: np.mean(model.predict(X) != y) for C, model in models.items()}
validation = {C: np.mean(model.predict(X_check) != y_check) for C, model in models.items()}
best = min(validation, key=validation.get)

print("      C  training error  validation error  support vectors")
for C, model in models.items():
    print(f"{C:7g}  {training[C]:14.3f}  {validation[C]:16.3f}  {len(model.support):15}")
print(f"best C: {best:g}")

figure, panels = plt.subplots(1, 3, figsize=(12, 4), sharey=True, layout="constrained")
for ax, C in zip(panels, (0.1, best, 1000), strict=True):
    plot.decision_boundary(models[C], ax=ax)
    ax.set_title(f"C = {C:g}: validation error {validation[C]:.1%}")
    ax.set(xlabel="alcohol (standardised)", ylabel="colour intensity (standardised)")
    ax.label_outer()
plt.show()
