"""A kernel with its training rows, and the choice of how to evaluate it."""

from functools import cached_property, partial

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.errors import InputError
from kernelopt.gram.base import Gram
from kernelopt.gram.blocks import BlockGram, MirroredGram, StoredGram
from kernelopt.gram.bordered import BorderedGram, DerivativeBlocks
from kernelopt.gram.features import FeatureGram, FeatureSpace
from kernelopt.gram.psd import Evidence, examine
from kernelopt.gram.storing import stored_if_cheaper
from kernelopt.gram.tables import StoredTable, similarity_table
from kernelopt.kernels.accuracy import Accuracy, accuracy
from kernelopt.kernels.algebra import Sum
from kernelopt.kernels.base import Kernel, checked_diagonal, hints, known_terms, tiled_block, traits
from kernelopt.kernels.derivatives import Differentiated, plain_kernel, points_of
from kernelopt.kernels.learned import Learned
from kernelopt.runtime.budget import budgeted
from kernelopt.runtime.resources import Resources

#: A kernel that needs checking keeps its stored matrix for later problems, up to this many rows.
_CHECKED_ROWS = 4000
#: Multiply-adds that an approximated kernel's exact diagonal may take; beyond, a bound serves.
_DIAGONAL_WORK = 2e9


def make_gram(
    kernel: Kernel,
    encoded: Rows,
    diagonal: Array,
    resources: Resources,
    landmarks: Index | None = None,
) -> Gram:
    """The fastest way to evaluate a fitted kernel on these encoded rows that may be believed."""
    gram = _local_gram(kernel, encoded, diagonal, resources, landmarks)
    if resources.client is None:
        return gram
    if traits(kernel).pairwise:
        raise InputError(
            "A precomputed matrix leaves a cluster nothing to compute. Leave `client` out, or "
            "pass the kernel itself."
        )
    from kernelopt.gram.remote import on_cluster

    if isinstance(gram, BorderedGram):  # a worker's inner Gram would round in its own way
        blocks = partial(DerivativeBlocks, kernel)
        return on_cluster(blocks(encoded, diagonal, resources), encoded, blocks)
    return on_cluster(gram, encoded, partial(make_gram, kernel))


def _local_gram(
    kernel: Kernel, encoded: Rows, diagonal: Array, resources: Resources, landmarks: Index | None
) -> Gram:
    known = traits(kernel)
    if known.pairwise:
        return StoredGram(encoded, resources)
    if known.explicit:
        space = FeatureSpace(StoredTable(encoded, resources))
        return FeatureGram(kernel, encoded, diagonal, resources, space)
    if (mapping := known.feature_map) is not None:
        table = similarity_table(mapping, encoded, resources)
        space = FeatureSpace(table, mapping.basis, landmarks, mapping.gain)
        return FeatureGram(kernel, encoded, diagonal, resources, space)
    if isinstance(kernel, Differentiated):
        return _bordered_gram(kernel, encoded, diagonal, resources)
    return _by_entries(kernel, encoded, diagonal, resources)


def _bordered_gram(kernel: Differentiated, X: Array, diagonal: Array, resources: Resources) -> Gram:
    """The leading rows that are plain values go by the plain kernel's own code."""
    n = int(np.argmax(np.append(X[:, -1], 1) != 0))
    inner: Gram = MirroredGram(np.zeros((0, 0)), resources)
    if n:
        encoded = kernel.kernel.encode(points_of(X[:n]))
        inner = _by_entries(kernel.kernel, encoded, diagonal[:n], resources)
    return BorderedGram(inner, diagonal, None, DerivativeBlocks(kernel, X, diagonal, resources))


def _by_entries(kernel: Kernel, encoded: Rows, diagonal: Array, resources: Resources) -> Gram:
    if terms := known_terms(kernel):
        from kernelopt.gram.fused import fused_gram

        if (gram := fused_gram(terms, encoded, diagonal, resources)) is not None:
            return gram
    return BlockGram(kernel, encoded, diagonal, resources)


def working_diagonal(kernel: Kernel, encoded: Rows) -> Array:
    """k(x, x), or a bound on it if it would cost as much as hundreds of passes."""
    mapping = traits(kernel).feature_map
    if mapping is None or encoded.shape[0] * mapping.anchors.shape[0] ** 2 <= _DIAGONAL_WORK:
        return checked_diagonal(kernel, encoded)
    return mapping.diagonal_bound(encoded)


def is_learned(kernel: Kernel) -> bool:
    return isinstance(plain_kernel(kernel), Learned)


class GramSource:
    """Does each piece of work on a kernel and its prepared rows once, when it is first needed.

    Problems that differ only in their loss, penalty or weights share one.
    """

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self.kernel, self.rows = kernel, rows
        self._held = 0
        self._matrix: Array | None = None
        self._evidence: dict[tuple[bool, bytes], Evidence] = {}

    def __reduce__(self) -> tuple[type, tuple[Kernel, Rows]]:
        return type(self), (self.kernel, self.rows)

    @cached_property
    def fitted(self) -> Kernel:
        return self.kernel.fit(self.rows)

    @property
    def is_fitted(self) -> bool:
        return "fitted" in vars(self)

    def fit_within(self, resources: Resources) -> None:
        """Fits the kernel within their memory, unless it has been fitted."""
        with budgeted(resources) as budget:
            _ = self.fitted
        self._held += budget.held

    @cached_property
    def encoded(self) -> Rows:
        return self.fitted.encode(self.rows)

    @cached_property
    def diagonal(self) -> Array:
        return checked_diagonal(self.fitted, self.encoded)

    @cached_property
    def diagonal_of_blocks(self) -> Array:
        """The diagonal by `block` alone, which is all that is believed of a user's kernel."""
        with np.errstate(all="ignore"):
            return Kernel.diagonal(self.fitted, self.encoded).astype(float)

    @cached_property
    def accuracy(self) -> Accuracy:
        """For a kernel that is PSD by construction."""
        with np.errstate(all="ignore"):
            return accuracy(self.fitted, self.rows, encoded=self.encoded)

    def gram(self, resources: Resources) -> Gram:
        self.fit_within(resources)
        if is_learned(self.kernel):
            from kernelopt.gram.learned import LearnedGram

        gram = LearnedGram(self, resources) if is_learned(self.kernel) else self._gram(resources)
        gram.held += min(self._held, resources.memory // 2)
        return gram

    def _gram(self, resources: Resources) -> Gram:
        size, known = self.rows.shape[0], traits(self.fitted)
        if known.feature_map is not None:
            diagonal = vars(self).get("diagonal")
            if diagonal is None:
                diagonal = working_diagonal(self.fitted, self.encoded)
            landmarks = known.feature_map.landmarks_among(self.encoded)
            return make_gram(self.fitted, self.encoded, diagonal, resources, landmarks)
        gram = make_gram(self.fitted, self.encoded, self.diagonal, resources)
        if isinstance(gram, BorderedGram):
            return gram.with_stored_border()
        most = known.stored_rows if known.psd else _CHECKED_ROWS
        if size > most or 8 * size * size > resources.memory / 4 or gram.stored or gram.remote:
            return gram
        if self._matrix is None and known.psd:
            self._matrix = tiled_block(self.fitted, self.encoded, self.encoded, resources.threads)
        if self._matrix is not None:
            kind = MirroredGram if known.psd else StoredGram
            return kind(self._matrix, resources, held=self._matrix.nbytes)
        gram = stored_if_cheaper(gram, passes=2)  # one for the check, and at least one to solve
        self._matrix = gram.matrix if isinstance(gram, StoredGram) else None
        return gram

    def summands(self) -> list["GramSource"]:
        """For a sum of kernels that has no explicit features: each part, as it was encoded here."""
        assert isinstance(self.fitted, Sum)
        return self._parts(self.fitted.parts)

    @cached_property
    def learned_parts(self) -> list["GramSource"]:
        """The same for a `Learned` kernel."""
        learned = plain_kernel(self.fitted)
        assert isinstance(learned, Learned)
        if learned is self.fitted:
            return self._parts(learned.kernels)
        return [self.with_fitted(part) for part in learned.kernels]

    def with_fitted(self, kernel: Kernel) -> "GramSource":
        """Another kernel, which has been fitted, on the same inputs and derivatives."""
        if isinstance(self.kernel, Differentiated):
            source = GramSource(Differentiated(kernel), self.rows)
        else:
            source = GramSource(kernel, kernel.prepare(self.rows))
        source.fitted = source.kernel
        return source

    def _parts(self, kernels: tuple[Kernel, ...]) -> list["GramSource"]:
        sources = [self.with_fitted(part) for part in kernels]
        for source, encoded in zip(sources, self.encoded.parts, strict=True):
            source.encoded = encoded
            if isinstance(encoded, np.ndarray) and np.array_equal(encoded, source.rows):
                source.rows = encoded  # so that they are known to be the inputs themselves
        return sources

    def solvers_gram(self, gram: Gram) -> Gram:
        """`gram`, or the same by hints that it does not use as they may be wrong."""
        known, given = known_terms(self.fitted), hints(self.fitted)
        if gram.space is not None or not (given.features or (given.profiles and not known)):
            return gram
        from kernelopt.gram.hinted import hinted_gram

        return hinted_gram(self.fitted, self.encoded, gram)

    def evidence(self, gram: Gram, *, needs_psd: bool, used: Index | None = None) -> Evidence:
        """How the kernel is known to be valid on the `used` rows, or all; raises if it is not."""
        if is_learned(self.kernel):  # the judge asks each part
            return Evidence("unchecked")
        used = np.arange(gram.size) if used is None else used
        key = needs_psd, np.packbits(np.bincount(used, minlength=gram.size)).tobytes()
        if key not in self._evidence:
            found = examine(self.fitted, self.rows, gram, used, needs_psd=needs_psd)
            if found.psd == "sampled":  # a larger budget may afford the full check
                return found
            self._evidence[key] = found
        return self._evidence[key]

    def earlier_evidence(self) -> list[tuple[bool, Array, Evidence]]:
        """The checks made so far: whether for PSD, a mask of the rows, and the outcome."""
        size = self.rows.shape[0]
        return [
            (needs_psd, np.unpackbits(np.frombuffer(mask, np.uint8), count=size), found)
            for (needs_psd, mask), found in list(self._evidence.items())
        ]
