"""Small problems of the kinds that need version 2, each built anew from fixed data."""

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from kernelopt import Function, Minimize, Problem, Variable, kernels, losses

X = np.array([[n % 5, n * n % 7] for n in range(14)], dtype=float) / 4
Y = np.sin(3 * X[:, 0]) + X[:, 1]
GRID = np.c_[np.linspace(0, 1, 4), np.full(4, 0.6)]
GAUSSIAN = kernels.Gaussian(0.9)
WORDS = ["".join("abc"[(n * k * k + k + n // 3) % 3] for k in range(3 + n % 4)) for n in range(14)]


def rbf(x, z):
    return np.exp(-np.sum((x - z) ** 2))


class Own(kernels.Kernel):
    def __init__(self, shift):
        self.shift = shift

    def block(self, X, Z):
        return (self.shift + X @ Z.T) ** 2


def inputs(kind):
    """A kernel, and 14 inputs for it."""
    return {
        "vectors": lambda: (GAUSSIAN, X),
        "duplicates": lambda: (GAUSSIAN, X[np.arange(14) % 9]),
        "sparse": lambda: (GAUSSIAN, csr_array(X)),
        "strings": lambda: (kernels.Normalized(kernels.Spectrum(2)), WORDS),
        "graphs": lambda: (
            kernels.WeisfeilerLehman(1),
            [nx.lollipop_graph(2 + n % 3, n // 3) for n in range(14)],
        ),
        "nystroem": lambda: (kernels.Nystroem(GAUSSIAN, 5), X),
        "precomputed": lambda: (kernels.Precomputed(), GAUSSIAN(X, X)),
        "function": lambda: (kernels.from_function(rbf), X),
        "class": lambda: (Own(2.0), X),
    }[kind]()


def band(kernel=GAUSSIAN, rows=X, *, lam=0.01, y=Y, more=lambda low: {}):
    """Two functions that do not cross, a vector and a number, and a ball."""
    low, high = Function(kernel, name="low"), Function(kernel, fit_intercept=False, name="high")
    trend, width = Variable(2, name="trend"), Variable(name="width")
    below, above = low(rows) + np.cos(np.outer(range(14), [1, 2])) @ trend, high(rows)
    risk = losses.Squared()(below, y - 0.1).mean() + losses.Pinball(0.8)(above, y).mean()
    limits = {"apart": below <= above, "near": above - below <= width, "ball": high.norm() <= 3}
    return Minimize(risk + 0.1 * width + lam * low.norm() ** 2, limits | more(low))


def rising(f, X, y):
    return {"rising": f.derivative(GRID, 0) >= 0, "level": f(X).mean() <= y.mean() - 0.05}


def monotone(rows=X, **changes):
    parts = {"kernel": GAUSSIAN, "loss": losses.Squared(), "lam": 0.01, "constraints": rising}
    return Problem(rows, Y, **parts | changes)
