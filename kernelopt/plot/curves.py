"""Curves that explain a method: the losses, a solve's progress, and structural risk."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.capacity import Ranking
from kernelopt.capacity.models import is_estimator, last_step, one_solution
from kernelopt.losses import Exponential, Hinge, Logistic, Loss, SquaredHinge
from kernelopt.plot.style import BLACK, GREY, axes, legend_above, line, positive, second_scale
from kernelopt.solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARGINS = np.linspace(-2, 3, 501)
_TOP_LOSS = 4.0


def surrogate_losses(
    losses: Loss | Iterable[Loss] | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Losses as functions of the margin y p, against the 0-1 loss that they stand in for.

    Args:
        losses: Drawn unscaled, at y = +1. None is the hinge, its square, the logistic loss and
            the exponential.
        ax: Where to draw.
    """
    if losses is None:
        losses = Hinge(), SquaredHinge(), Logistic(), Exponential()
    chosen = list(losses) if isinstance(losses, Iterable) else [losses]
    for loss in chosen:
        require_part("Each loss", loss, Loss, "[losses.Hinge(), losses.Logistic()]")
    ax = axes(ax)
    ax.plot([_MARGINS[0], 0, 0, _MARGINS[-1]], [1, 1, 0, 0], color=BLACK, label="0-1 loss")
    for index, loss in enumerate(chosen):
        with np.errstate(all="ignore"):
            values = loss.value(_MARGINS.copy(), np.ones(len(_MARGINS)))
        # An infinite loss is drawn as a wall that leaves the picture.
        values = np.where(values == np.inf, 100 * _TOP_LOSS, values)
        ax.plot(_MARGINS, values, label=repr(loss), linewidth=2, **line(index))
    ax.set(xlabel="margin $y\\,p$", ylabel="loss")
    ax.set(xlim=(_MARGINS[0], _MARGINS[-1]), ylim=(-0.1, _TOP_LOSS))
    ax.legend(fontsize="small")
    return ax


def convergence(solution: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The primal and dual objectives over time, and their gap on a logarithmic scale at the right.

    Lines join the solver's own estimates, and a marker is a point that the certificate proved.
    It also takes an estimator that has one problem.
    """
    if is_estimator(solution):  # a history needs no rows, and a multinomial's has one too
        held: Any = getattr(last_step(solution)[0], "solutions_", ())
        solution = held[0] if len(held) == 1 else one_solution(solution)
    require_part("solution", solution, Solution, "the result of solve(problem)")
    if not solution.history:
        raise InputError("This solution has no history. Plot the one that solve returned.")
    time, primal, dual, proved = np.array(solution.history, dtype=float).T
    ax = axes(ax)
    twin = second_scale(ax, "gap, primal minus dual")
    gaps, marked = positive(primal - dual), np.flatnonzero(proved).tolist()
    curves = (ax, primal, "primal", "v"), (ax, dual, "dual", "^"), (twin, gaps, "gap", "o")
    for index, (scale, values, name, marker) in enumerate(curves):
        finite = np.where(np.isfinite(values), values, np.nan)
        scale.plot(time, finite, label=name, marker=marker, markevery=marked, **line(index))
    if np.isfinite(gaps).any():
        twin.set_yscale("log")
    # Early values may be far larger than the optimum, and would flatten all the rest.
    best = solution.certificate.primal_objective
    reach = 2 * max(abs(best), solution.certificate.gap)
    if 0 < reach < np.inf:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, best - reach), min(high, best + reach))
    ax.set(xlabel="time (s)", ylabel="objective")
    legend_above(ax, twin)
    return ax


def structural_risk(ranking: Ranking, *, ax: "Axes | None" = None) -> "Axes":
    """The empirical risk, the confidence term and their sum, over the models in the order given.

    Args:
        ranking: From `capacity.structural_risk`.
        ax: Where to draw.
    """
    require_part("ranking", ranking, Ranking, "capacity.structural_risk(solutions)")
    ax, indices = axes(ax), np.arange(len(ranking.labels))
    curves = {
        "bound": ranking.bound,
        "empirical risk": ranking.empirical_risk,
        "confidence term": ranking.confidence,
    }
    for index, (name, values) in enumerate(curves.items()):
        finite = np.where(np.isfinite(values), values, np.nan)
        ax.plot(indices, finite, label=name, marker=".", **line(index))
    ax.axhline(1, color=GREY, linewidth=0.8, label="vacuous above")
    if ranking.best is not None:
        best = ranking.order[0]
        ax.plot(best, ranking.bound[best], "*", color=BLACK, markersize=11, label="least bound")
    step = -(-len(indices) // 12)
    labels = [f"{ranking.labels[i]} (h={ranking.vc_dimension[i]:,.0f})" for i in indices]
    ax.set_xticks(indices[::step], labels[::step], rotation=35, ha="right", rotation_mode="anchor")
    ax.tick_params(axis="x", labelsize="small")
    ax.set(xlabel="model, and the bound h on its VC dimension", ylabel="error rate", ylim=(0, None))
    legend_above(ax)
    return ax
