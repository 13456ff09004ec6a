"""One set of inputs put to the test: symmetry, agreement and positive semi-definiteness."""

from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.arrays import Array, Rows, dense
from kernelopt.errors import NotPSDError
from kernelopt.kernels.base import Kernel, NotFiniteError, checked_block, checked_diagonal
from kernelopt.kernels.definite import SINGLE_ERROR, looks_single, negative_direction, row_lengths
from kernelopt.testing.scalar import CheckFailed

#: Beyond these, float64 and float32 values have lost digits to underflow, or are about to overflow.
_DOUBLE_RANGE, _SINGLE_LEAST = (1e-280, 1e300), 1e-30
#: Relative changes of the inputs: enough to round float32 afresh, too little to bend a kernel.
_NUDGES = (3.1e-7, 7.3e-7, 1.7e-6)
#: A fault must be this many times what rounding was seen to do.
_CLEARANCE = 8
_SHOWN_POINTS = 12


class Trial:
    """A kernel's Gram matrix on some prepared rows."""

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self.kernel, self.rows = kernel, rows
        try:
            with np.errstate(all="ignore"):
                self.fitted = kernel.fit(rows)
                self.encoded = self.fitted.encode(rows)
                self.matrix = checked_block(self.fitted, self.encoded, self.encoded)
        except (OverflowError, FloatingPointError) as error:
            raise NotFiniteError(f"{kernel!r} overflows on these inputs: {error}.") from None
        self.size, largest = len(self.matrix), np.abs(self.matrix).max()
        if largest > _DOUBLE_RANGE[1]:
            raise NotFiniteError(f"{kernel!r} all but overflows: it reaches {largest:.1g}.")
        self.single = looks_single(self.matrix)
        self.underflows = largest < (_SINGLE_LEAST if self.single else _DOUBLE_RANGE[0])
        lengths = np.ones(self.size) if self.underflows else row_lengths(self.matrix, True)
        self.lengths, self.units = lengths, np.outer(lengths, lengths)

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        scaled = self.matrix / self.units
        return np.linalg.eigh((scaled + scaled.T) / 2)

    @property
    def lowest(self) -> float:
        """The lowest eigenvalue, with the diagonal scaled to one."""
        return float(self._spectrum[0][0])

    @cached_property
    def _noise(self) -> float:
        """The rounding error of the scaled matrix, as second differences show it.

        A valid formula can lose far more than the last digit, as |x|^2 + |z|^2 - 2 x'z does.
        """
        if self.rows.dtype == object:
            return 0.0
        noise = 0.0
        for nudge in _NUDGES:
            try:
                sides = [self.fitted.encode(self.rows * (1 + h)) for h in (nudge, -nudge)]
                above, below = (checked_block(self.fitted, side, side) for side in sides)
            except (ValueError, TypeError, LookupError):  # it takes only exact values
                return 0.0
            bend = ((above - self.matrix) + (below - self.matrix)) / self.units
            noise = max(noise, float(np.abs(bend).max()))
        return noise

    def _exceeds_rounding(self, fault: float, terms: float) -> bool:
        """Whether errors in this many scaled entries cannot add up to the fault."""
        if self.underflows or fault <= SINGLE_ERROR * terms:
            return False
        return fault > _CLEARANCE * self._noise * terms**0.5

    @property
    def indefinite(self) -> bool:
        return self._exceeds_rounding(-self.lowest, self.size)

    @property
    def borderline(self) -> bool:
        """Whether `solve` would refuse it, although the fault may be rounding."""
        return not self.underflows and (
            negative_direction(self.matrix, single=self.single) is not None
        )

    def weakest_rows(self) -> Array:
        """The rows, from those that matter least to the lowest eigenvalue."""
        return np.argsort(np.abs(self._spectrum[1][:, 0]), kind="stable")

    def inconsistency(self) -> CheckFailed | None:
        """A failure of symmetry, or of agreement between block, diagonal and single pairs."""
        matrix, fitted, last = self.matrix, self.fitted, self.size - 1
        mirrored, own, alone = matrix.T, matrix.copy(), matrix.copy()
        np.fill_diagonal(own, checked_diagonal(fitted, self.encoded))
        ends = {i: fitted.encode(self.rows[i : i + 1]) for i in (0, last)}
        alone[last] = checked_block(fitted, ends[last], self.encoded)[0]
        alone[0, last] = checked_block(fitted, ends[0], ends[last])[0, 0]
        for other, fault, where in (
            (mirrored, "is not symmetric", "the other way round"),
            (own, "disagrees with its own diagonal", "as a diagonal entry"),
            (alone, "depends on the other inputs of a block", "without them"),
        ):
            excess = np.abs(matrix - other) / self.units
            i, j = np.unravel_index(np.argmax(excess), excess.shape)
            if self._exceeds_rounding(excess[i, j], 16):
                x, z = (_shown(self.rows[k : k + 1])[1:-1] for k in (i, j))
                return CheckFailed(
                    f"{self.kernel!r} {fault}: for x = {x} and z = {z} it gives "
                    f"{matrix[i, j]:.12g} in a block of {self.size} inputs, but "
                    f"{other[i, j]:.12g} {where}."
                )
        return None

    def not_psd(self) -> NotPSDError:
        matrix = (self.matrix + self.matrix.T) / 2
        values, vectors = np.linalg.eigh(matrix)
        vector = vectors[:, 0]
        if values[0] > -SINGLE_ERROR * values[-1]:  # the fault hides among the small rows
            vector = self._spectrum[1][:, 0] / self.lengths
            vector /= np.linalg.norm(vector)
        value = float(vector @ matrix @ vector)
        return NotPSDError(
            f"{self.kernel!r} is not positive semi-definite: on {self.size} "
            f"point{'s' * (self.size > 1)} its Gram matrix has the eigenvalue {value:.3g}.\n"
            f"points: {_shown(self.rows)}\nvector: {_shown(vector.round(3))}\n"
            "The error's `points`, `vector` and `eigenvalue` are the witness. Change the formula, "
            "or use kernels.Repaired(kernel).",
            value,
            vector,
            self.rows,
        )


def _shown(rows: Any) -> str:
    items = dense(rows[:_SHOWN_POINTS]).tolist()
    texts = [f"<{item}>" if hasattr(item, "adjacency") else f"{item!r:.200}" for item in items]
    return f"[{', '.join(texts + ['...'] * (rows.shape[0] > _SHOWN_POINTS))}]"
