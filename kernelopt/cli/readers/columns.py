"""CSV and TSV files: which column is what, and their cells as features and targets."""

import difflib
from collections.abc import Iterator

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed, plural
from kernelopt.cli.readers import numbers
from kernelopt.cli.readers.dataset import Dataset, Layout, Request, name_key, tidy
from kernelopt.cli.readers.labels import read_targets
from kernelopt.cli.readers.table import Table, find_table

_NOT_A_FEATURE = (
    "Features must be numbers: correct the cell, or leave the column out with --ignore, or make "
    "it the target with --target."
)


def read_table(text: str, request: Request) -> Dataset:
    known = request.layout
    expected = [*(known.columns or ()), known.target] if known else []
    asked = [name for name in (request.target, *request.ignore) if name and not name.isdecimal()]
    table = find_table(text, request, [name for name in expected if name] or asked)
    features, target = _matched(table, known, request) if known else _chosen(table, request)
    if request.text and len(features) != 1:
        raise InputError(
            f"a string kernel takes one column of text, but there are {len(features)}: "
            f"{listed([_title(table, n) for n in features])}. Leave the others out with --ignore."
        )
    numeric = [] if request.text else features
    decimal = request.decimal or _decimal(table, numeric, target, request)
    lines, parts = [], []
    labels: list[str] = []
    for block_lines, cells in table.blocks(request.notes):
        if request.text:
            parts.append(cells[:, features[0]])
        else:
            locate = _locator(table, block_lines, features)
            parts.append(numbers.to_floats(cells[:, features], decimal, locate, _NOT_A_FEATURE))
        lines += block_lines
        if target is not None:
            labels += cells[:, target].tolist()
    if not parts:
        raise InputError("it has no data rows.")
    y = None
    if target is not None and request.targets != "unused":
        where = _locator(table, lines, [target])
        y = read_targets(labels, decimal, lambda row: where(row, 0), request)
    return Dataset(np.concatenate(parts), y, _layout(table, features, target, request))


def _decimal(table: Table, features: list[int], target: int | None, request: Request) -> str:
    used = features if target is None or request.labels == "text" else [*features, target]

    def blocks() -> Iterator[tuple[Array, numbers.Locator]]:
        for lines, cells in table.blocks():
            yield cells[:, used], _locator(table, lines, used)

    # Where commas are decimal, files have semicolons, and 1.234 is over a thousand.
    return numbers.find_decimal(blocks(), doubt_points=table.separator == ";")


def _title(table: Table, column: int) -> str:
    return repr(table.names[column]) if table.names and table.names[column] else str(column + 1)


def _locator(table: Table, lines: list[int], columns: list[int]) -> numbers.Locator:
    return lambda row, column: f"line {lines[row]}, column {_title(table, columns[column])}"


def _layout(table: Table, features: list[int], target: int | None, request: Request) -> Layout:
    roles = ["ignored"] * table.width
    for column in features:
        roles[column] = "feature"
    if target is not None:
        roles[target] = "target"
    names = table.names
    return Layout(
        width=None if request.text else len(features),
        columns=None if names is None else tuple(names[column] for column in features),
        target=None if names is None or target is None else names[target],
        roles=tuple(roles),
    )


class _Names:
    """Finds columns by name: exactly if possible, or else apart from case and word separators."""

    def __init__(self, table: Table) -> None:
        self.table, self.names = table, table.names or []
        self.exact: dict[str, list[int]] = {}
        self.loose: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            if name:
                self.exact.setdefault(name, []).append(column)
                self.loose.setdefault(name_key(name), []).append(column)

    def get(self, name: str) -> int | None:
        found = self.exact.get(tidy(name)) or self.loose.get(name_key(name), [])
        if len(found) > 1:
            raise InputError(
                f"the header gives the name {name!r} to the columns {found[0] + 1} and "
                f"{found[1] + 1}. Rename one, or delete it."
            )
        return found[0] if found else None

    def require(self, name: str, option: str) -> int:
        """The column for an option's value, which may also be its number."""
        column, width = self.get(name), self.table.width
        if column is None and name.isdecimal() and 1 <= int(name[:20]) <= width:
            return int(name) - 1
        if column is None and not self.names:
            raise InputError(
                f"{option} {name} names no column: the file has no header, and its columns are "
                f"numbered from 1 to {width}."
            )
        if column is None:
            raise InputError(f"it has no column {name!r} for {option}. {self.alternatives(name)}")
        return column

    def alternatives(self, name: str) -> str:
        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f"Is it {close[0]!r}? " if close else ""
        return f"{hint}Its columns are {listed([repr(name) for name in self.exact])}."


def _chosen(table: Table, request: Request) -> tuple[list[int], int | None]:
    """The features and the target of a training file."""
    names = _Names(table)
    ignored = {names.require(name, "--ignore") for name in request.ignore}
    target = None if request.target is None else names.require(request.target, "--target")
    for column, name in enumerate(names.names):
        if name or column in ignored or column == target:
            continue
        blank = not any("".join(cells[:, column]).strip() for _, cells in table.blocks())
        if column > 0 and not blank:
            raise InputError(
                f"column {column + 1} has values but no name in the header. Name it, or leave it "
                f"out with --ignore {column + 1}."
            )
        ignored.add(column)
        if not blank:
            request.notes.append("column 1 has no name, and was left out as the rows' index.")
    features = [n for n in range(table.width) if n not in ignored and n != target]
    # Unless the target is named, a column of words may be the target that was meant.
    if target is not None and not request.text and (words := _words(table, features)):
        features = [column for column in features if column not in words]
        titles = listed([_title(table, column) for column in words])
        request.notes.append(f"left out, as words cannot be features: column {titles}.")
    if target is None and request.targets != "unused" and features:
        target = features.pop()
    if not features:
        raise InputError(
            "it has no column of features beside the target. Separate the columns by commas, "
            "semicolons, tabs or spaces, or give --format libsvm."
        )
    for column in features if table.names else ():
        names.get(names.names[column])  # later files are matched by name
    return features, target


def _words(table: Table, columns: list[int]) -> list[int]:
    """The columns that hold words, and nothing that could be a number."""
    found: set[int] = set()
    for _, cells in table.blocks():
        columns = [n for n in columns if all(map(numbers.is_word_or_missing, cells[:, n]))]
        found |= {n for n in columns if not all(map(numbers.is_missing, cells[:, n]))}
        if not columns:
            break
    return [column for column in columns if column in found]


def _matched(table: Table, known: Layout, request: Request) -> tuple[list[int], int | None]:
    """The columns of a later file that stand for those of the training file."""
    names = _Names(table)
    if known.columns is None or table.names is None:
        features, target = _by_position(table, known, request, names)
    else:
        found = [names.get(name) for name in known.columns]
        if absent := [name for name, n in zip(known.columns, found, strict=True) if n is None]:
            raise InputError(
                f"the header lacks the model's {plural('column', len(absent))} "
                f"{listed([repr(name) for name in absent])}. {names.alternatives(absent[0])}"
            )
        features = [column for column in found if column is not None]
        if len(set(features)) < len(features):
            twice = next(column for column in features if features.count(column) > 1)
            raise InputError(f"column {_title(table, twice)} matches two of the model's columns.")
        others = [n for n in range(table.width) if n not in set(features) and names.names[n]]
        if request.target is not None:
            target = names.require(request.target, "--target")
        elif known.target is not None:
            target = names.get(known.target)
        else:
            target = others[-1] if known.roles is None and len(others) == 1 else None
    if target is None and request.targets == "required":
        wanted = f"column {known.target!r}" if known.target else "column of targets"
        raise InputError(f"it has no {wanted}. Name the target with --target.")
    return features, target


def _by_position(
    table: Table, known: Layout, request: Request, names: _Names
) -> tuple[list[int], int | None]:
    if known.columns is not None:
        request.notes.append("it has no header, so its columns were matched by position.")
    count = known.width or 1
    ignored = {names.require(name, "--ignore") for name in request.ignore}
    if names.names[:1] == [""]:
        ignored.add(0)
    target = None if request.target is None else names.require(request.target, "--target")
    free = [n for n in range(table.width) if n not in ignored and n != target]
    if len(free) == count:
        return free, target
    whole = known.roles or ("feature",) * count + ("target",)
    without = (set(), {"ignored"}, {"target"}) if target is None else ({"target"},)
    options = {tuple(role for role in whole if role not in dropped) for dropped in without}
    fitting = [roles for roles in options if len(roles) == len(free)]
    if len(fitting) != 1:
        raise InputError(
            f"line {table.first} has {table.width} columns, and the model takes {count} "
            f"{plural('feature', count)}. Without names on both sides they are matched by "
            "position: say which the others are, with --target N and --ignore N."
        )
    roles = dict(zip(free, fitting[0], strict=True))
    target = next((n for n in free if roles[n] == "target"), target)
    return [n for n in free if roles[n] == "feature"], target
