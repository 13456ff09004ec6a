"""Compares a model with a dual point, and decides what that proves. It changes neither."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import KerneloptError
from kernelopt.certificate import dual as duals
from kernelopt.certificate import primal as primals
from kernelopt.certificate.dual import DualPoint
from kernelopt.certificate.features import FeatureProducts
from kernelopt.certificate.precise import precise_products
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.certificate.products import FastProducts, Product, Products
from kernelopt.certificate.report import KKT, Certificate
from kernelopt.certificate.zero import zero_slack
from kernelopt.form import Form
from kernelopt.form.coupling import offsets_for_constant, pooled
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.features import FeatureGram
from kernelopt.gram.psd import Evidence, refute
from kernelopt.kernels.base import traits
from kernelopt.numerics.ball import SAFE, Ball

#: The most of the objective that may hang on a rounded kernel's lost digits, and still be assumed.
_ASSUMED_SHARE = 0.01
SWAYED = "the kernel's rounding may move the optimum by over 1%, which counts"
#: The least share of the objective that a constant which cancels it leaves as the scale.
_LEFT = 1e-7


@dataclass(frozen=True)
class Verdict:
    """Both sides and their certificate.

    Attributes:
        allowed: The gap that `tol` allows.
    """

    primal: PrimalPoint
    dual: DualPoint
    certificate: Certificate
    allowed: float

    @property
    def doubt(self) -> float:
        """How much of the distance between the bounds may be due to rounding."""
        return math.inf if self.primal.undecided else self.certificate.rounding + self.dual.doubt

    @property
    def undecided(self) -> bool:
        """Whether it is not certified, but might be in exact arithmetic."""
        within = self.primal.undecided or self.certificate.gap - self.doubt <= self.allowed
        return within and not self.certificate.certified and self.certificate.psd != "unchecked"


def proves(lower: Any, upper: Any, scale: Ball, tol: float) -> Any:
    """The decision: upper >= P(model) >= optimum >= lower, and scale.lower is at most the scale."""
    width = abs(upper - lower)
    return (SAFE * width <= tol * scale.lower) & (width < math.inf)


class Judge:
    """Bounds one problem's objectives: in float64, or on request `precise`ly in double-double.

    It checks the kernel before its first verdict. `evidence` stands in for that check only where
    the caller has made it already, on the same matrix or a larger one that contains it.

    Attributes:
        pause: Is called between the blocks of a precise pass, and may raise.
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
        self.pause: Callable[[], None] = _go_on
        self._evidence = evidence
        self._products: dict[bool, Products] = {}
        self._last: dict[bool, Product] = {}
        self._shifts: dict[bool, Ball] = {}

    def check_kernel(self) -> Evidence:
        """Raises unless the kernel is valid for this problem."""
        if self._evidence is None:
            needs_psd = self.form.cost.radial
            self._evidence = self.source.evidence(
                self.gram, needs_psd=needs_psd, used=self.form.used_rows
            )
        return self._evidence

    @property
    def evidence(self) -> Evidence:
        return self.check_kernel()

    def follow(self, earlier: "Judge | None") -> "Judge":
        """Takes over the last product of a judge of the same model at another lam."""
        if earlier is not None and earlier.gram is self.gram:
            self._last = dict(earlier._last)
        return self

    @property
    def _always_precise(self) -> bool:
        """Bounds that are known beforehand need a PSD kernel."""
        return self.evidence.psd == "unneeded" and not traits(self.source.fitted).psd

    def products(self, precise: bool) -> Products:
        if precise not in self._products:
            source, gram = self.source, self.gram
            if precise:
                found = self._products[precise] = precise_products(source, gram, self.pause)
                if isinstance(found, FeatureProducts) and (form := self.form).is_coupled:
                    found.is_balanced = lambda: offsets_for_constant(form) is not None
            elif isinstance(gram, FeatureGram):
                self._products[precise] = FeatureProducts(source, gram)
            else:
                if self.evidence.rounding:  # an entry may differ from its mirror image
                    gram = gram.using(gram.resources)
                    gram.symmetric = False
                self._products[precise] = FastProducts(
                    source, gram, self.tol, moved=self.form.limits is not None
                )
        return self._products[precise]

    def product(self, coef: Array, precise: bool = False) -> Product:
        """K @ coef, from the last call's where that is cheaper."""
        precise = precise or self._always_precise
        last = self._last.get(precise)
        if last is None or not np.array_equal(coef, last.coef):
            with np.errstate(all="ignore"):
                last = self._last[precise] = self.products(precise).multiply(Ball(coef), last)
        return last

    def times(self, coef: Array) -> Array:
        """The most accurate K @ coef that is at hand, for solvers to read."""
        precise = True in self._last and np.array_equal(coef, self._last[True].coef)
        return self.product(coef, precise).values.high

    def _shift(self, precise: bool) -> Ball | None:
        """The exact targets less the rounded ones, where they come from the kernel."""
        form = self.form
        if precise not in self._shifts and any(block.on_diagonal for block in form.blocks):
            rest = self.products(precise).diagonal_remainder()[form.rows]
            self._shifts[precise] = rest * (form.each_term("on_diagonal") / 2)
        return self._shifts.get(precise)

    def evaluate(self, coef: Array, offsets: Array, precise: bool = False) -> PrimalPoint:
        """The model exactly as it is given."""
        precise = precise or self._always_precise
        product = self.product(coef, precise)
        with np.errstate(all="ignore"):  # a wild candidate gets an infinite gap
            self._check_model(product)
            shift, diagonal = self._shift(precise), self.gram.diagonal
            return primals.evaluate(self.form, product, offsets, shift, precise, diagonal)

    def _check_model(self, product: Product) -> None:
        """Raises if the model shows the kernel to be indefinite where the check did not look."""
        coef, used = product.coef, self.form.used_rows
        if self.evidence.psd in ("checked", "sampled") and np.delete(coef, used).any():
            # The model's norm rests on rows of no weight too, which were left out of the check.
            rows = np.union1d(used, np.flatnonzero(coef))
            self._evidence = self.source.evidence(self.gram, needs_psd=True, used=rows)
        if self.evidence.psd == "sampled":
            refute(self.source.fitted, self.source.rows, self.gram, coef, product.values.high)

    def bound(
        self,
        primal: PrimalPoint,
        v: Array,
        given: Array,
        multipliers: Any = (),
        at: Array | None = None,
    ) -> Verdict:
        """The verdict on a model by a nearly feasible v, which stands for the `given` u.

        v is for the weights of the form once it is `priced` by the caps' `multipliers`. Joint
        losses have theirs from the predictions `at`.
        """
        products, shift = self.products(primal.precise), self._shift(primal.precise)
        with np.errstate(all="ignore"):
            if self.form.caps:
                dual = duals.evaluate_capped(self.form, products, primal, v, given, multipliers, at)
            else:
                dual = duals.evaluate(self.form, products, primal, v, given, shift, at)
        return self.compare(primal, dual)

    def compare(self, primal: PrimalPoint, dual: DualPoint) -> Verdict:
        with np.errstate(all="ignore"):
            return self._compare(primal, dual)

    def _compare(self, primal: PrimalPoint, dual: DualPoint) -> Verdict:
        form, evidence, u = self.form, self.evidence, self.form.weights * dual.v
        assumptions = evidence.assumptions + form.loss.assumptions + form.cost.assumptions
        assumptions += (
            form.assumptions + self.products(primal.precise).assumptions + primal.assumptions
        )
        mu = form.multipliers(dual.multipliers)
        losses = form.factors(mu) * primal.losses if form.caps else primal.losses
        term_gaps = form.weights * (losses + dual.phi) + u * primal.predictions
        for cap, multiplier, risk, level in zip(
            form.caps, mu, primal.risks, form.levels, strict=True
        ):
            unspent = multiplier * (level.value - risk)  # which the cap's terms share
            term_gaps[cap.span] += unspent / (cap.span.stop - cap.span.start)
        term_gaps = pooled(form, term_gaps)
        stationarity = primal.penalty + dual.conjugate - float(u @ form.map.apply(primal.fitted))
        upper, lower = float(primal.height.upper), float(dual.height.lower)
        gap, scale = primal.objective - dual.objective, self._scale(primal, dual)
        if primal.missed.any() and upper < math.inf:
            # With a violation e, weak duality gives only P + |u|'e >= D. So that is charged to P.
            charge = SAFE * float(np.abs(u[form.limit_span]) @ primal.missed)
            upper, gap = math.nextafter(upper + charge, math.inf), gap + charge
        if evidence.psd == "unchecked":
            lower = -math.inf
        elif lower > upper:
            self._require_cause(lower - upper, float(term_gaps.sum()), scale)
        rounding = float(primal.height.error + dual.height.error)
        sway = 0.0
        if self._is_rounded and math.isfinite(dual.objective):
            sway = self._sway(form.per_row(u), primal.norms, dual.square.value)
        if sway > _ASSUMED_SHARE * scale.value:
            lower, rounding = min(lower, upper) - sway, rounding + sway
            assumptions += (SWAYED,)
        elif sway > self.tol * scale.value:
            share = 10.0 ** math.ceil(math.log10(sway / scale.value))
            assumptions += (
                f"the kernel's rounding, left out, may move the optimum by a relative {share:g}",
            )
        width, certified = abs(upper - lower), proves(lower, upper, scale, self.tol)
        relative = gap / scale.value if 0 < scale.value < math.inf else math.inf if gap else 0.0
        if (
            not certified
            and (slack := zero_slack(form, self.source, self.gram, primal, lower, upper))
            is not None
        ):
            assumptions += (f"the optimum is zero, to within {slack:.0e}",)
            certified, relative = True, 0.0
        term_gaps = np.where(np.isnan(term_gaps), np.inf, np.maximum(term_gaps, 0))
        ridges, base = [cost.ridge or 0.0 for cost, _ in form.costs], self._base
        ridge = 0.0 if primal.missed.any() else min(ridges, default=0.0)
        certificate = Certificate(
            primal_objective=primal.objective + float(base.value),
            dual_objective=dual.objective + float(base.value),
            gap=gap,
            relative_gap=float(relative),
            certified=bool(certified),
            tol=self.tol,
            rounding=rounding if gap < math.inf else 0.0,
            kkt=KKT(max(0.0, stationarity), primal.violation, dual.moved, float(term_gaps.sum())),
            psd=evidence.psd,
            assumptions=assumptions,
            distance_bound=SAFE * math.sqrt(width / ridge) if ridge else None,
            row_gaps=form.map.share_out(term_gaps),
            lower_bound=float((base + min(lower, upper)).lower),
            upper_bound=float((base + upper).upper),
        )
        return Verdict(primal, dual, certificate, self.tol * float(scale.value))

    @property
    def _is_rounded(self) -> bool:
        return bool(self.evidence.rounding)

    def _sway(self, u: Array, norm: Any, square: Any) -> float:
        """How far the dual objective may fall, from a rounded K to the PSD matrix it stands for.

        That matrix is taken to be at most K + E, which the check found to be PSD. The diagonal E is
        `rounding` times that of K, plus the `concession` to small rows. The dual sees K only in
        z^2 = u'Ku, which so rises by at most u'Eu. The squared norm has h* = z^2 / (4 lam). Under
        any other, the slope of h* in z is about |f|.
        """
        if not self._is_rounded:
            return 0.0
        allowance = self.evidence.rounding * np.abs(self.gram.diagonal) + self.evidence.concession
        rise = float(u * u @ allowance)
        if ridge := self.form.cost.ridge:
            return rise / (4 * ridge)
        square = max(float(square), 0.0)
        return float(norm) * (math.sqrt(square + rise) - math.sqrt(square))

    @cached_property
    def _base(self) -> Ball:
        """What the heights leave out."""
        base, cost = self.form.loss.base, self.form.cost
        if not (np.any(base.value) or np.any(base.error)):
            return cost.base
        return self.form.mean(base + np.zeros(len(self.form.weights))) + cost.base

    def _scale(self, primal: PrimalPoint, dual: DualPoint) -> Ball:
        """What the gap is relative to: the model's height, if the objective has a floor."""
        form = self.form
        if form.loss.floor is not None and not form.offsets.prices.any():
            return primal.height
        ends = (self.with_constant(each.height) for each in (primal, dual))
        scale = max(ends, key=lambda ball: ball.value)
        if form.loss.floor is None:
            # A constant inside the user's function must not enlarge it. This one has none.
            change = abs(primal.height - self._loss_inside) + form.loss.unit * form.mean(
                Ball(abs(dual.v))
            )
            scale = min(scale, change, key=lambda ball: ball.value)
        return scale

    def with_constant(self, height: Ball) -> Ball:
        """The size of a height, or that with the objective's constant if it is smaller.

        An affine term has no floor, and its constant may cancel nearly all of it, as in the mean
        of f(X) - y. A share of the height remains, so that an optimum of zero has a scale.
        """
        size = abs(height)
        if not (self.form.is_general and self.form.offsets.prices.any() and size.value < math.inf):
            return size
        net = max(abs(height + self.form.cost.base), size * _LEFT, key=lambda ball: ball.value)
        return min(size, net, key=lambda ball: ball.value)

    @cached_property
    def _loss_inside(self) -> Ball:
        """The loss at a point that no candidate affects. Only a custom loss has no floor."""
        points = [
            getattr(block.bound, "inside", np.zeros(len(block))) for block in self.form.blocks
        ]
        return self.form.mean(self.form.loss.enclose(Ball(np.concatenate(points))))

    def _require_cause(self, excess: float, complementarity: float, scale: Ball) -> None:
        """Bounds can cross only if an assumption fails, as a kernel's may within its tolerance."""
        if self.evidence.psd in ("checked", "sampled") and complementarity > -excess / 2:
            return
        if excess > 1e-9 * scale.value:
            raise KerneloptError(
                f"The duality gap is negative ({-excess:.3g}), which is impossible for a convex "
                "problem, so nothing is certified. Check that a custom loss, penalty or kernel is "
                "convex or PSD and gives the same values every time; see kernelopt.testing."
            )


def _go_on() -> None:
    """The pause of a judge that has no clock."""
