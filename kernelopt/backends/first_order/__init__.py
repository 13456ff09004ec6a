"""Two classic methods that need only sub-gradients, on finite features with the squared norm."""

import numpy as np

from kernelopt.backends.first_order.cutting_plane import solve_by_cuts
from kernelopt.backends.first_order.sgd import solve_by_sgd
from kernelopt.backends.run import Backend, Run
from kernelopt.base.errors import InputError

#: A custom loss's slopes are found far out. They count as bounded if, this far from its minimum
#: in its own units, they have already come within this factor of those.
_FAR, _LEVELLED = 1e3, 2.0


def _objection(run: Run) -> Exception | None:
    form, loss = run.form, run.form.loss
    if not form.is_selection:
        return InputError("it takes one loss on one function's values, and no constraints")
    if form.is_coupled:
        return InputError(f"it takes one row at a time, and {form.name} couples many")
    if run.gram.space is None:
        return InputError(
            "it needs a kernel with finite features, such as kernels.Linear() or "
            "kernels.Nystroem(kernel, rank)"
        )
    if form.cost.ridge is None:
        return InputError("it needs the penalty penalties.SquaredNorm()")
    steepest = max(np.abs(loss.low).max(), np.abs(loss.high).max())
    targets = np.concatenate([block.targets.ravel() for block in form.blocks])
    far = _FAR * (loss.unit + np.abs(targets[np.isfinite(targets)]).max(initial=0))
    with np.errstate(all="ignore"):
        seen = np.abs([loss.dual(np.full(len(form.rows), side * far)) for side in (-1, 1)]).max()
    if not steepest <= _LEVELLED * seen < np.inf:
        return InputError(
            f"it needs a Lipschitz loss, one with bounded slopes, and {form.name} is not one"
        )
    return None


CUTTING_PLANE = Backend(_objection, solve_by_cuts)
SGD = Backend(_objection, solve_by_sgd)
