"""Steps that go on beyond the tolerance, to the limit of float64."""

from typing import TYPE_CHECKING

import numpy as np

from kernelopt.backends.newton.solver import Newton
from kernelopt.backends.run import Run

if TYPE_CHECKING:
    from kernelopt.backends.smo.solver import SMO

#: The violation to reach, in the run's units; and SMO steps to spend on it.
_EXACT, _STEPS = 1e-12, 20_000


def polish(run: Run) -> None:
    """Refines a certified point, and keeps the result if that is certified too."""
    from kernelopt.backends.smo.solver import SMO

    ridge = run.form.cost.ridge
    if not ridge or run.form.is_coupled or run.best_backend not in ("smo", "newton"):
        return
    if run.form.loss.smooth:
        newton = Newton(run, ridge, run.current_start())
        newton.tighten()
        for _ in range(3):  # each takes at least one step, and each step squares the error
            newton.advance(run.tol)
        verdict = run.assess(newton.candidate())
    elif run.form.loss.pieces is not None:
        smo = SMO(run, ridge, run.current_start())
        polish_by_smo(smo)
        verdict = run.assess(smo.candidate())
    else:
        return
    if verdict.certificate.certified:
        run.best = verdict


def polish_by_smo(smo: "SMO") -> None:
    smo.tighten()
    smo.step_limit = min(smo.step_limit, smo.steps + _STEPS)
    smo.advance(0.0, violation=_EXACT * smo.run.goal.unit * smo.run.unit)


@np.errstate(all="ignore")  # it notices a step that has overflowed, and stops
def offer_closest(run: Run, ridge: float, aim: float) -> None:
    """Offers what Newton's method in float64 comes to, when it aims for this gap."""
    run.backend = "newton"
    run.check_time()
    newton = Newton(run, ridge, run.start)
    newton.tighten()
    run.latest = newton.candidate
    newton.advance(aim)
    run.offer(newton.candidate())
