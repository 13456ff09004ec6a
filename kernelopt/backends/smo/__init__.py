"""Sequential minimal optimisation, for a loss with linear or quadratic pieces, or a sketch."""

from kernelopt.backends.general.rounds import solve_in_rounds
from kernelopt.backends.ridge import solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.base.errors import InputError
from kernelopt.losses.by_values import ValueLoss


def _objection(run: Run) -> Exception | None:
    for block in run.form.blocks:
        if block.is_joint:
            return InputError(f"it moves two terms at a time, and {block.loss!r} couples many")
        if block.bound.pieces is None and not isinstance(block.unshifted, ValueLoss):
            return InputError(
                f"it needs a piecewise linear-quadratic loss or a custom one, and {block.loss!r} "
                "is neither"
            )
    if not run.form.cost.radial:
        return InputError("it needs a penalty on the norm of f, not on the coefficients")
    return None


def has_cheap_steps(run: Run) -> bool:
    """Whether a step can cost one row of features, rather than one of the kernel."""
    stored = run.gram.features is not None and not run.gram.remote
    plain = run.form.loss.pieces is not None and not run.form.has_constraints
    return run.prefers_features and stored and plain


def _solve(run: Run) -> str:
    from kernelopt.backends.smo.hinge import HingeSMO, suits_hinge_smo
    from kernelopt.backends.smo.solver import SMO

    if run.form.is_general:
        return solve_in_rounds(run, SMO)
    if suits_hinge_smo(run):
        solve_by_ridge(run, HingeSMO)
        if run.certified:
            return ""
        run.batched = False  # the fits at smaller lam are harder still
    if has_cheap_steps(run):
        from kernelopt.backends.smo.coordinate import Coordinate

        reason = solve_by_ridge(run, Coordinate)
        if run.certified or run.has_successor:
            return reason
    return solve_by_ridge(run, SMO)


BACKEND = Backend(_objection, _solve)
