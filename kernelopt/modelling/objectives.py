"""Convex sums of risks, penalties and an affine scalar. Their weights are kept as fractions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kernelopt.base.arrays import EPS, Array, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import summands
from kernelopt.base.validation import number
from kernelopt.form.blocks import Block
from kernelopt.form.reduction import total_weight
from kernelopt.losses import Loss
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.affine import Affine, Condition, as_affine, as_constant, common_shape
from kernelopt.modelling.norms import Norms
from kernelopt.modelling.symbolic import Symbolic, refuse_cvxpy
from kernelopt.modelling.targets import checked_targets, checked_weights, two_classes
from kernelopt.modelling.unknowns import Function
from kernelopt.numerics.norms import norm
from kernelopt.penalties import Power, RadialPenalty, SquaredNorm
from kernelopt.penalties.binding import exponent


class Risk(NamedTuple):
    """factor * sum_i counts_i loss(predictions_i, targets_i), for a vector of predictions."""

    loss: Loss
    predictions: Affine
    targets: Array
    counts: Array
    factor: Fraction = Fraction(1)
    rounded: bool = False
    #: The number of expressions that a joint loss has joined, if it was given a list.
    width: int | None = None

    def parts(self) -> list[Affine]:
        """The expressions, as they were given."""
        if self.width is None:
            return [self.predictions]
        entries = np.arange(self.predictions.size).reshape(self.width, -1)
        return list(map(self.predictions._take, entries))

    def terms(self) -> tuple[Block, Affine, Array]:
        """The block of its entries that have weight, their predictions and their counts."""
        used = np.flatnonzero(self.counts)
        return (
            Block.of(self.loss, self.targets[used]),
            self.predictions._take(used),
            self.counts[used],
        )

    def weighted(self, weights: Array) -> "Risk":
        rounded = self.rounded or not ((self.counts == 1).all() or (weights == 1).all())
        return self._replace(counts=self.counts * weights, rounded=rounded)

    def entries(self, leaves: Callable[[Any], Array]) -> Array:
        with np.errstate(all="ignore"):
            values = self.loss.value(np.asarray(self.predictions._value(leaves)), self.targets)
        return float(self.factor) * self.counts * np.where(self.counts > 0, values, 0)


class Penalised(NamedTuple):
    function: Function | Norms
    penalty: RadialPenalty
    factor: Fraction
    #: Whether taking a power has rounded its factor or its exponent.
    rounded: bool = False


class _Convex(Symbolic):
    """It may be weighted and added, but not negated."""

    __hash__ = object.__hash__

    def __neg__(self, *_: object) -> NoReturn:
        raise InputError(
            "The negative of a loss or a norm is not convex, so it cannot be subtracted. Add it "
            "with a weight of at least 0; only affine expressions take any sign."
        )

    __rsub__ = __neg__

    def __ge__(self, _: Any) -> NoReturn:
        raise InputError(
            "A lower bound on a loss or a norm, or an equation for one, is not convex. "
            "Bound it from above, as in f.norm() <= r or risk <= c, or constrain affine "
            "expressions."
        )

    __eq__ = __ge__  # type: ignore[assignment]

    def __truediv__(self, divisor: Any) -> Any:
        return self._scaled(
            1 / Fraction(number("The divisor of a loss or a norm", _item(divisor), above=0))
        )

    def _scaled(self, factor: Fraction) -> Any:
        raise NotImplementedError


def _item(value: Any) -> Any:
    """The number in an array of one entry."""
    refuse_cvxpy(value)
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def as_weight(factor: Fraction) -> float:
    weight = float(min(factor, Fraction(1e308)))
    return number("The weight of a risk or a penalty", weight, at_least=1e-290, at_most=1e290)


def _raised(weight: Fraction, p: float) -> Fraction:
    """weight ** p, exactly if p is whole. It is refused unless it could be a weight."""
    if not weight:
        return weight
    digits = p * math.log10(as_weight(weight))
    if abs(digits) > 290:
        raise InputError(
            f"The weight {float(weight):g} to the power {p:g} is about 1e{digits:.0f}, which is "
            "beyond the range of 1e-290 to 1e290. Put the weight outside the power."
        )
    return weight ** int(p) if p.is_integer() else Fraction(float(weight) ** p)


def _weights(value: Any) -> Array:
    weights = as_constant(value)
    if (weights < 0).any():
        raise InputError(
            f"A loss or a norm with a negative weight, here {weights.min():g}, is not convex. "
            "Use weights of at least 0; only affine expressions take any sign."
        )
    return weights


@dataclass(frozen=True, eq=False, repr=False)
class Losses(_Convex):
    """The loss of each entry of an expression. `mean` or `sum` makes it a risk."""

    _risks: tuple[Risk, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, loss: Loss, predictions: Affine, y: Any) -> "Losses":
        if isinstance(loss, OffsetModel):
            raise InputError(
                f"{loss!r} is a whole model, with an offset of its own. Use it in a Problem, or "
                "write it out: with rho = Variable(), max(0, rho - y f(x)) is "
                "losses.Hinge()(y * f(X) - rho + 1, 1), and its price is - nu * rho."
            )
        if isinstance(y, Symbolic):
            raise InputError("The targets must be data. For a residual, write loss(e1 - e2, 0).")
        refuse_cvxpy(y)
        if y is not None and not isinstance(y, list | tuple) and np.ndim(y) == 0:
            y = np.full(predictions.size, y)
        size = predictions.size if predictions.shape or y is None else len(y)
        if size == 0:
            raise InputError("The expression under this loss has no entries. Check the index.")
        if y is not None and len(y) != size:
            raise InputError(
                f"y has {len(y)} rows, but the expression has {size} entries. Give a target for "
                "each, or one for all."
            )
        targets = checked_targets(y, loss, size)
        if loss.task == "classification":
            targets = signs_of(targets, loss)
        risk = Risk(loss, predictions._broadcast((size,)), frozen(targets, y), np.ones(size))
        return cls((risk,), (size,))

    def mean(self, sample_weight: Any = None) -> "Objective":
        """The mean of the entries, under weights of at least 0."""
        size = self.shape[0]
        weights = np.ones(size) if sample_weight is None else checked_weights(sample_weight, size)
        return (self * weights).sum()._scaled(1 / total_weight(weights))

    def sum(self) -> "Objective":
        """The sum of the entries."""
        return Objective(self._risks)

    def _scaled(self, factor: Fraction) -> "Losses":
        return Losses(self.sum()._scaled(factor)._risks, self.shape)

    def __mul__(self, other: Any) -> "Losses":
        weights = _weights(other)
        if weights.size == 1:
            return self._scaled(Fraction(weights.item()))
        if common_shape(self.shape, weights.shape) != self.shape:
            raise InputError(f"There is one loss, and {weights.size} weights. Give one for each.")
        return Losses(tuple(risk.weighted(weights) for risk in self._risks), self.shape)

    __rmul__ = __mul__

    def __matmul__(self, weights: Any) -> "Objective":
        return (self * weights).sum()

    __rmatmul__ = __matmul__

    def __add__(self, other: Any) -> "Losses":
        if isinstance(other, Real) and other == 0:  # where `sum` starts
            return self
        if not (isinstance(other, Losses) and other.shape == self.shape):
            self._refuse()
        return Losses(self._risks + other._risks, self.shape)

    __radd__ = __add__

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            f"This is the loss of each of {self.shape[0]:,} entries. Call .mean() or .sum() to "
            "make it a term of an objective; to take some entries, index the expression and y."
        )

    __sub__ = __le__ = __pow__ = __getitem__ = _under = _refuse

    def _value(self, leaves: Callable[[Any], Array], _: Any) -> Array:
        return sum((risk.entries(leaves) for risk in self._risks), np.zeros(self.shape))

    def __repr__(self) -> str:
        names = " + ".join(repr(risk.loss) for risk in self._risks)
        return f"Losses({names}, {self.shape[0]:,} entries)"


def signs_of(labels: Array, loss: Loss) -> Array:
    """Labels of -1 and +1 stand as they are, even if only one of them occurs."""
    if labels.dtype.kind in "iuf" and (np.abs(labels) == 1).all():
        return labels.astype(float)
    if (labels == labels[0]).all():
        raise InputError(
            f"Every label here is {labels[:1].tolist()[0]!r}, so {loss!r} cannot tell which class "
            "that is. Give the labels as -1 and +1."
        )
    return np.where(labels == two_classes(labels, np.ones(len(labels), bool), loss)[1], 1.0, -1.0)


@dataclass(frozen=True, eq=False, repr=False)
class Objective(_Convex):
    """A sum of risks, penalties and an affine scalar."""

    _risks: tuple[Risk, ...] = ()
    _penalties: tuple[Penalised, ...] = ()
    _affine: Affine | None = None

    @classmethod
    def of(cls, value: Any) -> "Objective":
        if isinstance(value, Losses):
            value._refuse()
        if isinstance(value, Objective):
            return value
        if isinstance(value, Loss | RadialPenalty | Condition):
            raise InputError(
                f"{value!r} is no term of an objective. Write loss(f(X), y).mean() or penalty(f), "
                "and list constraints in subject_to."
            )
        if (affine := as_affine(value)).size != 1:
            raise InputError(
                f"An objective is one number, but this term has {affine.size:,} entries. "
                "Call .mean() or .sum() on it."
            )
        return cls(_affine=affine.sum())

    @classmethod
    def of_penalty(cls, penalty: RadialPenalty, function: Function) -> "Objective":
        total = summands(penalty)
        terms = tuple(Penalised(function, part, Fraction(weight)) for weight, part in total.terms)
        return cls((), terms, as_affine(total.constant) if total.constant else None)

    def __add__(self, other: Any) -> "Objective":
        other = Objective.of(other)
        affine = [each._affine for each in (self, other) if each._affine is not None]
        return Objective(
            self._risks + other._risks,
            self._penalties + other._penalties,
            sum(affine[1:], affine[0]) if affine else None,
        )

    def __radd__(self, other: Any) -> "Objective":
        return Objective.of(other) + self

    def __sub__(self, other: Any) -> "Objective":
        return self + -(other if isinstance(other, Symbolic) else as_affine(other))  # type: ignore[operator]

    def __mul__(self, other: Any) -> "Objective":
        if (weight := _weights(other)).size != 1:
            raise InputError(
                f"A risk or a norm takes one weight, not {weight.size}. To weigh the rows, use "
                "loss(e, y).mean(sample_weight)."
            )
        return self._scaled(Fraction(weight.item()))

    __rmul__ = __matmul__ = __rmatmul__ = __mul__

    def _scaled(self, factor: Fraction) -> "Objective":
        risks, penalties = (
            tuple(term._replace(factor=factor * term.factor) for term in terms)
            for terms in (self._risks, self._penalties)
        )
        affine = None if self._affine is None else self._affine * float(factor)
        if affine is not None and float(factor) != factor:
            affine._rounded = True
        return Objective(risks, penalties, affine)  # type: ignore[arg-type]

    @property
    def _weighty_risks(self) -> tuple[Risk, ...]:
        return tuple(risk for risk in self._risks if risk.factor and risk.counts.any())

    def _as_power(self) -> tuple[Function | Norms, Fraction, float] | None:
        """N, w and p, if it is w N ** p for one function's norm or a norm of several."""
        affine = self._affine
        if self._risks or not (affine is None or not (affine._leaves or affine._constant.any())):
            return None
        terms = [term for term in self._penalties if term.factor] or self._penalties[:1]
        powers, weights = {exponent(term.penalty) for term in terms}, dict[Any, Fraction]()
        for term in terms:
            weights[term.function] = weights.get(term.function, 0) + term.factor
        if len(powers) != 1 or not (p := powers.pop()):
            return None
        if len(weights) == 1:
            return *weights.popitem(), p
        if any(isinstance(each, Norms) for each in weights):
            return None
        largest = max(weights.values())
        shares = {f: as_weight(weight / largest) for f, weight in weights.items()}
        return Norms.of(shares, p), largest, p

    def __pow__(self, p: Any) -> "Objective":
        p = number("The power of a norm", _item(p), above=0, at_most=1000)
        if p == 1:
            return self
        if (found := self._as_power()) is None:
            raise InputError(
                "Only a sum of norms, all to the same power, can be raised to a power, as in "
                "(f.norm() + 2 * g.norm()) ** 2. Add risks, constants and other norms outside it."
            )
        subject, weight, power = found[0], found[1], found[2] * p
        if abs(power - round(power)) <= 2 * EPS * power:  # as in (r ** q) ** (2 / q)
            power = round(power)
        factor = _raised(weight, p)
        rounded = self._has_rounded_power or power != Fraction(found[2]) * Fraction(p)
        rounded |= not (p.is_integer() or weight in (0, 1))
        penalty = SquaredNorm() if power == 2 else Power(power)
        return replace(self, _penalties=(Penalised(subject, penalty, factor, rounded),))

    @property
    def _has_rounded_power(self) -> bool:
        return any(term.rounded for term in self._penalties)

    def __le__(self, bound: Any) -> "NormBound | RiskBound":
        affine = as_affine(0.0) if self._affine is None else self._affine
        if isinstance(bound, Symbolic) or affine._leaves:
            raise InputError(
                "A risk or a norm can be bounded only by a number, as in risk <= c or "
                "f.norm() <= r. Put anything else into the objective, with a weight."
            )
        if self._weighty_risks and not self._penalties:
            bound = Fraction(number("The bound on a risk", _item(bound)))
            bound -= Fraction(float(affine._constant[0]))
            return RiskBound(self._weighty_risks, bound, affine._rounded)
        if (found := self._as_power()) is None:
            raise InputError(
                "What can be bounded is a sum of risks with some weight, or a sum of norms that "
                "all have the same power. Bound those apart, or put this into the objective."
            )
        (subject, factor, p), bound = found, number("The bound on a norm", _item(bound), above=0)
        weight = number("The weight of a bounded norm", factor and as_weight(factor), above=0)
        if factor == 1 == p:
            return NormBound(subject, bound, rounded=self._has_rounded_power)
        radius = number("The bound on a norm over its weight", bound / weight, above=0) ** (1 / p)
        radius *= 1 - EPS * (4 + abs(np.log(radius)))  # so that rounding has not widened the ball
        return NormBound(subject, radius, slope=weight * p * radius ** (p - 1), rounded=True)

    def _under(self, *_: object) -> NoReturn:
        raise InputError("A loss takes an affine expression, and a penalty a Function, not a sum.")

    def _value(self, leaves: Callable[[Any], Array], norms: Callable[[Function], float]) -> float:
        total = 0.0 if self._affine is None else self._affine._value(leaves)
        total += sum(risk.entries(leaves).sum() for risk in self._risks)
        for function, penalty, factor, _ in self._penalties:
            if isinstance(function, Norms):
                each = np.array([norms(member) for member in function.functions])
                r = norm(each * function.scales, function.q)
            else:
                r = norms(function)
            total += float(factor) * penalty.value(np.array([r]))[0]
        return float(total)

    def __repr__(self) -> str:
        terms = [f"{risk.loss!r} on {len(risk.counts):,} entries" for risk in self._risks]
        terms += [f"{float(t.factor):g} * {t.penalty!r} of {t.function!r}" for t in self._penalties]
        terms += [] if self._affine is None else [repr(self._affine)]
        return f"Objective({' + '.join(terms)})"


@dataclass(frozen=True, eq=False, repr=False)
class NormBound(Condition):
    """|f| <= radius. `slope` is that of the left side as it was written, at the radius."""

    function: Function | Norms
    radius: float
    slope: float = 1.0
    rounded: bool = False

    def __repr__(self) -> str:
        subject = f"{self.function!r}{'' if isinstance(self.function, Norms) else '.norm()'}"
        return f"Constraint({subject} <= {self.radius:g})"


@dataclass(frozen=True, eq=False, repr=False)
class RiskBound(Condition):
    """The sum of the risks, which have weight, is at most `bound`."""

    risks: tuple[Risk, ...]
    bound: Fraction
    rounded: bool = False

    def __repr__(self) -> str:
        return f"Constraint({Objective(self.risks)!r} <= {float(self.bound):g})"
