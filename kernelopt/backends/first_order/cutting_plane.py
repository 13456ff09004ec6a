"""Cutting planes, with a line search from the best point (after Franc and Sonnenburg's OCAS).

In the scaling of `backends.finish`, each feasible dual point alpha gives a plane below the risk,
-sum psi(alpha) - w'F'alpha, whatever the offsets. Minimising |w|^2 / 2 plus the highest plane is
a small quadratic program over mixtures of the planes. Its value is a lower bound on the optimum,
and the same mixture of the dual points is what the certificate is offered.
"""

import math

import numpy as np

from kernelopt.backends.newton.line_search import step_length
from kernelopt.backends.offsets import best_offsets
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.run import Run
from kernelopt.backends.work import StallCounter
from kernelopt.base.arrays import Array
from kernelopt.form import Candidate, Form
from kernelopt.losses.base import Pieces

#: The most planes that are kept, if their dual points fit in half of the memory budget.
_PLANES = 400
#: A new plane touches the risk this far along from the best point to the planes' minimum.
_BEYOND = 0.1
#: Planes that may be added without halving the gap.
_PATIENCE = 500
_MIXING_STEPS = 20_000


class _Planes:
    """Each has a dual point, a normal F'alpha, a height, and a share in the present mixture."""

    def __init__(self, capacity: int, terms: int, width: int) -> None:
        self.duals, self.normals = np.empty((capacity, terms)), np.empty((capacity, width))
        self.heights, self.shares = np.zeros((2, capacity))
        self.products, self.count = np.zeros((capacity, capacity)), 0

    def add(self, dual: Array, normal: Array, height: float) -> None:
        place = self.count
        if place == len(self.shares):  # the two least used become their own mixture
            place, other = np.argsort(self.shares, kind="stable")[:2]
            if (total := self.shares[place] + self.shares[other]) > 0:
                pair = self.shares[[place, other]] / total
                mixed = (pair @ each[[place, other]] for each in self._arrays())
                self._put(other, *mixed)
                self.shares[other] = total
        else:
            self.count += 1
        self._put(place, dual, normal, height)
        self.shares[place] = self.count == 1

    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.duals, self.normals, self.heights

    def _put(self, place: int, dual: Array, normal: Array, height: Array | float) -> None:
        self.duals[place], self.normals[place], self.heights[place] = dual, normal, height
        products = self.normals[: self.count] @ normal
        self.products[place, : self.count] = self.products[: self.count, place] = products

    def mix(self, accuracy: float) -> tuple[Array, Array, float]:
        """The best mixture's dual point, its w, and its lower bound."""
        from kernelopt.backends.smo import inner, polylines

        count = self.count
        products, shares = self.products[:count, :count].copy(), self.shares[:count]
        heights, zero = self.heights[:count], np.zeros(count)
        pieces = Pieces(zero, zero + np.inf, heights, heights, zero, zero)
        slopes = heights - products @ shares
        level, violation = slopes.max(), float(slopes.max() - slopes[shares > 0].min())
        if violation > accuracy:
            scales = violation, float(np.diagonal(products).min()) or 1.0, 1.0
            lines, terms = polylines.from_pieces(pieces, zero + 1), np.arange(count)
            state = lines, terms, shares, products @ shares + level, np.array([0, count])
            scratch = np.zeros((4, count))
            inner.solve_block(
                products, *state, scales, accuracy / violation, _MIXING_STEPS, scratch
            )
        used = np.flatnonzero(shares)
        dual, w, height = (shares[used] @ each[used] for each in self._arrays())
        return dual, w, float(height - w @ w / 2)


def _touching(form: Form, p: Array) -> Array | None:
    """A v that meets the offsets' constraints, and is minus a slope of each loss at or near p."""
    loss = form.loss
    v = np.clip(loss.dual(p), loss.low, loss.high)
    if form.offsets.count == 0:
        return v
    for reach in loss.unit * np.geomspace(1e-7, 1e1, 5):  # terms on a kink take up the imbalance
        low, high = (np.clip(loss.dual(p + side * reach), loss.low, loss.high) for side in (1, -1))
        within = np.minimum(low, v), np.maximum(high, v)
        if (found := feasible_dual(form, form.weights * v, within)) is not None:
            return found
    return feasible_dual(form, form.weights * v)


def solve_by_cuts(run: Run) -> str:
    form, space, rho = run.form, run.gram.space, run.form.cost.ridge
    assert space is not None
    assert rho is not None
    rows, C = form.rows, form.weights / (2 * rho)
    capacity = min(_PLANES, run.gram.spare_memory // (16 * (len(rows) + space.width)))
    planes = _Planes(max(3, capacity), len(rows), space.width)
    best = run.current_start() or form.zero()
    coef, offsets, dual = best.coef, best.offsets, best.dual / (2 * rho)
    w, everything = space.gather(coef, np.arange(form.size)), np.arange(form.size)
    fitted = probe = space.apply(w, everything)
    run.latest = lambda: Candidate(coef, offsets, 2 * rho * dual)
    stall, gap, target = StallCounter(_PATIENCE), math.inf, 0.8 * run.tol
    while not stall.stalled:
        p = form.predictions(probe, best_offsets(form, probe, offsets))
        if (v := _touching(form, p)) is None:
            return "it found no plane that meets the offsets' constraints"
        planes.add(C * v, space.gather(C * v, rows), -float(C @ form.loss.phi(v, p)))
        dual, goal, bound = planes.mix(0.02 * gap if gap < math.inf else 0.0)
        far = space.apply(goal, everything)
        step = best_offsets(form, far, offsets) - offsets
        t = _best_share(form, C, (w, fitted, offsets), (goal - w, far - fitted, step))
        coef, w = coef + t * (form.per_row(dual) - coef), w + t * (goal - w)
        fitted = fitted + t * (far - fitted)
        offsets = best_offsets(form, fitted, offsets + t * step)
        probe = fitted + _BEYOND * (far - fitted)
        losses = form.loss.value(form.predictions(fitted, offsets))
        primal = float(w @ w / 2 + C @ losses + form.offsets.prices @ offsets / (2 * rho))
        gap = max(primal - bound, 0.0)
        relative = gap / (max(abs(primal), abs(bound)) or 1.0)
        run.report(relative, (2 * rho * primal, 2 * rho * bound))
        stall.see(gap)
        if relative <= target:
            run.offer(run.latest())
            if run.certified or gap == 0:
                break
            target /= 2
    run.offer(run.latest())
    return "the planes stopped closing the gap"


def _best_share(
    form: Form, C: Array, start: tuple[Array, ...], direction: tuple[Array, ...]
) -> float:
    """How much of the `direction`, in w, f and the offsets, to go from `start`."""
    p, move = form.predictions(*start[1:]), form.predictions(*direction[1:])
    price = float(form.offsets.prices @ direction[2]) * C[0] / form.weights[0]

    def slope(t: float) -> float:
        return (
            float(
                (start[0] + t * direction[0]) @ direction[0]
                - C * form.loss.dual(p + t * move) @ move
            )
            + price
        )

    at_zero = slope(0.0)
    return step_length(slope, at_zero, exact=True) if at_zero < 0 else 0.0
