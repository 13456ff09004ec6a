"""A kernel with its training rows, and the choice of how to evaluate it."""

from functools import cached_property

import numpy as np

from kernelopt.arrays import Array, Rows, dense, is_sparse
from kernelopt.gram.base import Gram
from kernelopt.gram.blocks import BlockGram, FeatureGram, StoredGram
from kernelopt.gram.psd import Evidence, examine
from kernelopt.kernels.base import Kernel, checked_diagonal, traits
from kernelopt.resources import Resources

#: Sparse rows up to this width take the compiled path, as a dense copy, if the budget allows.
_NARROW = 1024
#: A kernel that needs checking is evaluated once and kept, up to this many rows.
_STORED_ROWS = 4000


def make_gram(kernel: Kernel, encoded: Rows, diagonal: Array, resources: Resources) -> Gram:
    """The fastest way to evaluate a fitted kernel on these encoded rows."""
    known = traits(kernel)
    if known.pairwise:
        return StoredGram(encoded, resources)
    if known.explicit:
        return FeatureGram(kernel, encoded, diagonal, resources)
    if known.profile is not None:
        copy = 8 * encoded.shape[0] * encoded.shape[1] if is_sparse(encoded) else 0
        if not copy or (encoded.shape[1] <= _NARROW and copy <= resources.memory / 2):
            from kernelopt.gram.fused import FusedGram

            gram = FusedGram(known.profile, dense(encoded), diagonal, resources)
            gram.held = copy
            return gram
    return BlockGram(kernel, encoded, diagonal, resources)


class GramSource:
    """Does each piece of work on a kernel and its prepared rows once, when it is first needed.

    Problems that differ only in their loss, penalty or weights share one.
    """

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self.kernel, self.rows = kernel, rows
        self._matrix: Array | None = None
        self._evidence: dict[bool, Evidence] = {}

    def __reduce__(self) -> tuple[type, tuple[Kernel, Rows]]:
        return type(self), (self.kernel, self.rows)

    @cached_property
    def fitted(self) -> Kernel:
        return self.kernel.fit(self.rows)

    @cached_property
    def encoded(self) -> Rows:
        return self.fitted.encode(self.rows)

    @cached_property
    def diagonal(self) -> Array:
        return checked_diagonal(self.fitted, self.encoded)

    def gram(self, resources: Resources) -> Gram:
        size = self.rows.shape[0]
        gram = make_gram(self.fitted, self.encoded, self.diagonal, resources)
        small = size <= _STORED_ROWS and 8 * size * size <= resources.memory / 4
        if small and not gram.stored and not traits(self.fitted).psd:
            if self._matrix is None:
                self._matrix = gram.square(np.arange(size)).T
            return StoredGram(self._matrix, resources, held=self._matrix.nbytes)
        return gram

    def evidence(self, gram: Gram, *, needs_psd: bool) -> Evidence:
        """How the kernel is known to be valid here; raises if it is found not to be."""
        if needs_psd not in self._evidence:
            evidence = examine(self.fitted, self.rows, gram, needs_psd=needs_psd)
            if evidence.psd == "sampled":  # a larger budget may afford the full check
                return evidence
            self._evidence[needs_psd] = evidence
        return self._evidence[needs_psd]
