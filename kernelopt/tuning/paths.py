"""The solutions of one problem as lam varies."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base import markup
from kernelopt.base.arrays import Array, as_floats
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.base.validation import number
from kernelopt.batch import Pool, SharedGram
from kernelopt.modelling.problem import (
    Problem,
    require_one_function,
    source_of,
    unconstrained,
    uses_lam,
)
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources
from kernelopt.solution import Solution, Status
from kernelopt.solving import Goal
from kernelopt.tuning.grids import default_lams
from kernelopt.tuning.results import value_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Solution]):
    """A sequence of solutions, one for each lam, in the order in which these were given.

    Attributes:
        lams: The penalty's weights.
        solutions: Each with its own certificate.
    """

    lams: Array
    solutions: tuple[Solution, ...]

    def __len__(self) -> int:
        return len(self.solutions)

    def __getitem__(self, place: Any) -> Any:
        return self.solutions[place]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each solution: lam, C, objective, support, gap, status and time."""
        import pandas as pd

        return pd.DataFrame(
            {
                "lam": each.problem.lam,
                "C": each.problem.C,
                "objective": each.certificate.primal_objective,
                "support": len(each.support),
                "gap": each.certificate.relative_gap,
                "status": each.status.value,
                "time": each.time,
            }
            for each in self.solutions
        )

    def __repr__(self) -> str:
        formats = {"gap": "{:.1e}".format, "time": "{:.3f}".format}
        return self.table.to_string(index=False, formatters=formats, float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        table, title = self.table.drop(columns="time"), "Path"
        doubtful = int((table.status != Status.OPTIMAL.value).sum())
        if len(table) > 2 * markup.SHOWN_ROWS:
            table = table.iloc[np.linspace(0, len(table) - 1, markup.SHOWN_ROWS).astype(int)]
            title += f": {len(table)} of {len(self)} solutions; `table` has them all"
        title += f". Not certified: {doubtful}" if doubtful else ""
        rows = [list(map(value_text, row)) for row in table.itertuples(index=False)]
        return markup.listing(title, list(table.columns), rows)


def path(
    problem: Problem,
    lams: Any = None,
    *,
    tol: float = 1e-6,
    backend: str = "auto",
    memory: int | str = DEFAULT_MEMORY,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Path:
    """Solves a problem at each lam, from the largest down, each from the one before.

    Args:
        problem: Its own `lam` or `C` is ignored.
        lams: The penalty's weights, in any order. None takes eleven that suit the data.
        tol: The relative gap for each solution.
        backend: As in `solve`.
        memory: As in `solve`.
        n_jobs: As in `solve`.
        progress: As in `solve`.

    Returns:
        The solutions. One `NotCertifiedWarning` names any that are not certified.
    """
    require_one_function(problem, "path")
    if not uses_lam(problem.loss, problem.penalty):
        raise InputError(
            f"The model of {problem.loss!r} with {problem.penalty!r} does not depend on lam, so "
            "it has no path. Vary its own parameter with tune, as in {'loss__nu': [0.1, 0.3]}."
        )
    if lams is None:
        plain = unconstrained(problem)
        source_of(plain).fit_within(Resources(memory, n_jobs))
        lams = default_lams(plain)
    lams = as_floats(lams, "lams").copy()
    if lams.ndim != 1 or len(lams) == 0:
        raise InputError(f"lams must be a list of one or more numbers, got the shape {lams.shape}.")
    for lam in lams.tolist():
        number("Every lam", lam, above=0)
    tol = number("tol", tol, above=0, below=1)
    found: dict[int, Solution] = {}
    with Pool(backend=backend, memory=memory, n_jobs=n_jobs, progress=progress) as pool:
        pool.expected, previous = len(lams), None
        shared = SharedGram(source_of(problem), pool.resources, len(lams))
        for index in np.argsort(-lams, kind="stable"):
            current = problem.replace(lam=float(lams[index]))
            if not shared.serves(current):
                shared, previous = SharedGram(source_of(current), pool.resources, 1), None
            goal, evidence = Goal(tol, disposable=True), shared.evidence(current)
            previous = pool.solve(current, shared.whole, goal, evidence=evidence, start=previous)
            found[index] = previous.solution
            pool.raise_if_interrupted()
    solutions = tuple(found[index] for index in range(len(lams)))
    if failed := [each for each in solutions if each.status != Status.OPTIMAL]:
        where = ", ".join(f"{each.problem.lam:.3g}" for each in failed)
        warnings.warn(
            f"Not certified at lam = {where}. {failed[0].message}", NotCertifiedWarning, 2
        )
    lams.flags.writeable = False
    return Path(lams, solutions)
