"""How a ridge problem's optimum moves with its functions' weights and its caps' multipliers.

The function f_m has the coefficients theta_m A_m'u, so p = sum_m theta_m Q_m + B'c with
Q_m = A_m K_m A_m'u. Write K for sum_m theta_m A_m K_m A_m', and E_k for u / mu_k on the terms of
cap k. A small change has du = E dmu + x, where x = -W dp on the terms with the curvature W, x is
whatever keeps dp = 0 on the kinks, and x = 0 elsewhere. As dp = K du + Q dtheta + B'dc and
B du = 0,

    (K + 1 / W) x + B'dc = -(Q dtheta + K E dmu),        B x = -B E dmu

Then z_m dz_m = Q_m'du, and cap k's risk changes by -E_k'dp. None of this need be exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelopt.backends.newton.system import NewtonSystem
from kernelopt.backends.weights.coupled import coupled_changes
from kernelopt.base.arrays import Array
from kernelopt.form import Form
from kernelopt.form.blocks import Block
from kernelopt.gram import Gram

#: A term counts as straight if its curvature times its entry of K is below this.
_STRAIGHT = 1e-7
#: No term counts as stiffer than this, in the same units, so that the system is regular.
_STIFFEST = 1e9


class Optimum(NamedTuple):
    """A ridge problem, nearly solved.

    Attributes:
        form: With its caps, which `multipliers` price.
        gram: Indexed by `form.rows`. K is `scale` times it.
        pulls: Q, with a row for each function whose weight may change.
        accuracy: About the relative gap to which it was solved.
    """

    form: Form
    gram: Gram
    scale: float
    dual: Array
    multipliers: Array
    predictions: Array
    pulls: Array
    accuracy: float


class Response(NamedTuple):
    """The derivatives of u, c and the caps' risks. Each theta and then each mu has a column."""

    dual: Array
    offsets: Array
    risks: Array


def response(at: Optimum, check_time: Callable[[], None]) -> Response:
    form, basis, count = at.form.priced(at.multipliers), at.form.offsets.basis, len(at.pulls)
    pushes = np.zeros((count + len(at.form.caps), len(at.dual)))
    moves = np.vstack([at.pulls, pushes[count:]])
    for k, (cap, mu) in enumerate(zip(at.form.caps, at.multipliers, strict=True), count):
        pushes[k, cap.span] = at.dual[cap.span] / mu
        moves[k] = at.scale * at.gram.times(pushes[k])
    v, diagonal = at.dual / form.weights, at.gram.diagonal[form.rows]
    each = [_curvature(block, v[s], at.predictions[s], at.accuracy) for block, s in form.spans]
    typical = float(diagonal.mean()) or 1.0
    W = np.minimum(at.scale * form.weights * np.hstack(each), _STIFFEST / typical)
    curved = np.flatnonzero(W * np.maximum(diagonal, typical) > _STRAIGHT)
    dual, offsets = pushes.T.copy(), np.zeros((form.offsets.count, len(pushes)))
    if form.is_coupled:
        C, sums = at.scale * form.weights, -at.scale * basis @ pushes.T
        x, offsets = coupled_changes(form, at.gram, at.predictions, C, W, moves, sums)
        dual += x / at.scale
    elif len(curved):
        system = NewtonSystem(at.gram, check_time)
        solve = system.approximation(form.rows[curved], W[curved], basis[:, curved], 1e-9 / typical)
        x, offsets = solve(-moves[:, curved].T, -at.scale * basis @ pushes.T)
        dual[curved] += x / at.scale
    risks = -(moves[count:] @ dual + pushes[count:] @ basis.T @ offsets)
    risks[:, :count] -= pushes[count:] @ at.pulls.T
    return Response(dual, form.offsets.change.T @ offsets, risks)


def _curvature(block: Block, v: Array, p: Array, accuracy: float) -> Array:
    """l'', which is large on a kink.

    A solver leaves p near a kink, or v near a bound. As in an interior-point method, the ratio of
    those two distances serves as the curvature. A custom loss is differenced across its kinks.
    """
    loss = block.bound
    if loss.smooth and loss.pieces is None:
        return np.maximum(loss.dual_and_curvature(p)[1], 0)
    if (pieces := loss.pieces) is None:
        width = loss.unit * min(max(10 * accuracy, 1e-6), 1e-2)
        return np.nan_to_num(np.maximum(loss.dual(p - width) - loss.dual(p + width), 0)) / (
            2 * width
        )
    room = np.minimum(pieces.high - v, v - pieces.low)
    room = np.where(pieces.target_up == pieces.target_down, room, np.minimum(room, np.abs(v)))
    bend = np.where(v > 0, pieces.curvature_up, pieces.curvature_down)
    off = np.abs(np.where(v > 0, pieces.target_up, pieces.target_down) - bend * v - p)
    return np.where(room > 1e-12 * np.abs(v), 1 / (bend + off / room), 0.0)
