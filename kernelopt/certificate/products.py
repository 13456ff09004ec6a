"""The judge's float64 product K @ coef, and how it follows from an earlier one."""

from typing import NamedTuple, Self

import numpy as np

from kernelopt.arrays import EPS, Array
from kernelopt.gram import Gram


class Product(NamedTuple):
    """`fitted` = K @ `coef`.

    Attributes:
        mass: The total size of all the coefficients that went into it.
        error: A bound on what rescaling has added to the error of any entry.
    """

    coef: Array
    fitted: Array
    mass: float = 0.0
    error: float = 0.0

    @classmethod
    def zero(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(size))

    def at(self, coef: Array, gram: Gram, leeway: float) -> "Product":
        """The product for other coefficients. Where few differ, only they are applied.

        Those at a bound change with lam, but all by one factor, and so differ only by rounding
        from a multiple of these. That is used while its error stays within `leeway`.
        """
        before, fitted, mass, error = self
        if error <= leeway and np.array_equal(coef, before):
            return self
        change, size = coef - before, float(np.abs(coef).sum())
        if mass == 0:
            return Product(coef.copy(), gram.times(coef), size)
        factor = float(np.abs(coef).max() / np.abs(before).max()) if before.any() else 0.0
        if leeway and 0 < factor != 1:
            rest = coef - factor * before
            rest[np.abs(rest) <= 2 * EPS * np.abs(coef)] = 0
            more = factor * error + 4 * EPS * (size + factor * mass) * float(gram.diagonal.max())
            if more <= leeway and np.count_nonzero(rest) < np.count_nonzero(change):
                change, fitted, mass, error = rest, factor * fitted, factor * mass, more
        mass += float(np.abs(change).sum())
        cheaper = np.count_nonzero(change) < np.count_nonzero(coef) and gram.space is None
        # Up to this mass, the rounding errors are about those of a fresh product.
        if cheaper and mass <= 3 * size and error <= leeway:
            return Product(coef.copy(), fitted + gram.times(change), mass, error)
        return Product(coef.copy(), gram.times(coef), size)
