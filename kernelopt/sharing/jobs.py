"""Several problems on one data set, or on some of its rows: pairs of classes, or outputs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.arrays import Array, Index, Rows, frozen
from kernelopt.backends.run import Run
from kernelopt.certificate import Certificate
from kernelopt.certificate.report import KKT
from kernelopt.errors import InputError
from kernelopt.form import Candidate
from kernelopt.gram import GramSource
from kernelopt.gram.psd import Evidence
from kernelopt.losses import HardMargin, Loss
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.parts import set_fields, summands
from kernelopt.penalties import NormBall, Penalty
from kernelopt.problem import Problem
from kernelopt.resources import Resources, single_threaded_blas
from kernelopt.sharing.grams import SharedGram
from kernelopt.sharing.least_squares import is_least_squares, solve_together
from kernelopt.sharing.team import Method, Team, runs_on_threads
from kernelopt.solution import Solution

#: Cholesky beats conjugate gradients for one output up to about this many rows.
_DIRECT_ROWS = 2000


class _SomeRows(GramSource):
    """Rows of a larger source, whose fitted kernel and encodings they keep."""

    def __init__(self, whole: GramSource, places: Index) -> None:
        super().__init__(whole.kernel, frozen(whole.rows[places]))
        self.whole, self.places, self.fitted = whole, places, whole.fitted

    @cached_property
    def encoded(self) -> Rows:
        return self.whole.encoded[self.places]

    @cached_property
    def diagonal(self) -> Array:
        return self.whole.diagonal[self.places]


@dataclass(frozen=True, eq=False)
class Job:
    """A problem that has not been built, and so holds no copy of its rows.

    Attributes:
        rows: Its rows among the source's, or None for all.
        arguments: Those of `Problem`, but for X and the kernel.
        name: What it is, for messages.
    """

    source: GramSource
    rows: Index | None
    arguments: dict[str, Any]
    columns: tuple[str, ...] | None = None
    name: str = ""

    def problem(self) -> Problem:
        source = self.source if self.rows is None else _SomeRows(self.source, self.rows)
        problem = object.__new__(Problem)
        set_fields(problem, _source=source, _columns=self.columns)
        try:
            Problem.__init__(problem, source.rows, kernel=source.kernel, **self.arguments)
        except InputError as error:
            if self.name and type(error) is InputError:
                raise InputError(f"For {self.name}: {error}") from None
            raise
        return problem


class _Dormant(Problem):
    """A solved job's problem. It is rebuilt on demand, as k classes would hold X k - 1 times."""

    _job: Job

    def __init__(self, job: Job, summary: dict[str, Any]) -> None:
        set_fields(self, _job=job, _summary=summary, **summary)

    def __getattr__(self, name: str) -> Any:
        if name not in Problem.__annotations__:
            raise AttributeError(f"A Problem has no attribute {name!r}.")
        set_fields(self, **vars(self._job.problem()))
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._job, self._summary)


def uses_lam(loss: Loss, penalty: Penalty) -> bool:
    """Whether the model depends on lam."""
    if isinstance(loss, HardMargin) or (isinstance(loss, OffsetModel) and loss._lam is not None):
        return False
    return not all(isinstance(part, NormBall) for _, part in summands(penalty).terms)


def _put_to_rest(solution: Solution, job: Job) -> Solution:
    names = ("kernel", "loss", "penalty", "lam", "C", "fit_intercept", "classes", "offset_names")
    summary = {name: getattr(solution.problem, name) for name in names}
    return dataclasses.replace(solution, problem=_Dormant(job, summary))


def solve_jobs(
    jobs: Sequence[Job], team: Team, tol: float, method: Method, evidence: Evidence | None = None
) -> list[Solution]:
    """A solution for each job, even if the team is interrupted. They share one source and loss."""
    source, first = jobs[0].source, jobs[0].problem()
    size = source.rows.shape[0]
    shares = [1.0 if job.rows is None else (len(job.rows) / size) ** 2 for job in jobs]
    shared = SharedGram(source, team.resources, sum(shares))
    known = evidence or shared.evidence(first)
    direct = _direct_optima(jobs, first, shared, team)
    team.expected += len(jobs)

    def solve(place: int, resources: Resources) -> Solution:
        def after_direct(problem: Problem, run: Run, backend: str) -> Solution:
            run.backend, run.start = "cholesky", direct[place]
            run.offer(direct[place])
            return method(problem, run, backend)

        job = jobs[place]
        problem = job.problem() if place else first
        run = team.run(problem, shared.gram(resources, job.rows), tol, known)
        return _put_to_rest(team.solve(problem, run, after_direct if direct else method), job)

    # The largest go first, so that the workers finish together.
    order = sorted(range(len(jobs)), key=lambda place: -shares[place])
    threaded = shared.threadsafe and runs_on_threads(first.loss)
    done = team.map(solve, order, threaded=threaded, held=shared.held)
    found = {order[turn]: solution for turn, solution in done.items()}
    return [found.get(place) or solve(place, team.resources) for place in range(len(jobs))]


def _direct_optima(
    jobs: Sequence[Job], first: Problem, shared: SharedGram, team: Team
) -> list[Candidate]:
    """Outputs under the squared loss share one factorisation, if that is the cheaper way."""
    size, gram = len(first._form.rows), shared.gram(team.resources)
    if not (is_least_squares(first) and team.backend == "auto"):
        return []
    outputs = len(jobs) / len({job.arguments["lam"] for job in jobs})
    narrow = gram.features is not None and gram.features.shape[1] < size / 4
    room = team.resources.memory - shared.held
    if narrow or size > _DIRECT_ROWS * outputs**0.6 or 16 * size**2 > room:
        return []
    with single_threaded_blas():
        return solve_together([first._form, *(job.problem()._form for job in jobs[1:])], gram)


def joint_certificate(
    certificates: Sequence[Certificate], subsets: Sequence[Index | None], size: int
) -> Certificate:
    """The certificate of independent problems taken as one. Its relative gap is their worst."""
    if len(certificates) == 1 and subsets[0] is None:
        return certificates[0]
    row_gaps = np.zeros(size)
    for certificate, rows in zip(certificates, subsets, strict=True):
        row_gaps[slice(None) if rows is None else rows] += certificate.row_gaps
    names = ("primal_objective", "dual_objective", "gap", "rounding")
    sums: dict[str, Any] = {n: sum(getattr(each, n) for each in certificates) for n in names}
    residuals = np.array([list(vars(each.kkt).values()) for each in certificates])
    kkt = KKT(*residuals.sum(axis=0).tolist())
    bounds = [each.distance_bound for each in certificates if each.distance_bound is not None]
    return dataclasses.replace(
        certificates[0],
        **sums,
        relative_gap=max(each.relative_gap for each in certificates),
        certified=all(each.certified for each in certificates),
        kkt=dataclasses.replace(kkt, primal_feasibility=float(residuals[:, 1].max())),
        assumptions=tuple(dict.fromkeys(a for each in certificates for a in each.assumptions)),
        distance_bound=max(bounds, default=None),
        row_gaps=row_gaps,
    )
