"""K @ a and a'Ka with bounds on their errors, for a kernel that is known by its entries.

Each row has a *length* l, such that |K_ij| <= l_i l_j. For a PSD kernel it is sqrt(K_ii).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import KerneloptError
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.blocks import BlockGram
from kernelopt.kernels.base import Kernel, checked_block, hints, known_terms, traits
from kernelopt.kernels.derivatives import plain_kernel
from kernelopt.kernels.hints import paired_rows
from kernelopt.kernels.majorants import LEAST_LENGTH
from kernelopt.kernels.precise import precise_block, precise_diagonal
from kernelopt.numerics.ball import SAFE, TINY, Ball, U
from kernelopt.numerics.doubled import DOUBLED_U, Doubled, dot, weighted_rows

#: The side of the blocks in a precise pass, and the rows of a product that are checked by `block`.
SIDE, _CHECKED_ROWS = 192, 3
#: A product may follow from an earlier one while its error is within this factor of a new one's.
_REUSE = 3.0
#: u'Ku follows from a'Ka if the part of u that is not along a can add at most this share of it.
_ALONG = 1e-13
#: Or this share of `tol`, where a new product would be a slow pass of `block`; or would be
#: the rule, as models are `moved` off their dual point to meet constraints.
_ALONG_OF_TOL = 0.01


class Product(NamedTuple):
    """`values` is K @ `coef` to within `error`, and `square` holds coef' K coef.

    For a `Learned` kernel, K is that of the `kernel_weights`.
    """

    coef: Array
    values: Doubled
    error: Array
    square: Ball
    kernel_weights: Array | None = None


def make_product(weights: Ball, values: Doubled, error: Array, square: Ball) -> Product:
    """Solvers may read a product, so it has its own copy of the weights, and cannot be changed."""
    coef = np.array(weights.value, float)
    if not (coef.any() or np.any(weights.error)):  # nothing has underflowed, which a root magnifies
        square = Ball(0.0)
    for array in (coef, values.high, error):
        array.flags.writeable = False
    return Product(coef, values, error, square)


def inner(x: Array, y: Doubled, error: Array) -> Ball:
    """x'y for any y within `error` of this."""
    total = dot(x, y.high) if np.ndim(y.low) == 0 else dot(np.r_[x, x], np.r_[y.high, y.low])
    return Ball(total.value, total.error + SAFE * (np.abs(x) @ error))


def require_agreement(kernel: Kernel, found: Array, expected: Array, allowed: Array) -> None:
    """Compiled code is believed only while it agrees with the kernel's own definition.

    A product that underflows errs by 2^-1075 at most, so TINY covers 2^53 of them.
    """
    if (wrong := np.abs(found - expected) > allowed + TINY).any():
        raise KerneloptError(
            f"The compiled form of {kernel!r} gives {found[wrong][0]:.12g} where its `block` "
            f"gives {expected[wrong][0]:.12g}, so nothing can be certified. Delete numba's cached "
            "code, in kernelopt's __pycache__ folders; if this remains, it is a fault in kernelopt."
        )


def sample(rows: Index) -> Index:
    return rows[np.linspace(0, len(rows) - 1, _CHECKED_ROWS).astype(np.intp)]


class Products(ABC):
    """Multiplies by K. Results hold for any weights in the ball that is given."""

    assumptions: tuple[str, ...] = ()

    @abstractmethod
    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        """K @ weights. It may be derived from an `earlier` product with exact weights."""

    def multiply_transposed(self, weights: Ball) -> Product:
        """K' @ weights. A kernel that is not PSD by construction is symmetric only to rounding."""
        return self.multiply(weights)

    @abstractmethod
    def square(self, weights: Ball, known: Product) -> Ball:
        """weights' K weights. It may be derived from a `known` product."""

    @abstractmethod
    def diagonal_remainder(self) -> Ball:
        """The exact k(x, x), less the source's `diagonal`."""


def remainder(source: GramSource, precise: Doubled, roundings: float) -> Ball:
    rest = precise - source.diagonal
    return rest.ball(SAFE * roundings * DOUBLED_U * precise.high)


class FastProducts(Products):
    """Multiplies in float64 by the Gram's own fast code, with a bound that is known beforehand.

    An entry errs by at most c U l_i l_j: the kernel's `accuracy` and the Gram's `roundings` make
    up c. Summing adds one U for each step of the Gram's `depth`. So entry i of K a errs by at most
    l_i times the *spread* U sum_j c_j |a_j| l_j.
    """

    def __init__(
        self, source: GramSource, gram: Gram, tol: float = 0.0, *, moved: bool = False
    ) -> None:
        self.source, self.gram = source, gram
        slow = moved or isinstance(gram, BlockGram)
        self._along = max(_ALONG, _ALONG_OF_TOL * tol) if slow else _ALONG
        known = traits(source.fitted).psd
        # Any other kernel is defined by its computed values, but for their last digits.
        self.roundings = source.accuracy.roundings if known else 4.0
        if known and not source.accuracy.derived:
            self.assumptions = (
                f"the kernel's computed values are within {self.roundings * U:.0e} of an exactly "
                "PSD one's, relative to its diagonal",
            )
        self._diagonal = gram.diagonal if known or gram.stored else source.diagonal_of_blocks
        # A computed diagonal d has K_ii <= d / (1 - c U), unless c U is near 1 and all is lost.
        error = (self.roundings + np.max(gram.roundings, initial=0)) * U
        self.lengths = np.sqrt(np.abs(self._diagonal) / max(1 - error, 0.0)) + LEAST_LENGTH

    def diagonal_remainder(self) -> Ball:
        error = SAFE * U * (self.roundings + self.gram.roundings) * self.lengths**2
        return Ball(self._diagonal, error) - self.source.diagonal

    def computed(self, coef: Array, values: Array, depth: int) -> Product:
        """From K @ coef as the Gram's entries gave it in a sum of this depth."""
        spread = self._spread(coef, depth)
        self.check(coef, values, spread)
        return self._product(Ball(coef), values, spread)

    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        coef = weights.value
        spread = self._spread(coef) + np.sum(weights.error * self.lengths)
        values = None
        if earlier is not None and (followed := self._follow(coef, earlier, spread)):
            values, spread = followed
        elif coef.any():
            values = self.gram.times(coef)
            self.check(coef, values, spread)
        return self._product(weights, np.zeros(len(coef)) if values is None else values, spread)

    def _product(self, weights: Ball, values: Array, spread: float) -> Product:
        fitted = Doubled(values)
        error = SAFE * spread * self.lengths
        return make_product(weights, fitted, error, self._square(weights, fitted, error))

    def _square(self, weights: Ball, fitted: Doubled, error: Array) -> Ball:
        """With u within d of the weights, u'(K u) errs by d'|K u| more than weights'(K u)."""
        square = inner(weights.value, fitted, error)
        if not np.any(weights.error):
            return square
        return square + Ball(0.0, np.sum(weights.error * (SAFE * np.abs(fitted.high) + error)))

    def _spread(self, coef: Array, depth: int = 0) -> float:
        sizes, depth = (
            np.abs(coef) * self.lengths,
            min(depth or self.gram.depth, int(np.count_nonzero(coef))),
        )
        return U * float(np.sum((self.gram.roundings + (self.roundings + depth + 1)) * sizes))

    def _follow(self, coef: Array, earlier: Product, fresh: float) -> tuple[Array, float] | None:
        """K a = t K b + K (a - t b), which is cheaper if few entries of a - t b are not zero.

        As lam changes, the coefficients at a bound all change by one factor t. Entries of a - t b
        below 4 U |a| are dropped. That, and rounding t b, the difference, t K b and the sum, errs
        by at most 8 U l_i l'(|a| + t |b|).
        """
        before = earlier.coef
        if not (before.any() and coef.any()):
            return None
        factor, rest = 1.0, coef - before
        if (ratio := float(np.abs(coef).max() / np.abs(before).max())) != 1:
            scaled = coef - ratio * before
            scaled[np.abs(scaled) <= 4 * U * np.abs(coef)] = 0
            if np.count_nonzero(scaled) < np.count_nonzero(rest):
                factor, rest = ratio, scaled
        spread = factor * float(np.max(earlier.error / self.lengths)) + self._spread(rest)
        spread += 8 * U * float((np.abs(coef) + factor * np.abs(before)) @ self.lengths)
        if not (np.count_nonzero(rest) < np.count_nonzero(coef) and spread <= _REUSE * fresh):
            return None
        return factor * earlier.values.high + (self.gram.times(rest) if rest.any() else 0), spread

    def check(self, coef: Array, values: Array, spread: float) -> None:
        """Compares K @ coef with the kernel's own `block`, on a few rows of the support."""
        kernel, encoded = self.source.fitted, self.source.encoded
        if not known_terms(plain_kernel(kernel)):  # the Gram has called `block` itself
            return
        paired = paired_rows(known_terms(kernel), encoded) or [encoded]
        width = sum(rows.shape[1] for rows in paired)
        support, step = np.flatnonzero(coef), max(SIDE, 2**20 // width)
        rows, expected = sample(support), np.zeros(_CHECKED_ROWS)
        for start in range(0, len(support), step):
            columns = support[start : start + step]
            expected += checked_block(kernel, encoded[rows], encoded[columns]) @ coef[columns]
        allowed = 2 * spread + len(support) * U * (np.abs(coef) @ self.lengths)
        require_agreement(kernel, values[rows], expected, allowed * self.lengths[rows])

    def square(self, weights: Ball, known: Product) -> Ball:
        """u'Ku. At an optimum u = s a + r, for the `known` coefficients a and a tiny r.

        Then u'Ku = s^2 a'Ka + 2 s r'Ka + r'Kr, where r'Kr <= (l'|r|)^2 needs no new product.
        """
        if known.square.value > 0:
            share = (weights.value @ known.coef) / (known.coef @ known.coef)
            rest = weights - Ball(known.coef) * share
            spill = SAFE * ((np.abs(rest.value) + rest.error) @ self.lengths) ** 2
            if spill <= self._along * share * share * known.square.value:
                mixed = self._square(rest, known.values, known.error)
                return (known.square * share + mixed * 2.0) * share + Ball(spill / 2, spill / 2)
        return self.square_about(weights, self.multiply(Ball(weights.value)))

    def square_about(self, weights: Ball, middle: Product) -> Ball:
        """Likewise for u = m + d about the ball's middle m: 2 d'Km is small where K m cancels."""
        mixed = np.sum(weights.error * (np.abs(middle.values.high) + middle.error))
        spill = np.sum(weights.error * self.lengths) ** 2
        return middle.square + Ball(0.0, SAFE * (2 * mixed + spill))


class PreciseProducts(FastProducts):
    """Multiplies by compensated sums; with entries in double-double, if the kernel has a formula.

    The sums' errors are measured on |K| |a| as they are made, so they need no lengths. That makes
    this the method for an indefinite kernel too, whose entries are exact by definition.
    """

    def __init__(self, source: GramSource, gram: Gram, pause: Callable[[], None]) -> None:
        super().__init__(source, gram)
        self.pause, known = pause, traits(source.fitted)
        self.has_formula = known.psd and source.accuracy.derived
        unit = DOUBLED_U if self.has_formula else U
        self.entry_error = self.roundings * unit if known.psd else 0.0
        self._is_stored = gram.stored and not known_terms(plain_kernel(source.fitted))

    def diagonal_remainder(self) -> Ball:
        source = self.source
        if self.has_formula:
            return remainder(source, precise_diagonal(source.fitted, source.rows), self.roundings)
        return Ball(self._diagonal, self.entry_error * self.lengths**2) - source.diagonal

    def _block(self, rows: Index, columns: Index) -> Any:
        source = self.source
        self.pause()
        if self.has_formula:
            return precise_block(source.fitted, source.rows[rows], source.rows[columns])
        if self._is_stored:
            return self.gram.strip(rows).block(columns).T
        return checked_block(source.fitted, source.encoded[rows], source.encoded[columns])

    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        if self.has_formula:  # it is exactly symmetric
            return self.multiply_transposed(weights)
        return self._sum_rows(
            weights, lambda rows, columns: np.transpose(self._block(columns, rows))
        )

    def multiply_transposed(self, weights: Ball) -> Product:
        return self._sum_rows(weights, self._block)

    def _sum_rows(self, weights: Ball, block: Callable[[Index, Index], Any]) -> Product:
        support = np.flatnonzero(np.abs(weights.value) + weights.error)
        used = weights[support]
        values, error = blockwise(
            Doubled(used.value), used.error, self.gram.size, self.gram,
            lambda part, span: block(support[span], np.arange(part.start, part.stop)),
            threaded=hints(self.source.fitted).threadsafe,
        )  # fmt: skip
        if self.entry_error:
            sizes = (np.abs(used.value) + used.error) @ self.lengths[support]
            error += self.entry_error * sizes * self.lengths
        return make_product(weights, values, SAFE * error, self._square(weights, values, error))


def blockwise(
    weights: Doubled,
    slack: Array,
    width: int,
    gram: Gram,
    block: Callable[[slice, slice], Doubled | Array],
    *,
    threaded: bool,
    step: int = SIDE,
) -> tuple[Doubled, Array]:
    """`weighted_rows` on the Gram's threads, where `block(part, span)` is M[span, part]."""

    def sums(part: slice) -> tuple[Array, Array, Array]:
        with np.errstate(all="ignore"):
            total, error = weighted_rows(
                weights, slack, lambda span: block(part, span), part.stop - part.start, step
            )
        return total.high, total.low, error

    parts = gram.resources.split(width, 0, most=SIDE)
    high, low, error = np.hstack(gram.resources.map(sums, parts, threaded=threaded))
    return Doubled(high, low), error
