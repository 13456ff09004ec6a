"""Checks of scalar arguments, each with an error that gives the value and the remedy."""

import math
import numbers
import re
from collections.abc import Collection, Sequence
from typing import Any

from kernelopt.base.errors import InputError

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """`value` as a float, if it is a finite number within the given limits."""
    if (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and math.isfinite(real := float(value))
        and (above is None or real > above)
        and (at_least is None or real >= at_least)
        and (below is None or real < below)
        and (at_most is None or real <= at_most)
    ):
        return real
    limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    given = [f"{word} {limit:g}" for word, limit in limits.items() if limit is not None]
    wanted = f"a finite number {' and '.join(given)}".rstrip()
    raise InputError(f"{name} must be {wanted}, got {value!r}.")


def integer(name: str, value: Any, *, at_least: int) -> int:
    """`value` as an int, if it is a whole number of at least `at_least`."""
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < at_least:
        raise InputError(f"{name} must be a whole number of at least {at_least}, got {value!r}.")
    return int(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value


def byte_count(name: str, value: Any) -> int:
    """A number of bytes, from a number or from text such as "2GB" or "512 MiB"."""
    if not isinstance(value, str):
        return math.ceil(number(name, value, above=0))
    match = _SIZE.fullmatch(value)
    if match is None or float(match[1]) == 0:
        raise InputError(f"{name} must be a number of bytes or a size like '2GB', got {value!r}.")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return math.ceil(float(match[1]) * (1024 if match[3] else 1000) ** power)


def size_text(count: float) -> str:
    """A number of bytes as people write it."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def listed(items: Sequence[object], most: int = 15) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown
