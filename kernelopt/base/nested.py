"""The fields of kernels, losses and penalties as nested parameters, such as `kernel__gamma`.

The fields of a tuple that holds parts are its positions, as in `kernel__parts__0__gamma`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from kernelopt.base.errors import InputError


def _holds_parts(value: Any) -> bool:
    return type(value) is tuple and any(
        dataclasses.is_dataclass(each) or _holds_parts(each) for each in value
    )


def _fields(part: Any) -> dict[str, Any]:
    if _holds_parts(part):
        return {str(index): each for index, each in enumerate(part)}
    if not dataclasses.is_dataclass(part) or isinstance(part, type):
        return {}
    return {each.name: getattr(part, each.name) for each in dataclasses.fields(part) if each.init}


def flatten(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Every field of these named parts, at any depth, by its nested name."""
    found: dict[str, Any] = {}
    for name, part in parts.items():
        fields = {f"{name}__{field}": value for field, value in _fields(part).items()}
        found |= fields | flatten(fields)
    return found


def updated(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `values` that `changes` affects, as they become.

    A part is replaced first and its fields are set afterwards, whatever the order of `changes`.
    """
    result = {name: value for name, value in changes.items() if "__" not in name}
    nested: dict[str, dict[str, Any]] = {}
    for name, value in changes.items():
        owner, separator, rest = name.partition("__")
        if separator:
            nested.setdefault(owner, {})[rest] = value
    for owner, inner in nested.items():
        part: Any = result.get(owner, values.get(owner))
        fields = _fields(part)
        for name in inner:
            if (field := name.partition("__")[0]) not in fields:
                known = f"It has {', '.join(fields)}" if fields else f"Give a whole {owner} instead"
                raise InputError(f"The {owner} {part!r} has no parameter {field!r}. {known}.")
        changed = updated(fields, inner)
        if type(part) is tuple:
            result[owner] = tuple((fields | changed).values())
        else:
            result[owner] = dataclasses.replace(part, **changed)
    return result
