"""What a reader is asked for, and what it returns."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.cells import tidy

#: The largest feature index. A model keeps vectors as long as its rows are wide.
MAX_FEATURES = 30_000_000


@dataclass(frozen=True)
class Layout:
    """How a training file was laid out, which later files are matched against."""

    width: int | None  #: the number of features; None if each input is one text
    columns: tuple[str, ...] | None = None  #: their names, if the file had a header
    target: str | None = None  #: the target column's name, likewise
    roles: tuple[str, ...] | None = None  #: each column's: "feature", "target" or "ignored"
    first_index: int | None = None  #: of a LIBSVM file's first feature: 0 or 1
    serials: tuple[int, ...] | None = None  #: each row's number, in LIBSVM's precomputed kernel
    weight: str | None = None  #: the column of weights, as it was given
    stripped: bool = False  #: whether texts lost the spaces at their ends
    categorical: tuple[int, ...] = ()  #: the features that are categories


@dataclass(frozen=True)
class Request:
    """How to read a file: what the model needs, and then the options. None is found from it."""

    layout: Layout | None = None  #: that of the model's training file, unless this is that file
    targets: Literal["required", "optional", "unused"] = "required"
    labels: Literal["text", "numbers"] | None = None  #: what the targets are taken for
    text: bool = False  #: whether each input is one text, for a string kernel
    precomputed: bool = False  #: whether the features are a kernel's values
    impute: bool = False  #: whether a missing feature is read as NaN
    aside: dict[str, str] = field(default_factory=dict)  #: columns for "weight", "groups", "id"
    target: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    format: str | None = None
    header: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    separator: str | None = None
    no_quoting: bool = False
    first_index: int | None = None
    sheet: str | None = None
    notes: list[str] = field(default_factory=list)  #: readers add what they skipped or assumed


@dataclass(frozen=True)
class Dataset:
    X: Rows
    y: Array | None
    layout: Layout
    aside: dict[str, Array] = field(default_factory=dict)  #: the columns of `Request.aside`


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and word separators."""
    folded = unicodedata.normalize("NFKC", tidy(name)).casefold()
    return folded.replace(" ", "").replace("_", "").replace("-", "")
