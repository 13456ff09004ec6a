"""Models that meet the bounds on their risks, and the evidence that none does."""

import math
from dataclasses import replace

import numpy as np

from kernelopt.backends.run import Run, Stop
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed
from kernelopt.certificate import Verdict
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.form import Candidate, Form
from kernelopt.penalties.separate import terms_of
from kernelopt.result import Status

#: The recent models that a mixture may draw on, beside those that it has.
_KEPT = 12
#: Multipliers are ruled out if they can gain less than this share of what the best ones may.
_LEAST_GAIN = 1e-3


def levels_of(form: Form) -> Array:
    return np.array([level.value for level in form.levels])


class Mixture:
    """The best mixture of the models so far that meets the caps, by a linear program.

    A risk is convex, so a mixture of models on both sides of a bound can meet it. If each nearly
    minimises the Lagrangian, so does the mixture, though their risks may be far from the bound: an
    inexact solve errs there by the root of its gap, and a kink makes the risk jump.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.models = run, list[PrimalPoint]()
        self.heights, self.shares = np.zeros(0), np.zeros(0)
        #: The program's multipliers, which are the best for the Lagrangians of these models.
        self.prices: Array | None = None

    def add(self, model: PrimalPoint) -> None:
        from scipy.optimize import linprog

        assert self.run.aim is not None
        form = self.run.judge.form
        losses = np.where(form.each_term("is_constraint"), 0, form.weights * model.losses)
        height = float(losses[form.in_objective].sum() + form.offsets.prices @ model.offsets)
        if not math.isfinite(height + model.penalty + model.risks.sum()):
            return
        kept = np.flatnonzero((self.shares > 0) | (np.arange(len(self.shares), 0, -1) < _KEPT))
        self.models = [*(self.models[i] for i in kept), model]
        self.heights = heights = np.append(self.heights[kept], height + model.penalty)
        excess, margins = self._excess(), levels_of(form) - levels_of(self.run.aim.form)
        # The solver's tolerances are absolute, so the units are those of what `tol` allows.
        unit = max(self.run.tol * abs(heights[-1]), 1e-9 * np.ptp(heights)) or 1.0
        margins = np.maximum(margins, 1e-9 * np.abs(excess).max(axis=0) + 1e-300)
        found = linprog(
            (heights - heights[-1]) / unit, (excess / margins).T, np.zeros(len(margins)),
            np.ones((1, len(heights))), [1.0],
        )  # fmt: skip
        self.shares = np.maximum(found.x, 0) if found.success else np.zeros(len(heights))
        self.prices = -found.ineqlin.marginals * unit / margins if found.success else None

    def _excess(self) -> Array:
        assert self.run.aim is not None
        levels = 0.9 * levels_of(self.run.judge.form) + 0.1 * levels_of(self.run.aim.form)
        return np.array([model.risks for model in self.models]) - levels

    def candidate(self, dual: Candidate) -> Candidate | None:
        """The mixture with this dual point; None unless it is of several models."""
        if np.count_nonzero(self.shares) < 2:
            return None
        shares = self.shares / self.shares.sum()
        coef, offsets = (shares @ [getattr(m, n) for m in self.models] for n in ("coef", "offsets"))
        return replace(dual, coef=coef, offsets=offsets)

    def guard(self, wanted: Array) -> Array:
        """These multipliers, unless some model shows that their bound cannot beat the best one.

        The dual is at most the Lagrangian of any model. Multipliers that are so ruled out move
        towards the program's, as in a level method, until half of what may be gained is left.
        """
        if self.prices is None or self.run.best is None:
            return wanted
        trials = wanted + np.outer(np.linspace(0, 1, 65), self.prices - wanted)
        ceilings = (self.heights + trials @ self._excess().T).min(axis=1)
        gains = ceilings - max(self.run.best.dual.objective, np.finfo(float).min)
        if gains[0] > _LEAST_GAIN * gains[-1] or not gains[-1] > 0:
            return wanted
        return trials[np.argmax(gains >= gains[-1] / 2)]


def check_floors(run: Run) -> None:
    """Raises unless each bound is above the least that its loss can be."""
    form = run.judge.form
    for cap, level in zip(form.caps, form.levels, strict=True):
        blocks = [
            block for block, span in form.spans if cap.span.start <= span.start < cap.span.stop
        ]
        if level.lower > 0 or any(block.bound.floor is None for block in blocks):
            continue
        least = (float(cap.bound) - level.value) / cap.unit
        if level.upper < 0:
            raise Stop(
                Status.INFEASIBLE,
                f"The problem is infeasible: no model meets {cap.name}, as its risk is never "
                f"below {least:.6g}. Raise the bound.",
            )
        raise InputError(
            f"{cap.name} bounds a risk by {least:.6g}, the least that it can be, which leaves no "
            "room for rounding. Raise the bound a little, or constrain the values themselves, as "
            "in y * f(X) >= 1 or f(X) == y."
        )


def _norms_of_unit_values(run: Run) -> Array:
    """For each function, about the norm at which it moves every block that it is in by 1."""
    form, norms = run.judge.form, []
    for part, (_, rows) in zip(form.by_function(), form.costs, strict=True):
        lengths = part.map.magnitude(np.sqrt(np.abs(run.gram.diagonal[rows])))
        each = (lengths[span] for _, span in form.spans if lengths[span].any())
        norms.append(max((1 / own[own > 0].mean() for own in each), default=0.0))
    return np.array(norms)


def check_prices(run: Run, verdict: Verdict, multiple: float) -> None:
    """Raises if a dual point shows that the caps need this `multiple` of an ordinary model.

    Let E be its objective without the conjugates of the penalties, but with those of the balls.
    Any model that meets the constraints has a risk plus sum_m |f_m| z_m of at least E, where the
    sum is over the functions that no ball holds. So it has a risk of E / 2, or such large norms.
    """
    form, dual = run.judge.form, verdict.dual
    if run.is_feasible or not form.caps or not math.isfinite(dual.objective):
        return
    z = np.sqrt(np.maximum(dual.square.upper, np.zeros(len(form.costs))))
    gain = dual.objective + dual.conjugate
    for term in terms_of(form.cost):
        if term.cost.radius < math.inf:
            gain -= term.cost.radius * term.dual_norm(z)
            z[term.members] = 0
    given = [form.shift, verdict.primal.predictions, *(block.targets for block in form.blocks)]
    size = form.loss.unit + max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in given)
    with np.errstate(all="ignore"):
        ends = [np.abs(form.loss.value(np.full(len(dual.v), p))) for p in (-size, size)]
    losses = np.nan_to_num(np.maximum(*ends), posinf=0)
    risk = float((form.weights * losses)[form.in_objective].sum())
    risk += float(np.abs(form.offsets.prices).sum()) * size
    pull = size * float(z @ _norms_of_unit_values(run))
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
