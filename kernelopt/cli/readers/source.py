"""From a file's name to its text: decompression and the encoding."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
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
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
#: In the order in which a tie is settled: a table has too few words to tell most apart.
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp932", "gb18030", "cp949", "cp950"]
#: Accents stand among ASCII letters. Other scripts have whole words of high bytes, or Shift JIS's
#: pairs, whose second byte may be ASCII.
_NOT_LATIN = re.compile(
    rb"(?<![A-Za-z\x80-\xff])[\x80-\xff]{2,}+(?![A-Za-z])|[\x80-\xff]{5}|[\x81-\x83].[\x81-\x83]"
)
#: Letters of cp1250 that cp1252 would read as symbols inside a word.
_CENTRAL = re.compile(rb"[A-Za-z\xc0-\xff][\x9d\x9f\xb3\xb9\xbe\xbf][a-z\xe0-\xff]")
#: How much more garbled than the best reading an earlier code page may look.
_TIE = 0.1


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
    encoding = request.encoding or _encoding(data, request.notes)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"line {line} is not valid {encoding}. Save the file as UTF-8, or give --encoding."
        ) from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"line {line} has a NUL character, so the file is damaged or not text.")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes, notes: list[str]) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[:1000:2], data[1:1000:2]
    if (even + odd).count(0) > 1:
        if max(even.count(0), odd.count(0)) < len(even) / 2:
            raise InputError("it is not text. Give a CSV, TSV, LIBSVM or .npz file.")
        return "utf-16-be" if even.count(0) > odd.count(0) else "utf-16-le"
    with contextlib.suppress(UnicodeDecodeError):
        data.decode("utf-8")
        return "utf-8"
    telling = list(dict.fromkeys(line for line in data.splitlines() if not line.isascii()))
    encoding = _code_page(b"\n".join(telling[:200]))
    notes.append(f"it is not UTF-8, and was read as {encoding}. --encoding names another.")
    return encoding


def _code_page(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    latin = "cp1250" if _CENTRAL.search(sample) else "cp1252"
    if 4 * len(_NOT_LATIN.findall(sample)) < len(re.findall(rb"[\x80-\xff]+", sample)):
        return latin
    chaos = {
        page: match.chaos
        for page in _OTHER_SCRIPTS
        if (match := from_bytes(sample, cp_isolation=[page], threshold=1.0).best()) is not None
    }
    least = min(chaos.values(), default=0)
    return next((page for page in chaos if chaos[page] <= least + _TIE), latin)
