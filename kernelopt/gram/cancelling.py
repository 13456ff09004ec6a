"""Expansions whose terms cancel, as a polynomial kernel's do on rows far from zero.

In float64, sum_j a_j k(x, x_j) errs by about EPS |a l| l_x, where l^2 = k(x, x). That can exceed
the function's whole range, although the certificate, in double-double, found the model optimal.
Such a model predicts in double-double too.
"""

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index, Rows
from kernelopt.kernels.accuracy import accuracy
from kernelopt.kernels.base import Kernel, checked_block
from kernelopt.kernels.precise import precise_block
from kernelopt.numerics.doubled import Doubled, weighted_rows
from kernelopt.runtime.resources import Resources

#: Rounding is negligible below this share of a function's range on this many of its support rows.
_NEGLIGIBLE, _SAMPLE_ROWS = 1e-6, 16
#: The side of a block in double-double.
_SIDE = 256
#: Functions that are tried together; and about as many coefficients as are copied at once.
_TRIED, _ENTRIES = 8, 1 << 17


def cancels(kernel: Kernel, rows: Rows, encoding: tuple[Rows, Array], coef: Array) -> bool:
    """Whether float64 spoils the expansion of a PSD kernel, and double-double has its formula.

    `encoding` is the encoded `rows`, and k(x, x) for each.
    """
    encoded, diagonal = encoding
    if not accuracy(kernel, rows[:1]).derived:
        return False
    lengths, coef = np.sqrt(diagonal), coef / np.abs(coef).max()
    ranks = np.linspace(0, len(coef) - 1, _SAMPLE_ROWS).astype(np.intp)
    with np.errstate(all="ignore"):
        values = checked_block(kernel, encoded[np.argsort(coef)[ranks]], encoded) @ coef
        noise = EPS * np.linalg.norm(coef * lengths) * lengths.max()
        return bool(noise > _NEGLIGIBLE * np.ptp(values))


def cancelling(kernel: Kernel, rows: Rows, encoding: tuple[Rows, Array], coef: Rows) -> Index:
    """The functions for which `cancels` holds, of those that are the rows of a CSR `coef`.

    Each is judged on its own support, as one pair of classes may lie far from the others. Those
    with the most rounding are tried first, until several in turn have too little.
    """
    encoded, diagonal = encoding
    count = coef.shape[0]
    step = max(1, count * _ENTRIES // max(coef.nnz, _ENTRIES))
    sizes = [abs(coef[start : start + step]) @ diagonal for start in range(0, count, step)]
    order = np.argsort(-np.concatenate(sizes), kind="stable")

    def holds(index: int) -> bool:
        span = slice(*coef.indptr[index : index + 2])
        own, weights = coef.indices[span], coef.data[span]
        if not weights.min(initial=0) < 0 < weights.max(initial=0):
            return False
        return cancels(kernel, rows[own], (encoded[own], diagonal[own]), weights)

    found: list[int] = []
    for start in range(0, count, _TRIED):
        if not (more := list(filter(holds, order[start : start + _TRIED]))):
            break
        found += more
    return np.array(found, np.intp)


def precise_values(
    kernel: Kernel, rows: Rows, coef: Array, new: Rows, resources: Resources
) -> Array:
    """sum_j coef_j k(x, rows_j) at the prepared rows `new`, rounded once."""

    def task(part: slice) -> Array:
        with np.errstate(all="ignore"):
            total, _ = weighted_rows(
                Doubled(coef), np.zeros(len(coef)),
                lambda span: precise_block(kernel, rows[span], new[part]),
                part.stop - part.start, _SIDE,
            )  # fmt: skip
        return total.high

    return np.concatenate(resources.map(task, resources.split(new.shape[0], 0, most=_SIDE)))
