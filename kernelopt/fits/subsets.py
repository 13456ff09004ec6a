"""Which rows of a data set each of many problems has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from kernelopt.base.arrays import Array, Index

T = TypeVar("T")

#: Up to this many items are quick to make, and so are handed out as a tuple.
FEW = 1000


class Lazy(Sequence[T]):
    """Like a tuple, but each item is made when it is asked for."""

    def _item(self, index: int) -> T:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return tuple(map(self._item, chosen)) if isinstance(chosen, range) else self._item(chosen)

    def __iter__(self) -> Any:
        return map(self._item, range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self):,} {type(self).__name__.lower()}, each made when it is asked for>"

    def published(self) -> Sequence[T]:
        return tuple(self) if len(self) <= FEW else self


def spans(starts: Index, sizes: Index) -> Index:
    """The ranges of these sizes from these starts, one after another."""
    return np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)


@dataclass(frozen=True, eq=False, repr=False)
class Subsets(Lazy[Index | None]):
    """The rows of each problem, or None for all `size` of them.

    A problem's *members* are the rows at which its coefficients need not be zero.

    Attributes:
        labels: For a problem on each pair of classes: each row's class, or -1 for none.
        whole: Whether each pair has all the rows even so, with no weight on the others.
    """

    size: int
    problems: int
    labels: Array | None = None
    whole: bool = False

    @classmethod
    def of_pairs(cls, labels: Array, *, whole: bool) -> "Subsets":
        """The pairs (0, 1), (0, 2), ... of the classes that have rows."""
        count = int(np.count_nonzero(np.bincount(labels[labels >= 0])))
        if count == 2:
            return cls(len(labels), 1)
        return cls(len(labels), count * (count - 1) // 2, labels, whole)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.size, self.problems, self.labels, self.whole)

    def __len__(self) -> int:
        return self.problems

    def _item(self, index: int) -> Index | None:
        return None if self.labels is None or self.whole else self.members_of(index)

    @cached_property
    def class_rows(self) -> list[Index]:
        """Those of each class that has any."""
        order, starts, sizes = self._by_class
        return [order[start : start + size] for start, size in zip(starts, sizes, strict=True)]

    @cached_property
    def _by_class(self) -> tuple[Index, Index, Index]:
        assert self.labels is not None
        sizes = np.bincount(self.labels[self.labels >= 0])
        order, sizes = np.argsort(self.labels, kind="stable")[-sizes.sum() :], sizes[sizes > 0]
        return order, sizes.cumsum() - sizes, sizes

    @property
    def class_sizes(self) -> Index:
        return self._by_class[2]

    @cached_property
    def pairs(self) -> Array:
        """A row for each pair, with the places of its two classes among those that have rows."""
        return np.argwhere(~np.tri(len(self.class_sizes), dtype=bool))

    @property
    def total(self) -> int:
        """The members of all the problems, counted with no work for each."""
        if self.labels is None:
            return self.size * self.problems
        return int(self.class_sizes.sum()) * (len(self.class_sizes) - 1)

    @cached_property
    def sizes(self) -> Index:
        """How many members each problem has."""
        if self.labels is None:
            return np.full(self.problems, self.size)
        return self.class_sizes[self.pairs[:, 0]] + self.class_sizes[self.pairs[:, 1]]

    def members_of(self, index: int) -> Index:
        if self.labels is None:
            return np.arange(self.size)
        return np.sort(np.concatenate([self.class_rows[each] for each in self.pairs[index]]))

    def members(self, indices: Index) -> Index:
        """Those of these problems, one problem after another."""
        if self.labels is None:
            return np.arange(self.size * len(indices)) % self.size
        (order, starts, sizes), classes = self._by_class, self.pairs[indices].ravel()
        shifts = (self.size * np.arange(len(indices))).repeat(self.sizes[indices])
        return np.sort(order[spans(starts[classes], sizes[classes])] + shifts) - shifts

    def at_members(self, index: int, values: Array) -> Array:
        """From a value for each of the problem's rows to one for each member."""
        return values[self.members_of(index)] if self.whole else values

    def at_rows(self, index: int, values: Array) -> Array:
        """The reverse, as a new array."""
        if self.whole:
            return np.bincount(self.members_of(index), values, self.size)
        return values.astype(float)

    def chunks(self, members: int) -> list[Index]:
        """The problems in order, in runs that have about this many members."""
        if self.total <= members:
            return [np.arange(self.problems)]
        cuts = 1 + np.flatnonzero(np.diff(self.sizes.cumsum() // members))
        return np.split(np.arange(self.problems), cuts)
