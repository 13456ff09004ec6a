"""The certificate as users see it."""

import math
from dataclasses import dataclass, field

import numpy as np

from kernelopt.base.arrays import Array, Index


@dataclass(frozen=True)
class KKT:
    """The residuals of the optimality conditions; all are zero at an optimum.

    `stationarity` and `complementarity` are in the objective's units and add up to the gap.

    Attributes:
        stationarity: How far f is from the model that the dual point implies. For the squared
            norm it is lam |f - f_u|^2, where f_u has the coefficients u / (2 lam).
        primal_feasibility: The largest violation of a constraint: a hard margin, a norm ball, a
            tube's width, a coefficient on a row of no weight. Infinite outside a loss's domain.
        dual_feasibility: The distance sum |u_i - u'_i| from the dual point that was given to the
            exactly feasible one at which the dual objective was evaluated.
        complementarity: How far -u_i / w_i is from a slope of the loss at p_i, over all rows.
    """

    stationarity: float
    primal_feasibility: float
    dual_feasibility: float
    complementarity: float


@dataclass(frozen=True, repr=False)
class Certificate:
    """A proof that `lower_bound` <= the optimum <= the model's objective <= `upper_bound`.

    The two bounds hold in exact arithmetic, given the `assumptions`. A certificate that release
    0.1.0 stored has infinite ones, until `verify` computes it again.

    Attributes:
        lower_bound: The dual objective, less whatever rounding could have added to it.
        upper_bound: The primal objective, plus whatever rounding could have taken from it.
        primal_objective: The model's objective, as computed.
        dual_objective: The objective of a feasible dual point, as computed.
        gap: The difference of those two.
        relative_gap: The gap over the primal objective's height above its least conceivable value.
        certified: Whether the bounds differ by at most `tol` times that height.
        tol: The relative gap that was asked for.
        rounding: What the worst case of rounding adds to the gap.
        kkt: The residuals of the optimality conditions.
        psd: How the kernel is known to be PSD: "construction", "checked", "sampled" or "unneeded".
        assumptions: Whatever the proof rests on that is unproved or changed.
        distance_bound: For the squared norm, a bound on |f - f*|; otherwise None. No decision
            value, the offsets aside, is further than this times sqrt(k(x, x)) from the optimum's.
        row_gaps: Each row's share of `kkt.complementarity`.
    """

    primal_objective: float
    dual_objective: float
    gap: float
    relative_gap: float
    certified: bool
    tol: float
    rounding: float
    kkt: KKT
    psd: str
    assumptions: tuple[str, ...]
    distance_bound: float | None
    row_gaps: Array = field(compare=False)
    lower_bound: float = -math.inf
    upper_bound: float = math.inf

    def worst_rows(self, count: int = 5) -> Index:
        """The rows that contribute most to the gap, the worst first."""
        order = np.argsort(-self.row_gaps, kind="stable")[:count]
        return order[self.row_gaps[order] > 0]

    def _table(self) -> list[tuple[str, str]]:
        verdict = "certified" if self.certified else "NOT certified"
        rows = [
            ("primal objective", f"{self.primal_objective:.10g}"),
            ("dual objective", f"{self.dual_objective:.10g}"),
            ("gap", f"{self.gap:.2e}"),
            ("relative gap", f"{self.relative_gap:.2e} ({verdict} at tol {self.tol:g})"),
        ]
        if math.isfinite(self.lower_bound) or math.isfinite(self.upper_bound):
            rows.append(("proved bounds", f"{self.lower_bound!r} to {self.upper_bound!r}"))
        if not self.certified and self.relative_gap <= self.tol:
            rows.append(("rounding", f"{self.rounding:.2e}"))
        rows += [(name.replace("_", " "), f"{value:.2e}") for name, value in vars(self.kkt).items()]
        if self.distance_bound is not None:
            rows.append(("distance to optimum", f"|f - f*| <= {self.distance_bound:.2e}"))
        worst = [row for row in self.worst_rows(3) if self.row_gaps[row] > self.rounding]
        if worst and self.relative_gap > 0:
            shares = (f"{row} ({self.row_gaps[row]:.1e})" for row in worst)
            rows.append(("largest row gaps", ", ".join(shares)))
        rows.append(("kernel PSD", "by construction" if self.psd == "construction" else self.psd))
        return rows + [("assumes", assumption) for assumption in self.assumptions]

    def __repr__(self) -> str:
        return format_table("Certificate", self._table())


def format_table(title: str, rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join([title, *(f"  {name:<{width}}  {value}" for name, value in rows)])
