"""What the Gram matrix says before any model is fitted."""

import math
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, as_vector, dense
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.lazy import linalg
from kernelopt.base.validation import number, size_text
from kernelopt.capacity.geometry import checked_source, psd_gram
from kernelopt.gram import Gram
from kernelopt.kernels import Kernel
from kernelopt.modelling.targets import as_labels
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources

#: Where a sample will do, it has this many rows.
SAMPLE_ROWS = 2000
#: The Gram is near the identity if most rows have no other row this similar, on a scale of 0 to 1.
_LONELY = 0.1
#: It is near a constant if its variance in feature space is below this share of the mean k(x, x).
_FLAT = 0.01
_BLOCK_ENTRIES = 1 << 22


def spectrum(kernel: Kernel, X: Any, *, memory: int | str = DEFAULT_MEMORY) -> Array:
    """The n eigenvalues of the Gram matrix, the largest first.

    An indefinite kernel has negative ones. A matrix that would exceed `memory` is refused.
    """
    with Resources(memory) as resources:
        source = checked_source(kernel, X)
        gram = source.gram(resources)
        _require_room(gram)
        source.evidence(gram, needs_psd=False)  # symmetry
        return _eigenvalues(gram)


def effective_dimension(
    kernel: Kernel, X: Any, lam: float, *, memory: int | str = DEFAULT_MEMORY
) -> float:
    """`sum mu / (mu + n lam)` over the eigenvalues mu of the Gram matrix.

    It counts the directions that the penalty `lam |f|^2` leaves free, and is the degrees of
    freedom of kernel ridge regression with the same `lam` and no intercept.
    """
    lam = number("lam", lam, above=0)
    with Resources(memory) as resources:
        source = checked_source(kernel, X)
        _require_room(source.gram(resources))
        values = _eigenvalues(psd_gram(source, resources))
    return free_directions(values, len(values) * lam)


def alignment(kernel: Kernel, X: Any, y: Any, *, center: bool = False) -> float:
    """`y'Ky / (|K| |y|^2)`: the cosine between the Gram matrix and the ideal kernel `y y'`.

    It takes any number of rows, a block at a time. A matrix of zeros has the alignment 0.

    Args:
        kernel: Any kernel.
        X: The inputs.
        y: Two labels, which count as -1 and +1; or real targets; or several classes as text,
            for which the ideal kernel is 1 within a class and `-1 / (classes - 1)` between.
        center: Whether to centre the features and the targets first. That is the better guide
            where the classes differ in size or the kernel's values are all large.
    """
    source = checked_source(kernel, X)
    size = source.rows.shape[0]
    targets = ideal_features(y, size)
    with Resources() as resources:
        return aligned(source.gram(resources), np.arange(size), targets, center=center)


def gram_warning(kernel: Kernel, X: Any) -> str | None:
    """A sentence if the Gram matrix is close to the identity or to a constant, and else None.

    It is close to the identity if most rows have no other row with a similarity
    `|k(x, z)| / sqrt(k(x, x) k(z, z))` of 0.1. It is close to a constant if the mean entry is
    within 1% of the mean `k(x, x)`. Up to 2,000 rows are compared with all the others.
    """
    source = checked_source(kernel, X)
    with Resources() as resources:
        return degeneracy(source.gram(resources), np.arange(source.rows.shape[0]))


def sample(rows: Index, count: int = SAMPLE_ROWS) -> Index:
    """All the rows, or always the same random `count` of them, in order."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def free_directions(eigenvalues: Array, ridge: float) -> float:
    # What is below the eigenvalues' rounding is zero, however small the ridge.
    noise = np.finfo(float).eps * math.sqrt(len(eigenvalues)) * eigenvalues.max()
    values = eigenvalues[eigenvalues > noise]
    return float(np.sum(values / (values + ridge)))


def _side(gram: Gram) -> int:
    """Of the matrix to decompose: F'F has the nonzero eigenvalues of F F'."""
    return gram.size if gram.features is None else min(gram.size, gram.features.shape[1])


def _require_room(gram: Gram) -> None:
    needed = 2 * 8 * _side(gram) ** 2  # the matrix, and LAPACK's copy
    if needed > gram.resources.memory:
        raise TooLargeError(
            f"The spectrum of {gram.size:,} rows needs {size_text(needed)}, but memory is "
            f"{size_text(gram.resources.memory)}. Pass a sample of the rows, or raise `memory`."
        )


def _eigenvalues(gram: Gram) -> Array:
    if gram.features is not None and _side(gram) < gram.size:
        matrix = dense(gram.features.T @ gram.features)
    else:
        matrix = gram.square(np.arange(gram.size))
    return np.sort(np.pad(linalg.eigvalsh(matrix), (0, gram.size - len(matrix))))[::-1]


def checked_labels(y: Any, size: int) -> Array:
    """One value for each row: text, or a float."""
    labels = as_labels(y)
    if labels.shape != (size,):
        raise InputError(f"y has shape {labels.shape}, but X has {size} rows. Give one per row.")
    text = labels.dtype.kind in "US" or isinstance(labels[0], str)
    return labels.astype(str) if text else as_vector(labels, "y", size)


def ideal_features(y: Any, size: int) -> Array:
    """A matrix T for which the ideal kernel is a multiple of T T'."""
    values = checked_labels(y, size)
    text = values.dtype.kind == "U"
    classes, indices = np.unique(values, return_inverse=True)
    if len(classes) > 1 and (text or len(classes) == 2):
        return (indices[:, None] == np.arange(len(classes))) - 1 / len(classes)
    return np.ones((size, 1)) if text else values[:, None]


def _batches(count: int, width: int) -> list[slice]:
    step = max(1, _BLOCK_ENTRIES // width)
    return [slice(start, start + step) for start in range(0, count, step)]


def aligned(gram: Gram, rows: Index, targets: Array, *, center: bool) -> float:
    strip, means = gram.strip(rows), np.zeros(len(rows))
    if center:
        targets = targets - targets.mean(axis=0)
        means = strip.product(rows, np.full(len(rows), 1 / len(rows)))
    inner = square = 0.0
    for batch in _batches(len(rows), len(rows)):
        block = strip.block(rows[batch])
        if center:
            block -= means
            block -= (means[batch] - means.mean())[:, None]
        inner += float(np.vdot(targets[batch], block @ targets))
        square += float(np.vdot(block, block))
    lengths = math.sqrt(square) * float(np.linalg.norm(targets.T @ targets))
    return inner / lengths if lengths else 0.0


def degeneracy(gram: Gram, rows: Index) -> str | None:
    if len(rows) < 2:
        return None
    strip, chosen = gram.strip(rows), sample(np.arange(len(rows)))
    diagonal = np.abs(gram.diagonal[rows])
    lengths = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    nearest, spread = np.empty(len(chosen)), 0.0
    for batch in _batches(len(chosen), len(rows)):
        indices = chosen[batch]
        block = strip.block(rows[indices])
        own = gram.diagonal[rows[indices]].mean() + gram.diagonal[rows].mean()
        spread += (own / 2 - block.mean()) * len(indices) / len(chosen)
        block[np.arange(len(indices)), indices] = 0
        nearest[batch] = np.abs(block / lengths).max(axis=1) / lengths[indices]
    if abs(spread) <= _FLAT * diagonal.mean():
        return (
            "The Gram matrix is close to a constant: all rows look alike, so the model will "
            "underfit unless C is huge. Use a narrower kernel (a larger gamma), or standardise X."
        )
    if np.median(nearest) < _LONELY:
        return (
            "The Gram matrix is close to the identity: most rows resemble only themselves, so the "
            "model will overfit. Use a wider kernel (a smaller gamma), or standardise X."
        )
    return None
