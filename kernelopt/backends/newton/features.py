"""Newton's method on the weights w of finite features, at a cost linear in the rows.

It minimises sum C l(F w + offsets) + |w|^2 / 2. The multipliers alpha are the pulls that each step
predicts, so F'alpha = w but for the residual of the linear solve. That stray part must end
up small, since a solution is given by its coefficients.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelopt.backends.newton.linear import Operator, conjugate_gradients
from kernelopt.backends.newton.solver import Direction, Newton
from kernelopt.backends.run import Run
from kernelopt.backends.saddle import Inverse, cholesky_inverse
from kernelopt.base.arrays import Array, Index, Rows, is_sparse
from kernelopt.form import Candidate
from kernelopt.gram.features import FeatureGram

#: The most features whose Hessian is factored, and the passes' worth of work that it may take.
_WIDEST, _FACTOR_PASSES = 4096, 200
#: A Hessian is sampled with this many passes' worth of work, and at least this many rows a feature.
_SAMPLE_PASSES, _ROWS_PER_FEATURE = 0.4, 12
#: Entries of F from which a diagonal preconditioner is estimated.
_DIAGONAL_ENTRIES = 1 << 22
#: Up to this many curved terms, if they are fewer than the features, are solved for by the kernel.
_FEW_TERMS = 2000
#: Far from the optimum a linear solve ends when its error has fallen to this share.
_FORCING = 1e-2
_MANY_STEPS, _MOST_STEPS, _MOST_EFFORT = 15, 400, 30


class _Preconditioner(NamedTuple):
    times: Callable[[Array], Array]
    solve: Inverse


def _with_energy(function: Callable[[Array], Array]) -> Operator:
    def operator(vector: Array) -> tuple[Array, float]:
        image = function(vector)
        return image, float(vector @ image)

    return operator


def factors_hessian(gram: FeatureGram) -> bool:
    """Whether the features are few enough for that."""
    width, table = gram.space.width, gram.space.table
    affordable = width**3 <= max(_FACTOR_PASSES * table.size * table.cost, 4e9)
    return width <= _WIDEST and affordable and 48 * width**2 <= gram.spare_memory


class FeatureNewton(Newton):
    gram: FeatureGram

    def __init__(self, run: Run, rho: float, start: Candidate | None) -> None:
        super().__init__(run, rho, start)
        self.space, self.random = self.gram.space, np.random.default_rng(0)
        self.float32 = self.space.has_float32
        self.w = self._weights_of(self.alpha)
        self.error = self.stray_cost = 0.0
        self.effort = 1.0

    def _weights_of(self, alpha: Array) -> Array:
        coef = self.form.per_row(alpha)
        return self.gram.weight_vector(np.flatnonzero(coef), coef[coef != 0])

    def candidate(self) -> Candidate:
        candidate = super().candidate()
        if self.space.landmarks is None:
            return candidate
        return Candidate(self.space.on_landmarks(self.w), candidate.offsets, candidate.dual)

    def correct(self, candidate: Candidate, fitted: Array) -> None:
        """Its own f is that of w, in float64, and is better than that of the coefficients."""

    def tighten(self) -> bool:
        was_float32, self.float32 = self.float32, False
        return was_float32

    def _square(self) -> float:
        return float(self.w @ self.w)

    def _inexactness(self) -> tuple[float, float]:
        return self.error, self.stray_cost

    def _direction(
        self, wanted: Array, W: Array, curved: Array, damping: Array, totals: Array, floor: float
    ) -> Direction:
        space, rows, pull = self.space, self.form.rows, self.alpha + wanted
        descent = space.gather(pull, rows) - self.w
        some, W, border = rows[curved], W[curved], self.basis[:, curved]
        imbalance, change = totals - self.basis @ pull, wanted.copy()
        if len(some) <= min(_FEW_TERMS, space.width / 2):

            def enough(x: Array, residual: Array) -> float:
                return max(floor, 1e-3 * _FORCING * float((x**2 / W).sum()))

            right = -space.apply(descent, some), imbalance
            x, step = self.system.solve(some, W, border, damping, *right, enough)
            d, error, cost = descent + space.gather(x, some), 0.0, 0.0
            shift = space.apply(d, rows)
        else:
            stacked = np.concatenate([descent, -imbalance])
            z, error, cost = self._solve(some, W, border, damping, stacked, floor)
            d, step = z[: space.width], z[space.width :]
            shift = space.apply(d, rows)
            x = -W * (shift[curved] + step @ border)
        change[curved] += x

        def slope(t: float, new_pull: Array) -> float:
            return float((t * d - descent) @ d - (new_pull - pull) @ shift)

        def accept(t: float) -> None:
            self.w = self.w + t * d
            self.error = ((1 - t) * math.sqrt(self.error) + t * math.sqrt(error)) ** 2
            self.stray_cost = ((1 - t) * math.sqrt(self.stray_cost) + t * math.sqrt(cost)) ** 2

        return Direction(change, shift, step, slope, accept)

    def _solve(
        self, rows: Index, W: Array, border: Array, damping: Array, right: Array, floor: float
    ) -> tuple[Array, float, float]:
        """The step in w and the offsets by conjugate gradients, and what that leaves.

        That is the error in the objective, and the residual's share of the gap.
        """
        space, width = self.space, self.space.width
        own = np.concatenate([np.ones(width), damping])
        preconditioner, exact = self._preconditioner(rows, W, border, own)

        def hessian(z: Array) -> Array:
            pulls = W * (space.apply(z[:width], rows, self.float32) + z[width:] @ border)
            return own * z + np.concatenate(
                [space.gather(pulls, rows, self.float32), border @ pulls]
            )

        times = preconditioner.times if exact else hessian

        def cost(residual: Array, product: Callable[[Array], Array]) -> float:
            stray = np.concatenate([residual[:width], np.zeros(len(damping))])
            return float(stray @ (stray if space.landmarks is not None else product(stray))) / 2

        # A diagonal can understate that cost a hundredfold, so it is checked before it is trusted.
        surely = preconditioner.times if factors_hessian(self.gram) else hessian
        understated, left = 1.0, 0.0
        iterates = conjugate_gradients(
            _with_energy(times), _with_energy(preconditioner.solve), right
        )
        z, _, energy = next(iterates)
        first = error = energy / 2
        for count, (step, residual, energy) in enumerate(iterates, 1):
            self.run.check_time()
            if count == _MANY_STEPS + 1:  # the next sample is to be larger
                self.effort = min(1.5 * self.effort, _MOST_EFFORT)
            z, error = step, max(energy / 2, 0.0)
            left = understated * cost(residual, preconditioner.times)
            if max(error, left) <= floor and left > 0:
                found = cost(residual, surely)
                understated, left = understated * found / left, found
            if floor < error <= _FORCING * first or max(error, left) <= floor:
                break
            if not error > 1e-30 * first or count == _MOST_STEPS:
                break
        return z + np.zeros(len(right)), error, left

    def _preconditioner(
        self, rows: Index, W: Array, border: Array, own: Array
    ) -> tuple[_Preconditioner, bool]:
        """The Hessian on a sample of the rows, or its diagonal; and whether it is exact."""
        space, table, factored = self.space, self.space.table, factors_hessian(self.gram)
        if factored:
            passes = 2 * _SAMPLE_PASSES * len(rows) * table.cost / table.width**2
            count = self.effort * max(passes, _ROWS_PER_FEATURE * table.width, 1e8 / table.width**2)
        else:
            stored: Rows = self.gram.features
            count = _DIAGONAL_ENTRIES / (
                1 + stored.nnz / table.size if is_sparse(stored) else table.width
            )
        exact = len(rows) <= 2 * count
        if not exact:
            sizes = W * (self.gram.diagonal[rows] + np.mean(self.diagonal))
            chances = np.minimum(count * sizes / sizes.sum(), 1)
            drawn = self.random.random(len(rows)) < chances
            rows, W, border = rows[drawn], W[drawn] / chances[drawn], border[:, drawn]
        if not factored:
            diagonal = own + np.concatenate([space.squares(W, rows), border**2 @ W])
            return _Preconditioner(lambda z: diagonal * z, lambda z: z / diagonal), False
        matrix = space.moment(W, rows, border, self.run.check_time) + np.diag(own)
        return _Preconditioner(matrix.__matmul__, cholesky_inverse(matrix.copy())), exact
