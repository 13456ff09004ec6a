"""The kernels of several functions, each on its own rows: a block-diagonal Gram matrix."""

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.gram.base import Gram
from kernelopt.gram.source import GramSource
from kernelopt.gram.storing import passes_of_a_solve, stored_if_cheaper
from kernelopt.runtime.resources import Resources, single_threaded_blas


class JointGram(Gram):
    """It only multiplies. Entries are taken from its `parts`, which functions may share."""

    cost = 0.0

    def __init__(self, parts: Sequence[Gram], resources: Resources) -> None:
        super().__init__(np.concatenate([part.diagonal for part in parts]), resources)
        self.parts, self.held = list(parts), sum(part.held for part in set(parts))
        self._ends = list(itertools.accumulate(part.size for part in parts))[:-1]

    def _each(self, weights: Array) -> list[tuple[Gram, Array]]:
        return list(zip(self.parts, np.split(weights, self._ends), strict=True))

    def times(self, weights: Array, *, float32: bool = False) -> Array:
        return np.hstack([part.times(own, float32=float32) for part, own in self._each(weights)])

    def compact(self, weights: Array) -> Array:
        return np.hstack([part.compact(own) for part, own in self._each(weights)])

    def strip(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("The rows of different functions have no entry in common; use `parts`.")

    strip_of = strip


class JointSource(GramSource):
    """The sources of several functions."""

    def __init__(self, parts: Sequence[GramSource]) -> None:
        self.parts = list(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parts,)

    def gram(self, resources: Resources) -> Gram:
        """Each distinct kernel is made within an equal share of the memory."""
        grams, whole = dict.fromkeys(self.parts), resources.memory
        resources.memory = max(1, whole // len(grams))
        try:
            for source in grams:
                gram = source.gram(resources)
                with single_threaded_blas():
                    passes = self.parts.count(source) * passes_of_a_solve(gram)
                    grams[source] = stored_if_cheaper(gram, passes)
        finally:
            resources.memory = whole
        return JointGram([grams[source] for source in self.parts], resources)  # type: ignore[misc]

    def solvers_gram(self, gram: Gram) -> Gram:
        exact = dict(zip(self.parts, grams_of(gram), strict=True))
        fast = {source: source.solvers_gram(own) for source, own in exact.items()}
        return JointGram([fast[source] for source in self.parts], gram.resources)


def grams_of(gram: Gram) -> list[Gram]:
    """That of each function."""
    return gram.parts if isinstance(gram, JointGram) else [gram]


def sources_of(source: GramSource) -> list[GramSource]:
    """That of each function."""
    return source.parts if isinstance(source, JointSource) else [source]
