"""Many kernel expansions on the same rows, evaluated together at new ones."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index, Rows, dense
from kernelopt.gram.base import Gram
from kernelopt.gram.features import FeatureGram

#: Columns in one block, which then stays in cache. No power of two, as rows that far apart in
#: memory evict each other.
_COLUMNS = 384
#: Dense blocks of coefficients repay their Python if a group has this many columns. They are a
#: copy, so beyond this many coefficients there are none.
_LEAST_COLUMNS, _MOST_ENTRIES = 32, 1 << 20
#: Entries of the kernel in one block, where there are no such blocks.
_BLOCK_ENTRIES = 1 << 19
#: Rounding is negligible below this share of a function's range on this many of the rows.
_NEGLIGIBLE, _SAMPLE_ROWS = 1e-8, 32


def evaluator(gram: Gram, columns: Index, coef: Rows, groups: Array) -> Callable[[Rows], Array]:
    """The function from encoded rows to coef @ K[columns, those rows], for a CSR `coef`.

    Neighbouring columns with one label in `groups` should serve the same few expansions.
    """
    if gram.features is not None:
        weights = coef @ gram.features[columns]
        # Features far from zero cancel in that sum, which must then be a careful one.
        sample = gram.features[columns[:: 1 + len(columns) // _SAMPLE_ROWS]]
        rounding = EPS * gram.diagonal.max() * abs(coef).sum(axis=1)
        if (rounding <= _NEGLIGIBLE * np.ptp(dense(weights @ sample.T), axis=1)).all():
            return lambda encoded: np.array(dense(weights @ encoded.T), order="C")
    if isinstance(gram, FeatureGram):
        return _through_anchors(gram, columns, coef)
    starts = 1 + np.flatnonzero(np.diff(groups))
    if len(columns) < _LEAST_COLUMNS * (1 + len(starts)) or coef.nnz > _MOST_ENTRIES:
        return lambda encoded: _in_parts(gram, columns, coef, encoded)
    by_column, blocks = coef.tocsc(), []
    for group in np.split(np.arange(len(columns)), starts):
        for some in np.array_split(group, -(-len(group) // _COLUMNS)):
            part = by_column[:, some[0] : some[-1] + 1]
            users = np.unique(part.indices)
            blocks.append((columns[some], users, part[users].toarray()))

    def evaluate(encoded: Rows) -> Array:
        values, strip = np.zeros((coef.shape[0], encoded.shape[0])), gram.strip_of(encoded)
        for some, users, weights in blocks:
            values[users] += weights @ strip.block(some)
        return values

    return evaluate


def _in_parts(gram: Gram, columns: Index, coef: Rows, encoded: Rows) -> Array:
    """By the sparse matrix itself, for a few of the new rows at a time."""
    parts = gram.resources.split(encoded.shape[0], 0, most=max(1, _BLOCK_ENTRIES // len(columns)))
    values = [coef @ gram.strip_of(encoded[part]).block(columns) for part in parts]
    return values[0] if len(values) == 1 else np.hstack(values)


def weight_vectors(gram: FeatureGram, columns: Index, coef: Rows) -> Iterator[Array]:
    """Each expansion's w, by a careful sum."""
    for start, stop in itertools.pairwise(coef.indptr):
        yield gram.weight_vector(columns[coef.indices[start:stop]], coef.data[start:stop])


def _through_anchors(gram: FeatureGram, columns: Index, coef: Rows) -> Callable[[Rows], Array]:
    """A new row is compared with the kernel's anchors, and not with every column."""
    weights = np.array([gram.space.raw(w) for w in weight_vectors(gram, columns, coef)])

    def evaluate(encoded: Rows) -> Array:
        table = gram.space.table.like(encoded, gram.resources)
        return weights @ dense(table.take(np.arange(encoded.shape[0]))).T

    return evaluate
