"""The derivatives of random Fourier features.

A feature is cos(a), with a = 2 pi (w'e(x) + PHASE) for the kernel's encoding e. Its value and its
derivatives are all (c - (2 pi w'p)^2) cos(a) - 2 pi w'q sin(a), for a row [e, p, q, c]: the value
for [e, 0, 0, 1], the first derivative for [e, 0, e', 0] and the second for [e, e', e'', 0].
"""

import math
from dataclasses import replace

import numpy as np

from kernelopt.base.arrays import Array, Rows, squared_norms
from kernelopt.kernels.base import FeatureMap, Kernel, Traits
from kernelopt.kernels.fourier import PHASE, Waves
from kernelopt.kernels.hints import threadsafe_only
from kernelopt.kernels.maps import Columns, LengthScales
from kernelopt.kernels.stationary import Periodic
from kernelopt.kernels.taylor import Steps
from kernelopt.kernels.wrappers import Wrapper


def wave_parts(X: Array) -> list[Array]:
    """e, p, q and c."""
    return [*np.split(X[:, :-1], 3, axis=1), X[:, -1:]]


class WaveDerivatives(Kernel):
    """A row against a frequency, which is laid out as a value's row. Like `Wave`, it is no kernel
    between inputs, and its `diagonal` bounds the squares of a row's entries.

    Attributes:
        peaks: The largest angular frequency in each column.
    """

    def __init__(self, peaks: Array) -> None:
        self.peaks = peaks

    def block(self, X: Rows, Z: Rows) -> Array:
        (e, p, q, c), waves = wave_parts(X), wave_parts(Z)[0].T
        angles = 2 * math.pi * (e @ waves + PHASE)
        out, rows = np.cos(angles), np.flatnonzero(c == 0)
        first, second = (2 * math.pi * (each[rows] @ waves) for each in (p, q))
        out[rows] = -first * first * out[rows] - second * np.sin(angles[rows])
        return out

    def diagonal(self, X: Rows) -> Array:
        _, p, q, c = wave_parts(X)
        return (c[:, 0] + (np.abs(p) @ self.peaks) ** 2 + np.abs(q) @ self.peaks) ** 2

    def roundings(self, X: Rows, Z: Rows) -> float:
        """Those of a `Wave`, for the cosine and the sine; and 24 for their factors.

        A row's p and q have at most two entries that are not zero.
        """
        e, waves = wave_parts(X)[0], wave_parts(Z)[0]
        reach = math.sqrt(squared_norms(e).max() * squared_norms(waves).max())
        return (e.shape[1] + 4) * 2 * math.pi * (reach + 1) + 8 + 24

    __hints__ = threadsafe_only

    def _traits(self) -> Traits:
        return Traits(psd=True)


def wave_map(waves: Waves) -> FeatureMap:
    frequencies = waves.frequencies
    zeros, ones = np.zeros_like(frequencies), np.ones((len(frequencies), 1))
    kernel = WaveDerivatives(2 * math.pi * np.abs(frequencies).max(axis=0))
    return replace(waves._map, kernel=kernel, anchors=np.hstack([frequencies, zeros, zeros, ones]))


def wave_rows(waves: Waves, steps: Steps, orders: Array) -> Array:
    """The rows [e, p, q, c] for derivatives of these orders."""
    kernel, e, orders = waves.kernel, waves.encode(steps.points), orders[:, None]
    first = (np.arange(steps.points.shape[1]) == steps.columns[:, None]).astype(float)
    while isinstance(kernel, Wrapper):
        if isinstance(kernel, Columns | LengthScales):  # these are linear
            first = kernel._transform(first)
        elif not first.any():  # a map that sees no step may be any function
            break
        kernel = kernel.kernel
    second = np.zeros_like(e)
    if not first.any():
        first = second
    elif isinstance(kernel, Periodic):
        (cosines, sines), rates = np.hsplit(e, 2), np.tile(2 * math.pi / kernel.period * first, 2)
        first, second = rates * np.hstack([-sines, cosines]), -rates * rates * e
    p, q = first * (orders == 2), np.where(orders == 2, second, first)
    return np.hstack([e, p, q, orders == 0])
