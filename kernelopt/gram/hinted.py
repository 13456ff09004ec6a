"""The Gram matrix by a kernel's hints, for solvers alone: the checker never sees it."""

import copy
import warnings

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_matrix
from kernelopt.base.errors import InputError
from kernelopt.gram.base import Gram
from kernelopt.gram.features import FeatureGram, FeatureSpace
from kernelopt.gram.fused import fused_gram
from kernelopt.gram.storing import READ_COST
from kernelopt.gram.tables import StoredTable
from kernelopt.kernels.base import Kernel, hints
from kernelopt.kernels.hints import needs_table
from kernelopt.kernels.vector import Linear
from kernelopt.runtime.resources import Resources

#: A hint is tried on every row against this many others.
_COLUMNS = 16
#: It may be off by this share of the diagonal, as a `block` that works in float32 is. Solvers go
#: on from the checker's products, which takes out what is left.
_TOLERANCE = 1e-4
#: The matrix of this many rows takes no more values of a function than its table does.
_FEW_ROWS = 400


def by_features(
    kernel: Kernel, encoded: Rows, diagonal: Array, resources: Resources
) -> Gram | None:
    """None unless the kernel declares features, and they fit in half of the budget."""
    features, size = hints(kernel).features, len(diagonal)
    if features is None:
        return None
    # The function gets copies, as it might write to the rows that the checker reads.
    sample = as_matrix(features(copy.deepcopy(encoded[:: 1 + size // _COLUMNS])))
    held = 8 * size * sample.size // sample.shape[0]
    if held > resources.memory / 2:
        return None
    matrix = as_matrix(features(copy.deepcopy(encoded)))
    if matrix.shape[0] != size:
        raise InputError(f"The features of {kernel!r} have {matrix.shape[0]} rows, not {size}.")
    space = FeatureSpace(StoredTable(matrix, resources))
    gram = FeatureGram(Linear(), matrix, diagonal, resources, space)
    gram.held = held
    return gram


def by_profiles(
    kernel: Kernel, encoded: Rows, diagonal: Array, resources: Resources
) -> Gram | None:
    return fused_gram(hints(kernel).profiles, encoded, diagonal, resources)


def hinted_gram(kernel: Kernel, encoded: Rows, exact: Gram) -> Gram:
    """A faster stand-in for `exact`, which goes by `block`; or `exact`, if there is none."""
    if exact.size <= _FEW_ROWS and needs_table(hints(kernel).profiles):
        return exact
    columns = np.unique(np.linspace(0, exact.size - 1, _COLUMNS).astype(np.intp))
    rows, weights = np.arange(exact.size), np.cos(np.arange(len(columns)))
    expected = exact.strip(rows).product(columns, weights)
    lengths = np.sqrt(np.abs(exact.diagonal))
    allowed = (lengths + np.median(lengths)) * lengths[columns].max() + np.abs(expected)
    try:
        with np.errstate(all="ignore"):
            arguments = kernel, encoded, exact.diagonal, exact.resources
            gram = by_features(*arguments) or by_profiles(*arguments)
            if gram is None or (exact.stored and gram.space is None and gram.cost > READ_COST):
                return exact
            errors = np.abs(gram.strip(rows).product(columns, weights) - expected)
    except Exception as error:  # `block` works on these rows, so the fault is the hints'
        fault = f"fail with {error!r}"
    else:
        wrong = np.flatnonzero(~(errors <= _TOLERANCE * allowed))
        if len(wrong) == 0:
            gram.held += exact.held
            return _on_cluster(gram, encoded) if exact.remote else gram
        fault = f"disagree with its `block` on {len(wrong):,} rows, such as row {wrong[0]}"
    warnings.warn(
        f"The hints of {kernel!r} {fault}. Solving goes on without them, which is slower. "
        "See kernelopt.testing.check_kernel.",
        RuntimeWarning,
        stacklevel=2,
    )
    return exact


def _on_cluster(gram: Gram, encoded: Rows) -> Gram:
    from kernelopt.gram.remote import on_cluster

    return on_cluster(gram, encoded, None)  # a compiled Gram makes its own parts, by `among`
