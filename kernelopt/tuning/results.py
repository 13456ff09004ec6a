"""What a search returns."""

import inspect
import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import KerneloptError
from kernelopt.certificate.report import format_table
from kernelopt.solution import Solution, Status

if TYPE_CHECKING:
    import pandas as pd

FAILED = "failed"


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
    values: Array | None = None
    error: Exception | None = None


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
        solution: The problem at that point, solved on all rows.
        grid: The values of each parameter.
        scores: The mean scores, with an axis for each parameter; NaN where a point failed.
        scoring: The name of the score.
    """

    best_params: dict[str, Any]
    best_score: float
    solution: Solution
    grid: dict[str, tuple[Any, ...]]
    scores: Array
    scoring: str
    _rows: tuple[dict[str, Any], ...]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each grid point.

        After its parameters come the mean `score` and its `std` over the folds, the mean size of
        the `support`, the largest relative `gap`, the `status` ("optimal" only if every fit is
        certified), the `time` of its fits, and a `note` on what went wrong.
        """
        import pandas as pd

        return pd.DataFrame(self._rows)

    def __repr__(self) -> str:
        best = [(name, value_text(value)) for name, value in self.best_params.items()]
        best += [(self.scoring, f"{self.best_score:.6g}"), ("refit", self.solution.status.value)]
        table = self.table
        notes = table.pop("note")
        formats: dict[str, Any] = dict.fromkeys(self.grid, value_text)
        formats |= {"score": "{:.5g}".format, "std": "{:.2g}".format, "support": "{:.0f}".format}
        formats |= {"gap": "{:.1e}".format, "time": "{:.2f}".format}
        lines = [format_table("Best point", best), table.to_string(index=False, formatters=formats)]
        return "\n\n".join(lines + [note for note in dict.fromkeys(notes) if note])


def value_text(value: Any) -> str:
    """A value of the grid, in short."""
    if inspect.isfunction(value):
        return value.__name__
    return f"{value:.4g}" if isinstance(value, float) else str(value)
