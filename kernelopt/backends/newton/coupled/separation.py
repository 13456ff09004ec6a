"""An offset that has no finite optimum, as when a covariate marks a group with no events.

The objective then has a floor that it never reaches. No tangent is level along that offset, so no
backend can find a certificate, and cvxpy would look for minutes.
"""

import itertools

import numpy as np

from kernelopt.backends.run import Run, Stop
from kernelopt.form.coupling import CoupledOffsets
from kernelopt.result import Status
from kernelopt.runtime.clock import pause

#: An offset moves the predictions by this many units, which may cost this share in rounding.
_FAR, _ROUNDING = 1e5, 1e-9


def check_separation(run: Run) -> None:
    """Raises if a convex objective is no higher far along an offset than at the best model."""
    form, best = run.judge.form, run.best
    if best is None or form.caps or form.limits or form.loss.floor is None:
        return
    offsets, p = form.offsets, best.primal.predictions
    assert isinstance(offsets, CoupledOffsets)
    level = (1 + _ROUNDING) * float(form.weights @ form.loss.value(p)) + _ROUNDING
    for j, sign in itertools.product(np.flatnonzero(offsets.prices == 0), (1, -1)):
        pause()
        column = offsets.matrix[[j]].toarray().ravel()
        move = sign * _FAR * form.loss.unit / (np.ptp(column) or np.abs(column).max()) * column
        if form.weights @ form.loss.value(p + move) <= level:
            raise Stop(
                Status.STALLED,
                f"The weight of {offsets.names[j]} has no finite optimum: the loss only falls as "
                f"it goes to {'+' if sign > 0 else '-'}infinity, as when a group has no events. "
                "Drop that term, or make it a column of X so that it is penalised.",
            )
