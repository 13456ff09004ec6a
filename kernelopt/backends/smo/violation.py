"""LIBSVM's rule for stopping: the largest violation of the optimality conditions.

A violation is absolute, so in small units or at a large C the rule is met far from the optimum.
SMO therefore goes on until the relative gap is within `tol` as well.
"""

from kernelopt.backends.polish import polish_by_smo
from kernelopt.backends.run import Run
from kernelopt.backends.smo.hinge import HingeSMO, suits_hinge_smo
from kernelopt.backends.smo.solver import SMO

#: A relative gap that is small enough whatever `tol` is. The other backends aim for it.
SMALL_GAP = 1e-6
#: Times that SMO may go on from a point that meets the rule; and the share of the gap to aim for.
_ROUNDS, _AIM = 4, 0.5


def meet_violation(run: Run, allowed: float) -> None:
    """Settles the run at SMO's last point, or else leaves that as the start for the next method."""
    ridge = run.form.cost.ridge
    assert ridge is not None
    # No other method finds a stationary point of a problem that is not convex.
    run.backend, run.has_successor = "smo", run.judge.evidence.psd != "unchecked"
    run.check_time()
    if suits_hinge_smo(run):
        _descend(run, HingeSMO(run, ridge, run.start), allowed)
    if not run.settled:
        smo = SMO(run, ridge, run.start)
        smo.steps, smo.step_limit = run.steps, run.goal.max_steps
        _descend(run, smo, allowed)


def _descend(run: Run, solver: SMO | HingeSMO, allowed: float) -> None:
    run.latest, gap = solver.candidate, max(run.tol, SMALL_GAP)
    last_resort = isinstance(solver, SMO) and not run.has_successor
    for turn in range(1, _ROUNDS + 1):
        met = _meets(run, solver, allowed)
        run.start, run.steps = solver.candidate(), solver.steps
        if last_resort or solver.steps >= run.goal.max_steps:
            run.settle(run.assess(run.start), converged=met)
            return
        if not met:
            return
        verdict = run.assess(run.start)
        width = abs(verdict.certificate.gap) + verdict.certificate.rounding
        if verdict.certificate.certified or width < verdict.allowed * gap / run.tol:
            run.settle(verdict, converged=True)
            return
        solver.correct(run.start, run.judge.times(run.start.coef))
        if not (solver.advance(gap * _AIM**turn) or solver.tighten()):
            break
    run.start, run.steps = solver.candidate(), solver.steps
    if solver.steps >= run.goal.max_steps:
        run.settle(run.assess(run.start), converged=False)


def _meets(run: Run, solver: SMO | HingeSMO, allowed: float) -> bool:
    if isinstance(solver, HingeSMO):
        return solver.meets(allowed)
    if run.form.has_constraints:  # the dual may be unbounded, which only a solve to a gap finds out
        return False
    met = solver.advance(0.0, violation=allowed)
    if met and run.wants_polish:
        polish_by_smo(solver)
    return met
