"""A dense primal-dual interior-point method, for ill-conditioned problems on few rows.

Its number of steps hardly depends on how collinear the kernel's columns are, and it factors the
design by QR, where a Hessian would square the condition number. Its primal and dual points lie
strictly inside their kinks and constraints, so that rounding need not push them out. And its
coefficients are not tied to a = u / (2 rho), which at a large C is huge where K is singular.
"""

import math
from collections.abc import Callable

import numpy as np

from kernelopt.backends.conic.tidy import finished
from kernelopt.backends.design import (
    design,
    has_narrow_features,
    has_precise_design,
    precise_design,
)
from kernelopt.backends.newton.interior.costs import OnCoefficients, OnNorm
from kernelopt.backends.newton.interior.path import Path
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import EPS, Array, Index, dense
from kernelopt.form import Candidate
from kernelopt.penalties.bound import CoefficientCost, RadialCost

#: Steps in all, and in a row without halving the gap.
_MOST_STEPS, _PATIENCE = 150, 30
#: Points are judged from when the estimated gap is this many times `tol` until it is this share.
_NEARLY, _HOPELESS = 10.0, 1e-6
#: One factorisation cannot be interrupted, and of a larger square than this it takes seconds.
_MOST_TERMS = 2000
#: Matrices of the design's size that it holds at once.
_COPIES = 10
#: The rank at which larger problems are solved, if their model is still poor.
_LOW_RANK = 300
#: A pivot of this share of k(x, x) is still known to about ten digits in double-double.
_SAFE_PIVOT = 1e-22
#: The share of `tol` by which a model keeps clear of a hard margin.
_CLEARANCE = 0.05


def _most_columns(run: Run) -> int:
    """Of a design that it can factor; 0 if it cannot take the loss or the penalty."""
    loss, cost, terms = run.form.loss, run.form.cost, len(run.form.rows)
    ball = isinstance(cost, RadialCost) and cost.radius < math.inf
    if ball or not (loss.pieces is not None or loss.smooth):
        return 0
    return min(math.isqrt(_MOST_TERMS**3 // terms), run.gram.spare_memory // (8 * _COPIES * terms))


def fits_interior(run: Run) -> bool:
    width = len(run.form.rows)
    if run.gram.features is not None and has_narrow_features(run.form, run.gram):
        width = run.gram.features.shape[1] + run.form.offsets.count
    return width <= _most_columns(run)


@np.errstate(all="ignore")
def solve_truncated(run: Run) -> None:
    """For a problem that is too large otherwise, if the other methods have left a poor model.

    They fail where a few eigenvalues of K dwarf the rest, as a polynomial's do far from zero.
    The first few hundred directions then hold all that a model in float64 can.
    """
    cost, most = run.form.cost, min(_most_columns(run), _LOW_RANK)
    suited = most > 0 and run.is_poor and has_precise_design(run.judge.source)
    if suited and isinstance(cost, RadialCost):
        _follow_precisely(run, cost, most)


def solve_by_interior(run: Run) -> str:
    cost = run.form.cost
    with np.errstate(all="ignore"):  # a path that overflows is noticed, and ends
        if isinstance(cost, CoefficientCost):
            _solve_coefficients(run, cost)
        else:
            _solve_norm(run, run.form.costs[0][0])
    return "the interior-point method stopped making progress"


def _follow_norm(
    run: Run, cost: RadialCost, matrix: Array, to_coef: Callable[[Array], Array]
) -> None:
    _offer(run, _follow(run, Path(run.form, OnNorm(cost), dense(matrix)), to_coef))


def _follow_precisely(run: Run, cost: RadialCost, most: int) -> None:
    """The smallest pivots may need coefficients that float64 cannot hold, and spoil the model."""
    arguments = run.form, run.judge.source, most, run.check_time
    whole, to_coef = precise_design(*arguments)
    _follow_norm(run, cost, whole, to_coef)
    if not run.certified and run.is_poor:
        part, to_coef = precise_design(*arguments, least=_SAFE_PIVOT)
        if part.shape != whole.shape:
            _follow_norm(run, cost, part, to_coef)


def _solve_norm(run: Run, cost: RadialCost) -> None:
    form, source = run.form, run.judge.source
    _follow_norm(run, cost, *design(form, run.gram))
    if not run.certified and has_precise_design(source):
        _follow_precisely(run, cost, _most_columns(run))
    if run.certified and cost.ridge and run.form.loss.pieces is not None:
        _prefer_support_vectors(run, cost.ridge)


def _prefer_support_vectors(run: Run, ridge: float) -> None:
    """The path's coefficients are on any rows that span f. Users expect a = u / (2 rho)."""
    assert run.best is not None
    primal, dual = run.best.primal, run.form.weights * run.best.dual.v
    best = Candidate(primal.coef, primal.offsets, dual)
    verdict = run.assess(finished(run, best, primal.predictions, ridge))
    if verdict.certificate.certified:
        run.best = verdict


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
        if not run.form.has_losses:  # scaling the coefficients afterwards would round them again
            x = x * (1 + _CLEARANCE * run.tol + 8 * EPS * np.abs(x[: path.free]).sum())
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
