"""The primal and the dual of a `Problem`."""

import math
from typing import TYPE_CHECKING

from kernelopt.base.parts import summands
from kernelopt.kernels.learned import Learned
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.offset_models import EnclosingBall, OffsetModel
from kernelopt.modelling.describe.notation import Notation, limits_of
from kernelopt.modelling.describe.parts import Radial, as_written, loss_formulas
from kernelopt.modelling.describe.risks import Risks
from kernelopt.modelling.describe.typeset import GAP, Lines, few, signed, text, total
from kernelopt.penalties.bound import CoefficientCost

if TYPE_CHECKING:
    from kernelopt.modelling.problem import Problem


def _penalty(problem: "Problem") -> tuple[str, str, str]:
    """Its term in the primal, its term in the dual, and the dual's domain."""
    cost = problem._form.cost
    if not isinstance(cost, CoefficientCost):
        penalty, ((cost, _),) = summands(problem.penalty), problem._form.costs
        h = Radial(penalty.terms, cost.radius, r"\lambda")  # type: ignore[arg-type]
        constant, (conjugate, domain) = signed(penalty.constant, r"\lambda"), h.conjugate("z")
        return f"{h.at('r')} {constant}", f"{conjugate} {constant}", domain
    if cost.l2 == 0:
        return r"+ \lambda \sum_j |a_j|", "", r"\max_j |(K u)_j| \le \lambda"
    primal = rf"+ {cost.l1:g} \sum_j |a_j| + {cost.l2:g} \sum_j a_j^2"
    return primal, rf"- \sum_j \max(0, |(K u)_j| - {cost.l1:g})^2 / {4 * cost.l2:g}", ""


def lines_of_problem(problem: "Problem") -> Lines:
    """With constraints f is no longer K a on the training rows, and is written as a function."""
    loss, form, size = problem.loss, problem._form, problem.X.shape[0]
    training, stated = problem._stated or (None, {})
    limits = limits_of(stated)
    risks = Risks((), stated)
    pairs = [*risks.pairs, *(limit.paired for limit in limits)]
    notation = Notation({training.function: "f"} if training else {}, pairs)
    formulas, values = loss_formulas(loss)
    penalty, conjugate, domain = _penalty(problem)
    balance, intercept = [r"+ \sum_i u_i"], form.offsets.has_intercept
    variables, prediction = (["a", "b"], "K a + b") if intercept else (["a"], "K a")
    r, z = (r"r^2 = a^{\top} K a", r"z^2 = u^{\top} K u") if form.cost.radial else ("", "")
    kernel = "K = " + text(f"{problem.kernel!r} on {size:,} rows")
    learned = []
    if training:
        f, inputs = training.function, notation.inputs(training)
        variables, prediction = ["f"], f"f({inputs})"
        pull = [rf"+ k(\cdot, {inputs}) u", *notation.pull(f, "k")]
        r, z = r"r = \|f\|", rf"z = \|{total(pull)}\|"
        balance += notation.balance(f)
        kernel = f"f: {text('kernel ')}k = {text(problem.kernel)}{GAP}"
        kernel += text("with an intercept" if intercept else "no intercept")
    if isinstance(problem.kernel, Learned):
        letter, power = "k" if training else "K", f"{problem.kernel.p:g}"
        variables.append(r"\eta")
        learned = [
            rf"{letter} = \sum_m \eta_m {letter}_m{GAP}\eta \ge 0{GAP}\|\eta\|_{{{power}}} \le 1"
        ]
        z = z.replace(" = ", r" = \sup_{\eta} ", 1)
        kernel = kernel.replace(f"{letter} = ", f"{letter}_m: {text('the parts of ')}", 1)
    shown = {math.inf, *(getattr(each, "radius", None) for each in stated.values())}
    ball = [rf"r \le {cost.radius:g}" for cost, _ in form.costs if cost.radius not in shown]
    dual_limits, price = [domain, f"{total(balance)} = 0" if intercept else ""], ""
    if problem.covariates is not None:
        variables.append("c")
        prediction += " + Z c"
        dual_limits.append(r"Z^{\top} u = 0")
        values.append("Z = " + text("the covariates"))
    if isinstance(loss, OffsetModel):
        sign = r" \ge 0" if form.offsets.least.max() == 0 else ""
        variables.append("\\" + loss._offset_name + sign)
        price = loss._price_formula
        dual_limits.append(loss._constraint_formula)
    if formulas.domain:
        dual_limits.append(formulas.domain + text(" in each row"))
    weights = f"1 / {size}" if problem.sample_weight is None else r"s_i / \sum_j s_j"
    if isinstance(loss, EnclosingBall) and loss.nu is None:
        weights = "2" + text(" (an exact penalty)")
    weights = f"w_i = {weights}"
    if isinstance(loss, JointLoss):
        unweighted = problem.sample_weight is None
        weights = as_written(weights, loss).replace("s_i /", "1 /") + GAP + "s_i = "
        weights += "1" if unweighted else text("the sample weights")
    primal = total([as_written(r"+ \sum_i w_i \ell(p_i, y_i)", loss), price, penalty.strip()])
    dual = total(
        [
            as_written(r"- \sum_i w_i \phi(v_i, y_i)", loss),
            conjugate.strip(),
            *risks.dual_terms(),
            *notation.constants(limits),
        ]
    )
    duals = [
        "u",
        *risks.dual_unknowns(),
        *few(limits, lambda limit: limit.paired.dual, "multipliers"),
    ]
    values = [rf"\lambda = {problem.lam:.6g}", weights, *values]
    return [
        ("primal", [rf"\min_{{{', '.join(variables)}}} \quad {primal}"]),
        ("subject to", [*learned, *ball, *notation.constraints(stated, limits), *risks.bounds()]),
        (
            "where",
            [
                _listed(f"p = {prediction}", r),
                as_written(r"\ell(p, y) = ", loss) + formulas.loss,
                *risks.losses(notation),
            ],
        ),
        ("dual", [rf"\max_{{{', '.join(duals)}}} \quad {dual}"]),
        ("subject to", [_listed(*dual_limits), *risks.domains(), *notation.multipliers(limits)]),
        (
            "where",
            [
                _listed(as_written("v_i = u_i / w_i ", loss).strip(), z),
                rf"\phi(v, y) = {formulas.phi}",
                *risks.conjugates(),
            ],
        ),
        ("with", [_listed(*values), kernel, risks.weights(), *notation.legend()]),
    ]


def _listed(*formulas: str) -> str:
    return GAP.join(filter(None, formulas))
