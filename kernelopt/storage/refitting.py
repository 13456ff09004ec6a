"""Whether a stored kernel is the one that its training data gives.

Equal values on the training rows are not enough: an extra landmark far from them would change
predictions only there.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelopt.arrays import is_sparse
from kernelopt.kernels.anchored import Anchored
from kernelopt.kernels.base import Kernel, tiled_block
from kernelopt.kernels.deformed import Corrected
from kernelopt.kernels.nodes import NodeTable
from kernelopt.storage.fingerprint import digest
from kernelopt.storage.registry import part_name, stored_fields

#: A kernel that is fitted again, by an eigensolver say, may differ by this much between machines.
REFIT_ROUNDING = 1e-7


def _within(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, tuple):
        for item in value:
            yield from _within(item)
    elif part_name(type(value)):
        yield from _within(tuple(getattr(value, name) for name in stored_fields(type(value))))


def unproved_part(kernel: Kernel) -> Kernel | None:
    """A part that is PSD because of how `fit` computes its arrays, which a file cannot show."""
    return next((part for part in _within(kernel) if isinstance(part, Corrected | NodeTable)), None)


def agree(saved: Any, fresh: Any) -> bool:
    """Whether two kernels, or two of their fields, are the same up to rounding."""
    if saved is fresh:
        return True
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
    if not isinstance(fresh, Anchored):
        return all(agree(getattr(saved, n), getattr(fresh, n)) for n in stored_fields(type(fresh)))
    # Eigenvectors are not unique, so a basis is judged by the kernel's values, which are.
    if not (
        agree(saved.kernel, fresh.kernel)
        and getattr(saved.anchors, "shape", None) == fresh.anchors.shape
        and _same(saved.anchors, fresh.anchors)
    ):
        return False
    if fresh.anchors.shape[0] == 0:
        return True
    return _close(*(_on_anchors(kernel) for kernel in (saved, fresh)))


def _on_anchors(kernel: Anchored) -> Any:
    encoded = kernel.encode(kernel.anchors)
    return tiled_block(kernel, encoded, encoded)


def _same(saved: Any, fresh: Any) -> bool:
    return digest(saved) == digest(fresh)


def _close(saved: Any, fresh: Any) -> bool:
    room = REFIT_ROUNDING * np.abs(fresh).max(initial=0)
    return bool(np.abs(saved - fresh).max(initial=0) <= room)
