"""Grids of parameters: their checks, their defaults and their edges."""

import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kernelopt.base import nested
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.kernels import Kernel
from kernelopt.kernels.base import checked_diagonal, hints, known_profile, traits
from kernelopt.kernels.distances import distances
from kernelopt.kernels.hints import Profile, lone_term
from kernelopt.kernels.radial import Radial
from kernelopt.losses import Loss, Squared
from kernelopt.losses.binding import depends_on_residual
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.constrained import require_function
from kernelopt.modelling.problem import Problem, form_of, source_of, uses_lam
from kernelopt.modelling.ranges import require_kernel_range, require_squarable
from kernelopt.penalties import NormBall, Penalty, SquaredNorm

Grid = dict[str, tuple[Any, ...]]

_PARTS: dict[str, tuple[type, str]] = {
    "kernel": (Kernel, "kernels.Gaussian(0.1)"),
    "loss": (Loss, "losses.Hinge()"),
    "penalty": (Penalty, "penalties.SquaredNorm()"),
}
_NAMES = (*_PARTS, "lam", "C", "fit_intercept", "constraints")
#: C for a kernel and targets of unit size, and widths as multiples of the median heuristic's.
_STRENGTHS, _WIDTHS = np.logspace(-2, 3, 11), np.logspace(-1.5, 1.5, 7)
_WIDTH_NAMES = ("kernel__gamma", "kernel__length_scale")
_NUS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7)
_SAMPLE_ROWS = 500


def parts_of(problem: Problem) -> dict[str, Any]:
    return {name: getattr(problem, name) for name in (*_PARTS, "constraints")}


def as_axes(grid: Any) -> Grid:
    """The grid with each axis as a tuple."""
    if not isinstance(grid, Mapping):
        raise InputError(
            f"grid must be a dict such as {{'C': [1, 10], 'kernel': [...]}}, got {grid!r:.80}."
        )
    return {name: _axis(name, values) for name, values in grid.items()}


def points_of(axes: Grid) -> list[dict[str, Any]]:
    return [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]


def checked_grid(problem: Problem, grid: Any) -> Grid:
    """Its axes. Errors that no grid point could survive are raised."""
    axes = as_axes(grid)
    if {"lam", "C"} <= axes.keys():
        raise InputError("The grid has both lam and C, which are one weight. Give one of them.")
    for name, values in axes.items():
        owner = str(name).partition("__")[0]
        if owner not in _NAMES:
            raise InputError(
                f"The grid cannot vary {name!r}. Use {', '.join(_NAMES)}, or a part's parameter "
                "such as 'kernel__gamma' or 'loss__epsilon'."
            )
        if name in _PARTS:
            for value in values:
                require_part(f"Each {name} in the grid", value, *_PARTS[name])
        elif name == "constraints":
            for value in values:
                if value is not None:
                    require_function(value)
        elif name != owner:
            parts = axes.get(owner, (parts_of(problem).get(owner),))
            known = {each for part in parts for each in nested.flatten({owner: part})}
            if name not in known:
                raise InputError(
                    f"The grid has {name!r}, but {parts[0]!r} has no such parameter. "
                    f"Use {', '.join([*sorted(known), owner])}."
                )
    for loss in axes.get("loss", ()):
        if loss.task != problem.loss.task:
            raise InputError(
                f"The grid has the {loss.task} loss {loss!r}, but the problem is one of "
                f"{problem.loss.task}, so their scores cannot be compared. Tune them apart."
            )
    return axes


def _axis(name: str, values: Any) -> tuple[Any, ...]:
    listed = isinstance(values, Iterable) and not isinstance(values, str)
    axis = tuple(values) if listed and getattr(values, "ndim", 1) == 1 else ()
    if not axis:
        raise InputError(f"grid[{name!r}] must be a list of one or more values, got {values!r}.")
    return tuple(value.item() if isinstance(value, np.generic) else value for value in axis)


def _sample(problem: Problem) -> Array:
    rows = form_of(problem).used_rows
    return np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS])


def _spread(problem: Problem) -> float:
    """The size of the decision values that the targets call for."""
    if problem.y is None or not depends_on_residual(problem.loss):
        return 1.0
    return float(np.std(problem.y[form_of(problem).used_rows])) or 1.0


def _size(problem: Problem) -> float:
    """The mean of k(x, x)."""
    source, rows = source_of(problem), form_of(problem).used_rows
    if traits(source.fitted).feature_map is None:
        diagonal = source.diagonal[rows]
    else:  # an approximated kernel's diagonal costs as much as many passes
        diagonal = checked_diagonal(source.fitted, source.encoded[_sample(problem)])
    require_kernel_range(problem.kernel, diagonal, tiny=True)
    return float(np.abs(diagonal).mean()) or 1.0


def _default_C(problem: Problem) -> Array:
    """A row moves f by C * weight * slope * k(x, x), which should be near the targets' spread."""
    form, spread = form_of(problem), _spread(problem)
    slope = 1.0
    if problem.y is not None and depends_on_residual(problem.loss):
        y = problem.y[form.used_rows]
        slope = float(np.mean(problem.loss.value(np.full(len(y), np.median(y)), y))) / spread
    scale = spread / (slope if 0 < slope < np.inf else 1.0) / _size(problem)
    if problem.sample_weight is not None:
        scale /= problem.sample_weight[form.used_rows].mean()
    return 10.0 ** np.round(np.log10(scale)) * _STRENGTHS


def default_lams(problem: Problem) -> Array:
    """From a nearly constant model down to a nearly unpenalised one."""
    if problem.penalty == SquaredNorm():
        return problem.lam * problem.C / _default_C(problem)
    # Other penalties weigh the norm itself or the coefficients, whose multipliers are at most 1.
    unit = _spread(problem) if type(problem.loss) is Squared else 1.0
    return _rounded(unit * np.sqrt(_size(problem)) * np.logspace(-0.5, -4.5, 11))


def default_grid(problem: Problem) -> Grid:
    """The model's own trade-off, and the kernel's width if it has one."""
    axes: dict[str, Any] = _default_widths(problem)
    if uses_lam(problem.loss, problem.penalty) and problem.penalty == SquaredNorm():
        axes["C"] = _rounded(_default_C(problem))
    elif uses_lam(problem.loss, problem.penalty):
        axes["lam"] = default_lams(problem)
    elif isinstance(problem.loss, OffsetModel):
        axes["loss__nu"] = [nu for nu in _NUS if nu <= _largest_nu(problem)] or [problem.loss.nu]
    elif isinstance(problem.penalty, NormBall):
        radii = _spread(problem) / np.sqrt(_size(problem)) * np.logspace(0, 2.5, 6)
        axes["penalty__radius"] = _rounded(radii)
    return {name: _axis(name, values) for name, values in axes.items()}


def _largest_nu(problem: Problem) -> float:
    """Somewhat below nu-SVC's limit, which differs a little from fold to fold."""
    form = form_of(problem)
    if problem.classes is None:
        return 1.0
    positive = float(form.weights @ (form.blocks[0].targets[:, 0] > 0))
    return 1.8 * min(positive, 1 - positive)


def _profile(kernel: Kernel) -> Profile | None:
    if isinstance(kernel, Radial) and isinstance(kernel.length_scale, float):
        return lone_term(hints(kernel).profiles)
    return known_profile(kernel)


def _default_widths(problem: Problem) -> dict[str, Array]:
    """Widths around the one at which the median distance is the kernel's unit of length."""
    kernel = {"kernel": problem.kernel}
    profile, fields = _profile(problem.kernel), nested.flatten(kernel)
    name = next((name for name in _WIDTH_NAMES if name in fields), None)
    if profile is None or profile.pairing == "dot" or name is None:
        return {}
    rows = source_of(problem).encoded[_sample(problem)]
    require_squarable(rows, "X")
    apart = distances(rows, rows, profile.pairing)
    doubled = _profile(nested.updated(kernel, {name: 2 * fields[name]})["kernel"])
    if not apart.any() or doubled is None:
        return {}
    power = np.log2(doubled.gamma / profile.gamma)
    factors = _WIDTHS / (profile.gamma * np.median(apart[apart > 0]))
    return {name: _rounded(fields[name] * factors ** (1 / power))}


def _rounded(values: Array) -> Array:
    return np.array([float(f"{value:.2g}") for value in values])


def edges(grid: Grid, best: Mapping[str, Any]) -> list[str]:
    """A phrase for each number in the best point that is the least or the greatest tried."""
    found = []
    for name, values in grid.items():
        chosen = best[name]
        alike = [{name: each} for each in values if type(each) is type(chosen) or _real(each)]
        tried = [each | nested.flatten(each) for each in alike]
        for field, value in ({name: chosen} | nested.flatten({name: chosen})).items():
            others = {each[field] for each in tried if _real(each.get(field))}
            if _real(value) and value != 0 and len(others) > 1:
                side = {min(others): "least", max(others): "greatest"}.get(value)
                if side is not None:
                    found.append(f"{field} = {value:.4g} is the {side} value tried")
    return found


def _real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
