"""Runs of terms that have one loss each, and several of them taken as one loss."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.losses.base import Loss, Pieces
from kernelopt.losses.binding import bind
from kernelopt.losses.bound import ALL, BoundLoss
from kernelopt.losses.coupled import BoundJoint
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.shifted import Shifted
from kernelopt.numerics.ball import Ball


@dataclass(frozen=True, eq=False)
class Block:
    """Terms with one loss. They are constraints if it is zero or infinite everywhere.

    Attributes:
        on_diagonal: Whether each target stands for k(x, x) / 2 at its row, which it only rounds.
        neutral: Each term's v at a dual point that the kernel cannot see; see `Form.neutral`.
        shift: A constant that is added to each prediction before the loss sees it.
    """

    loss: Loss
    targets: Array
    bound: BoundLoss
    on_diagonal: bool = False
    neutral: float = 0.0
    shift: Array | None = None

    @classmethod
    def of(cls, loss: Loss, targets: Array, **options: Any) -> "Block":
        targets.flags.writeable = False  # a user's function gets to see it
        return cls(loss, targets, bind(loss, targets), **options)

    @classmethod
    def of_joint(cls, loss: JointLoss, y: Array, weights: Array, width: int | None) -> "Block":
        """Its terms have no targets of their own. u = 0 is known to be feasible only by a floor."""
        bound = loss._bound(y, weights, width)
        return cls(
            loss, np.zeros(bound.size), bound, neutral=np.nan if bound.floor is None else 0.0
        )

    @property
    def is_joint(self) -> bool:
        return isinstance(self.loss, JointLoss)

    @property
    def joint(self) -> BoundJoint:
        bound = self.unshifted
        assert isinstance(bound, BoundJoint)
        return bound

    def shifted(self, shift: Array) -> "Block":
        return replace(self, bound=Shifted(self.bound, shift), shift=shift) if shift.any() else self

    @property
    def unshifted(self) -> BoundLoss:
        return self.bound.inner if isinstance(self.bound, Shifted) else self.bound

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def is_constraint(self) -> bool:
        pieces = self.bound.pieces
        if pieces is None or not pieces.is_linear:
            return False
        return bool(np.isinf(pieces.high - pieces.low).all())


def spans(blocks: Sequence[Block]) -> list[slice]:
    """Where each block's terms are among all."""
    ends = itertools.accumulate(map(len, blocks), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def joined(balls: Sequence[Ball]) -> Ball:
    if len(balls) == 1:
        return balls[0]
    return Ball(*np.hstack([np.broadcast_arrays(each.value, each.error) for each in balls]))


class Stacked(BoundLoss):
    """The losses of several blocks, one after another."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        losses = [block.bound for block in blocks]
        self.parts = list(zip(losses, spans(blocks), strict=True))
        self.low, self.high = np.hstack([(loss.low, loss.high) for loss in losses])
        floors, pieces = [loss.floor for loss in losses], [loss.pieces for loss in losses]
        self.floor = None if any(floor is None for floor in floors) else np.r_[*floors]
        self.pieces = None if None in pieces else Pieces(*np.concatenate(pieces, axis=1))  # type: ignore[arg-type]
        self.constant = np.hstack([np.broadcast_to(b.bound.constant, len(b)) for b in blocks])
        self.base = joined([block.bound.base + np.zeros(len(block)) for block in blocks])
        self.smooth = all(loss.smooth for loss in losses)
        self.straightens = any(loss.straightens for loss in losses)
        self.unit = max([b.bound.unit for b in blocks if not b.is_constraint] or [losses[0].unit])
        self.assumptions = tuple(dict.fromkeys(a for loss in losses for a in loss.assumptions))

    def value(self, p: Array) -> Array:
        return np.hstack([loss.value(p[span]) for loss, span in self.parts])

    def phi(self, v: Array, near: Array) -> Array:
        return np.hstack([loss.phi(v[span], near[span]) for loss, span in self.parts])

    def enclose(self, p: Ball) -> Ball:
        return joined([loss.enclose(p[span]) for loss, span in self.parts])

    def enclose_phi(self, v: Ball, near: Array) -> Ball:
        return joined([loss.enclose_phi(v[span], near[span]) for loss, span in self.parts])

    def caveats(self, p: Array) -> tuple[str, ...]:
        return tuple(text for loss, span in self.parts for text in loss.caveats(p[span]))

    def never_least(self) -> bool:
        return any(loss.never_least() for loss, _ in self.parts)

    def dual_and_curvature(self, p: Array) -> tuple[Array, Array]:
        v, curvature = np.hstack([loss.dual_and_curvature(p[span]) for loss, span in self.parts])
        return v, curvature

    def dual(self, p: Array, terms: Index | slice = ALL) -> Array:
        v, terms = np.empty(len(p)), np.arange(len(self.low))[terms]
        for loss, span in self.parts:
            own = (span.start <= terms) & (terms < span.stop)
            v[own] = loss.dual(p[own], terms[own] - span.start)
        return v
