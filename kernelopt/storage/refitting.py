"""Whether a stored kernel is the one that its training data gives.

Equal values on the training rows are not enough: an extra landmark far from them would change
predictions only there.
"""

from collections.abc import Iterator
from dataclasses import replace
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


def unproved_part(kernel: Kernel | tuple[Kernel, ...]) -> Kernel | None:
    """A part whose traits rest on how `fit` computes its arrays, which a file cannot show."""
    kinds = Approximated | Corrected | NodeTable
    return next((part for part in parts_within(kernel) if isinstance(part, kinds)), None)


def has_keys(kernel: Kernel) -> bool:
    """Whether it lists the pieces of its training rows, which a smaller `memory` would not."""
    return any(isinstance(part, Indexed) for part in parts_within(kernel))


def agree_on(rows: Rows, saved: Kernel, given: Kernel, fresh: Kernel) -> bool:
    """Whether `saved` and `fresh`, which is `given` once fitted, have the same functions on `rows`.

    They may list the pieces of different inputs. A list gives exact values against any row whose
    pieces it has.
    """
    if unproved_part(saved) or not (has_keys(saved) and agree(*map(_unlisted, (saved, fresh)))):
        return False
    have, need = (
        [part.keys for part in parts_within(kernel) if isinstance(part, Indexed)]
        for kernel in (saved, given.fit(rows))
    )
    return len(have) == len(need) and all(
        (np.diff(keys) > 0).all() and np.isin(wanted, keys).all()
        for keys, wanted in zip(have, need, strict=True)
    )


def _unlisted(value: Any) -> Any:
    """With each counting kernel as it was before it was fitted."""
    if isinstance(value, Indexed | Recounted):
        return value.kernel
    if isinstance(value, tuple):
        return tuple(map(_unlisted, value))
    if not part_name(type(value)):
        return value
    return replace(value, **{n: _unlisted(getattr(value, n)) for n in stored_fields(type(value))})


def agree(saved: Any, fresh: Any, room: float = REFIT_ROUNDING) -> bool:
    """Whether two kernels, or two of their fields, are the same up to a relative `room`."""
    if saved is fresh:
        return True
    if isinstance(saved, Recounted) and isinstance(fresh, Indexed | Recounted):  # by `memory`
        return agree(saved.kernel, fresh.kernel, room)
    if part_name(type(fresh)):
        return type(saved) is type(fresh) and _same_fields(saved, fresh, room)
    if isinstance(fresh, tuple | list):
        alike = isinstance(saved, tuple | list) and len(saved) == len(fresh)
        return alike and all(agree(*pair, room) for pair in zip(saved, fresh, strict=True))
    if isinstance(fresh, float):
        return isinstance(saved, float) and _close(saved, fresh, room)
    if isinstance(fresh, np.ndarray) or is_sparse(fresh):
        if getattr(saved, "shape", None) != fresh.shape:
            return False
        if all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in (saved, fresh)):
            return _close(saved, fresh, room)
        return np.array_equal(saved, fresh) if fresh.dtype.kind in "iu" else _same(saved, fresh)
    if type(saved) is not type(fresh):
        return False
    if isinstance(fresh, Kernel) and type(fresh).__eq__ is object.__eq__:  # a user's class
        return agree(saved.__getstate__(), fresh.__getstate__(), room)
    if isinstance(fresh, dict):
        return saved.keys() == fresh.keys() and all(agree(saved[n], fresh[n], room) for n in fresh)
    return bool(np.all(saved == fresh))


def _same_fields(saved: Any, fresh: Any, room: float) -> bool:
    if not isinstance(fresh, Anchored | Landmarks):
        return all(
            agree(getattr(saved, n), getattr(fresh, n), room) for n in stored_fields(type(fresh))
        )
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


def _close(saved: Any, fresh: Any, room: float) -> bool:
    return bool(np.abs(saved - fresh).max(initial=0) <= room * np.abs(fresh).max(initial=0))
