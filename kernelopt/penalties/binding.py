"""One norm penalty as a function with bounds, and the tests that a custom one must pass."""

from dataclasses import replace

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_builtin, is_plain
from kernelopt.numerics import expressions, functions
from kernelopt.numerics.ball import FUNCTION_ERROR, TINY, Ball
from kernelopt.numerics.convexity import concave_triple
from kernelopt.numerics.functions import Convex, Evaluation
from kernelopt.numerics.intervals import Interval, exactly
from kernelopt.penalties.base import RadialPenalty
from kernelopt.penalties.custom import CvxpyPenalty
from kernelopt.penalties.radial import PowerLaw

_RADII = np.r_[0, np.geomspace(1e-12, 1e6, 73)]


def exponent(part: RadialPenalty) -> float:
    """The p of a built-in r ** p, and 0 for any other penalty."""
    return part._exponent if isinstance(part, PowerLaw) and is_builtin(part) else 0.0


def power(p: float) -> Convex:
    def bounds(r: Array, rows: Index) -> Interval:
        return exactly(r**p).widened(FUNCTION_ERROR, TINY * (r != 0))

    return Convex(lambda r, rows: r**p, bounds, 0.0)


def evaluation(part: RadialPenalty) -> Evaluation:
    """A custom penalty less its value at 0, once it is seen to be convex and non-decreasing."""

    def values(r: Array, rows: Index) -> Array:
        return np.broadcast_to(np.asarray(part.value(r), dtype=float), r.shape) if len(r) else r

    if is_plain(part, CvxpyPenalty):
        function, constant = part.evaluator()
        proved = expressions.has_convex_domain(part._checked_expression())
    else:
        function, constant = functions.measured(f"the penalty {part!r}", values), Ball(0.0)
        proved = False
    at_zero = _require_rising(part, function)
    if not proved:
        _require_convex(part, function)
    shifted = replace(
        function,
        value=lambda r, rows: function.value(r, rows) - at_zero,
        bounds=lambda r, rows: function.bounds(r, rows).plus(exactly(-at_zero)),
        least=np.nextafter(function.least - at_zero, -np.inf),
    )
    return Evaluation(shifted, constant + at_zero, "" if proved else "convex")


def _require_rising(part: RadialPenalty, function: Convex) -> float:
    """g(0), unless g is below that somewhere by more than rounding explains."""
    rows = np.zeros(len(_RADII), np.intp)
    values = function.value(_RADII, rows)
    with np.errstate(all="ignore"):
        near = _RADII[_RADII <= 1]
        noise = function.noise(near, rows[: len(near)], near + _RADII[1]).max()
        lower, upper = function.within(_RADII, rows, noise)
    if not np.isfinite(values[0]) or upper.min() < lower[0]:
        lowest = np.argmin(values)
        raise InputError(
            f"The penalty {part!r} is decreasing: it is {values[0]:.6g} at r = 0 and "
            f"{values[lowest]:.6g} at r = {_RADII[lowest]:.3g}. A penalty must be finite at 0 and "
            "non-decreasing in the norm, or the optimum is no combination of kernels."
        )
    return float(values[0])


def _require_convex(part: RadialPenalty, function: Convex) -> None:
    rows, scales = np.zeros(3, np.intp), np.array([0.01, 1.0, 100.0])
    found = concave_triple(lambda r, at: function.value(np.abs(r), at), rows, np.zeros(3), scales)
    if found is not None:
        raise InputError(
            f"The penalty {part!r} is not convex: its value at r = {abs(found[2]):.6g} lies "
            "above a chord. Only a convex function of the norm has a certificate."
        )
