"""Feature scaling as part of the kernel, so that whatever uses a model applies it too."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_matrix, dense
from kernelopt.base.errors import InputError
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.maps import Transformed
from kernelopt.runtime.memory import require_memory

METHODS = ("standard", "minmax")


@dataclass(frozen=True, repr=False)
class Standardised(Transformed):
    """k(s(x), s(z)), where s(x) = (x - centre) / spread, or 0 in a column whose spread is 0.

    Attributes:
        method: How the centre and the spread were found.
    """

    method: str
    centre: tuple[float, ...]
    spread: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.isfinite([self.centre, self.spread]).all():
            raise InputError("The features are too large to scale: their spread overflows.")

    def scaled(self, X: Rows) -> Array:
        spread = np.array(self.spread)
        shifted = _filled(X) - np.array(self.centre)
        return np.divide(shifted, spread, out=np.zeros_like(shifted), where=spread > 0)

    def prepare(self, X: Any) -> Rows:
        rows = as_matrix(X)
        if rows.shape[1] != len(self.centre):
            raise InputError(
                f"X has {rows.shape[1]} columns, but the scaling is for {len(self.centre)}. "
                "Pass the same features, in the same order."
            )
        return rows

    _transform = scaled

    def fit(self, X: Rows) -> Kernel:
        return self._around(self.kernel.fit(self._inner_rows(X)))

    def __repr__(self) -> str:
        return f"{self.kernel!r} after {self.method} scaling"


def standardised(kernel: Kernel, method: str, X: Rows) -> Standardised:
    """`kernel` on features with mean 0 and variance 1 in X, or with the range [-1, 1] there."""
    rows = _filled(X)
    low, high = rows.min(axis=0), rows.max(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        if method == "minmax":
            centre, spread = low / 2 + high / 2, high / 2 - low / 2
        else:  # rounding leaves a constant column a tiny deviation
            centre, spread = rows.mean(axis=0), np.where(high > low, rows.std(axis=0), 0.0)
    return Standardised(kernel, method, tuple(centre.tolist()), tuple(spread.tolist()))


def _filled(X: Rows) -> Array:
    what = f"Scaling makes sparse data dense, and {X.shape[0]:,} x {X.shape[1]:,} values"
    require_memory(what, 3 * 8 * X.shape[0] * X.shape[1], "Leave this data unscaled.")
    return dense(X)
