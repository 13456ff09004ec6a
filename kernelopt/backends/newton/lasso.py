"""An exact active-set method for a quadratic plus a weighted L1 norm.

Kernel columns are so nearly collinear that coordinate descent would crawl.
"""

from collections.abc import Callable

import numpy as np

from kernelopt.backends.saddle import cholesky_inverse
from kernelopt.base.arrays import Array

#: A pull must exceed its threshold by this share to bring a variable in.
_SIGNIFICANT = 1e-10


def lasso_step(
    hessian: Array, pull: Array, x: Array, thresholds: Array, factored: Callable[[int], None]
) -> Array:
    """The z that minimises d'Hd / 2 - pull'd + thresholds'|z|, where d = z - x.

    `factored` is told the size of each linear system, and may raise.
    """
    z, settled, batch = x.copy(), False, 8

    def gain(step: Array) -> float:
        smooth = step @ (left[active] - inner @ step / 2)
        return float(smooth - thresholds[active] @ (np.abs(z[active] + step) - np.abs(z[active])))

    for _ in range(50 + 4 * len(x)):
        left, signs = pull - hessian @ (z - x), np.sign(z)
        if settled:
            excess = np.where(z == 0, np.abs(left) - (1 + _SIGNIFICANT) * thresholds, 0)
            entering = np.argsort(-excess)[:batch]
            entering = entering[(excess[entering] > 0) & (thresholds[entering] > 0)]
            if len(entering) == 0:
                break
            signs[entering] = np.sign(left[entering])
        while True:
            active = np.flatnonzero((signs != 0) | (thresholds == 0))
            inner = hessian[np.ix_(active, active)]
            right = (left - thresholds * signs)[active]
            step = cholesky_inverse(inner.copy())(right) if len(active) else right
            factored(len(active))
            backwards = active[(z[active] == 0) & (step * signs[active] < 0)]
            if len(backwards) == 0:
                break
            signs[backwards], batch = 0, max(1, batch // 2)
        crossing = ((z[active] + step) * signs[active] < 0) & (thresholds[active] > 0)
        if crossing.any():
            # Either stop at the first zero, or go all the way and zero all that crossed.
            room = np.where(crossing, -z[active] / np.where(crossing, step, 1), np.inf)
            short = np.where(room == room.min(), -z[active], room.min() * step)
            step = max(short, np.where(crossing, -z[active], step), key=gain)
        else:
            if settled and not gain(step) > 0:
                break
            batch *= 2
        z[active] += step
        settled = not crossing.any()
    return z
