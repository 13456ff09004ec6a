"""Every bound on a part's rounding, against its definition in mpmath, on extreme inputs."""

from dataclasses import dataclass

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from mpmath import exp, inf, log, mpf

from kernelopt import losses, penalties
from kernelopt.losses.binding import bind
from kernelopt.losses.bound import FormulaLoss
from kernelopt.numerics.ball import Ball, U
from kernelopt.penalties.bound import weigh

ROWS = 60


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(350), np.errstate(all="ignore"):
        yield


def pos(x):
    return max(x, 0)


def xlogx(x):
    return x * log(x) if x else mpf(0)


def huber(x, d):
    return x * x / 2 if x <= d else d * (x - mpf(d) / 2)


def dwd(m, k):
    return 1 - m if m <= k / (k + 1) else (k / (k + 1) / m) ** k / (k + 1)


def within(x, low, high, value):
    return value(x) if low <= x <= high else inf


TAU = mpf(0.1)
#: Each loss with l(p, y) and phi(v, y).
EXACT = {
    losses.Hinge(): (
        lambda p, y: pos(1 - y * p), lambda v, y: within(y * v, 0, 1, lambda q: -q)),
    losses.SquaredHinge(): (
        lambda p, y: pos(1 - y * p) ** 2,
        lambda v, y: within(y * v, 0, inf, lambda q: q * q / 4 - q)),
    losses.SmoothedHinge(0.3): (
        lambda p, y: huber(pos(1 - y * p), 0.3) / 0.3,
        lambda v, y: within(y * v, 0, 1, lambda q: 0.3 * q * q / 2 - q)),
    losses.Logistic(): (
        lambda p, y: mpmath.log1p(exp(-y * p)),
        lambda v, y: within(y * v, 0, 1, lambda q: xlogx(q) + xlogx(1 - q))),
    losses.Exponential(): (
        lambda p, y: exp(-y * p), lambda v, y: within(y * v, 0, inf, lambda q: xlogx(q) - q)),
    losses.DWD(20.3): (
        lambda p, y: dwd(y * p, mpf(20.3)),
        lambda v, y: within(y * v, 0, 1, lambda q: -(q ** (20.3 / (mpf(20.3) + 1))))),
    losses.Squared(): (lambda p, y: (y - p) ** 2, lambda v, y: v * v / 4 - v * y),
    losses.Absolute(): (
        lambda p, y: abs(y - p), lambda v, y: within(v, -1, 1, lambda v: -v * y)),
    losses.EpsilonInsensitive(0.1): (
        lambda p, y: pos(abs(y - p) - 0.1),
        lambda v, y: within(v, -1, 1, lambda v: 0.1 * abs(v) - v * y)),
    losses.SquaredEpsilonInsensitive(0.1): (
        lambda p, y: pos(abs(y - p) - 0.1) ** 2, lambda v, y: 0.1 * abs(v) + v * v / 4 - v * y),
    losses.Huber(0.7): (
        lambda p, y: huber(abs(y - p), 0.7),
        lambda v, y: within(v, -0.7, 0.7, lambda v: v * v / 2 - v * y)),
    losses.Pinball(0.1): (
        lambda p, y: max(TAU * (y - p), (TAU - 1) * (y - p)),
        lambda v, y: within(v, TAU - 1, TAU, lambda v: -v * y)),
    losses.Expectile(0.1): (
        lambda p, y: (TAU if y > p else 1 - TAU) * (y - p) ** 2,
        lambda v, y: v * v / 4 / (TAU if v > 0 else 1 - TAU) - v * y),
    losses.LogCosh(): (
        lambda p, y: log(mpmath.cosh(y - p)),
        lambda v, y: within(v, -1, 1, lambda v: (xlogx(1 + v) + xlogx(1 - v)) / 2 - v * y)),
    losses.Poisson(): (
        lambda p, y: exp(p) - y * p,
        lambda v, y: within(y - v, 0, inf, lambda m: xlogx(m) - m)),
}  # fmt: skip


def margin(f):
    return losses.from_cvxpy(lambda p, y: f(cp.multiply(y, p)), task="classification")


#: name: (a custom loss, the built-in one that it equals, and a constant added to that)
TWINS = {
    "cvxpy hinge": (margin(lambda m: cp.pos(1 - m)), losses.Hinge(), 0),
    "cvxpy logistic": (margin(lambda m: cp.logistic(-m) + 7.3), losses.Logistic(), 7.3),
    "cvxpy square": (losses.from_cvxpy(lambda p, y: (y - p) ** 2.0), losses.Squared(), 0),
    "cvxpy huber": (
        losses.from_cvxpy(lambda p, y: cp.huber(y - p, 0.7) / 2), losses.Huber(0.7), 0),
    "cvxpy tube": (
        losses.from_cvxpy(lambda p, y: cp.pos(cp.abs(y - p) - 0.1)),
        losses.EpsilonInsensitive(0.1), 0),
    "cvxpy poisson": (
        losses.from_cvxpy(lambda p, y: cp.exp(p) - cp.multiply(y, p)), losses.Poisson(), 0),
    "large constant": (
        losses.from_function(lambda p, y: (p - y) ** 2 + 1e15), losses.Squared(), 1e15),
    "expanded square": (
        losses.from_function(lambda p, y: p * p - 2 * p * y + y * y), losses.Squared(), 0),
    "naive logistic": (
        losses.from_function(lambda p, y: np.log(1 + np.exp(-y * p)), task="classification"),
        losses.Logistic(), 0),
    "naive log cosh": (
        losses.from_function(lambda p, y: np.log(np.cosh(p - y))), losses.LogCosh(), 0),
    "raised hinge": (
        losses.from_function(lambda p, y: np.maximum(2 - y * p, 1), task="classification"),
        losses.Hinge(), 1),
    "sum": (0.25 * losses.Pinball(0.1) + 0.75 * losses.Pinball(0.1), losses.Pinball(0.1), 0),
    "sum of counts": (0.5 * losses.Poisson() + 0.5 * losses.Poisson(), losses.Poisson(), 0),
}  # fmt: skip


def magnitudes(random, low, high):
    return random.choice([-1.0, 1.0], ROWS) * 10 ** random.uniform(low, high, ROWS)


def sample(loss, random, extreme=True):
    """Targets, and predictions near the loss's kinks and far from them."""
    y = magnitudes(random, -6, 13) if extreme else magnitudes(random, -1, 0.5)
    if loss.task == "classification":
        y = np.sign(y)
    centre = y
    if isinstance(loss, losses.Poisson):
        y = np.abs(y) * (np.arange(ROWS) % 5 > 0)
        centre = np.log(y + (y == 0))
    if not extreme:
        return y, centre + magnitudes(random, -0.3, 0.3)
    kink = random.choice([0, 0, 0.1, -0.1], ROWS)
    return y, centre + kink + magnitudes(random, -17, 2) * random.choice([1, 1, 1e6], ROWS)


def blurred(values, random):
    shares = random.choice([0, 0, U, 1e-9, 0.3], len(values))
    return Ball(values, shares * np.abs(values))


def points(ball, i):
    return [mpf(ball.value[i]) + share * mpf(ball.error[i]) for share in (-1, -0.3, 0, 1)]


def share_used(exact, ball, two_sided=True):
    """How much of a ball's radius it takes to reach the exact value. Above 1, the ball is wrong."""
    assert not np.isnan([ball.value, ball.error]).any()
    if ball.error == np.inf:
        return 0
    miss = abs(exact - mpf(ball.value)) if two_sided else exact - mpf(ball.value)
    if ball.error == 0:
        return 0 if miss <= 0 else inf
    return miss / mpf(ball.error)


def shares_used(bound, twin, weight, constant, y, p, random):
    """The greatest share of the bounds on the loss and on phi, for balls and for exact points."""
    value, phi = EXACT[twin]
    p = blurred(p, random)
    v = np.nan_to_num(bind(weight * twin, y).dual(p.value), posinf=1e6, neginf=-1e6)
    v = blurred(np.clip(v * random.choice([0, 1, 1, 1, 1e9], ROWS), bound.low, bound.high), random)
    heights, conjugates = bound.enclose(p), bound.enclose_phi(v, p.value)
    used, unknown = {}, 0
    for i, target in enumerate(map(mpf, y)):
        if isinstance(bound, FormulaLoss):
            floor = target - xlogx(target) if isinstance(twin, losses.Poisson) else 0
            base = weight * mpf(floor) + constant
        else:
            base = mpf(bound.floor[i]) + mpf(float(np.ravel(bound.constant)[0]))
        assert share_used(base, bound.base[i]) <= 1
        for x in points(p, i):
            height = weight * value(x, target) + constant - base
            used.setdefault(("loss", p.error[i] > 0), []).append(share_used(height, heights[i]))
        for x in points(v, i):
            if bound.low[i] <= x <= bound.high[i]:
                height = weight * phi(x / weight, target) - constant + base
                assert height < inf
                share = share_used(height, conjugates[i], two_sided=False)
                used.setdefault(("phi", v.error[i] > 0), []).append(share)
        unknown += conjugates.error[i] == np.inf
    assert unknown <= ROWS // 5
    return {key: max(shares) for key, shares in used.items()}


@pytest.fixture
def seeds(request):
    return range(20 if request.config.getoption("--full-grid") else 1)


@pytest.mark.parametrize("loss", EXACT, ids=str)
@pytest.mark.parametrize(("weight", "constant"), [(1.0, 0.0), (0.3, 5.5)])
def test_a_built_in_loss_is_enclosed(loss, weight, constant, seeds):
    for seed in seeds:
        random = np.random.default_rng(seed)
        y, p = sample(loss, random)
        bound = bind(weight * loss + constant, y)
        used = shares_used(bound, loss, weight, constant, y, p, random)
        assert max(used.values()) <= 1
        assert used["loss", True] > 0.5  # so a halved bound would fail
        # One that left out the rounding would fail too. The plain hinge is often exact.
        assert used["loss", False] > 0.005 or (loss, weight) == (losses.Hinge(), 1)


@pytest.mark.parametrize("name", TWINS)
def test_a_custom_loss_is_enclosed(name, seeds):
    loss, twin, constant = TWINS[name]
    for seed in seeds:
        random = np.random.default_rng(seed)
        y, p = sample(twin, random)
        if name.startswith("naive"):  # where it rounds to 0 all around, it shows no noise
            y = np.clip(y, -1e3, 1e3)
            p = np.where(twin.value(p, y) > 1e-9, p, 0.5)
        used = shares_used(bind(loss, y), twin, 1.0, constant, y, p, random)
        assert 0.005 < max(used.values()) <= 1


@pytest.mark.parametrize(
    ("loss", "twin", "units"),
    [
        *((loss, loss, 100 if isinstance(loss, losses.DWD) else 40) for loss in EXACT),
        *((*TWINS[name][:2], 3000) for name in TWINS if name != "large constant"),
    ],
    ids=str,
)
def test_the_bounds_are_tight_on_ordinary_data(loss, twin, units):
    y, p = sample(twin, np.random.default_rng(0), extreme=False)
    bound = bind(loss, y)
    v = np.clip(bind(twin, y).dual(p), bound.low, bound.high)
    size = np.mean(1 + np.abs(bound.value(p)) + np.abs(v * p))
    assert np.mean(bound.enclose(Ball(p)).error) < units * U * size
    assert np.mean(bound.enclose_phi(Ball(v), p).error) < units * U * size


@pytest.mark.parametrize("loss", EXACT, ids=str)
def test_zero_is_exact_and_overflow_is_infinite(loss):
    bound, zero = bind(3 * loss, np.array([1.0, 1.0])), np.zeros(2)
    assert not np.any([(found := bound.enclose_phi(Ball(zero), zero)).value, found.error])
    for p in (Ball(np.array([np.inf, np.nan])), Ball(zero, np.inf)):
        found = bound.enclose(p)
        assert not np.isnan([found.value, found.error]).any()
        assert found.error[1] == np.inf


def test_large_counts_keep_their_digits():
    y = np.array([1e11])
    found = bind(losses.Poisson(), y).enclose(Ball(np.log(y) + 3e-6))
    assert found.value == pytest.approx(0.45, rel=1e-4)
    assert found.error < 1e-7


def test_a_large_constant_in_a_function_is_honestly_inexact():
    y = np.linspace(-1, 1, 5)
    bound = bind(TWINS["large constant"][0], y)
    assert (bound.enclose(Ball(y + 0.1)).error > 0.125).all()
    assert "ulps" in bound.assumptions[0]


@dataclass(frozen=True)
class Expanded(penalties.RadialPenalty):
    def value(self, r):
        return (r + 3) ** 2 - 9


def shifted_square(z, slope, radius=inf):
    """The conjugate of r^2 + slope r, on r <= radius."""
    r = min(pos(z - slope) / 2, radius)
    return (z - slope) * r - r * r


#: Each penalty with g(r) and g*(z).
PENALTIES = {
    "square": (penalties.SquaredNorm(), lambda r: r * r, lambda z: z * z / 4),
    "norm": (0.3 * penalties.Norm(), lambda r: 0.3 * r, lambda z: 0 if z <= 0.3 else inf),
    "power": (
        penalties.Power(1.1) + 2.5, lambda r: r**1.1 + 2.5,
        lambda z: (mpf(1.1) - 1) * (z / 1.1) ** (1.1 / (mpf(1.1) - 1)) - 2.5),
    "mix": (
        penalties.Norm() + penalties.SquaredNorm(), lambda r: r + r * r,
        lambda z: shifted_square(z, 1)),
    "ball": (penalties.NormBall(0.7), lambda r: 0, lambda z: 0.7 * z),
    "square in a ball": (
        penalties.NormBall(0.7) + penalties.SquaredNorm(), lambda r: r * r,
        lambda z: shifted_square(z, 0, mpf(0.7))),
    "cvxpy": (
        penalties.from_cvxpy(lambda r: (r + 0.5) ** 2.0), lambda r: (r + 0.5) ** 2,
        lambda z: shifted_square(z, 1) - 0.25),
    "cvxpy with a steepest slope": (
        penalties.from_cvxpy(lambda r: cp.huber(r, 0.3)), lambda r: 2 * huber(r, 0.3),
        lambda z: z * z / 4 if z <= 0.6 else inf),
    "cvxpy with an edge": (
        penalties.from_cvxpy(lambda r: -cp.sqrt(0.7 - r)), lambda r: -mpmath.sqrt(0.7 - r),
        lambda z: 0.7 * z + 1 / (4 * z) if 4 * z * z * 0.7 > 1 else mpmath.sqrt(0.7)),
    "subclass": (Expanded(), lambda r: r * r + 6 * r, lambda z: shifted_square(z, 6)),
}  # fmt: skip


@pytest.mark.parametrize("name", PENALTIES)
def test_a_norm_penalty_is_enclosed_for_every_nearby_lam(name, seeds):
    penalty, value, conjugate = PENALTIES[name]
    for seed in seeds:
        random, used = np.random.default_rng(seed), []
        for given in 10 ** random.uniform(-12, 8, 3):
            cost = weigh(penalty, given)
            for r, z in 10 ** random.uniform([-8, -3], [4, 3], (5, 2)):
                r, z = min(r, 0.9 * cost.radius), min(given * z, cost.limit)
                blur = random.choice([0, 1e-9])
                found = cost.enclose(Ball(r * r, blur * r * r))
                dual = cost.enclose_conjugate(Ball(z * z, blur * z * z), r)
                assert max(found.error, dual.error) < np.inf
                for lam, side in ((given * (1 + 8 * s * mpf(U)), s) for s in (-1, 1)):
                    base = lam * mpf(cost.base.value) / given
                    if cost._closed:
                        base = lam * value(mpf(0))
                    assert share_used(base, cost.base) <= 1
                    slack = 0 if cost._closed else cost.base.error
                    height = lam * value(mpmath.sqrt(mpf(r * r) + side * mpf(blur * r * r))) - base
                    used.append(share_used(height, Ball(found.value, found.error + slack)))
                    slope = min(mpmath.sqrt(mpf(z * z) + mpf(blur * z * z)), cost.limit)
                    height = lam * conjugate(slope / lam) + base
                    used.append(share_used(height, Ball(dual.value, dual.error + slack), False))
        assert max(used) <= 1
        assert max(used) > 0.5 or name in ("ball", "subclass") or "cvxpy" in name


@pytest.mark.parametrize("ratio", [0.0, 0.3, 1.0])
def test_a_coefficient_penalty_is_enclosed_for_every_nearby_lam(ratio):
    random = np.random.default_rng(0)
    cost, coef = weigh(penalties.ElasticNet(ratio), 0.7), magnitudes(random, -8, 8)
    pulls = blurred(0.7 * (ratio or 1) * (1 + magnitudes(random, -16, -12)), random)
    for lam in (0.7 * (1 + 8 * side * mpf(U)) for side in (-1, 1)):
        l1, l2 = lam * ratio, lam * (1 - mpf(ratio))
        value = sum(l1 * abs(a) + l2 * mpf(a) ** 2 for a in coef)
        assert 0.2 < share_used(value, cost.enclose(coef)) <= 1
        if l2:
            excess = [pos(points(pulls, i)[-1] - l1) for i in range(ROWS)]
            conjugate = sum(each**2 for each in excess) / (4 * l2)
            assert 0.5 < share_used(conjugate, cost.enclose_conjugate(pulls), False) <= 1
        else:
            assert cost.limit <= l1
