"""Where to take the joint losses' tangents, for a given dual point. None of it is trusted.

The checker knows a joint loss's conjugate only at its gradients. So this finds predictions whose
gradient is the given u, and moves them along the offsets until B'u = g holds to rounding.
"""

import itertools
import math
from typing import Any

import numpy as np

from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.newton.linear import conjugate_gradients
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.saddle import cholesky_inverse
from kernelopt.base.arrays import EPS, Array
from kernelopt.form import Form
from kernelopt.form.coupling import seen_columns
from kernelopt.losses.coupled import BoundJoint
from kernelopt.numerics.ball import TINY
from kernelopt.runtime.clock import pause

_NEWTON_STEPS, _LINEAR_STEPS = 40, 30
#: A gradient matches if it is within this share of the one that is wanted.
_MATCHED = 1e-13
#: Where nothing is curved, a step moves a prediction by about this much.
_REACH = 4.0


def tangent_point(form: Form, predictions: Array, u: Array) -> tuple[Array, Array | None]:
    """v for the separable terms, and the predictions; or None for those, if u = 0 is feasible."""
    u = np.where(np.isfinite(u), u, 0)
    if not u.any() and form.neutral is not None:
        return u, None
    found = feasible_dual(form, u)
    v, at = u / form.weights if found is None else found, predictions.copy()
    for block, span in form.spans:
        if block.is_joint:
            at[span] = block.joint.centred(at[span])
        if block.is_joint and u[span].any():
            shift = form.shift[span]
            at[span] = _matched(block.joint, at[span] + shift, v[span], form.weights[span]) - shift
    columns, prices = seen_columns(form)
    prices = prices - columns @ np.where(form.each_term("is_joint"), 0, form.weights * v)
    return v, at + balancing(form, at, columns, prices) @ columns


def _matched(loss: BoundJoint, q: Array, wanted: Array, weights: Array) -> Array:
    """Newton's method from q, for a point at which the loss has this v; or the nearest found."""
    local, enough = loss.at(q), _MATCHED * float(weights @ np.abs(wanted))
    miss = float(weights @ np.abs(local.v - wanted))
    for _ in range(_NEWTON_STEPS):
        if not miss > enough:
            break
        pause()
        step = _linear_step(local, local.v - wanted, weights)
        trial = loss.at(q + step)
        before, miss = miss, float(weights @ np.abs(trial.v - wanted))
        if miss < before:
            q, local = q + step, trial
        if not miss < 0.9 * before:
            break
    return q


def _linear_step(local: Any, excess: Array, weights: Array) -> Array | float:
    """The damping bounds the step if no gradient is as wanted, and fades with the excess."""
    diagonal = local.dominant()
    damping = np.abs(excess) / _REACH + 1e-14 * diagonal + EPS * EPS * diagonal.mean() + TINY
    scales = 1 / (diagonal + damping)

    def multiply(d: Array) -> tuple[Array, float]:
        image = local.bend(d) + damping * d
        return image, float((weights * d) @ image)

    def precondition(r: Array) -> tuple[Array, float]:
        return scales * r, float((weights * r) @ (scales * r))

    steps = conjugate_gradients(multiply, precondition, excess)
    step, _, first = next(steps)
    for step, _, energy in itertools.islice(steps, _LINEAR_STEPS):  # noqa: B007
        if energy <= 1e-8 * first:
            break
    return step


def balancing(form: Form, p: Array, columns: Any, prices: Array) -> Array:
    """The c that minimises the joint losses at p + c @ columns, plus prices @ c."""
    parts = [
        (block.joint, span, columns if len(form.blocks) == 1 else columns[:, span])
        for block, span in form.spans
        if block.is_joint
    ]
    q, weights, c = p + form.shift, form.weights, np.zeros(len(prices))
    if len(prices) == 0:
        return c

    def gradient(c: Array) -> tuple[Array, list[Any]]:
        found = [loss.at(q[span] + c @ own) for loss, span, own in parts]
        each = zip(found, parts, strict=True)
        return prices - sum(own @ (weights[s] * local.v) for local, (_, s, own) in each), found

    (slopes, found), last = gradient(c), math.inf
    hessian: Any = None
    lengths = np.sqrt(columns.power(2) @ weights / weights.sum())
    for _ in range(_NEWTON_STEPS):
        pause()
        each = list(zip(found, parts, strict=True))
        sizes = sum(abs(own) @ (weights[s] * np.abs(local.v)) for local, (_, s, own) in each)
        if not (np.abs(slopes) > 16 * EPS * sizes).any():
            break
        if hessian is None:
            hessian = sum(local.among(own, weights[s]) for local, (_, s, own) in each)
        damping = np.diag(1e-3 * np.abs(slopes) * lengths + TINY)
        step = -cholesky_inverse((hessian + hessian.T) / 2 + damping)(slopes)
        descent = -float(slopes @ step)
        is_close = np.abs(step @ columns).max() < 1e-3
        if not 0 < descent < (last / 4 if is_close else math.inf):
            break
        if not is_close:
            step *= step_length(lambda t, c=c, d=step: float(gradient(c + t * d)[0] @ d), -descent)  # type: ignore[misc]
            hessian = None
        c, last = c + step, descent
        slopes, found = gradient(c)
    return c if np.isfinite(c).all() else np.zeros(len(c))
