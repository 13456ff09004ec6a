"""Array types, and conversion of what users pass into them."""

import math
import sys
from collections.abc import Mapping, Set
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernelopt.base.errors import InputError

Array: TypeAlias = NDArray[Any]
Index: TypeAlias = NDArray[np.intp]
#: One input per row: a float matrix, a CSR array or a 1-D object array. Each has `shape[0]`
#: and can be indexed by a slice or an integer array.
Rows: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
_CHECKED_AT_ONCE = 1 << 22


def is_sparse(value: object) -> bool:
    """Whether this is a SciPy sparse matrix, found without the cost of importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def dense(matrix: Any) -> Array:
    return matrix.toarray() if is_sparse(matrix) else np.asarray(matrix)


def take(X: Rows, rows: Index) -> Rows:
    """X[rows]. On short rows `take` is several times faster than indexing."""
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) else X[rows]


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.__array_interface__["data"][0] % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def squared_norms(X: Rows) -> Array:
    """The squared Euclidean length of each row of a dense or sparse matrix."""
    if is_sparse(X):
        X = X.tocsr()
        squares = type(X)((X.data * X.data, X.indices, X.indptr), shape=X.shape)
        return np.asarray(squares.sum(axis=1), dtype=float).ravel()
    return np.einsum("ij,ij->i", X, X)


def most_entries(X: Rows) -> int:
    """The most entries that a row of a dense or CSR matrix holds."""
    return int(np.diff(X.indptr).max(initial=0)) if is_sparse(X) else int(X.shape[1])


def column_names(X: object) -> tuple[str, ...] | None:
    """A data frame's column names, if it has any and all are text."""
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_floats(value: Any, name: str, *, finite: bool = True) -> Array:
    """A C-ordered float64 array, which may share memory with `value`."""
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries. Fill them in or drop their rows.")
    try:
        array = np.asarray(dense(value))
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold real numbers in rows of one length, but {error}. "
            "Encode text as numbers, and fill in or drop missing values."
        ) from None
    flat = array.reshape(-1)
    for start in range(0, len(flat), _CHECKED_AT_ONCE):  # in parts, as it may be a memory map
        part = flat[start : start + _CHECKED_AT_ONCE]
        bad = ~np.isfinite(part) if finite else np.isnan(part)
        if bad.any():
            where = tuple(map(int, np.unravel_index(start + np.argmax(bad), array.shape)))
            raise _not_finite(name, array[where], where)
    return array


def _not_finite(name: str, value: float, where: tuple[int, ...]) -> InputError:
    found = "NaN" if np.isnan(value) else "infinity"
    if where:
        axes = zip(("row", "column"), where, strict=False)
        found += " at " + ", ".join(f"{axis} {i}" for axis, i in axes)
    return InputError(
        f"{name} contains {found}. Every value must be finite: fill it in or drop the row."
    )


def as_vector(value: Any, name: str, length: int) -> Array:
    """A finite float vector with one entry per row."""
    vector = as_floats(value, name)
    if vector.shape != (length,):
        raise InputError(
            f"{name} has shape {vector.shape}, but X has {length} rows. Give one value per row."
        )
    return vector


def as_matrix(X: Any, name: str = "X") -> Rows:
    """A finite float64 matrix, dense or CSR, which may share memory with `X`."""
    matrix = _as_csr(X, name) if is_sparse(X) else as_floats(X, name)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(
            f"{name} must have one row per input and at least one column, but its shape is "
            f"{matrix.shape}. Use reshape(-1, 1) for one feature or reshape(1, -1) for one input."
        )
    return matrix


def canonical_csr(X: Any) -> Rows:
    """A CSR copy with sorted indices and no repeated entries.

    They are summed in their own type, as `toarray` does. SciPy's `astype` would sum them too, but
    in the user's matrix.
    """
    matrix = X.tocsr(copy=True)
    matrix.sum_duplicates()
    return matrix


def _as_csr(X: Any, name: str) -> Rows:
    from scipy.sparse import csr_array

    if X.dtype.kind == "c":
        raise InputError(f"{name} must hold real numbers, but its type is {X.dtype}.")
    matrix = csr_array(canonical_csr(X), dtype=np.float64)
    if not (finite := np.isfinite(matrix.data)).all():
        entry = np.argmin(finite)
        row = int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
        raise _not_finite(name, matrix.data[entry], (row, int(matrix.indices[entry])))
    return matrix


def as_objects(X: Any, name: str = "X") -> Array:
    """A 1-D object array with one element of the sequence `X` in each place."""
    if isinstance(X, str | bytes | Mapping | Set) or not hasattr(X, "__len__"):
        raise InputError(
            f"{name} must be a sequence with one input per element, but it is a "
            f"{type(X).__name__}. Put a single input in a list."
        )
    items = X.to_numpy() if hasattr(X, "to_numpy") else X
    return np.fromiter(items, dtype=object, count=len(items))


def as_rows(X: Any, name: str = "X") -> Rows:
    """A float matrix if `X` is a table of numbers, and otherwise an array of its elements."""
    if is_sparse(X):
        return as_matrix(X, name)
    objects = None if hasattr(X, "ndim") else as_objects(X, name)
    if objects is not None and not all(isinstance(x, list | tuple | np.ndarray) for x in objects):
        return objects
    try:
        array = np.asarray(X)
    except ValueError:  # ragged
        return as_objects(X, name)
    return as_matrix(X, name) if array.ndim == 2 and _holds_numbers(array) else as_objects(X)


def _holds_numbers(array: Array) -> bool:
    """A frame with nullable columns, or with booleans beside numbers, gives an array of objects."""
    if array.dtype == object:
        return all(issubclass(kind, Real | np.bool_) for kind in set(map(type, array.flat)))
    return array.dtype.kind in "biuf"


#: Bytes above which a memory map is used in place even if it can be written to.
_LARGE_MAP = 1 << 28


def frozen(array: Rows, source: object = None) -> Rows:
    """`array`, read-only and safe from later changes to the `source` that it was made from.

    A source that is read-only and owns its data, or is a large memory map, is not copied.
    """
    if not isinstance(array, np.ndarray):
        return array
    if array is source or not array.flags.owndata:
        owner: Any = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if isinstance(owner, np.memmap) and array.nbytes > _LARGE_MAP:
            array = array.view()
        elif owner.flags.writeable:
            array = array.copy()
    array.flags.writeable = False
    return array


def read_only_view(X: Array) -> Array:
    """numba compiles again for each combination of flags, so all data reaches it with the same."""
    view = np.ascontiguousarray(X).view()
    view.flags.writeable = False
    return view
