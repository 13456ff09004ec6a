"""The primal and the dual as cvxpy programs, compiled from the parts and their conjugates."""

import itertools
import math
import re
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
from kernelopt.form.caps import Cap
from kernelopt.gram import Gram
from kernelopt.gram.joint import grams_of
from kernelopt.losses.base import Loss
from kernelopt.losses.custom import CvxpyLoss
from kernelopt.losses.joint import JointLoss, call
from kernelopt.numerics.expressions import as_written, split_constant
from kernelopt.numerics.norms import dual_exponent
from kernelopt.penalties.bound import CoefficientCost, RadialCost
from kernelopt.penalties.separate import terms_of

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
    entries = sum(b.joint.cones if b.is_joint else len(b) for b in form.blocks) * _ENTRIES_PER_TERM
    for part, own in zip(form.by_function(), grams_of(gram), strict=True):
        width, height = len(part.used_rows), len(form.rows)
        if own.features is not None and has_narrow_features(part, own):
            width = own.features.shape[1]
        if not form.is_selection:
            height = max(int(np.count_nonzero(np.diff(part.matrix.indptr))), len(part.used_rows))
        entries += height * width
    return int(entries)


def objection(form: Form, gram: Gram) -> Exception | None:
    rows, needed = len(form.used_rows), _BYTES_PER_ENTRY * size(form, gram)
    if needed > gram.resources.memory:
        return TooLargeError(
            f"a cvxpy program for {rows:,} rows needs about {size_text(needed)} of memory, and "
            f"`memory` allows {size_text(gram.resources.memory)}. Use backend='smo' or 'newton', "
            "which never hold the whole Gram matrix, or raise `memory`"
        )
    for _, part in (term for block in form.blocks for term in summands(block.loss).terms):
        if type(part).expression is JointLoss.expression:
            return InputError(f"the loss {part!r} has no cvxpy form; give it an `expression`")
        if type(part).expression is Loss.expression:
            return InputError(f"the loss {part!r} has no cvxpy form; losses.from_cvxpy gives one")
    for _, penalty in (each for term in terms_of(form.cost) for each in term.cost.curved):
        if penalty.expression(cp.Variable(nonneg=True)) is None:
            return InputError(
                f"the penalty {penalty!r} has no cvxpy form; penalties.from_cvxpy gives one"
            )
    return None


def _loss_expression(block: Block, p: Any) -> Any:
    """The terms' losses without `form.loss.constant`, whose size would only blunt a solver."""
    if block.is_joint:  # each term has an equal share
        bound, weights = block.joint, block.joint.sample_weight
        total = call(block.loss.expression, weights, bound.shaped(p), bound.y)
        if not (isinstance(total, cp.Expression) and total.size == 1 and total.is_convex()):
            raise InputError(
                f"The `expression` of {block.loss!r} must be one number that cvxpy finds convex, "
                f"got {total!r:.80}. Correct it or remove it."
            )
        share = np.full(len(block), len(weights) / len(block) / weights.sum())
        return cp.sum(total) * share - bound.constant
    terms = []
    for weight, part in summands(block.loss).terms:
        expression = as_written(part.expression(p, block.targets))
        if isinstance(part, CvxpyLoss):
            expression = split_constant(expression)[0]
        terms.append(expression if weight == 1 else weight * expression)
    return sum(terms[1:], terms[0])


def _by_block(form: Form, vector: Any, cap: Cap | None = None) -> list[tuple[Block, Array, Any]]:
    """Each block of the cap, or that has none, with its weights and its part of a cvxpy vector."""

    def cap_of(span: slice) -> Cap | None:
        return next((c for c in form.caps if c.span.start <= span.start < c.span.stop), None)

    return [
        (block, form.weights[span], vector[span] if len(form.blocks) > 1 else vector)
        for block, span in form.spans
        if cap_of(span) is cap
    ]


def _bound(form: Form, cap: Cap) -> float:
    """For its terms' losses as `_loss_expression` gives them."""
    return float(cap.bound) - float(np.sum((form.weights * form.loss.constant)[cap.span]))


def _curved(cost: RadialCost, r: Any) -> Any:
    """The part of h(r) beyond its linear term, which is zero at r = 0."""
    terms = [
        w * (as_written(part.expression(r)) - float(part.value(np.zeros(1))[0]))
        for w, part in cost.curved
    ]
    return sum(terms[1:], terms[0]) if terms else 0


def _designs(form: Form, gram: Gram) -> list[tuple[str, Any, Callable[[Array], Array]]]:
    """For each function: the ending of its variables' names, and its `design`."""
    endings = [f"_{_identifier(name)}" for name in form.functions]
    parts = zip(
        endings if len(endings) > 1 else [""], form.by_function(), grams_of(gram), strict=True
    )
    return [(ending, *design(part, own)) for ending, part, own in parts]


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _limits(form: Form, p: Any) -> list[Any]:
    """A constraint for each that the user wrote."""
    if not form.limits:
        return []
    block, first = form.blocks[-1], form.limit_span.start
    ends = [0, *(1 + np.flatnonzero(np.diff(form.limits.owners))).tolist(), len(block)]
    return [
        block.loss.expression(p[first + start : first + stop], block.targets[start:stop]).args[0]
        for start, stop in itertools.pairwise(ends)
    ]


def _penalty(cost: Any, beta: Any, ending: str) -> tuple[list[Any], list[Any]]:
    """One function's terms and constraints."""
    if isinstance(cost, CoefficientCost):
        weighted = (cost.l1, cp.norm1(beta)), (cost.l2, cp.sum_squares(beta))
        return [weight * term for weight, term in weighted if weight], []
    if cost.ridge is not None:
        return [cost.ridge * cp.sum_squares(beta)], []
    r = cp.Variable(name=f"r{ending}", nonneg=True)
    ball = [r <= cost.radius] if cost.radius < math.inf else []
    terms = [cost.linear * r] if cost.linear or not cost.curved else []
    return [*terms, *([_curved(cost, r)] if cost.curved else [])], [cp.norm(beta) <= r, *ball]


def _penalties(form: Form, betas: list[Any], endings: list[str]) -> list[tuple[Any, list[Any]]]:
    """A group's penalty is that of a number n, which bounds its norm."""
    if not (groups := getattr(form.cost, "groups", ())):
        return list(map(_penalty, (part.cost for part in form.by_function()), betas, endings))
    each = zip(form.costs, betas, endings, strict=True)
    found = [
        _penalty(cost, beta, ending) for (cost, _), beta, ending in each if not cost.is_nothing
    ]
    for k, group in enumerate(groups, 1):
        n, norms = cp.Variable(1, name=f"n_{k}"), [cp.norm(betas[m]) for m in group.members]
        terms, limits = _penalty(group.cost, n, f"_group_{k}")
        found.append(
            (terms, [cp.norm(cp.multiply(group.scales, cp.hstack(norms)), group.q) <= n, *limits])
        )
    return found


def primal(form: Form, gram: Gram) -> Compiled:
    designs, offsets = _designs(form, gram), form.offsets
    letter = "beta" if form.cost.radial else "a"
    betas = [cp.Variable(matrix.shape[1], name=letter + ending) for ending, matrix, _ in designs]
    p = cp.Variable(len(form.rows), name="p")
    taken = {"p", "r", *(beta.name() for beta in betas), *(f"r{each[0]}" for each in designs)}
    names = [_identifier(name) for name in offsets.names]
    free = [
        cp.Variable(name=f"{name}_{j}" if name in taken or names.count(name) > 1 else name)
        for j, name in enumerate(names)
    ]
    parts = [matrix @ beta for (_, matrix, _), beta in zip(designs, betas, strict=True)]
    parts += [c * column for c, column in zip(free, offsets.columns, strict=True)]
    link = p == sum([*parts[1:], *([form.shift] if form.shift.any() else [])], parts[0])
    constraints = [link]
    constraints += [
        c >= least for c, least in zip(free, offsets.least, strict=True) if least > -math.inf
    ]
    terms = [
        c if price == 1 else price * c
        for c, price in zip(free, offsets.prices, strict=True)
        if price
    ]
    for block, weights, own in reversed(_by_block(form, p)):
        if not block.is_constraint:
            terms.insert(0, weights @ _loss_expression(block, own))
        elif not form.limits:
            constraints += _loss_expression(block, own).args
    constraints += _limits(form, p)
    caps: list[Any] = [
        sum(w @ _loss_expression(block, own) for block, w, own in _by_block(form, p, cap))
        <= _bound(form, cap)
        for cap in form.caps
    ]
    constraints += caps
    for penalty, limits in _penalties(form, betas, [ending for ending, *_ in designs]):
        terms, constraints = terms + penalty, constraints + limits

    def read(scale: float) -> Candidate:
        values = np.array([c.value for c in free], dtype=float)
        coef = np.hstack([each[2](beta.value) for each, beta in zip(designs, betas, strict=True)])
        multipliers = np.array([np.sum(each.dual_value) for each in caps])
        return Candidate(coef, values, np.ravel(link.dual_value) / scale, multipliers / scale)

    return Compiled(cp.Minimize(sum(terms[1:], terms[0])), constraints, read)


def dual(form: Form, gram: Gram) -> Compiled:
    designs = _designs(form, gram)
    v = cp.Variable(len(form.rows), name="v")
    u = cp.multiply(form.weights, v)
    pulls = [cp.Variable(matrix.shape[1], name=f"g{ending}") for ending, matrix, _ in designs]
    links = [pull == matrix.T @ u for pull, (_, matrix, _) in zip(pulls, designs, strict=True)]
    balances = [
        column @ u == price
        for column, price in zip(form.offsets.columns, form.offsets.prices, strict=True)
    ]
    conjugates = list(itertools.starmap(_loss_conjugate, _by_block(form, v)))
    conjugates += [(form.shift @ u, [])] if form.shift.any() else []
    prices = [cp.Variable(name=f"mu_{k}", nonneg=True) for k in range(1, 1 + len(form.caps))]
    for cap, mu in zip(form.caps, prices, strict=True):
        conjugates += [(_by_support(*each, mu), []) for each in _by_block(form, v, cap)]
        conjugates.append((_bound(form, cap) * mu, []))
    conjugates += _penalty_conjugates(form, pulls, [ending for ending, *_ in designs])
    terms, limits = zip(*conjugates, strict=True)

    def read(scale: float) -> Candidate:
        offsets = np.array([float(each.dual_value) for each in balances]) / scale
        each, multipliers = zip(designs, links, strict=True), np.array([mu.value for mu in prices])
        coef = [to_coef(-np.ravel(link.dual_value) / scale) for (*_, to_coef), link in each]
        return Candidate(np.hstack(coef), offsets, form.weights * v.value, multipliers)

    constraints = [*links, *balances, *itertools.chain(*limits)]
    return Compiled(cp.Maximize(-sum(terms[1:-1], terms[0]) - terms[-1]), constraints, read)


def _support_function(size: int, epigraph: Callable[[Any, Any], list[Any]]) -> Any:
    """(s, -t) -> t f*(s / t), from the constraints that make up the epigraph of f."""
    point = cp.Variable(2 * size)
    return cp.suppfunc(point, epigraph(point[:size], point[size:]))


def _by_support(block: Block, weights: Array, v: Any, mu: Any) -> Any:
    """sum_t mu w_t phi(v_t / mu), which is convex in v and mu together."""
    support = _support_function(v.size, lambda p, t: [_loss_expression(block, p) <= t])
    count = v.size  # so that the cone program's variables are near 1, like v
    return support(cp.hstack([-cp.multiply(count * weights, v), -count * weights * mu])) / count


def _loss_conjugate(block: Block, weights: Array, v: Any) -> tuple[Any, list[Any]]:
    """sum_t w_t phi(v_t), and the constraints of its domain."""
    (weight, part), *others = summands(block.loss).terms
    known = (
        None
        if others
        else part.conjugate_expression(-v if weight == 1 else -v / weight, block.targets)
    )
    if known is None:
        return _by_support(block, weights, v, 1.0), []
    least, greatest = (np.broadcast_to(s, v.size) for s in part.conjugate_domain(block.targets))
    limits = []
    for bound, sign in ((-weight * greatest, -1), (-weight * least, 1)):
        finite = np.isfinite(bound)
        if finite.any():
            chosen = v if finite.all() else v[_as_index(np.flatnonzero(finite))]
            limits.append(chosen <= bound[finite] if sign > 0 else chosen >= bound[finite])
    return (weight * weights) @ known, limits


def _as_index(places: Array) -> Array | slice:
    """A run prints as a slice."""
    is_run = places[-1] - places[0] + 1 == len(places)
    return slice(int(places[0]), int(places[-1]) + 1) if is_run else places


def _penalty_conjugates(
    form: Form, pulls: list[Any], endings: list[str]
) -> list[tuple[Any, list[Any]]]:
    """With groups, each term takes a share s of its functions' z, and pays for its dual norm."""
    if not getattr(form.cost, "groups", ()):
        costs = (part.cost for part in form.by_function())
        return list(map(_penalty_conjugate, costs, pulls, endings))
    found, taken = [], [0] * len(pulls)
    for k, term in enumerate(terms_of(form.cost), 1):
        n, shares = cp.Variable(1, name=f"n_{k}"), cp.Variable(len(term.members), name=f"s_{k}")
        for place, m in enumerate(term.members):
            taken[m] += shares[place]
        conjugate, limits = _penalty_conjugate(term.cost, n, f"_{k}")
        norm = cp.norm(shares / term.scales, dual_exponent(term.q))
        found.append((conjugate, [shares >= 0, norm <= n, *limits]))
    found[-1][1].extend(cp.norm(pull) <= z for pull, z in zip(pulls, taken, strict=True))
    return found


def _penalty_conjugate(cost: Any, pull: Any, ending: str) -> tuple[Any, list[Any]]:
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
    excess = cp.Variable(name=f"z{ending}", nonneg=True)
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
