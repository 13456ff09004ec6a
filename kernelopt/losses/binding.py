"""From a loss and its targets to a `BoundLoss`, with the tests that a custom loss must pass."""

from typing import NamedTuple

import numpy as np

from kernelopt.arrays import Array, Index
from kernelopt.errors import InputError
from kernelopt.lazy import cp
from kernelopt.losses.base import ClosedForm, Loss
from kernelopt.losses.bound import BoundLoss, FormulaLoss
from kernelopt.losses.by_values import ValueLoss
from kernelopt.losses.custom import CvxpyLoss
from kernelopt.numerics import expressions
from kernelopt.numerics.conjugate import RowFunction
from kernelopt.numerics.convexity import concave_triple
from kernelopt.parts import is_builtin, summands

_TESTED_ROWS = 64
#: Two forms of one loss agree if they are this close, relative to their size.
_AGREEMENT = 1e-6


class _Evaluation(NamedTuple):
    """One loss as a function, less a constant; and which of its properties are only tested."""

    function: RowFunction
    constant: Array | float = 0.0
    tested: str = ""


def has_formulas(loss: Loss) -> bool:
    return isinstance(loss, ClosedForm) and is_builtin(loss)


def depends_on_residual(loss: Loss) -> bool:
    """Whether shifting y and p together changes nothing."""
    terms = summands(loss).terms
    return all(is_builtin(part) and getattr(part, "_residual", False) for _, part in terms)


def bind(loss: Loss, y: Array) -> BoundLoss:
    total = summands(loss)
    (weight, first), *others = total.terms
    bound: BoundLoss
    if not others and isinstance(first, ClosedForm) and is_builtin(first):
        bound = FormulaLoss(first, y, weight)
        bound.constant = total.constant
        return bound
    parts = [(weight, part, _evaluation(part, y)) for weight, part in total.terms]

    def function(p: Array, rows: Index) -> Array:
        if len(parts) == 1 and weight == 1:
            return parts[0][2].function(p, rows)
        return sum((w * each.function(p, rows) for w, _, each in parts), np.zeros(len(p)))

    bound = ValueLoss(repr(loss), function, y)
    for _, part, each in parts:
        if each.tested:
            _test(part, each.function, y, bound)
            bound.assumptions += (f"the loss {part!r} is {each.tested}, as tested on samples",)
    bound.constant = total.constant + sum(w * each.constant for w, _, each in parts)
    bound.analyse(margins=loss.task == "classification")
    return bound


def _evaluation(loss: Loss, y: Array) -> _Evaluation:
    if isinstance(loss, CvxpyLoss):
        return _from_expression(loss, y)
    if isinstance(loss, ClosedForm):
        loss._check_targets(y)

    def function(p: Array, rows: Index) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(loss.value(p, y[rows]), dtype=float) if len(p) else p
        if values.shape != p.shape:
            raise InputError(
                f"The loss {loss!r} must be elementwise: it returned shape {values.shape} for "
                f"{len(p)} predictions. Do not sum or average; kernelopt does that."
            )
        return np.where(np.isnan(values) | np.isneginf(values), np.inf, values)

    return _Evaluation(function, tested="" if has_formulas(loss) else "convex and elementwise")


def _from_expression(loss: CvxpyLoss, y: Array) -> _Evaluation:
    varying, constant = expressions.split_constant(loss.checked_expression(y))
    if not np.isfinite(constant).all():
        raise InputError(f"The loss {loss!r} adds a constant that is not finite. Check y.")
    if expressions.is_entrywise(varying):
        return _Evaluation(expressions.evaluator(varying), constant)

    def function(p: Array, rows: Index) -> Array:
        if len(p) == 0:
            return p
        rebuilt = expressions.split_constant(loss.checked_expression(y[rows]))[0]
        return expressions.evaluator(rebuilt)(p, None)

    return _Evaluation(function, constant, "elementwise")


def _test(loss: Loss, function: RowFunction, y: Array, bound: ValueLoss) -> None:
    random = np.random.default_rng(0)
    by_target = np.argsort(y.reshape(len(y), -1)[:, 0], kind="stable")
    rows = by_target[np.linspace(0, len(y) - 1, _TESTED_ROWS).astype(np.intp)]
    centres, scales = bound.inside[rows], bound.scale[rows]
    points = centres + scales * random.normal(size=len(rows)) * np.geomspace(1e-3, 3, len(rows))
    together = function(points, rows)
    alone = np.concatenate([function(points[[i]], rows[[i]]) for i in range(0, len(rows), 4)])
    if not np.allclose(together[::4], alone, rtol=1e-9, atol=1e-12):
        raise InputError(
            f"The loss {loss!r} is not elementwise: a row's value changes with the other rows. "
            "Each row's loss may depend on its own p and y only; put other data in columns of y."
        )
    if not isinstance(loss, CvxpyLoss):
        first_column = np.nan_to_num(y[rows].reshape(len(rows), -1)[:, 0], posinf=0, neginf=0)
        for around in (centres, first_column):
            if (found := concave_triple(function, rows, around, scales)) is not None:
                row, a, b, c = found
                raise InputError(
                    f"The loss {loss!r} is not convex: for y = {y[row]}, its value at p = {b:.6g} "
                    f"lies above the chord from p = {a:.6g} to p = {c:.6g}. Only a convex loss "
                    "has a certificate; use a convex surrogate."
                )
        _test_claims(loss, y[rows], points, together, centres)


def _test_claims(loss: Loss, y: Array, points: Array, values: Array, inside: Array) -> None:
    """A subclass's other forms must describe the same function as its `value`."""
    variable = cp.Variable(len(y)) if type(loss).expression is not Loss.expression else None
    if variable is not None and len(loss.expression(variable, y).variables()) == 1:
        built = expressions.build(f"The loss {loss!r}", loss.expression, variable, y)
        _require_agreement(loss, "expression", expressions.evaluator(built)(points, None), values)
    if type(loss).conjugate is not Loss.conjugate:
        numeric = ValueLoss(repr(loss), _evaluation(loss, y).function, y)
        numeric.analyse(margins=loss.task == "classification")
        points = np.where(np.isfinite(values), points, inside)
        v = np.clip(numeric.pull(points), numeric.low, numeric.high)
        v = np.clip(
            np.where(np.isfinite(v), v, 0),
            *(-np.asarray(s) for s in loss.conjugate_domain(y)[::-1]),
        )
        with np.errstate(all="ignore"):
            claimed = loss.conjugate(-v, y)
        if claimed is not None:
            _require_agreement(loss, "conjugate", claimed, numeric.phi(v, points))


def _require_agreement(loss: Loss, method: str, claimed: Array, found: Array) -> None:
    both = np.isfinite(claimed) & np.isfinite(found)
    claimed, found = claimed[both], found[both]
    excess = np.abs(claimed - found) - _AGREEMENT * (1 + np.abs(found))
    if (excess > 0).any():
        worst = np.argmax(excess)
        raise InputError(
            f"The `{method}` of {loss!r} does not match its `value`: it gives {claimed[worst]:.6g} "
            f"where {found[worst]:.6g} follows from the values. Correct it or remove it; "
            "kernelopt.testing.check_loss finds a small example."
        )
