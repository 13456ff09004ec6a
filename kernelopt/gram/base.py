"""The Gram matrix as solvers see it: a diagonal, and strips that give blocks and products."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kernelopt.arrays import EPS, Array, Index, Rows
from kernelopt.resources import Resources


class Strip(ABC):
    """Some rows, made ready to be compared with any of the Gram's own rows, the *columns*."""

    size: int
    dtype: Any = np.float64

    @abstractmethod
    def fill(self, columns: Index, out: Array, places: Index) -> None:
        """Writes the kernel between `columns[j]` and every row to `out[places[j], :size]`."""

    @abstractmethod
    def product(self, columns: Index, weights: Array) -> Array:
        """K[rows, columns] @ weights, in float64."""

    def block(self, columns: Index) -> Array:
        """K[columns, rows]."""
        out = np.empty((len(columns), self.size), self.dtype)
        self.fill(columns, out, np.arange(len(columns)))
        return out


class Gram(ABC):
    """The kernel between every pair of `size` rows, computed on demand.

    Attributes:
        cost: Roughly the multiply-adds that one entry takes.
        held: Bytes of the memory budget that this object has taken.
        stored: Whether the whole matrix is in memory, so that caching rows is pointless.
        has_single: Whether strips can work in float32, at about twice the speed.
        features: A matrix F with K = F F', if the kernel has one.
    """

    cost: float
    held: int = 0
    stored: bool = False
    has_single: bool = False
    features: Rows | None = None
    #: How many times the machine epsilon an entry may be off, relative to the diagonal.
    _entry_error: float = 4.0

    def __init__(self, diagonal: Array, resources: Resources) -> None:
        self.diagonal = diagonal
        self.size = len(diagonal)
        self.resources = resources

    @abstractmethod
    def strip(self, rows: Index, *, single: bool = False) -> Strip:
        """The strip of these rows; `single` allows float32."""

    @abstractmethod
    def strip_of(self, encoded: Rows) -> Strip:
        """The strip of new rows, already encoded by the kernel."""

    @property
    def spare_memory(self) -> int:
        return self.resources.memory - self.held

    def square(self, rows: Index) -> Array:
        """K[rows, rows] in float64."""
        return self.strip(rows).block(rows)

    def times(self, weights: Array) -> Array:
        """K @ weights in float64."""
        support = np.flatnonzero(weights)
        return self.strip(np.arange(self.size)).product(support, weights[support])

    def quadratic_form(self, weights: Array) -> float:
        """weights' K weights in float64."""
        support = np.flatnonzero(weights)
        return float(weights[support] @ self.strip(support).product(support, weights[support]))

    def rounding(self, weights: Array) -> Array:
        """An estimate of the rounding error in each entry of `times(weights)`.

        |K_ij| <= sqrt(K_ii K_jj), and the errors of separate terms add like a random walk.
        """
        lengths = np.sqrt(np.abs(self.diagonal))
        return self._entry_error * EPS * float(np.linalg.norm(weights * lengths)) * lengths
