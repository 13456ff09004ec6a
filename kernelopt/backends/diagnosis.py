"""Why a solve stalled, in words."""

import math

import numpy as np

from kernelopt.backends.improve import graininess
from kernelopt.backends.run import Run
from kernelopt.base.arrays import EPS
from kernelopt.certificate.judge import SWAYED

#: A gap within this factor of what rounding the model to float64 can cost is put down to that.
_NEAR = 30.0


def diagnosis(run: Run, backend: str, reasons: list[str]) -> str:
    assert run.best is not None
    best, form = run.best, run.form
    text = f"The solve stalled ({'; '.join(reasons)})." if reasons else "The solve stalled."
    if (form.limits or form.caps) and best.primal.objective == math.inf:
        return (
            f"{text} No model was found that meets the constraints, and no proof that none does. "
            "They may all but conflict: relax them, scale the columns, or use a richer kernel."
        )
    if form.is_hard_margin and best.primal.objective == math.inf:
        return f"{text} The classes may be not separable: use losses.Hinge() with a large C."
    if best.primal.assumptions:
        text += f" Note that {'; '.join(best.primal.assumptions)}."
    cause, remedy = _cause(run)
    others = "" if backend == "auto" else ", or try backend='auto'"
    return f"{text}{cause} {remedy}{others}."


def rounding_note(run: Run) -> str:
    """For a solve that was cut short: whether more time would have met rounding anyway."""
    assert run.best is not None
    cause, remedy = _cause(run)
    return f"{cause} {remedy}." if cause and run.best.certificate.relative_gap < 0.01 else ""


def _cause(run: Run) -> tuple[str, str]:
    """What rounding has to do with it, if anything; and the remedy."""
    assert run.best is not None
    best, form, largest = run.best, run.form, float(run.gram.diagonal.max())
    sizes, allowed = f" Kernel values reach {largest:.2g}", f"and tol allows {best.allowed:.1e}."
    remedy = "Scale the features, use a smaller C (a larger lam) or a larger tol"
    if SWAYED in best.certificate.assumptions:
        return (
            " The kernel's values have lost digits, which at this C decide the optimum.",
            "Compute them in float64, or use a smaller C (a larger lam)",
        )
    if run.at_rounding_floor or best.certificate.gap <= best.doubt < math.inf:
        custom = ", take any large constant out of the loss" if form.loss.assumptions else ""
        return (
            f"{sizes}. What is left is rounding: it makes the objectives uncertain by "
            f"{best.doubt:.1e}, {allowed}",
            f"Use a larger tol{custom}, centre and scale the features and the targets",
        )
    if best.certificate.gap <= _NEAR * (cost := _cost_of_rounding(run)):
        return (
            f"{sizes} and coefficients {np.abs(best.primal.coef).max():.2g}, so rounding the "
            f"model to float64 can cost {cost:.1e}, {allowed}",
            remedy,
        )
    C = form.weights.max() / (2 * form.cost.ridge) if form.cost.ridge else 0.0
    needed = best.certificate.relative_gap > 0.01 or np.abs(best.primal.coef).max() > C / _NEAR
    if needed and (noise := EPS * C * largest) > _NEAR * run.tol * form.loss.unit:
        return (
            f"{sizes}, so rounding a coefficient of the size of C = {C:.2g} moves a prediction "
            f"by {noise:.1e}.",
            remedy,
        )
    return "", remedy


def _cost_of_rounding(run: Run) -> float:
    """About how much the objectives change when the best point moves by its last digits."""
    assert run.best is not None
    form, primal, u = run.form, run.best.primal, run.form.weights * run.best.dual.v
    with np.errstate(all="ignore"):
        moves = form.map.magnitude(graininess(run.judge, primal.coef))
        moves += EPS * (np.abs(primal.offsets) @ np.abs(form.offsets.columns) + abs(form.origin))
        rises = [form.loss.value(primal.predictions + side * moves) for side in (-1, 1)]
        rise = np.nan_to_num(np.maximum(*rises) - form.loss.value(primal.predictions), posinf=0)
        dual = np.abs(primal.coef) @ graininess(run.judge, form.per_row(u))
        return float(form.weights @ rise + np.abs(u) @ moves + dual)
