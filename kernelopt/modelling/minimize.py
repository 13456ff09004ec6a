"""A problem in several functions, with constraints."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import plural
from kernelopt.form import Form
from kernelopt.form.reduction import reduce
from kernelopt.gram import GramSource
from kernelopt.losses import JointLoss
from kernelopt.modelling import describe
from kernelopt.modelling.affine import (
    ONE,
    Affine,
    Condition,
    Constraint,
    as_affine,
    leaves_of,
)
from kernelopt.modelling.layout import ROUNDED, Layout, Placed, Statement, lay_out
from kernelopt.modelling.norms import Norms, functions_in
from kernelopt.modelling.objectives import NormBound, Objective, Risk, RiskBound, as_weight
from kernelopt.modelling.points import gather
from kernelopt.modelling.symbolic import Unsolved, refuse_cvxpy
from kernelopt.modelling.terms import part_of, terms_of_risks
from kernelopt.modelling.unknowns import Evaluation, Function, Variable
from kernelopt.penalties import NormBall, RadialPenalty
from kernelopt.penalties.algebra import Sum

_EPIGRAPH = "the objective's affine term"


class Minimize(Unsolved):
    """Minimise a sum of risks, penalties and affine scalars, subject to constraints.

    It is validated when made, and never changes. Pass it to `solve`.

    Args:
        objective: Each function needs a penalty in it, or a bound on its norm.
        subject_to: Constraints: `<=`, `>=` or `==` between affine expressions, `risk <= c`, and
            `f.norm() <= r` or the same for a sum of norms. A dict names them; in a list they are
            "constraint 0" and so on.

    Attributes:
        functions: Each `Function`, by its name.
        variables: Each `Variable`, by its name.
        constraints: Each constraint, by its name.
    """

    objective: Objective
    functions: dict[str, Function]
    variables: dict[str, Variable]
    constraints: dict[str, Condition]

    def __init__(self, objective: Any, subject_to: Any = ()) -> None:
        objective, constraints = Objective.of(objective), named_constraints(subject_to)
        expressions = [risk.predictions for risk in objective._risks]
        expressions += [] if objective._affine is None else [objective._affine]
        leaves = leaves_of([*expressions, *affine_parts(constraints)])
        functions = [leaf.function for leaf in leaves if isinstance(leaf, Evaluation)]
        functions += [f for each in _subjects(objective, constraints) for f in functions_in(each)]
        if not functions:
            raise InputError("This problem has no Function. For numbers alone, use cvxpy.")
        variables = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        by_name = _named(dict.fromkeys(functions), "f"), _named(variables, "c")
        _require_distinct([*(name for each in by_name for name, _ in each), *constraints])
        set_fields(self, objective=objective, constraints=constraints)
        set_fields(self, functions=dict(by_name[0]), variables=dict(by_name[1]))
        _ = self._layout

    @cached_property
    def _layout(self) -> Layout:
        risks, penalties = self._risks, self._penalties
        return _plain_layout(self, risks, penalties) or lay_out(_statement(self, risks, penalties))

    @property
    def _risks(self) -> list[Risk]:
        """Those that have weight."""
        return list(self.objective._weighty_risks)

    @property
    def _penalties(self) -> "_Penalties":
        return _penalties(self)

    @property
    def _form(self) -> Form:
        return self._layout.form

    @property
    def _source(self) -> GramSource:
        return self._layout.source

    def describe(self) -> str:
        """The primal and the dual as text. A notebook shows the problem itself as LaTeX."""
        return describe.as_text(describe.lines_of_minimize(self))

    def _repr_latex_(self) -> str:
        return describe.as_latex(describe.lines_of_minimize(self))

    def __repr__(self) -> str:
        counts = {
            "function": len(self.functions), "variable": len(self.variables),
            "risk": len(self.objective._risks), "constraint": len(self.constraints),
        }  # fmt: skip
        return f"Minimize({', '.join(f'{n} {plural(noun, n)}' for noun, n in counts.items() if n)})"

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Minimize never changes. Make another from the same expressions.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_layout"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_fields(self, **state)


def named_constraints(given: Any) -> dict[str, Condition]:
    """From one constraint, any sequence of them, or a dict."""
    if isinstance(given, Affine | str) or not isinstance(given, Iterable):
        given = () if given is None else [given]
    if not isinstance(given, Mapping):
        given = {f"constraint {index}": each for index, each in enumerate(given)}
    for name, each in given.items():
        if not (isinstance(name, str) and name):
            raise InputError(f"The name of a constraint must be some text, got {name!r}.")
        refuse_cvxpy(each)
        if not isinstance(each, Condition):
            raise InputError(
                f"{name} is {each!r:.80}, which is no constraint. Compare expressions by <=, >= or "
                "==, as in f(X) >= 0, and give all of them in one flat list."
            )
    return dict(given)


def affine_parts(constraints: Mapping[str, Condition]) -> list[Affine]:
    """The expressions within them."""
    found = []
    for each in constraints.values():
        if isinstance(each, Constraint):
            found.append(each.expression)
        elif isinstance(each, RiskBound):
            found += [risk.predictions for risk in each.risks]
    return found


def _subjects(objective: Objective, constraints: Mapping[str, Condition]) -> list[Function | Norms]:
    """What has a penalty or a bound."""
    bounded = [each.function for each in constraints.values() if isinstance(each, NormBound)]
    return [*(term.function for term in objective._penalties), *bounded]


def _named(unknowns: Iterable[Any], letter: str) -> list[tuple[str, Any]]:
    """Those with no name are numbered as they first appear, and so alike in every run."""
    unknowns = list(unknowns)
    taken, several = {each.name for each in unknowns}, len(unknowns) > 1
    spare = (f"{letter}{k if several else ''}" for k in range(1, 2 * len(unknowns) + 1))
    return [(each.name or next(n for n in spare if n not in taken), each) for each in unknowns]


def _require_distinct(names: list[str]) -> None:
    for name, count in Counter([*names, "intercept"]).items():
        if count > 1:
            raise InputError(
                f"The name {name!r} is taken more than once. Give each function, variable and "
                "constraint its own, other than 'intercept'."
            )


_Penalties = dict[Function | Norms, list[tuple[float, RadialPenalty]]]


def _penalties(problem: Minimize) -> _Penalties:
    penalties: _Penalties = {function: [] for function in problem.functions.values()}
    for function, penalty, factor, _ in problem.objective._penalties:
        if factor:
            penalties.setdefault(function, []).append((as_weight(factor), penalty))
    bounded = _subjects(Objective(), problem.constraints)
    penalties |= {each: [] for each in bounded if each not in penalties}
    held = {
        f for each in penalties if penalties[each] or each in bounded for f in functions_in(each)
    }
    for name, function in problem.functions.items():
        if function not in held:
            raise InputError(
                f"The function {name!r} has no penalty, so nothing keeps it from fitting any "
                f"values. Add lam * {name}.norm() ** 2 to the objective, with lam above 0, or "
                f"{name}.norm() <= r to the constraints. Its kernel is {function.kernel!r:.80}."
            )
    return penalties


def _plain_layout(problem: Minimize, risks: Sequence[Risk], penalties: _Penalties) -> Layout | None:
    """The form of a `Problem`, for one risk on one function's values and nothing else."""
    affine, bounds = problem.objective._affine, list(problem.constraints.values())
    if len(risks) != 1 or len(penalties) != 1 or problem.variables:
        return None
    if isinstance(risks[0].loss, JointLoss):
        return None
    if not all(isinstance(each, NormBound) and not each.rounded for each in bounds):
        return None
    (risk,), ((name, function),) = risks, problem.functions.items()
    evaluation = _lone_evaluation(risk.predictions)
    has_prices = affine is not None and (affine._leaves or affine._rounded)
    if evaluation is None or risk.rounded or has_prices or problem.objective._has_rounded_power:
        return None
    balls = [(1.0, NormBall(each.radius)) for each in bounds]  # type: ignore[attr-defined]
    constant = 0.0 if affine is None else float(affine._constant[0])
    points, penalty = (
        gather([evaluation], evaluation),
        Sum((*penalties[function], *balls), constant),
    )
    form = reduce(
        risk.loss, penalty, 1.0, risk.targets, risk.counts, function.fit_intercept, None,
        lambda: points.source.diagonal, factor=Fraction(risk.factor),
    )  # fmt: skip
    as_weight(risk.factor)
    intercept = 0 if function.fit_intercept else -1
    placed = Placed(function, points.source, slice(0, form.size), intercept, points.columns)
    constraints = {key: (each, np.zeros(0, np.intp)) for key, each in problem.constraints.items()}
    return Layout(form, points.source, {name: placed}, {}, constraints)


def _lone_evaluation(expression: Affine) -> Evaluation | None:
    """If the expression is f(X) itself."""
    (leaf, matrix), *others = expression._terms.items()
    if others or not isinstance(leaf, Evaluation) or leaf.order or expression._rounded:
        return None
    square = matrix.shape[0] == matrix.shape[1] == matrix.nnz
    return leaf if square and (matrix.diagonal() == 1).all() else None


def _statement(problem: Minimize, risks: Sequence[Risk], penalties: _Penalties) -> Statement:
    """The first risk's factor goes into `total`, which is exact."""
    total = 1 / risks[0].factor if risks else Fraction(1)
    terms, rounded = terms_of_risks(risks, total)
    rounded |= problem.objective._has_rounded_power
    names = {each: name for name, each in (problem.functions | problem.variables).items()}
    affine = as_affine(0.0) if problem.objective._affine is None else problem.objective._affine
    prices, hidden = part_of(affine, Variable, type(ONE)), {}
    if (of_functions := part_of(affine, Evaluation))._leaves:
        # A term with a price would pull on f. So it is a free number t, with t >= the term.
        height = Variable()
        prices, names[height], hidden[_EPIGRAPH] = (
            prices + height,
            _EPIGRAPH,
            height >= of_functions,
        )
    statement = Statement(terms, total, penalties, prices, problem.constraints, names, hidden)
    return replace(statement, assumptions=(ROUNDED,)) if rounded else statement
