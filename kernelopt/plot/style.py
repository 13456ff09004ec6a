"""What the figures share: their colours, and Matplotlib, imported when first needed."""

import re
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
_MARKERS = "^osDvPX"
#: The legend's band is this many times its height, as titles and other panels may yet take room.
_SPARE = 1.2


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


def class_look(index: int) -> tuple[str, str]:
    """The colour and the marker of the n-th class."""
    colours = (VERMILION, BLUE, *_COLOURS[2:])
    return colours[index % len(colours)], _MARKERS[index % len(_MARKERS)]


def positive(values: Any) -> Array:
    """The values that a logarithmic axis can show, with NaN for the others."""
    array = np.asarray(values, dtype=float)
    return np.where(np.isfinite(array) & (array > 0), array, np.nan)


def second_scale(ax: "Axes", label: str) -> "Axes":
    """Axes with their own scale on the right."""
    twin = ax.twinx()
    twin.set_ylabel(label)
    return twin


def legend_in_headroom(ax: "Axes") -> None:
    """A legend in an empty band above all that is drawn. Unlike one above the axes, it suits a
    title, and a figure that has no layout engine.
    """
    ax.apply_aspect()
    room, options = ax.get_window_extent(), {"columnspacing": 1.0, "handletextpad": 0.4}
    # Matplotlib would drop a class whose name starts with an underscore, were it not listed.
    handles = [
        each
        for each in (*ax.collections, *ax.lines)
        if not re.fullmatch(r"_child\d+|_nolegend_|", str(each.get_label() or ""))
    ]
    for rows in range(1, len(handles) + 1):
        legend = ax.legend(
            handles, [" "] * len(handles), loc="upper center", ncols=-(-len(handles) // rows),
            frameon=False, fontsize="small", borderaxespad=0.1, **options,
        )  # fmt: skip
        for text, handle in zip(legend.get_texts(), handles, strict=True):
            text.set_text(handle.get_label())
        if (box := legend.get_window_extent()).width <= room.width:
            break
    legend.set_in_layout(False)
    data, share = ax.dataLim, min(_SPARE * box.height / room.height, 0.7)
    ax.update_datalim([(data.x0, data.y0 + data.height / (1 - share))])
    ax.autoscale_view()


def legend_above(ax: "Axes", *twins: "Axes", columns: int = 3) -> None:
    """One legend for the axes and their twins, where it cannot hide a curve."""
    handles = [handle for each in (ax, *twins) for handle in each.get_legend_handles_labels()[0]]
    ax.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns,
        frameon=False, fontsize="small",
    )  # fmt: skip
