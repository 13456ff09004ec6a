"""Numbered risks, and bounds on them, in the primal and in the dual; see `form.caps`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelopt.losses.base import Formulas
from kernelopt.losses.joint import JointLoss
from kernelopt.modelling.affine import Condition
from kernelopt.modelling.describe.notation import Notation, Paired
from kernelopt.modelling.describe.parts import as_written, loss_formulas
from kernelopt.modelling.describe.typeset import GAP, few, signed, text, total
from kernelopt.modelling.objectives import Risk, RiskBound

_PRIMAL = r"+ \sum w_# \ell_#(p_#, y_#)"


class _Cap(NamedTuple):
    name: str
    multiplier: str
    numbers: list[int]
    bound: float


class Risks:
    """The objective's and then the bounded ones, numbered from 1. Each method writes a part."""

    def __init__(self, objective: Sequence[Risk], constraints: Mapping[str, Condition]) -> None:
        self.risks, self.caps = dict(enumerate(objective, 1)), list[_Cap]()
        self.own = list(self.risks)
        for place, (name, each) in enumerate(constraints.items()):
            if isinstance(each, RiskBound):
                self.risks |= (added := dict(enumerate(each.risks, len(self.risks) + 1)))
                self.caps.append(_Cap(name, rf"\mu_{{{place}}}", list(added), float(each.bound)))
        self.numbers = list(self.risks)
        self.pairs = [
            Paired(part, f"u_{{{k}}}" if risk.width is None else f"u_{{{k},{column}}}")
            for k, risk in self.risks.items()
            for column, part in enumerate(risk.parts(), 1)
        ]

    def _sum(self, numbers: list[int], term: str) -> list[str]:
        """Over these risks, whose number takes the place of #."""

        def write(k: int) -> str:
            return as_written(term, self.risks[k].loss).replace("#", f"{{{k}}}")

        return few(numbers, write, "risks", term[:2])

    def _formulas(self, k: int) -> tuple[Formulas, list[str]]:
        return loss_formulas(self.risks[k].loss, rf"\ell_{{{k}}}")

    def primal_terms(self) -> list[str]:
        return self._sum(self.own, _PRIMAL)

    def bounds(self) -> list[str]:
        def write(cap: _Cap) -> str:
            risk = total(self._sum(cap.numbers, _PRIMAL))
            return rf"{text(cap.name)}: \quad {risk} \le {cap.bound:g}"

        return few(self.caps, write, "bounds")

    def losses(self, notation: Notation) -> list[str]:
        def write(k: int) -> str:
            formulas, values = self._formulas(k)
            risk = self.risks[k]
            parts = ", ".join(
                few(risk.parts(), lambda p: total(notation.terms(p)).strip(), "columns")
            )
            entries = f"p_{{{k}}} = " + (parts if risk.width is None else f"[{parts}]")
            head = as_written(rf"\ell_{{{k}}}(p, y) = ", risk.loss)
            return GAP.join([entries, head + formulas.loss, *values])

        return few(self.numbers, write, "risks")

    def dual_unknowns(self) -> list[str]:
        vectors = few(self.numbers, lambda k: f"u_{{{k}}}", "vectors")
        return vectors + few(self.caps, lambda cap: cap.multiplier, "multipliers")

    def dual_terms(self) -> list[str]:
        def write(cap: _Cap) -> str:
            mu = cap.multiplier
            terms = self._sum(cap.numbers, rf"- {mu} \sum w_# \phi_#(u_# / ({mu} w_#), y_#)")
            return " ".join([*terms, signed(-cap.bound, mu)]).strip()

        own = self._sum(self.own, r"- \sum w_# \phi_#(u_# / w_#, y_#)")
        return own + few(self.caps, write, "bounds", "- ")

    def domains(self) -> list[str]:
        def domain(k: int) -> str:
            formulas, values = self._formulas(k)
            weight = f"w_{{{k}}}"
            weight = next(
                (f"({c.multiplier} {weight})" for c in self.caps if k in c.numbers), weight
            )
            entries = [f"v = u_{{{k}}} / {weight}", *[f"y = y_{{{k}}}"] * ("y" in formulas.domain)]
            return formulas.domain + text(" for ") + GAP.join(entries + values)

        def sign(cap: _Cap) -> str:
            return cap.multiplier + r" \ge 0" + text(f" (for {cap.name})")

        limited = [k for k in self.numbers if self._formulas(k)[0].domain]
        return few(limited, domain, "risks") + few(self.caps, sign, "multipliers")

    def conjugates(self) -> list[str]:
        def write(k: int) -> str:
            formulas, values = self._formulas(k)
            used = [value for value in values if value.split()[0] in formulas.phi]
            return GAP.join([rf"\phi_{{{k}}}(v, y) = {formulas.phi}", *used])

        return few(self.numbers, write, "risks")

    def weights(self) -> str:
        def write(k: int) -> str:
            risk = self.risks[k]
            used = risk.counts[risk.counts > 0]
            each, value = float(risk.factor) * used[0], text("the given weights")
            if (used == used[0]).all():
                is_mean = len(used) > 1 and abs(each * len(used) - 1) < 1e-12
                value = f"1 / {len(used)}" if is_mean else f"{each:.6g}"
            if isinstance(risk.loss, JointLoss):
                own = "1" if (used == 1).all() else text("the given weights")
                value = value if (used == 1).all() else f"{float(risk.factor):.6g}"
                value += f"{GAP}s_i = {own}"
            share = f"{len(used):,} of " if len(used) < len(risk.counts) else ""
            return f"w_{{{k}}} = {value}" + text(f" on {share}{len(risk.counts):,} entries")

        return GAP.join(few(self.numbers, write, "risks"))
