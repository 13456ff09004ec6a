"""A function's kernel, support and coefficients, as entries of a record in a model file."""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_floats, as_matrix, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_builtin, require_part
from kernelopt.kernels.base import Kernel, checked_block, traits
from kernelopt.model import Expansion
from kernelopt.storage.values import Decoder, Encoder, Unavailable

#: A user's kernel is recognised on loading by its values on this many support rows.
_PROBE_ROWS = 4


def write_expansion(expansion: Expansion, coef: Array, encode: Encoder) -> dict[str, Any]:
    """All but its rows. `coef` has its coefficient, or 0, for each of the function's rows."""
    support = expansion.support
    if np.count_nonzero(coef) != np.count_nonzero(coef[support]):
        raise InputError("coef is not zero outside `support`, so this solution cannot be saved.")
    record = encode.each(
        {
            "fitted_kernel": expansion.kernel,
            "support": support.astype(np.int64),
            "coef": coef[support],
            "columns": expansion.columns,
        }
    )
    if Decoder(encode.parts, encode.arrays.__getitem__, {}).users(record["fitted_kernel"]):
        record["probe"] = encode(_probe(expansion))
    return record


def read_expansion(record: dict[str, Any], rows: Rows, size: int, decode: Decoder) -> Expansion:
    """From its record and its support rows, for a function that had `size` rows."""
    support, kernel = decode(record["support"]), decode(record["fitted_kernel"])
    values, columns = checked_vector(decode(record["coef"]), "coef"), decode(record["columns"])
    require_part("fitted_kernel", kernel, Kernel, "a kernel")
    edges = np.concatenate([[-1], support, [size]])
    if support.dtype.kind != "i" or support.shape != values.shape or (np.diff(edges) <= 0).any():
        raise ValueError("`support` must rise, within the rows, with an entry for each of `coef`")
    rows = checked_support_rows(rows, kernel, len(support), size)
    names = None if columns is None else tuple(map(str, columns))
    expansion = Expansion(kernel, rows, frozen(support.astype(np.intp)), values, names)
    if "probe" in record:
        _recognise(expansion, decode(record["probe"]), decode.users(record["fitted_kernel"]))
    else:  # it raises unless the kernel's arrays fit together, which compiled code will trust
        _probe(expansion)
    return expansion


def on_all_rows(expansion: Expansion, size: int) -> Array:
    """Its coefficients, with a 0 for each other row."""
    coef = np.zeros(size)
    coef[expansion.support] = expansion.coef
    return coef


def checked_vector(value: Any, name: str) -> Array:
    vector = as_floats(value, name)
    if vector.ndim != 1:
        raise ValueError(f"`{name}` must be a vector")
    return frozen(vector)


def checked_support_rows(rows: Rows, kernel: Kernel, count: int, size: int) -> Rows:
    pairwise = traits(kernel).pairwise
    if rows.shape[0] != (0 if pairwise else count) or (pairwise and rows.shape[1] != size):
        raise ValueError("`support_rows` must have a row for each entry of `support`")
    if is_builtin(kernel) and rows.shape[0] and kernel.prepare(rows).shape != rows.shape:
        raise ValueError(f"`support_rows` are not inputs of {kernel!r}")
    return as_matrix(rows, "support_rows") if rows.ndim == 2 and rows.dtype.kind == "f" else rows


def _recognise(expansion: Expansion, expected: Array, names: dict[str, str]) -> None:
    try:
        found = _probe(expansion)
    except Exception as error:
        raise Unavailable(f"The kernel fails with the {list(names)} passed: {error!r}") from error
    if not np.allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=0)):
        raise Unavailable(
            f"With the {list(names)} passed to load, the kernel's values differ from the saved "
            f"model's, by up to {np.abs(found - expected).max():.2g}. Pass what it was fitted with."
        )


def _probe(expansion: Expansion) -> Array:
    if expansion.rows.shape[0] == 0:
        return np.zeros((0, 0))
    rows = expansion.kernel.encode(expansion.rows[:_PROBE_ROWS])
    return checked_block(expansion.kernel, rows, rows)
