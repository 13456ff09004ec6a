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
from kernelopt.backends.weights.multipliers import FALL, Multipliers
from kernelopt.backends.weights.response import Optimum, Response, response
from kernelopt.backends.weights.subproblem import Subproblem
from kernelopt.base.arrays import Array, Index
from kernelopt.penalties.separate import Group

#: The damping of the norms. At 1, a step is about as short as plain alternation's.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 0.1, 1e-7, 300.0
#: The most that V is taken to curve.
_STIFFEST = 1e5
#: A step that turns back is cut to this share of the last one, but by no more than this factor.
_BACK, _SHRINKING = 0.6, 5.0
#: After a step that is taken back, the next is shorter by this factor.
_RETRACTED = 3.0
#: A function of no weight is measured as if it had this share of a typical one's.
_SEED = 0.1
#: A forecast is worth judging once a step moves the objective by this multiple of `tol`.
NEAR = 1e3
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


class _Point(NamedTuple):
    """Amounts and prices in their `units`, and their derivatives in the weights and multipliers."""

    units: Array
    amounts: Array
    prices: Array
    of_amounts: Array
    of_prices: Array

    def first(self, count: int, shift: Array) -> "_Point":
        """The functions' part, after the multipliers have moved by `shift`."""
        amounts, prices = (
            np.clip(own[:count] + slopes[:count, count:] @ shift, own[:count] / 2, 2 * own[:count])
            for own, slopes in ((self.amounts, self.of_amounts), (self.prices, self.of_prices))
        )
        slopes = self.of_amounts[:count, :count], self.of_prices[:count, :count]
        return _Point(self.units[:count], amounts, prices, *slopes)

    def model(self) -> tuple[Array, Array]:
        """V's Hessian G; and what takes a change in the amounts less the prices to its cause.

        G may be zero or infinite in places. But 1 / (1 + G) takes that change to the amounts' own,
        and has its eigenvalues between 0 and 1. So it is found first, and put right.
        """
        difference = self.of_amounts - self.of_prices
        sizes = np.abs(difference).max(axis=0)
        causes = np.nan_to_num(np.linalg.pinv(np.nan_to_num(difference / sizes)) / sizes[:, None])
        share = np.nan_to_num(self.of_amounts @ causes)
        values, vectors = np.linalg.eigh((share + share.T) / 2)
        return (vectors * (1 / np.clip(values, 1 / _STIFFEST, 1) - 1)) @ vectors.T, causes

    def optimum(self, G: Array, damping: float, terms: Sequence[Group], levels: Array) -> Array:
        """The amounts at which the model and the real penalty add up to the least."""
        hessian = G + damping * np.diag(np.arange(len(G)) < len(G) - len(levels))
        problem = Subproblem(
            hessian, -hessian @ self.amounts - self.prices, self.units, terms, levels
        )
        return problem.solve(self.amounts, float(np.sum(self.amounts**2 + self.prices**2)) or 1.0)


class WeightSearch:
    """
    Args:
        free: The functions whose weights it may change.
        cautious: Whether constraints may need a function, which then vanishes only in two steps.
    """

    def __init__(self, thetas: Array, multipliers: Array, free: Index, *, cautious: bool) -> None:
        self.thetas, self.multipliers, self.free = thetas, Multipliers(multipliers), free
        self.cautious, self._fading = cautious, np.zeros(len(free), bool)
        #: The damping, and the longest step in the norms that is trusted.
        self.damping, self.radius, self._length = _FIRST_DAMPING, math.inf, math.inf
        #: The last step in the free functions' norms, and in their weights.
        self._stepped, self._moved = np.zeros((2, len(free)))

    def step(
        self,
        at: Optimum,
        terms: Sequence[Group],
        norms: Array,
        risks: Array,
        levels: Array,
        check_time: Callable[[], None],
    ) -> Forecast:
        """Moves the multipliers and then the weights, from the optimum at the present ones.

        Args:
            terms: Those of h.
            norms: r, for all the functions.
            risks: The caps' heights, which are to be at most their `levels`.
        """
        count, before = len(self.free), np.r_[self.thetas[self.free], self.multipliers.values]
        own = [term for term in terms if term.members[0] in self.free]
        own = [replace(term, members=np.searchsorted(self.free, term.members)) for term in own]
        moves, mu = response(at, check_time), before[count:]
        point = self._point(at, moves, norms, risks, np.abs(risks) + np.abs(levels))
        if len(mu):
            G = point.model()[0]
            change = point.optimum(G, self.damping, own, levels) - point.amounts
            self.multipliers.move(
                ((point.prices - G @ change) / point.units)[count:], risks - levels
            )
        linear = np.r_[np.zeros(count), self.multipliers.values - mu]
        size = float(np.abs(linear[count:]) @ np.abs(risks - levels))
        if count:
            shifted = point.first(count, mu * np.log(self.multipliers.values / mu))
            linear[:count], length = self._move_weights(shifted, own)
            size += length
        taken = np.r_[self.thetas[self.free], self.multipliers.values] - before
        shares = np.abs(point.amounts * point.prices)
        is_long = np.abs(taken) > _SHORT * np.r_[point.units[:count] ** 2, mu]
        if (is_long & (shares > 1e-6 * shares.sum())).any():
            dual = at.form.factors(self.multipliers.values / mu) * at.dual
            return Forecast(dual, np.zeros(len(moves.offsets)), size, False)
        return Forecast(at.dual + moves.dual @ linear, moves.offsets @ linear, size, True)

    def retract(self) -> None:
        """Forgets the last step, which raised the objective, and trusts less of the next."""
        self.radius = min(self.radius, self._length) / (2 * _RETRACTED)
        self._stepped, self._moved = np.zeros((2, len(self.free)))

    def _point(
        self, at: Optimum, moves: Response, norms: Array, risks: Array, sizes: Array
    ) -> _Point:
        thetas, mu, used = self.thetas[self.free], self.multipliers.values, self.thetas > 0
        z, eye = np.sqrt(np.maximum(at.pulls @ at.dual, 0)), np.eye(len(thetas) + len(mu))
        typical = float(np.mean(norms[used] ** 2 / self.thetas[used]))
        seeds = np.where(z * typical > 0, _SEED * typical / z**2, self.thetas.max())
        reach = thetas + np.minimum(seeds, 1e6 * self.thetas.max())
        units = np.sqrt(np.r_[reach, np.where(sizes > 0, sizes, 1) / mu])
        dz = at.pulls @ moves.dual / np.where(z > 0, z, np.inf)[:, None]
        dr = np.maximum(z, 1e-100)[:, None] * eye[: len(z)] + thetas[:, None] * dz
        return _Point(
            units, np.r_[norms[self.free], risks] / units, np.r_[z, mu] * units,
            np.vstack([dr, moves.risks]) / units[:, None],
            np.vstack([dz, eye[len(z) :]]) * units[:, None],
        )  # fmt: skip

    def _move_weights(self, point: _Point, terms: Sequence[Group]) -> tuple[Array, float]:
        """Returns their change to first order, and about how far that moves the objective."""
        (G, causes), thetas, reach = point.model(), self.thetas[self.free], point.units**2
        r = self._trusted(point, G, terms)
        z = point.prices - G @ (r - point.amounts)
        # theta is r / z, and this is 1, unless the solver was inexact.
        bias = np.nan_to_num(thetas * point.prices / (reach * point.amounts), nan=1.0).clip(0.5, 2)
        ceiling = np.maximum(math.exp(LARGEST_STEP) * np.where(thetas > 0, thetas, reach), reach)
        wanted = np.nan_to_num(np.where(z > 0, bias * reach * r / z, ceiling))
        wanted = np.where(r == 0, thetas / FALL, np.clip(wanted, thetas / FALL, ceiling))
        gone = (r == 0) & (self._fading | (not self.cautious))
        if gone.sum() == len(self.thetas):  # a ridge problem needs one
            gone[np.argmax(thetas)] = False
        wanted[gone] = 0
        # Where the norms stand still the weights can swing, and no damping of the norms helps.
        step, last = (point.prices / reach * each for each in (wanted - thetas, self._moved))
        if step @ last < 0 and (excess := math.sqrt((step @ step) / (last @ last))) > 1:
            wanted = thetas + (wanted - thetas) * max(_BACK / excess, 1 / _SHRINKING)
        self._fading, self._moved, self.thetas = r == 0, wanted - thetas, self.thetas.copy()
        self.thetas[self.free] = wanted
        change = r - point.amounts, z - point.prices
        return causes @ (change[0] - change[1]), float(np.sum(np.square(change)))

    def _trusted(self, point: _Point, G: Array, terms: Sequence[Group]) -> Array:
        """The model's optimum within the radius. That shrinks when a step would undo the last."""

        def step_at(damping: float) -> Array:
            self.damping = min(max(damping, _LEAST_DAMPING), _MOST_DAMPING)
            return point.optimum(G, self.damping, terms, np.zeros(0)) - point.amounts

        last = self._stepped / point.units
        step = longer = step_at(self.damping / (10 if last.any() else 1))
        length, before = float(np.linalg.norm(step)), float(np.linalg.norm(last))
        if step @ last < 0 and length > _BACK * before:
            self.radius = max(_BACK * before, min(self.radius, length) / _SHRINKING)
        else:
            self.radius = min(2 * self.radius, 30 * length or math.inf)
        while (
            length := float(np.linalg.norm(step))
        ) > self.radius and self.damping < _MOST_DAMPING:
            longer, step = step, step_at(max(4, 1.5 * length / self.radius) * self.damping)
        if length < self.radius < (most := float(np.linalg.norm(longer))):
            step = step + (longer - step) * (self.radius - length) / (most - length)
        self._stepped, self._length = step * point.units, float(np.linalg.norm(step))
        return np.maximum(point.amounts + step, 0)
