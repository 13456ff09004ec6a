"""Constraints that no model meets, and those that leave no room.

Write the limits as A f + B c >= t. By Farkas's lemma none meets them if some *ray* y >= 0 has
B'y = 0, A'y = 0 and t'y > 0; and if t'y = 0, those in the ray can hold only with equality. That
takes no kernel, and is looked for before any solve. The kernel adds rays of its own, as every f
that meets the limits has sum_m |f_m| |A_m'y|_K >= t'y. Those are looked for once a solver fails.
"""

import math
from typing import Any

import numpy as np

from kernelopt.backends.conic.attempts import attempt
from kernelopt.backends.run import Run, Stop
from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import cp, sparse
from kernelopt.form.limits import TOLERANCE
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.cholesky import pivoted_cholesky
from kernelopt.result import Status

#: Passes that set aside limits which one value can meet alone, or that balance a ray.
_PASSES = 10
#: Beyond this many coefficients the linear programs take too long to be a first step.
_MOST_ENTRIES = 200_000
#: The most limits in the program that has the kernel. It takes those with the largest multipliers.
_MOST_TERMS = 600
#: Room below this share of the largest target counts as none.
_NO_ROOM = 1e-8
#: Where there seems to be none, the program is solved again about its answer, this much enlarged.
_ZOOM = 1e5
#: A ray's columns have cancelled if they leave this share. Times a second apart leave 3e-10.
_CANCELLED = 1e-12
#: A norm counts as infinite at these multiples of what one limit needs: surely, and at last.
SURELY, AT_LAST = 1e8, 1e5


def infeasible(run: Run, terms: Index, detail: str = "") -> Stop:
    limits = run.judge.form.limits
    assert limits is not None
    return Stop(
        Status.INFEASIBLE,
        f"The problem is infeasible: no model meets {limits.name(np.sort(terms))}{detail}. "
        "Relax or drop one of these, or make it a loss.",
    )


def check_values(run: Run) -> None:
    """Raises if the limits conflict whatever the kernel. Otherwise it tells the aim their room."""
    assert run.aim is not None
    form = run.judge.form
    span, (lower, upper) = form.limit_span, form.blocks[-1].targets.T
    values = form.matrix[span][:, np.flatnonzero(run.gram.diagonal)]
    matrix = sparse.hstack(
        [values, sparse.csr_array(form.offsets.columns[:, span].T)], format="csr"
    )
    terms = _entangled(matrix, np.isfinite(upper))
    matrix, lower, equal = matrix[terms], lower[terms], np.isfinite(upper[terms])
    if (lower < 0).all() and not equal.any():  # the zero model has room
        run.aim.room[terms] = -lower
    elif matrix.nnz <= _MOST_ENTRIES:
        matrix = (
            matrix[:, np.union1d(matrix.indices, [0])]
            if matrix.shape[1]
            else sparse.csr_array((len(terms), 1))
        )
        units = _nonzero(abs(matrix).max(axis=1).toarray().ravel())
        units *= np.abs(lower / units).max() or 1.0
        matrix = sparse.diags_array(1 / units) @ matrix
        matrix = matrix @ sparse.diags_array(
            1 / _nonzero(abs(matrix).max(axis=0).toarray().ravel())
        )
        run.aim.room[terms] = units * _room(run, terms, matrix, lower / units, equal)


def _nonzero(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)


def _entangled(matrix: Any, equal: Array) -> Index:
    """Without the limits that have an unknown to themselves, or one that all push the same way."""
    left = np.ones(len(equal))
    rising, falling = ((sign * matrix > 0).astype(float) for sign in (1, -1))
    present = rising + falling
    for _ in range(_PASSES):
        both = (left * equal) @ present
        one_way = (left @ rising + both == 0) | (left @ falling + both == 0)
        easy = left * (present @ (one_way | (left @ present == 1)) > 0)
        left -= easy
        if not easy.any():
            break
    return np.flatnonzero(left)


def _linear_program(run: Run, prices: Array, rows: Any, least: Array, bounds: list[Any]) -> Any:
    """Minimises prices @ z, for rows @ (x, z) >= least, any x, and z within its bounds."""
    from scipy.optimize import linprog

    free, options = rows.shape[1] - len(prices), {"primal_feasibility_tolerance": TOLERANCE}
    if run.clock.time_limit is not None:
        options["time_limit"] = max(run.time_left, 0.1)
    costs, bounds = np.r_[np.zeros(free), prices], [(None, None)] * free + bounds
    found = linprog(costs, -rows, -least, bounds=bounds, options=options)
    return found if found.status == 0 else None


def _room(
    run: Run, terms: Index, matrix: Any, targets: Array, equal: Array, centre: Array | None = None
) -> float:
    """The most by which the inequalities can be tightened, once those with no room are let off.

    About a `centre`, it is `_ZOOM` times that.
    """
    assert run.aim is not None
    lower = targets if centre is None else _ZOOM * (targets - matrix @ centre)

    def widest(fixed: Array, tightened: Array) -> tuple[Any, Any, Array, Index]:
        sides = np.r_[np.arange(len(lower)), np.flatnonzero(fixed)]
        signs = np.where(np.arange(len(sides)) < len(lower), 1.0, -1.0)
        rows, least = sparse.diags_array(signs) @ matrix[sides], signs * lower[sides]
        whole = sparse.hstack([rows, -1.0 * tightened[sides, None]])
        return _linear_program(run, -np.ones(1), whole, least, [(None, 1)]), rows, least, sides

    found = widest(equal, ~equal)[0]
    if found is not None and found.x[-1] > _NO_ROOM:
        return float(found.x[-1])
    found, rows, least, sides = widest(equal, np.ones(len(lower), bool))
    if found is None:
        return math.inf
    ray = np.maximum(-found.ineqlin.marginals, 0)
    ray[ray < 1e-12 * ray.max()] = 0
    cancels = (np.abs(ray @ rows) <= _CANCELLED * (ray @ abs(rows))).all()
    gains = ray * np.r_[targets, -targets[equal]]
    if cancels and gains.sum() > 10 * _CANCELLED * np.abs(gains).sum():
        raise infeasible(run, terms[np.unique(sides[ray > 0])])
    if centre is None:  # a narrow band far from 0, or beside a much larger target
        return _room(run, terms, matrix, targets, equal, found.x[:-1]) / _ZOOM
    # With the targets scaled by any tau >= 1, every inequality that has room can have a slack of 1.
    count = len(lower)
    whole = sparse.hstack([rows, -least[:, None], -sparse.eye_array(len(sides), count)])
    bounds = [(1, None), *((0, 0 if fixed else 1) for fixed in equal)]
    found = _linear_program(run, np.r_[0, -np.ones(count)], whole, 0 * least, bounds)
    tight = equal | (ray[:count] > 0 if found is None else found.x[-count:] < 0.5)
    run.aim.tolerate(terms[tight])
    found = widest(tight, ~tight)[0]
    return math.inf if found is None else max(float(found.x[-1]), _NO_ROOM / 100)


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
        lengths = _nonzero(
            np.where(
                lengths > 0, lengths, np.abs(form.offsets.columns[:, span]).max(axis=0, initial=0)
            )
        )
        last = run.latest() if run.latest else run.best_candidate()
        self.terms = terms = np.argsort(-np.abs(last.dual[span]) * lengths, kind="stable")[
            :_MOST_TERMS
        ]
        (lower, upper), lengths = form.blocks[-1].targets[terms].T, lengths[terms]
        self.radii = np.array([cost.radius for cost, _ in form.costs])
        columns = form.offsets.columns[:, span.start + terms].T / lengths[:, None]
        self.columns = columns = columns / _nonzero(np.abs(columns).max(axis=0, initial=0))
        needs = lower / lengths
        rest = needs - columns @ np.linalg.lstsq(columns, needs, rcond=1e-3)[0]
        #: The norm that the most demanding limit would need by itself, beside the offsets.
        self.reach = float(max(np.abs(rest).max(), np.abs(needs).max() / _ZOOM))
        self.reach = self.reach or min(float(self.radii.min()), 1.0)
        self.units, self.equal = (
            lengths * self.reach,
            np.isfinite(upper) | form.limits.inexact[terms],
        )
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
            if slack > 10 * _NO_ROOM:
                self._limit_room(slack)
                return
            if slack > -10 * _NO_ROOM:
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
        if not gain > 1e-6 * sizes or (np.abs(ray @ self.columns) > _CANCELLED * sizes).any():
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
