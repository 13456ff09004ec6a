"""Several problems on one data set, or on some of its rows: pairs of classes, or outputs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Index
from kernelopt.base.errors import InputError
from kernelopt.certificate import Certificate
from kernelopt.certificate.report import KKT
from kernelopt.gram import GramSource
from kernelopt.modelling.inputs import Inputs
from kernelopt.modelling.problem import Problem, drop_derived
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.doubled import dot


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
