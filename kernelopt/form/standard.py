"""The one form to which every problem reduces, for the backends and the certificate.

    P(a, c) = sum_t w_t l_t(f[row_t] + (c @ columns)_t) + prices @ c + h(a),    f = K a
    D(u)    = -sum_t w_t phi_t(u_t / w_t) - h*(u),    subject to columns @ u = prices

The sums run over *terms*. A row has one term, none if its weight is zero, and two in nu-SVR.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.form.offsets import Offsets
from kernelopt.losses.base import Loss
from kernelopt.losses.binding import bind, depends_on_residual, require_best_intercept
from kernelopt.losses.bound import BoundLoss
from kernelopt.losses.offset_models import EnclosingBall, NuHinge, OffsetModel, OneSided
from kernelopt.numerics.ball import TINY, Ball, U
from kernelopt.numerics.doubled import dot, exact_sum
from kernelopt.penalties.base import Penalty
from kernelopt.penalties.bound import CoefficientCost, RadialCost, weigh

#: Targets are centred when they lie this many times further from zero than from each other.
_FAR_FROM_ZERO = 16


@dataclass(frozen=True)
class Candidate:
    """A point to be judged: a per row, c (less `Form.origin`), and u per term."""

    coef: Array
    offsets: Array
    dual: Array


@dataclass(frozen=True, eq=False)
class Form:
    """A problem in the standard form.

    Attributes:
        size: The number of rows.
        rows: The row of each term.
        source: The loss whose `expression` describes the terms, for the `targets`.
        counts: The exact weights are these over the exact sum of `divisors`; `weights` are rounded.
        on_diagonal: Whether each target stands for k(x, x) / 2 at its row, which it only rounds.
        origin: What was subtracted from the targets, and so from the intercept.
    """

    size: int
    rows: Index
    weights: Array
    loss: BoundLoss
    source: Loss
    targets: Array
    offsets: Offsets
    cost: RadialCost | CoefficientCost
    origin: float
    counts: Array
    divisors: Array
    on_diagonal: bool

    @cached_property
    def total(self) -> Fraction:
        return exact_sum(self.divisors)

    @cached_property
    def inverse_total(self) -> Ball:
        inverse = float(1 / self.total)
        return Ball(np.float64(inverse), U * inverse)

    def mean(self, terms: Ball) -> Ball:
        """sum_t w_t terms_t, with the exact weights."""
        total = dot(self.counts, np.broadcast_to(terms.value, len(self.counts)))
        spread = Ball(0.0, np.sum(self.counts * terms.error))
        return (total + spread) * self.inverse_total

    def counted(self, v: Ball) -> Ball:
        """The dual point w v for each row, times `total`. A power of two multiplies exactly."""
        terms = self.counts * v.value
        roundings = 2 * (len(self.rows) > len(self.used_rows)) + (not self._has_binary_counts)
        error = self.counts * v.error + roundings * U * np.abs(terms)
        error[(np.abs(terms) < TINY) & (v.value != 0)] += TINY
        return Ball(self.per_row(terms), self.per_row(error))

    @cached_property
    def _has_binary_counts(self) -> bool:
        return bool((np.frexp(self.counts)[0] == 0.5).all())

    @cached_property
    def neutral(self) -> Array | None:
        """A v that is exactly feasible and that the kernel cannot see, if one is known.

        In nu-SVR the two terms of each row cancel, and together they pay for the tube.
        """
        prices, v = self.offsets.prices, np.zeros(len(self.rows))
        if len(self.rows) > len(self.used_rows):
            v = prices @ self.offsets.columns / 2
        elif prices.any():
            return None
        return v if ((self.loss.low <= v) & (v <= self.loss.high)).all() else None

    @cached_property
    def used_rows(self) -> Index:
        """The rows that have weight. The others are as good as deleted."""
        return np.flatnonzero(np.bincount(self.rows, minlength=self.size))

    @cached_property
    def constant(self) -> float:
        """What the loss and the penalty add to both objectives."""
        return float(np.sum(self.weights * self.loss.constant)) + self.cost.constant

    def per_row(self, terms: Array) -> Array:
        return np.bincount(self.rows, terms, self.size)

    def per_term(self, dual: Array) -> Array:
        """A dual point given by rows, shared out among each row's terms."""
        if len(self.rows) == len(self.used_rows):
            return dual[self.rows]
        # Each wall of the tube takes its own sign, and both take equal shares of any slack.
        walls = self.offsets.columns[int(self.offsets.has_intercept)]
        terms = walls * np.maximum(walls * dual[self.rows], 0)
        room = np.maximum(self.weights - np.abs(dual[self.rows]), 0)
        slack = self.offsets.prices[int(self.offsets.has_intercept)] - walls @ terms
        return terms + walls * room * (max(slack, 0) / (room.sum() or 1))

    def predictions(self, fitted: Array, offsets: Array) -> Array:
        return fitted[self.rows] + offsets @ self.offsets.columns

    def zero(self) -> Candidate:
        return Candidate(
            np.zeros(self.size), np.zeros(self.offsets.count), np.zeros(len(self.rows))
        )

    def published(self, offsets: Array) -> tuple[float, Array]:
        """The intercept and the other offsets, as users see them."""
        if not self.offsets.has_intercept:
            return 0.0, offsets.copy()
        return float(offsets[0] + self.origin), offsets[1:].copy()

    def internal(self, intercept: float, offsets: Array) -> Array:
        return np.append([intercept - self.origin] * self.offsets.has_intercept, offsets)


def reduce(
    loss: Loss,
    penalty: Penalty,
    lam: float,
    y: Array,
    sample_weight: Array,
    fit_intercept: bool,
    covariates: Array | None,
    diagonal: Callable[[], Array],
) -> Form:
    """The standard form, from validated parts, encoded targets and weights."""
    total = total_weight(sample_weight)
    size, rows = len(sample_weight), np.flatnonzero(sample_weight / total)
    y, weights, origin = y[rows], sample_weight[rows] / total, 0.0
    counts = divisors = np.ldexp(sample_weight[rows], -math.frexp(total)[1])
    on_diagonal = isinstance(loss, EnclosingBall)
    assumptions: tuple[str, ...] = ()
    if fit_intercept and depends_on_residual(loss) and abs(y[0]) > _FAR_FROM_ZERO * np.ptp(y):
        origin = float(np.median(y))
        y = y - origin
    free: list[tuple[str, Array | float, float, float]] = []  # name, column, price, least value
    if fit_intercept:
        free.append(("intercept", 1.0, 0.0, -np.inf))
    if isinstance(loss, OffsetModel):
        loss._check_plain()
        loss._check_weights(y, weights, fit_intercept)
        terms = loss._terms(y, weights, lambda: diagonal()[rows])
        price = terms.price
        if isinstance(loss, NuHinge) and fit_intercept:
            price = -_feasible_nu(loss.nu, y, counts)
        if price != terms.price:
            assumptions = (f"nu is {-price!r}, as {loss.nu!r} is above its limit by rounding",)
        free.append((loss._offset_name, terms.column, price, terms.least_offset))
        counts = counts[terms.places]
        if not np.array_equal(terms.weights, weights[terms.places]):  # the model has set its own
            counts, divisors = terms.weights, np.ones(1)
        rows, weights = rows[terms.places], terms.weights
        loss, y = OneSided(), np.column_stack([terms.signs, terms.targets])
    if covariates is not None:
        free += [(f"covariate {j}", x, 0.0, -np.inf) for j, x in enumerate(covariates[rows].T)]
    columns = np.empty((len(free), len(rows)))
    for column, each in zip(columns, free, strict=True):
        column[:] = each[1]
    prices, least = (np.array([each[place] for each in free], dtype=float) for place in (2, 3))
    offsets = Offsets([each[0] for each in free], columns, prices, least, weights)
    y.flags.writeable = False  # a user's function gets to see it
    bound = bind(loss, y)
    bound.assumptions += assumptions
    if fit_intercept:
        require_best_intercept(loss, bound)
    parts = bound, loss, y, offsets, weigh(penalty, lam)
    return Form(size, rows, weights, *parts, origin, counts, divisors, on_diagonal)


def _feasible_nu(nu: float, y: Array, counts: Array) -> float:
    """The float 0.8 is above 4 / 5, and where that is its limit nu-SVC would be unbounded."""
    shares = [counts[y == label] for label in (-1, 1)]
    if nu < 2 * min(map(np.sum, shares)) / counts.sum() * (1 - 1e-9):
        return nu
    limit = 2 * min(map(exact_sum, shares)) / exact_sum(counts)
    while nu > limit:
        nu = math.nextafter(nu, 0)
    return nu


def total_weight(sample_weight: Array) -> float:
    """Their sum, to its last digit. Whole numbers add up exactly."""
    total = float(sample_weight.sum())
    if total < 2**53 and (sample_weight == np.rint(sample_weight)).all():
        return total
    return math.fsum(sample_weight.tolist())
