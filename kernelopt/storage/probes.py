"""Recognises a user's own loss or penalty on loading, by its values at some stored points.

A name alone cannot tell `Loss(unit=10)` from `Loss(unit=1)`. Each term of a sum has its own probe,
so that it is checked even when another term's code was not passed to `load`.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.parts import function_name, is_builtin, summands
from kernelopt.losses import Loss
from kernelopt.losses.joint import JointLoss, total
from kernelopt.modelling.problem import form_of, targets_of
from kernelopt.penalties import Penalty
from kernelopt.result import Result, model_of
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.storage import registry
from kernelopt.storage.absent import Absent
from kernelopt.storage.values import Unavailable

#: The points, `p` and `y` or `r`, and the results there under the names in `_RESULTS`.
Probe = dict[str, Array]

_RESULTS = {"parameters": "parameters", "value": "values", "predict": "predictions"}
#: A loss is tried on this many distinct values of each column of y.
_TARGETS = 8
#: It is tried at the model's decision values, and this far to each side in units of their range.
_STEPS = np.array([1e-3, 1e-2, 0.1, 0.3, 1, 3, 10, 100])
#: These steps are absolute, for a model that is nearly constant.
_FIXED_STEPS = np.array([0.3, 3])
_NORMS = np.append(0, np.geomspace(1e-8, 1e8, 65))
#: Relative room for another machine's rounding.
_ROOM = 1e-9


def take(solution: Result) -> tuple[Probe | None, ...]:
    """A probe for each term of the loss and then of the penalty; None for the library's own."""
    probes: list[Probe | None] = []
    for term in _terms(solution.problem.loss, solution.problem.penalty):
        if is_builtin(term) and _code(term) is term:
            probes.append(None)
        elif isinstance(term, Loss):
            probes.append(_loss_probe(term, solution))
        else:
            probes.append(_penalty_probe(term))
    return tuple(probes)


def recognise(loss: Loss, penalty: Penalty, probes: tuple[Probe | None, ...]) -> None:
    """Raises unless each term that was passed to `load` gives the results that were saved."""
    for term, probe in zip(_terms(loss, penalty), probes, strict=True):
        if probe is None or isinstance(_code(term), Absent):
            continue
        for name, found in _results(term, probe).items():
            if not _agree(found, probe[name]):
                raise Unavailable(
                    f"With the {function_name(_code(term))!r} passed to load, the "
                    f"{registry.family(type(term))} is {term!r}, and its {_RESULTS[name]} differ "
                    "from the saved model's. Pass what it was fitted with, parameters included."
                )


def _terms(loss: Loss, penalty: Penalty) -> list[Any]:
    return [term for part in (loss, penalty) for _, term in summands(part).terms]


def _code(term: Any) -> Any:
    """The function that `from_function` or `from_cvxpy` was given, or else the term itself."""
    return getattr(term, "function", term) if is_builtin(term) else term


def _loss_probe(loss: Loss, solution: Result) -> Probe:
    problem, used = solution.problem, form_of(solution.problem).used_rows
    y = targets_of(problem)
    used = used[used < len(y)]  # constraints may add rows of their own, and use those of no weight
    used = used if problem.sample_weight is None else used[problem.sample_weight[used] > 0]
    # A cvxpy loss may hold a constant for each row, and then takes only all the rows at once.
    for rows in (used[_varied_rows(y[used])], used):
        covariates = None if problem.covariates is None else problem.covariates[rows]
        with Resources() as resources, single_threaded_blas():
            centres = model_of(solution).decision_function(problem.X[rows], covariates, resources)
        steps = np.append(_STEPS * (np.ptp(centres) or 1.0), _FIXED_STEPS)
        points = {"p": centres + np.concatenate([[0], steps, -steps])[:, None], "y": y[rows]}
        probe = points | _results(loss, points)
        if problem.y is None or not np.isnan(probe["value"]).all():
            break
    return probe


def _varied_rows(y: Array) -> Index:
    """Rows that span the distinct values in each column of y."""
    rows = []
    for column in y.reshape(len(y), -1).T:
        distinct = np.unique(column, return_index=True)[1]
        rows.append(distinct[np.linspace(0, len(distinct) - 1, _TARGETS).round().astype(np.intp)])
    return np.unique(rows)


def _penalty_probe(penalty: Penalty) -> Probe:
    """Norms of every size and, as a ball's values do not show its radius, around its edge."""
    norms = between = _NORMS
    for _ in range(4):
        outside = np.isposinf(_results(penalty, {"r": between})["value"])
        if outside[0] or not outside.any():
            break
        edge = between[outside.argmax() - 1 :][:2]
        norms, between = np.append(_NORMS, edge), np.linspace(edge[0], edge[1], 64)
    return {"r": norms} | _results(penalty, {"r": norms})


def _results(term: Any, points: Probe) -> Probe:
    results = {"parameters": _inherited_parameters(term)}
    if isinstance(term, Loss):
        value = partial(_joint_value, term) if isinstance(term, JointLoss) else term.value
        results["value"] = np.array([_attempt(value, p, points["y"]) for p in points["p"]])
        results["predict"] = np.array([_attempt(term.predict, p) for p in points["p"]])
    else:
        results["value"] = _attempt(lambda r: term.value(r), points["r"])
    return results


def _joint_value(loss: JointLoss, p: Array, y: Array) -> Array:
    return np.full(len(p), total(loss, p, y, np.ones(len(p))))


def _inherited_parameters(term: Any) -> Array:
    """The numbers that a subclass has from one of our parts. Values do not show nu or l1_ratio."""
    ours = next((base for base in type(term).__mro__ if registry.part_name(base)), None)
    values = [getattr(term, name) for name in registry.stored_fields(ours)] if ours else []
    return np.array([value for value in values if isinstance(value, Real)], dtype=float)


def _attempt(function: Callable[..., Any], points: Array, *more: Array) -> Array:
    """A number for each point, or NaN where the function fails, as it may outside its domain."""
    try:
        with np.errstate(all="ignore"):
            values = function(points.copy(), *(each.copy() for each in more))
            return np.array(values, dtype=float).reshape(points.shape)
    except Exception:
        return np.full(points.shape, np.nan)


def _agree(found: Array, expected: Array) -> bool:
    """Small values come from cancellation, so they get the room of a typical one."""
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = float(np.median(sizes)) if sizes.size else 0.0
    return found.shape == expected.shape and np.allclose(
        found, expected, rtol=_ROOM, atol=_ROOM * typical, equal_nan=True
    )
