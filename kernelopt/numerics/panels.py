"""A matrix that is packed once, to be multiplied by a few vectors many times."""

import numpy as np

from kernelopt.base.arrays import Array, aligned_empty
from kernelopt.compiled.lines import LINES, multiply_panels
from kernelopt.compiled.simd import VECTOR_BYTES
from kernelopt.runtime.resources import Resources


class Panels:
    """Its columns, in panels of one register's worth."""

    def __init__(self, matrix: Array, resources: Resources) -> None:
        (depth, self.width), self.resources = matrix.shape, resources
        lanes = VECTOR_BYTES // matrix.itemsize
        whole, rest = divmod(self.width, lanes)
        self.panels = aligned_empty((whole + 1, depth, lanes), matrix.dtype)
        self.panels[:whole] = matrix[:, : whole * lanes].reshape(depth, whole, lanes).swapaxes(0, 1)
        self.panels[whole] = np.pad(matrix[:, whole * lanes :], ((0, 0), (0, lanes - rest)))

    def __rmatmul__(self, lines: Array) -> Array:
        """In float64, though the sums are made in the matrix's own precision."""
        panels, count = self.panels, len(lines)
        weights = np.zeros((panels.shape[1], -(-count // LINES) * LINES), panels.dtype)
        weights[:, :count] = lines.T
        sums = aligned_empty((len(panels), weights.shape[1], panels.shape[2]), panels.dtype)
        sums[:] = 0
        parts = self.resources.split(len(panels), float(panels.size * weights.shape[1]))
        self.resources.map(lambda part: multiply_panels(panels[part], weights, sums[part]), parts)
        found = sums[:, :count].swapaxes(0, 1).astype(float, order="C")
        return found.reshape(count, -1)[:, : self.width]

    __array_ufunc__ = None
