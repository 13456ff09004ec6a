"""Many fitted functions that share their support rows."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from kernelopt.base.arrays import Array, Index, Rows, is_sparse
from kernelopt.gram.expansions import evaluator
from kernelopt.gram.features import FeatureGram
from kernelopt.kernels.base import hints, require_finite, traits
from kernelopt.model import Expansion
from kernelopt.runtime.resources import Resources, single_threaded_blas
from kernelopt.solution import Solution, model_of

#: New rows in one block, which then stays in cache.
_ROWS = 960
#: The most decision values that one thread holds.
_VALUES = 1 << 21


class Expansions:
    """Evaluates the kernel once for each distinct support row, however many functions use it.

    Args:
        subsets: For each solution, the training rows that it saw, or None for all.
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

    def __init__(
        self,
        solutions: Sequence[Solution],
        subsets: Sequence[Index | None],
        groups: Array | None = None,
        scales: Any = 1.0,
    ) -> None:
        parts = [model_of(solution).expansion for solution in solutions]
        scales = np.broadcast_to(scales, len(parts))
        indices = [
            part.support if rows is None else rows[part.support]
            for part, rows in zip(parts, subsets, strict=True)
        ]
        ends = np.cumsum([0, *map(len, indices)])
        distinct, first, inverse = np.unique(
            np.concatenate(indices), return_index=True, return_inverse=True
        )
        labels = np.zeros(len(distinct), np.intp) if groups is None else groups[distinct]
        order = np.argsort(labels, kind="stable")
        self.support, self._labels = distinct[order], labels[order]
        values = np.concatenate([part.coef for part in parts])
        shape = len(parts), len(distinct)
        self.coef = sparse.csr_array((values, np.argsort(order)[inverse], ends), shape=shape)
        self.scales = scales[:, None].copy()
        self.shifts = scales * np.array([model_of(solution).shift for solution in solutions])
        kernel, rows = parts[0].kernel, parts[0].rows
        if not traits(kernel).pairwise:
            rows = _gather([part.rows for part in parts], ends, first[order])
        leading = self.coef[[0]].toarray()[0]
        self.expansion = Expansion(kernel, rows, self.support, leading, parts[0].columns)

    def __call__(
        self, rows: Rows, n_jobs: int | None, finish: Callable[[Array], Array] = np.transpose
    ) -> Array:
        """`finish` of the values at prepared rows, which it gets a few columns at a time.

        A column is one row's values, and `finish` returns its results with the rows first.
        """
        with Resources(n_jobs=n_jobs) as resources, single_threaded_blas():
            if len(self.shifts) == 1:
                return finish(self.scales * self.expansion(rows, resources)[None] + self.shifts)
            kernel, evaluate = self.expansion.kernel, self._evaluator()
            encoding = threading.Lock()  # only `block` is declared to be safe on several threads

            def task(part: slice) -> Array:
                with np.errstate(over="ignore", invalid="ignore"):
                    with encoding:
                        encoded = kernel.encode(rows[part])
                    values = evaluate(encoded)
                require_finite(kernel, values)
                values *= self.scales
                values += self.shifts[:, None]
                return finish(values)

            most = max(16, min(_ROWS, _VALUES // len(self.shifts)))
            parts = resources.split(rows.shape[0], 0, most=most)
            results = resources.map(task, parts, threaded=hints(kernel).threadsafe)
        return np.concatenate(results or [finish(np.zeros((len(self.shifts), 0)))])

    def weight_vectors(self) -> Rows:
        """Under the linear kernel, a row for each function. They are sparse if the inputs are."""
        rows = self.expansion.rows
        if len(self.support) == 0:
            return self.coef @ rows
        gram, columns = self.expansion.gram(Resources(n_jobs=1))
        assert isinstance(gram, FeatureGram)
        lines = (self.coef[[index]] for index in range(len(self.shifts)))
        vectors = (
            scale * gram.weight_vector(columns[line.indices], line.data)[None]
            for scale, line in zip(self.scales * np.ones((len(self.shifts), 1)), lines, strict=True)
        )
        if is_sparse(rows):
            return sparse.vstack([sparse.csr_array(each) for each in vectors], format="csr")
        return np.concatenate(list(vectors))

    def _evaluator(self) -> Callable[[Rows], Array]:
        if len(self.support) == 0:
            return lambda encoded: np.zeros((len(self.shifts), encoded.shape[0]))
        return evaluator(*self.expansion.gram(Resources(n_jobs=1)), self.coef, self._labels)


def _gather(pieces: list[Rows], ends: Array, wanted: Index) -> Rows:
    """The `wanted` rows of the pieces as if they were stacked, without stacking them all."""
    order = np.argsort(wanted)
    groups = np.split(wanted[order], np.searchsorted(wanted[order], ends[1:-1]))
    taken = [piece[each - end] for piece, each, end in zip(pieces, groups, ends, strict=False)]
    stacked = sparse.vstack(taken, format="csr") if is_sparse(taken[0]) else np.concatenate(taken)
    return stacked[np.argsort(order)]
