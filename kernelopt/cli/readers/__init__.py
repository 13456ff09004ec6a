"""Data files as people save them. A file is known by its contents, whatever its name."""

from kernelopt.base.errors import InputError
from kernelopt.cli.readers.columns import read_table
from kernelopt.cli.readers.dataset import Dataset, Layout, Request
from kernelopt.cli.readers.frames import as_table
from kernelopt.cli.readers.libsvm import looks_like_libsvm, read_libsvm
from kernelopt.cli.readers.npz import read_npz
from kernelopt.cli.readers.source import decode, read_bytes

__all__ = ["FORMATS", "Dataset", "Layout", "Request", "read", "title"]

#: Each format, and the options that it has no use for.
FORMATS = {
    "csv": "first_index sheet",
    "libsvm": "target ignore header categorical weight groups id sheet",
    "npz": "ignore categorical first_index sheet",
    "parquet": "header first_index sheet",
    "excel": "first_index",
}


def title(path: str) -> str:
    return "standard input" if path == "-" else path


def read(path: str, request: Request) -> Dataset:
    """The rows of a file. Each error names the file, and the line and the column if it has any."""
    try:
        return parse(read_bytes(path), request)
    except InputError as error:
        raise type(error)(f"{title(path)}: {error}") from None


def parse(data: bytes, request: Request) -> Dataset:
    if not data.strip():
        raise InputError("it is empty.")
    kind = request.format or _binary_format(data)
    text = decode(data, request) if kind in (None, "csv", "libsvm") else ""
    kind = kind or ("libsvm" if not request.text and looks_like_libsvm(text) else "csv")
    for name in FORMATS[kind].split():
        if (vars(request) | request.aside).get(name):
            raise InputError(f"--{name.replace('_', '-')} is not for {kind} files. Leave it out.")
    if kind in ("parquet", "excel"):
        return read_table(*as_table(data, kind, request))
    if kind == "npz":
        return read_npz(data, request)
    return read_libsvm(text, request) if kind == "libsvm" else read_table(text, request)


def _binary_format(data: bytes) -> str | None:
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "excel" if b"xl/workbook." in data else "npz"
    if data.startswith(b"PAR1\x15"):
        return "parquet"
    return "excel" if data.startswith(b"\xd0\xcf\x11\xe0") else None
