"""Minimises a convex quadratic plus the real penalty, over a few norms r >= 0 and risks b <= c.

It follows the central path of a primal-dual interior-point method. A line search on the barrier
function makes that safe for a penalty that is far from quadratic.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from kernelopt.backends.newton.line_search import step_length
from kernelopt.base.arrays import Array
from kernelopt.penalties.separate import Group

_MOST_STEPS = 60
#: The barrier's weight at first and at last, as shares of the problem's size.
_FIRST, _LAST = 1e-2, 1e-13
#: The relative width of the difference quotient for h''.
_STEP = 1e-4


class Subproblem:
    """min over x of x'G x / 2 + linear'x + h(r), where `units` * x is r and then b.

    Args:
        terms: Those of h, on the entries of r.
        levels: c.
    """

    def __init__(
        self, G: Array, linear: Array, units: Array, terms: Sequence[Group], levels: Array
    ) -> None:
        self.G, self.linear, self.units, self.terms = G, linear, units, terms
        self.count = len(units) - len(levels)
        self.signs = np.where(np.arange(len(units)) < self.count, 1.0, -1.0)
        self.ends = np.r_[np.zeros(self.count), levels] / units
        self.balls = [term for term in terms if term.cost.radius < math.inf]

    def solve(self, near: Array, size: float) -> Array:
        """From a point `near` the optimum, in x. Norms that vanish are exactly 0."""
        x, weight = self._inside(near, math.sqrt(size / len(near))), _FIRST * size / len(near)
        prices = weight / self._slacks(x)
        for _ in range(_MOST_STEPS):
            slacks, normals = self._slacks(x), self._normals(x)
            gradient = self._gradient(x, weight)
            hessian = self._hessian(x, prices) + (normals.T * (prices / slacks)) @ normals
            if not np.isfinite(hessian).all():
                break
            scales = np.sqrt(np.diagonal(hessian))
            step = -np.linalg.solve(hessian / np.outer(scales, scales), gradient / scales) / scales
            rates = normals @ step / slacks
            reach = 1 / max(1.0, -rates.min() / 0.995)
            slope = partial(self._slope, x, reach * step, weight)
            t = reach * step_length(slope, reach * float(gradient @ step))
            if (self._slacks(x + t * step) > 0).all():
                x = x + t * step
            prices = np.maximum(weight / slacks - prices * rates, 0.005 * prices)
            if -float(gradient @ step) < 10 * len(x) * weight or t == 0:
                if weight < _LAST * size:
                    break
                weight /= 30
        vanishes = (self.signs > 0) & (prices[: len(x)] > x)
        return np.where(vanishes, 0.0, x)

    def _inside(self, x: Array, typical: float) -> Array:
        x = self.ends + self.signs * np.maximum(self.signs * (x - self.ends), 0.03 * typical)
        for ball in self.balls:
            x[ball.members] *= min(1.0, 0.97 * ball.cost.radius / ball.norm(self.units * x))
        return x

    def _slacks(self, x: Array) -> Array:
        balls = [1 - ball.norm(self.units * x) / ball.cost.radius for ball in self.balls]
        return np.r_[self.signs * (x - self.ends), balls]

    def _normals(self, x: Array) -> Array:
        """The slacks' gradients."""
        normals, r = np.zeros((len(self.balls), len(x))), self.units * x
        for normal, ball in zip(normals, self.balls, strict=True):
            normal[ball.members] = -ball.gradient(r) / ball.cost.radius
        return np.vstack([np.diag(self.signs), normals * self.units])

    def _gradient(self, x: Array, weight: float) -> Array:
        """That of the barrier function."""
        r, pulls = self.units * x, np.zeros(len(x))
        for term in self.terms:
            pulls[term.members] += term.cost.slope(term.norm(r)) * term.gradient(r)
        barrier = (weight / self._slacks(x)) @ self._normals(x)
        return self.G @ x + self.linear + self.units * pulls - barrier

    def _slope(self, x: Array, step: Array, weight: float, t: float) -> float:
        inside = (self._slacks(x + t * step) > 0).all()
        return float(self._gradient(x + t * step, weight) @ step) if inside else math.inf

    def _hessian(self, x: Array, prices: Array) -> Array:
        """With g the gradient of N, that of N is (q - 1) (diag(g / r) - g g' / N)."""
        r, total = self.units * x, np.zeros((len(x), len(x)))
        pushes = dict(zip(self.balls, prices[len(x) :], strict=True))
        for term in self.terms:
            if not (term.cost.curved or term.q > 1):
                continue
            N, g, cost = term.norm(r), term.gradient(r), term.cost
            slope = cost.slope(N)
            bend = max(slope - cost.slope(N * (1 - _STEP)), 0.0) / (_STEP * N)
            across = (slope + pushes.get(term, 0.0) / cost.radius) * (term.q - 1)
            own = (bend - across / N) * np.outer(g, g) + across * np.diag(g / r[term.members])
            total[np.ix_(term.members, term.members)] += own
        return self.G + total * np.outer(self.units, self.units)
