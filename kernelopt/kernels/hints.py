"""What a kernel can tell the solvers about itself, so that they need not call its `block`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from kernelopt.base.arrays import Rows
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


@dataclass(frozen=True)
class Profile:
    """k(x, z) = weight * shape(t), with t = gamma * pairing(x, z) + offset, on encoded rows.

    Args:
        shape: With s = sqrt(t): "exp" is exp(-t), "matern1/2" is exp(-s), "matern3/2" is
            (1 + s) exp(-s), "matern5/2" is (1 + s + t / 3) exp(-s), "rational" is
            (1 + t) ** -power, "power" is t ** power for a whole power, and "cosine" is cos(2 pi t).
        pairing: "sqeuclidean", "cityblock" or "dot". Only "dot" takes an `offset`.
    """

    shape: str
    pairing: str
    gamma: float = 1.0
    offset: float = 0.0
    power: float = 1.0
    weight: float = 1.0
    #: For a term of a sum of kernels, the indices of its rows in nested `Bundle`s.
    _path: tuple[int, ...] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        choice("shape", self.shape, _SHAPES)
        choice("pairing", self.pairing, ("sqeuclidean", "cityblock", "dot"))


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What a kernel's `__hints__` method returns. Certificates and predictions go by `block`.

    Args:
        profiles: Terms that add up to the kernel, which compiled code can evaluate.
        features: From encoded rows to a dense or sparse matrix F, a row for each, with K = F F'.
        threadsafe: Whether `block` and `encode` may run on several threads at once.
    """

    profiles: Sequence[Profile] = ()
    features: Callable[[Rows], Rows] | None = None
    threadsafe: bool = False

    def __post_init__(self) -> None:
        listed = isinstance(self.profiles, list | tuple)
        if not (listed and all(isinstance(term, Profile) for term in self.profiles)):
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


def in_part(profile: Profile, index: int) -> Profile:
    """The profile of one part of a sum, as a term of that sum."""
    return replace(profile, _path=(index, *profile._path))


def rows_for(profile: Profile, encoded: Rows) -> Rows:
    """The matrix that a term pairs, out of the whole kernel's encoded rows."""
    for index in profile._path:
        encoded = encoded.parts[index]
    return encoded


def lone_term(profiles: Sequence[Profile]) -> Profile | None:
    """The profile, if it is the only term and pairs the encoded rows themselves."""
    return profiles[0] if len(profiles) == 1 and not profiles[0]._path else None
