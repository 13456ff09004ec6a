"""The primal and the dual of a `Minimize`. Sums and losses run over the entries of vectors."""

from typing import TYPE_CHECKING, Any

from kernelopt.base.parts import is_plain
from kernelopt.modelling.describe.notation import Notation, Paired, limits_of
from kernelopt.modelling.describe.parts import Radial, dual_norm
from kernelopt.modelling.describe.risks import Risks
from kernelopt.modelling.describe.typeset import GAP, Lines, few, text, total
from kernelopt.modelling.norms import Norms, functions_in
from kernelopt.modelling.unknowns import Function
from kernelopt.penalties import NormBall
from kernelopt.penalties.separate import terms_of

if TYPE_CHECKING:
    from kernelopt.modelling.minimize import Minimize


def lines_of_minimize(problem: "Minimize") -> Lines:
    writer = _Writer(problem)
    return [*writer.primal(), *writer.dual(), ("with", writer.legend())]


class _Writer:
    """Risks are numbered from 1, and multipliers like their constraints, from 0."""

    def __init__(self, problem: "Minimize") -> None:
        self.problem, self.affine = problem, problem.objective._affine
        self.risks = Risks(problem._risks, problem.constraints)
        self.limits = limits_of(problem.constraints)
        self.placed = {each.function: each for each in problem._layout.functions.values()}
        self.functions, self.variables = list(self.placed), list(problem.variables.values())
        terms, penalties = terms_of(problem._layout.form.cost), problem._penalties
        own = (self.functions[term.members[0]] for term in terms if len(term.members) == 1)
        each = zip([*own, *problem._layout.groups], terms, strict=True)
        self.radial = {f: Radial(penalties[f], term.cost.radius) for f, term in each}
        pairs = [*self.risks.pairs, *(limit.paired for limit in self.limits)]
        pairs += [] if self.affine is None else [Paired(self.affine, "", -1.0)]
        names = {each: name for name, each in (problem.functions | problem.variables).items()}
        self.notation = Notation(names, pairs)

    def _of(self, letter: str, function: Function) -> str:
        return f"{letter}_{{{self.notation.name(function)}}}"

    def _terms_with(self, function: Function) -> list[Function | Norms]:
        return [subject for subject in self.radial if function in functions_in(subject)]

    def _share(self, function: Function, subject: Function | Norms) -> str:
        """Of a function's z, which the penalties that hold it divide among them."""
        if len(terms := self._terms_with(function)) == 1:
            return self._of("z", function)
        return f"s_{{{self.notation.name(function)},{terms.index(subject) + 1}}}"

    def _pull_of(self, subject: Function | Norms) -> str:
        """The argument of a penalty's conjugate."""
        each = [self._share(f, subject) for f in functions_in(subject)]
        return dual_norm(each, subject.scales, subject.q) if isinstance(subject, Norms) else each[0]

    def primal(self) -> Lines:
        notation = self.notation

        def penalty(f: Function | Norms) -> str:
            return self.radial[f].at(notation.norm(f))

        def ball(f: Function | Norms) -> str:
            return rf"{notation.norm(f)} \le {self.radial[f].radius:g}"

        risks = self.risks.losses(notation)
        unknowns = few(self.functions, notation.name, "functions")
        unknowns += few(self.variables, notation.name, "variables")
        terms = self.risks.primal_terms()
        terms += few([f for f in self.radial if penalty(f)], penalty, "penalties", "+ ")
        terms += [] if self.affine is None else notation.terms(self.affine)
        balls = [
            f for f, h in self.radial.items() if any(is_plain(p, NormBall) for _, p in h.terms)
        ]
        limits = notation.constraints(self.problem.constraints, self.limits)
        return [
            ("primal", [rf"\min_{{{', '.join(unknowns)}}} \quad {total(terms)}"]),
            ("subject to", limits + self.risks.bounds() + few(balls, ball, "bounds")),
            ("where", risks),
        ]

    def dual(self) -> Lines:
        notation = self.notation

        def balance(unknown: Any) -> str:
            is_function = isinstance(unknown, Function)
            name = self._of("b", unknown) if is_function else notation.name(unknown)
            return f"{total(notation.balance(unknown))} = 0{text(' (for ')}{name}{text(')')}"

        def shares(f: Function) -> str:
            each = [self._share(f, subject) for subject in self._terms_with(f)]
            return rf"{self._of('z', f)} = {' + '.join(each)}{GAP}{', '.join(each)} \ge 0"

        def pull(f: Function) -> str:
            return rf"{self._of('z', f)} = \|{total(notation.pull(f, self._of('k', f)))}\|"

        unknowns = self.risks.dual_unknowns()
        unknowns += few(self.limits, lambda limit: limit.paired.dual, "multipliers")
        conjugates = [h.conjugate(self._pull_of(f)) for f, h in self.radial.items()]
        shared = [f for f in self.functions if len(self._terms_with(f)) > 1]
        unknowns += ["s"] * bool(shared)
        terms = self.risks.dual_terms()
        terms += few([term for term, _ in conjugates if term], str, "penalties", "- ")
        terms += notation.constants(self.limits)
        free = [f for f in self.functions if self.placed[f].intercept >= 0]
        limits = few(free, balance, "intercepts") + few(self.variables, balance, "variables")
        limits += self.risks.domains() + few(shared, shares, "functions")
        limits += notation.multipliers(self.limits)
        limits += few([bound for _, bound in conjugates if bound], str, "bounds")
        return [
            ("dual", [rf"\max_{{{', '.join(unknowns)}}} \quad {total(terms)}"]),
            ("subject to", limits),
            ("where", few(self.functions, pull, "functions") + self.risks.conjugates()),
        ]

    def legend(self) -> list[str]:
        notation = self.notation

        def function(f: Function) -> str:
            intercept = text("intercept ") + self._of("b", f) if f.fit_intercept else ""
            if f.fit_intercept and self.placed[f].intercept < 0:
                intercept += " = 0" + text(" (redundant)")
            kernel = f"{notation.name(f)}: {text('kernel ')}{self._of('k', f)} = {text(f.kernel)}"
            return GAP.join([kernel, intercept or text("no intercept")])

        def variable(each: Any) -> str:
            size = f"{each.size:,} free numbers" if each.size > 1 else "a free number"
            return f"{notation.name(each)}: {text(size)}"

        return [
            *few(self.functions, function, "functions"),
            GAP.join(few(self.variables, variable, "variables")),
            self.risks.weights(),
            *notation.legend(),
        ]
