"""How the sum over the folds of left' K right changes with the kernel.

That sum is <W, K> for the matrix W = left right', whose rank is the number of folds. So one pass
over K serves all the folds.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.gram import GramSource
from kernelopt.kernels import Kernel
from kernelopt.kernels.base import known_profile
from kernelopt.kernels.hints import Profile, Shape
from kernelopt.runtime.clock import pause, spans
from kernelopt.runtime.resources import Resources

#: Entries of a kernel that are held at once: few enough to stay in the cache.
_BLOCK_ENTRIES = 1 << 17
#: Minus the derivative in t of each `Profile`'s shape that has one at 0, given t and the power.
_FALLS: dict[object, Callable[[Array, float], Array]] = {
    Shape.EXP: lambda t, _: np.exp(-t),
    Shape.MATERN_3: lambda t, _: np.exp(-np.sqrt(t)) / 2,
    Shape.MATERN_5: lambda t, _: (1 + np.sqrt(t)) * np.exp(-np.sqrt(t)) / 6,
    Shape.RATIONAL: lambda t, power: power * (1 + t) ** (-power - 1),
}


class Pairing:
    """<W, K> near the kernel of `source`. `left` and `right` have a column for each fold."""

    def __init__(self, source: GramSource, left: Array, right: Array, resources: Resources) -> None:
        self.source, self.resources = source, resources
        self.rows, self.columns = (np.flatnonzero(side.any(axis=1)) for side in (left, right))
        self.left, self.right = left, right

    def difference(self, before: Kernel, after: Kernel) -> float:
        """Between two kernels that lie close on either side, to first order.

        It takes two passes. But widths and length scales only move the rows that a function of
        the distance sees, and then one pass for the gradient in those rows serves them all.
        """
        pause()
        if len(self.rows) == 0 or len(self.columns) == 0:
            return 0.0
        sides = [GramSource(each, each.prepare(self.source.rows)) for each in (before, after)]
        first, second = (self._moved_rows(side) for side in sides)
        if first is None or second is None:
            return self._value(sides.pop()) - self._value(sides.pop())
        return float(np.vdot(self._gradient_in_rows, second - first))

    def _value(self, source: GramSource) -> float:
        gram, rows, columns = source.gram(self.resources), self.rows, self.columns
        if gram.space is not None or self.left.shape[1] == 1:
            pairs = zip(self.left.T, self.right.T, strict=True)
            return float(sum(left @ gram.times(right.copy()) for left, right in pairs))
        strip, left, right = gram.strip(rows), self.left[rows], self.right[columns]
        parts = spans(len(columns), self._block_entries // len(rows))
        return float(sum(np.vdot(strip.block(columns[s]) @ left, right[s]) for s in parts))

    @property
    def _block_entries(self) -> int:
        return min(_BLOCK_ENTRIES, self.resources.memory // 64)

    @cached_property
    def _profile(self) -> Profile | None:
        profile = known_profile(self.source.fitted)
        radial = profile is not None and profile.pairing == "sqeuclidean"
        return profile if radial and profile and profile.shape in _FALLS else None

    def _moved_rows(self, source: GramSource) -> Array | None:
        """Y, if this kernel is the same function of |y_i - y_j|^2 as the central one."""
        own = self._profile
        if own is None or (other := known_profile(source.fitted)) is None:
            return None
        same = (other.shape, other.power, other.weight) == (own.shape, own.power, own.weight)
        if not (same and isinstance(source.encoded, np.ndarray)):
            return None
        return (source.encoded - source.encoded.mean(axis=0)) * np.sqrt(other.gamma)

    @cached_property
    def _gradient_in_rows(self) -> Array:
        """With M = W k'(t) entry by entry, that in y_i is 2 sum_j (M_ij + M_ji) (y_i - y_j)."""
        Y, profile = self._moved_rows(self.source), self._profile
        assert Y is not None
        assert profile is not None
        squares, ones = (Y * Y).sum(axis=1), np.ones(len(Y))
        near, far = np.c_[-2 * Y, squares, ones][self.rows], np.c_[Y, ones, squares][self.columns]
        extended, right = np.c_[Y, ones], self.right[self.columns]
        others, sums = extended[self.columns], np.zeros_like(extended)
        back = np.zeros_like(others)
        for span in spans(len(self.rows), self._block_entries // len(self.columns)):
            rows = self.rows[span]
            falls = _FALLS[profile.shape](np.maximum(near[span] @ far.T, 0), profile.power)
            falls *= self.left[rows] @ right.T
            sums[rows] = falls @ others
            back += falls.T @ extended[rows]
        sums[self.columns] += back
        return 2 * profile.weight * (sums[:, :-1] - sums[:, -1:] * Y)
