"""The same problems with a `Learned` kernel, where a candidate has weights for its parts too.

A model's objective has the q-norm of its functions' norms. The best one known is the least among
the candidates, and the exact optima at the solver's weights and at others.
"""

import numpy as np
from proof import candidates, formulas, problems
from proof.candidates import Candidate
from proof.formulas import INF, Elastic, exact, fdot, fsum, mp, mpf, plus
from proof.oracle import Oracle
from proof.polish import polish
from proof.trial import Trial, faults, is_tight

from kernelopt import kernels, losses
from kernelopt.backends.improve import judge_as_given
from kernelopt.certificate import judge_of
from kernelopt.modelling.problem import form_of, source_of
from kernelopt.runtime.resources import Resources


class LearnedOracle(Oracle):
    """For models with the `weights` on the Gram matrices `parts`."""

    def __init__(self, plain, parts, p, weights):
        vars(self).update(vars(plain), parts=parts, q=2 * p / (p + 1), weights=weights)
        rows = zip(*parts, strict=True)
        self.K = [[fdot(weights, each) for each in zip(*row, strict=True)] for row in rows]

    def _penalty(self, coef, fitted):
        squares = [fdot(coef, [fdot(row, coef) for row in K]) for K in self.parts]
        norms = [w * mp.sqrt(plus(s)) for w, s in zip(self.weights, squares, strict=True)]
        norm = fsum(r**self.q for r in norms) ** (1 / self.q)
        return self.penalty.value(norm), plus(norm / self.penalty.radius - 1)


class Case(problems.Case):
    def _draw_loss(self):
        tags = set(self.tags)
        while isinstance((pair := super()._draw_loss())[0], losses.EnclosingBall):
            self.tags = set(tags)
        return pair

    def _draw_penalty(self):
        tags = set(self.tags)
        while isinstance((pair := super()._draw_penalty())[1], Elastic):
            self.tags = set(tags)
        return pair

    def _draw_kernel(self):
        pairs = [self._draw_leaf() for _ in range(self._pick([1, 2, 2, 3, 3, 4]))]
        pairs = [self._combine(*pair) if self._chance(0.4) else pair for pair in pairs]
        parts, self._formulas = zip(*pairs, strict=True)
        self._p = self._pick([1.0, 1.0, 1.0, 2.0, 4 / 3, 1 + self._power(-12, 5)])
        return kernels.Learned(parts, self._p), list

    def oracles(self):
        """A function from weights to the oracle. On request they are scaled to unit p-norm."""
        plain, p = self.oracle(), mpf(self._p)
        parts = [formulas.gram(k, exact(self._X)) for k in self._formulas]

        def at(weights, *, unit=False):
            size = fsum(w**p for w in exact(weights)) ** (1 / p) if unit else 1
            return LearnedOracle(plain, parts, p, [w / size for w in exact(weights)])

        return at


class LearnedTrial(Trial):
    """Candidates go straight to the judge, as `certify` takes only solutions for such problems."""

    Case = Case

    def run(self, count, time_limit):
        case, problem = self.case, None
        with self.calling("Problem"):
            problem = case.problem()
        if problem is None or not (starts := self.solved(problem, time_limit)):
            return self.report
        form, source, at, best = form_of(problem), source_of(problem), case.oracles(), INF
        learned = self.solution.kernel_weights
        other = learned + np.random.default_rng(case.seed).random(len(learned))
        other /= other.max() * np.linalg.norm(other / other.max(), problem.kernel.p)
        origins = {"solution": learned, "optimum": learned, "optimum at other weights": other}
        for name in list(origins)[1:]:
            point, dual, _ = polish(oracle := at(origins[name], unit=True))
            best, offsets = min(best, oracle.judge(point).objective), np.array(point.offsets, float)
            coef, dual = case.spread(point.coef), case.spread(dual)
            starts[name] = Candidate(coef, float(point.intercept), offsets, dual)
        judged = [(*each, learned) for each in self.certificates]
        with Resources(n_jobs=1) as resources:
            gram = source.gram(resources)
            for number in range(count - 2 if case.repeats == 1 else count // 6):
                random = np.random.default_rng([case.seed, 5, number])
                name, candidate = candidates.draw(random, starts, oracle.has_intercept)
                how, weights = candidates.draw_weights(random, origins[name.split(",")[0]])
                name, (coef, b, offsets, dual) = f"{number}: {name}, weights {how}", candidate
                tol = case.tol if random.random() < 0.6 else 10 ** random.uniform(-14, -1)
                dual = form.per_term(starts["optimum"].dual if dual is None else dual)
                with self.calling(name):
                    judge = judge_of(form, source, gram, tol).at(weights)
                    verdict = judge_as_given(judge, coef, form.internal(b, offsets), dual)
                    judged.append((name, candidate, verdict.certificate, tol, weights))
        self.judge_all(judged, at, best, oracle.floor)
        return self.report

    def judge_all(self, judged, at, best, floor):
        counts = self.report.counts
        values = [at(each[4]).judge(self.case.exact_point(*each[1][:3])) for each in judged]
        best = min([best, *(value.objective for value in values)])
        counts["problems"] += 1
        for (name, _, certificate, tol, _), value in zip(judged, values, strict=True):
            counts.update({"candidates": 1, "certified": int(certificate.certified)})
            counts["tight upper bounds"] += is_tight(certificate.upper_bound, value.objective)
            counts["tight lower bounds"] += is_tight(certificate.lower_bound, best)
            for kind, detail in faults(certificate, tol, value, best, floor):
                self.fail(kind, name, detail)
        if counts["certified"]:
            self.report.tags.update(self.case.tags)
