"""Newton's method in the weights of a few explicit features, whatever their scales and origins.

Beside a column of Unix times, the other columns are lost in the last digits of K, and so in any
factor of it. The Hessian in the weights, scaled to a unit diagonal, loses nothing.

With x = z + m, f(x) = w'z + w'm. If the offsets can take up a constant in f, or the losses ignore
it, the weights are found on the centred z.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelopt.backends.design import coefficients_for
from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.run import Run
from kernelopt.base.arrays import EPS, Array, Index, dense
from kernelopt.base.lazy import sparse
from kernelopt.form import Candidate, Form
from kernelopt.form.coupling import far_centre, offsets_for_constant
from kernelopt.gram.joint import grams_of
from kernelopt.numerics.ball import TINY

#: The most weights and offsets, and the bytes that a step takes for each of them and each row.
_MOST_UNKNOWNS, _BYTES = 1500, 128
#: A column's range is in the last digits of K if it is below this share of the longest row.
_HIDDEN = 1e-6
_MOST_STEPS = 100


def _tables(run: Run) -> list[Any]:
    return [gram.features for gram in grams_of(run.judge.gram)]


def fits_features(run: Run) -> bool:
    """Whether it is joint losses under squared norms alone, with few features."""
    form, tables = run.judge.form, _tables(run)
    is_plain = all(b.is_joint for b in form.blocks) and all(cost.ridge for cost, _ in form.costs)
    if not is_plain or form.caps or form.runaway or any(table is None for table in tables):
        return False
    unknowns = form.offsets.count + sum(table.shape[1] for table in tables)
    rows = max(len(block.joint.y) for block in form.blocks) * len(form.blocks)
    fits = _BYTES * unknowns * max(rows, unknowns) <= run.gram.resources.memory
    return fits and unknowns <= _MOST_UNKNOWNS


def hides_columns(run: Run) -> bool:
    """Whether the kernel's values keep few digits of some feature."""
    for table in {id(table): table for table in _tables(run)}.values():
        low, high = (dense(end).ravel() for end in (table.min(axis=0), table.max(axis=0)))
        ranges = (high - low)[high > low]
        if (ranges < _HIDDEN * np.abs([low, high]).max()).any():
            return True
    return False


class _Part(NamedTuple):
    """One function.

    Attributes:
        rows: Those that its terms use, among all functions' rows.
        features: Of those rows, less the `centre`.
        lift: The offsets that have the effect of adding 1 to it, if it is centred.
        columns: The effect of each weight on the terms.
    """

    rows: Index
    features: Array
    centre: Array
    lift: Array
    columns: Any

    def coefficients(self, w: Array) -> Array:
        """If they add up to zero, they give the same weights about any centre."""
        if not self.centre.any():
            return coefficients_for(self.features, w)
        return coefficients_for(np.c_[self.features, np.ones(len(self.rows))], np.append(w, 0.0))


def _part(form: Form, table: Any, span: slice) -> _Part:
    """For the form of one function."""
    used = form.used_rows
    features = dense(table[used])
    centre = far_centre(features)
    lift = offsets_for_constant(form) if centre.any() and len(used) > len(centre) else None
    if lift is None:
        centre, lift = 0 * centre, np.zeros(form.offsets.count)
    features = features - centre
    columns = form.map.among_used().apply(sparse.csr_array(features)).T
    return _Part(used + (span.start or 0), features, centre, lift, columns)


def solve_on_features(run: Run) -> str:
    form = run.judge.form
    each = zip(form.by_function(), _tables(run), form.costs, strict=True)
    parts = [_part(own, table, span) for own, table, (_, span) in each]
    widths = [len(part.centre) for part in parts]
    columns = sparse.vstack([*(part.columns for part in parts), form.offsets.basis], "csr")
    ridges = np.repeat([*(cost.ridge for cost, _ in form.costs), 0], [*widths, form.offsets.count])
    prices = np.r_[np.zeros(sum(widths)), form.offsets.totals]
    blocks = [(block.joint, span, columns[:, span]) for block, span in form.spans]

    def respond(x: Array) -> tuple[Array, Array, list[Any]]:
        """The objective's gradient, u, and each loss about that point."""
        found = [loss.at(x @ own + form.shift[span]) for loss, span, own in blocks]
        u = form.weights * np.hstack([local.v for local in found])
        return 2 * ridges * x + prices - columns @ u, u, found

    def candidate() -> Candidate:
        *weights, theta = np.split(x, np.cumsum(widths))
        coef, offsets = np.zeros(form.size), theta @ form.offsets.change
        for part, w in zip(parts, weights, strict=True):
            coef[part.rows] = part.coefficients(w)
            offsets -= part.lift * (part.centre @ w)
        return Candidate(coef, offsets, respond(x)[1])

    x, last, run.latest = np.zeros(len(ridges)), math.inf, candidate
    for _ in range(_MOST_STEPS):
        run.check_time()
        slopes, _, found = respond(x)
        pairs = zip(found, blocks, strict=True)
        hessian = np.diag(2.0 * ridges)
        hessian += sum(local.among(own, form.weights[span]) for local, (_, span, own) in pairs)
        sizes = np.sqrt(np.abs(np.diagonal(hessian))) + TINY**0.25
        scaled = (hessian + hessian.T) / 2 / np.outer(sizes, sizes) + 64 * EPS * np.eye(len(x))
        if not (np.isfinite(scaled).all() and np.isfinite(slopes).all()):
            break
        step = -np.linalg.solve(scaled, slopes / sizes) / sizes
        descent = -float(slopes @ step)
        moves = np.hstack([loss.centred(step @ own) for loss, _, own in blocks])
        is_close = np.abs(moves).max() < 1e-4 * form.loss.unit
        if not 0 < descent < (last / 4 if is_close else math.inf):
            break
        if not is_close:
            step *= step_length(lambda t, x=x, d=step: float(respond(x + t * d)[0] @ d), -descent)  # type: ignore[misc]
        x, last = x + step, descent
    run.offer(candidate())
    run.latest = None
    return "" if run.certified else "it reached the level of rounding"
