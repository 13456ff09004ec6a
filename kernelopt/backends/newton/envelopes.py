"""A loss as Newton's method sees it: with a continuous slope.

A smooth loss is taken as it is. Any other is replaced by the Moreau envelope of an augmented
Lagrangian, whose pull v(p) minimises phi(v) + v p + softness (v - centre)^2 / 2. Moving the
centre to the last solution, again and again, converges to the real loss's optimum.
"""

from abc import ABC, abstractmethod

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.form import Form
from kernelopt.form.blocks import Block
from kernelopt.losses.bound import BoundLoss
from kernelopt.losses.by_values import ValueLoss
from kernelopt.losses.coupled import BoundJoint
from kernelopt.numerics.roots import find_minima

#: The first softness, in units of the loss's own scale, from a cold start and from a warm one.
_COLD, _WARM = 3.0, 0.2
#: The softness is divided by this at each move. Faster shrinking makes Newton's method wander.
_STIFFENING = 2.5
_LEAST_SOFTNESS = 1e-9


class Envelope(ABC):
    """`respond` sets the point to which the other methods refer.

    Attributes:
        v: The pull there.
        q: The nearby point at which -v is a slope of the real loss.
    """

    def __init__(self, loss: BoundLoss, centre: Array, softness: float) -> None:
        self.loss, self.centre, self.softness = loss, centre, softness
        self.first_softness = softness
        self.v, self.p, self.q = centre, np.zeros(len(centre)), np.zeros(len(centre))

    @abstractmethod
    def respond(self, p: Array) -> Array:
        """The pull at p."""

    @abstractmethod
    def curvature(self) -> Array:
        """-dv/dp."""

    @property
    def last(self) -> "Envelope":
        """That of the last block."""
        return self

    def each(self) -> list[tuple["Envelope", slice]]:
        """That of each block, and its terms."""
        return [(self, slice(None))]

    def smoothed(self, p: Array) -> Array:
        """Its value at p. Only a constraint's differs much from the loss's."""
        return self.loss.value(p)

    def travel(self) -> Array:
        """How far each pull has come from the centre, in the loss's units."""
        return self.softness * (self.v - self.centre) ** 2 / 2

    def mismatch(self) -> Array:
        """Each term's share of the duality gap that the smoothing causes."""
        if self.softness == 0:
            return np.zeros(len(self.v))
        distance = self.p - self.q
        with np.errstate(invalid="ignore"):
            gap = self.loss.value(self.p) - self.values() + self.v * distance
        return np.where(np.isfinite(gap), np.abs(gap), 2 * np.abs(distance) * np.abs(self.v).max())

    def values(self) -> Array:
        """The real loss at q."""
        return self.loss.value(self.q)

    def recentre(self, *, stiffen: bool = True) -> None:
        self.centre = self.v
        if stiffen and self.softness > _LEAST_SOFTNESS * self.first_softness:
            self.softness /= _STIFFENING

    def soften(self, factor: float) -> None:
        self.softness = min(factor * self.softness, self.first_softness)


class _Smooth(Envelope):
    def respond(self, p: Array) -> Array:
        self.p = self.q = p
        self.v, self._curvature = self.loss.dual_and_curvature(p)
        return self.v

    def curvature(self) -> Array:
        return self._curvature


class Joint(Envelope):
    """Its `curvature` is only the diagonal. `local` has the whole Hessian."""

    loss: BoundJoint

    def respond(self, p: Array) -> Array:
        self.p = self.q = p
        self.local, self._curvature = self.loss.at(p), np.zeros(0)
        self.v = self.local.v
        return self.v

    def curvature(self) -> Array:
        if len(self._curvature) == 0:
            self._curvature = self.local.diagonal()
        return self._curvature


class _Piecewise(Envelope):
    def respond(self, p: Array) -> Array:
        assert self.loss.pieces is not None
        shifted = p - self.softness * self.centre
        self.v, self._curvature = self.loss.pieces.respond(shifted, self.softness)
        self.p, self.q = p, shifted + self.softness * self.v
        return self.v

    def curvature(self) -> Array:
        return self._curvature


class _Constraint(_Piecewise):
    def smoothed(self, p: Array) -> Array:
        assert self.loss.pieces is not None
        v = self.loss.pieces.respond(p - self.softness * self.centre, self.softness)[0]
        return -self.loss.pieces.phi(v) - v * p - self.softness * (v - self.centre) ** 2 / 2

    def values(self) -> Array:
        """q meets the constraint, but for rounding."""
        return np.zeros(len(self.q))


class _ByValues(Envelope):
    """Finds q from l'(q) + (q - p) / softness + centre = 0, starting from the last q."""

    loss: ValueLoss

    def __init__(self, loss: ValueLoss, centre: Array, softness: float) -> None:
        super().__init__(loss, centre, softness)
        self.q = loss.inside

    def respond(self, p: Array) -> Array:
        loss, softness = self.loss, self.softness
        shifted = p - softness * self.centre
        start, found = self.q, loss.tangent(self.q, loss.rows)
        if (lost := ~np.isfinite(loss.slope_error(start, *found))).any():
            start = np.where(lost, loss.inside, start)
            found = loss.tangent(start, loss.rows)

        def tied(q: Array, rows: Index, own: tuple[Array, Array]) -> tuple[Array, Array]:
            """The loss's tangent, plus that of the square that ties q to p."""
            away = q - shifted[rows]
            return own[0] + away * away / (2 * softness), own[1] + away / softness

        accept = loss.slope_error(start, *found)
        accept += 8 * EPS * (np.abs(start) + np.abs(shifted)) / softness

        def tangent(q: Array, rows: Index) -> tuple[Array, Array]:
            return tied(q, rows, loss.tangent(q, rows))

        at_start, near = tied(start, loss.rows, found), loss.kink_width(start) / 10
        self.p, self.q = p, find_minima(tangent, start, at_start, 1 / softness, accept, near)
        v = np.clip((self.q - shifted) / softness, loss.low, loss.high)
        for exact in (loss.low, loss.high, np.clip(0, loss.low, loss.high)):
            v = np.where(np.abs(v - exact) <= 2 * accept, exact, v)
        self.v = v
        return v

    def curvature(self) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / (self.softness + 1 / self.loss.curvature(self.q))


class _Stacked(Envelope):
    """The envelopes of several blocks, one after another, each of its loss before the `shift`."""

    def __init__(self, parts: list[tuple[Envelope, slice]], shift: Array) -> None:
        self.parts, self.shift = parts, shift
        self.v = np.hstack([part.v for part, _ in parts])

    @property
    def last(self) -> Envelope:
        return self.parts[-1][0]

    def each(self) -> list[tuple[Envelope, slice]]:
        return self.parts

    def respond(self, p: Array) -> Array:
        seen = p + self.shift
        self.p, self.v = p, np.hstack([part.respond(seen[span]) for part, span in self.parts])
        return self.v

    def curvature(self) -> Array:
        return np.hstack([part.curvature() for part, _ in self.parts])

    def travel(self) -> Array:
        return np.hstack([part.travel() for part, _ in self.parts])

    def mismatch(self) -> Array:
        return np.hstack([part.mismatch() for part, _ in self.parts])

    def values(self) -> Array:
        return np.hstack([part.values() for part, _ in self.parts])

    def recentre(self, *, stiffen: bool = True) -> None:
        for part, _ in self.parts:
            part.recentre(stiffen=stiffen)

    def soften(self, factor: float) -> None:
        for part, _ in self.parts:
            part.soften(factor)


def envelope(form: Form, dual: Array | None, reach: float) -> Envelope:
    """The envelope for a start at the dual point `dual`, if any.

    `reach` is how far a unit v on one term moves its own prediction.
    """
    centre, share = np.zeros(len(form.weights)), _COLD
    if dual is not None:
        centre, share = np.clip(dual / form.weights, form.loss.low, form.loss.high), _WARM
    parts = [(_of_block(block, centre[span], share, reach), span) for block, span in form.spans]
    return parts[0][0] if len(parts) == 1 and not form.shift.any() else _Stacked(parts, form.shift)


def _of_block(block: Block, centre: Array, share: float, reach: float) -> Envelope:
    loss, unit = block.unshifted, block.bound.unit
    if block.is_joint:
        return Joint(loss, centre, 0.0)
    if loss.smooth:
        return _Smooth(loss, centre, 0.0)
    if block.is_constraint:
        return _Constraint(loss, centre, share * reach / 30)
    if loss.pieces is not None and (width := np.mean(loss.pieces.high - loss.pieces.low)) < np.inf:
        return _Piecewise(loss, centre, share * unit / float(width))
    assert isinstance(loss, ValueLoss)
    pulls = np.abs([loss.dual(loss.lowest + side * loss.unit) for side in (-1, 1)])
    typical = np.where(np.isfinite(pulls), pulls, 0).max(axis=0)
    return _ByValues(
        loss, centre, share * loss.unit / (float(np.median(typical)) or typical.max() or 1.0)
    )
