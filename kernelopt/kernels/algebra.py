"""Ways to combine kernels that keep them positive semi-definite."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from kernelopt.base.arrays import EPS, Array, Rows, as_rows, squared_norms
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_modest, set_fields
from kernelopt.base.validation import integer, number
from kernelopt.kernels.base import (
    FeatureKernel,
    Kernel,
    Traits,
    checked_block,
    checked_diagonal,
    hints,
    traits,
)
from kernelopt.kernels.distances import inner_products
from kernelopt.kernels.hints import (
    ENCODED_FEATURES,
    Composite,
    Hints,
    Profile,
    Shape,
    Term,
    constant_diagonal,
    in_part,
    lone_term,
)
from kernelopt.kernels.rows import Bundle, is_objects, joined, scaled_rows
from kernelopt.kernels.wrappers import (
    Wrapper,
    fit_to_derived,
    require_composable,
    shared_traits,
    traits_in_common,
)

#: A smaller k(x, x) has lost digits to underflow, and counts as zero.
TINY = float(np.finfo(np.float64).tiny) / EPS


@dataclass(frozen=True, repr=False)
class Constant(FeatureKernel):
    """k(x, z) = value: what `kernel + value` adds."""

    value: float

    def __post_init__(self) -> None:
        value = number("To stay PSD, a constant added to a kernel", self.value, above=0)
        set_fields(self, value=value)

    def encode(self, X: Rows) -> Rows:
        return np.full((X.shape[0], 1), math.sqrt(self.value))

    def __hints__(self) -> Hints:
        constant = Profile(Shape.POWER, "dot", power=0, weight=self.value)
        return replace(ENCODED_FEATURES, profiles=[constant])

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, repr=False)
class _Combination(Kernel):
    """Several kernels on the same inputs, each of which prepares and encodes them for itself."""

    parts: tuple[Kernel, ...]
    _operation: ClassVar[np.ufunc]

    def __post_init__(self) -> None:
        set_fields(self, parts=tuple(self.parts))
        if not self.parts:
            raise InputError("A sum or product of kernels needs at least one kernel.")
        require_modest(self)
        for part in self.parts:
            require_composable(part)

    @classmethod
    def of(cls, *kernels: Kernel) -> Self:
        """The flat combination."""
        groups = (each.parts if type(each) is cls else (each,) for each in kernels)
        return cls(tuple(part for group in groups for part in group))

    def prepare(self, X: Any) -> Rows:
        rows = as_rows(X)
        for part in self.parts:
            part.prepare(rows)
        return rows

    def fit(self, X: Rows) -> Kernel:
        parts = tuple(
            fit_to_derived(part, part.prepare(X)) if is_objects(X) else part.fit(part.prepare(X))
            for part in self.parts
        )
        return replace(self, parts=parts)

    def encode(self, X: Rows) -> Rows:
        return Bundle(*(part.encode(part.prepare(X)) for part in self.parts))

    def block(self, X: Rows, Z: Rows) -> Array:
        return functools.reduce(self._operation, map(checked_block, self.parts, X.parts, Z.parts))

    def diagonal(self, X: Rows) -> Array:
        return functools.reduce(self._operation, map(checked_diagonal, self.parts, X.parts))

    def _traits(self) -> Traits:
        return shared_traits(*self.parts)


class Sum(_Combination):
    """`k1 + k2`. Explicit features are kept, side by side."""

    _operation = np.add

    def encode(self, X: Rows) -> Rows:
        bundle = super().encode(X)
        return joined(bundle.parts, axis=1) if self._traits().explicit else bundle

    def block(self, X: Rows, Z: Rows) -> Array:
        return super().block(X, Z) if isinstance(X, Bundle) else inner_products(X, Z)

    def diagonal(self, X: Rows) -> Array:
        return super().diagonal(X) if isinstance(X, Bundle) else squared_norms(X)

    def __hints__(self) -> Hints:
        if self._traits().explicit:
            return ENCODED_FEATURES
        given = [hints(part) for part in self.parts]
        found = Hints(threadsafe=all(each.threadsafe for each in given))
        if all(each.profiles for each in given):
            terms = [term for i, each in enumerate(given) for term in in_part(each.profiles, i)]
            found = replace(found, profiles=terms)
        maps = [each.features for each in given if each.features is not None]
        if len(maps) < len(given):
            return found

        def features(X: Bundle) -> Rows:
            return joined([f(rows) for f, rows in zip(maps, X.parts, strict=True)], axis=1)

        return replace(found, features=features)

    def _traits(self) -> Traits:
        known = [traits(part) for part in self.parts]  # once, or nested sums take exponential time
        return replace(traits_in_common(known), explicit=all(each.explicit for each in known))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(_Combination):
    """`k1 * k2`."""

    _operation = np.multiply

    def __hints__(self) -> Hints:
        given = [hints(part) for part in self.parts]
        factors = tuple(in_part(each.profiles, i) for i, each in enumerate(given))
        terms = [Composite(factors)] if all(factors) else ()
        return Hints(profiles=terms, threadsafe=all(each.threadsafe for each in given))

    def __repr__(self) -> str:
        return " * ".join(map(_operand, self.parts))


def _operand(kernel: Kernel) -> str:
    compound = isinstance(kernel, _Combination | Scaled | Power)
    return f"({kernel!r})" if compound else repr(kernel)


def _weighted(terms: Sequence[Term], weight: float) -> list[Term]:
    """No terms, if one's weight would lose digits."""
    terms = [replace(term, weight=weight * term.weight) for term in terms]
    return terms if all(TINY < abs(term.weight) < math.inf for term in terms) else []


class _Elementwise(Wrapper):
    """A function of another kernel's values: a power series with no negative coefficient."""

    def _apply(self, values: Array) -> Array:
        raise NotImplementedError

    def block(self, X: Rows, Z: Rows) -> Array:
        return self._apply(super().block(X, Z))

    def diagonal(self, X: Rows) -> Array:
        return self._apply(super().diagonal(X))

    def _traits(self) -> Traits:
        return shared_traits(self.kernel)


@dataclass(frozen=True, repr=False)
class Scaled(_Elementwise):
    """`weight * kernel`."""

    weight: float

    def __post_init__(self) -> None:
        super().__post_init__()
        weight = number("To stay PSD, the multiple of a kernel", self.weight, above=0)
        set_fields(self, weight=weight)

    def encode(self, X: Rows) -> Rows:
        encoded = self.kernel.encode(X)
        return math.sqrt(self.weight) * encoded if self._traits().explicit else encoded

    def _apply(self, values: Array) -> Array:
        return values if self._traits().explicit else self.weight * values

    def __hints__(self) -> Hints:
        if self._traits().explicit:
            return ENCODED_FEATURES
        given = hints(self.kernel)
        terms = _weighted(given.profiles, self.weight)
        if (inner := given.features) is None:
            return replace(given, profiles=terms)
        return replace(given, profiles=terms, features=lambda X: math.sqrt(self.weight) * inner(X))

    def _traits(self) -> Traits:
        known = traits(self.kernel)
        mapping = known.feature_map and known.feature_map.scaled(self.weight)
        return replace(known, feature_map=mapping)

    def __repr__(self) -> str:
        return f"{self.weight!r} * {_operand(self.kernel)}"


@dataclass(frozen=True, repr=False)
class Power(_Elementwise):
    """`kernel ** exponent`."""

    exponent: int

    def __post_init__(self) -> None:
        super().__post_init__()
        exponent = integer("To stay PSD, the power of a kernel", self.exponent, at_least=0)
        set_fields(self, exponent=exponent)

    def _apply(self, values: Array) -> Array:
        return values**self.exponent

    def __hints__(self) -> Hints:
        given = hints(self.kernel)
        terms, plain = tuple(given.profiles), Hints(threadsafe=given.threadsafe)
        if not terms or self.exponent == 0:
            return plain
        term: Term = Composite((terms,), self.exponent)
        if (profile := lone_term(terms)) is not None and profile.weight == 1:
            if profile.shape == Shape.EXP:
                term = replace(profile, gamma=profile.gamma * self.exponent)
            elif profile.shape == Shape.POWER:
                term = replace(profile, power=profile.power * self.exponent)
        return replace(plain, profiles=[term])

    def __repr__(self) -> str:
        return f"{_operand(self.kernel)} ** {self.exponent}"


@dataclass(frozen=True)
class Exp(_Elementwise):
    """k(x, z) = exp(kernel(x, z))."""

    def _apply(self, values: Array) -> Array:
        return np.exp(values)

    def __hints__(self) -> Hints:
        given = hints(self.kernel)
        terms = [Composite((tuple(given.profiles),), exponential=True)] if given.profiles else ()
        return Hints(profiles=terms, threadsafe=given.threadsafe)


@dataclass(frozen=True)
class Normalized(Wrapper):
    """k(x, z) / sqrt(k(x, x) k(z, z)): the cosine in feature space.

    An input with k(x, x) = 0, such as an empty string, has similarity 0 to everything.
    """

    def encode(self, X: Rows) -> Rows:
        encoded = self.kernel.encode(X)
        squares = checked_diagonal(self.kernel, encoded)
        if (squares < 0).any():
            row = np.argmax(squares < 0)
            raise InputError(
                f"{self.kernel!r} cannot be normalised: k(x, x) is {squares[row]:.3g} for row "
                f"{row}, so it is not PSD. Normalise kernels.Repaired(kernel) instead."
            )
        factors = (squares > TINY) / np.sqrt(np.maximum(squares, TINY))
        explicit = self._traits().explicit
        return scaled_rows(encoded, factors) if explicit else Bundle(encoded, factors[:, None])

    def block(self, X: Rows, Z: Rows) -> Array:
        if self._traits().explicit:
            return super().block(X, Z)
        return super().block(X.parts[0], Z.parts[0]) * np.outer(X.parts[1], Z.parts[1])

    def diagonal(self, X: Rows) -> Array:
        return super().diagonal(X) if self._traits().explicit else np.sign(X.parts[1][:, 0])

    def __hints__(self) -> Hints:
        if self._traits().explicit:
            return ENCODED_FEATURES
        given = hints(self.kernel)
        terms, plain = in_part(given.profiles, 0), Hints(threadsafe=given.threadsafe)
        if not terms:
            return plain
        diagonal = constant_diagonal(terms)
        if diagonal is not None and 2 * TINY < diagonal < 1 / TINY:
            return replace(plain, profiles=_weighted(terms, 1 / diagonal))
        factors = in_part(ENCODED_FEATURES.profiles, 1)  # a linear kernel on one column
        return replace(plain, profiles=[Composite((terms, factors))])

    def _traits(self) -> Traits:
        return replace(traits(self.kernel), feature_map=None)
