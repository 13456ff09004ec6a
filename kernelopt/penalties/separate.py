"""The penalties of several functions: h(r_1, ..., r_M) = sum_m h_m(r_m), and so h* = sum h_m*."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelopt.numerics.ball import Ball
from kernelopt.penalties.bound import RadialCost


class SeparateCosts:
    """As a `RadialCost`, but norms and their squares are vectors, with an entry for each function.

    Attributes:
        spans: Each function's rows.
    """

    radial = True
    ridge = None

    def __init__(self, parts: Sequence[RadialCost], spans: Sequence[slice]) -> None:
        self.parts, self.spans = list(parts), list(spans)
        self.base = _total([part.base for part in parts])
        self.constant = float(self.base.value)
        self.assumptions = tuple(dict.fromkeys(a for part in parts for a in part.assumptions))
        self.limit = np.array([part.limit for part in parts])
        self.may_vanish = any(part.may_vanish for part in parts)

    def each(self, squares: Ball) -> list[tuple[RadialCost, Ball]]:
        """Each function's cost, with its entry of `squares`."""
        squares = Ball(np.broadcast_to(squares.value, len(self.parts)), squares.error)
        return [(part, squares[m]) for m, part in enumerate(self.parts)]

    def enclose(self, squares: Ball) -> Ball:
        return _total([part.enclose(square) for part, square in self.each(squares)])

    def enclose_conjugate(self, squares: Ball, near: Any) -> Ball:
        pairs = zip(self.each(squares), near, strict=True)
        return _total([part.enclose_conjugate(square, r) for (part, square), r in pairs])


def _total(balls: list[Ball]) -> Ball:
    return sum(balls[1:], balls[0])
