"""What a solution says of each function, variable and constraint of its problem."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, column_names, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed
from kernelopt.certificate import Verdict
from kernelopt.model import Expansion, expansion_of, judged_source
from kernelopt.modelling.affine import Affine, Condition, Constraint
from kernelopt.modelling.layout import Layout
from kernelopt.modelling.objectives import Losses, NormBound, Objective
from kernelopt.modelling.unknowns import Evaluation, checked_column, checked_order
from kernelopt.penalties.separate import terms_of
from kernelopt.runtime.resources import Resources, single_threaded_blas


class Unknown(InputError, KeyError):
    """A solution has no such thing."""

    __str__ = Exception.__str__


@dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """b + f, as it was found. Call it on inputs for its values.

    Attributes:
        intercept: b.
    """

    _expansion: Expansion
    intercept: float
    _known_norm: float | None = None

    def __call__(self, X: Any, *, n_jobs: int | None = None) -> Array:
        """b + f(x) for each input."""
        return self._at(self._expansion.prepare(X), 0, 0, n_jobs)

    def derivative(
        self, X: Any, column: int | str, order: int = 1, *, n_jobs: int | None = None
    ) -> Array:
        """The first or second partial derivative in one column, at each input."""
        rows, names = self._expansion.prepare(X), self._expansion.columns or column_names(X)
        column = checked_column(column, rows, column_names(X) or names)
        if names and column_names(X):  # `prepare` has put the columns in the training order
            column = names.index(column_names(X)[column])  # type: ignore[index]
        return self._at(rows, column, checked_order(order), n_jobs)

    def norm(self) -> float:
        """|f|, without b."""
        return self._norm

    @cached_property
    def _norm(self) -> float:
        if self._known_norm is not None or len(self._expansion.coef) == 0:
            return self._known_norm or 0.0
        with Resources() as resources, single_threaded_blas():
            gram, columns = self._expansion.gram(resources)
            square = gram.quadratic_form(np.bincount(columns, self._expansion.coef, gram.size))
        return math.sqrt(max(square, 0))

    def _at(self, rows: Rows, column: int, order: int, n_jobs: int | None = None) -> Array:
        with Resources(n_jobs=n_jobs) as resources, single_threaded_blas():
            if order:
                return self._expansion.derivative(rows, column, order, resources)
            return self._expansion(rows, resources) + self.intercept

    def __repr__(self) -> str:
        return (
            f"FittedFunction({self._expansion.kernel!r}, {len(self._expansion.coef):,} terms, "
            f"intercept={self.intercept:.6g})"
        )


@dataclass(frozen=True, eq=False)
class Values:
    """Each under its name.

    Attributes:
        names: That of each `Function`, `Variable` and constraint object. A file holds none.
    """

    functions: dict[str, FittedFunction]
    variables: dict[str, Array | float] = field(default_factory=dict)
    multipliers: dict[str, Array | float] = field(default_factory=dict)
    names: dict[Any, str] = field(default_factory=dict)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Affine) and key not in key._terms:
            return key._value(self._entries)
        if isinstance(key, Losses | Objective):
            return key._value(self._entries, lambda function: self[function].norm())
        everything = self.functions | self.variables | self.multipliers
        name = self._name(key)
        if name not in everything:
            raise Unknown(
                f"This solution has no {key!r:.80}. Index it by an object of its problem, or by "
                f"name, as a loaded solution must be: {listed([*map(repr, everything)])}."
            )
        return everything[name]

    def _name(self, key: Any) -> str | None:
        if isinstance(key, str):
            return key
        if isinstance(key, Affine | Condition) or hasattr(key, "fit_intercept"):
            return self.names.get(key) if self.names else getattr(key, "name", None)
        return None

    def _entries(self, leaf: Any) -> Array:
        if isinstance(leaf, Evaluation):
            fitted = self[leaf.function]
            return fitted._at(fitted._expansion.prepare(leaf.rows), leaf.column, leaf.order)
        return self[leaf]


def values_of(layout: Layout, verdict: Verdict) -> Values:
    form, primal = layout.form, verdict.primal
    offsets, u = np.append(primal.offsets, 0.0), np.append(form.weights * verdict.dual.v, 0.0)
    if form.origin:
        offsets[0] = form.published(primal.offsets)[0]
    norms = np.atleast_1d(primal.norms)
    values = Values({})
    for (name, placed), norm in zip(layout.functions.items(), norms, strict=True):
        expansion = expansion_of(
            judged_source(placed.source, verdict), primal.coef[placed.span], placed.columns
        )
        intercept = float(offsets[placed.intercept])
        values.functions[name] = FittedFunction(expansion, intercept, float(norm))
        values.names[placed.function] = name
    for name, (variable, places) in layout.variables.items():
        values.variables[name], values.names[variable] = _shaped(offsets[places], variable), name
    pulls = _ball_multipliers(layout, verdict)
    mus = form.multipliers(verdict.dual.multipliers)
    prices = {cap.name: cap.unit * mu for cap, mu in zip(form.caps, mus, strict=True)}
    for name, (constraint, terms) in layout.constraints.items():
        values.names.setdefault(constraint, name)
        if isinstance(constraint, Constraint):
            values.multipliers[name] = _shaped(u[terms], constraint.expression)
        elif isinstance(constraint, NormBound):
            key = constraint.function, constraint.radius
            values.multipliers[name] = pulls.pop(key, 0.0) / constraint.slope
        else:
            values.multipliers[name] = float(prices[name])
    return values


def _shaped(entries: Array, like: Affine) -> Array | float:
    return frozen(entries) if like.shape else float(entries[0])


def _ball_multipliers(layout: Layout, verdict: Verdict) -> dict[tuple[Any, float], float]:
    """At an optimum z = h'(r) plus the multiplier of the smallest ball."""
    cost, functions = layout.form.cost, [placed.function for placed in layout.functions.values()]
    terms = terms_of(cost)
    if all(term.cost.radius == math.inf for term in terms):
        return {}
    with np.errstate(all="ignore"):
        squares = cost.divide(verdict.dual.square, verdict.primal.norms).value  # type: ignore[union-attr]
    own = (functions[term.members[0]] for term in terms if len(term.members) == 1)
    each = zip([*own, *layout.groups], terms, np.broadcast_to(squares, len(terms)), strict=True)
    return {
        (subject, radius): max(math.sqrt(max(z2, 0)) - term.cost.slope(radius), 0.0)
        for subject, term, z2 in each
        if (radius := term.cost.radius) < math.inf and z2 < math.inf
    }
