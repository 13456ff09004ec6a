"""Reads what a loss declares for the solvers' sake: its pieces or its derivatives."""

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.parts import goes_with, require_part
from kernelopt.losses.base import Loss, Pieces


def pieces(loss: Loss, y: Array, weight: float = 1.0) -> Pieces | None:
    """Those of a multiple of the loss. A side that stays flat copies the other, as no kink."""
    if not goes_with(loss, "__pieces__", "value") or (found := loss.__pieces__(y)) is None:
        return None
    require_part("The result of __pieces__", found, Pieces, "losses.piecewise(flat=(y, y), ...)")
    low, high, *sides = (np.broadcast_to(array, len(y)) for array in found)
    targets, curvatures = np.reshape(sides, (2, 2, -1))
    limits = np.where(np.isinf(targets), 0.0, [high, low])
    targets, curvatures = (
        np.where(limits == 0, pair[::-1], pair) for pair in (targets, curvatures)
    )
    targets = np.where(limits.any(axis=0), targets, 0.0)
    return Pieces(limits[1], limits[0], *targets, *curvatures).times(weight)


def derivatives(loss: Loss, p: Array, y: Array) -> tuple[Array, Array] | None:
    """l'(p) and l''(p) of a loss with no kink, as it declares them or by its pieces."""
    own = goes_with(loss, "__derivatives__", "value")
    if own and (found := loss.__derivatives__(p.copy(), y)) is not None:
        slope, curvature = (np.full(len(p), each, float) for each in found)
        return slope, curvature
    if (shape := pieces(loss, y)) is None or not shape.is_smooth:
        return None
    v, curvature = shape.respond(p)
    return -v, curvature


def add_pieces(a: Pieces | None, b: Pieces | None) -> Pieces | None:
    """The pieces of a sum, if the losses bend and straighten together on each side where both rise.

    Slopes add, and so do the losses' curvatures, which are the inverses of those in `Pieces`.
    """
    if a is None or b is None:
        return None
    limits = np.array([[a.high, a.low], [b.high, b.low]])
    targets, curvatures = np.array([a[2:4], b[2:4]]), np.array([a[4:], b[4:]])
    rises = limits != 0
    with np.errstate(all="ignore"):
        knees = limits * curvatures
        summed = 1 / (1 / curvatures).sum(axis=0)
    together = (targets[0] == targets[1]) & np.isclose(knees[0], knees[1], rtol=1e-15, atol=0)
    target, curvature = (np.where(rises[0], *pair) for pair in (targets, curvatures))
    high, low = limits.sum(axis=0)
    both = rises.all(axis=0)
    if (both & ~together).any() or ((target[0] > target[1]) & (high > 0) & (low < 0)).any():
        return None
    return Pieces(low, high, *target, *np.where(both, summed, curvature))
