"""Kernels made from a user's function."""

import copy
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, dense, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name, set_fields
from kernelopt.base.validation import number
from kernelopt.kernels.base import Kernel, NotFiniteError, Traits, checked_values
from kernelopt.kernels.pacing import paced
from kernelopt.kernels.precomputed import Precomputed
from kernelopt.runtime.clock import paused


def require_function(owner: str, form: str, function: Any) -> None:
    if not callable(function):
        raise InputError(f"{owner} needs a function {form}, got {function!r}.")


def each_input(X: Rows) -> Iterable[Any]:
    """The inputs one by one; a sparse row becomes a dense vector."""
    return (dense(X[i : i + 1])[0] for i in range(X.shape[0])) if is_sparse(X) else X


def _is_scikit_learn(function: object) -> bool:
    module = sys.modules.get("sklearn.gaussian_process.kernels")
    return module is not None and isinstance(function, module.Kernel)


def _evaluate(owner: Kernel, function: Callable[..., Any], pairs: Iterable[Sequence[Any]]) -> Array:
    """The function's value, which must be one real number, for each pair."""
    try:
        values = [function(x, z) for x, z in paused(pairs)]
    except OverflowError as error:
        raise NotFiniteError(
            f"{owner!r} overflows on these inputs: {error}. Scale the data."
        ) from None
    try:
        array = np.array(values)
        if array.dtype.kind in "biufO" and not any(value is None for value in values):
            return array.astype(np.float64).reshape(len(values))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{owner!r} must give one real number for a pair of inputs, but it gave {values[0]!r}. "
        "For a function of two whole tables, use from_function(f, vectorized=True)."
    )


def _all_pairs(owner: Kernel, function: Callable[..., Any], X: Rows, Z: Rows) -> Array:
    columns = list(each_input(Z))
    values = _evaluate(owner, function, ((x, z) for x in each_input(X) for z in columns))
    return values.reshape(X.shape[0], Z.shape[0])


@dataclass(frozen=True, repr=False)
class FunctionKernel(Kernel):
    """What `from_function` makes."""

    function: Callable[[Any, Any], Any]
    vectorized: bool = False

    def __post_init__(self) -> None:
        require_function("from_function", "f(x, z)", self.function)

    def block(self, X: Rows, Z: Rows) -> Array:
        if not self.vectorized:
            return _all_pairs(self, self.function, X, Z)
        if 0 in (X.shape[0], Z.shape[0]):
            return np.zeros((X.shape[0], Z.shape[0]))
        return paced(self, self._of_tables, X, Z)

    def _of_tables(self, X: Rows, Z: Rows) -> Array:
        tables = (dense(X), dense(Z)) if _is_scikit_learn(self.function) else (X, Z)
        return checked_values(self, self.function(*tables), (X.shape[0], Z.shape[0]))

    def diagonal(self, X: Rows) -> Array:
        if self.vectorized:
            return super().diagonal(X)
        return _evaluate(self, self.function, ((x, x) for x in each_input(X)))

    def __hash__(self) -> int:
        return hash(function_name(self.function))  # scikit-learn's kernels have no hash

    def __repr__(self) -> str:
        if _is_scikit_learn(self.function):
            return f"from_function({self.function!r})"
        option = ", vectorized=True" if self.vectorized else ""
        return f"from_function({function_name(self.function)}{option})"


def from_function(f: Callable[[Any, Any], Any], *, vectorized: bool = False) -> Kernel:
    """A kernel from `f(x, z) -> float`, on vectors or on any other objects.

    Nothing is assumed of it: `solve` checks that it is symmetric and PSD on the training rows.

    Args:
        f: The function, or a kernel from `sklearn.gaussian_process.kernels`. The latter is always
            called as `f(X, Z)`, so a `WhiteKernel` in it adds nothing; `lam` plays that part.
        vectorized: Whether `f(X, Z)` takes two tables of inputs and returns the matrix of all
            pairs, which is far faster.
    """
    if _is_scikit_learn(f):
        return FunctionKernel(copy.deepcopy(f), True)
    return FunctionKernel(f, bool(vectorized))


@dataclass(frozen=True, repr=False)
class Dissimilarity(Kernel):
    """k(x, z) = exp(-d(x, z) / (2 sigma^2)). It is PSD only for some d, and so is checked.

    It is PSD for every sigma exactly when d is a squared Euclidean distance in some space.

    Args:
        d: A function of two inputs, or "precomputed". X is then the matrix of d itself: N x N to
            train, and M x N (new against training) to predict.
        sigma: The width.
    """

    d: Callable[[Any, Any], float] | str
    sigma: float = 1.0

    def __post_init__(self) -> None:
        if not (callable(self.d) or (isinstance(self.d, str) and self.d == "precomputed")):
            raise InputError(
                f"d must be a function d(x, z) or 'precomputed', got a {type(self.d).__name__}. "
                "For a matrix, use Dissimilarity('precomputed', sigma) and pass the matrix as X."
            )
        set_fields(self, sigma=number("sigma", self.sigma, above=0))

    def prepare(self, X: Any) -> Rows:
        return super().prepare(X) if callable(self.d) else Precomputed().prepare(X)

    def fit(self, X: Rows) -> Kernel:
        if not callable(self.d):
            Precomputed().fit(X)
        return self

    def encode(self, X: Rows) -> Rows:
        return X if callable(self.d) else self._similarity(X)

    def block(self, X: Rows, Z: Rows) -> Array:
        return self._similarity(_all_pairs(self, self.d, X, Z)) if callable(self.d) else np.array(X)

    def diagonal(self, X: Rows) -> Array:
        if not callable(self.d):
            return Precomputed().diagonal(X)
        return self._similarity(_evaluate(self, self.d, ((x, x) for x in each_input(X))))

    def _similarity(self, values: Array) -> Array:
        if (values < 0).any() and values.min() < -1e-6 * max(values.max(), self.sigma**2):
            raise InputError(
                f"A dissimilarity cannot be negative, but {self!r} met {values.min():.3g}. "
                "For a similarity, use kernels.from_function or kernels.Precomputed."
            )
        return np.exp(values / self.sigma / (-2 * self.sigma))

    def _traits(self) -> Traits:
        return Traits(pairwise=not callable(self.d))

    def __repr__(self) -> str:
        name = function_name(self.d) if callable(self.d) else repr(self.d)
        return f"Dissimilarity(d={name}, sigma={self.sigma!r})"
