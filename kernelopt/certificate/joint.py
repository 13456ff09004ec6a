"""The checker for several functions. Each kernel is checked, and multiplied by, on its own."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.certificate.judge import Judge
from kernelopt.certificate.products import FastProducts, Product, Products
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.joint import JointSource, grams_of
from kernelopt.gram.psd import Evidence
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.doubled import Doubled

_WEAKEST_FIRST = ("unchecked", "sampled", "checked", "construction", "unneeded")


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
        found: dict[tuple[GramSource, bytes], Evidence] = {}
        for part in self._parts:  # a check on samples is not kept by its source
            key = part.source, part.form.used_rows.tobytes()
            part._evidence = part._evidence or found.get(key)
            found[key] = part.check_kernel()
        return weakest([part.evidence for part in self._parts])

    def products(self, precise: bool) -> Products:
        for part in self._parts:
            part.pause = self.pause
        kind = _SharedProducts if self.form.is_coupled else _JointProducts
        return kind([part.products(precise) for part in self._parts], self._spans)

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
        shared = {} if np.any(weights.error) else self._together(weights.value, earlier)
        products = [
            shared.get(m) or part.multiply(weights[span], earlier and _part_of(earlier, m, span))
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
        shared, squares = self._together(weights.value, None), []
        for m, part, span in self.each:
            if m in shared and isinstance(part, FastProducts):
                squares.append(part.square_about(weights[span], shared[m]))
            else:
                squares.append(part.square(weights[span], _part_of(known, m, span)))
        return _vector(squares)

    def _together(self, coef: Array, earlier: Product | None) -> dict[int, Product]:
        """The products of those functions that share a pass over the kernel."""
        return {}

    def diagonal_remainder(self) -> NoReturn:
        raise TypeError("Targets that come from the kernel belong to a single function.")


class _SharedProducts(_JointProducts):
    """Under a joint loss every row has a coefficient, and u is no multiple of them.

    So each product is a whole pass, which serves all the functions that have one kernel.
    """

    def _together(self, coef: Array, earlier: Product | None) -> dict[int, Product]:
        groups: dict[tuple[GramSource, Gram], list[tuple[int, FastProducts, Array]]] = {}
        for m, part, span in self.each:
            is_known = earlier is not None and np.array_equal(coef[span], earlier.coef[span])
            if type(part) is FastProducts and coef[span].any() and not is_known:
                groups.setdefault((part.source, part.gram), []).append((m, part, coef[span]))
        found = {}
        for (_, gram), members in groups.items():
            if len(members) > 1 and gram.shares_entries:
                values = gram.times_many(np.array([own for *_, own in members]))
                for (m, part, own), line in zip(members, values, strict=True):
                    found[m] = part.computed(own, line, gram.depth_of_many)
        return found


def _part_of(product: Product, index: int, span: slice) -> Product:
    high, low = product.values.high, product.values.low
    values = Doubled(high[span], low[span] if np.ndim(low) else low)
    return Product(product.coef[span], values, product.error[span], product.square[index])


def _vector(balls: list[Ball]) -> Ball:
    return Ball(*np.array([(ball.value, ball.error) for ball in balls], float).T)
