"""Named parameters of a problem as one vector, in which an optimiser can take steps."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base import nested
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.validation import number
from kernelopt.kernels import Nystroem, RandomFourier
from kernelopt.modelling.problem import Problem, uses_lam

#: The two names of the penalty's weight.
WEIGHTS = ("C", "lam")
#: A parameter that has no bounds stays within this factor of its start.
_REACH = 1e5
#: Halvings in the search for the last value that a part accepts.
_HALVINGS = 12


@dataclass(frozen=True, eq=False)
class _Parameter:
    """A number, or an array of them, whose coordinates are 0 at its `start`.

    Attributes:
        unit: What a coordinate of 1 adds; or None, if it multiplies by e.
        low, high: The limits on its values.
    """

    name: str
    start: Any
    unit: float | None
    low: Array
    high: Array

    def value(self, x: Array) -> Any:
        """Of the same type and shape as `start`."""
        start = np.ravel(self.start).astype(float)
        moved = start * np.exp(x) if self.unit is None else start + self.unit * x
        values = np.clip(moved, self.low, self.high).reshape(np.shape(self.start))
        if isinstance(self.start, np.ndarray):
            return values
        return tuple(values.tolist()) if isinstance(self.start, tuple) else values.tolist()

    def coordinates(self, values: Array) -> Array:
        start = np.ravel(self.start).astype(float)
        return np.log(values / start) if self.unit is None else (values - start) / self.unit


class Coordinates:
    """The problem is at x = 0.

    Attributes:
        names: That of each coordinate's parameter.
        lower, upper: The limits on x: the user's bounds, within what the parts accept.
    """

    def __init__(self, problem: Problem, parameters: Any, bounds: Any) -> None:
        self._parts = {"kernel": problem.kernel, "loss": problem.loss}
        known = nested.flatten(self._parts) | {"C": problem.C, "lam": problem.lam}
        names = _checked_names(problem, parameters, known)
        bounds = {} if bounds is None else bounds
        if not isinstance(bounds, Mapping) or not bounds.keys() <= set(names):
            raise InputError(
                f"bounds must be a dict from some of {names} to (low, high), got {bounds!r}."
            )
        self._parameters = [_parameter(name, known[name], bounds.get(name)) for name in names]
        self.names = [each.name for each in self._parameters for _ in each.low]
        limits = [self._limits(each) for each in self._parameters]
        self.lower, self.upper = np.concatenate(limits, axis=1)

    def point(self, x: Array) -> dict[str, Any]:
        """Each parameter's value."""
        pieces = np.split(x, np.cumsum([len(each.low) for each in self._parameters])[:-1])
        return {
            each.name: each.value(own) for each, own in zip(self._parameters, pieces, strict=True)
        }

    def changes(self, x: Array) -> dict[str, Any]:
        """The arguments of `Problem.replace`."""
        return nested.updated(self._parts, self.point(x))

    def around(self, x: Array, index: int, step: float) -> tuple[Any, Any, float]:
        """The kernel or loss on either side of x along a coordinate, and the distance between."""
        ends = np.clip([x[index] - step, x[index] + step], self.lower[index], self.upper[index])
        owner, here = self.names[index].partition("__")[0], np.arange(len(x)) == index
        before, after = (self.changes(np.where(here, end, x))[owner] for end in ends)
        return before, after, float(ends[1] - ends[0])

    def at_limits(self, x: Array) -> list[str]:
        reached = (x <= self.lower) | (x >= self.upper)
        return list(dict.fromkeys(self.names[index] for index in np.flatnonzero(reached)))

    def _limits(self, parameter: _Parameter) -> Array:
        ends = np.sort([parameter.coordinates(end) for end in (parameter.low, parameter.high)], 0)
        limits = np.array([self._accepted(parameter, end) for end in ends])
        if (limits[0] == limits[1]).any():
            raise InputError(
                f"{parameter.name} cannot move from {parameter.start!r}, as its part accepts no "
                "value near that. Try the values that it does accept with tune."
            )
        return limits

    def _accepted(self, parameter: _Parameter, end: Array) -> Array:
        """How far towards `end` its part lets it go, as a quantile must stay below 1."""

        def accepts(share: float) -> bool:
            try:
                nested.updated(self._parts, {parameter.name: parameter.value(share * end)})
            except ValueError:
                return False
            return True

        if accepts(1.0):
            return end
        share = 0.0
        for step in 0.5 ** np.arange(1, 1 + _HALVINGS):
            share += step * accepts(share + step)
        return share * end


def _checked_names(problem: Problem, parameters: Any, known: dict[str, Any]) -> list[str]:
    given = [parameters] if isinstance(parameters, str) else parameters
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"parameters must be a list of names such as ['C', 'kernel__gamma'], got "
            f"{parameters!r}. Each starts from its value in the problem."
        )
    if set(WEIGHTS) <= set(names):
        raise InputError("parameters has both lam and C, which are one weight. Give one of them.")
    for name in names:
        if name in WEIGHTS and not uses_lam(problem.loss, problem.penalty):
            raise InputError(f"{problem.loss!r} does not depend on {name}. Leave it out.")
        if name not in known or not _is_real(known[name]):
            usable = [each for each, value in known.items() if _is_real(value)]
            raise InputError(f"{_objection(name, known)} It can vary {', '.join(usable)}.")
        _require_smooth_fit(name, known | {"kernel": problem.kernel})
    return list(dict.fromkeys(names))


def _kind(value: Any) -> str:
    """NumPy's letter for the type of a number, or of the numbers in an array."""
    if not isinstance(value, int | float | np.number | tuple | list | np.ndarray):
        return "O"
    try:
        return np.asarray(value).dtype.kind if np.size(value) else "O"
    except ValueError:  # it is ragged
        return "O"


def _is_real(value: Any) -> bool:
    return _kind(value) == "f" and bool(np.isfinite(value).all())


def _objection(name: str, known: dict[str, Any]) -> str:
    if name not in known:
        return (
            f"descend cannot vary {name!r}, which is no number in the kernel or the loss. A class "
            "of your own must be a dataclass for its fields to have names, and tune compares "
            "whole parts."
        )
    if _kind(known[name]) in "iu":
        return (
            f"{name} = {known[name]!r:.60} is whole, so descend has no gradient in it. Use tune; "
            "or, if your own class takes any real number there, give it a float."
        )
    return f"{name} = {known[name]!r:.60} is no real number, so descend cannot vary it. Use tune."


def _require_smooth_fit(name: str, known: dict[str, Any]) -> None:
    for holder, part in known.items():
        if not name.startswith(f"{holder}__"):
            continue
        if isinstance(part, Nystroem):
            raise InputError(
                f"Nystroem's landmarks jump as {name} changes, so it has no gradient. Descend with "
                "the exact kernel on fewer rows and approximate the result, or use "
                "kernels.RandomFourier, or tune."
            )
        if isinstance(part, RandomFourier) and name.endswith(("__alpha", "__nu")):
            raise InputError(
                f"RandomFourier's draws jump as {name} changes, so it has no gradient. Use tune "
                "for it; widths and length scales can descend."
            )


def _parameter(name: str, start: Any, bounds: Any) -> _Parameter:
    values = np.ravel(start).astype(float)
    if bounds is None:
        if not values.all():
            raise InputError(
                f"{name} starts at 0, and so cannot move by factors. Start it elsewhere, or pass "
                f"bounds={{{name!r}: (0, high)}}."
            )
        return _Parameter(name, start, None, *np.sort([values / _REACH, values * _REACH], axis=0))
    if not isinstance(bounds, tuple | list | np.ndarray) or np.shape(bounds) != (2,):
        raise InputError(f"bounds[{name!r}] must be two numbers, (low, high), got {bounds!r}.")
    low = number(f"The lower bound on {name}", bounds[0], above=0 if name in WEIGHTS else -math.inf)
    high = number(f"The upper bound on {name}", bounds[1], above=low)
    if values.min() < low or values.max() > high:
        raise InputError(
            f"{name} starts at {start!r:.60}, outside its bounds {bounds!r}. Widen them, or start "
            "within them."
        )
    unit = None if low > 0 or high < 0 else (high - low) / 10
    return _Parameter(name, start, unit, np.full(len(values), low), np.full(len(values), high))
