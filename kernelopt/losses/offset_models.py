"""Losses that bring a free offset of their own: the nu models.

Each is a sum of one-sided *terms*, max(0, sign * (target - f - column * offset)), plus a price
for the offset. That is an ordinary problem with one more unpenalised column beside the intercept.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import EPS, Array
from kernelopt.base.errors import InputError
from kernelopt.base.parts import overrides, set_fields
from kernelopt.base.validation import number
from kernelopt.losses.base import Formulas, Loss, Pieces, Piecewise, one_sided
from kernelopt.numerics.doubled import exact_sum


@dataclass(frozen=True)
class OneSided(Piecewise):
    """max(0, sign (target - p)), where the columns of y are the sign and the target."""

    def _formula(self, p: Any, y: Array, ops: Any) -> Any:
        return ops.pos(ops.multiply(y[:, 0], y[:, 1] - p))

    def __pieces__(self, y: Array) -> Pieces:
        return one_sided(y[:, 0], y[:, 1], 1.0)


class Side(NamedTuple):
    """A term for each row, with its share of the offset; see `form.blocks.Block` for `neutral`."""

    signs: Array
    targets: Array
    column: Array
    neutral: float = 0.0


class Terms(NamedTuple):
    """A model's blocks of terms, and the price and the least value of the offset that they share.

    Attributes:
        weight: That of every term, if they do not take their rows' weights.
        on_diagonal: Whether the targets stand for k(x, x) / 2.
    """

    sides: tuple[Side, ...]
    price: float
    least: float = -np.inf
    weight: float | None = None
    on_diagonal: bool = False
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class OffsetModel(Loss):
    """A loss with a free offset, whose price `nu` bounds the share of rows beyond it."""

    nu: float = 0.5
    _offset_name = "rho"
    _residual = False
    _formulas = Formulas("", "")
    #: LaTeX for the offset's price in the primal, and its constraint in the dual.
    _price_formula, _constraint_formula = r"- \nu \rho", r"\sum_i u_i = \nu"

    def __post_init__(self) -> None:
        set_fields(self, nu=number("nu", self.nu, above=0, at_most=1))

    @property
    def _lam(self) -> float | None:
        """The weight of the squared norm, if the model fixes it."""
        return None

    @abstractmethod
    def _own_terms(self, y: Array, diagonal: Callable[[], Array]) -> Terms: ...

    def _terms(
        self, y: Array, weights: Array, fit_intercept: bool, diagonal: Callable[[], Array]
    ) -> Terms:
        """Raises if the model has no solution, or a subclass's changes would be ignored."""
        if changed := overrides(self):
            raise InputError(
                f"{type(self).__name__} overrides `{changed[0]}`, but a nu model is solved from "
                "its own formulas, so that would be ignored. Subclass losses.Loss instead, with a "
                f"fixed {self._offset_name}."
            )
        return self._own_terms(y, diagonal)


@dataclass(frozen=True)
class NuHinge(OffsetModel):
    """nu-SVC: mean of max(0, rho - y p), minus nu rho, plus |f|^2 / 2, with rho free."""

    task = "classification"
    _formulas = Formulas(r"\max(0, \rho - y p)", "0", r"0 \le y v \le 1")
    _constraint_formula = r"\sum_i y_i u_i = \nu"

    @property
    def _lam(self) -> float:
        return 0.5

    def value(self, p: Array, y: Array) -> Array:
        """The loss at rho = 0."""
        return np.maximum(-y * p, 0)

    def _own_terms(self, y: Array, diagonal: Callable[[], Array]) -> Terms:
        return Terms((Side(y, 0 * y, -y),), -self.nu)

    def _terms(
        self, y: Array, weights: Array, fit_intercept: bool, diagonal: Callable[[], Array]
    ) -> Terms:
        terms, classes = super()._terms(y, weights, fit_intercept, diagonal), (y > 0, y < 0)
        limit = 2 * min(weights[rows].sum() for rows in classes) / weights.sum()
        if not fit_intercept or self.nu < limit * (1 - 1e-9):
            return terms
        exact = 2 * min(exact_sum(weights[rows]) for rows in classes) / exact_sum(weights)
        if self.nu > float(exact) * (1 + 16 * EPS):
            raise InputError(self._infeasible(limit))
        if self.nu <= exact:
            return terms
        # The float 0.8 is above 4 / 5, and where that is its limit the problem would be unbounded.
        nu = float(exact) if float(exact) <= exact else math.nextafter(float(exact), 0)
        note = f"nu is {nu!r}, as {self.nu!r} is above its limit by rounding"
        return terms._replace(price=-nu, assumptions=(note,))

    def _infeasible(self, limit: float) -> str:
        return (
            f"nu={self.nu:g} is infeasible: it can be at most {limit:.6g}, twice the smaller "
            "class's share of the weight. Lower nu, or give that class more weight."
        )


@dataclass(frozen=True)
class NuInsensitive(OffsetModel):
    """nu-SVR: mean of max(0, |y - p| - epsilon), plus nu epsilon, with epsilon >= 0 free."""

    _offset_name = "epsilon"
    _residual = True
    _formulas = Formulas(r"\max(0, |y - p| - \epsilon)", "-v y", r"-1 \le v \le 1")
    _price_formula, _constraint_formula = r"+ \nu \epsilon", r"\sum_i |u_i| \le \nu"

    def value(self, p: Array, y: Array) -> Array:
        """The loss at epsilon = 0."""
        return np.abs(y - p)

    def _own_terms(self, y: Array, diagonal: Callable[[], Array]) -> Terms:
        # One term for each wall of the tube. As nu <= 1, a negative width never pays.
        walls = (np.ones(len(y)), -np.ones(len(y)))
        sides = tuple(Side(wall, y, wall, wall[0] * self.nu / 2) for wall in walls)
        return Terms(sides, self.nu, least=0.0)


@dataclass(frozen=True)
class OneClass(OffsetModel):
    """One-class SVM: mean of max(0, rho - f), minus nu rho, plus nu |f|^2 / 2, with rho free."""

    task = "novelty"
    _formulas = Formulas(r"\max(0, \rho - p)", "0", r"0 \le v \le 1")

    @property
    def _lam(self) -> float:
        return self.nu / 2

    def value(self, p: Array, y: Array) -> Array:
        """The loss at rho = 0."""
        return np.maximum(-p, 0)

    def _own_terms(self, y: Array, diagonal: Callable[[], Array]) -> Terms:
        ones = np.ones(len(y))
        return Terms((Side(ones, 0 * ones, -ones),), -self.nu)


@dataclass(frozen=True)
class EnclosingBall(OffsetModel):
    """SVDD: the ball in feature space, centred at f, that leaves out a share nu of the rows.

    It minimises the mean of max(0, k(x, x) / 2 + rho - f), minus nu rho, plus nu |f|^2 / 2, and
    the squared radius is |f|^2 - 2 rho. With `nu=None` it is the smallest ball around all rows,
    and the objective is half its squared radius.
    """

    nu: float | None = None  # type: ignore[assignment]
    task = "novelty"
    _formulas = Formulas(r"\max(0, k(x, x) / 2 + \rho - p)", "-v k(x, x) / 2", r"0 \le v \le 1")

    def __post_init__(self) -> None:
        if self.nu is not None:
            super().__post_init__()

    @property
    def _lam(self) -> float:
        return (self.nu or 1.0) / 2

    def value(self, p: Array, y: Array) -> Array:
        """The loss at rho = 0, for y = k(x, x) / 2."""
        return np.maximum(y - p, 0)

    def _own_terms(self, y: Array, diagonal: Callable[[], Array]) -> Terms:
        sides = (Side(np.ones(len(y)), diagonal() / 2, -np.ones(len(y))),)
        # The multipliers sum to 1, so a weight of 2 on every term is an exact penalty.
        weight = 2.0 if self.nu is None else None
        return Terms(sides, -2 * self._lam, weight=weight, on_diagonal=True)
