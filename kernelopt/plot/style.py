"""What the figures share: their colours, and Matplotlib, imported when first needed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import KerneloptError
from kernelopt.base.parts import require_part

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#000000", "#777777"
_COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))


class MissingExtraError(KerneloptError, ImportError):
    """Matplotlib is not installed."""


def axes(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise MissingExtraError(
            'kernelopt.plot needs Matplotlib. In the project\'s folder, run pip install ".[plot]".'
        ) from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    require_part("ax", ax, Axes, "plt.subplots()[1]")
    return ax


def line(index: int) -> dict[str, Any]:
    """The look of a figure's n-th curve; dashes tell curves apart in grey too."""
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def positive(values: Any) -> Array:
    """The values that a logarithmic axis can show, with NaN for the others."""
    array = np.asarray(values, dtype=float)
    return np.where(np.isfinite(array) & (array > 0), array, np.nan)


def second_scale(ax: "Axes", label: str) -> "Axes":
    """Axes with their own scale on the right."""
    twin = ax.twinx()
    twin.set_ylabel(label)
    return twin


def legend_above(ax: "Axes", *twins: "Axes", columns: int = 3) -> None:
    """One legend for the axes and their twins, where it cannot hide a curve."""
    handles = [handle for each in (ax, *twins) for handle in each.get_legend_handles_labels()[0]]
    ax.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns,
        frameon=False, fontsize="small",
    )  # fmt: skip
