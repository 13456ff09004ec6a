"""Semi-supervised learning, by a kernel that follows the shape of unlabelled data."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects, frozen, squared_norms
from kernelopt.base.errors import InputError, NotPSDError
from kernelopt.base.lazy import linalg
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import integer, number
from kernelopt.kernels.anchored import Anchored
from kernelopt.kernels.base import Kernel, Recipe, Traits, require_same_width, tiled_block, traits
from kernelopt.kernels.cubic import EIGEN_PRODUCTS, product, stoppable
from kernelopt.kernels.definite import negative_direction
from kernelopt.kernels.distances import distances
from kernelopt.kernels.nodes import laplacian_spectrum
from kernelopt.kernels.rows import Bundle, joined
from kernelopt.kernels.wrappers import ByValue, require_composable, shared_traits
from kernelopt.runtime.budget import keep, require_room
from kernelopt.runtime.clock import spans

#: The deformed kernel is a difference, and may be this many times smaller than its two terms.
_MOST_SHRINKAGE = 1e8
_SORTED_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Deformed(ByValue, Recipe):
    """The kernel whose squared norm is ||f||^2 + weight * sum (f(p) - f(q))^2 over a graph's edges.

    The graph joins each of `points` to its nearest neighbours in the kernel's own distance, so f
    changes little within a cluster. With the hinge loss and the squared norm this is the
    Laplacian SVM, and any other loss works alike. `lam` multiplies both terms.

    Args:
        kernel: A PSD kernel.
        points: The unlabelled inputs, usually together with the labelled ones.
        weight: The graph's weight, relative to `lam`.
        neighbors: How many nearest points each is joined to.
    """

    kernel: Kernel
    points: Any
    _: KW_ONLY
    weight: float = 1.0
    neighbors: int = 6

    def __post_init__(self) -> None:
        require_composable(self.kernel)
        points = frozen(self.kernel.prepare(self.points), self.points)
        size, neighbors = points.shape[0], integer("neighbors", self.neighbors, at_least=1)
        if size <= neighbors:
            raise InputError(
                f"neighbors is {neighbors}, but there are only {size} points. "
                "Give more points, or fewer neighbors."
            )
        require_room(f"The graph of {size:,} points", 64 * size**2, "Pass a sample of them.")
        weight = number("weight", self.weight, at_least=0)
        set_fields(self, points=points, weight=weight, neighbors=neighbors)

    def prepare(self, X: Any) -> Rows:
        rows = self.kernel.prepare(X)
        require_same_width(rows, self.points)
        return rows

    def fit(self, X: Rows) -> Kernel:
        size, rows = self.points.shape[0], X.shape[0]
        require_room(
            f"Deforming a kernel on {rows:,} rows by {size:,} points",
            max(64 * size**2, 8 * size * (size + 2 * rows)),
            "Pass a sample of the points.",
        )
        both = [X, self.points]
        both = both if X.ndim == self.points.ndim else [as_objects(rows) for rows in both]
        kernel = self.kernel.fit(joined(both, axis=0))
        encoded = kernel.encode(self.points)
        gram = tiled_block(kernel, encoded, encoded)
        if not traits(kernel).psd:
            self._require_psd(gram)
        # With R R' = weight L, the kernel is k(x, z) - k_x' R (I + R' K R)^-1 R' k_z.
        work = EIGEN_PRODUCTS * size**3
        values, root = stoppable(work, laplacian_spectrum, self._adjacency(gram))
        root *= np.sqrt(self.weight * values)
        stiffness = self.weight * values[-1] * np.diagonal(gram).max()
        if not stiffness <= _MOST_SHRINKAGE:
            raise InputError(
                f"weight={self.weight:g} with kernel values up to {gram.max():.2g} would lose most "
                "digits to rounding. Lower the weight, scale the data, or normalise the kernel."
            )
        values, vectors = stoppable(work, linalg.eigh, product(product(root.T, gram), root))
        basis = product(root, vectors / np.sqrt(1 + np.maximum(values, 0)))
        keep(8 * size * (size + rows))
        return Corrected(kernel, self.points, basis)

    def _require_psd(self, gram: Array) -> None:
        if (found := negative_direction(self.kernel, gram, np.arange(len(gram)))) is not None:
            raise NotPSDError(
                f"{self.kernel!r} has the eigenvalue {found[0]:.3g} on these points, so it has no "
                "norm to deform. Use a PSD kernel, or kernels.Repaired(kernel).",
                *found,
                self.points[: len(found[1])],
            )

    def _adjacency(self, gram: Array) -> Array:
        diagonal, adjacency = np.diagonal(gram), np.zeros_like(gram)
        for span in spans(len(gram), _SORTED_ENTRIES // len(gram)):
            # In this order, tiny values keep their digits.
            remoteness = (diagonal - diagonal.min()) - 2 * gram[span]
            np.fill_diagonal(remoteness[:, span], np.inf)
            keys = [remoteness]
            if self.points.ndim == 2:  # a narrow kernel is exactly zero for all but the nearest
                keys.insert(0, distances(self.points[span], self.points, "sqeuclidean"))
            np.put_along_axis(adjacency[span], np.lexsort(keys)[:, : self.neighbors], 1.0, axis=1)
        return np.maximum(adjacency, adjacency.T)

    def _traits(self) -> Traits:
        return shared_traits(self.kernel)

    def __repr__(self) -> str:
        return (
            f"Deformed({self.kernel!r}, <{self.points.shape[0]:,} points>, "
            f"weight={self.weight!r}, neighbors={self.neighbors})"
        )


class Corrected(Anchored):
    """A fitted `Deformed`: kernel(x, z) - c(x)'c(z), with c(x) = kernel(x, anchors) @ basis."""

    def encode(self, X: Rows) -> Rows:
        encoded = self.kernel.encode(X)
        return Bundle(encoded, product(self._similarities(encoded), self.basis))

    def block(self, X: Rows, Z: Rows) -> Array:
        return super().block(X.parts[0], Z.parts[0]) - X.parts[1] @ Z.parts[1].T

    __hints__ = Anchored._hints_of_other_values

    def diagonal(self, X: Rows) -> Array:
        return super().diagonal(X.parts[0]) - squared_norms(X.parts[1])

    def __repr__(self) -> str:
        return f"Deformed({self.kernel!r}, <{self.anchors.shape[0]:,} points>)"
