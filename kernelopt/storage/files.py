"""Writing a file whole or not at all, and reading arrays from a ZIP archive with care."""

import contextlib
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.errors import InputError
from kernelopt.runtime.memory import require_memory

PathLike: TypeAlias = str | os.PathLike[str]

#: What `zipfile` and NumPy raise on a damaged archive.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
#: Deflate cannot shrink data by more than this factor.
_BEST_RATIO = 1032


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name or a Path, got {path!r}.")
    return Path(path)


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on the disk."""
    target = as_path(path)
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with open(target, "wb") as stream:
            yield stream
        return
    target = target.resolve()  # so that a link stays a link
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def check_declared_sizes(archive: zipfile.ZipFile, size: int, name: str) -> None:
    """Raises unless an archive of `size` bytes can hold what it declares, and that fits."""
    members = archive.infolist()
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is not compressed by deflate")
        ratio = 1 if member.compress_type == zipfile.ZIP_STORED else _BEST_RATIO
        if member.file_size > ratio * member.compress_size:
            raise ValueError(f"{member.filename} declares more bytes than it can hold")
    if sum(member.compress_size for member in members) > size:
        raise ValueError("its parts declare more bytes than the file has")
    total = sum(member.file_size for member in members)
    require_memory(f"The contents of {name}", total, "Open it on a larger machine.")


def read_array(archive: zipfile.ZipFile, member: str) -> Array:
    """A .npy member, once its header is known to agree with its size. Pickles are refused."""
    npy = np.lib.format
    with archive.open(member) as stream:
        old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        try:
            shape, _, dtype = read_header(stream)
        except Exception as error:  # NumPy passes on whatever Python's tokeniser raises
            raise ValueError(f"{member} has no valid header") from error
        if dtype.kind not in "biufUSmM" or dtype.itemsize == 0:
            found = "pickled Python objects" if dtype.hasobject else f"the type {dtype}"
            raise ValueError(f"{member} holds {found}, and only numbers and text are read")
        held = archive.getinfo(member).file_size - stream.tell()
        if math.prod(shape) * dtype.itemsize != held:
            raise ValueError(f"{member} declares the shape {shape}, but holds {held:,} bytes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def checked_csr(data: Array, indices: Array, indptr: Array, shape: object) -> Rows:
    """A CSR array whose indices are all in range, since compiled code will trust them."""
    from scipy.sparse import csr_array

    sizes = np.asarray(shape)
    if sizes.shape != (2,) or any(a.dtype.kind not in "iu" for a in (sizes, indices, indptr)):
        raise ValueError("a sparse matrix needs two sizes and whole numbers as indices")
    if indptr.shape != (int(sizes[0]) + 1,) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"a sparse matrix declares {sizes[0]:,} rows, but its indptr differs")
    matrix = csr_array((data, indices, indptr), shape=tuple(sizes.tolist()))
    matrix.check_format(full_check=True)
    return matrix
