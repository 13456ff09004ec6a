"""The one way in to the backends, for `solve` and for everything that is built on it."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.backends import BACKENDS, conic, direct
from kernelopt.backends.diagnosis import rounding_note
from kernelopt.backends.handover import preparation_check, reach_goal
from kernelopt.backends.learned import WeightedStart
from kernelopt.backends.run import INTERRUPTED, Goal, Run, Stop
from kernelopt.backends.unstarted import zero_verdict
from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.base.parts import require_part
from kernelopt.base.validation import choice, number
from kernelopt.carrying import carried_over
from kernelopt.certificate import Judge, judge_of
from kernelopt.certificate.products import FastProducts
from kernelopt.form import Candidate
from kernelopt.form.stack import Stack
from kernelopt.gram import Gram
from kernelopt.gram.joint import sources_of
from kernelopt.gram.psd import Evidence
from kernelopt.gram.source import is_learned
from kernelopt.gram.storing import passes_of_a_solve, stored_if_cheaper
from kernelopt.kernels.pacing import pacing
from kernelopt.losses import Hinge, Loss, NuHinge
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import (
    Problem,
    form_of,
    is_given_by_C,
    layout_of,
    plain_layout,
    require_problem,
    source_of,
)
from kernelopt.result import kernel_weights_of, margin_edge, term_dual
from kernelopt.runtime.clock import Clock, Unready, checking
from kernelopt.runtime.progress import Progress
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Solution, Status, assemble

if TYPE_CHECKING:
    from kernelopt.backends.smo.stack import Solved

BACKEND_NAMES = ("auto", *BACKENDS)

#: Up to this many terms, a fit from a cold start is as small as one of a batch.
_SMALL_FIT = 6000


@dataclass(frozen=True, eq=False, repr=False)
class Stopped(Solution):
    """A solution under LIBSVM's rule, with the number of SMO's steps and whether the rule was met.

    A nu-SVC has a margin if it is proved to beat f = 0; or on trust, if nothing can be proved.
    `unit` is the size of a typical difference between its predictions.
    """

    steps: int
    converged: bool
    has_margin: bool
    unit: float


@dataclass(frozen=True, eq=False)
class Fit:
    """A solution, with the work that the fit at the next lam can use again."""

    solution: Solution
    run: Run

    @property
    def fitted(self) -> Array:
        """f at every row, those of no weight too."""
        assert self.run.best is not None
        return self.run.best.primal.fitted


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a solve. Pass its `solution` as `warm_start` to go on."""

    def __init__(self, problem: Problem | Minimize, run: Run) -> None:
        super().__init__("the best solution so far is this exception's `solution`")
        self._problem, self._run, self._time = problem, run, run.clock.elapsed

    @cached_property
    def fit(self) -> Fit:
        """It is judged when first asked for, so Ctrl-C acts at once."""
        self._run.clock = self._run.gram.resources.clock = self._run.clock.run_out()
        with self._run.gram.resources:
            solution = conclude(self._problem, self._run, Status.INTERRUPTED, INTERRUPTED)
        return Fit(dataclasses.replace(solution, time=self._time), self._run)

    @property
    def solution(self) -> Solution:
        """The best solution so far."""
        return self.fit.solution

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyboardInterrupt, (), {"solution": self.solution}


def solve(
    problem: Problem | Minimize,
    *,
    backend: str = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    warm_start: Solution | None = None,
    memory: int | str = DEFAULT_MEMORY,
    n_jobs: int | None = None,
    progress: bool | None = None,
    solver: str | None = None,
    client: Any = None,
) -> Solution:
    """Solves a problem, and certifies the answer independently of the solver.

    Args:
        problem: What to minimise: a `Problem` or a `Minimize`.
        backend: "smo", "newton", "primal", "dual", "cutting_plane" or "sgd". "auto" takes the
            likely fastest, and hands over to the next if that one fails to certify.
        tol: The relative duality gap to reach.
        time_limit: Seconds after which to stop. The best point is then judged, which takes one
            more pass over the kernel.
        warm_start: A solution to a problem on the same rows, to start from. In a `Minimize`,
            functions, variables and constraints are matched by name.
        memory: The most to hold of the Gram matrix, its factors or its features: bytes, or
            text like "2GB".
        n_jobs: Threads; None is every core that the process may use.
        progress: Whether to show the gap and the time on standard error. None shows them for
            long solves on a terminal or in a notebook.
        solver: The cvxpy solver for "primal" and "dual": "CLARABEL", "OSQP", "ECOS", "SCS" or
            any other that is installed.
        client: A `dask.distributed.Client`. Its workers each hold a share of the rows and compute
            their part of the kernel's products, each within `memory`.

    Returns:
        The best solution found. Unless its status is "optimal", a `NotCertifiedWarning` says why.

    Raises:
        NotPSDError: If the kernel is found to be indefinite and the penalty needs it not to be.
        KeyboardInterrupt: On Ctrl-C. Its `solution` attribute is the best solution so far;
            before the first step that is `warm_start`, and so may be None.
    """
    require_problem(problem)
    choice("backend", backend, BACKEND_NAMES)
    tol = number("tol", tol, above=0, below=1)
    if time_limit is not None:
        time_limit = number("time_limit", time_limit, at_least=0)
    if solver is not None and backend not in ("auto", "primal", "dual"):
        raise InputError(
            f"solver={solver!r} names a cvxpy solver, which backend={backend!r} does not use. "
            "Leave it out, or use backend='primal' or 'dual'."
        )
    start = None if warm_start is None else starting_point(problem, warm_start)
    with Resources(memory, n_jobs, client) as resources, Progress(progress) as line:
        clock = Clock(line.update, time_limit)
        try:
            with pacing(clock):
                gram = _prepared(problem, resources, preparation_check(clock, start))
                if solver is not None:
                    solver = conic.checked_solver(solver)
                solution = minimise(
                    problem, gram, Goal(tol), clock, backend=backend, solver=solver, start=start
                ).solution
        except Unready:
            solution = unstarted(problem, tol, clock)
        except KeyboardInterrupt as interrupt:
            if not isinstance(interrupt, Interrupted):  # it came before any progress
                vars(interrupt)["solution"] = warm_start
            raise
    warn_unless_optimal(solution)
    return solution


def _prepared(problem: Problem | Minimize, resources: Resources, check: Callable[[], None]) -> Gram:
    with checking(check):
        gram = source_of(problem).gram(resources)
        with single_threaded_blas():
            return stored_if_cheaper(gram, passes_of_a_solve(gram))


def unstarted(problem: Problem | Minimize, tol: float, clock: Clock) -> Solution:
    """The zero model with its true gap, for a kernel that was not ready in time."""
    verdict = zero_verdict(
        form_of(problem), [s.kernel for s in sources_of(source_of(problem))], tol
    )
    status, message = Status.OPTIMAL, ""
    if not verdict.certificate.certified:
        status = Status.TIME_LIMIT
        message = (
            f"The time limit of {clock.time_limit:g} s was reached before the kernel was ready, so "
            "the model is a constant. Raise time_limit, or use a cheaper kernel."
        )
    return assemble(
        problem, verdict, status=status, message=message, backend="none", time=clock.elapsed,
        history=(),
    )  # fmt: skip


def minimise(
    problem: Problem | Minimize,
    gram: Gram,
    goal: Goal,
    clock: Clock,
    *,
    backend: str = "auto",
    solver: str | None = None,
    evidence: Evidence | None = None,
    start: Candidate | Fit | None = None,
    optimum: Candidate | None = None,
    batched: bool = False,
) -> Fit:
    """Runs backends in turn until the goal is met or the clock stops them. It does not warn.

    Args:
        evidence: What a check of the kernel has found already.
        start: A point, or the fit of the same problem at a larger lam.
        optimum: Its entry in `direct_optima`, which is judged before any backend runs.
        batched: Whether this is one of many small fits, such as folds or pairs of classes.

    Raises:
        Interrupted: On Ctrl-C.
        Unready: If there is no `evidence`, and the time is up before the kernel has been checked.
    """
    gram.resources.clock = clock
    judge = judge_of(form_of(problem), source_of(problem), gram, goal.tol, evidence)
    if isinstance(start, Fit):
        assert isinstance(problem, Problem)
        judge.follow(start.run.judge)
        batched = start.run.batched
        start = path_start(problem, start.solution)
    if goal.violation is not None:
        assert isinstance(problem, Problem)
        goal = dataclasses.replace(goal, unit=1 / libsvm_scale(problem))
    small = start is None and len(judge.form.rows) <= _SMALL_FIT
    batched = (batched or small) and backend == "auto"
    run = Run(judge, goal, clock, start or optimum, solver=solver, batched=batched)
    try:
        if optimum is not None:
            run.offer_from("cholesky", optimum)
        return Fit(conclude(problem, run, *_outcome(problem, run, backend)), run)
    except KeyboardInterrupt:
        raise Interrupted(problem, run) from None


def _outcome(problem: Problem | Minimize, run: Run, backend: str) -> tuple[Status, str]:
    """Why the backends ended. On return no traceback is left to hold their memory."""
    try:
        with checking(run.check_time):
            return Status.STALLED, reach_goal(problem, run, backend)
    except Stop as stop:
        return stop.status, str(stop)


def minimise_stack(
    stack: Stack,
    products: FastProducts,
    gram: Gram,
    goal: Goal,
    clock: Clock,
    *,
    stored: bool,
    start: Array | None = None,
    square: tuple[Array, Index] | None = None,
) -> "Solved":
    """A first try at many small problems together. Those that are not `done` are for `minimise`.

    Args:
        products: Of the whole Gram matrix, whose kernel must be known to be PSD.
        stored: Whether to hold the matrix among their rows. If not, they must `suit_sweeps`.
        start: Two rows, with each term's coefficient and f in a solution at another lam.
        square: The `stored_square` of these rows, if it is at hand.
    """
    from kernelopt.backends.smo.stack import solve_stack
    from kernelopt.certificate.stack import StackJudge

    judge = StackJudge(stack, products, gram, goal.tol, stored=stored)
    if square is not None:
        judge.square = square
    return solve_stack(judge, goal, clock, start)


def suit_sweeps(gram: Gram, loss: Loss, rows: int, memory: float) -> bool:
    """Whether stacked problems of up to so many rows can do without a stored matrix."""
    from kernelopt.backends.smo.hinge import has_sweeps

    return type(loss) is Hinge and has_sweeps(gram, rows, memory)


def direct_optima(
    problems: Iterator[Problem], outputs: float, gram: Gram, clock: Clock
) -> list[Candidate]:
    """The optima of problems that differ in their targets and lam, or none if iterating is cheaper.

    There are about `outputs` problems for each lam. They are drawn only if they are needed. There
    are no optima either if the time runs out first.
    """
    first = form_of(next(problems))
    if not direct.is_cheaper(first, outputs, gram):
        return []
    try:
        with single_threaded_blas(), checking(clock.check_preparation):
            return direct.solve_together([first, *map(form_of, problems)], gram)
    except Unready:
        return []


def leave_one_out(
    problems: Sequence[Problem], gram: Gram, tol: float, evidence: Evidence
) -> Iterator[tuple[Solution, Array]]:
    """For least squares at each lam: the solution, and each row's prediction when left out."""
    spectrum = direct.Spectrum(form_of(problems[0]), gram)
    for problem in problems:
        form = form_of(problem)
        run = Run(Judge(form, source_of(problem), gram, tol, evidence), Goal(tol), Clock())
        run.offer(spectrum.candidate(form))
        note = "Rounding spoilt the leave-one-out formula. Use a larger lam, or scale X."
        solution = conclude(problem, run, Status.STALLED, note)
        yield solution, spectrum.left_out(form, keep_lam=not is_given_by_C(problem))


def is_least_squares(problem: Problem) -> bool:
    return direct.is_least_squares(form_of(problem)) and not is_learned(problem.kernel)


def libsvm_scale(problem: Problem) -> float:
    """LIBSVM's multipliers over the coefficients. Its nu models let each reach its row's weight."""
    if problem.offset_names[:1] != ("rho",):
        return 1.0
    assert problem.sample_weight is not None
    return 2 * problem.lam * float(problem.sample_weight.sum())


def warn_unless_optimal(solution: Solution, which: str = "", stacklevel: int = 3) -> None:
    """By default it warns at the line that called this function's caller."""
    if solution.status != Status.OPTIMAL:
        certificate = solution.certificate
        warnings.warn(
            f"Not certified ({which}{solution.status}): the relative gap is "
            f"{certificate.relative_gap:.2g}, and tol is {certificate.tol:g}. {solution.message}",
            NotCertifiedWarning,
            stacklevel,
        )


def starting_point(problem: Problem | Minimize, solution: Solution) -> Candidate:
    require_part("warm_start", solution, Solution, "the result of an earlier solve")
    point, weights = _point(problem, solution), kernel_weights_of(solution)
    return point if weights is None else WeightedStart(**vars(point), kernel_weights=weights)


def _point(problem: Problem | Minimize, solution: Solution) -> Candidate:
    if (layout := layout_of(problem)) is not None:
        return carried_over(solution, layout, exactly=False)
    assert isinstance(problem, Problem)
    if solution._values is not None:
        return carried_over(solution, plain_layout(problem), exactly=False)
    form = form_of(problem)
    if len(solution.coef) != form.size:
        raise InputError(
            f"warm_start is a solution for {len(solution.coef)} rows, but the problem has "
            f"{form.size}. It must come from a problem on the same rows."
        )
    same = len(solution.offsets) == len(problem.offset_names)
    offsets = solution.offsets if same else np.zeros(len(problem.offset_names))
    coef = np.zeros(form.size)
    coef[form.used_rows] = solution.coef[form.used_rows]
    return Candidate(coef, form.internal(solution.intercept, offsets), term_dual(solution, form))


def path_start(problem: Problem, solution: Solution) -> Candidate:
    """A start from the solution of the same problem at another lam.

    Multipliers at a bound stay at it, and the others keep their coefficient u / (2 lam). Scaling
    all of them is slow once the classes separate, and scaling none is slow at small C.
    """
    start, form = starting_point(problem, solution), form_of(problem)
    if form.cost.ridge is None:
        return start
    v, ratio = start.dual / form.weights, problem.lam / solution.problem.lam
    bounded = (v <= form.loss.low * (1 - 1e-12)) | (v >= form.loss.high * (1 - 1e-12))
    return dataclasses.replace(start, dual=np.where(bounded, 1.0, ratio) * start.dual)


def conclude(problem: Problem | Minimize, run: Run, status: Status, message: str) -> Solution:
    """The best point of the run, with `status` unless that point turns out to be certified."""
    run.wind_up()
    assert run.best is not None
    if run.certified:
        status, message = Status.OPTIMAL, ""
    elif status == Status.TIME_LIMIT:
        message += rounding_note(run)
    # The dual point that is returned is the repaired one, so it has not been moved.
    certificate = run.best.certificate
    if certificate.kkt.dual_feasibility < np.inf:
        residual = run.form.offsets.residual(run.form.weights * run.best.dual.v)
        kkt = dataclasses.replace(certificate.kkt, dual_feasibility=float(np.abs(residual).sum()))
        certificate = dataclasses.replace(certificate, kkt=kkt)
    solution = assemble(
        problem,
        dataclasses.replace(run.best, certificate=certificate),
        status=status,
        message=message,
        backend=run.best_backend,
        time=run.clock.elapsed,
        history=tuple(run.history),
    )
    if run.goal.violation is None:
        return solution
    has_margin = True
    if isinstance(problem, Problem) and isinstance(problem.loss, NuHinge):
        trusted = certificate.psd == "unchecked" or run.steps >= run.goal.max_steps
        has_margin = margin_edge(solution) > 0 and (trusted or certificate.upper_bound < 0)
    converged = run.converged if run.settled else run.certified
    return Stopped(
        **vars(solution), steps=run.steps, converged=converged, has_margin=has_margin, unit=run.unit
    )
