"""The search for the best parameters by gradients."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelopt.base import markup
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError, KerneloptError, NotCertifiedWarning
from kernelopt.base.parts import is_plain
from kernelopt.base.validation import integer, number
from kernelopt.batch import Pool
from kernelopt.certificate.report import format_table
from kernelopt.kernels import Learned
from kernelopt.kernels.pacing import pacing
from kernelopt.losses import HardMargin, Loss, NuHinge
from kernelopt.modelling.problem import Problem, form_of, require_one_function
from kernelopt.runtime.clock import Unready
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solution import Solution, Status
from kernelopt.solving import solve
from kernelopt.tuning.coordinates import Coordinates
from kernelopt.tuning.gradients import Evaluation, ValidationLoss
from kernelopt.tuning.results import TuningWarning, failure, summary
from kernelopt.tuning.scoring import folds_of
from kernelopt.tuning.search import refit_tol

if TYPE_CHECKING:
    import pandas as pd

#: It has converged once this many iterations together gain less than this share of the loss, or
#: of the gain so far if that is smaller. Sampling noise in a validation loss is far greater.
_PATIENCE, _LEAST_GAIN = 3, 2e-3
#: Points that one line search may try. At a kink of the validation loss it would go on and on.
_LINE_POINTS = 8
#: Seconds that the refit may take, however short the time limit.
_REFIT_SECONDS = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Descent:
    """The result of `descend`.

    Attributes:
        best_params: The point with the highest score.
        best_score: Minus the mean validation loss there; NaN if no point was scored in time.
        solution: The problem at that point, solved on all rows.
        message: Why the descent ended.
    """

    best_params: dict[str, Any]
    best_score: float
    solution: Solution
    message: str
    _rows: tuple[dict[str, Any], ...]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each point, in the order tried, with the columns of `Tuning.table`."""
        import pandas as pd

        return pd.DataFrame(self._rows, columns=[*self.best_params, *summary([failure(Unready())])])

    def _facts(self) -> list[tuple[str, str]]:
        rows = [
            (name, ", ".join(f"{each:.4g}" for each in np.ravel(value)))
            for name, value in self.best_params.items()
        ]
        score = f"{self.best_score:.6g}"
        if self._rows:
            score += f", from {self._rows[0]['score']:.6g}"
        rows += [("neg_loss", score), ("points", str(len(self._rows)))]
        rows += [("refit", self.solution.status.value), ("note", self.message)]
        return rows

    def __repr__(self) -> str:
        return format_table("Best point", self._facts())

    def _repr_html_(self) -> str:
        return markup.facts("Best point", self._facts())


def descend(
    problem: Problem,
    parameters: Sequence[str],
    *,
    cv: Any = 5,
    scoring: Loss | str | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    max_points: int = 100,
    time_limit: float | None = None,
    tol: float = 1e-7,
    n_jobs: int | None = None,
    groups: Any = None,
    backend: str = "auto",
    memory: int | str = DEFAULT_MEMORY,
    progress: bool | None = None,
) -> Descent:
    """Lowers the validation loss along its gradient, and solves the best problem on all rows.

    It finds a local minimum, by SciPy's L-BFGS-B. The gradient in all the parameters takes one
    linear solve for each fold, and no further fit.

    Args:
        problem: The data and the starting point. Its penalty must be the squared norm.
        parameters: Names as in a grid: "C" or "lam", and real numbers or arrays of them in the
            kernel or the loss, such as "kernel__scales" or "kernel__parts__0__gamma".
        cv: As in `tune`, but not `LeaveOneOut()`.
        scoring: The loss to take on the validation rows. None, or "neg_loss", is the problem's own
            as it was given, which stays fixed while a parameter of the fitted loss moves.
        bounds: (low, high) for some of the names. Any other keeps its sign, and stays within a
            factor of 100,000 of its start.
        max_points: The most points to try. Each takes a fit for each fold.
        time_limit: Seconds after which the descent ends at its best point. The refit may then take
            as long again, or 2 seconds if that is more.
        tol: The relative gap for each validation fit, on which the gradient's accuracy depends.
            The refit is solved as in `tune`.
        n_jobs: As in `tune`.
        groups: As in `tune`.
        backend: As in `solve`.
        memory: As in `solve`, for all the fits together.
        progress: As in `solve`.

    Returns:
        `best_params`, `best_score`, `solution` and `table` as from `tune`, and a `message` on why
        it ended. The score is minus the loss. A `TuningWarning` says if it was cut short or ended
        on a bound, and a `NotCertifiedWarning` if a fit is not certified.

    Raises:
        KeyboardInterrupt: On Ctrl-C. Its `best_params` attribute is the best point so far.
    """
    require_one_function(problem, "descend")
    _require_derivatives(problem)
    loss, coordinates = _checked_scoring(problem, scoring), Coordinates(problem, parameters, bounds)
    tol = number("tol", tol, above=0, below=1)
    max_points = integer("max_points", max_points, at_least=1)
    options: dict[str, Any] = {"backend": backend, "memory": memory, "n_jobs": n_jobs}
    pool = _Pool(**options, progress=progress, time_limit=time_limit)
    folds = folds_of(problem, cv, groups)
    if folds[0].train is None:
        raise InputError(
            "With LeaveOneOut(), each step of descend would take a fit for each row. Use cv=10, or "
            "tune, which has a closed form for the squared loss."
        )
    search = _Search(ValidationLoss(problem, coordinates, folds, loss, tol, pool), pool, max_points)
    try:
        with pool, pacing(pool.clock):
            shortfall = search.run()
        chosen = problem.replace(**coordinates.changes(search.x))
        limit = None if time_limit is None else max(time_limit, _REFIT_SECONDS)
        solution = solve(
            chosen, tol=refit_tol(tol, backend), time_limit=limit, progress=progress, **options
        )
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["best_params"] = coordinates.point(search.x)
        raise
    search.warn(shortfall)
    score = np.nan if search.best is None else -search.best.loss
    message = shortfall or "The validation loss has stopped falling."
    return Descent(coordinates.point(search.x), score, solution, message, tuple(search.rows))


class _Pool(Pool):
    """Its progress line has the `headline`, as the number of fits is not known beforehand."""

    headline = "point 1"

    def show(self, text: str = "", *, finished: int = 0) -> None:
        super().show(self.headline)


class _Exhausted(Exception):
    """No more points may be tried."""


class _Search:
    """Runs the optimiser, and keeps every point that it tries.

    Attributes:
        rows: The table's.
    """

    def __init__(self, objective: ValidationLoss, pool: _Pool, max_points: int) -> None:
        self.objective, self.coordinates = objective, objective.coordinates
        self.pool, self.max_points = pool, max_points
        self.best: Evaluation | None = None
        self.rows: list[dict[str, Any]] = []

    @property
    def x(self) -> Array:
        return np.zeros(len(self.coordinates.names)) if self.best is None else self.best.x

    def run(self) -> str:
        """Returns why it was cut short, if it was."""
        try:
            self.pool.show()
            self._minimise(self._evaluate(self.x))
        except Unready:
            limit = self.pool.clock.time_limit
            return f"The time limit of {limit:g} s was reached. Raise time_limit to go further."
        except _Exhausted:
            return f"All {self.max_points} points were tried. Raise max_points to go further."
        return ""

    def _minimise(self, first: Evaluation) -> None:
        from scipy import optimize

        # The optimiser's first step is the gradient itself, which is so given a length of 1.
        scale, losses = float(np.linalg.norm(first.gradient)), [first.loss]

        def scaled(x: Array) -> tuple[float, Array]:
            try:
                found = self._evaluate(x.copy()) if x.any() else first
            except (KerneloptError, ArithmeticError, ValueError) as error:
                self.rows.append(self.coordinates.point(x) | summary([failure(error)]))
                return 1.0, np.zeros(len(x))  # worse than the start, so the line search retreats
            return (found.loss - first.loss) / scale, found.gradient / scale

        def check_gain(x: Array) -> None:
            assert self.best is not None
            losses.append(loss := self.best.loss)
            least = _LEAST_GAIN * min(abs(loss), first.loss - loss)
            if len(losses) > _PATIENCE and losses[-1 - _PATIENCE] - loss <= least:
                raise StopIteration

        if scale > 0:
            optimize.minimize(
                scaled, first.x, jac=True, method="L-BFGS-B", callback=check_gain,
                bounds=optimize.Bounds(self.coordinates.lower, self.coordinates.upper),
                options={"maxls": _LINE_POINTS, "maxcor": 30, "ftol": 1e-7, "gtol": 1e-8},
            )  # fmt: skip

    def _evaluate(self, x: Array) -> Evaluation:
        if len(self.rows) >= self.max_points:
            raise _Exhausted
        found = self.objective(x, self.best)
        self.rows.append(self.coordinates.point(x) | summary(found.outcomes))
        if self.best is None or found.loss < self.best.loss:
            self.best = found
        self.pool.headline = f"point {len(self.rows) + 1}, validation loss {self.best.loss:.6g}"
        return found

    def warn(self, shortfall: str) -> None:
        failed = [row for row in self.rows if np.isnan(row["score"])]
        doubtful = [r for r in self.rows if r["status"] != Status.OPTIMAL and r["score"] > -np.inf]
        for faulty, fault, category in (
            (failed, "failed, and the descent turned back", TuningWarning),
            (doubtful, "have fits that are not certified", NotCertifiedWarning),
        ):
            if faulty:
                text = f"{len(faulty)} of {len(self.rows)} points {fault}; see the table."
                warnings.warn(f"{text} {faulty[0]['note']}", category, 3)
        if shortfall:
            warnings.warn(f"The descent was cut short. {shortfall}", TuningWarning, 3)
        elif names := self.coordinates.at_limits(self.x):
            text = f"The best point is on a bound of {', '.join(names)}. A better may lie beyond."
            warnings.warn(text, TuningWarning, 3)


def _require_derivatives(problem: Problem) -> None:
    """Raises unless the optimum is one that `gradients` differentiates."""
    if problem.constraints is not None:
        raise InputError(
            "descend has no gradient through constraints. Use tune, or descend on "
            "problem.replace(constraints=None) and solve with them at the point that it finds."
        )
    if isinstance(problem.kernel, Learned):
        raise InputError(
            "descend has no gradient through a Learned kernel's weights. Use tune; or descend on a "
            "weighted sum, whose weights have names such as 'kernel__parts__0__weight'."
        )
    if problem.y is None:
        raise InputError(
            f"{problem.loss!r} has no targets, and so no validation loss. Use tune with scoring=f."
        )
    if not form_of(problem).cost.ridge:
        raise InputError(
            f"descend differentiates through the squared norm, but the penalty is "
            f"{problem.penalty!r}. Use tune, or learn the kernel under penalties.SquaredNorm()."
        )


def _checked_scoring(problem: Problem, scoring: Any) -> Loss:
    own = scoring is None or (isinstance(scoring, str) and scoring == "neg_loss")
    loss = problem.loss if own else scoring
    if not isinstance(loss, Loss):
        raise InputError(
            f"scoring must be a loss such as losses.Squared(), whose gradient descend follows, got "
            f"{scoring!r}. tune takes any scorer."
        )
    if is_plain(loss, HardMargin) or isinstance(loss, NuHinge):
        raise InputError(
            f"{loss!r} does not measure how well each new row is predicted. Pass a loss that does, "
            "such as scoring=losses.Hinge()."
        )
    if loss.task not in ("regression", problem.loss.task):
        raise InputError(
            f"scoring={loss!r} is for {loss.task}, but the problem is one of {problem.loss.task}. "
            "Pass a loss of that kind."
        )
    return loss
