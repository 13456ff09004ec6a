"""The offsets of a form with joint losses, which may ignore some; see `form.coupling`.

A joint loss depends on its terms through some differences alone. So offsets are compared on those,
as `form.dependence` compares them on terms: first in all blocks, to hold the redundant ones at 0,
and then in the joint ones, to find which of the others are hidden.
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import sparse
from kernelopt.form import Form
from kernelopt.form.blocks import Block, spans
from kernelopt.form.coupling import CoupledOffsets
from kernelopt.form.dependence import Span, combination, independent
from kernelopt.form.maps import Selection
from kernelopt.form.offsets import Offset
from kernelopt.form.reduction import total_weight
from kernelopt.losses.joint import JointLoss
from kernelopt.modelling.points import first_equal
from kernelopt.numerics.doubled import normalised
from kernelopt.penalties.base import Penalty
from kernelopt.penalties.bound import CoefficientCost, weigh

#: Beyond this, as of a covariate that is nearly constant, solvers get another basis.
_CONDITION = 300.0


def thinned(offset: Offset) -> Offset:
    """With its column as a sparse row. Many classes' intercepts would not fit in memory else."""
    places = np.flatnonzero(column := np.asarray(offset.column))
    kind = np.int32 if len(column) < 2**31 else np.int64
    indices = places.astype(kind), np.array([0, len(places)], kind)
    row = sparse.csr_array((column[places], *indices), (1, len(column)))
    return offset._replace(column=row)


def _matrix(offsets: Iterable[Offset], size: int) -> Any:
    return sparse.vstack([sparse.csr_array((0, size)), *(each.column for each in offsets)], "csr")


class Table(NamedTuple):
    """The offsets' columns, with an entry for each distinct difference or separable term.

    Attributes:
        is_joint: Whether an entry is a difference.
        is_exact: Whether none of a column's differences is rounded.
    """

    offsets: Sequence[Offset]
    columns: Array
    is_joint: Array
    is_exact: Array

    @classmethod
    def of(cls, offsets: Sequence[Offset], blocks: Sequence[Block]) -> "Table":
        size = sum(map(len, blocks))
        by_term = _matrix(offsets, size).T.tocsr()
        by_term.resize((size + 1, len(offsets)))  # the last stands for a zero
        like = first_equal(by_term) if len(offsets) else np.zeros(size + 1, np.intp)
        pairs, is_joint = [], []
        for block, span in zip(blocks, spans(blocks), strict=True):
            first, second = np.arange(len(block)), np.full(len(block), -1)
            if block.is_joint:
                first, second = block.joint.differences()
            second = np.where(second < 0, size, span.start + second)
            pairs.append(np.unique(like[span.start + first] * (size + 1) + like[second]))
            is_joint.append(np.full(len(pairs[-1]), block.is_joint))
        first, second = (
            by_term[each].toarray().T for each in np.divmod(np.hstack(pairs), size + 1)
        )
        found = normalised(first, -second)
        return cls(offsets, found.high, np.hstack(is_joint), ~found.low.any(axis=1))

    def _independent(self, chosen: Sequence[int], entries: Array) -> Span:
        """An entry of 0 is added, so that there is one."""
        columns = np.pad(self.columns[:, entries], ((0, 0), (0, 1)))
        own = [self.offsets[j]._replace(column=columns[j]) for j in chosen]
        return independent(own, np.ones(columns.shape[1]))

    def _shares(self, j: int, others: Sequence[int], entries: Array) -> dict[int, Fraction]:
        columns = self.columns[:, entries]
        shares = combination(columns[list(others)], columns[j]) or {}
        return {others[i]: share for i, share in shares.items()}

    def span(self) -> Span:
        every, count = np.ones(len(self.is_joint), bool), len(self.offsets)
        found = self._independent(range(count), every)
        held = (j for j in range(count) if j not in found.kept)
        exact = (self.is_exact[[j, *self._shares(j, found.kept, every)]].all() for j in held)
        return found._replace(is_exact=found.is_exact and (bool(self.is_exact.all()) or all(exact)))

    def coupled(
        self, kept: Sequence[int], real: Sequence[Offset], blocks: Sequence[Block]
    ) -> CoupledOffsets:
        """For these offsets, which must be independent, with their `real` columns."""
        matrix = _matrix(real, sum(map(len, blocks)))
        seen = list(range(len(kept)))
        if not self.is_joint.all():
            seen = self._independent(kept, self.is_joint).kept
        separable = np.flatnonzero(np.repeat([not b.is_joint for b in blocks], [*map(len, blocks)]))
        hidden = []
        for place in (place for place in range(len(kept)) if place not in seen):
            shares = self._shares(kept[place], [kept[i] for i in seen], self.is_joint)
            places = [place, *map(list(kept).index, shares)]
            columns = np.c_[matrix[places][:, separable].toarray(), [real[i].price for i in places]]
            found = _exactly(columns, [Fraction(1), *(-share for share in shares.values())])
            if found is None or not self.is_exact[[kept[i] for i in places]].all():
                raise InputError(
                    f"To the joint loss, {real[place].name} is a combination of the other free "
                    "numbers, but only to rounding. Give it a Variable that is in no joint loss."
                )
            hidden.append(Offset(real[place].name, found[:-1], found[-1]))
        return CoupledOffsets(
            real, matrix, _change(self.columns[list(kept)]), np.array(seen, np.intp), hidden
        )


def _change(columns: Array) -> Array:
    """To a basis of entries up to about 1; orthogonal only if need be, as that fills it in."""
    if len(columns) == 0:
        return np.eye(0)
    change = np.diag(np.exp2(-np.rint(np.log2(np.abs(columns).max(axis=1)))))
    triangle = np.asarray(np.linalg.qr((change @ columns).T, mode="r"))
    if np.linalg.cond(triangle) > _CONDITION:
        change = np.linalg.solve(triangle.T, change)
        change /= np.abs(change @ columns).max(axis=1, keepdims=True)
    return change


def _exactly(columns: Array, shares: list[Fraction]) -> Array | None:
    """A whole multiple of shares @ columns, if floats can hold it."""
    if len(shares) == 1:
        return columns[0]
    distinct, places = np.unique(columns.T, axis=0, return_inverse=True)
    multiple = math.lcm(*(share.denominator for share in shares))
    sums = [multiple * sum(map(Fraction.__mul__, shares, map(Fraction, row))) for row in distinct]
    return np.array(sums, float)[places.ravel()] if all(float(x) == x for x in sums) else None


def reduce_joint(
    loss: JointLoss,
    penalty: Penalty,
    lam: float,
    y: Array,
    sample_weight: Array,
    fit_intercept: bool,
    covariates: Array | None,
) -> Form:
    """As `reduce`. An intercept that the loss ignores is left out."""
    cost, total = weigh(penalty, lam), total_weight(sample_weight)
    if isinstance(cost, CoefficientCost):
        raise InputError(
            f"{loss!r} needs a penalty on the norm, but {penalty!r} is on the coefficients. "
            "Use penalties.SquaredNorm() or penalties.Norm()."
        )
    exponent, weights = math.frexp(total)[1], sample_weight / float(total)
    rows: Index = np.flatnonzero(weights)
    blocks = (Block.of_joint(loss, y[rows], sample_weight[rows], None),)
    free = [Offset("intercept", np.ones(len(rows)))] if fit_intercept else []
    if covariates is not None:
        free += [Offset(f"covariate {j}", column) for j, column in enumerate(covariates[rows].T)]
    free = list(map(thinned, free))
    kept = (table := Table.of(free, blocks)).span().kept
    if lost := [each.name for j, each in enumerate(free) if j not in kept and j >= fit_intercept]:
        raise InputError(
            f"Under {loss!r}, {lost[0]} is constant or a combination of the earlier free terms, so "
            "its weight is not determined. Drop that column; of a full set of indicators, drop one."
        )
    return Form(
        blocks, Selection(rows, len(sample_weight)), weights[rows],
        np.ldexp(sample_weight[rows], -exponent), total / Fraction(2) ** exponent,
        table.coupled(kept, [free[j] for j in kept], blocks), cost,
    )  # fmt: skip
