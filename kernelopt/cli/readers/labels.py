"""A column of targets: numbers if they all are, and otherwise text labels."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.cells import is_missing, tidy
from kernelopt.base.errors import InputError
from kernelopt.cli.readers import numbers
from kernelopt.cli.readers.dataset import Request

#: Codes such as 007, and whole numbers too long for a float, would not survive as numbers.
_CODE = re.compile(r"0\d+|\d{16,}")
#: Beside more distinct numbers than this, a text is a mistake rather than one more class.
_FEW = 20


def read_targets(
    cells: list[str], decimal: str, locate: Callable[[int], str], request: Request
) -> Array | None:
    """Targets that are only wanted for a score do not stand in the way of predictions."""
    try:
        return _targets(cells, decimal, locate, request)
    except InputError as error:
        if request.targets == "required":
            raise
        if any(map(str.strip, cells)):
            request.notes.append(f"there is no score, because of {error}")
        return None


def _targets(
    cells: list[str], decimal: str, locate: Callable[[int], str], request: Request
) -> Array:
    tidied = {cell: tidy(cell) for cell in set(cells)}
    labels = [tidied[cell] for cell in cells]
    counts = Counter(labels)
    for label in counts:
        if is_missing(label) and not (label == "-" and "+" in counts):
            complaint = numbers.complaint(label, "point", numbers.FILL_IN)
            raise InputError(f"{locate(labels.index(label))}: {complaint}")
    words = [label for label in counts if not numbers.is_number(label)]
    stray = len(counts) - len(words) > _FEW or all(counts[word] == 1 for word in words)
    stray &= 2 * sum(counts[word] for word in words) < len(labels)
    numeric = stray and not any(_CODE.fullmatch(label) for label in counts)
    if request.labels == "text" or not (numeric or request.labels == "numbers"):
        return np.array(labels)
    column = np.array(labels, dtype=object)[:, None]
    remedy = "Correct it, or choose another column with --target."
    if request.labels == "numbers":
        remedy += " Text labels need a classification loss."
    return whole_if_exact(numbers.to_floats(column, decimal, lambda n, _: locate(n), remedy)[:, 0])


def whole_if_exact(values: Array) -> Array:
    """Whole numbers as integers, so that the labels 1 and 1.0 make the same model."""
    whole = (values == np.round(values)).all() and np.abs(values).max(initial=0) < 2**53
    return values.astype(np.int64) if whole else values
