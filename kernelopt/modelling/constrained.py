"""A `Problem` with constraints, as the one-function case of `Minimize`."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name, summands
from kernelopt.form import Form
from kernelopt.gram import GramSource
from kernelopt.modelling.affine import Affine, Condition, as_affine, leaves_of
from kernelopt.modelling.layout import Layout, Statement, lay_out
from kernelopt.modelling.minimize import affine_parts, named_constraints
from kernelopt.modelling.points import shared
from kernelopt.modelling.terms import Terms
from kernelopt.modelling.unknowns import Evaluation, Function, Variable
from kernelopt.penalties import Penalty, RadialPenalty

#: `g(f, X, y)` returns constraints on the function f, given the training rows.
Constraints = Callable[[Function, Any, Any], Any]


def require_function(constraints: Any) -> None:
    if not callable(constraints) or isinstance(constraints, Function):
        raise InputError(
            f"constraints must be a function g(f, X, y) that returns them, got {constraints!r}. "
            "For example: lambda f, X, y: [f.derivative(X, 0) >= 0]."
        )


def stated(constraints: Constraints, f: Function, X: Any, y: Any) -> dict[str, Condition]:
    """What the user's function returns, once that is seen to be about f alone."""
    require_function(constraints)
    pandas = sys.modules.get("pandas")
    if pandas and f._columns and isinstance(X, np.ndarray) and X.shape[1:] == (len(f._columns),):
        X = pandas.DataFrame(X, columns=f._columns, copy=True)
    try:
        given = constraints(f, X, y)
        given = list(given) if isinstance(given, Iterator) else given
    except Exception as error:
        error.add_note(
            f"The constraints function {function_name(constraints)} was called as g(f, X, y) with "
            f"{X.shape[0]:,} rows: those with weight, in this fold or pair of classes. Whatever "
            "it needs for each row must come from that X and y."
        )
        raise
    if given is None:
        raise InputError(
            f"The constraints function {function_name(constraints)} returned None. Return a list "
            "of constraints, which may be empty."
        )
    named = named_constraints(given)
    for each in (*leaves_of(affine_parts(named)), *named.values()):
        if isinstance(each, Variable) or getattr(each, "function", f) is not f:
            raise InputError(
                "A Problem's constraints may name only the function that they are given. "
                "For variables or more functions, use Minimize."
            )
    return named


def on_source(layout: Layout, source: GramSource) -> Layout:
    """With this source in place of its own if the two are equal, so that its work is done once."""
    if shared(layout.source, [source]) is not source:
        return layout
    functions = {name: placed._replace(source=source) for name, placed in layout.functions.items()}
    return replace(layout, source=source, functions=functions)


def with_constraints(
    form: Form, penalty: Penalty, lam: float, training: Evaluation, named: dict[str, Condition]
) -> Layout:
    """A problem's form, which must not be centred, with these constraints added."""
    if not isinstance(penalty, RadialPenalty):
        raise InputError(
            f"Constraints need a penalty on the norm, but {penalty!r} is on the coefficients. "
            "Use penalties.SquaredNorm() or penalties.Norm()."
        )
    if any(block.on_diagonal for block in form.blocks):
        raise InputError(
            "An enclosing ball takes no constraints. Use losses.OneClass(nu), which is the same "
            "model where k(x, x) is constant."
        )
    f, offsets = training.function, form.offsets
    predictions: Affine = training.expression()._take(form.rows)
    prices, names, least = as_affine(0.0), {f: "f"}, {}
    for j in range(offsets.has_intercept, offsets.count):
        variable = Variable()
        predictions += offsets.columns[j] * variable
        prices += offsets.prices[j] * variable
        names[variable], least[variable] = offsets.names[j], offsets.least[j]  # type: ignore[index]
    total = summands(penalty)
    terms = [
        Terms(block, predictions._take(np.arange(span.start, span.stop)), form.counts[span])
        for block, span in form.spans
    ]
    penalties: dict[Any, Any] = {f: [(lam * weight, part) for weight, part in total.terms]}
    prices += lam * as_affine(total.constant)
    statement = Statement(terms, form.total, penalties, prices, named, names, {})
    return lay_out(replace(statement, assumptions=form.assumptions, whole=training, least=least))
