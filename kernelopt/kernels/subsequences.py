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
from kernelopt.runtime.budget import require_room
from kernelopt.runtime.clock import paused, spans

#: Table cells that one compiled call updates, so that the clock is read between calls.
_CELLS = 1 << 24
#: On this few rows a solver and the certificate would each compute most of the matrix.
_STORED_ROWS = 500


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

    def fit(self, X: Rows) -> Kernel:
        self._require_table(max(map(len, X), default=0))
        return self

    def encode(self, X: Rows) -> Rows:
        return code_points(X)

    def block(self, X: Ragged, Z: Ragged) -> Array:
        from kernelopt.kernels.loops import LANES

        out = np.zeros((X.shape[0], Z.shape[0]))
        order = np.argsort(Z.lengths)  # strings of like length waste the least of a panel
        for span in spans(len(order), LANES):
            columns = order[span]
            if X is Z:  # each pair once
                rows = order[span.start :]
                out[np.ix_(rows, columns)] = values = self._against_panel(X[rows], Z[columns])
                out[np.ix_(columns, order[span.stop :])] = values[len(columns) :].T
            else:
                out[:, columns] = self._against_panel(X, Z[columns])
        return out

    def diagonal(self, X: Ragged) -> Array:
        return np.array([self._against_panel(X[one], X[one])[0, 0] for one in spans(X.shape[0], 1)])

    def _require_table(self, width: int) -> None:
        from kernelopt.kernels.loops import LANES

        what = f"The tables of {self!r} for strings of {width:,} letters"
        size = 8 * (min(self.k, width) + 1) * width * LANES
        require_room(what, size, "Use a smaller k, or Spectrum.", each_thread=True)

    def _against_panel(self, X: Ragged, Z: Ragged) -> Array:
        """A call takes several short strings of X, or a part of a long one."""
        from kernelopt.kernels.loops import LANES, common_subsequences

        out, width = np.zeros((X.shape[0], LANES)), int(Z.lengths.max())
        longest, shortest = min(self.k, width), 1 if self.shorter else self.k
        if longest < shortest:
            return out[:, : Z.shape[0]]
        self._require_table(width)
        panel = np.full((width, LANES), -1.0)
        for lane, (start, length) in enumerate(zip(Z.starts, Z.lengths, strict=True)):
            panel[:length, lane] = Z.items[start : start + length]
        table = np.empty((longest, width + 1, LANES))
        letters = max(1, _CELLS // (longest * width))
        for part in spans(len(out), letters // int(X.lengths.max(initial=1))):
            for read in paused(range(0, int(X.lengths[part].max()), letters)):
                starts, lengths = X.starts[part] + read, np.minimum(X.lengths[part] - read, letters)
                common_subsequences(
                    X.items, starts, lengths, panel, self.decay, shortest, table, out[part],
                    read > 0,
                )  # fmt: skip
        return out[:, : Z.shape[0]]

    __hints__ = threadsafe_only

    def _traits(self) -> Traits:
        return Traits(psd=True, stored_rows=_STORED_ROWS)
