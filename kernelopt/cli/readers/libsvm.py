"""LIBSVM and svmlight files. scikit-learn parses the features, and this explains its errors."""

import io
import math
import re
from itertools import islice

import numpy as np

from kernelopt.base.arrays import Rows
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.cli.readers.dataset import MAX_FEATURES, Dataset, Layout, Request
from kernelopt.cli.readers.labels import read_targets

_ROW = re.compile(r"(?:[^\s:]+\s+)?(?:qid|[+-]?\d+):[^\s:;]*(?:\s+\S+:|\s*$)")


def _content(line: str) -> str:
    return "" if line.startswith("```") else line.partition("#")[0].strip()


def looks_like_libsvm(text: str) -> bool:
    """Whether the first rows, apart from those that are a label alone, are mostly index:value."""
    rows = filter(None, map(_content, text[: 1 << 20].split("\n")))
    telling = list(islice((row for row in rows if re.search(r"[\s:,;]", row)), 50))
    return 2 * sum(bool(_ROW.match(row[:200])) for row in telling) >= len(telling) > 0


def read_libsvm(text: str, request: Request) -> Dataset:
    from sklearn.datasets import load_svmlight_file

    lines, labels, entries = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        if row := _content(line):
            label, *rest = row.split(None, 1)
            lines.append(number)
            labels.append("" if ":" in label else label)
            entries.append(row if ":" in label else "".join(rest))
    if not lines:
        raise InputError("it has no data rows.")
    body = "".join(f"0 {row}\n" for row in entries)
    if not body.isascii():
        body = re.sub(r"[^\S\n]", " ", body).replace("\u2212", "-")
    try:
        X = load_svmlight_file(io.BytesIO(body.encode()), zero_based=True)[0]
    except (ValueError, OverflowError):
        X = None
    if X is None or X.shape[1] > MAX_FEATURES + 1 or not np.isfinite(X.data).all() or "_" in body:
        for number, row in zip(lines, body.split("\n"), strict=False):
            _check_row(number, row)
    if X is None:
        raise InputError("it is not a LIBSVM file, whose rows are like: +1 3:0.5 7:1")
    first = _first_index(X, lines, request)
    X = X[:, first:] if X.shape[1] > first else X
    y = None
    if request.targets == "required" or (request.targets == "optional" and any(labels)):
        if commas := [at for at, label in enumerate(labels) if "," in label]:
            at = commas[0]
            raise InputError(
                f"line {lines[at]}: the label {labels[at]!r} has a comma. Give each row one "
                "label, and write numbers with a decimal point."
            )
        y = read_targets(labels, "point", lambda row: f"line {lines[row]}, the label", request)
    return Dataset(X, y, Layout(X.shape[1], first_index=first))


def _first_index(X: Rows, lines: list[int], request: Request) -> int:
    """0 if the training file has that index. A later file must count as it did."""
    zeros = np.flatnonzero(X.indices == 0)
    known = None if request.layout is None else request.layout.first_index
    if known == 1 and len(zeros):
        line = lines[np.searchsorted(X.indptr, zeros[0], side="right") - 1]
        raise InputError(
            f"line {line} has the index 0, but the model's training file counted its features "
            "from 1. Number the features of both files in the same way."
        )
    return int(len(zeros) == 0) if known is None else known


def _check_row(line: int, row: str) -> None:
    previous = -1
    for position, entry in enumerate(row.split()[1:]):
        index, colon, value = entry.partition(":")
        where = f"line {line}, entry {entry!r:.50}"
        if index == "qid" and position == 0:
            continue
        if not (colon and re.fullmatch(r"\+?[0-9]+", index)):
            raise InputError(f"{where}: it must be index:value, such as 3:0.5, without spaces.")
        if float(index) > MAX_FEATURES:
            raise TooLargeError(
                f"{where}: the feature index is over the limit of {MAX_FEATURES:,}. Number the "
                "features consecutively, or hash them into a smaller range."
            )
        if float(index) <= previous:
            raise InputError(f"{where}: it follows the index {previous}, and indices must rise.")
        previous = int(float(index))
        try:
            usable = value.isascii() and "_" not in value and math.isfinite(float(value))
        except ValueError:
            usable = False
        if not usable:
            raise InputError(
                f"{where}: the value must be a finite number, with a decimal point. Correct it, "
                "or leave the entry out for a zero."
            )
