"""What each method typically costs, so that a struggling one knows when to hand over.

Work is counted in multiply-adds, some 3e10 a second, so that no decision depends on the clock.
The constant terms stand for Python's own time.
"""

import math

#: One step of an iterative method, before any arithmetic.
STEP = 1e7


def newton(terms: int) -> float:
    """A few hundred steps, each with a Cholesky factor."""
    return 300 * (STEP + terms**3 / 10)


def interior_point(terms: int) -> float:
    """Some thirty steps, each with a pivoted QR factor."""
    return 30 * (2 * STEP + 10.0 * terms**3)


def conic(terms: int) -> float:
    """A cvxpy program, whose solvers treat the kernel as a sparse matrix."""
    return 1000 * (STEP + terms**3)


class StallCounter:
    """The steps or the work that have gone by since the gap last fell by a `factor`."""

    def __init__(self, patience: float, factor: float = 0.5) -> None:
        self.patience, self.factor = patience, factor
        self.record, self.waited = math.inf, 0.0

    def see(self, gap: float, work: float = 1.0) -> None:
        if gap < self.factor * self.record:
            self.record, self.waited = gap, 0.0
        else:
            self.waited += work

    @property
    def stalled(self) -> bool:
        return self.waited > self.patience
