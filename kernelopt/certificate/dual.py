"""The dual objective at an exactly feasible point: a lower bound on the optimum.

For any model and any v in the domain of phi, Fenchel's inequality gives
l_t(p_t) >= -v_t p_t - phi_t(v_t). Sum that with u = w v and p = A K a + B c. If B'u = g, then

    P(a, c) >= -sum_t w_t phi_t(v_t) + h(a) - (A'u)' K a >= -sum_t w_t phi_t(v_t) - h*.

The last step is Fenchel's again. For a norm penalty it takes Cauchy and Schwarz, and so a PSD
kernel, and h* is of z = |A'u|_K. For a penalty on the coefficients h* is of K'A'u. The kernel only
ever sees A'u: no bound rests on the diagonal of A K A', in which large entries may cancel.
With several functions, Cauchy and Schwarz serve for each with its own kernel, and h* is of the
vector z; see `penalties.separate`. For bounds on risks, see `form.caps`.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.certificate.feasibility import exactly_feasible
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.certificate.products import Products
from kernelopt.certificate.tangents import feasible_tangent
from kernelopt.form import Form
from kernelopt.numerics.ball import Ball, U
from kernelopt.penalties.bound import CoefficientCost
from kernelopt.penalties.separate import terms_of


@dataclass(frozen=True, eq=False)
class DualPoint:
    """A feasible dual point, rounded, and its objective as a height; see `primal`.

    Attributes:
        v: u / w, for each term.
        conjugate: The penalty's conjugate at u.
        square: u'Ku, for a norm penalty; a vector, if there are several functions.
        height: Its lower end is at most the optimum.
        doubt: What the objective may have lost to rounding, beyond the error of `height`.
        moved: The distance to the point that was given.
        multipliers: Those of the caps. Their terms' v and phi have been multiplied by them.
    """

    v: Array
    phi: Array
    conjugate: float
    square: Ball
    height: Ball
    doubt: float
    moved: float
    multipliers: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def objective(self) -> float:
        return float(self.height.value)


def evaluate_capped(
    form: Form,
    products: Products,
    primal: PrimalPoint,
    near: Array,
    given: Array,
    mu: Array,
    at: Array | None,
) -> DualPoint:
    """`evaluate` for a form with caps, where `near` is for the weights of `form.priced(mu)`.

    Those are mu w to a relative U. So heights, which are not negative, add up under them to at most
    mu (1 + U) times their level.
    """
    mu = form.multipliers(mu)
    point, factors = (
        evaluate(form.priced(mu), products, primal, near, given, None, at),
        form.factors(mu),
    )
    height = point.height
    if np.isfinite(height.value):
        for multiplier, level in zip(mu, form.levels, strict=True):
            height -= level * Ball(multiplier, U * multiplier)
    return replace(
        point, v=factors * point.v, phi=factors * point.phi, height=height, multipliers=mu
    )


def evaluate(
    form: Form,
    products: Products,
    primal: PrimalPoint,
    near: Array,
    given: Array,
    shift: Ball | None,
    at: Array | None,
) -> DualPoint:
    """The bound from an exactly feasible v close to `near`, which stands for the `given` u.

    A joint loss has its v from the predictions `at`; see `tangents`.
    """
    near = np.clip(np.where(np.isfinite(near), near, 0), form.loss.low, form.loss.high)
    tangent, cost = feasible_tangent(form, near, at) if form.is_coupled else None, form.cost
    v = (tangent and tangent.v) if form.is_coupled else exactly_feasible(form, near)
    if v is None or form.runaway:
        return _no_bound(near)
    counted, square = form.counted(v), Ball(0.0)
    if not isinstance(cost, CoefficientCost):
        if v.value.any() or np.any(v.error):  # u = 0 needs no allowance, which a root magnifies
            square = products.square(counted, primal.product)
            square = square * form.inverse_total * form.inverse_total
        shares = cost.divide(square, primal.norms)
        least, greatest = (np.sqrt(np.maximum(end, 0)) for end in (shares.lower, shares.upper))
    else:
        product = products.multiply_transposed(counted)
        pulls = abs(product.values.ball(product.error)[form.used_rows] * form.inverse_total)
        least, greatest = float(pulls.lower.max()), float(pulls.upper.max())
    scale, doubt = 1.0, 0.0
    if np.any(beyond := greatest * (1 + 2 * U) > cost.limit):
        # h* is infinite beyond the penalty's steepest slope. A mixture with the neutral point is
        # exactly feasible as both are, and the kernel sees only this share of u.
        if form.neutral is None:
            return _no_bound(near)
        scale = float(np.min(np.where(beyond, cost.limit / greatest, 1.0))) * (1 - 4 * U)
        doubt = float(np.max(np.where(beyond, 1 - np.maximum(least, cost.limit) / greatest, 0.0)))
        v = (v - form.neutral) * scale + form.neutral if form.neutral.any() else v * scale
        v = Ball(np.clip(v.value, form.loss.low, form.loss.high), v.error)
    if not isinstance(cost, CoefficientCost):
        if scale < 1:
            square, shares = square * scale * scale, shares * scale * scale
        conjugate = cost.enclose_conjugate(shares, primal.norms)
    else:
        conjugate = cost.enclose_conjugate(pulls * scale if scale < 1 else pulls)
    if tangent:
        phi = tangent.enclose_phi(form, v, scale, primal.predictions)
    else:
        phi = form.loss.enclose_phi(v, primal.predictions)
    if shift is not None:  # the conjugate of l(p - shift)
        phi = phi - v * shift
    height = -(form.mean(phi) + conjugate)
    if not np.isfinite(height.value):
        return _no_bound(near)
    doubt *= max(abs(primal.objective), abs(float(height.value)))
    radii = np.array([term.cost.radius for term in terms_of(cost)])
    if (radii < math.inf).any():  # in a ball that is not active z is near 0, and its root is loose
        doubt += float(np.sum(np.where(radii < math.inf, radii * (greatest - least), 0.0)))
    moved = float(np.abs(given - form.weights * v.value).sum())
    return DualPoint(v.value, phi.value, float(conjugate.value), square, height, doubt, moved)


def _no_bound(v: Array) -> DualPoint:
    return DualPoint(
        v, np.full(len(v), np.inf), 0.0, Ball(math.inf), Ball(-math.inf), 0.0, math.inf
    )
