"""What a reader is asked for, and what it returns."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

from kernelopt.base.arrays import Array, Rows

#: The largest feature index. A model keeps vectors as long as its rows are wide.
MAX_FEATURES = 30_000_000


@dataclass(frozen=True)
class Layout:
    """How a training file was laid out, which later files are matched against.

    Attributes:
        width: The number of features; None if each input is one text.
        columns: Their names, if the file had a header.
        target: The target column's name, likewise.
        roles: For a table, what each column was: "feature", "target" or "ignored".
        first_index: For a LIBSVM file, the index of the first feature: 0 or 1.
    """

    width: int | None
    columns: tuple[str, ...] | None = None
    target: str | None = None
    roles: tuple[str, ...] | None = None
    first_index: int | None = None


@dataclass(frozen=True)
class Request:
    """How to read a file. What is None is found from the file.

    Attributes:
        layout: That of the model's training file; None when this is the training file.
        targets: Whether the file must have targets, may have them, or is read without them.
        labels: Whether targets are kept as "text", must be "numbers", or may be either.
        text: Whether each input is one text, for a string kernel.
        header: The line of the column names, or 0 for none.
    """

    layout: Layout | None = None
    targets: Literal["required", "optional", "unused"] = "required"
    labels: Literal["text", "numbers"] | None = None
    text: bool = False
    target: str | None = None
    ignore: tuple[str, ...] = ()
    format: str | None = None
    header: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    #: Readers add whatever they skipped or assumed.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Dataset:
    X: Rows
    y: Array | None
    layout: Layout


def tidy(text: str) -> str:
    """Text without stray or invisible spaces, and with each accent in one form."""
    visible = text.replace("\u200b", "").replace("\ufeff", "")
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and word separators."""
    folded = unicodedata.normalize("NFKC", tidy(name)).casefold()
    return folded.replace(" ", "").replace("_", "").replace("-", "")
