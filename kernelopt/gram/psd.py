"""The check that a Gram matrix is symmetric and positive semi-definite.

A duality gap cannot see an indefinite kernel: it may be zero where the problem is unbounded.
"""

from dataclasses import dataclass

import numpy as np

from kernelopt.arrays import EPS, Array, Index, Rows
from kernelopt.errors import InputError, NotPSDError
from kernelopt.gram.base import Gram
from kernelopt.kernels.base import Kernel, traits

#: The full check takes n^3 / 3 operations; beyond this many rows, samples are checked.
_FULL_ROWS = 10_000
#: Copies of the matrix that a check holds at once.
_COPIES = 3
_SAMPLES, _SAMPLE_ROWS = 6, 1000
#: The error allowed in an entry, relative to its two diagonal entries, by how it was computed.
_DOUBLE_ERROR, _SINGLE_ERROR = 1024 * EPS, 16 * float(np.finfo(np.float32).eps)
#: Diagonal entries count as at least this share of the largest, since a tiny one may be what
#: cancellation left of large terms.
_DOUBLE_FLOOR, _SINGLE_FLOOR = 1e-4, 1e-2

_REMEDIES = (
    "No duality gap can prove anything for it. Use a PSD kernel, repair this one with "
    "kernels.Repaired(kernel), or use penalties.L1() or penalties.ElasticNet(...), which accept "
    "indefinite kernels."
)


@dataclass(frozen=True)
class Evidence:
    """How PSD-ness is known (see `Certificate.psd`), and what that leaves assumed."""

    psd: str
    assumptions: tuple[str, ...] = ()


def examine(kernel: Kernel, rows: Rows, gram: Gram, *, needs_psd: bool) -> Evidence:
    """Checks a fitted kernel on its training rows, unless it is PSD by construction."""
    known = traits(kernel)
    if known.psd:
        return Evidence("construction" if needs_psd else "unneeded", known.assumptions)
    affordable = min(_FULL_ROWS, max(2, int((gram.spare_memory / (8 * _COPIES)) ** 0.5)))
    complete = gram.size <= affordable
    subsets = [np.arange(gram.size)] if complete else _samples(gram, min(_SAMPLE_ROWS, affordable))
    assumptions = list(known.assumptions)
    for subset in subsets:
        matrix = gram.square(subset)
        single = looks_single(matrix)
        _require_symmetric(kernel, matrix, subset, single)
        if not needs_psd or negative_direction(matrix, single=False) is None:
            continue
        found = negative_direction(matrix, single=single)
        if found is not None:
            raise not_psd(kernel, rows, subset, *found)
        assumptions.append("the kernel's values are float32, and PSD only to that precision")
    if not complete:
        assumptions.append(
            f"the kernel is symmetric{' and PSD' * needs_psd}, as checked on {len(subsets)} "
            f"samples of {len(subsets[1]):,} of the {gram.size:,} rows"
        )
    psd = "unneeded" if not needs_psd else "checked" if complete else "sampled"
    return Evidence(psd, tuple(dict.fromkeys(assumptions)))


def _samples(gram: Gram, size: int) -> list[Index]:
    """Random rows, and the rows most similar to one, where indefiniteness is sharpest."""
    random = np.random.default_rng(0)
    everything = np.arange(gram.size)
    subsets = [random.choice(gram.size, size, replace=False) for _ in range(_SAMPLES // 2)]
    subsets[0] = np.union1d(subsets[0][1:], [np.argmin(gram.diagonal)])
    for similarity in gram.strip(everything).block(subsets[1][: _SAMPLES // 2]):
        subsets.append(np.argsort(gram.diagonal - 2 * similarity)[:size])
    return subsets


def looks_single(matrix: Array) -> bool:
    """Whether the entries were rounded to float32. Small whole numbers are exact in any type."""
    with np.errstate(over="ignore"):
        if not np.array_equal(matrix, matrix.astype(np.float32)):
            return False
    return not (np.abs(matrix).max() < 2**24 and np.array_equal(matrix, np.rint(matrix)))


def _lengths(matrix: Array, single: bool) -> Array:
    largest = max(matrix.max(), -matrix.min()) or 1.0
    floor = (_SINGLE_FLOOR if single else _DOUBLE_FLOOR) * largest
    return np.sqrt(np.maximum(np.diagonal(matrix), floor))


def asymmetric_pair(matrix: Array, *, single: bool) -> tuple[int, int] | None:
    """The entry that differs most from its mirror image, if by more than rounding."""
    lengths = _lengths(matrix, single)
    difference = matrix - matrix.T
    difference /= lengths
    difference /= lengths[:, None]
    i, j = np.unravel_index(np.argmax(difference), matrix.shape)
    allowed = 16 * (_SINGLE_ERROR if single else _DOUBLE_ERROR)
    return (int(i), int(j)) if difference[i, j] > allowed else None


def _require_symmetric(kernel: Kernel, matrix: Array, subset: Index, single: bool) -> None:
    if (pair := asymmetric_pair(matrix, single=single)) is not None:
        i, j = pair
        raise InputError(
            f"{kernel!r} is not symmetric: it gives {matrix[j, i]:.12g} for rows {subset[i]} and "
            f"{subset[j]}, but {matrix[i, j]:.12g} the other way round. Use (K + K.T) / 2."
        )


def negative_direction(matrix: Array, *, single: bool) -> tuple[float, Array] | None:
    """A negative v'Kv and its unit vector v, if rounding of the entries cannot explain it.

    The test scales the diagonal to one, so that large rows cannot hide a fault among small ones.
    Entries off by e then move an eigenvalue by at most e n, and n bounds the largest eigenvalue.
    """
    from scipy.linalg import eigh
    from scipy.linalg.lapack import dpotrf

    lengths = _lengths(matrix, single)
    allowed = (_SINGLE_ERROR if single else _DOUBLE_ERROR) * len(matrix)
    shifted = matrix / lengths
    shifted /= lengths[:, None]
    shifted[np.diag_indices_from(shifted)] += allowed
    failed_at = dpotrf(shifted.T, overwrite_a=True, clean=False)[1]
    if failed_at == 0:
        return None
    # Cholesky stops at the first leading block that is indefinite, so the witness lies in it.
    size = min(len(matrix), max(2 * failed_at, _SAMPLE_ROWS))
    leading, lengths = matrix[:size, :size], lengths[:size]
    values, vectors = eigh(leading, subset_by_index=(0, 0))
    vector = vectors[:, 0]
    if values[0] > -allowed * lengths.max() ** 2:
        scaled = leading / lengths / lengths[:, None]
        vector = eigh(scaled, subset_by_index=(0, 0))[1][:, 0] / lengths
        vector /= np.linalg.norm(vector)
    return float(vector @ leading @ vector), vector


def refute(kernel: Kernel, rows: Rows, gram: Gram, weights: Array, product: Array) -> None:
    """Raises if `weights`, with `product` = K @ weights, shows what sampling missed."""
    square = float(weights @ product)
    if square < -_SINGLE_ERROR * float(np.abs(weights) @ np.sqrt(np.abs(gram.diagonal))) ** 2:
        support, length = np.flatnonzero(weights), float(np.linalg.norm(weights))
        raise not_psd(kernel, rows, support, square / length**2, weights[support] / length)


def not_psd(kernel: Kernel, rows: Rows, subset: Index, value: float, vector: Array) -> NotPSDError:
    """The error for a witness on the first `len(vector)` rows of `subset`."""
    subset = subset[: len(vector)]
    return NotPSDError(
        f"{kernel!r} is not positive semi-definite: on {len(subset):,} of the training rows its "
        f"Gram matrix has the eigenvalue {value:.3g} (the error's `points` and `vector` are the "
        f"witness). {_REMEDIES}",
        value,
        vector,
        subset if traits(kernel).pairwise else rows[subset],
    )
