"""A penalty as the interior-point method sees it: `l1` |beta|_1 plus a smooth function of beta."""

import math
from dataclasses import dataclass

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.numerics.roots import find_root
from kernelopt.penalties.bound import CoefficientCost, RadialCost

#: The share of the present gap that a norm's smoothing may account for.
_SMOOTHING = 0.03
#: The relative width of the difference quotient for h''.
_STEP = 1e-4
#: Within this bound on its logarithm, the width's square neither overflows nor vanishes.
_FAR = 300.0


@dataclass
class OnCoefficients:
    """beta is a itself, and the smooth part is l2 |a|^2."""

    cost: CoefficientCost

    @property
    def l1(self) -> float:
        return self.cost.l1

    def value(self, beta: Array) -> float:
        return self.cost.value(beta)

    def relax(self, beta: Array, gap: float) -> float:
        """Suits the smooth part to the present gap, and returns what it adds to the next."""
        return 0.0

    def pull(self, beta: Array) -> Array:
        """Minus the smooth part's gradient."""
        return -2 * self.cost.l2 * beta

    def hessian(self, beta: Array) -> tuple[float, Array]:
        """The smooth part's Hessian c S'S, as c and S."""
        return 2 * self.cost.l2, np.eye(len(beta))


@dataclass
class OnNorm:
    """|f| = |beta| = r, and h(r) is smoothed to h(t), with t^2 = r^2 + width^2.

    The width is that of the barrier for r <= t: h(t) - mu log(t^2 - r^2) is least where
    h'(t) width^2 = 2 mu t. The pull h'(t) r / t then stays strictly inside the conjugate's domain.
    """

    cost: RadialCost
    width: float = 0.0
    l1 = 0.0

    def value(self, beta: Array) -> float:
        return self.cost.value(float(np.linalg.norm(beta)))

    def relax(self, beta: Array, gap: float) -> float:
        r, mu = float(np.linalg.norm(beta)), _SMOOTHING * gap

        def excess(log_width: float) -> float:
            t = float(np.hypot(r, np.exp(log_width)))
            return float(np.log(np.divide(self.cost.slope(t), 2 * mu * t))) + 2 * log_width

        start = math.log(self.width or 1.0)
        found = find_root(excess, start, 1.0, accept=0.01) or start
        self.width = math.exp(min(max(found, -_FAR), _FAR))
        return mu

    def _t(self, beta: Array) -> float:
        return float(np.hypot(np.linalg.norm(beta), self.width))

    def pull(self, beta: Array) -> Array:
        t = self._t(beta)
        return -self.cost.slope(t) * beta / t

    def hessian(self, beta: Array) -> tuple[float, Array]:
        """It is c = h'(t) / t across beta, and c (width / t)^2 + h''(t) (r / t)^2 along it."""
        r, t = float(np.linalg.norm(beta)), self._t(beta)
        slope, unit = self.cost.slope(t), beta / (r or 1.0)
        bend = max(np.divide(self.cost.slope(t * (1 + _STEP)) - slope, _STEP * slope), 0)
        along = np.sqrt((self.width / t) ** 2 + bend * (r / t) ** 2)
        return slope / t, np.eye(len(beta)) + (along - 1) * np.outer(unit, unit)
