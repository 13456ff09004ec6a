"""Compares a primal point with a dual point, and decides what that proves."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kernelopt.arrays import EPS, Array
from kernelopt.certificate import dual as duals
from kernelopt.certificate import primal as primals
from kernelopt.certificate.dual import DualPoint
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.certificate.products import Product
from kernelopt.certificate.report import KKT, Certificate
from kernelopt.errors import KerneloptError
from kernelopt.form import Candidate, Form
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.psd import Evidence, refute
from kernelopt.penalties.bound import RadialCost

#: Rounding in a sum of losses, relative to the sizes of its terms.
_SUM_ROUNDING = 8 * EPS
#: Where the optimum may be a perfect fit, this share of the trivial model's loss counts as zero.
_PERFECT_FIT = 1024 * EPS
#: The error that reusing a product may add to a prediction, as a share of `tol`, in its units.
_LEEWAY = 1e-3
#: A gap this many times further below zero than rounding explains is an error.
_CLEARLY = 1e3


@dataclass(frozen=True)
class Verdict:
    primal: PrimalPoint
    dual: DualPoint
    certificate: Certificate


class Judge:
    """Evaluates candidates for one problem with its own float64 kernel products.

    It checks the kernel before its first verdict. `evidence` stands in for that check only where
    the caller has made it already, on the same matrix or a larger one that contains it.
    """

    def __init__(
        self,
        form: Form,
        source: GramSource,
        gram: Gram,
        tol: float,
        evidence: Evidence | None = None,
    ) -> None:
        self.form, self.source, self.gram, self.tol = form, source, gram, tol
        self._evidence = evidence
        self._last = Product.zero(form.size)

    def check_kernel(self) -> Evidence:
        """Raises unless the kernel is valid for this problem."""
        if self._evidence is None:
            needs_psd = isinstance(self.form.cost, RadialCost)
            self._evidence = self.source.evidence(
                self.gram, needs_psd=needs_psd, used=self.form.used_rows
            )
        return self._evidence

    evidence = property(check_kernel)

    def follow(self, earlier: "Judge | None") -> "Judge":
        """Takes over the last product of a judge of the same model at another lam."""
        if earlier is not None and earlier.gram is self.gram:
            self._last = earlier._last
        return self

    def times(self, coef: Array) -> Array:
        """K @ coef, from the last call's where that is cheaper."""
        form = self.form
        plain = form.cost.ridge is not None and not form.loss.hard
        leeway = plain * _LEEWAY * self.tol * form.loss.unit
        self._last = self._last.at(coef, self.gram, leeway)
        return self._last.fitted

    def __call__(self, candidate: Candidate) -> Verdict:
        return self.bound(self.evaluate(candidate.coef, candidate.offsets), candidate.dual)

    def evaluate(self, coef: Array, offsets: Array, *, improve: bool = True) -> PrimalPoint:
        """With `improve`, the model may be rescaled to feasibility and given better offsets."""
        evaluate = primals.improve if improve else primals.evaluate
        with np.errstate(all="ignore"):  # a wild candidate gets an infinite gap
            if improve and isinstance(self.form.cost, RadialCost):
                coef = self.gram.compact(coef)
            fitted = self.times(coef)
            if self.evidence.psd == "sampled":
                refute(self.source.fitted, self.source.rows, self.gram, coef, fitted)
            point = evaluate(self.form, self.gram, coef, fitted, offsets)
        return replace(point, noise=point.noise + self._last.error) if self._last.error else point

    def bound(self, primal: PrimalPoint, dual: Array) -> Verdict:
        """The verdict on an evaluated model, by another dual point."""
        with np.errstate(all="ignore"):
            return self.compare(primal, duals.evaluate(self.form, self.gram, dual, primal))

    def compare(self, primal: PrimalPoint, dual: DualPoint) -> Verdict:
        form = self.form
        gap, relative, rounding, certified = math.inf, math.inf, 0.0, False
        with np.errstate(all="ignore"):
            u = form.weights * dual.v
            term_gaps = form.weights * (primal.losses + dual.phi) + u * primal.predictions
            stationarity = primal.penalty + dual.conjugate - float(u @ primal.fitted[form.rows])
            if math.isfinite(primal.objective - dual.objective):
                gap = primal.objective - dual.objective
                relative, rounding, certified = self._decide(primal, dual, u, gap)
        term_gaps = np.where(np.isnan(term_gaps), np.inf, np.maximum(term_gaps, 0))
        ridge = form.cost.ridge
        certificate = Certificate(
            primal_objective=primal.objective + form.constant,
            dual_objective=dual.objective + form.constant,
            gap=gap,
            relative_gap=relative,
            certified=certified and self.evidence.psd != "unchecked",
            tol=self.tol,
            rounding=rounding,
            kkt=KKT(max(0.0, stationarity), primal.violation, dual.moved, float(term_gaps.sum())),
            psd=self.evidence.psd,
            assumptions=self.evidence.assumptions + form.loss.assumptions + form.cost.assumptions,
            distance_bound=None if ridge is None else math.sqrt((abs(gap) + rounding) / ridge),
            row_gaps=form.per_row(term_gaps),
        )
        return Verdict(primal, dual, certificate)

    def _decide(
        self, primal: PrimalPoint, dual: DualPoint, u: Array, gap: float
    ) -> tuple[float, float, bool]:
        """The relative gap, its rounding error in the gap's units, and whether it is in `tol`."""
        form, weights = self.form, self.form.weights
        alone = float(np.abs(u) @ primal.noise[form.rows]) + dual.error
        alone += primal.penalty_error
        rounding = self._rounding(primal, dual, u)
        rounding += dual.unshared if dual.partner is primal else alone
        sizes = float(weights @ (np.abs(primal.losses) + np.abs(dual.phi)))
        sizes += (
            primal.penalty
            + dual.conjugate
            + float(np.abs(form.offsets.prices * primal.offsets).sum())
        )
        slack = _SUM_ROUNDING * sizes + self._perfect_fit_slack(primal, u)
        if form.loss.floor is None or form.offsets.prices.any():
            scale = max(abs(primal.objective), abs(dual.objective))
        else:
            scale = float(weights @ np.maximum(primal.losses - form.loss.floor, 0)) + primal.penalty
        impossible = gap < -_CLEARLY * (slack + rounding + alone) - 1e-9 * scale
        if impossible and self.evidence.psd != "unchecked":
            raise KerneloptError(
                f"The duality gap is negative ({gap:.3g}), which is impossible for a convex "
                "problem, so nothing is certified. Check that a custom loss, penalty or kernel is "
                "convex or PSD and gives the same values every time; see kernelopt.testing."
            )
        if abs(gap) + rounding <= slack and not abs(gap) + rounding <= self.tol * scale:
            return 0.0, rounding, True
        relative = gap / scale if scale > 0 else math.inf if gap else 0.0
        return relative, rounding, abs(gap) + rounding <= self.tol * max(scale - alone, 0)

    def _rounding(self, primal: PrimalPoint, dual: DualPoint, u: Array) -> float:
        """How far the gap may move with the errors in f, which matter only where a loss bends."""
        form, p = self.form, primal.predictions
        noise = primal.noise[form.rows]
        constraint = float(
            np.abs(form.offsets.residual(u)) @ np.abs(form.offsets.in_basis(primal.offsets))
        )
        if form.loss.hard:
            return constraint + float(np.abs(u) @ noise)
        if not noise.any():
            return constraint
        moves = [form.loss.value(p + e) - primal.losses + dual.v * e for e in (noise, -noise)]
        worst = np.maximum(*(np.where(np.isfinite(move), move, 0) for move in moves))
        return constraint + float(form.weights @ np.maximum(worst, 0))

    def _perfect_fit_slack(self, primal: PrimalPoint, u: Array) -> float:
        """What counts as zero when the objective itself may be zero at the optimum."""
        form, cost = self.form, self.form.cost
        if primal.penalty > 0 or form.loss.floor is None:
            return 0.0
        heights = []
        for offsets in (primal.offsets, 0 * primal.offsets):  # wild offsets must not enlarge it
            trivial = form.loss.value(form.predictions(np.zeros(form.size), offsets))
            above = np.where(np.isfinite(trivial), trivial - form.loss.floor, 0)
            heights.append(float(form.weights @ above))
        slack = _PERFECT_FIT * max(min(heights), 0)
        # A nu model's u can be neither zero nor large, and where f = 0 its u'Ku is all noise.
        if form.offsets.prices.any() and cost.ridge is not None:
            rows = form.per_row(u)
            slack += float(np.abs(rows) @ Gram.rounding(self.gram, rows)) / cost.ridge
        return slack
