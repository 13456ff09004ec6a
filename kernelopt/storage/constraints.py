"""Recognises what a `Problem`'s constraints function returns, without keeping any of it.

Its numbers may be computed from the data, and so differ by another machine's rounding. They are
therefore compared by weighted sums, and only the rest by a digest.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.modelling.affine import ONE, Condition
from kernelopt.modelling.minimize import affine_parts
from kernelopt.modelling.objectives import NormBound, RiskBound
from kernelopt.storage.fingerprint import digest

#: Relative room for rounding.
_ROOM = 1e-10
_INPUTS, _COEFFICIENTS, _CONSTANTS, _RADII = range(4)


class Mark(NamedTuple):
    """What tells one set of constraints from another.

    Attributes:
        digest: Of their names, sizes and kinds, and of any inputs that are not numbers.
        sums: For their inputs, coefficients, constants and radii: a weighted sum, and its scale.
    """

    digest: str
    sums: Array

    def matches(self, other: "Mark") -> bool:
        (found, scale), (expected, _) = other.sums.T, self.sums.T
        return self.digest == other.digest and bool((abs(found - expected) <= _ROOM * scale).all())


def mark_of(constraints: Mapping[str, Condition]) -> Mark:
    outline: list[Any] = []
    sums = np.zeros((4, 2))

    def add(kind: int, matrix: Rows) -> None:
        (rows, columns), start = matrix.shape, len(outline)
        each = (matrix @ _weights(columns, 0.5)) * _weights(rows, start)
        sums[kind] += each.sum(), np.abs(each).sum()

    for name, each in constraints.items():
        outline.append([name, getattr(each, "is_equality", None)])
        if isinstance(each, NormBound):
            add(_RADII, np.array([[each.radius]]))
        if isinstance(each, RiskBound):
            add(_RADII, np.array([[float(each.bound)]]))
            for risk in each.risks:
                outline.append(type(risk.loss).__name__)
                add(_CONSTANTS, np.c_[risk.targets])
                add(_COEFFICIENTS, float(risk.factor) * risk.counts[:, None])
        for leaf, matrix in (t for part in affine_parts({name: each}) for t in part._terms.items()):
            add(_CONSTANTS if leaf is ONE else _COEFFICIENTS, matrix)
            if leaf is ONE:
                continue
            outline.append([*map(int, matrix.shape), leaf.column, leaf.order])
            if leaf.rows.ndim == 2 and leaf.rows.dtype.kind == "f":
                add(_INPUTS, leaf.rows)
            else:
                outline.append(digest(leaf.rows))
    return Mark(hashlib.sha256(json.dumps(outline).encode()).hexdigest(), sums)


def _weights(count: int, start: float) -> Array:
    """Positive, and all different."""
    return 2 + np.cos(start + np.arange(count))


def checked_mark(text: Any, sums: Any) -> Mark:
    if not isinstance(text, str) or sums.shape != (4, 2) or sums.dtype.kind != "f":
        raise ValueError("`constraint_mark` must be a digest and four pairs of numbers")
    return Mark(text, sums)
