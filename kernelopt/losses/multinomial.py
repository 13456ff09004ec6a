"""The multinomial logistic loss. Arrays here have a line for each class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, as_floats
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp, sparse
from kernelopt.losses.base import Formulas
from kernelopt.losses.coupled import BoundJoint, ClosedJoint, Local
from kernelopt.numerics.ball import FUNCTION_ERROR, TINY, Ball, U
from kernelopt.numerics.intervals import known

#: Below this exponent, exp underflows.
_LEAST_EXPONENT = -750.0


@dataclass(frozen=True)
class Multinomial(ClosedJoint):
    """The cross-entropy of a softmax: log sum_c exp(p_c) - p_y in each row.

    Call it on a list of expressions, one for each of the sorted labels:
    `Multinomial()([f0(X), f1(X), f2(X)], labels).mean()`. The probabilities are the softmax of
    their values. In `value`, p has a column for each class, and y holds indices of columns.
    """

    task = "classification"
    _formulas = Formulas(
        r"\sum_i s_i (\log \sum_c \exp p_{i,c} - p_{i,y_i})",
        r"\sum_i s_i \sum_c q_{i,c} \log q_{i,c}",
        r"q_{i,c} = [y_i = c] - v_{i,c} / s_i \ge 0, \quad \sum_c v_{i,c} = 0",
    )

    def expression(self, p: Any, y: Array, sample_weight: Any = None) -> Any:
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        own = weights[:, None] * np.eye(p.shape[1])[np.asarray(y, np.intp)]
        return weights @ cp.log_sum_exp(p, axis=1) - cp.sum(cp.multiply(own, p))

    def _targets(self, y: Any) -> Array:
        return as_floats(y, "y")

    def _check_width(self, width: int | None) -> None:
        if width is None or width < 2:
            raise InputError(
                f"{self!r} needs a function for each class. Use estimators.KernelClassifier("
                "multiclass='multinomial'), or a Minimize of Multinomial()([f0(X), f1(X), ...], "
                "labels).mean(). For one function and two classes, use losses.Logistic()."
            )

    def _check_solvable(self, y: Array, width: int | None) -> None:
        if len(absent := np.setdiff1d(np.arange(width or 0), y)):
            raise InputError(
                f"Label {absent[0]} of the sorted labels, counted from 0, has no row with weight, "
                f"so under {self!r} its function would fall without end. Leave out those rows "
                "and that function."
            )

    def _closed(self, y: Array, weights: Array, width: int | None) -> BoundJoint:
        assert width is not None
        if y.ndim != 1 or not np.isin(y, np.arange(width)).all():
            raise InputError(f"y must hold indices of the {width} columns of p, counted from 0.")
        return _BoundMultinomial(y.astype(np.intp), weights, width)


class _Softmax(Local):
    def __init__(self, scores: Array, own: tuple[Index, Index]) -> None:
        self.chances = chances = scores - scores.max(axis=0)
        np.exp(chances, out=chances)
        chances /= chances.sum(axis=0)
        v = -chances
        v[own] = 0
        v[own] = -v.sum(axis=0)  # 1 less its own chance would cancel
        self.v = v.ravel()

    def bend(self, direction: Array) -> Array:
        moves = direction.reshape(self.chances.shape)
        moves = moves - np.einsum("ci,ci->i", self.chances, moves)
        moves *= self.chances
        return moves.ravel()

    def diagonal(self) -> Array:
        sizes = np.abs(self.v)
        return sizes * np.maximum(1 - sizes, 0)

    def dominant(self) -> Array:
        return self.chances.ravel()

    def among(self, columns: Any, weights: Array) -> Array:
        """H is diag(chances) less, in each row, their outer product."""
        chances, rows = self.chances.ravel(), self.chances.shape[1]
        places, ends = columns.indices, columns.indptr
        pulled = sparse.csr_array((columns.data * chances[places], places, ends), columns.shape)
        means = sparse.csr_array(
            (pulled.data, places % rows, ends), (len(ends) - 1, rows)
        ).toarray()
        own = (pulled.multiply(weights).tocsr() @ columns.T).toarray()
        return own - (means * weights[:rows]) @ means.T


class _BoundMultinomial(BoundJoint):
    by_rows = True
    width: int

    def __init__(self, y: Array, sample_weight: Array, width: int) -> None:
        super().__init__(y, sample_weight, width)
        self.own = y, np.arange(len(y))
        self.high = np.zeros(self.size)
        self.high[y * len(y) + self.own[1]] = 1
        self.low, self.floor = self.high - 1, np.zeros(self.size)

    def _lines(self, terms: Any) -> Array:
        return np.broadcast_to(terms, self.size).reshape(self.width, -1)

    def at(self, p: Array) -> Local:
        return _Softmax(self._lines(p), self.own)

    def take(self, rows: Index) -> BoundJoint:
        return _BoundMultinomial(self.y[rows], self.sample_weight[rows], self.width)

    def differences(self) -> tuple[Index, Index]:
        first = np.arange(self.size - len(self.y))
        return first, first + len(self.y)

    def pooled(self, gaps: Array) -> Array:
        return np.tile(self._lines(gaps).mean(axis=0), self.width)

    def _exponents(self, p: Array) -> tuple[Array, Array]:
        """z = p less its row's greatest entry, and the relative error of exp(z) as computed.

        The difference errs by U |z|, which is the relative error that it causes in exp(z).
        """
        z = self._lines(p) - self._lines(p).max(axis=0)
        return z, FUNCTION_ERROR - U * np.maximum(z, _LEAST_EXPONENT)

    def _heights(self, z: Array, powers: Array) -> Array:
        """-z_y + log(1 + the sum of exp(z) but for one 1). No term of that is negative."""
        powers[z.argmax(axis=0), self.own[1]] = 0
        return np.log1p(powers.sum(axis=0)) - z[self.own]

    def value(self, p: Array) -> Array:
        z = self._lines(p) - self._lines(p).max(axis=0)
        return np.tile(self._heights(z, np.exp(z)) / self.width, self.width)

    def enclose(self, p: Ball) -> Ball:
        """A row's height is h = log(1 + sum over c != y of exp(p_c - p_y)).

        Within the ball each difference moves by at most d, twice the row's largest radius. That
        moves h by at most d, and also by a factor of at most exp(d), as log(1 + x) is concave.
        A relative error in the sum is at most the same in its log1p, for the same reason.
        """
        z, relative = self._exponents(p.value)
        powers = np.exp(z)
        heights = self._heights(z, powers)
        error = np.einsum("ci,ci->i", relative, powers) + self.width * TINY
        error += (FUNCTION_ERROR + (self.width + 4) * U) * heights
        reach = 2 * self._lines(p.error).max(axis=0)
        error += np.fmin(reach, (heights + error) * np.expm1(reach))
        return known(*(np.tile(each / self.width, self.width) for each in (heights, error)))

    def enclose_dual(self, q: Array) -> Ball:
        """A chance is exp(z) over a sum of k of those, and v_y the sum of the others' chances."""
        z, relative = self._exponents(q)
        chances = np.exp(z)
        chances /= chances.sum(axis=0)
        relative += np.einsum("ci,ci->i", relative, chances) + (self.width + 1) * U
        v, error = -chances, chances * relative + 2 * TINY
        v[self.own] = error[self.own] = 0
        others = -v.sum(axis=0)
        v[self.own], error[self.own] = others, error.sum(axis=0) + self.width * U * others
        return known(v.ravel(), error.ravel())
