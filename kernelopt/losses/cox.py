"""Cox's partial likelihood, by running sums over the rows in the order of their times.

With S_i the sum of s_j exp(p_j) over the rows still at risk at time t_i, and e the events,

    L = sum_i s_i e_i (log S_i - p_i),      v_j = e_j - exp(p_j) sum_{t_i <= t_j} s_i e_i / S_i.

All sums are kept as logarithms, so no score overflows. If the events at one time have the weight
d, they add at least d log d to L, by Jensen's inequality. That is the floor.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, as_floats
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import cp
from kernelopt.losses.base import Formulas
from kernelopt.losses.coupled import BoundJoint, ClosedJoint, Local
from kernelopt.numerics.ball import FUNCTION_ERROR, TINY, Ball, U
from kernelopt.numerics.doubled import dot
from kernelopt.numerics.intervals import Interval, known
from kernelopt.numerics.running import RunningSum, enclose_running_log_sum, running_log_sum


@dataclass(frozen=True)
class Cox(ClosedJoint):
    """Minus the log partial likelihood of proportional hazards, with Breslow's rule for ties.

    p is the log of the relative hazard. y has the columns (time, event), where an event of 0 means
    that the row was censored. In a data frame or a structured array, such as scikit-survival's, a
    boolean event may come first, and the times may be durations. A sample weight of 2 counts a row
    twice. Adding a constant to p changes nothing, so an intercept is held at 0.
    """

    _formulas = Formulas(
        r"\sum_i s_i e_i (\log \sum_j [t_j \ge t_i] s_j \exp p_j - p_i), \quad y = (t, e)", ""
    )

    def expression(self, p: Any, y: Array, sample_weight: Any = None) -> Any:
        """It has a term for each pair of an event's time and a row at risk then."""
        times, events = self._targets(y).T
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        if not (seen := weights * events > 0).any():
            return 0 * cp.sum(p)
        moments, places = np.unique(times[seen], return_inverse=True)
        tied = np.bincount(places, weights[seen])
        at_risk = (np.flatnonzero((times >= moment) & (weights > 0)) for moment in moments)
        logs = [cp.log_sum_exp(p[rows] + np.log(weights[rows])) for rows in at_risk]
        return tied @ cp.hstack(logs) - (weights * events) @ p

    def _targets(self, y: Any) -> Array:
        y = as_floats(_in_order(y), "y")
        if y.ndim != 2 or y.shape[1] != 2:
            raise InputError(
                f"{self!r} takes y as two columns, time and event, but y has shape {y.shape}. "
                "Pass numpy.column_stack([time, event]), in a Problem or a Minimize."
            )
        if len(wrong := np.flatnonzero((y[:, 1] != 0) & (y[:, 1] != 1))):
            raise InputError(
                f"The second column of y is the event: 1, or 0 if censored. It is "
                f"{y[wrong[0], 1]:g} at row {wrong[0]}. Give the columns as (time, event)."
            )
        return y

    def _check_width(self, width: int | None) -> None:
        if width is not None:
            raise InputError(f"{self!r} takes one expression, not a list. Add them: f(X) + g(X).")

    def _check_solvable(self, y: Array, width: int | None) -> None:
        if not y[:, 1].any():
            raise InputError(
                f"No row with weight has an event, so {self!r} is 0 for every model. The second "
                "column of y must be 1 where the event was seen, and 0 where the row was censored."
            )

    def _closed(self, y: Array, weights: Array, width: int | None) -> BoundJoint:
        return _BoundCox(y, weights)


def _in_order(y: Any) -> Any:
    """Two named columns as (time, event). One that is boolean is the event, wherever it stands."""
    names = getattr(getattr(y, "dtype", None), "names", None) or getattr(y, "columns", ())
    if len(set(names)) != 2 or len(names) != 2:
        return y
    first, second = (np.asarray(y[name]) for name in names)
    is_swapped = first.dtype.kind == "b" != second.dtype.kind
    times, events = (second, first) if is_swapped else (first, second)
    if times.dtype.kind in "mM":  # only their order counts
        times = np.where(np.isnat(times), np.nan, np.unique(times, return_inverse=True)[1])
    return np.column_stack([times, events])


class _BoundCox(BoundJoint):
    """Its own arrays are in `order`: the rows that are ever at risk, from the latest time back.

    Attributes:
        ends: For each time at which there are events, the place of the last row at risk.
        moments: For each place, the first of those times at which it is at risk.
        tied: d for each of those times. The weights are scaled so that the largest is near 1.
    """

    def __init__(self, y: Array, sample_weight: Array) -> None:
        super().__init__(y, sample_weight, None)
        times, self.events = y.T
        order = np.argsort(-times, kind="stable")
        self.order = order = order[times[order] >= times[self.events > 0].min(initial=np.inf)]
        earlier = np.unique(-times[self.events > 0])
        self.ends = np.searchsorted(-times[order], earlier, side="right") - 1
        self.moments = np.searchsorted(self.ends, np.arange(len(order)))
        exponent = math.frexp(sample_weight.max())[1] - 1
        self.weights = np.ldexp(sample_weight, -exponent)
        self.seen = (self.weights * self.events)[order]
        self.tied = np.bincount(self.moments, self.seen, len(self.ends))
        self.log_weights = _log(Ball(self.weights[order]))
        whole = (sample_weight == np.rint(sample_weight)).all() and sample_weight.sum() < 2**53
        additions = 0 if whole else np.bincount(self.moments, self.seen > 0, len(self.ends))
        self.log_tied = _log(Ball(self.tied, additions * U * self.tied))
        unscaled = self.log_tied + _log(Ball(np.float64(2.0))) * float(exponent)
        self.base = self.shares(self._over_events(unscaled[self.moments]), self.weights)
        self.floor, self.constant = np.zeros(self.size), self.base.value
        self.high = self.events.copy()

    def _over_events(self, each: Ball) -> Ball:
        used = self.seen > 0
        total = dot(self.seen[used], each.value[used])
        return known(total.value, total.error + self.seen[used] @ each.error[used])

    def _centred(self, p: Array) -> Array:
        own = p[self.order]
        return own - own.max(initial=-np.inf)

    def value(self, p: Array) -> Array:
        own = self._centred(p)
        excess = running_log_sum(own + self.log_weights.value)[self.ends] - self.log_tied.value
        return np.full(self.size, self.seen @ (excess[self.moments] - own) / self.weights.sum())

    def at(self, p: Array) -> Local:
        return _Hazards(self, self._centred(p))

    @property
    def cones(self) -> int:
        return int(np.sum(self.ends + 1))

    def differences(self) -> tuple[Index, Index]:
        return self.order[1:], self.order[:-1]

    def _enclose_log_risks(self, p: Ball) -> tuple[Ball, Ball]:
        """p less a constant, which changes neither L nor v; and log S - log d for that."""
        own = p[self.order] - p.value[self.order].max()
        return own, enclose_running_log_sum(own + self.log_weights)[self.ends] - self.log_tied

    def enclose(self, p: Ball) -> Ball:
        own, excess = self._enclose_log_risks(p)
        return self.shares(self._over_events(excess[self.moments] - own), self.weights)

    def enclose_dual(self, q: Array) -> Ball:
        own, excess = self._enclose_log_risks(Ball(q))
        logs = own + enclose_running_log_sum(-excess[::-1])[::-1][self.moments]
        expected = Interval(np.exp(logs.lower), np.exp(logs.upper)).widened(FUNCTION_ERROR, TINY)
        found = self.events[self.order] - expected.around(np.exp(logs.value))
        v, error = np.zeros((2, self.size))
        v[self.order], error[self.order] = found.value, found.error
        return known(v, error)


def _log(x: Ball) -> Ball:
    """Of a ball whose radius is a tiny share of its centre."""
    logs = np.log(x.value)
    return known(logs, FUNCTION_ERROR * np.abs(logs) + x.error / (x.value - x.error))


class _Hazards(Local):
    """Each risk set is a distribution, and the Hessian is the sum of d times their covariances."""

    def __init__(self, bound: _BoundCox, own: Array) -> None:
        self.bound, self.at_risk = bound, RunningSum(own + bound.log_weights.value)
        self.hazards = RunningSum((bound.log_tied.value - self.at_risk.logs[bound.ends])[::-1])
        self.expected = np.exp(own + self.hazards.logs[::-1][bound.moments])
        self.v = bound.events - self._in_place(self.expected)

    def _in_place(self, ordered: Array) -> Array:
        found = np.zeros(self.bound.size)
        found[self.bound.order] = ordered
        return found

    def bend(self, direction: Array) -> Array:
        bound, moves = self.bound, direction[self.bound.order]
        means = self.at_risk.means(moves)[bound.ends]
        moves -= self.hazards.means(means[::-1])[::-1][bound.moments]
        return self._in_place(self.expected * moves)

    def diagonal(self) -> Array:
        return self._in_place(self.expected)

    dominant = diagonal
