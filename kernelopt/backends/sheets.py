"""The terms' Gram matrix where each of several functions has the same kernel and the same terms.

So it is with a function for each class. A K A' is then block-diagonal with multiples of one block,
and a vector over the terms is a matrix with a line, or *sheet*, for each function.
"""

from functools import cached_property

import numpy as np

from kernelopt.backends.terms import TermGram
from kernelopt.base.arrays import Array, Index
from kernelopt.form import Form
from kernelopt.gram import Gram
from kernelopt.gram.joint import grams_of


class SheetGram(TermGram):
    """Term i of sheet m is `factors[m]` times the value of function m at row `rows[i]`."""

    def __init__(self, form: Form, joint: Gram, rows: Index, factors: Array) -> None:
        self.form, self.joint, self.kernel = form, joint, grams_of(joint)[0]
        self.rows, self.factors, self.held = rows, factors, joint.held
        Gram.__init__(
            self, np.outer(factors**2, self.kernel.diagonal[rows]).ravel(), joint.resources
        )
        self.cost, self.has_float32, self.stored = self.kernel.cost, self.kernel.has_float32, True

    @property
    def is_centred(self) -> bool:
        """Whether its one loss has a column for each sheet, and ignores a constant in each row."""
        first, *others = self.form.blocks
        if others or first.joint.width != len(self.factors):
            return False
        return len(first.joint.differences()[0]) == self.size - len(self.rows)

    @cached_property
    def parts(self) -> list:  # type: ignore[override]
        """For whatever needs its entries."""
        return TermGram.of(self.form, self.joint).scaled(np.ones(self.size), self.factors).parts

    def scaled(self, terms: Array, functions: Array) -> TermGram:
        assert (terms == 1).all()
        return SheetGram(self.form, self.joint, self.rows, self.factors * functions)

    def magnitudes(self) -> Array:
        return np.sqrt(np.abs(self.diagonal))

    def times(self, weights: Array, *, float32: bool = False) -> Array:
        lines = self.factors[:, None] * weights.reshape(len(self.factors), -1)
        spread = np.array([np.bincount(self.rows, line, self.kernel.size) for line in lines])
        values = self.kernel.times_many(spread, float32=float32)
        return (self.factors[:, None] * values.take(self.rows, axis=1)).ravel()


def terms_gram(form: Form, gram: Gram) -> TermGram:
    """That of a general form: by sheets, if it has a joint loss and their shape."""
    grams, matrix = grams_of(gram), form.matrix
    alike = len(grams) > 1 and len(set(grams)) == 1 and matrix.shape[0] % len(grams) == 0
    if form.is_coupled and alike and not form.limits and (np.diff(matrix.indptr) == 1).all():
        rows = matrix.indices.reshape(len(grams), -1) - np.c_[: form.size : grams[0].size]
        if (rows == rows[0]).all() and (matrix.data == 1).all():
            return SheetGram(form, gram, rows[0].astype(np.intp), np.ones(len(grams)))
    return TermGram.of(form, gram)
