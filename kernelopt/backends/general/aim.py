"""Where solvers aim, so that their nearly feasible answers meet the constraints exactly.

A model that violates an inequality is moved back by the smallest change that will do, to a margin
d_t inside it. Solvers aim at that margin too. It raises the optimum by about sum_t u_t d_t, so the
margins share out a part of the gap that `tol` allows. That part is small at first, as margins set
degenerate multipliers drifting, and grows if the moves fail. Caps get margins too. The judge sees
only the real constraints.
"""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.backends.sheets import terms_gram
from kernelopt.backends.terms import TermGram
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.certificate import Judge
from kernelopt.certificate.products import Product
from kernelopt.certificate.tolerance import allowed_violations, limit_sizes
from kernelopt.form import Form
from kernelopt.form.blocks import Block
from kernelopt.form.limits import Between
from kernelopt.gram import Gram
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.cholesky import pivoted_cholesky
from kernelopt.penalties.separate import terms_of

#: The shares of the allowed gap that go to the margins, at first and at most; and to easing the
#: penalties.
_FIRST_SHARE, _MOST_SHARE, _FOR_PENALTIES = 0.003, 0.3, 0.1
#: The share that goes to the caps' margins, each at most this times `tol` of its cap.
_FOR_CAPS, _OF_LEVEL = 0.2, 10.0
#: The most terms that a projection holds, and how many of the worst violations away they may be.
_MOST_NEAR, _NEAR = 800, 10.0
#: It takes 48 bytes for each pair of terms, and may have a quarter of the memory beside a solver.
_PAIR_BYTES = 4 * 48
#: The share of the worst violation that it may leave in equalities, so that their sides agree.
_LOOSE = 1e-5
#: The least margin, in roundings of a limit's terms.
_ROUNDINGS = 16


def with_bounds(form: Form, bounds: Array) -> Form:
    """The form with other lower and upper bounds on its limits."""
    return replace(form, blocks=(*form.blocks[:-1], Block.of(Between(), bounds)))


def with_room(form: Form, margins: Any) -> Form:
    """The form with each cap lowered by its margin."""
    each = zip(form.caps, margins, strict=True)
    return replace(form, caps=tuple(cap._replace(bound=cap.bound - Fraction(d)) for cap, d in each))


class Aim:
    """It follows the candidates of a general form.

    Attributes:
        form: The judge's, with its constraints tightened and its penalties eased.
        margins: By how much each limit is tightened. An inexact one is widened instead.
        room: For each limit, how far all of them are known to be able to tighten together.
        height: The objective of the last candidate, with its violations left aside.
        projects: Whether candidates are worth moving back into the feasible set.
        is_coarse: Whether the margins that rounding calls for take much of the allowed gap.
    """

    def __init__(self, judge: Judge, gram: Gram) -> None:
        self.judge, self.gram, self.form = judge, gram, judge.form
        count = len(judge.form.weights[judge.form.limit_span])
        self.margins, self.room = np.zeros(count), np.full(count, np.inf)
        self.height, self.share = math.inf, _FIRST_SHARE
        self.projects, self.is_coarse = True, False

    @cached_property
    def terms(self) -> TermGram:
        return terms_gram(self.judge.form, self.gram)

    def tolerate(self, terms: Index) -> None:
        """Has the judge treat these limits as equalities, since they leave no room."""
        limits = self.judge.form.limits
        assert limits is not None
        inexact = limits.inexact.copy()
        inexact[terms] = True
        self.judge.form = self.form = replace(
            self.judge.form, limits=replace(limits, inexact=inexact)
        )

    def widen(self) -> None:
        """After a model could not be moved to meet the limits."""
        self.share = min(10 * self.share, _MOST_SHARE)

    def follow(self, product: Product, offsets: Array, dual: Array, multipliers: Array) -> None:
        """Suits the margins to this candidate's objective and multipliers."""
        form, tol = self.judge.form, self.judge.tol
        span, squares = form.limit_span, np.atleast_1d(product.square.value)
        p = form.predictions(product.values.high, offsets)
        heights = form.loss.value(p) - (0 if form.loss.floor is None else form.loss.floor)
        pulls = abs(float(dual @ form.map.apply(product.values.high)))
        heights[span], r = 0, np.sqrt(np.maximum(squares, 0))
        height = float(form.weights[form.in_objective] @ heights[form.in_objective])
        height += sum(t.cost.value(min(t.norm(r), t.cost.radius)) for t in terms_of(form.cost))
        self.height = height = height + float(form.offsets.prices @ offsets)
        if not math.isfinite(height + pulls):
            return
        height = self.judge.with_constant(Ball(height)).value
        if form.caps:
            allowed = _FOR_CAPS * tol * abs(height) / len(form.caps) / form.multipliers(multipliers)
            most = [_OF_LEVEL * tol * abs(level.value) for level in form.levels]
            form = with_room(form, np.minimum(allowed, most))
        if form.limits or form.neutral is None or form.caps:
            form = eased(form, min(_FOR_PENALTIES * tol * abs(height) / (pulls or 1.0), tol))
        if form.limits:
            inexact, sizes = (
                form.limits.inexact,
                limit_sizes(form, product, offsets, self.gram.diagonal),
            )
            price = float(np.abs(dual[span]) @ (sizes * ~inexact))
            share = self.share * tol * (min(abs(height) / price, 1.0) if price and height else 1.0)
            # A margin must also outlast rounding, the judge's and that of whoever checks it.
            noise = 4 * form.map.magnitude(product.error)[span] + _ROUNDINGS * EPS * sizes
            self.is_coarse = float(np.abs(dual[span]) @ (noise * ~inexact)) > tol * abs(height) / 4
            tightened = np.minimum(np.maximum(share * sizes, noise), self.room / 2)
            allowed = allowed_violations(form, product, offsets, self.gram.diagonal)
            self.margins = np.where(inexact, -allowed / 4, tightened)
            form = with_bounds(form, form.blocks[-1].targets + np.outer(self.margins, [1, -1]))
        self.form = form

    def correction(self, fitted: Array, offsets: Array, coef: Array) -> tuple[Array, Array] | None:
        """The least change to the coefficients and offsets that meets the limits near at hand.

        Functions that are 0 stay so, unless all are. None if the limits are met, or if no such
        change was found.
        """
        form, span = self.judge.form, self.judge.form.limit_span
        if not form.limits:
            return None
        p, (lower, upper) = form.predictions(fitted, offsets)[span], form.blocks[-1].targets.T
        spare = np.where(self.margins > 0, self.margins / 2, 2 * self.margins)
        if not self.projects and ((p < lower) | (p > upper)).any():
            return None
        if not np.isfinite(p).all() or ((lower + spare <= p) & (p <= upper - spare)).all():
            return None
        gram, moving = self.terms, np.array([coef[own].any() for _, own in form.costs])
        if moving.any() and not moving.all():
            gram = gram.scaled(np.ones(gram.size), moving.astype(float))
        # An offset moves as readily as a typical value does.
        typical = math.sqrt(np.abs(self.gram.diagonal).mean()) or 1.0
        reach = typical / np.abs(form.offsets.columns).max(axis=1, initial=0)
        columns = reach[:, None] * form.offsets.columns[:, span]
        lengths = np.sqrt(gram.diagonal[span] + np.einsum("ij,ij->j", columns, columns))
        lengths[lengths == 0] = np.inf
        # Each side of a limit needs the change in sign * p to be at least `needs`.
        inside = np.maximum(self.margins, self.margins / 100)
        needs = np.r_[lower + inside - p, p - upper + inside] / np.tile(lengths, 2)
        needs[np.isnan(needs) | np.isinf(np.tile(lengths, 2))] = -np.inf
        if not (worst := needs.max()) > 0:
            return None
        most = min(_MOST_NEAR, 50 + math.isqrt(max(self.terms.spare_memory, 0) // _PAIR_BYTES))
        sides = np.argsort(-needs)[: min(most, np.count_nonzero(needs > -_NEAR * worst))]
        terms, factors = sides % len(p), np.where(sides < len(p), 1, -1) / lengths[sides % len(p)]
        square = gram.square(span.start + terms) + columns[:, terms].T @ columns[:, terms]
        loose = _LOOSE * form.limits.inexact[terms]
        found = _least_distance(square * np.outer(factors, factors), needs[sides] / worst - loose)
        if found is None:
            return None
        pushes = np.bincount(span.start + terms, worst * factors * found, span.stop)
        change = form.per_row(pushes) * (moving[form.owners] | ~moving.any())
        return change, reach * (columns @ pushes[span])


def eased(form: Form, share: float) -> Form:
    return replace(form, cost=form.cost.eased(share))  # type: ignore[union-attr]


def _least_distance(square: Array, needs: Array) -> Array | None:
    """y >= 0 for which x = L'y is the shortest with L x >= needs, where `square` = L L'.

    If w >= 0 minimises |L'w|^2 + (1 - needs'w)^2, then y = w / (1 - needs'w). See Lawson and
    Hanson, "Solving Least Squares Problems", chapter 23.
    """
    from scipy.optimize import nnls

    matrix = np.vstack([pivoted_cholesky(square)[0].T, needs])
    try:
        w = nnls(matrix, np.eye(len(matrix))[-1])[0]
    except (RuntimeError, ValueError):  # it has not converged, or the kernel has overflowed
        return None
    rest = 1 - needs @ w
    return w / rest if rest > 1e-10 else None
