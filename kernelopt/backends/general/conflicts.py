"""Constraints that no model meets, and those that leave no room.

Write the limits as A f + B c >= t. By Farkas's lemma none meets them if some *ray* y >= 0 has
B'y = 0, A'y = 0 and t'y > 0; and if t'y = 0, those in the ray can hold only with equality. That
takes no kernel, and is looked for before any solve, by linear programs.
"""

import math
from typing import Any

import numpy as np

from kernelopt.backends.run import Run, Stop
from kernelopt.base.arrays import Array, Index
from kernelopt.base.lazy import sparse
from kernelopt.form.limits import TOLERANCE
from kernelopt.result import Status

#: Passes that set aside limits which one value can meet alone.
_PASSES = 10
#: Beyond this many coefficients the linear programs take too long to be a first step.
_MOST_ENTRIES = 200_000
#: Room below this share of the largest target counts as none.
NO_ROOM = 1e-8
#: Where there seems to be none, the program is solved again about its answer, this much enlarged.
ZOOM = 1e5
#: A ray's columns have cancelled if they leave this share. Times a second apart leave 3e-10.
CANCELLED = 1e-12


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
        matrix = matrix[:, np.unique(matrix.indices)] if matrix.nnz else _no_unknown(len(terms))
        units = _largest(matrix, axis=1)
        units *= np.abs(lower / units).max() or 1.0
        matrix = sparse.diags_array(1 / units) @ matrix
        matrix = matrix @ sparse.diags_array(1 / _largest(matrix, axis=0))
        run.aim.room[terms] = units * _room(run, terms, matrix, lower / units, equal)


def nonzero(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)


def _largest(matrix: Any, axis: int) -> Array:
    return nonzero(abs(matrix).max(axis=axis).toarray().ravel())


def _no_unknown(count: int) -> Any:
    return sparse.csr_array((count, 1))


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

    About a `centre`, it is `ZOOM` times that.
    """
    assert run.aim is not None
    lower = targets if centre is None else ZOOM * (targets - matrix @ centre)

    def widest(fixed: Array, tightened: Array) -> tuple[Any, Any, Array, Index]:
        sides = np.r_[np.arange(len(lower)), np.flatnonzero(fixed)]
        signs = np.where(np.arange(len(sides)) < len(lower), 1.0, -1.0)
        rows, least = sparse.diags_array(signs) @ matrix[sides], signs * lower[sides]
        whole = sparse.hstack([rows, -1.0 * tightened[sides, None]])
        return _linear_program(run, -np.ones(1), whole, least, [(None, 1)]), rows, least, sides

    found = widest(equal, ~equal)[0]
    if found is not None and found.x[-1] > NO_ROOM:
        return float(found.x[-1])
    found, rows, least, sides = widest(equal, np.ones(len(lower), bool))
    if found is None:
        return math.inf
    ray = np.maximum(-found.ineqlin.marginals, 0)
    ray[ray < 1e-12 * ray.max()] = 0
    cancels = (np.abs(ray @ rows) <= CANCELLED * (ray @ abs(rows))).all()
    gains = ray * np.r_[targets, -targets[equal]]
    if cancels and gains.sum() > 10 * CANCELLED * np.abs(gains).sum():
        raise infeasible(run, terms[np.unique(sides[ray > 0])])
    if centre is None:  # a narrow band far from 0, or beside a much larger target
        return _room(run, terms, matrix, targets, equal, found.x[:-1]) / ZOOM
    # With the targets scaled by any tau >= 1, every inequality that has room can have a slack of 1.
    count = len(lower)
    whole = sparse.hstack([rows, -least[:, None], -sparse.eye_array(len(sides), count)])
    bounds = [(1, None), *((0, 0 if fixed else 1) for fixed in equal)]
    found = _linear_program(run, np.r_[0, -np.ones(count)], whole, 0 * least, bounds)
    tight = equal | (ray[:count] > 0 if found is None else found.x[-count:] < 0.5)
    run.aim.tolerate(terms[tight])
    found = widest(tight, ~tight)[0]
    return math.inf if found is None else max(float(found.x[-1]), NO_ROOM / 100)
