"""The search for inputs on which a kernel is not a kernel."""

import contextlib
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import hypothesis
import numpy as np

from kernelopt.base.arrays import Rows, dense
from kernelopt.base.errors import InputError
from kernelopt.base.parts import require_part
from kernelopt.base.validation import integer, plural
from kernelopt.gram.psd import not_psd
from kernelopt.kernels import Kernel, from_function
from kernelopt.kernels.base import NotFiniteError, traits
from kernelopt.kernels.definite import negative_direction
from kernelopt.runtime.resources import single_threaded_blas
from kernelopt.testing.inputs import sets_for
from kernelopt.testing.trial import Trial

#: Trials that Hypothesis may spend on simplifying a failure, before points are deleted from it.
_SHRINK_TRIALS = 40
#: A witness keeps at least this share of its depth as it shrinks, so that it stays convincing.
_KEPT_DEPTH = 0.05
#: A kernel that is finite on a smaller share of the sets than this has not been checked.
_LEAST_FINITE = 0.1
#: Eigenvalues above this are rounding, and no direction in which to steer.
_FLAT = -1e-9


@dataclass(frozen=True, repr=False)
class KernelReport:
    """What `check_kernel` tried.

    Attributes:
        inputs: Their kind, such as "vectors" or "strings".
        widths: The numbers of columns, if the inputs were rows of numbers.
        sets: How many sets were checked. Those on which the kernel overflowed do not count.
        largest: The most inputs in one set.
    """

    inputs: str
    widths: tuple[int, ...]
    sets: int
    largest: int

    def __str__(self) -> str:
        widths = f" of {plural('width', len(self.widths))} {', '.join(map(str, self.widths))}"
        return (
            f"{self.sets} {plural('set', self.sets)} of {self.inputs}"
            f"{widths if self.widths else ''}, with up to {self.largest} in a set"
        )

    def __repr__(self) -> str:
        return f"KernelReport(no fault in {self})"


def check_kernel(
    kernel: Kernel | Callable[[Any, Any], float],
    inputs: Any = None,
    *,
    max_examples: int = 300,
    seed: int | None = 0,
) -> KernelReport:
    """Searches for inputs on which a kernel is asymmetric, inconsistent or indefinite.

    Hypothesis draws sets of inputs and is steered towards the lowest eigenvalue. A failure is
    shrunk to a small witness. Passing is evidence, not proof.

    Args:
        kernel: A kernel object, a function `f(x, z) -> float`, or a scikit-learn kernel.
        inputs: A Hypothesis strategy, or data to take subsets of; for a precomputed kernel, its
            matrix. A strategy may draw one input, or a whole set as a matrix or a list (a list
            of numbers is one vector). By default it is the first of vectors, histograms, strings
            and graphs that the kernel takes, at the widths that it takes.
        max_examples: How many sets to try.
        seed: Which search to run. None is a new one each time.

    Returns:
        What was tried: the kind of `inputs`, their `widths` and the number of `sets`.

    Raises:
        NotPSDError: With the witness's `points`, `vector` and `eigenvalue`.
        AssertionError: If it is not symmetric, or its block, diagonal, pairs and compiled form
            disagree.
        ValueError: If it overflows or is undefined on nearly every set.

    Warns:
        RuntimeWarning: If it overflows on some sets, or is indefinite by so little that rounding
            may be the cause.
    """
    if callable(kernel) and not isinstance(kernel, Kernel | type):
        kernel = from_function(kernel)
    require_part("kernel", kernel, Kernel, "kernels.Gaussian(0.1), or a function f(x, z)")
    assert isinstance(kernel, Kernel)
    max_examples = integer("max_examples", max_examples, at_least=1)
    seed = None if seed is None else integer("seed", seed, at_least=0)
    if traits(kernel).pairwise:
        return _check_matrix(kernel, inputs)
    with single_threaded_blas(), np.errstate(all="ignore"):
        name, sets = sets_for(kernel, inputs)
        search = _Search(kernel, name)
        search.run(sets, max_examples, seed)
        if search.failure is not None:
            witness = _shrunk(search.failure)
            error = witness.inconsistency() or witness.not_psd()
            error.args = (f"{error}\nTried {search.report()}.",)
            raise error
    for doubt in search.doubts():
        warnings.warn(doubt, RuntimeWarning, stacklevel=2)
    return search.report()


def _check_matrix(kernel: Kernel, inputs: Any) -> KernelReport:
    if inputs is None:
        raise InputError(f"{kernel!r} has no values of its own. Pass its matrix as `inputs`.")
    matrix = kernel(inputs)
    rows = np.arange(len(matrix))
    if (found := negative_direction(kernel, matrix, rows)) is not None:
        raise not_psd(kernel, matrix, rows, *found, np.diagonal(matrix))
    return KernelReport("the given matrix's rows", (), 1, len(matrix))


class _Found(Exception):
    """Tells Hypothesis that this set fails."""


class _Enough(BaseException):
    """Passes through Hypothesis, which has no limit of its own on the work of shrinking."""


class _Search:
    def __init__(self, kernel: Kernel, inputs: str) -> None:
        self.kernel, self.finite, self.since_failure = kernel, 0, 0
        self.inputs, self.largest = inputs, 0
        self.widths: set[int] = set()
        self.failure: Trial | None = None
        self.borderline: Trial | None = None
        self.overflows: list[tuple[NotFiniteError, Rows]] = []
        self.error: Exception | None = None

    def run(self, sets: Any, max_examples: int, seed: int | None) -> None:
        settings = hypothesis.settings(
            max_examples=max_examples,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.target, hypothesis.Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )

        def examine(points: Any) -> None:
            hypothesis.target(self._examine(points))

        def explore() -> None:
            test = settings(hypothesis.given(sets)(examine))
            with contextlib.suppress(_Found, _Enough), np.errstate(all="ignore"):
                (test if seed is None else hypothesis.seed(seed)(test))()

        if hypothesis.currently_in_test_context():  # it refuses to nest within one thread
            with ThreadPoolExecutor(1) as pool:
                pool.submit(explore).result()
        else:
            explore()
        if self.error is not None and self.failure is None:
            raise self.error

    def _examine(self, points: Any) -> float:
        """How promising the set is."""
        self.since_failure += self.failure is not None
        if self.since_failure > _SHRINK_TRIALS:
            raise _Enough
        if (points.shape[0] if hasattr(points, "shape") else len(points)) == 0:
            return 0.0
        try:
            rows = self.kernel.prepare(points)
            trial = Trial(self.kernel, rows)
            failed = _fails(trial)
        except NotFiniteError as error:
            self.overflows.append((error, points))
            return 0.0
        except Exception as error:
            error.add_note(f"check_kernel called the kernel on: {points!r:.1000}")
            self.error = error
            raise _Enough from None
        self.finite += 1
        self.largest = max(self.largest, trial.size)
        self.widths.update(rows.shape[1:2])
        if failed:
            if self.failure is None or trial.lowest <= _KEPT_DEPTH * self.failure.lowest - _FLAT:
                self.failure = trial
            raise _Found
        if self.borderline is None and trial.borderline:
            self.borderline = trial
        return -trial.lowest if trial.lowest < _FLAT else 0.0

    def report(self) -> KernelReport:
        return KernelReport(self.inputs, tuple(sorted(self.widths)), self.finite, self.largest)

    def doubts(self) -> list[str]:
        """What the search could not settle. It raises if that is nearly everything."""
        doubts, tried = [], self.finite + len(self.overflows)
        if self.overflows:
            error, points = self.overflows[0]
            numeric = getattr(points, "dtype", object) == np.float64
            reach = f" The inputs reached {np.abs(dense(points)).max():.3g}." if numeric else ""
            doubts.append(
                f"{len(self.overflows)} of {tried} sets of {self.inputs} could not be checked. "
                f"{error}{reach}"
            )
            if self.finite < _LEAST_FINITE * tried:
                raise NotFiniteError(doubts[0])
        if self.borderline is not None:
            doubts.append(
                f"{self.kernel!r} has the eigenvalue {self.borderline.lowest:.1g}, relative to its "
                f"diagonal, on {self.borderline.size} points. Rounding can explain that, but "
                "`solve` may refuse it: compute it in float64, without cancellation."
            )
        return doubts


def _fails(trial: Trial) -> bool:
    return trial.inconsistency() is not None or trial.indefinite


def _shrunk(trial: Trial) -> Trial:
    """A failure with as few points as still make it clear."""
    depth = _KEPT_DEPTH * trial.lowest if trial.inconsistency() is None else np.inf

    def attempt(rows: Rows) -> Trial | None:
        with contextlib.suppress(
            Exception
        ):  # these rows are not the strategy's, and may be refused
            smaller = Trial(trial.kernel, rows)
            if smaller.lowest <= depth and _fails(smaller):
                return smaller
        return None

    while trial.size > 1:
        order = trial.weakest_rows()
        deletions = [order[: trial.size // share] for share in (2, 4) if trial.size >= 2 * share]
        kept = (np.delete(np.arange(trial.size), gone) for gone in (*deletions, *order))
        smaller = next(filter(None, (attempt(trial.rows[rows]) for rows in kept)), None)
        if smaller is None:
            break
        trial = smaller
    return trial
