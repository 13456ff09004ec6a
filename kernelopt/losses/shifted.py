"""A loss of p + c, for a constant c: an exposure, or a margin that differs from term to term.

Its phi is sup over q of -v (q - c) - l(q), which is the loss's own plus v c.
"""

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.losses.bound import ALL, BoundLoss, spread
from kernelopt.numerics.ball import Ball


class Shifted(BoundLoss):
    """Its `pieces` have rounded targets, so the bounds go by the inner loss."""

    def __init__(self, inner: BoundLoss, shift: Array) -> None:
        self.inner, self.shift = inner, shift
        self.low, self.high, self.floor = inner.low, inner.high, inner.floor
        self.constant, self.base, self.assumptions = inner.constant, inner.base, inner.assumptions
        self.smooth, self.straightens, self.unit = inner.smooth, inner.straightens, inner.unit
        self.inside = getattr(inner, "inside", np.zeros(len(shift))) - shift
        if (pieces := inner.pieces) is not None:
            up, down = pieces.target_up - shift, pieces.target_down - shift
            self.pieces = pieces._replace(target_up=up, target_down=down)
            if np.ptp(shift) > 0 and np.ptp(pieces.target_up) == 0:
                self.unit = spread(up)

    def value(self, p: Array) -> Array:
        return self.inner.value(p + self.shift)

    def phi(self, v: Array, near: Array) -> Array:
        return self.inner.phi(v, near + self.shift) + v * self.shift

    def enclose(self, p: Ball) -> Ball:
        return self.inner.enclose(p + self.shift)

    def enclose_phi(self, v: Ball, near: Array) -> Ball:
        return self.inner.enclose_phi(v, near + self.shift) + v * self.shift

    def caveats(self, p: Array) -> tuple[str, ...]:
        return self.inner.caveats(p + self.shift)

    def never_least(self) -> bool:
        return self.inner.never_least()

    def dual(self, p: Array, terms: Index | slice = ALL) -> Array:
        return self.inner.dual(p + self.shift[terms], terms)

    def dual_and_curvature(self, p: Array) -> tuple[Array, Array]:
        return self.inner.dual_and_curvature(p + self.shift)
