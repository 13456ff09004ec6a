"""The one form to which every problem reduces.

    P(a, c) = sum_t w_t l_t(p_t) + g'c + h(a),        p = A K a + B c
    D(u)    = -sum_t w_t phi_t(u_t / w_t) - h*(A'u),    subject to B'u = g

The sums run over *terms*, which come in blocks with one loss each. A is a sparse map from the
function's values to the terms. The offsets c are free, with the columns B and the prices g. A
constraint is a term whose loss is zero or infinite. Several functions have their rows one after
another, so that K is block-diagonal, and h is a function of their norms. The terms of a bound on a
risk are left out of P; see `caps`.
"""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.form.blocks import Block, Stacked, spans
from kernelopt.form.caps import LEAST_MULTIPLIER, Cap
from kernelopt.form.limits import Limits
from kernelopt.form.maps import Columns, Selection, SparseMap, TermMap
from kernelopt.form.offsets import Offsets
from kernelopt.losses.bound import BoundLoss
from kernelopt.numerics.ball import SAFE, TINY, Ball, U
from kernelopt.numerics.doubled import dot, exact_sum
from kernelopt.penalties.bound import CoefficientCost, RadialCost
from kernelopt.penalties.separate import SeparateCosts


@dataclass(frozen=True)
class Candidate:
    """A point to be judged: a per row, c (less `Form.origin`), u per term, and mu per cap.

    Multipliers that are left out are 0.
    """

    coef: Array
    offsets: Array
    dual: Array
    multipliers: Array = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class Form:
    """A problem in the standard form.

    Attributes:
        weights: w, rounded. The exact weights are `counts` over `total`.
        origin: What was subtracted from the targets, and so from the intercept.
        assumptions: What a certificate must say about how the problem was reduced.
        is_general: Whether it is more than one loss on one function's values. Its map is then a
            `SparseMap`, and its penalties are on the norms.
        functions: Their names.
        limits: Its affine constraints, if it is general and has any. They are the last block.
        caps: Its bounds on risks.
        runaway: Free numbers that are left out of `offsets`, or that can follow those which are,
            as they lower the objective and change no term. No dual point is then feasible.
    """

    blocks: tuple[Block, ...]
    map: TermMap
    weights: Array
    counts: Array
    total: Fraction
    offsets: Offsets
    cost: RadialCost | SeparateCosts | CoefficientCost
    origin: float = 0.0
    assumptions: tuple[str, ...] = ()
    is_general: bool = False
    functions: tuple[str, ...] = ("f",)
    limits: Limits | None = None
    runaway: tuple[str, ...] = ()
    caps: tuple[Cap, ...] = ()

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.map.size

    @property
    def rows(self) -> Index:
        """Each term's index in the Gram matrix that solvers get; see `backends.terms`."""
        return self.map.indices

    @property
    def used_rows(self) -> Index:
        return self.map.used_rows

    @property
    def name(self) -> str:
        """Its losses, for messages."""
        return " with ".join(dict.fromkeys(repr(block.loss) for block in self.blocks))

    @cached_property
    def loss(self) -> BoundLoss:
        """The losses of all the terms."""
        return self.blocks[0].bound if len(self.blocks) == 1 else Stacked(self.blocks)

    @cached_property
    def spans(self) -> list[tuple[Block, slice]]:
        """Each block, and where its terms are among all."""
        return list(zip(self.blocks, spans(self.blocks), strict=True))

    @property
    def limit_span(self) -> slice:
        """Where the terms of `limits` are among all."""
        return self.spans[-1][1] if self.limits else slice(len(self.weights), len(self.weights))

    @property
    def costs(self) -> list[tuple[RadialCost, slice]]:
        """Each function's penalty on its norm, and its rows."""
        if isinstance(self.cost, SeparateCosts):
            return list(zip(self.cost.parts, self.cost.spans, strict=True))
        return [(self.cost, slice(0, self.size))] if isinstance(self.cost, RadialCost) else []

    @cached_property
    def owners(self) -> Index:
        """Each row's function."""
        return np.repeat(np.arange(len(self.costs)), [s.stop - s.start for _, s in self.costs])

    @property
    def matrix(self) -> Any:
        """A, for a form whose terms are not a selection."""
        assert isinstance(self.map, SparseMap)
        return self.map.matrix

    def by_function(self) -> list["Form"]:
        """For each function, the form with its rows and its penalty alone."""
        if not isinstance(self.cost, SeparateCosts):
            return [self]
        assert isinstance(self.map, SparseMap)
        return [replace(self, map=Columns(self.map, s), cost=c) for c, s in self.costs]

    @property
    def is_hard_margin(self) -> bool:
        """Whether scaling f up is all that meeting its constraints takes."""
        return self.has_constraints and not self.is_general

    @property
    def is_selection(self) -> bool:
        """Whether each term is the value at one row."""
        return isinstance(self.map, Selection)

    @cached_property
    def is_coupled(self) -> bool:
        """Whether it has a joint loss; see `coupling`."""
        return any(block.is_joint for block in self.blocks)

    @cached_property
    def has_constraints(self) -> bool:
        return any(block.is_constraint for block in self.blocks)

    @cached_property
    def has_losses(self) -> bool:
        """Without any, the optimum is the smallest f that meets the constraints."""
        return not all(block.is_constraint for block in self.blocks)

    def each_term(self, name: str) -> Array:
        """An attribute of the blocks, repeated for each of their terms."""
        values = [getattr(block, name) for block in self.blocks]
        return np.repeat(values, list(map(len, self.blocks)))

    @cached_property
    def shift(self) -> Array:
        """That of each term's block. `loss` has it already."""
        return np.hstack([np.zeros(len(b)) if b.shift is None else b.shift for b in self.blocks])

    def multipliers(self, given: Any) -> Array:
        """One for each cap, which is positive whatever was given."""
        given = np.nan_to_num(given, posinf=0) if len(given) else np.zeros(len(self.caps))
        return np.clip(given, LEAST_MULTIPLIER, 1 / LEAST_MULTIPLIER)

    def factors(self, multipliers: Array) -> Array:
        """For each term, its cap's multiplier, or 1 if it has no cap."""
        factors = np.ones(len(self.weights))
        for cap, multiplier in zip(self.caps, multipliers, strict=True):
            factors[cap.span] = multiplier
        return factors

    def priced(self, multipliers: Any) -> "Form":
        """The Lagrangian at these multipliers, without its constant: a form with no caps."""
        if not self.caps:
            return self
        factors = self.factors(self.multipliers(multipliers))
        return replace(self, weights=factors * self.weights, counts=factors * self.counts, caps=())

    @cached_property
    def in_objective(self) -> Array | slice:
        """The terms that have no cap."""
        return np.flatnonzero(self.factors(np.zeros(len(self.caps)))) if self.caps else slice(None)

    @cached_property
    def levels(self) -> list[Ball]:
        """Each cap's bound, as a height: less its terms' `loss.base`."""
        base = self.loss.base + np.zeros(len(self.weights))
        bounds = [(float(cap.bound), cap) for cap in self.caps]
        return [
            Ball(c, SAFE * float(abs(cap.bound - Fraction(c))) + TINY) - self.mean(base, cap.span)
            for c, cap in bounds
        ]

    @cached_property
    def constant(self) -> float:
        """What the loss and the penalty add to both objectives."""
        each = (self.weights * self.loss.constant)[self.in_objective]
        return float(np.sum(each)) + self.cost.constant

    @cached_property
    def inverse_total(self) -> Ball:
        inverse = self.total.denominator / self.total.numerator
        return Ball(np.float64(inverse), U * inverse)

    def mean(self, terms: Ball, among: slice | None = None) -> Ball:
        """sum_t w_t terms_t, with the exact weights: `among` some terms, or in the objective."""
        counts = self.counts
        if self.caps:
            chosen = self.in_objective if among is None else among
            counts, terms = counts[chosen], terms[chosen]
            if len(counts) == 0:
                return Ball(0.0)
        total = dot(counts, terms.value)
        return Ball(total.value, total.error + (counts * terms.error).sum()) * self.inverse_total

    def counted(self, v: Ball) -> Ball:
        """A'(w v) times `total`. Counts that are powers of two, as equal ones are, lose nothing."""
        terms, error = self.counts * v.value, self.counts * v.error
        if not self._has_binary_counts:
            error += U * np.abs(terms)
        error[(np.abs(terms) < TINY) & (v.value != 0)] += TINY
        return self.map.enclose_adjoint(Ball(terms, error))

    @cached_property
    def _has_binary_counts(self) -> bool:
        return bool((np.frexp(self.counts)[0] == 0.5).all())

    def shortfall(self, v: Array) -> list[Fraction]:
        """g - B'(w v), exactly, times `total`."""
        if not v.any():
            return [self.total * Fraction(g) for g in self.offsets.prices]
        pairs = zip(self.offsets.columns, self.offsets.prices, strict=True)
        return [self.total * Fraction(g) - exact_sum(self.counts, v, b) for b, g in pairs]

    @cached_property
    def neutral(self) -> Array | None:
        """A v that is exactly feasible and has A'(w v) = 0, if the blocks know of one.

        It is zero unless the offsets have prices. In nu-SVR the two terms of each row cancel, and
        together they pay for the tube.
        """
        v = self.each_term("neutral")
        inside = ((self.loss.low <= v) & (v <= self.loss.high)).all()
        # A rounded sum is zero only if the exact one is, provided that it has just two terms.
        in_pairs = self.is_selection and self.per_row(v != 0).max() <= 2
        rows = self.per_row
        unseen = not v.any() or (
            in_pairs and not (rows(v).any() or rows(self.counts * np.sign(v)).any())
        )
        return v if inside and unseen and not any(self.shortfall(v)) else None

    def per_row(self, terms: Array) -> Array:
        return self.map.adjoint(terms)

    def per_term(self, dual: Array) -> Array:
        """A u with A'u = `dual`, where each term is the value at one row.

        If a row has several, each takes what its range allows. Then they move towards the neutral
        point, as far as each has room, until the offsets' prices are met.
        """
        u = self.map.apply(dual)
        if len(u) == len(self.used_rows):
            return u
        room = np.maximum(self.weights - np.abs(u), 0)
        u = np.clip(u, self.weights * self.loss.low, self.weights * self.loss.high)
        move = np.sign(self.each_term("neutral")) * room
        effect = self.offsets.basis @ move
        share = -float(effect @ self.offsets.residual(u)) / (float(effect @ effect) or 1.0)
        return u + max(share, 0.0) * move

    def predictions(self, fitted: Array, offsets: Array) -> Array:
        return self.map.apply(fitted) + self.offsets.apply(offsets)

    def zero(self) -> Candidate:
        return Candidate(
            np.zeros(self.size), np.zeros(self.offsets.count), np.zeros(len(self.weights))
        )

    def published(self, offsets: Array) -> tuple[float, Array]:
        """The intercept and the other offsets, as users see them."""
        if not self.offsets.has_intercept:
            return 0.0, offsets.copy()
        return float(offsets[0] + self.origin), offsets[1:].copy()

    def internal(self, intercept: float, offsets: Array) -> Array:
        """The reverse of `published`."""
        if not self.offsets.has_intercept:
            return np.array(offsets, float)
        return np.append(intercept - self.origin, offsets)
