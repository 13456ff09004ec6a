"""Structural risk minimisation: models ranked by empirical risk plus confidence term."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name
from kernelopt.base.validation import number
from kernelopt.capacity.bounds import objection, vc_terms
from kernelopt.capacity.geometry import Geometry
from kernelopt.capacity.models import one_solution
from kernelopt.modelling.problem import is_given_by_C, source_of
from kernelopt.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The result of `structural_risk`. Its arrays follow the order of `solutions`.

    Attributes:
        solutions: The models, as given.
        labels: For each, what sets it apart from the others.
        vc_dimension: The bound h of each.
        empirical_risk: The share of rows that are misclassified or inside the margin.
        confidence: The confidence term; infinite where h is not below n.
    """

    solutions: tuple[Solution, ...]
    labels: tuple[str, ...]
    vc_dimension: Array
    empirical_risk: Array
    confidence: Array

    @property
    def bound(self) -> Array:
        """`empirical_risk + confidence`."""
        return self.empirical_risk + self.confidence

    @property
    def order(self) -> Index:
        """The indices of the models from the least bound up; a tie goes to the smaller h."""
        return np.lexsort((self.vc_dimension, self.bound))

    @property
    def best(self) -> Solution | None:
        """The model with the least bound, or None if the bound applies to none."""
        first = self.order[0]
        return self.solutions[first] if np.isfinite(self.bound[first]) else None

    def __repr__(self) -> str:
        width = max(len("model"), *map(len, self.labels))
        lines = [
            "Structural risk (a guide, not a guarantee: the margins were measured afterwards)",
            f"  {'model':<{width}}         h  empirical risk  confidence  bound",
        ]
        for index, (label, bound) in enumerate(zip(self.labels, self.bound, strict=True)):
            notes = ["best"] if self.solutions[index] is self.best else []
            if bound >= 1:
                notes.append("vacuous")
            end = f"{self.confidence[index]:10.3f}  {bound:5.3f}  {', '.join(notes)}".rstrip()
            lines.append(
                f"  {label:<{width}}  {self.vc_dimension[index]:8,.0f}  "
                f"{self.empirical_risk[index]:14.3f}  "
                f"{end if np.isfinite(bound) else 'does not apply: h >= n'}"
            )
        return "\n".join(lines)


def structural_risk(solutions: Iterable[Solution], *, delta: float = 0.05) -> Ranking:
    """Ranks classifiers of the same rows by `vc_bound`, which needs no held-out data.

    Args:
        solutions: Nested models, such as a path over lam, growing norm balls or rising degrees.
        delta: The chance that any of the bounds fails. Each model gets an equal share of it.
    """
    delta = number("delta", delta, above=0, below=1)
    given = tuple(map(one_solution, solutions)) if isinstance(solutions, Iterable) else ()
    if not given:
        raise InputError(
            "solutions must be a sequence of at least one Solution, got "
            f"{'an empty one' if isinstance(solutions, Iterable) else type(solutions).__name__}. "
            "Pass, for example, [solve(problem.replace(C=C)) for C in (0.1, 1, 10)]."
        )
    geometries = [Geometry(solution) for solution in given]
    first = geometries[0]
    for index, geometry in enumerate(geometries):
        if reason := objection(geometry):
            raise InputError(f"Solution {index} has no VC bound: {reason}. Leave it out.")
        same_labels = np.array_equal(geometry.signs, first.signs)
        if not (same_labels and np.array_equal(geometry.rows, first.rows)):
            raise InputError(
                f"Solution {index} was fitted to other rows or labels than solution 0, so their "
                "risks cannot be compared. Fit every model to the same data."
            )
    radii: dict[int, float] = {}  # the models of a path share their kernel, and so their ball
    for geometry in geometries:
        key = id(source_of(geometry.problem))
        if key in radii:
            geometry.radius = radii[key]
        radii[key] = geometry.radius
    terms = np.array([vc_terms(each, delta / len(given)) for each in geometries], dtype=float)
    risks = np.array([each.margin_error for each in geometries])
    return Ranking(given, distinctions(given), terms[:, 0], risks, terms[:, 1])


def distinctions(solutions: Sequence[Solution]) -> tuple[str, ...]:
    """For each solution, the settings that are not common to all."""
    settings = [
        (
            repr(problem.kernel),
            repr(problem.loss),
            repr(problem.penalty),
            "unconstrained" if problem.constraints is None else function_name(problem.constraints),
            f"C={problem.C:.3g}" if is_given_by_C(problem) else f"lam={problem.lam:.3g}",
        )
        for problem in (solution.problem for solution in solutions)
    ]
    varying = [column for column in zip(*settings, strict=True) if len(set(column)) > 1]
    if not varying:
        return tuple(f"model {index}" for index in range(len(solutions)))
    return tuple(", ".join(row) for row in zip(*varying, strict=True))
