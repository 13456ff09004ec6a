"""The p-norm of a short vector with no negative entry, and a bound on its rounding."""

import math

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.numerics.ball import FUNCTION_ERROR, Ball, U
from kernelopt.numerics.intervals import Interval


def dual_exponent(p: float) -> float:
    """The p* with 1 / p + 1 / p* = 1."""
    return math.inf if p == 1 else p / (p - 1)


def norm(x: Array, p: float) -> float:
    """The largest entry is taken out first, so that no power overflows."""
    largest = float(np.max(x))
    if p == math.inf or not 0 < largest < math.inf:
        return largest
    return largest * float(np.sum((x / largest) ** p)) ** (1 / p)


def enclose_norm(lower: Array, value: Array, upper: Array, p: float) -> Ball:
    """Holds the norm of every x >= 0 between the ends, and for every p within a relative 4 U.

    The norm rises with each entry. Of its n powers each errs by a relative p U + FUNCTION_ERROR,
    or underflows beside a sum of at least 1, and adding them takes n U. The root divides all that
    by p. A change d in 1 / p moves the norm by a factor of at most n^d, which covers p and the
    rounding of 1 / p by 5 U log n. The root itself and the last product make up the rest.
    """
    least, middle, greatest = (norm(np.maximum(x, 0.0), p) for x in (lower, value, upper))
    share = 2 * FUNCTION_ERROR + (2 + len(value) + 5 * math.log(len(value))) * U
    return Interval(least, greatest).widened(share).around(middle) if greatest else Ball(0.0)
