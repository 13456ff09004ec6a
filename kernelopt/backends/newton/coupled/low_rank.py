"""The low-rank stand-in for the terms' Gram matrix, with one factor for all its sheets."""

import numpy as np

from kernelopt.backends.newton.low_rank import LowRankKernel
from kernelopt.backends.sheets import SheetGram
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.gram import Gram


class LowRankSheets(LowRankKernel):
    """Sheet m is factors[m]^2 (L L' + D). Weights w are flat, with one sheet's after another's."""

    def __init__(self, gram: Gram, rows: Index, most: int, float32: bool) -> None:
        self.factors = np.ones((1, 1))
        if isinstance(gram, SheetGram):
            rows, self.factors, gram = gram.rows, gram.factors[:, None], gram.kernel
        super().__init__(gram, rows, most, float32)
        self.rounding = 64 * EPS * self.factor.left
        self.left = self._left()

    def _left(self) -> Array:
        """D. Rounding would pass for a part of it, where coefficients are huge and cancel."""
        left = self.factor.left
        return (self.factors**2 * np.where(left > self.rounding, left, 0)).ravel()

    def lines(self, vector: Array) -> Array:
        return vector.reshape(len(self.factors), len(vector) // len(self.factors))

    def grow(self, rank: int, W: Array) -> bool:
        if grown := super().grow(rank, self.factors[:, 0] ** 2 @ self.lines(W)):
            self.left = self._left()
        return grown

    def _parts(self, L: Array) -> list[slice]:
        return self.resources.split(L.shape[1], (8.0 + len(self.factors)) * L.size)

    def project(self, vector: Array) -> Array:
        L, unit = self.factor.matrix, max(vector.max(), -vector.min()) or 1.0
        scaled = np.multiply(self.lines(vector), 1 / unit, dtype=float).astype(L.dtype)
        sums = self.resources.map(lambda part: L[:, part] @ scaled[:, part].T, self._parts(L))
        return (unit * self.factors * np.sum(sums, axis=0, dtype=float).T).ravel()

    def expand(self, w: Array) -> Array:
        L, unit = self.factor.matrix, np.abs(w).max(initial=0) or 1.0
        scaled, out = self.lines(w / unit).astype(L.dtype), np.empty(self.lines(self.left).shape)

        def fill(part: slice) -> None:
            np.multiply(scaled @ L[:, part], unit * self.factors, out=out[:, part])

        self.resources.map(fill, self._parts(L))
        return out.ravel()

    def times(self, vector: Array) -> Array:
        return self.expand(self.project(vector)) + self.left * vector

    def square(self, vector: Array) -> float:
        w = self.project(vector)
        return float(w @ w + (self.left * vector) @ vector)

    def on_pivots(self, w: Array) -> Array:
        lines = self.lines(w) / np.where(self.factors, self.factors, np.inf)
        return np.hstack([super(LowRankSheets, self).on_pivots(line) for line in lines])
