"""The results of `kernelopt.tuning`."""

import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.base.validation import choice
from kernelopt.capacity.geometry import require_solution, training_support
from kernelopt.capacity.models import is_estimator, one_solution
from kernelopt.modelling.problem import form_of, plain_form, source_of
from kernelopt.plot.style import BLACK, axes, legend_above, line, second_scale
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Solution
from kernelopt.tuning import Tuning
from kernelopt.tuning.results import value_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Rows whose coefficients are drawn, and cells in which the score is written.
_MOST_CURVES, _MOST_CELLS = 100, 100


def path(solutions: Iterable[Any], *, show: str = "summary", ax: "Axes | None" = None) -> "Axes":
    """A regularisation path: how the model changes with lam.

    Args:
        solutions: From `tuning.path`, or any solutions or estimators of one problem on the same
            rows.
        show: "summary" draws the mean loss and the share of support vectors, with `|f|` at the
            right. "coefficients" draws each row's coefficient, or the 100 largest.
        ax: Where to draw.
    """
    choice("show", show, ("summary", "coefficients"))
    several = isinstance(solutions, Iterable) and not is_estimator(solutions)
    models = list(map(one_solution, solutions)) if several else []
    for model in models:
        require_part("Each model of a path", model, Solution, "tuning.path(problem)")
        require_solution(model)
    if len({len(model.coef) for model in models}) != 1:
        raise InputError("A path is one or more solutions on the same rows: tuning.path(problem).")
    models.sort(key=lambda model: model.problem.lam)
    lams = [model.problem.lam for model in models]
    if show == "coefficients":
        coefs = np.array([model.coef for model in models])
        largest = np.argsort(-np.abs(coefs).max(axis=0), kind="stable")[:_MOST_CURVES]
        ax = axes(ax)
        ax.plot(lams, coefs[:, largest], linewidth=0.8, alpha=0.6, **line(0))
        # Coefficients grow like 1 / lam, so the scale is logarithmic on both sides of zero.
        peaks = np.abs(coefs).max(axis=1)
        if peaks.any():
            ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(peaks[peaks > 0].min())))
        ax.set(xscale="log", xlabel="lam", ylabel="coefficient of each row")
        return ax
    losses, norms = zip(*map(_loss_and_size, models), strict=True)
    shares = [len(training_support(m)) / len(plain_form(m.problem).used_rows) for m in models]
    size = "|f|" if form_of(models[0].problem).cost.radial else "sum of |a|"
    ax = axes(ax)
    twin = second_scale(ax, size)
    # A regression's loss has the units of y, so it is shown as a share too.
    top = max(losses) if max(losses) > 0 else 1.0
    ax.plot(lams, np.divide(losses, top), label=f"mean loss / {top:.3g}", marker=".", **line(0))
    ax.plot(lams, shares, label="support vectors / n", marker=".", **line(1))
    twin.plot(lams, norms, label=size, marker=".", **line(2))
    ax.set(xscale="log", xlabel="lam", ylabel="share")
    legend_above(ax, twin)
    return ax


def _loss_and_size(solution: Solution) -> tuple[float, float]:
    """The weighted mean loss, and the size that the penalty measures."""
    problem, form = solution.problem, plain_form(solution.problem)
    with Resources() as resources:
        fitted = source_of(problem).gram(resources).times(solution.coef)
    predictions = form.predictions(fitted, form.internal(solution.intercept, solution.offsets))
    losses = form.loss.value(predictions) + form.loss.constant
    size = float(np.abs(solution.coef).sum())
    if form.cost.radial:
        size = max(float(solution.coef @ fitted), 0) ** 0.5
    return float(form.weights @ losses), size


def heat_map(
    result: Tuning, *, x: str | None = None, y: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The validation score over two parameters, such as C and gamma, with the best cell framed.

    Any other parameters are held at their best values. A cell whose fit failed is blank.

    Args:
        result: From `tuning.tune`.
        x: The name in the grid to lay out across; by default, the second that varies.
        y: The name to lay out upwards; by default, the first that varies.
        ax: Where to draw.
    """
    require_part("result", result, Tuning, "tuning.tune(problem, grid)")
    grid = result.grid
    for name, value in (("x", x), ("y", y)):
        if value is not None:
            choice(name, value, grid)
    if x is not None and x == y:
        raise InputError(f"x and y must be different parameters, but both are {x!r}.")
    spare = sorted((name for name in grid if name not in (x, y)), key=lambda n: len(grid[n]) == 1)
    if y is None and len(grid) > 1:
        y = spare.pop(0)
    x = x or (spare[0] if spare else y)
    y = None if x == y else y
    assert x is not None
    best = {name: values.index(result.best_params[name]) for name, values in grid.items()}
    cut = result.scores[tuple(slice(None) if name in (x, y) else best[name] for name in grid)]
    order = list(grid)
    scores = cut[None] if y is None else cut if order.index(y) < order.index(x) else cut.T

    ax = axes(ax)
    image = ax.imshow(scores, origin="lower", aspect="auto", cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label=f"validation {result.scoring}")
    if scores.size <= _MOST_CELLS:
        for (row, column), score in np.ndenumerate(scores):
            if np.isfinite(score):
                colour = BLACK if np.asarray(image.norm(score)) > 0.5 else "white"
                text = f"{score:.3g}"
                ax.text(column, row, text, ha="center", va="center", color=colour, size="x-small")
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2 + [best[x], best[y] if y else 0]
    ax.fill(*corners.T, fill=False, edgecolor=BLACK, linewidth=2, label="best", clip_on=False)
    name, labels = _ticks(x, grid[x])
    ax.set_xticks(range(len(labels)), labels, rotation=35, ha="right", rotation_mode="anchor")
    ax.set_xlabel(name)
    name, labels = _ticks(y, grid[y]) if y else ("", [])
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylabel(name)
    return ax


def _ticks(name: str, values: Sequence[Any]) -> tuple[str, list[str]]:
    """An axis's name and labels. Parts that differ in one field are labelled by that field."""
    name = name.rpartition("__")[2]
    if len({type(value) for value in values}) == 1:
        fields = getattr(values[0], "__dataclass_fields__", ())
        varying = [field for field in fields if len({repr(getattr(v, field)) for v in values}) > 1]
        if len(varying) == 1:
            return _ticks(varying[0], [getattr(value, varying[0]) for value in values])
    plain = (isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
    return name, [
        f"{v:.4g}" if real else value_text(v) for v, real in zip(values, plain, strict=True)
    ]
