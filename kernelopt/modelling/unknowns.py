"""The unknowns of a problem: functions in a kernel's space, and unpenalised numbers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Rows, column_names, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.base.validation import integer
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.derivatives import require_smooth
from kernelopt.kernels.learned import Learned
from kernelopt.modelling.affine import Affine, Combination, identity
from kernelopt.modelling.symbolic import Symbolic, Unsolved, refuse_cvxpy
from kernelopt.penalties import Norm, RadialPenalty

if TYPE_CHECKING:
    from kernelopt.modelling.objectives import Objective

#: Solvers and the checker hold a dense column for each free number, and factor their products.
MOST_NUMBERS = 1000


def _checked_name(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise InputError(f"name must be some text, or None, got {name!r}.")
    return name


def require_few(count: int) -> None:
    if count > MOST_NUMBERS:
        raise InputError(
            f"A problem may have {MOST_NUMBERS:,} free numbers in its variables and intercepts, "
            f"and this has {count:,}. Write slacks as a loss, such as losses.Hinge()(1 - e, 1) "
            "for max(e, 0), and many weights as a Function with kernels.Linear()."
        )


class Variable(Affine):
    """An unpenalised number, or a vector of `size` of them: thresholds, weights or a margin.

    Args:
        size: Its length, or None for a number.
        name: Its key in a solution. Without one, variables are c, or c1, c2 and so on.
    """

    def __init__(self, size: int | None = None, *, name: str | None = None) -> None:
        shape = () if size is None else (integer("size", size, at_least=1),)
        count, self.name = shape[0] if shape else 1, _checked_name(name)
        require_few(count)
        super().__init__({self: identity(count)}, shape)

    def __repr__(self) -> str:
        name = [] if self.name is None else [f"name={self.name!r}"]
        return f"Variable({', '.join([*map(str, self.shape), *name])})"


class Function(Unsolved):
    """An unknown function b + f, with f in the space of a kernel. b is not penalised.

    Args:
        kernel: From `kernelopt.kernels`.
        fit_intercept: Whether b is free or 0.
        name: Its key in a solution. Without one, functions are f, or f1, f2 and so on.
    """

    #: The names of its inputs' columns, where those are known beforehand.
    _columns: tuple[str, ...] | None = None
    _is_a_problems = False

    def __init__(self, kernel: Kernel, *, fit_intercept: bool = True, name: str | None = None):
        require_part("kernel", kernel, Kernel, "kernels.Gaussian(0.1) or kernels.from_function(f)")
        if not isinstance(fit_intercept, bool | np.bool_):
            raise InputError(f"fit_intercept must be True or False, got {fit_intercept!r}.")
        if isinstance(kernel, Learned) and not self._is_a_problems:
            raise InputError(
                "Learned is the kernel of a Problem or an estimator. Here, write it out: a "
                "Function for each kernel, the sum of their values, and for p = 1 the penalty "
                "lam * sum(f.norm() for f in functions) ** 2."
            )
        self.kernel, self.fit_intercept = kernel, bool(fit_intercept)
        self.name = _checked_name(name)

    def __call__(self, X: Any) -> Affine:
        """b + f(x) for each input, as an affine expression."""
        return Evaluation(self, self._rows(X), column_names(X)).expression()

    def derivative(self, X: Any, column: int | str, order: int = 1) -> Affine:
        """The first or second partial derivative at each input, as an affine expression.

        Args:
            X: A table of numbers.
            column: Its index, or its name in a data frame.
            order: 1 or 2.
        """
        names, order = column_names(X), checked_order(order)
        require_smooth(self.kernel, order, column if isinstance(column, int) else None)
        rows = self._rows(X)
        column = checked_column(column, rows, names or self._columns)
        return Evaluation(self, rows, names, column, order).expression()

    def norm(self) -> "Objective":
        """|f|, without b. It may be raised to a power, weighted, added, or bounded above."""
        return self._under(Norm())

    def _under(self, penalty: RadialPenalty) -> "Objective":
        """`penalty(self)`."""
        from kernelopt.modelling.objectives import Objective

        return Objective.of_penalty(penalty, self)

    def _rows(self, X: Any) -> Rows:
        refuse_cvxpy(X)
        if isinstance(X, Symbolic):
            raise InputError(
                "A function of an expression is not convex. Its inputs must be data; add the "
                "functions, as in f(X) + g(X), in place of composing them."
            )
        rows = frozen(self.kernel.prepare(X), X)
        if rows.shape[0] == 0:
            raise InputError("X has no rows. A function needs at least one input; check the index.")
        return rows

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            "Whole functions cannot be combined or compared. Use their values at some inputs, "
            "as in f(X) + g(X) or f(X) <= g(X); a product of two functions is not convex."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __abs__ = _refuse
    __le__ = __ge__ = __lt__ = __gt__ = _refuse
    __array_ufunc__ = None

    def __repr__(self) -> str:
        return f"Function({self.kernel!r}{'' if self.name is None else f', name={self.name!r}'})"


class ProblemsFunction(Function):
    """The one function of a `Problem`, whose kernel may be `Learned`."""

    _is_a_problems = True


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A function's values at prepared rows; or, with an `order`, its derivatives in a column."""

    function: Function
    rows: Rows
    columns: tuple[str, ...] | None = None
    column: int = 0
    order: int = 0

    def expression(self) -> Affine:
        return Combination({self: identity(self.rows.shape[0])}, self.rows.shape[:1])


def checked_order(order: Any) -> int:
    if integer("order", order, at_least=1) > 2:
        raise InputError(f"order must be 1 or 2, got {order!r}. For more, take differences.")
    return int(order)


def checked_column(column: Any, rows: Rows, names: tuple[str, ...] | None) -> int:
    if isinstance(column, str):
        if column not in (names or ()):
            known = f"has {list(names)}" if names else "has no column names; give an index"
            raise InputError(f"There is no column {column!r}: X {known}.")
        return names.index(column)  # type: ignore[union-attr]
    width = rows.shape[1] if len(rows.shape) == 2 else 0
    if integer("column", column, at_least=0) >= width:
        raise InputError(f"column is {column}, but X has {width} columns, counted from 0.")
    return int(column)
