"""What must be true of a certificate for a problem with constraints or several functions."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
from proof import candidates, general_problems
from proof.candidates import Candidate
from proof.formulas import INF, ZERO, exact, fdot, mpf
from proof.general_problems import exact_weights
from proof.oracle import Value
from proof.trial import Trial, exceeds, faults, is_tight, text

from kernelopt import certify, solve
from kernelopt.backends.improve import judge_as_given
from kernelopt.carrying import carried_over
from kernelopt.certificate import dual as duals
from kernelopt.certificate import judge_of
from kernelopt.runtime.resources import Resources

#: The share of its terms by which rounding an exactly feasible dual point may break B'u = g.
_IMBALANCE = 1e-15
#: The share of a constraint's constant that "met with equality" excuses.
_TIE = 1e-19


class GeneralTrial(Trial):
    """Candidates go straight to the judge, as `certify` takes only solutions for such problems."""

    Case = general_problems.Case

    def run(self, count, time_limit):
        case, solution = self.case, None
        with self.calling("solve"):
            problem = case.problem()
            solution = solve(problem, tol=case.tol, time_limit=time_limit, n_jobs=1, progress=False)
        if solution is None:
            return self.report
        layout, form, self._oracles = problem._layout, problem._form, {}
        self.layout, self.judged = layout, []
        if not form.is_general:  # its constraints have cancelled
            return self.report
        try:
            self.oracle(())
        except AssertionError as error:
            self.fail("another problem", "Minimize", str(error))
            return self.report
        offsets = form.internal(solution.intercept, solution.offsets)
        start = Candidate(solution.coef, 0.0, offsets, solution._term_dual)
        prices = carried_over(solution, layout, exactly=False).multipliers
        if (solution.status == "optimal") != solution.certificate.certified:
            self.fail("wrong status", "solve", f"{solution.status}, but the certificate differs")
        self.report.counts["problems certified by solve"] += solution.certificate.certified
        self.record("solve", start, solution.certificate, case.tol)
        with self.calling("again"):
            self.record(
                "again", start, certify(problem, solution, tol=case.tol, n_jobs=1), case.tol
            )
        with Resources(n_jobs=1) as resources:
            gram = layout.source.gram(resources)
            for number in range(count - 2):
                random = np.random.default_rng([case.seed, 3, number])
                name, candidate = candidates.draw(random, {"solution": start}, False)
                if random.random() < 0.3:
                    name, candidate = self.on_an_edge(random, start._replace(dual=candidate.dual))
                name, (coef, _, offsets, dual) = f"{number}: {name}", candidate
                tol = case.tol if random.random() < 0.6 else 10 ** random.uniform(-14, -1)
                mu = candidates.draw_multipliers(random, prices)
                with self.calling(name):
                    judge = judge_of(form, layout.source, gram, tol)
                    verdict, v = _judged(
                        judge, coef, offsets, start.dual if dual is None else dual, mu
                    )
                    self.record(name, candidate, verdict.certificate, tol, v)
        self.judge(solution)
        return self.report

    def oracle(self, assumptions):
        rounded = tuple(each for each in assumptions if "features are as float64" in each)
        if rounded not in self._oracles:
            self._oracles[rounded] = self.case.oracle(self.layout, rounded)
        return self._oracles[rounded]

    def value(self, candidate, assumptions=()):
        oracle, places = self.oracle(assumptions)
        numbers = [*exact(candidate.offsets), ZERO]
        return oracle.primal(
            exact(candidate.coef), {name: numbers[j] for name, j in places.items()}
        )

    def record(self, *entry):
        self.judged.append((*entry, None)[:5])

    def on_an_edge(self, random, start):
        """The model, moved along a line until it meets a constraint by its last digits."""
        (oracle, _), here = self.oracle(()), self.value(start)
        past = 1 + random.choice([-1, 1]) * 10 ** random.uniform(-18, -13)
        balls = [
            (np.r_[*(oracle.functions[m][0] for m in each.weights)], each.penalty.radius / r)
            for each in oracle.penalties
            if (r := each.norm(here.norms))
        ]
        balls = [(span, ratio) for span, ratio in balls if ratio < 1e100]
        coef, offsets = start.coef.copy(), start.offsets
        if balls and random.random() < 0.5:
            span, ratio = balls[random.integers(len(balls))]
            coef[span] *= float(ratio) * past
            return "on a ball", start._replace(coef=coef)
        if oracle.caps and random.random() < 0.7:
            return "on a cap", self.on_a_cap(random, start)
        moves = [x * random.normal(size=len(x)) for x in (coef, offsets)]
        there = self.value(start._replace(coef=coef + moves[0], offsets=offsets + moves[1]))
        each = zip(oracle.terms, here.predictions, there.predictions, strict=True)
        steps = [
            p / (p - q) for term, p, q in each if term.name and not term.is_equality and p != q
        ]
        step = float(np.clip(float(min(steps, key=abs, default=0)), -1e30, 1e30)) * past
        moved = start._replace(coef=coef + step * moves[0], offsets=offsets + step * moves[1])
        return "on a constraint", moved

    def on_a_cap(self, random, start):
        """The model, scaled by the secant method until a risk is at its bound."""
        name = random.choice(list(self.oracle(())[0].caps))

        def scaled(factor):
            return start._replace(coef=factor * start.coef, offsets=factor * start.offsets)

        points = [(each, self.value(scaled(each)).excesses[name]) for each in (1 - 1e-7, 1.0)]
        while len(points) < 7 and points[-1][1] != points[-2][1]:
            (a, before), (b, excess) = points[-2:]
            factor = float(np.clip(float(b - excess * (b - a) / (excess - before)), 0.5, 2))
            points.append((factor, self.value(scaled(factor)).excesses[name]))
        return scaled(points[-1][0] * (1 + random.normal() * 10 ** random.uniform(-17, -14)))

    def judge(self, solution):
        counts, weights = self.report.counts, exact_weights(self.layout.form)
        values = [self.value(each[1], each[2].assumptions) for each in self.judged]
        best = min(value.objective for value in values)
        units = self.case.units_of_caps(self.layout.form)
        norms = [[r * k for r in values[0].norms] for k in (1, 1 - mpf(1e-14))]
        counts.update({"problems": 1, "problems with a feasible model": int(best < INF)})
        if (
            solution.status == "infeasible"
            and not re.search("norms are below|times an ordinary one", solution.message)
            and best < INF
        ):
            self.fail(
                "wrong status", "solve", f"there is a feasible model, but: {solution.message}"
            )
        if solution.status == "unbounded" and max(e[2].lower_bound for e in self.judged) > -INF:
            self.fail("wrong status", "solve", f"there is a lower bound, but: {solution.message}")
        for (name, candidate, certificate, tol, v), value in zip(self.judged, values, strict=True):
            oracle = self.oracle(certificate.assumptions)[0]
            lower, upper = mpf(certificate.lower_bound), mpf(certificate.upper_bound)
            if v is None:
                u = exact(candidate.dual)
            else:
                mu = dict(zip(units, exact(v.multipliers), strict=True))
                each = zip(weights, exact(v.v), oracle.terms, strict=True)
                u = [w * x * mu.get(term.cap, 1) for w, x, term in each]
            charge = fdot(map(abs, u), value.violations) * (1 - mpf(1e-15))
            found = [] if upper == INF else list(_broken(oracle, value, certificate, v is None))
            # Weak duality holds for the objective with the charge, so no model beats both.
            charged = Value(
                value.relaxed + (charge if name != "again" and upper < INF else 0), ZERO
            )
            found += faults(certificate, tol, charged, best, oracle.floor)
            if v is not None and lower > -INF:
                truth, imbalance = oracle.dual(u, {n: mu[n] * units[n] for n in mu}, norms)
                if exceeds(lower, truth):
                    found.append(
                        (
                            "lower bound above the dual",
                            f"{text(lower, 17)} by {text(lower - truth)}",
                        )
                    )
                if imbalance > _IMBALANCE:
                    found.append(("dual point not feasible", f"by a share of {text(imbalance)}"))
                counts["tight lower bounds"] += is_tight(lower, truth)
            for kind, detail in found:
                self.fail(kind, name, detail)
            counts.update({"candidates": 1, "certified": int(certificate.certified)})
            counts["finite upper bounds"] += upper < INF
            counts["tight upper bounds"] += is_tight(upper, value.relaxed)
            counts["bounds with a stated violation"] += upper < INF and any(value.violations)
        if counts["certified"]:
            self.report.tags.update(self.case.tags)


class GroupedTrial(GeneralTrial):
    Case = general_problems.GroupedCase


def _judged(judge, *candidate):
    """The verdict, and its dual point before a cap's v is multiplied by its multiplier."""
    points, evaluate = [], duals.evaluate

    def recorded(*arguments):
        points.append(evaluate(*arguments))
        return points[-1]

    with mock.patch.object(duals, "evaluate", recorded):
        verdict = judge_as_given(judge, *candidate)
    point = next(each for each in reversed(points) if each.square is verdict.dual.square)
    return verdict, replace(verdict.dual, v=point.v)


def _broken(oracle, value, certificate, may_lack_room):
    """Of a model with a finite bound. Only a solve finds out that inequalities leave no room."""
    assumed = "\n".join(certificate.assumptions)
    stated, is_tied = (
        re.search(r"up to (\S+) is allowed in (.*)", assumed),
        "with equality" in assumed,
    )
    if value.beyond > _TIE * is_tied:
        yield "ball left", f"by a share of {text(value.beyond)}"
    for name, excess in value.excesses.items():
        if excess > 0:
            yield "cap exceeded", f"{name} by {text(excess)}"
    for term, violation in zip(oracle.terms, value.violations, strict=True):
        allowed = _TIE * is_tied * abs(term.shift)
        if stated and term.name in stated[2] and (term.is_equality or may_lack_room):
            allowed += mpf(stated[1])
        if violation > allowed:
            yield "constraint broken", f"{term.name} by {text(violation)}, above {text(allowed)}"
