"""The linear system of `response`, where a joint loss makes W more than a diagonal."""

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.form import Form
from kernelopt.gram import Gram

_RANK, _ACCURACY = 600, 1e-6
#: The factor is made as if the terms were this much more curved, as no exact pass follows it.
_FINER = 1e3


def coupled_changes(
    form: Form, gram: Gram, p: Array, C: Array, W: Array, moves: Array, sums: Array
) -> tuple[Array, Array]:
    """x and y with x + H (K x + B'y + move) = 0 and B x = sums, in a column for each move.

    H has the diagonal W, and the joint losses have the weights C in it.
    """
    from kernelopt.backends.newton.coupled import system
    from kernelopt.backends.newton.coupled.low_rank import LowRankSheets

    most = min(_RANK, max(gram.spare_memory, 0) // (32 * len(form.rows)))
    kernel, basis = LowRankSheets(gram, form.rows, most, float32=False), form.offsets.basis
    kernel.grow(most, _FINER * W)
    seen = p + form.shift
    joint = [(block.joint.at(seen[span]), span) for block, span in form.spans if block.is_joint]
    bend, damping = system.Hessian(C, joint, W).times, 1e-12 * (basis.power(2) @ C)
    approximate = system.Preconditioner(kernel, form, W, gram.diagonal[form.rows], damping)
    found = [
        system.solve(approximate, bend, damping, -bend(move), wanted, _ACCURACY)
        for move, wanted in zip(moves, sums.T, strict=True)
    ]
    return np.array([x for x, _ in found]).T, np.array([y for _, y in found]).T
