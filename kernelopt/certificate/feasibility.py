"""From a dual point that meets B'u = g to rounding, to one that meets it exactly.

Weak duality leaves the term c'(g - B'u), and the offsets c are unbounded. So a residual of any size
gives no bound. It is computed here as a rational number, and a few *pivot* terms move to take it
up: sum_t counts_t d_t B_t = total g - sum_t counts_t v_t B_t. Floating point only suggests pivots.
"""

from fractions import Fraction

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.form import Form
from kernelopt.numerics.ball import SAFE, TINY, Ball, U

#: Rational arithmetic on more constraints than this is slow, and so is the last resort.
_FEW = 6
#: A term on a bound may leave it if it has this many times the room that the move could need.
_AMPLE = 1e3


def exactly_feasible(form: Form, v: Array) -> Ball | None:
    """A ball that holds a v in the conjugate's domain with B'(w v) = g, or None if none is found.

    The given v must be in that domain.
    """
    offsets, wanted = form.offsets, form.shortfall(v)
    if not any(wanted):
        return Ball(v, np.zeros(len(v)))
    reach = float(np.abs(v).max()) or 1.0
    up, down = np.minimum(form.loss.high - v, reach), np.minimum(v - form.loss.low, reach)
    pivots = _independent(offsets.basis * (form.counts * np.minimum(up, down)))
    moved = _move_by_inverse(form, v, pivots, wanted) if len(pivots) > _FEW else None
    moved = moved or _move(form, v, pivots, wanted)
    return moved or _move(form, v, [*_off_bounds(form, up, down, wanted), *pivots], wanted)


def _independent(columns: Array) -> list[int]:
    """Long and independent columns, by Gram-Schmidt with pivoting."""
    pivots: list[int] = []
    for _ in columns:
        if pivots:
            last = columns[:, pivots[-1]]
            columns = columns - np.outer(last / (last @ last), last @ columns)
        squares = np.einsum("ij,ij->j", columns, columns)
        squares[pivots] = 0
        if not 0 < squares.max() < np.inf:
            break
        pivots.append(int(np.argmax(squares)))
    return pivots


def _off_bounds(form: Form, up: Array, down: Array, wanted: list[Fraction]) -> list[int]:
    """Terms that can take up the residual if each moves only the way that it has room to."""
    from scipy.optimize import nnls

    basis, size = form.offsets.basis, max(abs(each) for each in wanted)
    in_basis = [
        sum(map(Fraction.__mul__, map(Fraction, row), wanted)) for row in form.offsets.change
    ]
    goal = np.array([float(each / size) for each in in_basis])
    least = (
        _AMPLE * float(min(size, Fraction(1e300))) * np.abs(goal).max() / np.abs(basis).max(axis=0)
    )
    rising, falling = (np.flatnonzero(form.counts * room > least) for room in (up, down))
    if len(rising) + len(falling) == 0 or not np.isfinite(goal).all():
        return []
    try:
        shares = nnls(np.hstack([basis[:, rising], -basis[:, falling]]), goal)[0]
    except RuntimeError:  # it has not converged
        return []
    return list(dict.fromkeys(np.r_[rising, falling][shares > 0].tolist()))


def _move(form: Form, v: Array, pivots: list[int], wanted: list[Fraction]) -> Ball | None:
    """By Gauss-Jordan elimination in rational numbers. Pivots that are not needed stay put."""
    pivots = list(dict.fromkeys(pivots))
    rows = [
        [*map(Fraction, column[pivots].tolist()), right]
        for column, right in zip(form.offsets.columns, wanted, strict=True)
    ]
    solved: dict[int, list[Fraction]] = {}
    for place in range(len(pivots)):
        if (row := next((row for row in rows if row[place]), None)) is not None:
            rows.remove(row)
            row = [entry / row[place] for entry in row]
            for other in (*rows, *solved.values()):
                if factor := other[place]:
                    other[:] = [x - factor * y for x, y in zip(other, row, strict=True)]
            solved[place] = row
    if any(row[-1] for row in rows):
        return None
    value, error = v.copy(), np.zeros(len(v))
    for place, row in solved.items():
        t = pivots[place]
        exact = Fraction(v[t]) + row[-1] / Fraction(form.counts[t])
        if (
            not max(float(form.loss.low[t]), -1e300)
            <= exact
            <= min(float(form.loss.high[t]), 1e300)
        ):
            return None
        value[t] = float(exact)
        error[t] = SAFE * float(abs(exact - Fraction(value[t]))) + TINY
    return Ball(value, error)


def _move_by_inverse(
    form: Form, v: Array, pivots: list[int], wanted: list[Fraction]
) -> Ball | None:
    """For M x = b and any R with a = |I - R M| < 1, M is regular and |x| <= |R b| / (1 - a).

    The norms are maxima. Both products are of k terms, and so err by (k + 1) U times their sizes.
    """
    if len(pivots) < len(wanted) or max(map(abs, wanted)) > 1e300:
        return None
    matrix, right = form.offsets.columns[:, pivots], np.array([float(each) for each in wanted])
    sizes = np.abs(matrix).max(axis=1, keepdims=True)
    if not sizes.all():
        return None
    inverse, rounding = np.linalg.pinv(matrix / sizes) / sizes.T, (len(pivots) + 2) * U
    defect = np.abs(np.eye(len(pivots)) - inverse @ matrix)
    contraction = SAFE * (defect + rounding * np.abs(inverse) @ np.abs(matrix)).sum(axis=1).max()
    step = np.abs(inverse @ right) + np.abs(inverse) @ (rounding * np.abs(right) + TINY)
    error = np.zeros(len(v))
    error[pivots] = SAFE * step.max() / (1 - contraction) / form.counts[pivots]
    moved = Ball(v, error)
    inside = (form.loss.low <= moved.lower) & (moved.upper <= form.loss.high)
    return moved if contraction < 0.5 and inside.all() else None
