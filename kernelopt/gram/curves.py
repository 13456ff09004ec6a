"""Any function of a distance as a table of cubics, which compiled code can read. For solvers only.

Each octave of t is cut into 2^bits equal pieces, so that a float's leading bits are the number of
its piece. Pieces that shrink with t follow any power of t at zero, such as the root in exp(-r).
"""

import math
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.kernels.hints import Profile

#: By the bytes in a float: the error to aim for, relative to the function's largest value, and the
#: bits to try. A kink takes the most, and spoils only its own piece.
_ERRORS = {4: 2e-7, 8: 1e-11}
_BITS = {4: (4, 6, 8), 8: (8, 10)}
#: The most octaves in a table: enough for a root at zero beside a far outlier.
_OCTAVES = 240
#: The octaves in which a table in float32 may end.
_FLOAT32_TOPS = range(-25, 100)
#: Smaller changes of the function are not used to estimate its slope.
_NOISE = 1e-9
#: On a piece from -1/2 to 1/2: Chebyshev's points, and the matrix from values to coefficients.
_NODES = np.cos(np.pi * (np.arange(4) + 0.5) / 4) / 2
_FIT = np.linalg.inv(np.vander(_NODES, increasing=True)).T


class Table(NamedTuple):
    """The cubics, a row for each, on t from `low` to `high`. The first is the value at zero."""

    pieces: Array
    bits: int
    low: float
    high: float


class Curve:
    """A profile's function, divided by `height`, on every t between two rows of X.

    Attributes:
        slope: The largest |f(t) - f(0)| / t that was seen.
    """

    def __init__(self, profile: Profile, X: Array) -> None:
        assert callable(profile.shape)
        self._function, self.height = profile.shape, 1.0
        sides = np.ptp(X, axis=0)
        across = sides.sum() if profile.pairing == "cityblock" else sides @ sides
        self._top = min(max(math.frexp(profile.gamma * across)[1], -700), 1000)
        probes = np.ldexp(math.sqrt(0.5), self._top - np.arange(_OCTAVES))
        values = self._values(np.append(0.0, probes))
        self.height = float(np.abs(values).max()) or 1.0
        self._at_zero = values[0] / self.height
        self._changes = np.abs(values[1:] - values[0]) / self.height
        self.slope = float(np.max(self._changes / probes, where=self._changes > _NOISE, initial=0))

    @property
    def fits_float32(self) -> bool:
        return self._top in _FLOAT32_TOPS

    def _values(self, t: Array) -> Array:
        """Zero where it is undefined, which is for `block` to report if two rows are that far."""
        with np.errstate(all="ignore"):
            values = np.asarray(self._function(t.flatten()), float).reshape(t.shape) / self.height
        return np.where(np.isfinite(values), values, 0.0)

    def table(self, dtype: np.dtype) -> Table:
        allowed = _ERRORS[dtype.itemsize]
        # It ends at the first two octaves in which the function has come to its value at zero.
        settled = np.maximum(self._changes[:-1], self._changes[1:]) < allowed / 2
        octaves = 1 + int(np.argmax(settled)) if settled.any() else _OCTAVES
        octaves = min(octaves, self._top - np.finfo(dtype).minexp)
        lows = np.ldexp(1.0, np.arange(self._top - octaves, self._top))[:, None, None]
        for bits in _BITS[dtype.itemsize]:
            places = np.arange(2**bits)[:, None] + 0.5 + np.append(_NODES, 0.0)
            values = self._values(lows * (1 + places / 2**bits)).reshape(-1, 5)
            pieces = values[:, :4] @ _FIT
            if np.abs(pieces[:, 0] - values[:, 4]).max() <= allowed:
                break
        pieces[0] = self._at_zero, 0, 0, 0
        pieces[np.abs(pieces) < allowed**2] = 0  # lest they be subnormal, and slow
        high = np.nextafter(dtype.type(2.0**self._top), dtype.type(0))
        return Table(pieces.astype(dtype), bits, float(lows.min()), float(high))
