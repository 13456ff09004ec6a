"""The finishing step: one linear solve on the free support vectors.

Here the dual is scaled so that its variables are the coefficients: alpha = u / (2 rho), and the
objective, to be minimised, is alpha'K alpha / 2 + sum psi(alpha), with psi given by `Pieces`.
Once it is known which terms are free, it is a quadratic in those, and the solve is exact.
"""

import numpy as np

from kernelopt.backends.saddle import Bordered, cholesky_inverse
from kernelopt.base.arrays import Array, Index
from kernelopt.form import Form
from kernelopt.losses.base import Pieces

#: Times that variables which left their range are pinned, and the rest solved for again.
_ROUNDS = 12


def scaled_pieces(form: Form, rho: float) -> Pieces:
    assert form.loss.pieces is not None
    low, high, up, down, curvature_up, curvature_down = form.loss.pieces
    C = form.weights / (2 * rho)
    return Pieces(C * low, C * high, up, down, curvature_up / C, curvature_down / C)


def take(pieces: Pieces, terms: Index) -> Pieces:
    return Pieces(*(array[terms] for array in pieces))


def _kinked(pieces: Pieces) -> Array:
    return (pieces.target_up != pieces.target_down) | (pieces.curvature_up != pieces.curvature_down)


def free_terms(pieces: Pieces, alpha: Array) -> Index:
    inside = (alpha > pieces.low) & (alpha < pieces.high)
    return np.flatnonzero(inside & ((alpha != 0) | ~_kinked(pieces)))


def finish(
    kernel: Array,
    pieces: Pieces,
    alpha: Array,
    fitted: Array,
    basis: Array,
    residual: Array,
    *,
    damped: bool = False,
) -> Array:
    """Better values for free variables, which also remove `residual` from `basis @ alpha`.

    Terms that depend on each other, as a constraint and the kinks at its rows do, make the system
    singular. A `damped` step, as Levenberg and Marquardt's, is then no longer than alpha itself.
    """
    up, kinked = alpha > 0, _kinked(pieces)
    low = np.where(kinked & up, 0, pieces.low) - alpha
    high = np.where(kinked & ~up, 0, pieces.high) - alpha
    curvature = np.where(up, pieces.curvature_up, pieces.curvature_down)
    descent = np.where(up, pieces.target_up, pieces.target_down) - curvature * alpha - fitted
    # Adding the constraints' own square changes no solution, and cures singularity across them.
    unit_basis = basis / (np.abs(basis).max(initial=0) or 1.0)
    hessian = (np.diagonal(kernel).mean() * unit_basis.T) @ unit_basis
    hessian += kernel
    hessian[np.diag_indices_from(hessian)] += curvature
    if damped:
        hessian[np.diag_indices_from(hessian)] += np.linalg.norm(descent) / (
            np.linalg.norm(alpha) or 1.0
        )
    system = Bordered(cholesky_inverse(hessian), basis)
    newton, multipliers = system(descent, -residual)
    newton -= np.linalg.lstsq(basis, basis @ newton + residual)[0]  # what rounding left
    descent = descent - multipliers @ basis

    def gain(step: Array) -> float:
        return float(step @ (descent - (kernel @ step + curvature * step) / 2))

    # The step up to the first bound always gains. Pinning all offenders at once usually gains more.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        room = np.where(newton > 0, high, low) / newton
    reach = float(np.min(room[newton != 0], initial=1.0))
    step = np.where(room == reach, np.where(newton > 0, high, low), reach * newton)
    if reach < 1:
        pinned = _pin_offenders(system, newton, low, high)
        size = np.abs(basis) @ np.abs(alpha)
        balanced = pinned is not None and (np.abs(basis @ pinned + residual) <= 1e-12 * size).all()
        if pinned is not None and balanced and gain(pinned) > gain(step):
            step = pinned
    if not (gain(step) > 0 or residual.any()):
        return alpha
    lower, upper = np.where(kinked & up, 0, pieces.low), np.where(kinked & ~up, 0, pieces.high)
    return np.where(step <= low, lower, np.where(step >= high, upper, alpha + step))


def _pin_offenders(system: Bordered, newton: Array, low: Array, high: Array) -> Array | None:
    """Holds variables at the bounds that they cross, by a Schur complement on the same factor."""
    step, pinned = newton, np.zeros(0, np.intp)
    responses, bounds = np.zeros((len(newton), 0)), np.zeros(0)
    for _ in range(_ROUNDS):
        crossing = np.flatnonzero((step < low) | (step > high))
        if len(crossing) == 0:
            return step
        if len(pinned) + len(crossing) > 0.6 * len(newton):
            return None
        pushes = np.zeros((len(newton), len(crossing)))
        pushes[crossing, np.arange(len(crossing))] = 1
        responses = np.hstack([responses, system(pushes, np.zeros(1))[0]])
        pinned = np.append(pinned, crossing)
        bounds = np.append(bounds, np.clip(step, low, high)[crossing])
        forces = cholesky_inverse(responses[pinned])(bounds - newton[pinned])
        step = newton + responses @ forces
        step[pinned] = bounds
    return None
