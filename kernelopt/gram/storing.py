"""When a Gram matrix is computed once and kept, and not each time that it is read."""

from collections.abc import Callable

import numpy as np

from kernelopt.gram.base import Gram
from kernelopt.gram.blocks import StoredGram

#: An entry that takes fewer multiply-adds than this is computed as fast as it is gathered.
READ_COST = 150
#: Compiled kernels work in float32 and on the support alone, so that computing the whole matrix
#: costs as much as this many fits.
_COMPILED_FILL = 2.5
#: The share of the spare memory that the matrix may take.
_SHARE = 0.6
#: Multiply-adds between two looks at the clock.
_WORK = 1e10


def worth_storing(gram: Gram, passes: float) -> bool:
    """Whether work that reads the matrix `passes` times over should read it from memory."""
    if gram.stored or gram.remote or gram.space is not None or gram.cost <= READ_COST:
        return False
    least = _COMPILED_FILL * gram.cost / (gram.cost - READ_COST) if gram.has_float32 else 1
    return passes > least and 8 * gram.size**2 <= _SHARE * gram.spare_memory


def stored_if_cheaper(gram: Gram, passes: float, pause: Callable[[], None] | None = None) -> Gram:
    """The matrix in memory if it is `worth_storing`, and otherwise `gram`. `pause` may raise."""
    if not worth_storing(gram, passes):
        return gram
    rows, matrix = np.arange(gram.size), np.empty((gram.size, gram.size))
    strip = gram.strip(rows)
    for part in np.array_split(rows, min(gram.size, 1 + int(gram.size**2 * gram.cost / _WORK))):
        if pause is not None:
            pause()
        strip.fill(part, matrix, part)
    held = gram.held + matrix.nbytes
    return StoredGram(matrix.T, gram.resources, held=held, roundings=gram.roundings)
