"""The Gram matrix as solvers see it: a diagonal, and strips that give blocks and products."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.gram import many
from kernelopt.numerics.cholesky import LowRankFactor
from kernelopt.runtime.resources import Resources

if TYPE_CHECKING:
    from kernelopt.gram.features import FeatureSpace

#: Among fewer support rows, symmetry saves less than its Python costs.
_LEAST_SYMMETRIC = 1500


class Strip(ABC):
    """Some rows, made ready to be compared with any of the Gram's own rows, the *columns*."""

    size: int
    dtype: Any = np.float64

    @abstractmethod
    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        """Writes the kernel between `columns[j]` and every row to `out[indices[j], :size]`."""

    @abstractmethod
    def product(self, columns: Index, weights: Array) -> Array:
        """K[rows, columns] @ weights, in float64."""

    def own_product(self, rows: Index, weights: Array) -> Array:
        """K[rows, rows] @ weights, for the strip's own rows."""
        return self.product(rows, weights)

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
        has_float32: Whether strips can work in float32, at about twice the speed.
        symmetric: Whether a strip's `own_product` computes each pair of rows only once.
        mirrored: Whether entry (j, i) is within the error bound of entry (i, j) as well.
        features: A matrix F with K = F F', if the kernel has one and it is in memory.
        space: Products with such an F, whether or not it is in memory.
        diagonal: k(x, x). For a large approximated kernel it is an upper bound.
        remote: Whether products are computed on a cluster.
        roundings: In float64, entry (i, j) errs by at most U roundings_j sqrt(K_ii K_jj), beyond
            what the kernel's own `block` does. See `numerics.ball`.
        depth: The most roundings that a term goes through while `times` sums it.
    """

    cost: float
    held: int = 0
    stored: bool = False
    has_float32: bool = False
    symmetric: bool = False
    mirrored: bool = False
    remote: bool = False
    features: Rows | None = None
    space: "FeatureSpace | None" = None
    roundings: Array | float = 0.0
    depth: int

    def __init__(self, diagonal: Array, resources: Resources) -> None:
        self.diagonal = diagonal
        self.size = len(diagonal)
        self.resources = resources

    @abstractmethod
    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        """The strip of these rows; `float32` allows float32."""

    @abstractmethod
    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        """The strip of new rows, already encoded by the kernel."""

    def using(self, resources: Resources) -> Self:
        """The same matrix, on other threads and with another budget."""
        gram = copy.copy(self)
        gram.resources = resources
        return gram

    @property
    def spare_memory(self) -> int:
        return self.resources.memory - self.held

    def square(self, rows: Index) -> Array:
        """K[rows, rows] in float64."""
        return self.strip(rows).block(rows)

    def low_rank_factor(self, rows: Index, most: int, *, float32: bool = False) -> LowRankFactor:
        """That of K[rows, rows], with no pivots yet."""
        strip = self.strip(rows, float32=float32)
        return LowRankFactor(
            self.diagonal[rows],
            lambda indices: self.square(rows[indices]),
            lambda indices, out: strip.fill(rows[indices], out, np.arange(len(indices))),
            most,
            self.resources,
            dtype=strip.dtype,
        )

    def among(self, rows: Index, resources: Resources) -> "Gram | None":
        """The Gram matrix of these rows, if that is quicker to derive than to make afresh."""
        return None

    def times(self, weights: Array, *, float32: bool = False) -> Array:
        """K @ weights."""
        support = np.flatnonzero(weights)
        used = weights[support]
        if not self.symmetric or len(support) < max(_LEAST_SYMMETRIC, self.size / 8):
            return self.strip(np.arange(self.size), float32=float32).product(support, used)
        out, others = np.empty(self.size), np.flatnonzero(weights == 0)
        out[support] = self.strip(support, float32=float32).own_product(support, used)
        if len(others):
            out[others] = self.strip(others, float32=float32).product(support, used)
        return out

    def times_many(self, weights: Array, *, float32: bool = False) -> Array:
        """K @ each line of the weights. The lines share each evaluation of the kernel, if any."""
        if not self.shares_entries:
            return np.array([self.times(line, float32=float32) for line in weights])
        return many.by_blocks(self, weights, float32)

    @property
    def shares_entries(self) -> bool:
        """Whether its products go by the kernel's entries, here, and not by features."""
        return self.space is None and not self.remote

    @property
    def depth_of_many(self) -> int:
        """The `depth` of `times_many`, if it `shares_entries`."""
        return many.depth(self)

    def quadratic_form(self, weights: Array) -> float:
        """weights' K weights in float64."""
        support = np.flatnonzero(weights)
        used = weights[support]
        return float(used @ self.strip(support).own_product(support, used))

    def compact(self, weights: Array) -> Array:
        """Weights that give the same function, on fewer rows if that is easily had."""
        return weights
