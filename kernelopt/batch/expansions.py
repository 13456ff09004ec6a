"""Many fitted functions that share their support rows."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernelopt.base.arrays import Array, Index, Rows, is_sparse
from kernelopt.batch.series import current_series
from kernelopt.fits import Fits, Table
from kernelopt.fits.table import CHUNK
from kernelopt.gram.cancelling import precise_values
from kernelopt.gram.expansions import evaluator, weight_vectors
from kernelopt.gram.features import FeatureGram
from kernelopt.kernels.base import hints, require_finite
from kernelopt.model import Expansion
from kernelopt.runtime.resources import Resources, single_threaded_blas

#: New rows in one block, which then stays in cache.
_ROWS = 960
#: The most decision values that one thread holds, and the copies that are made of them.
_VALUES, _COPIES = 1 << 21, 4


class Expansions:
    """Evaluates the kernel once for each distinct support row, however many functions use it.

    Args:
        groups: A label for each training row. Rows with one label should serve the same few
            functions, as a class does in one-vs-one.

    Attributes:
        support: The distinct support rows' indices among the training rows, group by group.
        coef: A sparse matrix with a row for each function and a column for each support row.
        scales: A column of factors. They multiply the values, since rounding scaled coefficients
            would spoil their exact sum, which features far from zero magnify.
        shifts: The functions' constant terms, scaled.
    """

    scales: Any = 1.0  # the pickles of release 0.1.0 have them in `coef`

    def __init__(self, fits: Fits, groups: Array | None = None, scales: Any = 1.0) -> None:
        table, training = fits.table, fits.training
        values, rows, ends = _non_zeros(table)
        places = np.zeros(table.subsets.size, rows.dtype)
        for start in range(0, len(rows), CHUNK):  # as indexing makes a wider copy of the indices
            places[rows[start : start + CHUNK]] = 1
        distinct = np.flatnonzero(places)
        labels = np.zeros(len(distinct), np.intp) if groups is None else groups[distinct]
        order = np.argsort(labels, kind="stable")
        self.support, self._labels = distinct[order], labels[order]
        places[self.support] = np.arange(len(distinct))
        for start in range(0, len(rows), CHUNK):
            rows[start : start + CHUNK] = places[rows[start : start + CHUNK]]
        self.coef = sparse.csr_array((values, rows, ends), shape=(len(fits), len(distinct)))
        self.scales = np.full(len(fits), scales)[:, None]
        self.shifts = scales * table.records["shift"]
        leading = np.bincount(rows[: ends[1]], values[: ends[1]], len(distinct))
        kept = training.at(self.support)
        self.expansion = Expansion(training.kernel, kept, self.support, leading, training.columns)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_evaluate"}

    def __call__(
        self,
        rows: Rows,
        n_jobs: int | None,
        finish: Callable[[Array], Array] = np.transpose,
        memory: int | str = "2GB",
    ) -> Array:
        """`finish` of the values at prepared rows, which it gets a few columns at a time.

        A column is one row's values, and `finish` returns its results with the rows first.
        """
        kernel, count = self.expansion.kernel, len(self.shifts)
        most = _VALUES // count
        block = self.expansion.few_rows_block(rows) if rows.shape[0] <= most else None
        if block is None and rows.shape[0] <= most and (series := current_series()):
            block = series.block(self.expansion, rows)
        if block is not None and len(self._cancelling) == 0:
            return finish(self._shifted(self.coef @ block))
        with Resources(memory, n_jobs) as resources, single_threaded_blas():
            if count == 1:
                return finish(self._shifted(self.expansion(rows, resources)[None]))
            evaluate, precise = self._evaluate, self._cancelling
            encoding = threading.Lock()  # only `block` is declared to be safe on several threads

            def task(part: slice) -> Array:
                with np.errstate(over="ignore", invalid="ignore"):
                    with encoding:  # with no support, the kernel may not have been fitted
                        encoded = kernel.encode(rows[part]) if len(self.support) else rows[part]
                    values = evaluate(encoded)
                    if len(precise):
                        values[precise] = self._precisely(rows[part])
                return finish(self._shifted(values))

            affordable = resources.memory // (16 * _COPIES * resources.threads * count)
            parts = resources.split(rows.shape[0], 0, most=max(1, min(_ROWS, most, affordable)))
            results = resources.map(task, parts, threaded=hints(kernel).threadsafe)
        return np.concatenate(results or [finish(np.zeros((count, 0)))])

    @cached_property
    def _cancelling(self) -> Index:
        return self.expansion.cancelling(self.coef)

    def _precisely(self, new: Rows) -> Array:
        """In double-double, for the functions that need it."""
        kernel, rows, alone = self.expansion.kernel, self.expansion.rows, Resources(n_jobs=1)
        lines = (self.coef[[index]] for index in self._cancelling)
        return np.array(
            [precise_values(kernel, rows[line.indices], line.data, new, alone) for line in lines]
        )

    def _shifted(self, values: Array) -> Array:
        require_finite(self.expansion.kernel, values)
        values *= self.scales
        values += self.shifts[:, None]
        return values

    def weight_vectors(self) -> Rows:
        """Under the linear kernel, a row for each function. They are sparse if the inputs are."""
        rows = self.expansion.rows
        if len(self.support) == 0:
            return self.coef @ rows
        gram, columns = self.expansion.gram(Resources(n_jobs=1))
        assert isinstance(gram, FeatureGram)
        scales, found = np.broadcast_to(self.scales, (len(self.shifts), 1)), self.coef
        vectors = map(np.multiply, scales[:, None], weight_vectors(gram, columns, found))
        if is_sparse(rows):
            return sparse.vstack([sparse.csr_array(each) for each in vectors], format="csr")
        return np.concatenate(list(vectors))

    @cached_property
    def _evaluate(self) -> Callable[[Rows], Array]:
        if len(self.support) == 0:
            return lambda encoded: np.zeros((len(self.shifts), encoded.shape[0]))
        return evaluator(*self.expansion.gram(Resources(n_jobs=1)), self.coef, self._labels)


def _non_zeros(table: Table) -> tuple[Array, Array, Array]:
    """The coefficients that are not zero, their training rows, and where each function's end."""
    subsets, count = table.subsets, int(np.count_nonzero(table.coef))
    kind = np.int32 if max(count, subsets.size) < 2**31 else np.int64
    values, rows, ends = np.empty(count), np.empty(count, kind), np.zeros(len(subsets) + 1, kind)
    for indices in subsets.chunks(CHUNK):
        first, start = table.starts[indices[0]], ends[indices[0]]
        coef = table.coef[table.run(indices)]
        used = np.flatnonzero(coef)
        lasts = table.starts[indices] + subsets.sizes[indices] - first
        ends[indices + 1] = start + np.searchsorted(used, lasts)
        if len(used):
            span = slice(start, start + len(used))
            values[span], rows[span] = coef[used], subsets.members(indices)[used]
    return values, rows, ends
