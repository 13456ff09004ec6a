"""A solution as a record in a model file.

Nothing that prediction uses is stored twice, so what `verify` certifies is what predicts.
"""

from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_floats, as_matrix, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_builtin, require_part
from kernelopt.base.validation import integer, number
from kernelopt.certificate.report import KKT, Certificate
from kernelopt.kernels.base import Kernel, checked_block, traits
from kernelopt.losses import Loss
from kernelopt.model import Expansion, make_model
from kernelopt.modelling.problem import Problem
from kernelopt.penalties import Penalty
from kernelopt.result import Result, Status, Step, model_of
from kernelopt.storage import probes
from kernelopt.storage.fingerprint import fingerprint
from kernelopt.storage.values import Decoder, Encoder, Unavailable

_SETTINGS = ("kernel", "loss", "penalty", "lam", "C", "fit_intercept", "classes", "offset_names")
_ACCOUNT = ("message", "backend", "time")
_CERTIFICATE = (
    "primal_objective", "dual_objective", "gap", "relative_gap", "certified", "tol", "rounding",
    "psd", "assumptions", "distance_bound", "row_gaps",
)  # fmt: skip
#: These have a key of their own, since release 0.1.0 refuses any others in "certificate".
_BOUNDS = ("lower_bound", "upper_bound")
_KKT = ("stationarity", "primal_feasibility", "dual_feasibility", "complementarity")
#: A user's kernel is recognised on loading by its values on this many support rows.
_PROBE_ROWS = 4


class _NoData(InputError, AttributeError):
    pass


def _needs_data(name: str) -> property:
    def refuse(_: object) -> NoReturn:
        raise _NoData(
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
    #: The user's code in the loss and the penalty that `load` was not given.
    absent: dict[str, str] = field(repr=False)
    #: What recognises the user's code in them, if the file had it.
    term_probes: tuple[probes.Probe | None, ...] = field(default=(), repr=False)

    X, y, sample_weight, covariates = map(_needs_data, ("X", "y", "sample_weight", "covariates"))
    replace, describe = map(_needs_data, ("replace", "describe"))
    _inputs = _source = _form = _given = X


def saved_problem(problem: Problem | SavedProblem, known: dict[int, Any]) -> SavedProblem:
    if isinstance(problem, SavedProblem):
        return problem
    return SavedProblem(
        **_pick(problem, _SETTINGS),
        covariate_count=0 if problem.covariates is None else problem.covariates.shape[1],
        fingerprint=fingerprint(problem, known),
        absent={},
    )


def _pick(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def to_record(solution: Result, encode: Encoder, known: dict[int, Any]) -> dict[str, Any]:
    problem, model = saved_problem(solution.problem, known), model_of(solution)
    expansion, certificate = model.expansion, solution.certificate
    record = encode.each(
        _pick(problem, (*_SETTINGS, "covariate_count"))
        | _pick(solution, ("intercept", "offsets", "dual", *_ACCOUNT))
        | {
            "fitted_kernel": expansion.kernel,
            "support": expansion.support.astype(np.int64),
            "coef": solution.coef[expansion.support],
            "support_rows": expansion.rows,
            "columns": expansion.columns,
            "threshold": model.threshold,
            "self_similarity": model.self_similarity,
            "status": solution.status.value,
            "history": np.array(solution.history, dtype=float).reshape(-1, len(Step._fields)),
        }
    )
    if np.count_nonzero(solution.coef) != np.count_nonzero(solution.coef[expansion.support]):
        raise InputError("coef is not zero outside `support`, so this solution cannot be saved.")
    record["fingerprint"] = problem.fingerprint
    record["certificate"] = encode.each(_pick(certificate, _CERTIFICATE))
    record["term_dual"] = encode(solution._term_dual)
    record["bounds"] = encode.each(_pick(certificate, _BOUNDS))
    record["kkt"] = encode.each(_pick(certificate.kkt, _KKT))
    if Decoder(encode.parts, encode.arrays.__getitem__, {}).users(record["fitted_kernel"]):
        record["probe"] = encode(_probe(expansion))
    terms = (
        problem.term_probes if isinstance(solution.problem, SavedProblem) else probes.take(solution)
    )
    if any(terms):
        record["term_probes"] = [None if each is None else encode.each(each) for each in terms]
    return record


def _probe(expansion: Expansion) -> Array:
    if expansion.rows.shape[0] == 0:
        return np.zeros((0, 0))
    rows = expansion.kernel.encode(expansion.rows[:_PROBE_ROWS])
    return checked_block(expansion.kernel, rows, rows)


def from_record(record: dict[str, Any], decode: Decoder, kind: type[Result]) -> Result:
    decode.require_code([record["kernel"], record["fitted_kernel"]])
    problem = _problem(record, decode)
    dual, offsets, values = (
        checked_vector(decode(record[n]), n) for n in ("dual", "offsets", "coef")
    )
    support, kernel = decode(record["support"]), decode(record["fitted_kernel"])
    require_part("fitted_kernel", kernel, Kernel, "a kernel")
    edges = np.concatenate([[-1], support, [len(dual)]])
    if support.dtype.kind != "i" or support.shape != values.shape or (np.diff(edges) <= 0).any():
        raise ValueError("`support` must rise, within the rows, with an entry for each of `coef`")
    if not problem.covariate_count <= len(offsets) == len(problem.offset_names):
        raise ValueError("`offsets` must have a value for each of `offset_names`")
    support, coef = frozen(support.astype(np.intp)), np.zeros(len(dual))
    coef[support] = values
    columns = decode(record["columns"])
    rows = checked_support_rows(decode(record["support_rows"]), kernel, len(support), len(dual))
    expansion = Expansion(kernel, rows, support, values, columns and tuple(map(str, columns)))
    if "probe" in record:
        _recognise(expansion, decode(record["probe"]), decode.users(record["fitted_kernel"]))
    else:  # it raises unless the kernel's arrays fit together, which compiled code will trust
        _probe(expansion)
    intercept, own = number("intercept", record["intercept"]), decode(record["self_similarity"])
    model = make_model(
        expansion, problem.loss, problem.classes, intercept, offsets, problem.covariate_count,
        number("threshold", record["threshold"]), None if own is None else float(own),
    )  # fmt: skip
    history, kkt = decode(record["history"]).tolist(), KKT(**decode.each(record["kkt"]))
    bounds = {name: float(decode(node)) for name, node in record.get("bounds", {}).items()}
    terms = decode(record.get("term_dual"))
    proof: dict[str, Any] = decode.each(record["certificate"]) | bounds
    solution = kind(
        frozen(coef), intercept, offsets, dual, support, Status(record["status"]),
        certificate=Certificate(kkt=kkt, **proof),
        history=tuple(Step(time, high, low, bool(proved)) for time, high, low, proved in history),
        problem=cast(Problem, problem), _model=model, **{name: record[name] for name in _ACCOUNT},
        _term_dual=None if terms is None else checked_vector(terms, "term_dual"),
    )  # fmt: skip
    repr(solution)  # raises if an entry of the account or the certificate has the wrong type
    return solution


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
    return SavedProblem(
        **settings,
        covariate_count=integer("covariate_count", record["covariate_count"], at_least=0),
        fingerprint={
            n: record["fingerprint"][n] for n in ("X", "y", "sample_weight", "covariates")
        },
        absent=decode.absent([record["loss"], record["penalty"]]),
        term_probes=term_probes,
    )


def checked_vector(value: Any, name: str) -> Array:
    vector = as_floats(value, name)
    if vector.ndim != 1:
        raise ValueError(f"`{name}` must be a vector")
    return frozen(vector)


def checked_support_rows(rows: Rows, kernel: Kernel, count: int, size: int) -> Rows:
    pairwise = traits(kernel).pairwise
    if rows.shape[0] != (0 if pairwise else count) or (pairwise and rows.shape[1] != size):
        raise ValueError("`support_rows` must have a row for each entry of `support`")
    if is_builtin(kernel) and rows.shape[0] and kernel.prepare(rows).shape != rows.shape:
        raise ValueError(f"`support_rows` are not inputs of {kernel!r}")
    return as_matrix(rows, "support_rows") if rows.ndim == 2 and rows.dtype.kind == "f" else rows


def _recognise(expansion: Expansion, expected: Array, names: dict[str, str]) -> None:
    try:
        found = _probe(expansion)
    except Exception as error:
        raise Unavailable(f"The kernel fails with the {list(names)} passed: {error!r}") from error
    if not np.allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=0)):
        raise Unavailable(
            f"With the {list(names)} passed to load, the kernel's values differ from the saved "
            f"model's, by up to {np.abs(found - expected).max():.2g}. Pass what it was fitted with."
        )
