"""Models that meet the bounds on their risks, and the evidence that none does."""

import math

import numpy as np

from kernelopt.backends.run import Run, Stop
from kernelopt.base.arrays import Array
from kernelopt.base.validation import listed
from kernelopt.certificate import Verdict
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.form import Candidate, Form
from kernelopt.penalties.separate import terms_of
from kernelopt.result import Status

#: The models that a mixture may draw on.
_KEPT = 8


def levels_of(form: Form) -> Array:
    return np.array([level.value for level in form.levels])


class Mixture:
    """A risk is convex, so a mixture of models on both sides of a bound can meet it.

    If each nearly minimises the Lagrangian, so does the mixture, though its risk may be far from
    the bound: an inexact solve errs there by the root of its gap, and a kink makes the risk jump.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.models = run, list[tuple[float, PrimalPoint]]()

    def add(self, model: PrimalPoint) -> None:
        form = self.run.judge.form
        losses = np.where(form.each_term("is_constraint"), 0, form.weights * model.losses)
        height = float(losses[form.in_objective].sum() + form.offsets.prices @ model.offsets)
        if math.isfinite(height + model.penalty + model.risks.sum()):
            self.models.append((height + model.penalty, model))

    def best(self, dual: Candidate) -> Candidate | None:
        """The best mixture, with this dual point; None unless it is of several models."""
        from scipy.optimize import linprog

        assert self.run.aim is not None
        if len(self.models) < 2:
            return None
        real, aimed = levels_of(self.run.judge.form), levels_of(self.run.aim.form)
        heights = np.array([height for height, _ in self.models])
        excess = np.array([model.risks for _, model in self.models]) - (0.9 * real + 0.1 * aimed)
        # The solver's tolerances are absolute, so the units are those of what `tol` allows.
        unit = max(self.run.tol * abs(heights[-1]), 1e-9 * np.ptp(heights)) or 1.0
        margins = np.maximum(real - aimed, 1e-9 * np.abs(excess).max(axis=0) + 1e-300)
        found = linprog(
            (heights - heights[-1]) / unit, (excess / margins).T, np.zeros(len(real)),
            np.ones((1, len(heights))), [1.0],
        )  # fmt: skip
        shares = found.x if found.success else np.zeros(len(heights))
        used = [(s, model) for s, (_, model) in zip(shares, self.models, strict=True) if s > 0]
        recent = len(heights) - _KEPT
        self.models = [each for i, each in enumerate(self.models) if i >= recent or shares[i] > 0]
        if len(used) < 2:
            return None
        total = sum(share for share, _ in used)
        coef = np.sum([share / total * model.coef for share, model in used], axis=0)
        offsets = np.sum([share / total * model.offsets for share, model in used], axis=0)
        return Candidate(coef, offsets, dual.dual, dual.multipliers)


def check_floors(run: Run) -> None:
    """Raises if a bound is below the least that its loss can be."""
    form = run.judge.form
    for cap, level in zip(form.caps, form.levels, strict=True):
        blocks = [
            block for block, span in form.spans if cap.span.start <= span.start < cap.span.stop
        ]
        if level.upper < 0 and all(block.bound.floor is not None for block in blocks):
            least = (float(cap.bound) - level.value) / cap.unit
            raise Stop(
                Status.INFEASIBLE,
                f"The problem is infeasible: no model meets {cap.name}, as its risk is never "
                f"below {least:.6g}. Raise the bound.",
            )


def check_prices(run: Run, verdict: Verdict, multiple: float) -> None:
    """Raises if a dual point shows that the caps need this `multiple` of an ordinary model.

    Let E be its objective without the conjugates of the penalties, but with those of the balls.
    Any model that meets the constraints has a risk plus sum_m |f_m| z_m of at least E, where the
    sum is over the functions that no ball holds. So it has a risk of E / 2, or such large norms.
    """
    form, dual = run.judge.form, verdict.dual
    if run.is_feasible or not form.caps or not math.isfinite(dual.objective):
        return
    z, gain = (
        np.sqrt(np.maximum(np.atleast_1d(dual.square.upper), 0)),
        dual.objective + dual.conjugate,
    )
    for term in terms_of(form.cost):
        if term.cost.radius < math.inf:
            gain -= term.cost.radius * term.dual_norm(z)
            z[term.members] = 0
    size = form.loss.unit + max(np.abs(form.shift).max(), np.abs(verdict.primal.predictions).max())
    with np.errstate(all="ignore"):
        ends = [np.abs(form.loss.value(np.full(len(dual.v), p))) for p in (-size, size)]
    losses = np.nan_to_num(np.maximum(*ends), posinf=0)
    risk = float((form.weights * losses)[form.in_objective].sum())
    risk += float(np.abs(form.offsets.prices).sum()) * size
    lengths = [np.sqrt(np.abs(run.gram.diagonal[span]).mean()) for _, span in form.costs]
    pull = size * float(
        z @ np.divide(1, lengths, out=np.zeros(len(z)), where=np.greater(lengths, 0))
    )
    if gain > 2 * multiple * max(risk, pull):
        prices = dual.multipliers * [form.weights[cap.span].sum() for cap in form.caps]
        names = [
            cap.name
            for cap, own in zip(form.caps, prices, strict=True)
            if own > 1e-3 * prices.max()
        ]
        if form.limits:
            u = np.abs(form.weights * dual.v)[form.limit_span]
            pulling = np.flatnonzero(u > 1e-4 * prices.max())
            names += [form.limits.name(pulling, entries=False)] if len(pulling) else []
        named = " and ".join(names) if len(names) == 2 else listed(names)
        balls = any(term.cost.radius < math.inf for term in terms_of(form.cost))
        raise Stop(
            Status.INFEASIBLE,
            f"The problem is infeasible: no model meets {named}"
            f"{' within the bounds on the norms' if balls else ''}, unless its norm or its risk is "
            f"{multiple:.0e} times an ordinary one. Raise the bound, or use a richer kernel.",
        )
