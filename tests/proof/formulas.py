"""The manual's kernels, losses and penalties in mpmath. Nothing here comes from kernelopt."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath

mp = mpmath.mp.clone()
mp.dps = 200
mpf, fdot, fsum = mp.mpf, mp.fdot, mp.fsum
ZERO, ONE, INF = mp.zero, mp.one, mp.inf
#: The curvature with which the polish rounds off a kink. No objective depends on it.
STIFF = mpf(10) ** 45
_FAR = mpf(10_000)


def exact(array):
    """Float64 values as nested lists of equal mpmath numbers."""
    return [exact(row) if row.ndim else mpf(float(row)) for row in array]


def exp(x):
    """Beyond 1e4000, where no float can tell, it goes on along its tangent."""
    if x > _FAR:
        return mp.exp(_FAR) * (1 + x - _FAR)
    return mp.exp(max(x, -_FAR))


def plus(x):
    return max(x, ZERO)


# Kernels are functions of two rows. Parameters are mpmath numbers.


def squared_distance(x, z):
    return fsum((a - b for a, b in zip(x, z, strict=True)), squared=True)


def polynomial(degree, gamma, coef0):
    return lambda x, z: (gamma * fdot(x, z) + coef0) ** degree


def gaussian(gamma):
    return lambda x, z: exp(-gamma * squared_distance(x, z))


def laplace(gamma):
    return lambda x, z: exp(-gamma * mp.sqrt(squared_distance(x, z)))


def laplace_l1(gamma):
    return lambda x, z: exp(-gamma * fsum(abs(a - b) for a, b in zip(x, z, strict=True)))


def matern(length, nu):
    def kernel(x, z):
        s = mp.sqrt(2 * nu * squared_distance(x, z)) / length
        if s == 0:
            return ONE
        if nu in (0.5, 1.5, 2.5):
            return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s * s / 3}[float(nu)] * exp(-s)
        if s > _FAR:
            return ZERO
        return 2 ** (1 - nu) / mp.gamma(nu) * s**nu * mp.besselk(nu, s)

    return kernel


def rational_quadratic(length, alpha):
    return lambda x, z: (1 + squared_distance(x, z) / (2 * alpha * length**2)) ** -alpha


def periodic(length, period):
    def kernel(x, z):
        sines = (mp.sinpi((a - b) / period) for a, b in zip(x, z, strict=True))
        return exp(-2 * fsum(sines, squared=True) / length**2)

    return kernel


def chi_squared(gamma):
    def kernel(x, z):
        return exp(
            -gamma * fsum((a - b) ** 2 / (a + b) for a, b in zip(x, z, strict=True) if a + b)
        )

    return kernel


def intersection(x, z):
    return fsum(map(min, x, z))


def normalized(k):
    def kernel(x, z):
        size = mp.sqrt(k(x, x) * k(z, z))
        return k(x, z) / size if size else ZERO

    return kernel


def derivative(function, x, column, order, step):
    """By central differences, which even at a Matern kernel's centre err by a share near `step`."""
    if order == 0:
        return function(x)
    low, high = (function([*x[:column], x[column] + h, *x[column + 1 :]]) for h in (-step, step))
    return (high - low) / (2 * step) if order == 1 else (high - 2 * function(x) + low) / step**2


def differentiated(k, length=ONE):
    """k on rows [x, column, order]. It varies over distances of about `length`."""

    def at(function, row):
        return derivative(function, row[:-2], int(row[-2]), int(row[-1]), length * mpf(2) ** -120)

    k = functools.cache(k)
    return lambda left, right: at(lambda x: at(lambda z: k(tuple(x), tuple(z)), right), left)


def nystroem_features(k, anchors, basis):
    def features(x):
        row = [k(x, anchor) for anchor in anchors]
        return [fdot(row, column) for column in zip(*basis, strict=True)]

    return features


def fourier_features(frequencies):
    size = mpf(math.sqrt(2 / len(frequencies)))  # the fitted basis, which is a float64 number
    return lambda x: [size * mp.cospi(2 * fdot(w, x) - 0.25) for w in frequencies]


def gram(k, rows):
    lower = [[k(x, z) for z in rows[: i + 1]] for i, x in enumerate(rows)]
    return [[lower[max(i, j)][min(i, j)] for j in range(len(rows))] for i in range(len(rows))]


class Ramp(NamedTuple):
    """Adds sign * min(curvature * t, cap) to a slope, where t = sign * (p - knot) is positive."""

    sign: object
    knot: object
    curvature: object = STIFF
    cap: object = ONE


class Loss(NamedTuple):
    """A loss. `ramps` and `smooth` only guide the polish, and judge nothing.

    Attributes:
        value: l(p, y).
        ramps: From y to the piecewise linear part of the slope.
        smooth: From p and y to the first two derivatives of the other part.
        floor: From y to the infimum of the loss.
        hard: Whether every margin must be at least 1.
    """

    value: Callable
    ramps: Callable = lambda y: []
    smooth: Callable | None = None
    floor: Callable = lambda y: ZERO
    hard: bool = False


def _margin(value, curvature, cap):
    return Loss(lambda p, y: value(plus(1 - y * p)), lambda y: [Ramp(-y, y, curvature, cap)])


def _residual(value, curvature, cap, epsilon=ZERO):
    return Loss(
        lambda p, y: value(plus(abs(y - p) - epsilon)),
        lambda y: [Ramp(1, y + epsilon, curvature, cap), Ramp(-1, y - epsilon, curvature, cap)],
    )


def hinge():
    return _margin(lambda x: x, STIFF, ONE)


def squared_hinge():
    return _margin(lambda x: x * x, 2, INF)


def smoothed_hinge(gamma):
    return _margin(lambda x: x * x / (2 * gamma) if x <= gamma else x - gamma / 2, 1 / gamma, ONE)


def hard_margin():
    return _margin(lambda x: ZERO, STIFF, INF)._replace(hard=True)


def logistic():
    def smooth(p, y):
        odds = exp(y * p)
        return -y / (1 + odds), odds / (1 + odds) ** 2

    return Loss(lambda p, y: plus(-y * p) + mp.log1p(exp(-abs(p))), smooth=smooth)


def exponential():
    def smooth(p, y):
        value = exp(-y * p)
        return -y * value, value

    return Loss(lambda p, y: exp(-y * p), smooth=smooth)


def dwd(k):
    edge, factor = k / (k + 1), k**k / (k + 1) ** (k + 1)

    def smooth(p, y):
        if y * p <= edge:
            return -y, ZERO
        steepness = (edge / (y * p)) ** (k + 1)
        return -y * steepness, (k + 1) * steepness / (y * p)

    return Loss(lambda p, y: 1 - y * p if y * p <= edge else factor / (y * p) ** k, smooth=smooth)


def epsilon_insensitive(epsilon):
    return _residual(lambda x: x, STIFF, ONE, epsilon)


def squared_epsilon_insensitive(epsilon):
    return _residual(lambda x: x * x, 2, INF, epsilon)


def absolute():
    return epsilon_insensitive(ZERO)


def squared():
    return squared_epsilon_insensitive(ZERO)


def huber(delta):
    return _residual(lambda x: x * x / 2 if x <= delta else delta * (x - delta / 2), ONE, delta)


def pinball(tau):
    return Loss(
        lambda p, y: max(tau * (y - p), (tau - 1) * (y - p)),
        lambda y: [Ramp(-1, y, STIFF, tau), Ramp(1, y, STIFF, 1 - tau)],
    )


def expectile(tau):
    return Loss(
        lambda p, y: (tau if y > p else 1 - tau) * (y - p) ** 2,
        lambda y: [Ramp(-1, y, 2 * tau, INF), Ramp(1, y, 2 * (1 - tau), INF)],
    )


def poisson():
    def smooth(p, y):
        mean = exp(p)
        return mean - y, mean

    return Loss(
        lambda p, y: exp(p) - y * p, smooth=smooth, floor=lambda y: y - y * mp.log(y) if y else ZERO
    )


def log_cosh():
    def smooth(p, y):
        tail = exp(-2 * abs(p - y))
        return mp.sign(p - y) * (1 - tail) / (1 + tail), 4 * tail / (1 + tail) ** 2

    return Loss(lambda p, y: abs(p - y) + mp.log((1 + exp(-2 * abs(p - y))) / 2), smooth=smooth)


def quartic():
    return Loss(lambda p, y: (p - y) ** 4 / 4, smooth=lambda p, y: ((p - y) ** 3, 3 * (p - y) ** 2))


def linex():
    def smooth(p, y):
        growth = exp(y - p)
        return 1 - growth, growth

    return Loss(lambda p, y: exp(y - p) - (y - p) - 1, smooth=smooth)


def identity_poisson():
    """p - y log p for y > 0: a loss with a domain."""

    def smooth(p, y):
        inside = max(p, y / 10**20)
        return 1 - y / inside + y / inside**2 * (p - inside), y / inside**2

    return Loss(
        lambda p, y: p - y * mp.log(p) if p > 0 else INF,
        smooth=smooth,
        floor=lambda y: y - y * mp.log(y),
    )


def combination(terms, constant=ZERO):
    """A sum of (weight, loss) pairs that are least at the same p, and a constant."""
    curved = [(weight, loss.smooth) for weight, loss in terms if loss.smooth]

    def ramps(y):
        return [
            Ramp(ramp.sign, ramp.knot, weight * ramp.curvature, weight * ramp.cap)
            for weight, loss in terms
            for ramp in loss.ramps(y)
        ]

    def smooth(p, y):
        derivatives = zip(*(each(p, y) for _, each in curved), strict=True)
        return [fdot([weight for weight, _ in curved], order) for order in derivatives]

    return Loss(
        lambda p, y: constant + fsum(weight * loss.value(p, y) for weight, loss in terms),
        ramps,
        smooth if curved else None,
        lambda y: constant + fsum(weight * loss.floor(y) for weight, loss in terms),
    )


class NuModel(NamedTuple):
    """A model with an offset of its own, by its class name. The smallest ball has no nu."""

    name: str
    nu: object


class Radial(NamedTuple):
    """The sum of weight * r ** power over `powers`, and a constant, for r up to `radius`."""

    powers: tuple = ((ONE, 2),)
    radius: object = INF
    constant: object = ZERO

    def value(self, r):
        return self.constant + fsum(weight * r**power for weight, power in self.powers)

    def slope(self, r):
        return fsum(weight * power * r ** (power - 1) for weight, power in self.powers)


class Elastic(NamedTuple):
    """ratio |a|_1 + (1 - ratio) |a|^2."""

    ratio: object
