"""A dense primal-dual interior-point method, for ill-conditioned problems on few rows.

Its number of steps hardly depends on how collinear the kernel's columns are, and it factors the
design by QR, where a Hessian would square the condition number. Its primal and dual points lie
strictly inside their kinks and constraints, so that rounding need not push them out. And its
coefficients are not tied to a = u / (2 rho), which at a large C is huge where K is singular.
"""

import math
from collections.abc import Callable

import numpy as np

from kernelopt.backends.design import design, has_precise_design, precise_design
from kernelopt.backends.newton.interior.costs import OnCoefficients, OnNorm
from kernelopt.backends.newton.interior.path import Path
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array, Index, dense
from kernelopt.form import Candidate
from kernelopt.penalties.bound import CoefficientCost, RadialCost

#: Steps in all, and in a row without halving the gap.
_MOST_STEPS, _PATIENCE = 150, 30
#: Points are judged from when the estimated gap is this many times `tol` until it is this share.
_NEARLY, _HOPELESS = 10.0, 1e-6
#: One factorisation cannot be interrupted, and with more terms than this it takes seconds.
_MOST_TERMS = 2000
#: Matrices of the design's size that it holds at once.
_COPIES = 10


def fits_interior(run: Run) -> bool:
    loss, cost, terms = run.form.loss, run.form.cost, len(run.form.rows)
    small = terms <= _MOST_TERMS and 8 * _COPIES * terms**2 <= run.gram.spare_memory
    ball = isinstance(cost, RadialCost) and cost.radius < math.inf
    return small and not ball and (loss.pieces is not None or loss.smooth)


def solve_by_interior(run: Run) -> str:
    cost = run.form.cost
    with np.errstate(all="ignore"):  # a path that overflows is noticed, and ends
        if isinstance(cost, CoefficientCost):
            _solve_coefficients(run, cost)
        else:
            _solve_norm(run, cost)
    return "the interior-point method stopped making progress"


def _solve_norm(run: Run, cost: RadialCost) -> None:
    def follow(matrix: Array, to_coef: Callable[[Array], Array]) -> None:
        _offer(run, _follow(run, Path(run.form, OnNorm(cost), dense(matrix)), to_coef))

    follow(*design(run.form, run.gram))
    if not run.certified and has_precise_design(run.judge.source):
        follow(*precise_design(run.form, run.judge.source, run.check_time))


def _solve_coefficients(run: Run, cost: CoefficientCost) -> None:
    """No coefficient on the path is exactly zero, so the negligible ones are pruned.

    Where even that little moves f too far, the problem is solved again on the columns that are
    left. The model with all its columns is the last resort.
    """
    form = run.form

    def design_of(columns: Index) -> Array:
        return form.map.among_used().apply(run.gram.strip(form.used_rows).block(columns).T)

    def follow(columns: Index, *, prune: bool) -> tuple[Candidate, Index]:
        path = Path(form, OnCoefficients(cost), design_of(columns))
        best = _follow(run, path, lambda beta: np.bincount(columns, beta, form.size), prune=prune)
        return best, columns[path.needed()]

    whole, support = follow(form.used_rows, prune=True)
    if not run.certified and 0 < len(support) < len(form.used_rows):
        _offer(run, follow(support, prune=False)[0])
    _offer(run, whole)


def _offer(run: Run, candidate: Candidate) -> None:
    if not run.certified:
        run.offer(candidate)


def _follow(
    run: Run, path: Path, to_coef: Callable[[Array], Array], *, prune: bool = False
) -> Candidate:
    """Offers the points near the path's end, and returns the best of all, with no pruning."""

    def candidate(x: Array, dual: Array, kept: Array | bool = True) -> Candidate:
        offsets = x[: path.free] @ run.form.offsets.change
        return Candidate(to_coef(kept * x[path.free :]), offsets, dual)

    best, least, stall = (path.x, path.dual), math.inf, StallCounter(_PATIENCE)
    run.latest = lambda: candidate(*best)
    for _ in range(_MOST_STEPS):
        path.advance()
        if not (np.isfinite(path.x).all() and np.isfinite(path.dual).all()):
            break
        if run.form.has_constraints or path.objective < least:
            best, least = (path.x, path.dual), path.objective
        if path.doubt <= _NEARLY * run.tol:
            run.offer(candidate(path.x, path.dual, path.needed() if prune else True))
        stall.see(path.gap)
        if run.certified or path.doubt <= _HOPELESS * run.tol or stall.stalled:
            break
        run.report(path.doubt)
    return candidate(*best)
