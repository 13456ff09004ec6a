"""Bounds on a classifier's error rate, each with the conditions under which it holds."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from kernelopt.base.validation import number
from kernelopt.capacity.formulas import vc_confidence, vc_dimension_bound
from kernelopt.capacity.geometry import Geometry
from kernelopt.certificate.report import format_table
from kernelopt.losses import HardMargin, Hinge, SquaredHinge
from kernelopt.losses.base import ClosedForm
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.problem import form_of, layout_of
from kernelopt.penalties import SquaredNorm
from kernelopt.solution import Solution

#: The Rademacher bound holds at once for every size 2^(j / this), for whole j.
_STEPS_PER_DOUBLING = 4
#: A multiplier is free if it is this share of its range away from both ends.
_FREE = 1e-6


@dataclass(frozen=True, repr=False)
class Bound:
    """An upper bound on an error rate, and how far it may be trusted.

    Attributes:
        name: Which bound it is.
        value: The bound; infinite if it does not apply.
        status: "holds" if the solution meets its conditions, "guide" if it misses one,
            "vacuous" if the value is 1 or more, or "inapplicable".
        reason: Why the status is not "holds".
        statement: What is bounded, and under which conditions.
    """

    name: str
    value: float
    status: Literal["holds", "guide", "vacuous", "inapplicable"]
    reason: str
    statement: str

    def _verdict(self) -> str:
        if self.status == "inapplicable":
            return f"does not apply: {self.reason}"
        words = "a guide, not a guarantee" if self.status == "guide" else self.status
        reason = f": {self.reason}" if self.reason else ""
        return f"{self.value:.3g} ({words}{reason})"

    def __repr__(self) -> str:
        return format_table(self.name, [("value", self._verdict()), ("bounds", self.statement)])


class _Theorem(NamedTuple):
    name: str
    statement: str

    def refused(self, reason: str) -> Bound:
        return Bound(self.name, math.inf, "inapplicable", reason, self.statement)

    def gives(self, value: float, doubt: str = "") -> Bound:
        if value >= 1:
            return Bound(self.name, value, "vacuous", "no error rate exceeds 1", self.statement)
        return Bound(self.name, value, "guide" if doubt else "holds", doubt, self.statement)


def vc_bound(solution: Solution, *, delta: float = 0.05) -> Bound:
    """The empirical risk plus `vc_confidence(h, n, delta)`, with h from the radius and the margin.

    The empirical risk counts rows inside the margin as errors, since h limits only what can be
    classified with that margin. The theorem needs the margin to be fixed before the data are
    seen, so the result is a guide at best, never a guarantee.
    """
    return vc(Geometry(solution), delta)


def rademacher_bound(solution: Solution, *, delta: float = 0.05) -> Bound:
    """A bound on the error rate on new rows that holds with probability `1 - delta`.

    It is `mean(clip(1 - y p, 0, 1)) + 2 (|f| sqrt(trace K) + |b| sqrt(n)) / n
    + 3 sqrt(ln(2 / delta) / (2 n))`. Since `|f|` and `|b|` are measured after training, each is
    rounded up to a power of `2^(1/4)`, and delta is shared out among those powers.
    """
    return rademacher(Geometry(solution), delta)


def support_vector_bound(solution: Solution) -> Bound:
    """The share of support vectors, which bounds the leave-one-out error at the same C.

    Leaving out any other row changes nothing, and that row is classified correctly.
    """
    return support_vectors(Geometry(solution))


def radius_margin_bound(solution: Solution) -> Bound:
    """`4 R^2 / (n rho^2)`, which bounds the leave-one-out error of a hard margin.

    It also takes the hinge with a C so large that no multiplier can reach it, and the squared
    hinge, which is a hard margin for the kernel `K + I / (2 C)`. With no intercept, the largest
    `k(x, x)` takes the place of `4 R^2`.
    """
    return radius_margin(Geometry(solution))


def objection(geometry: Geometry) -> str | None:
    """Why no bound here applies, if so."""
    problem = geometry.problem
    if problem.classes is None:
        return f"{problem.loss!r} is not a classification loss"
    if problem.covariates is not None:
        return "covariates add capacity that the norm of f does not measure"
    if geometry.edge == 0:
        return "rho is 0, so there is no margin"
    return None


def vc_terms(geometry: Geometry, delta: float) -> tuple[int, float]:
    """A classifier's h and its confidence term, which is infinite unless h < n."""
    assert geometry.margin is not None
    h = vc_dimension_bound(geometry.radius, geometry.margin, dimension=geometry.dimension)
    return h, vc_confidence(h, geometry.size, delta) if h < geometry.size else math.inf


def _on_new_rows(delta: float) -> str:
    chance = 1 - number("delta", delta, above=0, below=1)
    return f"the error on new rows, with probability {chance:.10g}, if rows are i.i.d."


def _learnt(geometry: Geometry) -> str:
    return "the kernel was fitted to the same rows" if geometry.kernel_is_learnt else ""


def vc(geometry: Geometry, delta: float) -> Bound:
    theorem = _Theorem("VC bound", f"{_on_new_rows(delta)} and h < n is fixed beforehand")
    if reason := objection(geometry):
        return theorem.refused(reason)
    h, confidence = vc_terms(geometry, delta)
    if h >= geometry.size:
        return theorem.refused(f"h = {h:,} is not below n = {geometry.size:,}")
    return theorem.gives(geometry.margin_error + confidence, "the margin was measured afterwards")


def _rounded_up(size: float) -> tuple[float, float]:
    """The next value of a fixed grid, and that value's share of delta. The shares sum to 1."""
    if size == 0:
        return 0.0, 0.25
    j = math.ceil(_STEPS_PER_DOUBLING * math.log2(size))
    return 2 ** (j / _STEPS_PER_DOUBLING), 0.5 / (abs(j) + 1) / (abs(j) + 2)


def rademacher(geometry: Geometry, delta: float) -> Bound:
    theorem = _Theorem("Rademacher bound", f"{_on_new_rows(delta)} and the kernel is fixed")
    if reason := objection(geometry):
        return theorem.refused(reason)
    n, edge = geometry.size, geometry.edge
    norm, norm_share = _rounded_up(geometry.norm / edge)
    shift, shift_share = _rounded_up(abs(geometry.solution.intercept) / edge)
    ramp = float(np.clip(1 - geometry.margins / edge, 0, 1).mean())
    complexity = (norm * math.sqrt(geometry.diagonal.sum()) + shift * math.sqrt(n)) / n
    chance = math.sqrt(math.log(2 / delta / norm_share / shift_share) / (2 * n))
    return theorem.gives(ramp + 2 * complexity + 3 * chance, _learnt(geometry))


def _leave_one_out_objection(geometry: Geometry) -> str | None:
    problem = geometry.problem
    if reason := objection(geometry):
        return reason
    if layout_of(problem) is not None:
        return "leaving a row out may change the constraints, and the proof has none"
    if not geometry.solution.certificate.certified:
        return "the solution is not certified optimal"
    if isinstance(problem.loss, OffsetModel):
        return f"{problem.loss!r} has no fixed C"
    if problem.penalty != SquaredNorm():
        return f"the penalty is {problem.penalty!r}, not SquaredNorm()"
    return None


def support_vectors(geometry: Geometry) -> Bound:
    theorem = _Theorem(
        "support-vector bound",
        "the leave-one-out error at the same C and kernel, if the intercept is unique",
    )
    if reason := _leave_one_out_objection(geometry):
        return theorem.refused(reason)
    problem, form = geometry.problem, form_of(geometry.problem)
    pull = np.abs(geometry.solution.dual[geometry.rows]) / form.weights
    limit = form.loss.high - form.loss.low
    free = (pull > _FREE * pull.max()) & (pull < (1 - _FREE) * limit)
    doubt = _learnt(geometry)
    # A custom loss may be straight at a multiplier inside its range, and so leave b loose.
    if problem.fit_intercept and not (free.any() and isinstance(problem.loss, ClosedForm)):
        doubt = "no support vector is known to fix the intercept"
    return theorem.gives(float(np.mean((pull > 0) | (geometry.margins <= 0))), doubt)


def radius_margin(geometry: Geometry) -> Bound:
    theorem = _Theorem(
        "radius-margin bound",
        "the leave-one-out error at the same C and kernel, for a hard margin or the squared hinge",
    )
    if reason := _leave_one_out_objection(geometry):
        return theorem.refused(reason)
    problem, kind = geometry.problem, type(geometry.problem.loss)
    if kind not in (HardMargin, Hinge, SquaredHinge):
        return theorem.refused(f"the loss is {problem.loss!r}, not a hard margin")
    least_C = float(form_of(problem).weights.min()) / (2 * problem.lam)
    # At least the sum of the multipliers, which for a hard margin is 1 / rho^2.
    total = geometry.solution.certificate.primal_objective / problem.lam
    if kind is Hinge and total >= least_C:
        return theorem.refused("the hinge's margin is soft at this C; SquaredHinge() has the bound")
    ridge = 0.5 / least_C if kind is SquaredHinge else 0.0
    if problem.fit_intercept:
        reach = 4 * (geometry.radius**2 + ridge)
    else:
        reach = float(geometry.diagonal.max()) + ridge
    return theorem.gives(reach * total / geometry.size, _learnt(geometry))
