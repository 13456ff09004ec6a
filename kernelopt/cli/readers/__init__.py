"""Data files as people save them. A file is known by its contents, whatever its name."""

from kernelopt.base.errors import InputError
from kernelopt.cli.readers.columns import read_table
from kernelopt.cli.readers.dataset import Dataset, Layout, Request
from kernelopt.cli.readers.libsvm import looks_like_libsvm, read_libsvm
from kernelopt.cli.readers.npz import read_npz
from kernelopt.cli.readers.source import decode, read_bytes

__all__ = ["FORMATS", "Dataset", "Layout", "Request", "read", "title"]

FORMATS = ("csv", "libsvm", "npz")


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
    kind = request.format or ("npz" if data.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None)
    if kind == "npz":
        _refuse("an .npz file", ignore=request.ignore)
        return read_npz(data, request)
    text = decode(data, request)
    if kind == "libsvm" or (kind is None and not request.text and looks_like_libsvm(text)):
        _refuse(
            "a LIBSVM file", target=request.target, ignore=request.ignore, header=request.header
        )
        return read_libsvm(text, request)
    return read_table(text, request)


def _refuse(what: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} is for tables, and this is {what}. Leave the option out.")
