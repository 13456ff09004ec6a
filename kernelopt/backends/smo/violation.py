"""LIBSVM's rule for stopping: the largest violation of the optimality conditions."""

from kernelopt.backends.polish import polish_by_smo
from kernelopt.backends.run import Run
from kernelopt.backends.smo.hinge import HingeSMO, suits_hinge_smo
from kernelopt.backends.smo.solver import SMO

#: The relative gap that the other backends must reach where SMO cannot meet the rule.
_FALLBACK_GAP = 1e-6
#: A nu-SVC margin must be this many violations wide to be known, or else the solve goes on.
_KNOWN_MARGIN, _RETRIES = 2.0, 3


def meet_violation(run: Run, allowed: float) -> None:
    """Settles the run at SMO's last point, or else leaves that as the start for the next method."""
    form, limit, ridge = run.form, run.goal.max_steps, run.form.cost.ridge
    assert ridge is not None
    # No other method finds a stationary point of a problem that is not convex.
    run.backend, run.has_successor = "smo", run.judge.evidence.psd != "unchecked"
    run.check_time()
    if suits_hinge_smo(run):
        hinge = HingeSMO(run, ridge, run.start)
        run.latest = hinge.candidate
        met = hinge.meets(allowed)
        run.start, run.steps = hinge.candidate(), hinge.steps
        if met:
            run.settle(run.start, converged=True)
            return
    smo = SMO(run, ridge, run.start)
    smo.steps, smo.step_limit, run.latest = run.steps, limit, smo.candidate
    # A hard margin's dual may be unbounded, which only a solve to a gap can find out.
    met = not form.has_constraints
    has_margin = form.offsets.names[:2] == ("intercept", "rho")
    for _ in range(_RETRIES):
        met = met and smo.advance(0.0, violation=allowed)
        if not has_margin:
            break
        run.margin_noise = _KNOWN_MARGIN * allowed
        if (smo.theta @ form.offsets.change)[1] > run.margin_noise:
            break
        allowed /= 30
    if met and run.wants_polish:
        polish_by_smo(smo)
    run.start, run.steps = smo.candidate(), smo.steps
    if met or smo.steps >= limit or not run.has_successor:
        run.settle(run.start, converged=met)
    else:
        run.tol = run.judge.tol = min(run.tol, _FALLBACK_GAP)
