"""What one Newton step from the optimum says of leaving each row out.

Leaving row i out forces a_i to 0, and the other terms respond as `System` says. Its own prediction
then falls by a_i q_i, where q is `System.self_influence`. For a new row x with the offsets' entries
b, let (s, t) solve the system for (K[terms, x], b). The prediction at x falls by
a_i (q_i + 2 rho / H_i) s_i if i is among the terms, and otherwise by
a_i (k(x_i, x) - K[i, terms] s - B_i't). For a quadratic loss all this is exact.
"""

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.form import Form
from kernelopt.gram import Gram, Strip
from kernelopt.sensitivity.factors import blocks
from kernelopt.sensitivity.system import System

#: The closed form counts as exact if rounding moves it by less than this many of the loss's units.
_ROUNDING = 1e-6
#: So many terms at most get more steps, if the first moved them by this many of those units.
_MOST_CORRECTED, _FAR = 200, 0.1
#: The most that each of those is taken to be, as a share of the one before.
_SLOWEST = 0.7


def is_quadratic(form: Form) -> bool:
    """Whether each term is a multiple of the squared loss, and the penalty is the squared norm."""
    if form.cost.ridge is None or form.loss.pieces is None:
        return False
    low, high, up, down, curvature_up, curvature_down = form.loss.pieces
    whole = np.isinf(low) & np.isinf(high) & (up == down)
    return bool((whole & (curvature_up == curvature_down) & (curvature_up > 0)).all())


class NewtonStep:
    """For a form that has one term for each row, and the squared norm. All arrays are by term.

    Attributes:
        left_out: Each prediction without its own term, which is NaN where no step exists.
        exact: Whether that is more than an approximation.
    """

    def __init__(self, form: Form, gram: Gram, dual: Array, predictions: Array) -> None:
        assert form.cost.ridge is not None
        self.form, self.gram = form, gram
        self.system = system = System(form, gram, dual, predictions, form.cost.ridge)
        self.coef, doubt = dual / (2 * form.cost.ridge), None
        if is_quadratic(form) and len(system.terms) == len(dual):
            self.coef, predictions, doubt = self._least_squares()
        self.predictions = predictions
        self.moving = np.union1d(np.flatnonzero(self.coef), system.terms)
        self.own = np.zeros(len(dual))
        self.own[self.moving] = system.self_influence(self.moving)
        self.own[np.isinf(self.own)] = np.nan
        self.left_out = predictions - self.coef * self.own
        self.exact = (self.coef == 0) & ~np.isnan(self.own)
        if doubt is not None:
            error = np.abs(doubt) * (np.nan_to_num(self.own) + system.inverse_curvature)
            self.exact = ~np.isnan(self.own) & (error.max() <= _ROUNDING * form.loss.unit)

    def corrected(self) -> Array:
        """`left_out`, after more steps with the same matrix for the terms that move furthest."""
        form, terms, values = self.form, self.system.terms, self.left_out.copy()
        if is_quadratic(form) or not form.loss.smooth:
            return values
        moves = np.nan_to_num(np.abs(self.coef * self.own)[terms])
        count = min(_MOST_CORRECTED, int(np.sum(moves > _FAR * form.loss.unit)))
        far = np.argsort(-moves)[:count]
        for span in blocks(count, len(terms), self.gram):
            with np.errstate(all="ignore"):
                change = self._corrections(far[span])
            # Beyond a share of the first step, the same matrix no longer serves.
            values[terms[far[span]]] += np.where(abs(change) < moves[far[span]] / 2, change, 0)
        return values

    def _corrections(self, places: Index) -> Array:
        """For each of these among the system's terms, in a column of its own.

        When the other terms move by dp, the loss of each asks for some e_j more than the linear
        change in a_j. That acts as D e on the right side. By symmetry, a unit of it moves p_i by
        dp_j / da_i of the first step. Three such steps are continued as a geometric series, by
        Aitken's rule, as they may swing or converge slowly.
        """
        form, terms, D = self.form, self.system.terms, self.system.inverse_curvature[:, None]
        own, sums = (places, np.arange(len(places))), np.zeros((form.offsets.count, len(places)))
        is_own = np.arange(len(terms))[:, None] == places
        s = self.system.solve(1.0 * is_own, sums)[0]
        s, removed, p = s / s[own], self.coef[terms[places]], self.predictions[terms]
        C, v = form.weights[terms] / (2 * (form.cost.ridge or 1.0)), form.loss.dual(p, terms)
        dp = first = np.where(is_own, 0, D * s * removed)
        found = []
        for step in range(3):
            wanted = np.transpose([C * (form.loss.dual(p + each, terms) - v) for each in dp.T])
            e = np.nan_to_num(np.where(is_own, 0, wanted + dp / D), posinf=0, neginf=0)
            found.append(-(first * e).sum(axis=0) / removed)
            if step < 2:
                da = self.system.solve(D * e, sums)[0]
                dp = np.where(is_own, 0, first - D * (da - s * da[own] - e))
        before, last = np.diff(found, axis=0)
        ratio = np.minimum(np.nan_to_num(last / before), _SLOWEST)
        return found[-1] + last * ratio / (1 - ratio)

    def _least_squares(self) -> tuple[Array, Array, Array]:
        """a and p to the limit of float64, and the error in a that a step of refinement finds."""
        form, system = self.form, self.system
        assert form.loss.pieces is not None
        targets, columns = form.loss.pieces.target_up, form.offsets.columns
        coef, offsets = system.solve(targets, np.zeros(len(columns)))
        predictions = targets - system.inverse_curvature * coef
        actual = form.predictions(self.gram.times(form.per_row(coef)), offsets)
        return coef, predictions, system.solve(predictions - actual, -columns @ coef)[0]

    def effects(self, new: Strip, free: Array) -> Array:
        """How far each term raises the prediction at new rows, whose columns of B are `free`."""
        form, system, terms = self.form, self.system, self.system.terms
        found = np.zeros((len(self.coef), new.size))
        s, t = system.solve(self._kernel(new, terms), free)
        found[terms] = (self.own[terms] + system.inverse_curvature)[:, None] * s
        others = np.setdiff1d(self.moving, terms)
        found[others] = self._kernel(new, others) - form.offsets.columns[:, others].T @ t
        if len(others) and len(terms):
            found[others] -= self._product(form.rows[others], form.rows[terms], s)
        found *= self.coef[:, None]
        return found

    def _kernel(self, new: Strip, terms: Index) -> Array:
        found = np.empty((len(terms), new.size))
        for span in blocks(len(terms), new.size, self.gram):
            found[span] = new.block(self.form.rows[terms[span]])
        return found

    def _product(self, rows: Index, columns: Index, matrix: Array) -> Array:
        """K[rows, columns] @ matrix."""
        if self.gram.space is not None:
            strip = self.gram.strip(rows)
            return np.array([strip.product(columns, each) for each in matrix.T.copy()]).T
        strip, spans = self.gram.strip(columns), blocks(len(rows), len(columns), self.gram)
        return np.vstack([strip.block(rows[span]) @ matrix for span in spans])
