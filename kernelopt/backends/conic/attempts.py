"""One run of one cvxpy solver, within the time limit.

No solver can be trusted to stop: SCS, OSQP and ECOS swallow Ctrl-C, Clarabel and HiGHS hold it
back, ECOS has no time limit, and the others overlook theirs while they set up and factor. So they
run in a child process, and so does cvxpy's compilation. Only what Clarabel solves in a moment is
not worth starting one.
"""

import math
import time
import warnings
from typing import Any

import numpy as np

from kernelopt.backends.conic import programs
from kernelopt.backends.run import Run
from kernelopt.base.lazy import cp
from kernelopt.runtime.child import call_in_child
from kernelopt.runtime.clock import checking

#: A program of this `programs.size` takes Clarabel up to about half a second.
_SMALL = 100_000
UNSUITED = "lacks a cone"
#: A solver that stops by itself gives the point that it has reached.
_TIME_OPTION = dict.fromkeys(("CLARABEL", "OSQP", "HIGHS"), "time_limit") | {
    "SCS": "time_limit_secs"
}
#: Its share of the time that is left. The rest is for the step that it has begun.
_TIME_SHARE = 0.9


def attempt(run: Run, program: Any, solver: str, settings: dict[str, Any]) -> str:
    """Returns the status. If it has an answer, that is in the program's variables."""
    arguments = program, solver, settings, time.time() + run.time_left
    if solver == "CLARABEL" and programs.size(run.form, run.judge.gram) <= _SMALL:
        answer = _solve(*arguments)
    else:
        try:
            with checking(run.check_overtime):
                answer = call_in_child(_solve_copy, cp.Variable().id, *arguments)
        except ChildProcessError as error:
            answer = f"failed ({error})"
    if isinstance(answer, str):
        return answer
    with np.errstate(all="ignore"):
        program.unpack(answer)
    return str(answer.status)


def _solve_copy(unused_id: int, *arguments: Any) -> Any:
    """cvxpy tells variables apart by a counter, so those that it adds here must count on."""
    from cvxpy.lin_ops.lin_utils import ID_COUNTER

    ID_COUNTER.count = unused_id
    return _solve(*arguments)


def _solve(program: Any, solver: str, settings: dict[str, Any], deadline: float) -> Any:
    """cvxpy's `Solution`, or why there is none."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # cvxpy's opinion of the accuracy decides nothing
        chain = None
        try:
            data, chain, inverse = program.get_problem_data(solver, solver_opts=dict(settings))
            options = dict(settings)
            if deadline < math.inf and solver in _TIME_OPTION:
                options[_TIME_OPTION[solver]] = max(_TIME_SHARE * (deadline - time.time()), 1e-3)
            answer = chain.invert(chain.solve_via_data(program, data, solver_opts=options), inverse)
        except (KeyboardInterrupt, SystemExit):
            raise
        except cp.SolverError:  # before there is a chain, it refuses this solver for these cones
            return UNSUITED if chain is None else "failed"
        except BaseException as error:  # a panic in a solver's Rust code is no Exception
            return f"failed ({type(error).__name__}: {error})"
    if answer.status not in cp.settings.SOLUTION_PRESENT + cp.settings.INF_OR_UNB:
        return "failed"
    answer.attr = {}  # the solver's own objects, which cannot be pickled
    return answer
