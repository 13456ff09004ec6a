"""What the three estimators have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from kernelopt.base import nested
from kernelopt.base.arrays import Array, Rows, column_names, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.base.validation import number
from kernelopt.batch import Pool
from kernelopt.batch.batches import solve_jobs
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job, Jobs, as_jobs
from kernelopt.batch.separate import Functions, Solutions, solve_separately
from kernelopt.certificate import Certificate
from kernelopt.estimators.compacting import (
    Remains,
    all_figures,
    bare_expansions,
    bare_solution,
    figures,
)
from kernelopt.estimators.inputs import checked_inputs, own_errors, scale_gamma, weights_of
from kernelopt.estimators.saveable import Saveable
from kernelopt.fits import Fits, Subsets
from kernelopt.fits.subsets import Lazy
from kernelopt.fits.table import joint_certificate
from kernelopt.gram import GramSource
from kernelopt.kernels import Gaussian, Kernel
from kernelopt.kernels.base import traits
from kernelopt.losses import Loss
from kernelopt.model import Expansion
from kernelopt.modelling.constrained import Constraints, require_function
from kernelopt.modelling.problem import uses_lam
from kernelopt.moved import Renamed
from kernelopt.penalties import SquaredNorm
from kernelopt.result import kernel_weights_of
from kernelopt.solution import Solution, Status, model_of
from kernelopt.solving import Goal, warn_unless_optimal
from kernelopt.storage.solutions import row_count

_POOL_OPTIONS = ("backend", "memory", "n_jobs", "progress", "time_limit")


class KernelEstimator(Renamed, Saveable, BaseEstimator):
    """Nested parameters, inputs, and the solving of an estimator's jobs."""

    _stored: ClassVar[tuple[str, ...]] = ("solutions_", "n_features_in_", "feature_names_in_")
    _default_loss: ClassVar[Loss]
    kernel: Kernel | None
    loss: Loss | None
    tol: float
    n_jobs: int | None
    memory: int | str
    _solutions: Sequence[Solution]
    constraints: Constraints | None = None  # for the pickles of release 0.1.0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, those of the parts too, such as `kernel__gamma`."""
        own = super().get_params(deep=False)
        return own | nested.flatten(own) if deep else own

    def set_params(self, **params: Any) -> Self:
        """Sets parameters. A nested one replaces its part, since parts never change."""
        own = self.get_params(deep=False)
        defaults = {"kernel": Gaussian(1.0), "loss": self._default_loss, "penalty": SquaredNorm()}
        parts = {name: part for name, part in defaults.items() if own.get(name, part) is None}
        with own_errors():
            return super().set_params(**nested.updated(own | parts, params))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, Kernel) and traits(self.kernel).pairwise
        tags.input_tags.sparse = True
        return tags

    def __dir__(self) -> list[str]:
        """A notebook's display reads every attribute, and these would fit or fail."""
        names = set(object.__dir__(self)) - {"_fits", "_slope", "_sigmoids"}
        return [name for name in names if hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_solutions")

    @property
    def solutions_(self) -> Sequence[Solution]:
        """A tuple. Beyond 1,000 problems it is a sequence that makes each when it is asked for."""
        if isinstance(found := self._solutions, Remains):
            raise found.refusal("`solutions_`")
        return found.published() if isinstance(found, Lazy) else found

    @solutions_.setter
    def solutions_(self, solutions: Sequence[Solution]) -> None:
        self._solutions = solutions

    @property
    def _is_separate(self) -> bool:
        """Whether the fit is of a `Minimize`, or had constraints or a `Learned` kernel."""
        found = self._solutions
        if isinstance(found, Fits):
            return False
        if found[0]._model is None or kernel_weights_of(found[0]) is not None:
            return True
        return found[0].problem.constraints is not None

    @property
    def kernel_weights_(self) -> Array:
        """Those of a `Learned` kernel. With several problems, there is a row for each."""
        found = self._solutions if hasattr(self, "_solutions") else ()
        if not len(found) or isinstance(found, Fits) or kernel_weights_of(found[0]) is None:
            raise AttributeError("Only an estimator that was fitted with kernels.Learned has them.")
        weights = np.array([kernel_weights_of(solution) for solution in found])
        return weights[0] if len(weights) == 1 else weights

    @property
    def _fits(self) -> Fits:
        """The solutions as a table, which has no place for constraints."""
        found = self._solutions
        assert not self._is_separate
        return found if isinstance(found, Fits) else Fits.of(found, self._subsets())

    @property
    def certificates_(self) -> Sequence[Certificate]:
        """The certificate of each of `solutions_`, in a sequence of the same kind."""
        if isinstance(self._solutions, Remains):
            return self._solutions.certificates
        if self._is_separate:
            return tuple(solution.certificate for solution in self._solutions)
        return self._fits.certificates.published()

    @property
    def certificate_(self) -> Certificate:
        """One certificate for all of `solutions_`, with the worst of their relative gaps."""
        if isinstance(self._solutions, Remains):
            return self._solutions.certificate
        if self._is_separate:
            return joint_certificate(self.certificates_, self._subsets())
        return self._fits.certificates.joint()

    def _compact(self) -> None:
        """For `compact`, on its copy. If the functions share their rows, one solution will do."""
        functions = getattr(self, "_expansions", None)
        if isinstance(functions, Expansions):
            functions = bare_expansions(functions)
            remains = Remains([bare_solution(self._solutions[0], functions.expansion)])
        else:
            remains = Remains(map(bare_solution, self._solutions))
        if isinstance(functions, Functions):
            functions = replace(functions, solutions=remains)
        remains.certificates = all_figures(self.certificates_)
        remains.certificate = figures(self.certificate_)
        self.__dict__.update(_solutions=remains, _expansions=functions)

    def _subsets(self) -> Subsets:
        """The training rows of each solution."""
        return Subsets(row_count(self._solutions[0]), len(self._solutions))

    def _jobs(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Sequence[Job]:
        """What `fit` solves. With `reset`, it records what it learns of X and y."""
        raise NotImplementedError

    def _data(
        self, X: Any, sample_weight: Any, *, reset: bool
    ) -> tuple[GramSource, Array, tuple[str, ...] | None]:
        """The kernel on its own copy of the rows, their weights, and the columns' names."""
        if self.kernel is not None:
            require_part("kernel", self.kernel, Kernel, "kernels.Gaussian(0.1)")
        checked = checked_inputs(self, self.kernel, X, reset=reset)
        rows = frozen((self.kernel or Gaussian(1.0)).prepare(checked), checked)
        if rows.shape[0] == 0:
            raise InputError("X has no rows. A fit needs at least one.")
        weights = weights_of(sample_weight, rows.shape[0])
        kernel = self.kernel or Gaussian(scale_gamma(rows, weights))
        return GramSource(kernel, rows), weights, column_names(X)

    def _arguments(self, loss: Loss | None = None) -> dict[str, Any]:
        """Those of `Problem` that the parameters give, unless there is another `loss`."""
        own, task = self.get_params(deep=False), self._default_loss.task
        loss = loss or (self._default_loss if self.loss is None else self.loss)
        require_part("loss", loss, Loss, f"losses.{self._default_loss!r}")
        if loss.task != task:
            custom = ""
            if task == "classification":
                custom = " A loss of your own takes task='classification'."
            raise InputError(
                f"{type(self).__name__} needs a {task} loss, such as losses."
                f"{self._default_loss!r}, but {loss!r} is one for {loss.task}.{custom}"
            )
        penalty = SquaredNorm() if own["penalty"] is None else own["penalty"]
        lam, C = own.get("lam"), own.get("C")
        if lam is None and C is None and uses_lam(loss, penalty):
            C = 1.0
        if self.constraints is not None:
            require_function(self.constraints)
        return {
            "loss": loss, "penalty": penalty, "lam": lam, "C": C,
            "fit_intercept": own.get("fit_intercept", True), "constraints": self.constraints,
        }  # fmt: skip

    def _pool_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _POOL_OPTIONS}

    def _fit(self, X: Any, y: Any, sample_weight: Any, finish: Callable[[], Any]) -> Self:
        """After Ctrl-C the estimator keeps the best so far. After an error it is as it was."""
        tol, before = number("tol", self.tol, above=0, below=1), dict(vars(self))
        with Pool(**self._pool_options()) as pool:
            try:
                jobs = as_jobs(self._jobs(X, y, sample_weight, reset=True))
                self._solutions = self._solve(jobs, pool, Goal(tol, polish=True))
            except BaseException:
                self.__dict__ = before
                raise
        self.__dict__.pop("_expansions", None)
        finish()
        pool.raise_if_interrupted()
        warn_unless_certified(jobs, self._solutions, stacklevel=4)
        return self

    def _solve(self, jobs: Jobs, pool: Pool, goal: Goal) -> Sequence[Solution]:
        return (solve_separately if jobs.are_separate else solve_jobs)(jobs, pool, goal)

    def _new_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        if self._is_separate and (lost := without_optimum(self._solutions)):
            raise InputError(
                f"This {type(self).__name__} has no model to predict with, as its problem is "
                f"{lost.status}. {lost.message}"
            )
        kernel, expansion = self._first_function()
        return expansion.prepare(checked_inputs(self, kernel, X, reset=False))

    def _first_function(self) -> tuple[Kernel, Expansion]:
        """Its kernel as it was given, and what prepares new rows for it."""
        first = self._solutions[0]
        return first.problem.kernel, model_of(first).expansion


def has_status(solutions: Sequence[Solution], status: Status) -> Array:
    if isinstance(solutions, Fits):
        return solutions.table.has_status(status)
    if isinstance(solutions, Solutions):
        return solutions.has_status(status)
    return np.array([each.status == status for each in solutions])


def without_optimum(solutions: Sequence[Solution]) -> Solution | None:
    """The first whose problem is infeasible or unbounded."""
    lost = has_status(solutions, Status.INFEASIBLE) | has_status(solutions, Status.UNBOUNDED)
    return solutions[int(lost.argmax())] if lost.any() else None


def _badness(solution: Solution) -> tuple[bool, float]:
    return without_optimum([solution]) is not None, solution.certificate.relative_gap


def warn_unless_certified(
    jobs: Sequence[Job], fits: Sequence[Solution], *, stacklevel: int
) -> None:
    failed = np.flatnonzero(~has_status(fits, Status.OPTIMAL))
    if len(failed):
        if isinstance(fits, Fits):
            worst = failed[np.argmax(fits.table.records["relative_gap"][failed])]
        else:
            # Of those that the clock has stopped, the last is as bad as any that was not reached.
            stopped = has_status(fits, Status.TIME_LIMIT)
            rivals = [*failed[~stopped[failed]], *failed[stopped[failed]][-1:]]
            worst = max(rivals, key=lambda index: _badness(fits[index]))
        count = f"{len(failed):,} of {len(jobs):,} problems, the worst being {jobs[worst].name}; "
        warn_unless_optimal(fits[worst], count if len(jobs) > 1 else "", stacklevel + 1)
