"""Which terms of a solved form are curved, on a kink, or on a straight stretch."""

import numpy as np

from kernelopt.backends.newton.envelopes import envelope
from kernelopt.base.arrays import Array
from kernelopt.form import Form
from kernelopt.losses.by_values import ValueLoss

#: Solvers leave v exactly at its bounds far more often than p exactly on a kink, so in telling
#: the two cases apart a distance in v counts this many times as much as one in p.
_TRUST = 100.0
#: Values show a kink as a steep curve. It is one if 1 / l'' is below this share of the softness.
_SHARP = 1e-7


@np.errstate(divide="ignore", over="ignore")
def compliance(form: Form, dual: Array, predictions: Array, reach: Array) -> Array:
    """1 / l'' for each term: 0 on a kink, and infinite where the loss is straight.

    Near an optimum, p is only close to its kink, or v only close to its bound. The proximal point
    of p - softness v is exactly on the kink if v is further from a bound than p is from the kink.

    Args:
        reach: How far a unit v on each term moves its own prediction.
    """
    loss, v = form.loss, dual / form.weights
    if loss.smooth:
        return 1 / np.abs(np.maximum(loss.dual_and_curvature(predictions)[1], 0))
    if (pieces := loss.pieces) is not None:
        softness = _TRUST * np.maximum(reach, loss.unit / (pieces.high - pieces.low))
        moving = pieces.respond(predictions - softness * v, softness)[1] > 0  # type: ignore[arg-type]
        own = np.where(v > 0, pieces.curvature_up, pieces.curvature_down)
        at_flat = (v == 0) & (pieces.target_up != pieces.target_down)
        return np.where(moving & (pieces.low < v) & (v < pieces.high) & ~at_flat, own, np.inf)
    assert isinstance(loss, ValueLoss)
    smoothed = envelope(form, dual, float(reach.mean()))
    smoothed.softness *= _TRUST
    smoothed.respond(predictions)
    found = 1 / np.abs(loss.curvature(smoothed.q))
    return np.where(found < _SHARP * smoothed.softness, 0.0, found)
