"""From a loss and its targets to a `BoundLoss`, with the tests that a custom loss must pass."""

import warnings
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import is_builtin, is_plain, summands
from kernelopt.losses import hints
from kernelopt.losses.base import ClosedForm, Loss
from kernelopt.losses.bound import BoundLoss, FormulaLoss
from kernelopt.losses.by_values import ValueLoss
from kernelopt.losses.classification import HardMargin
from kernelopt.losses.custom import CvxpyLoss
from kernelopt.losses.hinted import HintedLoss
from kernelopt.numerics import expressions, functions
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.convexity import concave_triple
from kernelopt.numerics.functions import Convex, Evaluation
from kernelopt.numerics.intervals import Interval, ends, exactly

#: Two forms of one loss agree if they are this close, relative to their size.
_AGREEMENT = 1e-6


def has_formulas(loss: Loss) -> TypeGuard[ClosedForm]:
    return (isinstance(loss, ClosedForm) and is_builtin(loss)) or is_plain(loss, HardMargin)


def depends_on_residual(loss: Loss) -> bool:
    """Whether shifting y and p together changes nothing."""
    terms = summands(loss).terms
    return all(is_builtin(part) and getattr(part, "_residual", False) for _, part in terms)


def bind(loss: Loss, y: Array) -> BoundLoss:
    total = summands(loss)
    (weight, first), *others = total.terms
    if not others and has_formulas(first):
        return FormulaLoss(first, y, weight, total.constant)
    bound = by_values(loss, y, test=True)
    try:
        bound = with_hints(loss, y, bound)
    except InputError as error:
        warnings.warn(f"{error} It is solved from its values alone, which is slower.", stacklevel=2)
    bound.analyse(margins=loss.task == "classification")
    return bound


def by_values(loss: Loss, y: Array, *, test: bool = False) -> ValueLoss:
    """The loss with no hints, yet to be analysed. With `test`, raises if it is not convex."""
    total = summands(loss)
    parts = [(weight, part, _evaluation(part, y)) for weight, part in total.terms]
    function = functions.weighted_sum([(weight, each.function) for weight, _, each in parts])
    constant = sum((each.constant * weight for weight, _, each in parts), Ball(total.constant))
    data = [*y.reshape(len(y), -1).T, *(column for *_, each in parts for column in each.data)]
    bound = ValueLoss(repr(loss), function, y, constant, _like(data))
    for _, part, each in parts:
        if test and each.tested:
            _test(part, each, y, bound)
        bound.assumptions += each.assumptions(f"the loss {part!r}")
    return bound


@np.errstate(all="ignore")
def with_hints(loss: Loss, y: Array, plain: ValueLoss) -> ValueLoss:
    """The same with the loss's hints, if it has any that apply. Raises if they are wrong."""
    try:
        if hints.pieces(loss, y) is None and hints.derivatives(loss, plain.inside, y) is None:
            return plain
        hinted, sample = HintedLoss(loss, y, plain), plain.sample
        if hinted.has_edge(sample):
            return plain
        if (fault := hinted.fault(sample)) is None:
            return hinted
    except Exception as error:
        fault = f"they raise {error!r}"
    raise InputError(f"The hints of {loss!r} do not match its `value`: {fault}.")


def _like(columns: list[Array]) -> Index:
    """For each row, the first that is the same in every column, and so has the same function."""
    bits = np.array(columns, float).view(np.int64)  # which tell -0.0 from 0.0
    order = np.lexsort(bits)
    new = np.append(True, np.diff(bits.take(order, axis=1)).any(axis=0))
    like = np.empty_like(order)
    like[order] = order[new][np.cumsum(new) - 1]
    return like


def require_best_intercept(loss: Loss, bound: BoundLoss) -> None:
    """Raises if moving every prediction one way lowers the loss for ever, towards a floor."""
    if bound.floor is None:
        return
    down, up = -bound.low, bound.high  # the steepest slopes as p rises, and as it falls
    for moves, gain, harm in (("falls", down, up), ("rises", up, down)):
        if (harm <= 0).all() and (gain > 0).any() and bound.never_least():
            raise InputError(
                f"The loss {loss!r} has no minimum for these targets: it keeps falling as the "
                f"intercept {moves}, as Poisson's does when every count is 0. Check y and the "
                "sample weights, or pass fit_intercept=False."
            )


def _evaluation(loss: Loss, y: Array) -> Evaluation:
    if is_plain(loss, CvxpyLoss):
        return _from_expression(loss, y)
    if isinstance(loss, ClosedForm):
        loss._check_targets(y)

    def function(p: Array, rows: Index) -> Array:
        values = np.asarray(loss.value(p, y.take(rows, axis=0)), dtype=float) if len(p) else p
        if values.shape != p.shape:
            raise InputError(
                f"The loss {loss!r} must be elementwise: it returned shape {values.shape} for "
                f"{len(p)} predictions. Do not sum or average; kernelopt does that."
            )
        return values

    measured = functions.measured(f"the loss {loss!r}", function)
    if not has_formulas(loss):
        return Evaluation(measured, tested="convex and elementwise")
    floor = loss._floor(y)

    def bounds(p: Array, rows: Index) -> Interval:
        height = loss._enclose(Ball(p), y[rows])
        lower, upper = ends(height + floor[rows])
        # An overflow of these formulas is the loss's own: it is beyond any slope times p.
        return Interval(np.where(height.value == np.inf, np.inf, lower), upper)

    return Evaluation(Convex(measured.value, bounds, floor.lower))


def _from_expression(loss: CvxpyLoss, y: Array) -> Evaluation:
    varying, constant = expressions.split_constant(loss.checked_expression(y))
    if not np.isfinite(constant.value).all():
        raise InputError(f"The loss {loss!r} adds a constant that is not finite. Check y.")
    name, proved = f"the loss {loss!r}", expressions.has_convex_domain(varying)
    if expressions.is_entrywise(varying):
        tested, data = "" if proved else "convex", expressions.row_data(varying)
        return Evaluation(expressions.as_function(name, varying), constant, tested, data)

    def rebuilt(rows: Index) -> Any:
        return expressions.split_constant(loss.checked_expression(y[rows]))[0]

    def function(p: Array, rows: Index) -> Array:
        return expressions.evaluator(rebuilt(rows))(p, None) if len(p) else p

    def restrictions(p: Array, rows: Index) -> tuple[str, ...]:
        return expressions.restrictions(name, rebuilt(rows))(p, None) if len(p) else ()

    measured = replace(functions.measured(name, function), restrictions=restrictions)
    return Evaluation(measured, constant, "elementwise" if proved else "convex and elementwise")


def _test(loss: Loss, evaluation: Evaluation, y: Array, bound: ValueLoss) -> None:
    function = evaluation.function.value
    random, rows = np.random.default_rng(0), bound.sample
    centres, scales = bound.inside[rows], bound.scale[rows]
    points = centres + scales * random.normal(size=len(rows)) * np.geomspace(1e-3, 3, len(rows))
    together = function(points, rows)
    alone = np.concatenate([function(points[[i]], rows[[i]]) for i in range(0, len(rows), 4)])
    with np.errstate(all="ignore"):  # NumPy may round a long array and a short one differently
        noise = evaluation.function.noise(points[::4], rows[::4], scales[::4])
    if not np.allclose(together[::4], alone, rtol=1e-9, atol=1e-12 + noise):
        raise InputError(
            f"The loss {loss!r} is not elementwise: a row's value changes with the other rows. "
            "Each row's loss may depend on its own p and y only; put other data in columns of y."
        )
    if "convex" in evaluation.tested:
        distinct = np.unique(bound.like[rows])
        for around in (bound.inside[distinct], bound.columns[distinct, 0]):
            if found := concave_triple(function, distinct, around, bound.scale[distinct]):
                row, a, b, c = found
                raise InputError(
                    f"The loss {loss!r} is not convex: for y = {y[row]}, its value at p = {b:.6g} "
                    f"lies above the chord from p = {a:.6g} to p = {c:.6g}. Only a convex loss "
                    "has a certificate; use a convex surrogate."
                )
    if not is_plain(loss, CvxpyLoss):
        _test_claims(loss, y[rows], points, together, centres)


def _test_claims(loss: Loss, y: Array, points: Array, values: Array, inside: Array) -> None:
    """A subclass's other forms must describe the same function as its `value`."""
    variable = cp.Variable(len(y)) if type(loss).expression is not Loss.expression else None
    if variable is not None and len(loss.expression(variable, y).variables()) == 1:
        built = expressions.build(f"The loss {loss!r}", loss.expression, variable, y)
        _require_agreement(loss, "expression", expressions.evaluator(built)(points, None), values)
    if type(loss).conjugate is not Loss.conjugate:
        numeric = by_values(loss, y)
        numeric.analyse(margins=loss.task == "classification")
        points = np.where(np.isfinite(values), points, inside)
        v = np.clip(numeric.dual(points), numeric.low, numeric.high)
        v = np.clip(
            np.where(np.isfinite(v), v, 0),
            *(-np.asarray(s) for s in loss.conjugate_domain(y)[::-1]),
        )
        with np.errstate(all="ignore"):
            claimed = loss.conjugate(-v, y)
        if claimed is not None:
            greatest, least = numeric.conjugate(v, exactly(-v), points)
            _require_agreement(loss, "conjugate", claimed, np.clip(claimed, least, greatest))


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
