"""A general form as the ridge solvers see it: one function, under one squared norm.

With f_m = s_m g_m and s_m^2 = 2 rho theta_m, the sum of |f_m|^2 / (2 theta_m) is rho |g|^2, and s
goes into the map A. Each cap's terms are weighted by its multiplier. Each constraint is scaled to
be of the size of a typical loss term, and the objective so that the weights add up to 1.
"""

import math
from dataclasses import replace

import numpy as np

from kernelopt.backends.general.aim import with_bounds
from kernelopt.backends.run import Run
from kernelopt.backends.weights.search import free_members
from kernelopt.base.arrays import Array
from kernelopt.base.lazy import sparse
from kernelopt.form import Candidate
from kernelopt.form.maps import SparseMap
from kernelopt.gram import Gram
from kernelopt.penalties import SquaredNorm
from kernelopt.penalties.bound import RadialCost
from kernelopt.penalties.separate import terms_of

#: A constraint is scaled up by at most this much beyond the size of its terms, which cancel.
_MOST_GAIN = 1e4
#: float32 serves while no term's parts are more than this many times a typical term.
_FLOAT32_GAIN = 30.0


class RidgeView(Run):
    """The run as a solver sees it, at these weights. Candidates go `outward` to be judged."""

    def __init__(self, run: Run, thetas: Array, multipliers: Array) -> None:
        assert run.aim is not None
        vars(self).update(vars(run))
        self.outer, self.aim, form = run, run.aim, run.judge.form.priced(multipliers)
        self.multipliers, self.total = multipliers, float(form.weights.sum())
        self.rho, functions = 0.5 / float(thetas.max()) / self.total, np.sqrt(thetas / thetas.max())
        self.of_rows = functions[form.owners]
        self.of_terms = self._scales(functions)
        self.terms = run.aim.terms.scaled(self.of_terms, functions)
        typical = math.sqrt(self.terms.diagonal.mean())
        self.terms.has_float32 &= np.median(self.terms.magnitudes()) <= _FLOAT32_GAIN * typical
        matrix = sparse.diags_array(self.of_terms) @ form.matrix @ sparse.diags_array(self.of_rows)
        weights = form.weights / self.total
        offsets = form.offsets.scaled(self.of_terms, self.total, weights)
        self.form = replace(
            form, map=SparseMap(matrix), weights=weights, offsets=offsets,
            cost=RadialCost(SquaredNorm(), self.rho),
        )  # fmt: skip
        self.retarget()

    def _scales(self, functions: Array) -> Array:
        """Powers of two, which round nothing."""
        assert self.aim is not None
        form = self.judge.form
        scales, span = np.ones(len(form.weights)), form.limit_span
        if form.limits:
            terms = self.aim.terms.scaled(scales, functions)
            lengths = np.sqrt(np.maximum(terms.diagonal, (terms.magnitudes() / _MOST_GAIN) ** 2))
            typical = math.sqrt(np.mean(lengths[: span.start or None] ** 2)) or 1.0
            columns = np.abs(form.offsets.columns)
            shares = columns[:, span] / np.where(span.start, _largest(columns[:, : span.start]), 1)
            sizes = np.maximum(lengths[span] / typical, shares.max(axis=0, initial=0))
            scales[span] = np.exp2(-np.rint(np.log2(np.where(sizes > 0, sizes, 1))))
        return scales

    def retarget(self) -> None:
        """Takes up the aim's present margins."""
        assert self.aim is not None
        if self.form.limits:
            scales = self.of_terms[self.form.limit_span, None]
            self.form = with_bounds(self.form, scales * self.aim.form.blocks[-1].targets)

    def outward(self, own: Candidate) -> Candidate:
        return Candidate(
            self.of_rows * own.coef,
            own.offsets,
            self.total * self.of_terms * own.dual,
            self.multipliers,
        )

    def inward(self, given: Candidate) -> Candidate:
        dual = given.dual / (self.total * self.of_terms)
        return Candidate(
            given.coef / np.where(self.of_rows, self.of_rows, np.inf), given.offsets, dual
        )

    def times(self, coef: Array) -> Array:
        return self.of_values(self.judge.times(self.of_rows * coef))

    def of_values(self, fitted: Array) -> Array:
        """The values of g, from those of f."""
        return fitted / np.where(self.of_rows, self.of_rows, np.inf)

    def term_gram(self, gram: Gram) -> Gram:
        return self.terms

    def report(self, relative_gap: float, objectives: tuple[float, float] | None = None) -> None:
        form = self.judge.form
        if objectives is not None and not (form.caps or len(free_members(terms_of(form.cost)))):
            self.outer.report(
                relative_gap, (self.total * objectives[0], self.total * objectives[1])
            )
        else:
            self.outer.report(relative_gap)


def _largest(columns: Array) -> Array:
    """Of each offset's coefficients; 1 if it has none."""
    largest = columns.max(axis=1, initial=0, keepdims=True)
    return np.where(largest > 0, largest, 1.0)
