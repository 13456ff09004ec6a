"""Candidates from an interior-point answer, whose zeros and bounds are only approximate."""

from collections.abc import Iterator

import numpy as np

from kernelopt.backends.finish import finish, free_terms, scaled_pieces, take
from kernelopt.backends.run import Run
from kernelopt.backends.terms import term_gram
from kernelopt.form import Candidate
from kernelopt.penalties.bound import CoefficientCost
from kernelopt.runtime.clock import pause

#: The share of the largest multiplier below which one is tried as zero.
_NEGLIGIBLE = 1e-8
_FINISH_ROUNDS, _MOST_FREE = 4, 2000


def variants(run: Run, raw: Candidate) -> Iterator[Candidate]:
    """The sparsest and most exact forms first, and the solver's own answer last."""
    form = run.form
    if form.is_general:
        yield raw
        return
    if isinstance(form.cost, CoefficientCost):
        # A coefficient is zero if it is smaller, for its scale, than its column's slack.
        slack = form.cost.l1 - np.abs(run.gram.times(form.per_row(raw.dual)))
        unused = np.abs(raw.coef) * form.cost.l1 < slack * np.abs(raw.coef).max()
        yield Candidate(np.where(unused, 0, raw.coef), raw.offsets, raw.dual)
    else:
        fitted = run.judge.times(raw.coef)
        square, overlap = float(raw.coef @ fitted), float(raw.dual @ form.map.apply(fitted))
        rho = form.cost.ridge or (overlap / square / 2 if square > 0 else 0.0)
        if rho > 0:
            if form.loss.pieces is not None:
                yield finished(run, raw, form.predictions(fitted, raw.offsets), rho)
            for share in (_NEGLIGIBLE, 0):
                u = np.where(np.abs(raw.dual) > share * np.abs(raw.dual).max(), raw.dual, 0)
                yield Candidate(form.per_row(u) / (2 * rho), raw.offsets, u)
    yield raw


def finished(run: Run, raw: Candidate, p: np.ndarray, rho: float) -> Candidate:
    """Reads off which terms are free, from both p and u, and solves for those exactly."""
    form, offsets, pieces = run.form, run.form.offsets, scaled_pieces(run.form, rho)
    alpha, gram = raw.dual / (2 * rho), term_gram(form, run.gram)
    softness = form.loss.unit / (np.abs(alpha).max() or 1.0)
    alpha = pieces.respond(p - softness * alpha, softness)[0]
    for _ in range(_FINISH_ROUNDS):
        pause()
        free = free_terms(pieces, alpha)
        if not 0 < len(free) <= _MOST_FREE:
            break
        fitted = form.map.apply(run.judge.times(form.per_row(alpha)))[free]
        residual = offsets.residual(2 * rho * alpha) / (2 * rho)
        kernel, basis = gram.square(form.rows[free]), offsets.basis[:, free]
        alpha[free] = finish(kernel, take(pieces, free), alpha[free], fitted, basis, residual)
        if len(free_terms(pieces, alpha)) == len(free):
            break
    return Candidate(form.per_row(alpha), raw.offsets, 2 * rho * alpha)
