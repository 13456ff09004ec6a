"""Finds the table in delimited text: its separator, its header and its rows."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.cells import is_missing, tidy
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed, plural
from kernelopt.cli.readers.dataset import Request, name_key
from kernelopt.cli.readers.numbers import is_number

#: In the order in which a tie is settled.
_SEPARATORS = "\t;,| "
#: The table's shape is judged from this many rows, and from this many cells of each.
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50
_CELLS_AT_ONCE = 1 << 18
_RULE = re.compile(r"(?m)^(?=.{0,9}[-=]{3})[-=+|: ]++$")  #: as is drawn under a header
_COMMENT = ("#", "```")
#: A quote within quotes is doubled, or as R writes it has a backslash; or quotes are plain text.
_DOUBLED: dict[str, Any] = {}
_ESCAPED, _UNQUOTED = {"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE}
_HEADER_REMEDY = "Give --header with the line of the column names, or --header 0 if there are none."


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not blank."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1].strip()), 0)

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith(_COMMENT) and not is_missing(self.cells[0])

    def is_title(self, width: int) -> bool:
        return 2 * self.filled <= width > self.extent and not any(map(is_number, self.cells))

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def _rows(lines: list[str], separator: str, **quoting: Any) -> Iterator[Row]:
    """Every row that is not blank, with the line on which it starts."""
    csv.field_size_limit(2**31 - 1)
    source = (f"{line.expandtabs(1).strip() if separator == ' ' else line}\n" for line in lines)
    reader, start = csv.reader(source, delimiter=separator, skipinitialspace=True, **quoting), 1
    for cells in reader:
        if any(map(str.strip, cells)):
            yield Row(start, cells)
        start = reader.line_num + 1


def _quoting(lines: list[str], separator: str, request: Request) -> dict[str, Any]:
    """The first way in which the quotes are sound. One that is never closed swallows rows."""
    if request.no_quoting or request.separator or not any('"' in line for line in lines):
        return _UNQUOTED if request.no_quoting else _DOUBLED
    plain = list(islice(_rows(lines, separator, **_UNQUOTED), _SAMPLE_ROWS))
    width, seen = _usual_extent(plain), Counter(cell for row in plain for cell in row.cells)

    def swallowed(cell: str) -> bool:
        below = (line.split(separator) for line in cell.split("\n")[1:])
        return any(len(r) == width and any(is_number(x) or seen[x] > 1 for x in r) for r in below)

    unpadded = [re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) for line in lines]
    for quoting in (_DOUBLED, _ESCAPED):
        with contextlib.suppress(csv.Error):
            rows = _rows(unpadded, separator, strict=True, **quoting)
            if not any(swallowed(x) for row in rows for x in row.cells if "\n" in x):
                return quoting
    enclosed = sum(count for cell, count in seen.items() if re.fullmatch('".*"', cell))
    is_regular = 4 * enclosed < seen.total() and all(row.extent == width for row in plain[-20:])
    if is_regular and (separator == "\t" or request.text):
        request.notes.append("its quotes do not enclose cells, and were read as part of the text.")
        return _UNQUOTED
    for line, cells in _rows(lines, separator):
        if opened := [n for n, x in enumerate(cells, 1) if separator in x.partition("\n")[2]]:
            raise InputError(
                f"line {line}, column {opened[0]}: a quote opens here and is not closed on this "
                "line. Close it, or give --no-quoting if quotes are part of the text."
            )
    return _DOUBLED


def _usual_extent(rows: list[Row]) -> int:
    extents = Counter(row.extent for row in [r for r in rows if not r.is_comment] or rows)
    return max(extents, key=lambda extent: (extents[extent], extent), default=0)


def _separator(lines: list[str], request: Request) -> str:
    """The one that gives rows of one length, and the most numbers."""
    sample = list(islice(filter(str.strip, lines), _SAMPLE_ROWS))

    def merit(separator: str) -> float:
        rows = list(_rows(sample, separator, **_UNQUOTED if request.no_quoting else {}))
        width = _usual_extent(rows)
        regular = [row for row in rows if row.extent == width]
        cells = [cell for row in regular[-20:] for cell in row.cells[: min(width, _SAMPLE_CELLS)]]
        numeric = sum(map(is_number, cells))
        return len(regular) / len(rows) + numeric / len(cells) if width > 1 else 0.0

    return max(_SEPARATORS.replace(" ", "") if request.text else _SEPARATORS, key=merit)


@dataclass(frozen=True)
class Table:
    """Where the data is in a file's lines."""

    lines: list[str]
    separator: str
    quoting: dict[str, Any]
    names: list[str] | None  #: the header's cells, with "" for a column that it does not name
    first: int  #: the line on which the data starts
    width: int

    def blocks(self, notes: list[str] | None = None) -> Iterator[tuple[list[int], Array]]:
        """The data in pieces: each row's line, and a matrix of the cells."""
        rows = _rows(self.lines, self.separator, **self.quoting)
        comments: list[int] = []
        while piece := list(islice(rows, 1 + _CELLS_AT_ONCE // self.width)):
            kept = []
            for row in (row for row in piece if row.line >= self.first):
                if row.is_comment and row.extent != self.width:
                    comments.append(row.line)
                elif len(row.cells) < self.width or row.extent > self.width:
                    raise self._wrong_length(row)
                else:
                    kept.append(row)
            if kept:
                cells = np.array([row.cells[: self.width] for row in kept], dtype=object)
                yield [row.line for row in kept], cells
        if comments and notes is not None:
            notes.append(f"skipped as a comment: {_lines(comments)}.")

    def _wrong_length(self, row: Row) -> InputError:
        count = len(row.cells) if len(row.cells) < self.width else row.extent
        return InputError(
            f"line {row.line}, column {min(count, self.width) + 1}: the row has {count} "
            f"{plural('field', count)}, but the table has {self.width} columns. Correct or "
            f"delete the line, and put quotes around any value that holds {self.separator!r}."
        )


def _lines(numbers: list[int]) -> str:
    return f"{plural('line', len(numbers))} {listed(numbers, 5)}"


def find_table(text: str, request: Request, expected: Collection[str]) -> Table:
    """`expected` are names that the header is likely to have."""
    lines = (text if request.text else _RULE.sub("", text)).split("\n")
    if hint := re.fullmatch(r'"?sep=([^"])"?\W*', lines[0]):
        lines[0] = ""
    separator = request.separator or (hint[1] if hint else _separator(lines, request))
    if separator != "\t" and '\t"' in text:  # tabs that pad a quoted cell
        lines = [re.sub(rf'(?<={re.escape(separator)})\s+"', '"', line) for line in lines]
    quoting = _quoting(lines, separator, request)
    rows = list(islice(_rows(lines, separator, **quoting), _SAMPLE_ROWS + (request.header or 0)))
    if not rows:
        raise InputError("it has no data rows.")
    if request.header:
        header = next((row for row in rows if row.line == request.header), None)
        if header is None:
            raise InputError(f"line {request.header} is blank or absent. {_HEADER_REMEDY}")
    else:
        header = None if request.header == 0 else _Sample(rows, lines, expected).header()
    if header is None:
        body = [row for row in rows if not row.is_comment] or rows
        width = _usual_extent(body)
        start = next(row for row in body if not row.is_title(width))
        if len(start.cells) > width == start.extent:
            request.notes.append(f"column {width + 1} is empty, and was left out.")
    else:
        body = [row for row in rows if row.line > header.line]
        if not body:
            raise InputError(f"it has column names on line {header.line}, but no data rows.")
        marked = separator == " " and header.cells[0] == "#"
        start, width = body[0], max(header.extent - marked, _usual_extent(body))
    if above := [row.line for row in rows if row.line < (header or start).line]:
        request.notes.append(f"skipped above the table: {_lines(above)}.")
    names = None if header is None else _names(header, body, width, separator)
    return Table(lines, separator, quoting, names, start.line, width)


def _names(header: Row, body: list[Row], width: int, separator: str) -> list[str]:
    names = [tidy(cell) for cell in header.cells]
    if names[0].startswith("# "):  # from numpy.savetxt
        names[0] = names[0][2:]
    elif names[0] == "#" and separator == " ":
        del names[0]
    firsts = [row.cells[0] for row in body if not re.fullmatch(r"\s*-?\d*\.\d+", row.cells[0])]
    if len(names) == width - 1 and len(set(firsts)) == len(body):  # R's row names, each different
        names.insert(0, "")
    if len(names) < width:
        raise InputError(
            f"line {header.line}, column {len(names) + 1}: the header has {len(names)} names, but "
            f"the rows have {width} fields. Name every column, and put quotes around any value "
            f"that holds {separator!r}. If the line is a title, delete it."
        )
    return names[:width]


class _Sample:
    """The first rows of a file, and what their lower half says about each column."""

    def __init__(self, rows: list[Row], lines: list[str], expected: Collection[str]) -> None:
        self.rows, self.lines = rows, lines
        self.expected = {name_key(name) for name in expected}
        self.width = width = _usual_extent(rows)
        self.regular = [row for row in rows if row.extent == width]
        lower = self.regular[len(self.regular) // 2 :][-20:]
        judged = range(width) if width <= _SAMPLE_CELLS else [*range(_SAMPLE_CELLS), width - 1]
        numeric = {c: 2 * sum(is_number(r.cells[c]) for r in lower) > len(lower) for c in judged}
        self.numeric = [column for column in judged if numeric[column]]
        self.words = {
            column: Counter(tidy(row.cells[column]) for row in self.regular)
            for column in judged
            if not numeric[column]
        }

    def header(self) -> Row | None:
        start = next((n for n, row in enumerate(self.rows) if self._is_data(row)), len(self.rows))
        named = [row for row in self.rows[: start + 1] if self._has_expected_names(row)]
        if named:
            return max(named, key=lambda row: len(self._matches(row)))
        wide = [row for row in self.rows[:start] if 2 * row.filled > self.width]
        wide = [row for row in wide if not row.is_comment] or [
            row for row in wide[-1:] if row.extent - (row.cells[0] == "#") == self.width
        ]
        if not wide:
            if start < len(self.rows):
                self._require_plain_data(self.rows[start])
            return None
        if start == len(self.rows) and not self.numeric:
            return wide[0]
        # A blank line sets off whatever is above the table.
        gaps = [n for n in range(wide[-1].line) if not self.lines[n].strip('\t;,| "')]
        near = [row for row in wide if row.line > max(gaps, default=0)]
        full = [row for row in near if row.extent == near[-1].extent or row.extent >= self.width]
        best, *rivals = [row for row in full if row.filled == max(r.filled for r in full)]
        if rivals and not self._mostly_numbers(rivals[0]):
            raise InputError(
                f"{_lines([best.line, rivals[0].line])} could each be the header. Keep one line of "
                "column names directly above the data; delete a row of units or groups."
            )
        if self._mostly_numbers(best):
            odd = (column for column in self.numeric if not is_number(best.at(column)))
            column = next(odd, self.width - 1)
            raise InputError(
                f"line {best.line}, column {column + 1}: {best.at(column)!r} is not a number, "
                f"so the line is either a header or a row with a mistake. {_HEADER_REMEDY}"
            )
        return best

    def _matches(self, row: Row) -> set[str]:
        return self.expected & {name_key(cell.removeprefix("# ")) for cell in row.cells}

    def _has_expected_names(self, row: Row) -> bool:
        found = self._matches(row)
        needed = len(self.expected) - 1 if all(map(is_number, found)) else len(self.expected) / 2
        enough = len(found) >= max(needed, 2 if all(map(is_number, found)) else 1)
        return enough and 2 * row.filled > self.width and not self._repeats_a_word(row)

    def _repeats_a_word(self, row: Row) -> bool:
        cells = ((tidy(row.at(column)), seen) for column, seen in self.words.items())
        return any(cell and seen[cell] > (row.extent == self.width) for cell, seen in cells)

    def _mostly_numbers(self, row: Row) -> bool:
        return 2 * sum(is_number(row.at(c)) for c in self.numeric) > len(self.numeric)

    def _is_data(self, row: Row) -> bool:
        if 2 * row.filled <= self.width or (row.is_comment and row.extent != self.width):
            return False
        cells = [row.at(column) for column in self.numeric]
        plain = all(is_number(cell) or is_missing(cell) for cell in cells)
        return (plain and any(map(str.strip, cells))) or self._repeats_a_word(row)

    def _require_plain_data(self, row: Row) -> None:
        """Columns may be named by numbers, as a data frame's are by default."""
        cells = [row.at(column).strip() for column in range(self.width)]
        counted = [cell for cell in cells if is_number(cell)]
        counting = len(counted) > 2 and counted == [str(n) for n in range(len(counted))]
        lone = any(
            seen[tidy(row.at(column))] == 1 and 5 * len(seen) < len(self.regular)
            for column, seen in self.words.items()
            if len(self.regular) == len(self.rows) < _SAMPLE_ROWS
            or sum(cells[column] in line for line in self.lines) == 1
        )
        if counting or lone:
            raise InputError(f"line {row.line} could be a header of numbers. {_HEADER_REMEDY}")
