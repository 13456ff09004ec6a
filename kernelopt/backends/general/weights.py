"""The search for each function's ridge weight; see `backends.ridge` for one function's.

Broyden's method finds the root of the mismatches in x = log rho. They come from inexact solves and
have flat stretches, so each weight's step has a limit, which shrinks when the weight overshoots.
"""

import math

import numpy as np

from kernelopt.backends.ridge import LARGEST_STEP, first_weight, mismatch
from kernelopt.backends.run import Run
from kernelopt.base.arrays import Array
from kernelopt.form import Candidate

#: The slope of a mismatch at the start, and the least that is believed.
_FIRST_SLOPE, _LEAST_SLOPE = 0.5, 1e-4


class WeightSearch:
    """
    Attributes:
        free: The functions whose penalty is not a squared norm.
    """

    def __init__(self, run: Run, start: Candidate | None) -> None:
        form, rhos = run.judge.form, []
        for part, (cost, span) in zip(form.by_function(), form.costs, strict=True):
            own = start and Candidate(start.coef[span], start.offsets, start.dual)
            rhos.append(cost.ridge or first_weight(part, run.gram.diagonal[span], cost, own))
        self.run, self.rhos = run, np.array(rhos)
        self.free = np.flatnonzero([cost.ridge is None for cost, _ in form.costs])
        self.slopes = _FIRST_SLOPE * np.eye(len(self.free))
        self.limits = np.full(len(self.free), LARGEST_STEP)
        self.last: tuple[Array, Array] | None = None

    def step(self, norms: Array) -> float:
        """Moves the weights, given the norms at the present ones; returns how far the f's move."""
        assert self.run.aim is not None
        costs = self.run.aim.form.costs
        found = np.array([mismatch(costs[m][0], self.rhos[m], norms[m]) for m in self.free])
        if self.last is not None and (taken := self.last[0]).any():
            before = self.last[1]
            self.slopes += np.outer(found - before - self.slopes @ taken, taken) / (taken @ taken)
            overshot = (found * before < 0) & (np.abs(found) > np.abs(before) / 2)
            shorter = np.maximum(np.abs(taken), np.abs(found)) / 2
            self.limits = np.minimum(np.where(overshot, shorter, 2 * self.limits), LARGEST_STEP)
        step = self._newton(found)
        self.last = step, found
        self.rhos[self.free] *= np.exp(step)
        # A function that vanishes moves the others less and less, however far its weight goes.
        shares = self.rhos * norms**2
        return float(np.max(np.abs(step) * np.sqrt(shares[self.free] / (shares.sum() or math.inf))))

    def _newton(self, found: Array) -> Array:
        """Each mismatch rises with its own weight, so a model that says otherwise is dropped."""
        own = np.maximum(np.diagonal(self.slopes), _LEAST_SLOPE)
        np.fill_diagonal(self.slopes, own)
        if np.linalg.eigvals(self.slopes).real.min() < _LEAST_SLOPE / 2:
            self.slopes = np.diag(own)
        step, held = np.zeros(len(found)), np.zeros(len(found), bool)
        while not held.all():  # the weight that is furthest beyond its limit is held at it
            rest = np.flatnonzero(~held)
            wanted = -found[rest] - self.slopes[np.ix_(rest, held)] @ step[held]
            step[rest] = np.linalg.lstsq(self.slopes[np.ix_(rest, rest)], wanted)[0]
            worst = rest[np.argmax(np.abs(step[rest]) / self.limits[rest])]
            if abs(step[worst]) <= self.limits[worst]:
                break
            held[worst], step[worst] = True, math.copysign(self.limits[worst], step[worst])
        return step
