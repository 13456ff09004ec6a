"""Numbers that are known to within an error, and the model of rounding behind every such error.

An operation of IEEE arithmetic returns its exact result times 1 + d with |d| <= U, or underflows by
less than TINY. So n operations in a row, or a sum of n terms in any order, err by a relative
n U / (1 - n U) at most (Higham, "Accuracy and Stability of Numerical Algorithms", lemma 3.1).

Bounds are derived to first order in U, and are themselves computed in float64 from terms that are
not negative. The factor SAFE covers both, for up to 2^30 operations in a row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

#: The unit roundoff of float64.
U = 2.0**-53
#: The relative error assumed of exp, log, pow and their like in NumPy and SciPy: 4 ulps.
FUNCTION_ERROR = 8 * U
TINY = 2.0**-1022
SAFE = 1 + 2.0**-20
#: Above all that TINY adds to a bound that would otherwise be exactly zero.
UNDERFLOW = 1e-280


@dataclass(frozen=True, eq=False, slots=True)
class Ball:
    """A number, or an array of them, that lies within `error` of `value`.

    The result of an operation holds every exact result for numbers in the operands. A plain number
    or array counts as exact.
    """

    value: Any
    error: Any = 0.0

    __array_ufunc__ = None  # so that an array on the left leaves the operation to this class

    @property
    def upper(self) -> Any:
        """A float that is at least every number in the ball; infinite if nothing is known."""
        return np.fmin(self.value + self._reach(), np.inf)

    @property
    def lower(self) -> Any:
        """A float that is at most every number in the ball; infinite if nothing is known."""
        return np.fmax(self.value - self._reach(), -np.inf)

    def _reach(self) -> Any:
        """The error, and the rounding of adding it to the value. An exact value stays exact."""
        return SAFE * (self.error + U * abs(self.value) * (self.error != 0))

    def __getitem__(self, index: Any) -> "Ball":
        return Ball(self.value[index], np.broadcast_to(self.error, self.value.shape)[index])

    def __neg__(self) -> "Ball":
        return Ball(-self.value, self.error)

    def __abs__(self) -> "Ball":
        return Ball(abs(self.value), self.error)

    def __add__(self, other: Any) -> "Ball":
        other = other if isinstance(other, Ball) else Ball(other)
        total = self.value + other.value
        return Ball(total, SAFE * (self.error + other.error + U * abs(total)))

    def __sub__(self, other: Any) -> "Ball":
        return self + -other

    def __rsub__(self, other: Any) -> "Ball":
        return -self + other

    def __mul__(self, other: Any) -> "Ball":
        """(x + d)(y + e) - x y = x e + d (y + e)."""
        other = other if isinstance(other, Ball) else Ball(other)
        product = self.value * other.value
        spread = abs(self.value) * other.error + self.error * (abs(other.value) + other.error)
        return Ball(product, SAFE * (spread + U * abs(product)) + TINY)

    __radd__, __rmul__ = __add__, __mul__
