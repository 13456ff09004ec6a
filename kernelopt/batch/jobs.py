"""Several problems on one data set, or on some of its rows: pairs of classes, or outputs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import set_fields
from kernelopt.batch.grams import take
from kernelopt.certificate import Certificate
from kernelopt.certificate.report import KKT
from kernelopt.gram import GramSource
from kernelopt.modelling.problem import Problem
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.doubled import dot


class _SomeRows(GramSource):
    """Rows of a larger source, whose fitted kernel and encodings they keep."""

    def __init__(self, whole: GramSource, places: Index) -> None:
        super().__init__(whole.kernel, frozen(take(whole.rows, places)))
        self.whole, self.places, self.fitted = whole, places, whole.fitted

    @cached_property
    def encoded(self) -> Rows:
        same = self.whole.encoded is self.whole.rows
        return self.rows if same else self.whole.encoded[self.places]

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

    @property
    def share(self) -> float:
        """Its part of the source's Gram matrix."""
        return 1.0 if self.rows is None else (len(self.rows) / self.source.rows.shape[0]) ** 2

    def dormant(self, summary: dict[str, Any]) -> Problem:
        """Its problem, which is built only if more than the summary is asked for."""
        return _Dormant(self, summary)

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


def summary_of(problem: Problem) -> dict[str, Any]:
    """What a dormant problem knows without its data."""
    names = ("kernel", "loss", "penalty", "lam", "C", "fit_intercept", "classes", "offset_names")
    return {name: getattr(problem, name) for name in names}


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
        lower_bound=float(_total([each.lower_bound for each in certificates]).lower),
        upper_bound=float(_total([each.upper_bound for each in certificates]).upper),
        relative_gap=max(each.relative_gap for each in certificates),
        certified=all(each.certified for each in certificates),
        kkt=dataclasses.replace(kkt, primal_feasibility=float(residuals[:, 1].max())),
        assumptions=tuple(dict.fromkeys(a for each in certificates for a in each.assumptions)),
        distance_bound=max(bounds, default=None),
        row_gaps=row_gaps,
    )


def _total(numbers: list[float]) -> Ball:
    return dot(np.array(numbers), np.ones(len(numbers)))
