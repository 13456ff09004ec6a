"""A kernel's terms as the steps of one recipe for `tiles`, with a bound on their errors.

Errors are relative to each tile's own kernel T: an entry errs by at most r U sqrt(T_ii T_jj). They
hold if every profile is PSD, so that |T_ij| is at most that root too.

- In a sum the terms' roots add up to at most the sum's, by Cauchy and Schwarz. So it errs by the
  largest r of its terms, and by three roundings for each step.
- In a product the roots multiply, and so do the factors 1 + r U. A power is a product.
- In exp(T), an absolute error in T is a relative one, and exp(T) is PSD too.

A product of Gaussians on the same rows is one Gaussian. Adding up its gamma and multiplying its
weights round less than `block` does in making the product, which `kernels.accuracy` counts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, squared_norms
from kernelopt.gram import tiles
from kernelopt.gram.curves import Curve
from kernelopt.gram.pairings import Pairing
from kernelopt.gram.tiles import Step
from kernelopt.kernels.algebra import TINY
from kernelopt.kernels.hints import Composite, Profile, Shape, Term, is_constant, leaves
from kernelopt.numerics.ball import U

Path = tuple[int, ...]

#: Multiply-adds that a step costs, in effect: a shape, a table, and a sum or a product.
_SHAPE_COST, _TABLE_COST, _COMBINING_COST = 14, 28, 2
#: The error of the compiled exponential, in units of U.
_EXP_ROUNDINGS = 24
#: The range of diagonals and weights within which float32 neither overflows nor underflows.
_FLOAT32_RANGE = (1e-12, 1e12)
#: Added to products in float32, so that they stay clear of slow subnormal numbers.
_FLOAT32_FLOOR = 2.0**-60
#: In float32 a term is lost if it is typically less than the first share of its sum; or the second
#: of the polynomials and constants in it, whose low rank leaves most directions to that term.
_LEAST_SHARE, _LEAST_BESIDE_LOW_RANK = 1e-6, 1e-3
#: Profiles share a distance if their gammas are within this factor, and so cannot overflow it.
_SHARED_RANGE = 1e8
#: More than one operation can lose to underflow; and the square of the checker's least length.
_UNDERFLOW, _LEAST_SQUARE = 2.0**-1070, 1e-280
_LINEAR = Profile(Shape.POWER, "dot")


@dataclass(frozen=True)
class _Value:
    """A term that is `weight` times the tile with this `number`. The rest is of the tile alone.

    Attributes:
        lost: The absolute error that underflow may add to that of the `roundings`.
    """

    number: int
    weight: float
    diagonal: Any
    roundings: Any
    lost: float


class Formula:
    """The kernel is `constant` + `weight` * what the recipe leaves in tile 0.

    Attributes:
        profile: If that is one profile, plus the constant, that one.
        linear: Multiples of x'z that are added last. A product with them needs no entries, so it
            takes only the first `product_steps`, which leave a tile of `product_weight`.
        width: The features in a panel or a centre, and `tiles` how many the steps write.
        in_range: Whether nothing overflows on the diagonal, and `roundings` covers all underflow.
    """

    def __init__(
        self, terms: Sequence[Term], matrices: dict[Path, Array], same: dict[Path, Path]
    ) -> None:
        self.pairings: list[Pairing] = []
        self.width, self.tiles, self.cost = 0, 0, 0.0
        self.has_float32 = self.in_range = True
        self._steps: list[tuple[Step, Curve | None]] = []
        self._recipes: dict[np.dtype, tiles.Recipe] = {}
        self._busy: set[int] = set()
        self._shared: dict[int, tuple[Pairing, int]] = {}
        terms = _simplified(terms, same)
        self._groups, self._matrices = _sharing(list(leaves(terms))), matrices
        variable, self.constant = _apart(terms)
        lone = variable[0] if len(variable) == 1 else None
        self.profile = lone if isinstance(lone, Profile) else None
        variable.sort(key=_is_linear)
        self.linear = list(leaves([term for term in variable[1:] if _is_linear(term)]))
        with np.errstate(all="ignore"):
            values = self._partial_sums(variable, self.constant, add_constant=False)
            self.product_steps, partial = values[-1 - len(self.linear)]
            self.product_weight, value = partial.weight, values[-1][1]
            least = _least(abs(value.weight) * value.diagonal) + self.constant
        self.in_range &= abs(value.weight) * value.lost <= U * max(least, _LEAST_SQUARE)
        # The weight, the constant and underflow are each one more, in an entry or in a whole sum.
        self.weight, self.roundings = value.weight, value.roundings + 4
        del self._matrices

    def recipe(self, dtype: np.dtype) -> tiles.Recipe:
        if dtype not in self._recipes:
            steps, pieces = [], [np.zeros((0, 4), dtype)]
            for step, curve in self._steps:
                if curve is not None:
                    table, start = curve.table(dtype), sum(map(len, pieces))
                    step = step._replace(
                        start=start, bits=table.bits, low=table.low, high=table.high
                    )
                    pieces.append(table.pieces)
                elif step.operation == tiles.EXPONENTIAL:
                    step = step._replace(high=np.finfo(dtype).maxexp)
                elif step.operation in (tiles.MULTIPLY, tiles.TIMES_COLUMN) and dtype == np.float32:
                    step = step._replace(constant=_FLOAT32_FLOOR)
                steps.append(step)
            self._recipes[dtype] = np.array(steps, tiles.STEP), np.concatenate(pieces)
        return self._recipes[dtype]

    def _emit(self, step: Step, cost: float, curve: Curve | None = None) -> None:
        self._steps.append((step, curve))
        self.cost += cost

    def _free_tile(self) -> int:
        number = min(set(range(self.tiles + 1)) - self._busy)
        self._busy.add(number)
        self.tiles = max(self.tiles, number + 1)
        return number

    def _checked(self, value: _Value) -> _Value:
        largest, weight = _largest(value.diagonal), abs(value.weight)
        self.in_range &= largest < math.inf and TINY < weight < math.inf
        sizes = largest, weight, weight * largest
        self.has_float32 &= _FLOAT32_RANGE[0] < min(sizes) and max(sizes) < _FLOAT32_RANGE[1]
        return value

    def _sum(self, terms: Sequence[Term]) -> _Value:
        return self._partial_sums(*_apart(terms), add_constant=True)[-1][1]

    def _partial_sums(
        self, terms: Sequence[Term], constant: float, *, add_constant: bool
    ) -> list[tuple[int, _Value]]:
        """Each with the number of steps so far."""
        total, pending = self._term(terms[0]), constant if add_constant else 0.0
        sums = [(len(self._steps), total)]
        if len(terms) == 1 and not constant:
            return sums
        sizes = [abs(total.weight) * np.mean(total.diagonal)]
        for term in terms[1:]:
            value = self._term(term)
            sizes.append(abs(value.weight) * np.mean(value.diagonal))
            total, pending = self._add(total, value, pending), 0.0
            self._busy.remove(value.number)
            sums.append((len(self._steps), total))
        if pending:
            total = self._add(total, replace(total, weight=0.0), pending)
            sums.append((len(self._steps), total))
        polynomial = [all(each.pairing == "dot" for each in leaves([term])) for term in terms]
        low_rank = abs(constant) + np.dot(sizes, polynomial)
        least = max(_LEAST_SHARE * sum(sizes), _LEAST_BESIDE_LOW_RANK * low_rank)
        self.has_float32 &= bool(min(sizes) >= least)
        return sums

    def _add(self, a: _Value, b: _Value, constant: float) -> _Value:
        step = Step(tiles.ADD, a.number, b.number, weight=a.weight, factor=b.weight)
        self._emit(step._replace(constant=constant), _COMBINING_COST)
        diagonal = abs(a.weight) * a.diagonal + abs(b.weight) * b.diagonal + abs(constant)
        roundings = _compounded(np.maximum(a.roundings, b.roundings) + 3)
        lost = abs(a.weight) * a.lost + abs(b.weight) * b.lost + _UNDERFLOW
        return self._checked(_Value(a.number, 1.0, diagonal, roundings, lost))

    def _term(self, term: Term) -> _Value:
        if isinstance(term, Profile):
            return self._checked(self._leaf(term))
        value = self._sum(term.factors[0])
        for factor in term.factors[1:]:
            value = self._checked(self._multiply(value, self._sum(factor)))
        if term.exponential:
            value = self._exponential(value)
        elif term.power != 1:
            value = self._power(value, term.power)
        weighted = replace(value, weight=term.weight * value.weight, roundings=value.roundings + 2)
        return self._checked(weighted)

    def _multiply(self, a: _Value, b: _Value) -> _Value:
        last = self._steps[-1][0]
        is_dot = last.operation == tiles.DOT and self.pairings[-1].profile.pairing == "dot"
        if is_dot and last.bias == last.start + 1:  # with no shape, b is that pairing itself
            self._steps[-1] = last._replace(operation=tiles.TIMES_COLUMN, target=a.number), None
        else:
            self._emit(Step(tiles.MULTIPLY, a.number, b.number), _COMBINING_COST)
        self._busy.remove(b.number)
        roundings = _compounded(a.roundings + b.roundings + 2)  # the entries, and the weights
        lost = 2 * (a.lost * _largest(b.diagonal) + b.lost * _largest(a.diagonal)) + _UNDERFLOW
        return _Value(a.number, a.weight * b.weight, a.diagonal * b.diagonal, roundings, lost)

    def _power(self, base: _Value, power: int) -> _Value:
        """Where the base is above 1, what it has lost is at most that share of it."""
        step = Step(tiles.POWER, base.number, base.number, factor=base.weight, power=power)
        self._emit(step, _SHAPE_COST)
        lost = abs(base.weight) * base.lost + _UNDERFLOW
        roundings = _compounded(power * (base.roundings + 2 + lost / U))
        diagonal = np.power(abs(base.weight) * base.diagonal, power)
        return _Value(base.number, 1.0, diagonal, roundings, 2 * power * lost)

    def _exponential(self, inner: _Value) -> _Value:
        """The computed diagonal is doubled for its own error. The result's is at least 1."""
        step = Step(tiles.EXPONENTIAL, inner.number, inner.number, factor=inner.weight)
        self._emit(step, _SHAPE_COST)
        weight = abs(inner.weight)
        moved = 2 * weight * _largest(inner.diagonal) * (inner.roundings + 4)
        roundings = _compounded(moved + weight * inner.lost / U + _EXP_ROUNDINGS)
        return _Value(inner.number, 1.0, np.exp(weight * inner.diagonal), roundings, 0.0)

    def _leaf(self, profile: Profile) -> _Value:
        target, X = self._free_tile(), self._matrices[profile._path]
        group = next(each for each in self._groups if profile in each)
        pairing, source = self._shared.get(id(group)) or self._pair(group, X, target)
        curve, factor = pairing.curves[group.index(profile)], pairing.factor(profile)
        roundings, weight = pairing.roundings(profile), float(profile.weight)
        step = Step(tiles.TABLE, target, source, factor=factor, power=profile.power)
        if curve is not None:
            self._emit(step, _TABLE_COST, curve)
            self.has_float32 &= curve.fits_float32
            return _Value(target, weight * curve.height, 1.0, roundings, 0.0)
        operation = list(Shape).index(Shape(str(profile.shape)))
        if (operation, profile.power, factor, source) != (tiles.POWER, 1, 1, target):
            self._emit(step._replace(operation=operation), _SHAPE_COST)
        if (profile.shape, profile.pairing) != (Shape.POWER, "dot"):
            return _Value(target, weight, 1.0, roundings, 0.0)
        base = abs(profile.gamma) * squared_norms(X) + abs(profile.offset)
        lost = _UNDERFLOW * roundings * max(1, math.sqrt(_largest(base)))
        return _Value(target, weight, base**profile.power, roundings, float(lost))

    def _pair(self, group: list[Profile], X: Array, target: int) -> tuple[Pairing, int]:
        """A pairing that several profiles read keeps a tile of its own."""
        pairing = Pairing(group, X, self.width)
        number = self._free_tile() if len(group) > 1 else target
        self._emit(Step(pairing.operation, number, 0, pairing.start, pairing.bias), pairing.cost)
        self.pairings.append(pairing)
        self.width, self._shared[id(group)] = pairing.bias + 1, (pairing, number)
        return pairing, number


def _largest(diagonal: Any) -> float:
    return diagonal if isinstance(diagonal, float) else float(diagonal.max(initial=0))


def _least(diagonal: Any) -> float:
    return diagonal if isinstance(diagonal, float) else float(diagonal.min(initial=math.inf))


def _compounded(roundings: Any) -> Any:
    """Relative errors e_k of factors give at most exp(sum e_k) - 1."""
    return np.expm1(roundings * U) / U


def _is_linear(term: Term) -> bool:
    return isinstance(term, Profile) and replace(term, weight=1.0, _path=()) == _LINEAR


def _apart(terms: Sequence[Term]) -> tuple[list[Term], float]:
    """The terms that need steps, of which there is at least one, and the sum of the others."""
    variable = [term for term in terms if not is_constant(term)]
    constants = [term for term in terms if is_constant(term)]
    if not variable:
        variable.append(constants.pop())
    return variable, math.fsum(term.weight for term in constants)


def _simplified(terms: Sequence[Term], same: dict[Path, Path]) -> tuple[Term, ...]:
    """With one path for equal rows, and one profile for a product of Gaussians on them."""
    return tuple(
        _merged(replace(term, factors=tuple(_simplified(each, same) for each in term.factors)))
        if isinstance(term, Composite)
        else replace(term, _path=same[term._path])
        for term in terms
    )


def _merged(term: Composite) -> Term:
    gaussians: dict[tuple[Path, str], Profile] = {}
    others = []
    for factor in term.factors:
        lone = factor[0] if len(factor) == 1 else None
        if isinstance(lone, Profile) and lone.shape == Shape.EXP and lone.pairing != "dot":
            if earlier := gaussians.get((lone._path, lone.pairing)):
                gamma, weight = earlier.gamma + lone.gamma, earlier.weight * lone.weight
                if not (gamma < math.inf and abs(weight) > TINY):
                    return term
                lone = replace(lone, gamma=gamma, weight=weight)
            gaussians[lone._path, lone.pairing] = lone
        else:
            others.append(factor)
    if others or len(gaussians) > 1 or term.exponential or term.power != 1:
        return replace(term, factors=(*others, *((each,) for each in gaussians.values())))
    (lone,) = gaussians.values()
    return replace(lone, weight=term.weight * lone.weight)


def _sharing(profiles: list[Profile]) -> list[list[Profile]]:
    """Groups of profiles that can read one pairing."""

    def can_share(first: Profile, other: Profile) -> bool:
        if (first._path, first.pairing) != (other._path, other.pairing):
            return False
        if first.pairing == "dot":
            return (first.gamma, first.offset) == (other.gamma, other.offset)
        return other.gamma <= _SHARED_RANGE * first.gamma

    groups: list[list[Profile]] = []
    for profile in sorted(profiles, key=lambda each: each.gamma):
        if group := next((each for each in groups if can_share(each[0], profile)), None):
            group.append(profile)
        else:
            groups.append([profile])
    return groups
