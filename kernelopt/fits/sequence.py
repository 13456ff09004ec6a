"""The solutions to many problems on one data set, each made from a table when it is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows, frozen, is_sparse
from kernelopt.fits.subsets import FEW, Lazy, Subsets
from kernelopt.fits.table import Certificates, Table
from kernelopt.kernels.base import Kernel, traits
from kernelopt.model import Expansion, make_model, support_rows
from kernelopt.result import Result, Step, model_of


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """What the expansions of all the problems are made of.

    Attributes:
        kernel: Fitted to the training rows.
        places: The indices of `rows`, rising, if they are not all the training rows.
        weights: The rows' sample weights, if they are all.
    """

    kernel: Kernel
    rows: Rows
    places: Index | None = None
    columns: tuple[str, ...] | None = None
    weights: Array | None = None

    def at(self, indices: Index) -> Rows:
        """`Expansion.rows` for these training rows."""
        if self.places is not None:
            indices = np.searchsorted(self.places, indices)
        return support_rows(self.kernel, self.rows, indices)


class Fits(Lazy[Any]):
    """A solution for each problem of a table.

    Args:
        problem: Gives the problem that has an index.
        kind: The class of a solution.

    Attributes:
        kept: The solutions that exist as objects. One that is made again has lost its history.
    """

    def __init__(
        self,
        table: Table,
        training: TrainingRows,
        problem: Callable[[int], Any],
        kind: type[Result],
    ) -> None:
        self.table, self.training, self.problem, self._kind = table, training, problem, kind
        self.kept: dict[int, Any] = {}

    @classmethod
    def of(cls, solutions: Sequence[Result], subsets: Subsets) -> "Fits":
        """From objects, as a pickle or a model file may hold them."""
        table, parts = Table.blank(subsets), [model_of(each).expansion for each in solutions]
        used = []
        for index, (solution, rows) in enumerate(zip(solutions, subsets, strict=True)):
            table.enter(index, solution, with_dual=False)
            used.append(parts[index].support if rows is None else rows[parts[index].support])
        places, first = np.unique(np.concatenate(used), return_index=True)
        kernel, kept = parts[0].kernel, parts[0].rows
        if not traits(kernel).pairwise:
            kept = _gather([part.rows for part in parts], first)
        training = TrainingRows(kernel, kept, places, parts[0].columns)
        fits = cls(table, training, [each.problem for each in solutions].__getitem__, Result)
        fits.kept = dict(enumerate(solutions))
        return fits

    def __len__(self) -> int:
        return len(self.table.records)

    @property
    def certificates(self) -> Certificates:
        kept = {index: solution.certificate for index, solution in self.kept.items()}
        return Certificates(self.table, kept)

    def _item(self, index: int) -> Any:
        if index in self.kept:
            return self.kept[index]
        solution = self._made(index)
        return self.kept.setdefault(index, solution) if len(self.kept) < FEW else solution

    def _made(self, index: int) -> Result:
        table, training, problem = self.table, self.training, self.problem(index)
        record, note, span = table.records[index], table.note(index), table.span(index)
        coef, rows = frozen(table.subsets.at_rows(index, table.coef[span])), table.subsets[index]
        dual = 2 * problem.lam * coef
        if record["has_dual"]:
            dual = table.subsets.at_rows(index, table.duals()[span])
        support, intercept = frozen(np.flatnonzero(coef)), float(record["shift"])
        offsets = frozen(np.full(len(problem.offset_names), np.nan_to_num(record["offset"])))
        kept = training.at(support if rows is None else rows[support])
        expansion = Expansion(training.kernel, kept, support, coef[support], training.columns)
        model = make_model(
            expansion, problem.loss, problem.classes, intercept, offsets, 0, 0.0, None
        )
        certificate, time = Certificates(table, {})[index], float(record["time"])
        last = Step(time, certificate.primal_objective, certificate.dual_objective, True)
        return self._kind(
            coef, intercept, offsets, frozen(dual), support, note.status, note.message,
            note.backend, certificate, time, (last,), problem, model,
            _term_dual=table.term_duals.get(index),
        )  # fmt: skip


def _gather(pieces: list[Rows], wanted: Index) -> Rows:
    """The `wanted` rows of the pieces as if they were stacked, without stacking them all."""
    from scipy import sparse

    order, ends = np.argsort(wanted), np.cumsum([0, *(piece.shape[0] for piece in pieces)])
    groups = np.split(wanted[order], np.searchsorted(wanted[order], ends[1:-1]))
    taken = [piece[each - end] for piece, each, end in zip(pieces, groups, ends, strict=False)]
    stacked = sparse.vstack(taken, format="csr") if is_sparse(taken[0]) else np.concatenate(taken)
    return stacked[np.argsort(order)]
