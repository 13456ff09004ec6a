"""A solution as a point of a problem that may be another: to start from, or to judge again."""

import contextlib

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed
from kernelopt.fitted import FittedFunction
from kernelopt.form import Candidate
from kernelopt.kernels.base import traits
from kernelopt.kernels.derivatives import Differentiated, tagged
from kernelopt.kernels.rows import is_objects
from kernelopt.model import Expansion
from kernelopt.modelling.layout import Layout, Placed
from kernelopt.modelling.points import locate
from kernelopt.result import Result, term_dual, values_in
from kernelopt.storage.fingerprint import digest


class Mismatch(InputError):
    """The model does not belong to this data."""


def foreign(reason: str) -> Mismatch:
    return Mismatch(
        f"The solution does not belong to this problem, or its file has been altered: {reason}."
    )


def functions_for(solution: Result, layout: Layout) -> dict[str, FittedFunction]:
    """Its functions by name. A lone one stands for the problem's, whatever they are called."""
    functions = values_in(solution).functions
    if len(functions) == len(layout.functions) == 1:
        return dict(zip(layout.functions, functions.values(), strict=True))
    return functions


def carried_over(solution: Result, layout: Layout, *, exactly: bool) -> Candidate:
    """Things are matched by name, and inputs by value.

    With `exactly`, it raises unless the point has the solution's own numbers, and all of them.
    Otherwise whatever has no match is left at 0. Kernels are not compared.
    """
    form, functions = layout.form, functions_for(solution, layout)
    variables, shared = values_in(solution).variables, functions.keys() & layout.functions.keys()
    if not shared or (exactly and functions.keys() != layout.functions.keys()):
        raise Mismatch(
            f"The solution has the functions {listed([*functions])}, but the problem has "
            f"{listed([*layout.functions])}. They are matched by name; give them the same ones."
        )
    coef, offsets = np.zeros(form.size), np.zeros(form.offsets.count + 1)

    def place(name: str, places: Index, given: Array | float | None) -> None:
        numbers = np.ravel(() if given is None else given)
        if len(numbers) == len(places):
            offsets[places] = numbers
        elif exactly:
            raise foreign(f"it has {len(numbers)} values for {name}, not {len(places)}")
        if exactly and numbers[places < 0].any():
            raise foreign(f"it has a value for {name}, where the problem has none")

    for name, placed in layout.functions.items():
        if (fitted := functions.get(name)) is not None:
            coef[placed.span] = _coefficients(name, fitted._expansion, placed, exactly)
            intercept = fitted.intercept - form.origin
            place(f"the intercept of {name}", np.array([placed.intercept]), intercept)
    for name, (_, places) in layout.variables.items():
        place(name, places, variables.get(name))
    for name in variables.keys() - layout.variables.keys():
        place(name, np.full(np.size(variables[name]), -1), variables[name])
    if not exactly:  # a row that no term uses must have no coefficient
        coef[np.bincount(form.used_rows, minlength=form.size) == 0] = 0
    prices = values_in(solution).multipliers
    multipliers = [np.sum(prices.get(cap.name, 0.0)) / cap.unit for cap in form.caps]
    return Candidate(coef, offsets[:-1], _dual(solution, layout), np.array(multipliers))


def _coefficients(name: str, expansion: Expansion, placed: Placed, exactly: bool) -> Array:
    size = placed.span.stop - placed.span.start
    if len(expansion.coef) == 0:
        return np.zeros(size)
    places = _places(expansion, placed)
    if exactly and places is None:
        raise foreign(
            f"the support rows of {name} are not all among the problem's inputs. Build the problem "
            "from the same data"
        )
    return np.zeros(size) if places is None else np.bincount(places, expansion.coef, size)


def _places(expansion: Expansion, placed: Placed) -> Index | None:
    """Where its support rows are among the function's rows."""
    rows, among, support = expansion.rows, placed.source.rows, expansion.support
    if traits(expansion.kernel).pairwise:
        return support if rows.shape[1:] == among.shape[:1] else None
    has, wants = (isinstance(k, Differentiated) for k in (expansion.kernel, placed.source.kernel))
    if has != wants and len(rows.shape) == len(among.shape) == 2:
        rows, among = (tagged(rows), among) if wants else (rows, tagged(among))
    if rows.shape[1:] != among.shape[1:] or is_objects(rows) != is_objects(among):
        return None
    with contextlib.suppress(InputError):  # inputs that no file can hold have no digest
        if support.max() < among.shape[0] and digest(among[support]) == digest(rows):
            return support
    if (places := locate(rows, among)) is not None or not is_objects(rows):
        return places
    with contextlib.suppress(InputError):  # `locate` tells graphs apart by their identity
        return locate(_digests(rows), _digests(among))
    return None


def _digests(rows: Rows) -> Array:
    return np.array([digest(rows[i : i + 1]) for i in range(len(rows))], object)


def _dual(solution: Result, layout: Layout) -> Array:
    """Any dual point gives a true bound, so this need only be likely."""
    form, given = layout.form, solution._term_dual
    if not form.is_general and len(solution.dual) == form.size:
        return term_dual(solution, form)
    dual, losses = np.zeros(len(form.weights) + 1), form.limit_span.start
    if given is None and losses != len(solution.dual) <= form.size:  # one a row, weighted or not
        given = form.map.apply(np.pad(solution.dual, (0, form.size - len(solution.dual))))[:losses]
    given = solution.dual if given is None else given
    # The losses' terms come first, then the constraints that have names, and then the others.
    last = max([losses - 1, *(terms.max(initial=-1) for _, terms in layout.constraints.values())])
    unnamed = len(form.weights) - 1 - last
    if len(given) >= losses + unnamed:
        dual[:losses], dual[last + 1 : -1] = given[:losses], given[len(given) - unnamed :]
    multipliers = values_in(solution).multipliers
    for name, (_, terms) in layout.constraints.items():
        if np.size(own := multipliers.get(name, ())) == len(terms):
            dual[terms] = own
    return dual[:-1]
