"""The squared loss under the squared norm, where one factorisation serves many fits."""

import functools

import numpy as np

from kernelopt.backends.saddle import Bordered, cholesky_inverse
from kernelopt.base.arrays import Array
from kernelopt.base.errors import TooLargeError
from kernelopt.base.lazy import linalg
from kernelopt.base.validation import size_text
from kernelopt.form import Candidate, Form
from kernelopt.gram import Gram
from kernelopt.kernels.cubic import EIGEN_PRODUCTS, stoppable
from kernelopt.losses import Squared
from kernelopt.runtime.clock import pause

#: Cholesky beats conjugate gradients for one output up to about this many rows.
_DIRECT_ROWS = 2000


def is_least_squares(form: Form) -> bool:
    """Whether the optimum solves a linear system."""
    squared = [type(block.loss) for block in form.blocks] == [Squared]
    return squared and form.is_selection and ridge_of(form) > 0


def is_cheaper(form: Form, outputs: float, gram: Gram) -> bool:
    """Whether one factorisation beats iterating, for this many outputs."""
    size = len(form.rows)
    narrow = gram.space is not None and gram.space.width < size / 4
    too_large = size > _DIRECT_ROWS * outputs**0.6 or 16 * size**2 > gram.spare_memory
    return is_least_squares(form) and not (narrow or too_large)


def ridge_of(form: Form) -> float:
    """The weight of the squared norm, or 0 for any other penalty."""
    return form.cost.ridge or 0.0


def _candidate(form: Form, coef: Array, offsets: Array) -> Candidate:
    return Candidate(form.per_row(coef), offsets, 2 * ridge_of(form) * coef)


def solve_together(forms: list[Form], gram: Gram) -> list[Candidate]:
    """The optima of problems that differ in their targets and lam: one Cholesky for each lam."""
    first, found = forms[0], {}
    for ridge in {ridge_of(form) for form in forms}:
        matrix = np.ascontiguousarray(gram.square(first.rows))
        matrix[np.diag_indices_from(matrix)] += ridge / first.weights
        system = Bordered(cholesky_inverse(matrix), first.offsets.basis)
        for index, form in enumerate(forms):
            if ridge_of(form) == ridge:
                pause()
                coef, theta = system(form.blocks[0].targets, form.offsets.totals)
                found[index] = _candidate(form, coef, theta @ form.offsets.change)
    return [found[index] for index in range(len(forms))]


class Spectrum:
    """The fit and its exact leave-one-out predictions at any lam, from one eigendecomposition.

    With W the weights and Q an orthonormal basis of what the free columns W^(1/2) B leave,
    G = Q (Q' W^(1/2) K W^(1/2) Q + ridge)^(-1) Q' maps z = W^(1/2) y to W^(-1/2) a, and the
    weighted residual of row i when it is left out is (G z)_i / G_ii.
    """

    def __init__(self, form: Form, gram: Gram) -> None:
        needed = 4 * 8 * len(form.rows) ** 2 + gram.held  # four matrices are held at once
        if needed > gram.resources.memory:
            raise TooLargeError(
                f"Exact leave-one-out on {len(form.rows):,} rows needs {size_text(needed)}, but "
                f"memory is {size_text(gram.resources.memory)}. Raise memory, or use cv=10."
            )
        self.roots = roots = np.sqrt(form.weights)
        matrix = gram.square(form.rows)
        matrix *= roots
        matrix *= roots[:, None]
        free = np.linalg.qr((form.offsets.basis * roots).T)[0]
        # Projects the free columns out, and gives them a negative eigenvalue to be known by.
        mixed, marker = matrix @ free, np.trace(matrix) or 1.0
        mixed -= free @ (free.T @ mixed - marker * np.eye(free.shape[1])) / 2
        matrix -= free @ mixed.T
        matrix -= mixed @ free.T
        decompose = functools.partial(linalg.eigh, overwrite_a=True, driver="evd")
        values, vectors = stoppable(EIGEN_PRODUCTS * len(matrix) ** 3, decompose, matrix.T)
        self.values = np.maximum(values[free.shape[1] :], 0)
        self.vectors = vectors[:, free.shape[1] :]
        self.squares = self.vectors**2
        self.targets = (roots * form.blocks[0].targets) @ self.vectors

    def candidate(self, form: Form) -> Candidate:
        """The optimum on all rows. Its offsets are left for the judge to find."""
        coef = self.roots * (self.vectors @ (self.targets / (self.values + ridge_of(form))))
        return _candidate(form, coef, np.zeros(form.offsets.count))

    def left_out(self, form: Form, *, keep_lam: bool) -> Array:
        """Each term's prediction by the fit without it, at the same lam or else at the same C."""
        shares = 1 - form.weights if keep_lam else np.ones(len(form.weights))
        ridges = ridge_of(form) * shares
        if np.ptp(ridges) == 0:
            inverse = 1 / (self.values + ridges[0])
            residuals, diagonal = self.vectors @ (inverse * self.targets), self.squares @ inverse
        else:
            inverse = np.reciprocal(self.values + ridges[:, None])
            residuals = np.einsum("ik,ik,k->i", self.vectors, inverse, self.targets)
            diagonal = np.einsum("ik,ik->i", self.squares, inverse)
        return form.blocks[0].targets + form.origin - residuals / diagonal / self.roots
