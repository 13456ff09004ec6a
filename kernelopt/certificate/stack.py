"""The bounds of `primal` and `dual` for every problem of a `Stack` at once.

The losses, the kernel's errors and the decision are the `Judge`'s own. What differs is that a sum
over a problem is a plain one, and that the dual point is read off the coefficients. There is no
double-double here: a problem that is not certified is for the `Judge`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.certificate.judge import proves
from kernelopt.certificate.products import FastProducts
from kernelopt.form.stack import Stack
from kernelopt.gram import Gram, segments
from kernelopt.numerics.ball import SAFE, TINY, Ball, U
from kernelopt.penalties.bound import WEIGHT_ERROR

_LARGEST = 1e300


class Verdicts(NamedTuple):
    """The numbers of each problem's `Certificate`.

    Attributes:
        numbers: An array for each of its fields and those of its `kkt`, by name.
        term_gaps: Each term's share of its problem's complementarity.
    """

    certified: Array
    numbers: dict[str, Array]
    term_gaps: Array


def stored_square(gram: Gram, rows: Index) -> tuple[Array, Index]:
    """The matrix among the distinct rows, and each row's place in it."""
    used = np.bincount(rows) > 0
    matrix, places = gram.square(np.flatnonzero(used)), used.cumsum()[rows] - 1
    matrix.flags.writeable = places.flags.writeable = False
    return matrix, places


class StackJudge:
    """Bounds the objectives of a stack, whose kernel must be known to be PSD on its rows.

    Args:
        products: Of the whole Gram matrix, for the errors of its entries.
        gram: That matrix, on the threads that this judge may use.
        stored: Whether to hold the matrix among the stack's distinct rows.
    """

    def __init__(
        self, stack: Stack, products: FastProducts, gram: Gram, tol: float, *, stored: bool
    ) -> None:
        self.stack, self.gram, self.tol, self.stored = stack, gram, tol, stored
        self._products, self._lengths = products, products.lengths[stack.rows]
        self._coef, self._fitted = np.zeros((2, len(stack.rows)))

    @cached_property
    def square(self) -> tuple[Array, Index]:
        """The stored matrix and each term's place in it, for solvers to read."""
        return stored_square(self.gram, self.stack.rows)

    def times(self, coef: Array) -> Array:
        """K @ coef within each problem. It is computed anew where coefficients have changed."""
        stack, coef = self.stack, np.array(coef, float)
        changed = np.flatnonzero(stack.sums(coef != self._coef))
        if len(changed):
            fitted = self._fitted.copy()
            if self.stored:
                segments.multiply(*self.square, stack.ends, coef, fitted)
            else:
                for span in map(stack.span, changed.tolist()):
                    rows, support = stack.rows[span], np.flatnonzero(coef[span])
                    fitted[span] = self.gram.strip(rows).product(rows[support], coef[span][support])
            self._coef, self._fitted = coef, fitted
        return self._fitted.copy()

    def judge(self, coef: Array, intercepts: Array) -> Verdicts:
        """The verdict on each model, exactly as it is given."""
        with np.errstate(all="ignore"):  # a wild candidate gets an infinite gap
            self.times(coef)
            return self._judge(self._coef, self._product(), intercepts)

    def _judge(self, coef: Array, fitted: Ball, intercepts: Array) -> Verdicts:
        """With S = sum s, the two objectives are

        P = sum s l(p) / S + lam a'Ka   and   D = -sum s phi(v) / S - |s v|_K^2 / (4 lam S^2).
        """
        stack, counts = self.stack, self.stack.counts
        # A lam that comes from C has the rounding of S in it, too.
        lam = Ball(stack.lam, (WEIGHT_ERROR + stack.sizes * U) * stack.lam)
        inverse_total = _inverse(self._sum(counts))
        p = fitted + stack.each_term(intercepts)
        losses, square = stack.loss.enclose(p), self._dots(coef, fitted)
        penalty = lam * square
        primal = self._dots(counts, losses) * inverse_total + penalty

        v, residual = self._feasible_dual(coef)
        phi = stack.loss.enclose_phi(v, p.value)
        norm = self._dual_norm(v, coef, square) * inverse_total
        conjugate = norm * norm * _inverse(lam) * 0.25
        dual = -(self._dots(counts, phi) * inverse_total + conjugate)

        lower, upper = dual.lower, primal.upper
        # A matrix that is PSD only within a tolerance can give a'Ka < 0, or bounds that cross.
        sound = (square.upper >= 0) & (lower <= upper)
        lower, upper = np.where(sound, lower, -np.inf), np.where(sound, upper, np.inf)
        weights = counts * stack.each_term(inverse_total.value)
        u, gap = weights * v.value, primal.value - dual.value
        term_gaps = weights * (losses.value + phi.value) + u * p.value
        stationarity = penalty.value + conjugate.value - stack.sums(u * fitted.value)
        numbers = {
            "lower_bound": lower,
            "upper_bound": upper,
            "primal_objective": np.fmin(primal.value, np.inf),
            "dual_objective": np.fmax(dual.value, -np.inf),
            "gap": np.fmin(gap, np.inf),
            "relative_gap": np.fmin(gap / primal.value, np.inf),
            "rounding": primal.error + dual.error,
            "distance_bound": SAFE * np.sqrt((upper - lower) / stack.lam),
            "stationarity": np.maximum(stationarity, 0),
            "primal_feasibility": np.zeros(len(stack)),
            "dual_feasibility": residual * inverse_total.value,
            "complementarity": stack.sums(term_gaps := np.fmin(np.maximum(term_gaps, 0), np.inf)),
        }
        return Verdicts(proves(lower, upper, primal, self.tol), numbers, term_gaps)

    def _dots(self, x: Array, y: Ball) -> Ball:
        """x'y over each problem. Each of n products is rounded, and passes n - 1 additions."""
        stack, terms = self.stack, x * y.value
        error = stack.sizes * (U * stack.sums(np.abs(terms)) + 2 * TINY)
        return Ball(stack.sums(terms), SAFE * (error + stack.sums(np.abs(x) * y.error)))

    def _sum(self, terms: Array) -> Ball:
        """The same for terms that are not negative, and may each have been rounded once."""
        total = self.stack.sums(terms)
        return Ball(total, SAFE * self.stack.sizes * (U * total + TINY))

    def _product(self) -> Ball:
        """K a, with the bound of `FastProducts`. In any order, n terms are n roundings deep."""
        stack, coef, fitted = self.stack, self._coef, self._fitted
        # Either side of an entry may have been the column, so each problem takes its worst row.
        own = np.broadcast_to(self.gram.roundings, self.gram.size)[stack.rows]
        roundings = np.maximum.reduceat(own, stack.ends[:-1]) + self._products.roundings
        sizes = stack.sums(np.abs(coef) * self._lengths)
        depths = np.add.reduceat(coef != 0, stack.ends[:-1], dtype=np.intp)
        spreads = U * (roundings + depths + 1) * sizes
        # Where a sum may overflow, nothing is known, and nothing can be compared with `block`.
        in_range = sizes * np.maximum.reduceat(self._lengths, stack.ends[:-1]) < _LARGEST
        spreads[~in_range] = np.inf
        if (depths * in_range).any():
            index = int(np.argmax(depths * in_range))
            whole, span = np.zeros((2, self.gram.size)), stack.span(index)
            whole[:, stack.rows[span]] = coef[span], fitted[span]
            self._products.check(whole[0], whole[1], spreads[index])
        error = stack.each_term(spreads) * self._lengths + stack.each_term(depths * TINY)
        return Ball(fitted, SAFE * error)

    def _feasible_dual(self, coef: Array) -> tuple[Ball, Array]:
        """A ball that holds a v in the domain of phi with sum s v = 0; and that sum at its middle.

        Let the terms s v above zero add up to A, and those below to -B. Shrinking the greater side
        by the share |A - B| / max(A, B) balances them exactly. It stays in the domain, which is
        an interval that holds zero. That share is at most 1, and at most 2 |A - B| / (A + B).
        """
        stack, loss = self.stack, self.stack.loss
        v = coef / stack.C
        v = np.clip(np.where(np.isfinite(v), v, 0), loss.low, loss.high)
        terms = stack.counts * v
        both = self._sum(np.abs(terms))
        residual = Ball(stack.sums(terms), both.error)  # its terms have the same sizes
        least = np.where(both.lower > 0, both.lower, 0.0)
        share = np.fmin(2 * abs(residual).upper / least, 1.0)
        error = SAFE * stack.each_term(share) * np.abs(v) + TINY
        return Ball(v, error), np.abs(residual.value)

    def _dual_norm(self, v: Ball, coef: Array, square: Ball) -> Ball:
        """|s v|_K. At an optimum s v = c a + r for a tiny r, where c = 2 lam S.

        For any c >= 0, by the triangle inequality, it is within |r|_K <= l'|r| of c |a|_K. And
        roots that are not negative differ by at most the difference of their squares over their
        sum, and by at most its root.
        """
        stack = self.stack
        factor = 2 * stack.lam * stack.sums(stack.counts)
        rest = v * stack.counts - Ball(coef) * stack.each_term(factor)
        spill = self._sum(self._lengths * (np.abs(rest.value) + rest.error)).upper * SAFE
        root = np.sqrt(np.maximum(square.value, 0))
        error = np.fmin(square.error / root, np.sqrt(square.error)) + U * root
        return Ball(root, SAFE * error) * factor + Ball(0.0, spill)


def _inverse(x: Ball) -> Ball:
    """1 / x, where x is above zero: 1 / (x + d) - 1 / x = -d / (x (x + d))."""
    inverse, least = 1 / x.value, x.lower
    error = SAFE * inverse * (x.error / least + U) + TINY
    return Ball(inverse, np.where(least > 0, error, np.inf))
