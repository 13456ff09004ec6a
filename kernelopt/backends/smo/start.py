"""A feasible first point for SMO, with few non-zeros."""

import numpy as np

from kernelopt.backends.repair import feasible_dual
from kernelopt.base.arrays import Array
from kernelopt.form import Candidate, Form


def feasible_start(form: Form, rho: float, start: Candidate | None) -> Array:
    """alpha = u / (2 rho) for a u in range whose sum over each group is right."""
    loss, offsets, C = form.loss, form.offsets, form.weights / (2 * rho)
    if start is not None and (v := feasible_dual(form, start.dual)) is not None:
        return C * v
    alpha = np.zeros(len(C))
    if ((loss.low > 0) | (loss.high < 0)).any() and (v := feasible_dual(form, alpha)) is not None:
        return C * v
    for group in np.flatnonzero(offsets.totals[: offsets.group_count]):
        total = offsets.totals[group] / (2 * rho)
        # The same order for every group, so that a row's two terms in nu-SVR cancel.
        terms = np.random.default_rng(0).permutation(np.flatnonzero(offsets.groups == group))
        room = np.abs(C * (loss.high if total > 0 else loss.low))[terms]
        alpha[terms] = np.sign(total) * np.clip(abs(total) - (np.cumsum(room) - room), 0, room)
    return alpha
