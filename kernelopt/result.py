"""The values in a solution, for the layers that write, read and verify them."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from kernelopt.base.arrays import Array, Index
from kernelopt.certificate import Certificate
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
    _model: Model


def model_of(result: Result) -> Model:
    """Its fitted function: all that prediction needs."""
    return result._model


def with_expansion(result: R, **changes: Any) -> R:
    """A copy with these fields of its model's expansion changed."""
    model = result._model
    return replace(result, _model=replace(model, expansion=replace(model.expansion, **changes)))
