"""What a search returns."""

import inspect
import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from kernelopt.base import markup
from kernelopt.base.arrays import Array
from kernelopt.base.errors import KerneloptError
from kernelopt.certificate.report import format_table
from kernelopt.solution import Solution, Status

if TYPE_CHECKING:
    import pandas as pd

FAILED = "failed"
_FORMATS: dict[str, Any] = {
    "score": "{:.5g}".format,
    "std": "{:.2g}".format,
    "support": "{:.0f}".format,
    "gap": "{:.1e}".format,
    "time": "{:.2f}".format,
}


class TuningWarning(UserWarning):
    """The best point is on the grid's edge, or some points could not be fitted."""


class Outcome(NamedTuple):
    """One fit. `values` are its validation decision values, where they are to be pooled."""

    score: float = np.nan
    support: float = np.nan
    gap: float = np.nan
    time: float = 0.0
    status: str = FAILED
    note: str = ""
    values: Any = None
    error: Exception | None = None


def account(solution: Solution) -> Outcome:
    gap = solution.certificate.relative_gap
    return Outcome(
        np.nan, len(solution.support), gap, solution.time, solution.status, solution.message
    )


def last_step(estimator: Any) -> tuple[str, Any]:
    """The estimator that ends a pipeline, or itself; and first the prefix of its parameters."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def account_of(estimator: Any) -> Outcome:
    """What its certificates say. The support counts each row once."""
    model = last_step(estimator)[1]
    rows = getattr(getattr(model, "_expansions", None), "support", None)
    support = len(rows) if rows is not None else np.nan
    if rows is None and hasattr(model, "solutions_"):
        support = max(len(each.support) for each in model.solutions_)
    proof = getattr(model, "certificate_", None)
    gap = np.nan if proof is None else proof.relative_gap
    if proof is not None and proof.certified:
        return Outcome(support=support, gap=gap, status=Status.OPTIMAL)
    for solution in getattr(model, "solutions_", ()):
        if solution.status != Status.OPTIMAL:
            return account(solution)._replace(support=support, gap=gap)
    note = "Fit the estimator at this point for the warning that says why."
    return Outcome(support=support, gap=gap, status=Status.STALLED, note=note)


def failure(error: Exception) -> Outcome:
    # Without its traceback, an error does not keep the solver's arrays alive.
    return Outcome(note=f"{type(error).__name__}: {error}", error=error.with_traceback(None))


def portable(outcome: Outcome) -> Outcome:
    """The outcome, with a stand-in for an error that would not survive pickling."""
    try:
        pickle.loads(pickle.dumps(outcome.error))
    except Exception:
        return outcome._replace(error=KerneloptError(outcome.note))
    return outcome


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    """The table's row for the fits of one grid point. Its status is that of the worst."""
    scores = [each.score for each in outcomes]
    worst = max(outcomes, key=lambda each: (each.status == FAILED, each.status != Status.OPTIMAL))
    with np.errstate(invalid="ignore"):
        return {
            "score": float(np.mean(scores)),
            "std": float(np.std(scores)),
            "support": float(np.mean([each.support for each in outcomes])),
            "gap": float(np.max([each.gap for each in outcomes])),
            "status": str(worst.status),
            "time": sum(each.time for each in outcomes),
            "note": worst.note,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """The result of `tune`. Printing it shows the best point and the table.

    Attributes:
        best_params: The grid point with the highest mean score; the first, if several tie.
        best_score: That score.
        solution: The problem at that point, solved on all rows. None for an estimator.
        grid: The values of each parameter.
        scores: The mean scores, with an axis for each parameter; NaN where a point failed.
        scoring: The name of the score.
        estimator: A copy of the estimator at that point, fitted on all rows. None for a problem.
    """

    best_params: dict[str, Any]
    best_score: float
    solution: Any
    grid: dict[str, tuple[Any, ...]]
    scores: Array
    scoring: str
    _rows: tuple[dict[str, Any], ...]
    estimator: Any = None

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each grid point.

        After its parameters come the mean `score` and its `std` over the folds, the mean size of
        the `support`, the largest relative `gap`, the `status` ("optimal" only if every fit is
        certified), the `time` of its fits, and a `note` on what went wrong.
        """
        import pandas as pd

        return pd.DataFrame(self._rows)

    @property
    def _refit(self) -> Outcome:
        return account(self.solution) if self.estimator is None else account_of(self.estimator)

    def _best(self) -> list[tuple[str, str]]:
        best = [(name, value_text(value)) for name, value in self.best_params.items()]
        return [*best, (self.scoring, f"{self.best_score:.6g}"), ("refit", str(self._refit.status))]

    def __repr__(self) -> str:
        table = self.table
        notes = table.pop("note")
        formats = dict.fromkeys(self.grid, value_text) | _FORMATS
        text = table.to_string(index=False, formatters=formats)
        lines = [format_table("Best point", self._best()), text]
        return "\n\n".join(lines + [note for note in dict.fromkeys(notes) if note])

    def _repr_html_(self) -> str:
        best, faulty = self._best(), [r for r in self._rows if r["status"] != Status.OPTIMAL]
        if faulty:
            count = f"{len(faulty)} of {len(self._rows)} points failed or are not certified."
            best.append(("note", f"{count} {faulty[0]['note']}"))
        order = np.argsort(-self.scores.ravel(), kind="stable")[: markup.SHOWN_ROWS]
        names = [*self.grid, "score", "std", "support", "gap", "status"]
        rows = [[_FORMATS.get(n, value_text)(self._rows[i][n]) for n in names] for i in order]
        title = f"The best {len(rows)} of {len(self._rows)} points; `table` has them all"
        title = title if len(rows) < len(self._rows) else "The points, the best first"
        return markup.facts("Best point", best) + markup.listing(title, names, rows)


def value_text(value: Any) -> str:
    """A value of the grid, in short."""
    if inspect.isfunction(value):
        return value.__name__
    return f"{value:.4g}" if isinstance(value, float) else str(value)
