"""The unpenalised part of a model: an intercept, a loss's own offset, and covariates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError

#: A covariate counts as dependent if the other columns leave less than this share of it.
INDEPENDENT = 1e-10


class Offset(NamedTuple):
    """A free number c, at least `least`, that adds c `column` to the terms and costs c `price`."""

    name: str
    column: Array | float
    price: float = 0.0
    least: float = -np.inf


class Offsets:
    """Adds `c @ columns` to the terms' predictions and `prices @ c` to the objective.

    In the dual this is the constraint `columns @ u == prices`. Solvers use the same span in a
    better `basis`, with `c = theta @ change`: first the indicators of `group_count` groups that
    share out the terms, then what remains, orthonormal under the weights.

    Attributes:
        names: One for each offset; "intercept" comes first if there is one.
        least: The lowest allowed value of each offset.
        groups: Each term's group, or zeros if there are no groups.
        totals: The dual constraint in the basis: `basis @ u == totals`.
    """

    basis: Any

    def __init__(self, offsets: Sequence[Offset], weights: Array) -> None:
        self.names, self.count = tuple(each.name for each in offsets), len(offsets)
        self.columns = columns = np.empty((self.count, len(weights)))
        for column, each in zip(columns, offsets, strict=True):
            column[:] = each.column
        self.prices = np.array([each.price for each in offsets], float)
        self.least = np.array([each.least for each in offsets], float)
        self.has_intercept = "intercept" in self.names
        self.change = np.eye(self.count)
        self.groups: Index = np.zeros(len(weights), np.intp)
        self.group_count = 0
        if self.count and (columns[0] == columns[0, 0]).all() and abs(columns[0, 0]) == 1:
            self.group_count, self.change[0, 0] = 1, columns[0, 0]
            if self.count > 1 and (np.abs(columns[1]) == 1).all() and np.ptp(columns[1]) > 0:
                self.group_count, self.groups = 2, (columns[1] < 0).astype(np.intp)
                self.change[:2, :2] = [[columns[0, 0] / 2, 0.5], [columns[0, 0] / 2, -0.5]]
        self.basis = self.change @ columns
        for j in range(self.group_count, self.count):
            self._orthonormalise(j, weights)
        self.totals = self.change @ self.prices

    def _orthonormalise(self, j: int, weights: Array) -> None:
        earlier, before = self.basis[:j], np.sqrt(weights @ self.basis[j] ** 2)
        for _ in range(2):  # the second pass removes what rounding left
            shares = earlier @ (weights * self.basis[j]) / (earlier**2 @ weights)
            self.basis[j] -= shares @ earlier
            self.change[j] -= shares @ self.change[:j]
        length = np.sqrt(weights @ self.basis[j] ** 2)
        if not length > INDEPENDENT * before:
            raise InputError(
                f"{self.names[j]} is zero or a combination of the earlier free terms "
                f"({', '.join(self.names[:j]) or 'none'}), so its weight is not determined. "
                "Drop that column; for a full set of indicators, drop one or the intercept."
            )
        self.basis[j] /= length
        self.change[j] /= length

    def apply(self, c: Array) -> Array:
        return c @ self.columns

    def addends(self, c: Array) -> tuple[list[Array], list[float], Any]:
        """Vectors and factors whose products add up to `apply(c)`, to within an error."""
        return [*self.columns], [*c], 0.0

    def scaled(self, terms: Array, total: float, weights: Array) -> "Offsets":
        """With each term multiplied by a factor, and the prices divided by `total`."""
        free = map(Offset, self.names, self.columns * terms, self.prices / total, self.least)
        return Offsets(list(free), weights)

    def in_basis(self, c: Array) -> Array:
        return np.linalg.solve(self.change.T, c) if self.count > 1 else c / np.diagonal(self.change)

    def residual(self, u: Array) -> Array:
        """How far u is from the dual constraint. NumPy's pairwise sums keep this accurate."""
        return (self.basis * u).sum(axis=1) - self.totals
