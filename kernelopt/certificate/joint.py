"""The checker for several functions. Each kernel is checked, and multiplied by, on its own."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.certificate.judge import Judge
from kernelopt.certificate.products import Product, Products
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.joint import JointSource, grams_of
from kernelopt.gram.psd import Evidence
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.doubled import Doubled

_WEAKEST_FIRST = ("unchecked", "sampled", "checked", "construction", "unneeded")


def judge_of(
    form: Form, source: GramSource, gram: Gram, tol: float, evidence: Evidence | None = None
) -> Judge:
    """The judge of any form."""
    if isinstance(source, JointSource):
        return JointJudge(form, source, gram, tol, evidence)
    return Judge(form, source, gram, tol, evidence)


def weakest(found: Sequence[Evidence]) -> Evidence:
    """What is known of all these kernels."""
    psd = min((each.psd for each in found), key=_WEAKEST_FIRST.index)
    return Evidence(psd, tuple(dict.fromkeys(a for each in found for a in each.assumptions)))


class JointJudge(Judge):
    """Its products have a vector of squares, with an entry for each function."""

    def __init__(
        self, form: Form, source: JointSource, gram: Gram, tol: float, evidence: Evidence | None
    ) -> None:
        super().__init__(form, source, gram, tol)
        each = zip(form.by_function(), source.parts, grams_of(gram), strict=True)
        self._parts = [Judge(*arguments, tol, evidence) for arguments in each]
        self._spans = [span for _, span in form.costs]

    def check_kernel(self) -> Evidence:
        return weakest([part.check_kernel() for part in self._parts])

    def products(self, precise: bool) -> Products:
        for part in self._parts:
            part.pause = self.pause
        return _JointProducts([part.products(precise) for part in self._parts], self._spans)

    def _check_model(self, product: Product) -> None:
        for m, (part, span) in enumerate(zip(self._parts, self._spans, strict=True)):
            part._check_model(_part_of(product, m, span))

    def _sway(self, u: Array, norm: Any, square: Any) -> float:
        each = zip(self._parts, self._spans, *np.broadcast_arrays(norm, square), strict=True)
        return sum(part._sway(u[span], r, z2) for part, span, r, z2 in each)

    @property
    def _is_rounded(self) -> bool:
        return any(part._is_rounded for part in self._parts)


class _JointProducts(Products):
    def __init__(self, parts: list[Products], spans: list[slice]) -> None:
        self.each = [
            (m, part, span) for m, (part, span) in enumerate(zip(parts, spans, strict=True))
        ]
        self.assumptions = tuple(dict.fromkeys(a for part in parts for a in part.assumptions))

    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        products = [
            part.multiply(weights[span], earlier and _part_of(earlier, m, span))
            for m, part, span in self.each
        ]
        coef, high, low, error = np.hstack(
            [np.broadcast_arrays(p.coef, p.values.high, p.values.low, p.error) for p in products]
        )
        for array in (coef, high, error):
            array.flags.writeable = False
        values = Doubled(high, low if low.any() else 0.0)
        return Product(coef, values, error, _vector([each.square for each in products]))

    def square(self, weights: Ball, known: Product) -> Ball:
        return _vector([p.square(weights[s], _part_of(known, m, s)) for m, p, s in self.each])

    def diagonal_remainder(self) -> NoReturn:
        raise TypeError("Targets that come from the kernel belong to a single function.")


def _part_of(product: Product, index: int, span: slice) -> Product:
    high, low = product.values.high, product.values.low
    values = Doubled(high[span], low[span] if np.ndim(low) else low)
    return Product(product.coef[span], values, product.error[span], product.square[index])


def _vector(balls: list[Ball]) -> Ball:
    return Ball(*np.array([(ball.value, ball.error) for ball in balls], float).T)
