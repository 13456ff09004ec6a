"""Every container and dtype that scikit-learn's machines take gives the dense float64 result."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kernelopt import Problem, kernels, losses, solve, svm
from kernelopt.estimators import KernelClassifier, KernelRegressor

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

# Zeros and ones are exact in every dtype.
X = np.random.default_rng(0).integers(0, 2, (24, 6)).astype(float)
X[0] = 0
Y = (X[:, 0] + X[:, 1] + X[:, 2] * (np.arange(24) % 2) > 1).astype(int)
GAUSSIAN = kernels.Gaussian(0.3)


def repeated(kind, parts=(0.25, 0.75)):
    """Each entry in two parts, with the indices of a row in no order."""

    def convert(A):
        once = kind(A)
        lines = np.repeat(np.arange(len(once.indptr) - 1), np.diff(once.indptr))
        order = np.lexsort((-np.tile(once.indices, 2), np.tile(lines, 2)))
        data = np.repeat(parts, once.nnz)[order]
        return kind((data, np.tile(once.indices, 2)[order], 2 * once.indptr), shape=A.shape)

    return convert


def wide_indices(A):
    matrix = sparse.csr_array(A)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def read_only(A):
    for array in (A.data, A.indices, A.indptr) if sparse.issparse(A) else (A,):
        array.flags.writeable = False
    return A


def memory_map(A, folder):
    np.save(folder / "rows.npy", A)
    return np.load(folder / "rows.npy", mmap_mode="r")


DTYPES = ["bool", "uint8", "int64", "float16", "float32", "longdouble", ">f8", ">i4", "object"]
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]
FRAMES = ["Float64", "Int8", "boolean", "object", pd.SparseDtype(float, 0)]
CONTAINERS = {
    **{dtype: functools.partial(np.array, dtype=dtype) for dtype in DTYPES},
    **{f"{name}_array": getattr(sparse, f"{name}_array") for name in FORMATS},
    **{f"{name}_matrix": getattr(sparse, f"{name}_matrix") for name in ("csr", "coo")},
    **{f"frame of {each}": lambda A, each=each: pd.DataFrame(A).astype(each) for each in FRAMES},
    "mixed frame": lambda A: pd.DataFrame(A).astype({0: bool, 1: "Int64", 2: "category"}),
    "lists": np.ndarray.tolist,
    "Fortran": np.asfortranarray,
    "strided": lambda A: np.repeat(A[::-1], 2, axis=1)[::-1, ::2],
    "read-only": lambda A: read_only(A.copy()),
    "memory map": memory_map,
    "64-bit indices": wide_indices,
    "repeated in rows": repeated(sparse.csr_array),
    "repeated in columns": repeated(sparse.csc_matrix),
    "repeated coordinates": lambda A: repeated(sparse.csr_array)(A).tocoo(),
    "repeated, read-only": lambda A: read_only(repeated(sparse.csr_matrix)(A)),
    "repeated integers": repeated(sparse.csr_matrix, (3, -2)),
    "repeated booleans": repeated(sparse.csr_array, (True, True)),
}
COMPOSED = (
    2 * kernels.Columns(GAUSSIAN, [4, 0, 2]) * kernels.Normalized(kernels.Polynomial(2))
    + kernels.LengthScales(kernels.Linear(), [1, 2, 3, 1, 2, 3])
    + 1
)


def problem(kernel):
    return lambda A: solve(Problem(A, Y, kernel=kernel, loss=losses.Squared(), C=1), tol=1e-10)


MODELS = {
    "SVC": lambda A: svm.SVC(tol=1e-8).fit(A, Y),
    "KernelRidge": lambda A: svm.KernelRidge(kernel="cosine").fit(A, Y),
    "KernelRegressor": lambda A: KernelRegressor(tol=1e-10).fit(A, Y),
    "KernelClassifier": lambda A: KernelClassifier(kernel=COMPOSED, tol=1e-10).fit(A, Y),
    "Nystroem": problem(kernels.Nystroem(GAUSSIAN + kernels.Linear(), 24)),
    "function": problem(kernels.from_function(lambda A, B: A @ B.T, vectorized=True)),
}


def values(model, rows):
    return getattr(model, "decision_function", getattr(model, "predict", None))(rows)


@functools.cache
def on_float64(name):
    model = MODELS[name](X)
    return model, values(model, X)


def stored(container):
    """What it holds, with repeated entries and their order."""
    if not sparse.issparse(container):
        return [np.asarray(container)]
    names = [name for name in ("data", "indices", "indptr", "coords") if hasattr(container, name)]
    return [container.toarray(), *(getattr(container, name) for name in names)]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_container_gives_the_dense_float64_result(container, tmp_path):
    convert = CONTAINERS[container]
    given = convert(X, tmp_path) if convert is memory_map else convert(X)
    before = copy.deepcopy(stored(given))
    for name, fit in MODELS.items():
        (plain, expected), fitted = on_float64(name), fit(given)
        for model, rows in [(fitted, given), (fitted, X), (plain, given)]:
            np.testing.assert_allclose(values(model, rows), expected, atol=1e-4, err_msg=name)
        np.testing.assert_equal(stored(given), before, err_msg=name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("model", [svm.SVC(), svm.SVR(), KernelClassifier()], ids=repr)
def test_targets_in_any_container(model):
    expected = model.fit(X, Y).predict(X)
    series = [pd.Series(Y, dtype=dtype) for dtype in ("Int64", "Float64", "category")]
    columns = [Y[:, None], pd.DataFrame(Y), pd.DataFrame(Y, dtype="Int64")]
    for y in [Y.tolist(), Y.astype(">i2"), Y.astype(np.float16), *series, *columns]:
        np.testing.assert_allclose(model.fit(X, y).predict(X), expected)
