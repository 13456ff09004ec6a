"""When a Gram matrix is computed once and kept, and not each time that it is read."""

import numpy as np

from kernelopt.gram.base import Gram
from kernelopt.gram.blocks import MirroredGram, StoredGram
from kernelopt.runtime.clock import pause

#: An entry that takes fewer multiply-adds than this is computed as fast as it is gathered.
READ_COST = 150
#: Compiled kernels work in float32 and on the support alone, so that computing the whole matrix
#: costs as much as this many fits.
_COMPILED_FILL = 2.5
#: Rows of the matrix that a solve and its certificate read, however few the support rows.
_SOLVE_ROWS = 3500
#: The share of the spare memory that the matrix may take.
_SHARE = 0.6
#: The most multiply-adds, and rows, between two looks at the clock.
_WORK, _PART_ROWS = 1e10, 256


def passes_of_a_solve(gram: Gram) -> float:
    """At least. Storing a NumPy kernel computes only half of it, if it is known to be symmetric."""
    if not gram.mirrored:
        return 0.0
    return _SOLVE_ROWS / gram.size * (1 if gram.has_float32 else 2)


def worth_storing(gram: Gram, passes: float) -> bool:
    """Whether work that reads the matrix `passes` times over should read it from memory."""
    if gram.stored or gram.remote or gram.space is not None or gram.cost <= READ_COST:
        return False
    least = _COMPILED_FILL * gram.cost / (gram.cost - READ_COST) if gram.has_float32 else 1
    return passes > least and 8 * gram.size**2 <= _SHARE * gram.spare_memory


def stored_if_cheaper(gram: Gram, passes: float) -> Gram:
    """The matrix in memory if it is `worth_storing`, and otherwise `gram`."""
    if not worth_storing(gram, passes):
        return gram
    rows, matrix = np.arange(gram.size), np.empty((gram.size, gram.size))
    count = 1 + gram.size // _PART_ROWS + int(gram.size**2 * gram.cost / _WORK)
    for part in np.array_split(rows, min(count, gram.size)):
        pause()
        start, stop = part[0], part[-1] + 1
        if gram.mirrored:
            gram.strip(rows[:stop]).fill(part, matrix, part)
            matrix[:start, start:stop] = matrix[start:stop, :start].T
        else:
            gram.strip(rows).fill(part, matrix, part)
    held = gram.held + matrix.nbytes
    if gram.mirrored:
        return MirroredGram(matrix, gram.resources, held=held, roundings=gram.roundings)
    return StoredGram(matrix.T, gram.resources, held=held, roundings=gram.roundings)
