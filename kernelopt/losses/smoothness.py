"""Whether a custom loss has kinks or straight stretches, as far as a sample of its rows shows.

It only chooses a solver. A wrong answer costs time.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from kernelopt.losses.by_values import ValueLoss

#: The ends of the cells about each minimum, in units. Round numbers are likely to be kinks.
_GRID = np.linspace(-7.3, 7.9, 33)
#: A cell is halved so many times. It has a kink if the slope still rises by this share as much.
_HALVINGS, _JUMP = 14, 2.0**-5
#: Rises below this share of the rise within a unit of the minimum may be rounding.
_FAINT = 2.0**-20


@np.errstate(all="ignore")
def smoothness(loss: "ValueLoss") -> tuple[bool, bool]:
    """Whether it is finite and has no kink; and whether it is straight in places.

    To find a kink, it follows the half of each cell in which the slope rises more.
    """
    rows = np.unique(loss.like[loss.sample])
    points = loss.lowest[rows, None] + loss.unit * _GRID
    value, slopes = (
        each.reshape(points.shape) for each in loss.tangent(points.ravel(), rows.repeat(len(_GRID)))
    )
    if not (np.isfinite(slopes).all() and np.isfinite(loss.value(np.zeros(len(loss.rows)))).all()):
        return False, False
    noise, rises = 4 * loss.slope_error(points, value, slopes)[:, 1:], np.diff(slopes)
    near = np.abs(_GRID[1:]) < 1.25
    least = noise + _FAINT * rises[:, near].sum(axis=1, keepdims=True)
    straight = (rises <= noise)[:, np.abs(_GRID[1:]) < 3].any() or (np.diff(value) == 0).any()
    row, cell = np.nonzero(rises > least)
    left, before, after = points[row, cell], slopes[row, cell], slopes[row, cell + 1]
    for width in loss.unit * (_GRID[1] - _GRID[0]) / 2.0 ** np.arange(1, _HALVINGS + 1):
        middle = loss.tangent(left + width, rows[row])[1]
        second = after - middle > middle - before
        left = left + width * second
        before, after = np.where(second, middle, before), np.where(second, after, middle)
    jumps = after - before > np.maximum(_JUMP * rises, least)[row, cell]
    return len(row) > 0 and not jumps.any(), bool(straight)
