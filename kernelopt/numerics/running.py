"""Running sums of exponentials, for exponents of any size."""

import itertools

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.numerics.ball import FUNCTION_ERROR, Ball, U
from kernelopt.numerics.intervals import Interval

#: Within a stretch, the running maximum rises by less than this, so that exp stays in range.
_RISE = 300.0


class RunningSum:
    """That of exp(x). It is summed in stretches, each relative to its own greatest x.

    Attributes:
        logs: Its logarithms.
    """

    def __init__(self, x: Array) -> None:
        greatest = np.maximum.accumulate(x)
        levels = np.floor((greatest - greatest[-1:]) / -_RISE)
        cuts = [0, *(1 + np.flatnonzero(np.diff(levels) < 0)).tolist(), len(x)] if len(x) else [0]
        self.stretches = list(itertools.starmap(slice, itertools.pairwise(cuts)))
        tops = greatest[[cut - 1 for cut in cuts[1:]]]
        self.carries = np.exp(-np.diff(tops, prepend=-np.inf))
        origins = np.repeat(tops, np.diff(cuts))
        self.powers = np.exp(x - origins)
        self.sums = self._accumulate(self.powers)
        self.logs = origins + np.log(self.sums)

    def _accumulate(self, terms: Array) -> Array:
        sums, before = np.empty(len(terms)), 0.0
        for stretch, carry in zip(self.stretches, self.carries, strict=True):
            sums[stretch] = np.cumsum(terms[stretch]) + carry * before
            before = sums[stretch.stop - 1]
        return sums

    def means(self, values: Array) -> Array:
        """The running means of the values, with the weights exp(x)."""
        return self._accumulate(self.powers * values) / self.sums


def running_log_sum(x: Array) -> Array:
    """log(cumsum(exp(x)))."""
    return RunningSum(x).logs


def enclose_running_log_sum(x: Ball) -> Ball:
    """The same over a ball. It rises with each x, so each end of the ball is rounded outwards.

    After the round with a given `reach`, each entry covers twice that many, so none goes through
    more than log2(n) rounds. A round takes m + log1p(exp(-d)), with m the greater of two numbers
    and d their distance. Rounding d costs at most U d exp(-d) < U. The exp is at most 1 and the
    log1p below 0.7, so they cost 1.7 `FUNCTION_ERROR`. The sum, and moving it, cost U of it each.
    """
    ends, outwards, reach = np.array([x.lower, x.upper]), np.array([[-1.0], [1.0]]), 1
    while reach < ends.shape[1]:
        left, right = ends[:, :-reach], ends[:, reach:]
        joined = np.maximum(left, right) + np.log1p(np.exp(-np.abs(left - right)))
        ends[:, reach:] = joined + outwards * (3 * U * np.abs(joined) + 2 * FUNCTION_ERROR)
        reach *= 2
    return Interval(*ends).around(ends.mean(axis=0))
