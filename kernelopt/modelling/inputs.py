"""The inputs of a problem, which may be some rows of a data set that many problems share."""

from functools import cached_property
from typing import Any, NamedTuple

from kernelopt.base.arrays import Array, Index, Rows, column_names, frozen, take
from kernelopt.gram import GramSource
from kernelopt.kernels.base import Kernel


class Inputs(NamedTuple):
    """What the package passes to `Problem` as X, to hand on the work already done on it.

    Attributes:
        rows: The problem's rows among the source's, or None for all.
        columns: The names of the columns, if X was a data frame.
    """

    whole: GramSource
    rows: Index | None = None
    columns: tuple[str, ...] | None = None

    def source(self) -> GramSource:
        return self.whole if self.rows is None else _SomeRows(self.whole, self.rows)


def as_inputs(X: Any, kernel: Kernel) -> Inputs:
    """X, validated by the kernel and safe from later changes."""
    if not isinstance(X, Inputs):
        columns = column_names(X)
    elif X.whole.kernel is kernel:
        return X
    else:
        X, columns = X.source().rows, X.columns
    return Inputs(GramSource(kernel, frozen(kernel.prepare(X), X)), None, columns)


class _SomeRows(GramSource):
    """Rows of a larger source, whose fitted kernel and encodings they keep."""

    def __init__(self, whole: GramSource, index: Index) -> None:
        super().__init__(whole.kernel, frozen(take(whole.rows, index)))
        self.whole, self.index = whole, index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.whole, self.index)

    @cached_property
    def fitted(self) -> Kernel:
        return self.whole.fitted

    @property
    def is_fitted(self) -> bool:
        return self.whole.is_fitted

    @cached_property
    def encoded(self) -> Rows:
        same = self.whole.encoded is self.whole.rows
        return self.rows if same else self.whole.encoded[self.index]

    @cached_property
    def diagonal(self) -> Array:
        return self.whole.diagonal[self.index]
