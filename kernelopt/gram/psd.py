"""The check that a Gram matrix is symmetric and positive semi-definite.

A duality gap cannot see an indefinite kernel: it may be zero where the problem is unbounded.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.errors import NotPSDError
from kernelopt.gram.base import Gram
from kernelopt.kernels.base import Kernel, traits
from kernelopt.kernels.cubic import mirrored_tiles
from kernelopt.kernels.definite import (
    FLOAT32_ERROR,
    Definiteness,
    definiteness,
    looks_rounded,
    require_symmetric,
)
from kernelopt.runtime.resources import single_threaded_blas

#: The full check takes n^3 / 3 operations; beyond this many rows, samples are checked.
_FULL_ROWS = 10_000
#: Copies of the matrix that a check holds at once.
_COPIES = 3
_SAMPLES, _SAMPLE_ROWS = 6, 1000
#: A row is small beside another if its diagonal entry is below this share of the other's.
_SMALL = 1e-3

_REMEDIES = (
    "No duality gap can prove anything for it. Use a PSD kernel, repair this one with "
    "kernels.Repaired(kernel), or use penalties.L1() or penalties.ElasticNet(...), which accept "
    "indefinite kernels."
)


@dataclass(frozen=True)
class Evidence:
    """How PSD-ness is known (see `Certificate.psd`), and what that leaves assumed.

    Attributes:
        rounding: For values that are symmetric and PSD only at less than float64's precision, how
            far their errors may move an eigenvalue on a unit diagonal.
        concession: What the check added to the diagonal entries of small rows, beyond that.
    """

    psd: str
    assumptions: tuple[str, ...] = ()
    rounding: float = 0.0
    concession: float = 0.0


def examine(kernel: Kernel, rows: Rows, gram: Gram, used: Index, *, needs_psd: bool) -> Evidence:
    """Checks a fitted kernel on the `used` rows, unless it is PSD by construction."""
    known = traits(kernel)
    if known.psd:
        return Evidence("construction" if needs_psd else "unneeded", known.assumptions)
    affordable = min(_FULL_ROWS, max(2, int((gram.spare_memory / (8 * _COPIES)) ** 0.5)))
    complete = len(used) <= affordable
    subsets = [used] if complete else _samples(gram, used, min(_SAMPLE_ROWS, affordable))
    # On matrices as small as samples, BLAS's threads gain little, and stall on a busy machine.
    with nullcontext() if complete else single_threaded_blas():
        checks = [_check(kernel, rows, gram, subset, needs_psd) for subset in subsets]
    passes = [found for found in checks if found is not None]
    assumptions = list(known.assumptions)
    if not complete:
        claim = "symmetric and PSD" if needs_psd else "symmetric"
        assumptions.append(
            f"the kernel is {claim}, as checked on {len(subsets)} "
            f"samples of {len(subsets[1]):,} of the {len(used):,} rows"
        )
    if not needs_psd:
        return Evidence("unneeded", tuple(assumptions))
    assumptions += _tolerances(passes, complete)
    rounding = max(each.rounding for each in passes)
    concession = max(each.concession for each in passes)
    return Evidence("checked" if complete else "sampled", tuple(assumptions), rounding, concession)


def _check(
    kernel: Kernel, rows: Rows, gram: Gram, subset: Index, needs_psd: bool
) -> Definiteness | None:
    """Raises unless the matrix of these rows is symmetric and, if that is needed, PSD."""
    matrix, found = gram.square(subset), None
    float32 = looks_rounded(matrix)
    # Asymmetry that is rounding beside the largest entry is the lesser fault, so it comes last.
    skew = np.max([np.abs(tile - mirror).max() for tile, mirror in mirrored_tiles(matrix)])
    slight = skew == 0 or 2 * skew <= FLOAT32_ERROR * max(matrix.max(), -matrix.min())
    asymmetry = 0.0 if slight else require_symmetric(kernel, matrix, subset, float32)
    if needs_psd:
        found = definiteness(matrix, float32=float32)
        if found.witness is not None:
            raise not_psd(kernel, rows, subset, *found.witness, gram.diagonal[subset])
    if slight and skew > 0:
        asymmetry = require_symmetric(kernel, matrix, subset, float32)
    # The PSD test sees only the symmetric part. Predictions see the rest, which no norm pays for.
    return None if found is None else replace(found, rounding=max(found.rounding, asymmetry))


def _tolerances(passes: list[Definiteness], complete: bool) -> list[str]:
    """What the checks allowed, in words."""
    notes, claim = [], "the kernel's computed values are symmetric and PSD"
    if any(each.rounding for each in passes):
        claim = "the kernel's values are a PSD matrix's but for rounding, as in float32 or in print"
    tolerance = max(each.tolerance for each in passes)
    digit = 10.0 ** (math.floor(math.log10(tolerance)) - 1)
    notes.append(
        f"{claim}; on a unit diagonal they have no "
        f"eigenvalue below -{math.ceil(tolerance / digit) * digit:.1e}"
        + ("" if complete else " on those samples")
    )
    if any(each.origin for each in passes):
        notes.append(
            "the kernel's least diagonal entries are what cancellation left of larger terms, so "
            "their rows are scaled by a share of the median one"
        )
    return notes


def _samples(gram: Gram, used: Index, size: int) -> list[Index]:
    """Random rows, and the rows most similar to one, where indefiniteness is sharpest."""
    random, diagonal = np.random.default_rng(0), gram.diagonal[used]
    subsets = [random.choice(used, size, replace=False) for _ in range(_SAMPLES // 2)]
    subsets[0] = np.union1d(subsets[0][1:], [used[np.argmin(diagonal)]])
    for similarity in gram.strip(used).block(subsets[1][: _SAMPLES // 2]):
        subsets.append(used[np.argsort(diagonal - 2 * similarity)[:size]])
    return subsets


def refute(kernel: Kernel, rows: Rows, gram: Gram, weights: Array, product: Array) -> None:
    """Raises if `weights`, with `product` = K @ weights, shows what sampling missed.

    Entries off by e sqrt(K_ii K_jj) move a'Ka by at most e (sum |a_i| sqrt(K_ii))^2. Large rows
    swamp both sides of that, so the rows that are small beside them are tried again on their own.
    Rows with no positive diagonal are not: they may be all rounding, and the samples had the least.
    """
    sizes, square = np.abs(gram.diagonal), float(weights @ product)
    support = np.flatnonzero(weights)
    while len(support):
        part = weights[support]
        if square < -FLOAT32_ERROR * float(np.abs(part) @ np.sqrt(sizes[support])) ** 2:
            length = float(np.linalg.norm(part))
            raise not_psd(kernel, rows, support, square / length**2, part / length, sizes[support])
        diagonal = gram.diagonal[support]
        support = support[(diagonal > 0) & (diagonal < _SMALL * diagonal.max())]
        if len(support) == 0:
            return
        square = float(weights[support] @ gram.strip(support).product(support, weights[support]))


def not_psd(
    kernel: Kernel, rows: Rows, subset: Index, value: float, vector: Array, diagonal: Array
) -> NotPSDError:
    """The error for a witness on the first `len(vector)` rows of `subset`, which has `diagonal`."""
    subset, sizes, cause = subset[: len(vector)], np.abs(diagonal), ""
    if -value < FLOAT32_ERROR * sizes.max() and vector**2 @ sizes[: len(vector)] < (
        _SMALL * sizes.max()
    ):
        cause = (
            f"That is small beside the largest diagonal entry, {sizes.max():.3g}, but not beside "
            "the rows where it lies. If cancellation made those, as in centring a matrix, centre "
            "the features instead, or give those rows no weight. "
        )
    return NotPSDError(
        f"{kernel!r} is not positive semi-definite: on {len(subset):,} of the training rows its "
        f"Gram matrix has the eigenvalue {value:.3g} (the error's `points` and `vector` are the "
        f"witness). {cause}{_REMEDIES}",
        value,
        vector,
        subset if traits(kernel).pairwise else rows[subset],
    )
