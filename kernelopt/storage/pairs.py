"""The solutions for many pairs of classes as a few arrays, where a record for each would be slow.

The first pair's record is stored too, for its parts and their probes. Its numbers are not used.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Index, as_floats, frozen
from kernelopt.fits import Fits, Subsets, Table
from kernelopt.fits.sequence import TrainingRows
from kernelopt.fits.table import CHUNK, RECORD, Note
from kernelopt.modelling.problem import is_given_by_C, lam_and_C
from kernelopt.result import Result, Status, model_of
from kernelopt.storage.expansions import checked_support_rows, checked_vector
from kernelopt.storage.fingerprint import JOIN, digest
from kernelopt.storage.solutions import SavedProblem
from kernelopt.storage.values import Decoder, Encoder

#: The pairs of up to ten classes have a record each, which any release can read.
_MOST_RECORDS = 45
_FIELDS = RECORD.names or ()
_CLASS_FIELDS = {"X": str, "sample_weight": str, "total": float}


@dataclass(frozen=True, eq=False)
class _SavedPairs:
    """Makes each pair's `SavedProblem` from what is kept of each class that has weight.

    Attributes:
        by_class: The digests of each class's "X" and "sample_weight", and its "total" weight.
    """

    first: Result
    subsets: Subsets
    classes: Array
    given_by_C: bool
    by_class: list[dict[str, Any]]

    def __call__(self, index: int) -> SavedProblem:
        first: Any = self.first.problem
        assert self.subsets.labels is not None
        labels = self.subsets.labels[self.subsets.members_of(index)]
        sides = [self.by_class[each] for each in self.subsets.pairs[index]]
        lam, C = (None, first.C) if self.given_by_C else (first.lam, None)
        lam, C = lam_and_C(first.loss, first.penalty, lam, C, sum(side["total"] for side in sides))
        digests = {name: JOIN.join(side[name] for side in sides) for name in ("X", "sample_weight")}
        digests |= {"y": digest(self.classes[labels])}
        classes = frozen(self.classes[np.unique(labels)])
        return replace(
            first, lam=lam, C=C, classes=classes, fingerprint=first.fingerprint | digests
        )


def are_many_pairs(solutions: Any) -> bool:
    if not isinstance(solutions, Fits):
        return False
    subsets = solutions.table.subsets
    return subsets.labels is not None and not subsets.whole and len(subsets) > _MOST_RECORDS


def to_arrays(fits: Fits, encode: Encoder) -> dict[str, Any]:
    table, training, saved = fits.table, fits.training, fits.problem
    if isinstance(saved, _SavedPairs):
        first, given_by_C, by_class = saved.first, saved.given_by_C, saved.by_class
    else:
        first, weights = fits[0], training.weights
        assert weights is not None
        given_by_C = is_given_by_C(first.problem)
        by_class = [
            {
                "X": digest(training.rows[rows]),
                "sample_weight": digest(weights[rows]),
                "total": float(weights[rows].sum()),
            }
            for rows in table.subsets.class_rows
        ]
    arrays = {"coef": table.coef, "dual": table.dual, "row_gaps": table.row_gaps}
    return encode.each(arrays | {"first": first, "support_rows": training.at(_support(table))}) | {
        "given_by_C": given_by_C,
        "by_class": by_class,
        "notes": [encode.each(note._asdict()) for note in table.notes],
        "records": encode.each({name: table.records[name].copy() for name in _FIELDS}),
    }


def from_arrays(node: dict[str, Any], decode: Decoder, classes: Array, labels: Array) -> Fits:
    if labels.ndim != 1 or labels.dtype.kind != "i" or labels.max() >= len(classes):
        raise ValueError("`_labels` must give each row's index in `classes_`")
    subsets, first = Subsets.of_pairs(labels, whole=False), decode(node["first"])
    columns, coef = decode.each(node["records"]), checked_vector(decode(node["coef"]), "coef")
    dual, row_gaps = decode(node["dual"]), decode(node["row_gaps"])
    dual = None if dual is None else checked_vector(dual, "dual")
    shapes = {each.shape for each in (coef, row_gaps, coef if dual is None else dual)}
    if shapes != {(subsets.total,)} or {c.shape for c in columns.values()} != {(len(subsets),)}:
        raise ValueError("`pairs` must have a record for each pair, and values for its rows")
    if subsets.labels is None or len(node["by_class"]) != len(subsets.class_sizes):
        raise ValueError("`by_class` must have an entry for each class that has weight")
    table = Table(subsets, np.zeros(len(subsets), RECORD), coef, row_gaps, dual)
    for name in _FIELDS:
        table.records[name] = columns[name]
    as_floats(table.records["shift"], "shift")
    numbers = np.array([table.number(_note(decode.each(each))) for each in node["notes"]])
    if columns["note"].min() < 1:
        raise ValueError("each pair must have a note")
    table.records["note"] = numbers[columns["note"] - 1]
    expansion, support = model_of(first).expansion, _support(table)
    rows = checked_support_rows(decode(node["support_rows"]), expansion.kernel, len(support), 0)
    if rows.shape[1:] != expansion.rows.shape[1:]:
        raise ValueError("`support_rows` must be as wide as those of the first pair")
    by_class = [
        {name: kind(each[name]) for name, kind in _CLASS_FIELDS.items()}
        for each in node["by_class"]
    ]
    saved = _SavedPairs(first, subsets, classes, bool(node["given_by_C"]), by_class)
    training = TrainingRows(expansion.kernel, rows, support, expansion.columns)
    fits = Fits(table, training, saved, type(first))
    repr(fits[0])  # raises if what the pairs have in common is of the wrong type
    return fits


def are_marked_optimal(node: dict[str, Any]) -> bool:
    return all(note["status"] == Status.OPTIMAL for note in node["notes"])


def _note(fields: dict[str, Any]) -> Note:
    note = Note(**fields)._replace(status=Status(fields["status"]), tol=float(fields["tol"]))
    if not all(isinstance(each, str) for each in (*note[:3], note.psd, *note.assumptions)):
        raise ValueError("a note must be text, but for its `tol`")
    return note


def _support(table: Table) -> Index:
    """The rows at which some pair's coefficient is not zero."""
    used = np.zeros(table.subsets.size, bool)
    for indices in table.subsets.chunks(CHUNK):
        used[table.subsets.members(indices)[table.coef[table.run(indices)] != 0]] = True
    return np.flatnonzero(used)
