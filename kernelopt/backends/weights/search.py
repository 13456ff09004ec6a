"""Newton's method for each function's weight and each cap's multiplier.

Let V(r, b) be the least risk of functions with norms up to r, whose caps' risks are at most b. It
is convex, and the real problem is to minimise V(r, b) + h(r) over b <= c. A ridge problem, with the
penalty sum r_m^2 / (2 theta_m) and the multipliers mu, is solved at a point where V has the
gradient -(z, mu), and r = theta z. Its `response` gives V's Hessian there. So each step minimises
that quadratic model plus the real h, and reads the next theta = r / z and mu off the model. A
function whose r is 0 gets the weight 0, and comes back if its z grows.

Below, (r, b) are the *amounts* and (z, mu) their *prices*, in units that make the two alike.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelopt.backends.ridge import LARGEST_STEP, ROUGH
from kernelopt.backends.weights.response import Optimum, Response, response
from kernelopt.backends.weights.subproblem import Subproblem
from kernelopt.base.arrays import Array, Index
from kernelopt.penalties.separate import Group

#: The damping at first and at least. At 1, a step is as short as plain alternation's.
_FIRST_DAMPING, _LEAST_DAMPING = 0.1, 1e-7
#: That of the multipliers, whose steps have limits of their own.
_PRICE_DAMPING = 1e-3
#: A step is at most these multiples of the last one, if it turns back and if it does not.
_BACK, _ON = 0.6, 2.0
#: A function of no weight is measured as if it had this share of a typical one's.
_SEED = 0.1
#: The most by which a weight falls in one step, unless it vanishes.
_FALL = 100.0
#: A step is short if nothing that matters changes by more than this share.
_SHORT = 0.3


class Forecast(NamedTuple):
    """The optimum at the next weights, to first order.

    Attributes:
        dual: u, if the step is short, and otherwise the present u at the next multipliers.
        offsets: Their change.
        size: About how far the step moves the objective.
    """

    dual: Array
    offsets: Array
    size: float
    is_short: bool


def free_members(terms: Sequence[Group]) -> Index:
    """The functions whose penalty is not just their squared norm."""
    others = (term.members for term in terms if len(term.members) > 1 or not term.cost.ridge)
    return np.unique(np.hstack([np.zeros(0, np.intp), *others]))


def next_accuracy(forecast: Forecast, scale: float, gap: float, tol: float) -> float:
    """The relative gap to which the next ridge problem is worth solving."""
    return max(min(ROUGH, 0.01 * forecast.size / (scale or math.inf), 0.03 * gap), 0.05 * tol)


class WeightSearch:
    """
    Args:
        free: The functions whose weights it may change.
        cautious: Whether constraints may need a function, which then vanishes only in two steps.
    """

    def __init__(self, thetas: Array, multipliers: Array, free: Index, *, cautious: bool) -> None:
        self.thetas, self.multipliers, self.free = thetas, multipliers, free
        self.cautious, self.damping = cautious, _FIRST_DAMPING
        self._fading = np.zeros(len(free), bool)
        #: The free functions' r and z before the last step.
        self._last: tuple[Array, Array] | None = None
        #: For each multiplier: its last step in the logarithm, and its risk's excess before that.
        self._taken, self._excess = np.zeros((2, len(multipliers)))
        self._limits = np.full(len(multipliers), LARGEST_STEP)

    def step(
        self,
        at: Optimum,
        terms: Sequence[Group],
        norms: Array,
        risks: Array,
        levels: Array,
        check_time: Callable[[], None],
    ) -> Forecast:
        """Moves the weights, from the optimum at the present ones.

        Args:
            terms: Those of h.
            norms: r, for all the functions.
            risks: The caps' heights, which are to be at most their `levels`.
        """
        count, thetas, mu = len(self.free), self.thetas[self.free], self.multipliers
        r, z = norms[self.free], np.sqrt(np.maximum(at.pulls @ at.dual, 0))
        used, spans = self.thetas > 0, np.abs(risks) + np.abs(levels)
        typical = float(np.mean(norms[used] ** 2 / self.thetas[used]))
        seeds = np.where(z > 0, _SEED * typical / z**2, self.thetas.max())
        reach = thetas + np.minimum(seeds, 1e6 * self.thetas.max())
        units = np.sqrt(np.r_[reach, np.where(spans > 0, spans, 1) / mu])
        amounts, prices = np.r_[r, risks] / units, np.r_[z, mu] * units

        moves = response(at, check_time)
        share, controls = _linearised(at, moves, thetas, z, units)
        own = [term for term in terms if term.members[0] in self.free]
        own = [replace(term, members=np.searchsorted(self.free, term.members)) for term in own]
        wanted, expected = self._trusted(share, amounts, prices, units, own, levels)
        self._last, new_prices = (r, z), expected / units
        bias = np.where(r * z > 0, thetas * z / r, 1.0)
        self._move_weights((wanted * units)[:count], new_prices[:count], bias, reach)
        self._move_multipliers(new_prices[count:], risks - levels)

        size = float(np.sum((wanted - amounts) ** 2 + (expected - prices) ** 2))
        size += float(np.abs(self.multipliers - mu) @ np.abs(risks - levels))
        taken = np.r_[self.thetas[self.free] - thetas, self.multipliers - mu]
        matters = amounts * prices > 1e-6 * float(np.abs(amounts) @ prices)
        if ((np.abs(taken) > _SHORT * np.r_[reach, mu]) & matters).any():
            dual = at.form.factors(self.multipliers / mu) * at.dual
            return Forecast(dual, np.zeros(len(moves.offsets)), size, False)
        taken[:count] = (controls @ (wanted - amounts - (expected - prices)))[:count]
        return Forecast(at.dual + moves.dual @ taken, moves.offsets @ taken, size, True)

    def _trusted(
        self,
        share: Array,
        amounts: Array,
        prices: Array,
        units: Array,
        terms: Sequence[Group],
        levels: Array,
    ) -> tuple[Array, Array]:
        """The amounts and prices at the model's optimum, damped until the step is short enough."""
        count, rest = len(self.free), np.eye(len(units)) - share
        is_function, last = np.arange(len(units)) < count, np.zeros(count)
        if self._last is not None:
            before = self._last[0] / units[:count] - self._last[1] * units[:count]
            last = (amounts - prices)[:count] - before
            self.damping = max(self.damping / 10, _LEAST_DAMPING)
        size = float(amounts @ amounts + prices @ prices) or 1.0
        for _ in range(6):
            # Both the amounts and the prices are held back: G becomes 1 / (1 / G + damping).
            softness = np.where(is_function, self.damping, _PRICE_DAMPING)
            G = np.linalg.solve((share + softness[:, None] * rest).T, rest)
            hessian = (G + G.T) / 2 + self.damping * np.diag(is_function)
            problem = Subproblem(hessian, -hessian @ amounts - prices, units, terms, levels)
            wanted = problem.solve(amounts, size)
            expected = prices - G @ (wanted - amounts)
            step = (wanted - amounts - (expected - prices))[:count]
            allowed = (_BACK if step @ last < 0 else _ON) * float(np.linalg.norm(last))
            if not (excess := float(np.linalg.norm(step)) / (allowed or math.inf)) > 1:
                break
            self.damping = min(max(5 * excess * self.damping, 1e-3), 1e4)
        return wanted, expected

    def _move_weights(self, r: Array, z: Array, bias: Array, reach: Array) -> None:
        """`bias` is theta z / r as it was found, which is 1 if the solver was exact."""
        thetas = self.thetas[self.free]
        ceiling = np.maximum(math.exp(LARGEST_STEP) * np.where(thetas > 0, thetas, reach), reach)
        wanted = np.where(z > 0, np.clip(bias, 0.5, 2) * r / z, ceiling)
        wanted = np.clip(np.nan_to_num(wanted), thetas / _FALL, ceiling)
        gone = (r == 0) & (self._fading | (thetas == 0) | (not self.cautious))
        if gone.sum() == len(self.thetas):  # a ridge problem needs one
            gone[np.argmax(thetas)] = False
        self._fading, self.thetas = r == 0, self.thetas.copy()
        self.thetas[self.free] = np.where(gone, 0.0, np.where(r == 0, thetas / _FALL, wanted))

    def _move_multipliers(self, wanted: Array, excess: Array) -> None:
        """A risk may jump with its multiplier, or stand still, which no local model shows.

        So a step is at most half of one that overshot, and at least twice one that did little.
        """
        factors = np.maximum(np.nan_to_num(wanted / self.multipliers, nan=1.0), 1 / _FALL)
        steps = np.where(factors > 1, factors - 1, np.log(factors))  # risks fall as log mu does
        ratio, last = excess / np.where(self._excess, self._excess, np.inf), np.abs(self._taken)
        overshot, fell_short = ratio < -0.5, (ratio > 0.7) & (self._taken * excess > 0)
        self._limits = np.where(overshot, last / 2, 1.5 * self._limits).clip(1e-12, LARGEST_STEP)
        least = np.where(fell_short, 2 * last, np.minimum(last / 10, 0.1) * overshot)
        least = np.where(self._excess == 0, 0.01, least)
        is_slow = (steps * np.sign(excess) < least) & (least > 0)
        steps = np.where(is_slow, least * np.sign(excess), steps)
        self._taken, self._excess = np.clip(steps, -self._limits, self._limits), excess
        self.multipliers = self.multipliers * np.exp(self._taken)


def _linearised(
    at: Optimum, moves: Response, thetas: Array, z: Array, units: Array
) -> tuple[Array, Array]:
    """What takes a change in the amounts less the prices to the amounts', and to (theta, mu)'s.

    V's Hessian G may be zero or infinite in places. The first matrix is 1 / (1 + G), whose
    eigenvalues lie between 0 and 1, so that it can be put right whatever the errors.
    """
    count, eye = len(z), np.eye(len(units))
    dz = at.pulls @ moves.dual / np.where(z > 0, z, np.inf)[:, None]
    dr = np.maximum(z, 1e-100)[:, None] * eye[:count] + thetas[:, None] * dz
    amounts = np.vstack([dr, moves.risks]) / units[:, None]
    difference = amounts - np.vstack([dz, eye[count:]]) * units[:, None]
    sizes = np.abs(difference).max(axis=0)
    controls = np.nan_to_num(np.linalg.pinv(np.nan_to_num(difference / sizes)) / sizes[:, None])
    share = np.nan_to_num(amounts @ controls)
    values, vectors = np.linalg.eigh((share + share.T) / 2)
    return (vectors * np.clip(values, 0, 1)) @ vectors.T, controls
