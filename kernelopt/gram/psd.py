"""The check that a Gram matrix is symmetric and positive semi-definite.

A duality gap cannot see an indefinite kernel: it may be zero where the problem is unbounded.
"""

from dataclasses import dataclass

import numpy as np

from kernelopt.arrays import Array, Index, Rows
from kernelopt.errors import NotPSDError
from kernelopt.gram.base import Gram
from kernelopt.kernels.base import Kernel, traits
from kernelopt.kernels.definite import (
    SINGLE_ERROR,
    looks_single,
    negative_direction,
    require_symmetric,
)

#: The full check takes n^3 / 3 operations; beyond this many rows, samples are checked.
_FULL_ROWS = 10_000
#: Copies of the matrix that a check holds at once.
_COPIES = 3
_SAMPLES, _SAMPLE_ROWS = 6, 1000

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
        require_symmetric(kernel, matrix, subset, single)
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


def refute(kernel: Kernel, rows: Rows, gram: Gram, weights: Array, product: Array) -> None:
    """Raises if `weights`, with `product` = K @ weights, shows what sampling missed."""
    square = float(weights @ product)
    if square < -SINGLE_ERROR * float(np.abs(weights) @ np.sqrt(np.abs(gram.diagonal))) ** 2:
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
