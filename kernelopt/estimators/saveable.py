"""What the estimators inherit in order to be saved and verified."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.carrying import Mismatch
from kernelopt.certificate import Certificate
from kernelopt.estimators.compacting import Remains
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources
from kernelopt.storage.files import PathLike
from kernelopt.storage.models import save
from kernelopt.verifying import as_in_training, require_objective, verify


@contextmanager
def _as_mismatch() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except ValueError as error:
        raise Mismatch(f"This is not the data that the model was fitted on. {error}") from None


class Saveable:
    """Needs `_solutions`, `_jobs`, and `_stored`, the names of the state to write."""

    _stored: ClassVar[tuple[str, ...]]
    _solutions: Any

    def save(self, path: PathLike) -> None:
        """Writes the fitted estimator to one file, which `kernelopt.load` reads."""
        self._require_whole("`save`")
        save(self, path)

    def verify(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        tol: float = 1e-6,
        memory: int | str = DEFAULT_MEMORY,
        n_jobs: int | None = None,
    ) -> list[Certificate]:
        """A certificate for each of `solutions_`, as `Solution.verify` computes it."""
        self._require_whole("`verify`")
        with Resources(memory, n_jobs) as resources:
            return self._verify(X, y, sample_weight, tol, resources)

    def _verify(
        self, X: Any, y: Any, weights: Any, tol: float, resources: Resources
    ) -> list[Certificate]:
        solutions = self._solutions
        require_objective(solutions[0])
        jobs = self._jobs_again(as_in_training(solutions[0], X), y, weights)
        certificates = []
        known: dict[int, Any] = {}
        for job, solution in zip(jobs, solutions, strict=True):
            require_objective(solution)
            with _as_mismatch():
                problem = job.problem()
            digests = known if job.rows is None else {}  # it holds on to the rows
            certificates.append(verify(solution, problem, tol, resources, digests))
        return certificates

    def _jobs_again(self, X: Any, y: Any, sample_weight: Any) -> Any:
        fitted: Any = self
        with _as_mismatch():
            jobs = fitted._jobs(X, y, sample_weight, reset=False)
        if len(jobs) != len(self._solutions):
            raise Mismatch(
                f"This is not the data that the model was fitted on: it gives {len(jobs)} "
                f"problems, and the model has solutions to {len(self._solutions)}."
            )
        classes = getattr(self, "classes_", None)
        if classes is not None and classes.tolist() != np.unique(np.asarray(y)).tolist():
            raise Mismatch("This is not the data that the model was fitted on: its labels differ.")
        return jobs

    def _require_whole(self, user: str) -> None:
        if not hasattr(self, "_solutions"):
            raise InputError(f"This {type(self).__name__} is not fitted. Call fit first.")
        if isinstance(self._solutions, Remains):
            raise self._solutions.refusal(user)
