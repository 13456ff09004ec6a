"""The primal and the dual as cvxpy programs, compiled from the parts and their conjugates."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.backends.design import design, has_narrow_features
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.lazy import cp
from kernelopt.base.parts import summands
from kernelopt.base.validation import size_text
from kernelopt.form import Candidate, Form
from kernelopt.form.blocks import Block
from kernelopt.gram import Gram
from kernelopt.losses.base import Loss
from kernelopt.losses.custom import CvxpyLoss
from kernelopt.numerics.expressions import as_written, split_constant
from kernelopt.penalties.bound import CoefficientCost, RadialCost

#: Bytes that cvxpy and a solver take, together, for each entry of the matrix in a program.
_BYTES_PER_ENTRY = 150
_ENTRIES_PER_TERM = 30


@dataclass(frozen=True)
class Compiled:
    """A cvxpy program in the problem's own units.

    Attributes:
        read: The solved variables as a candidate. Its argument is the factor by which the
            objective was multiplied for the solver, and so the multipliers were too.
    """

    objective: Any
    constraints: list[Any]
    read: Callable[[float], Candidate]


def size(form: Form, gram: Gram) -> int:
    """The entries of a program's matrix, with what each term's own variables and cones add."""
    width = len(form.used_rows)
    if gram.features is not None and has_narrow_features(form, gram):
        width = gram.features.shape[1]
    return len(form.rows) * (width + _ENTRIES_PER_TERM)


def objection(form: Form, gram: Gram) -> Exception | None:
    rows, needed = len(form.used_rows), _BYTES_PER_ENTRY * size(form, gram)
    if needed > gram.resources.memory:
        return TooLargeError(
            f"a cvxpy program for {rows:,} rows needs about {size_text(needed)} of memory, and "
            f"`memory` allows {size_text(gram.resources.memory)}. Use backend='smo' or 'newton', "
            "which never hold the whole Gram matrix, or raise `memory`"
        )
    for _, part in (term for block in form.blocks for term in summands(block.loss).terms):
        if type(part).expression is Loss.expression:
            return InputError(f"the loss {part!r} has no cvxpy form; losses.from_cvxpy gives one")
    for _, penalty in form.cost.curved if isinstance(form.cost, RadialCost) else ():
        if penalty.expression(cp.Variable(nonneg=True)) is None:
            return InputError(
                f"the penalty {penalty!r} has no cvxpy form; penalties.from_cvxpy gives one"
            )
    return None


def _loss_expression(block: Block, p: Any) -> Any:
    """The terms' losses without `form.loss.constant`, whose size would only blunt a solver."""
    terms = []
    for weight, part in summands(block.loss).terms:
        expression = as_written(part.expression(p, block.targets))
        if isinstance(part, CvxpyLoss):
            expression = split_constant(expression)[0]
        terms.append(expression if weight == 1 else weight * expression)
    return sum(terms[1:], terms[0])


def _by_block(form: Form, vector: Any) -> list[tuple[Block, Array, Any]]:
    """Each block, with its weights and its part of a cvxpy vector."""
    if len(form.blocks) == 1:
        return [(form.blocks[0], form.weights, vector)]
    return [(block, form.weights[span], vector[span]) for block, span in form.spans]


def _curved(cost: RadialCost, r: Any) -> Any:
    """The part of h(r) beyond its linear term, which is zero at r = 0."""
    terms = [
        w * (as_written(part.expression(r)) - float(part.value(np.zeros(1))[0]))
        for w, part in cost.curved
    ]
    return sum(terms[1:], terms[0]) if terms else 0


def primal(form: Form, gram: Gram) -> Compiled:
    matrix, to_coef = design(form, gram)
    cost, offsets = form.cost, form.offsets
    beta = cp.Variable(matrix.shape[1], name="beta" if isinstance(cost, RadialCost) else "a")
    p = cp.Variable(len(form.rows), name="p")
    free = [cp.Variable(name=name.replace(" ", "_")) for name in offsets.names]
    link = p == sum(
        (c * column for c, column in zip(free, offsets.columns, strict=True)), matrix @ beta
    )
    constraints = [link]
    constraints += [
        c >= least for c, least in zip(free, offsets.least, strict=True) if least > -math.inf
    ]
    terms = [price * c for c, price in zip(free, offsets.prices, strict=True) if price]
    for block, weights, own in reversed(_by_block(form, p)):
        if block.is_constraint:
            constraints += _loss_expression(block, own).args
        else:
            terms.insert(0, weights @ _loss_expression(block, own))
    if isinstance(cost, CoefficientCost):
        terms += [
            w * e for w, e in ((cost.l1, cp.norm1(beta)), (cost.l2, cp.sum_squares(beta))) if w
        ]
    elif cost.ridge is not None:
        terms.append(cost.ridge * cp.sum_squares(beta))
    else:
        r = cp.Variable(name="r", nonneg=True)
        constraints += [cp.norm(beta) <= r, *([r <= cost.radius] if cost.radius < math.inf else [])]
        terms.append(cost.linear * r + _curved(cost, r))

    def read(scale: float) -> Candidate:
        values = np.array([c.value for c in free], dtype=float)
        return Candidate(to_coef(beta.value), values, np.ravel(link.dual_value) / scale)

    return Compiled(cp.Minimize(sum(terms[1:], terms[0])), constraints, read)


def dual(form: Form, gram: Gram) -> Compiled:
    matrix, to_coef = design(form, gram)
    v = cp.Variable(len(form.rows), name="v")
    u = cp.multiply(form.weights, v)
    pull = cp.Variable(matrix.shape[1], name="g")
    link = pull == matrix.T @ u
    balances = [
        column @ u == price
        for column, price in zip(form.offsets.columns, form.offsets.prices, strict=True)
    ]
    conjugates, limits = zip(*itertools.starmap(_loss_conjugate, _by_block(form, v)), strict=True)
    loss_term, loss_limits = sum(conjugates[1:], conjugates[0]), itertools.chain(*limits)
    penalty_term, penalty_limits = _penalty_conjugate(form.cost, pull)

    def read(scale: float) -> Candidate:
        offsets = np.array([float(each.dual_value) for each in balances]) / scale
        return Candidate(
            to_coef(-np.ravel(link.dual_value) / scale), offsets, form.weights * v.value
        )

    constraints = [link, *balances, *loss_limits, *penalty_limits]
    return Compiled(cp.Maximize(-loss_term - penalty_term), constraints, read)


def _support_function(size: int, epigraph: Callable[[Any, Any], list[Any]]) -> Any:
    """(s, -t) -> t f*(s / t), from the constraints that make up the epigraph of f."""
    point = cp.Variable(2 * size)
    return cp.suppfunc(point, epigraph(point[:size], point[size:]))


def _loss_conjugate(block: Block, weights: Array, v: Any) -> tuple[Any, list[Any]]:
    """sum_t w_t phi(v_t), and the constraints of its domain."""
    (weight, part), *others = summands(block.loss).terms
    known = (
        None
        if others
        else part.conjugate_expression(-v if weight == 1 else -v / weight, block.targets)
    )
    if known is None:
        support = _support_function(v.size, lambda p, t: [_loss_expression(block, p) <= t])
        count = v.size  # so that the cone program's variables are near 1, like v
        direction = cp.hstack([-cp.multiply(count * weights, v), -count * weights])
        return support(direction) / count, []
    least, greatest = (np.broadcast_to(s, v.size) for s in part.conjugate_domain(block.targets))
    limits = []
    for bound, sign in ((-weight * greatest, -1), (-weight * least, 1)):
        finite = np.isfinite(bound)
        if finite.any():
            chosen = v if finite.all() else v[np.flatnonzero(finite)]
            limits.append(chosen <= bound[finite] if sign > 0 else chosen >= bound[finite])
    return (weight * weights) @ known, limits


def _penalty_conjugate(cost: RadialCost | CoefficientCost, pull: Any) -> tuple[Any, list[Any]]:
    """h*, as a function of L'u, and the constraints of its domain."""
    if isinstance(cost, CoefficientCost):
        if cost.l2 == 0:
            return 0, [cp.abs(pull) <= cost.l1]
        return cp.sum_squares(cp.pos(cp.abs(pull) - cost.l1)) / (4 * cost.l2), []
    if cost.ridge is not None:
        return cp.sum_squares(pull) / (4 * cost.ridge), []
    if not cost.curved and cost.radius == math.inf:
        return 0, [cp.norm(pull) <= cost.linear]
    # A linear term shifts the conjugate of the rest.
    excess = cp.Variable(name="z", nonneg=True)
    limits = [cp.norm(pull) <= cost.linear + excess]
    if not cost.curved:
        return cost.radius * excess, limits
    (weight, part), *others = cost.curved
    known = None if others or cost.radius < math.inf else part.conjugate_expression(excess / weight)
    if known is not None:
        if part.conjugate_limit() < math.inf:
            limits.append(excess <= weight * part.conjugate_limit())
        return weight * (known + float(part.value(np.zeros(1))[0])), limits

    def epigraph(point: Any, height: Any) -> list[Any]:
        r = cp.Variable(nonneg=True)
        ball = [r <= cost.radius] if cost.radius < math.inf else []
        return [point[0] == r, _curved(cost, r) / weight <= height[0], *ball]

    return weight * _support_function(1, epigraph)(cp.hstack([excess / weight, -1.0])), limits


FORMS = {"primal": primal, "dual": dual}
