"""Compares kernelopt's solutions to the random problems with hand-written cvxpy."""

import argparse
import re
import time
import traceback
import warnings
from collections import Counter

import cvxpy as cp
import numpy as np
from language.problems import LOSSES, PENALTIES, Case, GroupedCase

from kernelopt import NotCertifiedWarning, solve
from kernelopt.base.errors import InputError

BACKENDS = ["auto", "smo", "newton", "primal", "dual"]
#: How far the reference's optimum may be out, beside 1 + its size.
_ACCURACY = 2e-7


def _solved(objective, constraints):
    """Its status and optimum, at the tightest tolerance that Clarabel reaches."""
    program = cp.Problem(cp.Minimize(objective), constraints)
    for tol, step in [(1e-10, 0.99), (1e-9, 0.8), (1e-8, 0.9), (1e-8, 0.5)]:
        settings = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], tol)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                program.solve("CLARABEL", max_step_fraction=step, warm_start=False, **settings)
            except cp.SolverError:
                continue
        if program.status in ("optimal", "infeasible", "unbounded"):
            return program.status, program.value
    return "unsolved", np.nan


class Reference:
    """A case in cvxpy, in the weights of its own features."""

    def __init__(self, case):
        self.case = case
        self.betas = {f: cp.Variable(len(beta)) for f, beta in case.betas.items()}
        self.numbers = {f: cp.Variable() if free else 0.0 for f, free in case.intercepts.items()}
        self.numbers |= {c: cp.Variable(size or ()) for c, size in case.sizes.items()}
        r = case.by_features(self.betas, self.numbers, cp.multiply)
        terms = [*(price(r) for price in case.prices), *(risk.by_hand(r) for risk in case.risks)]
        terms += [g.lam * g.by_hand(self.betas) for g in case.groups.values() if not g.radius]
        for f, (name, lam) in case.powers.items():
            beta = self.betas[f]
            size = cp.sum_squares(beta) if name == "squared" else PENALTIES[name][1](cp.norm(beta))
            terms.append(lam * size)
        self.objective = cp.sum(terms)
        self.excesses = {name: limit.excess(r) for name, limit in case.limits.items()}
        self.excesses |= {n: cp.norm(self.betas[f]) - most for n, (f, most) in case.balls.items()}
        self.excesses |= {n: risk.by_hand(r) - most for n, (risk, most) in case.caps.items()}
        self.excesses |= {
            n: g.by_hand(self.betas) - g.radius for n, g in case.groups.items() if g.radius
        }
        self.equalities = {name for name, limit in case.limits.items() if limit.sense == "=="}
        self.constraints = {
            name: e == 0 if name in self.equalities else e <= 0 for name, e in self.excesses.items()
        }
        self.status, self.optimum = _solved(self.objective, list(self.constraints.values()))
        if self.status == "optimal":
            self.multipliers = {n: np.ravel(c.dual_value) for n, c in self.constraints.items()}
            unknowns = [*self.betas.values(), *self.numbers.values()]
            self.point = [(x, x.value) for x in unknowns if isinstance(x, cp.Variable)]
            self.is_unique = self._has_unique_multipliers()

    def _has_unique_multipliers(self):
        """They are if the objective is smooth, and the active constraints clearly independent."""
        case = self.case
        smooth = all(LOSSES[risk.loss].smooth for risk in case.risks)
        smooth &= not (case.balls or case.groups or case.caps)
        if not (
            smooth and case.limits and {name for name, _ in case.powers.values()} == {"squared"}
        ):
            return False
        gradients = []
        for e in self.excesses.values():
            known = {x.id: g.toarray() if hasattr(g, "toarray") else g for x, g in e.grad.items()}
            blocks = [
                np.reshape(known.get(x.id, np.zeros(x.size * e.size)), (x.size, e.size))
                for x, _ in self.point
            ]
            gradients.append(np.vstack(blocks)[:, np.abs(np.ravel(e.value)) < 1e-2])
        active = np.hstack(gradients)
        return bool((np.linalg.eigvalsh(active.T @ active) > 0.02).all())

    def lagrangian(self, multipliers):
        """Its least value near the optimum, which it equals just if the multipliers are optimal."""
        terms = [cp.sum(cp.multiply(multipliers[name], e)) for name, e in self.excesses.items()]
        near = [cp.abs(x - value) <= 1 for x, value in self.point]
        return _solved(self.objective + cp.sum(terms), near)[1]

    def are_in_conflict(self, names):
        return _solved(0, [self.constraints[name] for name in names])[0] == "infeasible"


def faults(reference, solution):
    """Each way in which the solution is wrong."""
    case, message = reference.case, solution.message
    if reference.status not in (case.status, "unsolved"):
        yield f"cvxpy finds it {reference.status}"
    if solution.status != case.status:
        yield f"{solution.status} at a gap of {solution.certificate.relative_gap:.1e}: {message}"
    elif case.status == "infeasible":
        named = [name for name in case.limits if name in message]
        named += list(case.balls) if "norms" in message else []
        if "bystander" in named or not reference.are_in_conflict(named):
            yield f"the wrong constraints are named: {message}"
    elif case.status == "unbounded" and "runaway" not in message:
        yield f"the wrong unknowns are named: {message}"
    if solution.status == "optimal":
        yield from _violations(case, solution)
    if reference.status == "optimal":
        yield from _disagreements(reference, solution)


def _violations(case, solution):
    """An inequality holds exactly, unless it may have no room and the certificate names it."""
    functions, assumptions = {f: solution[f] for f in case.spaces}, solution.certificate.assumptions
    reading = case.by_calls(functions, {c: solution[c] for c in case.sizes})
    stated = re.search(r"a violation of up to (\S+) is allowed in (.*)", "\n".join(assumptions))
    for name, limit in case.limits.items():
        excess, allowed = limit.excess(reading), 0.0
        if stated and name in stated[2] and not limit.has_room:
            allowed = float(stated[1]) + 1e-12  # for the rounding of this evaluation
        elif not limit.has_room and any("with equality" in each for each in assumptions):
            allowed = 1e-12
        if (worst := np.max(np.abs(excess) if limit.sense == "==" else excess)) > allowed:
            yield f"{name} is violated by {worst:.1e}"
        if limit.sense != "==" and np.min(solution[name]) < 0:
            yield f"{name} has a negative multiplier"
    for name, (risk, most) in case.caps.items():
        each = LOSSES[risk.loss].loss.value(risk.expression(reading), risk.y)
        if (excess := risk.factor * np.average(each, weights=risk.weights) - most) > 0:
            yield f"{name} is exceeded by {excess:.1e}"
    for name, (f, radius) in case.balls.items():
        if functions[f].norm() > radius or solution[name] < 0:
            yield f"{name} has the norm {functions[f].norm()} and the multiplier {solution[name]}"


def _disagreements(reference, solution):
    certificate, optimum = solution.certificate, reference.optimum
    slack, lower, upper = (
        _ACCURACY * (1 + abs(optimum)),
        certificate.lower_bound,
        certificate.upper_bound,
    )
    if not lower - slack <= optimum <= upper + slack:
        yield f"the bounds {lower:.9g} to {upper:.9g} leave out cvxpy's {optimum:.9g}"
    if solution.status != "optimal":
        return
    if abs(certificate.primal_objective - optimum) > 50 * slack:
        yield f"the objective is {certificate.primal_objective:.9g}, and cvxpy's {optimum:.9g}"
    multipliers = {name: solution[name] for name in reference.constraints}
    if multipliers and (least := reference.lagrangian(multipliers)) < optimum - 100 * slack:
        yield f"the multipliers bound the optimum {optimum:.9g} only by {least:.9g}"
    if reference.is_unique:
        ours, theirs = (np.hstack(list(m.values())) for m in (multipliers, reference.multipliers))
        if np.abs(ours - theirs).max() > 0.03 * np.abs(theirs).max() + 3e-3 * (1 + abs(optimum)):
            yield f"the multipliers are {ours.round(4)}, and cvxpy's {theirs.round(4)}"


def attempt(case, backend, **options):
    """The solution, or None if the backend says that it cannot take the problem."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        try:
            return solve(case.problem, backend=backend, n_jobs=1, **options)
        except InputError as error:
            if backend == "auto" or "cannot take this problem" not in str(error):
                raise
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--backends", nargs="+", default=BACKENDS, choices=BACKENDS)
    parser.add_argument("--only", type=int, nargs="+", help="these cases alone, in full")
    parser.add_argument("--grouped", action="store_true", help="add groups and bounds on risks")
    parser.add_argument("--time-limit", type=float, default=20, help="seconds for each solve")
    options = parser.parse_args()
    totals, slowest = {backend: Counter() for backend in options.backends}, {}
    for number in options.only or range(options.count):
        reference = Reference(
            case := (GroupedCase if options.grouped else Case)(options.seed, number)
        )
        if reference.status == "unsolved" or options.only:
            print(f"{number} cvxpy: {reference.status}, {reference.optimum} [{case}]")
        for backend, total in totals.items():
            start = time.process_time()
            try:
                solution = attempt(case, backend, time_limit=options.time_limit)
                seconds = time.process_time() - start
                found = solution and list(faults(reference, solution))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                solution, seconds = None, time.process_time() - start
                found = [f"{error!r} at {place.filename.rpartition('/')[2]}:{place.lineno}"]
                if options.only:
                    traceback.print_exc()
            total.update(solves=int(found is not None), faulty=int(bool(found)), seconds=seconds)
            slowest[backend] = max(slowest.get(backend, (0, 0)), (seconds, number))
            if options.only:
                print(f"{number} {backend}: {solution}")
            if found:
                text = " | ".join(each if options.only else each[:130] for each in found)
                print(f"{number} {backend}: {text} [{case}]", flush=True)
    for backend, total in totals.items():
        print(
            f"{backend:>6}: {total['solves']} solves, {total['faulty']} faulty, "
            f"{total['seconds']:.1f} s of CPU; slowest: case {slowest[backend][1]}, "
            f"{slowest[backend][0]:.1f} s"
        )
