"""A solution as a point of a problem that may be another: to start from, or to judge again."""

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed
from kernelopt.form import Candidate
from kernelopt.kernels.base import traits
from kernelopt.kernels.derivatives import Differentiated, tagged
from kernelopt.model import Expansion
from kernelopt.modelling.layout import Layout, Placed
from kernelopt.modelling.points import locate
from kernelopt.result import Result, values_in
from kernelopt.storage.fingerprint import digest
from kernelopt.storage.refitting import agree


def carried_over(solution: Result, layout: Layout, *, exactly: bool) -> Candidate:
    """Things are matched by name, and inputs by value.

    With `exactly`, it raises unless the point is the solution's own model. Otherwise whatever has
    no match is left at 0.
    """
    form, values = layout.form, values_in(solution)
    functions = values.functions
    if len(functions) == len(layout.functions) == 1:
        functions = dict(zip(layout.functions, functions.values(), strict=True))
    if not (
        functions.keys() == layout.functions.keys()
        if exactly
        else functions.keys() & layout.functions.keys()
    ):
        raise InputError(
            f"The solution has the functions {listed([*functions])}, but the problem has "
            f"{listed([*layout.functions])}. They are matched by name; give them the same ones."
        )
    coef, offsets = np.zeros(form.size), np.zeros(form.offsets.count + 1)

    def place(name: str, places: Index, numbers: Array | float | None) -> None:
        fits = numbers is not None and np.size(numbers) == len(places)
        if exactly and not (fits and not np.atleast_1d(numbers)[places < 0].any()):  # type: ignore[arg-type]
            raise InputError(
                f"The solution does not belong to this problem: it has no value for {name} of "
                "the right size, or one where the problem has none."
            )
        if fits:
            offsets[places] = numbers

    for name, placed in layout.functions.items():
        if (fitted := functions.get(name)) is not None:
            coef[placed.span] = _coefficients(name, fitted._expansion, placed, exactly)
            place(
                f"the intercept of {name}",
                np.array([placed.intercept]),
                fitted.intercept - form.origin,
            )
    for name, (_, places) in layout.variables.items():
        place(name, places, values.variables.get(name))
    return Candidate(coef, offsets[:-1], _dual(solution, layout))


def _coefficients(name: str, expansion: Expansion, placed: Placed, exactly: bool) -> Array:
    size = placed.span.stop - placed.span.start
    if len(expansion.coef) == 0:
        return np.zeros(size)
    places = _places(expansion, placed)
    if exactly and places is None:
        raise InputError(
            f"The solution does not belong to this problem: its function {name} rests on inputs "
            "that the problem does not have. Build the problem from the same data."
        )
    if exactly and not agree(*(_plain(k) for k in (expansion.kernel, placed.source.fitted))):
        raise InputError(
            f"The solution does not belong to this problem: its function {name} has the kernel "
            f"{expansion.kernel!r}, which is not what {placed.source.kernel!r} gives on this data."
        )
    return np.zeros(size) if places is None else np.bincount(places, expansion.coef, size)


def _plain(kernel: object) -> object:
    return kernel.kernel if isinstance(kernel, Differentiated) else kernel


def _places(expansion: Expansion, placed: Placed) -> Index | None:
    """Where its support rows are among the function's rows."""
    rows, among, support = expansion.rows, placed.source.rows, expansion.support
    if traits(expansion.kernel).pairwise:
        return support if rows.shape[1:] == among.shape[:1] else None
    has, wants = (isinstance(k, Differentiated) for k in (expansion.kernel, placed.source.kernel))
    if has != wants and len(rows.shape) == len(among.shape) == 2:
        rows, among = (tagged(rows), among) if wants else (rows, tagged(among))
    if rows.shape[1:] != among.shape[1:]:
        return None
    if support.max() < among.shape[0] and digest(among[support]) == digest(rows):
        return support
    return locate(rows, among)


def _dual(solution: Result, layout: Layout) -> Array:
    """Any dual point gives a true bound, so this need only be likely."""
    form, values = layout.form, values_in(solution)
    given = solution.dual if solution._term_dual is None else solution._term_dual
    dual, losses = np.zeros(len(form.weights) + 1), form.limit_span.start
    if len(given) == len(form.weights):
        dual[:-1] = given
    elif len(given) >= losses:
        dual[:losses] = given[:losses]
    for name, (_, terms) in layout.constraints.items():
        if np.size(multipliers := values.multipliers.get(name, ())) == len(terms):
            dual[terms] = multipliers
    return dual[:-1]
