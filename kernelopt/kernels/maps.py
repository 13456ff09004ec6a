"""Kernels applied to a transformation of the inputs, which keeps them PSD, and as fast."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from kernelopt.base.arrays import Rows, as_matrix, as_rows, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name, set_fields
from kernelopt.base.validation import integer, number
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.custom import each_input, require_function
from kernelopt.kernels.rows import is_objects, unpacked
from kernelopt.kernels.wrappers import Wrapper, fit_to_derived
from kernelopt.runtime.clock import paused


class Transformed(Wrapper):
    """kernel(t(x), t(z))."""

    def _transform(self, X: Rows) -> Any:
        raise NotImplementedError

    def prepare(self, X: Any) -> Rows:
        rows = as_rows(X)
        if rows.shape[0]:
            self._inner_rows(rows)
        return rows

    def fit(self, X: Rows) -> Kernel:
        return self._around(fit_to_derived(self.kernel, self._inner_rows(X)))

    def encode(self, X: Rows) -> Rows:
        return self.kernel.encode(self._inner_rows(X))

    def _inner_rows(self, X: Rows) -> Rows:
        return self.kernel.prepare(self._transform(X))


def as_inputs(values: list[Any]) -> Any:
    """Single numbers become one feature."""
    numbers = values and all(isinstance(value, Real) for value in values)
    return np.array(values, float)[:, None] if numbers else values


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not np.iterable(values) else list(values)


@dataclass(frozen=True)
class Columns(Transformed):
    """A kernel on some of the columns only.

    Args:
        kernel: What to apply to them.
        columns: Their positions, from 0. In a table of mixed types, a single column may hold
            strings, graphs or any other objects.
    """

    columns: tuple[int, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        given = _listed(self.columns) or [self.columns]
        set_fields(
            self, columns=tuple(integer("A column's position", c, at_least=0) for c in given)
        )

    def _transform(self, X: Rows) -> Any:
        width = X.shape[-1]
        if is_objects(X):
            widths = (len(x) if isinstance(x, list | tuple | np.ndarray) else 0 for x in X)
            width = min(widths, default=np.inf)
        if max(self.columns) >= width:
            raise InputError(
                f"{self!r} needs column {max(self.columns)}, but X has {width} columns. "
                "Positions count from 0."
            )
        if not is_objects(X):
            return X[:, list(self.columns)]
        if len(self.columns) == 1:
            return as_inputs([row[self.columns[0]] for row in X])
        return [[row[column] for column in self.columns] for row in X]


@dataclass(frozen=True)
class LengthScales(Transformed):
    """kernel(x / scales, z / scales), with one positive length scale for each feature."""

    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        scales = tuple(number("A length scale", scale, above=0) for scale in _listed(self.scales))
        set_fields(self, scales=scales)

    def _transform(self, X: Rows) -> Any:
        return divided(as_matrix(unpacked(X)), self.scales)


def divided(X: Rows, scales: tuple[float, ...]) -> Rows:
    """Each column of a dense or CSR matrix over its length scale."""
    if X.shape[1] != len(scales):
        raise InputError(
            f"X has {X.shape[1]} columns, but there are {len(scales)} length scales. "
            "Give one for each."
        )
    if not is_sparse(X):
        return X / np.array(scales)
    return type(X)((X.data / np.array(scales)[X.indices], X.indices, X.indptr), shape=X.shape)


@dataclass(frozen=True, repr=False)
class Mapped(Transformed):
    """kernel(function(x), function(z)).

    Args:
        kernel: What to apply to the results.
        function: From one input to a vector, a number, or whatever else `kernel` takes.
        vectorized: Whether `function` takes many inputs at once, and returns a row for each.
    """

    function: Callable[[Any], Any]
    _: KW_ONLY
    vectorized: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_function("Mapped", "f(x)", self.function)

    def prepare(self, X: Any) -> Rows:
        return as_rows(X)  # the function may be costly, so its results are checked when needed

    def _transform(self, X: Rows) -> Any:
        if not self.vectorized:
            return as_inputs([self.function(x) for x in paused(each_input(X))])
        results = self.function(X)
        count = results.shape[0] if is_sparse(results) else len(_listed(results))
        if count != X.shape[0]:
            raise InputError(
                f"The function of {self!r} gave {count} rows for {X.shape[0]} inputs. "
                "Return a row for each."
            )
        return as_inputs(list(results)) if getattr(results, "ndim", 1) == 1 else results

    def __repr__(self) -> str:
        option = ", vectorized=True" if self.vectorized else ""
        return f"Mapped(kernel={self.kernel!r}, function={function_name(self.function)}{option})"
