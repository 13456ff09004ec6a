"""What kernels, losses and penalties have in common: they are small immutable values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Generic, NamedTuple, TypeGuard, TypeVar

from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.validation import number

P = TypeVar("P")

#: The limit on `Extent.size`. Each step of the work on a part visits all that lies within it.
MOST_SIZE = 100_000
#: The fields in which the library's parts hold other parts.
_HOLDERS = ("kernel", "parts", "terms")


def is_builtin(part: object) -> bool:
    """Whether kernelopt defines this part's class.

    Only such a part is believed about its own mathematics. A subclass may override the method
    that a claim was about, so it is checked like any other custom part.
    """
    return type(part).__module__.startswith("kernelopt.")


def builtin_class(part: object) -> Any:
    """The part's class if it is built in, or else the nearest built-in one that it extends."""
    return next(kind for kind in type(part).__mro__ if kind.__module__.startswith("kernelopt."))


def overrides(part: object) -> list[str]:
    """What a part's class changes of the built-in class that it extends, beside fields and link."""
    parent = builtin_class(part)
    harmless = {"predict", "_abc_impl", *getattr(parent, "__dataclass_fields__", ())}
    return [
        name
        for name in (() if parent is type(part) else dir(parent))
        if not (name.startswith("__") or name in harmless)
        and getattr(type(part), name) != getattr(parent, name)
    ]


def goes_with(part: object, method: str, definition: str) -> bool:
    """Whether `definition` was not overridden after `method`, which might then not hold for it."""
    owner = next(kind for kind in type(part).__mro__ if vars(kind).keys() & {method, definition})
    return method in vars(owner)


def is_plain(part: object, kind: type[P]) -> TypeGuard[P]:
    """Whether the part is of this built-in kind, or of a subclass with the same mathematics."""
    return isinstance(part, kind) and (is_builtin(part) or not overrides(part))


def set_fields(part: object, **values: Any) -> None:
    """Stores validated values on a frozen dataclass, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(part, name, value)


def require_part(name: str, value: Any, kind: type, example: str) -> None:
    """Raises unless `value` is an instance of `kind`."""
    if isinstance(value, kind):
        return
    if isinstance(value, type) and issubclass(value, kind):
        remedy = f"Call it to make one: {value.__name__}(...)."
    else:
        remedy = f"Pass, for example, {example}."
    raise InputError(f"{name} must be a {kind.__name__} object, got {value!r}. {remedy}")


class Extent(NamedTuple):
    """Of a part, as if it were written out in full.

    Attributes:
        parts: Itself and those within it, each as often as it is named.
        size: The sum of their depths, its own being 1.
    """

    parts: int
    size: int


def extent(value: Any) -> Extent:
    """Of a part or a tuple of them. A part keeps its own, so this never expands anything."""
    if isinstance(value, tuple | list):
        each = [extent(item) for item in value if not isinstance(item, Real)]
        return Extent(sum(one.parts for one in each), sum(one.size for one in each))
    names = [name for name in _HOLDERS if is_builtin(value) and hasattr(value, name)]
    if not names:
        return Extent(1, 1)
    if "_extent" not in vars(value):
        inner = [getattr(value, name) for name in names]
        parts, size = extent(inner * getattr(value, "_evaluations", 1))
        set_fields(value, _extent=(1 + parts, 1 + parts + size))
    return Extent(*vars(value)["_extent"])


def require_modest(part: object) -> None:
    """Raises if a sum, product or other composition is beyond `MOST_SIZE`."""
    parts, size = extent(part)
    if size > MOST_SIZE:
        raise TooLargeError(
            f"Written out in full, this {type(part).__name__} has {parts:,} parts, whose depths "
            f"add up to {size:,}. The limit is {MOST_SIZE:,}. Write a repeated term once with a "
            "weight, as in 2 * k, and a repeated factor as a power."
        )


def function_name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


@dataclass(frozen=True, repr=False)
class WeightedSum(Generic[P]):
    """The fields of a sum of losses or of penalties: (weight, part) pairs and a constant."""

    terms: tuple[tuple[float, P], ...]
    constant: float = 0.0

    def __post_init__(self) -> None:
        require_modest(self)

    def add_up(self, evaluate: Callable[[P], Any]) -> Any:
        """The sum of the weighted results and the constant, or None if any result is."""
        results = [(weight, evaluate(part)) for weight, part in self.terms]
        if any(result is None for _, result in results):
            return None
        first, *rest = (result if weight == 1 else weight * result for weight, result in results)
        return sum([*rest, self.constant] if self.constant else rest, first)

    def __repr__(self) -> str:
        texts = [repr(part) if w == 1 else f"{w!r} * {part!r}" for w, part in self.terms]
        return " + ".join([*texts, repr(self.constant)] if self.constant else texts)


def summands(part: P) -> WeightedSum[P]:
    """Any loss or penalty as a sum."""
    return part if is_plain(part, WeightedSum) else WeightedSum(((1.0, part),))


def collect(kind: type, noun: str, weighted: Iterable[tuple[float, Any]]) -> Any:
    """The flat sum, of the class `kind`, of weighted parts and constants."""
    terms: list[tuple[float, Any]] = []
    constant = 0.0
    for weight, part in weighted:
        weight = number(f"To stay convex, the multiple of a {noun}", weight, above=0)
        if isinstance(part, Real):
            constant += weight * number(f"A constant added to a {noun}", part)
        else:
            terms += [(weight * inner, term) for inner, term in summands(part).terms]
            constant += weight * summands(part).constant
    plain = len(terms) == 1 and terms[0][0] == 1 and constant == 0
    return terms[0][1] if plain else kind(tuple(terms), constant)
