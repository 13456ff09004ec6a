"""Whether a stored kernel is the one that its training data gives.

Equal values on the training rows are not enough: an extra landmark far from them would change
predictions only there.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, is_sparse
from kernelopt.kernels.anchored import Anchored
from kernelopt.kernels.approximate import Approximated
from kernelopt.kernels.base import Kernel, tiled_block
from kernelopt.kernels.counts import Indexed, Recounted
from kernelopt.kernels.deformed import Corrected
from kernelopt.kernels.nodes import NodeTable
from kernelopt.kernels.nystroem import Landmarks
from kernelopt.kernels.rows import joined
from kernelopt.storage.fingerprint import digest
from kernelopt.storage.registry import part_name, stored_fields

#: A kernel that is fitted again, by an eigensolver say, may differ by this much between machines.
REFIT_ROUNDING = 1e-7


def parts_within(value: Any) -> Iterator[Any]:
    """The library's parts in a value, at any depth."""
    if isinstance(value, tuple):
        for item in value:
            yield from parts_within(item)
    elif part_name(type(value)):
        yield value
        yield from parts_within(tuple(getattr(value, n) for n in stored_fields(type(value))))


def unproved_part(kernel: Kernel) -> Kernel | None:
    """A part whose traits rest on how `fit` computes its arrays, which a file cannot show."""
    kinds = Approximated | Corrected | NodeTable
    return next((part for part in parts_within(kernel) if isinstance(part, kinds)), None)


def has_keys(kernel: Kernel) -> bool:
    """Whether it lists the pieces of its training rows, which a smaller `memory` would not."""
    return any(isinstance(part, Indexed) for part in parts_within(kernel))


def agree(saved: Any, fresh: Any) -> bool:
    """Whether two kernels, or two of their fields, are the same up to rounding."""
    if saved is fresh:
        return True
    if isinstance(saved, Recounted) and isinstance(fresh, Indexed | Recounted):  # by `memory`
        return agree(saved.kernel, fresh.kernel)
    if part_name(type(fresh)):
        return type(saved) is type(fresh) and _same_fields(saved, fresh)
    if isinstance(fresh, tuple):
        alike = isinstance(saved, tuple) and len(saved) == len(fresh)
        return alike and all(map(agree, saved, fresh))
    if isinstance(fresh, float):
        return isinstance(saved, float) and _close(saved, fresh)
    if isinstance(fresh, np.ndarray) or is_sparse(fresh):
        if getattr(saved, "shape", None) != fresh.shape:
            return False
        if all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in (saved, fresh)):
            return _close(saved, fresh)
        return np.array_equal(saved, fresh) if fresh.dtype.kind in "iu" else _same(saved, fresh)
    return type(saved) is type(fresh) and bool(saved == fresh)


def _same_fields(saved: Any, fresh: Any) -> bool:
    if not isinstance(fresh, Anchored | Landmarks):
        return all(agree(getattr(saved, n), getattr(fresh, n)) for n in stored_fields(type(fresh)))
    # Eigenvectors and pivots depend on rounding, but the kernel's values do not. Those on both
    # sets of anchors determine all others.
    if not agree(saved.kernel, fresh.kernel):
        return False
    if fresh.anchors.shape[0] == 0:
        return saved.anchors.shape == fresh.anchors.shape
    same = saved.anchors.shape == fresh.anchors.shape and _same(saved.anchors, fresh.anchors)
    rows = fresh.anchors if same else joined([fresh.anchors, saved.anchors], axis=0)
    found, expected = _gram(saved, rows), _gram(fresh, rows)
    squares = np.abs(np.diagonal(expected))
    lengths = np.sqrt(np.maximum(squares, squares[: fresh.anchors.shape[0]].max()))
    return bool((np.abs(found - expected) <= REFIT_ROUNDING * np.outer(lengths, lengths)).all())


def _gram(kernel: Kernel, rows: Rows) -> Array:
    encoded = kernel.encode(rows)
    return tiled_block(kernel, encoded, encoded)


def _same(saved: Any, fresh: Any) -> bool:
    return digest(saved) == digest(fresh)


def _close(saved: Any, fresh: Any) -> bool:
    room = REFIT_ROUNDING * np.abs(fresh).max(initial=0)
    return bool(np.abs(saved - fresh).max(initial=0) <= room)
