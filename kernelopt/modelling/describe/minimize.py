"""The primal and the dual of a `Minimize`. Sums and losses run over the entries of vectors."""

from typing import TYPE_CHECKING, Any

from kernelopt.base.parts import is_plain
from kernelopt.losses.base import Formulas
from kernelopt.modelling.describe.notation import Notation, Paired, limits_of
from kernelopt.modelling.describe.parts import Radial, loss_formulas
from kernelopt.modelling.describe.typeset import GAP, Lines, few, text, total
from kernelopt.modelling.unknowns import Function
from kernelopt.penalties import NormBall

if TYPE_CHECKING:
    from kernelopt.modelling.minimize import Minimize


def lines_of_minimize(problem: "Minimize") -> Lines:
    writer = _Writer(problem)
    return [*writer.primal(), *writer.dual(), ("with", writer.legend())]


class _Writer:
    """Risks are numbered from 1, and multipliers like their constraints, from 0."""

    def __init__(self, problem: "Minimize") -> None:
        self.problem, self.affine = problem, problem.objective._affine
        self.risks = dict(enumerate(problem._risks, 1))
        self.numbers, self.limits = list(self.risks), limits_of(problem.constraints)
        self.placed = {each.function: each for each in problem._layout.functions.values()}
        self.functions, self.variables = list(self.placed), list(problem.variables.values())
        costs = zip(self.functions, problem._layout.form.costs, strict=True)
        penalties = problem._penalties
        self.radial = {f: Radial(penalties[f], cost.radius) for f, (cost, _) in costs}
        pairs = [Paired(risk.predictions, f"u_{{{k}}}") for k, risk in self.risks.items()]
        pairs += [limit.paired for limit in self.limits]
        pairs += [] if self.affine is None else [Paired(self.affine, "", -1.0)]
        names = {each: name for name, each in (problem.functions | problem.variables).items()}
        self.notation = Notation(names, pairs)

    def _of(self, letter: str, function: Function) -> str:
        return f"{letter}_{{{self.notation.name(function)}}}"

    def _formulas(self, k: int) -> tuple[Formulas, list[str]]:
        return loss_formulas(self.risks[k].loss, rf"\ell_{{{k}}}")

    def _sum(self, term: str) -> list[str]:
        """Over the risks, whose number takes the place of #."""
        return few(self.numbers, lambda k: term.replace("#", f"{{{k}}}"), "risks", term[:2])

    def primal(self) -> Lines:
        notation = self.notation

        def risk(k: int) -> str:
            formulas, values = self._formulas(k)
            entries = f"p_{{{k}}} = {total(notation.terms(self.risks[k].predictions))}"
            return GAP.join([entries, rf"\ell_{{{k}}}(p, y) = {formulas.loss}", *values])

        def penalty(f: Function) -> str:
            return self.radial[f].at(notation.norm(f))

        def ball(f: Function) -> str:
            return rf"{notation.norm(f)} \le {self.radial[f].radius:g}"

        risks = few(self.numbers, risk, "risks")
        unknowns = few(self.functions, notation.name, "functions")
        unknowns += few(self.variables, notation.name, "variables")
        terms = self._sum(r"+ \sum w_# \ell_#(p_#, y_#)")
        terms += few([f for f in self.functions if penalty(f)], penalty, "penalties", "+ ")
        terms += [] if self.affine is None else notation.terms(self.affine)
        balls = [
            f for f, h in self.radial.items() if any(is_plain(p, NormBall) for _, p in h.terms)
        ]
        limits = notation.constraints(self.problem.constraints, self.limits)
        return [
            ("primal", [rf"\min_{{{', '.join(unknowns)}}} \quad {total(terms)}"]),
            ("subject to", limits + few(balls, ball, "bounds")),
            ("where", risks),
        ]

    def dual(self) -> Lines:
        notation = self.notation

        def balance(unknown: Any) -> str:
            is_function = isinstance(unknown, Function)
            name = self._of("b", unknown) if is_function else notation.name(unknown)
            return f"{total(notation.balance(unknown))} = 0{text(' (for ')}{name}{text(')')}"

        def domain(k: int) -> str:
            formulas, values = self._formulas(k)
            entries = [f"v = u_{{{k}}} / w_{{{k}}}", *[f"y = y_{{{k}}}"] * ("y" in formulas.domain)]
            return formulas.domain + text(" for ") + GAP.join(entries + values)

        def pull(f: Function) -> str:
            return rf"{self._of('z', f)} = \|{total(notation.pull(f, self._of('k', f)))}\|"

        def phi(k: int) -> str:
            formulas, values = self._formulas(k)
            used = [value for value in values if value.split()[0] in formulas.phi]
            return GAP.join([rf"\phi_{{{k}}}(v, y) = {formulas.phi}", *used])

        unknowns = few(self.numbers, lambda k: f"u_{{{k}}}", "vectors")
        unknowns += few(self.limits, lambda limit: limit.paired.dual, "multipliers")
        conjugates = [h.conjugate(self._of("z", f)) for f, h in self.radial.items()]
        terms = self._sum(r"- \sum w_# \phi_#(u_# / w_#, y_#)")
        terms += few([term for term, _ in conjugates if term], str, "penalties", "- ")
        terms += notation.constants(self.limits)
        free = [f for f in self.functions if self.placed[f].intercept >= 0]
        limits = few(free, balance, "intercepts") + few(self.variables, balance, "variables")
        limits += few([k for k in self.numbers if self._formulas(k)[0].domain], domain, "risks")
        limits += notation.multipliers(self.limits)
        limits += few([bound for _, bound in conjugates if bound], str, "bounds")
        return [
            ("dual", [rf"\max_{{{', '.join(unknowns)}}} \quad {total(terms)}"]),
            ("subject to", limits),
            ("where", few(self.functions, pull, "functions") + few(self.numbers, phi, "risks")),
        ]

    def legend(self) -> list[str]:
        notation = self.notation

        def function(f: Function) -> str:
            intercept = text("intercept ") + self._of("b", f) if f.fit_intercept else ""
            if f.fit_intercept and self.placed[f].intercept < 0:
                intercept += " = 0" + text(" (redundant)")
            kernel = f"{notation.name(f)}: {text('kernel ')}{self._of('k', f)} = {text(f.kernel)}"
            return GAP.join([kernel, intercept or text("no intercept")])

        def weight(k: int) -> str:
            risk = self.risks[k]
            used = risk.counts[risk.counts > 0]
            each, value = float(risk.factor) * used[0], text("the given weights")
            if (used == used[0]).all():
                is_mean = len(used) > 1 and abs(each * len(used) - 1) < 1e-12
                value = f"1 / {len(used)}" if is_mean else f"{each:.6g}"
            share = f"{len(used):,} of " if len(used) < len(risk.counts) else ""
            return f"w_{{{k}}} = {value}" + text(f" on {share}{len(risk.counts):,} entries")

        def variable(each: Any) -> str:
            size = f"{each.size:,} free numbers" if each.size > 1 else "a free number"
            return f"{notation.name(each)}: {text(size)}"

        return [
            *few(self.functions, function, "functions"),
            GAP.join(few(self.variables, variable, "variables")),
            GAP.join(few(self.numbers, weight, "risks")),
            *notation.legend(),
        ]
