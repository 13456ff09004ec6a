"""The solution of a `Minimize` as a record in a model file.

Its problem is made of data, so the file has only an outline of it. `certify` takes the rest from
the problem that the user builds again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import numpy as np

from kernelopt.base.arrays import Index, Rows, frozen, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.validation import integer, number
from kernelopt.fitted import FittedFunction, Values
from kernelopt.kernels.rows import is_objects, joined
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.points import first_equal
from kernelopt.modelling.problem import Problem
from kernelopt.result import Result, values_in
from kernelopt.runtime.memory import require_memory
from kernelopt.storage.accounts import pick, read_account, read_numbers, write_account
from kernelopt.storage.expansions import (
    checked_vector,
    on_all_rows,
    read_expansion,
    write_expansion,
)
from kernelopt.storage.values import Decoder, Encoder


class NoData(InputError, AttributeError):
    """A loaded solution is asked for what only its training data could tell."""


@dataclass(frozen=True, eq=False)
class SavedMinimize:
    """What a model file keeps of a `Minimize`.

    Attributes:
        kernels: That of each function, by its name.
        losses: Those of its risks. Like the penalties, they are only there to be read.
        sizes: How many entries of a solution's `coef` each function has.
    """

    kernels: dict[str, Any]
    losses: tuple[Any, ...]
    penalties: tuple[Any, ...]
    sizes: dict[str, int] = field(repr=False)

    def _refuse(self) -> NoReturn:
        raise NoData(
            "A loaded solution has neither the data nor the expressions of its problem. Build the "
            "Minimize again; certify(problem, solution) then checks the solution against it."
        )

    objective = functions = variables = constraints = describe = property(_refuse)


def outline(problem: Any) -> SavedMinimize:
    if not isinstance(problem, Minimize):
        return problem
    placed, objective = problem._layout.functions, problem.objective
    return SavedMinimize(
        {name: each.function.kernel for name, each in placed.items()},
        _distinct([risk.loss for risk in objective._risks]),
        _distinct([term.penalty for term in objective._penalties]),
        {name: each.span.stop - each.span.start for name, each in placed.items()},
    )


def _distinct(parts: list[Any]) -> tuple[Any, ...]:
    return tuple({id(part): part for part in parts}.values())


def to_record(solution: Result, encode: Encoder) -> dict[str, Any]:
    problem, values = outline(solution.problem), values_in(solution)
    fitted = {name: values.functions[name] for name in problem.sizes}
    pools, places = _pooled([each._expansion.rows for each in fitted.values()])
    coefs = np.split(solution.coef, np.cumsum([*problem.sizes.values()])[:-1])
    functions = {}
    for (name, each), coef, (pool, at) in zip(fitted.items(), coefs, places, strict=True):
        own = {"kernel": problem.kernels[name], "size": len(coef), "pool": pool, "places": at}
        own |= {"intercept": each.intercept, "norm": each._known_norm}
        functions[name] = encode.each(own) | write_expansion(each._expansion, coef, encode)
    return {
        "functions": functions,
        "pools": encode(pools),
        "variables": encode.each(values.variables),
        "multipliers": encode.each(values.multipliers),
        **encode.each(pick(problem, ("losses", "penalties"))),
        **encode.each(pick(solution, ("intercept", "offsets"))),
        **write_account(solution, encode),
    }


def _pooled(supports: Sequence[Rows]) -> tuple[list[Rows], list[tuple[int, Index | None]]]:
    """The distinct rows of each kind; and for each support, its pool and its places, if not all."""
    groups: dict[Any, list[int]] = {}
    for index, rows in enumerate(supports):
        comparable = rows.shape[0] and (is_objects(rows) or (rows.ndim, rows.dtype) == (2, float))
        kind = (is_sparse(rows), rows.shape[1:]) if comparable else index
        groups.setdefault(kind, []).append(index)
    pools: list[Rows] = []
    places: dict[int, tuple[int, Index | None]] = {}
    for members in groups.values():
        pool, picks = supports[members[0]], [None]
        if len(members) > 1:
            rows = joined([supports[index] for index in members], axis=0)
            kept, inverse = np.unique(first_equal(rows), return_inverse=True)
            ends = np.cumsum([supports[index].shape[0] for index in members])
            pool, picks = rows[kept], np.split(inverse.astype(np.int64), ends[:-1])  # type: ignore[assignment]
        places |= {index: (len(pools), at) for index, at in zip(members, picks, strict=True)}
        pools.append(pool)
    return pools, [places[index] for index in range(len(supports))]


def from_record(record: dict[str, Any], decode: Decoder, kind: type[Result]) -> Result:
    entries = record["functions"]
    decode.require_code([[each["kernel"], each["fitted_kernel"]] for each in entries.values()])
    account, pools = read_account(record, decode), decode(record["pools"])
    sizes = {name: integer("size", each["size"], at_least=1) for name, each in entries.items()}
    if not sizes or sum(sizes.values()) != len(account["dual"]):
        raise ValueError("the functions' sizes must add up to that of `dual`")
    rows = _supports(entries, pools, decode)
    functions = {n: _function(entry, rows[n], sizes[n], decode) for n, entry in entries.items()}
    variables, multipliers = (read_numbers(record[n], decode) for n in ("variables", "multipliers"))
    names = [*functions, *variables, *multipliers]
    if len(set(names)) < len(names):
        raise ValueError("two of its functions, variables and constraints have the same name")
    intercept = number("intercept", record["intercept"])
    offsets = checked_vector(decode(record["offsets"]), "offsets")
    # They are stored twice, and `certify` judges those that have names.
    free = np.hstack([*(f.intercept for f in functions.values()), *variables.values()])
    if sorted(filter(None, free)) != sorted(filter(None, [intercept, *offsets])):
        raise ValueError("`intercept` and `offsets` must be its intercepts and variables")
    coef = np.hstack([on_all_rows(functions[n]._expansion, sizes[n]) for n in sizes])
    kernels = {name: decode(each["kernel"]) for name, each in entries.items()}
    losses, penalties = (tuple(decode(record[name])) for name in ("losses", "penalties"))
    problem = cast(Problem, SavedMinimize(kernels, losses, penalties, sizes))
    return kind(
        frozen(coef), intercept, offsets, support=frozen(np.flatnonzero(coef)), problem=problem,
        _model=None, _values=Values(functions, variables, multipliers), **account,
    )  # fmt: skip


def _supports(entries: dict[str, Any], pools: list[Rows], decode: Decoder) -> dict[str, Rows]:
    """Each function's rows. A place is a few bytes, but becomes a copy of a whole row."""
    supports, total = {}, 0
    for name, entry in entries.items():
        rows, places = pools[integer("pool", entry["pool"], at_least=0)], decode(entry["places"])
        if places is not None:
            if places.ndim != 1 or places.dtype.kind != "i":
                raise ValueError("`places` must have an index for each support row")
            if is_sparse(rows):
                total += 16 * int(np.diff(rows.indptr)[places].sum())
            else:
                total += len(places) * rows[:1].nbytes
            require_memory("This model's support rows", total, "Open it on a larger machine.")
        supports[name] = rows if places is None else rows[places]
    return supports


def _function(entry: dict[str, Any], rows: Rows, size: int, decode: Decoder) -> FittedFunction:
    expansion, norm = read_expansion(entry, rows, size, decode), float(decode(entry["norm"]))
    return FittedFunction(expansion, number("intercept", entry["intercept"]), norm)
