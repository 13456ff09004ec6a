"""The formulas of losses and penalties, and of their conjugates."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelopt.base.parts import is_builtin, is_plain
from kernelopt.losses.base import Formulas
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.offset_models import EnclosingBall
from kernelopt.modelling.describe.typeset import few, signed, text, total
from kernelopt.numerics.norms import dual_exponent
from kernelopt.penalties import NormBall, RadialPenalty
from kernelopt.penalties.binding import exponent


def loss_formulas(loss: Any, letter: str = r"\ell") -> tuple[Formulas, list[str]]:
    """The formulas, and the values of the symbols in them."""
    if isinstance(loss, JointLoss):
        own = getattr(loss, "_formulas", None) if is_builtin(loss) else None
        own, letter = own or Formulas(text(repr(loss)), ""), letter.replace(r"\ell", "L")
        return dataclasses.replace(
            own, phi=own.phi or rf"\sup_p -v^{{\top}} p - {letter}(p, y)"
        ), []
    if not (is_builtin(loss) and hasattr(loss, "_formulas")):
        return Formulas(text(repr(loss)), rf"\sup_p -v p - {letter}(p, y)"), []
    values = {field.name: getattr(loss, field.name) for field in dataclasses.fields(loss)}
    if isinstance(loss, EnclosingBall) and loss.nu is None:
        values["nu"] = 1
    escaped = {name: name if len(name) == 1 else "\\" + name for name in values}
    return loss._formulas, [f"{escaped[name]} = {value:g}" for name, value in values.items()]


def norm_of(entries: Sequence[str], scales: Sequence[float], q: float) -> str:
    """The q-norm of the entries times their scales, in brackets of some kind."""
    each = [total([signed(scale, entry)]) for entry, scale in zip(entries, scales, strict=True)]
    if q == 1:
        return f"({' + '.join(few(each, str, 'norms'))})"
    listed = ", ".join(few(each, str, "norms"))
    return rf"\max({listed})" if q == math.inf else rf"\|({listed})\|_{{{q:.6g}}}"


def dual_norm(entries: Sequence[str], scales: Sequence[float], q: float) -> str:
    return norm_of(entries, [1 / scale for scale in scales], dual_exponent(q))


def as_written(formula: str, loss: Any) -> str:
    """A joint loss L takes whole vectors, so it stands in no sum, and has one weight."""
    if not isinstance(loss, JointLoss):
        return formula
    formula = re.sub(r"\\sum(_i)? (?=w_)", "", formula).replace(r"\ell", "L")
    return re.sub(r"\b([wpvuy])_i\b(?=[ ,)])", r"\1", formula)


class Radial(NamedTuple):
    """h(r): a sum of weighted penalties for r up to `radius`, times the symbol `lam` if given."""

    terms: Sequence[tuple[float, RadialPenalty]]
    radius: float
    lam: str = ""

    @property
    def _finite(self) -> list[tuple[float, RadialPenalty]]:
        return [(weight, part) for weight, part in self.terms if not is_plain(part, NormBall)]

    def at(self, r: str) -> str:
        """As a term of the primal."""

        def write(term: tuple[float, RadialPenalty]) -> str:
            p = exponent(term[1])
            power = {1.0: "", 2.0: "^2"}.get(p, f"^{{{p:g}}}")
            return signed(term[0], r + power if p else f"{text(repr(term[1]))}({r})")

        terms = few(self._finite, write, "penalties", "+ ")
        if not (self.lam and terms):
            return " ".join(terms)
        return f"+ {self.lam} " + (total(terms) if len(terms) == 1 else f"({total(terms)})")

    def conjugate(self, z: str) -> tuple[str, str]:
        """-h*(z) as a term of the dual, and its domain. Either may be empty."""
        powers, weight = {exponent(p) for _, p in self._finite}, sum(w for w, _ in self._finite)
        if not powers:
            return signed(-self.radius, z), ""
        if powers == {2} and self.radius == math.inf:
            divisor = total([signed(4 * weight, self.lam)])
            return f"- {z}^2 / " + (f"({divisor})" if self.lam else divisor), ""
        if powers == {1} and self.radius == math.inf:
            return "", rf"{z} \le {total([signed(weight, self.lam)])}"
        within = r"r \ge 0" if self.radius == math.inf else rf"0 \le r \le {self.radius:g}"
        h = total([self.at("r")])
        h = h if self.lam or len(self._finite) == 1 else f"({h})"
        return rf"- \sup_{{{within}}} ({z} r - {h})", ""
