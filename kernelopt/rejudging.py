"""The certificate of a solution for a problem, once what is judged is seen to be what predicts."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.backends.general.conflicts import check_values
from kernelopt.backends.general.kernel_conflicts import KernelConflict
from kernelopt.backends.improve import judge_as_given
from kernelopt.backends.run import Goal, Run, Stop
from kernelopt.base.arrays import EPS, Array
from kernelopt.base.errors import InputError
from kernelopt.carrying import Mismatch, carried_over, foreign, functions_for
from kernelopt.certificate import Certificate, Judge, Verdict, judge_of
from kernelopt.certificate.learned import LearnedJudge
from kernelopt.fitted import FittedFunction
from kernelopt.form import Candidate
from kernelopt.gram import GramSource
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.derivatives import Differentiated, plain_kernel, points_of
from kernelopt.kernels.rows import is_objects
from kernelopt.model import Expansion, Model, expansion_of, fitted_model, prediction_noise
from kernelopt.modelling.layout import Placed
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import Problem, layout_of, plain_layout
from kernelopt.result import Result, kernel_weights_of
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.storage import refitting
from kernelopt.storage.functions import SavedMinimize
from kernelopt.storage.refitting import REFIT_ROUNDING, agree, parts_within, unproved_part
from kernelopt.storage.solutions import SavedProblem

#: Relative room for the parameters of a kernel that learns nothing from its rows.
_GIVEN_ROUNDING = 1e-13
#: Decision values at which two losses' `predict` are compared.
_DECISIONS = np.linspace(-2, 2, 9)


def judge_again(
    problem: Problem | Minimize,
    solution: Result,
    tol: float,
    resources: Resources,
    *,
    recomputed: bool = False,
) -> Certificate:
    """`recomputed` says that even the kernel's parameters were computed again from the data."""
    layout = layout_of(problem) or plain_layout(problem)  # type: ignore[arg-type]
    point = carried_over(solution, layout, exactly=True)
    functions, stored = functions_for(solution, layout), _stored_parts(solution.problem)
    for name, placed in layout.functions.items():
        require_proved(*(p for p in parts_within(placed.source.kernel) if id(p) in stored))
        if refitting.has_keys(functions[name]._expansion.kernel):
            placed.source.fit_within(Resources())
    gram = layout.source.gram(resources)
    with single_threaded_blas():
        judge = judge_of(layout.form, layout.source, gram, tol)
        if isinstance(judge, LearnedJudge):
            judge = judge.at(_kernel_weights(solution, len(judge.weights)))
            weighted = {n: p._replace(source=judge.source) for n, p in layout.functions.items()}
            layout = replace(layout, functions=weighted)
        for name, placed in layout.functions.items():
            _require_same_space(name, functions[name]._expansion, placed, recomputed)
        verdict = _verdict(judge, point)
        if not verdict.certificate.certified:
            return verdict.certificate
        norms = np.atleast_1d(verdict.primal.norms)
        flaws = [
            _function_flaw(functions[name], placed, norm, judge, verdict)
            for (name, placed), norm in zip(layout.functions.items(), norms, strict=True)
        ]
        if solution._model is not None and isinstance(problem, Problem):
            flaws.append(_model_flaw(solution._model, problem, verdict))
    if flaw := next(filter(None, flaws), ""):
        raise foreign(f"its {flaw} not follow from this data")
    return verdict.certificate


def _kernel_weights(solution: Result, count: int) -> Array:
    weights = kernel_weights_of(solution)
    if weights is None or len(weights) != count:
        raise foreign(f"it has no weights for a Learned kernel of {count} parts")
    return weights


def _verdict(judge: Judge, point: Candidate) -> Verdict:
    given = point.coef, point.offsets, point.dual, point.multipliers
    verdict = judge_as_given(judge, *given)
    if not judge.form.limits or verdict.primal.objective < math.inf:
        return verdict
    run = Run(judge, Goal(judge.tol), Clock())  # to find the limits that leave no room
    run.best = verdict
    with contextlib.suppress(Stop):
        check_values(run)
        KernelConflict(run)
    return judge_as_given(judge, *given)


def _stored_parts(problem: Any) -> set[int]:
    """The identities of the kernels that came from a file, and may be used to build a problem."""
    kernels: Iterable[Kernel] = ()
    if isinstance(problem, SavedProblem | SavedMinimize):
        kernels = (
            [problem.kernel] if isinstance(problem, SavedProblem) else problem.kernels.values()
        )
    return {id(part) for part in parts_within(tuple(kernels))}


def require_proved(*kernels: Kernel) -> None:
    """For kernels that came from a file."""
    if part := unproved_part(kernels):
        raise Mismatch(
            f"The model's kernel holds the stored values of {part!r}, which a proof cannot rely "
            "on. Fit it again with the kernel itself, not with the result of its `fit`."
        )


def _require_same_space(name: str, saved: Expansion, placed: Placed, recomputed: bool) -> None:
    if saved.columns and placed.columns and saved.columns != placed.columns:
        raise foreign(f"{name} has the columns {[*saved.columns]}, not {[*placed.columns]}")
    if len(saved.coef) == 0:
        return
    given, fresh = plain_kernel(placed.source.kernel), plain_kernel(placed.source.fitted)
    room = _GIVEN_ROUNDING if fresh is given and not recomputed else REFIT_ROUNDING
    kernel = plain_kernel(saved.kernel)
    if not (agree(kernel, fresh, room) or refitting.agree_on(saved.rows, kernel, given, fresh)):
        raise foreign(
            f"the fitted kernel of {name}, {kernel!r}, is not what {given!r} gives on the "
            "problem's inputs. Use the same kernel, and for your own code the same object as for "
            "`load`. One that learns from its inputs, such as Nystroem, needs the same ones"
        )


def _function_flaw(
    fitted: FittedFunction, placed: Placed, norm: float, judge: Judge, verdict: Verdict
) -> str:
    """What of a function, other than its coefficients, is not what the data gives."""
    saved, coef, source = fitted._expansion, verdict.primal.coef[placed.span], placed.source
    fresh = expansion_of(source, coef, None)
    alike = saved.kernel is fresh.kernel and np.array_equal(saved.coef, fresh.coef)
    if len(saved.coef) and (not alike or is_objects(saved.rows)):
        found, expected = (_values(each, source, judge.gram.resources) for each in (saved, fresh))
        room = REFIT_ROUNDING * np.abs(verdict.primal.fitted[placed.span]).max()
        if not np.abs(found - expected).max() <= room:
            return "fitted kernel does"
    if (known := fitted._known_norm) is not None:
        # A square is the sum of terms a_i a_j K_ij, whose sizes add up to at most size^2.
        size = np.abs(coef) @ np.sqrt(np.abs(judge.gram.diagonal[placed.span]))
        room = 1e-6 * norm * norm + 2048 * EPS * size * size
        if not (known >= 0 and abs(known * known - norm * norm) <= room):
            return "norm does"
    return ""


def _values(expansion: Expansion, source: GramSource, resources: Resources) -> Array:
    """The values and derivatives that the source's rows stand for."""
    if not isinstance(source.kernel, Differentiated):
        return expansion(source.rows, resources)
    tags, which = np.unique(source.rows[:, -2:].astype(int), axis=0, return_inverse=True)
    values = np.empty(len(source.rows))
    for index, (column, order) in enumerate(tags.tolist()):
        chosen = which.ravel() == index
        points = points_of(source.rows[chosen])
        if order:
            values[chosen] = expansion.derivative(points, column, order, resources)
        else:
            values[chosen] = expansion(points, resources)
    return values


def _model_flaw(saved: Model, problem: Problem, verdict: Verdict) -> str:
    """The same, of the way from a function's values to predictions."""
    fresh = fitted_model(problem, verdict)
    if not np.array_equal(saved.labels, fresh.labels):  # type: ignore[arg-type]
        return "labels do"
    if len({saved.covariate_columns, fresh.covariate_columns} - {None}) > 1:
        return "covariates' names do"
    if saved.labels is None and saved.link and fresh.link and saved.link != fresh.link:
        # Without the loss's code the model makes no predictions, and so no false ones.
        with contextlib.suppress(InputError), np.errstate(all="ignore"):
            if not np.allclose(saved.link(_DECISIONS), fresh.link(_DECISIONS), equal_nan=True):
                return "loss's `predict` does"
    kernels = saved.expansion.kernel, fresh.expansion.kernel
    if saved.self_similarity is not None and not (len(saved.expansion.coef) or agree(*kernels)):
        return "fitted kernel does"
    room = REFIT_ROUNDING * float(np.abs(verdict.primal.fitted).max())
    room += 8 * prediction_noise(problem, verdict)
    own = np.array([saved.self_similarity, fresh.self_similarity], dtype=float)
    if (
        abs(saved.threshold - fresh.threshold) > room
        or abs(saved.shift - fresh.shift) > room + 4 * EPS * abs(fresh.shift)
        or (saved.self_similarity is None) != (fresh.self_similarity is None)
        or not np.isclose(own[0], own[1], equal_nan=True)
        or not np.array_equal(saved.covariate_weights, fresh.covariate_weights)
    ):
        return "threshold or offsets do"
    return ""
