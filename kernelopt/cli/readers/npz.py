"""NumPy archives: `X` and `y`, or a CSR matrix as `data`, `indices`, `indptr` and `shape`."""

import io
import zipfile

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_floats, as_matrix
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.validation import listed
from kernelopt.cli.readers.dataset import MAX_FEATURES, Dataset, Layout, Request
from kernelopt.cli.readers.labels import whole_if_exact
from kernelopt.runtime.memory import require_memory
from kernelopt.storage import files

_CSR = ("data", "indices", "indptr", "shape")


def read_npz(data: bytes, request: Request) -> Dataset:
    wanted = dict(request.aside)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files.check_declared_sizes(archive, len(data), "the archive")
            if "model.json" in archive.namelist():
                raise InputError("it is a saved model, where a data file is expected.")
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise InputError("it is a ZIP archive of other files. Unpack it.")
            folded = {name.casefold(): name for name in names}

            def array(name: str) -> Array:
                if name.casefold() not in folded:
                    raise InputError(f"it has no array {name!r}. Its arrays are {listed(names)}.")
                stored = name if name in names else folded[name.casefold()]
                return files.read_array(archive, f"{stored}.npy")

            sparse = "x" not in folded and folded.keys() >= set(_CSR)
            if sparse and "format" in folded and array("format").astype(str) != "csr":
                raise InputError("its sparse matrix is not CSR. Save matrix.tocsr().")
            X = _inputs(files.checked_csr(*map(array, _CSR)) if sparse else array("X"), request)
            offered = request.targets == "optional" and (request.target or "y" in folded)
            if request.targets == "required" or offered:
                wanted["y"] = request.target or "y"
            found = {role: _column(array(name), name, X.shape[0]) for role, name in wanted.items()}
    except InputError:
        raise
    except files.DAMAGE as error:
        raise InputError(f"it is not a readable .npz file: {error}. Save it again.") from None
    y = _targets(found.pop("y"), request) if "y" in found else None
    return Dataset(X, y, Layout(None if request.text else X.shape[1]), found)


def _inputs(X: Rows, request: Request) -> Rows:
    if X.ndim and X.shape[0] == 0:
        raise InputError("it has no data rows.")
    if request.text:
        if X.ndim != 1 or X.dtype.kind not in "US":
            raise InputError(f"a string kernel takes a vector of text, not {X.dtype} {X.shape}.")
        return _text(X).astype(object)
    if X.dtype.kind in "US":
        raise InputError("X holds text. Choose a string kernel, such as --kernel spectrum:k=3.")
    if X.ndim == 2 and X.shape[1] > MAX_FEATURES:
        raise TooLargeError(f"X has {X.shape[1]:,} columns, over the limit of {MAX_FEATURES:,}.")
    require_memory("X in float64", 8 * X.size, "Use fewer rows.")
    try:
        return X.astype(float) if request.impute and X.ndim == 2 else as_matrix(X)
    except InputError as error:
        raise InputError(f"{error}{' Or fit with --impute.' * ('NaN' in str(error))}") from None


def _text(array: Array) -> Array:
    return np.strings.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _column(values: Array, name: str, size: int) -> Array:
    if values.shape not in ((size,), (size, 1)):
        raise InputError(f"{name} has the shape {values.shape}, but X has {size:,} rows.")
    return _text(values.ravel())


def _targets(y: Array, request: Request) -> Array:
    if y.dtype.kind not in "bUiu" or (request.labels == "numbers" and y.dtype.kind == "U"):
        y = whole_if_exact(as_floats(y, "y"))
    return y.astype(str) if request.labels == "text" else y
