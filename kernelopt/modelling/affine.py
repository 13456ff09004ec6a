"""Affine expressions in the values of unknown functions and variables, and constraints on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kernelopt.base.arrays import Array, as_floats, as_matrix, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import sparse
from kernelopt.modelling.symbolic import Symbolic, Unsolved, not_affine, refuse_cvxpy

#: The leaf whose one entry is the number 1. Its coefficients are an expression's constant part.
ONE = None
#: Sums of products of whole numbers below this are exact, for any length that fits in memory.
_SMALL = 2.0**11


def are_small_wholes(*arrays: Array) -> bool:
    return all(((np.rint(each) == each) & (np.abs(each) < _SMALL)).all() for each in arrays)


def _are_powers_of_two(values: Array) -> bool:
    return bool((np.abs(np.frexp(values)[0]) == 0.5).all())


def _is_exact_product(left: Any, right: Any, product: Any) -> bool:
    """True only if computing the product of two sparse matrices has rounded nothing."""
    no_sums = product.nnz == np.diff(right.indptr)[left.indices].sum()
    if no_sums and (_are_powers_of_two(left.data) or _are_powers_of_two(right.data)):
        return True
    return are_small_wholes(left.data, right.data)


def identity(size: int) -> Any:
    return sparse.eye_array(size, format="csr")


class Affine(Symbolic):
    """A number or a vector: the sum over its *leaves* of a sparse matrix times the leaf's entries.

    A leaf is a `Variable`, a function's `Evaluation` at some inputs, or `ONE`.

    Attributes:
        shape: () or (n,).
    """

    __hash__ = object.__hash__

    def __init__(self, terms: dict[Any, Any], shape: tuple[int, ...], rounded: bool = False):
        self._terms, self.shape = terms, shape
        #: Whether some coefficient may be only the nearest float to the one that was written.
        self._rounded = rounded
        if not all(np.isfinite(matrix.data).all() for matrix in terms.values()):
            raise InputError("A coefficient of this expression overflows. Scale its constants.")

    @property
    def size(self) -> int:
        return self.shape[0] if self.shape else 1

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar expression has no length.")
        return self.size

    def __iter__(self) -> Iterator["Affine"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        names = dict.fromkeys(repr(getattr(leaf, "function", leaf)) for leaf in self._leaves)
        entries = f"{self.size:,} entries" if self.shape else "scalar"
        return f"Affine({entries}, in {' and '.join(names) or 'nothing'})"

    @property
    def _leaves(self) -> list[Any]:
        return [leaf for leaf in self._terms if leaf is not ONE]

    @property
    def _constant(self) -> Array:
        return self._terms[ONE].toarray()[:, 0] if ONE in self._terms else np.zeros(self.size)

    def _value(self, entries: Callable[[Any], Array]) -> Array | float:
        """Given those of each leaf."""
        products = (self._terms[leaf] @ np.ravel(entries(leaf)) for leaf in self._leaves)
        total = sum(products, self._constant)
        return total if self.shape else float(total[0])

    def _times(self, left: Any, shape: tuple[int, ...]) -> "Affine":
        """left @ self, for a CSR matrix."""
        terms = {leaf: left @ matrix for leaf, matrix in self._terms.items()}
        exact = (_is_exact_product(left, self._terms[leaf], terms[leaf]) for leaf in terms)
        return Combination(terms, shape, self._rounded or not all(exact))

    def _broadcast(self, shape: tuple[int, ...]) -> "Affine":
        return self if self.shape == shape else self._take(np.zeros(shape, np.intp))

    def _take(self, entries: Array) -> "Affine":
        terms = {leaf: matrix[entries.ravel()] for leaf, matrix in self._terms.items()}
        return Combination(terms, entries.shape, self._rounded)

    def __getitem__(self, index: Any) -> "Affine":
        return self._take(chosen(self.shape, index))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Symbolic) and not isinstance(other, Affine):
            return other.__radd__(self)  # type: ignore[attr-defined]
        other = as_affine(other)
        shape = common_shape(self.shape, other.shape)
        first, second = self._broadcast(shape), other._broadcast(shape)
        terms, rounded = first._terms | second._terms, first._rounded or second._rounded
        for leaf in first._terms.keys() & second._terms.keys():
            a, b = first._terms[leaf], second._terms[leaf]
            terms[leaf] = a + b
            rounded |= terms[leaf].nnz < a.nnz + b.nnz and not are_small_wholes(a.data, b.data)
        return Combination(terms, shape, rounded)

    __radd__ = __add__

    def __neg__(self) -> "Affine":
        return Combination(
            {k: -matrix for k, matrix in self._terms.items()}, self.shape, self._rounded
        )

    def __sub__(self, other: Any) -> Any:
        return self + -(other if isinstance(other, Symbolic) else as_affine(other))  # type: ignore[operator]

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> "Affine":
        factors = as_constant(other)
        shape = common_shape(self.shape, factors.shape)
        diagonal = sparse.diags_array(np.broadcast_to(factors, shape).ravel(), format="csr")
        return self._broadcast(shape)._times(diagonal, shape)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Affine":
        if isinstance(other, Symbolic):
            not_affine("Division by an expression")
        divisors = as_constant(other)
        if not divisors.all():
            raise InputError("An expression is divided by 0. Index the entries that are not.")
        shape = common_shape(self.shape, divisors.shape)
        each, terms = np.broadcast_to(divisors, shape).ravel(), {}
        for leaf, matrix in self._broadcast(shape)._terms.items():
            terms[leaf] = matrix.copy()
            terms[leaf].data /= np.repeat(each, np.diff(matrix.indptr))
        return Combination(terms, shape, self._rounded or not _are_powers_of_two(each))

    def __rmatmul__(self, matrix: Any) -> "Affine":
        matrix = _as_operand(matrix)
        if not self.shape or matrix.ndim not in (1, 2) or matrix.shape[-1] != self.size:
            raise InputError(
                f"In A @ e, A has shape {matrix.shape} and e has shape {self.shape}. A needs a "
                "column for each entry of the vector e; to multiply entry by entry, use *."
            )
        return self._times(sparse.csr_array(matrix.reshape(-1, self.size)), matrix.shape[:-1])

    def __matmul__(self, matrix: Any) -> "Affine":
        return self.__rmatmul__(_as_operand(matrix).T)

    def __pow__(self, _: Any) -> NoReturn:
        not_affine("A power of an expression")

    def sum(self) -> "Affine":
        """The sum of the entries."""
        return self._times(sparse.csr_array(np.ones((1, self.size))), ())

    def mean(self) -> "Affine":
        """The mean of the entries."""
        if self.size == 0:
            raise InputError("This expression has no entries, and so no mean. Check the index.")
        return self.sum() / self.size

    def __ge__(self, other: Any) -> Any:
        if isinstance(other, Symbolic) and not isinstance(other, Affine):
            return other.__le__(self)  # type: ignore[operator]
        return Constraint(self - other, is_equality=False)

    def __le__(self, other: Any) -> Any:
        if isinstance(other, Symbolic) and not isinstance(other, Affine):
            return other.__ge__(self)  # type: ignore[operator]
        return Constraint(-self + other, is_equality=False, is_upper=True)

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        if isinstance(other, Symbolic) and not isinstance(other, Affine):
            return other.__eq__(self)
        return Constraint(-self + other, is_equality=True)

    def _under(self, loss: Any, y: Any) -> Any:
        """`loss(self, y)`."""
        from kernelopt.modelling.objectives import Losses

        return Losses.of(loss, self, y)

    def _under_joint(self, loss: Any, predictions: Any, y: Any) -> Any:
        """`loss(predictions, y)`, where it is the predictions or among them."""
        from kernelopt.modelling.coupled import JointLosses

        return JointLosses.of(loss, predictions, y)


class Combination(Affine):
    """Any expression but a `Variable`.

    Python turns a == b round if b is of a subclass of a's type, and that would negate the
    multipliers. So a `Variable` is of a class beside this one.
    """


class Condition(Unsolved):
    """What `subject_to` lists."""

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            "A constraint is neither true nor false, so it cannot be chained, joined or negated. "
            "List each in subject_to, as in [low <= e, e <= high]; a choice of two is not convex."
        )

    __bool__ = __and__ = __or__ = __invert__ = _refuse


@dataclass(frozen=True, eq=False, repr=False)
class Constraint(Condition):
    """`expression` is at least 0, or equal to 0, in every entry.

    It is a - b for a >= b, and b - a for a == b and for a <= b, which `is_upper`.
    """

    expression: Affine
    is_equality: bool
    is_upper: bool = False

    def __repr__(self) -> str:
        return f"Constraint({self.expression!r} {'==' if self.is_equality else '>='} 0)"


def as_constant(value: Any) -> Array:
    """A finite number or vector."""
    _require_data(value)
    array = as_floats(value, "A constant in an expression")
    if array.ndim > 1:
        raise InputError(
            f"A constant in an expression has shape {array.shape}, but must be a number or a "
            "vector. Use .ravel() on a column, and A @ e for a matrix."
        )
    return array


def _as_operand(matrix: Any) -> Any:
    _require_data(matrix)
    if is_sparse(matrix) and matrix.ndim == 2:
        return as_matrix(matrix, "A, in A @ e,")
    return as_floats(matrix, "A, in A @ e,")


def _require_data(value: Any) -> None:
    refuse_cvxpy(value)
    if isinstance(value, Symbolic):
        raise InputError(
            "A product of two expressions is not convex in general. Multiply by constants, such as "
            "the values of a fitted function; for a square, use losses.Squared()(e, 0) or "
            "f.norm() ** 2."
        )
    if hasattr(value, "kernel") and hasattr(value, "derivative"):
        raise InputError(f"{value!r} is a whole function. Use its values at some inputs: f(X).")
    if isinstance(value, list | tuple) and any(isinstance(each, Unsolved) for each in value):
        raise InputError(
            "A list of expressions is no expression. Join them by numpy.hstack, or use sum()."
        )
    if value is None or callable(value) or isinstance(value, Unsolved):
        remedy = "Call it, as in f(X), .mean() or .norm()." if callable(value) else "Give one."
        raise InputError(f"{value!r:.80} is no number, vector or affine expression. {remedy}")


def as_affine(value: Any) -> Affine:
    if isinstance(value, Affine):
        return value
    constant = as_constant(value)
    return Combination({ONE: sparse.csr_array(constant.reshape(-1, 1))}, constant.shape)


def common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(
            f"The shapes {' and '.join(map(str, shapes))} do not match. Entries are paired one by "
            "one, so give both the same length, or make one a scalar."
        ) from None


def chosen(shape: tuple[int, ...], index: Any) -> Array:
    """The entries that a NumPy index picks from a vector."""
    try:
        entries = np.asarray(np.arange(shape[0] if shape else 1).reshape(shape)[index])
    except IndexError as error:
        raise _BadIndex(
            f"An expression of shape {shape} cannot take this index: {error}."
        ) from None
    if entries.ndim > 1:
        raise _BadIndex(
            f"This index gives the shape {entries.shape}, but an expression is a number or a "
            "vector. Use .ravel() on the index."
        )
    return entries


class _BadIndex(InputError, IndexError):
    pass


def leaves_of(expressions: Iterable[Affine]) -> list[Any]:
    """In the order in which they were written."""
    return list(dict.fromkeys(leaf for each in expressions for leaf in each._leaves))
