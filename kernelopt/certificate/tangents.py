"""An exactly feasible dual point for a form with joint losses, whose conjugates are not known.

A convex L lies above its tangent at any point q. With u = -grad L(q), that is

    L(p) >= -u'p - phi,        phi = -L(q) - u'q,

which is all that `dual` needs of a conjugate. Any mixture of tangents lies below L too, with the
same mixture of their u and phi. No float q makes B'u = g hold exactly, but a mixture can.

Let r be the residual g - B'u at q, in the m seen offsets; see `form.coupling`. For each j take two
*probes* near q, which change it by d_j+ and d_j-. Suppose that some matrix R has

    |R d_j+ - e_j| <= a    and    |R d_j- + e_j| <= a,        with a < 1 in the 1-norm.

Give probe j the share |x_j|, on the side of the sign of x_j. The residual is then zero if
x = -R r - sum_j |x_j| E_j, where E_j is what those inequalities bound. That map is continuous, and
takes the ball of radius rho = |R r| / (1 - a) into itself, so it has a fixed point there. R is
regular, as R d_j+ are. If rho <= 1 the shares make a mixture, whose u and phi differ from those at
q by at most rho times the most that a probe changes them. All this holds for any numbers within
the enclosures, and so for the exact ones. Floating point only suggests the probes and R.
"""

from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index
from kernelopt.certificate.feasibility import exactly_feasible
from kernelopt.form import Form
from kernelopt.form.coupling import seen_columns, separable_part
from kernelopt.losses.coupled import BoundJoint
from kernelopt.numerics.ball import SAFE, TINY, Ball, U
from kernelopt.numerics.doubled import dot
from kernelopt.runtime.clock import pause

#: The most that a probe moves a prediction, in the order tried; then in the losses' own units.
_STEPS = (1e-4, 1e-7, 1e-1)
#: Probes of a sum over rows first move only some: for each offset, so many of the most curved, and
#: a third as many others. That serves if it leaves rho this small.
_CURVED, _AMPLE = (3, 24), 1e-3
#: The form's counts are multiples of the sample weights to within this.
_COUNTS = 3 * U


class Tangent(NamedTuple):
    """v for every term, and phi for those of the joint losses; it is 0 for the others."""

    v: Ball
    phi: Ball

    def enclose_phi(self, form: Form, v: Ball, scale: float, near: Array) -> Ball:
        """For every term, once its own v has been multiplied by a `scale` of at most 1.

        A scale below 1 mixes in u = 0, where a loss with a floor has phi = 0.
        """
        phi = self.phi * scale if scale < 1 else self.phi
        value, error = phi.value.copy(), phi.error.copy()
        for block, span in form.spans:
            if not block.is_joint:
                own = block.bound.enclose_phi(v[span], near[span])
                value[span], error[span] = own.value, own.error
        return Ball(value, error)


class _Moving(NamedTuple):
    """Terms of one joint loss that a probe moves, and the loss on them."""

    loss: BoundJoint
    terms: Index
    point: Array
    shift: Array

    def tangent(self, move: Array | float = 0.0) -> tuple[Ball, Ball]:
        """v and phi. The loss sees p + shift, which adds v shift to its conjugate."""
        q = self.point + move
        v = self.loss.enclose_dual(q)
        v = v + Ball(0.0, _COUNTS * (np.abs(v.value) + v.error))
        return v, -(self.loss.enclose(Ball(q)) + v * (Ball(q) - self.shift))


def feasible_tangent(form: Form, near: Array, at: Array | None) -> Tangent | None:
    """None if no exactly feasible point was found.

    Args:
        near: v, of which only the separable terms' is used.
        at: The predictions at which to take the joint losses' tangents; None for u = 0.
    """
    v, phi = np.zeros((2, 2, len(near)))
    if at is None:
        return None if form.neutral is None or near.any() else Tangent(Ball(*v), Ball(*phi))
    rest, own = separable_part(form)
    if rest is not None:
        if (found := exactly_feasible(rest, near[own])) is None:
            return None
        v[0, own], v[1, own] = found.value, found.error
    whole = []
    for block, span in form.spans:
        if block.is_joint:
            shift = form.shift[span]
            each = _Moving(block.joint, np.arange(span.start, span.stop), at[span] + shift, shift)
            for into, ball in zip((v, phi), each.tangent(), strict=True):
                into[0, span], into[1, span] = ball.value, ball.error
            whole.append(each)
    columns, prices = seen_columns(form)
    if not (np.isfinite(v).all() and np.isfinite(phi).all()):
        return None
    for each in whole:
        each.loss.require_tangent(each.point)
    if len(prices):
        total = Ball(np.float64(form.total), U * float(form.total))
        residual = total * prices - _product(columns, Ball(*v) * form.counts)
        if (moved := _first_mixture(form, whole, columns, residual)) is None:
            return None
        v[1, moved.terms] += moved.v
        phi[1, moved.terms] += moved.phi
    return Tangent(Ball(v[0], SAFE * v[1]), Ball(phi[0], SAFE * phi[1]))


def _product(matrix: Any, vector: Ball) -> Ball:
    """matrix @ vector, by compensated sums."""
    each = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
    sums = [dot(matrix.data[own], vector.value[matrix.indices[own]]) for own in each]
    value, error = np.array([(ball.value, ball.error) for ball in sums]).T
    return Ball(value, SAFE * (error + abs(matrix) @ vector.error))


def _few(whole: _Moving, columns: Any, curved: int) -> _Moving:
    loss, count = whole.loss, columns.shape[0]
    rows = len(loss.y)
    if not loss.by_rows or rows < 2 * curved * count:
        return whole
    own = columns[:, whole.terms[0] : whole.terms[-1] + 1]
    effects = own.data**2 * loss.at(whole.point).diagonal()[own.indices]
    effects *= loss.sample_weight[own.indices % rows]
    chosen = [np.arange(0, rows, 3 * rows // (curved * count))]
    for span in map(slice, own.indptr[:-1], own.indptr[1:]):
        chosen.append(own.indices[span][np.argsort(effects[span])[-curved:]] % rows)
    used = np.unique(np.concatenate(chosen))
    terms = np.add.outer(np.arange(0, loss.size, rows), used).ravel()
    return _Moving(loss.take(used), whole.terms[terms], whole.point[terms], whole.shift[terms])


class _Moved(NamedTuple):
    """How far a mixture's v and phi can be from those at q, on these terms."""

    terms: Index
    v: Array
    phi: Array
    radius: float


def _first_mixture(form: Form, whole: list[_Moving], columns: Any, residual: Ball) -> _Moved | None:
    for curved in _CURVED:
        few = [_few(each, columns, curved) for each in whole]
        if any(part is not each for part, each in zip(few, whole, strict=True)):
            moved = _mixture(form, few, columns, residual, _STEPS[0])
            if moved and moved.radius <= _AMPLE:
                return moved
    units = dict.fromkeys([1.0, *(each.loss.unit for each in whole)])
    found = (_mixture(form, whole, columns, residual, t * unit) for unit in units for t in _STEPS)
    return next(filter(None, found), None)


def _mixture(
    form: Form, parts: list[_Moving], columns: Any, residual: Ball, step: float
) -> _Moved | None:
    terms = np.concatenate([part.terms for part in parts])
    own, counts = columns[:, terms], form.counts[terms]
    ends = np.cumsum([0, *(len(part.terms) for part in parts)])
    spans = list(map(slice, ends[:-1], ends[1:]))
    hessian: Any = sum(
        part.loss.at(part.point).among(own[:, span], counts[span])
        for part, span in zip(parts, spans, strict=True)
    )
    if (directions := _conjugate_directions(hessian)) is None:
        return None
    middles, reach = [part.tangent() for part in parts], np.zeros((2, len(terms)))

    def probe(move: Array) -> tuple[Array, Array]:
        pause()
        changes = np.empty((2, 2, len(terms)))
        for part, span, middle in zip(parts, spans, middles, strict=True):
            for change, there, here in zip(changes, part.tangent(move[span]), middle, strict=True):
                change[0, span], change[1, span] = (found := there - here).value, found.error
        np.maximum(reach, np.abs(changes).sum(axis=1), out=reach)
        found = -_product(own, Ball(*changes[0]) * counts)
        return found.value, found.error

    def along(direction: Array) -> Array:
        move, each = direction @ own, zip(parts, spans, strict=True)
        move = np.hstack([part.loss.centred(move[span]) for part, span in each])
        return move * (step / np.abs(move).max())

    moves = map(along, directions)
    rising, falling = np.transpose([(probe(m), probe(-m)) for m in moves], (1, 2, 3, 0))
    radius = _radius(residual, Ball(*rising), Ball(*falling))
    v, phi = SAFE * radius * reach + TINY
    return _Moved(terms, v, phi, radius) if radius <= 1 else None


def _conjugate_directions(hessian: Array) -> Array | None:
    """Probes along these change the residual independently, however unlike the offsets' scales."""
    sizes = np.sqrt(np.diagonal(hessian))
    scaled = (hessian + hessian.T) / np.outer(sizes, sizes)
    return np.linalg.eigh(scaled)[1].T / sizes if np.isfinite(scaled).all() else None


def _radius(residual: Ball, rising: Ball, falling: Ball) -> float:
    """rho, where the columns of the two matrices are d_j+ and d_j-.

    A product with R has m terms, and so errs by (m + 1) U times their sizes.
    """
    middle = (rising.value - falling.value) / 2
    sizes = np.abs(middle).max(axis=1, keepdims=True)
    if not np.isfinite(middle / sizes).all():
        return np.inf
    try:
        inverse = np.linalg.inv(middle / sizes) / sizes.T
    except np.linalg.LinAlgError:
        return np.inf

    def norms(ball: Ball, less: Array | float) -> Array:
        slack = ball.error + (len(inverse) + 2) * U * np.abs(ball.value) + TINY
        return SAFE * (np.abs(inverse @ ball.value - less) + np.abs(inverse) @ slack).sum(axis=0)

    unit = np.eye(len(inverse))
    contraction = np.max([norms(rising, unit), norms(falling, -unit)])
    return SAFE * float(norms(residual, 0.0)) / (1 - contraction) if contraction < 0.9 else np.inf
