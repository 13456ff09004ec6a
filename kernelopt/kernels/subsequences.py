"""The gap-weighted subsequence kernel."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import integer, number
from kernelopt.kernels.base import Kernel, Traits
from kernelopt.kernels.hints import threadsafe_only
from kernelopt.kernels.rows import Ragged
from kernelopt.kernels.strings import as_strings, code_points
from kernelopt.runtime.memory import require_memory

#: Table cells that one compiled call updates, so that Ctrl-C is noticed between calls.
_CELLS = 1 << 25


@dataclass(frozen=True)
class Subsequences(Kernel):
    """Counts the pairs of equal subsequences, gaps allowed, each times decay^(both their spans).

    A pair of strings costs `k` times the product of their lengths.

    Args:
        k: The subsequences' length.
        decay: Between 0 and 1. The lower it is, the less a subsequence with gaps counts.
        shorter: Whether the lengths from 1 to `k` - 1 count too.
    """

    k: int
    decay: float = 0.5
    _: KW_ONLY
    shorter: bool = False

    def __post_init__(self) -> None:
        decay = number("decay", self.decay, above=0, at_most=1)
        set_fields(self, k=integer("k", self.k, at_least=1), decay=decay)

    def prepare(self, X: Any) -> Rows:
        return as_strings(self, X)

    def encode(self, X: Rows) -> Rows:
        return code_points(X)

    def block(self, X: Ragged, Z: Ragged) -> Array:
        from kernelopt.kernels.loops import LANES

        out = np.zeros((X.shape[0], Z.shape[0]))
        order = np.argsort(Z.lengths)  # strings of like length waste the least of a panel
        for start in range(0, len(order), LANES):
            columns = order[start : start + LANES]
            out[:, columns] = self._against_panel(X, Z[columns])
        return out

    def diagonal(self, X: Ragged) -> Array:
        singles = (X[i : i + 1] for i in range(X.shape[0]))
        return np.array([self._against_panel(x, x)[0, 0] for x in singles])

    def _against_panel(self, X: Ragged, Z: Ragged) -> Array:
        from kernelopt.kernels.loops import LANES, common_subsequences

        out, width = np.zeros((X.shape[0], LANES)), int(Z.lengths.max())
        longest, shortest = min(self.k, width), 1 if self.shorter else self.k
        if longest >= shortest:
            size = 8 * longest * width * LANES
            require_memory(f"The table of {self!r}", size, "Use a smaller k, or Spectrum.")
            panel, (lanes, positions) = np.full((width, LANES), -1.0), Z.positions()
            panel[positions, lanes] = Z.items[Z.starts[lanes] + positions]
            table = np.empty((longest, width + 1, LANES))
            step = max(1, _CELLS // (longest * width * int(X.lengths.max(initial=1))))
            for start in range(0, len(out), step):
                part = slice(start, start + step)
                strings = X.items, np.array(X.starts[part]), np.array(X.lengths[part])
                common_subsequences(*strings, panel, self.decay, shortest, table, out[part])
        return out[:, : Z.shape[0]]

    __hints__ = threadsafe_only

    def _traits(self) -> Traits:
        return Traits(psd=True)
