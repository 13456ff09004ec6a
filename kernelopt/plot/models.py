"""A fitted model over its training rows, for one or two features."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.validation import integer
from kernelopt.capacity.models import is_estimator
from kernelopt.capacity.ranking import distinctions
from kernelopt.losses import Expectile, Pinball
from kernelopt.plot.style import BLACK, GREY, axes, class_look, legend_in_headroom, line
from kernelopt.plot.subjects import Subject, plain_text, subject_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The picture extends this share of the data's range beyond it.
_BORDER = 0.12
_CURVE_POINTS = 400
#: Markers shrink beyond this many rows.
_CROWD = 150
_BOUNDARY_WIDTH = 1.4


def decision_boundary(
    solution: Any,
    X: Any = None,
    y: Any = None,
    *,
    resolution: int = 200,
    legend: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """A classifier of two features: its regions, boundary, margins and support vectors.

    For a novelty model it shows the region, the inliers and the outliers. Support vectors are
    ringed, unless every row is one. A data frame's column names label the axes.

    Args:
        solution: Of a classification or novelty problem. Or a fitted estimator, preset or
            pipeline, with any number of classes.
        X: For an estimator, the rows to draw. They are needed if it does not hold its own.
        y: Their labels.
        resolution: Grid points along each axis.
        legend: Whether to add one, in a band above the regions.
        ax: Where to draw.
    """
    model, resolution = subject_of(solution, X, y, 2), integer("resolution", resolution, at_least=2)
    if model.task == "regression":
        raise InputError(
            f"{model.name} is for regression, so has no boundary. Use plot.regression."
        )
    mesh = np.meshgrid(*(_span(column, resolution, _BORDER) for column in model.X.T))
    grid, ax = np.column_stack([each.ravel() for each in mesh]), axes(ax)
    if model.classes is None:
        kinds = np.array(["outlier", "inlier"])
        labels = kinds[(model.predict(model.X) > 0).astype(int)]
    else:
        kinds, labels = model.classes, np.asarray(model.y)
    for index, kind in enumerate(kinds):
        across, up = model.X[model.used[labels[model.used] == kind]].T
        colour, marker = class_look(index)
        ax.scatter(
            across, up, s=_marker_size(len(labels)), c=colour, marker=marker, linewidths=0,
            label=plain_text(kind), zorder=1.5,
        )  # fmt: skip
    _ring(ax, model, model.X)
    if len(kinds) == 2:
        _two_sides(ax, mesh, model.values(grid).reshape(mesh[0].shape), model.edge)
    else:
        _regions(ax, mesh, np.searchsorted(kinds, model.predict(grid)).reshape(mesh[0].shape))
    ax.set(xlabel=model.axis_names[0], ylabel=model.axis_names[1])
    if legend:
        legend_in_headroom(ax)
    return ax


def _two_sides(ax: "Axes", mesh: Any, values: Array, edge: float) -> None:
    far, colours = 2 * np.abs(values).max() + 1, [class_look(index)[0] for index in range(2)]
    ax.contourf(*mesh, values, [-far, 0, far], colors=colours, alpha=0.1)
    lines = [("boundary", [0.0], "-", _BOUNDARY_WIDTH), ("margin", [-edge, edge], "--", 0.8)]
    for name, levels, dashes, width in lines[: 1 + (edge > 0)]:
        if crossed := [level for level in levels if values.min() < level < values.max()]:
            ax.contour(*mesh, values, crossed, colors=BLACK, linestyles=dashes, linewidths=width)
            ax.plot([], [], dashes, color=BLACK, linewidth=width, label=name)  # for the legend


def _regions(ax: "Axes", mesh: Any, predicted: Array) -> None:
    """Votes jump at a boundary, so each region is outlined from a blurred mask of its points."""
    from scipy.ndimage import gaussian_filter

    found = np.unique(predicted)
    masks = np.array([gaussian_filter((predicted == each) * 1.0, 1.5) for each in found])
    for place, index in enumerate(found):
        lead = masks[place] - np.delete(masks, place, axis=0).max(axis=0, initial=0)
        ax.contourf(*mesh, lead, [0, 2], colors=[class_look(index)[0]], alpha=0.1)
        if lead.min() < 0 < lead.max():
            ax.contour(*mesh, lead, [0], colors=BLACK, linewidths=_BOUNDARY_WIDTH)
    if len(found) > 1:
        ax.plot([], [], color=BLACK, linewidth=_BOUNDARY_WIDTH, label="boundary")


def regression(solutions: Any, X: Any = None, y: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """A regression on one feature, with its tube if it has one; or several, such as quantiles.

    The points are those of the first model. A single model's support vectors are ringed, unless
    every row is one.

    Args:
        solutions: A solution, or a fitted estimator, preset or pipeline; or a list of them.
        X: For estimators, the rows to draw. They are needed if those do not hold their own.
        y: Their targets.
        ax: Where to draw.
    """
    several = isinstance(solutions, Iterable) and not is_estimator(solutions)
    models = [subject_of(each, X, y, 1) for each in (solutions if several else [solutions])]
    if not models:
        raise InputError("solutions is empty. Pass a Solution, or a list of them.")
    for model in models:
        if model.task != "regression":
            raise InputError(f"{model.name} is not for regression. Use plot.decision_boundary.")
    first, grid = models[0], _span(models[0].X[:, 0], _CURVE_POINTS, 0)
    curves = [model.predict(grid[:, None]).reshape(len(grid), -1).T for model in models]
    ax, size = axes(ax), 0.6 * _marker_size(len(first.X))
    # A custom loss may have several columns of targets for its one output.
    if first.y is not None and first.y.size == len(first.X) * len(curves[0]):
        for index, targets in enumerate(first.y.reshape(len(first.X), -1).T):
            colour, name = (GREY, "data") if len(curves[0]) == 1 else (line(index)["color"], None)
            across, up = first.X[first.used, 0], targets[first.used]
            ax.scatter(across, up, s=size, c=colour, linewidths=0, label=name)
        if len(models) == len(curves[0]) == 1:
            _ring(ax, first, np.column_stack([first.X, first.y]))
    drawn = [
        (model, name if len(outputs) == 1 else f"{name}, output {number}", fitted)
        for model, name, outputs in zip(models, _curve_names(models), curves, strict=True)
        for number, fitted in enumerate(outputs)
    ]
    for index, (model, name, fitted) in enumerate(drawn):
        look = line(index)
        ax.plot(grid, fitted, label=name, linewidth=2, **look)
        if width := model.tube:
            ax.fill_between(
                grid, fitted - width, fitted + width,
                color=look["color"], alpha=0.2, linewidth=0, label=f"tube, ±{width:.3g}",
            )  # fmt: skip
    ax.set(xlabel=first.axis_names[0], ylabel="y")
    legend_in_headroom(ax)
    return ax


def _span(values: Array, count: int, border: float) -> Array:
    extra = border * np.ptp(values) if np.ptp(values) else 1.0
    return np.linspace(values.min() - extra, values.max() + extra, count)


def _marker_size(rows: int) -> float:
    return max(2.0, 24 * min(1.0, _CROWD / rows) ** 0.5)


def _ring(ax: "Axes", model: Subject, points: Array) -> None:
    if 0 < len(model.support) < len(model.used):
        x, y = points[model.support].T
        ax.scatter(
            x, y, s=3.5 * _marker_size(len(points)), facecolors="none", edgecolors=BLACK,
            linewidths=0.6, label="support vector", zorder=1.5,
        )  # fmt: skip


def _curve_names(models: list[Subject]) -> list[str]:
    solutions = [model.solution for model in models if model.solution is not None]
    if len(solutions) < len(models):
        names = [f"{number}: {model.name}" for number, model in enumerate(models, 1)]
        return names if len(models) > 1 else ["fit"]
    names = []
    for solution, label in zip(solutions, distinctions(solutions), strict=True):
        loss = solution.problem.loss
        if isinstance(loss, Pinball | Expectile):
            kind = f"{'quantile' if isinstance(loss, Pinball) else 'expectile'} {loss.tau:g}"
            label = kind if len(models) == 1 else label.replace(repr(loss), kind)
        elif len(models) == 1:
            label = "fit"
        names.append(label)
    return names
