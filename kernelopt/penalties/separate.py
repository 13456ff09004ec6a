"""The penalties of several functions: h(r) = sum_k h_k(N_k(r)), where r has their norms.

N_k is one function's norm, or a weighted q-norm of several. By Hoelder's inequality the conjugate
of h_k(N_k) is h_k* at the dual norm of z. If a function is in several terms, its z may be shared
among them in any way, since h*(z) <= sum_k h_k*(z^k) whenever sum_k z^k >= z.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.numerics.ball import TINY, Ball, U
from kernelopt.numerics.norms import dual_exponent, enclose_norm, norm
from kernelopt.penalties.bound import RadialCost

#: A scale d is the root of a rounded weight, with a rounded exponent. This times 1 + |log d| bounds
#: its relative error, with that of a norm which it multiplies or divides.
_SCALE_ERROR = 24 * U
#: A ball may have a multiplier if the norm is above this share of its radius.
_ACTIVE = 0.99
_SHARING_STEPS = 100


@dataclass(frozen=True, eq=False)
class Group:
    """One term: `cost` at the q-norm of `scales` times the norms of the `members`.

    A lone member has the scale 1.
    """

    cost: RadialCost
    members: Index
    scales: Array
    q: float = 1.0

    @classmethod
    def alone(cls, cost: RadialCost, member: int) -> "Group":
        return cls(cost, np.array([member]), np.ones(1))

    def norm(self, r: Array) -> float:
        """N, from the norms of all the functions."""
        if len(self.members) == 1:
            return float(r[self.members[0]])
        return norm(self.scales * r[self.members], self.q)

    def dual_norm(self, z: Array) -> float:
        return norm(z[self.members] / self.scales, dual_exponent(self.q))

    def gradient(self, r: Array) -> Array:
        """That of N, in its members' norms."""
        if self.q == 1:
            return self.scales
        return self.scales * (self.scales * r[self.members] / (self.norm(r) or 1.0)) ** (self.q - 1)

    def enclose(self, squares: Ball, *, dual: bool = False) -> Ball:
        """N^2, or the square of the dual norm, from the squares of all the functions."""
        if len(self.members) == 1:
            return squares[self.members[0]]
        own, scales = squares[self.members], 1 / self.scales if dual else self.scales
        lower, value, upper = scales * np.sqrt(np.maximum([own.lower, own.value, own.upper], 0))
        error = _SCALE_ERROR * (1 + np.abs(np.log(scales)))
        found = enclose_norm(
            lower * (1 - error) - TINY, value, upper * (1 + error) + TINY * (own.upper != 0),
            dual_exponent(self.q) if dual else self.q,
        )  # fmt: skip
        return found * found if found.value or found.error else found


class SeparateCosts:
    """As a `RadialCost`, but norms and their squares are vectors, with an entry for each function.

    Attributes:
        parts: Each function's penalty on its own norm, which may be nothing if it is in a group.
        spans: Each function's rows.
        groups: The terms of several functions.
        terms: Those, after the parts that are something. `limit` has an entry for each.
    """

    radial = True
    ridge = None

    def __init__(
        self, parts: Sequence[RadialCost], spans: Sequence[slice], groups: Sequence[Group] = ()
    ) -> None:
        self.parts, self.spans, self.groups = list(parts), list(spans), list(groups)
        own = (Group.alone(part, m) for m, part in enumerate(parts))
        self.terms = [*(term for term in own if not (groups and term.cost.is_nothing)), *groups]
        costs = [term.cost for term in self.terms]
        self.base = _total([*(part.base for part in parts), *(each.cost.base for each in groups)])
        self.constant = float(self.base.value)
        self.assumptions = tuple(dict.fromkeys(a for cost in costs for a in cost.assumptions))
        self.limit = np.array([cost.limit for cost in costs])
        self.may_vanish = any(cost.may_vanish for cost in costs) or any(g.q == 1 for g in groups)

    def eased(self, share: float) -> "SeparateCosts":
        groups = [replace(group, cost=group.cost.eased(share)) for group in self.groups]
        return SeparateCosts([part.eased(share) for part in self.parts], self.spans, groups)

    def _vector(self, squares: Ball) -> Ball:
        return Ball(np.broadcast_to(squares.value, len(self.parts)), squares.error)

    def each(self, squares: Ball) -> list[tuple[RadialCost, Ball]]:
        """Each term's cost, with its N^2."""
        squares = self._vector(squares)
        return [(term.cost, term.enclose(squares)) for term in self.terms]

    def enclose(self, squares: Ball) -> Ball:
        return _total([cost.enclose(square) for cost, square in self.each(squares)])

    def divide(self, squares: Ball, r: Array) -> Ball:
        """From each function's z^2, the square of each term's dual norm. The norms r guide it."""
        squares = self._vector(squares)
        if not self.groups:
            return squares
        z, found = np.sqrt(np.maximum(squares.upper, 0)), []
        for term, shares in zip(self.terms, self._shares(z, r), strict=True):
            is_whole = (shares[term.members] == 1).all() or not z.any()
            found.append(
                term.enclose(squares if is_whole else squares * shares * shares, dual=True)
            )
        return Ball(*np.array([(ball.value, ball.error) for ball in found], float).T)

    def enclose_conjugate(self, squares: Ball, r: Any) -> Ball:
        """From the result of `divide`, and the functions' norms."""
        each = enumerate(self.terms)
        return _total([t.cost.enclose_conjugate(squares[k], t.norm(r)) for k, t in each])

    def _shares(self, z: Array, r: Array) -> Array:
        """Each term's share of each function's z. A function's shares add up to at least 1.

        At an optimum each term takes its gradient. An active ball adds a multiplier to that, and a
        group that vanishes has many gradients, so those share what the others leave. Or else the
        first or the last term of each function takes it. Whichever gives the best bound is used.
        """
        holds = np.zeros((len(self.terms), len(z)), bool)
        slopes = np.zeros(holds.shape)
        for k, term in enumerate(self.terms):
            holds[k, term.members] = True
            slopes[k, term.members] = term.cost.slope(term.norm(r)) * term.gradient(r)
        if (holds.sum(axis=0) == 1).all() or not np.isfinite(z @ slopes.sum(axis=0)):
            return holds.astype(float)
        slopes *= 1 - 256 * U  # so that rounding takes none beyond its `limit`
        filled = slopes + self._of_balls(z - slopes.sum(axis=0), r)
        filled += self._of_vanished(np.maximum(z - filled.sum(axis=0), 0), r)
        trials = [np.where(each.any(axis=0), each, holds) for each in (slopes, filled)]
        for order in (slice(None), slice(None, None, -1)):
            is_last = holds[order] & (holds[order].cumsum(axis=0) == holds.sum(axis=0))
            taken = np.minimum(np.where(is_last, np.inf, slopes[order]).cumsum(axis=0), z)
            trials.append(np.where(z > 0, np.diff(taken, axis=0, prepend=0), is_last)[order])
        trials = [each / each.sum(axis=0) for each in trials]
        usable = (each for each in trials if np.isfinite(each).all())
        best = min(usable, key=lambda each: self._price(each * z, r), default=holds)
        # The quotients of a sum of n numbers add up to 1 within (n + 1) U.
        is_shared = holds.sum(axis=0) > 1
        return np.where(is_shared, best * (1 + 2 * U * (holds.sum(axis=0) + 2)), holds)

    def _of_balls(self, rest: Array, r: Array) -> Array:
        """The active balls' gradients, times the multipliers that best make up the `rest` of z."""
        normals = np.zeros((len(self.terms), len(r)))
        for normal, term in zip(normals, self.terms, strict=True):
            if term.norm(r) > _ACTIVE * term.cost.radius:
                normal[term.members] = term.gradient(r)
        # Weighted by the norms, as the gap is. The z of a function that vanishes may be less.
        matrix, wanted = (normals * r).T, rest * r
        if not (matrix.any() and np.isfinite(matrix.sum() + wanted.sum())):
            return np.zeros(normals.shape)
        from scipy.optimize import nnls

        sizes = np.where(matrix.any(axis=0), matrix.max(axis=0), 1.0)
        return (
            normals * (nnls(matrix / sizes, wanted, maxiter=100 * len(sizes))[0] / sizes)[:, None]
        )

    def _of_vanished(self, rest: Array, r: Array) -> Array:
        """The `rest` of z, shared among the groups that vanish so that none exceeds its slope at 0.

        Each takes a share in proportion to a weight, which falls for as long as it is overloaded.
        """
        parts, claims = np.zeros((2, len(self.terms), len(r)))
        each = ((k, term) for k, term in enumerate(self.terms) if term.q > 1 and not term.norm(r))
        vanished = {k: (term, slope) for k, term in each if (slope := term.cost.slope(0.0))}
        for k, (term, slope) in vanished.items():
            claims[k, term.members] = slope * term.scales**term.q
        for _ in range(_SHARING_STEPS if vanished else 0):
            parts = rest * claims / np.maximum(claims.sum(axis=0), TINY)
            loads = np.array([t.dual_norm(parts[k]) / s for k, (t, s) in vanished.items()])
            if not loads.max() > 1 or loads.min() > 0.999 * loads.max():
                break
            claims[[*vanished]] /= np.maximum(loads / loads.max(), 0.5)[:, None]
        return parts

    def _price(self, parts: Array, r: Array) -> float:
        """About what the dual objective pays, with the cost of shrinking u into the limits."""
        total, kept = 0.0, 1.0
        for term, z in zip(self.terms, parts, strict=True):
            pull, limit = term.dual_norm(z), term.cost.limit
            total += term.cost.conjugate(min(pull, limit), term.norm(r))
            kept = min(kept, limit / pull) if pull > limit else kept
        pulls = float(parts.sum(axis=0) @ r)
        return total + (1 - kept) * (pulls or 1.0) if total < math.inf else math.inf


def terms_of(cost: Any) -> list[Group]:
    """The terms of any penalty on the norms; none, if it is on the coefficients."""
    if isinstance(cost, SeparateCosts):
        return cost.terms
    return [Group.alone(cost, 0)] if isinstance(cost, RadialCost) else []


def _total(balls: list[Ball]) -> Ball:
    return sum(balls[1:], balls[0])
