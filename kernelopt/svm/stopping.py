"""LIBSVM's rule for stopping: the largest violation of the optimality conditions."""

from dataclasses import dataclass

from kernelopt.backends.run import Run
from kernelopt.batch.head_start import HeadStart
from kernelopt.estimators.polish import is_tiny, polish_by_smo
from kernelopt.form import Candidate
from kernelopt.modelling.problem import Problem
from kernelopt.solution import Solution, Status
from kernelopt.solving import carry_out, conclude

#: The relative gap to reach where SMO cannot meet the rule.
_FALLBACK_GAP = 1e-6
#: A nu-SVC margin must be this many violations wide to be known, or else the solve goes on.
_KNOWN_MARGIN, _RETRIES = 2.0, 3


@dataclass(frozen=True, eq=False, repr=False)
class Stopped(Solution):
    """A solution with the number of SMO's steps, and whether the rule was met.

    A nu-SVC margin up to `margin_noise` may be nothing but what is left of the violations.
    """

    steps: int
    converged: bool
    margin_noise: float = 0.0


def libsvm_scale(problem: Problem) -> float:
    """LIBSVM's multipliers over the coefficients. Its nu models let each reach its row's weight."""
    if problem.offset_names[:1] != ("rho",):
        return 1.0
    assert problem.sample_weight is not None
    return 2 * problem.lam * float(problem.sample_weight.sum())


def _stop_at(candidate: Candidate, problem: Problem, run: Run) -> Solution:
    """The answer is this point, as in LIBSVM, even if f = 0 would be better."""
    run.offer(candidate)
    run.start, run.latest, run._tried_zero = None, None, True
    return conclude(problem, run, Status.STALLED, "SMO stopped.")


@dataclass(frozen=True)
class LibsvmRule:
    """Runs SMO until no violation exceeds `tol`, or for `max_iter` steps unless that is -1.

    `pairs` says that the problems are pairs out of more than two classes.
    """

    tol: float
    max_iter: int
    pairs: bool = False

    def __call__(self, problem: Problem, run: Run, backend: str) -> Stopped:
        from kernelopt.backends.smo.solver import SMO

        limit, steps, run.backend = self.max_iter if self.max_iter >= 0 else 1 << 62, 0, "smo"
        if self.pairs and not is_tiny(run) and (head := HeadStart.of(run)):
            met, steps = head.meets(run, self.tol, limit), head.steps
            if met:
                solution = _stop_at(head.candidate(), problem, run)
                return Stopped(**vars(solution), steps=steps, converged=True)
            run.start = head.candidate()
        smo, scale = SMO(run, problem.lam, run.start), libsvm_scale(problem)
        smo.steps, smo.step_limit, run.latest = steps, limit, smo.candidate
        run.has_successor = run.judge.evidence.psd != "unchecked"
        # A hard margin's dual may be unbounded, which only the general route can find out.
        allowed, met, noise = self.tol / scale, not run.form.has_constraints, 0.0
        for _ in range(_RETRIES):
            met = met and smo.advance(0.0, violation=allowed)
            if problem.classes is None or not problem.offset_names:
                break
            noise = _KNOWN_MARGIN * allowed
            if (smo.theta @ run.form.offsets.change)[1] > noise:
                break
            allowed /= 30
        if met and is_tiny(run):
            polish_by_smo(smo, 1 / scale)
        if met or smo.steps >= smo.step_limit or not run.has_successor:
            solution = _stop_at(smo.candidate(), problem, run)
        else:
            run.tol = run.judge.tol = min(run.tol, _FALLBACK_GAP)
            run.start = smo.candidate()
            solution = carry_out(problem, run, "auto" if run.form.has_constraints else "newton")
            met = solution.certificate.certified
        if smo.steps >= smo.step_limit or solution.certificate.primal_objective < 0:
            noise = 0.0  # the user cut the solve short, or beating f = 0 proves a margin
        return Stopped(**vars(solution), steps=smo.steps, converged=met, margin_noise=noise)
