"""Cells as numbers, with a decimal point or a decimal comma."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.cells import is_missing
from kernelopt.base.errors import InputError

DECIMALS = {"point": ".", "comma": ","}
FILL_IN = "Fill it in, or delete the row."
_BOOLEANS = {"true": 1.0, "false": 0.0}
#: Marks between thousands, apart from whichever of the point and the comma is not decimal.
_GROUPING = " '\u2019"
_SIGNS = {0x2212: "-", 0x2013: "-", 0x200B: None, 0x200E: None, 0xFEFF: None}
_NUMBER = {
    name: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+)(?:[{mark}]\d{tail})?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for name, mark, other, tail in (("point", ".", ",", "*"), ("comma", ",", ".", "+"))
}

#: Gives "line 3, column 'pH'" for a row and a column of a block of cells.
Locator = Callable[[int, int], str]


def parse(cell: str, decimal: str) -> float | None:
    plain = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_SIGNS)
    if not _NUMBER[decimal].fullmatch(plain := plain.strip()):
        return None
    other = "," if decimal == "point" else "."
    return float(re.sub(f"[{other}{_GROUPING}]", "", plain).replace(",", "."))


def is_number(cell: str) -> bool:
    return any(parse(cell, decimal) is not None for decimal in DECIMALS)


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().casefold() in _BOOLEANS


def find_decimal(blocks: Iterable[tuple[Array, Locator]], *, doubt_points: bool) -> str:
    """The first number that can be read in one way only decides for the file.

    A file with nothing but numbers like 1,234 is refused, and with `doubt_points` like 1.234 too.
    """
    doubt = None
    for cells, locate in blocks:
        flat = cells.ravel().tolist()
        if not any(mark in "".join(flat) for mark in ".,"):
            continue
        for at, cell in enumerate(flat):
            if "." not in cell and "," not in cell:
                continue
            point, comma = (parse(cell, decimal) for decimal in DECIMALS)
            if (point is None) != (comma is None):
                return "point" if comma is None else "comma"
            if doubt is None and point != comma and ("," in cell or doubt_points):
                doubt = (
                    f"{locate(*divmod(at, cells.shape[1]))}: {cell.strip()!r} could be {point:g} "
                    f"or {comma:g}, and no other number says which. Give --decimal point or "
                    "--decimal comma."
                )
    if doubt:
        raise InputError(doubt)
    return "point"


def to_floats(
    cells: Array, decimal: str, locate: Locator, remedy: str, if_missing: str | None = FILL_IN
) -> Array:
    """Cells as finite numbers, or an error. With no remedy `if_missing`, such a cell is NaN."""
    joined = "\0".join(cells.ravel().tolist())
    # Python's float is quick, but takes 1_000, and would take 1.000 for 1 beside decimal commas.
    if "_" not in joined and (decimal == "point" or "." not in joined):
        with contextlib.suppress(ValueError):
            plain = joined.replace(DECIMALS[decimal], ".").split("\0")
            values = np.fromiter(map(float, plain), float, cells.size)
            if np.isfinite(values).all():
                return values.reshape(cells.shape)
    values, known = np.empty(cells.shape), {}
    for (row, column), cell in np.ndenumerate(cells):
        if cell not in known:
            value = _BOOLEANS.get(cell.strip().casefold(), parse(cell, decimal))
            if if_missing is None and is_missing(cell):
                value = math.nan
            elif value is None or not math.isfinite(value):
                advice = if_missing if if_missing and is_missing(cell) else remedy
                raise InputError(f"{locate(row, column)}: {complaint(cell, decimal, advice)}")
            known[cell] = value
        values[row, column] = known[cell]
    return values


def complaint(cell: str, decimal: str, remedy: str) -> str:
    shown = f"{cell.strip()!r:.50}"
    if is_missing(cell):
        return f"the value is missing{f' ({shown})' if cell.strip() else ''}. {remedy}"
    if parse(cell, decimal) is not None or re.fullmatch(r"(?i)\s*[+-]?inf(inity)?\s*", cell):
        return f"{shown} is infinite. Give a finite number, or delete the row."
    if is_number(cell):
        return f"{shown} is not a number in a file with a decimal {decimal}. Write all one way."
    return f"{shown} is not a number. {remedy}"
