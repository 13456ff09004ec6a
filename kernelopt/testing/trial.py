"""One set of inputs put to the test: symmetry, agreement and positive semi-definiteness."""

from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, dense
from kernelopt.base.errors import NotPSDError
from kernelopt.base.validation import plural
from kernelopt.gram import make_gram
from kernelopt.gram.hinted import by_features, by_profiles
from kernelopt.kernels.base import Kernel, NotFiniteError, checked_block, checked_diagonal, traits
from kernelopt.kernels.definite import FLOAT32_ERROR, definiteness, looks_float32, median_size
from kernelopt.runtime.resources import Resources
from kernelopt.testing.scalar import CheckFailed

#: Beyond these, float64 and float32 values have lost digits to underflow, or are about to overflow.
_DOUBLE_RANGE, _FLOAT32_LEAST = (1e-280, 1e300), 1e-30
#: Relative changes of the inputs: enough to round float32 afresh, too little to bend a kernel.
_NUDGES = (3.1e-7, 7.3e-7, 1.7e-6)
#: A fault must be this many times what rounding was seen to do.
_CLEARANCE = 8
#: The share of the median diagonal entry that a row counts as, if its own may be all rounding.
_FLOOR = 1e-2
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
        self.float32 = looks_float32(self.matrix)
        least = _FLOAT32_LEAST if self.float32 else _DOUBLE_RANGE[0]
        self.underflows = largest < least
        self.lengths = np.sqrt(np.maximum(self._sizes(), least))
        self.units = np.outer(self.lengths, self.lengths)

    def _sizes(self) -> Array:
        """Each row's own diagonal entry, so that large rows hide no fault among small ones.

        A small entry that ignores a nudge of its input may be the last digits of larger terms, as
        in exp(x'z) - 1, with an error that `_noise` cannot see. Only such a one has a floor.
        """
        diagonal = np.diagonal(self.matrix)
        sizes = np.abs(diagonal)
        floor = _FLOOR * median_size(sizes)
        if sizes.min() >= floor > 0:
            return sizes
        floor = floor or _FLOOR * np.abs(self.matrix).max()
        nudged = self._nudged(_NUDGES[0])
        stuck = True if nudged is None else np.diagonal(nudged) == diagonal
        return np.where(stuck, np.maximum(sizes, floor), sizes)

    def _nudged(self, nudge: float) -> Array | None:
        """The matrix of slightly larger inputs, unless the kernel takes only exact ones."""
        if self.rows.dtype == object:
            return None
        try:
            encoded = self.fitted.encode(self.rows * (1 + nudge))
            return checked_block(self.fitted, encoded, encoded)
        except (ValueError, TypeError, LookupError):
            return None

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        scaled = np.clip(self.matrix / self.units, -_DOUBLE_RANGE[1], _DOUBLE_RANGE[1])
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
        noise = 0.0
        for nudge in _NUDGES:
            above, below = self._nudged(nudge), self._nudged(-nudge)
            if above is None or below is None:
                return 0.0
            bend = ((above - self.matrix) + (below - self.matrix)) / self.units
            noise = max(noise, float(np.abs(bend).max()))
        return noise

    def _exceeds_rounding(self, fault: float, terms: float) -> bool:
        """Whether errors in this many scaled entries cannot add up to the fault."""
        if self.underflows or fault <= FLOAT32_ERROR * terms:
            return False
        return fault > _CLEARANCE * self._noise * terms**0.5

    @property
    def indefinite(self) -> bool:
        return self._exceeds_rounding(-self.lowest, self.size)

    @property
    def borderline(self) -> bool:
        """Whether `solve` would refuse it, although the fault may be rounding."""
        return not self.underflows and (
            definiteness(self.matrix, float32=self.float32).witness is not None
        )

    def weakest_rows(self) -> Array:
        """The rows, from those that matter least to the lowest eigenvalue."""
        return np.argsort(np.abs(self._spectrum[1][:, 0]), kind="stable")

    def inconsistency(self) -> CheckFailed | None:
        """A failure of symmetry, or of agreement between block, diagonal, pairs and solvers."""
        matrix, fitted, last = self.matrix, self.fitted, self.size - 1
        mirrored, own, alone = matrix.T, matrix.copy(), matrix.copy()
        np.fill_diagonal(own, checked_diagonal(fitted, self.encoded))
        ends = {i: fitted.encode(self.rows[i : i + 1]) for i in (0, last)}
        alone[last] = checked_block(fitted, ends[last], self.encoded)[0]
        alone[0, last] = checked_block(fitted, ends[0], ends[last])[0, 0]
        weights = np.cos(np.arange(self.size)) / self.lengths
        forms = self._as_solvers_see_it(np.diagonal(own).copy(), weights)
        for other, fault, where in (
            (mirrored, "is not symmetric", "the other way round"),
            (own, "disagrees with its own diagonal", "as a diagonal entry"),
            (alone, "depends on the other inputs of a block", "without them"),
            *((K, f"disagrees with its {name}", "as solvers compute it") for name, K, _ in forms),
        ):
            excess = np.nan_to_num(np.abs(matrix - other) / self.units, nan=np.inf)
            i, j = np.unravel_index(np.argmax(excess), excess.shape)
            if self._exceeds_rounding(excess[i, j], 16):
                x, z = (_shown(self.rows[k : k + 1])[1:-1] for k in (i, j))
                return CheckFailed(
                    f"{self.kernel!r} {fault}: for x = {x} and z = {z} it gives "
                    f"{matrix[i, j]:.12g} in a block of {self.size} inputs, but "
                    f"{other[i, j]:.12g} {where}."
                )
        plain = matrix @ weights
        for name, _, product in forms:
            excess = np.nan_to_num(np.abs(plain - product) / self.lengths, nan=np.inf)
            if self._exceeds_rounding(excess.max(), 16 * self.size):
                i = np.argmax(excess)
                return CheckFailed(
                    f"{self.kernel!r} disagrees with its {name}: on {_shown(self.rows)}, entry "
                    f"{i} of K @ {_shown(weights)} is {plain[i]:.12g} from its block, but "
                    f"{product[i]:.12g} as solvers compute it."
                )
        return None

    def _as_solvers_see_it(self, diagonal: Array, weights: Array) -> list[tuple[str, Array, Array]]:
        """The name of each form that the kernel has besides `block`, with K and K @ weights."""
        with Resources(n_jobs=1) as resources:
            arguments = self.fitted, self.encoded, diagonal, resources
            if traits(self.fitted).explicit or traits(self.fitted).feature_map:
                grams = {"compiled form": make_gram(*arguments)}
            else:
                hinted = ("compiled form", by_profiles), ("features", by_features)
                grams = {name: gram for name, make in hinted if (gram := make(*arguments))}
            rows = np.arange(self.size)
            return [(name, K.square(rows).T, K.times(weights)) for name, K in grams.items()]

    def not_psd(self) -> NotPSDError:
        matrix = (self.matrix + self.matrix.T) / 2
        values, vectors = np.linalg.eigh(matrix)
        vector = vectors[:, 0]
        if values[0] > -FLOAT32_ERROR * values[-1]:  # the fault hides among the small rows
            vector = self._spectrum[1][:, 0] / self.lengths
            vector /= np.abs(vector).max()
            vector /= np.linalg.norm(vector)
        value = float(vector @ matrix @ vector)
        return NotPSDError(
            f"{self.kernel!r} is not positive semi-definite: on {self.size} "
            f"{plural('point', self.size)} its Gram matrix has the eigenvalue {value:.3g}.\n"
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
