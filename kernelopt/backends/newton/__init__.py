"""Second-order methods, for every loss and every penalty."""

from kernelopt.backends.newton.features import FeatureNewton
from kernelopt.backends.newton.solver import Newton
from kernelopt.backends.newton.sparse import solve_sparse
from kernelopt.backends.ridge import solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.penalties.bound import RadialCost

#: Up to this many rows the kernel's own steps take over, if those on its features stall.
_KERNEL_ROWS = 20_000


def _solve(run: Run) -> str:
    if not isinstance(run.form.cost, RadialCost):
        return solve_sparse(run)
    if run.prefers_features:
        reason = solve_by_ridge(run, FeatureNewton)
        if run.certified or len(run.form.rows) > _KERNEL_ROWS:
            return reason
    return solve_by_ridge(run, Newton)


BACKEND = Backend(lambda run: None, _solve)
