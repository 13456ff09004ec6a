"""The choice of how to multiply precisely by a kernel."""

import functools
import operator
from collections.abc import Callable

from kernelopt.certificate.features import FeatureProducts, has_precise_entries
from kernelopt.certificate.products import PreciseProducts, Product, Products, make_product
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.features import FeatureGram
from kernelopt.kernels.algebra import Sum
from kernelopt.kernels.base import traits
from kernelopt.numerics.ball import SAFE, Ball
from kernelopt.numerics.doubled import DOUBLED_U


def precise_products(source: GramSource, gram: Gram, pause: Callable[[], None]) -> Products:
    if isinstance(gram, FeatureGram):
        if not has_precise_entries(source):
            return FeatureProducts(source, gram, pause)
    elif (
        isinstance(source.fitted, Sum) and traits(source.fitted).psd and not source.accuracy.derived
    ):
        return _SumProducts(source, gram, pause)
    return PreciseProducts(source, gram, pause)


class _SumProducts(Products):
    """A sum part by part, so that one with no formula errs only relative to its own diagonal."""

    def __init__(self, source: GramSource, gram: Gram, pause: Callable[[], None]) -> None:
        self.source, self.sources = source, source.summands()
        self.parts = [precise_products(s, s.gram(gram.resources), pause) for s in self.sources]
        self.assumptions = tuple(dict.fromkeys(a for part in self.parts for a in part.assumptions))

    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        products = [part.multiply(weights) for part in self.parts]
        rounding = len(products) * DOUBLED_U
        error = sum(each.error + rounding * abs(each.values.high) for each in products)
        values = functools.reduce(operator.add, (each.values for each in products))
        square = functools.reduce(operator.add, (each.square for each in products))
        return make_product(weights, values, SAFE * error, square)  # type: ignore[arg-type]

    def square(self, weights: Ball, known: Product) -> Ball:
        return self.multiply(weights).square

    def diagonal_remainder(self) -> Ball:
        pairs = zip(self.parts, self.sources, strict=True)
        return sum(
            (p.diagonal_remainder() + s.diagonal for p, s in pairs), -Ball(self.source.diagonal)
        )
