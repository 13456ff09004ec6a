"""The Nystroem approximation: a kernel projected onto some of the training rows."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.errors import InputError, NotPSDError
from kernelopt.base.lazy import linalg
from kernelopt.base.validation import choice
from kernelopt.kernels.approximate import Approximated, Approximation
from kernelopt.kernels.base import FeatureMap, Kernel, checked_diagonal, tiled_block, traits
from kernelopt.kernels.cubic import stoppable
from kernelopt.kernels.definite import looks_rounded, negative_direction
from kernelopt.numerics.cholesky import LowRankFactor, pivoted_cholesky
from kernelopt.runtime.budget import keep, require_room
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: A landmark is dropped if the others explain all but this share of it. Its feature would
#: magnify rounding errors by the inverse of the square root.
_LEAST_PIVOT = 1e-8
#: Landmarks are chosen among this many random rows for each, within limits on the factor's
#: entries and on the number of rows.
_CANDIDATES, _FACTOR_ENTRIES, _LEAST_CANDIDATES = 10, 1 << 24, 5000
_CHECKED_ROWS = 1000


@dataclass(frozen=True)
class Nystroem(Approximation):
    """k(x, Z) k(Z, Z)^-1 k(Z, z), for at most `rank` landmarks Z among the training rows.

    Solving takes time linear in the number of rows. The certificate is for this kernel and says
    so. Under a norm penalty a solution has coefficients on the landmarks only, where the two
    kernels agree, so it is the same model in the exact problem: `certify` can judge it there.

    Args:
        kernel: Any PSD kernel but a precomputed one.
        rank: The number of landmarks. Fewer are taken if they already explain the kernel.
        landmarks: "pivoted" draws each in proportion to what the earlier ones leave unexplained
            (randomly pivoted Cholesky, on a random sample of large data). "uniform" draws any.
        seed: For the draws.
    """

    _: KW_ONLY
    landmarks: str = "pivoted"

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("landmarks", self.landmarks, ("pivoted", "uniform"))

    def fit(self, X: Rows) -> Kernel:
        size, rank = X.shape[0], min(self.rank, X.shape[0])
        wanted = min(max(_CANDIDATES * rank, _LEAST_CANDIDATES), _FACTOR_ENTRIES // max(rank, 1))
        count = min(size, max(wanted, 2 * rank) if self.landmarks == "pivoted" else rank)
        # Whitening holds six squares. Choosing holds a factor, and a batch of its rows again.
        needed = max(48 * rank**2, 8 * count * (rank + min(rank, 128)))
        require_room(f"Nystroem features of rank {rank:,}", needed, "Lower the rank.")
        kernel, random = self.kernel.fit(X), np.random.default_rng(self.seed)
        if size == 0:
            return kernel
        indices = random.choice(size, count, replace=False)
        encoded = kernel.encode(X[indices])
        if not traits(kernel).psd:
            _require_psd(kernel, X, indices[:_CHECKED_ROWS], encoded[:_CHECKED_ROWS])
        if len(indices) > rank:
            chosen = _pivots(kernel, encoded, rank, self.seed)
            indices, encoded = indices[chosen], encoded[chosen]
        kept, basis = _whitening(kernel, encoded)
        keep(basis.nbytes)
        return Landmarks(kernel, X[indices[kept]], basis, indices[kept].astype(np.intp))


def _require_psd(kernel: Kernel, X: Rows, indices: Index, encoded: Rows) -> None:
    matrix = tiled_block(kernel, encoded, encoded)
    if (found := negative_direction(kernel, matrix, indices)) is not None:
        value, vector = found
        raise NotPSDError(
            f"{kernel!r} is not positive semi-definite: on {len(vector):,} of the training rows "
            f"its Gram matrix has the eigenvalue {value:.3g}. Nystroem features cannot "
            "approximate it. Use a PSD kernel.",
            value,
            vector,
            X[indices[: len(vector)]],
        )


def _pivots(kernel: Kernel, encoded: Rows, rank: int, seed: int) -> Index:
    def square(indices: Index) -> Array:
        return tiled_block(kernel, encoded[indices], encoded[indices])

    def fill(indices: Index, out: Array) -> None:
        out[:] = tiled_block(kernel, encoded[indices], encoded)

    with Resources() as resources, single_threaded_blas():
        diagonal = checked_diagonal(kernel, encoded)
        factor = LowRankFactor(diagonal, square, fill, rank, resources, seed=seed)
        factor.grow(rank)
    return factor.pivots


def _whitening(kernel: Kernel, encoded: Rows) -> tuple[Index, Array]:
    """The independent landmarks, and the inverse of their transposed Cholesky factor."""
    matrix = tiled_block(kernel, encoded, encoded)
    lengths = np.sqrt(np.maximum(np.diagonal(matrix), 0))
    if not lengths.any():
        raise InputError(
            f"{kernel!r} is zero on the rows that were drawn as landmarks, so there is nothing to "
            "approximate. Check the inputs, or raise the rank."
        )
    lengths[lengths == 0] = 1
    return stoppable(len(matrix) ** 3, _inverse_factor, matrix, lengths)


def _inverse_factor(matrix: Array, lengths: Array) -> tuple[Index, Array]:
    floor = 1e-4 if looks_rounded(matrix) else _LEAST_PIVOT
    factor, kept = pivoted_cholesky(matrix / lengths / lengths[:, None], floor)
    inverse = linalg.solve_triangular(factor[kept], np.diag(1 / lengths[kept]), lower=True)
    return kept, np.ascontiguousarray(inverse.T)


@dataclass(frozen=True, eq=False, repr=False)
class Landmarks(Approximated):
    """Its features are kernel(x, anchors) @ basis; the anchors are training rows, at `places`."""

    anchors: Rows
    basis: Array
    places: Index

    def _make_map(self) -> FeatureMap:
        return FeatureMap(self.kernel, self.kernel.encode(self.anchors), self.basis, 1, self.places)

    def _method(self) -> str:
        return f"Nystroem features of rank {len(self.basis):,}"
