"""Second-order methods, for every loss and every penalty."""

from kernelopt.backends.newton.solver import Newton
from kernelopt.backends.newton.sparse import solve_sparse
from kernelopt.backends.ridge import solve_by_ridge
from kernelopt.backends.run import Backend, Run
from kernelopt.penalties.bound import RadialCost


def _solve(run: Run) -> str:
    return (
        solve_by_ridge(run, Newton) if isinstance(run.form.cost, RadialCost) else solve_sparse(run)
    )


BACKEND = Backend(lambda run: None, _solve)
