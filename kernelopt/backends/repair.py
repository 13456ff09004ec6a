"""Makes a dual point feasible to rounding. The certificate proves the rest of the way."""

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.form import Form
from kernelopt.form.coupling import CoupledOffsets, separable_part
from kernelopt.numerics.roots import find_root

_NEWTON_STEPS = 40
#: A constraint holds if it is met to this share of the size of its terms.
_ROUNDING = 16 * EPS


def feasible_dual(form: Form, u: Array, within: tuple[Array, Array] | None = None) -> Array | None:
    """A nearby v = u / w in the conjugate's domain that meets the offsets' constraint.

    Terms strictly inside their range move first, since that costs least and keeps zeros zero.
    `within` narrows the range. None means that no feasible point was found.
    """
    if isinstance(form.offsets, CoupledOffsets):
        return _of_separable_terms(form, u)
    low, high = within or (form.loss.low, form.loss.high)
    v = np.clip(np.where(np.isfinite(u), u, 0) / form.weights, low, high)
    for end in (low, high):  # multiplying by the weights and dividing again has rounded
        v = np.where(np.abs(v - end) <= 4 * EPS * np.abs(v), end, v)
    if _holds(form, v):
        return v
    inside = (v > low) & (v < high)
    for movable in [low < high] if within else [inside & (v != 0), v != 0, low < high]:
        terms = np.flatnonzero(movable)
        if len(terms) and (moved := _shift(form, v, terms, low[terms], high[terms])) is not None:
            return moved
    return None


def _of_separable_terms(form: Form, u: Array) -> Array | None:
    """Those of a joint loss move later, and only along the gradients; see `form.coupling`."""
    v, (rest, own) = u / form.weights, separable_part(form)
    if rest is not None:
        if (found := feasible_dual(rest, u[own])) is None:
            return None
        v[own] = found
    return v


def _holds(form: Form, v: Array) -> bool:
    offsets, u = form.offsets, form.weights * v
    size = np.abs(offsets.basis) @ np.abs(u) + np.abs(offsets.totals)
    return bool((np.abs(offsets.residual(u)) <= _ROUNDING * size).all())


def _shift(form: Form, v: Array, terms: Index, low: Array, high: Array) -> Array | None:
    """Newton's method on theta for v[terms] <- clip(v[terms] - theta @ basis)."""
    basis, weights = form.offsets.basis[:, terms], form.weights[terms]
    v = v.copy()
    whole = (basis * weights) @ basis.T
    whole += 1e-8 * (np.trace(whole) or 1.0) * np.eye(len(whole))
    for _ in range(_NEWTON_STEPS):
        residual, start = form.offsets.residual(form.weights * v), v[terms]
        hessian = (basis * (weights * ((start > low) & (start < high)))) @ basis.T
        direction = np.linalg.solve(hessian + 1e-6 * whole, residual)
        move, wanted = direction @ basis, float(direction @ residual)

        def removed(
            t: float, start: Array = start, move: Array = move, wanted: float = wanted
        ) -> float:
            return float((weights * move) @ (start - np.clip(start - t * move, low, high))) - wanted

        t = find_root(removed, 0.0, 1 + 1e-6, accept=1e-9 * wanted, value=-wanted)
        v[terms] = np.clip(start - (1e30 if t is None else t) * move, low, high)
        if _holds(form, v):  # even with no root, the bounds themselves may be the answer
            return v
        if t is None:
            return None
    return None
