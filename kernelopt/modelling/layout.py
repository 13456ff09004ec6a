"""From risks, penalties and constraints on several functions to the standard form, and back.

By the representer theorem each function is a combination of its kernel at the inputs, and the
derivatives, that the problem names. Those are the form's rows, one function's after another's.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import sparse
from kernelopt.base.parts import is_plain
from kernelopt.form import Form
from kernelopt.form.blocks import Block
from kernelopt.form.dependence import CANCELLED, independent
from kernelopt.form.limits import Between, Limits
from kernelopt.form.maps import SparseMap
from kernelopt.form.offsets import Offset, Offsets
from kernelopt.gram import GramSource
from kernelopt.gram.joint import JointSource
from kernelopt.losses import HardMargin
from kernelopt.modelling.affine import Affine, Condition, Constraint, are_small_wholes, leaves_of
from kernelopt.modelling.ignored import Table, thinned
from kernelopt.modelling.norms import Norms
from kernelopt.modelling.objectives import NormBound
from kernelopt.modelling.points import Points, gather, shared
from kernelopt.modelling.ranges import require_squarable
from kernelopt.modelling.terms import Terms, with_caps
from kernelopt.modelling.unknowns import Evaluation, Function, Variable, require_few
from kernelopt.penalties import NormBall, RadialPenalty
from kernelopt.penalties.algebra import Sum
from kernelopt.penalties.bound import RadialCost
from kernelopt.penalties.separate import Group, SeparateCosts

ROUNDED = "the expressions' coefficients and weights are as float64 rounds them"
_HELD = f"a free number that cancels to a share of {CANCELLED:g} cancels exactly, and is held at 0"


@dataclass(frozen=True)
class Statement:
    """A problem whose parts have been checked and named, and whose weights are floats.

    Attributes:
        penalties: For each function, and each norm of several, weights and penalties.
        prices: An expression in variables alone, which is added to the objective.
        hidden: Constraints that stand for something else, by what messages call them.
        whole: An evaluation whose inputs are to be its function's first rows, as they are.
        least: The lowest values of some scalar variables, which can bind only at a tie.
    """

    terms: Sequence[Terms]
    total: Fraction
    penalties: Mapping[Function | Norms, Sequence[tuple[float, RadialPenalty]]]
    prices: Affine
    constraints: Mapping[str, Condition]
    names: Mapping[Any, str]
    hidden: Mapping[str, Constraint]
    assumptions: tuple[str, ...] = ()
    whole: Evaluation | None = None
    least: Mapping[Variable, float] | None = None


class Placed(NamedTuple):
    """Where a function is in the form: its rows, and its intercept's offset or -1."""

    function: Function
    source: GramSource
    span: slice
    intercept: int
    columns: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Layout:
    """A form, and where a problem's named things are in it. An index of -1 stands for a zero.

    Attributes:
        variables: Each with the offsets of its entries.
        constraints: Each with the terms of its entries; a bound on a norm or a risk has none.
        groups: What each of the cost's groups stands for.
    """

    form: Form
    source: GramSource
    functions: dict[str, Placed]
    variables: dict[str, tuple[Variable, Index]]
    constraints: dict[str, tuple[Condition, Index]]
    groups: tuple[Norms, ...] = ()


def lay_out(statement: Statement) -> Layout:
    terms, limits = _without_margins(statement)
    terms, caps, rounded = with_caps(terms, statement.total, statement.constraints)
    expressions = [each.predictions for each in terms]
    expressions += [limit.expression for limit in limits.values()]
    leaves = leaves_of([*expressions, statement.prices])
    points = _points(leaves, statement)
    ends = [0, *itertools.accumulate(each.source.rows.shape[0] for each in points.values())]
    spans = dict(zip(points, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
    variables = [leaf for leaf in leaves if isinstance(leaf, Variable)]
    require_few(sum(each.size for each in variables) + sum(f.fit_intercept for f in points))

    columns: dict[Any, Index] = {}
    for function, own in points.items():
        columns |= {leaf: spans[function].start + rows for leaf, rows in own.places.items()}
    width = ends[-1]
    for variable in variables:
        columns[variable], width = width + np.arange(variable.size), width + variable.size
    matrix, exact = _stacked(expressions, columns, width)
    loss_terms = sum(len(each.counts) for each in terms)
    block, found, needed = _limits(limits, matrix[loss_terms:])
    matrix = matrix[np.r_[np.arange(loss_terms), loss_terms + needed]]
    require_squarable(matrix, "the expressions' coefficients")
    by_column = matrix.tocsc()
    for function, span in spans.items():
        if by_column.indptr[span.start] == by_column.indptr[span.stop]:
            raise unused(function)

    counts = [each.counts for each in terms]
    typical = np.concatenate(counts).mean() if terms else float(statement.total) / len(needed)
    counts.append(np.full(len(needed), 2.0 ** math.floor(math.log2(typical))))
    weights = np.concatenate(counts) / float(statement.total)
    blocks = (*(each.block for each in terms), *([block] if block else []))
    is_coupled = any(each.is_joint for each in blocks)
    held = thinned if is_coupled else lambda offset: offset
    free = {k: held(x) for k, x in _variable_offsets(statement, variables, matrix, columns).items()}
    cleared = dict(free)  # they decide which numbers are held at 0; one that is not stays as it is
    for function in (function for function in points if function.fit_intercept):
        span, name = spans[function], statement.names[function]
        column, kept_column, whole = _intercept(
            by_column[:, span.start : span.start + points[function].values]
        )
        label = "intercept" if len(points) == 1 else f"{name} intercept"
        free[function, 0] = cleared[function, 0] = held(Offset(label, column))
        if kept_column is not column:
            cleared[function, 0] = held(Offset(label, kept_column))
        exact &= whole
    table = Table.of(list(cleared.values()), blocks) if is_coupled else None
    kept, runaway, cancels = table.span() if table else independent(list(cleared.values()), weights)
    if len(kept) < len(free) or is_coupled:
        cancels &= all(free[key] is cleared[key] for key in free)
    kept = sorted(kept, key=lambda j: isinstance(list(free)[j][0], Variable))
    place = {list(free)[j]: index for index, j in enumerate(kept)}
    chosen = [free[key] for key in place]

    groups = tuple(each for each in statement.penalties if isinstance(each, Norms))
    rounded |= not exact or any(each._rounded for each in (*expressions, statement.prices))
    rounded |= any(getattr(each, "rounded", False) for each in statement.constraints.values())
    assumed = [*statement.assumptions, *[ROUNDED] * rounded, *[_HELD] * (not cancels)]
    form = Form(
        blocks,
        SparseMap(matrix[:, : ends[-1]]), weights, np.concatenate(counts), statement.total,
        table.coupled(kept, chosen, blocks) if table else Offsets(chosen, weights),
        _cost(statement, spans, groups),
        assumptions=tuple(dict.fromkeys(assumed)),
        is_general=True, functions=tuple(statement.names[f] for f in points), limits=found,
        runaway=runaway, caps=caps,
    )  # fmt: skip
    sources = [own.source for own in points.values()]
    return Layout(
        form,
        sources[0] if len(sources) == 1 else JointSource(sources),
        {
            statement.names[f]: Placed(f, own.source, spans[f], place.get((f, 0), -1), own.columns)
            for f, own in points.items()
        },
        {
            statement.names[v]: (v, np.array([place.get((v, j), -1) for j in range(v.size)]))
            for v in variables
        },
        _placed_constraints(statement, limits, needed, loss_terms),
        groups,
    )


def unused(function: Function) -> InputError:
    return InputError(
        f"No loss or constraint depends on {function!r}, so it would be 0. Use its values, as in "
        "loss(f(X), y).mean(), or leave it out."
    )


def _without_margins(statement: Statement) -> tuple[list[Terms], dict[str, Constraint]]:
    """The losses, and the affine constraints. A hard margin is one of those: y p >= 1."""
    terms, hidden = [], dict(statement.hidden)
    for number, each in enumerate(statement.terms):
        if is_plain(each.block.loss, HardMargin):
            p = each.predictions + (0.0 if each.block.shift is None else each.block.shift)
            hidden[f"the hard margin{f' in term {number}' if number else ''}"] = (
                each.block.targets * p >= 1
            )
        else:
            terms.append(each)
    own = {name: c for name, c in statement.constraints.items() if isinstance(c, Constraint)}
    return terms, own | hidden


def _points(leaves: list[Any], statement: Statement) -> dict[Function, Points]:
    evaluations: dict[Function, list[Evaluation]] = {
        f: [] for f in statement.penalties if isinstance(f, Function)
    }
    for leaf in leaves:
        if isinstance(leaf, Evaluation):
            evaluations[leaf.function].append(leaf)
    points: dict[Function, Points] = {}
    for function, own in evaluations.items():
        if not own:
            raise unused(function)
        found = gather(own, statement.whole)
        earlier = [each.source for each in points.values()]
        points[function] = found._replace(source=shared(found.source, earlier))
    return points


def _stacked(expressions: list[Affine], columns: dict[Any, Index], width: int) -> tuple[Any, bool]:
    """The expressions' coefficients as one matrix, and whether merging its columns was exact."""
    triples, start = [], 0
    for expression in expressions:
        for leaf in expression._leaves:
            part = expression._terms[leaf].tocoo()
            triples.append((part.data, start + part.row.astype(np.intp), columns[leaf][part.col]))
        start += expression.size
    data, rows, places = map(np.concatenate, zip(*triples, strict=True))
    matrix = sparse.csr_array((data, (rows, places)), (start, width))
    exact = matrix.nnz == len(data) or are_small_wholes(data)
    matrix.eliminate_zeros()
    return matrix, exact


def _limits(
    limits: dict[str, Constraint], matrix: Any
) -> tuple[Block | None, Limits | None, Index]:
    """Their block, and which entries it holds: all but those that are true whatever the model."""
    own = [limit.expression for limit in limits.values()]
    sizes = [each.size for each in own]
    lower = 0 - np.concatenate([[], *(each._constant for each in own)])
    equal = np.repeat([limit.is_equality for limit in limits.values()], sizes).astype(bool)
    needed = np.flatnonzero((np.diff(matrix.indptr) > 0) | (lower > 0) | (equal & (lower != 0)))
    if len(needed) == 0:
        return None, None, needed
    require_squarable(lower, "the constraints' constants")
    entries = np.concatenate([np.arange(each.size) if each.shape else [-1] for each in own])
    owners = np.repeat(np.arange(len(own)), sizes)
    block = Block.of(Between(), np.c_[lower, np.where(equal, lower, np.inf)][needed])
    return block, Limits(tuple(limits), owners[needed], entries[needed], equal[needed]), needed


def _variable_offsets(
    statement: Statement, variables: list[Variable], matrix: Any, columns: dict[Any, Index]
) -> dict[tuple[Any, int], Offset]:
    free: dict[tuple[Any, int], Offset] = {}
    for variable in variables:
        name, priced = statement.names[variable], statement.prices._terms.get(variable)
        prices = np.zeros(variable.size) if priced is None else priced.toarray()[0]
        least = (statement.least or {}).get(variable, -np.inf)
        for j, column in enumerate(matrix[:, columns[variable]].T.toarray()):
            entry = f"{name}[{j}]" if variable.shape else name
            require_squarable(column, f"the coefficients of {entry}")
            free[variable, j] = Offset(entry, column, prices[j], least)
    return free


def _intercept(values: Any) -> tuple[Array, Array, bool]:
    """Its column; that without the sums which have all but cancelled; and if those are exact."""
    column, (terms, places) = (
        np.zeros(values.shape[0]),
        np.unique(values.indices, return_inverse=True),
    )
    if len(terms) == 0:
        return column, column, True
    own = sparse.csc_array(
        (values.data, places, values.indptr), (len(terms), values.shape[1])
    ).tocsr()
    column[terms], exact = _row_sums(own)
    traces = terms[np.abs(column[terms]) <= CANCELLED * abs(own).sum(axis=1)]
    if not column[traces].any():
        return column, column, exact
    cleared = column.copy()
    cleared[traces] = 0
    return column, cleared, exact


def _row_sums(matrix: Any) -> tuple[Array, bool]:
    """An intercept's column, from the coefficients of its function's values; and if it is exact.

    A sum that is whole but for the rounding of its terms, as that of a mean, is taken as whole.
    """
    sums, lengths = matrix.sum(axis=1), np.diff(matrix.indptr)
    if lengths.max() <= 1 or are_small_wholes(matrix.data):
        return sums, True
    for row in np.flatnonzero(lengths > 8):
        sums[row] = math.fsum(matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]].tolist())
    near = np.abs(sums - np.rint(sums)) <= 4 * EPS * abs(matrix).sum(axis=1)
    return np.where(near & (lengths > 1), np.rint(sums), sums), False


def _cost(
    statement: Statement, spans: dict[Function, slice], groups: Sequence[Norms]
) -> RadialCost | SeparateCosts:
    """The objective's constant goes with the first function."""
    bounds = [each for each in statement.constraints.values() if isinstance(each, NormBound)]
    functions, costs = list(spans), list[RadialCost]()
    constant = float(statement.prices._constant[0])
    for subject in list[Function | Norms]([*functions, *groups]):
        balls = [(1.0, NormBall(each.radius)) for each in bounds if each.function == subject]
        terms = (*statement.penalties[subject], *balls)
        costs.append(RadialCost(Sum(terms, 0.0 if costs else constant), 1.0))
    if len(costs) == 1:
        return costs[0]
    coupled = [
        Group(
            cost, np.array([*map(functions.index, each.functions)]), np.array(each.scales), each.q
        )
        for cost, each in zip(costs[len(functions) :], groups, strict=True)
    ]
    return SeparateCosts(costs[: len(functions)], list(spans.values()), coupled)


def _placed_constraints(
    statement: Statement, limits: dict[str, Constraint], needed: Index, first: int
) -> dict[str, tuple[Condition, Index]]:
    ends = np.cumsum([0, *(limit.expression.size for limit in limits.values())])
    terms = np.full(ends[-1], -1)
    terms[needed] = first + np.arange(len(needed))
    places = {name: terms[ends[k] : ends[k + 1]] for k, name in enumerate(limits)}
    return {n: (each, places.get(n, terms[:0])) for n, each in statement.constraints.items()}
