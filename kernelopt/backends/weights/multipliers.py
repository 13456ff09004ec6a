"""The steps of the caps' multipliers. A risk may jump or stand still, as no local model shows."""

from collections.abc import Callable

import numpy as np

from kernelopt.backends.ridge import LARGEST_STEP
from kernelopt.base.arrays import Array

#: The most by which a weight or a multiplier falls in one step, unless it vanishes.
FALL = 100.0


class Multipliers:
    """A step is at most half of one that overshot, and at least twice one that did little.

    Attributes:
        guard: Takes the next values, and returns them or better ones.
    """

    def __init__(self, values: Array) -> None:
        self.values = values
        self.guard: Callable[[Array], Array] = np.copy
        #: For each: its last step in the logarithm, and its risk's excess before that.
        self._taken, self._excess = np.zeros((2, len(values)))
        self._limits = np.full(len(values), LARGEST_STEP)

    def move(self, wanted: Array, excess: Array) -> None:
        """Towards the model's values, given by how much each risk exceeds its bound."""
        factors = np.maximum(np.nan_to_num(wanted / self.values, nan=1.0), 1 / FALL)
        steps = np.where(factors > 1, factors - 1, np.log(factors))  # risks fall as log mu does
        ratio, last = excess / np.where(self._excess, self._excess, np.inf), np.abs(self._taken)
        pushed = self._taken * self._excess > 0
        overshot, fell_short = pushed & (ratio < -0.5), pushed & (ratio > 0.7)
        self._limits = np.where(overshot, last / 2, 2 * self._limits).clip(1e-12, LARGEST_STEP)
        least = np.where(fell_short, 2 * last, np.minimum(last / 10, 0.1) * overshot)
        least = np.where(self._excess == 0, 0.01, least)
        steps = np.where(np.abs(steps) < least, least * np.sign(excess), steps)
        before, steps = self.values, np.clip(steps, -self._limits, self._limits)
        self.values = np.maximum(self.guard(before * np.exp(steps)), before / FALL)
        self._taken, self._excess = np.log(self.values / before), excess
