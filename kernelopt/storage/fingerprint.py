"""SHA-256 digests of training data, which depend on its values and not on how they are held."""

import hashlib
import json
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, is_sparse
from kernelopt.modelling.problem import Problem
from kernelopt.storage.values import Encoder

_ENTRIES_AT_ONCE = 1 << 20
#: Between the digests of the two classes, in a fingerprint that is made `by_class`.
JOIN = "+"


def fingerprint(problem: Problem, known: dict[int, Any] | None = None) -> dict[str, str | None]:
    """A digest of each argument that is data. `known` saves work on rows that problems share."""
    known = {} if known is None else known
    if id(problem.X) not in known:
        known[id(problem.X)] = problem.X, digest(problem.X)
    others = {name: getattr(problem, name) for name in ("y", "sample_weight", "covariates")}
    digests = {name: None if value is None else digest(value) for name, value in others.items()}
    return {"X": known[id(problem.X)][1], **digests}


def by_class(problem: Problem) -> dict[str, str | None]:
    """With X and the weights digested class by class, so that the pairs share digests."""
    assert problem.y is not None
    assert problem.classes is not None
    sides, found = [np.flatnonzero(problem.y == each) for each in problem.classes], {}
    for name in ("X", "sample_weight", "covariates"):
        value = getattr(problem, name)
        found[name] = None if value is None else JOIN.join(digest(value[rows]) for rows in sides)
    return found | {"y": digest(problem.y)}


def digest(rows: Rows) -> str:
    if is_sparse(rows) or rows.dtype.kind in "biuf":
        return _of_numbers(rows if rows.ndim == 2 else rows[:, None])
    items = rows.astype(str).tolist() if rows.dtype.kind in "mM" else rows.tolist()
    if items and all(isinstance(item, int | float | np.number | np.bool_) for item in items):
        return digest(np.array(items, dtype=float))
    encoder = Encoder()
    total = hashlib.sha256(json.dumps([encoder(item) for item in items]).encode())
    total.update(json.dumps(encoder.parts).encode())
    for array in encoder.arrays:
        total.update(json.dumps([array.shape, array.astype(str).ravel().tolist()]).encode())
    return total.hexdigest()


def _of_numbers(matrix: Rows) -> str:
    """From each row's count of non-zeros, their columns and their values."""
    streams = [hashlib.sha256() for _ in range(3)]
    rows = matrix.shape[0] if is_sparse(matrix) else _ENTRIES_AT_ONCE // (matrix.shape[1] or 1)
    step = max(1, rows)
    for start in range(0, matrix.shape[0], step):
        pieces = _non_zeros(matrix[start : start + step])
        for stream, piece, kind in zip(streams, pieces, ("<i8", "<i8", "<f8"), strict=True):
            stream.update(piece.astype(kind).tobytes())
    return hashlib.sha256(b"".join(stream.digest() for stream in streams)).hexdigest()


def _non_zeros(matrix: Rows) -> tuple[Array, Array, Array]:
    if not is_sparse(matrix):
        mask = matrix != 0
        return mask.sum(axis=1), np.nonzero(mask)[1], matrix[mask]
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return np.diff(matrix.indptr), matrix.indices, matrix.data
