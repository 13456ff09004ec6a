"""Runs the gallery's page, and draws a picture of each model from the names that it leaves."""

import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np

from kernelopt import Minimize, Problem, losses, solve
from kernelopt.plot.style import BLACK, BLUE, GREEN, GREY, ORANGE, VERMILION

PAGE = Path(__file__).resolve().parents[1] / "gallery.md"
LINE = np.linspace(-2, 2, 300)[:, None]
COLOURS, MARKERS = (BLUE, VERMILION, GREEN, ORANGE), "o^sD"


def models():
    """By the name of each section's picture: its `code`, and the names once that has run."""
    found, names = {}, {}
    for section in PAGE.read_text(encoding="utf-8").split("\n## "):
        code = re.search(r"^```python\n(.*?)^```", section, re.M | re.S)[1]
        exec(compile(code, f"{PAGE.name}: {section.splitlines()[0]}", "exec"), names)
        if picture := re.search(r"images/gallery/(.*)\.png", section):
            found[picture[1].replace("-", "_")] = SimpleNamespace(**names, code=code)
    return found


def panels(*titles, height=2.9):
    size = (6.4 if len(titles) < 2 else 8.4, height)
    shared = {"sharex": True, "sharey": True, "squeeze": False, "layout": "constrained"}
    axes = plt.subplots(1, max(len(titles), 1), figsize=size, **shared)[1][0]
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title, fontsize="medium")
    return axes


def legend(ax):
    """Beside the axes, where it covers nothing."""
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)


def unconstrained(m):
    return solve(Minimize(m.solution.problem.objective))


def plain(f, X, y, lam):
    problem = Problem(X, y, kernel=f.kernel, loss=losses.Squared(), lam=lam)
    return solve(problem).decision_function


def two_curves(ax, before, after, labels):
    ax.plot(LINE, before(LINE), "--", color=VERMILION, label=labels[0])
    ax.plot(LINE, after(LINE), color=BLUE, linewidth=2, label=labels[1])
    legend(ax)


def shape(m, label, levels=()):
    (ax,) = panels()
    for level in levels:
        ax.axhline(level, color=GREY, linewidth=0.6)
    ax.plot(m.X, m.y, ".", color=GREY)
    two_curves(ax, unconstrained(m)[m.f], m.solution[m.f], ("free", label))


def monotone_regression(m):
    shape(m, "monotone")


def convex_regression(m):
    shape(m, "convex")


def bounded_regression(m):
    shape(m, "bounded", (0, 1))


def observed_derivatives(m):
    (ax,), step = panels(), np.array([[-0.1], [0.1]])
    ax.plot(LINE, np.sin(3 * LINE), ":", color=GREY, label="truth")
    ax.plot(m.sites.T + step, m.values + step * m.slopes, color=BLACK, zorder=3)
    ax.plot(m.sites, m.values, "o", color=BLACK, markersize=4, zorder=3)
    labels = "values alone", "with slopes"
    two_curves(ax, plain(m.f, m.sites, m.values, 1e-3), m.solution[m.f], labels)


def non_crossing_quantiles(m):
    axes = panels("Fitted apart (shaded: crossed)", "Ordered")
    for ax, solution in zip(axes, (unconstrained(m), m.solution), strict=True):
        ax.plot(m.X, m.y, ".", color=GREY)
        curves = np.array([solution[f](m.wide) for f in m.fs])
        for curve, level, colour, dash in zip(
            curves, m.levels, COLOURS, ("--", "-", "-."), strict=False
        ):
            ax.plot(m.wide, curve, dash, color=colour, label=level)
        crossed = (np.diff(curves, axis=0) < 0).any(axis=0)
        whole_height = ax.get_xaxis_transform()
        ax.fill_between(m.wide[:, 0], 0, 1, crossed, color="0.9", transform=whole_height)
    legend(ax)


def multi_task_learning(m):
    apart, together = panels("Fitted apart", "With a shared function")
    for k, f in enumerate(m.own):
        X, y = m.X[m.task == k], m.y[m.task == k]
        apart.plot(LINE, plain(m.shared, X, y, 1e-3)(LINE), color=COLOURS[k])
        together.plot(LINE, m.solution[m.shared(LINE) + f(LINE)], color=COLOURS[k])
        for ax in (apart, together):
            ax.plot(X, y, MARKERS[k], color=COLOURS[k], markersize=4, label=f"task {k}")
    legend(together)


def survival_svm(m):
    (ax,) = panels()
    ax.plot(m.X[m.event], m.time[m.event], "o", color=GREY, markersize=4, label="event")
    ax.plot(m.X[~m.event], m.time[~m.event], "^", color=GREY, fillstyle="none", label="censored")
    ax.plot(LINE, 3 + 1.5 * np.sin(LINE), ":", color=BLACK, label="truth")
    ax.set_ylabel("time")
    labels = "least squares", "survival SVM"
    two_curves(ax, plain(m.f, m.X, m.time, 1e-3), m.solution[m.f], labels)


def ranking_on_pairs(m):
    (ax,), order = panels(), np.argsort(m.X[:, 0])
    ax.plot(m.X[order], (m.merit - m.merit.mean())[order], ".:", color=GREY, label="hidden merit")
    score = m.solution[m.f](LINE) - m.solution[m.score.mean()]
    ax.plot(LINE, score, color=BLUE, linewidth=2, label="learnt score")
    ax.set_ylabel("less its mean")
    legend(ax)


def level_curves(ax, function, X, levels, dashes="-"):
    sides = np.meshgrid(*np.linspace(X.min(axis=0) - 0.2, X.max(axis=0) + 0.2, 150).T)
    values = function(np.column_stack([side.ravel() for side in sides])).reshape(150, 150)
    ax.contour(*sides, values, levels, colors=BLACK, linestyles=dashes, linewidths=1.2)


def classes(ax, X, labels, name):
    for k, label in enumerate(np.unique(labels)):
        look = {"color": COLOURS[k], "markersize": 4, "label": f"{name} {label}"}
        ax.plot(*X[labels == label].T, MARKERS[k], **look)
    legend(ax)


def ordinal_regression(m):
    (ax,) = panels(height=3.4)
    level_curves(ax, m.solution[m.f], m.X, m.solution[m.cuts])
    classes(ax, m.X, m.grade, "grade")


def scores_by_group(m, rows, title):
    axes = panels("Free", title, height=2.3)
    for ax, solution in zip(axes, (unconstrained(m), m.solution), strict=True):
        ax.axvline(0, color=GREY, linewidth=0.6)
        for k in (0, 1):
            scores = solution[m.f](m.X[rows & (m.group == k)])
            heights = k + np.linspace(-0.2, 0.2, len(scores))
            ax.plot(scores, heights, MARKERS[k], color=COLOURS[k], markersize=4)
            ax.plot([scores.mean()] * 2, [k - 0.35, k + 0.35], color=BLACK, label="mean" * k)
        ax.set(xlabel="score", yticks=[0, 1], yticklabels=["others", "group"])
    legend(ax)


def a_bound_on_the_covariance_with_a_group(m):
    scores_by_group(m, True, "Covariance at most 0.05")


def equal_opportunity(m):
    scores_by_group(m, m.y > 0, "Equal means of the positive rows")


def cvar_of_the_hinge(m):
    (ax,), share = panels(), np.linspace(0, 100, len(m.y))
    ax.axvspan(0, 20, color="0.92")
    mean = solve(Minimize(m.hinge(m.f(m.X), m.y).mean(), [m.f.norm() <= 4]))
    fits = {"least mean": mean[m.f], "least CVaR": m.solution[m.f]}
    for (label, f), colour, dash in zip(fits.items(), (VERMILION, BLUE), ("--", "-"), strict=True):
        worst_first = -np.sort(-np.maximum(1 - m.y * f(m.X), 0))
        ax.plot(share, worst_first, dash, color=colour, label=label)
    ax.set(xlabel="% of the rows, worst first", ylabel="hinge loss", xlim=(0, 100))
    legend(ax)


def nu_svc(m):
    (ax,), rho = panels(height=3.4), m.solution[m.rho]
    level_curves(ax, m.solution[m.f], m.X, [-rho, 0, rho], ["--", "-", "--"])
    inside = m.y * m.solution[m.f](m.X) < 0.999 * rho
    look = {"color": BLACK, "fillstyle": "none", "markersize": 8, "markeredgewidth": 0.6}
    ax.plot(*m.X[inside].T, "o", label=f"inside: {inside.mean():.0%}", **look)
    classes(ax, m.X, m.y, "y =")


def a_penalty_from_a_graph(m):
    axes = panels("Two labels", "Two labels and the graph")
    axes[1].plot(*m.X[[m.i, m.j]].transpose(2, 0, 1), color="0.75", linewidth=0.6)
    alone = plain(m.f, m.X[m.labelled], 2 * m.moon[m.labelled] - 1, 1e-3)
    for ax, f in zip(axes, (alone, m.solution[m.f]), strict=True):
        level_curves(ax, f, m.X, [0])
        for k, row in enumerate(m.labelled):
            ax.plot(*m.X[(f(m.X) > 0) == k].T, MARKERS[k], color=COLOURS[k], markersize=3)
            ax.plot(*m.X[row], MARKERS[k], color=COLOURS[k], markersize=10, markeredgecolor=BLACK)


def figures():
    """Draws each in turn, and yields the name of its file."""
    for name, model in models().items():
        globals()[name](model)
        yield f"gallery/{name}"
