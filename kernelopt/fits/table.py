"""The numbers in many solutions and their certificates, as a few arrays."""

import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.certificate.report import KKT, Certificate
from kernelopt.fits.subsets import Lazy, Subsets, spans
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.doubled import dot
from kernelopt.result import Result, Status, model_of

_SUMS = ("primal_objective", "dual_objective", "gap", "rounding")
_PROOF = (*_SUMS, "relative_gap", "lower_bound", "upper_bound", "distance_bound")
_KKT = ("stationarity", "primal_feasibility", "dual_feasibility", "complementarity")
#: `shift` is the model's, and `offset` is rho or a tube's width; NaN stands for None. `note`
#: counts the table's notes from 1, so 0 is a blank. `steps`, `converged` and `lacks_margin` are
#: of LIBSVM's rule.
RECORD = np.dtype(
    [(name, "f8") for name in (*_PROOF, *_KKT, "shift", "offset")]
    + [("time", "f4"), ("steps", "i4"), ("note", "i4")]
    + [(name, "?") for name in ("converged", "lacks_margin", "has_dual")]
)
#: What is known of a model that was never judged.
_UNKNOWN = (
    dict.fromkeys(("primal_objective", "upper_bound", "gap", "relative_gap", *_KKT), math.inf)
    | dict.fromkeys(("dual_objective", "lower_bound"), -math.inf)
    | dict.fromkeys(("distance_bound", "offset"), math.nan)
    | {"primal_feasibility": 0.0, "dual_feasibility": 0.0}
)
#: Beyond this many members their gaps, which only point to the worst rows, are kept in float32.
_MANY_MEMBERS = 1 << 20
#: Members that are worked on at once.
CHUNK = 1 << 17
_LOCK = threading.Lock()


class Note(NamedTuple):
    """What many solutions have in common."""

    status: Status
    message: str
    backend: str
    tol: float
    psd: str
    assumptions: tuple[str, ...]


@dataclass(eq=False)
class Table:
    """A record for each problem, and values for its members. Threads may fill in different ones.

    Attributes:
        dual: u, for the records that say so. For the others it is 2 lam times the coefficients.
        term_duals: For the problems that have one, `Result._term_dual`.
    """

    subsets: Subsets
    records: Array
    coef: Array
    row_gaps: Array
    dual: Array | None = None
    term_duals: dict[int, Array] = field(default_factory=dict)
    notes: dict[Note, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.starts = self.subsets.sizes.cumsum() - self.subsets.sizes

    @classmethod
    def blank(cls, subsets: Subsets) -> "Table":
        total, records = subsets.total, np.zeros(len(subsets), RECORD)
        row_gaps = np.zeros(total, np.float32 if total > _MANY_MEMBERS else np.float64)
        return cls(subsets, records, np.zeros(total), row_gaps)

    @staticmethod
    def bytes_for(subsets: Subsets, *, duals: bool) -> int:
        gap = 4 if subsets.total > _MANY_MEMBERS else 8
        return (8 + gap + 8 * duals) * subsets.total + (RECORD.itemsize + 32) * len(subsets)

    def span(self, index: int) -> slice:
        return slice(self.starts[index], self.starts[index] + self.subsets.sizes[index])

    def run(self, indices: Index) -> slice:
        """The `span` of consecutive problems."""
        return slice(self.starts[indices[0]], self.span(indices[-1]).stop)

    def places(self, indices: Index) -> Index:
        """Where the members of these problems are among all."""
        return spans(self.starts[indices], self.subsets.sizes[indices])

    def number(self, note: Note) -> int:
        with _LOCK:
            return self.notes.setdefault(note, len(self.notes) + 1)

    def note(self, index: int) -> Note:
        return list(self.notes)[self.records["note"][index] - 1]

    def has_status(self, status: Status) -> Array:
        return np.array([False, *(n.status == status for n in self.notes)])[self.records["note"]]

    def duals(self) -> Array:
        with _LOCK:
            if self.dual is None:
                self.dual = np.zeros(len(self.coef))
            return self.dual

    def enter(self, index: int, solution: Result, *, with_dual: bool) -> None:
        proof, span, pick = solution.certificate, self.span(index), self.subsets.at_members
        account = solution.status, solution.message, solution.backend
        note = self.number(Note(*account, proof.tol, proof.psd, proof.assumptions))
        steps = int(self.records["steps"][index]) + getattr(solution, "steps", 0)  # a stack's too
        self.records[index] = (
            *_numbers(proof), model_of(solution).shift, next(iter(solution.offsets), math.nan),
            solution.time, min(steps, 2**31 - 1), note,
            getattr(solution, "converged", proof.certified),
            not getattr(solution, "has_margin", True), with_dual,
        )  # fmt: skip
        self.coef[span] = pick(index, solution.coef)
        with np.errstate(over="ignore"):
            self.row_gaps[span] = pick(index, proof.row_gaps)
        if with_dual:
            self.duals()[span] = pick(index, solution.dual)
            if solution._term_dual is not None:
                self.term_duals[index] = solution._term_dual

    def enter_many(
        self, indices: Index, records: Array, places: Index, coef: Array, row_gaps: Array
    ) -> None:
        """The values go to these `places` among all the members."""
        try:
            self.coef[places], self.row_gaps[places] = coef, row_gaps
        finally:  # Ctrl-C must not part a model from its certificate
            self.coef[places], self.records[indices] = coef, records

    def leave_blanks(self, note: Note) -> None:
        """Marks the problems that were not reached. Their model is zero, and nothing is proved."""
        blanks = self.records["note"] == 0
        if blanks.any():
            for name, value in (_UNKNOWN | {"note": self.number(note)}).items():
                self.records[name][blanks] = value

    def drop_unused_notes(self) -> None:
        numbers = self.records["note"]
        used = np.bincount(numbers, minlength=len(self.notes) + 1)[1:] > 0
        if not used.all():
            notes = itertools.compress(self.notes, used)
            self.notes = {note: number for number, note in enumerate(notes, 1)}
            numbers[:] = np.append(0, used.cumsum())[numbers]

    def take(self, indices: Index) -> tuple[Any, ...]:
        """What another process's table needs in order to `put` these problems."""
        places = self.places(indices)
        arrays = [None if each is None else each[places] for each in (self.coef, self.row_gaps)]
        dual = None if self.dual is None else self.dual[places]
        return indices, self.records[indices], *arrays, dual, self.term_duals, list(self.notes)

    def put(self, taken: tuple[Any, ...]) -> None:
        indices, records, coef, row_gaps, dual, term_duals, notes = taken
        self.records[indices], places = records, self.places(indices)
        self.records["note"][indices] = np.array([0, *map(self.number, notes)])[records["note"]]
        self.coef[places], self.row_gaps[places] = coef, row_gaps
        self.term_duals |= term_duals
        if dual is not None:
            self.duals()[places] = dual


class Certificates(Lazy[Certificate]):
    """Those of a table's problems, but for some that are `kept` as they were made."""

    def __init__(self, table: Table, kept: Mapping[int, Certificate]) -> None:
        self._table, self._kept, self._notes = table, kept, list(table.notes)

    def __len__(self) -> int:
        return len(self._table.records)

    def _item(self, index: int) -> Certificate:
        if index in self._kept:
            return self._kept[index]
        table = self._table
        record = dict(zip(RECORD.names or (), table.records[index].item(), strict=True))
        row_gaps = table.subsets.at_rows(index, table.row_gaps[table.span(index)])
        return _certificate(record, self._notes[record["note"] - 1], row_gaps)

    def without_rows(self) -> "Certificates":
        """The same figures, with nothing for any row."""
        table, nothing = self._table, np.zeros(0)
        bare = Table(Subsets(0, len(self)), table.records, nothing, nothing, notes=table.notes)
        return Certificates(bare, {})

    def joint(self) -> Certificate:
        """One for them all; see `joint_certificate`."""
        table, subsets = self._table, self._table.subsets
        if len(self) == 1:
            return self[0]
        row_gaps = np.zeros(subsets.size)
        for indices in subsets.chunks(CHUNK):
            gaps = table.row_gaps[table.run(indices)]
            if gaps.any():
                row_gaps += np.bincount(subsets.members(indices), gaps, subsets.size)
        return _joint(table.records, self._notes, row_gaps)


def joint_certificate(certificates: Sequence[Certificate], subsets: Subsets) -> Certificate:
    """The certificate of independent problems taken as one. Its relative gap is their worst."""
    if len(certificates) == 1:
        return certificates[0]
    row_gaps, notes = np.zeros(subsets.size), []
    for each, rows in zip(certificates, subsets, strict=True):
        rows = np.arange(subsets.size) if rows is None else rows
        row_gaps[rows] += each.row_gaps[: len(rows)]  # any others are at inputs of constraints
        status = Status.OPTIMAL if each.certified else Status.STALLED
        notes.append(Note(status, "", "", each.tol, each.psd, each.assumptions))
    columns = np.transpose([_numbers(each) for each in certificates])
    return _joint(dict(zip((*_PROOF, *_KKT), columns, strict=True)), notes, row_gaps)


def _joint(columns: Any, notes: list[Note], row_gaps: Array) -> Certificate:
    with np.errstate(all="ignore"):
        numbers = {name: float(columns[name].sum()) for name in (*_SUMS, *_KKT)}
        numbers["lower_bound"] = float(_total(columns["lower_bound"]).lower)
        numbers["upper_bound"] = float(_total(columns["upper_bound"]).upper)
    for name in ("relative_gap", "primal_feasibility", "distance_bound"):
        numbers[name] = float(columns[name].max())
    note = max(notes, key=lambda each: each.status != Status.OPTIMAL)
    assumptions = tuple(dict.fromkeys(text for each in notes for text in each.assumptions))
    return _certificate(numbers, note._replace(assumptions=assumptions), row_gaps)


def _total(numbers: Array) -> Ball:
    return dot(np.array(numbers), np.ones(len(numbers)))


def _numbers(certificate: Certificate) -> list[float]:
    values = [getattr(certificate, name) for name in _PROOF]
    values += [getattr(certificate.kkt, name) for name in _KKT]
    return [math.nan if value is None else value for value in values]


def _certificate(numbers: Mapping[str, Any], note: Note, row_gaps: Array) -> Certificate:
    proof = {name: numbers[name] for name in _PROOF}
    if math.isnan(proof["distance_bound"]):
        proof["distance_bound"] = None
    return Certificate(
        **proof,
        certified=note.status == Status.OPTIMAL,
        tol=note.tol,
        kkt=KKT(*(numbers[name] for name in _KKT)),
        psd=note.psd,
        assumptions=note.assumptions,
        row_gaps=row_gaps,
    )
