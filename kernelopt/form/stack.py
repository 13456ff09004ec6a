"""Many small problems of one kind, laid end to end so that one pass over arrays serves them all.

Each is the standard form with an intercept, the squared norm, and a term for each of its rows:

    P(a, b) = sum_t s_t l_t(b + (K a)_t) / sum_t s_t + lam a'Ka
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.losses.bound import FormulaLoss


@dataclass(frozen=True, eq=False)
class Stack:
    """Problem i has the terms `ends[i]:ends[i + 1]`, and at least one.

    Attributes:
        rows: Each term's row in the Gram matrix.
        loss: A built-in loss on every term's target. It has pieces, and a floor of zero.
        counts: The sample weights s, which are above zero.
        lam: The penalty's weight in each problem.
    """

    rows: Index
    ends: Index
    loss: FormulaLoss
    counts: Array
    lam: Array

    def __len__(self) -> int:
        return len(self.lam)

    @cached_property
    def sizes(self) -> Index:
        return self.ends[1:] - self.ends[:-1]

    def span(self, index: int) -> slice:
        return slice(self.ends[index], self.ends[index + 1])

    def sums(self, terms: Array) -> Array:
        """The sum over each problem, rounded."""
        return np.add.reduceat(terms, self.ends[:-1])

    def each_term(self, values: Array) -> Array:
        """A value for each problem, repeated for each of its terms."""
        return values.repeat(self.sizes)

    @cached_property
    def C(self) -> Array:
        """For each term, w / (2 lam): at the optimum its coefficient is this times its v."""
        return self.counts / self.each_term(2 * self.lam * self.sums(self.counts))
