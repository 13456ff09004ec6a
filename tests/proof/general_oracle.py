"""Both objectives of a problem in several functions, in mpmath. Nothing here comes from kernelopt.

    P = sum_t w_t l_t(p_t + shift_t) + g'c + sum_m h_m(|f_m|),    p = A K a + B c
    D = -sum_t (w_t phi_t(u_t / w_t) + u_t shift_t) - sum_m h_m*(|A_m'u|_K)

A constraint is a term with p + shift >= 0, or = 0. It has phi = 0, and an inequality has u >= 0.
A group adds a penalty on a norm of several norms. The terms of a cap are left out of P, and add up
to at most its bound; D has their weights times a multiplier, less that times the bound.
"""

from collections import Counter
from typing import NamedTuple

from proof import formulas
from proof.formulas import INF, ONE, ZERO, fdot, fsum, mp, plus

#: The oracle's own error, as a share of the sizes of what it adds up.
NOISE = mp.mpf(10) ** -80


def differentiated(k, length):
    """k on rows [x, column, order], by differences that are good to 90 digits."""

    def at(function, row):
        return formulas.derivative(function, row[:-2], int(row[-2]), int(row[-1]), length / 2**330)

    def kernel(left, right):
        with mp.workdps(mp.dps + 110 * int(left[-1] + right[-1])):
            return at(lambda x: at(lambda z: k(x, z), right), left)

    return kernel


def _xlogx(x):
    return x * mp.log(x) if x else ZERO


def _margin(most, phi):
    return lambda v, y: phi(y * v) if 0 <= y * v <= most else INF


def _residual(least, most, phi):
    return lambda v, y: phi(v) - v * y if least <= v <= most else INF


#: From a loss's parameter to phi(v, y), the supremum over p of -v p - l(p, y).
CONJUGATES = {
    "Hinge": lambda: _margin(1, lambda q: -q),
    "SquaredHinge": lambda: _margin(INF, lambda q: q * q / 4 - q),
    "SmoothedHinge": lambda gamma: _margin(1, lambda q: gamma * q * q / 2 - q),
    "Logistic": lambda: _margin(1, lambda q: _xlogx(q) + _xlogx(1 - q)),
    "Exponential": lambda: _margin(INF, lambda q: _xlogx(q) - q),
    "DWD": lambda k: _margin(1, lambda q: -(q ** (k / (k + 1)))),
    "Squared": lambda: _residual(-INF, INF, lambda v: v * v / 4),
    "Absolute": lambda: _residual(-1, 1, lambda v: 0),
    "EpsilonInsensitive": lambda e: _residual(-1, 1, lambda v: e * abs(v)),
    "SquaredEpsilonInsensitive": lambda e: _residual(-INF, INF, lambda v: e * abs(v) + v * v / 4),
    "Huber": lambda delta: _residual(-delta, delta, lambda v: v * v / 2),
    "Pinball": lambda tau: _residual(tau - 1, tau, lambda v: 0),
    "Expectile": lambda tau: _residual(
        -INF, INF, lambda v: v * v / 4 / (tau if v > 0 else 1 - tau)
    ),
    "LogCosh": lambda: _residual(-1, 1, lambda v: (_xlogx(1 + v) + _xlogx(1 - v)) / 2),
    "Poisson": lambda: lambda v, y: _xlogx(y - v) - (y - v) if v <= y else INF,
}


def penalty_conjugate(penalty, z):
    """The supremum over r of z r - h(r), where h has at most one power above 1."""
    linear = fsum(weight for weight, power in penalty.powers if power == 1)
    r = INF if z > linear else ZERO
    for weight, power in penalty.powers:
        if power != 1:
            r = (plus(z - linear) / (weight * power)) ** (ONE / (power - 1))
    r = min(r, penalty.radius)
    return INF if r == INF else z * r - penalty.value(r)


class Group(NamedTuple):
    """A penalty on (sum_m weights[m] r_m^q)^(1 / q), where `weights` is a dict."""

    weights: dict
    q: object
    penalty: object

    def norm(self, r):
        return fsum(w * r[m] ** self.q for m, w in self.weights.items()) ** (1 / self.q)

    def dual_norm(self, z):
        each = [z[m] / w ** (1 / self.q) for m, w in self.weights.items()]
        if self.q == 1:
            return max(each)
        return fsum(x ** (self.q / (self.q - 1)) for x in each) ** (1 - 1 / self.q)


class Term(NamedTuple):
    """Its rows of A and B are dicts. A constraint's entry has a `name`, and no loss.

    `size` is that of its coefficients as they were written, before any cancelled.
    """

    a: dict
    b: dict
    shift: object
    size: object
    weight: object = ZERO
    loss: object = None
    phi: object = None
    y: object = None
    name: str = ""
    is_equality: bool = False
    cap: str = ""


class Value(NamedTuple):
    """A model's objective without its constraints, and how it stands to those.

    Attributes:
        violations: For each term; 0 for a loss.
        beyond: The largest share by which a norm is beyond its bound.
        predictions: p + shift, for each term.
        excesses: By how much each cap's risk exceeds its bound, which may be negative.
    """

    relaxed: object
    violations: list
    beyond: object
    predictions: list
    norms: list
    excesses: dict

    @property
    def objective(self):
        broken = self.beyond or any(self.violations) or any(map(plus, self.excesses.values()))
        return INF if broken else self.relaxed


class Oracle(NamedTuple):
    """`functions` has the rows, the Gram matrix and the penalty of each.

    `prices` is a dict, and so is `caps`, of their bounds.
    """

    terms: list
    functions: list
    prices: dict
    groups: list
    caps: dict

    @property
    def penalties(self):
        """The groups, and each function's own penalty as one."""
        each = enumerate(h for *_, h in self.functions)
        own = [Group({m: ONE}, ONE, h) for m, h in each if h.powers or h.radius < INF]
        return [*own, *self.groups]

    @property
    def floor(self):
        """What the objective's height is measured from, or None if it has prices."""
        if any(self.prices.values()):
            return None
        floors = (t.weight * t.loss.floor(t.y) for t in self.terms if t.loss and not t.cap)
        return fsum(floors) + fsum(penalty.constant for *_, penalty in self.functions)

    def predictions(self, coef, numbers):
        """f at each row, and the addends of each p."""
        fitted = [fdot(row, coef[span]) for span, K, _ in self.functions for row in K]
        addends = [
            [*(x * fitted[i] for i, x in t.a.items()), *(x * numbers[j] for j, x in t.b.items())]
            for t in self.terms
        ]
        return fitted, addends

    def primal(self, coef, numbers):
        fitted, addends = self.predictions(coef, numbers)
        total = fsum(price * numbers[j] for j, price in self.prices.items())
        violations, predictions, norms, beyond = [], [], [], ZERO
        excesses = {name: -bound for name, bound in self.caps.items()}
        for term, parts in zip(self.terms, addends, strict=True):
            p, violation = fsum(parts) + term.shift, ZERO
            if term.cap:
                excesses[term.cap] += term.weight * term.loss.value(p, term.y)
            elif term.loss:
                total += term.weight * term.loss.value(p, term.y)
            elif abs(p) > NOISE * fsum(parts, absolute=True):
                violation = abs(p) if term.is_equality else plus(-p)
            violations.append(violation)
            predictions.append(p)
        for span, *_ in self.functions:
            norms.append(mp.sqrt(plus(fdot(coef[span], fitted[span]))))
        for group in self.penalties:
            total += group.penalty.value(group.norm(norms))
            beyond = max(beyond, group.norm(norms) / group.penalty.radius - 1 - NOISE)
        return Value(total, violations, beyond, predictions, norms, excesses)

    def conjugate(self, z, trials):
        """h*(z). Where penalties overlap it is at least z'r - h(r), at the `trials` and at 0."""
        groups = self.penalties
        if max(Counter(m for group in groups for m in group.weights).values()) == 1:
            return fsum(penalty_conjugate(g.penalty, g.dual_norm(z)) for g in groups)
        inside = (r for r in trials if all(g.norm(r) <= g.penalty.radius for g in groups))
        gains = (fdot(z, r) - fsum(g.penalty.value(g.norm(r)) for g in groups) for r in inside)
        return max([ZERO, *gains])

    def dual(self, u, multipliers, trials):
        """D(u), with B'u = g left aside; and the largest share of its terms by which that fails."""
        pulls = [ZERO] * self.functions[-1][0].stop
        total = -fsum(multipliers[name] * bound for name, bound in self.caps.items())
        balances = {j: [-price] for j, price in self.prices.items()}
        for term, each in zip(self.terms, u, strict=True):
            for i, x in term.a.items():
                pulls[i] += x * each
            for j, x in term.b.items():
                balances.setdefault(j, []).append(x * each)
            total -= each * term.shift
            if term.loss:  # the weights are quotients, so v is rounded back to what it was
                weight = term.weight * multipliers.get(term.cap, 1)
                with mp.workdps(mp.dps - 30):
                    v = each / weight
                total -= weight * term.phi(v, term.y)
            elif each < 0 and not term.is_equality:
                total = -INF
        squares = (fdot(pulls[s], [fdot(row, pulls[s]) for row in K]) for s, K, _ in self.functions)
        total -= self.conjugate([mp.sqrt(plus(square)) for square in squares], trials)
        shares = (abs(fsum(x)) / (fsum(x, absolute=True) + 1e-290) for x in balances.values())
        return total, max(shares, default=ZERO)
