"""`System` for a joint loss, whose Hessian is known by its products alone.

With W = H / (2 rho), multiplying S s + B't = right by W gives (I + W K) s + W B't = W right. That
needs no inverse of H, which for Cox's loss has none. GMRES solves it, in products with K.
"""

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.form import Form
from kernelopt.gram import Gram
from kernelopt.runtime.clock import pause

#: The residual to aim for and the most that is accepted, as shares of the right side.
_AIM, _ACCEPTED = 1e-9, 1e-4
#: Directions that are kept at once, and how often they are begun afresh.
_DIRECTIONS, _RESTARTS = 400, 5


class CoupledSystem:
    """For a form with one joint loss on one function's values. All its terms have curvature."""

    def __init__(self, form: Form, gram: Gram, predictions: Array, rho: float) -> None:
        self.form, self.gram, self.terms = form, gram, np.arange(len(predictions))
        self._local, self._C = form.blocks[0].joint.at(predictions), form.weights / (2 * rho)

    def _bend(self, direction: Array) -> Array:
        return self._C * self._local.bend(direction)

    def solve(self, right: Array, sums: Array) -> tuple[Array, Array]:
        """As `System.solve`, for one vector."""
        from scipy.sparse.linalg import LinearOperator, gmres

        form, size = self.form, len(right)
        basis, triangle = np.linalg.qr(form.offsets.columns.T)
        # In these units each offset's equation, and its unknown, count as much as a term's.
        units = 1 / np.array([np.linalg.norm(self._bend(each)) or 1.0 for each in basis.T])

        def times(unknowns: Array) -> Array:
            pause()
            s, t = unknowns[:size], units * unknowns[size:]
            moved = form.map.apply(self.gram.times(form.per_row(s))) + basis @ t
            return np.r_[s + self._bend(moved), s @ basis]

        wanted = np.r_[self._bend(right), np.linalg.solve(triangle.T, sums)]
        kept = min(_DIRECTIONS, max(self.gram.spare_memory // (16 * size), 20))
        operator = LinearOperator((len(wanted),) * 2, times, dtype=float)
        found = gmres(operator, wanted, rtol=_AIM, restart=kept, maxiter=_RESTARTS)[0]
        if np.linalg.norm(times(found) - wanted) > _ACCEPTED * np.linalg.norm(wanted):
            raise InputError(
                f"The gradient through {form.name} is too ill-conditioned to be found here. Start "
                "from a smaller C (a larger lam), or use tune."
            )
        return found[:size], np.linalg.solve(triangle, units * found[size:])
