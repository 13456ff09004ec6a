"""A solution as a record in a model file.

Nothing that prediction uses is stored twice, so what `verify` certifies is what predicts.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, cast

from kernelopt.base.arrays import Array, frozen
from kernelopt.base.parts import require_part
from kernelopt.base.validation import integer, number
from kernelopt.fitted import FittedFunction, Values
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.learned import Learned
from kernelopt.losses import Loss
from kernelopt.model import make_model
from kernelopt.modelling.problem import Problem
from kernelopt.numerics.norms import norm
from kernelopt.penalties import Penalty
from kernelopt.result import Result, model_of
from kernelopt.storage import functions, probes, registry
from kernelopt.storage.accounts import pick, read_account, read_numbers, write_account
from kernelopt.storage.constraints import Mark, checked_mark, mark_of
from kernelopt.storage.expansions import (
    checked_vector,
    on_all_rows,
    read_expansion,
    write_expansion,
)
from kernelopt.storage.fingerprint import fingerprint
from kernelopt.storage.values import Decoder, Encoder

_SETTINGS = ("kernel", "loss", "penalty", "lam", "C", "fit_intercept", "classes", "offset_names")


def _needs_data(name: str) -> property:
    def refuse(_: object) -> NoReturn:
        raise functions.NoData(
            f"A loaded solution has no training data, which problem.{name} needs. To check it, "
            "call solution.verify(X, y); for more, build the Problem again."
        )

    return property(refuse)


@dataclass(frozen=True, eq=False)
class SavedProblem:
    """What a model file keeps of a `Problem`: all but its data, of which it has a fingerprint."""

    kernel: Kernel
    loss: Loss
    penalty: Penalty
    lam: float
    C: float
    fit_intercept: bool
    classes: Array | None
    offset_names: tuple[str, ...]
    covariate_count: int = field(repr=False)
    fingerprint: dict[str, str | None] = field(repr=False)
    #: The user's code in the loss, the penalty and the constraints that `load` was not given.
    absent: dict[str, str] = field(repr=False)
    #: What recognises the user's code in the first two, if the file had it.
    _term_probes: tuple[probes.Probe | None, ...] = field(default=(), repr=False)
    constraints: Callable[..., Any] | None = None
    _constraint_mark: Mark | None = field(default=None, repr=False)
    #: That of the training data, if there are constraints.
    _row_count: int = field(default=0, repr=False)

    X, y, sample_weight, covariates = map(_needs_data, ("X", "y", "sample_weight", "covariates"))
    replace, describe = map(_needs_data, ("replace", "describe"))
    _inputs = _source = _form = _given = X


def saved_problem(problem: Problem | SavedProblem, known: dict[int, Any]) -> SavedProblem:
    if isinstance(problem, SavedProblem):
        return problem
    return SavedProblem(
        **pick(problem, _SETTINGS),
        covariate_count=0 if problem.covariates is None else problem.covariates.shape[1],
        fingerprint=fingerprint(problem, known),
        absent={},
        constraints=problem.constraints,
        _constraint_mark=constraint_mark(problem),
        _row_count=problem.X.shape[0],
    )


def constraint_mark(problem: Problem) -> Mark | None:
    if problem.constraints is None:
        return None
    return mark_of({} if problem._stated is None else problem._stated[1])


def row_count(solution: Result) -> int:
    """Of the training data. Constraints may add others to `coef`."""
    problem: Any = solution.problem
    if problem.constraints is None:
        return len(solution.coef)
    return problem._row_count if isinstance(problem, SavedProblem) else problem.X.shape[0]


def to_record(solution: Result, encode: Encoder, known: dict[int, Any]) -> dict[str, Any]:
    if solution._model is None:
        return functions.to_record(solution, encode)
    problem, model = saved_problem(solution.problem, known), model_of(solution)
    record = encode.each(
        pick(problem, (*_SETTINGS, "covariate_count"))
        | pick(solution, ("intercept", "offsets"))
        | pick(model, ("threshold", "self_similarity"))
        | {"support_rows": model.expansion.rows}
    )
    record |= write_expansion(model.expansion, solution.coef, encode)
    record |= write_account(solution, encode) | {"fingerprint": problem.fingerprint}
    terms = (
        problem._term_probes
        if isinstance(solution.problem, SavedProblem)
        else probes.take(solution)
    )
    if any(terms):
        record["term_probes"] = [None if each is None else encode.each(each) for each in terms]
    if model.covariate_columns:
        record["covariate_columns"] = encode(model.covariate_columns)
    if model.kernel_weights is not None:
        record["kernel_weights"] = encode(model.kernel_weights)
    if problem.constraints is not None:
        stated = {"constraints": problem.constraints, "constraint_mark": problem._constraint_mark}
        record |= encode.each(stated | {"row_count": problem._row_count})
    if (values := solution._values) is not None:
        record["multipliers"] = encode.each(values.multipliers)
        record["norm"] = encode(values.functions["f"]._known_norm)
    return record


def from_record(record: dict[str, Any], decode: Decoder, kind: type[Result]) -> Result:
    read = functions.from_record if "functions" in record else _of_a_problem
    solution = read(record, decode, kind)
    repr(solution)  # raises if an entry of the account or the certificate has the wrong type
    return solution


def _of_a_problem(record: dict[str, Any], decode: Decoder, kind: type[Result]) -> Result:
    decode.require_code([record["kernel"], record["fitted_kernel"]])
    problem, account = _problem(record, decode), read_account(record, decode)
    offsets, size = checked_vector(decode(record["offsets"]), "offsets"), len(account["dual"])
    if not problem.covariate_count <= len(offsets) == len(set(problem.offset_names)):
        raise ValueError("`offsets` must have a value for each of `offset_names`")
    expansion = read_expansion(record, decode(record["support_rows"]), size, decode)
    intercept, own = number("intercept", record["intercept"]), decode(record["self_similarity"])
    model = make_model(
        expansion, problem.loss, problem.classes, intercept, offsets, problem.covariate_count,
        number("threshold", record["threshold"]), None if own is None else float(own),
    )  # fmt: skip
    if "covariate_columns" in record:
        model = replace(
            model, covariate_columns=tuple(map(str, decode(record["covariate_columns"])))
        )
    if isinstance(problem.kernel, Learned):
        model = replace(model, kernel_weights=_kernel_weights(record, decode, problem.kernel))
    variables, values = dict(zip(problem.offset_names, offsets.tolist(), strict=True)), None
    if "multipliers" in record:
        function = FittedFunction(expansion, intercept, float(decode(record["norm"])))
        values = Values({"f": function}, variables, read_numbers(record["multipliers"], decode))
    return kind(
        frozen(on_all_rows(expansion, size)), intercept, offsets, support=expansion.support,
        problem=cast(Problem, problem), _model=model, _values=values, **account,
    )  # fmt: skip


def _kernel_weights(record: dict[str, Any], decode: Decoder, kernel: Learned) -> Array:
    weights = checked_vector(decode(record["kernel_weights"]), "kernel_weights")
    if (
        len(weights) != len(kernel.kernels)
        or (weights < 0).any()
        or abs(norm(weights, kernel.p) - 1) > 1e-9
    ):
        raise ValueError("`kernel_weights` must be one for each kernel, with unit p-norm")
    return weights


def _problem(record: dict[str, Any], decode: Decoder) -> SavedProblem:
    settings = {name: decode(record[name]) for name in _SETTINGS}
    for name, kind in (("kernel", Kernel), ("loss", Loss), ("penalty", Penalty)):
        require_part(name, settings[name], kind, f"a {name}")
    terms = record.get("term_probes", ())
    term_probes = tuple(None if each is None else decode.each(each) for each in terms)
    if term_probes:
        probes.recognise(settings["loss"], settings["penalty"], term_probes)
    number("lam", settings["lam"], above=0)
    settings["C"] = float(settings["C"])
    shape = None if settings["classes"] is None else settings["classes"].shape
    if shape != ((2,) if settings["loss"].task == "classification" else None):
        raise ValueError("`classes` must be two labels for a classification loss, or else null")
    settings["offset_names"] = tuple(settings["offset_names"])
    if record.keys() & {"constraints", "constraint_mark", "multipliers"}:
        constraints = decode(record["constraints"])
        if not callable(constraints) or registry.family(type(constraints)):
            raise ValueError("`constraints` must name a function")
        settings["constraints"] = constraints
        settings["_constraint_mark"] = checked_mark(*decode(record["constraint_mark"]))
        settings["_row_count"] = integer("row_count", record["row_count"], at_least=1)
    return SavedProblem(
        **settings,
        covariate_count=integer("covariate_count", record["covariate_count"], at_least=0),
        fingerprint={
            n: record["fingerprint"][n] for n in ("X", "y", "sample_weight", "covariates")
        },
        absent=decode.absent([record["loss"], record["penalty"], record.get("constraints")]),
        _term_probes=term_probes,
    )
