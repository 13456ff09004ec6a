"""The Gram matrices of a `Learned` kernel's parts, and their sum at given weights."""

from typing import Any, NoReturn, Self, cast

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.gram.base import Gram, Strip
from kernelopt.gram.blocks import MirroredGram, StoredGram
from kernelopt.gram.joint import JointSource, grams_of
from kernelopt.gram.source import GramSource
from kernelopt.gram.storing import stored_if_cheaper
from kernelopt.kernels.base import known_terms, traits
from kernelopt.kernels.derivatives import plain_kernel
from kernelopt.kernels.learned import Learned, unlearned
from kernelopt.runtime.clock import pause, spans
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: A search for the weights reads each matrix about this many times over.
_PASSES = 10.0


def weighted_source(source: GramSource, weights: Array | None) -> GramSource:
    """That of its `Learned` kernel at these weights; with none, the source itself."""
    if weights is None:
        return source
    return source.with_fitted(plain_kernel(source.fitted)._at(weights))  # type: ignore[attr-defined]


class LearnedGram(Gram):
    """It has no entries, but its `parts` have, and so has the Gram matrix `at` any weights."""

    cost = 0.0

    def __init__(self, source: GramSource, resources: Resources) -> None:
        self.kernel = cast(Learned, plain_kernel(source.fitted))
        self.source, self.sources = source, source.learned_parts
        self.parts = grams_of(JointSource(self.sources).gram(resources))
        self.held = sum(part.held for part in self.parts)
        with single_threaded_blas():
            for m, part in enumerate(self.parts):
                if self.held + 8 * part.size**2 <= resources.memory / 2:
                    self.parts[m] = stored_if_cheaper(part, _PASSES)
                    self.held += self.parts[m].held - part.held
        diagonals = [part.diagonal for part in self.parts]
        super().__init__(self.kernel._equal_weights @ diagonals, resources)

    def using(self, resources: Resources) -> Self:
        gram = super().using(resources)
        gram.parts = [part.using(resources) for part in self.parts]
        return gram

    def at(self, weights: Array) -> tuple[GramSource, Gram]:
        """Compiled parts are fused into one pass. Any others are added up as they are."""
        source, used = weighted_source(self.source, weights), np.flatnonzero(weights)
        parts, kernels = [self.parts[m] for m in used], [self.sources[m].fitted for m in used]
        matrices = [part.matrix for part in parts if isinstance(part, StoredGram)]
        if len(matrices) == len(parts) and 32 * self.size**2 <= self.spare_memory:
            total = np.zeros((self.size, self.size))
            for weight, matrix in zip(weights[used], matrices, strict=True):
                total += weight * matrix
                pause()
            gram: Gram = MirroredGram(total, self.resources, held=2 * total.nbytes)
        elif all(known_terms(plain_kernel(each)) or traits(each).explicit for each in kernels):
            gram = source.gram(self.resources)
        else:
            gram = _SumGram(parts, weights[used], self.resources)
        gram.held += self.held
        return source, gram

    def strip(self, *_: Any, **__: Any) -> NoReturn:
        raise unlearned()

    strip_of = strip


class _SumGram(Gram):
    """For solvers alone, as it states no bound on its errors."""

    def __init__(self, parts: list[Gram], weights: Array, resources: Resources) -> None:
        super().__init__(weights @ [part.diagonal for part in parts], resources)
        self.each = list(zip(weights.tolist(), parts, strict=True))
        self.cost, self.mirrored = sum(p.cost for p in parts), all(p.mirrored for p in parts)

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return _SumStrip([(weight, part.strip(rows)) for weight, part in self.each], len(rows))

    def strip_of(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("New rows are for the weighted kernel's own Gram matrix.")

    def times(self, weights: Array, *, float32: bool = False) -> Array:
        return np.sum([w * part.times(weights, float32=float32) for w, part in self.each], axis=0)


class _SumStrip(Strip):
    #: The most entries of one part that are held at once.
    entries = 1 << 19

    def __init__(self, each: list[tuple[float, Strip]], size: int) -> None:
        self.each, self.size = each, size

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        for span in spans(len(columns), max(1, self.entries // max(self.size, 1))):
            blocks = (weight * strip.block(columns[span]) for weight, strip in self.each)
            out[indices[span], : self.size] = sum(blocks)

    def product(self, columns: Index, weights: Array) -> Array:
        return np.sum([w * strip.product(columns, weights) for w, strip in self.each], axis=0)
