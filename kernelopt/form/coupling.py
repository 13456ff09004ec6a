"""What a joint loss adds to a form.

A joint loss may ignore some directions: Cox's a constant, and the multinomial one a constant in
each row. Every u in its conjugate's domain is orthogonal to those. So an offset, or a combination
of offsets, that moves its terms only along them is *hidden* from it: that part of B'u = g is met by
the other terms alone. The rest of it is met by moving the joint terms along the *seen* offsets.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import sparse
from kernelopt.form.maps import enclose_product
from kernelopt.form.offsets import Offset, Offsets
from kernelopt.form.standard import Form
from kernelopt.numerics.ball import Ball

#: Sums of products of whole numbers up to this are exact.
_SMALL = 1024


class CoupledOffsets(Offsets):
    """Their columns are sparse, as each of many classes has an intercept. So is their `basis`.

    Attributes:
        matrix: The columns, as the rows of a CSR matrix.
        seen: Those that move the joint losses independently.
        hidden: For each of the others, the combination that does not, on the separable terms.
    """

    def __init__(
        self,
        offsets: Sequence[Offset],
        matrix: Any,
        change: Array,
        seen: Index,
        hidden: Sequence[Offset],
    ) -> None:
        self.names, self.count = tuple(each.name for each in offsets), len(offsets)
        self.prices = np.array([each.price for each in offsets], float)
        self.least = np.array([each.least for each in offsets], float)
        self.has_intercept = "intercept" in self.names
        self.matrix, self.change, self.totals = matrix, change, change @ self.prices
        is_plain = (change == np.eye(self.count)).all()
        self.basis, self.group_count = matrix if is_plain else sparse.csr_array(change) @ matrix, 0
        self.seen, self.hidden = seen, list(hidden)

    @cached_property
    def columns(self) -> Array:  # type: ignore[override]
        return self.matrix.toarray()

    def apply(self, c: Array) -> Array:
        return c @ self.matrix

    def addends(self, c: Array) -> tuple[list[Array], list[float], Any]:
        """A term that has only an intercept takes no arithmetic, however large that is."""
        by_term = self.matrix.T.tocsr()
        total = enclose_product(by_term, Ball(c))
        is_copy = (np.diff(by_term.indptr) == 1) & (by_term @ np.ones(self.count) == 1)
        return [total.value], [1.0], np.where(is_copy, 0.0, total.error)

    def scaled(self, terms: Array, total: float, weights: Array) -> Offsets:
        """Only solvers get it, and they ask for nothing `hidden`."""
        free = list(map(Offset, self.names, self.prices, self.prices / total, self.least))
        return CoupledOffsets(
            free, self.matrix @ sparse.diags_array(terms), self.change, self.seen, ()
        )

    def residual(self, u: Array) -> Array:
        return self.basis @ u - self.totals


def separable_part(form: Form) -> tuple[Form | None, Array]:
    """The form of the other terms under the hidden offsets, if there are any; and a mask of them.

    It has no map.
    """
    assert isinstance(form.offsets, CoupledOffsets)
    own = ~form.each_term("is_joint")
    if not own.any():
        return None, own
    blocks, weights = tuple(b for b in form.blocks if not b.is_joint), form.weights[own]
    offsets = Offsets(form.offsets.hidden, weights)
    return replace(
        form, blocks=blocks, weights=weights, counts=form.counts[own], offsets=offsets
    ), own


def seen_columns(form: Form) -> tuple[Any, Array]:
    """Those of the seen offsets, as the rows of a CSR matrix, and their prices."""
    offsets = form.offsets
    assert isinstance(offsets, CoupledOffsets)
    whole = len(offsets.seen) == offsets.count
    return offsets.matrix if whole else offsets.matrix[offsets.seen], offsets.prices[offsets.seen]


def offsets_for_constant(form: Form) -> Array | None:
    """Offsets of no price that the losses cannot tell from adding 1 to the form's one function.

    With h = A 1, that says that h - B c is ignored, and g'c = 0. Every feasible u then has
    h'u = c'B'u = 0, so A'u adds up to zero. Least squares only suggests c: it is checked in whole
    numbers, so small that nothing rounds.
    """
    offsets, each = form.offsets, []
    assert isinstance(offsets, CoupledOffsets)
    move = form.map.apply(np.ones(form.size))
    for block, span in form.spans:
        terms = sparse.eye_array(len(block), len(move), k=span.start, format="csr")
        if block.is_joint:
            first, second = block.joint.differences()
            terms = terms[first] - sparse.diags_array(1.0 * (second >= 0)) @ terms[second]
        each.append(terms)
    differences = sparse.vstack(each)
    effects, wanted = differences @ offsets.basis.T, differences @ move
    shares = np.linalg.lstsq((effects.T @ effects).toarray(), effects.T @ wanted)[0]
    c = np.rint(shares @ offsets.change)
    used = np.flatnonzero(c)
    numbers = np.r_[c, offsets.matrix[used].data, () if form.is_selection else form.matrix.data]
    is_whole = ((np.rint(numbers) == numbers) & (np.abs(numbers) <= _SMALL)).all()
    is_alike = np.array_equal(differences @ offsets.apply(c), wanted)
    return c if is_whole and is_alike and not offsets.prices[used].any() else None


def far_centre(features: Array) -> Array:
    """The middle of each column that is within a factor of 2 of it, and so is shifted exactly."""
    low, high = features.min(axis=0), features.max(axis=0)
    middle = low / 2 + high / 2
    return np.where(np.abs(middle) > 1.001 * (high - low), middle, 0.0)


def pooled(form: Form, gaps: Array) -> Array:
    """Each term's share of the gap. Those of a joint loss have theirs only together."""
    for block, span in form.spans:
        if block.is_joint:
            weights = form.weights[span]
            gaps[span] = weights * block.joint.pooled(gaps[span]) / block.joint.pooled(weights)
    return gaps
