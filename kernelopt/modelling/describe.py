"""A problem's primal and dual, written out."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any

from kernelopt.base.parts import is_builtin, summands
from kernelopt.form import Form
from kernelopt.losses.base import Formulas
from kernelopt.losses.offset_models import EnclosingBall, OffsetModel
from kernelopt.penalties.bound import CoefficientCost, RadialCost
from kernelopt.penalties.radial import PowerLaw

if TYPE_CHECKING:
    from kernelopt.modelling.problem import Problem

_PLAIN = [
    (r"\\(?:text|mathrm)\{([^}]*)\}", r"\1"),
    (r"\^\{\\top\} ?", "' "),
    (r"\^\{([^}]*)\}", r"^(\1)"),
    (r"_\{([^}]*)\}", r"_\1"),
    (r"\\le\b", "<="),
    (r"\\ge\b", ">="),
    (r"\\lambda", "lam"),
    (r"\\infty", "inf"),
    (r"\\ell", "l"),
    (r"\\quad", " "),
    (r"\\", ""),
    (r" +", " "),
    (r" ,", ","),
]


def _text(value: object) -> str:
    return r"\text{" + re.sub(r"[{}\\$]", "", str(value)) + "}"


def _loss_formulas(problem: "Problem") -> tuple[Formulas, list[str]]:
    """The formulas, and the values of the symbols in them."""
    loss: Any = problem.loss
    if not (is_builtin(loss) and hasattr(loss, "_formulas")):
        return Formulas(_text(repr(loss)), r"\sup_p -v p - \ell(p, y)"), []
    values = {field.name: getattr(loss, field.name) for field in dataclasses.fields(loss)}
    if isinstance(loss, EnclosingBall) and loss.nu is None:
        values["nu"] = 1
    escaped = {name: name if len(name) == 1 else "\\" + name for name in values}
    return loss._formulas, [f"{escaped[name]} = {value:g}" for name, value in values.items()]


def _radial(problem: "Problem", cost: RadialCost) -> tuple[str, str, list[str], list[str]]:
    """The penalty in the primal and in the dual, and the constraints that it adds to each."""
    terms = []
    for weight, part in summands(problem.penalty).terms:
        factor = "" if weight == 1 else f"{weight:g} "
        if isinstance(part, PowerLaw) and is_builtin(part):
            power = {1: "", 2: "^2"}.get(part._exponent, f"^{{{part._exponent:g}}}")  # type: ignore[call-overload]
            terms.append(factor + "r" + power)
        elif any(part is curved for _, curved in cost.curved):
            terms.append(factor + _text(repr(part)) + "(r)")
    if constant := summands(problem.penalty).constant:
        terms.append(f"{constant:g}")
    penalty = " + ".join(terms) if len(terms) == 1 else f"({' + '.join(terms)})"
    primal = rf" + \lambda {penalty}" if terms else ""
    ball = [rf"r \le {cost.radius:g}"] if cost.radius < float("inf") else []
    if terms == ["r^2"] and not ball:
        return primal, r" - z^2 / (4 \lambda)", [], []
    if terms == ["r"] and not ball:
        return primal, "", [], [r"z \le \lambda"]
    if not terms:
        return primal, f" - {cost.radius:g} z", ball, []
    return primal, rf" - \sup_r (z r - \lambda {penalty})", ball, []


def _coefficients(cost: CoefficientCost) -> tuple[str, str, list[str], list[str]]:
    if cost.l2 == 0:
        return r" + \lambda \sum_j |a_j|", "", [], [r"\max_j |(K u)_j| \le \lambda"]
    primal = rf" + {cost.l1:g} \sum_j |a_j| + {cost.l2:g} \sum_j a_j^2"
    return primal, rf" - \sum_j \max(0, |(K u)_j| - {cost.l1:g})^2 / {4 * cost.l2:g}", [], []


def _lines(problem: "Problem", form: Form) -> list[tuple[str, str]]:
    loss = problem.loss
    formulas, values = _loss_formulas(problem)
    separator, primal_norm, dual_norm = r", \quad ", "", ""
    if isinstance(form.cost, RadialCost):
        penalty, conjugate, primal_limits, dual_limits = _radial(problem, form.cost)
        primal_norm = separator + r"r^2 = a^{\top} K a"
        dual_norm = separator + r"z^2 = u^{\top} K u"
    else:
        assert isinstance(form.cost, CoefficientCost)
        penalty, conjugate, primal_limits, dual_limits = _coefficients(form.cost)
    variables, prediction, price = ["a"], "K a", ""
    if form.offsets.has_intercept:
        variables, prediction = ["a", "b"], "K a + b"
        dual_limits.append(r"\sum_i u_i = 0")
    if problem.covariates is not None:
        variables.append("c")
        prediction += " + Z c"
        dual_limits.append(r"Z^{\top} u = 0")
        values.append("Z = " + _text("the covariates"))
    if isinstance(loss, OffsetModel):
        sign = r" \ge 0" if form.offsets.least.max() == 0 else ""
        variables.append("\\" + loss._offset_name + sign)
        price = " " + loss._price_formula
        dual_limits.append(loss._constraint_formula)
    if formulas.domain:
        dual_limits.append(formulas.domain + _text(" in each row"))
    weights = f"1 / {form.size}" if problem.sample_weight is None else r"s_i / \sum_j s_j"
    if isinstance(loss, EnclosingBall) and loss.nu is None:
        weights = "2" + _text(" (an exact penalty)")
    lines = [
        (
            "primal",
            rf"\min_{{{', '.join(variables)}}} \quad \sum_i w_i \ell(p_i, y_i){price}{penalty}",
        ),
        ("subject to", separator.join(primal_limits)),
        ("where", f"p = {prediction}{primal_norm}"),
        ("", rf"\ell(p, y) = {formulas.loss}"),
        ("dual", rf"\max_{{u}} \quad -\sum_i w_i \phi(v_i, y_i){conjugate}"),
        ("subject to", separator.join(dual_limits)),
        ("where", f"v_i = u_i / w_i{dual_norm}"),
        ("", rf"\phi(v, y) = {formulas.phi}"),
        ("with", separator.join([rf"\lambda = {problem.lam:.6g}", f"w_i = {weights}", *values])),
        ("", "K = " + _text(f"{problem.kernel!r} on {form.size:,} rows")),
    ]
    return [line for line in lines if line[1]]


def as_latex(problem: "Problem", form: Form) -> str:
    rows = r" \\ ".join(
        rf"&\text{{{label}}} && {formula}" for label, formula in _lines(problem, form)
    )
    return rf"$$\begin{{aligned}} {rows} \end{{aligned}}$$"


def as_text(problem: "Problem", form: Form) -> str:
    lines = []
    for label, formula in _lines(problem, form):
        formula = re.sub(r"\\(m..)_\{(.*?)\} \\quad", r"\1imise over \2:", formula)
        for pattern, replacement in _PLAIN:
            formula = re.sub(pattern, replacement, formula)
        heading = label if label in ("primal", "dual", "with") else f"  {label}"
        lines.append(f"{heading:<14}{formula}")
    return "\n".join(lines)
