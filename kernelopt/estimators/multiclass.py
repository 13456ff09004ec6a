"""From many classes to binary problems, and from their decision values back to classes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.batch.expansions import Expansions
from kernelopt.batch.jobs import Job
from kernelopt.gram import GramSource
from kernelopt.result import margin_edge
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

    def subsets(self) -> list[Index | None]:
        """The rows of each problem; None is all."""
        count = len(self.present)
        if self.whole or count == 2 or not self.pairs:
            return [None] * (count * (count - 1) // 2 if self._paired else count)
        members = [np.flatnonzero(self.labels == label) for label in self.present]
        return [np.sort(np.concatenate(pair)) for pair in itertools.combinations(members, 2)]

    def jobs(
        self,
        source: GramSource,
        weights: Array,
        arguments: dict[str, Any],
        columns: tuple[str, ...] | None = None,
        *,
        named: bool = False,
    ) -> list[Job]:
        """With `named`, the problems' labels are the classes themselves."""
        names, jobs = self.classes.tolist(), []
        weights = frozen(weights, weights)  # so that problems on all rows share one copy
        labels = self.classes[self.labels] if named else self.labels
        sides = itertools.combinations(self.present, 2 if self._paired else 1)
        for side, rows in zip(sides, self.subsets(), strict=True):
            if len(side) == 1:
                y, shares = self.labels == side[0], weights
            elif rows is None:
                y, shares = labels, weights * np.isin(self.labels, side)
            else:
                y, shares = labels[rows], weights[rows]
            second = f"class {names[side[1]]!r}" if self._paired else "the rest"
            name = f"class {names[side[0]]!r} against {second}" if len(self.present) > 2 else ""
            own = arguments | {"y": y, "sample_weight": shares}
            jobs.append(Job(source, rows, own, columns, name))
        return jobs

    def expansions(self, solutions: Sequence[Solution]) -> Expansions:
        """The functions, each scaled to have its margin at 1, which matters for nu-SVC."""
        edges = np.array([margin_edge(solution) for solution in solutions])
        groups = self.labels if self._paired else None
        return Expansions(solutions, self.subsets(), groups, 1 / np.where(edges > 0, edges, 1))

    def _duels(self, values: Array) -> Iterator[tuple[int, Array]]:
        """Each class, with the values of the later classes against it."""
        count = len(self.present)
        return enumerate(np.split(values, np.cumsum(np.arange(count - 1, 1, -1))))

    def scores(self, values: Array) -> Array:
        """A row for each input and a column for each class present; the highest is predicted.

        In one-vs-one a class scores its worst duel, which is positive only if it wins them all.
        """
        if not self._paired:
            return values.T
        worst = np.full((len(self.present), values.shape[1]), np.inf)
        for i, duels in self._duels(values):
            np.minimum(worst[i], -duels.max(axis=0), out=worst[i])
            np.minimum(worst[i + 1 :], duels, out=worst[i + 1 :])
        return worst.T

    def votes(self, values: Array) -> Array:
        """The duels that each class present wins; a draw goes to the later class, as in LIBSVM."""
        votes = np.zeros((len(self.present), values.shape[1]), np.int32)
        for i, duels in self._duels(values >= 0):
            votes[i] += len(duels) - duels.sum(axis=0, dtype=np.int32)
            votes[i + 1 :] += duels
        return votes.T

    def votes_and_confidence(self, values: Array) -> Array:
        """The votes, plus less than a third of one by the sum of each class's decision values."""
        sums = np.zeros((len(self.present), values.shape[1]))
        for i, duels in self._duels(values):
            sums[i] -= duels.sum(axis=0)
            sums[i + 1 :] += duels
        return self.votes(values) + (sums / (3 * (np.abs(sums) + 1))).T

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
