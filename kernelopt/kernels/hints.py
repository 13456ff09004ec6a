"""What a kernel can tell the solvers about itself, so that they need not call its `block`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.errors import InputError
from kernelopt.base.validation import choice


class Shape(StrEnum):
    """The functions that compiled code can apply; see `Profile`."""

    EXP = "exp"
    MATERN_1 = "matern1/2"
    MATERN_3 = "matern3/2"
    MATERN_5 = "matern5/2"
    RATIONAL = "rational"
    POWER = "power"
    COSINE = "cosine"


_SHAPES = tuple(shape.value for shape in Shape)
#: Those that are 1 at zero.
_UNIT_SHAPES = tuple(shape for shape in _SHAPES if shape != Shape.POWER)


@dataclass(frozen=True)
class Profile:
    """k(x, z) = weight * shape(t), with t = gamma * pairing(x, z) + offset, on encoded rows.

    Args:
        shape: With s = sqrt(t): "exp" is exp(-t), "matern1/2" is exp(-s), "matern3/2" is
            (1 + s) exp(-s), "matern5/2" is (1 + s + t / 3) exp(-s), "rational" is
            (1 + t) ** -power, "power" is t ** power for a whole power, and "cosine" is cos(2 pi t).
            For a distance it may be a function of an array of t, which solvers then tabulate.
        pairing: "sqeuclidean", "cityblock" or "dot". Only "dot" takes an `offset`.
    """

    shape: str | Callable[[Array], Array]
    pairing: str
    _: KW_ONLY
    gamma: float = 1.0
    offset: float = 0.0
    power: float = 1.0
    weight: float = 1.0
    #: For a part of a combined kernel, the indices of its rows in nested `Bundle`s.
    _path: tuple[int, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        choice("pairing", self.pairing, ("sqeuclidean", "cityblock", "dot"))
        if self.pairing == "dot" or not callable(self.shape):
            choice("shape", self.shape, _SHAPES)


@dataclass(frozen=True)
class Composite:
    """weight * p ** power, or weight * exp(p), for the product p of `factors`, each a sum."""

    factors: tuple[tuple["Term", ...], ...]
    power: int = 1
    exponential: bool = False
    weight: float = 1.0


Term = Profile | Composite


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What a kernel's `__hints__` method returns. Certificates and predictions go by `block`.

    Args:
        profiles: Terms that add up to the kernel, which compiled code can evaluate.
        features: From encoded rows to a dense or sparse matrix F, a row for each, with K = F F'.
        threadsafe: Whether `block` and `encode` may run on several threads at once.
    """

    profiles: Sequence[Term] = ()
    features: Callable[[Rows], Rows] | None = None
    threadsafe: bool = False

    def __post_init__(self) -> None:
        listed = isinstance(self.profiles, list | tuple)
        if not (listed and all(isinstance(term, Term) for term in self.profiles)):
            raise InputError(f"profiles must be a list of kernels.Profile, got {self.profiles!r}.")
        if not (self.features is None or callable(self.features)):
            raise InputError(f"features must be a function of rows, got {self.features!r}.")


#: Of a kernel whose encoded rows are its features.
ENCODED_FEATURES = Hints(
    profiles=[Profile(Shape.POWER, "dot")], features=lambda X: X, threadsafe=True
)


def threadsafe_only(kernel: object) -> Hints:
    """The `__hints__` of a kernel that has no other."""
    return Hints(threadsafe=True)


def compiled_as(profile: Profile) -> Hints:
    return Hints(profiles=[profile], threadsafe=True)


def is_constant(term: Term) -> bool:
    return isinstance(term, Profile) and term.shape == Shape.POWER and term.power == 0


def leaves(terms: Sequence[Term]) -> Iterator[Profile]:
    """The profiles at any depth."""
    for term in terms:
        if isinstance(term, Profile):
            yield term
        else:
            for factor in term.factors:
                yield from leaves(factor)


def needs_table(terms: Sequence[Term]) -> bool:
    return any(callable(profile.shape) for profile in leaves(terms))


def in_part(terms: Sequence[Term], index: int) -> tuple[Term, ...]:
    """The terms of a kernel whose rows are one part of a `Bundle`."""
    return tuple(
        replace(term, _path=(index, *term._path))
        if isinstance(term, Profile)
        else replace(term, factors=tuple(in_part(factor, index) for factor in term.factors))
        for term in terms
    )


def rows_at(path: tuple[int, ...], encoded: Rows) -> Rows:
    """The matrix that a profile with this path pairs, out of the whole kernel's encoded rows."""
    for index in path:
        encoded = encoded.parts[index]
    return encoded


def paired_rows(terms: Sequence[Term], encoded: Rows) -> list[Rows]:
    return [rows_at(profile._path, encoded) for profile in leaves(terms)]


def lone_term(terms: Sequence[Term]) -> Profile | None:
    """The profile, if it is the only term and pairs the encoded rows themselves."""
    if len(terms) == 1 and isinstance(terms[0], Profile) and not terms[0]._path:
        return terms[0]
    return None


def constant_diagonal(terms: Sequence[Term]) -> float | None:
    """k(x, x), if the terms show that it is the same for every x."""
    total = 0.0
    for term in terms:
        if isinstance(term, Composite):
            value = 1.0
            for factor in term.factors:
                if (diagonal := constant_diagonal(factor)) is None:
                    return None
                value *= diagonal
            with np.errstate(over="ignore"):
                value = np.exp(value) if term.exponential else np.power(value, term.power)
            total += term.weight * float(value)
        elif is_constant(term) or (term.pairing != "dot" and term.shape in _UNIT_SHAPES):
            total += term.weight
        else:
            return None
    return total
