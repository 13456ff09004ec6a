"""The Gram matrix of a sum of compiled profiles, each on its own rows, and of constants."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.gram.base import Gram, Strip
from kernelopt.gram.fused import FusedGram, FusedStrip, fused_gram
from kernelopt.kernels.hints import Profile, Shape, lone_term, rows_for
from kernelopt.runtime.resources import Resources

#: Beside a constant that is more than this share of the diagonal, float32 loses the other terms.
_MOST_CONSTANT = 0.99


def compiled_gram(
    profiles: Sequence[Profile], encoded: Rows, diagonal: Array, resources: Resources
) -> Gram | None:
    """None if there are no profiles, or one of them cannot take its rows."""
    if lone_term(profiles):
        return fused_gram(profiles[0], encoded, diagonal, resources)
    terms: list[FusedGram] = []
    constants = []
    for profile in profiles:
        if profile.shape == Shape.POWER and profile.power == 0:
            constants.append(profile.weight)
        elif term := fused_gram(profile, rows_for(profile, encoded), diagonal, resources):
            terms.append(term)
        else:
            return None
    if not terms or sum(term.held for term in terms) > resources.memory / 2:
        return None
    return SumGram(terms, math.fsum(constants), resources)


class SumGram(Gram):
    """K = constant + sum_t K^t. Every term holds the diagonal of the whole.

    Term t errs by at most U r^t_j sqrt(K^t_ii K^t_jj), and the constant by one rounding. If all are
    PSD, then by Cauchy and Schwarz those roots add up to at most sqrt(K_ii K_jj). So the terms
    together err by the largest r^t_j, and each addition by one rounding more. In a product the
    constant multiplies the sum of the weights, which is rounded once.
    """

    def __init__(self, terms: list[FusedGram], constant: float, resources: Resources) -> None:
        super().__init__(terms[0].diagonal, resources)
        self.terms, self.constant = terms, constant
        self.cost, self.held = sum(term.cost for term in terms), sum(term.held for term in terms)
        self.roundings = np.max([term.roundings for term in terms], axis=0) + len(terms)
        self.depth, self.symmetric = terms[0].depth, True
        visible = constant <= _MOST_CONSTANT * self.diagonal.max(initial=0)
        self.has_float32 = visible and all(term.has_float32 for term in terms)

    def using(self, resources: Resources) -> "SumGram":
        gram = super().using(resources)
        gram.terms = [term.using(resources) for term in self.terms]
        return gram

    def among(self, rows: Index, resources: Resources) -> Gram:
        terms = [term.among(rows, resources) for term in self.terms]
        return SumGram(terms, self.constant, resources)

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        strips = [term.strip(rows, float32=float32 and self.has_float32) for term in self.terms]
        return _SumStrip(strips, self.constant)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        strips = [
            term.strip_of(rows_for(term.profile, encoded), float32=float32) for term in self.terms
        ]
        return _SumStrip(strips, self.constant)


class _SumStrip(Strip):
    def __init__(self, strips: list[FusedStrip], constant: float) -> None:
        self.strips, self.constant = strips, constant
        self.size, self.dtype = strips[0].size, strips[0].dtype

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        self.strips[0].fill(columns, out, indices, self.constant)
        for strip in self.strips[1:]:
            strip.fill(columns, out, indices, add=True)

    def product(self, columns: Index, weights: Array) -> Array:
        return sum((strip.product(columns, weights) for strip in self.strips), self._shift(weights))

    def own_product(self, rows: Index, weights: Array, pause: Callable[[], None]) -> Array:
        products = (strip.own_product(rows, weights, pause) for strip in self.strips)
        return sum(products, self._shift(weights))

    def _shift(self, weights: Array) -> Array:
        try:
            return np.array(self.constant * math.fsum(weights.tolist()) if self.constant else 0.0)
        except (OverflowError, ValueError):  # the weights of a solver that has diverged
            return np.array(math.nan)
