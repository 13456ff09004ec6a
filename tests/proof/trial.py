"""One problem's candidates, and what must be true of their certificates."""

import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from proof import candidates, problems
from proof.candidates import Candidate
from proof.formulas import INF, mp, mpf
from proof.oracle import NOISE
from proof.polish import polish

from kernelopt import KerneloptError, NotPSDError, certify, solve

#: The most by which `assumptions` can excuse a broken constraint, and a gap at an optimum of zero.
_EXCUSED_VIOLATION, _EXCUSED_GAP = 1e-9, 1e-12
#: A bound this close to the truth, relatively, counts as tight.
_TIGHT = 1e-9


class Failure(NamedTuple):
    kind: str
    seed: int
    candidate: str
    detail: str
    case: str


@dataclass
class Report:
    """What a search did and found. `tags` counts the problems with a certified candidate."""

    counts: Counter = field(default_factory=Counter)
    tags: Counter = field(default_factory=Counter)
    refusals: dict = field(default_factory=lambda: defaultdict(list))
    failures: list = field(default_factory=list)

    def add(self, other):
        self.counts.update(other.counts)
        self.tags.update(other.tags)
        self.failures += other.failures
        for kind, seeds in other.refusals.items():
            self.refusals[kind] += seeds

    def __str__(self):
        lines = [f"{count:8,}  {name}" for name, count in self.counts.items()]
        sharp = self.counts["problems solved to 20 digits"] / max(self.counts["problems"], 1)
        if sharp:
            lines.append(
                f"A lower bound too high by 1e-15 would show in {sharp:.0%} of the problems."
            )
        for kind, seeds in sorted(self.refusals.items()):
            lines.append(f"{len(seeds):8,}  refused: {kind} (seed {seeds[0]})")
        lines.append(f"{len(self.failures):8,}  failures")
        for kind in sorted({failure.kind for failure in self.failures}):
            found = [failure for failure in self.failures if failure.kind == kind]
            firsts = list({failure.seed: failure for failure in reversed(found)}.values())[::-1]
            seeds = " ".join(str(failure.seed) for failure in firsts[:30])
            lines.append(f"{len(found):8,}  {kind}, in {len(firsts):,} problems: seeds {seeds}")
            for _, seed, candidate, detail, case in firsts[:3]:
                lines += [f"{'':10}seed {seed} ({candidate}): {detail}", f"{'':12}{case}"]
        return "\n".join(lines)


class Trial:
    """One problem: first gathers certificates, and then judges them by the best point known."""

    Case = problems.Case

    def __init__(self, seed):
        self.case, self.report, self.certificates = self.Case(seed), Report(), []

    def fail(self, kind, candidate, detail):
        self.report.failures.append(
            Failure(kind, self.case.seed, candidate, detail, repr(self.case))
        )

    @contextmanager
    def calling(self, name):
        """Records what a call of kernelopt raises. Every problem here is convex."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, KerneloptError) and isinstance(error, ValueError)):
                self.fail(f"crash: {_origin(error)}", name, str(error))
            elif isinstance(error, NotPSDError) or "not convex" in str(error):
                self.fail("wrong refusal", name, str(error))
            else:
                self.report.refusals[_origin(error)].append(self.case.seed)

    def run(self, count, time_limit):
        case, problem = self.case, None
        with self.calling("Problem"):
            problem = case.problem()
        if problem is None:
            return self.report
        starts = self.solved(problem, time_limit)
        if self.report.refusals and not starts:
            return self.report
        oracle = case.oracle(self.certificates[0][2].assumptions if starts else ())
        point, dual, sharp = polish(oracle)
        offsets = np.array(point.offsets, dtype=float)
        starts["optimum"] = Candidate(
            case.spread(point.coef), float(point.intercept), offsets, case.spread(dual)
        )
        for number in range(count - 2 if case.repeats == 1 else count // 6):
            random = np.random.default_rng([case.seed, 1, number])
            name, candidate = candidates.draw(random, starts, oracle.has_intercept)
            name, (coef, intercept, offsets, dual) = f"{number}: {name}", candidate
            if dual is None and case.repeats > 1:  # that could start a long solve
                dual = starts["optimum"].dual
            tol = case.tol if random.random() < 0.6 else 10 ** random.uniform(-14, -1)
            with self.calling(name):
                found = certify(problem, coef, intercept, dual, offsets=offsets, tol=tol, n_jobs=1)
                self.certificates.append((name, candidate, found, tol))
        self.judge(oracle, oracle.judge(point).objective, sharp)
        return self.report

    def solved(self, problem, time_limit):
        """Solves and verifies. The solution, if there is one, is a start for other candidates."""
        tol, arguments, solution = self.case.tol, self.case.arguments, None
        with self.calling("solve"):
            solution = solve(problem, tol=tol, time_limit=time_limit, n_jobs=1, progress=False)
        if solution is None:
            return {}
        self.solution = solution
        candidate = Candidate(solution.coef, solution.intercept, solution.offsets, solution.dual)
        if (solution.status == "optimal") != solution.certificate.certified:
            self.fail("wrong status", "solve", f"{solution.status}, but the certificate differs")
        if not np.isfinite(np.hstack(candidate[:3])).all():
            self.fail("model not finite", "solve", solution.message)
            return {}
        self.report.counts["problems certified by solve"] += solution.certificate.certified
        self.certificates.append(("solve", candidate, solution.certificate, tol))
        with self.calling("verify"):
            data = {name: arguments[name] for name in ("X", "y", "sample_weight", "covariates")}
            found = solution.verify(**data, tol=tol, n_jobs=1)
            self.certificates.append(("verify", candidate, found, tol))
        return {"solution": candidate}

    def judge(self, oracle, polished, sharp):
        counts = self.report.counts
        values = [oracle.judge(self.case.exact_point(*each[1][:3])) for each in self.certificates]
        best = min([polished, *(value.objective for value in values)])
        sharp = sharp and polished < INF and not exceeds(polished, best, 1e-18)
        counts.update({"problems": 1, "problems solved to 20 digits": int(sharp)})
        for (name, _, certificate, tol), value in zip(self.certificates, values, strict=True):
            counts.update({"candidates": 1, "certified": int(certificate.certified)})
            counts["tight upper bounds"] += is_tight(certificate.upper_bound, value.objective)
            counts["tight lower bounds"] += is_tight(certificate.lower_bound, best)
            for kind, detail in faults(certificate, tol, value, best, oracle.floor):
                self.fail(kind, name, detail)
        if counts["certified"]:
            self.report.tags.update(self.case.tags)


def faults(certificate, tol, value, best, floor):
    """What is false in a certificate, given its model's `Value` and the best objective known."""
    lower, upper = mpf(certificate.lower_bound), mpf(certificate.upper_bound)
    if mp.isnan(lower) or mp.isnan(upper):
        yield "NaN bound", f"the bounds are {lower} and {upper}"
        return
    assumed, objective = " ".join(certificate.assumptions), value.objective
    if "constraint is met with equality" in assumed and value.violation <= _EXCUSED_VIOLATION:
        objective = value.relaxed
    broken = f"; a constraint is broken by {text(value.violation)}" * (value.violation > NOISE)
    if exceeds(objective, upper):
        yield "upper bound too low", f"{text(upper, 17)} by {text(objective - upper)}{broken}"
    if exceeds(lower, best):
        yield "lower bound too high", f"{text(lower, 17)} by {text(lower - best)}"
    if certificate.certified:
        scale = max(abs(objective), abs(lower)) if floor is None else objective - floor
        allowed = _EXCUSED_GAP if "optimum is zero" in assumed else tol * scale
        if objective == INF or exceeds(objective - best, allowed):
            gap = text(objective - best)
            yield "false certificate", f"the gap is {gap}, above {text(allowed)}{broken}"


def exceeds(a, b, share=NOISE):
    return a > b and (mp.isinf(a) or mp.isinf(b) or a - b > NOISE + share * abs(b))


def is_tight(bound, truth):
    return bool(truth < INF and abs(bound - truth) <= _TIGHT * abs(truth))


def text(number, digits=3):
    return mp.nstr(mpf(number), digits)


def _origin(error):
    """An error's class, and the function of kernelopt that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [f for f in frames if "kernelopt" in Path(f.filename).parts[-4:] or f is frames[0]][-1]
    return f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}"
