"""Sequential minimal optimisation, for any loss with a piecewise linear-quadratic conjugate."""

from kernelopt.backends.ridge import solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.base.errors import InputError
from kernelopt.penalties.bound import RadialCost


def _objection(run: Run) -> Exception | None:
    if run.form.loss.pieces is None:
        return InputError(
            f"it needs a piecewise linear-quadratic loss that declares its `__pieces__`, and "
            f"{run.form.name} is not one"
        )
    if not isinstance(run.form.cost, RadialCost):
        return InputError("it needs a penalty on the norm of f, not on the coefficients")
    return None


def has_cheap_steps(run: Run) -> bool:
    """Whether a step can cost one row of features, rather than one of the kernel."""
    stored = run.gram.features is not None and not run.gram.remote
    return run.prefers_features and stored and not run.form.has_constraints


def _solve(run: Run) -> str:
    from kernelopt.backends.smo.hinge import HingeSMO, suits_hinge_smo
    from kernelopt.backends.smo.solver import SMO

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
