"""K @ a and a'Ka with bounds on their errors, for a kernel with finite features.

Here K = F F' and F = R G, for a tall table R and a basis G that is a small matrix or a number. The
steps are s = R'a, w = G's, a'Ka = |w|^2, r = G w and K a = R r. Those by G cancel heavily and
cost little, so they are always in double-double.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, is_sparse
from kernelopt.certificate.products import (
    SIDE,
    Product,
    Products,
    blockwise,
    inner,
    make_product,
    remainder,
    require_agreement,
    sample,
)
from kernelopt.form.coupling import far_centre
from kernelopt.gram import GramSource
from kernelopt.gram.features import FeatureGram
from kernelopt.kernels.accuracy import accuracy
from kernelopt.kernels.approximate import Approximated
from kernelopt.kernels.base import checked_block, hints, known_profile, traits
from kernelopt.kernels.derivatives import Differentiated, plain_kernel
from kernelopt.kernels.fourier import Wave
from kernelopt.kernels.precise import precise_block, precise_diagonal
from kernelopt.kernels.vector import Linear
from kernelopt.kernels.waves import WaveDerivatives
from kernelopt.numerics.ball import SAFE, Ball, U
from kernelopt.numerics.doubled import DOUBLED_U, Doubled, dot, weighted_rows

#: Entries of a basis that are copied at once.
_ENTRIES = 1 << 20
#: Multiply-adds that a precise pass over the entries of a kernel with features may take.
_ENTRY_WORK = 1e8


def has_precise_entries(source: GramSource) -> bool:
    """Whether stored features are rounded, but the kernel's formula is cheap enough to use."""
    if not traits(source.fitted).explicit or source.accuracy.exact_features:
        return False
    work = source.rows.shape[0] ** 2 * source.encoded.shape[1]
    return source.accuracy.derived and work <= _ENTRY_WORK


class FeatureProducts(Products):
    """With `pause`, which it calls now and then, the steps by R are in double-double too.

    Attributes:
        roundings: How far an entry of R can be from the exact one, in units of U times its bound.
        has_formula: Whether R is a kernel against anchors that `kernels.precise` has.
        is_balanced: If given, it tells whether the exact weights of every `square` add up to zero.
    """

    def __init__(
        self, source: GramSource, gram: FeatureGram, pause: Callable[[], None] | None = None
    ) -> None:
        self.source, self.gram, self.pause = source, gram, pause
        self.table, self.basis = gram.space.table, gram.space.basis
        self.is_balanced: Callable[[], bool] | None = None
        self.mapping = mapping = traits(source.fitted).feature_map
        self.roundings, self.has_formula, rows = 0.0, False, source.encoded
        if mapping is None:
            if has_precise_entries(source):
                self.roundings = source.accuracy.roundings
            exact = source.accuracy.exact_features or has_precise_entries(source)
        else:
            fitted, unchanged = plain_kernel(source.fitted), rows is source.rows
            if isinstance(mapping.kernel, WaveDerivatives):
                self.roundings = mapping.kernel.roundings(rows, mapping.anchors)
                self.has_formula, points = True, source.rows[:1, :-2]
                unchanged = fitted.encode(points) is points
            elif isinstance(mapping.kernel, Differentiated) and unchanged:
                both = accuracy(mapping.kernel, np.vstack([rows, mapping.anchors]))
                self.roundings, self.has_formula = both.roundings, both.derived
            elif isinstance(mapping.kernel, Wave):
                self.roundings = (rows.shape[1] + 4) * mapping.largest_phase(rows) + 8
                self.has_formula = True
            elif unchanged and traits(mapping.kernel).psd:
                sides = [accuracy(mapping.kernel, side) for side in (rows, mapping.anchors)]
                self.has_formula = sides[0].derived
                self.roundings = max(side.roundings for side in sides)
            elif known_profile(mapping.kernel):  # `block` errs no more than the compiled form
                self.roundings = float(np.max(self.table.roundings))
            exact = self.has_formula and isinstance(fitted, Approximated) and unchanged
        if not exact:
            self.assumptions = ("the kernel's features are as float64 computes them",)

    def diagonal_remainder(self) -> Ball:
        source, table, zeros = self.source, self.table, np.zeros(self.table.size)
        if self.mapping is None and self.pause is not None:
            return remainder(source, precise_diagonal(Linear(), source.encoded), table.width)
        share = SAFE * U * (2 * self.roundings + np.max(table.roundings) + 2)
        if self.mapping is None:
            return Ball(zeros, share * source.diagonal)
        # k(x, x) = |F_i|^2, and each entry of F_i errs by a share of that of |R_i| |G|.
        reach = np.linalg.norm(np.dot(table.anchor_lengths, np.abs(self.basis))) * table.lengths
        moved = (share + 2 * U * table.width) * reach
        return Ball(zeros, moved * (2 * np.sqrt(source.diagonal) + moved))

    def _block(self, rows: Index, columns: slice) -> Doubled | Rows:
        """R[rows, columns]. Stored features are always taken in all their columns."""
        if self.pause is not None:
            self.pause()
        if self.mapping is None:
            return self.table.take(rows)
        evaluate = precise_block if self.has_formula else checked_block
        return evaluate(
            self.mapping.kernel, self.source.encoded[rows], self.mapping.anchors[columns]
        )

    def _gather(self, weights: Ball) -> tuple[Doubled, Array]:
        """s = R'a. A model on its landmarks has few rows, and its s needs every digit."""
        support, table = np.flatnonzero(np.abs(weights.value) + weights.error), self.table
        used = weights[support]
        few = np.ndim(self.basis) == 2 and len(support) <= table.width
        if self.mapping is None or not (few or self.pause):
            slack = used.error + self.roundings * U * np.abs(used.value)
            high, low, error = table.careful_gather(used.value, support, slack)
            return Doubled(high, low), error
        total, error = blockwise(
            Doubled(used.value), used.error, table.width, self.gram,
            lambda part, span: self._block(support[span], part),
            threaded=hints(self.source.fitted).threadsafe,
        )  # fmt: skip
        sizes = (np.abs(used.value) + used.error) @ table.lengths[support]
        return total, error + self.roundings * DOUBLED_U * sizes * table.anchor_lengths

    def _change(self, vector: Doubled, basis: Array | float) -> tuple[Doubled, Array]:
        """vector @ basis, and the error of that step alone."""
        if not isinstance(basis, np.ndarray):
            changed = vector if basis == 1 else vector * basis
            return changed, DOUBLED_U * np.abs(changed.high)
        exact, step = np.zeros(len(basis)), _ENTRIES // basis.shape[1] + 1
        return weighted_rows(vector, exact, basis.__getitem__, basis.shape[1], step)

    @cached_property
    def _centre(self) -> Array:
        """What may be taken from each column of R in a `square`."""
        features = self.gram.features
        is_plain = self.mapping is None and not self.roundings and isinstance(features, np.ndarray)
        centre = far_centre(features) if is_plain and self.is_balanced else np.zeros(0)  # type: ignore[arg-type]
        return centre if centre.any() and self.is_balanced and self.is_balanced() else np.zeros(0)

    def _gather_centred(self, weights: Ball) -> tuple[Doubled, Array]:
        """If the exact u adds up to zero, R'u = (R - 1 m')'u for any m.

        The weights' errors then count by each column's range, and not by its distance from zero.
        """
        s, error = self._gather(weights)
        high, low = s.high.copy(), s.low + np.zeros(len(error))
        for j in np.flatnonzero(self._centre):
            column = self.gram.features[:, j] - self._centre[j]  # type: ignore[index]
            own = dot(weights.value, column)
            high[j], low[j] = own.value, 0.0
            error[j] = SAFE * (own.error + np.sum(np.abs(column) * weights.error))
        return Doubled(high, low), error

    def _weights(self, s: Doubled, s_error: Array) -> tuple[Doubled, Array, Ball]:
        """r, its error and |w|^2.

        An error e in s moves w by G'e, and so |w|^2 by 2 r'e + |G'e|^2. That is far less than
        2 |w|'|G|'|e| if G is ill-conditioned.
        """
        w, own = self._change(s, self.basis)
        r, r_error = self._change(
            w, np.transpose(self.basis) if np.ndim(self.basis) else self.basis
        )
        w_error = own + np.dot(s_error, np.abs(self.basis))
        first = (np.abs(r.high) + r_error) @ s_error + np.abs(w.high) @ own
        square = inner(w.high, Doubled(w.high, 2 * w.low), U * np.abs(w.low))
        square = Ball(square.value, square.error + SAFE * (2 * first + w_error @ w_error))
        return r, r_error + np.dot(np.abs(self.basis), w_error), square

    def square(self, weights: Ball, known: Product) -> Ball:
        return self._weights(*self._gather_centred(weights))[2]

    def multiply(self, weights: Ball, earlier: Product | None = None) -> Product:
        r, r_error, square = self._weights(*self._gather(weights))
        table, sizes = self.table, np.abs(r.high)
        if not (sizes.any() or r_error.any()):
            return make_product(
                weights, Doubled(np.zeros(table.size)), np.zeros(table.size), square
            )
        if self.pause is None:
            values = Doubled(table.apply(r.high, np.arange(table.size)))
            error = table.magnitude(U * (self.roundings + table.roundings + 1) * sizes + r_error)
            self._check(r.high, values.high, error)
        else:
            values, error = self._apply_precisely(r)
            error += table.magnitude(self.roundings * DOUBLED_U * sizes + r_error)
        return make_product(weights, values, SAFE * error, square)

    def _apply_precisely(self, r: Doubled) -> tuple[Doubled, Array]:
        def transposed(part: slice, span: slice) -> Doubled | Rows:
            block = self._block(np.arange(part.start, part.stop), span)
            if isinstance(block, Doubled):
                return block.map(np.transpose)
            return block.T.tocsr() if is_sparse(block) else block.T

        table, threaded = self.table, hints(self.source.fitted).threadsafe
        exact, step = np.zeros(table.width), SIDE if self.mapping else table.width
        return blockwise(r, exact, table.size, self.gram, transposed, threaded=threaded, step=step)

    def _check(self, coef: Array, values: Array, error: Array) -> None:
        if self.mapping is not None and known_profile(self.mapping.kernel) is not None:
            rows, mapping = sample(np.arange(len(values))), self.mapping
            block = checked_block(mapping.kernel, self.source.encoded[rows], mapping.anchors)
            allowed = (2 + len(coef)) * error[rows]
            require_agreement(mapping.kernel, values[rows], block @ coef, allowed)
