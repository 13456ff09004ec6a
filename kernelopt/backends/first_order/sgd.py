"""Stochastic sub-gradient descent on small batches, with averaging.

In the scaling of `backends.finish`, step t has length 1 / (t + delay). Then w is the sum of all
the sampled pulls divided by t + delay, so its coefficients come at no extra cost. The model is
the mean of the iterates since the last check, and the dual point the mean of the pulls.
"""

import math

import numpy as np

from kernelopt.backends.offsets import best_offsets
from kernelopt.backends.run import Run
from kernelopt.form import Candidate

#: The most terms in a batch, and the fewest batches in a pass.
_BATCH, _BATCHES = 512, 16
#: It gives up after this many passes, or this many steps if that is more.
_PASSES, _STEPS = 300, 20_000
#: Each check comes after this many times the passes of the one before.
_GROWTH = 1.4
#: The first steps could move a prediction by at most this many of the loss's units.
_BOLDNESS = 8.0


def solve_by_sgd(run: Run) -> str:
    form, space, rho = run.form, run.gram.space, run.form.cost.ridge
    assert space is not None
    assert rho is not None
    loss, basis, size = form.loss, form.offsets.basis, len(form.rows)
    C, totals = form.weights / (2 * rho), form.offsets.totals / (2 * rho)
    batches = min(size, max(_BATCHES, -(-size // _BATCH)))
    typical = float(form.weights @ run.gram.diagonal[form.rows]) or 1.0
    steepest = np.maximum(np.abs(loss.low), np.abs(loss.high))
    clock = max(1.0, typical * float(C @ steepest) / (_BOLDNESS * loss.unit))
    start, everything = run.current_start() or form.zero(), np.arange(form.size)
    w = space.gather(start.coef, everything)
    theta = form.offsets.in_basis(best_offsets(form, space.apply(w, everything), start.offsets))
    # clock * w, in coefficients.
    total, random, done = clock * start.coef, np.random.default_rng(0), 0
    while done < max(_PASSES, _STEPS / batches):
        passes = max(1, math.ceil((_GROWTH - 1) * done))
        pulls, lasting, thetas, clocks = np.zeros(size), np.zeros(size), 0 * theta, 0.0
        for turn in range(passes * batches):
            if turn % batches == 0:
                order = np.array_split(random.permutation(size), batches)
            terms = order[turn % batches]
            rows, columns = form.rows[terms], basis[:, terms]
            v = loss.dual(space.apply(w, rows) + theta @ columns, terms)
            pull = batches * C[terms] * np.clip(v, loss.low[terms], loss.high[terms])
            clock += 1
            w = w + (space.gather(pull, rows) - w) / clock
            theta = theta + typical / _BOLDNESS * (columns @ pull - totals) / clock
            pulls[terms] += pull
            lasting[terms] += (passes * batches - turn) * pull  # it is in every later iterate
            thetas, clocks = thetas + clock * theta, clocks + clock
            run.check_time()
        steps, done = passes * batches, done + passes
        coef = (steps * total + form.per_row(lasting)) / clocks
        total = total + form.per_row(pulls)
        run.offer(Candidate(coef, thetas / clocks @ form.offsets.change, 2 * rho * pulls / steps))
        if run.certified:
            break
    return f"it made {done:,} passes, and stochastic steps close a gap slowly"
