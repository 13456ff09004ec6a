"""A fitted model over its training rows, for one or two features."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from kernelopt.base.arrays import Array, dense
from kernelopt.base.errors import InputError
from kernelopt.base.validation import integer, plural
from kernelopt.capacity.geometry import require_solution, training_support
from kernelopt.capacity.ranking import distinctions
from kernelopt.kernels.base import traits
from kernelopt.losses import (
    EpsilonInsensitive,
    Expectile,
    NuInsensitive,
    Pinball,
    SquaredEpsilonInsensitive,
)
from kernelopt.modelling.problem import columns_of, plain_form
from kernelopt.plot.style import BLACK, BLUE, GREY, VERMILION, axes, line
from kernelopt.result import margin_edge
from kernelopt.solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The picture extends this share of the data's range beyond it.
_BORDER = 0.12
_CURVE_POINTS = 400
#: Markers shrink beyond this many rows.
_CROWD = 150


def decision_boundary(
    solution: Solution, *, resolution: int = 200, ax: "Axes | None" = None
) -> "Axes":
    """A classifier of two features: its regions, boundary, margins and support vectors.

    For a novelty model it shows the region, the inliers and the outliers. Support vectors are
    ringed, unless every row is one. A data frame's column names label the axes.

    Args:
        solution: Of a classification or novelty problem.
        resolution: Grid points along each axis.
        ax: Where to draw.
    """
    X, names = _features(solution, 2)
    problem, resolution = solution.problem, integer("resolution", resolution, at_least=2)
    if problem.loss.task == "regression":
        raise InputError(
            f"{problem.loss!r} is a regression loss, which has no boundary. Use plot.regression."
        )
    ax = axes(ax)
    first, second = np.meshgrid(*(_span(column, resolution, _BORDER) for column in X.T))
    grid = np.column_stack([first.ravel(), second.ravel()])
    values = solution.decision_function(grid).reshape(first.shape)
    far = 2 * np.abs(values).max() + 1
    ax.contourf(first, second, values, [-far, 0, far], colors=[VERMILION, BLUE], alpha=0.1)

    lines = [("boundary", [0.0], "-", 1.4)]
    if problem.classes is None:
        kinds = np.array(["outlier", "inlier"])
        labels = kinds[(solution.predict(X) > 0).astype(int)]
    else:
        kinds, labels = problem.classes, np.asarray(problem.y)
        edge = margin_edge(solution)
        if edge > 0:
            lines.append(("margin", [-edge, edge], "--", 0.8))
    size, used = _marker_size(len(X)), plain_form(problem).used_rows
    for kind, colour, marker in zip(kinds, (VERMILION, BLUE), "^o", strict=True):
        rows = used[labels[used] == kind]
        ax.scatter(
            X[rows, 0], X[rows, 1], s=size, c=colour, marker=marker, linewidths=0, label=str(kind)
        )
    _ring(ax, solution, X)
    for name, levels, dashes, width in lines:
        if crossed := [level for level in levels if values.min() < level < values.max()]:
            ax.contour(
                first, second, values, crossed, colors=BLACK, linestyles=dashes, linewidths=width
            )
            ax.plot([], [], dashes, color=BLACK, linewidth=width, label=name)  # for the legend
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(fontsize="small", framealpha=0.4)
    return ax


def regression(solutions: Solution | Iterable[Solution], *, ax: "Axes | None" = None) -> "Axes":
    """A regression on one feature, with its tube if it has one; or several, such as quantiles.

    The points are those of the first solution. A single model's support vectors are ringed, unless
    every row is one.
    """
    models = list(solutions) if isinstance(solutions, Iterable) else [solutions]
    if not models:
        raise InputError("solutions is empty. Pass a Solution, or a list of them.")
    (X, names), *_ = (_features(model, 1) for model in models)
    for loss in (model.problem.loss for model in models):
        if loss.task != "regression":
            raise InputError(f"{loss!r} is not a regression loss. Use plot.decision_boundary.")
    ax, problem = axes(ax), models[0].problem
    if problem.y is not None and problem.y.ndim == 1:  # a custom loss may have several columns
        points = np.column_stack([X, problem.y])
        x, y = points[plain_form(problem).used_rows].T
        ax.scatter(x, y, s=_marker_size(len(X)) * 0.6, c=GREY, linewidths=0, label="data")
        if len(models) == 1:
            _ring(ax, models[0], points)
    grid = _span(X[:, 0], _CURVE_POINTS, 0)
    for index, (model, name) in enumerate(zip(models, _curve_names(models), strict=True)):
        fitted, look = model.predict(grid[:, None]), line(index)
        ax.plot(grid, fitted, label=name, linewidth=2, **look)
        if width := _tube(model):
            ax.fill_between(
                grid, fitted - width, fitted + width,
                color=look["color"], alpha=0.2, linewidth=0, label=f"tube, ±{width:.3g}",
            )  # fmt: skip
    ax.set(xlabel=names[0], ylabel="y")
    ax.legend(fontsize="small")
    return ax


def _features(solution: Solution, count: int) -> tuple[Array, tuple[str, ...]]:
    """The training rows, which must have `count` columns, and those columns' names."""
    require_solution(solution)
    problem = solution.problem
    if traits(problem.kernel).pairwise or len(problem.X.shape) != 2:
        raise InputError(
            f"The inputs of {problem.kernel!r} are not points with coordinates, so they cannot be "
            "drawn. plot.gram shows any kernel."
        )
    if problem.X.shape[1] != count:
        raise InputError(
            f"This figure needs a model of exactly {count} {plural('feature', count)}, but X has "
            f"{problem.X.shape[1]}. Fit one to X[:, :{count}], or to a projection of X."
        )
    if problem.covariates is not None:
        raise InputError(
            "A model with covariates has no value away from its rows, so it cannot be drawn. "
            "Solve problem.replace(covariates=None)."
        )
    return dense(problem.X), columns_of(problem) or (("x",) if count == 1 else ("$x_1$", "$x_2$"))


def _span(values: Array, count: int, border: float) -> Array:
    extra = border * np.ptp(values) if np.ptp(values) else 1.0
    return np.linspace(values.min() - extra, values.max() + extra, count)


def _marker_size(rows: int) -> float:
    return max(2.0, 24 * min(1.0, _CROWD / rows) ** 0.5)


def _ring(ax: "Axes", solution: Solution, points: Array) -> None:
    support = training_support(solution)
    if 0 < len(support) < len(plain_form(solution.problem).used_rows):
        x, y = points[support].T
        ax.scatter(
            x, y, s=3.5 * _marker_size(len(points)),
            facecolors="none", edgecolors=BLACK, linewidths=0.6, label="support vector",
        )  # fmt: skip


def _tube(solution: Solution) -> float:
    loss = solution.problem.loss
    if isinstance(loss, NuInsensitive):
        return float(solution.offsets[0])
    return loss.epsilon if isinstance(loss, EpsilonInsensitive | SquaredEpsilonInsensitive) else 0


def _curve_names(models: list[Solution]) -> list[str]:
    names = []
    for model, label in zip(models, distinctions(models), strict=True):
        loss = model.problem.loss
        if isinstance(loss, Pinball | Expectile):
            kind = f"{'quantile' if isinstance(loss, Pinball) else 'expectile'} {loss.tau:g}"
            label = kind if len(models) == 1 else label.replace(repr(loss), kind)
        elif len(models) == 1:
            label = "fit"
        names.append(label)
    return names
