"""A proved upper bound on a convex conjugate, from bounds on the function's values alone.

G(x) = s x - f(x) is concave and f*(s) is its supremum, so any single trial x errs on the unsafe
side. A search, which need not be trusted, finds a point m near the maximum. The proof then uses one
fact: a chord of a concave function, continued past either end, lies above the function.
"""

from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.numerics.ball import SAFE, TINY, U
from kernelopt.numerics.functions import OVERFLOW, Convex, RowFunction
from kernelopt.numerics.intervals import Interval, exactly

_DOUBLINGS, _HALVINGS = 80, 160
#: By how much each rung of the proof's ladder is further from m than the one before.
_RUNGS = (4.0, 4.0, *[16.0] * 62)
#: The search's idea of the rounding in G, relative to the size of its two terms.
_NOISE = 2 * EPS
#: How far out, in units of the argument's scale, asymptotic slopes are measured.
DISTANT = 2.0**40
#: An overflow after a value this large is the function's own, and no slope in use gets there.
HUGE = 1e200


class Supremum(NamedTuple):
    """`bound` is at least sup G, and `attained` is G(point) as computed."""

    bound: Array
    attained: Array
    point: Array


def conjugate_bound(
    function: Convex,
    s: Array,
    start: Array,
    scale: Array,
    slopes: Interval | None = None,
    step: Array | None = None,
) -> Supremum:
    """Bounds f* at s, or over `slopes` around it, for all rows. Each f is finite at `start`.

    With a `step` over which G falls by little, `start` is taken for the maximum, with no search.
    """
    with np.errstate(all="ignore"):
        if step is None:
            start, step = _search(function.value, s, start, scale)
        bound = _prove(function, slopes or exactly(s), start, step, scale)
        return Supremum(bound, s * start - function.value(start, np.arange(len(s))), start)


def _search(function: RowFunction, s: Array, start: Array, scale: Array) -> tuple[Array, Array]:
    """A point near each maximum, and a step over which G falls by little."""

    def gains(p: Array, rows: Index) -> tuple[Array, Array]:
        value, linear = function(p, rows), s[rows] * p
        return linear - value, _NOISE * (np.abs(linear) + np.abs(value))

    def neighbours(rows: Index, step: Array) -> tuple[Array, Array, Array]:
        """G on either side, and the rounding in the higher of the two."""
        points = np.concatenate([point[rows] - step, point[rows] + step])
        both, noise = (each.reshape(2, -1) for each in gains(points, np.concatenate([rows, rows])))
        return both[0], both[1], np.where(both[0] > both[1], noise[0], noise[1])

    everything = np.arange(len(s))
    point, step = start.copy(), np.abs(start) + scale
    best = gains(point, everything)[0]
    left, right = np.empty((2, len(s)))
    rows = everything
    for _ in range(_DOUBLINGS):
        left[rows], right[rows], noise = neighbours(rows, step[rows])
        rows = rows[np.maximum(left[rows], right[rows]) > best[rows] + 2 * noise]
        if len(rows) == 0:
            break
        point[rows] += np.where(right[rows] > left[rows], step[rows], -step[rows])
        best[rows] = np.maximum(left[rows], right[rows])
        step[rows] *= 2

    rows = np.setdiff1d(everything, rows, assume_unique=True)
    for _ in range(_HALVINGS):
        size = np.abs(s[rows] * point[rows]) + np.abs(best[rows])
        wide = best[rows] - np.minimum(left[rows], right[rows]) > 16 * _NOISE * size
        rows = rows[wide & (step[rows] > 4 * EPS * (np.abs(point[rows]) + EPS * scale[rows]))]
        if len(rows) == 0:
            break
        step[rows] /= 2
        lower, upper, _ = neighbours(rows, step[rows])
        centre = best[rows]
        to_left, to_right = (lower > centre) & (lower >= upper), (upper > centre) & (upper > lower)
        left[rows] = np.where(to_left, left[rows], np.where(to_right, centre, lower))
        right[rows] = np.where(to_right, right[rows], np.where(to_left, centre, upper))
        best[rows] = np.where(to_left, lower, np.where(to_right, upper, centre))
        point[rows] += step[rows] * (to_right.astype(float) - to_left)
    return point, step


def _prove(function: Convex, slopes: Interval, point: Array, step: Array, scale: Array) -> Array:
    """An upper bound on sup G for all of `slopes`, whatever the point m and the step are.

    It follows R(t) = G(m +- t) - G(m) along each side of m, on rungs t_1 < t_2 < ...

    - Up to t_1, R is at most the chord from the other side's first rung through m. Where that rung
      is outside the domain, the chord from t_2 through t_1 serves.
    - From t_j to t_(j+1), R(t) <= R(t_j) t / t_j, by the chord from m.
    - So once R(t_j) <= 0, it stays so. Where s t only falls, f's `least` value caps the rest too.
    """
    count = len(point)
    everything = np.arange(count)
    noise = function.noise(point, everything, scale)
    point, step, centre = _well_inside(function, point, step, scale, noise)
    # Each side of each row is a ray. Along it, the linear term grows at a rate in this interval.
    rows, sign = np.tile(everything, 2), np.repeat([-1.0, 1.0], count)
    slowest = np.concatenate([-slopes.upper, slopes.lower])
    fastest = np.concatenate([-slopes.lower, slopes.upper])
    least = np.broadcast_to(function.least, count)

    def rung(rays: Index, distance: Array) -> tuple[Array, Array, Array]:
        """The t that is reached, and the least and the greatest R(t)."""
        at = rows[rays]
        x = point[at] + sign[rays] * distance
        t, values = np.abs(x - point[at]), function.within(x, at, noise[at])
        fall = _excess(-slowest[rays] * t, centre.lower[at] - values.upper)
        return t, -fall, _excess(fastest[rays] * t, values.lower - centre.upper[at])

    rays = np.arange(2 * count)
    t, lowest, rise = rung(rays, step[rows])
    cap = np.maximum(-np.roll(lowest, count), 0) * (t / np.roll(t, count))
    if len(edge := np.flatnonzero(~(cap < np.inf))):
        further, below, _ = rung(edge, 2 * t[edge])
        drop = np.maximum(rise[edge] - below, 0)
        cap[edge] = np.maximum(rise[edge], 0) + drop * (t[edge] / (further - t[edge]))
    for growth in _RUNGS:
        rest = _excess(fastest[rays] * t, (least - centre.upper)[rows[rays]])
        enough = np.maximum(cap[rays], growth * rise)
        settled = (rise > 0) & (fastest[rays] <= 0) & (rest <= enough)
        cap[rays[settled]] = np.maximum(cap[rays], rest)[settled]
        going = ~(settled | (rise <= 0))
        rays, before, risen = rays[going], t[going], rise[going]
        if len(rays) == 0:
            break
        t, _, rise = rung(rays, growth * before)
        cap[rays] = np.maximum(cap[rays], risen * (t / before))
    cap[rays] = np.inf
    linear = np.maximum(slopes.lower * point, slopes.upper * point)
    bound = _excess(_excess(linear, centre.lower), -SAFE * np.maximum(cap[:count], cap[count:]))
    return np.where(slopes.is_not_zero(), bound, np.minimum(bound, -least))


def _excess(a: Array, b: Array) -> Array:
    """At least a - b, where each has been rounded twice at most; +inf if nothing is known."""
    difference = a - b
    padded = difference + 5 * U * (np.abs(a) + np.abs(b)) + TINY * (a != 0)
    return np.where(difference == -np.inf, -np.inf, np.fmin(padded, np.inf))


def _well_inside(
    function: Convex, point: Array, step: Array, scale: Array, noise: Array
) -> tuple[Array, Array, Interval]:
    """The points and steps, moved where rounding leaves the domain in doubt; and f there."""
    everything = np.arange(len(point))
    centre = function.within(point, everything, noise)
    doubtful = ~(centre.upper < np.inf)
    if not doubtful.any():
        return point, step, centre
    step = np.where(doubtful, 2.0**-46 * (np.abs(point) + scale), step)
    inward = np.where(function.value(point + step, everything) < np.inf, step, -step)
    point = np.where(doubtful, point + inward / 2, point)
    return point, step, function.within(point, everything, noise)


def slope_range(function: Convex, inside: Array, scale: Array) -> tuple[Array, Array]:
    """Slopes that each function certainly attains, so that its conjugate is finite between them.

    They are distant secants, drawn in by more than their rounding, so that the proof's ladder can
    see G fall. They are infinite where the domain ends. An overflow is no such end: the secant is
    then taken before it, and for slopes up to that one the supremum lies before it too.
    """
    rows = np.arange(len(inside))
    reach = np.exp2(np.ceil(np.log2(DISTANT * (scale + np.abs(inside)))))

    def outward(sign: float) -> Array:
        near, far = sign * reach, 2 * sign * reach
        ended = np.flatnonzero(function.value(far, rows) == np.inf)
        if function.measured and len(ended):
            last, beyond = domain_edge(function.value, inside[ended], far[ended], ended)
            early = function.value(last, ended) < HUGE
            ended, last, beyond = ended[early], last[early], beyond[early]
            if any(OVERFLOW in each for each in function.restrictions(beyond, ended)):
                near[ended], far[ended] = (inside[ended] + last) / 2, last
        noise = function.noise(far, rows, scale)
        first, second = function.within(near, rows, noise), function.within(far, rows, noise)
        doubt = first.upper - first.lower + second.upper - second.lower
        slope = -_excess(first.upper + 2 * doubt, second.lower) / np.abs(far - near)
        unknown = np.where(function.value(far, rows) == np.inf, np.inf, -np.inf)
        return np.where(np.isfinite(slope), slope, unknown)

    with np.errstate(all="ignore"):
        low, high = -outward(-1.0), outward(1.0)
        # An affine function has one slope, at which `_prove` cannot see G fall.
        flat = np.flatnonzero(low > high)
        rise = function.value(reach[flat], flat) - function.value(-reach[flat], flat)
        low[flat] = high[flat] = np.nan_to_num(rise / (2 * reach[flat]))
    return low, high


def domain_edge(
    function: RowFunction, inside: Array, outside: Array, rows: Index
) -> tuple[Array, Array]:
    """Points on either side of where each function turns infinite, by bisection."""
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        if ((middle == inside) | (middle == outside)).all():
            break
        finite = function(middle, rows) < np.inf
        inside, outside = np.where(finite, middle, inside), np.where(finite, outside, middle)
    return inside, outside
