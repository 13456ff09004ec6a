"""The low-rank stand-in for the terms' Gram matrix, with one factor for all its sheets."""

from typing import Any

import numpy as np

from kernelopt.backends.newton.low_rank import LowRankKernel
from kernelopt.backends.sheets import SheetGram
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.gram import Gram

#: With several sheets, a factor of more entries than this is packed for each of its two products.
_WORTH_PACKING = 300_000


class LowRankSheets(LowRankKernel):
    """Sheet m is factors[m]^2 (L L' + D). Weights w are flat, with one sheet's after another's.

    Attributes:
        left: D, for each term.
        shares: If the loss ignores what all sheets have in common, each one's share of that.
    """

    def __init__(self, gram: Gram, rows: Index, most: int, float32: bool) -> None:
        self.factors, self.shares = np.ones((1, 1)), None
        if isinstance(gram, SheetGram):
            if gram.is_centred and gram.factors.all():
                self.shares = gram.factors[:, None] ** -2 / np.sum(gram.factors**-2)
            rows, self.factors, gram = gram.rows, gram.factors[:, None], gram.kernel
        super().__init__(gram, rows, most, float32)
        self._rounding = 64 * EPS * self.factor.left
        self._follow_factor()

    def _follow_factor(self) -> None:
        """Rounding would pass for a part of D, where coefficients are huge and cancel."""
        left, L = self.factor.left, self.factor.matrix
        self.left = (self.factors**2 * np.where(left > self._rounding, left, 0)).ravel()
        self._sides: tuple[Any, Any] = L, L.T
        if len(self.factors) > 1 and L.size > _WORTH_PACKING:
            from kernelopt.numerics.panels import Panels

            self._sides = Panels(L, self.resources), Panels(L.T, self.resources)

    def lines(self, vector: Array) -> Array:
        return vector.reshape(len(self.factors), len(vector) // len(self.factors))

    def centre(self, x: Array, shift: Array | None = None) -> None:
        """Takes out of x, and of its G x, the part that moves every sheet's predictions alike."""
        if self.shares is not None:
            self.lines(x)[:] -= self.shares * self.lines(x).sum(axis=0)
            if shift is not None:
                self.lines(shift)[:] -= self.shares.T @ self.lines(shift)

    def grow(self, rank: int, W: Array) -> bool:
        if grown := super().grow(rank, self.factors[:, 0] ** 2 @ self.lines(W)):
            self._follow_factor()
        return grown

    def columns(self, rows: Index) -> Array:
        """Those of L'."""
        return self.factor.matrix.take(rows, axis=1)

    def _times(self, lines: Array, side: Any) -> Array:
        unit = max(lines.max(initial=0), -lines.min(initial=0)) or 1.0
        scaled = np.multiply(lines, 1 / unit, out=np.empty(lines.shape, self.factor.matrix.dtype))
        return (unit * self.factors * (scaled @ side)).ravel()

    def project(self, vector: Array) -> Array:
        if len(self.factors) == 1:
            return super().project(vector)
        return self._times(self.lines(vector), self._sides[1])

    def expand(self, w: Array) -> Array:
        return (
            super().expand(w)
            if len(self.factors) == 1
            else self._times(self.lines(w), self._sides[0])
        )

    def times(self, vector: Array) -> Array:
        return self.expand(self.project(vector)) + self.left * vector

    def square(self, vector: Array) -> float:
        w = self.project(vector)
        return float(w @ w + (self.left * vector) @ vector)

    def on_pivots(self, w: Array) -> Array:
        lines = self.lines(w) / np.where(self.factors, self.factors, np.inf)
        return np.hstack([super(LowRankSheets, self).on_pivots(line) for line in lines])
