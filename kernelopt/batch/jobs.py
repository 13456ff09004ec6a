"""Several problems on one data set, or on some of its rows: pairs of classes, or outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.fits.subsets import Lazy, Subsets
from kernelopt.gram import GramSource
from kernelopt.gram.source import is_learned
from kernelopt.modelling.inputs import Inputs
from kernelopt.modelling.problem import Problem, drop_derived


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
        inputs = Inputs(self.source, self.rows, self.columns)
        try:
            return Problem(inputs, kernel=self.source.kernel, **self.arguments)
        except InputError as error:
            if self.name and type(error) is InputError:
                raise InputError(f"For {self.name}: {error}") from None
            raise


def released_problem(job: Job, _summary: dict[str, Any]) -> Problem:
    """A solved job's problem, from what release 0.1.0 pickled of it."""
    return drop_derived(job.problem())


def are_separate(source: GramSource, arguments: dict[str, Any]) -> bool:
    """Whether such problems' models have no rows and kernel in common; see `batch.separate`."""
    return arguments.get("constraints") is not None or is_learned(source.kernel)


class Jobs(Lazy[Job]):
    """Jobs that share a source, a loss, and the weights of the rows that they use.

    Attributes:
        arguments: Those of the first job, or those that all have in common.
        weights: For every row of the source.
    """

    source: GramSource
    subsets: Subsets
    arguments: dict[str, Any]
    weights: Array
    columns: tuple[str, ...] | None

    def __len__(self) -> int:
        return len(self.subsets)

    def problem(self, index: int) -> Problem:
        return drop_derived(self[index].problem())

    @property
    def are_separate(self) -> bool:
        return are_separate(self.source, self.arguments)

    @property
    def lams(self) -> int:
        """How many values of lam were given."""
        return 1


class ClassJobs(Jobs):
    """Binary problems, which can be laid end to end without making a job of each."""

    def signs(self, indices: Index, members: Index) -> Array:
        """The targets, -1 or +1, at the `Subsets.members` of these problems."""
        raise NotImplementedError


class ListedJobs(Jobs):
    """Jobs on all the rows."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs, first = jobs, jobs[0]
        self.source, self.arguments, self.columns = first.source, first.arguments, first.columns
        self.weights = first.arguments["sample_weight"]
        self.subsets = Subsets(len(self.weights), len(jobs))

    def _item(self, index: int) -> Job:
        return self._jobs[index]

    @property
    def lams(self) -> int:
        return len({job.arguments.get("lam") for job in self._jobs})


def as_jobs(jobs: Sequence[Job]) -> Jobs:
    return jobs if isinstance(jobs, Jobs) else ListedJobs(jobs)
