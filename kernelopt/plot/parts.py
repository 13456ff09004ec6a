"""The parts of a model that is a sum of functions: their weights, and their curves."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import dense
from kernelopt.base.errors import InputError
from kernelopt.capacity.models import is_estimator, last_step
from kernelopt.fitted import FittedFunction
from kernelopt.kernels import Columns, Kernel
from kernelopt.kernels.algebra import Scaled
from kernelopt.kernels.derivatives import Differentiated, plain_kernel
from kernelopt.kernels.wrappers import FixedWidth
from kernelopt.model import Expansion
from kernelopt.plot.style import BLUE, GREY, axes, legend_above, line
from kernelopt.plot.subjects import plain_text
from kernelopt.result import Result, kernel_weights_of, model_of, values_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _PANELS_ACROSS, _LONGEST_NAME = 200, 4, 40


class _Part(NamedTuple):
    """`size` is its kernel's weight or its norm. `column` is the only one that it sees, if any."""

    name: str
    size: float
    column: int | None
    expansion: Expansion | None


def kernel_weights(solution: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A bar for the weight of each part of a `Learned` kernel. Those of no weight are marked 0.

    Args:
        solution: Of a `Problem`; or a fitted estimator or pipeline that solved one problem. For a
            `Minimize` the bars are its functions' norms.
        ax: Where to draw.
    """
    (parts, measure), is_new, ax = _parts(solution), ax is None, axes(ax)
    places, sizes = np.arange(len(parts)), [part.size for part in parts]
    bars = ax.barh(places, sizes, color=BLUE)
    ax.bar_label(bars, [f"{size:.2g}" for size in sizes], padding=2, fontsize="small", color=GREY)
    ax.set_yticks(places, [part.name for part in parts], fontsize="small")
    ax.set(xlabel=measure, ylabel="kernel" if measure == "weight" else "function")
    ax.set(ylim=(len(parts) - 0.4, -0.6), xlim=(0, 1.15 * max(sizes) or 1))
    if is_new:
        ax.figure.set_figheight(1 + 0.2 * max(len(parts), 6))  # type: ignore[union-attr]
    return ax


def components(solution: Any, *, ax: Any = None) -> Any:
    """Each function of an additive model against its column, over the range of the support rows.

    Functions that are 0, or that see several columns, are left out. So are the intercepts.

    Args:
        solution: As for `kernel_weights`. Its kernels are `Columns(kernel, [j])`.
        ax: Axes for each function, or one for them all. None makes a panel for each.

    Returns:
        `ax`, or an array of the new panels.
    """
    parts = [part for part in _parts(solution)[0] if part.size and part.column is not None]
    if not parts:
        raise InputError(
            "No function of this model is both in use and of one column alone. Give it kernels "
            "such as Columns(Gaussian(1.0), [0]), or a smaller lam."
        )
    ax = _panels(len(parts)) if ax is None else ax
    panels = [axes(each) for each in np.ravel(ax)]
    if 1 < len(panels) < len(parts):
        raise InputError(f"ax has {len(panels)} axes for {len(parts)} functions. Give one each.")
    for index, part in enumerate(parts):
        assert part.expansion is not None
        rows = dense(part.expansion.rows)
        rows = rows[:, :-2] if isinstance(part.expansion.kernel, Differentiated) else rows
        grid = np.repeat(rows[:1], _CURVE_POINTS, axis=0)
        grid[:, part.column] = np.linspace(min(own := rows[:, part.column]), max(own), len(grid))
        values, is_shared = FittedFunction(part.expansion, 0.0)(grid), len(panels) < len(parts)
        panel = panels[0 if is_shared else index]
        panel.plot(grid[:, part.column], values, label=part.name, **line(index * is_shared))
        panel.set_xlabel("the function's column" if is_shared else part.name)
        if panel.get_subplotspec() is None or panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            panel.set_ylabel("contribution")
    if len(panels) < len(parts):
        legend_above(panels[0], columns=_PANELS_ACROSS)
    return ax


def _panels(count: int) -> Any:
    figure: Any = axes(None).figure
    down = math.ceil(count / _PANELS_ACROSS)
    across = math.ceil(count / down)
    figure.clear()
    figure.set_size_inches(0.6 + 2.2 * across, 2.2 * down)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for spare in panels[count:]:
        spare.remove()
    return panels[:count]


def _parts(model: Any) -> tuple[list[_Part], str]:
    """The parts, and what their sizes are."""
    solutions: Any = (
        getattr(last_step(model)[0], "_solutions", ()) if is_estimator(model) else [model]
    )
    if len(solutions) > 1:
        raise InputError(
            f"This estimator solved {len(solutions):,} problems, each with weights of its own. "
            "Draw one of its `solutions_`."
        )
    solution = solutions[0] if len(solutions) else None
    if isinstance(solution, Result) and solution._model is None:
        each = values_in(solution).functions.items()
        return [_part(f._expansion.kernel, f.norm(), f._expansion, n) for n, f in each], "norm"
    if not isinstance(solution, Result) or (weights := kernel_weights_of(solution)) is None:
        raise InputError(
            "This figure needs a sum of functions: a solution or a fitted estimator with "
            f"kernels.Learned, or the solution of a Minimize. Got {type(model).__name__}."
        )
    whole, parts = model_of(solution).expansion, []
    fitted = iter(getattr(plain_kernel(whole.kernel), "parts", ()) if len(whole.coef) else ())
    for kernel, weight in zip(solution.problem.kernel.kernels, weights, strict=True):  # type: ignore[attr-defined]
        part = _part(kernel, weight, whole)
        if weight and (own := next(fitted, None)):
            own = Differentiated(own) if isinstance(whole.kernel, Differentiated) else own
            parts.append(
                part._replace(expansion=Expansion(own, whole.rows, whole.support, whole.coef))
            )
        else:
            parts.append(part._replace(column=None))
    names = [part.name for part in parts]
    each_once = len(set(names)) == len(names)
    return [
        p if each_once else p._replace(name=f"{m}: {p.name}") for m, p in enumerate(parts)
    ], "weight"


def _part(kernel: Kernel, size: float, expansion: Expansion, name: str = "") -> _Part:
    core, shape = plain_kernel(kernel), expansion.rows.shape
    while isinstance(core, Scaled | FixedWidth):
        core = core.kernel
    is_table = len(shape) == 2 and expansion.rows.dtype != object
    is_narrow = is_table and shape[1] == 1 + 2 * isinstance(expansion.kernel, Differentiated)
    columns = core.columns if isinstance(core, Columns) else (0,) * is_narrow
    text = repr(kernel)
    if isinstance(core, Columns):
        text = ", ".join(
            expansion.columns[j] if expansion.columns else f"column {j}" for j in columns
        )
    if name and not (isinstance(core, Columns) and name.rstrip("0123456789") == "f"):
        text = name
    text = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."
    return _Part(
        plain_text(text), size, columns[0] if is_table and len(columns) == 1 else None, expansion
    )
