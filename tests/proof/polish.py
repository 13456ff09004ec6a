"""Solves a small problem in mpmath, to far more digits than float64 has.

Kinks are rounded off over a width of 1e-45, so Newton's method with a line search that knows
where they are is an active-set method. Every penalty on the norm is the squared norm at some
weight, which a root search finds. The result is only a point: `Oracle.judge` says what it is
worth, so a fault here can blunt the search but cannot raise a false alarm.
"""

from contextlib import suppress
from typing import NamedTuple

from proof.formulas import INF, ONE, STIFF, ZERO, Elastic, Radial, Ramp, fdot, fsum, mp, mpf, plus
from proof.oracle import Point

_STEPS = 120
_SMALL, _TINY, _NIL = mpf(10) ** -22, mpf(10) ** -100, mpf(10) ** -150


class Polished(NamedTuple):
    """A point, its dual, and whether they meet the optimality conditions to some 20 digits."""

    point: Point
    dual: list
    sharp: bool


class _Term(NamedTuple):
    """weight * l(vector . x), for a row of the data or none."""

    row: int | None
    vector: list
    weight: object
    ramps: list
    smooth: object = None
    y: object = None

    def derivatives(self, p):
        slope, bend = self.smooth(p, self.y) if self.smooth else (ZERO, ZERO)
        for sign, knot, curvature, cap in self.ramps:
            depth = p - knot if sign > 0 else knot - p
            if depth >= ZERO:
                steepness = curvature * depth
                if steepness <= cap:
                    bend += curvature
                else:
                    steepness = cap
                slope = slope + steepness if sign > 0 else slope - steepness
        return self.weight * slope, self.weight * bend

    def knots(self):
        ends = [r.knot + r.sign * r.cap / r.curvature for r in self.ramps if r.cap < INF]
        return {*ends, *(ramp.knot for ramp in self.ramps)}


class _GaveUpError(Exception):
    pass


def polish(oracle):
    """Minimises over x: the weights of the features, and then the offsets."""
    penalty, used = oracle.penalty, oracle.used
    if isinstance(penalty, Elastic):
        pivots, features = used, {i: [oracle.K[i][j] for j in used] for i in used}
    else:
        pivots, features = _factor(oracle.K, used)
    rank = len(pivots)
    newton, sharp = _Newton(*_terms(oracle, features, rank), rank), False
    with suppress(_GaveUpError):
        if isinstance(penalty, Elastic):
            newton.minimise(oracle.lam * (1 - penalty.ratio))
        elif penalty.powers == Radial().powers and penalty.radius == INF:
            newton.minimise(oracle.lam)
        else:
            _search_ridge(newton, oracle.lam, penalty)
        sharp = True
    dual = [ZERO] * len(oracle.K)
    for term in newton.terms:
        if term.row is not None:
            dual[term.row] -= term.derivatives(fdot(term.vector, newton.x))[0]
    return Polished(_feasible_point(oracle, newton, pivots, features), dual, sharp)


def _factor(K, rows):
    """The pivots of a Cholesky factorisation, and each row of the factor."""
    factor, left, pivots = {i: [] for i in rows}, {i: K[i][i] for i in rows if K[i][i] > 0}, []
    while left:
        pivot = max(left, key=left.get)
        if (square := left.pop(pivot)) > _TINY * K[pivot][pivot]:
            root, earlier = mp.sqrt(square), list(factor[pivot])
            for i in rows:
                entry = (K[i][pivot] - fdot(factor[i], earlier)) / root if i in left else ZERO
                factor[i].append(root if i == pivot else entry)
                if i in left:
                    left[i] -= entry * entry
            pivots.append(pivot)
    return pivots, factor


def _terms(oracle, features, rank):
    """The terms of the objective, and the price of each variable."""
    terms, model, loss = [], oracle.model, oracle.loss
    ones = [ONE] * oracle.has_intercept
    for i in oracle.used:
        y, w, before, after = oracle.y[i], oracle.w[i], features[i] + ones, oracle.covariates[i]
        if not model:
            terms.append(_Term(i, before + after, w, loss.ramps(y), loss.smooth, y))
        elif model == "NuInsensitive":
            terms += [_Term(i, [*before, -s, *after], w, [Ramp(s, y)]) for s in (ONE, -ONE)]
        elif model == "NuHinge":
            terms.append(_Term(i, [*before, -y, *after], w, [Ramp(-y, ZERO)]))
        else:
            knot = oracle.K[i][i] / 2 if model == "EnclosingBall" else ZERO
            terms.append(_Term(i, [*before, -ONE, *after], w if loss.nu else 2, [Ramp(-1, knot)]))
    prices = [ZERO] * len(terms[0].vector)
    if model:
        prices[rank + len(ones)] = loss.nu if model == "NuInsensitive" else -(loss.nu or ONE)
    if isinstance(oracle.penalty, Elastic) and oracle.penalty.ratio:
        kink = [Ramp(1, ZERO, STIFF**1.5), Ramp(-1, ZERO, STIFF**1.5)]
        for j in range(rank):
            unit = [ONE if k == j else ZERO for k in range(len(prices))]
            terms.append(_Term(None, unit, oracle.lam * oracle.penalty.ratio, kink))
    return terms, prices


def _feasible_point(oracle, newton, pivots, features):
    x, rank = list(newton.x), len(pivots)
    if not isinstance(oracle.penalty, Elastic):
        if (norm := newton.norm()) > oracle.penalty.radius:
            x[:rank] = [each * oracle.penalty.radius / norm for each in x[:rank]]
        for j in reversed(range(rank)):  # from the features' weights to coefficients
            later = fdot((features[pivots[k]][j], x[k]) for k in range(j + 1, rank))
            x[j] = (x[j] - later) / features[pivots[j]][j]
    if oracle.hard:
        margin = min(t.y * fdot(t.vector, newton.x) for t in newton.terms if t.row is not None)
        if margin > 0:
            x = [each / margin for each in x]
    coef = [x[pivots.index(i)] if i in pivots else ZERO for i in range(len(oracle.K))]
    offsets = x[rank + oracle.has_intercept :]
    if oracle.model == "NuInsensitive":
        offsets[0] = plus(offsets[0])
    return Point(coef, x[rank] if oracle.has_intercept else ZERO, offsets)


def _search_ridge(newton, lam, penalty):
    """Finds the ridge at which 2 ridge r is a slope of the penalty at the solution's norm r."""

    def excess(log_ridge):
        ridge = mp.exp(log_ridge)
        newton.minimise(ridge)
        if (r := newton.norm()) < _TINY:
            return ZERO
        slope = lam * penalty.slope(r)
        return mp.log(min(penalty.radius / r, 2 * ridge * r / slope if slope else INF))

    here = mp.log(lam)
    value = excess(here)
    for stride in (2, 4, 8, 16, 32, 64):
        there = here - mp.sign(value) * stride
        if (other := excess(there)) * value <= 0:
            break
        here, value = there, other
    else:
        return  # the ridge is as good as infinite (f = 0) or zero (the ball does not bind)
    for _ in range(_STEPS // 3):  # the Anderson-Bjorck method
        if abs(other) < _SMALL:
            return
        middle = there - other * (there - here) / (other - value)
        if (found := excess(middle)) * other < 0:
            here, value = there, other
        else:
            value *= 1 - found / other if found / other < 1 else 0.5
        there, other = middle, found
    raise _GaveUpError


class _Newton:
    """Minimises the terms + prices . x + ridge |x[:rank]|^2, in a fixed number of steps in all."""

    def __init__(self, terms, prices, rank):
        self.terms, self.prices, self.rank = terms, prices, rank
        self.x, self.steps = [ZERO] * len(prices), 0
        self.knots = [term.knots() for term in terms]
        self.columns = list(zip(*(term.vector for term in terms), strict=True))
        self.sizes = [max(map(abs, column)) or ONE for column in self.columns]

    def norm(self):
        return mp.sqrt(fsum(self.x[: self.rank], squared=True))

    def minimise(self, ridge):
        ridges = [2 * ridge if j < self.rank else ZERO for j in range(len(self.x))]
        while True:
            p = [fdot(term.vector, self.x) for term in self.terms]
            slopes, bends = zip(*map(_Term.derivatives, self.terms, p), strict=True)
            own = [price + c * x for price, c, x in zip(self.prices, ridges, self.x, strict=True)]
            gradient = [g + fdot(c, slopes) for g, c in zip(own, self.columns, strict=True)]
            if all(map(self._vanishes, gradient, self.columns, self.sizes, [slopes] * len(own))):
                return
            self.steps += 1
            if self.steps > _STEPS or max(map(abs, self.x)) > 1 / _TINY:
                raise _GaveUpError
            step = self._step(gradient, bends, ridges)
            bend = fsum(c * d * d for c, d in zip(ridges, step, strict=True))
            length = self._length(p, step, fdot(gradient, step), fdot(own, step), bend)
            self.x = [x + length * d for x, d in zip(self.x, step, strict=True)]

    @staticmethod
    def _vanishes(total, column, size, slopes):
        terms = fsum((a * b for a, b in zip(column, slopes, strict=True)), absolute=True)
        return abs(total) <= _SMALL * terms + _TINY * size

    def _step(self, gradient, bends, ridges):
        """By Cholesky's method. A flat direction gets a long step, for the line search to cut."""
        curved = [k for k, bend in enumerate(bends) if bend]
        columns = [[column[k] for k in curved] for column in self.columns]
        lower, forward = [], []
        for i, column in enumerate(columns):
            weighted, row = [bends[k] * a for k, a in zip(curved, column, strict=True)], []
            for j in range(i):
                row.append((fdot(weighted, columns[j]) - fdot(row, lower[j][:j])) / lower[j][j])
            diagonal = fdot(weighted, column) + ridges[i]
            least = _NIL * diagonal + _TINY * self.sizes[i] ** 2
            pivot = mp.sqrt(max(diagonal - fdot(row, row), least))
            forward.append((-gradient[i] - fdot(row, forward)) / pivot)
            lower.append([*row, pivot])
        for i in reversed(range(len(lower))):
            later = fdot((lower[k][i], forward[k]) for k in range(i + 1, len(lower)))
            forward[i] = (forward[i] - later) / lower[i][i]
        return forward

    def _length(self, p, step, first, linear, bend):
        """Where the slope along the step, which starts at `first`, is about zero."""
        moves = [fdot(term.vector, step) for term in self.terms]

        def slope(t):
            lines = zip(self.terms, p, moves, strict=True)
            total = fdot((term.derivatives(at + t * move)[0], move) for term, at, move in lines)
            return total + linear + t * bend

        if abs(at_one := slope(ONE)) <= -first / 10**6:
            return ONE
        ends = [(ZERO, first), (INF, INF)]  # below and above the root, each with its slope
        ends[at_one > 0] = ONE, at_one

        def probe(t):
            value = slope(t)
            ends[value > 0] = t, value
            return value

        lines = zip(self.knots, p, moves, strict=True)
        kinks = sorted((knot - at) / move for knots, at, move in lines if move for knot in knots)
        while kinks := [t for t in kinks if ends[0][0] < t < ends[1][0]]:
            probe(kinks[len(kinks) // 2])
        for attempt in range(60):
            (low, below), (high, above) = ends
            if high == INF:
                t = low * 2 ** (2 ** min(attempt, 5))
            elif attempt % 3 == 0:
                t = low + (high - low) * below / (below - above)
            elif low == 0:
                t = high / 2 ** (2 ** min(attempt, 6))
            else:
                t = mp.sqrt(low * high)
            if abs(probe(t)) <= -first / 100:
                return t
        return ends[0][0]
