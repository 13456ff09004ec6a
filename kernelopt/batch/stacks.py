"""Which binary problems are solved and judged together, as stacks; and their results as records."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.base.parts import is_builtin
from kernelopt.batch.grams import SharedGram
from kernelopt.batch.jobs import ClassJobs, Jobs
from kernelopt.batch.pool import Pool
from kernelopt.batch.series import current_series
from kernelopt.certificate.products import FastProducts
from kernelopt.fits.subsets import Subsets
from kernelopt.fits.table import RECORD, Note, Table
from kernelopt.form.stack import Stack
from kernelopt.gram.blocks import BlockGram
from kernelopt.gram.psd import Evidence
from kernelopt.kernels import Linear
from kernelopt.losses import HardMargin
from kernelopt.losses.base import Piecewise
from kernelopt.losses.bound import FormulaLoss
from kernelopt.modelling.problem import lam_and_C
from kernelopt.penalties import SquaredNorm
from kernelopt.runtime.resources import Resources
from kernelopt.solution import Status
from kernelopt.solving import Goal, minimise_stack, suit_sweeps

#: The most rows in a problem that reads a stored matrix; and if it could take the sweeps instead.
_STORED_ROWS, _SWEEPS_ROWS = 512, 256
#: The most rows in a problem that takes the sweeps, unless it is one of many pairs.
_LONE_ROWS = 2000
#: A stack's terms; and for a stored matrix, the rows and classes on either side of its pairs.
_TERMS, _SIDE_ROWS, _SIDE_CLASSES = 1 << 15, 384, 40
#: Polishing takes several times the steps, so more problems than this stop at their tolerance.
_POLISHED = 100
#: Bytes that a stack takes while it is solved and judged, for each term.
_TERM_BYTES = 400
#: Multiply-adds that filling one stored matrix may take, during which the clock is not read.
_FILL_WORK = 2e9


class Plan(NamedTuple):
    """The problems of one stack, and whether they read a stored matrix."""

    indices: Index
    stored: bool


def can_be_stacked(jobs: Jobs, pool: Pool, goal: Goal) -> bool:
    """Whether these are problems of the kind that a `Stack` holds."""
    given, loss = jobs.arguments, jobs.arguments["loss"]
    plain = isinstance(loss, Piecewise) and is_builtin(loss) and not isinstance(loss, HardMargin)
    return (
        isinstance(jobs, ClassJobs)
        and plain
        and given.get("penalty", SquaredNorm()) == SquaredNorm()
        and given.get("fit_intercept", True) is True
        and pool.backend == "auto"
        and goal.max_steps == Goal.max_steps
    )


class Stacks:
    """Solves the problems that `can_be_stacked` and are small, and enters them in a table.

    Args:
        points: Two rows, with a coefficient and f at each of the table's members. The problems
            start from them, and leave theirs in their place.

    Attributes:
        done: Whether each problem has met its goal. Any other record is only the best so far.
    """

    def __init__(
        self,
        jobs: ClassJobs,
        table: Table,
        shared: SharedGram,
        pool: Pool,
        goal: Goal,
        points: Array | None = None,
    ) -> None:
        self._points = points
        self.jobs, self.table, self.shared, self.pool, self.goal = jobs, table, shared, pool, goal
        if len(jobs) > _POLISHED:
            self.goal = dataclasses.replace(goal, polish=False)
        self.done = np.zeros(len(jobs), bool)
        given = jobs.arguments
        # It checks lam or C. With C, this is the lam of a problem whose weights add up to 1.
        self._lam, _ = lam_and_C(given["loss"], SquaredNorm(), given.get("lam"), given.get("C"), 1)

    def solve(self, indices: Index, evidence: Evidence) -> None:
        # Only the `Judge` allows for a kernel that was checked on samples, or is rounded.
        known = evidence.psd in ("construction", "checked") and not evidence.rounding
        if known and (plans := self._plans(indices)):
            products = FastProducts(self.jobs.source, self.shared.whole)
            self.pool.map(
                lambda plan, resources: self._solve(plan, products, evidence, resources),
                plans,
                threaded=self.shared.threadsafe,
                held=self.shared.held,
            )

    def _plans(self, indices: Index) -> list[Plan]:
        subsets, gram, threads = self.jobs.subsets, self.shared.whole, self.pool.resources.threads
        if isinstance(gram, BlockGram) and type(self.jobs.source.fitted) is not Linear:
            return []  # its entries may be slow, or be judged through features
        share = (self.pool.resources.memory - self.shared.held) / min(threads, len(indices))
        terms = min(_TERMS, int(share / 2 / _TERM_BYTES))
        # A series keeps its stacks' matrices, so they cost nothing to fill after the first fit.
        kept = (series := current_series()) is not None and series.keeps(2 * 8 * gram.size**2)
        side = min(
            _SIDE_ROWS * (1 + kept),
            int(math.sqrt(max(min(share / 24, _FILL_WORK / gram.cost), 0)) / 2),
        )
        sizes = subsets.sizes[indices]
        sweeps = suit_sweeps(gram, self.jobs.arguments["loss"], int(sizes.max()), share / 2)
        small = sizes <= min(_SWEEPS_ROWS if sweeps and not kept else _STORED_ROWS, 2 * side, terms)
        plans = [Plan(each, True) for each in _neighbours(subsets, indices[small], side, terms)]
        if sweeps and not small.all():
            # One thread takes each problem, so a few large ones are better solved in turn.
            many = subsets.labels is not None and 2 * len(indices) >= threads
            large = ~small & (sizes <= (share / 2 / _TERM_BYTES if many else _LONE_ROWS))
            chosen = indices[large][np.argsort(-sizes[large], kind="stable")]
            each_thread = math.ceil(sizes[large].sum() / (4 * threads))
            runs = _runs(chosen, subsets.sizes[chosen], min(terms, max(each_thread, _LONE_ROWS)))
            plans = [Plan(each, False) for each in runs] + plans
        return plans

    def _solve(
        self, plan: Plan, products: FastProducts, evidence: Evidence, resources: Resources
    ) -> None:
        table, indices, clock = self.table, plan.indices, self.pool.clock.lap()
        if clock.has_run_out:
            return
        stack, places = self._stack(indices)
        gram = self.shared.gram(resources)
        start = None if self._points is None else self._points[:, places]
        series = current_series()
        square = series.square(gram, stack.rows) if series and plan.stored else None
        solved = minimise_stack(
            stack, products, gram, self.goal, clock, stored=plan.stored, start=start, square=square
        )
        if self._points is not None:
            self._points[:, places] = solved.coef, solved.fitted
        verdicts, records = solved.verdicts, np.zeros(len(indices), RECORD)
        for name, values in verdicts.numbers.items():
            records[name] = values
        records["shift"], records["offset"] = solved.intercepts, math.nan
        records["steps"], records["converged"] = solved.steps, solved.done
        records["time"] = clock.elapsed / len(indices)
        assumptions = evidence.assumptions + products.assumptions
        note = Note(Status.OPTIMAL, "", "smo", self.goal.tol, evidence.psd, assumptions)
        records["note"] = table.number(note)
        if not verdicts.certified.all():  # they stay so only if the clock stops the backends
            cut_short = note._replace(status=Status.TIME_LIMIT)
            records["note"][~verdicts.certified] = table.number(cut_short)
        with np.errstate(over="ignore"):
            table.enter_many(indices, records, places, solved.coef, verdicts.term_gaps)
        self.done[indices] = solved.done
        self.pool.show(finished=int(solved.done.sum()))

    def _stack(self, indices: Index) -> tuple[Stack, Index]:
        """With its terms' places in the table. A row of no weight has no term."""
        jobs, subsets = self.jobs, self.jobs.subsets
        rows, places = subsets.members(indices), self.table.places(indices)
        y, counts, sizes = jobs.signs(indices, rows), jobs.weights[rows], subsets.sizes[indices]
        if not (used := counts > 0).all():
            rows, places, y, counts = rows[used], places[used], y[used], counts[used]
            sizes = np.add.reduceat(used, sizes.cumsum() - sizes, dtype=np.intp)
        ends, lam = np.append(0, sizes.cumsum()), np.full(len(indices), self._lam)
        if jobs.arguments.get("C") is not None:
            with np.errstate(over="ignore"):
                lam /= np.add.reduceat(counts, ends[:-1])
        return Stack(rows, ends, FormulaLoss(jobs.arguments["loss"], y), counts, lam), places


def _runs(indices: Index, sizes: Index, terms: int) -> list[Index]:
    """These problems in order, in runs of about so many terms."""
    if sizes.sum() <= terms:
        return [indices] if len(indices) else []
    return np.split(indices, 1 + np.flatnonzero(np.diff(sizes.cumsum() // terms)))


def _neighbours(subsets: Subsets, indices: Index, side: int, terms: int) -> list[Index]:
    """These problems in stacks of few distinct rows: the pairs between two groups of classes."""
    if subsets.labels is None or len(indices) == 0 or subsets.size <= 2 * side:
        return _runs(indices, subsets.sizes[indices], terms)
    groups, rows, classes = [0], 0, 0
    for size in subsets.class_sizes.tolist():
        full = rows + size > side or classes == _SIDE_CLASSES
        groups.append(groups[-1] + full)
        rows, classes = (size, 1) if full else (rows + size, classes + 1)
    first, second = np.array(groups[1:])[subsets.pairs[indices].T]
    keys = first * len(groups) + second
    order = np.argsort(keys, kind="stable")
    tiles = np.split(indices[order], 1 + np.flatnonzero(np.diff(keys[order])))
    return [run for tile in tiles for run in _runs(tile, subsets.sizes[tile], terms)]
