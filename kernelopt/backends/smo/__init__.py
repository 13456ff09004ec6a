"""Sequential minimal optimisation, for any loss with a piecewise linear-quadratic conjugate."""

from kernelopt.backends.ridge import solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.errors import InputError
from kernelopt.penalties.bound import RadialCost


def _objection(run: Run) -> Exception | None:
    if run.form.loss.pieces is None:
        return InputError(
            f"it needs a built-in loss with a piecewise linear-quadratic conjugate, and "
            f"{run.form.source!r} is not one"
        )
    if not isinstance(run.form.cost, RadialCost):
        return InputError("it needs a penalty on the norm of f, not on the coefficients")
    return None


def _solve(run: Run) -> str:
    from kernelopt.backends.smo.solver import SMO

    return solve_by_ridge(run, SMO)


BACKEND = Backend(_objection, _solve)
