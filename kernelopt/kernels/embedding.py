"""A kernel between sets, or between samples of distributions."""

from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, as_objects, dense, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.kernels.base import Kernel, Traits, checked_block, traits
from kernelopt.kernels.maps import as_inputs
from kernelopt.kernels.rows import Ragged
from kernelopt.kernels.wrappers import Wrapper, fit_to_derived
from kernelopt.runtime.clock import paused, spans

#: Elements on each side of one block of the inner kernel.
_ELEMENTS = 512


def _as_bag(bag: Any, index: int) -> Any:
    """A copy whose elements are in an order that is the same in every process."""
    if is_sparse(bag) or hasattr(bag, "__array__"):
        bag = np.array(dense(bag))[()]
    if isinstance(bag, str | bytes | Mapping) or not isinstance(bag, Collection) or len(bag) == 0:
        raise InputError(
            f"MeanEmbedding takes non-empty collections, but row {index} of X is {bag!r:.60}. "
            "Give each input as a matrix of points, a list or a set."
        )
    if isinstance(bag, np.ndarray):
        return bag
    return sorted(bag, key=repr) if isinstance(bag, Set) else list(bag)


@dataclass(frozen=True)
class MeanEmbedding(Wrapper):
    """k(A, B) = the mean of kernel(a, b) over the elements a of A and b of B.

    Each input is a non-empty collection of what `kernel` takes: a matrix of points, or a list or
    set of numbers, strings or other objects. k(A, A) + k(B, B) - 2 k(A, B) is the squared maximum
    mean discrepancy of two samples.
    """

    def prepare(self, X: Any) -> Rows:
        bags = as_objects([_as_bag(bag, index) for index, bag in enumerate(as_objects(X))])
        if len(bags):
            self._elements(bags)
        return bags

    def fit(self, X: Rows) -> Kernel:
        return self._around(fit_to_derived(self.kernel, self._elements(X)))

    def encode(self, X: Rows) -> Rows:
        lengths = np.fromiter(map(len, X), np.intp, len(X))
        bags = Ragged(self.kernel.encode(self._elements(X)), lengths)
        if not self._traits().explicit:
            return bags
        return _averaging(bags.positions()[0], lengths) @ bags.items

    def block(self, X: Rows, Z: Rows) -> Array:
        if self._traits().explicit:
            return super().block(X, Z)
        out, pieces = np.zeros((X.shape[0], Z.shape[0])), list(_pieces(Z))
        for rows, left, x in paused(_pieces(X)):
            for columns, right, z in paused(pieces):
                out[rows, columns] += (right @ (left @ checked_block(self.kernel, x, z)).T).T
        return out

    def diagonal(self, X: Rows) -> Array:
        if self._traits().explicit:
            return super().diagonal(X)
        return np.array([self.block(X[one], X[one])[0, 0] for one in spans(X.shape[0], 1)])

    def _elements(self, bags: Rows) -> Rows:
        return self.kernel.prepare(as_inputs([element for bag in bags for element in bag]))

    __hints__ = Wrapper._hints_of_other_values

    def _traits(self) -> Traits:
        return replace(traits(self.kernel), feature_map=None)


def _averaging(owners: Index, lengths: Array) -> Any:
    """The sparse matrix that takes each bag's share of a mean over these elements."""
    from scipy.sparse import csr_array

    return csr_array((1 / lengths[owners], (owners, np.arange(len(owners)))))


def _pieces(bags: Ragged) -> Iterator[tuple[slice, Any, Rows]]:
    """Runs of elements: the bags they belong to, the matrix that averages them, and themselves."""
    owners, positions = bags.positions()
    indices = bags.starts[owners] + positions
    for start in range(0, len(owners), _ELEMENTS):
        run = slice(start, start + _ELEMENTS)
        span = slice(owners[start], owners[run][-1] + 1)
        yield (
            span,
            _averaging(owners[run] - span.start, bags.lengths[span]),
            bags.items[indices[run]],
        )
