"""Seeded extreme problems in the language, each drawn for kernelopt and for the oracle."""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from proof import formulas, problems
from proof.formulas import INF, ONE, Radial, exact, fdot, fsum, mpf
from proof.general_oracle import CONJUGATES, Group, Oracle, Term, differentiated

from kernelopt import Function, Minimize, Variable, kernels
from kernelopt.base.errors import InputError
from kernelopt.modelling.layout import ROUNDED

_SMOOTH = [
    "Gaussian",
    "Gaussian",
    "Linear",
    "Polynomial",
    "Matern",
    "RationalQuadratic",
    "Periodic",
]
#: Custom losses, and the built-in ones that they equal.
_CUSTOM = {"function hinge": "Hinge", "cvxpy logistic": "Logistic", "cvxpy square": "Squared"}
#: The most that rounding a coefficient may change it by, beside the others in its term.
_ROUNDING = 1e-11
PARTS = {
    "2 functions", "3 functions", "derivative", "second derivative", "difference", "mean", "shift",
    "variable", "price", "weights", "inequality", "equality", "pinched", "ball", "norm", "power",
    "custom loss", "Nystroem", "input scale", "input offset", "target offset", "large factors",
}  # fmt: skip


class Atom(NamedTuple):
    """factors * (a function or its derivative at some rows, or a scalar variable)."""

    name: str
    factors: np.ndarray
    rows: np.ndarray | None = None
    column: int = 0
    order: int = 0


class Sum(NamedTuple):
    """Atoms, or their mean, and a constant."""

    atoms: list
    shift: np.ndarray
    is_mean: bool = False


class Case(problems.Case):
    """The problem of a seed. Its inputs, kernels, losses and targets are drawn as a `Problem`'s."""

    def __init__(self, seed):
        self.seed, self.tags, self._random = seed, set(), np.random.default_rng([seed, 2])
        self._tame, self.repeats = self._chance(0.3), 1
        self._size, self._width = self._random.integers(4, 10), self._random.integers(1, 4)
        self.tol = self._pick([1e-2, 1e-4, 1e-6, 1e-6, 1e-6, 1e-9, 1e-12])
        self._plain = self._random.normal(size=(self._size, self._width))
        self._target_scale = self._extreme(0.3, -12, 12)
        self._X = self._draw_inputs()
        self._functions, self._formulas, self._penalties = {}, {}, {}
        self._prices, self._risks, self._limits = {}, [], {}
        self._groups, self._caps = [], {}
        for name in "fgh"[: self._pick([1, 1, 2, 2, 3])]:
            self._draw_function(name)
        self.tags.add(f"{len(self._functions)} functions")
        waiting = list(self._functions)
        while waiting:
            count = self._random.integers(1, 4)
            self._draw_risk(waiting[:count])
            waiting = waiting[count:]
        for _ in range(self._pick([1, 1, 2, 3] if len(self._functions) == 1 else [0, 1, 2])):
            self._draw_limit()

    def __repr__(self):
        parts = [*map(repr, self._functions.values()), *(repr(risk[0]) for risk in self._risks)]
        return f"{', '.join(parts)}, tol={self.tol}; {', '.join(sorted(self.tags))}"

    def _draw_function(self, name):
        kernel, k = self._draw_leaf(_SMOOTH) if self._chance(0.7) else self._draw_leaf()
        if self._chance(0.25):
            kernel, k = self._combine(kernel, k)
        if self._chance(0.08, "Nystroem"):
            kernel = kernels.Nystroem(kernel, int(self._random.integers(2, 7)), seed=self.seed)
        self._functions[name] = Function(kernel, fit_intercept=self._chance(0.7), name=name)
        kind = self._name(["square"] * 4 + ["norm", "power", "ball", "norm and square"])
        powers = {"square": [2], "norm": [1], "power": [self._pick([1.5, 3])], "ball": []}
        weight = self._power(-4, 0) * self._extreme(0.4, -9, 6)
        radius = self._power(-2, 2) * self._target_scale
        radius = mpf(radius) if kind == "ball" or self._chance(0.1, "ball") else INF
        terms = tuple((mpf(weight), mpf(power)) for power in powers.get(kind, [1, 2]))
        self._formulas[name], self._penalties[name] = k, Radial(terms, radius)

    def _factors(self, count):
        if self._chance(0.7):
            return np.ones(count)
        return self._random.normal(size=count) * self._extreme(0.3, -8, 8, "large factors")

    def _atoms(self, name, rows, derivatives):
        factors, column = self._factors(len(rows)), int(self._random.integers(self._width))
        if self._chance(derivatives):
            order = self._pick([1, 1, 2])
            try:
                self._functions[name].derivative(self._X, column, order)
            except InputError:  # the kernel is too rough
                return [Atom(name, factors, rows)]
            self.tags.add("derivative" if order == 1 else "second derivative")
            return [Atom(name, factors, rows, column, order)]
        if self._chance(0.25, "difference"):
            return [Atom(name, factors, rows), Atom(name, -factors, (rows + 1) % self._size)]
        return [Atom(name, factors, rows)]

    def _variable(self, factors, price):
        name = f"c{len(self._prices)}"
        self._prices[name] = price
        return Atom(name, factors)

    def _draw_risk(self, names):
        name, rows = self._pick([*CONJUGATES, "Hinge", "Pinball", "Squared"]), np.arange(self._size)
        if self._chance(0.1, "custom loss"):
            custom = self._pick(list(_CUSTOM))
            (loss, formula), phi = problems._custom_losses(0)[custom], CONJUGATES[_CUSTOM[custom]]()
        else:
            loss, formula = self._plain_loss(name)
            phi = CONJUGATES[name](*map(mpf, dataclasses.astuple(loss)))
            self.tags.add(name)
        y, shift = self._draw_targets(loss.task), np.zeros(self._size)
        atoms = [atom for each in names for atom in self._atoms(each, rows, 0.15)]
        if self._chance(0.35, "variable"):
            factors = self._random.normal(size=self._size) * self._extreme(0.3, -9, 9)
            price = 0.03 * factors[0] if self._chance(0.5, "price") else 0.0
            atoms.append(self._variable(factors, price))
        if self._chance(0.4, "shift"):
            unit = 1.0 if loss.task == "classification" else self._target_scale
            shift = unit * (
                self._random.normal(size=self._size) + self._extreme(0.3, 0, 12, usual=0)
            )
        factor = self._pick([1.0, 1.0, 0.5, self._power(-2, 2) * self._extreme(0.3, -8, 8)])
        self._risks.append((loss, formula, phi, Sum(atoms, shift), y, self._draw_weights(), factor))

    def _draw_limit(self):
        kind = self._name(["inequality"] * 4 + ["equality", "equality", "pinched"])
        count = self._random.integers(1, 5 if kind == "inequality" else 3)
        rows, names = self._random.permutation(self._size)[:count], list(self._functions)
        atoms = self._atoms(self._pick(names), rows, 0.5)
        bound = self._pick([0, 1, 1]) * self._target_scale * self._random.normal(size=count)
        if atoms[0].order:
            bound /= self._scale ** atoms[0].order
        elif len(atoms) == 1 and self._chance(0.6):
            bound += self._risks[0][4][rows] * atoms[0].factors
        if self._chance(0.3):
            atoms += self._atoms(self._pick(names), rows, 0.1)
        if kind == "inequality" and self._chance(0.15, "price"):  # the worst violation has a price
            atoms.append(self._variable(np.ones(count), self._power(-2, 0)))
        is_mean, sign = self._chance(0.15, "mean"), self._pick([1, -1])
        for side in (sign, -sign)[: 1 + (kind == "pinched")]:
            signed = [a if a.rows is None else a._replace(factors=side * a.factors) for a in atoms]
            each = Sum(signed, -side * bound[: 1 if is_mean else None], is_mean)
            self._limits[f"limit {len(self._limits)}"] = each, kind == "equality"

    def problem(self):
        functions, variables = self._functions, {c: Variable(name=c) for c in self._prices}

        def leaf(atom):
            if atom.rows is None:
                return variables[atom.name]
            f, X = functions[atom.name], self._X[atom.rows]
            return f.derivative(X, atom.column, atom.order) if atom.order else f(X)

        def written(each):
            total = sum(atom.factors * leaf(atom) for atom in each.atoms)
            return (total.mean() if each.is_mean else total) + each.shift

        def risks(own):
            return [k * loss(written(e), y).mean(w) for loss, _, _, e, y, w, k in own]

        terms = risks(self._risks)
        terms += [price * variables[c] for c, price in self._prices.items() if price]
        constraints = {  # the term of a == b is b - a
            name: -written(e) == 0 if is_equality else written(e) >= 0
            for name, (e, is_equality) in self._limits.items()
        }
        for name, penalty in self._penalties.items():
            terms += [float(w) * functions[name].norm() ** float(p) for w, p in penalty.powers]
            if penalty.radius < INF:
                constraints[f"ball of {name}"] = functions[name].norm() <= float(penalty.radius)
        for name, (own, bound) in self._caps.items():
            constraints[name] = sum(risks(own)) <= bound
        for number, (weights, q, penalty) in enumerate(self._groups):
            total = sum(float(w) * functions[f].norm() ** float(q) for f, w in weights.items())
            terms += [float(w) * total ** float(p / q) for w, p in penalty.powers]
            if penalty.radius < INF:
                constraints[f"ball {number}"] = total <= float(penalty.radius**q)
        return Minimize(sum(terms[1:], terms[0] if terms else 0), constraints)

    def oracle(self, layout, assumptions):
        """The problem as it was drawn. The layout says only where each row, number and term is.

        Returns:
            The oracle, whose terms are the form's; and the place of each number among the offsets,
            where -1 stands for 0.
        """
        form, places, functions = layout.form, {}, []
        for name, placed in layout.functions.items():
            rows = placed.source.rows
            rows = rows if rows.shape[1] > self._width else np.c_[rows, np.zeros((len(rows), 2))]
            places |= {(name, *row): placed.span.start + i for i, row in enumerate(rows.tolist())}
            K = self._matrix(name, placed.source, rows, assumptions)
            functions.append((placed.span, K, self._penalties[name]))
        terms = []
        risks = [(risk, "") for risk in self._risks]
        risks += [(risk, name) for name, (own, _) in self._caps.items() for risk in own]
        for (_, formula, phi, each, y, weights, factor), cap in risks:
            shares = [mpf(factor) * weight / fsum(exact(weights)) for weight in exact(weights)]
            entries = zip(self._terms(each, places), shares, exact(y), strict=True)
            shared = {"loss": formula, "phi": phi, "cap": cap}
            terms += [t._replace(weight=w, y=y, **shared) for t, w, y in entries if w]
        for name, (each, is_equality) in self._limits.items():
            for term, place in zip(
                self._terms(each, places), layout.constraints[name][1], strict=True
            ):
                if place >= 0:
                    terms.append(term._replace(name=name, is_equality=is_equality))
                elif ROUNDED not in form.assumptions:
                    assert not any(term.a.values()), "a constraint was left out"
        numbers = {name: placed.intercept for name, placed in layout.functions.items()}
        numbers |= {name: int(place[0]) for name, (_, place) in layout.variables.items()}
        prices = {name: mpf(price) for name, price in self._prices.items()}
        if ROUNDED in form.assumptions:
            units = self.units_of_caps(form)
            terms = [_as_rounded(term, form, t, numbers, units) for t, term in enumerate(terms)]
            prices = {name: price for name, price in prices.items() if numbers[name] >= 0}
        groups = [_placed(group, layout) for group in self._groups]
        caps = {name: mpf(bound) for name, (_, bound) in self._caps.items()}
        return Oracle(terms, functions, prices, groups, caps), numbers

    def units_of_caps(self, form):
        """Each cap's risk in the form, over that as it was written."""
        bounds = {cap.name: ONE * cap.bound.numerator / cap.bound.denominator for cap in form.caps}
        return {name: bound / self._caps[name][1] for name, bound in bounds.items()}

    def _terms(self, each, places):
        sizes = sum(np.abs(atom.factors) for atom in each.atoms)
        sizes = [sizes.mean()] if each.is_mean else sizes
        pairs = zip(exact(each.shift), sizes, strict=True)
        terms = [Term(defaultdict(mpf), defaultdict(mpf), *pair) for pair in pairs]
        for name, factors, rows, column, order in each.atoms:
            for i, factor in enumerate(exact(factors)):
                term, factor = (
                    (terms[0], factor / len(factors)) if each.is_mean else (terms[i], factor)
                )
                if rows is not None:
                    term.a[places[name, *self._X[rows[i]], column, order]] += factor
                if rows is None or (not order and self._functions[name].fit_intercept):
                    term.b[name] += factor
        return terms

    def _matrix(self, name, source, rows, assumptions):
        k = differentiated(self._formulas[name], mpf(self._scale))
        if not isinstance(self._functions[name].kernel, kernels.Nystroem):
            return formulas.gram(k, exact(rows))
        is_tagged = rows.shape == source.rows.shape
        fitted = source.fitted.kernel if is_tagged else source.fitted
        anchors = np.c_[fitted.anchors, np.zeros((len(fitted.anchors), 2))]
        if any("features are as float64 computes" in each for each in assumptions):
            inner = type(source.fitted)(fitted.kernel) if is_tagged else fitted.kernel
            values = exact(inner(source.rows, anchors if is_tagged else fitted.anchors))
        else:
            values = [[k(row, anchor) for anchor in exact(anchors)] for row in exact(rows)]
        return formulas.gram(
            fdot, [[fdot(row, b) for b in exact(fitted.basis.T)] for row in values]
        )


class GroupedCase(Case):
    """The same, with penalties and bounds on norms of several functions, and bounds on risks."""

    def __init__(self, seed):
        super().__init__(seed)
        self._random, names = np.random.default_rng([seed, 4]), list(self._functions)
        if self._chance(0.6):
            self._limits, self._prices = {}, {c: self._prices[c] for c in self._used_variables()}
            self.tags -= {"inequality", "equality", "pinched"}
        for _ in range(self._pick([0, 1, 1, 1, 2]) * (len(names) > 1)):
            count = self._random.integers(2, len(names) + 1)
            self._draw_group(self._random.permutation(names)[:count].tolist())
        for _ in range(self._pick([0, 0, 1, 2] if self._groups else [1, 1, 2])):
            self._draw_cap(names)
        if self._caps and not any(self._prices.values()) and self._chance(0.15, "no risk"):
            self._caps["cap of all"], self._risks = self._capped(self._risks), []

    def _used_variables(self):
        return [atom.name for risk in self._risks for atom in risk[3].atoms if atom.rows is None]

    def _draw_group(self, names):
        q = self._pick([1.0, 1.0, 2.0, 4 / 3, 1 + self._power(-9, 1)])
        weights = [1, 1, 2, self._power(-1, 1) * self._extreme(0.3, -8, 8)]
        weights = {name: mpf(self._pick(weights)) for name in names}
        powers = self._pick([[2], [2], [1], [3], [1, 2], []])
        weight = self._power(-4, 0) * self._extreme(0.4, -9, 6)
        radius = self._power(-2, 2) * self._target_scale
        radius = mpf(radius) if not powers or self._chance(0.15) else INF
        penalty = Radial(tuple((mpf(weight), mpf(power)) for power in powers), radius)
        self._groups.append(Group(weights, mpf(q), penalty))
        self.tags.add("group" if radius == INF else "ball of a group")
        if self._chance(0.6):
            self._penalties |= dict.fromkeys(names, Radial(()))
        else:
            self.tags.add("overlap")

    def _draw_cap(self, names):
        objective, self._risks = self._risks, []
        for _ in range(self._pick([1, 1, 2])):
            self._draw_risk([self._pick(names)])
        self._caps[f"cap {len(self._caps)}"], self._risks = self._capped(self._risks), objective
        self.tags.add("cap")

    def _capped(self, risks):
        """With a bound between their floor and about their value for the zero model."""
        floor = height = 0
        for _, formula, _, each, y, weights, factor in risks:
            shares = [factor * weight / fsum(exact(weights)) for weight in exact(weights)]
            floor += fdot(shares, map(formula.floor, exact(y)))
            height += fdot(shares, map(formula.value, exact(each.shift), exact(y)))
        share = self._pick([0.9, 0.5, 0.2, 1.1, self._power(-2, 0) * self._extreme(0.5, -9, 9)])
        return risks, float(min(floor + share * (height - floor), 1e100)) or 1.0


def _placed(group, layout):
    """With its functions by number. Its powers and its radius are as written, unless ROUNDED."""
    weights, q, penalty = group
    radius = mpf(float(penalty.radius**q)) ** (1 / q)
    if ROUNDED not in layout.form.assumptions:
        penalty = penalty._replace(powers=[(w, q * float(p / q)) for w, p in penalty.powers])
    elif radius < INF:
        radii = [mpf(each.cost.radius) for each in layout.form.cost.groups]
        radii = [each * max(weights.values()) ** (1 / q) for each in radii]
        written, radius = radius, min(radii, key=lambda each: abs(each - radius))
        assert 0 <= written - radius <= _ROUNDING * written, "a radius has changed"
    places = {list(layout.functions).index(f): weight for f, weight in weights.items()}
    return Group(places, q, penalty._replace(radius=radius))


def _as_rounded(term, form, t, numbers, units):
    """With the form's coefficients and weight, once they are seen to be those that were drawn."""
    a = {i: mpf(x) for i, x in enumerate(form.matrix[[t]].toarray()[0].tolist()) if x}
    b = {name: mpf(float(form.offsets.columns[j, t])) for name, j in numbers.items() if j >= 0}
    changes = [a.get(i, 0) - term.a.get(i, 0) for i in a.keys() | term.a.keys()]
    changes += [b[name] - term.b.get(name, 0) for name in b]
    assert fsum(changes, absolute=True) <= _ROUNDING * term.size, "a coefficient has changed"
    weight = exact_weights(form)[t] * bool(term.loss) / units.get(term.cap, 1)
    assert abs(weight - term.weight) <= 1e-15 * weight, "a weight has changed"
    return term._replace(a=a, b=b, weight=weight)


def exact_weights(form):
    return [
        ONE * count * form.total.denominator / form.total.numerator for count in exact(form.counts)
    ]
