"""Affine constraints as terms: p_t lies between two bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import cp
from kernelopt.base.validation import listed
from kernelopt.losses.base import Pieces, Piecewise, piecewise
from kernelopt.numerics.ball import Ball

#: An equality holds if it is met to these shares of the size of its functions, and of its other
#: terms. An intercept or a target may be large by the choice of an origin alone.
TOLERANCE, LAST_DIGITS = 1e-9, 1e-13


class Between(Piecewise):
    """0 from the first column of y to the second, and infinite outside. The first is finite."""

    def value(self, p: Array, y: Array) -> Array:
        return np.where((y[:, 0] <= p) & (p <= y[:, 1]), 0.0, np.inf)

    def expression(self, p: Any, y: Array) -> Any:
        """For terms that are all inequalities, or all equalities."""
        is_equality = np.isfinite(y[:, 1]).all()
        return cp.transforms.indicator([p == y.mean(axis=1) if is_equality else p >= y[:, 0]])

    def __pieces__(self, y: Array) -> Pieces:
        capped = np.isfinite(y[:, 1])
        flat = y[:, 0], np.where(capped, y[:, 1], y[:, 0])
        return piecewise(flat=flat, slopes=(-np.inf, np.where(capped, np.inf, 0.0)))

    def _enclose(self, p: Ball, y: Array) -> Ball:
        """Its height where it holds. Whether it does is proved apart."""
        return Ball(np.zeros(len(y)))

    def __repr__(self) -> str:
        return "constraints"


@dataclass(frozen=True, eq=False)
class Limits:
    """What is known of a form's last block, which holds all its affine constraints.

    Attributes:
        names: The constraints, as their user knows them.
        owners: Each term's constraint.
        entries: Each term's place in its constraint, or -1 in a scalar one.
        inexact: The terms that need hold only to `TOLERANCE`: equalities, and inequalities
            that together leave no room.
    """

    names: tuple[str, ...]
    owners: Index
    entries: Index
    inexact: Array

    def name(self, terms: Index, *, entries: bool = True) -> str:
        """These terms, for messages."""
        texts = []
        for owner in np.unique(self.owners[terms]):
            own = self.entries[terms[self.owners[terms] == owner]].tolist()
            places = f" ({'entry' if len(own) == 1 else 'entries'} {listed(own, 5)})"
            texts.append(self.names[owner] + (places if entries and own[0] >= 0 else ""))
        return " and ".join(texts) if len(texts) == 2 else listed(texts, 8)
