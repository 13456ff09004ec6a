"""NumPy archives: `X` and `y`, or a CSR matrix as `data`, `indices`, `indptr` and `shape`."""

import io
import zipfile

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_floats, as_matrix
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.cli.readers.dataset import MAX_FEATURES, Dataset, Layout, Request
from kernelopt.cli.readers.labels import whole_if_exact
from kernelopt.runtime.memory import require_memory
from kernelopt.storage import files

_CSR = ("data", "indices", "indptr", "shape")


def read_npz(data: bytes, request: Request) -> Dataset:
    target = request.target or "y"
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files.check_declared_sizes(archive, len(data), "the archive")
            arrays = _Arrays(archive)
            X = arrays.inputs()
            wanted = request.targets == "required" or request.target is not None
            if wanted and target not in arrays:
                raise arrays.lacks(f"array {target!r} of targets. Name it with --target")
            y = arrays[target] if target in arrays and request.targets != "unused" else None
    except InputError:
        raise
    except files.DAMAGE as error:
        raise InputError(f"it is not a readable .npz file: {error}. Save it again.") from None
    X = _inputs(X, request)
    width = None if request.text else X.shape[1]
    return Dataset(X, None if y is None else _targets(y, X.shape[0], request), Layout(width))


class _Arrays:
    """The arrays by name, in either letter case."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        self.folded = {name.casefold(): name for name in self.names}
        if "model.json" in archive.namelist():
            raise InputError("it is a saved model, where a data file is expected.")
        if not self.names:
            raise InputError(
                "it is a ZIP archive or a workbook. Unpack it, or save the sheet as CSV."
            )

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self.folded

    def __getitem__(self, name: str) -> Array:
        name = name if name in self.names else self.folded[name.casefold()]
        return files.read_array(self.archive, f"{name}.npy")

    def lacks(self, what: str) -> InputError:
        return InputError(f"it has no {what}. Its arrays are {', '.join(self.names[:15])}.")

    def inputs(self) -> Rows:
        if "X" in self:
            return self["X"]
        if not all(name in self for name in _CSR):
            raise self.lacks("array 'X'. Save it with numpy.savez(path, X=X, y=y)")
        if "format" in self and self["format"].astype(str) != "csr":
            raise InputError("its sparse matrix is not CSR. Save matrix.tocsr().")
        return files.checked_csr(*(self[name] for name in _CSR))


def _inputs(X: Rows, request: Request) -> Rows:
    if X.ndim and X.shape[0] == 0:
        raise InputError("it has no data rows.")
    if request.text:
        if X.ndim != 1 or X.dtype.kind not in "US":
            raise InputError(
                f"a string kernel takes one text per row, but X holds {X.dtype} in the shape "
                f"{X.shape}. Choose another kernel."
            )
        return _text(X).astype(object)
    if X.dtype.kind in "US":
        raise InputError("X holds text. Choose a string kernel, such as --kernel spectrum:k=3.")
    if X.ndim == 2 and X.shape[1] > MAX_FEATURES:
        raise TooLargeError(f"X has {X.shape[1]:,} columns, over the limit of {MAX_FEATURES:,}.")
    require_memory("X in float64", 8 * X.size, "Use fewer rows.")
    return as_matrix(X)


def _text(array: Array) -> Array:
    return np.strings.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _targets(y: Array, size: int, request: Request) -> Array:
    if y.shape not in ((size,), (size, 1)):
        raise InputError(f"y has the shape {y.shape}, but X has {size:,} rows. Give one for each.")
    y = _text(y.ravel())
    if y.dtype.kind not in "bUiu" or (request.labels == "numbers" and y.dtype.kind == "U"):
        y = whole_if_exact(as_floats(y, "y"))
    return y.astype(str) if request.labels == "text" else y
