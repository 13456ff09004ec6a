"""The length of a Newton step."""

from collections.abc import Callable

import numpy as np

from kernelopt.numerics.roots import find_root

#: A point is near enough to the minimum along the line when the slope has fallen to this share.
_NEAR = 0.1
#: The share of its size by which a step may raise the function.
_HARMLESS = 1e-3


def step_length(
    slope: Callable[[float], float], at_zero: float, *, exact: bool = False, size: float = 0.0
) -> float:
    """1 if the full step certainly lowers a convex function with this slope, else its minimiser.

    Slopes, unlike differences of values, keep their accuracy near the optimum. With `exact`, the
    full step is taken only where the minimiser is there or beyond. Where rounding hides the
    descent, it is taken if it cannot add much to a function of this `size`.
    """

    def safe(t: float) -> float:
        with np.errstate(all="ignore"):
            value = slope(t)
        return value if value == value else np.inf

    at_one = safe(1.0)
    if at_one <= 0.01 * abs(at_zero):
        return 1.0
    if not at_zero < 0:
        return 1.0 if at_one <= _HARMLESS * size else 0.0
    at_half = safe(0.5)
    if at_half + at_one <= 0 and not exact:
        return 1.0
    known = {0.5: at_half, 1.0: at_one}
    start, value = (0.5, at_half) if at_half < 0 else (0.0, at_zero)
    root = find_root(
        lambda t: known[t] if t in known else safe(t),
        start,
        0.5,
        accept=-_NEAR * at_zero,
        value=value,
    )
    return root or 0.0
