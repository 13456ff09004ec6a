"""From a file's name to its text: decompression and the encoding."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable
from typing import Any

from kernelopt.base.errors import InputError
from kernelopt.cli.readers.dataset import Request
from kernelopt.runtime.memory import require_memory

#: Bytes of memory for each byte of a file, while it is parsed.
_EXPANSION = 8
_PIECE = 1 << 24
_COMPRESSED: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
}
#: A table has too few words to tell code pages apart: with any other, Western files are misread.
_GUESSED = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252"


def read_bytes(path: str) -> bytes:
    """The contents of a file, or of standard input for "-", decompressed."""
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
        data = _bounded(stream)
    for signatures, unpack in _COMPRESSED.items():
        if data.startswith(signatures):
            try:
                return _bounded(unpack(io.BytesIO(data)))
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(
                    f"the compressed data is truncated or damaged ({error}). Copy the file again."
                ) from None
    return data


def _bounded(stream: Any) -> bytes:
    pieces, size = [], 0
    while piece := stream.read(_PIECE):
        pieces.append(piece)
        size += len(piece)
        require_memory("parsing even a part of it", _EXPANSION * size, "Use fewer rows.")
    return b"".join(pieces)


def decode(data: bytes, request: Request) -> str:
    """The text, with "\\n" for every kind of line end."""
    from chardet import detect

    if (encoding := request.encoding) is None:
        found = detect(
            data.rstrip(b"\x1a"), max_bytes=len(data), include_encodings=_GUESSED.split()
        )
        if (encoding := found["encoding"]) is None:
            raise InputError("it is damaged, or not text. If it is text, give --encoding.")
        if not (name := codecs.lookup(encoding).name).startswith(("ascii", "utf")):
            request.notes.append(f"it was read as {name}, a guess. --encoding names another.")
    try:
        text = data.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{error}. Save the file as UTF-8, or give its --encoding.") from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"line {line} has a NUL character, so the file is damaged or not text.")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
