"""Reads what a loss declares for the solvers' sake: its `pieces` or its `derivatives`.

`Loss` defines neither name, and anything of another kind is passed over, because a subclass may
have its own use for them.
"""

import inspect
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.losses.base import Loss, Pieces


def _declared(loss: Loss, name: str, *arguments: Array) -> Any:
    """What the method returns; None if there is none, or if it was written for another `value`."""
    owner = next(kind for kind in type(loss).__mro__ if vars(kind).keys() & {name, "value"})
    if name not in vars(owner):
        return None
    try:
        inspect.signature(method := getattr(loss, name)).bind(*arguments)
    except (TypeError, ValueError):
        return None
    with np.errstate(all="ignore"):
        return method(*arguments)


def pieces(loss: Loss, y: Array, weight: float = 1.0) -> Pieces | None:
    """Those of a multiple of the loss. A side that stays flat copies the other, as no kink."""
    if not isinstance(found := _declared(loss, "pieces", y), Pieces):
        return None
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
    found = _declared(loss, "derivatives", p.copy(), y)
    if isinstance(found, tuple | list) and len(found) == 2:
        return np.full(len(p), found[0], float), np.full(len(p), found[1], float)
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
