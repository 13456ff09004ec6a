"""The optimality conditions of a solved form, linearised.

Under the penalty rho |f|^2 the optimum has a = u / (2 rho) with u = -w l'(p), and B u = g. With
H = w l''(p), a small change has dp = -(2 rho / H) da on the terms with curvature, dp = 0 on the
kinks, and da = 0 elsewhere. As dp = K da + B'dc plus whatever caused the change, every derivative
of the optimum solves S s + B't = right and B s = sums, with S = K + diag(2 rho / H).
"""

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.form import Form
from kernelopt.form.offsets import INDEPENDENT
from kernelopt.gram import Gram
from kernelopt.sensitivity.curvature import compliance
from kernelopt.sensitivity.factors import factor

#: A term with 2 rho / H above this counts as straight, so that nothing overflows.
_STRAIGHT = 1e100


class System:
    """Factors once, for any number of solves. It raises `TooLargeError` if that cannot fit.

    Args:
        form: One that is not general.
        gram: The kernel among its rows.
        dual: u for each term.
        predictions: p for each term, as `form.predictions` gives it.
        rho: The weight of the squared norm.

    Attributes:
        terms: Those that have curvature or lie on a kink. Their rows are `form.rows[terms]`.
        inverse_curvature: 2 rho / H for each of those, which is 0 on a kink.
    """

    def __init__(self, form: Form, gram: Gram, dual: Array, predictions: Array, rho: float) -> None:
        assert not form.is_general
        self.form, self.gram, scale = form, gram, 2 * rho / form.weights
        reach = gram.diagonal[form.rows] / scale
        with np.errstate(over="ignore"):
            each = scale * compliance(form, dual, predictions, reach)
        self.terms: Index = np.flatnonzero(each < _STRAIGHT)
        self.inverse_curvature: Array = each[self.terms]
        # An orthonormal basis of the offsets' columns on these terms, and what they cannot see.
        border = form.offsets.basis[:, self.terms]
        padded = np.hstack([border, np.zeros((len(border), len(border)))])
        vectors, sizes, _ = np.linalg.svd(padded, full_matrices=False)
        seen = sizes > INDEPENDENT * sizes.max(initial=0)
        self._turn, self._unseen = (vectors[:, seen] / sizes[seen]).T, vectors[:, ~seen].T
        self._factor = factor(
            gram, form.rows[self.terms], self.inverse_curvature, self._turn @ border
        )

    def solve(self, right: Array, sums: Array) -> tuple[Array, Array]:
        """s and t with S s + B't = right and B s = sums, for B = `form.offsets.columns[:, terms]`.

        The arguments are vectors, or matrices with a column for each case. Kinks that depend on
        each other share their part of s. An offset that these terms do not determine stays fixed.
        """
        count = right.shape[1] if right.ndim == 2 else 1
        change = self._turn @ self.form.offsets.change
        sums = change @ np.reshape(sums, (change.shape[1], count))
        s, t = self._factor.solve(right.reshape(len(right), count), sums)
        t = change.T @ t
        return (s, t) if right.ndim == 2 else (s[:, 0], t[:, 0])

    def self_influence(self, terms: Index) -> Array:
        """-dp / da for each of these terms, when its a is lowered by force and the others respond.

        It is infinite if they cannot, as no other term with curvature would keep B a as it is.
        """
        found, own = np.empty(len(self.form.weights)), np.isin(terms, self.terms)
        if own.any():
            found[self.terms] = self._factor.left_out_variances()
            # A term of leverage 1 in B is alone in determining some offset.
            alone = (self._factor.border**2).sum(axis=0) > 1 - INDEPENDENT
            found[self.terms[alone]] = np.inf
        others = terms[~own]
        columns = self.form.offsets.basis[:, others]
        found[others] = self._factor.variances(self.form.rows[others], self._turn @ columns)
        lost = np.abs(self._unseen @ columns).sum(axis=0) > INDEPENDENT * np.abs(columns).sum(
            axis=0
        )
        found[others[lost]] = np.inf
        return np.maximum(found[terms], 0)
