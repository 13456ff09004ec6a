"""Judges a candidate that came from anywhere."""

import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelopt.backends.handover import solved_dual
from kernelopt.backends.improve import judge_as_given
from kernelopt.backends.offsets import best_offsets
from kernelopt.base.arrays import Array, as_floats, as_vector
from kernelopt.base.errors import InputError
from kernelopt.base.validation import number
from kernelopt.certificate import Certificate, Judge, Verdict
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.form import Form
from kernelopt.gram.source import is_learned
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import (
    Problem,
    form_of,
    layout_of,
    require_problem,
    source_of,
)
from kernelopt.penalties.bound import RadialCost
from kernelopt.rejudging import judge_again
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Solution

#: Up to this many terms a dual point is found by solving, if none can be read off the candidate.
_SOLVE_LIMIT = 5000
#: For each problem, the tolerance and the dual point of that solve.
_SOLVED: weakref.WeakKeyDictionary[Form, tuple[float, Array]] = weakref.WeakKeyDictionary()


def certify(
    problem: Problem | Minimize,
    coef: Any,
    intercept: float = 0.0,
    dual: Any = None,
    *,
    offsets: Any = None,
    tol: float = 1e-6,
    memory: int | str = DEFAULT_MEMORY,
    n_jobs: int | None = None,
    client: Any = None,
) -> Certificate:
    """The certificate of a model, exactly as it is given.

    Args:
        problem: The problem that it is meant to solve.
        coef: a, one for each row; or a `Solution`, which may have been loaded, and then brings its
            own intercept, dual point and offsets. A `Minimize` takes only that.
        intercept: b.
        dual: u, one for each row. It is made exactly feasible first, so any vector gives a true
            bound. Without it, one is read off the model; if that fails to certify and the problem
            has at most 5,000 rows, the problem is solved to find a better one.
        offsets: The values for `problem.offset_names`; without them, the best ones are taken.
        tol: The relative gap that counts as certified.
        memory: As in `solve`.
        n_jobs: As in `solve`.
        client: As in `solve`.

    Raises:
        KerneloptError: If a solution's functions are not this problem's, as their names, support
            rows or kernels differ, or if it does not predict with the model that it describes.
    """
    require_problem(problem)
    tol = number("tol", tol, above=0, below=1)
    if isinstance(coef, Solution):
        if intercept or dual is not None or offsets is not None:
            raise InputError("A solution has its own intercept, dual and offsets. Leave those out.")
        with Resources(memory, n_jobs, client) as resources:
            return judge_again(problem, coef, tol, resources)
    if not isinstance(problem, Problem) or layout_of(problem) or is_learned(problem.kernel):
        raise InputError(
            "With constraints, several functions or a Learned kernel, a model is more than a "
            "coefficient for each row. Pass a solution: certify(problem, solution)."
        )
    form, names = form_of(problem), problem.offset_names
    coef, b = as_vector(coef, "coef", form.size), as_floats(intercept, "intercept")
    if b.size != 1 or (b.any() and not form.offsets.has_intercept):
        wanted = "one number" if form.offsets.has_intercept else "0, as the problem has none"
        raise InputError(f"intercept must be {wanted}, got {intercept}.")
    free = np.zeros(len(names)) if offsets is None else as_floats(offsets, "offsets").ravel()
    if len(free) != len(names):
        raise InputError(f"offsets must have a value for each of {names}, got {len(free)} values.")
    u = None if dual is None else form.per_term(as_vector(dual, "dual", form.size))
    with Resources(memory, n_jobs, client) as resources, single_threaded_blas():
        judge = Judge(form, source_of(problem), source_of(problem).gram(resources), tol)
        free = form.internal(b.item(), free)
        if offsets is None and names:
            with np.errstate(all="ignore"):
                free = best_offsets(form, judge.times(coef), free, keep_intercept=True)
        if u is not None:
            return judge_as_given(judge, coef, free, u).certificate
        verdicts: list[Verdict] = []
        for guess in _dual_guesses(judge, judge.evaluate(coef, free)):
            verdicts.append(judge_as_given(judge, coef, free, guess))
            if verdicts[-1].certificate.certified:
                return verdicts[-1].certificate
        return max(verdicts, key=lambda verdict: verdict.certificate.lower_bound).certificate


def _dual_guesses(judge: Judge, primal: PrimalPoint) -> Iterator[Array]:
    """From the two optimality conditions in turn, then zero, and last from a solve."""
    form, cost = judge.form, judge.form.cost
    with np.errstate(all="ignore"):
        slopes = form.weights * form.loss.dual(primal.predictions)
    slopes = np.where(np.isfinite(slopes), slopes, 0)
    if isinstance(cost, RadialCost) and 0 < primal.square < math.inf:
        norm = math.sqrt(primal.square)
        ratio = (
            cost.slope(norm) / norm or float(slopes @ form.map.apply(primal.fitted)) / primal.square
        )
        yield form.per_term(ratio * primal.coef)
    yield slopes
    yield np.zeros(len(slopes))
    if len(form.rows) <= _SOLVE_LIMIT:
        if form not in _SOLVED or _SOLVED[form][0] > judge.tol:
            tighter = Judge(form, judge.source, judge.gram, judge.tol / 30, judge.evidence)
            _SOLVED[form] = judge.tol, solved_dual(tighter)
        yield _SOLVED[form][1]
