"""When SMO refines a custom loss's sketch, and how finely. Gaps are in SMO's own scale."""

import math

import numpy as np

from kernelopt.backends.smo.active import ActiveSet
from kernelopt.base.arrays import Array
from kernelopt.form import Form
from kernelopt.losses.by_values import ValueLoss

#: The sketch is tested when the gap has fallen to this share, or after this many sweeps.
_FALL, _SWEEPS = 0.1, 8
#: Its own error may be this share of the gap, or this share of the gap that is wanted.
_SHARE, _LAST_SHARE = 0.03, 0.15
#: An edge of the domain binds if so many tests, below this relative gap, find predictions past it.
_TRESPASSES, _NEAR = 2, 0.03


class Refiner:
    """Holds one solver's sketches, which start as the losses' own.

    Attributes:
        sketches: By the index of their block, for those that have no pieces.
        shift: What is added to each prediction before a sketch sees it.
    """

    def __init__(self, form: Form) -> None:
        self.spans = [span for _, span in form.spans]
        self.sketches = {
            k: block.unshifted.sketch
            for k, block in enumerate(form.blocks)
            if block.bound.pieces is None and isinstance(block.unshifted, ValueLoss)
        }
        sketched = [k in self.sketches for k in range(len(form.blocks))]
        self.is_sketched = np.repeat(sketched, list(map(len, form.blocks)))
        self.shift = form.shift * self.is_sketched
        self.tested_at, self.waited, self.trespasses = math.inf, 0, 0
        self.allowed, self.near = 0.0, False

    @property
    def meets_edge(self) -> bool:
        """SMO nears such an edge from outside, where no model can be certified."""
        return self.trespasses >= _TRESPASSES

    def is_due(
        self, active: ActiveSet, violation: float, gap: float, dual: float, tol: float
    ) -> bool:
        """To be asked once a sweep. A steep loss's gap is huge until late, so it is capped."""
        done = gap <= tol * abs(dual + gap)
        gap = min(gap, violation * float(np.abs(active.alpha).sum()))
        self.waited += 1
        if not (done or 0 < gap <= _FALL * self.tested_at or self.waited >= _SWEEPS):
            return False
        self.tested_at, self.waited, self.near = gap, 0, gap <= _NEAR * abs(dual)
        self.allowed = max(_SHARE * gap, _LAST_SHARE * tol * abs(dual + gap))
        return True

    def refine(self, active: ActiveSet, C: Array) -> bool:
        """Whether a sketch had to change, to fit its loss at the active terms' predictions."""
        predictions, changed = active.predictions(np.arange(len(active.terms))), False
        for k, old in self.sketches.items():
            span, allowed = self.spans[k], self.allowed / len(self.sketches)
            own = (span.start <= active.terms) & (active.terms < span.stop)
            terms, p = active.terms[own] - span.start, predictions[own]
            if len(terms):
                if self.near and (old.loss.function(p, terms) == np.inf).any():
                    self.trespasses += 1
                self.sketches[k] = old.refined(terms, p, C[span][terms], allowed)
                changed |= self.sketches[k] is not old
        return changed
