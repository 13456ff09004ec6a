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
from kernelopt.runtime.memory import require_memory

_ROW = re.compile(r"(?:[^\s:]+\s+)?(?:qid|[+-]?\d+):[^\s:;]*(?:\s+\S+:|\s*$)")
_VALUE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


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
    if request.precomputed and request.layout:  # a test row's serial number may be anything
        body = re.sub(r"(?m)^0 0:[^\s\d]+(?!\S)", "0 0:1", body)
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
    X, layout = _kernel_values(X, lines, request) or _features(X, lines, request)
    y = None
    if request.targets == "required" or (request.targets == "optional" and any(labels)):
        if commas := [at for at, label in enumerate(labels) if "," in label]:
            where = f"line {lines[commas[0]]}: the label {labels[commas[0]]!r}"
            raise InputError(f"{where} has a comma. Give one label a row, with a decimal point.")
        if request.labels != "text" and all(map(_VALUE.fullmatch, set(labels))):
            labels = [re.sub(r"^0+(?=\d)", "", label) for label in labels]  # never codes: 01 is 1
        y = read_targets(labels, "point", lambda row: f"line {lines[row]}, the label", request)
    return Dataset(X, y, layout)


def _features(X: Rows, lines: list[int], request: Request) -> tuple[Rows, Layout]:
    """The format counts from 1, but scikit-learn writes it from 0."""
    zeros, known, first = np.flatnonzero(X.indices == 0), request.layout, request.first_index
    first = known.first_index if known and first is None else first
    if first == 1 and len(zeros):
        raise InputError(
            f"line {lines[np.searchsorted(X.indptr, zeros[0], side='right') - 1]} has the index 0, "
            "but features were to count from 1. Give --first-index 0 here, and also to fit if the "
            "training file counts from 0."
        )
    if first is None:
        first = int(len(zeros) == 0)
        if first == 0 or (known and X.shape[1] - 1 != known.width):
            request.notes.append(f"its first index is taken to be {first}; --first-index sets it.")
    elif first == 0 and request.first_index is None and not len(zeros):
        request.notes.append("it lacks the index 0, and was read from 0 as the training file was.")
    X = X[:, first:] if X.shape[1] > first else X
    return X, Layout(X.shape[1], first_index=first)


def _kernel_values(X: Rows, lines: list[int], request: Request) -> tuple[Rows, Layout] | None:
    """The matrix, if row i is `0:i 1:K(i,1) ... L:K(i,L)`. Any rows of that are valid too."""
    known, last = request.layout, X.shape[1] - 1
    needed = (known.width or 0) if known else X.shape[0]
    numbered = last >= needed and (X.indices == 0).sum() == len(lines)
    if not (known and known.serials) and (request.first_index == 0 or not numbered):
        return None
    own = X[:, [0]].toarray().ravel()
    faulty = ~np.isin(own, np.arange(1, last + 1))
    if not request.precomputed:
        if known or faulty.any() or X.nnz < X.shape[0] * X.shape[1] or len(set(own)) < len(own):
            return None
        raise InputError(
            "its rows start with 0:SERIAL, as those of a precomputed kernel do. Give --kernel "
            "precomputed, or --first-index 0 if that entry is a feature."
        )
    if not known and faulty.any():
        raise InputError(f"line {lines[faulty.argmax()]} must start with 0:N, for N in 1..{last}.")
    serials = (known.serials or range(1, needed + 1)) if known else own.astype(int).tolist()
    if last < max(serials):
        raise InputError(f"its last index is {last}, but it needs kernel values to {max(serials)}.")
    require_memory("the kernel's matrix", 8 * len(lines) * len(serials), "Use fewer rows.")
    return X[:, list(serials)].toarray(), Layout(needed, first_index=1, serials=tuple(serials))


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
            raise TooLargeError(f"{where}: it is over the limit of {MAX_FEATURES:,}. Renumber it.")
        if float(index) <= previous:
            raise InputError(f"{where}: it follows the index {previous}, and indices must rise.")
        previous = int(float(index))
        if not (_VALUE.fullmatch(value) and math.isfinite(float(value))):
            raise InputError(f"{where}: the value must be a finite number, with a decimal point.")
