"""Chooses backends, runs them, and lets the certificate alone say "optimal"."""

import contextlib
import dataclasses
import itertools
import time
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.backends import BACKENDS, conic, preference
from kernelopt.backends.centring import Centred
from kernelopt.backends.diagnosis import diagnosis
from kernelopt.backends.repair import feasible_dual
from kernelopt.backends.run import Run, Stop
from kernelopt.base.errors import InputError, NotCertifiedWarning, TooLargeError
from kernelopt.base.parts import require_part
from kernelopt.base.validation import choice, number
from kernelopt.certificate import Judge
from kernelopt.form import Candidate
from kernelopt.modelling.problem import Problem, form_of, source_of
from kernelopt.runtime.progress import Progress
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources, single_threaded_blas
from kernelopt.solution import Solution, Status, assemble


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a solve. Pass its `solution` as `warm_start` to go on."""

    def __init__(self, problem: Problem, run: Run) -> None:
        super().__init__("the best solution so far is this exception's `solution`")
        self._problem, self._run, self._time = problem, run, run.elapsed

    @cached_property
    def solution(self) -> Solution:
        """The best solution so far. It is judged when first asked for, so Ctrl-C acts at once."""
        message = "The solve was interrupted. Go on from here with warm_start=solution."
        with self._run.gram.resources:
            solution = conclude(self._problem, self._run, Status.INTERRUPTED, message)
        return dataclasses.replace(solution, time=self._time)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyboardInterrupt, (), {"solution": self.solution}


def solve(
    problem: Problem,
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
        problem: What to minimise.
        backend: "smo", "newton", "primal", "dual", "cutting_plane" or "sgd". "auto" takes the
            likely fastest, and hands over to the next if that one fails to certify.
        tol: The relative duality gap to reach.
        time_limit: Seconds after which to stop. The best point is then judged, which takes one
            more pass over the kernel.
        warm_start: A solution to a problem on the same rows, to start from.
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
    started = time.perf_counter()
    require_part("problem", problem, Problem, "Problem(X, y, kernel=..., loss=..., C=1)")
    choice("backend", backend, ("auto", *BACKENDS))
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
        try:
            gram = source_of(problem).gram(resources)
        except KeyboardInterrupt as interrupt:  # while the kernel was fitted, before any progress
            vars(interrupt)["solution"] = warm_start
            raise
        run = Run(Judge(form_of(problem), source_of(problem), gram, tol), line, started, time_limit)
        run.start, run.solver = start, None if solver is None else conic.checked_solver(solver)
        solution = carry_out(problem, run, backend)
    warn_unless_optimal(solution)
    return solution


def warn_unless_optimal(solution: Solution) -> None:
    """Warns at the line that called this function's caller."""
    if solution.status != Status.OPTIMAL:
        certificate = solution.certificate
        warnings.warn(
            f"Not certified ({solution.status}): the relative gap is "
            f"{certificate.relative_gap:.2g}, and tol is {certificate.tol:g}. {solution.message}",
            NotCertifiedWarning,
            stacklevel=3,
        )


def starting_point(problem: Problem, solution: Solution) -> Candidate:
    require_part("warm_start", solution, Solution, "the result of an earlier solve")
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
    return Candidate(coef, form.internal(solution.intercept, offsets), form.per_term(solution.dual))


def carry_out(problem: Problem, run: Run, backend: str = "auto") -> Solution:
    """Runs backends in turn until one is certified. It does not warn."""
    try:
        return conclude(problem, run, Status.STALLED, _solve_centred(problem, run, backend))
    except Stop as stop:
        return conclude(problem, run, stop.status, str(stop))
    except KeyboardInterrupt:
        raise Interrupted(problem, run) from None


def _solve_centred(problem: Problem, run: Run, backend: str) -> str:
    """`_solve`, on centred features where those are far from zero."""
    centred = None if run.certified or run.gram.features is None else Centred.of(problem, run)
    if centred is None:
        return _solve(run, backend)
    run.latest = centred.candidate
    cause = _solve(centred.run, backend)
    run.offer(centred.candidate())
    run.latest = centred.refined
    return cause or (
        "The problem was solved on centred features, but they lie so far from zero that rounding "
        "the model to float64 costs more than tol. Subtract the mean of each column."
    )


def _solve(run: Run, backend: str) -> str:
    """Runs backends in turn, and returns why the best point is not certified, if it is not."""
    names = _usable(run, backend)
    run.backend, reasons = next(names), []
    run.judge.check_kernel()
    _check_bounded(run)
    if run.form.cost.may_vanish:
        run.offer_zero()
    for name, successor in itertools.pairwise(itertools.chain([run.backend], names, [""])):
        if run.certified or run.at_rounding_floor:
            break
        run.backend, run.has_successor = name, bool(successor)
        with contextlib.nullcontext() if name in ("primal", "dual") else single_threaded_blas():
            reasons.append(f"{name}: {BACKENDS[name].solve(run)}")
        if not run.certified:
            run.offer_zero()
    run.wind_up()
    return "" if run.certified else diagnosis(run, backend, reasons)


def _usable(run: Run, backend: str) -> Iterator[str]:
    """The backends to try. Each is asked only when it is needed, as cvxpy takes time to answer."""
    names, objections = preference(run) if backend == "auto" else [backend], {}
    for name in names:
        if (objection := BACKENDS[name].objection(run)) is None:
            yield name
        else:
            objections[name] = objection
    if len(objections) < len(names):
        return
    reasons = " ".join(
        f"Backend {name!r} cannot take this problem: {why}." for name, why in objections.items()
    )
    remedy = " backend='auto' picks one that can." * (backend != "auto")
    too_large = isinstance(objections[names[0]], TooLargeError)
    raise (TooLargeError if too_large else InputError)(reasons + remedy)


def _check_bounded(run: Run) -> None:
    """With no feasible dual point, the offsets alone take the objective down without end."""
    form = run.form
    if form.loss.floor is None and feasible_dual(form, np.zeros(len(form.rows))) is None:
        raise Stop(
            Status.UNBOUNDED,
            "The problem is unbounded: the loss falls without limit as the unpenalised terms "
            "grow. Use fit_intercept=False, or a loss that is bounded below.",
        )


def conclude(problem: Problem, run: Run, status: Status, message: str) -> Solution:
    """The best point of the run, with `status` unless that point turns out to be certified."""
    run.wind_up()
    assert run.best is not None
    if run.certified:
        status, message = Status.OPTIMAL, ""
    # The dual point that is returned is the repaired one, so it has not been moved.
    certificate = run.best.certificate
    if certificate.kkt.dual_feasibility < np.inf:
        residual = run.form.offsets.residual(run.form.weights * run.best.dual.v)
        kkt = dataclasses.replace(certificate.kkt, dual_feasibility=float(np.abs(residual).sum()))
        certificate = dataclasses.replace(certificate, kkt=kkt)
    return assemble(
        problem,
        dataclasses.replace(run.best, certificate=certificate),
        status=status,
        message=message,
        backend=run.best_backend,
        time=run.elapsed,
        history=tuple(run.history),
    )
