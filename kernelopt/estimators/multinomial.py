"""A classifier that is one problem: a function for each class, under the multinomial loss."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.errors import InputError
from kernelopt.base.parts import is_plain, require_part
from kernelopt.batch import Pool
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job, ListedJobs
from kernelopt.carrying import Mismatch
from kernelopt.certificate import Certificate
from kernelopt.estimators.multiclass import Scheme
from kernelopt.fitted import FittedFunction
from kernelopt.form.reduction import total_weight
from kernelopt.gram import GramSource
from kernelopt.kernels import Kernel, Learned
from kernelopt.kernels.pacing import pacing
from kernelopt.kernels.rows import joined
from kernelopt.losses import Logistic, Multinomial
from kernelopt.model import Expansion
from kernelopt.modelling.constrained import stated
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import lam_and_C, source_of
from kernelopt.modelling.unknowns import Evaluation, Function
from kernelopt.penalties import Penalty, RadialPenalty
from kernelopt.rejudging import judge_again
from kernelopt.result import values_in
from kernelopt.runtime.clock import Unready, checking
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.solution import Solution
from kernelopt.solving import Goal, unstarted
from kernelopt.storage.fingerprint import digest
from kernelopt.storage.functions import outline


def require_softmax(loss: Any, calibration: str) -> None:
    if not (loss is None or is_plain(loss, Logistic) or is_plain(loss, Multinomial)):
        raise InputError(
            f"multiclass='multinomial' has a loss of its own, but loss is {loss!r}. Leave `loss` "
            "out, or use multiclass='ovo' or 'ovr'."
        )
    if calibration != "slope":
        raise InputError(
            "multiclass='multinomial' gives probabilities itself. Leave `calibration` out, or "
            "wrap it in scikit-learn's CalibratedClassifierCV."
        )


class SoftmaxJobs(ListedJobs):
    """The one problem of a scheme's classes. Function j is named "f" and its index in `classes`."""

    def __init__(
        self,
        scheme: Scheme,
        source: GramSource,
        weights: Array,
        arguments: dict[str, Any],
        columns: tuple[str, ...] | None,
    ) -> None:
        super().__init__([Job(source, None, arguments | {"sample_weight": weights}, columns)])
        penalty, self.scheme = arguments["penalty"], scheme
        require_part("penalty", penalty, Penalty, "penalties.SquaredNorm()")
        if not isinstance(penalty, RadialPenalty):
            raise InputError(
                f"multiclass='multinomial' needs a penalty on the norm, but {penalty!r} is on the "
                "coefficients. Use penalties.SquaredNorm(), or multiclass='ovr'."
            )
        if isinstance(source.kernel, Learned):
            raise InputError(
                "multiclass='multinomial' takes no Learned kernel. Use multiclass='ovr' or 'ovo', "
                "in which each problem learns weights of its own."
            )
        if not isinstance(arguments["fit_intercept"], bool | np.bool_):
            raise InputError(
                f"fit_intercept must be True or False, got {arguments['fit_intercept']!r}."
            )
        total = float(total_weight(weights))
        self.lam = lam_and_C(Logistic(), penalty, arguments["lam"], arguments["C"], total)[0]

    def minimize(self) -> Minimize:
        source, labels, given = self.source, self.scheme.labels, self.arguments
        used = slice(None) if (labels >= 0).all() else np.flatnonzero(labels >= 0)
        scores, penalties, constraints = [], [], dict[str, Any]()
        for index in self.scheme.present:
            f = Function(source.kernel, fit_intercept=given["fit_intercept"], name=f"f{index}")
            f._columns = self.columns
            values = Evaluation(f, source.rows, self.columns).expression()
            scores.append(values if isinstance(used, slice) else values[used])
            penalties.append(self.lam * given["penalty"](f))
            if given["constraints"] is not None:
                own = stated(given["constraints"], f, source.rows[used], labels[used] == index)
                constraints |= {f"{name} of {f.name}": each for name, each in own.items()}
        risk = Multinomial()(scores, labels[used]).mean(self.weights[used])
        return Minimize(sum(penalties, risk), constraints)

    def fingerprint(self) -> tuple[str, str, float]:
        return digest(self.source.rows), digest(self.weights), self.lam

    def solve(self, pool: Pool, goal: Goal) -> Solution:
        """There is a solution even if the pool is interrupted or runs out of time."""
        problem, clock = self.minimize(), pool.clock
        pool.expected += 1
        with pool.until_interrupted(), suppress(Unready), pacing(clock):
            with checking(clock.check_preparation):
                gram = source_of(problem).gram(pool.resources)
            return pool.solve(problem, gram, goal).solution  # type: ignore[arg-type]
        return unstarted(problem, goal.tol, clock.run_out())

    def verify(
        self, solution: Solution, saved: Sequence[Any], tol: float, resources: Resources
    ) -> Certificate:
        X, weights, lam = self.fingerprint()
        if [X, weights] != [*saved[:2]]:
            raise Mismatch(
                "This is not the data that the model was fitted on: its fingerprint differs in "
                f"{'X' if saved[0] != X else 'sample_weight'}. Give the same values, with the rows "
                "in the same order."
            )
        if not math.isclose(lam, saved[2]):
            raise Mismatch("The model's parameters have changed since it was fitted. Fit it again.")
        return judge_again(self.minimize(), solution, tol, resources, recomputed=True)


def is_softmax(solutions: Sequence[Solution]) -> bool:
    return isinstance(solutions, tuple) and solutions[0]._model is None


def given_kernel(solution: Solution) -> Kernel:
    """That of a classifier's problem, of either kind."""
    problem: Any = solution.problem
    return (
        problem.kernel
        if solution._model is not None
        else next(iter(outline(problem).kernels.values()))
    )


def class_functions(solution: Solution, scheme: Scheme) -> "SharedFunctions | SeparateFunctions":
    """Those of the classes present."""
    functions = [solution[f"f{index}"] for index in scheme.present]
    is_constrained = bool(values_in(solution).multipliers)
    return SeparateFunctions(functions) if is_constrained else SharedFunctions(functions)


class SharedFunctions(Expansions):
    """Functions on one set of rows. As in scikit-learn, their intercepts add up to zero."""

    def __init__(self, functions: Sequence[FittedFunction]) -> None:
        each = sorted((f._expansion for f in functions), key=lambda own: -len(own.support))
        support, pieces = each[0].support, [each[0].rows]
        for own in each[1:]:
            new = np.flatnonzero(~np.isin(own.support, support))
            support = np.append(support, own.support[new])
            pieces += [own.rows[new]] if len(new) and own.rows.shape[0] else []
        places, coef = np.argsort(support), np.zeros((len(functions), len(support)))
        for line, own in zip(coef, (f._expansion for f in functions), strict=True):
            line[places[np.searchsorted(support[places], own.support)]] = own.coef
        rows = pieces[0] if len(pieces) == 1 else joined(pieces, axis=0)
        self.expansion: Expansion = dataclasses.replace(
            each[0], rows=rows, support=support, coef=coef[0]
        )
        self.support, self.coef = support, sparse.csr_array(coef)
        self._labels, intercepts = np.zeros(len(support)), [f.intercept for f in functions]
        self.shifts = np.array(intercepts) - np.mean(intercepts)


class SeparateFunctions:
    """The same, where constraints have given each function other rows, and its intercept a use."""

    def __init__(self, functions: Sequence[FittedFunction]) -> None:
        self.functions, self.expansion = functions, functions[0]._expansion

    def __call__(
        self, rows: Rows, n_jobs: int | None, finish: Callable[[Array], Array], memory: int | str
    ) -> Array:
        with Resources(memory, n_jobs) as resources, single_threaded_blas():
            return finish(
                np.array([f._expansion(rows, resources) + f.intercept for f in self.functions])
            )
