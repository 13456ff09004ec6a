"""Many kernel expansions on the same rows, evaluated together at new ones."""

from collections.abc import Callable

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index, Rows, dense
from kernelopt.gram.base import Gram
from kernelopt.gram.features import FeatureGram

#: Columns in one block, which then stays in cache. No power of two, as rows that far apart in
#: memory evict each other.
_COLUMNS = 384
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
    by_column, blocks = coef.tocsc(), []
    for group in np.split(np.arange(len(columns)), 1 + np.flatnonzero(np.diff(groups))):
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


def _through_anchors(gram: FeatureGram, columns: Index, coef: Rows) -> Callable[[Rows], Array]:
    """A new row is compared with the kernel's anchors, and not with every column."""
    lines = (coef[[index]] for index in range(coef.shape[0]))
    vectors = [gram.weight_vector(columns[line.indices], line.data) for line in lines]
    weights = np.array([gram.space.raw(w) for w in vectors])

    def evaluate(encoded: Rows) -> Array:
        table = gram.space.table.like(encoded, gram.resources)
        return weights @ dense(table.take(np.arange(encoded.shape[0]))).T

    return evaluate
