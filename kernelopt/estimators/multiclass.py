"""From many classes to binary problems, and from their decision values back to classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import ClassJobs, Job
from kernelopt.batch.separate import Functions
from kernelopt.fits import Fits, Subsets
from kernelopt.gram import GramSource
from kernelopt.solution import Solution


@dataclass(frozen=True, eq=False)
class Scheme:
    """The binary problems for some labelled rows.

    Each pair of classes (i, j), with i < j, has a function that is positive for j; or each class
    has one against the rest. Classes with no weight take no part.

    Attributes:
        labels: Each row's index in `classes`, or -1 if it has no weight.
        pairs: Whether it is one-vs-one. Two classes always make one pair.
        whole: Whether every problem keeps all rows, with no weight on those of other classes.
    """

    classes: Array
    labels: Array
    pairs: bool
    whole: bool

    @classmethod
    def of(cls, classes: Array, codes: Array, weights: Array, pairs: bool, whole: bool) -> "Scheme":
        labels = np.where(weights > 0, codes, -1).astype(np.min_scalar_type(-len(classes)))
        scheme = cls(classes, labels, pairs, whole)
        if len(scheme.present) < 2:
            found = classes[scheme.present].tolist()
            where = " among the rows with weight" if len(classes) > 1 else ""
            raise InputError(
                f"A classifier needs two classes or more, but y has {len(found)} class ({found})"
                f"{where}. Add rows of another class, or use NoveltyDetector."
            )
        return scheme

    @cached_property
    def present(self) -> Index:
        """The classes that have weight."""
        return np.flatnonzero(np.bincount(self.labels[self.labels >= 0]))

    @property
    def _paired(self) -> bool:
        return self.pairs or len(self.present) == 2

    def subsets(self) -> Subsets:
        """The rows of each problem."""
        if self._paired:
            return Subsets.of_pairs(self.labels, whole=self.whole)
        return Subsets(len(self.labels), len(self.present))

    def jobs(
        self,
        source: GramSource,
        weights: Array,
        arguments: dict[str, Any],
        columns: tuple[str, ...] | None = None,
        *,
        named: bool = False,
    ) -> "SchemeJobs":
        """With `named`, the problems' labels are the classes themselves."""
        return SchemeJobs(self, source, weights, arguments, columns, named)

    def expansions(self, fits: Fits) -> Expansions:
        """The functions, each scaled to have its margin at 1, which matters for nu-SVC."""
        rho = fits.table.records["offset"]
        return Expansions(
            fits, self.labels if self._paired else None, 1 / np.where(rho > 0, rho, 1)
        )

    def functions(self, solutions: Sequence[Solution]) -> Expansions | Functions:
        """The same, for solutions that may have constraints and so be in no table."""
        if isinstance(solutions, Fits):
            return self.expansions(solutions)
        return Functions(solutions, unit_margins=True)

    def _tally(self, values: Array) -> Array:
        """For each class present and each input: its worst duel, its wins, and its duels' sum."""
        from kernelopt.estimators.duels import tally

        totals = np.zeros((3, len(self.present), values.shape[1]))
        totals[0] = np.inf
        tally(np.ascontiguousarray(values), *totals)
        return totals

    def scores(self, values: Array) -> Array:
        """A row for each input and a column for each class present; the highest is predicted.

        In one-vs-one a class scores its worst duel, which is positive only if it wins them all.
        """
        return self._tally(values)[0].T if self._paired else values.T

    def votes(self, values: Array) -> Array:
        """The duels that each class present wins; a draw goes to the later class, as in LIBSVM."""
        return self._tally(values)[1].T

    def votes_and_confidence(self, values: Array) -> Array:
        """The votes, plus less than a third of one by the sum of each class's decision values."""
        _, votes, sums = self._tally(values)
        return (votes + sums / (3 * (np.abs(sums) + 1))).T

    def log_probabilities(self, scores: Array, slope: float) -> Array:
        """For the classes present, if `slope` times a decision value is its log-odds.

        When the pairs' log-odds are differences z_j - z_i, a class's worst duel, capped at 0, is
        its z less the greatest. So the softmax of those is exact, and keeps the scores' order.
        """
        logits = (
            slope * np.minimum(scores, 0) if self._paired else special.log_expit(slope * scores)
        )
        return special.log_softmax(logits, axis=1)

    def probabilities(self, scores: Array, slope: float) -> Array:
        """A column for every class. The highest score has strictly the highest probability."""
        found = np.exp(self.log_probabilities(scores, slope))
        tied = np.flatnonzero(found.argmax(axis=1) != scores.argmax(axis=1))
        found[tied, scores[tied].argmax(axis=1)] = np.nextafter(found[tied].max(axis=1), 1)
        return self.widen(found, 0.0)

    def widen(self, columns: Array, fill: Any) -> Array:
        """From a column for each class present to one for each class."""
        wide = np.empty((len(columns), len(self.classes)))
        wide[:] = fill
        wide[:, self.present] = columns
        return wide


class SchemeJobs(ClassJobs):
    """The binary problems of a scheme."""

    def __init__(
        self,
        scheme: Scheme,
        source: GramSource,
        weights: Array,
        arguments: dict[str, Any],
        columns: tuple[str, ...] | None,
        named: bool,
    ) -> None:
        self.scheme, self.subsets, self.source = scheme, scheme.subsets(), source
        self.weights = frozen(weights, weights)  # so that problems on all rows share one copy
        self.arguments, self.columns, self._named = arguments, columns, named

    def _sides(self, indices: Any) -> Array:
        """The classes of these problems along the last axis, which ends with the positive one."""
        present = self.scheme.present
        if self.subsets.labels is not None:
            return present[self.subsets.pairs[indices]]
        return present.reshape(len(self), -1)[indices]

    def _item(self, index: int) -> Job:
        scheme, side, rows = self.scheme, self._sides(index), self.subsets[index]
        labels, shares = scheme.labels, self.weights
        if rows is not None:
            labels, shares = labels[rows], shares[rows]
        elif self.subsets.whole:
            shares = shares * np.isin(labels, side)
        if len(side) == 1:
            y = labels == side[0]
        else:
            y = scheme.classes[labels] if self._named else labels
        names = [f"class {name!r}" for name in scheme.classes[side].tolist()]
        name = "{} against {}".format(*names, "the rest") if len(scheme.present) > 2 else ""
        own = self.arguments | {"y": y, "sample_weight": shares}
        return Job(self.source, rows, own, self.columns, name)

    def signs(self, indices: Index, members: Index) -> Array:
        positive = self._sides(indices)[:, -1].repeat(self.subsets.sizes[indices])
        return np.where(self.scheme.labels[members] == positive, 1.0, -1.0)
