"""Lines shatter three points and no four; Cover's transition; a Gaussian that memorises."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import nnls

from kernelopt import Problem, capacity, kernels, losses, plot, solve

random = np.random.default_rng(0)
lines = kernels.Linear()
figure = plt.figure(figsize=(12, 6), layout="constrained")
top, bottom = figure.subfigures(2, 1, height_ratios=(1, 2.3))

# Three points take all 8 labellings; the two with one class need no picture.
triangle = np.array([[0, 0], [1, 0], [0.5, 0.87]])
print("triangle:", capacity.shatters(lines, triangle))
mixed = [y for y in itertools.product((-1, 1), repeat=3) if len(set(y)) == 2]
*panels, last = top.subplots(1, 7, subplot_kw={"xticks": [], "yticks": []})
for ax, y in zip(panels, mixed, strict=True):
    solution = solve(Problem(triangle, y, kernel=lines, loss=losses.Hinge(), C=100))
    plot.decision_boundary(solution, legend=False, ax=ax)
    ax.set(xlabel="", ylabel="")
top.suptitle("Lines give three points every labelling, but not four")

square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
failure = capacity.shatters(lines, square)
print("square:  ", failure)
last.scatter(*square[failure.labelling < 0].T, c="#D55E00", marker="^")
last.scatter(*square[failure.labelling > 0].T, c="#0072B2")
last.margins(0.15)
fours = sum(bool(capacity.shatters(lines, random.normal(size=(4, 2)))) for _ in range(200))
print(f"random sets of four that are shattered: {fours} of 200")


def separable(signed):
    """A hyperplane through 0 separates exactly when 0 is outside the hull of the rows y x."""
    system = np.vstack([signed.T, np.ones(len(signed))])
    return nnls(system, np.eye(len(system))[-1])[1] > 1e-9


left, right = bottom.subplots(1, 2)
worst = 0.0
for P, colour, marker in ((5, "#D55E00", "^"), (25, "#0072B2", "o")):
    sizes = np.arange(P, 4 * P + 1, P // 5)
    formula = [capacity.cover_probability(n, P) for n in sizes]
    # A Gaussian row times a random label is again a Gaussian row.
    found = [np.mean([separable(random.normal(size=(n, P))) for _ in range(200)]) for n in sizes]
    worst = max(worst, np.abs(np.subtract(found, formula)).max())
    left.plot(sizes / P, formula, color=colour, label=f"formula, P = {P}")
    left.plot(sizes / P, found, marker, color=colour, label=f"200 trials, P = {P}")
left.set(title="Cover's transition", xlabel="points per dimension, n / P", ylabel="share separable")
left.legend()
print(f"Cover: simulation and formula differ by at most {worst:.2f}")

X, y = random.uniform(size=(1040, 2)), random.choice([-1, 1], 1040)
narrow = kernels.Gaussian(1000)
memory = solve(Problem(X[:40], y[:40], kernel=narrow, loss=losses.Hinge(), C=100))
wrong = memory.predict(X) != y
print(f"random labels: training error {wrong[:40].mean():.2f}, test error {wrong[40:].mean():.2f}")
print(capacity.gram_warning(narrow, X[:40]))
plot.decision_boundary(memory, ax=right).set_title("A narrow Gaussian memorises random labels")
plt.show()
