"""The benchmarks' data: read from a folder of .npz files, or generated when there is none.

A file holds `X` and `y`, or a CSR matrix as `data`, `indices`, `indptr` and `shape`, with `y`.
svmguide1 is LIBSVM's two text files.
"""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_files

#: Rows and columns of the generated stand-ins, which are smaller than the real sets.
_SHAPES = {
    "magic": (6000, 10),
    "letter": (6000, 16),
    "a9a": (6000, 123),
    "ijcnn1_restored": (10000, 22),
    "fashion_mnist_20k": (3000, 784),
    "skin": (20000, 3),
    "california_housing": (5000, 8),
    "cpu_act": (4000, 21),
    "diamonds": (8000, 9),
    "kin8nm": (8192, 8),
    "sector": (1500, 55197),
    "shuttle": (10000, 9),
    "svmguide1": (5000, 4),
}
_REGRESSION = ("california_housing", "cpu_act", "diamonds", "kin8nm")
_STANDARDISED = ("magic", "letter", "skin", "shuttle", *_REGRESSION)


def standardise(values):
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)


def announce(folder):
    if folder is None:
        print("No folder was given: each named data set is replaced by a smaller, generated one.")


def load_raw(folder, name):
    """X as it is stored, dense unless it is very wide, and y."""
    if folder is None:
        return _generate(name)
    if name == "svmguide1":
        X, y, Z, t = load_svmlight_files([Path(folder) / name, Path(folder) / f"{name}.t"])
        return sparse.vstack([X, Z]).toarray(), np.concatenate([y, t])
    with np.load(Path(folder) / f"{name}.npz") as file:
        if "X" in file:
            return file["X"].astype(float), file["y"]
        indices = (file[key].astype(np.int32) for key in ("indices", "indptr"))
        X = sparse.csr_array((file["data"].astype(float), *indices), shape=tuple(file["shape"]))
        return X if X.shape[1] > 10_000 else X.toarray(), file["y"]


def load(folder, name):
    """X scaled as the workloads expect, and the raw y."""
    X, y = load_raw(folder, name)
    if name in _STANDARDISED:
        X = standardise(X)
    elif name == "fashion_mnist_20k" and folder is not None:
        X /= 255
    return X, y.astype(float) if name in _REGRESSION else y


def two_classes(y):
    """The sorted classes, alternately -1 and +1."""
    return np.unique(y, return_inverse=True)[1] % 2 * 2.0 - 1


def _generate(name):
    random = np.random.default_rng(0)
    rows, columns = _SHAPES[name]
    if name == "sector":
        X = sparse.random_array((rows, columns), density=0.003, rng=random, format="csr")
        X = sparse.csr_array(X / np.sqrt(X.multiply(X).sum(axis=1))[:, None])
        return X, X @ random.normal(size=columns) > 0
    X = random.normal(size=(rows, columns))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=rows)
    if name not in _STANDARDISED:
        X /= np.sqrt(columns) if name == "ijcnn1_restored" else 4
    if name in _REGRESSION:
        return X, np.exp(signal / 3)
    classes = {"letter": 26, "shuttle": 7}.get(name, 2)
    sector = np.argsort(np.argsort(signal)) * classes // rows
    return X, sector
