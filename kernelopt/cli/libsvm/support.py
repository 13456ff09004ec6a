"""Which training row each support vector of a LIBSVM model is. The file does not say."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

import numpy as np
from scipy import sparse

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.carrying import Mismatch
from kernelopt.cli.libsvm.file import ModelFile
from kernelopt.cli.readers import Dataset

#: svm-train writes the vectors with this many digits.
DIGITS = 8


def other_data(reason: str) -> Mismatch:
    return Mismatch(
        f"This is not the data that the model was trained on: {reason}. Give the file that "
        "svm-train read, after any svm-scale."
    )


def find(model: ModelFile, data: Dataset, codes: Index, weights: Array) -> tuple[Index, bool]:
    """A distinct row of its own class for each vector, and whether they are equal unrounded."""
    ranks = data.y if model.task == "regression" else weights
    assert ranks is not None
    for exact in (True, False):
        if model.is_precomputed:
            wanted, present = model.serials, data.layout.serials or range(1, len(codes) + 1)
        else:
            wanted, present = _keys(model.vectors, exact), _keys(data.X, exact)  # type: ignore
        vectors = _grouped(zip(model.owners.tolist(), wanted, strict=True))
        rows = _grouped(zip(np.where(weights > 0, codes, -1).tolist(), present, strict=True))
        absent = [some[-1] for key, some in vectors.items() if len(some) > len(rows[key])]
        if not absent:
            support = np.zeros(len(model.owners), np.intp)
            for key, some in vectors.items():
                support[some] = _among_copies(model, some, np.array(rows[key]), ranks)
            return support, exact
    of_class = "" if model.labels is None else f" of class {model.labels[model.owners[absent[0]]]}"
    raise other_data(f"support vector {absent[0] + 1} is not among its rows{of_class}")


def _keys(X: Rows, exact: bool) -> list[bytes]:
    X = sparse.csr_array(X, copy=True)
    X.eliminate_zeros()
    values, indices = X.data, X.indices.astype(np.int64)
    if not exact:
        distinct, places = np.unique(values, return_inverse=True)
        values = np.array([float(f"{x:.{DIGITS}g}") for x in distinct.tolist()])[places]
    return [indices[a:b].tobytes() + values[a:b].tobytes() for a, b in pairwise(X.indptr)]


def _grouped(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for place, key in enumerate(keys):
        groups[key].append(place)
    return groups


def _among_copies(model: ModelFile, vectors: list[int], rows: Index, ranks: Array) -> Index:
    """Copies of an input share a prediction, so an optimum's coefficients rise with their targets.

    Without targets, the largest coefficient goes to the heaviest row.
    """
    coef = model.coef[vectors]
    sizes = coef[:, 0] if model.task == "regression" else np.abs(coef).sum(axis=1)
    places = np.argsort(np.argsort(sizes))
    places[sizes >= 0] += len(rows) - len(vectors)
    return rows[np.argsort(ranks[rows], kind="stable")][places]
