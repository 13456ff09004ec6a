"""The distinct inputs at which a problem evaluates a function. Its kernel sees no others."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, frozen, is_sparse, take
from kernelopt.base.errors import InputError
from kernelopt.gram import GramSource
from kernelopt.kernels.base import Kernel, require_same_width, traits
from kernelopt.kernels.derivatives import Differentiated, tagged
from kernelopt.kernels.rows import is_objects, joined, same_rows
from kernelopt.modelling.unknowns import Evaluation

#: Entries that are hashed or compared at once.
_ENTRIES = 1 << 20


class Points(NamedTuple):
    """A function's kernel on its rows. Those that stand for derivatives come last.

    Attributes:
        places: For each evaluation, where its inputs are among the rows.
        values: How many of the rows are no derivatives.
        columns: The names of the inputs' columns, if some were a data frame.
    """

    source: GramSource
    places: dict[Evaluation, Index]
    values: int
    columns: tuple[str, ...] | None


def gather(evaluations: Sequence[Evaluation], whole: Evaluation | None = None) -> Points:
    """Of one function. The rows of `whole` come first, and stay apart even where they repeat."""
    kernel = evaluations[0].function.kernel
    if traits(kernel).pairwise and whole is None:
        whole = _whole_matrix(evaluations)
    ordered = sorted(evaluations, key=lambda each: (each is not whole, each.order > 0))
    columns = _common_columns(ordered)
    parts = [each.rows for each in ordered]
    if any(each.order for each in ordered):
        kernel = Differentiated(kernel)
        parts = [tagged(each.rows, each.column, each.order) for each in ordered]
    ends = np.cumsum([part.shape[0] for part in parts])
    rows = parts[0] if len(parts) == 1 else joined(parts, axis=0)
    alone = whole is not None and len(parts) == 1
    first = np.arange(ends[-1]) if alone else first_equal(rows)
    if whole is not None:
        first[: ends[0]] = np.arange(ends[0])
    kept = np.flatnonzero(first == np.arange(len(first)))
    if traits(kernel).pairwise and len(kept) > ends[0]:
        raise InputError(
            "With a precomputed kernel, a function's inputs are rows of its square matrix, and "
            f"{len(kept) - ends[0]:,} rows here are not among those. Compute one matrix on all "
            "the inputs, and index its rows."
        )
    places = dict(zip(ordered, np.split(np.searchsorted(kept, first), ends[:-1]), strict=True))
    values = sum(each.rows.shape[0] for each in ordered if not each.order)
    source = GramSource(kernel, rows if len(kept) == len(first) else frozen(take(rows, kept)))
    return Points(source, places, int(np.searchsorted(kept, values)), columns)


def _whole_matrix(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Of the square inputs, the symmetric one: the others are its rows in some other order."""
    square = [each for each in evaluations if each.rows.shape[0] == each.rows.shape[1]]
    if not square:
        raise InputError(
            "A function with a precomputed kernel must be evaluated on its whole square matrix, "
            f"but its inputs have shape {evaluations[0].rows.shape}. Write f(K)[rows]."
        )
    return (
        square[0] if len(square) == 1 else min(square, key=lambda e: abs(e.rows - e.rows.T).max())
    )


def _common_columns(evaluations: Sequence[Evaluation]) -> tuple[str, ...] | None:
    """Raises unless all the inputs are alike."""
    function, first = evaluations[0].function, evaluations[0].rows
    for each in evaluations:
        if len(each.rows.shape) != len(first.shape):
            raise InputError(
                f"{function!r} is evaluated both on a table of numbers and on a sequence of "
                "objects. Give all its inputs in one form."
            )
        require_same_width(each.rows, first)
    names = {function._columns, *(each.columns for each in evaluations)} - {None}
    if len(names) > 1:
        raise InputError(
            f"{function!r} is evaluated on frames with different columns: "
            f"{' and '.join(str(list(each or ())) for each in names)}. Pass the same ones, in the "
            "same order."
        )
    return names.pop() if names else None


def first_equal(rows: Rows) -> Index:
    """For each row, the first that equals it. Rarely, two equal rows are left apart."""
    if is_objects(rows):
        seen: dict[Any, int] = {}
        return np.array([seen.setdefault(_key(x), i) for i, x in enumerate(rows)], np.intp)
    _, firsts, inverse = np.unique(_hashes(rows), return_index=True, return_inverse=True)
    first = firsts[inverse]
    moved = np.flatnonzero(first != np.arange(len(first)))
    for part in np.array_split(moved, 1 + (0 if is_sparse(rows) else rows.size // _ENTRIES)):
        differing = part[(take(rows, part) != take(rows, first[part])).sum(axis=1) > 0]
        first[differing] = differing
    return first


def _key(item: Any) -> Any:
    if isinstance(item, str | bytes | int | float | np.generic):
        return type(item), item
    if isinstance(item, tuple | list):
        return type(item), *map(_key, item)
    return id(item)


def _hashes(rows: Rows) -> Array:
    """Sums of scrambled bits, modulo 2^64, to which a zero adds nothing."""
    factors = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64) * 2 + 1

    def scrambled(values: Array, factors: Array) -> Array:
        bits = (values + 0.0).view(np.uint64)
        bits = (bits ^ (bits >> np.uint64(32))) * factors
        return bits ^ (bits >> np.uint64(29))

    if is_sparse(rows):
        totals = np.append(np.uint64(0), np.cumsum(scrambled(rows.data, factors[rows.indices])))
        return np.diff(totals[rows.indptr])
    parts = np.array_split(rows, 1 + rows.size // _ENTRIES)
    return np.concatenate([scrambled(part, factors).sum(axis=1) for part in parts])


def locate(rows: Rows, among: Rows) -> Index | None:
    """Where each of these rows is among the others; None if one is missing."""
    if rows.shape[1:] != among.shape[1:]:
        return None
    places = first_equal(joined([among, rows], axis=0))[among.shape[0] :]
    return places if (places < among.shape[0]).all() else None


def shared(source: GramSource, earlier: Sequence[GramSource]) -> GramSource:
    """An earlier source with the same kernel and rows, so that its work is done once; or this."""
    for other in earlier:
        alike = source.rows.shape == other.rows.shape and _same_kernel(source.kernel, other.kernel)
        if alike and type(source.rows) is type(other.rows) and same_rows(source.rows, other.rows):
            return other
    return source


def _same_kernel(kernel: Kernel, other: Kernel) -> bool:
    with contextlib.suppress(ValueError):  # from a field that is an array
        return kernel is other or (traits(kernel).psd and kernel == other)
    return False
