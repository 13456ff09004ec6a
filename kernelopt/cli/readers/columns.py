"""CSV and TSV files: which column is what, and their cells as features and targets."""

import difflib
from typing import Any

import numpy as np

from kernelopt.base.cells import is_missing, tidy
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed, plural
from kernelopt.cli.readers import numbers
from kernelopt.cli.readers.dataset import Dataset, Layout, Request, name_key
from kernelopt.cli.readers.labels import read_targets
from kernelopt.cli.readers.table import Table, find_table

_IF_TEXT = "Correct it, --ignore the column, make it the --target, or fit it as --categorical."
_IF_MISSING = "Fill it in, delete the row, or fit with --impute mean, median or most-frequent."
#: A column with more values than this, and than half its rows, holds names and not categories.
_FEW = 30


def read_table(text: str, request: Request) -> Dataset:
    known = request.layout
    expected = [*(known.columns or ()), known.target] if known else []
    given = (request.target, *request.ignore, *request.aside.values())
    asked = [name for name in given if name and not name.isdecimal()]
    table = find_table(text, request, [name for name in expected if name] or asked)
    names = _Names(table)
    aside = {role: names.require(name, f"--{role}") for role, name in request.aside.items()}
    if known:
        features, target = _matched(names, known, request, set(aside.values()))
        categorical = {features[place] for place in known.categorical}
    else:
        features, target, categorical = _chosen(names, request, set(aside.values()))
    if request.text and len(features) != 1:
        raise InputError(
            f"a string kernel takes one column of text, but there are {len(features)}: "
            f"{listed([_title(table, n) for n in features])}. Leave the others out with --ignore."
        )
    numeric = [] if request.text else [n for n in features if n not in categorical]
    weight = [aside["weight"]] if "weight" in aside else []
    decimal = request.decimal or _decimal(table, numeric + weight, target, request)
    lines, parts, if_missing = [], [], None if request.impute else _IF_MISSING
    texts = {n: list[str]() for n in {*features, target} - {*numeric, None} | {*aside.values()}}
    for block_lines, cells in table.blocks(request.notes):
        locate = _locator(table, block_lines, numeric)
        parts += [numbers.to_floats(cells[:, numeric], decimal, locate, _IF_TEXT, if_missing)]
        lines += block_lines
        for column in texts:
            texts[column] += cells[:, column].tolist()
    if not parts:
        raise InputError("it has no data rows.")
    X, y = np.concatenate(parts), None
    roles = dict.fromkeys(features, "feature") | {target: "target"}
    layout = Layout(
        width=None if request.text else len(features),
        columns=tuple(table.names[column] for column in features) if table.names else None,
        target=table.names[target] if table.names and target is not None else None,
        roles=tuple(roles.get(column, "ignored") for column in range(table.width)),
        stripped=known.stripped if known else request.text,
        categorical=tuple(place for place, n in enumerate(features) if n in categorical),
    )
    if request.text:
        X = np.array([x.strip() if layout.stripped else x for x in texts[features[0]]], object)
    for place in layout.categorical:
        X = np.insert(X.astype(object, copy=False), place, texts[features[place]], axis=1)
    if target is not None and request.targets != "unused":
        where = _locator(table, lines, [target])
        y = read_targets(texts[target], decimal, lambda row: where(row, 0), request)
    found = {role: np.array([x.strip() for x in texts[n]], object) for role, n in aside.items()}
    if weight:
        cells, locate = found["weight"][:, None], _locator(table, lines, weight)
        found["weight"] = numbers.to_floats(cells, decimal, locate, "Weights are numbers.")[:, 0]
    return Dataset(X, y, layout, found)


def _decimal(table: Table, features: list[int], target: int | None, request: Request) -> str:
    used = features if target is None or request.labels == "text" else [*features, target]
    blocks = ((cells[:, used], _locator(table, lines, used)) for lines, cells in table.blocks())
    # Where commas are decimal, files have semicolons, and 1.234 is over a thousand.
    return numbers.find_decimal(blocks, doubt_points=table.separator == ";")


def _title(table: Table, column: int) -> str:
    return repr(table.names[column]) if table.names and table.names[column] else str(column + 1)


def _locator(table: Table, lines: list[int], columns: list[int]) -> numbers.Locator:
    return lambda row, column: f"line {lines[row]}, column {_title(table, columns[column])}"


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
            which = f"columns {found[0] + 1} and {found[1] + 1}"
            raise InputError(f"the header gives the name {name!r} to the {which}. Rename one.")
        return found[0] if found else None

    def require(self, name: str, option: str) -> int:
        """The column for an option's value, which may also be its number."""
        column, width = self.get(name), self.table.width
        if column is None and name.isdecimal() and 1 <= int(name[:20]) <= width:
            return int(name) - 1
        if column is None:
            raise InputError(f"it has no column {name!r} for {option}. {self.alternatives(name)}")
        return column

    def alternatives(self, name: str) -> str:
        if not self.names:
            return f"It has no header, and its columns are numbered from 1 to {self.table.width}."
        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f"Is it {close[0]!r}? " if close else ""
        return f"{hint}Its columns are {listed([repr(name) for name in self.exact])}."


def _chosen(names: _Names, request: Request, aside: set[int]) -> tuple[list[int], Any, set[int]]:
    """The features of a training file, its target, and the features that are categories."""
    table, automatic = names.table, "auto" in request.categorical
    ignored = aside | {names.require(name, "--ignore") for name in request.ignore}
    categorical = {names.require(x, "--categorical") for x in request.categorical if x != "auto"}
    target = None if request.target is None else names.require(request.target, "--target")
    for column, name in enumerate(names.names):
        if name or column in ignored | categorical or column == target:
            continue
        blank = not any("".join(cells[:, column]).strip() for _, cells in table.blocks())
        if column > 0 and not blank:
            raise InputError(f"column {column + 1} has values but no name. Name it or --ignore it.")
        ignored.add(column)
        if not blank:
            request.notes.append("column 1 has no name, and was left out as the rows' index.")
    features = [n for n in range(table.width) if n not in ignored and n != target]
    if target is None and request.targets != "unused" and features:
        target = features.pop()
    if categorical - set(features):
        raise InputError("--categorical names the target, or a column that is left out.")
    # Unless the target is named, a column of words may be the target that was meant.
    if (request.target or automatic) and not request.text:
        words, size = _words(table, [n for n in features if n not in categorical])
        categorical |= {n for n in words if automatic and len(words[n]) <= max(_FEW, size / 2)}
        unused = (n for n in words if n not in categorical)
        if dropped := [n for n in unused if all(word[:1].isalpha() for word in words[n])]:
            features = [n for n in features if n not in dropped]
            why = "most of its words differ" if automatic else "only --categorical takes words"
            titles = listed([_title(table, column) for column in dropped])
            request.notes.append(f"left out, as {why}: column {titles}.")
    if not features:
        left = "Give --categorical auto for words" if table.width > 1 else "Separate them by commas"
        raise InputError(f"it has no column of features beside the target. {left}.")
    for column in features if table.names else ():
        names.get(names.names[column])  # later files are matched by name
    return features, target, categorical


def _words(table: Table, columns: list[int]) -> tuple[dict[int, set[str]], int]:
    """The values of each column that holds words and no numbers, and the number of rows."""
    found, size = {column: set[str]() for column in columns}, 0
    for _, cells in table.blocks():
        wordy = (n for n in found if not any(map(numbers.is_value, cells[:, n])))
        found = {n: found[n] | {tidy(x) for x in cells[:, n] if not is_missing(x)} for n in wordy}
        size += len(cells)
        if not found:
            break
    return {column: values for column, values in found.items() if values}, size


def _matched(
    names: _Names, known: Layout, request: Request, aside: set[int]
) -> tuple[list[int], int | None]:
    """The columns of a later file that stand for those of the training file."""
    table = names.table
    if known.columns is None or table.names is None:
        features, target = _by_position(names, known, request, aside)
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
        others = [n for n in set(range(table.width)) - aside - set(features) if names.names[n]]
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
    names: _Names, known: Layout, request: Request, aside: set[int]
) -> tuple[list[int], int | None]:
    if known.columns is not None:
        request.notes.append("it has no header, so its columns were matched by position.")
    table, count = names.table, known.width or 1
    whole = known.roles or ("feature",) * count + ("target",)
    ignored = {names.require(name, "--ignore") for name in request.ignore}
    ignored |= {n for n in aside if len(whole) != table.width or whole[n] != "ignored"}
    if names.names[:1] == [""]:
        ignored.add(0)
    target = None if request.target is None else names.require(request.target, "--target")
    free = [n for n in range(table.width) if n not in ignored and n != target]
    if len(free) == count:
        return free, target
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
