"""The checker for a `Learned` kernel. Each part is checked, and multiplied by, on its own.

The model has the functions f_m = w_m K_m a, with the norms r_m = w_m sqrt(a'K_m a). For
q = 2 p / (p + 1), Hoelder's inequality gives |r|_q^2 <= |w|_p sum_m w_m a'K_m a, which stands for
|f|^2 in the upper bound. It is an equality at the best weights.

With z_m^2 = u'K_m u, the square of the norm that is dual to |r|_q is the p*-norm of the z_m^2. That
stands for z^2 in the lower bound, which therefore holds for all weights at once.
"""

import copy
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.certificate.dual import DualPoint
from kernelopt.certificate.joint import weakest
from kernelopt.certificate.judge import Judge, Verdict
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.certificate.products import Product, Products, make_product
from kernelopt.form import Form
from kernelopt.gram.learned import LearnedGram
from kernelopt.gram.psd import Evidence
from kernelopt.numerics import norms
from kernelopt.numerics.ball import SAFE, Ball, U
from kernelopt.numerics.doubled import Doubled, weighted_rows
from kernelopt.numerics.norms import dual_exponent, enclose_norm


class _Part:
    """One kernel, with its last two products: as a rule, a model's and a dual point's."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.recent = judge, dict[bool, list[Product]]({False: [], True: []})

    def product(self, coef: Array, precise: bool) -> Product:
        """It follows from whichever of those differs from a multiple of it in fewer entries."""

        def differences(earlier: Product) -> int:
            ratio = np.abs(coef).max() / (np.abs(earlier.coef).max() or 1.0)
            return int(np.sum(np.abs(coef - ratio * earlier.coef) > 4 * U * np.abs(coef)))

        recent = self.recent[precise]
        found = next((each for each in recent if np.array_equal(each.coef, coef)), None)
        if found is None:
            nearest = min(recent, key=differences, default=None)
            found = self.judge.products(precise).multiply(Ball(coef), nearest)
        if coef.any():
            self.recent[precise] = [found, *(each for each in recent if each is not found)][:2]
        return found


class LearnedJudge(Judge):
    """It judges models with its `weights`. Its source and its Gram matrix are their kernel's.

    Attributes:
        is_fixed: Whether its lower bounds are for those weights alone, as a step on the way.
    """

    def __init__(self, form: Form, whole: LearnedGram, tol: float) -> None:
        self.whole, self.weights, self.is_fixed = whole, whole.kernel._equal_weights, False
        super().__init__(form, *whole.at(self.weights), tol)
        each = zip(whole.sources, whole.parts, strict=True)
        self._parts = [_Part(Judge(form, source, gram, tol)) for source, gram in each]

    def at(self, weights: Array) -> Self:
        """The judge of models with other weights. It shares the products that have been made."""
        if np.array_equal(weights, self.weights):
            return self
        judge = self._copy()
        judge.weights, (judge.source, judge.gram) = weights, self.whole.at(weights)
        return judge

    def fixed(self, tol: float) -> Self:
        """The judge of the ordinary problem that has these weights."""
        judge = self._copy()
        judge.is_fixed, judge.tol = True, tol
        return judge

    def _copy(self) -> Self:
        judge = copy.copy(self)
        judge._last, judge._products = {}, {}
        return judge

    def values(self, coef: Array) -> Array:
        """K_m @ coef for each part, for the search to read."""
        return np.array([part.product(coef, False).values.high for part in self._parts])

    def check_kernel(self) -> Evidence:
        return weakest([part.judge.check_kernel() for part in self._parts])

    def products(self, precise: bool) -> Products:
        for part in self._parts:
            part.judge.pause = self.pause
        return _WeightedProducts(self, precise)

    def evaluate(self, coef: Array, offsets: Array, precise: bool = False) -> PrimalPoint:
        for part, weight in zip(self._parts, self.weights, strict=True):
            if weight and part.judge.evidence.psd != "construction":
                with np.errstate(all="ignore"):
                    part.judge._check_model(part.product(coef, precise))
        return super().evaluate(coef, offsets, precise)

    def compare(self, primal: PrimalPoint, dual: DualPoint) -> Verdict:
        """A q-norm's square need not be strongly convex, so the gap bounds no distance."""
        verdict = super().compare(primal, dual)
        return replace(verdict, certificate=replace(verdict.certificate, distance_bound=None))

    def _check_model(self, product: Product) -> None:
        """Each part has been asked."""

    def _sway(self, u: Array, norm: Any, square: Any) -> float:
        """A norm of the squares rises by at most that norm of their rises."""
        sways = np.array([part.judge._sway(u, norm, square) for part in self._parts])
        return norms.norm(sways, dual_exponent(self.whole.kernel.p))

    @property
    def _is_rounded(self) -> bool:
        return any(part.judge._is_rounded for part in self._parts)


class _WeightedProducts(Products):
    def __init__(self, judge: LearnedJudge, precise: bool) -> None:
        self.judge, self.precise, self.p = judge, precise, judge.whole.kernel.p
        self.used = [part for part, w in zip(judge._parts, judge.weights, strict=True) if w]
        self.weights = judge.weights[judge.weights != 0]
        each = (part.judge.products(precise).assumptions for part in judge._parts)
        self.assumptions = tuple(dict.fromkeys(text for own in each for text in own))

    def _weighted(self, squares: list[Ball]) -> Ball:
        """A square below zero, of a kernel that is PSD only within a tolerance, counts as zero."""
        total = Ball(0.0)
        for weight, square in zip(self.weights, squares, strict=True):
            total += Ball(max(square.value, 0.0), square.error) * weight
        return total

    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        assert not np.any(weights.error)
        products, w = (
            [part.product(weights.value, self.precise) for part in self.used],
            self.weights,
        )
        high, low, errors = np.transpose(
            [np.broadcast_arrays(p.values.high, p.values.low, p.error) for p in products], (1, 0, 2)
        )
        if self.precise:
            values, own = weighted_rows(
                Doubled(w), np.zeros(len(w)), lambda s: Doubled(high[s], low[s]), high.shape[1], 4
            )
        else:
            values, own = (
                Doubled(w @ high),
                (len(w) + 1) * U * (w @ (np.abs(high) + np.abs(low) / U)),
            )
        square = self._weighted([each.square for each in products]) * enclose_norm(w, w, w, self.p)
        found = make_product(weights, values, SAFE * (own + w @ errors), square)
        return found._replace(kernel_weights=self.judge.weights)

    def square(self, weights: Ball, known: Product) -> Ball:
        squares = [
            part.judge.products(self.precise).square(
                weights, part.product(weights.value, self.precise)
            )
            for part in (self.used if self.judge.is_fixed else self.judge._parts)
        ]
        if self.judge.is_fixed:
            return self._weighted(squares)
        ends = np.array([(each.lower, each.value, each.upper) for each in squares], float).T
        return enclose_norm(ends[0], ends[1], ends[2], dual_exponent(self.p))

    def diagonal_remainder(self) -> NoReturn:
        raise TypeError("Targets that come from the kernel would change with its weights.")
