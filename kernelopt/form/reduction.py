"""From one loss on one function's values to the standard form."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.form.blocks import Block
from kernelopt.form.maps import Selection
from kernelopt.form.offsets import Offset, Offsets
from kernelopt.form.standard import Form
from kernelopt.losses.base import Loss
from kernelopt.losses.binding import depends_on_residual, require_best_intercept
from kernelopt.losses.offset_models import OffsetModel, OneSided
from kernelopt.numerics.doubled import exact_sum
from kernelopt.penalties.base import Penalty
from kernelopt.penalties.bound import weigh

#: Targets are centred when they lie this many times further from zero than from each other. The
#: subtraction is then exact, as each is within a factor of 2 of their median.
_FAR_FROM_ZERO = 16


def total_weight(sample_weight: Array) -> Fraction:
    """Their exact sum. Whole numbers add up exactly in float64."""
    total = float(sample_weight.sum())
    if total < 2**53 and (sample_weight == np.rint(sample_weight)).all():
        return Fraction(total)
    return exact_sum(sample_weight)


def reduce(
    loss: Loss,
    penalty: Penalty,
    lam: float,
    y: Array,
    sample_weight: Array,
    fit_intercept: bool,
    covariates: Array | None,
    diagonal: Callable[[], Array],
    *,
    factor: Fraction | None = None,
    centre: bool = True,
) -> Form:
    """The standard form, from validated parts, encoded targets and weights.

    Args:
        factor: What the sample weights are multiplied by, if they are not to add up to 1.
        centre: Whether targets that are far from zero may be moved.
    """
    total = total_weight(sample_weight)
    exponent, total = math.frexp(total)[1], total if factor is None else 1 / factor
    weights = sample_weight / float(total)
    rows = np.flatnonzero(weights)
    y, weights, origin = y[rows], weights[rows], 0.0
    counts, total = np.ldexp(sample_weight[rows], -exponent), total / Fraction(2) ** exponent
    movable = centre and fit_intercept and depends_on_residual(loss)
    if movable and abs(y[0]) > _FAR_FROM_ZERO * np.ptp(y):
        origin = float(np.median(y))
        y = y - origin
    free = [Offset("intercept", 1.0)] if fit_intercept else []
    assumptions: tuple[str, ...] = ()
    if isinstance(loss, OffsetModel):
        model = loss._terms(y, counts, fit_intercept, lambda: diagonal()[rows])
        blocks = [
            Block.of(
                OneSided(),
                np.c_[side.signs, side.targets],
                on_diagonal=model.on_diagonal,
                neutral=side.neutral,
            )
            for side in model.sides
        ]
        column = np.concatenate([side.column for side in model.sides])
        free.append(Offset(loss._offset_name, column, model.price, model.least))
        if model.weight is not None:
            weights = counts = np.full(len(rows), model.weight)
            total = Fraction(1)
        count = len(blocks)
        rows, weights, counts = (
            np.tile(rows, count),
            np.tile(weights, count),
            np.tile(counts, count),
        )
        assumptions = model.assumptions
    else:
        blocks = [Block.of(loss, y)]
        if fit_intercept:
            require_best_intercept(loss, blocks[0].bound)
    if covariates is not None:
        free += [Offset(f"covariate {j}", column) for j, column in enumerate(covariates[rows].T)]
    return Form(
        tuple(blocks), Selection(rows, len(sample_weight)), weights, counts, total,
        Offsets(free, weights), weigh(penalty, lam), origin, assumptions,
    )  # fmt: skip
