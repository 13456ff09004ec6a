"""The values in a solution, for the layers that write, read and verify them."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.certificate import Certificate
from kernelopt.fitted import FittedFunction, Values
from kernelopt.form import Form
from kernelopt.model import Model
from kernelopt.modelling.problem import Problem

R = TypeVar("R", bound="Result")


class Status(StrEnum):
    """How a solve ended. It is "optimal" exactly when the certificate says so."""

    OPTIMAL = "optimal"
    STALLED = "stalled"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"


class Step(NamedTuple):
    """The objectives after `time` seconds: `proved` by a certificate, or a solver's estimates."""

    time: float
    primal_objective: float
    dual_objective: float
    proved: bool


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The fields of a `Solution`, which describes them and adds the methods."""

    coef: Array
    intercept: float
    offsets: Array
    dual: Array
    support: Index
    status: Status
    message: str
    backend: str
    certificate: Certificate
    time: float
    history: tuple[Step, ...]
    problem: Problem
    _model: Model | None
    #: u for each term, where a row has several, so that `dual` holds only their sum.
    _term_dual: Array | None = field(default=None, kw_only=True)
    #: What it says of each named thing, if its problem is a `Minimize` or has constraints.
    _values: Values | None = field(default=None, kw_only=True)


def term_dual(result: Result, form: Form) -> Array:
    """Its dual point for each term of this form."""
    kept = result._term_dual
    if kept is None or len(kept) != len(form.weights):
        return form.per_term(result.dual)
    return kept if np.array_equal(form.per_row(kept), result.dual) else form.per_term(result.dual)


def margin_edge(result: Result) -> float:
    """The value of y p at which a classifier's margin ends: 1, or rho for nu-SVC."""
    return float(result.offsets[0]) if "rho" in result.problem.offset_names else 1.0


def model_of(result: Result) -> Model:
    """Its fitted function: all that prediction needs."""
    if result._model is None:
        raise InputError(
            "The solution of a Minimize has no single prediction. Take a function from it, and "
            "call that: solution[f](X)."
        )
    return result._model


def kernel_weights_of(result: Result) -> Array | None:
    """Those of its `Learned` kernel, if it has one."""
    return None if result._model is None else result._model.kernel_weights


def values_in(result: Result) -> Values:
    """Its functions, variables and multipliers. A `Problem`'s one function is named f."""
    if result._values is not None:
        return result._values
    function = FittedFunction(model_of(result).expansion, result.intercept)
    offsets = zip(result.problem.offset_names, result.offsets.tolist(), strict=True)
    return Values({"f": function}, dict(offsets))


def with_expansion(result: R, **changes: Any) -> R:
    """A copy with these fields of its model's expansion changed."""
    model = model_of(result)
    return replace(result, _model=replace(model, expansion=replace(model.expansion, **changes)))
