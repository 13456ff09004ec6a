"""Parts written as `name:key=value,key=value`. The names are those that the library exports."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
import operator
import re
import textwrap
import typing
from collections.abc import Callable
from types import UnionType
from typing import Any

import numpy as np

from kernelopt import kernels, losses, penalties
from kernelopt.base.errors import InputError
from kernelopt.kernels import Kernel

_MODULES = {"kernel": kernels, "loss": losses, "penalty": penalties}
_WORDS = {"true": True, "false": False, "none": None}
#: A plus sign between parts, rather than in a number.
_PLUS = r"(?<![\d.][eE])(?<![=(,])\+"
_WIDTH = 100
_LIBSVM_NAMES = {
    "rbf": "called gaussian here, with the same gamma. Write gaussian, or gaussian:gamma=0.5.",
    "poly": "called polynomial here. Write polynomial:degree=3,gamma=GAMMA,coef0=0, as gamma and "
    "coef0 are otherwise 1.",
}

#: Gives a value for a required parameter of a class that was left out, or None.
Filler = Callable[[type, str], Any]


def _dashed(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower()


def _key(name: str) -> str:
    return re.sub(r"[-_\s]", "", name).lower()


def _parameters(kind: type) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(kind).parameters)


def _can_be_typed(annotation: Any) -> bool:
    if isinstance(annotation, UnionType) or typing.get_origin(annotation) is typing.Union:
        return any(map(_can_be_typed, typing.get_args(annotation)))
    return (typing.get_origin(annotation) or annotation) in (int, float, str, bool, tuple, Kernel)


def _accepts(kernel: Kernel, X: Any) -> bool:
    try:
        kernel.prepare(X)
    except InputError:
        return False
    return True


def takes_text(kernel: Kernel) -> bool:
    return not _accepts(kernel, np.ones((1, 1))) and _accepts(kernel, ["a"])


def _is_usable(kind: Any) -> bool:
    """Whether a command line can give its parameters, and a file its inputs."""
    if not dataclasses.is_dataclass(kind) or not isinstance(kind, type):
        return False
    if not issubclass(kind, Kernel | losses.Loss | penalties.Penalty):
        return False
    if issubclass(kind, losses.JointLoss):  # it takes several columns of y, or of predictions
        return False
    if kind is kernels.Learned:  # scaling and the warnings need a kernel that has values
        return False
    if kind is kernels.Subtree:  # it would take a row of numbers for a root and its leaves
        return False
    if required := [p for p in _parameters(kind).values() if p.default is p.empty]:
        return all(_can_be_typed(parameter.annotation) for parameter in required)
    return not issubclass(kind, Kernel) or _accepts(kind(), np.ones((1, 1))) or takes_text(kind())


@functools.cache
def catalogue(family: str) -> dict[str, type]:
    exports = {name: getattr(_MODULES[family], name) for name in _MODULES[family].__all__}
    return dict(sorted((_dashed(name), x) for name, x in exports.items() if _is_usable(x)))


def usage(kind: type) -> str:
    """Such as `polynomial:degree=DEGREE,gamma=1`, where capitals stand for what must be given."""
    pairs = [
        f"{name}={name.upper() if p.default is p.empty else _shown(p.default)}"
        for name, p in _parameters(kind).items()
        if _can_be_typed(p.annotation)
    ]
    name = _dashed(kind.__name__)
    return f"{name}:{','.join(pairs)}" if pairs else name


def as_options(message: str) -> str:
    """A message of the library, with the remedies that it gives in Python written as options."""

    def option(match: re.Match[str]) -> str:
        family = next(name for name, x in _MODULES.items() if x.__name__.endswith(match[1]))
        name = _dashed(match[2])
        kind = catalogue(family).get(name)
        return match[0] if kind is None else f"--{family} {usage(kind) if match[3] else name}"

    message = re.sub(r"backend='(\w+)'", r"--backend \1", message)
    return re.sub(r"\b(kernels|losses|penalties)\.(\w+)\(([^()]*)\)", option, message)


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def listing(family: str) -> str:
    """A line for each part, with the start of its docstring."""
    lines = []
    for kind in catalogue(family).values():
        start = f"  {usage(kind):<42}  "
        summary = " ".join((inspect.getdoc(kind) or "").split("\n\n")[0].replace("`", "").split())
        summary = re.split(r"(?<=\.) (?=[A-Z])", summary)[0]
        lines.append(
            textwrap.fill(summary, _WIDTH, initial_indent=start, subsequent_indent=" " * 46)
        )
    return "\n".join(lines)


def split(text: str, separator: str) -> list[str]:
    """Splits at a pattern, except within brackets."""
    pieces, start, depth = [], 0, 0
    for match in re.finditer(rf"[()]|{separator}", text):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth < 0:
            break
        if depth == 0 and match[0] != ")":
            pieces.append(text[start : match.start()])
            start = match.end()
    if depth:
        raise InputError("its brackets do not match.")
    return [piece.strip() for piece in (*pieces, text[start:])]


def parse_part(family: str, text: str, fill: Filler = lambda kind, name: None) -> Any:
    """A kernel, a loss or a penalty, or a sum or product of them."""
    try:
        part = _expression(family, text, fill)
        if isinstance(part, int | float):
            raise InputError(f"it is a number, not a {family}. See --help for the names.")
    except InputError as error:
        raise InputError(f"--{family} {text:.200}: {error}") from None
    except (RecursionError, OverflowError):
        raise InputError(f"--{family} {text:.200}: it is too large to evaluate.") from None
    return part


def _expression(family: str, text: str, fill: Filler) -> Any:
    terms = [[_factor(family, x, fill) for x in split(t, r"\*")] for t in split(text, _PLUS)]
    try:
        return functools.reduce(operator.add, (functools.reduce(operator.mul, t) for t in terms))
    except TypeError:
        raise InputError("these parts cannot be added or multiplied. Give one of them.") from None


def _factor(family: str, text: str, fill: Filler) -> Any:
    if text.startswith("(") and text.endswith(")"):
        return _expression(family, text[1:-1], fill)
    with contextlib.suppress(ValueError):
        return float(text)
    name, _, rest = text.partition(":")
    kinds = catalogue(family)
    kind = next((kinds[each] for each in kinds if _key(each) == _key(name)), None)
    if kind is None:
        if family == "kernel" and _key(name) in _LIBSVM_NAMES:
            raise InputError(f"LIBSVM's {name} is {_LIBSVM_NAMES[_key(name)]}")
        close = difflib.get_close_matches(name.lower(), kinds, n=1, cutoff=0.7)
        raise InputError(
            f"there is no {family} {name!r}. {f'Is it {close[0]}? ' if close else ''}"
            f"The names are {', '.join(kinds)}."
        )
    given: dict[str, str] = {}
    for pair in split(rest, ",") if rest.strip() else ():
        key, equals, value = (piece.strip() for piece in pair.partition("="))
        if not (equals and value) or _key(key) in map(_key, given):
            problem = f"{key} is given twice" if value else f"{pair!r} is not key=value"
            raise InputError(f"{problem}. Write it as {usage(kind)}, with decimal points.")
        given[key] = value
    return _build(kind, given, fill)


def _build(kind: type, given: dict[str, str], fill: Filler) -> Any:
    if len(given) == 1 and (maker := getattr(kind, f"from_{_key(*given)}", None)):
        return maker(parse_value(*given.values()))  # such as Gaussian.from_sigma
    parameters, values = _parameters(kind), {}
    for key, text in given.items():
        name = next((name for name in parameters if _key(name) == _key(key)), None)
        if name is None or not _can_be_typed(parameters[name].annotation):
            raise InputError(f"it has no parameter {key!r}. Write it as {usage(kind)}.")
        annotation = parameters[name].annotation
        if annotation is Kernel:
            values[name] = _expression("kernel", text, fill)
        else:
            textual = annotation in (str, str | None) and text.lower() != "none"
            values[name] = text if textual else parse_value(text)
    for name, parameter in parameters.items():
        if name not in values and parameter.default is parameter.empty:
            values[name] = fill(kind, name)
            if values[name] is None:
                raise InputError(f"it needs {name}. Write it as {usage(kind)}.")
    return kind(**values)


def parse_value(text: str) -> Any:
    """A number, true, false, none, a list in brackets, or else the text itself."""
    if text.startswith("(") and text.endswith(")"):
        return tuple(parse_value(item) for item in split(text[1:-1], ","))
    for convert in (int, float) if len(text) < 19 else (float,):
        with contextlib.suppress(ValueError):
            return convert(text)
    return _WORDS.get(text.lower(), text)
