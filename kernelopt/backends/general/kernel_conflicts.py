"""Conflicts that come from the kernels and the balls; see `conflicts` for the notation.

For a ray y >= 0 with B'y = 0, every model that meets the limits has sum_m |f_m| |A_m'y|_K >= t'y.
A cone program finds the y for which that asks most. It is solved once a backend has failed, or
before a large problem if no short move meets its limits.
"""

import math

import numpy as np

from kernelopt.backends.conic.attempts import attempt
from kernelopt.backends.general.conflicts import CANCELLED, NO_ROOM, ZOOM, infeasible, nonzero
from kernelopt.backends.run import Run
from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import cp
from kernelopt.gram.joint import grams_of
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.cholesky import pivoted_cholesky

#: The most limits in the program.
_MOST_TERMS = 600
#: Times that a ray is balanced, as each may leave some of its entries negative.
_PASSES = 10
#: A norm counts as infinite at these multiples of what one limit needs: surely, and at last.
SURELY, AT_LAST = 1e8, 1e5
#: On more terms a solver takes so long to fail that a conflict is looked for first.
MANY_TERMS = 1000


def out_of_reach(run: Run) -> float:
    """The multiple that ends a solve at once.

    Only the interior-point method, on few terms or on features, can reach the larger one.
    """
    on_features = any(gram.features is not None for gram in grams_of(run.gram))
    return SURELY if on_features or len(run.form.weights) <= MANY_TERMS else AT_LAST


def _suspects(run: Run, lengths: Array) -> Index:
    """The limits with the largest multipliers; before there are any, those that 0 violates most."""
    form = run.judge.form
    last, (lower, upper) = (
        run.latest() if run.latest else run.best_candidate(),
        form.blocks[-1].targets.T,
    )
    violations = np.maximum(lower, -upper) / lengths
    return np.lexsort((-violations, -np.abs(last.dual[form.limit_span]) * lengths))[:_MOST_TERMS]


class KernelConflict:
    """What the kernels and the balls add. Making one may give the aim less room.

    Attributes:
        changed: Whether it did, so that a backend deserves another turn.
    """

    def __init__(self, run: Run) -> None:
        assert run.aim is not None
        assert run.best is not None
        form, span = run.judge.form, run.judge.form.limit_span
        assert form.limits is not None
        self.run, self.aim, self.changed = run, run.aim, False
        self.needed, self.ray = 0.0, np.zeros(0)
        lengths = np.sqrt(run.aim.terms.diagonal[span])
        of_offsets = np.abs(form.offsets.columns[:, span]).max(axis=0, initial=0)
        lengths = nonzero(np.where(lengths > 0, lengths, of_offsets))
        self.terms = terms = _suspects(run, lengths)
        (lower, upper), lengths = form.blocks[-1].targets[terms].T, lengths[terms]
        self.radii = np.array([cost.radius for cost, _ in form.costs])
        columns = form.offsets.columns[:, span.start + terms].T / lengths[:, None]
        self.columns = columns = columns / nonzero(np.abs(columns).max(axis=0, initial=0))
        needs = lower / lengths
        rest = needs - columns @ np.linalg.lstsq(columns, needs, rcond=1e-3)[0]
        #: The norm that the most demanding limit would need by itself, beside the offsets.
        self.reach = float(max(np.abs(rest).max(), np.abs(needs).max() / ZOOM))
        self.reach = self.reach or min(float(self.radii.min()), 1.0)
        self.units, self.equal = lengths * self.reach, form.limits.inexact[terms]
        self.lower, self.is_equality = rest / self.reach, np.isfinite(upper)
        squares = run.aim.terms.each_square(span.start + terms)
        self.factors = [pivoted_cholesky(each / np.outer(lengths, lengths))[0] for each in squares]
        self._examine()

    def _widest(self, most: float, *, loosen_all: bool) -> tuple[float, Array]:
        """How far the limits can be tightened with norms up to `most`, and the multipliers."""
        slack, p, conditions = cp.Variable(), cp.Constant(np.zeros(len(self.terms))), []
        if self.columns.size:
            p += self.columns @ cp.Variable(self.columns.shape[1])
        for factor, radius in zip(self.factors, self.radii, strict=True):
            if factor.size:
                beta = cp.Variable(factor.shape[1])
                p += factor @ beta
                conditions.append(cp.norm(beta) <= min(radius / self.reach, most))
        equalities = np.flatnonzero(self.is_equality)
        sides = [p - self.lower >= slack * (loosen_all | ~self.equal)]
        if len(equalities):
            sides.append((self.lower - p)[equalities] >= slack * float(loosen_all))
        program = cp.Problem(cp.Maximize(slack), [*sides, *conditions, slack <= 1])
        if attempt(self.run, program, "CLARABEL", {}) not in cp.settings.SOLUTION_PRESENT:
            return -math.inf, np.zeros(len(self.terms))
        ray = np.array(sides[0].dual_value, float)
        if len(equalities):
            ray[equalities] -= sides[1].dual_value
        return float(slack.value), ray

    def _examine(self) -> None:
        for most in (1e2, 1e4, 10 * AT_LAST):
            slack, ray = self._widest(most, loosen_all=False)
            if slack > 10 * NO_ROOM:
                self._limit_room(slack)
                return
            if slack > -10 * NO_ROOM:
                tight = self.terms[(ray > 1e-3 * ray.max()) & ~self.equal]
                self.aim.tolerate(tight)
                self.changed = len(tight) > 0
                return
            if self.run.is_feasible:
                return
            self._weigh(self._widest(most, loosen_all=True)[1])
            if self.needed >= SURELY:
                return

    def _limit_room(self, slack: float) -> None:
        room = self.aim.room[self.terms] = np.minimum(self.aim.room[self.terms], slack * self.units)
        self.changed = bool((self.aim.margins[self.terms] > room / 2).any())

    def _balanced(self, ray: Array) -> Array:
        """The nearest ray, in shares of its entries, that the offsets cannot see.

        They are free, so a solver's tolerance will not do: 1e-8 of a Unix time is 17 seconds.
        """
        for _ in range(_PASSES if self.columns.size else 0):
            roots = np.sqrt(np.abs(ray))
            weighted = roots[:, None] * self.columns
            ray = ray - roots * (weighted @ np.linalg.lstsq(weighted, np.sign(ray) * roots)[0])
            if (self.is_equality | (ray >= 0)).all():
                break
            ray = np.where(self.is_equality, ray, np.maximum(ray, 0))
        return ray

    def _weigh(self, ray: Array) -> None:
        """Keeps the ray, if it shows that the functions with no ball need larger norms yet."""
        form, judge = self.run.judge.form, self.run.judge
        sizes, ray = float(np.abs(ray).sum()), self._balanced(ray)
        gain = float(ray @ self.lower)
        if not gain > 1e-6 * sizes or (np.abs(ray @ self.columns) > CANCELLED * sizes).any():
            return
        u = np.bincount(form.limit_span.start + self.terms, ray / self.units, len(form.weights))
        squares = judge.products(True).multiply(Ball(form.per_row(u))).square.upper
        pulls, in_ball = np.sqrt(np.maximum(np.atleast_1d(squares), 0)), self.radii < math.inf
        left = gain - (1 + 1e-6) * float(self.radii[in_ball] @ pulls[in_ball])
        needed = left / (self.reach * float(pulls[~in_ball].sum()) + 1e-300)
        if needed > self.needed:
            self.needed, self.ray, self.by_balls = needed, ray, left < 0.999 * gain

    def raise_beyond(self, multiple: float) -> None:
        """If the norms that are needed count as infinite."""
        if self.needed >= multiple and not self.run.is_feasible:
            norm, detail = self.needed * self.reach, " with these kernels"
            if self.needed < 1e12:
                detail = f" with functions whose norms are below {norm:.0e}"
            if self.by_balls:
                detail += ", within the bounds on the norms"
            involved = np.abs(self.ray) > 1e-4 * np.abs(self.ray).max()
            raise infeasible(self.run, self.terms[involved], detail)
