"""Random small problems in the language, each also written in cvxpy from its description.

    python tests/language/problems.py --seed 0 --count 200 [--backends auto smo] [--only NUMBER]
    python tests/language/problems.py --grouped    # with sums of norms, and bounds on risks

An expression is described as a function of a *reading*, which says what the unknowns are:
kernelopt's, cvxpy's, or numbers. Constraints are built around a *witness*, a model that meets them.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from language.spaces import VALUE, draw_space

from kernelopt import Function, Minimize, Variable, losses, penalties


def _hinge(p, y):
    return cp.pos(1 - cp.multiply(y, p))


def _linex(p, y):
    return cp.exp(y - p) - (y - p) - 1


def _dead_zone(p, y):
    return 0.8 * cp.pos(y - p - 0.1) + 0.2 * cp.pos(p - y - 0.1)


def _dwd(p, y):
    beyond = cp.Variable(p.shape)
    return cp.pos(beyond - cp.multiply(y, p)) + cp.inv_pos(beyond) / 4


class Loss(NamedTuple):
    loss: object
    formula: Callable
    targets: str = "real"
    smooth: bool = False


LOSSES = {
    "Hinge": Loss(losses.Hinge(), _hinge, "labels"),
    "SquaredHinge": Loss(losses.SquaredHinge(), lambda p, y: _hinge(p, y) ** 2, "labels", True),
    "SmoothedHinge": Loss(
        losses.SmoothedHinge(0.5), lambda p, y: cp.huber(_hinge(p, y), 0.5), "labels", True
    ),
    "Logistic": Loss(
        losses.Logistic(), lambda p, y: cp.logistic(-cp.multiply(y, p)), "labels", True
    ),
    "Exponential": Loss(
        losses.Exponential(), lambda p, y: cp.exp(-cp.multiply(y, p)), "labels", True
    ),
    "DWD": Loss(losses.DWD(1), _dwd, "labels", True),
    "Squared": Loss(losses.Squared(), lambda p, y: (y - p) ** 2, smooth=True),
    "Absolute": Loss(losses.Absolute(), lambda p, y: cp.abs(y - p)),
    "Epsilon": Loss(losses.EpsilonInsensitive(0.2), lambda p, y: cp.pos(cp.abs(y - p) - 0.2)),
    "Huber": Loss(losses.Huber(0.5), lambda p, y: cp.huber(y - p, 0.5) / 2, smooth=True),
    "Pinball": Loss(losses.Pinball(0.8), lambda p, y: cp.maximum(0.8 * (y - p), 0.2 * (p - y))),
    "Expectile": Loss(
        losses.Expectile(0.8),
        lambda p, y: 0.8 * cp.pos(y - p) ** 2 + 0.2 * cp.pos(p - y) ** 2,
        smooth=True,
    ),
    "Poisson": Loss(losses.Poisson(), lambda p, y: cp.exp(p) - cp.multiply(y, p), "counts", True),
    "LogCosh": Loss(
        losses.LogCosh(), lambda p, y: cp.logistic(2 * (y - p)) - (y - p) - np.log(2), smooth=True
    ),
    "Absolute+Squared": Loss(
        losses.Absolute() + 0.5 * losses.Squared(), lambda p, y: cp.abs(y - p) + 0.5 * (y - p) ** 2
    ),
    "cvxpy linex": Loss(losses.from_cvxpy(_linex), _linex, smooth=True),
    "cvxpy dead zone": Loss(losses.from_cvxpy(_dead_zone), _dead_zone),
    "numpy cube": Loss(
        losses.from_function(lambda p, y: np.abs(y - p) ** 3),
        lambda p, y: cp.abs(y - p) ** 3,
        smooth=True,
    ),
}
_COMMON = ["Hinge", "Squared", "Pinball", "Absolute", "Logistic"]
#: Each penalty of a kernelopt function, and of its norm in cvxpy.
PENALTIES = {
    "squared": (lambda f: f.norm() ** 2, cp.square),
    "norm": (lambda f: f.norm(), lambda r: r),
    "power 1.5": (lambda f: f.norm() ** 1.5, lambda r: r**1.5),
    "power 3": (penalties.Power(3), lambda r: r**3),
    "norm+squared": (penalties.Norm() + 0.5 * penalties.SquaredNorm(), lambda r: r + r**2 / 2),
}


class Reading(NamedTuple):
    """`at(function, rows, (column, order))`, the variables by name, and `times(numbers, e)`."""

    at: Callable
    variables: dict
    times: Callable = lambda numbers, e: numbers * e


class Risk(NamedTuple):
    """factor * the mean of loss(expression, y) under `weights`."""

    loss: str
    expression: Callable
    y: np.ndarray
    factor: float
    weights: np.ndarray | None = None

    def written(self, reading):
        return self.factor * LOSSES[self.loss].loss(self.expression(reading), self.y).mean(
            self.weights
        )

    def by_hand(self, reading):
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        used = np.flatnonzero(weights)
        each = LOSSES[self.loss].formula(self.expression(reading)[used], self.y[used])
        return self.factor * weights[used] / weights.sum() @ each


class Group(NamedTuple):
    """lam N ** power, or N <= radius, for the q-norm N of the functions' norms times `scales`."""

    scales: dict
    q: float
    power: float
    lam: float
    radius: float | None

    def written(self, functions):
        total = sum((d * functions[f].norm()) ** self.q for f, d in self.scales.items())
        return total ** (self.power / self.q)

    def by_hand(self, betas):
        norms = cp.hstack([d * cp.norm(betas[f]) for f, d in self.scales.items()])
        return cp.norm(norms, self.q) ** self.power


class Limit(NamedTuple):
    """`expression` `sense` `bound`. It has room if the witness is known to meet it strictly."""

    expression: Callable
    sense: str
    bound: object
    has_room: bool = False

    def condition(self, reading):
        e, t = self.expression(reading), self.bound
        return e >= t if self.sense == ">=" else e <= t if self.sense == "<=" else e == t

    def excess(self, reading):
        """What its multipliers multiply in the Lagrangian."""
        return (-1 if self.sense == ">=" else 1) * (self.expression(reading) - self.bound)


class Case:
    """The description of one problem.

    Attributes:
        status: What it is by construction.
        powers: The name and the weight of each function's penalty, if it has one.
        balls: The function and the radius of each bound on a norm, by its name.
        prices: Affine scalars in the objective.
        groups: The norms of several functions that have a penalty or a bound, by name.
        caps: Each bounded risk and its bound, by name.
    """

    def __init__(self, seed, number):
        self.random = random = np.random.default_rng([seed, number])
        self.size = int(random.integers(14, 33))
        self.X = random.normal(size=(self.size, 2))
        self.signal = np.sin(2 * self.X[:, 0]) + self.X[:, 1] + 0.4 * random.normal(size=self.size)
        self.spaces, self.intercepts, self.powers, self.balls = {}, {}, {}, {}
        self.risks, self.prices, self.limits, self.notes = [], [], {}, []
        self.betas, self.numbers, self.sizes, self.groups, self.caps = {}, {}, {}, {}, {}
        self.is_flat, self.indexes = random.random() < 0.35, random.random() < 0.3
        for name in "fgh"[: random.choice([1, 2, 3], p=[0.5, 0.3, 0.2])]:
            self._add_function(name)
        waiting = list(self.spaces)
        while waiting or random.random() < 0.2:
            together = waiting[: random.integers(1, 4)] or [self._pick(list(self.spaces))]
            waiting = waiting[len(together) :]
            self._add_risk(together)
        if random.random() < 0.3:
            self._add_price()
        for _ in range(random.choice(4, p=[0.15, 0.4, 0.3, 0.15])):
            self._add_limit()
        self.status = self._pick(["optimal", "infeasible", "unbounded"], [0.86, 0.08, 0.06])
        if self.status == "infeasible":
            self._add_conflict()
        elif self.status == "unbounded":
            self._add_runaway()

    def __str__(self):
        functions = [
            f"{f}: {space.name}{'' if self.intercepts[f] else ' no b'} "
            + " in ".join([*self.powers.get(f, ())[:1], *["ball"] * (f"{f} ball" in self.balls)])
            for f, space in self.spaces.items()
        ]
        return "; ".join([*functions, *self.notes])

    def _pick(self, options, p=None):
        return options[self.random.choice(len(options), p=p)]

    def _rows(self, count):
        return self.random.choice(self.size, count, replace=False)

    def _add_function(self, name, space=None):
        random = self.random
        if space is None and self.spaces and random.random() < 0.4:
            space = self.spaces["f"]
        space = self.spaces[name] = space or draw_space(random, self.X)
        beta = space.features[VALUE].T @ random.normal(size=self.size)
        self.betas[name] = beta * (not self.is_flat) * random.uniform(0.3, 2) / np.linalg.norm(beta)
        self.intercepts[name] = bool(random.random() < 0.75)
        self.numbers[name] = random.normal() * self.intercepts[name] * (not self.is_flat) / 2
        power = self._pick([*PENALTIES, None], [0.6, 0.1, 0.06, 0.05, 0.07, 0.12])
        if power:
            self.powers[name] = power, 10 ** random.uniform(-3, -0.7)
        if not power or random.random() < 0.1:
            radius = np.linalg.norm(self.betas[name]) + random.uniform(0.2, 1.5)
            self.balls[f"{name} ball"] = name, float(radius)

    def _variable(self, size=None, name=None):
        name = name or f"c{len(self.sizes)}"
        self.sizes[name], self.numbers[name] = size, self.random.normal(size=size) / 3
        return lambda r: r.variables[name]

    def _atom(self, f, rows, kinds):
        """What it is called, and an expression in one function with an entry for each row."""
        derivatives = [kind for kind in self.spaces[f].features if kind != VALUE]
        kind = self._pick([k for k in kinds if derivatives or k != "derivative"])
        if kind == "difference":
            others = (rows + self.random.integers(1, self.size, len(rows))) % self.size
            return f"{f}-{f}", lambda r: r.at(f, rows, VALUE) - r.at(f, others, VALUE)
        if kind == "derivative":
            which = self._pick(derivatives)
            return f + "'" * which[1], lambda r: r.at(f, rows, which)
        return f, lambda r: r.at(f, rows, VALUE)

    def _add_risk(self, functions):
        random = self.random
        rows = self._rows(random.integers(12, self.size + 1))
        kinds, count = ["value"] * 4 + ["difference", "derivative"], len(rows)
        # A Nystroem kernel is fitted on all the rows only if its function has values there.
        atoms = [
            self._atom(f, rows, kinds[: 5 if self.spaces[f].name == "Nystroem" else 6])
            for f in functions
        ]
        texts, parts = map(list, zip(*atoms, strict=True))
        if len(parts) > 1 and random.random() < 0.4:
            mask, last = 1.0 * (np.arange(count) % 2), parts[-1]
            texts[-1], parts[-1] = f"mask*{texts[-1]}", lambda r: r.times(mask, last(r))
        elif random.random() < 0.15:
            factors, first = random.uniform(0.3, 2, count), parts[0]
            texts[0], parts[0] = f"w*{texts[0]}", lambda r: r.times(factors, first(r))
        if random.random() < 0.2:
            Z, c = random.normal(size=(count, 2)), self._variable(2)
            texts, parts = [*texts, "Z@c"], [*parts, lambda r: Z @ c(r)]
        if random.random() < 0.25:
            shift = random.normal(size=count) / 2
            texts, parts = [*texts, "shift"], [*parts, lambda r: shift]
        name = self._pick(_COMMON if random.random() < 0.45 else list(LOSSES))
        y = self.signal[rows] + 0.3 * random.normal(size=count)
        if LOSSES[name].targets == "labels":
            y = np.where(y > np.median(y), 1.0, -1.0)
        elif LOSSES[name].targets == "counts":
            y = np.round(np.exp(y / 1.5))
        weights = None
        if random.random() < 0.3:
            weights = random.uniform(0.2, 3, count) * (np.arange(count) != 3)
        factor = self._pick([1.0, 1.0, random.uniform(0.2, 3), float(count)])
        self.risks.append(Risk(name, lambda r: _total(p(r) for p in parts), y, factor, weights))
        self.notes.append(f"{name}({'+'.join(texts)}{'' if weights is None else ', weights'})")

    def _add_price(self):
        random, f, rows = self.random, self._pick(list(self.spaces)), self._rows(12)
        kind, y = self._pick(["CVaR", "tube", "priced box", "covariance"]), self.signal[rows]
        if kind == "covariance" and self.powers.get(f, ("",))[0] == "norm":
            kind = "CVaR"  # a norm might not hold it back
        t = None if kind == "covariance" else self._variable()
        if kind == "CVaR":  # t + mean(max(0, |y - f| - t)) / alpha, a side at a time
            for sign in (1, -1):

                def margin(r, sign=sign):
                    return 1 + t(r) - sign * (y - r.at(f, rows, VALUE))

                self.risks.append(Risk("Hinge", margin, np.ones(12), 1 / 0.3))
            self.prices.append(t)
        elif kind == "tube":
            self.numbers[f"c{len(self.sizes) - 1}"] = 100.0
            self.prices.append(lambda r: 0.3 * t(r))
            self._limit(lambda r: r.at(f, rows, VALUE) + t(r), ">=", y, True)
            self._limit(lambda r: r.at(f, rows, VALUE) - t(r), "<=", y, True)
        elif kind == "priced box":
            price = random.normal()
            self.risks.append(Risk("Absolute", lambda r: r.at(f, rows, VALUE) - t(r), y, 0.5))
            self.prices.append(lambda r: price * t(r) + 2.0)
            self._limit(t, ">=", t(self.witness) - 1, True)
            self._limit(t, "<=", t(self.witness) + 1, True)
        else:
            signs = np.tile([1, -1], 6) / 64
            self.prices.append(lambda r: signs @ r.at(f, rows, VALUE))
        self.notes.append(kind)

    def _limit(self, *arguments):
        self.limits[f"limit {len(self.limits)}"] = Limit(*arguments)

    def _add_limit(self):
        random, (f, *others) = self.random, self.random.permutation(list(self.spaces)).tolist()
        sense = self._pick([">=", "<=", "==", "pinched"], [0.42, 0.33, 0.15, 0.1])
        rows = self._rows(random.integers(1, 11 if sense in (">=", "<=") else 3))
        text, atom = self._atom(f, rows, ["value", "value", "difference", *["derivative"] * 3])
        shape = self._pick(["plain", "less", "mean", "covariance"], [0.5, 0.25, 0.15, 0.1])
        e, factors = atom, random.normal(size=len(rows))
        if shape == "less" and others:
            text, e = f"{text}-{others[0]}", lambda r: atom(r) - r.at(others[0], rows, VALUE)
        elif shape == "mean":
            text, e = f"mean {text}", lambda r: atom(r).mean()
        elif shape == "covariance":
            matrix = scipy.sparse.csr_array(np.array([factors, np.arange(len(rows)) == 0]))
            text, e = f"A@{text}", lambda r: matrix @ atom(r)
        at = e(self.witness)
        if sense == "pinched":
            self._limit(e, ">=", at)
            self._limit(e, "<=", at)
        elif sense == "==" or (self.is_flat and random.random() < 0.7):
            self._limit(e, sense, at)
        else:
            slack = 10 ** random.uniform(-2, -0.3, np.shape(at))
            self._limit(e, sense, at - slack if sense == ">=" else at + slack, True)
        self.notes.append(f"{text} {sense} ({np.size(at)})")

    def _add_conflict(self):
        f, rows = self._pick(list(self.spaces)), self._rows(4)
        features, (i, j) = self.spaces[f].features[VALUE], rows[:2]
        kind = self._pick(["crossed", "mean", "ball", "kernel"])
        if kind == "kernel" and self.spaces[f].name not in ("Linear", "Polynomial"):
            kind = "mean"

        def values(r):
            return r.at(f, rows, VALUE)

        if kind == "crossed":
            self._limit(values, self._pick([">=", "=="]), 0.5)
            self._limit(lambda r: r.at(f, rows[1:3], VALUE), "<=", 0.4)
        elif kind == "mean":
            self._limit(values, ">=", 0.5)
            self._limit(lambda r: values(r).mean(), "<=", 0.4)
        elif kind == "ball":
            self.balls[f"{f} ball"] = f, 2.5
            reach = 2.5 * np.linalg.norm(features[i] - features[j])
            self._limit(lambda r: values(r)[0] - values(r)[1], ">=", 1.2 * reach + 0.1)
        else:  # too many values for a space of at most 10 dimensions
            self._limit(lambda r: r.at(f, np.arange(self.size), VALUE), "==", self.signal)
        self.limits["bystander"] = Limit(self._variable(name="aside"), ">=", 1.0)
        self.notes.append(f"infeasible by {kind}")

    def _add_runaway(self):
        kind, rows = self._pick(["free", "one side", "hinge", "function"]), self._rows(12)
        if kind == "function":  # along k(x, .) the price falls twice as fast as the norm rises
            self._add_function("runaway", self.spaces["f"])
            self.intercepts["runaway"], self.powers["runaway"] = False, ("norm", 0.5)
            self.balls.pop("runaway ball", None)
            length = np.linalg.norm(self.spaces["f"].features[VALUE][rows[0]])
            self.prices.append(lambda r: r.at("runaway", rows, VALUE)[0] / length)
        else:
            t = self._variable(name="runaway")
            self.prices.append(lambda r: -1.5 * t(r))
        if kind == "one side":
            self._limit(lambda r: t(r) - r.at("f", rows, VALUE), ">=", 0.0)
        elif kind == "hinge":
            self.risks.append(
                Risk("Hinge", lambda r: r.at("f", rows, VALUE) - t(r), np.ones(12), 1)
            )
        self.notes.append(f"unbounded by {kind}")

    def by_features(self, betas, numbers, *times):
        """The reading in which each function has the weights beta, and numbers are by name."""

        def at(f, rows, kind):
            return self.spaces[f].features[kind][rows] @ betas[f] + numbers[f] * (kind == VALUE)

        return Reading(at, numbers, *times)

    @property
    def witness(self):
        return self.by_features(self.betas, self.numbers)

    def by_calls(self, functions, variables):
        """The reading in which functions are called: kernelopt's unknown ones, or fitted ones."""

        def at(f, rows, kind):
            space, function = self.spaces[f], functions[f]
            if kind != VALUE:
                return function.derivative(space.inputs[rows], *kind)
            if self.indexes or space.name == "Nystroem":
                return function(space.inputs)[rows]
            return function(space.inputs[rows])

        return Reading(at, variables)

    @functools.cached_property
    def problem(self):
        functions = {
            f: Function(space.kernel, fit_intercept=self.intercepts[f], name=f)
            for f, space in self.spaces.items()
        }
        r = self.by_calls(functions, {c: Variable(n, name=c) for c, n in self.sizes.items()})
        terms = [risk.written(r) for risk in self.risks]
        terms += [lam * PENALTIES[name][0](functions[f]) for f, (name, lam) in self.powers.items()]
        constraints = {name: limit.condition(r) for name, limit in self.limits.items()}
        constraints |= {name: functions[f].norm() <= most for name, (f, most) in self.balls.items()}
        constraints |= {name: risk.written(r) <= most for name, (risk, most) in self.caps.items()}
        for name, group in self.groups.items():
            if group.radius:
                constraints[name] = group.written(functions) <= group.radius
            else:
                terms.append(group.lam * group.written(functions))
        return Minimize(_total([*terms, *(price(r) for price in self.prices)]), constraints)


class GroupedCase(Case):
    """The same with groups and caps, which the witness meets. No status is planted."""

    def __init__(self, seed, number):
        super().__init__(seed, number)
        names = list(self.spaces)
        for _ in range(self._pick([0, 1, 1, 1, 2]) * (len(names) > 1)):
            self._add_group(self.random.permutation(names)[: self._pick([2, 3])].tolist())
        for _ in range(self._pick([0, 1, 2] if self.groups else [1, 1, 2])):
            self._add_risk([self._pick(names)])
            risk = self.risks.pop()
            each = LOSSES[risk.loss].loss.value(risk.expression(self.witness), risk.y)
            height = risk.factor * np.average(each, weights=risk.weights)
            room = 10 ** self.random.uniform(-3, -0.5) * (abs(height) + 0.1)
            self.caps[f"cap {len(self.caps)}"] = risk, float(height + room)
            self.notes[-1] += " capped"

    def _add_conflict(self):
        self.status = "optimal"

    _add_runaway = _add_conflict

    def _add_group(self, names):
        scales = {f: self._pick([1.0, 1.0, self.random.uniform(0.3, 3)]) for f in names}
        q, power, radius = self._pick([1, 1, 4 / 3, 2]), self._pick([1, 2, 2, 3]), None
        if "covariance" in self.notes:  # a norm might not hold it back
            power = 2
        if self.random.random() < 0.3:
            norms = [d * np.linalg.norm(self.betas[f]) for f, d in scales.items()]
            power, radius = 1, float(np.linalg.norm(norms, q) + self.random.uniform(0.2, 1.5))
        lam = 10 ** self.random.uniform(-3, -0.7)
        self.groups[f"group {len(self.groups)}"] = Group(scales, q, power, lam, radius)
        self.notes.append(f"{q:.2g}-norm of {''.join(names)} {'ball' if radius else f'^{power}'}")
        if self.random.random() < 0.6:
            for f in names:
                self.powers.pop(f, None)
                self.balls.pop(f"{f} ball", None)


def _total(terms):
    return functools.reduce(lambda a, b: a + b, terms)


if __name__ == "__main__":
    from language.comparison import main

    main()
