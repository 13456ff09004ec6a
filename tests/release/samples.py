"""What the writer of a release's fixtures and their tests share: data, user code and questions.

Pickles refer to the functions and classes here by name, so these are never renamed or changed.
"""

import json
from dataclasses import dataclass

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from kernelopt import kernels, losses, penalties

#: The rows before this one are for training.
SPLIT = 18
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")


def double(x):
    return 2 * x


def apart(x, z):
    return np.abs(x - z).sum()


def weight(text):
    return 0.5 ** len(text)


def cauchy(x, z):
    return 1 / (1 + np.sum((x - z) ** 2))


def linex(p, y):
    return cp.exp(y - p) - (y - p) - 1


def quadratic(p, y):
    return (p - y) ** 2 + 0.5 * np.abs(p - y) ** 3


def cubic(r):
    return r**3 + r**2


@dataclass(frozen=True)
class Counts(losses.Loss):
    def value(self, p, y):
        return np.exp(p) - y * p

    def predict(self, p):
        return np.exp(p)


@dataclass(frozen=True)
class Quartic(penalties.RadialPenalty):
    def value(self, r):
        return r**4 + r**2


USER_CODE = {f.__name__: f for f in (double, apart, weight, cauchy, linex, quadratic, cubic)}
USER_CODE |= {"Counts": Counts(), "Quartic": Quartic()}


def read_data(folder):
    """Every kind of input and of target, by name."""
    stored = json.loads((folder / "data.json").read_text())
    X, rows = np.array(stored["X"]), range(len(stored["X"]))
    graphs = [nx.Graph([tuple(edge) for edge in edges]) for edges in stored["edges"]]
    for graph in graphs:
        nx.set_node_attributes(graph, {node: "CNO"[node % 3] for node in graph}, "atom")
    return {
        "vectors": X,
        "frame": pd.DataFrame(X, columns=list("abc")),
        "sparse": csr_array(X * (X > 0.4)),
        "gram": np.array(stored["gram"]),
        "strings": stored["strings"],
        "graphs": graphs,
        "nodes": list(rows),
        "sets": [X[[n, n - 1, n - 5][: 2 + n % 2], :2] for n in rows],
        "trees": [("s", ("a", "xy"[n % 2]), ("b", ("c", "uvw"[n % 3]))) for n in rows],
        "values": np.array(stored["values"]),
        "outputs": X[:, :2],
        "binary": np.where(X[:, 0] > np.sort(X[:, 0])[11], "yes", "no"),
        "classes": np.array(list("abc"))[X[:, 0].argsort().argsort() // 8],
        "weights": 1.0 + np.arange(len(X)) % 3,
        "covariates": X[::-1, 1:],
    }


def gram_matrix(X):
    return kernels.Gaussian(0.7)(X, X[:SPLIT])


def training(data, case):
    """The keywords of `fit` or `verify`. A case gives the name of the data for each."""
    return {keyword: data[name][:SPLIT] for keyword, name in case["data"].items()}


def answers(model, data, case):
    """What each of a model's methods gives for the rows that it was not fitted on."""
    names = case["data"]
    new = {key: data[names[key]][SPLIT:] for key in ("X", "covariates") if key in names}
    methods = [name for name in METHODS if hasattr(model, name)]
    return {name: np.asarray(getattr(model, name)(**new)).tolist() for name in methods}


def numeric_objects():
    """A table of objects that are all numbers, as a frame with a boolean column gives."""
    X = np.array([[i / 4, i % 3, i % 2 == 0] for i in range(12)], dtype=object)
    return X, np.arange(12) // 6
