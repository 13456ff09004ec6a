"""A joint loss with its targets and weights: everything that solvers and the certificate ask of it.

Its terms are the entries of p, one column after another. Each has its row's sample weight s, and
all that is said of a term is per unit of that: v is minus the gradient over s, and the terms'
values are shares of L, which mean something only in their weighted sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.parts import is_plain
from kernelopt.losses.base import Formulas
from kernelopt.losses.bound import ALL, BoundLoss
from kernelopt.losses.joint import JointLoss, weighted_rows
from kernelopt.numerics.ball import TINY, Ball, U
from kernelopt.numerics.doubled import dot
from kernelopt.numerics.intervals import known


class Local(ABC):
    """A joint loss about one point. Nothing here is trusted.

    Attributes:
        v: Minus its slopes.
    """

    v: Array

    @abstractmethod
    def bend(self, direction: Array) -> Array:
        """The Hessian times a direction: how fast v falls along it."""

    @abstractmethod
    def diagonal(self) -> Array:
        """About that of the Hessian, and at least 0."""

    def dominant(self) -> Array:
        """A diagonal by which to divide, to invert the Hessian itself roughly."""
        return self.diagonal() + np.abs(self.v)

    def among(self, columns: Any, weights: Array) -> Array:
        """B diag(weights) H B', for a CSR matrix B."""
        each = (columns @ (weights * self.bend(row.toarray().ravel())) for row in _rows(columns))
        return np.reshape(list(each), (columns.shape[0],) * 2)


def _rows(matrix: Any) -> Sequence[Any]:
    return [matrix[j : j + 1] for j in range(matrix.shape[0])]


class BoundJoint(BoundLoss):
    """`low` and `high` only hold v. Its conjugate is known at gradients alone; see `tangents`.

    Attributes:
        width: The columns of p, or None if it is a vector.
        sample_weight: s, for each row.
        by_rows: Whether it is a sum over its rows, so that `take` gives a part of it.
    """

    smooth = True
    by_rows: ClassVar[bool] = False

    def __init__(self, y: Array, sample_weight: Array, width: int | None) -> None:
        self.y, self.sample_weight, self.width = y, sample_weight, width
        self.size = len(y) * (width or 1)
        self.low, self.high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.floor, self.base = None, Ball(0.0)

    def shaped(self, terms: Any) -> Any:
        """As the loss takes p."""
        return terms if self.width is None else terms.reshape((len(self.y), self.width), order="F")

    @abstractmethod
    def at(self, p: Array) -> Local: ...

    @abstractmethod
    def enclose_dual(self, q: Array) -> Ball:
        """The exact v at this point."""

    def require_tangent(self, q: Array) -> None:
        """Raises if the values about this point contradict its gradient, or convexity."""

    @property
    def cones(self) -> int:
        """About how many its cvxpy expression has."""
        return self.size

    def differences(self) -> tuple[Index, Index]:
        """Pairs of terms, such that L depends only on the first of each less the second.

        A second of -1 stands for zero.
        """
        return np.arange(self.size), np.full(self.size, -1)

    def centred(self, p: Array) -> Array:
        """p, moved towards 0 in the directions that the loss ignores. Rounding then costs least."""
        first, _ = self.differences()
        if len(first) == self.size:
            return p
        if (self.width or 1) > 1 and len(first) == self.size - len(self.y):
            return (lines := p.reshape(-1, len(self.y))).ravel() - np.tile(
                lines.max(axis=0), len(lines)
            )
        return p - np.median(p[first]) if len(first) else p

    def take(self, rows: Index) -> "BoundJoint":
        raise NotImplementedError

    def pooled(self, gaps: Array) -> Array:
        """Shares of the duality gap, evened out among the terms that have it only together."""
        return np.full(self.size, gaps.mean())

    def shares(self, total: Ball, weights: Array) -> Ball:
        """The value of every term, if L is this under these multiples of the sample weights.

        The sum of the weights, its multiple and the quotient round once each, and the form's
        weights up to three times.
        """
        divisor = (self.width or 1) * float(dot(weights, np.ones(len(weights))).value)
        error = (total.error + 7 * U * abs(total.value)) / divisor + TINY
        return known(np.full(self.size, total.value / divisor), np.full(self.size, error))

    def dual(self, p: Array, terms: Index | slice = ALL) -> Array:
        return self.at(p).v

    def dual_and_curvature(self, p: Array) -> tuple[Array, Array]:
        local = self.at(p)
        return local.v, local.diagonal()

    def phi(self, v: Array, near: Array) -> Array:
        return np.full(self.size, np.inf)

    def enclose_phi(self, v: Ball, near: Array) -> Ball:
        return Ball(np.full(self.size, np.inf))

    def never_least(self) -> bool:
        return False


class ClosedJoint(JointLoss):
    """A built-in joint loss. Its public methods are those of its bound form."""

    #: L(p, y) under the sample weights s; and its phi, if that has a closed form.
    _formulas: Formulas

    @abstractmethod
    def _closed(self, y: Array, weights: Array, width: int | None) -> BoundJoint: ...

    def _bound(self, y: Array, weights: Array, width: int | None) -> BoundJoint:
        self._check_solvable(y, width)
        if is_plain(self, ClosedJoint):  # type: ignore[type-abstract]
            return self._closed(y, weights, width)
        return super()._bound(y, weights, width)

    def _check_solvable(self, y: Array, width: int | None) -> None:
        """Raises if these targets, of the rows that have weight, determine no model."""

    def _on(self, p: Array, y: Array, sample_weight: Any) -> tuple[BoundJoint, Array, Index]:
        p, y, weights, used = weighted_rows(p, self._targets(y), sample_weight)
        self._check_width(width := p.shape[1] if p.ndim == 2 else None)
        return self._closed(y, weights, width), p.ravel(order="F"), used

    def value(self, p: Array, y: Array, sample_weight: Any = None) -> Any:
        bound, terms, _ = self._on(p, y, sample_weight)
        values = bound.shaped(bound.value(terms) + bound.constant)
        return float(np.sum(bound.sample_weight @ values))

    def gradient(self, p: Array, y: Array, sample_weight: Any = None) -> Array:
        bound, terms, used = self._on(p, y, sample_weight)
        return _on_all_rows(bound, -bound.at(terms).v, used, np.shape(p))

    def hessian_product(
        self, p: Array, y: Array, direction: Array, sample_weight: Any = None
    ) -> Array:
        bound, terms, used = self._on(p, y, sample_weight)
        bent = bound.at(terms).bend(np.asarray(direction, float)[used].ravel(order="F"))
        return _on_all_rows(bound, bent, used, np.shape(p))


def _on_all_rows(bound: BoundJoint, terms: Array, used: Index, shape: tuple[int, ...]) -> Array:
    found = np.zeros(shape)
    found[used] = (bound.shaped(terms).T * bound.sample_weight).T
    return found
