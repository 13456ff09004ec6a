"""One report on a solution's capacity."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import linalg
from kernelopt.base.validation import number
from kernelopt.capacity import bounds, matrix
from kernelopt.capacity.bounds import Bound
from kernelopt.capacity.geometry import Geometry, psd_gram, training_support
from kernelopt.capacity.models import is_estimator, solutions_of
from kernelopt.certificate.report import format_table
from kernelopt.modelling.problem import form_of, layout_of, source_of
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Solution

#: Characters in a line of the report's second column.
_WIDTH = 72


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of `report`. What has no meaning for the model is None.

    Attributes:
        rows: How many rows have weight.
        support: How many of them are support vectors.
        norm: `|f|`.
        margin: As `margin` gives it; for a classifier or a one-class SVM.
        radius: As `radius` gives it.
        vc_dimension: The bound h, for a classifier.
        training_error: The share of the rows that are misclassified.
        margin_error: The same with the rows inside the margin.
        bounds: The VC, Rademacher, support-vector and radius-margin bounds, for a classifier.
        spectrum: The eigenvalues of the Gram matrix, or of a sample of 2,000 of its rows.
        effective_dimension: At the problem's `lam` and weights, on the same rows; None under
            constraints.
        alignment: With the targets, on the same rows.
        warning: As `gram_warning` gives it.
    """

    rows: int
    support: int
    norm: float
    margin: float | None
    radius: float
    vc_dimension: int | None
    training_error: float | None
    margin_error: float | None
    bounds: tuple[Bound, ...]
    spectrum: Array
    effective_dimension: float | None
    alignment: float | None
    warning: str | None

    def __repr__(self) -> str:
        count = len(self.spectrum)
        sampled = f" (on {count:,} sampled rows)" if count < self.rows else ""
        leading = ", ".join(f"{value:.3g}" for value in self.spectrum[:4])
        entries: list[tuple[str, object, str]] = [
            ("support", f"{self.support:,} of {self.rows:,} rows", "{}"),
            ("norm |f|", self.norm, "{:.4g}"),
            ("margin rho", self.margin, "{:.4g}"),
            ("radius R", self.radius, "{:.4g}"),
            ("VC dimension", self.vc_dimension, "at most {:,}"),
            ("training error", self.training_error, "{:.3g}"),
            ("margin error", self.margin_error, "{:.3g}"),
            ("largest eigenvalues", leading, "{}" + sampled),
            ("effective dimension", self.effective_dimension, "{:,.1f}" + sampled),
            ("alignment", self.alignment, "{:.3g}" + sampled),
        ]
        for bound in self.bounds:
            entries.append((bound.name, bound._verdict(), "{}"))
            if bound.status in ("holds", "guide"):
                entries.append(("", bound.statement, "on {}"))
        table = [
            (name if index == 0 else "", line)
            for name, value, layout in [*entries, ("warning", self.warning, "{}")]
            if value is not None
            for index, line in enumerate(textwrap.wrap(layout.format(value), _WIDTH))
        ]
        return format_table("Capacity", table)


class Reports(dict[Any, Report]):
    """A `Report` for each pair of classes, class or output. Printing shows a line for each."""

    def __repr__(self) -> str:
        lines = [["problem", "support", "norm |f|", "margin", "radius", "training error"]]
        for name, each in self.items():
            figures = each.norm, each.margin, each.radius, each.training_error
            texts = ["" if figure is None else f"{figure:.3g}" for figure in figures]
            lines.append([repr(name), f"{each.support:,} of {each.rows:,}", *texts])
        columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
        padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
        table = [f"  {'  '.join(line)}".rstrip() for line in zip(*padded, strict=True)]
        warning = next((each.warning for each in self.values() if each.warning), "")
        notes = textwrap.wrap(warning, _WIDTH + 20, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(["Capacity; index it by a problem for that one's report", *table, *notes])


def report(
    solution: Any, X: Any = None, y: Any = None, *, sample_weight: Any = None, delta: float = 0.05
) -> Any:
    """Gathers a solution's margin, radius, bounds and Gram diagnostics, for printing.

    Args:
        solution: Of any problem with a positive semi-definite kernel. Or a fitted estimator,
            preset or pipeline.
        X: For an estimator that does not hold them, its training rows. It is fitted to them again.
        y: Their targets.
        sample_weight: The weights that it was fitted with.
        delta: The chance that each bound on the error on new rows may fail.

    Returns:
        A `Report`. For an estimator with several problems, a dict of one for each pair of classes,
        class or output, which prints as a table.
    """
    delta = number("delta", delta, above=0, below=1)
    if not is_estimator(solution):
        if any(each is not None for each in (X, y, sample_weight)):
            raise InputError("A solution has its own rows. X and y are for an estimator.")
        return _report(solution, delta)
    solutions = solutions_of(solution, X, y, sample_weight)
    found = Reports({name: _report(each, delta) for name, each in solutions.items()})
    return found if len(found) > 1 else found.popitem()[1]


def _report(solution: Solution, delta: float) -> Report:
    geometry = Geometry(solution)
    problem, form = geometry.problem, form_of(geometry.problem)
    rows = matrix.sample(geometry.rows)
    alignment = dimension = None
    with Resources() as resources:
        gram = psd_gram(source_of(problem), resources, geometry.rows)
        square, warning = gram.square(rows), matrix.degeneracy(gram, geometry.rows)
        if problem.y is not None and problem.y.ndim == 1:
            targets = matrix.ideal_features(problem.y[rows], len(rows))
            alignment = matrix.aligned(gram, rows, targets, center=False)
    spectrum = linalg.eigvalsh(square)[::-1]
    ridge = form.cost.ridge
    if ridge is not None and form.has_losses and layout_of(problem) is None:
        weighted = spectrum
        if problem.sample_weight is not None:
            roots = np.sqrt(problem.sample_weight[rows] / problem.sample_weight[rows].mean())
            weighted = linalg.eigvalsh(square * roots * roots[:, None])
        dimension = matrix.free_directions(weighted, len(rows) * ridge)
    classifies = problem.classes is not None
    found: tuple[Bound, ...] = ()
    if classifies:
        found = bounds.vc(geometry, delta), bounds.rademacher(geometry, delta)
        found += bounds.support_vectors(geometry), bounds.radius_margin(geometry)
    return Report(
        rows=geometry.size,
        support=len(training_support(solution)),
        norm=geometry.norm,
        margin=None if problem.loss.task == "regression" else geometry.margin,
        radius=geometry.radius,
        vc_dimension=None if bounds.objection(geometry) else bounds.vc_terms(geometry, delta)[0],
        training_error=geometry.training_error if classifies else None,
        margin_error=geometry.margin_error if classifies else None,
        bounds=found,
        spectrum=spectrum,
        effective_dimension=dimension,
        alignment=alignment,
        warning=warning,
    )
