"""Kernel values that many fits have in common."""

import math
from collections.abc import Callable

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, is_sparse, squared_norms
from kernelopt.gram import Gram, GramSource, make_gram
from kernelopt.gram.blocks import StoredGram
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import Profile, Shape, require_finite, traits
from kernelopt.kernels.distances import distances, inner_products
from kernelopt.modelling.problem import Problem, form_of
from kernelopt.penalties.bound import RadialCost
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: Multiply-adds in an entry from which reading it is clearly cheaper than computing it again.
_COSTLY = 400
#: Compiled kernels work in float32 and on the support alone, so one fit costs less than a stored
#: matrix. Storing pays once the fits have this many times its entries between them.
_COMPILED_PASSES = 4
_BLOCK_ENTRIES = 1 << 20
#: |x|^2 + |z|^2 - 2 x'z has lost too many digits when it is this small beside its terms.
_CANCELLED = 1 / 16

_SHAPES: dict[Shape, Callable[[Array, float], Array]] = {
    Shape.EXP: lambda t, _: np.exp(-t),
    Shape.POWER: lambda t, power: t ** int(power),
}


class Distances:
    """Keeps the distances or inner products of some rows, for kernels that differ in width only."""

    def __init__(self) -> None:
        self._rows: Rows = None
        self._pairing = ""
        self.matrix = np.zeros((0, 0))

    def kernel_matrix(self, profile: Profile, X: Rows, resources: Resources) -> Array:
        size = X.shape[0]
        parts = resources.split(size, 0, most=max(1, _BLOCK_ENTRIES // size))
        if self._pairing != profile.pairing or not _same(self._rows, X):
            self._pairing, self.matrix = "", np.empty((size, size))
            pair = _pairing(X, profile.pairing)
            resources.map(lambda part: np.copyto(self.matrix[part], pair(part)), parts)
            self._rows, self._pairing = X, profile.pairing
        values = np.empty((size, size))

        def shape(part: slice) -> None:
            with np.errstate(over="ignore"):
                t = profile.gamma * self.matrix[part] + profile.offset
                values[part] = _SHAPES[profile.shape](t, profile.power)

        resources.map(shape, parts)
        return values


def _expansion_roundings(width: int, profile: Profile) -> Array | float:
    """`Gram.roundings` of a matrix from `Distances`.

    An expanded square errs by (2 d + 6) U (|x| + |z|)^2, which is at most twice that of the sizes,
    and it is kept only if it is `_CANCELLED` of them. Then t exp(-t) <= 1 / e.
    """
    return (2 * width + 6) * max(2 / _CANCELLED * math.exp(-1), profile.power)


def _same(X: Rows, Z: Rows) -> bool:
    if X is Z or X.shape != Z.shape or is_sparse(X) != is_sparse(Z):
        return X is Z
    return (X != Z).nnz == 0 if is_sparse(X) else np.array_equal(X, Z)


def _pairing(X: Rows, pairing: str) -> Callable[[slice], Array]:
    """The function that pairs some rows of X with all of them."""
    if pairing == "dot":
        return lambda part: inner_products(X[part], X)
    if pairing != "sqeuclidean" or is_sparse(X):
        return lambda part: distances(X[part], X, pairing)
    centred = X - X.mean(axis=0)
    norms = squared_norms(centred)

    def squares(part: slice) -> Array:
        sizes = norms[part, None] + norms
        block = sizes - 2 * centred[part] @ centred.T
        for row, line, limit in zip(X[part], block, _CANCELLED * sizes, strict=True):
            near = np.flatnonzero(line < limit)
            line[near] = squared_norms(X[near] - row)
        return block

    return squares


class SharedGram:
    """One kernel on one data set: checked once, and stored if that saves work.

    Args:
        passes: The entries in all the fits' Gram matrices, as a multiple of the whole matrix.
        kept: Distances to use, and to keep for the next kernel.

    Attributes:
        held: Bytes that it has taken from the budget.
        threadsafe: Whether several fits may use it at once.
    """

    def __init__(
        self, source: GramSource, resources: Resources, passes: float, kept: Distances | None = None
    ) -> None:
        self.source, self.resources = source, resources
        self._whole = gram = source.gram(resources)
        self._evidence = source.earlier_evidence()
        known = traits(source.fitted)
        if _worth_storing(gram, passes):
            profile = known.profile
            room = 8 * gram.size**2 <= resources.memory / 3
            with single_threaded_blas():
                if kept is not None and room and profile is not None and profile.shape in _SHAPES:
                    matrix = kept.kernel_matrix(profile, source.encoded, resources)
                    require_finite(source.fitted, matrix)
                    roundings = _expansion_roundings(source.encoded.shape[1], profile)
                else:
                    matrix, roundings = gram.square(np.arange(gram.size)).T, gram.roundings
            held = matrix.nbytes + (0 if kept is None else kept.matrix.nbytes)
            self._whole = StoredGram(matrix, resources, held=held, roundings=roundings)
        self.held = self._whole.held
        self.threadsafe = self._whole.stored or known.threadsafe

    def evidence(self, problem: Problem, used: Index | None = None) -> Evidence:
        """What is known of the `used` rows, by default those that have weight in the problem.

        A check of more rows serves, with its own tolerance: no principal submatrix has a lower
        eigenvalue than the whole.
        """
        needs_psd = isinstance(form_of(problem).cost, RadialCost)
        used = form_of(problem).used_rows if used is None else used
        for for_psd, mask, found in self._evidence:
            if for_psd == needs_psd and mask[used].all():
                return found
        found = self.source.evidence(self._whole, needs_psd=needs_psd, used=used)
        self._evidence.append((needs_psd, np.bincount(used, minlength=self._whole.size) > 0, found))
        return found

    def gram(self, resources: Resources, rows: Index | None = None) -> Gram:
        """The Gram matrix of these rows, or of all, for one fit and its threads."""
        source, whole = self.source, self._whole
        if rows is None:
            gram = whole.using(resources)
            gram.held = 0
            return gram
        return whole.among(rows, resources) or make_gram(
            source.fitted, take(source.encoded, rows), whole.diagonal[rows], resources
        )


def take(X: Rows, rows: Index) -> Rows:
    """X[rows]. On short rows `take` is several times faster than indexing."""
    return X[rows] if is_sparse(X) else X.take(rows, axis=0)


def _worth_storing(gram: Gram, passes: float) -> bool:
    """Whether fits with `passes` times the entries of this matrix should read it from memory."""
    if gram.stored or gram.space is not None or gram.cost < _COSTLY:
        return False
    often = passes > (_COMPILED_PASSES if gram.has_float32 else 1)
    return often and 8 * gram.size**2 <= gram.resources.memory / 2
