"""LIBSVM's rule for stopping: the largest violation of the optimality conditions."""

from dataclasses import dataclass

from kernelopt.backends.run import Run
from kernelopt.estimators.polish import is_tiny, polish_by_smo
from kernelopt.problem import Problem
from kernelopt.solution import Solution, Status
from kernelopt.solving import carry_out, conclude

#: The relative gap to reach where SMO cannot meet the rule.
_FALLBACK_GAP = 1e-6
#: A nu-SVC margin must be this many violations wide to be known, or else the solve goes on.
_KNOWN_MARGIN, _RETRIES = 2.0, 3


@dataclass(frozen=True, eq=False, repr=False)
class Stopped(Solution):
    """A solution with the number of SMO's steps, and whether the rule was met."""

    steps: int
    converged: bool


def libsvm_scale(problem: Problem) -> float:
    """LIBSVM's multipliers over the coefficients. Its nu models let each reach its row's weight."""
    if problem.offset_names[:1] != ("rho",):
        return 1.0
    assert problem.sample_weight is not None
    return 2 * problem.lam * float(problem.sample_weight.sum())


@dataclass(frozen=True)
class LibsvmRule:
    """Runs SMO until no violation exceeds `tol`, or for `max_iter` steps unless that is -1."""

    tol: float
    max_iter: int

    def __call__(self, problem: Problem, run: Run, backend: str) -> Stopped:
        from kernelopt.backends.smo.solver import SMO

        smo, scale = SMO(run, problem.lam, None), libsvm_scale(problem)
        run.backend, run.latest = "smo", smo.candidate
        run.has_successor = run.judge.evidence.psd != "unchecked"
        if self.max_iter >= 0:
            smo.step_limit = self.max_iter
        # A hard margin's dual may be unbounded, which only the general route can find out.
        allowed, met = self.tol / scale, not run.form.loss.hard
        for _ in range(_RETRIES):
            met = met and smo.advance(0.0, violation=allowed)
            if problem.classes is None or not problem.offset_names:
                break
            if (smo.theta @ run.form.offsets.change)[1] > _KNOWN_MARGIN * allowed:
                break
            allowed /= 30
        if met and is_tiny(run):
            polish_by_smo(smo, 1 / scale)
        if met or smo.steps >= smo.step_limit or not run.has_successor:
            run.offer(smo.candidate())
            run.latest, run._tried_zero = None, True  # the answer is SMO's point, as in LIBSVM
            solution = conclude(problem, run, Status.STALLED, "SMO stopped.")
        else:
            run.tol = run.judge.tol = min(run.tol, _FALLBACK_GAP)
            run.start = smo.candidate()
            solution = carry_out(problem, run, "auto" if run.form.loss.hard else "newton")
            met = solution.certificate.certified
        return Stopped(**vars(solution), steps=smo.steps, converged=met)
