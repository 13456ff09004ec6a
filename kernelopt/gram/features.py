"""Gram matrices K = F F' with finite features F, where a product is linear in the rows."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, dense, is_sparse
from kernelopt.gram.base import Strip
from kernelopt.gram.blocks import BlockGram, KernelStrip
from kernelopt.gram.tables import StoredTable, Table
from kernelopt.kernels.base import Kernel
from kernelopt.numerics.cholesky import weighted_square
from kernelopt.runtime.resources import Resources

#: Products may be in float32 while their error, magnified by the basis, stays below this.
_FLOAT32_ERROR = 1e-3
_BLOCK_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """F = table @ basis, where the basis may be a number. A model in it is f = F w.

    Attributes:
        landmarks: The rows that are the table's anchors, if it has any among its own rows.
        gain: The kernel between the landmarks is this times the table's values there.
    """

    table: Table
    basis: Array | float = 1.0
    landmarks: Index | None = None
    gain: float = 1.0

    @property
    def width(self) -> int:
        return self.basis.shape[1] if isinstance(self.basis, np.ndarray) else self.table.width

    @cached_property
    def has_float32(self) -> bool:
        if not (self.table.has_float32 and isinstance(self.basis, np.ndarray)):
            return self.table.has_float32
        magnified = np.linalg.norm(self.basis * self.table.anchor_lengths[:, None])
        return bool(np.finfo(np.float32).eps * magnified < _FLOAT32_ERROR)

    def raw(self, w: Array) -> Array:
        """The weights of the table's own columns."""
        return self.basis @ w if isinstance(self.basis, np.ndarray) else self.basis * w

    def apply(self, w: Array, rows: Index, float32: bool = False) -> Array:
        """F[rows] @ w."""
        return self.table.apply(self.raw(w), rows, float32 and self.has_float32)

    def gather(self, weights: Array, rows: Index, float32: bool = False) -> Array:
        """weights @ F[rows]."""
        used = np.flatnonzero(weights)
        total = self.table.gather(weights[used], rows[used], float32 and self.has_float32)
        return total @ self.basis if isinstance(self.basis, np.ndarray) else self.basis * total

    def moment(
        self, weights: Array, rows: Index, border: Array, pause: Callable[[], None]
    ) -> Array:
        """G' diag(weights) G for G = [F[rows], border']: a Hessian in w and the offsets."""
        table, width = self.table, self.table.width
        total = np.zeros((width + len(border), width + len(border)))
        most = max(width // 2, min(_BLOCK_ENTRIES, table.resources.memory // 64) // width)
        for batch in table.resources.split(len(rows), 0, most=most):
            pause()
            root, block = np.sqrt(weights[batch]), table.take(rows[batch])
            edge = border[:, batch] * root
            if is_sparse(block) and block.nnz < math.prod(block.shape) / 32:
                scaled = block.multiply(root[:, None]).tocsr()
                total[:width, :width] += dense(scaled.T @ scaled)
            else:
                inner = weighted_square(dense(block).T, weights[batch], table.resources, pause)
                total[:width, :width] += inner
            total[width:, :width] += edge * root @ block
            total[width:, width:] += edge @ edge.T
        inner = np.dot(np.transpose(self.basis), np.dot(total[:width, :width], self.basis))
        mixed = np.dot(total[width:, :width], self.basis)
        return np.block([[inner, mixed.T], [mixed, total[width:, width:]]])

    def on_landmarks(self, w: Array) -> Array:
        """Coefficients that give w, and are zero but on the landmarks."""
        coef = np.zeros(self.table.size)
        coef[self.landmarks] = self.raw(w) / self.gain
        return coef

    def squares(self, weights: Array, rows: Index) -> Array:
        """The diagonal of `moment` in w."""
        block = self.table.take(rows)
        if isinstance(self.basis, np.ndarray):
            return weights @ (block @ self.basis) ** 2
        return self.basis**2 * (weights @ (block.power(2) if is_sparse(block) else block**2))


class FeatureGram(BlockGram):
    """Blocks come from the kernel; products and norms go through w = F'a."""

    space: FeatureSpace

    def __init__(
        self, kernel: Kernel, X: Rows, diagonal: Array, resources: Resources, space: FeatureSpace
    ) -> None:
        super().__init__(kernel, X, diagonal, resources)
        self.space, self.held = space, space.table.held
        if isinstance(space.table, StoredTable):
            self.features = X
        else:
            self.cost += 3 * space.width
        self._recent: list[tuple[Index, Array, Array]] = []

    def using(self, resources: Resources) -> "FeatureGram":
        gram = super().using(resources)
        gram.space = dataclasses.replace(self.space, table=self.space.table.using(resources))
        return gram

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return _FeatureStrip(self, self.X, rows, self.space)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        table = self.space.table.like(encoded, self.resources)
        space = FeatureSpace(table, self.space.basis)
        return _FeatureStrip(self, encoded, np.arange(encoded.shape[0]), space)

    def weight_vector(self, columns: Index, weights: Array) -> Array:
        """F[columns]' weights. The same sum is asked for several times, so a few are kept."""
        for earlier_columns, earlier, w in self._recent:
            if np.array_equal(earlier, weights) and np.array_equal(earlier_columns, columns):
                return w
        raw = self.space.table.careful_gather(weights, columns, np.zeros(len(columns)))[0]
        w = np.dot(raw, self.space.basis)
        self._recent = [(columns.copy(), weights.copy(), w), *self._recent[:2]]
        return w

    def _weight_vector_of_all(self, weights: Array) -> Array:
        support = np.flatnonzero(weights)
        return self.weight_vector(support, weights[support])

    def quadratic_form(self, weights: Array) -> float:
        w = self._weight_vector_of_all(weights)
        return float(w @ w)

    def compact(self, weights: Array) -> Array:
        landmarks = self.space.landmarks
        if landmarks is None or not np.delete(weights, landmarks).any():
            return weights
        return self.space.on_landmarks(self._weight_vector_of_all(weights))


class _FeatureStrip(KernelStrip):
    gram: FeatureGram

    def __init__(self, gram: FeatureGram, X: Rows, rows: Index, space: FeatureSpace) -> None:
        super().__init__(gram, X, rows)
        self.space = space

    def product(self, columns: Index, weights: Array) -> Array:
        return self.space.apply(self.gram.weight_vector(columns, weights), self.rows)
