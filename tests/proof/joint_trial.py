"""Problems with a joint loss, their objective in mpmath, and what their certificates must meet.

The optimum is found by Newton's method in 200 digits. Whatever it reaches is the objective of some
model, which no lower bound may exceed.
"""

import numpy as np
from joint.parts import OwnSoftmax
from proof import formulas
from proof.formulas import ZERO, exact, fdot, fsum, mp, mpf
from proof.trial import Trial

from kernelopt import Function, Minimize, Variable, certify, kernels, losses, solve
from kernelopt.backends.improve import judge_as_given
from kernelopt.certificate import judge_of
from kernelopt.runtime.resources import Resources

#: A bound this close to the truth, relatively, counts as tight.
_TIGHT = 1e-9


class Case:
    """The loss of f_m(x) + shift, with perhaps a covariate in the first, and a squared risk too.

    The covariate may have a price, a row may have no weight, and a column may be of Unix times.

    Attributes:
        groups: The loss is a sum of weight (log sum_j s_j exp p_j - p_own), over these entries.
    """

    def __init__(self, seed):
        self.seed, random = seed, np.random.default_rng([seed, 17])
        self.kind = ["Multinomial", "Cox", "Cox", "Multinomial", "own"][seed % 5]
        self.count = 1 if self.kind == "Cox" else int(random.integers(2, 4))
        n = self.size = int(random.integers(self.count + 2, 10 if self.count == 1 else 6))
        scale = 10.0 ** random.choice([0, 0, -4, 3])
        self.X = scale * (random.normal(size=(n, 2)) + random.choice([0, 0, 1e3]))
        gamma = float(10 ** random.uniform(-3, 1) / scale**2)
        self.kernel, self.formula = [
            (kernels.Gaussian(gamma), formulas.gaussian(mpf(gamma))),
            (kernels.Linear(), fdot),
        ][random.integers(2)]
        self.lam, self.intercept = float(10 ** random.uniform(-9, 3)), bool(random.random() < 0.8)
        self.s = (
            10 ** random.uniform(-1, 1, n) ** random.choice([1, 1, 3])
            if random.random() < 0.6
            else np.ones(n)
        )
        self.s = (
            np.ones(n)
            if self.kind == "own"
            else self.s ** random.choice([1, 6]) * 10.0 ** random.choice([0, 40])
        )
        self.shift = random.normal(size=(self.count, n)) * random.choice(
            [0, 0, 1, 30, 900 * (self.kind == "Cox")]
        )
        self.z = (
            (random.normal(size=n) + random.choice([0, 1e4])) if random.random() < 0.4 else None
        )
        self.targets = random.normal(size=n) + 50 if random.random() < 0.3 else None
        self.tol = float(10 ** random.uniform(-12, -4))
        more = np.random.default_rng([seed, 18])
        self.price = float(0.01 * more.normal()) * (self.z is not None and more.random() < 0.4)
        if more.random() < 0.3:
            self.s[-1] = 0
        if self.formula is fdot and more.random() < 0.4:
            self.X[:, 1] = 1.7e9 + 10 ** more.uniform(1, 7) * more.normal(size=n)
        if self.kind == "Cox":
            times, events = random.integers(4, size=n), random.random(n) < 0.7
            events[np.argmin(times[:-1])] = True
            self.y = np.c_[times, events]
            at_risk = [np.flatnonzero((times >= t) & (self.s > 0)) for t in times]
            seen = np.flatnonzero(events * self.s)
            self.groups = [(self.s[i], i, at_risk[i], self.s[at_risk[i]]) for i in seen]
        else:
            self.y, lines = np.arange(n) % self.count, np.arange(self.count)
            self.groups = [
                (self.s[i], n * self.y[i] + i, n * lines + i, np.ones(self.count)) for i in range(n)
            ]

    def problem(self):
        functions = [
            Function(self.kernel, fit_intercept=self.intercept, name=f"f{m}")
            for m in range(self.count)
        ]
        scores = [f(self.X) + shift for f, shift in zip(functions, self.shift, strict=True)]
        if self.z is not None:
            scores[0] += self.z * (c := Variable(name="c"))
        loss = OwnSoftmax() if self.kind == "own" else getattr(losses, self.kind)()
        objective = loss(scores[0] if self.count == 1 else scores, self.y).mean(self.s)
        if self.price:
            objective += self.price * c
        if self.targets is not None:  # with the same weights, so that none is rounded
            objective += losses.Squared()(functions[0](self.X), self.targets).mean(self.s)
        return Minimize(sum((self.lam * f.norm() ** 2 for f in functions), objective))

    def __repr__(self):
        parts = f"{self.kind} on {self.count} x {self.size}, {self.kernel!r}, lam={self.lam:.3g}"
        return parts + " covariate" * (self.z is not None) + " squared" * (self.targets is not None)


class Oracle:
    """A model is the coefficients of each function, each intercept, and the covariate's weight."""

    def __init__(self, case):
        self.case, n, count = case, case.size, case.count
        self.K, self.total = formulas.gram(case.formula, exact(case.X)), fsum(exact(case.s))
        self.rows = []  # those of the predictions, and then of the first function alone
        for t in range(n * count + n * (case.targets is not None)):
            m, i = divmod(t % (n * count), n)
            row = [ZERO] * (n * count + count + 1)
            row[m * n : m * n + n], row[n * count + m] = self.K[i], mpf(case.intercept)
            row[-1] = mpf(case.z[i]) if case.z is not None and t < n else ZERO
            self.rows.append(row)

    def _risk(self, x):
        """Its value, its gradient and its Hessian in the predictions."""
        case, size = self.case, len(self.rows)
        p, value = [fdot(row, x) for row in self.rows], ZERO
        for t, shift in enumerate(exact(case.shift.ravel())):
            p[t] += shift
        slopes, bends = mp.zeros(size, 1), mp.zeros(size)
        for weight, own, members, s in case.groups:
            top, weight = max(p[j] for j in members), mpf(weight) / self.total
            powers = [formulas.exp(p[j] - top) * w for j, w in zip(members, exact(s), strict=True)]
            value += weight * (mp.log(whole := fsum(powers)) + top - p[own])
            slopes[int(own)] -= weight
            for j, power in zip(members.tolist(), powers, strict=True):
                slopes[j] += (share := weight * power / whole)
                bends[j, j] += share
                for k, other in zip(members.tolist(), powers, strict=True):
                    bends[j, k] -= share * other / whole
        for i, t in enumerate(range(case.size * case.count, size)):
            weight, miss = mpf(case.s[i]) / self.total, p[t] - mpf(case.targets[i])
            value, slopes[t], bends[t, t] = value + weight * miss**2, 2 * weight * miss, 2 * weight
        return value, slopes, bends

    def value(self, x):
        n, case = self.case.size, self.case
        parts = (x[m * n : m * n + n] for m in range(case.count))
        squares = fsum(fdot(a, [fdot(row, a) for row in self.K]) for a in parts)
        return self._risk(x)[0] + mpf(case.lam) * squares + mpf(case.price) * x[-1]

    def least(self, x, steps=8):
        """The objective after Newton's steps from x."""
        n, rows, best = self.case.size, mp.matrix(self.rows), self.value(x)
        penalty = mp.zeros(len(x))
        for start in range(0, n * self.case.count, n):
            penalty[start : start + n, start : start + n] = (
                2 * mpf(self.case.lam) * mp.matrix(self.K)
            )
        for _ in range(steps):
            _, slopes, bends = self._risk(x)
            hessian = rows.T * (bends * rows) + penalty + mp.eye(len(x)) * mpf(10) ** -80
            gradient = rows.T * slopes + penalty * mp.matrix(x)
            gradient[len(x) - 1] += mpf(self.case.price)
            step, before = mp.lu_solve(hessian, gradient), best
            for share in (1, 0.3, 0.03, 1e-3):
                if (found := self.value(trial := list(mp.matrix(x) - share * step))) < best:
                    x, best = trial, found
                    break
            if before - best < 1e-18 * abs(best):
                break
        return best


class JointTrial(Trial):
    Case = Case

    def run(self, count, time_limit):
        case, solution = self.case, None
        with self.calling("solve"):
            problem = case.problem()
            solution = solve(problem, tol=case.tol, time_limit=time_limit, n_jobs=1, progress=False)
        if solution is None:
            return self.report
        self.layout, form, self.oracle = problem._layout, problem._form, Oracle(case)
        coef, offsets = solution.coef, form.internal(solution.intercept, solution.offsets)
        self.optimum = self.oracle.least(self.model(coef, offsets))
        self.report.counts["problems certified by solve"] += solution.certificate.certified
        self.check("solve", coef, offsets, solution.certificate)
        self.check("again", coef, offsets, certify(problem, solution, tol=case.tol, n_jobs=1))
        with Resources(n_jobs=1) as resources:
            gram = self.layout.source.gram(resources)
            for number in range(count - 2):
                random = np.random.default_rng([case.seed, 5, number])
                a, c, u = (
                    x
                    + 10 ** random.uniform(-17, 1)
                    * (random.random() < 0.5)
                    * (np.abs(x) + extra)
                    * random.normal(size=len(x))
                    for x, extra in ((coef, 0), (offsets, 1), (solution._term_dual, 0))
                )
                with self.calling(name := f"candidate {number}"):
                    judge = judge_of(form, self.layout.source, gram, 10 ** random.uniform(-14, -2))
                    if number % 2:
                        verdict = judge_as_given(judge, a, c, u)
                    else:  # tangents that nothing has balanced leave the mixture all the work
                        primal = judge.evaluate(coef, c, precise=number % 4 == 2)
                        a, verdict = (
                            coef,
                            judge.bound(primal, u / form.weights, u, at=primal.predictions),
                        )
                    self.check(name, a, c, verdict.certificate)
        return self.report

    def model(self, coef, offsets):
        numbers = [*exact(offsets), ZERO]
        intercepts = [numbers[each.intercept] for each in self.layout.functions.values()]
        covariate = [numbers[places[0]] for _, places in self.layout.variables.values()]
        return [*exact(coef), *intercepts, *(covariate or [ZERO])]

    def check(self, name, coef, offsets, found):
        counts, value = self.report.counts, self.oracle.value(self.model(coef, offsets))
        counts.update(candidates=1, certified=int(found.certified))
        counts["tight upper bounds"] += found.upper_bound - value <= _TIGHT * abs(value)
        counts["tight lower bounds"] += self.optimum - found.lower_bound <= _TIGHT * abs(
            self.optimum
        )
        if not found.upper_bound >= value:
            self.fail("upper bound too low", name, f"{found.upper_bound!r} < {mp.nstr(value, 20)}")
        if not found.lower_bound <= self.optimum:
            detail = f"{found.lower_bound!r} > {mp.nstr(self.optimum, 20)}"
            self.fail("lower bound too high", name, detail)
