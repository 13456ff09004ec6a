"""The Gram matrix and its eigenvalues."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt import capacity
from kernelopt.base.arrays import EPS
from kernelopt.base.validation import number
from kernelopt.capacity.geometry import checked_source
from kernelopt.capacity.matrix import checked_labels, free_directions, sample
from kernelopt.kernels import Kernel
from kernelopt.plot.style import BLUE, GREY, VERMILION, axes
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More rows than this would be finer than the picture's pixels.
_DRAWN_ROWS = 1000


def gram(kernel: Kernel, X: Any, y: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The Gram matrix as an image; of 1,000 sampled rows if there are more.

    Args:
        kernel: Any kernel.
        X: The inputs.
        y: Labels or targets by which to sort the rows, so that a good kernel shows blocks.
        ax: Where to draw.
    """
    source = checked_source(kernel, X)
    size = source.rows.shape[0]
    rows = sample(np.arange(size), _DRAWN_ROWS)
    label = "row" if len(rows) == size else f"row of a sample of {len(rows):,}"
    if y is not None:
        rows = rows[np.argsort(checked_labels(y, size)[rows], kind="stable")]
        label += ", sorted by y"
    with Resources() as resources:
        matrix = source.gram(resources).square(rows)
    ax, largest = axes(ax), np.abs(matrix).max() or 1.0
    if matrix.min() < 0:
        image = ax.imshow(matrix, cmap="RdBu", vmin=-largest, vmax=largest)
    else:
        image = ax.imshow(matrix, cmap="viridis", vmin=0, vmax=largest)
    ax.figure.colorbar(image, ax=ax, label="k(x, z)")
    ax.locator_params(integer=True)
    ax.set(xlabel=label, ylabel=label)
    return ax


def spectrum(
    kernel: Kernel,
    X: Any,
    *,
    lam: float | None = None,
    memory: int | str = DEFAULT_MEMORY,
    ax: "Axes | None" = None,
) -> "Axes":
    """The Gram matrix's eigenvalues, down to rounding level. Negative ones are shown apart.

    Args:
        kernel: Any kernel.
        X: The inputs.
        lam: If given, a line marks `n lam`, below which the penalty suppresses a direction.
        memory: A matrix that would need more is refused.
        ax: Where to draw.
    """
    lam = None if lam is None else number("lam", lam, above=0)
    values = capacity.spectrum(kernel, X, memory=memory)
    ax, noise = axes(ax), len(values) * EPS * np.abs(values).max()
    kinds = (
        (values[values > noise], BLUE, "o", "eigenvalues"),
        (-values[values < -noise][::-1], VERMILION, "x", "negative eigenvalues, by size"),
    )
    for sizes, colour, marker, name in kinds:
        if len(sizes):
            ranks = np.arange(1, len(sizes) + 1)
            ax.semilogy(ranks, sizes, color=colour, marker=marker, markersize=3, lw=1, label=name)
    if lam is not None:
        ridge = len(values) * lam
        name = f"n lam: effective dimension {free_directions(values, ridge):,.1f}"
        ax.axhline(ridge, color=GREY, linestyle="--", label=name)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="rank", ylabel="eigenvalue of the Gram matrix")
    if ax.lines:
        ax.legend(fontsize="small")
    return ax
